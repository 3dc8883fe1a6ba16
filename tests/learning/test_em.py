"""The shared EM loop, on a mixture of two coins."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import binom
from sklearn.exceptions import ConvergenceWarning

from pgm_ext.inference import MeanField
from pgm_ext.inference.solver import Expectations
from pgm_ext.learning import ExpectationMaximization

FLIPS = 20


class TwoCoins:
    def size(self, batch):
        return len(batch)

    def initial(self, batches, rng):
        return rng.uniform(0.1, 0.9, 2)

    def expect(self, parameters, batch, engine, start):
        joint = binom.pmf(batch[:, None], FLIPS, parameters) / 2
        shares = joint / joint.sum(axis=1, keepdims=True)
        statistics = (batch @ shares, shares.sum(axis=0))
        return Expectations(statistics, np.log(joint.sum(axis=1)).sum(), "exact")

    def maximize(self, parameters, statistics):
        heads, counts = statistics
        return heads / (FLIPS * counts)


@pytest.fixture
def batches():
    rng = np.random.default_rng(0)
    return np.split(rng.binomial(FLIPS, rng.choice([0.2, 0.7], 600)), 3)


def test_climbs_to_the_truth_and_reports_the_objective_of_its_result(batches):
    fit = ExpectationMaximization(tol=1e-9).run(TwoCoins(), batches, seed=0)
    assert fit.convergence.converged
    assert_allclose(np.sort(fit.parameters), [0.2, 0.7], atol=0.02)
    assert np.diff(fit.trace).min() >= -1e-9
    final = TwoCoins().expect(fit.parameters, np.concatenate(batches), None, None)
    assert fit.trace[-1] == pytest.approx(final.log_partition)


@pytest.mark.parametrize("n_init", [1, 3])
def test_workers_do_not_change_the_result(batches, n_init):
    serial, threaded = (
        ExpectationMaximization(n_init=n_init, n_jobs=n_jobs).run(TwoCoins(), batches, seed=1)
        for n_jobs in (1, 2)
    )
    assert_array_equal(serial.trace, threaded.trace)


def test_running_out_of_iterations_warns(batches):
    with pytest.warns(ConvergenceWarning):
        fit = ExpectationMaximization(max_iter=1).run(TwoCoins(), batches, seed=0)
    assert not fit.convergence.converged


def test_engine_must_be_a_class_or_a_partial():
    assert ExpectationMaximization(engine=partial(MeanField, tol=1e-3)).engine.func is MeanField
    with pytest.raises(TypeError, match="engine class"):
        ExpectationMaximization(engine="mean_field")
