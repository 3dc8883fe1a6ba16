import math

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

from pgm_ext import TooLargeError
from pgm_ext._utils.frames import encode_table
from pgm_ext.errors import ApproximationWarning
from pgm_ext.learning.dags import EdgeConstraints
from pgm_ext.structure import OrderMCMC, order_mcmc
from pgm_ext.structure.families import score_families
from pgm_ext.structure.interactions import interacting_sets
from pgm_ext.structure.order_chains import subsample_families
from tests.oracles import dependency as oracle
from tests.structure.planted import planted_sums

pytestmark = pytest.mark.kernel


@pytest.mark.parametrize(
    ("n_rows", "sizes", "max_parents"),
    [(40, [2, 3, 2, 2, 4], 3), (300, [2, 3, 2, 2, 3, 2], 2), (20_000, [2, 3, 2, 3, 2], 3)],
)
def test_agrees_with_enumeration(n_rows, sizes, max_parents):
    rows = oracle.dependent_rows(n_rows, sizes, 3)
    edges, blankets, best = oracle.order_posterior(rows, sizes, max_parents)
    model = OrderMCMC(max_parents).fit(rows)
    assert model.converged_
    assert_allclose(model.edge_probabilities_, edges, atol=0.02)
    assert_allclose(model.markov_blanket_probabilities_, blankets, atol=0.02)
    graph = model.causal_graph_
    score = sum(oracle.bdeu(rows, sizes, v, graph.get_parents(v), 1) for v in graph)
    assert score == pytest.approx(best)
    assert graph.check_model()


def test_sampled_networks_follow_the_posterior():
    model = OrderMCMC(n_samples=500).fit(oracle.dependent_rows(40, [2, 3, 2, 2], 0))
    networks = model.sample_dags(1000, seed=0)
    assert all(map(nx.is_directed_acyclic_graph, networks))
    seen = np.mean([nx.to_numpy_array(network, weight=None) for network in networks], axis=0)
    assert_allclose(seen, model.edge_probabilities_, atol=0.06)


def unconstrained(n_columns, max_parents):
    return EdgeConstraints.of(range(n_columns), (), (), max_parents)


def family_scores(table, max_parents, sample_size):
    schema, codes = encode_table(table)
    n = codes.shape[1]
    families = score_families(schema, codes, unconstrained(n, max_parents), n - 1, sample_size)
    return {
        (v, *families.parents(np.full(n, index))[v]): families.scores[index]
        for v in range(n)
        for index in range(*families.starts[v : v + 2])
    }


def test_bdeu_on_sparse_counts():
    frame = pd.DataFrame({"a": [0, 1], "b": [0, 1], "c": pd.Categorical([0, 1], [0, 1, 2])})
    assert family_scores(frame, 2, 1)[2, 0, 1] == pytest.approx(-math.log(9))
    sizes = [5, 7, 3, 9, 130]
    rows = oracle.dependent_rows(300, sizes, 0, 0.1)
    for (child, *parents), score in family_scores(rows, 3, 4).items():
        assert score == pytest.approx(oracle.bdeu(rows, sizes, child, parents, 4))


def test_chains_that_disagree_warn():
    with pytest.warns(ConvergenceWarning, match="disagree on"):
        model = OrderMCMC(n_samples=2).fit(oracle.dependent_rows(500, [2] * 10, 0))
    assert not model.converged_


def test_wide_tables_use_candidates():
    rows = oracle.dependent_rows(200, [2] * 70, 0, 1)
    rows[:, 69] = rows[:, 0]
    with pytest.warns(ApproximationWarning, match="n_candidates"):
        OrderMCMC(1, n_samples=4, tol=1).fit(rows)
    edges = OrderMCMC(n_candidates=3, n_samples=20, tol=1).fit(rows).edge_probabilities_
    assert (edges > 0).sum().max() <= 3
    assert edges.loc[0, 69] + edges.loc[69, 0] == pytest.approx(1, abs=1e-3)
    with pytest.raises(TooLargeError, match="families"):
        OrderMCMC(9, n_candidates=60).fit(rows)


@pytest.mark.parametrize(
    ("n_states", "n_parents", "noise"), [(2, 2, 0.25), (3, 2, 0.2), (7, 2, 0), (2, 3, 0.1)]
)
@pytest.mark.parametrize("stickiness", [0, 0.6])
def test_parents_that_show_only_together_are_candidates(n_states, n_parents, noise, stickiness):
    rows, families = planted_sums(800, 40, n_states, n_parents, noise, stickiness)
    found = score_families(
        *encode_table(rows), unconstrained(rows.shape[1], n_parents), 8, 1
    ).candidates
    assert all(set(parents) <= set(found[child]) for child, *parents in families)


def test_an_xor_among_many_columns_is_found():
    rows, families = planted_sums(500, 70, 2, 2, 0.05)
    model = OrderMCMC(n_candidates=4, n_samples=10, tol=1).fit(rows)
    for child, *parents in families:
        assert model.markov_blanket_probabilities_.loc[child, parents].min() > 0.99


@given(st.lists(st.integers(1, 5), min_size=3, max_size=8), st.integers(1, 30))
def test_the_screen_takes_any_table(sizes, n_rows):
    _, codes = encode_table(np.random.default_rng(0).integers(sizes, size=(n_rows, len(sizes))))
    for size in (3, 4):
        sets = interacting_sets(codes, size, 1e6)
        assert sets.shape[1] == size
        assert (np.diff(sets) > 0).all()


def test_oversized_requests_are_refused():
    with pytest.raises(TooLargeError, match="3,000 columns"):
        OrderMCMC().fit(np.eye(2, 3000, dtype=bool))
    model = OrderMCMC(n_samples=10, tol=1).fit([[0, 1], [1, 0]])
    with pytest.raises(TooLargeError, match="networks"):
        model.sample_dags(10**9)


def test_results_depend_on_the_seed_alone():
    rows = oracle.dependent_rows(50, [2] * 4, 0)
    first, second = (OrderMCMC(n_samples=50, tol=1, n_jobs=n).fit(rows) for n in (1, 2))
    assert first.edge_probabilities_.equals(second.edge_probabilities_)


@pytest.mark.parametrize("name", ["max_parents", "equivalent_sample_size", "n_chains", "burn_in"])
def test_bad_options(name):
    with pytest.raises(ValueError, match=name):
        OrderMCMC(**{name: -1}).fit([[0, 1]])


def flat_families(n_rows=12, n_columns=14):
    rows = np.random.default_rng(0).integers(2, size=(n_rows, n_columns))
    return rows, score_families(*encode_table(rows), unconstrained(n_columns, 3), n_columns - 1, 1)


def test_subsampled_families_keep_their_sums():
    _, families = flat_families()
    tables = subsample_families(families, 60, 200, np.random.default_rng(0))
    assert np.diff(families.starts).min() > 200
    assert all(np.diff(table.starts).max() == 60 for table in tables)

    def sums(table):
        """For each column, the mass of the families without its first three candidates."""
        return np.add.reduceat(np.exp(table.scores) * (table.masks & 7 == 0), table.starts[:-1])

    assert_allclose(np.mean(list(map(sums, tables)), axis=0), sums(families), rtol=0.03)


def test_subsampling_leaves_the_edge_probabilities(monkeypatch):
    rows, _ = flat_families()
    whole = OrderMCMC(n_samples=400).fit(rows).edge_probabilities_
    monkeypatch.setattr(order_mcmc, "FAMILIES_PER_COLUMN", 100)
    monkeypatch.setattr(order_mcmc, "_MOST_SWEEPS", 400)
    assert_allclose(OrderMCMC().fit(rows).edge_probabilities_, whole, atol=0.06)


def test_chains_that_disagree_go_on_from_where_they_were(monkeypatch):
    monkeypatch.setattr(order_mcmc, "_MOST_SWEEPS", 20)
    rows = oracle.dependent_rows(50, [2] * 5, 0)
    short = OrderMCMC(n_chains=1, tol=1).fit(rows).parameters_.orders
    with pytest.warns(ConvergenceWarning, match="80 sweeps"):
        long = OrderMCMC(n_chains=1, tol=1e-9).fit(rows).parameters_.orders
    assert (long[:20] == short).all()


def test_the_best_network_of_a_short_table_has_few_chance_edges():
    rows, _ = flat_families(30, 25)
    rows[:, 1] = rows[:, 0]
    graph = OrderMCMC(n_samples=20, tol=1).fit(rows).causal_graph_.to_undirected()
    assert graph.has_edge(0, 1)
    assert graph.number_of_edges() <= 5
