"""Whole labellings of one image's forest: their probability, and draws of them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from pgm_ext.inference.engines.auto import AutoInference
from pgm_ext.inference.forest import fixed
from pgm_ext.inference.results import Score
from pgm_ext.networks.forest import LayeredForest
from pgm_ext.networks.forest_layers import ForestLayer, ForestState


def clamp(layers: Sequence[ForestLayer], targets: NDArray[np.int16]) -> list[ForestLayer]:
    """Return the layers with every other class of a labelled pixel ruled out."""
    leaves = layers[-1]
    allowed = (targets < 0) | (targets == np.arange(leaves.n_states)[:, None])
    evidence = np.where(allowed, leaves.log_evidence, -np.inf)
    return [*layers[:-1], replace(leaves, log_evidence=evidence)]


def log_likelihood(layers: Sequence[ForestLayer], targets: NDArray[np.int16]) -> Score:
    """Return log P(targets) = log Z(the labelled pixels clamped) − log Z.

    A difference of two bounds is no bound, so it is an estimate unless both terms are exact.
    """
    if targets.max() < 0:
        return Score(0.0, "exact")
    clamped, free = (
        AutoInference(LayeredForest(part)).expect() for part in (clamp(layers, targets), layers)
    )
    exact = clamped.kind == free.kind == "exact"
    return Score(min(clamped.objective - free.objective, 0.0), "exact" if exact else "estimate")


def run_gibbs(
    layers: Sequence[ForestLayer],
    choices: Sequence[NDArray[np.integer]],
    n_sweeps: int,
    rng: np.random.Generator,
) -> ForestState:
    """Run blocked Gibbs sampling from a forest."""
    leaves = fixed.lift(layers[-1], layers[-1].log_evidence)
    state = ForestState(tuple(part.astype(np.intp) for part in choices), ())
    for _ in range(n_sweeps):
        state = fixed.gibbs_sweep(layers, state.choices, rng, leaves)
    return state
