"""What a query may spend, and whether exact inference is affordable.

Every cost is in one unit of work: an entry of a clique of a junction tree.
"""

import math
import time
from dataclasses import dataclass

from pgm_ext._utils.checks import MEMORY_LIMIT
from pgm_ext.networks.chains import CoupledChains
from pgm_ext.networks.graph import FactorGraph

WORK_PER_SECOND = 2e8
"""The clique entries that a junction tree gets through in a second."""

DEFAULT_SECONDS = 30

JOINT_BYTES, SAMPLE_BYTES = 32, 24
"""The memory per entry of a joint table, and per cell of samples, with their working copies."""

TABLE_BYTES = 40
"""The memory per entry of factor tables, with what applying the evidence keeps beside them."""

E_STEP_SHARE = 0.05
"""The part of the budget for an exact `expect` on chains and forests, which EM calls in a loop."""

CHAINS_SHARE = 0.2
"""The part of the default budget for exact chains, beyond which a beam is 100 times as fast."""

FEW_JOINT_STATES = 2**18
"""The joint states on which forward-backward takes some ten times as long as the default beam."""

BATCH_VARIABLES, BATCH_BYTES = 2**9, 2**27
"""The largest forest that a model's loop over many images solves exactly."""

_MOST_SAMPLED = 2500  # variables of a grid or forest; on images, sampling takes 10,000 times longer
_SAMPLING_WORK = 100_000  # for each variable: about a thousand sweeps of tempering
_SWEEP_WORK, _SWEEP_WORK_PER_STATE = 5000, 100  # of a Gibbs chain, on pairwise factor tables
_LINEAR_WORK = 32  # a tree that takes this much per table entry is no dearer than approximating
_USUAL_GAIN = 2**12  # at most, of the search for an order over its first try, on grids to 24×24
_VITERBI_SPEEDUP = 20  # Viterbi gets through this many joint states in a beam's time for one
_CHAIN_STEPS_PER_WORK = 7  # multiply-adds of forward-backward, measured on 3**10 and 2**19 states


def work_within(time_limit: float | None) -> float:
    """Return the work that a time limit allows."""
    return WORK_PER_SECOND * (DEFAULT_SECONDS if time_limit is None else time_limit)


def affordable_work(n_entries: float, work: float) -> float:
    """Raise a limit on a junction tree's work to what any method takes on tables of this size."""
    return max(work, _LINEAR_WORK * n_entries + 1e5)


def most_entries(memory_limit: float, *, exact: bool) -> float:
    """Return the largest factor tables to build from an array network.

    A junction tree counts two copies of them against `memory_limit`, as on a pgmpy model.
    """
    held = max(memory_limit, MEMORY_LIMIT) / TABLE_BYTES
    return min(held, memory_limit / 16) if exact else held


def hopeful_work(n_entries: float, work: float) -> float:
    """Return the most work of a first elimination order that a search might bring within `work`."""
    return _USUAL_GAIN * affordable_work(n_entries, work)


def affords_lattice(side: int, n_squares: int, n_states: int, n_entries: int, work: float) -> bool:
    """Say whether a lattice might be affordable that holds squares of a `side` at so many places.

    A sweep along it has `side` cliques of ``side + 1`` pixels for each place. The best orders found
    for a lone square cost about ``side / 6`` places.
    """
    least = (n_squares - 1 + side / 6) * side * float(n_states) ** (side + 1)
    return least <= affordable_work(n_entries, work)


def affords_sampling(n_variables: int, time_limit: float | None) -> bool:
    """Say whether to sample a grid or forest on which belief propagation has failed."""
    if time_limit is None:
        return n_variables <= _MOST_SAMPLED
    return n_variables * _SAMPLING_WORK <= work_within(time_limit)


def affordable_sweeps(n_states: int, n_chains: int, work: float) -> int:
    """Return the sweeps of each Gibbs chain that some work allows, but enough to compare them."""
    return max(int(work / n_chains / (_SWEEP_WORK + _SWEEP_WORK_PER_STATE * n_states)), 20)


def replanning_work(graph: FactorGraph) -> float:
    """Return the cost of fixing some variables, and of setting up a tree for the others."""
    return 40_000 + 300 * graph.n_variables + 4 * len(graph.log_values)


def propagation_work(graph: FactorGraph) -> float:
    """Return the cost of one sweep of belief propagation."""
    return 10_000 + 10 * len(graph.log_values)


def dual_sweep_work(graph: FactorGraph) -> float:
    """Return the cost of one sweep of dual ascent, both ways."""
    return 1000 + 5 * len(graph.scopes) + 0.2 * len(graph.log_values)


def tabulating_work(n_variables: int) -> float:
    """Return the cost of building an array network's tables and planning, besides the entries."""
    return 400_000 + 300 * n_variables


def forward_backward_work(network: CoupledChains) -> float:
    """Return the cost of exact smoothing, T·S·(ΣK + D)."""
    parameters, n_steps = network.parameters, len(network.observations)
    per_state = int(parameters.offsets[-1]) + parameters.means[0].shape[1]
    return n_steps * min(parameters.n_joint_states, 1e200) * per_state / _CHAIN_STEPS_PER_WORK


def affords_forward_backward(network: CoupledChains, work: float) -> bool:
    """Say whether there is time for exact smoothing, or little to be saved by approximating."""
    few = network.parameters.n_joint_states <= FEW_JOINT_STATES
    return few or forward_backward_work(network) <= work


def affords_viterbi(network: CoupledChains, width: int) -> bool:
    """Say whether exact decoding is as quick as a beam of this width."""
    return network.parameters.n_joint_states <= _VITERBI_SPEEDUP * width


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

    @property
    def seconds(self) -> float | None:
        """The time to the deadline, if there is one."""
        return None if self.deadline == math.inf else max(self.deadline - time.monotonic(), 0)

    def spend(self, work: float) -> None:
        """Record work that has been done."""
        self.work -= work
        if self.parent is not None:
            self.parent.spend(work)

    def share(self, fraction: float) -> "Budget":
        """Return a part of what remains. What it does not spend stays here."""
        now = time.monotonic()
        return Budget(fraction * self.left, now + fraction * (self.deadline - now), self)

    def part(self, work: float) -> "Budget":
        """Return the share that holds so much `work`, or all that remains."""
        return self.share(min(work / max(self.left, 1), 1))
