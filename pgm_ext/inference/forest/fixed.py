"""Passes over one forest at a time: its likelihood, and draws of a new one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pgm_ext._kernels import forest_sweeps
from pgm_ext._utils.numerics import draw_key
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.inference.max_product import MOST_ICM_SWEEPS
from pgm_ext.networks.forest_layers import ForestLayer, ForestState, log_weight


class Support(NamedTuple):
    """What the evidence at and below each node says, in logs, per layer from the top."""

    own: list[FloatArray]  # (K, n): for each state of the node
    lifted: list[FloatArray]  # (J + 1, n): for each state of its parent, and last as a root
    log_likelihood: float  # of all the evidence, given the forest


def lift(layer: ForestLayer, log_support: FloatArray, *, maximise: bool = False) -> FloatArray:
    """Return the (J + 1, n) support for the state of each node's parent, from that for its own."""
    lifted = np.empty((layer.n_parent_states + 1, layer.n_nodes))
    forest_sweeps.lift(layer.log_table, log_support, lifted, maximise)
    return lifted


def gather_support(
    layers: Sequence[ForestLayer],
    choices: Sequence[IntArray],
    *,
    maximise: bool = False,
    leaves: FloatArray | None = None,
) -> Support:
    """Sum out (or maximise) the states of a fixed forest from the leaves up, in O(nK²).

    `leaves` is the last layer's `lift`, which no forest changes, if it is at hand.
    """
    own = [*(layer.log_evidence.copy() for layer in layers[:-1]), layers[-1].log_evidence]
    lifted = [lift(layers[-1], own[-1], maximise=maximise) if leaves is None else leaves]
    total = 0.0
    for depth in range(len(layers) - 1, 0, -1):
        total += forest_sweeps.send_chosen(
            layers[depth].candidates, choices[depth], lifted[-1], own[depth - 1]
        )
        lifted.append(lift(layers[depth - 1], own[depth - 1], maximise=maximise))
    return Support(own, lifted[::-1], total + float(lifted[-1][-1].sum()))


def draw_down(
    layers: Sequence[ForestLayer],
    support: Support,
    rng: np.random.Generator | None,
    sums: Sequence[tuple[FloatArray | None, FloatArray | None]] | None = None,
) -> ForestState:
    """Draw each layer's choices and states given those above it; with no `rng`, take the likeliest.

    `sums` has a pair of arrays per layer, to which the distributions of the choices and the states
    are added, a row per node.
    """
    choices, states = ([np.empty(layer.n_nodes, np.intp) for layer in layers] for _ in range(2))
    for depth, layer in enumerate(layers):
        forest_sweeps.draw(
            layer.candidates,
            layer.log_prior,
            layer.log_table,
            support.own[depth],
            support.lifted[depth],
            states[depth - 1],
            choices[depth],
            states[depth],
            0 if rng is None else draw_key(rng),
            rng is None,
            *((None, None) if sums is None else sums[depth]),
        )
    return ForestState(tuple(choices), tuple(states))


def draw_prior(layers: Sequence[ForestLayer], rng: np.random.Generator) -> ForestState:
    """Draw a forest and its states, whatever the evidence."""
    own = [np.zeros(layer.log_evidence.shape) for layer in layers]
    lifted = [np.zeros((layer.n_parent_states + 1, layer.n_nodes)) for layer in layers]
    return draw_down(layers, Support(own, lifted, 0.0), rng)


def gibbs_sweep(
    layers: Sequence[ForestLayer],
    choices: Sequence[IntArray],
    rng: np.random.Generator | None,
    leaves: FloatArray | None = None,
    sums: Sequence[tuple[FloatArray | None, FloatArray | None]] | None = None,
) -> ForestState:
    """Redraw each layer's choices and states together, with the states below it summed out.

    With no `rng` it maximises in place of summing and drawing, which is a sweep of ICM. `leaves`
    is as in `gather_support`, and `sums` as in `draw_down`.
    """
    support = gather_support(layers, choices, maximise=rng is None, leaves=leaves)
    return draw_down(layers, support, rng, sums)


def icm(layers: Sequence[ForestLayer], choices: Sequence[IntArray]) -> ForestState:
    """Run iterated conditional modes, until no layer gains by other parents for its subtrees."""
    leaves = lift(layers[-1], layers[-1].log_evidence, maximise=True)
    value = -np.inf
    for _ in range(MOST_ICM_SWEEPS):
        state = gibbs_sweep(layers, choices, None, leaves)
        choices, before, value = state.choices, value, log_weight(layers, state)
        if value <= before:
            break
    return state
