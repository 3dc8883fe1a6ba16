import pickle
from types import SimpleNamespace

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from pgm_ext.errors import TooLargeError
from pgm_ext.inference import Gibbs
from pgm_ext.inference.sampling import r_hat_limit, split_r_hat
from pgm_ext.networks.domain import Domain
from tests.oracles.chains import random_chains

NETWORK = random_chains((2, 3, 2), 5)


def r_hat_of(fractions):
    """R-hat from the (halves, variables) fractions of the first of two states."""
    halves = np.stack([fractions, 1 - fractions], axis=2)
    return split_r_hat(
        (halves.mean(axis=0) ** 2).sum(axis=1), (halves**2).sum(axis=2).mean(axis=0), len(halves)
    )


def test_r_hat_compares_the_variances_of_the_indicators():
    draws = np.random.default_rng(0).random((8, 50, 6)) < 0.3
    between, within = draws.mean(axis=1).var(axis=0, ddof=1), draws.var(axis=1).mean(axis=0)
    assert_allclose(r_hat_of(draws.mean(axis=1)), np.sqrt(1 + between / within))


def test_one_stuck_variable_stands_out_among_many_that_mix():
    rng, n = np.random.default_rng(0), 200_000
    fractions = rng.binomial(50, rng.random(n) ** 3, (8, n)) / 50
    fractions[:, 7] = [1, 1, 0, 0, 0, 0, 0, 0]
    fractions[:, 8] = 1
    assert np.flatnonzero(r_hat_of(fractions) > r_hat_limit(n, 8)).tolist() == [7]


def test_a_single_draw_is_not_convergence():
    with pytest.warns(ConvergenceWarning):
        assert not Gibbs(NETWORK, n_samples=1, n_chains=1).infer().converged


def test_results_depend_on_the_seed_alone():
    engine = Gibbs(NETWORK, n_samples=101, seed=3)
    expected = engine.infer().marginals
    assert_array_equal(engine.infer().marginals, expected)
    assert_array_equal(pickle.loads(pickle.dumps(engine)).infer().marginals, expected)
    for backend in ["threading", "loky"]:
        with joblib.parallel_config(backend):
            parallel = Gibbs(NETWORK, n_samples=101, seed=3, n_jobs=2)
            assert_array_equal(parallel.infer().marginals, expected)
    assert not np.array_equal(Gibbs(NETWORK, n_samples=101, seed=4).infer().marginals, expected)


@pytest.mark.parametrize(("asked", "n_rows"), [(None, 200), (1, 1), (1001, 1001)])
def test_sample_returns_the_rows_asked_for(asked, n_rows):
    assert Gibbs(NETWORK, n_samples=200).sample(asked).shape == (n_rows, 15)


def test_samples_carry_state_names():
    network = random_chains((2, 2), 2)
    names = [(1, 0), ("off", "on"), ((0, 1), (2, 3)), (True, False)]
    indices = Gibbs(network).sample(30).to_numpy()
    engine, domain = Gibbs(network), network.domain
    engine.network = SimpleNamespace(domain=Domain(domain.variables, domain.cardinalities, names))
    frame = engine.sample(30)
    for position, variable in enumerate(domain.variables):
        assert frame[variable].tolist() == [names[position][i] for i in indices[:, position]]


def test_too_many_samples_are_refused():
    with pytest.raises(TooLargeError, match="samples"):
        Gibbs(NETWORK).sample(10**9)


def test_expect_resumes_without_touching_its_start():
    engine = Gibbs(NETWORK, n_samples=5, burn_in=0)
    first = engine.expect()
    before = np.array(first.state.point)
    assert first.log_partition is None
    assert np.isfinite(engine.expect(start=first.state).objective)
    assert_array_equal(first.state.point, before)
    with pytest.raises(ValueError, match="start is the state of 4 chains, but n_chains=2"):
        Gibbs(NETWORK, n_chains=2).expect(start=first.state)


@pytest.mark.parametrize(
    ("name", "value"), [("n_samples", 0), ("n_samples", 1.5), ("burn_in", -1), ("n_chains", 0)]
)
def test_bad_options_are_named(name, value):
    with pytest.raises(ValueError, match=name):
        Gibbs(NETWORK, **{name: value})
