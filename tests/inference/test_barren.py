"""Samples and most probable states that leave out a Bayesian network's barren variables."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pgmpy.factors.discrete import TabularCPD

from pgm_ext import TooLargeError
from pgm_ext.inference import AutoInference, ExactInference, Gibbs
from tests.inference.engines import ALL
from tests.oracles.directed import all_pairs, assert_drawn_from, bayesian, random_bayesian
from tests.oracles.tables import Enumeration, random_evidence, seeds

pytestmark = pytest.mark.filterwarnings("error::pgm_ext.ApproximationWarning")

EVIDENCE = {"0+1": 1, "1+2": 0}


@pytest.fixture(scope="module")
def wide():
    return all_pairs(40)


@pytest.fixture(scope="module")
def truth(wide):
    """The posterior of an ancestral part."""
    part = bayesian([wide.get_cpds(v) for v in (0, 1, 2, 3, *EVIDENCE, "2+3")])
    return Enumeration.of(part, EVIDENCE)


@settings(max_examples=40)
@given(seeds, st.sampled_from([0, 0.4]), st.sampled_from([500, 5000]))
def test_samples_follow_the_posterior(seed, zeros, n_samples):
    model = random_bayesian(seed, zeros)
    known = random_evidence(model, seed)
    if (truth := Enumeration.of(model, *known)).possible:
        assert_drawn_from(ExactInference(model).sample(n_samples, *known), truth, list(model))


@pytest.mark.parametrize("engine", [ExactInference, AutoInference, Gibbs])
@pytest.mark.parametrize("n_samples", [300, 3000])
def test_a_network_too_wide_for_a_tree_is_sampled_exactly(engine, n_samples, wide, truth):
    built = engine(wide)
    frame = built.sample(n_samples, EVIDENCE, seed=1)
    assert_drawn_from(frame, truth, list(truth.states))
    assert frame.equals(built.sample(n_samples, EVIDENCE, seed=1))
    assert not frame["8+9"].equals(built.sample(n_samples, EVIDENCE, seed=2)["8+9"])


@pytest.mark.parametrize("engine", ALL)
def test_barren_variables_do_not_disturb_the_most_probable_states(engine, wide, truth):
    best = engine(wide).map_query([0, 1, 2], EVIDENCE)
    assert_allclose(truth.probability(best), truth.joint([0, 1, 2]).max())


def test_a_joint_maximisation_keeps_its_barren_variables(wide):
    model = bayesian(
        [
            TabularCPD("a", 2, [[0.6], [0.4]]),
            TabularCPD("b", 2, [[0.5, 1.0], [0.5, 0.0]], ["a"], [2]),
        ]
    )
    for engine in (ExactInference, AutoInference, Gibbs):
        assert engine(model).map_query(["a"]) == {"a": 0}
        assert engine(model).map_query() == {"a": 1, "b": 0}
    with pytest.raises(TooLargeError):
        ExactInference(wide).decode()


def test_conditioning_finds_the_best_states_of_all_that_is_not_barren():
    model = all_pairs(14)
    evidence = dict.fromkeys(list(model)[14:-2], 0)
    lean = AutoInference(model, memory_limit=30_000).map_query(range(14), evidence)
    assert lean == ExactInference(model).map_query(range(14), evidence)


def test_forward_draws_cover_many_states():
    weights = np.arange(101) % 3
    model = bayesian([TabularCPD("a", 101, weights[:, None] / weights.sum())])
    assert_drawn_from(ExactInference(model).sample(20_000), Enumeration.of(model), ["a"])
