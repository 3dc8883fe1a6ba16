"""Exact joints and marginal MAP on coupled chains, by branching between the queried steps."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from pgm_ext._kernels.chains_exact import LogPass, ScaledPass
from pgm_ext._utils.checks import check_memory
from pgm_ext._utils.numerics import safe_log
from pgm_ext._utils.progress import track
from pgm_ext._utils.types import FloatArray
from pgm_ext.errors import TooLargeError
from pgm_ext.inference.chains.passes import block_length, build_kernel, run_backward, run_forward
from pgm_ext.networks.chains import CoupledChains
from pgm_ext.networks.evidence import Evidence

_MOST_BRANCHES = 2**16
_MOST_COMPARISONS = 2**30  # in one step of marginal MAP


class Branch(NamedTuple):
    """States of the earlier queried variables, and the log forward message that goes with them."""

    states: tuple[int, ...]
    logs: FloatArray  # (S,)


class Window:
    """The steps from the first queried variable to the last, with all others summed out.

    One forward and one backward pass give the messages at its two ends. Within it, the forward
    message splits into a branch for each state of the queried variables.
    """

    def __init__(
        self,
        network: CoupledChains,
        evidence: Evidence,
        positions: Sequence[int],
        memory_limit: float,
    ) -> None:
        sizes = network.parameters.sizes.tolist()
        # Chains of one state get no axis, as NumPy allows only so many.
        axes = {chain: axis for axis, chain in enumerate(m for m, k in enumerate(sizes) if k > 1)}
        self.sizes = [sizes[chain] for chain in axes]
        self.queried: dict[int, list[int]] = {}  # the axes at each step
        for step, chain in (divmod(position, len(sizes)) for position in sorted(positions)):
            self.queried.setdefault(step, []).extend([axes[chain]] if chain in axes else [])
        self.steps = list(self.queried)
        self.shape = network.domain.cardinalities[sorted(positions)]
        self.ranks = np.argsort(np.argsort(positions))
        self.memory_limit = memory_limit

        self.past, self.future = _ends(network, evidence, self.steps, memory_limit)
        self.length = block_length(network, memory_limit, checkpoints=False)
        self.kernel, _ = build_kernel(LogPass, network, evidence, self.length)

    def joint(self) -> FloatArray:
        """Return the normalised joint of the queried variables."""
        shapes = [[self.sizes[axis] for axis in axes] for axes in self.queried.values()]
        n_branches = math.prod(map(math.prod, shapes[:-1]))
        if n_branches > _MOST_BRANCHES:
            raise TooLargeError(
                f"A joint over {len(self.shape)} variables would take {n_branches:,} passes, over "
                f"the limit of {_MOST_BRANCHES:,}. Pass joint=False for the marginals."
            )
        branches = iter([Branch((), self.past)])
        for step, following in zip(self.steps, self.steps[1:], strict=False):
            branches = self._extend(branches, step, following)
        logs = np.full([size for shape in shapes for size in shape], -np.inf)
        for branch in track(branches, "Joint", n_branches):
            logs[branch.states] = self._close(branch)
        return softmax(logs.ravel()).reshape(self.shape).transpose(self.ranks)

    def best_states(self) -> list[int]:
        """Return the queried variables' most probable states.

        A branch is dropped once another is at least as probable in every joint state. The chains
        forget their past, so few survive, though no such promise holds for every model.
        """
        branches = [Branch((), self.past)]
        for i in track(range(len(self.steps) - 1), "Marginal MAP"):
            branches = self._undominated(self._extend(iter(branches), *self.steps[i : i + 2]))
        best = max(branches, key=lambda branch: self._close(branch).max())
        table = self._close(best)
        states = np.zeros(len(self.shape), dtype=np.intp)
        states[self.shape > 1] = np.r_[best.states, np.unravel_index(table.argmax(), table.shape)]
        return states[self.ranks].tolist()

    def _extend(self, branches: Iterator[Branch], step: int, following: int) -> Iterator[Branch]:
        """Split each branch on the variables queried at `step`, and take it on to `following`."""
        axes, n_states = self.queried[step], len(self.past)
        cells = np.moveaxis(np.arange(n_states).reshape(self.sizes), axes, range(len(axes)))
        for branch in branches:
            for states in np.ndindex(cells.shape[: len(axes)]):
                logs = branch.logs[cells[states]]
                log_mass = logs.max()
                if log_mass > -np.inf:
                    message = np.full(self.kernel.width, -np.inf)
                    message[cells[states]] = logs - log_mass
                    log_mass += self._advance(message, step, following)
                if log_mass > -np.inf:
                    yield Branch(branch.states + states, message[:n_states] + log_mass)

    def _advance(self, message: FloatArray, step: int, following: int) -> float:
        """Move `message` from `step` to `following`; return the log of the scale taken out."""
        log_mass = 0.0
        for first in range(step + 1, following + 1, self.length):
            log_mass += self.kernel.forward(first, min(first + self.length, following + 1), message)
            if log_mass == -math.inf:
                break
        return log_mass

    def _close(self, branch: Branch) -> FloatArray:
        """Return the log weights of the last step's queried variables, on one branch."""
        logs = (branch.logs + self.future).reshape(self.sizes)
        others = tuple(set(range(logs.ndim)) - set(self.queried[self.steps[-1]]))
        return np.asarray(np.logaddexp.reduce(logs, axis=others))

    def _undominated(self, branches: Iterator[Branch]) -> list[Branch]:
        kept: list[Branch] = []
        logs = np.empty((0, len(self.past)))
        n_comparisons = 0
        for n_seen, branch in enumerate(branches):
            n_comparisons += logs.size
            if n_seen >= _MOST_BRANCHES or n_comparisons > _MOST_COMPARISONS:
                raise TooLargeError(
                    f"Exact marginal MAP over {len(self.shape):,} variables has over {n_seen:,} "
                    "candidates at one step. Query fewer variables, or all of them."
                )
            if (logs >= branch.logs).all(axis=1).any():
                continue
            check_memory(4 * logs.nbytes, "Exact marginal MAP", self.memory_limit)
            survives = np.flatnonzero((logs > branch.logs).any(axis=1))
            kept = [*(kept[i] for i in survives), branch]
            logs = np.vstack([logs[survives], branch.logs])
        return kept


def _ends(
    network: CoupledChains, evidence: Evidence, steps: list[int], memory_limit: float
) -> tuple[FloatArray, FloatArray]:
    """Return the log forward message at the first of `steps`, and the backward one at the last."""
    parameters, n_steps = network.parameters, len(network.observations)
    n_states, (start, stop) = parameters.n_joint_states, (steps[0] + 1, steps[-1] + 1)
    forward = run_forward(network, evidence, memory_limit, cuts=(start, stop))
    marginals = np.empty((n_steps, parameters.offsets[-1]))
    message = run_backward(forward, marginals, parameters.offsets, until=stop)
    past = forward.message_before(start)[:n_states]
    future = safe_log(message[:n_states]) if stop < n_steps else np.zeros(n_states)
    if isinstance(forward.kernel, ScaledPass):
        return safe_log(past), future
    if stop < n_steps:
        # The pass in logs carries the posterior back, of which the forward message is a factor.
        np.subtract(
            future, forward.message_before(stop)[:n_states], out=future, where=future > -np.inf
        )
    return past, future
