"""Region graphs, their two solvers, and the free energies of given beliefs."""

import itertools

import numpy as np
import pytest
from hypothesis import assume, given
from numpy.testing import assert_allclose
from pgmpy.factors.discrete import DiscreteFactor

from pgm_ext import TooLargeError
from pgm_ext.inference import (
    CCCP,
    ExactInference,
    GeneralizedBeliefPropagation,
    LoopyBeliefPropagation,
    MeanField,
    RegionGraph,
    bethe_free_energy,
    kikuchi_free_energy,
    mean_field_free_energy,
)
from tests.oracles.libdai import read_fg
from tests.oracles.tables import EQ, Enumeration, ising, markov, random_markov, seeds

pytestmark = pytest.mark.kernel

both = pytest.mark.parametrize("engine", [GeneralizedBeliefPropagation, CCCP])
STRIPS = [[f"x{i}" for i in range(first, first + 6)] for first in (0, 3)]


@both
@pytest.mark.parametrize(("regions", "error"), [("bethe", 7.187e-4), ("plaquettes", -1.179e-5)])
def test_log_partition_matches_libdai(engine, regions, error, shared_data):
    posterior = engine(read_fg(shared_data / "libdai/testfast.fg"), regions=regions).infer()
    assert posterior.converged
    assert posterior.log_partition - 14.32823328 == pytest.approx(error, abs=1e-7)


@both
@pytest.mark.parametrize("coupling", [1, 200])
def test_a_junction_tree_is_exact(engine, coupling):
    model = ising(3, coupling, 1, seed=0)
    inference, exact = engine(model, regions=STRIPS), ExactInference(model)
    posterior, truth = inference.infer(), exact.infer()
    assert posterior.kind == "exact"
    assert posterior.log_partition == pytest.approx(truth.log_partition, abs=1e-9)
    assert_allclose(posterior.marginals, truth.marginals, atol=1e-9)
    assert inference.map_query() == exact.map_query()
    assert RegionGraph(model, STRIPS).is_junction_tree()


@pytest.mark.parametrize("regions", ["bethe", "plaquettes"])
@pytest.mark.parametrize("seed", range(8))
def test_cccp_converges_and_never_raises_the_free_energy(regions, seed):
    posterior = CCCP(ising(4, 1 + seed % 4, 0.3, seed), regions=regions).infer()
    assert posterior.converged
    assert np.diff(posterior.trace).min() >= -1e-9


@both
def test_a_run_resumes_from_its_state(engine):
    model = ising(4, 0.5, 1, seed=0)
    first = engine(model, regions="plaquettes").expect()
    again = engine(model, regions="plaquettes", max_iter=1).expect(start=first.state)
    assert_allclose(again.statistics, first.statistics, atol=1e-5)


@pytest.mark.parametrize("regions", ["bethe", "loops", "plaquettes", "join_graph"])
@given(seeds)
def test_every_recipe_is_valid(regions, seed):
    size = 6 if regions == "join_graph" else None
    assert RegionGraph(random_markov(seed), regions, max_region_size=size).is_valid()


@given(seeds)
def test_given_regions_are_closed_and_each_counts_once(seed):
    model, rng = ising(3, 1, 1, seed=0), np.random.default_rng(seed)
    graph = RegionGraph(model, [rng.choice(list(model), 5, replace=False) for _ in range(5)])
    counts, view = graph.counting_numbers, graph.to_networkx()
    assert all(a & b in counts for a, b in itertools.combinations(counts, 2) if a & b)
    assert all(sum(c for whole, c in counts.items() if part <= whole) == 1 for part in counts)
    covers = {
        (a, b) for a in counts for b in counts if b < a and not any(b < c < a for c in counts)
    }
    assert set(view.edges) == covers


def test_free_energies_are_those_that_the_engines_reach():
    model = ising(4, 0.4, 1, seed=0)
    posterior, expected = MeanField(model).infer(), LoopyBeliefPropagation(model).expect()
    for beliefs in (posterior, posterior.marginals, list(posterior.values())):
        assert mean_field_free_energy(model, beliefs) == pytest.approx(-posterior.log_partition)
    assert bethe_free_energy(model, expected) == pytest.approx(-expected.log_partition, abs=1e-5)


@given(seeds)
def test_bethe_is_exact_at_the_marginals_of_a_tree(seed):
    model = random_markov(seed, tree=True, zeros=0.1)
    truth = Enumeration.of(model)
    assume(truth.possible)
    free_energy = bethe_free_energy(model, ExactInference(model).expect())
    assert free_energy == pytest.approx(-truth.log_partition, abs=1e-9)


def test_kikuchi_is_exact_at_the_marginals_of_a_junction_tree():
    model = ising(3, 1, 1, seed=0)
    beliefs = [ExactInference(model).query(strip[::-1]) for strip in STRIPS]
    assert kikuchi_free_energy(model, beliefs) == pytest.approx(
        -Enumeration.of(model).log_partition
    )


def test_weight_on_a_zero_has_infinite_free_energy():
    assert mean_field_free_energy(markov(("ab", EQ)), np.full((2, 2), 0.5)) == np.inf


def test_bad_input_is_named():
    model = ising(6, 1, 1, seed=0)
    with pytest.raises(ValueError, match="no variable 'z'"):
        CCCP(model, regions=[["x0", "z"]])
    with pytest.raises(TypeError, match="sets of variables"):
        CCCP(model, regions=["x0", "x1"])
    with pytest.raises(TooLargeError, match="GiB"):
        CCCP(model, regions=[list(model)]).infer()
    with pytest.raises(ValueError, match="No belief covers"):
        bethe_free_energy(model, [DiscreteFactor(["x0"], [2], [0.5, 0.5])])
