"""Short sequences, joined into batches that are worth a call of the kernel."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pgm_ext._utils.numerics import offsets_of
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.inference import AutoInference, ExactInference
from pgm_ext.inference.budget import forward_backward_work, work_within
from pgm_ext.learning.em import EngineFactory
from pgm_ext.networks.chains import CoupledChains

# A batch takes a few milliseconds: enough to hide its Python, and little enough to share evenly.
_MOST_STEPS = 2**13
_MOST_SECONDS = 0.008
_MOST_ENTRIES = 2**23  # every step could miss other cells, and so need matrices of its own


class Sequences(NamedTuple):
    """Independent sequences, end to end."""

    values: FloatArray  # (T, D)
    bounds: IntArray  # the step at which each starts, and last T

    def apart(self) -> list[FloatArray]:
        """Return each sequence."""
        return np.split(self.values, self.bounds[1:-1])


def join(sequences: Sequence[FloatArray]) -> Sequences:
    """Make one batch of the sequences."""
    values = np.vstack(sequences) if len(sequences) > 1 else sequences[0]
    return Sequences(values, offsets_of(list(map(len, sequences))))


def joinable_steps(network: CoupledChains, engine: EngineFactory | None) -> int:
    """Return the most steps to smooth in one call: none, unless the engine is exact."""
    if engine not in (None, AutoInference, ExactInference):
        return 0
    n_stacked, (n_steps, n_outputs) = (
        int(network.parameters.offsets[-1]),
        network.observations.shape,
    )
    step = forward_backward_work(network) / n_steps
    entries = n_stacked**2 + n_outputs**2
    return min(_MOST_STEPS, int(work_within(_MOST_SECONDS) / step), _MOST_ENTRIES // entries)


def group(sequences: Sequence[FloatArray], most_steps: int) -> list[Sequences]:
    """Join neighbours into batches of up to `most_steps`; a longer sequence stays alone."""
    groups: list[list[FloatArray]] = []
    room = 0
    for sequence in sequences:
        if len(sequence) > room:
            groups.append([])
            room = most_steps
        groups[-1].append(sequence)
        room -= len(sequence)
    return list(map(join, groups))
