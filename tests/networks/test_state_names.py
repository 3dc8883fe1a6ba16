"""How states, evidence and virtual evidence are matched by name or by position."""

import copy
import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pgmpy.factors.discrete import DiscreteFactor, TabularCPD
from pgmpy.models import DiscreteBayesianNetwork, DiscreteMarkovNetwork

import pgm_ext
from pgm_ext.inference import ExactInference

NAMES = [[1, 0], [True, False], [False, True], [1, 2], [2, 0, 1], [1, 0, 2], ["y", "x"]]


def network(*factors):
    model = DiscreteMarkovNetwork()
    model.add_nodes_from(variable for factor in factors for variable in factor.variables)
    model.add_edges_from(factor.variables for factor in factors if len(factor.variables) == 2)
    model.add_factors(*factors)
    return model


def unary(values, names=None):
    return DiscreteFactor(["a"], [len(values)], values, {"a": names} if names else {})


def family(names, child_names=None):
    size = len(names)
    prior, table = np.arange(1, size + 1) / sum(range(size + 1)), np.linspace(0.1, 0.6, size)
    model = DiscreteBayesianNetwork([("a", "b")])
    model.add_cpds(
        TabularCPD("a", size, prior[:, None], state_names={"a": names}),
        TabularCPD("b", 2, [table, 1 - table], ["a"], [size], child_names or {}),
    )
    return model, prior @ table


@pytest.mark.parametrize("names", NAMES, ids=str)
def test_a_factor_without_names_goes_by_position(names):
    first, second = np.arange(1.0, len(names) + 1), np.arange(2.0, len(names) + 2) ** 2
    expected = first * second / (first @ second)
    for factors in itertools.permutations([unary(first, names), unary(second)]):
        for model in (network(*factors), copy.deepcopy(network(*factors)).copy()):
            found = ExactInference(model).query(["a"])
            assert found.state_names == {"a": names}
            assert_allclose(found.values, expected)
    engine = ExactInference(network(unary(first, names)))
    assert_allclose(engine.query(["a"], virtual_evidence=[unary(second)]).values, expected)


@pytest.mark.parametrize("names", NAMES, ids=str)
@pytest.mark.parametrize("child_names", [None, {"b": ["u", "v"]}])
def test_a_parent_without_names_goes_by_position(names, child_names):
    model, expected = family(names, child_names)
    assert ExactInference(model).query(["b"]).values[0] == pytest.approx(expected)


def test_a_copied_cpd_that_could_be_read_both_ways_is_refused():
    with pytest.raises(ValueError, match=r"'a' has the states \[1, 0\].*names or mere positions"):
        ExactInference(family([1, 0])[0].copy())


def test_saving_keeps_a_factor_without_names(tmp_path):
    markov = network(unary([9, 1], [1, 0]), unary([2, 1]))
    for model in (markov, family([1, 0])[0]):
        pgm_ext.save(model, tmp_path / "model.npz")
        loaded = pgm_ext.load(tmp_path / "model.npz")
        assert_allclose(*(ExactInference(m).infer().marginals for m in (model, loaded)))


def test_numbers_given_as_names_are_names():
    for factors in itertools.permutations([unary([9, 1], [0, 1]), unary([1, 9], [1, 0])]):
        assert ExactInference(network(*factors)).query(["a"]).get_value(a=0) == pytest.approx(
            81 / 82
        )


def test_words_in_two_orders_beside_numbers():
    model = network(unary([2, 1], [0, 1]), unary([3, 1], ["x", "y"]), unary([1, 5], ["y", "x"]))
    assert ExactInference(model).query(["a"]).get_value(a="x") == pytest.approx(30 / 31)


def pair(names):
    return network(DiscreteFactor(["a", "b"], [2, 2], [1, 2, 3, 4], {"a": names, "b": names}))


@pytest.mark.parametrize("gap", [np.nan, None, pd.NA, pd.NaT, np.float32("nan"), np.ma.masked])
@pytest.mark.parametrize("names", [[0, 1], ["x", "y"], [(0, 1), (1, 0)]], ids=str)
def test_a_missing_value_is_unobserved(gap, names):
    engine = ExactInference(pair(names))
    assert_allclose(engine.query(["a"], {"b": gap}).values, [0.3, 0.7])
    assert engine.map_query(evidence={"a": names[0], "b": gap}) == {"b": names[1]}


def test_a_row_with_gaps_is_evidence():
    engine = ExactInference(pair([0, 1]))
    assert_allclose(engine.query(["b"], pd.Series({"a": 1, "b": None})).values, [3 / 7, 4 / 7])
    with pytest.raises(ValueError, match="more than one entry for 'a'"):
        engine.infer(pd.Series([0, 1], ["a", "a"]))


@pytest.mark.parametrize("name", [None, np.nan])
def test_a_missing_value_may_name_a_state(name):
    engine = ExactInference(pair(["x", name]))
    for given in (None, float("nan")):
        assert_allclose(engine.query(["a"], {"b": given}).values, [1 / 3, 2 / 3])


def test_a_series_is_virtual_evidence_by_label():
    engine = ExactInference(pair(["x", "y"]))
    for soft in (pd.Series({"y": 3, "x": 7}, name="a"), pd.Series([7, 3], name="a")):
        assert_allclose(engine.query(["a"], virtual_evidence=[soft]).values, [0.5, 0.5])
    with pytest.raises(ValueError, match="names or mere positions"):
        ExactInference(pair([1, 0])).infer(virtual_evidence=pd.Series([7, 3], name="a"))
    with pytest.raises(ValueError, match="named after one"):
        engine.infer(virtual_evidence=[pd.Series([7, 3])])


def test_the_named_factor_nodes_of_a_factor_graph_are_no_variables():
    graph = network(*pair([0, 1]).factors, unary([7, 3])).to_factor_graph()
    assert ExactInference(graph).map_query().keys() == {"a", "b"}
    assert_allclose(ExactInference(graph).query(["a"]).values, [0.5, 0.5])
    graph.add_node("stray")
    with pytest.raises(ValueError, match="'stray' is in no factor"):
        ExactInference(graph)
