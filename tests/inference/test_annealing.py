"""Deterministic annealing: towards a better bound, and on to the most probable state."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from pgm_ext.inference import (
    CCCP,
    GeneralizedBeliefPropagation,
    LoopyBeliefPropagation,
    MeanField,
    StructuredMeanField,
    TreeReweightedBeliefPropagation,
)
from pgm_ext.models import GridMRF
from tests.oracles.spins import log_weights, spin_glass, spin_model
from tests.oracles.tables import Enumeration, ising, random_evidence, random_markov, seeds

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

ASCENTS = [MeanField, StructuredMeanField]
PASSING = [LoopyBeliefPropagation, TreeReweightedBeliefPropagation, GeneralizedBeliefPropagation]
every_engine = pytest.mark.parametrize("engine", [*ASCENTS, *PASSING, CCCP])


def with_and_without(engine, model, **options):
    annealed = engine(model, annealing=True, **options)
    return annealed, engine(annealed.network, **options)


@pytest.mark.parametrize(
    ("engine", "options"), [(MeanField, {}), (StructuredMeanField, {"clusters": [[0, 1], [2, 3]]})]
)
@pytest.mark.parametrize("coupling", [1, 40])
def test_annealing_raises_the_bound_on_rugged_models(engine, options, coupling):
    gains = []
    for seed in range(10):
        model = spin_model(*spin_glass(seed, 30, coupling, 0.1 * coupling, density=0.2))
        annealed, plain = (e.infer() for e in with_and_without(engine, model, **options))
        assert annealed.trace[-1] == annealed.log_partition
        assert len(annealed.trace) == annealed.n_iter
        gains.append(annealed.log_partition - plain.log_partition)
    assert min(gains) >= 0
    assert np.mean(gains) > 0.3 * coupling


@pytest.mark.parametrize(
    ("engine", "options"), [(MeanField, {}), (StructuredMeanField, {"clusters": [[0, 1]]})]
)
def test_heat_does_not_leave_a_symmetric_model_on_its_saddle(engine, options):
    model = spin_model(*spin_glass(0, 100, field=0, density=0.06))
    annealed = engine(model, annealing=500, **options).log_partition()
    assert annealed > engine(model, **options).log_partition() + 0.1


@every_engine
def test_annealing_ends_at_the_true_temperature(engine):
    annealed, plain = (e.infer() for e in with_and_without(engine, ising(4, 0.2, 1, seed=0)))
    assert annealed.log_partition == pytest.approx(plain.log_partition, abs=1e-4)
    assert_allclose(annealed.marginals, plain.marginals, atol=1e-4)


@every_engine
@settings(max_examples=15)
@given(seeds, st.sampled_from([0, 0.25]), st.sampled_from([1, 10]))
def test_cooled_states_are_possible_and_no_worse(engine, seed, zeros, n_sweeps):
    model = random_markov(seed, zeros=zeros)
    evidence, virtual = random_evidence(model, seed)
    truth = Enumeration.of(model, evidence, virtual)
    assume(truth.possible)
    cooled, plain = (
        truth.probability(engine(model, annealing=n).map_query(None, evidence, virtual))
        for n in (n_sweeps, False)
    )
    assert cooled >= plain * (1 - 1e-9) > 0


@pytest.mark.parametrize("engine", [MeanField, LoopyBeliefPropagation])
def test_cooling_finds_more_ground_states(engine):
    found = np.zeros(2)
    for seed in range(20):
        glass = spin_glass(seed, 12, coupling=0.3, field=0.1)
        weights, engines = (
            log_weights(*glass),
            with_and_without(engine, spin_model(*glass), max_iter=30),
        )
        found += [weights[tuple(e.decode())] == weights.max() for e in engines]
    assert found[0] > found[1]


@pytest.mark.parametrize("engine", ASCENTS)
@pytest.mark.parametrize("strength", [1, 20])
def test_cooling_improves_an_image(engine, strength):
    grid = GridMRF(strength * np.random.default_rng(0).normal(size=(12, 12, 3)), strength)
    cooled, plain = (grid.log_weight(e.decode()) for e in with_and_without(engine, grid))
    assert cooled > plain if strength == 1 else cooled >= plain  # stiff grids always anneal
