"""Min-fill inside blocks, against a replay of its order on sets."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pgm_ext._kernels.tables_blocks import Elimination
from pgm_ext.networks.graph import FactorGraph

pytestmark = pytest.mark.kernel


def pairwise(sizes, pairs):
    ends = np.array(pairs, dtype=np.intp).ravel()
    offsets = np.arange(0, len(ends) + 1, 2)
    return FactorGraph(sizes, ends, offsets, np.empty(0), np.zeros_like(offsets))


def random_problem(seed):
    rng = np.random.default_rng(seed)
    n, density = rng.integers(1, 16), rng.random()
    pairs = [pair for pair in itertools.combinations(range(n), 2) if rng.random() < density]
    return rng.integers(1, 4, n), pairs, rng.integers(-1, 2, n)


@given(st.integers(0, 2**32))
@settings(max_examples=50, derandomize=True, deadline=None)
def test_cliques_and_costs_are_those_of_the_order(seed):
    sizes, pairs, labels = random_problem(seed)
    done = Elimination(pairwise(sizes, pairs), labels, np.full(2, 1e12))
    members, offsets = done.cliques()
    edges = {frozenset(pair) for pair in pairs if labels[pair[0]] == labels[pair[1]]}
    costs = np.zeros(2)
    for start, end in itertools.pairwise(offsets):
        variable, *separator = members[start:end]
        touching = {edge for edge in edges if variable in edge}
        assert set(separator) == set().union(*touching) - {variable}
        edges = edges - touching | set(map(frozenset, itertools.combinations(separator, 2)))
        costs[labels[variable]] += math.prod(sizes[members[start:end]])
    order = members[offsets[:-1]]
    assert sorted(order) == np.flatnonzero(labels >= 0).tolist()
    assert labels[order].tolist() == sorted(labels[order])
    assert done.costs.tolist() == costs.tolist()


@given(st.integers(0, 2**32), st.floats(0.01, 1.5))
@settings(max_examples=100, derandomize=True, deadline=None)
def test_a_block_is_given_up_with_a_lower_bound_only_past_its_allowance(seed, fraction):
    sizes, pairs, labels = random_problem(seed)
    graph = pairwise(sizes, pairs)
    whole = Elimination(graph, labels, np.full(2, 1e12)).costs
    allowances = whole * [fraction, 1]
    costs = Elimination(graph, labels, allowances).costs
    assert ((costs > allowances) == (whole > allowances)).all()
    assert (costs <= whole).all()
    assert costs[1] == whole[1]
