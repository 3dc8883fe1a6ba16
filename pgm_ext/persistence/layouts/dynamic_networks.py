"""Dynamic Bayesian networks."""

from typing import Any

import networkx as nx

from pgm_ext._utils.checks import check_choice
from pgm_ext._utils.internals import DynamicNode
from pgm_ext.models import DynamicNetwork
from pgm_ext.models.dynamic_network.parameters import DynamicParameters
from pgm_ext.networks.slices import Node, plain_node
from pgm_ext.persistence.codec import Layout, describe_fitted, record, restore_fitted


def _describe(model: DynamicNetwork) -> dict[str, Any]:
    """Describe the graph, the CPDs that were given, and any that a fit has learned from those."""
    fields = model.get_params() | {"nodes": list(map(plain_node, model))}
    fields["cpds"] = model._given_cpds()
    if model.__sklearn_is_fitted__():
        model.check_model()  # brings parameters_ up to date
        fields |= describe_fitted(model)
    return fields


def _build(nodes: list[Node], edges: list[Any], cpds: list[Any], **fields: Any) -> DynamicNetwork:
    options = {name: fields.pop(name) for name in ("n_states", "equivalent_sample_size", "seed")}
    model = DynamicNetwork(**options)
    for _, time in nodes:
        check_choice(time, "The slice of a node", (0, 1))
    nx.DiGraph.add_nodes_from(model, (DynamicNode(*node) for node in nodes))
    model.add_edges_from(edges)
    model.add_cpds(*cpds)
    restore_fitted(model, fields)
    if "parameters_" in fields:
        model._before_fit = cpds
    return model


PARTS = [
    record("dynamic_node", DynamicNode, "node time_slice"),
    record("dynamic_parameters", DynamicParameters, "names states parents values step"),
]

MODELS = [Layout("dynamic_network", DynamicNetwork, _describe, _build)]
