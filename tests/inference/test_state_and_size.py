"""K25 and K26 in the engines: fresh draws, assigned options, and memory."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pgm_ext import TooLargeError
from pgm_ext.inference import AutoInference, ExactInference, Gibbs, LoopyBeliefPropagation
from pgm_ext.models import GridMRF
from pgm_ext.networks.domain import Domain
from pgm_ext.networks.tables import FactorTables
from tests.inference.engines import ALL
from tests.oracles.tables import ising

FLAT = GridMRF(np.zeros((6, 6, 2)), 0.1)


def differ(draw):
    return not draw().equals(draw())


@pytest.mark.parametrize("engine", [ExactInference, Gibbs])
def test_k25_only_an_integer_seed_repeats_samples(engine):
    for seed in (None, np.random.default_rng(0)):
        assert differ(engine(FLAT, seed=seed).sample)
        assert differ(lambda seed=seed: engine(FLAT).sample(2, seed=seed))
    assert not differ(engine(FLAT).sample)
    assert not differ(lambda: engine(FLAT, seed=None).sample(2, seed=5))
    assert not differ(lambda: engine(FLAT, seed=np.random.default_rng(1)).sample(2))


def test_k25_an_assigned_option_takes_effect():
    model = ising(4, 1, 1, seed=0)
    engine = ExactInference(model)
    engine.memory_limit = 10
    with pytest.raises(TooLargeError):
        engine.infer()
    sampler = Gibbs(FLAT, seed=None)
    sampler.n_samples = 300
    assert sampler.infer().n_iter == 300
    assert differ(sampler.sample)
    sampler.model = model
    assert len(sampler.infer()) == 16


def test_k25_a_bad_assignment_is_refused_and_changes_nothing():
    engine = LoopyBeliefPropagation(FLAT)
    with pytest.raises(ValueError, match="damping"):
        engine.damping = 2
    with pytest.raises(AttributeError, match="no option 'n_samples'"):
        engine.n_samples = 5
    assert engine.damping is None
    assert engine.infer().converged


def lopsided(n, width):
    """A path of binary variables, and one of many states at its start."""
    path = np.column_stack([np.arange(n - 1), np.arange(1, n)])
    tables = [np.tile(0.2 * np.eye(2), (n - 1, 1, 1)), np.zeros((1, 2, width))]
    domain = Domain(range(n + 1), np.array([2] * n + [width]))
    return FactorTables.from_groups(domain, [path, np.array([[0, n]])], tables)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("engine", ALL)
def test_k26_one_large_variable_pads_no_other(engine):
    built = engine(
        lopsided(2000, 150_000), **({"n_samples": 4, "burn_in": 0} if engine is Gibbs else {})
    )
    tracemalloc.start()
    try:
        posterior = built.infer()
        built.decode()
        assert tracemalloc.get_traced_memory()[1] < 5e8  # padding would take 2.4e9
    finally:
        tracemalloc.stop()
    assert_allclose(posterior[1].values, 0.5, atol=0.01)
    with pytest.raises(TooLargeError, match="Index the posterior"):
        _ = posterior.marginals


@pytest.mark.parametrize("engine", [AutoInference, ExactInference, Gibbs])
def test_k26_a_joint_is_refused_with_its_copies_counted(engine):
    with pytest.raises(TooLargeError, match="joint over 27"):
        engine(lopsided(50, 2)).query(range(27))


@pytest.mark.parametrize("engine", [ExactInference, Gibbs])
def test_k26_samples_are_refused_with_their_copies_counted(engine):
    with pytest.raises(TooLargeError, match="samples"):
        engine(lopsided(50, 2)).sample(5_000_000)
