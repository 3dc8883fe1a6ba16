"""A factorial HMM as pgmpy's directed models hold it."""

import itertools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import reduce

import networkx as nx
import numpy as np
from pgmpy.factors.discrete import TabularCPD
from pgmpy.models import DiscreteBayesianNetwork

from pgm_ext._utils.checks import check_memory
from pgm_ext._utils.internals import DynamicNode
from pgm_ext._utils.numerics import safe_log
from pgm_ext._utils.types import FloatArray
from pgm_ext.networks.chains import ChainParameters, CoupledChains
from pgm_ext.networks.lazy import largest_factor_log

_CPD_OVERHEAD = 3000  # bytes in a node and its CPD besides the values
_MOST_CHANGE = 1e-9  # in log Z, which bounds the change in any probability given the output


def two_slices(name: Hashable) -> tuple[DynamicNode, DynamicNode]:
    """Return the nodes of a chain in a dynamic Bayesian network."""
    return DynamicNode(name, 0), DynamicNode(name, 1)


def chain_cpds(
    parameters: ChainParameters, nodes: Sequence[Sequence[Hashable]]
) -> Iterator[TabularCPD]:
    """Yield the CPDs of the chains, given each chain's nodes in order of time."""
    for chain, start, table in zip(nodes, parameters.start, parameters.transitions, strict=True):
        size = len(start)
        yield TabularCPD(chain[0], size, start[:, None])
        for before, after in itertools.pairwise(chain):
            yield TabularCPD(after, size, table.T, [before], [size])


def unroll(
    parameters: ChainParameters, n_steps: int, observations: FloatArray | None
) -> DiscreteBayesianNetwork:
    """Return the chains over `n_steps` steps, with a binary child per step for any observations."""
    n_values = sum(table.size for table in parameters.transitions)
    n_values += 0 if observations is None else 2 * parameters.n_joint_states
    per_step = 8 * n_values + _CPD_OVERHEAD * (len(parameters.names) + 1)
    check_memory(n_steps * per_step, f"Unrolling {n_steps:,} steps")

    nodes = [[f"{name}_{t}" for t in range(n_steps)] for name in parameters.names]
    cpds = list(chain_cpds(parameters, nodes))
    if observations is not None:
        sizes = parameters.sizes.tolist()
        for t, likelihood in enumerate(_scaled_likelihoods(parameters, observations)):
            parents = [chain[t] for chain in nodes]
            cpds.append(TabularCPD(f"output_{t}", 2, [1 - likelihood, likelihood], parents, sizes))

    # Built directly, as pgmpy's checks on each new edge and CPD take quadratic time.
    network = DiscreteBayesianNetwork()
    nx.DiGraph.add_nodes_from(network, (cpd.variable for cpd in cpds))
    if len(network) < len(cpds):
        raise ValueError(f"The chains {list(parameters.names)} give two nodes the same name.")
    edges = ((parent, cpd.variable) for cpd in cpds for parent in cpd.variables[1:])
    nx.DiGraph.add_edges_from(network, edges)
    network.cpds = cpds
    return network


def _scaled_likelihoods(parameters: ChainParameters, observations: FloatArray) -> FloatArray:
    """Return (T, S): each step's likelihood of each joint state, over its largest.

    A ratio too small for a CPD is raised to the least that one holds, so that it stays possible.
    """
    # The first table includes the start, which a flat one takes out of it.
    flat = replace(parameters, start=tuple(map(np.ones_like, parameters.start)))
    tables = CoupledChains(flat, observations).log_tables()[0].reshape(len(observations), -1)
    tables = tables - tables.max(axis=1, keepdims=True)
    raised = np.maximum(tables, -largest_factor_log())
    if (raised > tables).any():
        change = _log_partition(parameters, raised) - _log_partition(parameters, tables)
        if change > _MOST_CHANGE:
            raise ValueError(
                "The start and the transitions favour states in which y is over "
                f"e**{largest_factor_log():.0f} times less likely than in others, a ratio that no "
                "CPD holds. Use given(y), or its to_markov_network()."
            )
    return np.exp(raised)


def _log_partition(parameters: ChainParameters, tables: FloatArray) -> float:
    """Run the forward algorithm on (T, S) log-likelihoods."""
    links = [safe_log(table) for table in parameters.transitions]
    message = reduce(np.add.outer, map(safe_log, parameters.start)).ravel() + tables[0]
    for table in tables[1:]:
        for link in links:  # sums out the first chain's state, and puts its next state last
            terms = message.reshape(len(link), -1, 1) + link[:, None]
            message = np.logaddexp.reduce(terms, axis=0).ravel()
        message += table
    return float(np.logaddexp.reduce(message))
