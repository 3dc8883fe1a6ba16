import itertools

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from pgm_ext._kernels.trees_pairs import latent_classes
from pgm_ext.learning.pair_counts import PairCounter
from pgm_ext.learning.trees import edge_gains, maximum_forests

pytestmark = pytest.mark.kernel

SEEDS, SIZES = st.integers(0, 10**6), st.lists(st.integers(1, 4), min_size=1, max_size=7)


def indicators(rows, sizes):
    return np.hstack([rows[:, [v]] == np.arange(size) for v, size in enumerate(sizes)]) * 1.0


@given(SEEDS, SIZES, st.integers(1, 130), st.integers(1, 18))
def test_counts_and_gains_under_many_weightings(seed, sizes, n_rows, n_tables):
    rng, counter = np.random.default_rng(seed), PairCounter(np.array(sizes))
    rows = rng.integers(sizes, size=(n_rows, len(sizes)))
    weights = rng.random((n_rows, n_tables)) * (rng.random((n_rows, n_tables)) < 0.6)
    moments = np.zeros((n_tables, counter.n_moments, counter.n_moments))
    counter.add_moments(rows, weights, moments)
    counts, hot = counter.expand(moments), indicators(rows, sizes)
    assert_allclose(counts, np.einsum("rk,ra,rb->kab", weights, hot, hot), atol=1e-11)

    gains, ends = edge_gains(counter, counts)[-1], np.cumsum([0, *sizes])
    for u, v in itertools.combinations(range(len(sizes)), 2):
        table = counts[-1, ends[u] : ends[u + 1], ends[v] : ends[v + 1]]
        seen, apart = table[table > 0], np.outer(table.sum(axis=1), table.sum(axis=0))[table > 0]
        assert_allclose(gains[u, v], seen @ np.log(seen * table.sum() / apart), atol=1e-9)


@given(SEEDS, st.integers(1, 9), st.sampled_from([-np.inf, 0, 1]))
def test_forests_are_maximal_and_ordered(seed, n, floor):
    gains = np.triu(np.random.default_rng(seed).integers(-2, 4, (n, n)), 1) * 1.0
    graph = nx.empty_graph(n)
    pairs = itertools.combinations(range(n), 2)
    graph.add_weighted_edges_from((*pair, gains[pair]) for pair in pairs if gains[pair] > floor)
    [parents], [order] = maximum_forests(gains[None], n - 1, floor)
    edges = [(parent, v) for v, parent in enumerate(parents) if parent >= 0]
    best = nx.maximum_spanning_tree(graph)
    assert len(edges) == best.size()
    assert order[0] == n - 1
    assert sum(graph.edges[edge]["weight"] for edge in edges) == best.size("weight")
    assert all(list(order).index(parent) < list(order).index(v) for parent, v in edges)


@given(SEEDS, SIZES, st.integers(1, 18))
def test_latent_classes_follow_em(seed, sizes, n_classes):
    rng, ends = np.random.default_rng(seed), np.cumsum([0, *sizes])
    rows, weights = rng.integers(-1, sizes, (25, len(sizes))), rng.random(25)
    shares = start = rng.dirichlet(np.ones(n_classes), 25)
    hot = indicators(rows, sizes)
    for _ in range(4):
        counts, masses = hot.T * weights @ shares + 0.5, weights @ shares + 1
        tables = np.vstack([part / part.sum(axis=0) for part in np.split(counts, ends[1:-1])])
        shares = masses * np.exp(hot @ np.log(tables))
        shares /= shares.sum(axis=1, keepdims=True)
    found = latent_classes(ends, rows.astype(np.int16), weights, start, 4)
    assert_allclose(found, np.vstack([counts, masses]), rtol=1e-6)
