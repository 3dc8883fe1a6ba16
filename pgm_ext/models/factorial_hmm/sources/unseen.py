"""States for levels that a source's training readings never showed."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pgm_ext._utils.types import BoolArray, FloatArray
from pgm_ext.inference.budget import FEW_JOINT_STATES
from pgm_ext.models.factorial_hmm.parameters import FactorialParameters

# Tuned on the sums of sub-meters in benchmarks/topics/mains.py, with levels kept from training.
_RARITY = 1e-6  # of the move from a source's usual state to its wide state
_PERSISTENCE = 0.5  # of a wide state
_LEAST_SPAN = 0.05  # of the widest source's range, as an idle source has none of its own
_LEVEL_SPREAD = 0.01  # the least standard deviation of a new level, over its height
_SAME_HEIGHT = 0.1  # the relative difference within which jumps are of one kind
_COMMON = 0.1  # a state of rest is the nearest to 0 of those this frequent, beside the commonest
_RAREST_MOVE = 1e-4  # to or from a new level

_MOST_JOINT_STATES = 2**14  # beyond which wide states may only double their number


def widen(parameters: FactorialParameters) -> FactorialParameters:
    """Give the chains a last state that is rare and wide; those of the widest range come first."""
    variances = parameters.state_variances or ()
    usual = [mu[p.argmax(), 0] for mu, p in zip(parameters.means, parameters.start, strict=True)]
    offsets = [mu[:, 0] - level for mu, level in zip(parameters.means, usual, strict=True)]
    spans = np.array([max(abs(o) + 2 * v**0.5) for o, v in zip(offsets, variances, strict=True)])
    spans = np.sqrt(np.maximum(spans, _LEAST_SPAN * spans.max())) * np.sqrt(spans.max())

    limit = max(_MOST_JOINT_STATES, 2 * parameters.n_joint_states)
    if parameters.n_joint_states <= FEW_JOINT_STATES:  # wide states never cost exactness
        limit = min(limit, FEW_JOINT_STATES)
    for m in np.argsort(-spans, kind="stable").tolist():
        start = parameters.start[m]
        if not spans[m] or parameters.n_joint_states * (len(start) + 1) > limit * len(start):
            break
        falls = offsets[m].sum() < 0 and parameters.names[m] not in parameters.non_negative
        # The less a state was seen, the less is known of what follows it.
        entries = _RARITY / np.maximum(start, 100 * _RARITY)
        exits = np.full(len(start), (1 - _PERSISTENCE) / len(start))
        level = usual[m] + (-spans[m] if falls else spans[m])
        parameters = _with_state(parameters, m, level, spans[m] ** 2, entries, exits)
    return parameters


def new_levels(
    parameters: FactorialParameters, total: FloatArray, unexplained: BoolArray
) -> Iterator[FactorialParameters]:
    """Yield a model for each chain that could make the total's jumps into unexplained stretches.

    The chain gains a narrow state, that far from its state of rest, at its usual switching rate.
    """
    jumps = np.diff(total) * np.diff(unexplained.astype(int))
    jumps = np.sort(jumps[abs(jumps) > 0])
    if len(jumps) < 2:
        return
    reach = _SAME_HEIGHT * abs(jumps)
    firsts, stops = np.searchsorted(jumps, jumps - reach), np.searchsorted(jumps, jumps + reach)
    commonest = np.argmax(stops - firsts)
    alike = jumps[firsts[commonest] : stops[commonest]]
    if len(alike) < 2:
        return
    height = float(np.median(alike))
    variance = max(np.median((alike - height) ** 2), (_LEVEL_SPREAD * height) ** 2)

    for m, (start, table) in enumerate(zip(parameters.start, parameters.transitions, strict=True)):
        levels = parameters.means[m][:, 0]
        rest = np.argmin(np.where(start >= _COMMON * start.max(), abs(levels), np.inf))
        level = levels[rest] + height
        if level < 0 and parameters.names[m] in parameters.non_negative:
            continue
        flow = start[rest] * (1 - table[rest, rest])  # out of that state, and so into it
        rates = flow / np.maximum([2 * start[rest], 1 - start[rest]], _RAREST_MOVE)
        entries, exits = np.full((2, len(start)), _RAREST_MOVE)
        entries[rest], exits[rest] = np.clip(rates, _RAREST_MOVE, 0.5)
        yield _with_state(parameters, m, level, variance, entries, exits)


def _with_state(
    parameters: FactorialParameters,
    m: int,
    level: float,
    variance: float,
    entries: FloatArray,
    exits: FloatArray,
) -> FactorialParameters:
    """Append a state to chain m, given the probabilities of moving to it and from it."""

    def changed(arrays: tuple[FloatArray, ...], array: FloatArray) -> tuple[FloatArray, ...]:
        return (*arrays[:m], array, *arrays[m + 1 :])

    start, variances = parameters.start[m], parameters.state_variances or ()
    old_rows = np.column_stack([parameters.transitions[m] * (1 - entries[:, None]), entries])
    table = np.vstack([old_rows, np.append(exits, 1 - exits.sum())])
    return replace(
        parameters,
        start=changed(parameters.start, np.append(start * (1 - entries), start @ entries)),
        transitions=changed(parameters.transitions, table),
        means=changed(parameters.means, np.vstack([parameters.means[m], [level]])),
        state_variances=changed(variances, np.append(variances[m], variance)),
    )
