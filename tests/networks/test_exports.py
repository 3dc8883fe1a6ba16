"""Exports to pgmpy keep the partition function, and whatever is possible."""

import copy
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pgmpy import config
from pgmpy.inference import BeliefPropagation, VariableElimination
from scipy.special import logsumexp

from pgm_ext import TooLargeError
from pgm_ext.inference import ExactInference
from pgm_ext.models import DynamicTree, FactorialHMM, GridMRF


def log_weight(network, states):
    values = [f.values[tuple(states[v] for v in f.variables)] for f in network.factors]
    with np.errstate(divide="ignore"):
        return np.log(np.array(values, float)).sum()


@settings(max_examples=20, deadline=None)
@given(st.integers(0, 2**16), st.sampled_from([1, 200, 1000, 10_000]))
def test_every_state_of_a_grid_keeps_its_weight(seed, scale):
    rng = np.random.default_rng(seed)
    unary, table = rng.normal(0, scale, (1, 3, 2)), rng.normal(0, scale, (2, 2))
    unary[0, 0, 0] = -np.inf
    plain = GridMRF(unary, table).to_markov_network()
    assert len(set(plain.factors)) == len(plain.factors)
    logs = []
    for a, b, c in itertools.product(range(2), repeat=3):
        logs.append(unary[0, range(3), [a, b, c]].sum() + table[a, b] + table[b, c])
        assert_allclose(log_weight(plain, {(0, 0): a, (0, 1): b, (0, 2): c}), logs[-1], atol=1e-8)
    assert ExactInference(plain).log_partition() == pytest.approx(logsumexp(logs))


def test_single_precision_holds_the_factors_too(monkeypatch):
    monkeypatch.setattr(config, "DTYPE", "float32")
    plain = GridMRF([[[300.0, -300.0]]], 0).to_markov_network()
    assert_allclose([log_weight(plain, {(0, 0): x}) for x in (0, 1)], [300, -300], rtol=1e-6)


def test_an_unlikely_reading_keeps_its_likelihood():
    model = FactorialHMM.from_parameters([[0.5, 0.5]], [np.full((2, 2), 0.5)], [[0, 100]], 1.0)
    plain = model.given([0, 50, 100.0]).to_markov_network()
    each = np.log(0.5) - np.log(2 * np.pi) / 2
    found = ExactInference(plain).log_partition
    assert found() == pytest.approx(3 * each + np.log(2) - 1250)
    assert found({("chain_0", 0): 1}) == pytest.approx(3 * each + np.log(2) - 6250)


@pytest.mark.parametrize("engine", [VariableElimination, BeliefPropagation])
def test_pgmpy_runs_on_a_table_that_was_spread(engine):
    unary = np.array([[[0, -1, -5000], [0, 0, -5000]]], float)
    values = (
        engine(GridMRF(unary, 1.0).to_markov_network()).query([(0, 0)], show_progress=False).values
    )
    assert_allclose(values / values.sum(), np.array([np.e, 1, 0]) / (np.e + 1))


def test_a_table_too_extreme_to_spread_is_named():
    with pytest.raises(TooLargeError, match=r"1e\+300.*\(0, 1\).*range of a float.*-inf"):
        GridMRF([[[0, 0], [0, -1e300]]], 1.0).to_markov_network()


def test_a_choice_too_unlikely_for_a_cpd_is_named():
    tree = DynamicTree.from_parameters([[[0, -2000]]], np.eye(2), [0.5, 0.5])
    with pytest.raises(ValueError, match=r"layer 1, a choice of parent .*exp\(-2000\)"):
        tree.to_bayesian_network()
    engine = ExactInference(tree.prior.to_markov_network())
    assert engine.log_partition({"z1_0": 1}) == pytest.approx(-2000)


@pytest.mark.parametrize("name", ["unary", "pairwise", "edge_weights", "factors"])
def test_a_grid_refuses_assignments(name):
    grid = GridMRF(np.zeros((2, 2, 2)), 1.0)
    with pytest.raises(AttributeError, match=f"{name} of a GridMRF cannot be assigned"):
        setattr(grid, name, getattr(grid, name))


def test_copies_are_read_only_too():
    grid = copy.deepcopy(GridMRF(np.zeros((2, 2, 2)), 1.0, edge_weights=(1, 2)))
    tree = copy.deepcopy(DynamicTree(4))
    for array in (grid.unary, grid.pairwise, *grid.edge_weights, tree.parameters_.cpts):
        assert not array.flags.writeable
