"""What one query may spend."""

import math
import time
from dataclasses import dataclass

from pgm_ext.networks.graph import FactorGraph

WORK_PER_SECOND = 2e8
"""The clique entries that a junction tree gets through in a second: the unit of every cost."""

DEFAULT_SECONDS = 30


def work_within(time_limit: float | None) -> float:
    """Return the work that a time limit allows."""
    return WORK_PER_SECOND * (DEFAULT_SECONDS if time_limit is None else time_limit)


def replanning_work(graph: FactorGraph) -> float:
    """Return the cost of fixing some variables, and of setting up a tree for the others."""
    return 40_000 + 300 * graph.n_variables + 4 * len(graph.log_values)


@dataclass
class Budget:
    """An amount of work, which the clock also uses up if there is a deadline."""

    work: float
    deadline: float = math.inf
    parent: "Budget | None" = None

    @classmethod
    def of(cls, time_limit: float | None) -> "Budget":
        """Start the budget of a query."""
        deadline = math.inf if time_limit is None else time.monotonic() + time_limit
        return cls(work_within(time_limit), deadline)

    @property
    def left(self) -> float:
        """The work that remains."""
        return max(min(self.work, (self.deadline - time.monotonic()) * WORK_PER_SECOND), 0)

    def spend(self, work: float) -> None:
        """Record work that has been done."""
        self.work -= work
        if self.parent is not None:
            self.parent.spend(work)

    def share(self, fraction: float) -> "Budget":
        """Return a part of what remains. What it does not spend stays here."""
        now = time.monotonic()
        return Budget(fraction * self.left, now + fraction * (self.deadline - now), self)
