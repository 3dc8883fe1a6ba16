import itertools
import math

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import pgm_ext
from pgm_ext.learning.dags import search_dag
from pgm_ext.learning.dags.scores import Score
from pgm_ext.structure import OrderMCMC, learn_network
from tests.oracles import dags as oracle
from tests.oracles.dependency import dependent_rows

pytestmark = pytest.mark.kernel

SCORES = ["bic", "bdeu", "k2"]


def scores_on(rows, sizes, score, weights=None, sample_size=1.0):
    weights = np.ones(len(rows)) if weights is None else weights
    return Score(score, sample_size).on(np.array(rows), np.array(sizes), weights)


def collider(n_rows, seed=0):
    """Return rows of a -> c <- b, c -> d, and an independent e."""
    rng = np.random.default_rng(seed)
    a, b, e = rng.random((3, n_rows)) < 0.4
    c = (a | b) ^ (rng.random(n_rows) < 0.1)
    d = np.where(c ^ (rng.random(n_rows) < 0.1), "yes", "no")
    return pd.DataFrame({"d": d, "c": c, "e": e, "b": b, "a": a})


COLLIDER = {("a", "c"), ("b", "c"), ("c", "d")}


def test_unseen_settings_and_states_count_as_the_definitions_say():
    rows = [[0, 0, 0], [1, 1, 1], [1, 1, 2]]
    k2, bdeu = scores_on(rows, [2, 2, 3], "k2"), scores_on(rows[:2], [2, 2, 3], "bdeu")
    for scores, expected in ((k2, -math.log(36)), (bdeu, -math.log(9))):
        assert scores.family(2, [0, 1]) == pytest.approx(expected)
        assert scores.extensions(2, [0])[1] == pytest.approx(expected)


@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize("weighting", ["none", "equal", "unequal"])
@pytest.mark.parametrize(
    ("n_rows", "sizes"), [(5, [3, 4, 2, 5]), (1500, [2, 2, 1, 3, 70]), (200, [3, 200, 9, 2])]
)
def test_scores_agree_with_their_definitions(score, weighting, n_rows, sizes):
    rng = np.random.default_rng(0)
    rows = rng.integers(sizes, size=(n_rows, len(sizes)))
    weights = {"equal": np.full(n_rows, 0.7), "unequal": 0.1 + rng.random(n_rows)}.get(weighting)
    scores = scores_on(rows, sizes, score, weights, 2.5)
    for parents in ([], [1], [2, 1]):
        found = [scores.family(0, parents), scores.extensions(0, parents)[-1]]
        families = parents, [*parents, len(sizes) - 1]
        exact = [oracle.family_score(rows, sizes, 0, own, score, weights, 2.5) for own in families]
        assert_allclose(found, exact, rtol=1e-10)


@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize(("n_rows", "seed"), [(60, 0), (300, 1), (300, 2), (2000, 3)])
def test_finds_the_optimum_of_a_small_table(score, n_rows, seed):
    sizes = [2, 3, 2, 2, 3, 2]
    rows = dependent_rows(n_rows, sizes, seed, noise=0.3)
    found = oracle.network_score(rows, sizes, search_dag(rows, sizes, score=score), score)
    assert found == pytest.approx(oracle.best_score(rows, sizes, score))


@st.composite
def constraints(draw, n=4):
    forward = list(itertools.combinations(draw(st.permutations(range(n))), 2))
    required = draw(st.lists(st.sampled_from(forward), max_size=3, unique=True))
    others = [edge for edge in itertools.permutations(range(n), 2) if edge not in required]
    fewest = max(sum(child == v for _, child in required) for v in range(n))
    return {
        "required": required,
        "forbidden": draw(st.lists(st.sampled_from(others), max_size=5)),
        "max_parents": draw(st.integers(fewest, n - 1)),
    }


@given(constraints(), st.sampled_from(SCORES), st.integers(0, 20))
def test_the_network_is_the_best_that_keeps_the_constraints(rules, score, seed):
    sizes = [2, 3, 2, 2]
    rows = dependent_rows(150, sizes, seed, noise=0.3)
    dag = search_dag(rows, sizes, score=score, seed=seed, **rules)
    edges = {(parent, child) for child, parents in enumerate(dag) for parent in parents}
    assert nx.is_directed_acyclic_graph(nx.DiGraph(list(edges)))
    assert edges >= set(rules["required"])
    assert not edges & set(rules["forbidden"])
    assert max(map(len, dag)) <= rules["max_parents"]
    best = oracle.best_score(rows, sizes, score, **rules)
    assert oracle.network_score(rows, sizes, dag, score) == pytest.approx(best)


@given(constraints(), st.integers(0, 20))
def test_the_posterior_is_over_the_networks_that_keep_the_constraints(rules, seed):
    sizes = [2, 3, 2, 2]
    rows = dependent_rows(40, sizes, seed)
    model = OrderMCMC(equivalent_sample_size=1, n_samples=600, **rules).fit(rows)
    assert_allclose(
        model.edge_probabilities_, oracle.edge_posterior(rows, sizes, **rules), atol=0.05
    )
    for network in [model.causal_graph_, *model.sample_dags(3, seed=0)]:
        assert nx.is_directed_acyclic_graph(network)
        assert set(rules["required"]) <= set(network.edges)
        assert not set(rules["forbidden"]) & set(network.edges)


def test_constraints_hold_among_few_candidates_and_subsampled_families():
    rows = dependent_rows(30, [2] * 24, 0)
    rules = {"required": [(23, 0), (22, 0), (0, 5)], "forbidden": [(u, 1) for u in range(24)]}
    for n_candidates in (3, 23):
        model = OrderMCMC(n_candidates=n_candidates, n_samples=10, tol=1, **rules).fit(rows)
        edges = model.edge_probabilities_.to_numpy()
        assert_allclose(edges[[23, 22, 0], [0, 0, 5]], 1)
        assert not edges[:, 1].any()
        assert edges[5, 23] == 0
    with pytest.raises(ValueError, match="2 required parents, but n_candidates is 1"):
        OrderMCMC(n_candidates=1, **rules).fit(rows)
    with pytest.raises(ValueError, match="must be a list"):
        OrderMCMC(required=iter([(0, 1)])).fit(rows)


def test_constraints_are_saved(tmp_path):
    model = OrderMCMC(required={("e", "a")}, forbidden=[("c", "d")]).fit(collider(200))
    pgm_ext.save(model, tmp_path / "model.npz")
    loaded = pgm_ext.load(tmp_path / "model.npz")
    assert (loaded.required, loaded.forbidden) == ([("e", "a")], [("c", "d")])
    assert all(network.has_edge("e", "a") for network in loaded.sample_dags(5))


@pytest.mark.parametrize(
    "learn", [learn_network, lambda frame, **options: OrderMCMC(**options).fit(frame)]
)
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"required": [("a", "b")], "forbidden": [("a", "b")]}, "'a' -> 'b' is both"),
        ({"required": [("a", "b"), ("b", "a")]}, "cycle: 'b' -> 'a' -> 'b'"),
        ({"required": [("a", "a")]}, "cycle: 'a' -> 'a'"),
        ({"forbidden": [("a", "z")]}, "forbidden names 'z'"),
        ({"required": ("a", "b")}, "pairs, but holds 'a'"),
        ({"required": [("a", "c"), ("b", "c")], "max_parents": 1}, "'c' has 2 required parents"),
        ({"max_parents": -1}, "max_parents"),
        ({"equivalent_sample_size": 0}, "equivalent_sample_size"),
    ],
)
def test_impossible_requests_are_refused(learn, options, message):
    with pytest.raises(ValueError, match=message):
        learn(collider(50), **options)


def test_an_unknown_score_and_a_huge_required_table_are_refused():
    with pytest.raises(ValueError, match="score must be one of"):
        learn_network(collider(50), "aic")
    with pytest.raises(pgm_ext.TooLargeError, match="required parents of 0"):
        learn_network(np.eye(30, dtype=int), required=[(u, 0) for u in range(1, 30)])


@pytest.mark.parametrize("score", SCORES)
def test_returns_the_planted_network_fitted(score):
    frame = collider(5000)
    network = learn_network(frame, score)
    assert set(network.edges) == COLLIDER
    assert list(network) == list(frame)
    assert network.check_model()
    share = (frame.d[frame.c] == "yes").mean()
    assert network.get_cpds("d").get_value(d="yes", c=True) == pytest.approx(share, abs=1e-3)


@pytest.mark.parametrize("score", SCORES)
def test_weights_count_as_repetitions(score):
    frame = collider(400)
    counts = np.random.default_rng(0).integers(4, size=400)
    weighted = learn_network(frame, score, sample_weight=pd.Series(counts)[::-1])
    repeated = learn_network(frame.loc[frame.index.repeat(counts)], score)
    assert set(weighted.edges) == set(repeated.edges)
    for name in frame:
        assert_allclose(weighted.get_cpds(name).values, repeated.get_cpds(name).values)


@pytest.mark.parametrize("score", SCORES)
def test_constant_columns_stay_without_edges(score):
    frame = collider(3000).assign(one=1, two=pd.Categorical(["x"] * 3000, ["x", "y"]), gap=1.0)
    frame.loc[::2, "gap"] = np.nan
    network = learn_network(frame, score)
    assert [network.degree[name] for name in ("one", "two", "gap")] == [0, 0, 0]
    assert not learn_network(frame[1:2], score).edges
    assert list(learn_network(frame[["a"]], score)) == ["a"]


def test_finds_parents_that_show_only_together():
    rows = np.random.default_rng(0).integers(2, size=(500, 8))
    rows[:, 3] = rows[:, 1] ^ rows[:, 6]
    families = [{child, *parents} for child, parents in enumerate(search_dag(rows, [2] * 8))]
    assert {1, 3, 6} in families


@pytest.mark.parametrize("seed", range(3))
def test_empty_cells_are_summed_out(seed):
    frame = collider(4000, seed)
    holes = np.random.default_rng(seed).random(frame.shape) < 0.2
    holes[:, 0] = frame.c & (np.arange(4000) % 4 > 0)  # missing at random, given c
    holes[:, 1] = False
    given = frame.mask(holes)
    before = given.copy()
    network = learn_network(given)
    assert set(network.edges) == COLLIDER
    assert network.get_cpds("d").get_value(d="yes", c=True) == pytest.approx(0.9, abs=0.04)
    pd.testing.assert_frame_equal(given, before)


@pytest.mark.parametrize("score", SCORES)
def test_mostly_empty_columns_get_no_edges_from_their_own_completions(score):
    rng = np.random.default_rng(0)
    rows = np.where(rng.random((2000, 8)) < 0.6, -1, rng.integers(3, size=(2000, 8)))
    assert search_dag(rows, [3] * 8, score=score) == ((),) * 8


def test_a_seed_repeats_the_search():
    rows = dependent_rows(300, [2] * 70, 0)
    assert search_dag(rows, [2] * 70, seed=4) == search_dag(rows, [2] * 70, seed=4)


@pytest.mark.parametrize("codes", [[[0, 2]], [[0, -2]], [[0.0, 1.0]], [[0, 1, 0]]])
def test_codes_are_checked(codes):
    with pytest.raises(ValueError, match="codes"):
        search_dag(np.array(codes), [2, 2])
