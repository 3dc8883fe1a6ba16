"""Default fits of planted factorial HMMs, from many chains to few steps."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from pgm_ext._kernels.chains_jumps import best_path
from pgm_ext.errors import TooLargeError
from pgm_ext.inference import ExactInference, MeanField, StructuredMeanField
from pgm_ext.learning import ExpectationMaximization
from pgm_ext.models import FactorialHMM
from pgm_ext.models.factorial_hmm.fitting.initialization import SearchedTraining


def plant(means, covariance, stay=0.95):
    n_chains, k = means.shape[:2]
    table = np.where(np.eye(k), stay, (1 - stay) / (k - 1))
    start = np.full((n_chains, k), 1 / k)
    return FactorialHMM.from_parameters(start, [table] * n_chains, means, covariance)


def wide(n_outputs, correlation=0.0, loudness=1.0):
    means = loudness * np.random.default_rng(3).normal(size=(2, 2, n_outputs))
    return plant(means, (1 - correlation) * np.eye(n_outputs) + correlation, stay=0.8)


@pytest.mark.parametrize(
    ("shape", "noise", "stay", "missing"),
    [
        ((7, 2, 1), 5, 0.96, 0),
        ((6, 2, 1), 20, 0.85, 0),
        ((6, 2, 1), 5, 0.97, 0.1),
        ((4, 3, 1), 5, 0.95, 0),
        ((6, 2, 3), 40, 0.95, 0),
    ],
)
def test_many_chains_are_recovered(shape, noise, stay, missing):
    rng = np.random.default_rng(101)
    truth = plant(rng.uniform(0, 2000, shape), noise**2 * np.eye(shape[2]), stay)
    y = truth.sample(1200, seed=1).observations
    y = np.where(rng.random(y.shape) < missing, np.nan, y)
    model = FactorialHMM(truth.n_states).fit(y)
    assert model.converged_
    assert model.score(y) > truth.score(y)


def test_a_best_start_that_no_other_comes_near_is_not_convergence(monkeypatch):
    truth = plant(np.array([[[0.0], [10.0]]]), 1)
    starts = iter([truth.parameters_])
    monkeypatch.setattr(SearchedTraining, "initial", lambda task, *_: next(starts, task.origin))
    y = truth.sample(300, seed=0).observations
    with pytest.warns(ConvergenceWarning, match="best of 9 starts"):
        model = FactorialHMM([2]).fit(y)
    assert not model.converged_
    assert model.score(y) > truth.score(y)


@pytest.mark.kernel
@given(size=st.integers(2, 3), n_outputs=st.integers(1, 2), seed=st.integers(0, 999))
def test_the_path_through_the_jumps_is_the_best_of_all(size, n_outputs, seed):
    rng = np.random.default_rng(seed)
    candidates, jumps = rng.normal(size=(11, size, n_outputs)), rng.normal(size=(3, n_outputs))
    narrow, broad = rng.uniform(5, 20, jumps.shape), rng.uniform(0, 1, jumps.shape)
    odds = rng.normal(-3, 1, 3)

    def weight(c, path):
        squares = (jumps - np.diff(candidates[c, path], axis=0)) ** 2 / 2
        fits = np.maximum(-(narrow * squares).sum(axis=1), odds - (broad * squares).sum(axis=1))
        return fits.sum() + np.log(np.where(np.diff(path), 0.3 / (size - 1), 0.7)).sum()

    paths = np.array(list(itertools.product(range(size), repeat=4)))
    best = max(weight(c, path) for c in range(11) for path in paths)
    assert weight(*best_path(candidates, jumps, narrow, broad, odds, 0.3)) == pytest.approx(best)


@pytest.mark.parametrize("warm_start", [False, True])
@pytest.mark.parametrize(
    ("n_steps", "correlation", "loudness", "missing"),
    [(60, 0, 1, 0), (85, 0, 1, 0), (60, 0.9, 1, 0), (60, 0, 1000, 0), (60, 0, 3, 0.1)],
)
def test_few_steps_predict_nearly_as_the_truth(n_steps, correlation, loudness, missing, warm_start):
    truth = wide(80, correlation, loudness)
    train, test = (truth.sample(n_steps, seed=seed).observations for seed in (0, 1))
    train = np.where(np.random.default_rng(0).random(train.shape) < missing, np.nan, train)
    model = truth.copy().fit(train, warm_start=warm_start)
    assert (truth.score(test) - model.score(test)) / test.size < 0.15


@pytest.mark.parametrize("engine", [ExactInference, StructuredMeanField, MeanField])
def test_em_is_monotone_under_the_prior(engine):
    y = wide(12, 0.5, 0.4).sample(30, seed=0).observations
    y = np.where(np.random.default_rng(0).random(y.shape) < 0.2, np.nan, y)
    estimator = ExpectationMaximization(engine=engine, max_iter=25, tol=0)
    model = wide(12).fit([y[:10], y[10:]], estimator, warm_start=True)
    assert np.diff(model.trace_).min() > -1e-7
    assert model.trace_[0] + 1 < model.trace_[-1] < model.score([y[:10], y[10:]])


def test_the_prior_follows_the_units_of_each_column():
    y, units = wide(30).sample(40, seed=0).observations, np.geomspace(1e-6, 1e6, 30)
    plain, scaled = (FactorialHMM().fit(v).parameters_.covariance for v in (y, y * units))
    assert_allclose(scaled / units / units[:, None], plain, atol=1e-4)


@pytest.mark.parametrize("shape", [(1, 5), (2, 40), (3, 2), (6, 300)])
def test_next_to_no_steps_give_a_valid_model(shape):
    y = np.random.default_rng(0).normal(size=shape)
    y[:, 0] = 7
    assert np.isfinite(FactorialHMM([2, 3]).fit(y, ExpectationMaximization()).score(y))


@pytest.mark.parametrize("engine", [None, MeanField, StructuredMeanField])
def test_given_zeros_stay_and_no_others_appear(engine):
    start, table = [0.5, 0.5, 0], [[0.8, 0.1, 0.1], [0, 0.9, 0.1], [0, 0, 1]]
    model = FactorialHMM.from_parameters([start], [table], [[0, 10, 20]], 0.01)
    y = np.repeat([0.0, 10.0], 5) + np.linspace(0, 0.1, 10)
    found = model.fit(y, ExpectationMaximization(engine=engine), warm_start=True).parameters_
    assert_array_equal(found.start[0] > 0, np.array(start) > 0)
    assert_array_equal(found.transitions[0] > 0, np.array(table) > 0)


@pytest.mark.parametrize(
    ("n_states", "shape", "missing"), [(2, (3, 20000), 0), (6000, (5, 1), 0), (2, (200, 1000), 0.1)]
)
def test_oversized_fits_are_refused(n_states, shape, missing):
    rng = np.random.default_rng(0)
    y = np.where(rng.random(shape) < missing, np.nan, rng.normal(size=shape))
    with pytest.raises(TooLargeError, match="outputs"):
        FactorialHMM(n_states).fit(y)


def test_unrolling_keeps_unlikely_states_possible():
    model = plant(np.array([[[0.0], [900.0]], [[0.0], [80.0]]]), 4)
    network = model.unroll(3, [0, 980, 80])
    assert all(network.get_cpds(f"output_{t}").values[1].min() > 0 for t in range(3))


def test_unrolling_refuses_a_posterior_that_cpds_cannot_hold():
    model = FactorialHMM.from_parameters([[0.5, 0.5]], [np.eye(2)], [[0, 100]], 1)
    with pytest.raises(ValueError, match="to_markov_network"):
        model.unroll(3, [0, 55, 55])
