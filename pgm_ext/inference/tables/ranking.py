"""The k most probable states of a junction tree, from the messages of one max-product pass.

Tracing back, clique c chooses its variable x given its separator s. Its regret is what that choice
loses against the best one, r_c(x, s) = m_c(s) - Σ inputs(x, s) ≥ 0, and these add up:

    log w(state) = max log w - Σ_c r_c(x_c, s_c).

So the best state that keeps a known one's choices up to c, and departs from it there, falls short
of it by that one regret: the later choices can all be the best. Those sets of states partition
what has not yet been listed (Lawler, 1972; Nilsson, 1998), and each state costs one trace back.
"""

import heapq
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pgm_ext._kernels.tables_junction_tree import Passes
from pgm_ext._utils.progress import track
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.networks.graph import FactorGraph


class _Listed(NamedTuple):
    """A joint state, and the departures from it that may come later, the best first."""

    states: IntArray
    slots: IntArray  # the state that each takes instead, by `state_offsets`
    losses: FloatArray  # by how much each falls short of the most probable state


def best_first(passes: Passes, graph: FactorGraph, ranks: IntArray, k: int) -> Iterator[IntArray]:
    """Yield up to `k` possible states, given collected `passes` and each variable's clique."""
    owners, firsts = np.arange(graph.n_variables).repeat(graph.cardinalities), graph.state_offsets
    listed: list[_Listed] = []
    queue: list[tuple[float, int, int]] = []  # the next departure from each listed state
    states, n_open, loss = np.zeros(graph.n_variables, dtype=np.intp), graph.n_variables, 0.0

    def offer(source: int, place: int) -> None:
        if place < len(losses := listed[source].losses):
            heapq.heappush(queue, (losses.item(place), source, place))

    for n_left in track(range(k - 1, -1, -1), "Explanations"):
        regrets = np.full(graph.n_states, np.inf)
        passes.complete(states, n_open, regrets)
        yield states
        regrets[firsts[:-1] + states] = np.inf
        slots = _smallest(regrets, n_left)
        listed.append(_Listed(states, slots, loss + regrets[slots]))
        offer(len(listed) - 1, 0)
        if not queue:
            return
        loss, source, place = heapq.heappop(queue)
        offer(source, place + 1)
        slot, states = listed[source].slots[place], listed[source].states.copy()
        variable = owners[slot]
        states[variable], n_open = slot - firsts[variable], ranks[variable]


def _smallest(values: FloatArray, n: int) -> IntArray:
    """Return the places of the `n` smallest finite values in order, the earlier of equals first."""
    limit = np.partition(values, n)[n] if n < len(values) else np.inf
    [places] = np.nonzero(values <= limit if limit < np.inf else values < limit)
    return places[values[places].argsort(kind="stable")[:n]].copy()
