"""The call shapes of pgmpy's `VariableElimination`."""

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pgmpy.inference import VariableElimination

from pgm_ext import TooLargeError
from pgm_ext.inference import AutoInference, ExactInference, MeanField
from tests.oracles.directed import all_pairs, random_bayesian
from tests.oracles.forms import FORMS, plain_case, possible_case
from tests.oracles.tables import Enumeration, markov, random_evidence, random_markov, seeds

engines = pytest.mark.parametrize("engine", [ExactInference, AutoInference])
models = st.sampled_from([random_bayesian, random_markov])


@pytest.fixture
def chain():
    return markov(("ab", [1, 2, 3, 4]), ("bc", [4, 1, 1, 2]), ("cd", [1, 5, 2, 2]))


@engines
@settings(max_examples=40)
@given(models, seeds, st.sampled_from([0, 0.2]))
def test_any_order_gives_the_right_answer(engine, make, seed, zeros):
    model = make(seed, zeros=zeros)
    known = random_evidence(model, seed)
    if not (truth := Enumeration.of(model, *known)).possible:
        return
    free = np.random.default_rng(seed).permutation([v for v in model if v not in known[0]]).tolist()
    built, asked, order = engine(model), free[:2], free[2:]
    assert_allclose(built.query(asked, *known, order).values, truth.joint(asked), atol=1e-12)
    for variable, marginal in built.query(asked, *known, order, False).items():
        assert_allclose(marginal.values, truth.joint([variable]), atol=1e-12)
    best = built.map_query(asked, *known, elimination_order=iter(order))
    assert_allclose(truth.probability(best), truth.joint(asked).max())
    best = built.map_query(None, *known, free)
    assert_allclose(truth.probability(best), truth.joint(free).max())


@engines
def test_a_list_is_followed_even_if_it_is_bad(engine):
    star = markov(*((["hub", leaf], [1, 2, 3, 4]) for leaf in range(40)))
    built, leaves = engine(star), list(range(1, 40))
    for call in (built.query, built.map_query):
        assert call([0], elimination_order=[*leaves, "hub"]) == call([0])
        with pytest.raises(TooLargeError):
            call([0], elimination_order=["hub", *leaves])


@engines
def test_the_fourth_argument_is_a_flag_or_an_order(engine, chain):
    built = engine(chain)
    joint, marginals = built.query(["a", "b"]), built.query(["a", "b"], joint=False)
    assert built.query(["a", "b"], None, None, False) == marginals
    assert built.query(["a", "b"], None, None, np.True_, False) == joint
    for order in ("minfill", ["d", "c"], None):
        assert built.query(["a", "b"], None, None, order) == joint
        assert built.query(["a", "b"], None, None, order, False, False) == marginals
        assert built.query(["a", "b"], None, None, order, joint=False) == marginals
        assert built.map_query(["a", "b"], None, None, order, False) == built.map_query(["a", "b"])


@pytest.mark.parametrize(
    ("order", "error", "message"),
    [
        ("best", ValueError, "one of .*MinFill.*not 'best'"),
        (["b"], ValueError, r"lacks \['c'\]"),
        (["b", "c", "a"], ValueError, "holds 'a', which is queried"),
        (["b", "c", "d"], ValueError, "holds 'd', which is queried, observed"),
        (["b", "c", "b"], ValueError, "holds 'b' twice"),
        (["b", "c", "e"], ValueError, "no variable 'e'"),
        (1.5, TypeError, "must be a list of variables"),
    ],
)
def test_bad_orders_are_named(chain, order, error, message):
    with pytest.raises(error, match=message):
        ExactInference(chain).query(["a"], {"d": 0}, elimination_order=order)


def test_an_order_may_leave_out_what_has_no_bearing(chain):
    engine = ExactInference(chain)
    assert engine.query(["a"], {"c": 0}, None, ["b"]) == engine.query(["a"], {"c": 0})
    engine = ExactInference(all_pairs(4))
    assert engine.query(["0+1"], elimination_order=[1, 0]) == engine.query(["0+1"])


def test_an_order_that_cannot_be_followed_is_refused(chain):
    with pytest.raises(TypeError, match="MeanField takes no elimination_order"):
        MeanField(chain).query(["a"], elimination_order="MinFill")
    engine = ExactInference(plain_case("chains", 0).network)
    first, *others = engine.variables
    assert engine.query([first], elimination_order="greedy") == engine.query([first])
    with pytest.raises(TypeError, match="takes no list as elimination_order on a CoupledChains"):
        engine.query([first], elimination_order=others)


@engines
@settings(max_examples=30)
@given(seeds, st.sampled_from([0, 0.3]))
def test_max_marginal_of_a_bayesian_network(engine, seed, zeros):
    model = random_bayesian(seed, zeros)
    evidence, _ = random_evidence(model, seed)
    if not (truth := Enumeration.of(model, evidence)).possible:
        return
    built, asked = engine(model), [v for v in model if v not in evidence][:2]
    assert_allclose(built.max_marginal(None, evidence), truth.joint(list(model)).max())
    ancestors = set(evidence).union(*(nx.ancestors(model, v) for v in [*asked, *evidence]))
    table = truth.joint([*asked, *ancestors.difference(asked)])
    peaks = table.max(axis=tuple(range(len(asked), table.ndim)))
    order = [v for v in model if v not in asked and v not in evidence]
    assert_allclose(built.max_marginal(asked, evidence), peaks.max() / peaks.sum())
    assert_allclose(built.max_marginal(asked, evidence, order), peaks.max() / peaks.sum())


def test_max_marginal_is_pgmpys():
    model = all_pairs(4)
    arguments = ["0+1", 2], {"1+2": 1, "2+3": 0}, "MinFill", False
    expected = VariableElimination(model).max_marginal(*arguments)
    assert_allclose(ExactInference(model).max_marginal(*arguments), expected)


@engines
@pytest.mark.parametrize("form", FORMS)
def test_max_marginal_of_an_undirected_network_is_the_best_states_probability(engine, form):
    case = possible_case(form, 1, virtual=False)
    found = engine(case.network).max_marginal(case.free[:1], case.known["evidence"])
    assert_allclose(found, case.truth.weights.max() / case.truth.weights.sum())


@settings(max_examples=30)
@given(models, seeds)
def test_the_induced_graph_is_pgmpys(make, seed):
    model = make(seed)
    order = np.random.default_rng(seed).permutation(list(model)).tolist()
    ours, expected = ExactInference(model), VariableElimination(model).induced_graph(order)
    assert nx.utils.edges_equal(ours.induced_graph(order).edges, expected.edges)
    assert ours.induced_width(order) == max(map(len, nx.find_cliques(expected)), default=1) - 1
    with pytest.raises(ValueError, match=f"lacks '{order[0]}'"):
        ours.induced_graph(order[1:])
