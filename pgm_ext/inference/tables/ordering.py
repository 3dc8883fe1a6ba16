"""The search for an elimination order with small cliques."""

import itertools
from typing import NamedTuple

import numpy as np

from pgm_ext._kernels.elimination import Eliminator
from pgm_ext._utils.types import BoolArray, IntArray
from pgm_ext.networks.graph import FactorGraph

_HOPELESS_WORK = 2.0**52
_PROBE_SIZES = (2**12, 2**15)

# The search may take this many of its own steps per clique entry, about a fifth of a query's time.
_STEPS_PER_ENTRY = 0.06
_MOST_STEPS = 10**8
_MOST_GAIN = 2**12  # more tries will not shrink a tree by more than this
_TRY_OVERHEAD = 1000
_NOISES = (0.3, 1.0, 3.0)


class Elimination(NamedTuple):
    """The cliques that eliminating the variables one by one gives.

    Attributes
    ----------
    cliques, offsets
        Clique c is ``cliques[offsets[c]:offsets[c + 1]]``: the c-th variable to go, and then its
        neighbours at that time, in the order in which they go. None if the search gave up.
    work
        The entries of all the cliques; a lower bound if the search gave up.
    n_entries
        The doubles that message passing holds; likewise.
    """

    cliques: IntArray | None
    offsets: IntArray | None
    work: float
    n_entries: float


def find_elimination(
    graph: FactorGraph,
    last: BoolArray | None = None,
    most_entries: float = np.inf,
    quick: bool = False,
) -> Elimination:
    """Order the variables by weighted min-fill, and try harder where the cliques are large.

    Further tries are a breadth-first sweep, which suits lattices, and then randomised min-fill.
    They stop once they have cost a fraction of what the best order would, so the result depends
    only on the arguments. The variables flagged as `last` go after the others. An order that holds
    at most `most_entries` is preferred to any that does not. `quick` stops after the first try.
    """
    stages = None if last is None else last.astype(np.intp)
    best = _probe(graph) or Eliminator(graph, stages, True, 0, 0)
    if best.work or not best.run(_HOPELESS_WORK):
        return Elimination(None, None, _HOPELESS_WORK, best.n_entries)
    per_try = n_steps = best.n_steps + _TRY_OVERHEAD
    for attempt in itertools.count():
        if quick or n_steps + per_try > min(_STEPS_PER_ENTRY * best.work, _MOST_STEPS):
            break
        if attempt > 1 and best.n_entries > _MOST_GAIN * most_entries:
            break
        rival = _rival(graph, stages, attempt)
        slack = 1 if best.n_entries <= most_entries else 4
        if rival.run(slack * best.work):
            best = min(best, rival, key=lambda e: (max(e.n_entries, most_entries), e.work))
        n_steps += rival.n_steps + _TRY_OVERHEAD
    return Elimination(*best.cliques(), best.work, best.n_entries)


def _rival(graph: FactorGraph, stages: IntArray | None, attempt: int) -> Eliminator:
    """Set up a further try."""
    if attempt == 1:
        sweep = np.empty(graph.n_variables, dtype=np.intp)
        sweep[graph.peripheral_order[::-1]] = np.arange(graph.n_variables)
        return Eliminator(
            graph, sweep if stages is None else sweep + stages * len(sweep), True, 0, 0
        )
    return Eliminator(graph, stages, attempt % 2 == 1, _NOISES[attempt % len(_NOISES)], attempt)


def _probe(graph: FactorGraph) -> Eliminator | None:
    """Return a hopeless elimination of a small part of a large graph, if there is one."""
    for size in _PROBE_SIZES:
        if graph.n_variables > 4 * size:
            stages = np.full(graph.n_variables, -1, dtype=np.intp)
            stages[graph.traversal.variables[:size]] = 0
            part = Eliminator(graph, stages, True, 0, 0)
            if not part.run(_HOPELESS_WORK):
                return part
    return None
