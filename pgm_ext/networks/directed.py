"""What the direction of a Bayesian network's factors allows: interventions, pruning and draws."""

from collections.abc import Mapping, Sequence
from graphlib import TopologicalSorter
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from pgm_ext._kernels import tables_structure
from pgm_ext._utils.numerics import offsets_of
from pgm_ext._utils.types import BoolArray, IntArray, State
from pgm_ext.networks.evidence import FREE, KEYED, Evidence, check_unique
from pgm_ext.networks.forms import Form
from pgm_ext.networks.graph import FactorGraph
from pgm_ext.networks.tables import FactorTables

InterventionLike: TypeAlias = Mapping[Any, State] | pd.Series | None


def parse_intervention(network: Form, do: InterventionLike, evidence: Evidence) -> IntArray:
    """Validate a user's `do`; return the state that it gives each variable, or `FREE`."""
    if not isinstance(do, KEYED):
        raise TypeError(
            f"do must be a dictionary from variables to states, not {type(do).__name__}."
        )
    if len(do) and not (isinstance(network, FactorTables) and network.conditional):
        raise ValueError(
            "do needs a Bayesian network: an undirected model does not say what causes what. "
            "To condition on these states, pass them as evidence."
        )
    check_unique(do, "do")
    domain = network.domain
    states = np.full(len(domain), FREE, dtype=np.intp)
    for variable, state in do.items():
        position = domain.index(variable)
        if evidence.states[position] != FREE or position in evidence.log_likelihoods:
            raise ValueError(
                f"Variable {variable!r} is both observed and intervened on; "
                "give it evidence or put it in do, not both."
            )
        states[position] = domain.state_index(position, state)
    return states


def mutilate(network: FactorTables, states: IntArray) -> FactorTables:
    """Cut each variable that is not `FREE` from its parents, and make its state certain.

    This is the truncated factorisation (Pearl, 2009, "Causality", section 1.3),

        P(x | do(x_S = s)) = [x_S = s] Π_{i ∉ S} P(x_i | parents of i)
    """
    firsts = network.scope_offsets[:-1]
    children = network.scopes[firsts]
    cut = states[children] != FREE
    arities, sizes = np.diff(network.scope_offsets), np.diff(network.table_offsets)
    kept_edges = ~cut.repeat(arities)
    kept_edges[firsts] = True
    new_sizes = np.where(cut, network.domain.cardinalities[children], sizes)
    table_offsets = offsets_of(new_sizes)
    log_values = np.full(table_offsets[-1], -np.inf)
    log_values[~cut.repeat(new_sizes)] = network.log_values[~cut.repeat(sizes)]
    log_values[(table_offsets[:-1] + states[children])[cut]] = 0
    scopes, scope_offsets = network.scopes[kept_edges], offsets_of(np.where(cut, 1, arities))
    return FactorTables(network.domain, scopes, scope_offsets, log_values, table_offsets, True)


def find_barren(
    graph: FactorGraph, evidence: Evidence, targets: Sequence[int] | IntArray = ()
) -> BoolArray:
    """Flag all but the targets, the variables with evidence, and their ancestors.

    Their CPDs sum to 1 (Shachter, 1986), so a query that sums over them may leave them out. One
    that maximises over them may not.
    """
    needed = evidence.states != FREE
    for position in evidence.log_likelihoods:
        needed[position] = True
    needed[np.asarray(targets, dtype=np.intp)] = True
    tables_structure.flag_ancestors(graph, needed)
    return ~needed


def draw_forwards(network: FactorTables, barren: BoolArray, states: IntArray, key: int) -> None:
    """Draw the `barren` columns of (n_samples, n) `states` from their CPDs, parents first."""
    rng = np.random.default_rng([key, 1])  # a stream apart from the one that drew the others
    children, sizes = network.scopes[network.scope_offsets[:-1]], network.domain.cardinalities
    factors = {children.item(f): f for f in np.flatnonzero(barren[children]).tolist()}
    parents = {child: network.scope(factor)[1:].tolist() for child, factor in factors.items()}
    for child in filter(factors.__contains__, TopologicalSorter(parents).static_order()):
        n_states = sizes.item(child)
        cumulative = np.exp(network.table(factors[child])).reshape(n_states, -1).T.cumsum(axis=1)
        cumulative = (cumulative / cumulative[:, -1:]).ravel()
        first = np.zeros(len(states), dtype=np.intp)  # of each sample's distribution
        for parent in parents[child]:
            first *= sizes[parent]
            first += states[:, parent]
        first *= n_states
        # Bisect for the first entry above a uniform number. It cannot be a state of weight zero.
        uniform, place, n_left = rng.random(len(states)), first.copy(), n_states
        while half := n_left // 2:
            place += half * (cumulative[half - 1 :].take(place) <= uniform)
            n_left -= half
        states[:, child] = place - first
