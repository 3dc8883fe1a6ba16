"""Applying evidence, and searching among the zeros."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings

from pgm_ext import ImpossibleEvidenceError
from pgm_ext.networks.evidence import Evidence
from pgm_ext.networks.forms import as_form
from pgm_ext.networks.graph import FactorGraph
from pgm_ext.networks.possible import find_possible_state
from pgm_ext.networks.reduction import Reduction
from tests.oracles.tables import Enumeration, markov, random_evidence, random_markov, seeds

pytestmark = pytest.mark.kernel


def reduce(model, *evidence):
    form = as_form(model)
    return Reduction(FactorGraph.of(form), Evidence.parse(form.domain, *evidence))


@given(seeds)
def test_reduction_keeps_the_weight_of_every_state(seed):
    model = random_markov(seed, zeros=0.1)
    evidence = random_evidence(model, seed)
    truth = Enumeration.of(model, *evidence)
    weights = np.zeros_like(truth.weights)
    try:
        reduction = reduce(model, *evidence)
    except ImpossibleEvidenceError:
        assert not truth.possible
        return
    for combination in itertools.product(*map(range, reduction.graph.cardinalities)):
        states = np.array(combination, dtype=np.intp)
        log_weight = reduction.log_constant + reduction.graph.log_weight(states)
        weights[*reduction.expand_states(states)] = np.exp(log_weight)
    np.testing.assert_allclose(weights, truth.weights)


@given(seeds)
@settings(max_examples=40)
def test_search_decides_random_3_sat(seed):
    rng = np.random.default_rng(seed)
    clauses = [
        (rng.choice(7, 3, replace=False).tolist(), np.arange(8) != rng.integers(8))
        for _ in range(34)
    ]
    model = markov((["loose"], [1, 2]), *clauses)
    try:
        graph = reduce(model).graph
        found = graph.log_weight(find_possible_state(graph, rng.random(graph.n_states))) > -np.inf
        assert found
    except ImpossibleEvidenceError:
        found = False
    assert found == Enumeration.of(model).possible
