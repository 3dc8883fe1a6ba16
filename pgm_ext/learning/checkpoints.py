"""The choice among the weights that stochastic training passed through.

A sampled gradient can lead away from the data, and the pseudo-likelihood does not show it: it is
blind to mass that lies far from every row. So checkpoints are compared by their likelihood.
"""

from collections.abc import Sequence

import numpy as np

from pgm_ext.learning.annealing import Path, proposal_around
from pgm_ext.learning.jumps import States
from pgm_ext.learning.task import Batch, GradientTask, Weights

_FRACTIONS = (1 / 64, 1 / 16, 1 / 4)  # of the run
_MARGIN, _N_ERRORS = 0.05, 2  # a lead must exceed so many nats a row, and standard errors
# Steady progress at a falling rate puts an eighth of a trace's gain between its last two quarters.
_LEVEL_SHARE, _LEVEL_FLOOR = 0.05, 0.01  # of its gain, and of its size
# Tuned to pass fits to digits and planted modes, and to fail those that were made without jumps.
_N_SCOUTS, _SCOUT_SWEEPS, _N_JUMPS = 128, 4, 4
_DRIFT, _DRIFT_ERRORS = 0.1, 3  # a frequency may move by so much, plus so many standard errors

N_TESTED_ROWS = 640
"""How many rows `keeps_frequencies` should get."""


def checkpoint_steps(n_steps: int) -> set[int]:
    """Return the steps after which to keep a copy of the weights."""
    return {round(n_steps * fraction) for fraction in _FRACTIONS}


def better_weights(
    task: GradientTask[Batch],
    batches: Sequence[Batch],
    last: Weights,
    others: Sequence[Weights],
    penalty: float,
    rng: np.random.Generator,
) -> Weights | None:
    """Return the most likely of `others`, if it is clearly more likely than `last`.

    Each pays its `penalty`. Rough estimates clear most runs: only those weights that they put ahead
    get a careful one.
    """

    def cost(weights: Weights) -> float:
        paying = weights[: len(weights) - task.n_exempt]
        return penalty * float(paying @ paying) / (2 * sum(map(task.size, batches)))

    for careful in False, True:
        if not others or (own := task.likelihood(last, batches, rng, careful)) is None:
            return None
        ahead = []
        for weights in others:
            if (found := task.likelihood(weights, batches, rng, careful)) is None:
                continue
            doubt = _N_ERRORS * np.hypot(own.error, found.error) if careful else 0
            lead = (found - cost(weights)) - (own - cost(last))
            if lead > _MARGIN + doubt:
                ahead.append((lead, weights))
        others = [weights for _, weights in sorted(ahead, key=lambda pair: -pair[0])]
    return others[0] if others else None


def keeps_frequencies(path: Path, rows: States, rng: np.random.Generator) -> bool:
    """Say whether jumps leave the frequency of each variable's states in some shuffled rows.

    Jumps preserve the model, so they keep the frequencies of rows that it could have drawn. If it
    has its mass in other modes than the rows, or in other proportions, the rows drift there.
    """
    n_anchors = len(rows) // 5  # these stay out of the test, as jumps must not depend on the states
    proposal = proposal_around(path, rows[:n_anchors], rng, _N_SCOUTS, _SCOUT_SWEEPS)
    before, after = rows[n_anchors:], rows[n_anchors:].copy()
    for _ in range(_N_JUMPS):
        proposal.jump(after, rng)
    for state in range(int(max(before.max(), after.max())) + 1):
        changes = np.subtract(after == state, before == state, dtype=np.int8)
        errors = np.sqrt(np.count_nonzero(changes, axis=0)) / len(changes)
        if (abs(changes.mean(axis=0)) > _DRIFT + _DRIFT_ERRORS * errors).any():
            return False
    return True


def has_levelled(trace: Sequence[float], start: float) -> bool:
    """Say whether little of a trace's gain over `start` came in its last quarter."""
    quarter = max(len(trace) // 4, 1)
    before, last = np.reshape([start, *trace][-2 * quarter :], (2, -1)).mean(axis=1)
    return bool(last - before <= max(_LEVEL_SHARE * (last - start), _LEVEL_FLOOR * abs(last)))
