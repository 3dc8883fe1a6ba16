"""The log weight of one joint state, on each form, without building tables that it lacks."""

import math
from functools import singledispatch

import numpy as np

from pgm_ext._utils.numerics import safe_log
from pgm_ext._utils.types import IntArray
from pgm_ext.networks import forest_layers
from pgm_ext.networks.chains import CoupledChains
from pgm_ext.networks.evidence import Evidence
from pgm_ext.networks.forest import LayeredForest
from pgm_ext.networks.forest_positions import PositionedForest
from pgm_ext.networks.forms import Form
from pgm_ext.networks.graph import FactorGraph
from pgm_ext.networks.grid import Grid
from pgm_ext.networks.tables import FactorTables


def virtual_log_weight(evidence: Evidence, states: IntArray) -> float:
    """Return what the virtual evidence adds to the log weight of a joint state."""
    return math.fsum(logs[states[i]] for i, logs in evidence.log_likelihoods.items())


@singledispatch
def form_log_weight(network: Form, states: IntArray) -> float:
    """Return the log of the product of a network's factors at a joint state.

    A form registers here if it has a quicker way than through its factor tables.
    """
    tables = network if isinstance(network, FactorTables) else network.to_tables()
    return FactorGraph.of(tables).log_weight(states)


@form_log_weight.register
def _(network: Grid, states: IntArray) -> float:
    return network.log_weight(states.reshape(network.domain.shape))


@form_log_weight.register
def _(network: LayeredForest, states: IntArray) -> float:
    return forest_layers.log_weight(network.layers, network.split_state(states))


@form_log_weight.register
def _(network: PositionedForest, states: IntArray) -> float:
    """Add the density of the leaves' positions, with the hidden ones integrated out.

    From the leaves up, a node at x weighs exp(hᵀx - xᵀJx / 2). Across a link of covariance Σ, with
    A = (I + JΣ)⁻¹, that becomes (AJ, Ah) at the parent, times |A|^½ exp(hᵀΣAh / 2). A root's mean
    stands in for its parent.
    """
    forest, geometry, n_axes = network.forest, network.geometry, network.geometry.n_axes
    total, choices = form_log_weight(forest, states), forest.split_state(states).choices
    means = geometry.root_means - geometry.root_means[0]
    leaves = network.positions.reshape(-1, n_axes) - geometry.root_means[0]
    seen = ~np.isnan(leaves[:, 0])
    pulls, precisions = np.where(seen[:, None], leaves, 0)[..., None], np.empty(0)
    for depth in reversed(range(len(choices))):
        parents = forest.layers[depth].parents_of(choices[depth])
        roots, link = parents < 0, geometry.covariances[depth - 1] if depth else 0
        spreads = np.where(roots[:, None, None], geometry.root_covariances[depth], link)
        if depth + 1 == len(choices):
            precisions = np.linalg.inv(spreads) * seen[:, None, None]
            total -= np.linalg.slogdet(2 * np.pi * spreads)[1] @ seen / 2
            total -= (pulls * (precisions @ pulls)).sum() / 2
            pulls = precisions @ pulls
        else:
            gains = np.linalg.inv(np.eye(n_axes) + precisions @ spreads)
            total += np.linalg.slogdet(gains)[1].sum() / 2
            total += (pulls * (spreads @ gains @ pulls)).sum() / 2
            pulls, precisions = gains @ pulls, gains @ precisions
        mean = means[depth]
        total += mean @ (pulls[roots].sum(axis=0)[:, 0] - precisions[roots].sum(axis=0) @ mean / 2)
        if depth:
            sums = np.zeros((forest.layers[depth - 1].n_nodes, n_axes, 1 + n_axes))
            np.add.at(sums, parents[~roots], np.concatenate([pulls, precisions], axis=2)[~roots])
            pulls, precisions = sums[..., :1], sums[..., 1:]
    return float(total)


@form_log_weight.register
def _(network: CoupledChains, states: IntArray) -> float:
    parameters, output = network.parameters, network.output
    total, sums, variance = 0.0, np.zeros(output.values.shape), np.ones(len(output.values))
    for chain, path in enumerate(states.reshape(network.domain.shape).T):
        links = safe_log(parameters.transitions[chain])
        total += safe_log(parameters.start[chain])[path[0]] + links[path[:-1], path[1:]].sum()
        stacked = parameters.offsets[chain] + path
        sums += output.means[output.pattern, stacked]
        if output.variances is not None:
            variance += output.variances[stacked]
    if output.family is not None:
        terms = output.family.log_likelihood(output.values, sums)
    else:
        distance = np.square(output.values - sums).sum(axis=1)
        terms = output.log_scale[output.pattern] - (distance / variance + np.log(variance)) / 2
    return float(total + terms[output.observed[output.pattern].any(axis=1)].sum())
