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
    return float(total + terms[output.observed.any(axis=1)[output.pattern]].sum())
