"""The k best states under hard constraints, by one search for each part of a partition.

With x the best state of a set, the others fall into a part for each variable i: those that agree
with x before i, and not at i. The next best is the best of all the parts (Lawler, 1972).
"""

import math
from dataclasses import replace

import numpy as np

from pgm_ext._utils.progress import track
from pgm_ext._utils.types import IntArray
from pgm_ext.errors import ImpossibleEvidenceError
from pgm_ext.inference.budget import Budget, work_within
from pgm_ext.inference.explanation import Decoding, closed
from pgm_ext.inference.solver import pass_work
from pgm_ext.inference.tables.auto.policy import AutoTables
from pgm_ext.networks.evidence import Evidence
from pgm_ext.networks.graph import FactorGraph
from pgm_ext.networks.reduction import Reduction

_SECONDS_PER_PART = 0.03


def rank_by_splitting(
    solver: AutoTables, k: int, first: Decoding, evidence: Evidence, budget: Budget
) -> tuple[list[Decoding], bool]:
    """Return some distinct states, and whether they are proved to hold the `k` best."""
    graph, n_own = FactorGraph.of(solver.network), len(solver.domain) - solver.domain.n_counters
    listed: list[Decoding] = []
    pending = [(first, evidence)]
    unseen = first.upper_bound if not first.optimal else -math.inf  # a bound on the states missed
    while pending and len(listed) < k - 1 and budget.left > 0:
        best, given = pending.pop()
        listed.append(best)
        free = Reduction(graph, given).renamed >= 0
        for position in track(_rarest_first(best.states[:n_own]), "Next best"):
            if not free[position]:
                continue
            if budget.left <= 0:
                unseen = max(unseen, best.upper_bound)
                break
            budget.spend(pass_work(solver.network))
            state = int(best.states[position])
            part = _without(given, position, state, int(graph.cardinalities[position]))
            try:
                found = solver.explain(part, budget.part(work_within(_SECONDS_PER_PART)))
            except ImpossibleEvidenceError:
                pass
            except ValueError:  # the search has found no possible state, nor ruled one out
                unseen = max(unseen, best.upper_bound)
            else:
                pending.append((found, part))
                unseen = max(unseen, -math.inf if found.optimal else found.upper_bound)
            given = given.observing([position], [state])
            free = Reduction(graph, given).renamed >= 0
        pending = sorted(pending, key=lambda entry: entry[0].log_weight)[-k:]
    finished = not pending or len(listed) == k - 1
    listed += [found for found, _ in reversed(pending)]
    if len(listed) < k:
        return listed, finished and unseen == -math.inf
    return listed, finished and closed(min(found.log_weight for found in listed[:k]), unseen)


def _rarest_first(states: IntArray) -> list[int]:
    """Order the variables so that those chosen under a constraint, which fix the rest, lead."""
    return np.argsort(np.bincount(states)[states], kind="stable").tolist()


def _without(evidence: Evidence, position: int, state: int, n_states: int) -> Evidence:
    """Rule out one state of a variable."""
    logs = evidence.log_likelihoods.get(position, np.zeros(n_states)).copy()
    logs[state] = -np.inf
    return replace(evidence, log_likelihoods={**evidence.log_likelihoods, position: logs})
