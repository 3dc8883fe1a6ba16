"""pgmpy's networks and factors, and Markov random fields with their estimators."""

import graphlib
from collections.abc import Iterable
from functools import partial
from itertools import pairwise
from typing import Any

import networkx as nx
import numpy as np
from pgmpy.factors.discrete import DiscreteFactor, TabularCPD
from pgmpy.models import DiscreteBayesianNetwork, DiscreteMarkovNetwork, FactorGraph

from pgm_ext import inference
from pgm_ext._utils.internals import to_numpy
from pgm_ext._utils.stored import (
    check_indices,
    check_reals,
    check_type,
)
from pgm_ext.factors import CardinalityFactor, LogLinearFactor, ParityFactor, named_factor
from pgm_ext.learning import (
    ContrastiveDivergence,
    MarginalLoss,
    MaximumLikelihood,
    PseudoLikelihood,
)
from pgm_ext.learning.fields.problem import FieldParameters, given_names
from pgm_ext.models import MarkovRandomField
from pgm_ext.persistence.codec import (
    Layout,
    attributes,
    describe_fitted,
    record,
    restore,
    restore_fitted,
)

_ENGINES = {
    "auto": inference.AutoInference,
    "beam_search": inference.BeamSearch,
    "cccp": inference.CCCP,
    "exact": inference.ExactInference,
    "generalized_belief_propagation": inference.GeneralizedBeliefPropagation,
    "gibbs": inference.Gibbs,
    "loopy_belief_propagation": inference.LoopyBeliefPropagation,
    "mean_field": inference.MeanField,
    "structured_mean_field": inference.StructuredMeanField,
    "tree_reweighted_belief_propagation": inference.TreeReweightedBeliefPropagation,
}
_GRADIENT = "penalty n_epochs batch_size learning_rate n_jobs show_progress"
_DETERMINISTIC = f"{_GRADIENT} max_iter tol"


def _describe_engine(engine: type) -> dict[str, Any]:
    for name, known in _ENGINES.items():
        if engine is known:
            return {"name": name}
    raise TypeError(f"Cannot save the class {engine.__name__}: it is not one of pgm_ext's engines.")


def _configured_engine(func: type, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    _describe_engine(func)
    return partial(func, *args, **keywords)


def _describe_factor(factor: DiscreteFactor) -> dict[str, Any]:
    values = np.asarray(to_numpy(factor.values), dtype=float)
    return {"variables": list(factor.variables), "values": values, "states": given_names(factor)}


def _factor(variables: list[Any], values: Any, states: dict[Any, Any]) -> DiscreteFactor:
    _table_shape(variables, values, states)
    return named_factor(variables, values, states)


def _cpd(variables: list[Any], values: Any, states: dict[Any, Any]) -> TabularCPD:
    size, *sizes = _table_shape(variables, values, states)
    table = values.reshape(size, -1)
    return TabularCPD(variables[0], size, table, variables[1:] or None, sizes, states)


def _log_linear_factor(features: Any, weights: Any, **table: Any) -> LogLinearFactor:
    plain = _factor(**table)
    factor = LogLinearFactor(
        plain.variables, plain.cardinality, features, weights, given_names(plain)
    )
    factor.values = plain.values
    return factor


def _counting_layout(tag: str, cls: type[CardinalityFactor], rule: str) -> Layout:
    def describe(factor: CardinalityFactor) -> dict[str, Any]:
        return attributes(f"variables {rule}")(factor) | {"state_names": factor.given_names}

    return Layout(tag, cls, describe, cls)


def _table_shape(variables: list[Any], values: Any, states: dict[Any, Any]) -> tuple[int, ...]:
    check_type(variables, "A factor's variables", list)
    shape = tuple(len(states[name]) if name in states else None for name in variables)
    sizes = check_reals(values, f"The table over {variables}", shape)
    if not values.size:
        raise ValueError(f"The table over {variables} is empty.")
    return sizes


def _edges_as_added(graph: nx.Graph) -> list[tuple[int, int]]:
    """List the edges, by their nodes' positions, so that each node's neighbours keep their order.

    That order decides the axes of the tables that a new fit makes.
    """
    at = {node: position for position, node in enumerate(graph)}
    rows = [[(at[u], at[v]) for v in others] for u, others in graph.adjacency()]
    if graph.is_directed():
        rows += [[(at[u], at[v]) for u in graph.predecessors(v)] for v in graph]
    else:
        rows = [[(min(edge), max(edge)) for edge in row] for row in rows]
    sorter = graphlib.TopologicalSorter[tuple[int, int]]({e: () for row in rows for e in row})
    for row in rows:
        for earlier, later in pairwise(row):
            sorter.add(later, earlier)
    return list(sorter.static_order())


def _describe_graph(graph: nx.Graph) -> dict[str, Any]:
    nodes, edges = list(graph), _edges_as_added(graph)
    return {
        "nodes": nodes,
        "edges": np.array(edges, dtype=np.intp).reshape(-1, 2),
        "node_data": [graph.nodes[node] for node in nodes],
        "edge_data": [graph.get_edge_data(nodes[u], nodes[v]) for u, v in edges],
        "graph_data": graph.graph,
    }


def _fill_graph(graph: nx.Graph, fields: dict[str, Any]) -> None:
    """Move the graph's own fields from `fields` into `graph`."""
    nodes, edges = fields.pop("nodes"), fields.pop("edges")
    check_indices(edges, "edges", (None, 2), len(nodes))
    # pgmpy's own methods search the whole network for each edge.
    base = nx.DiGraph if graph.is_directed() else nx.Graph
    base.add_nodes_from(graph, zip(nodes, map(dict, fields.pop("node_data")), strict=True))
    if len(graph) != len(nodes):
        raise ValueError("The nodes must be distinct.")
    described = zip(edges.tolist(), fields.pop("edge_data"), strict=True)
    base.add_edges_from(graph, ((nodes[u], nodes[v], dict(data)) for (u, v), data in described))
    graph.graph.update(fields.pop("graph_data"))


def _check_factors(factors: Iterable[Any], name: str, cls: type) -> None:
    check_type(factors, name, list)
    if not all(isinstance(factor, cls) for factor in factors):
        raise ValueError(f"Each of {name} must be a {cls.__name__}.")


def _bayesian_network(**fields: Any) -> DiscreteBayesianNetwork:
    network = DiscreteBayesianNetwork()
    _fill_graph(network, fields)
    if not nx.is_directed_acyclic_graph(network):
        raise ValueError("The edges of a Bayesian network must form no cycle.")
    _check_factors(fields["cpds"], "cpds", TabularCPD)
    restore(network, "cpds", fields)
    return network


def _describe_markov_network(network: DiscreteMarkovNetwork) -> dict[str, Any]:
    return _describe_graph(network) | attributes("factors latents")(network)


def _markov_network(**fields: Any) -> DiscreteMarkovNetwork:
    network = DiscreteMarkovNetwork(latents=[])
    _fill_graph(network, fields)
    _check_factors(fields["factors"], "factors", DiscreteFactor)
    restore(network, "factors latents", fields)
    return network


def _factor_graph(**fields: Any) -> FactorGraph:
    graph = FactorGraph()
    _fill_graph(graph, fields)
    _check_factors(fields["factors"], "factors", DiscreteFactor)
    restore(graph, "factors", fields)
    return graph


def _describe_field(model: MarkovRandomField) -> dict[str, Any]:
    own = attributes("cliques templates state_names seed _draws")(model)
    return _describe_markov_network(model) | own | describe_fitted(model, "estimator_")


def _field(latents: Any, state_names: Any, seed: Any, **fields: Any) -> MarkovRandomField:
    model = MarkovRandomField(latents=latents, state_names=state_names, seed=seed)
    _fill_graph(model, fields)
    for name in "factors", "templates":
        _check_factors(fields[name], name, DiscreteFactor)
    model.factors, model.templates = fields.pop("factors"), fields.pop("templates")
    model.cliques = fields.pop("cliques")
    # A field is its factors: it draws without a fit, whose parameters are only a record.
    for name, cls in ("parameters_", FieldParameters), ("_draws", np.random.Generator):
        if name in fields:
            check_type(fields[name], name, cls)
            model.__dict__[name] = fields.pop(name)
    restore_fitted(model, fields, "estimator_")
    return model


PARTS = [
    Layout("factor", DiscreteFactor, _describe_factor, _factor),
    Layout("cpd", TabularCPD, _describe_factor, _cpd),
    Layout(
        "log_linear_factor",
        LogLinearFactor,
        lambda factor: _describe_factor(factor) | attributes("features weights")(factor),
        _log_linear_factor,
    ),
    _counting_layout("cardinality_factor", CardinalityFactor, "log_weights"),
    _counting_layout("parity_factor", ParityFactor, "parity"),
    record(
        "field_parameters",
        FieldParameters,
        "schema scopes scope_offsets log_values table_offsets weights",
    ),
    Layout("engine", type(inference.Engine), _describe_engine, lambda name: _ENGINES[name]),
    Layout("configured_engine", partial, attributes("func args keywords"), _configured_engine),
    record(
        "contrastive_divergence", ContrastiveDivergence, f"{_GRADIENT} k persistent fast_weights"
    ),
    record("maximum_likelihood", MaximumLikelihood, f"{_DETERMINISTIC} engine"),
    record("pseudo_likelihood", PseudoLikelihood, _DETERMINISTIC),
    record("marginal_loss", MarginalLoss, f"{_DETERMINISTIC} n_sweeps"),
]

MODELS = [
    Layout(
        "bayesian_network",
        DiscreteBayesianNetwork,
        lambda network: _describe_graph(network) | {"cpds": network.cpds},
        _bayesian_network,
    ),
    Layout(
        "factor_graph",
        FactorGraph,
        lambda graph: _describe_graph(graph) | {"factors": graph.factors},
        _factor_graph,
    ),
    Layout("markov_network", DiscreteMarkovNetwork, _describe_markov_network, _markov_network),
    Layout("markov_random_field", MarkovRandomField, _describe_field, _field),
]
