"""The search for a possible state, on dense tables."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pgmpy.factors.discrete import DiscreteFactor

from pgm_ext.errors import ImpossibleEvidenceError
from pgm_ext.inference import ExactInference, LoopyBeliefPropagation
from pgm_ext.networks import Evidence, as_form
from pgm_ext.networks.graph import FactorGraph
from pgm_ext.networks.parities import solve_parities
from pgm_ext.networks.possible import find_possible_state, require_possible_state
from pgm_ext.networks.reduction import Reduction
from tests.oracles.counts import channel, gallager_checks, graph_of

pytestmark = pytest.mark.kernel

PARITIES = np.indices([2] * 6).sum(axis=0) % 2


def reduced(n, factors):
    tables = as_form(graph_of(range(n), factors))
    return Reduction(FactorGraph.of(tables), Evidence.parse(tables.domain)).graph


def checks_of(scopes, word):
    return [DiscreteFactor(s.tolist(), [2] * 6, word[s].sum() % 2 == PARITIES) for s in scopes]


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.integers(1, 6), st.booleans())
def test_elimination_agrees_with_enumeration(seed, n_factors, linear):
    rng, bits = np.random.default_rng(seed), np.indices([2] * 8)
    factors, possible = [DiscreteFactor([i], [2], [1, 1]) for i in range(8)], True
    for _ in range(n_factors):
        scope, local = rng.permutation(8)[:4], np.indices([2] * 4)
        masks = rng.integers(2, size=(rng.integers(1, 3), 4))
        support = ((np.tensordot(masks, local, 1).T + rng.integers(2, size=len(masks))) % 2).T
        support = support.all(axis=0) & (linear | (rng.random([2] * 4) < 0.8))
        factors.append(DiscreteFactor(scope.tolist(), [2] * 4, support))
        possible = possible & support[*bits[scope]]
    try:
        graph = reduced(8, factors)
        preference = rng.random(graph.n_states)
        if graph.has_zeros.any():
            states, complete = solve_parities(graph, preference, np.inf)
            assert complete or not linear
            assert not complete or graph.log_weight(states) == 0
        found = graph.log_weight(find_possible_state(graph, preference)) == 0
    except ImpossibleEvidenceError:
        found = False
    assert found == possible.any()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_noisy_word_of_a_coset_decodes_to_a_possible_one():
    rng = np.random.default_rng(0)
    scopes, word = gallager_checks(600, 6, rng), rng.integers(2, size=600)
    engine = LoopyBeliefPropagation(graph_of(range(600), checks_of(scopes, word)), max_iter=10)
    found = engine.decode(virtual_evidence=channel(word, 1.1, rng))
    assert not ((found + word)[scopes].sum(axis=1) % 2).any()


def test_checks_that_contradict_each_other_are_impossible():
    scopes = gallager_checks(600, 6, np.random.default_rng(0))
    factors = checks_of(scopes, np.zeros(600))
    factors[0].values = 1 - factors[0].values  # each third of the checks sums all the bits
    with pytest.raises(ImpossibleEvidenceError):
        LoopyBeliefPropagation(graph_of(range(600), factors)).infer()


@pytest.mark.parametrize("state", [0, 2])
def test_a_constant_state_is_found_where_backtracking_fails(state):
    rng = np.random.default_rng(0)
    sums = np.indices([3] * 3).sum(axis=0) % 3 == 0  # linear, but over GF(3)
    scopes = gallager_checks(300, 3, rng)
    factors = [DiscreteFactor(scope.tolist(), [3] * 3, sums) for scope in scopes[:290]]
    factors += [DiscreteFactor([0, 1], [3, 3], np.arange(9) != 4 * (2 - state))]
    graph = reduced(300, factors)
    assert graph.log_weight(require_possible_state(graph, rng.random(graph.n_states))) == 0


def test_an_array_of_virtual_evidence_is_a_factor_for_each_variable():
    engine = ExactInference(graph_of("ab", [DiscreteFactor(["a", "b"], [2, 3], range(1, 7))]))
    factors = [DiscreteFactor(["b"], [3], [1, 0, 2]), DiscreteFactor(["a"], [2], [3, 1])]
    array = np.array([[3, 1, 9], [1, 0, 2]])
    for virtual in factors, array:
        assert engine.log_partition(None, virtual) == pytest.approx(np.log(37))
        assert engine.log_partition({"a": 0}, virtual) == pytest.approx(np.log(21))
    for bad, message in (array.T, r"\(2, 3\)"), (-array, "non-negative"):
        with pytest.raises(ValueError, match=f"virtual_evidence.*{message}"):
            engine.infer(None, bad)
