"""Each test names one undocumented part of a dependency, and what we rely on it to do."""

import re
from pathlib import Path

import joblib
import networkx as nx
import numpy as np
import pytest
from pgmpy.factors.discrete import DiscreteFactor
from pgmpy.parameter_estimator import DiscreteMLE

import pgm_ext
from pgm_ext._utils import internals


def test_pgmpy_factor_holds_only_the_attributes_that_we_fill_in():
    names, values = {"a": ["x", "y"], "b": [2, 1, 0]}, np.arange(6.0).reshape(2, 3)
    theirs = DiscreteFactor(list(names), values.shape, values, names)
    np.testing.assert_equal(vars(internals.unchecked_factor(names, values)), vars(theirs))


def test_unnamed_factors_are_what_pgmpy_builds():
    values = np.arange(6.0).reshape(2, 3)
    [ours] = internals.unnamed_factors({"a": 2, "b": 3, "c": 4}, [(["a", "b"], values)])
    np.testing.assert_equal(vars(ours), vars(DiscreteFactor(["a", "b"], values.shape, values)))
    assert internals.shares_lookup(ours, "b")


def test_pgmpy_shares_name_to_no_and_no_to_name_only_where_states_have_no_names():
    assert internals.shares_lookup(DiscreteFactor(["a"], [2], [1, 2]), "a")
    named = DiscreteFactor(["a"], [2], [1, 2], {"a": [0, 1]})
    assert not internals.shares_lookup(named, "a")
    internals.leave_unnamed(named, ["a"])
    assert internals.shares_lookup(named, "a")


def test_pgmpy_to_numpy_returns_a_factors_values():
    values = internals.to_numpy(DiscreteFactor(["a"], [2], [1, 2]).values)
    assert isinstance(values, np.ndarray)
    assert values.tolist() == [1, 2]


def test_pgmpy_dynamic_node_stands_for_its_tuple():
    node = internals.DynamicNode("x", 1)
    assert (node.node, node.time_slice) == node.to_tuple() == ("x", 1)
    assert {("x", 1): "found"}[node] == "found"


def test_pgmpy_estimators_derive_from_the_bases_that_ours_extend():
    assert issubclass(DiscreteMLE, internals.DiscreteParameterEstimator)
    assert issubclass(internals.DiscreteParameterEstimator, internals.BaseParameterEstimator)


def test_networkx_keeps_a_graph_in_node_adj_succ_pred_and_a_cache():
    common = {"graph", "_node", "_adj", "__networkx_cache__"}
    assert set(vars(nx.Graph())) == common
    assert set(vars(nx.DiGraph())) == common | {"_succ", "_pred"}


def test_networkx_dictionaries_are_those_behind_its_views():
    graph = nx.DiGraph([("a", "b", {"weight": 2})])
    assert internals.attributes_of(graph)["a"] is graph.nodes["a"]
    assert internals.adjacency_of(graph) == {"a": {"b": {"weight": 2}}, "b": {}}
    assert internals.parents_of(graph) == {"a": {}, "b": {"a": {"weight": 2}}}


def test_networkx_reads_dictionaries_that_are_built_on_demand():
    class Path(internals.LazyDirectedStorage, nx.DiGraph):
        def __init__(self):
            self.graph = {}
            self._drop_conversions()

        def _list_nodes(self):
            return "abc"

        def _list_neighbours(self):
            return {"a": {}, "b": {"a": {}}, "c": {"b": {}}}

    assert list(Path().edges) == [("a", "b"), ("b", "c")]
    assert nx.ancestors(Path(), "c") == {"a", "b"}


def test_networkx_takes_copied_dictionaries_in_their_order():
    source, target = nx.Graph([(0, 1), (2, 3), (2, 0)]), nx.Graph([(7, 8)])
    assert list(target.nodes) == [7, 8]  # a view, which networkx must now drop
    internals.copy_storage(source, target)
    assert list(target.nodes) == [0, 1, 2, 3]
    assert list(target.adj[2]) == [3, 0]


def test_joblib_get_active_backend_prefers_threads_and_obeys_parallel_config():
    assert internals.is_threads(internals.active_backend())
    with joblib.parallel_config(backend="loky"):
        assert not internals.is_threads(internals.active_backend())


def test_joblib_dask_backend_has_a_client_and_submit_kwargs():
    distributed = pytest.importorskip("distributed")
    client = distributed.Client(n_workers=1, processes=False, dashboard_address=None)
    with client, joblib.parallel_config(backend="dask"):
        backend = internals.active_backend()
        assert internals.is_dask(backend)
        future = internals.submit(backend, abs, internals.submit(backend, lambda: -3))
        assert future.result() == 3


def test_no_other_module_names_these_parts():
    parts = re.compile(
        r"\._(node|adj|pred|succ)\b|__networkx_cache__|joblib\.parallel import|submit_kwargs"
        r"|compat_fns|DynamicBayesianNetwork import|parameter_estimator\.base"
    )
    sources = Path(pgm_ext.__file__).parent.rglob("*.py")
    assert [p.name for p in sources if parts.search(p.read_text("utf-8"))] == ["internals.py"]
