"""The search for an elimination order with small cliques."""

import itertools
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from pgm_ext._kernels.tables_elimination import Eliminator, anneal_order, cut_segments
from pgm_ext._utils.numerics import offsets_of
from pgm_ext._utils.types import BoolArray, IntArray
from pgm_ext.networks.graph import FactorGraph

_HOPELESS_WORK = 2.0**57
_MOST_REMEMBERED_ENDS = 2**19
_PROBE_SIZES = (2**12, 2**15)

# The search may take this many of its own steps per clique entry, about a fifth of a query's time.
_STEPS_PER_ENTRY = 0.06
_MOST_STEPS = 10**8
_USUAL_GAIN = 2**10  # a tree that is more times too large than this gets a tenth of the steps
_TRY_OVERHEAD = 1000
_NOISES = (0.3, 1.0, 3.0)
_STEPS_PER_ROTATION = 3
_FEWEST_SWEEPS, _MOST_SWEEPS = 200, 8000  # of one run of annealing
_HOTTEST, _COLDEST = (3.0, 2.0), 14.0
_MOST_ANNEALED_WIDTH = 58
# A plan of over 256 MiB gives way to one that holds a smaller share, in not much more work.
_LEAN_ENTRIES, _LEAN_SHARE, _LEAN_WORK = 2**25, 0.9, 1.4
# What checkpoints try: room in units of √Σ size², and the largest top as a share of that room.
_ROOMS, _LARGEST_SHARES = np.geomspace(0.5, 2, 9), (1 / 8, 1)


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
    kept
        Flags the messages that are held throughout, or None for all. A run of other cliques and
        the flagged one after it form a segment, whose messages are worked out again when needed.
    """

    cliques: IntArray | None
    offsets: IntArray | None
    work: float
    n_entries: float
    kept: BoolArray | None = None

    @property
    def ranks(self) -> IntArray:
        """Each variable's place in the order."""
        assert self.cliques is not None
        assert self.offsets is not None
        return np.argsort(self.cliques[self.offsets[:-1]])


def find_elimination(
    graph: FactorGraph,
    last: BoolArray | None = None,
    most_entries: float = np.inf,
    quick: bool = False,
    most_work: float = np.inf,
) -> Elimination:
    """Order the variables by weighted min-fill, and try harder where the cliques are large.

    Further tries are a breadth-first sweep, which suits lattices, and then randomised min-fill
    in turn with simulated annealing of the best order, which gains most on irregular graphs.
    They stop once they have cost a fraction of what the best order would, so the result depends
    only on the arguments. The variables flagged as `last` go after the others. An order that holds
    at most `most_entries` is preferred to any that does not. `quick` stops after the first try.
    A caller that can spend at most `most_work` gets a search of up to the same fraction of that.
    """
    stages = None if last is None else last.astype(np.intp)
    best = _probe(graph) or Eliminator(graph, stages, True, 0, 0)
    if best.work or not best.run(_HOPELESS_WORK):
        return Elimination(None, None, _HOPELESS_WORK, best.n_entries)
    if not quick and _STEPS_PER_ENTRY * best.work > _TRY_OVERHEAD:
        best = _improve(best, graph, stages, most_entries, most_work)
    return _fitted(best, graph, stages, most_entries)


def eliminates_within(cardinalities: IntArray, pairs: IntArray, work: float) -> bool:
    """Say whether min-fill stays within `work` on the graph of these (n, 2) links."""
    if pairs.size > _MOST_REMEMBERED_ENDS:
        return _eliminates_within.__wrapped__(cardinalities.tobytes(), pairs.tobytes(), work)
    return _eliminates_within(cardinalities.tobytes(), pairs.tobytes(), work)


@lru_cache(maxsize=16)  # a loop over images asks about the same few graphs
def _eliminates_within(cardinalities: bytes, pairs: bytes, work: float) -> bool:
    sizes, ends = (np.frombuffer(data, np.intp).copy() for data in (cardinalities, pairs))
    offsets = np.arange(0, len(ends) + 1, 2)
    graph = FactorGraph(sizes, ends, offsets, np.empty(0), np.zeros_like(offsets))
    return bool(Eliminator(graph, None, True, 0, 0).run(min(work, _HOPELESS_WORK)))


def follow_order(
    graph: FactorGraph, ranks: IntArray, most_entries: float, search_work: float
) -> Elimination:
    """Eliminate the variables by their `ranks`, improved by a search that suits `search_work`."""
    done = Eliminator(graph, ranks, True, 0, 0)
    if not done.run(_HOPELESS_WORK):
        return Elimination(None, None, _HOPELESS_WORK, done.n_entries)
    if _STEPS_PER_ENTRY * search_work > _TRY_OVERHEAD:
        done = _improve(done, graph, None, most_entries, search_work)
    return _fitted(done, graph, None, most_entries)


def _fitted(
    done: Eliminator, graph: FactorGraph, stages: IntArray | None, most_entries: float
) -> Elimination:
    """Return the cliques of a finished run, with checkpoints if it holds over `most_entries`."""
    found = Elimination(*done.cliques(), done.work, done.n_entries)
    if found.n_entries <= most_entries or not graph.n_variables:
        return found
    return _checkpointed(found, graph.cardinalities, stages)


def _improve(
    best: Eliminator,
    graph: FactorGraph,
    stages: IntArray | None,
    most_entries: float,
    most_work: float,
) -> Eliminator:
    """Try other orders while that is cheap beside the best one's work; return the best."""
    per_try = n_steps = best.n_steps + _TRY_OVERHEAD
    per_sweep = _STEPS_PER_ROTATION * (1 + int(np.count_nonzero(np.diff(graph.scope_offsets) > 1)))
    for attempt in itertools.count():
        if most_work < np.inf:
            excess, most_steps = best.work / most_work, _STEPS_PER_ENTRY * most_work
        else:
            excess, most_steps = best.n_entries / max(most_entries, 1), _MOST_STEPS
        most_steps /= 1 if excess < _USUAL_GAIN else 10
        spare = min(_STEPS_PER_ENTRY * best.work, most_steps) - n_steps - per_try
        if spare < 0:
            break
        n_sweeps = min(int(spare / 3 / per_sweep), _MOST_SWEEPS, _FEWEST_SWEEPS * attempt)
        if stages is None and attempt % 3 == 2 and n_sweeps >= _FEWEST_SWEEPS:
            rival = _annealed(best, graph, n_sweeps, attempt)
            n_steps += n_sweeps * per_sweep
        else:
            rival = _rival(graph, stages, attempt)
        slack = 1 if best.n_entries <= most_entries else 4
        if rival.run(slack * best.work):
            best = min(best, rival, key=lambda e: (max(e.n_entries, most_entries), e.work))
        n_steps += rival.n_steps + _TRY_OVERHEAD
    return best


def lean_plan(graph: FactorGraph, found: Elimination, stages: IntArray | None) -> Elimination:
    """Return a large plan with checkpoints, for the same order or a sweep, whichever holds less.

    Writing to fresh memory is so slow that the further pass costs little. A sweep's messages are of
    even size, which suits checkpoints.
    """
    if found.n_entries <= _LEAN_ENTRIES:
        return found
    plans = [found if found.kept is not None else _checkpointed(found, graph.cardinalities, stages)]
    if (sweep := _rival(graph, stages, 1)).run(_LEAN_WORK * found.work):
        plans.append(_fitted(sweep, graph, stages, 0))
    best = min(plans, key=lambda plan: plan.n_entries)
    return best if best.n_entries < _LEAN_SHARE * found.n_entries else found


def _checkpointed(
    whole: Elimination, cardinalities: IntArray, stages: IntArray | None
) -> Elimination:
    """Keep only the messages between segments of the tree, which costs one more forward pass.

    The kept messages form a stack, with the segment in hand on top, so later segments are shorter.
    L equal messages then need room for about √(2L).
    """
    cliques, offsets = whole.cliques, whole.offsets
    assert cliques is not None
    assert offsets is not None
    own, lengths = cliques[offsets[:-1]], np.diff(offsets)
    sizes = np.multiply.reduceat(cardinalities[cliques], offsets[:-1]) / cardinalities[own]
    above = cliques[offsets[:-1] + (lengths > 1)]
    joined = lengths > 1 if stages is None else (lengths > 1) & (stages[above] == stages[own])
    receivers = np.argsort(own)[above]
    parents = np.where(joined, receivers, -1)
    loads = np.bincount(receivers, np.where(lengths > 1, sizes, 0), len(own))
    scratch = np.maximum.reduce([loads, sizes, cardinalities[own]])

    def peak(tops: IntArray) -> float:
        """Return the greatest height of the stack."""
        order = np.argsort(tops, kind="stable")
        kept, size = tops[order] == order, sizes[order]
        inner = np.cumsum(size * ~kept)
        earlier = np.maximum.accumulate(np.append(0, (inner * kept)[:-1]))
        stack = np.cumsum(size * kept) + sizes[tops[order]] * ~kept
        return float((stack + inner - earlier + scratch[order]).max())

    rooms = np.sqrt(sizes @ sizes) * _ROOMS
    cuts = (cut_segments(parents, sizes, room, room * s) for room in rooms for s in _LARGEST_SHARES)
    tops = min(cuts, key=peak)
    order = np.argsort(tops, kind="stable")
    members = cliques[np.argsort(tops.repeat(lengths), kind="stable")]
    return Elimination(
        members, offsets_of(lengths[order]), whole.work, peak(tops), tops[order] == order
    )


def _rival(graph: FactorGraph, stages: IntArray | None, attempt: int) -> Eliminator:
    """Set up a further try."""
    if attempt == 1:
        sweep = np.empty(graph.n_variables, dtype=np.intp)
        sweep[graph.peripheral_order[::-1]] = np.arange(graph.n_variables)
        return Eliminator(
            graph, sweep if stages is None else sweep + stages * len(sweep), True, 0, 0
        )
    return Eliminator(
        graph, stages, attempt % 2 == 1, _NOISES[attempt // 3 % len(_NOISES)], attempt
    )


def _annealed(best: Eliminator, graph: FactorGraph, n_sweeps: int, attempt: int) -> Eliminator:
    """Set up a try that follows the best order so far, once annealing has rearranged it."""
    cliques, offsets = best.cliques()
    stages = np.argsort(cliques[offsets[:-1]])
    if np.diff(offsets).max() <= _MOST_ANNEALED_WIDTH:
        betas = np.linspace(_HOTTEST[attempt % len(_HOTTEST)], _COLDEST, n_sweeps)
        stages = anneal_order(graph, stages, betas, attempt)
    return Eliminator(graph, stages, True, 0, 0)


def _probe(graph: FactorGraph) -> Eliminator | None:
    """Return a hopeless elimination of a small part of a large graph, if there is one."""
    n_variables = graph.n_variables
    for size in _PROBE_SIZES:
        if n_variables > 4 * size:
            stages = np.full(n_variables, -1, dtype=np.intp)
            stages[graph.traversal.variables[:size]] = 0
            part = Eliminator(graph, stages, True, 0, 0)
            if not part.run(_HOPELESS_WORK):
                return part
    return None
