import math

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

from pgm_ext import TooLargeError
from pgm_ext._utils.frames import encode_table
from pgm_ext.errors import ApproximationWarning
from pgm_ext.structure import OrderMCMC
from pgm_ext.structure.families import score_families
from tests.oracles import dependency as oracle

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
    networks = model.sample_dags(1000)
    assert all(map(nx.is_directed_acyclic_graph, networks))
    seen = np.mean([nx.to_numpy_array(network, weight=None) for network in networks], axis=0)
    assert_allclose(seen, model.edge_probabilities_, atol=0.06)


def family_scores(table, max_parents, sample_size):
    schema, codes = encode_table(table)
    n = codes.shape[1]
    families = score_families(schema, codes, max_parents, n - 1, sample_size)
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


def test_results_depend_on_the_seed_alone():
    rows = oracle.dependent_rows(50, [2] * 4, 0)
    first, second = (OrderMCMC(n_samples=50, tol=1, n_jobs=n).fit(rows) for n in (1, 2))
    assert first.edge_probabilities_.equals(second.edge_probabilities_)


@pytest.mark.parametrize("name", ["max_parents", "equivalent_sample_size", "n_chains", "burn_in"])
def test_bad_options(name):
    with pytest.raises(ValueError, match=name):
        OrderMCMC(**{name: -1}).fit([[0, 1]])
