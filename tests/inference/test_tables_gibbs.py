"""Blocked Gibbs sampling on pgmpy models."""

import itertools

import joblib
import numpy as np
import pytest
from hypothesis import assume, given, settings
from numpy.testing import assert_allclose, assert_array_equal
from pgmpy.factors.discrete import DiscreteFactor
from sklearn.exceptions import ConvergenceWarning

from pgm_ext import ImpossibleEvidenceError
from pgm_ext.inference import ExactInference, Gibbs
from pgm_ext.inference.tables import gibbs, partition
from tests.oracles.tables import (
    EQ,
    NE,
    Enumeration,
    ising,
    markov,
    random_evidence,
    random_markov,
    seeds,
)

pytestmark = [pytest.mark.kernel, pytest.mark.filterwarnings("error")]

XOR = [1, 0, 0, 1, 0, 1, 1, 0]


@pytest.fixture
def split(monkeypatch):
    """Stop small models from being drawn as one block."""
    monkeypatch.setattr(partition, "_ENTRIES_PER_VARIABLE", 0)
    monkeypatch.setattr(gibbs, "_GROWTH", 1)
    monkeypatch.setattr(gibbs, "_TIGHT_GROWTH", 2)


def grid(side, across, down):
    cells = list(itertools.product(range(side), repeat=2))
    return [([(i, j), (i, j + 1)], across) for i, j in cells if j + 1 < side] + [
        ([(i, j), (i + 1, j)], down) for i, j in cells if i + 1 < side
    ]


@settings(max_examples=20)
@given(seeds)
def test_narrow_models_are_drawn_exactly(seed):
    model = random_markov(seed, zeros=0.2)
    evidence, virtual = random_evidence(model, seed)
    truth = Enumeration.of(model, evidence, virtual)
    assume(truth.possible)
    posterior = Gibbs(model, n_samples=2, burn_in=0).infer(evidence, virtual)
    for variable in model:
        assert_allclose(posterior[variable].values, truth.joint([variable]), atol=1e-9)


@pytest.mark.parametrize("seed", range(8))
def test_split_models_match_enumeration(split, monkeypatch, seed):
    monkeypatch.setattr(gibbs, "_GROWTH", 0.5)
    monkeypatch.setattr(gibbs, "_TIGHT_GROWTH", 1)
    model = random_markov(seed, zeros=0.05 * (seed % 2))
    truth, engine = Enumeration.of(model), Gibbs(model)
    posterior = engine.infer()
    for variable in model:
        assert_allclose(posterior[variable].values, truth.joint([variable]), atol=0.03)
    expected = np.concatenate([truth.joint(f.variables) for f in model.factors], axis=None)
    assert_allclose(engine.expect().statistics, expected, atol=0.04)


def test_spin_glass(split):
    model = ising(6, 0.8, 0.3, seed=0)
    exact = ExactInference(model)
    assert_allclose(Gibbs(model).infer().marginals, exact.infer().marginals, atol=0.04)
    assert_array_equal(Gibbs(model).decode(), exact.decode())


@pytest.mark.parametrize("table", [EQ, [1, 1e-9, 1e-9, 1]])
def test_long_chain_of_equalities(table):
    model = markov(([0], [1, 3]), *(([i, i + 1], table) for i in range(2000)))
    assert_allclose(Gibbs(model).infer().marginals[:, 1], 0.75, atol=1e-5)


def test_equal_pair_changes_between_samples():
    frame = Gibbs(markov(("ab", EQ))).sample(2000)
    assert frame["a"].equals(frame["b"])
    assert frame["a"].mean() == pytest.approx(0.5, abs=0.04)


def test_parity_triples_in_a_dense_model(split):
    rng = np.random.default_rng(0)
    pairs = itertools.combinations(range(12), 2)
    model = markov(
        *(([i, i + 1, i + 2], XOR) for i in range(0, 12, 3)),
        *((pair, np.exp(0.1 * rng.normal(size=4))) for pair in pairs),
    )
    expected = ExactInference(model).infer().marginals
    assert_allclose(Gibbs(model).infer().marginals, expected, atol=0.03)


@pytest.mark.parametrize("table", [EQ, NE, [1, 1e-3, 1e-3, 1]])
def test_rigid_grid_too_wide_for_a_block(table):
    model = markov(([(0, 0)], [1, 3]), *grid(18, table, table))
    assert Gibbs(model).infer()[0, 0].values[1] == pytest.approx(0.75, abs=0.05)


def test_stuck_chains_say_so(split):
    # Each variable is the next state of its neighbours: a rotation that no block or swap makes.
    shift = np.roll(np.eye(7), 1, axis=1)
    model = markov(*(DiscreteFactor(pair, [7, 7], shift) for pair, _ in grid(6, None, None)))
    with pytest.warns(ConvergenceWarning, match="disagree"):
        assert not Gibbs(model, n_samples=100).infer().converged


def test_samples_carry_names_and_evidence():
    names = {"a": [7, 40], "b": ["x", "y"], "c": [True, False]}
    model = markov(DiscreteFactor(list(names), [2, 2, 2], XOR, names))
    frame = Gibbs(model).sample(50, evidence={"c": False})
    assert set(frame.itertuples(index=False, name=None)) == {(7, "y", False), (40, "x", False)}
    with pytest.raises(ImpossibleEvidenceError):
        Gibbs(model).sample(5, evidence={"a": 7, "b": "x", "c": False})


def test_chains_resume_unless_their_states_became_impossible(split):
    engine = Gibbs(ising(4, 0.5, 0.5, seed=0), n_samples=5, burn_in=0)
    start = engine.expect({"x0": 0}).state
    assert [states[0] for states in engine.expect({"x0": 0}, start).state.point] == [0] * 4
    assert [states[0] for states in engine.expect({"x0": 1}, start).state.point] == [1] * 4


def test_results_do_not_depend_on_the_workers(split):
    model = ising(5, 0.8, 0.5, seed=0)
    expected = Gibbs(model).infer().marginals
    with joblib.parallel_config(backend="threading"):
        assert_array_equal(Gibbs(model, n_jobs=2).infer().marginals, expected)
