"""Checkpointed passes over the joint states of coupled chains, and the memory that they take."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

from pgm_ext._kernels.chains_exact import LogPass, ScaledPass, ViterbiPass
from pgm_ext._utils.checks import check_memory
from pgm_ext._utils.numerics import safe_log
from pgm_ext._utils.progress import track
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.errors import ImpossibleEvidenceError
from pgm_ext.networks.chains import CoupledChains
from pgm_ext.networks.evidence import Evidence

KernelT = TypeVar("KernelT", bound=ScaledPass | LogPass | ViterbiPass)

_KEPT_BYTES = 2**25  # a sequence whose messages take no more is not checkpointed
_CACHED_BYTES = 2**19  # a block of this size stays in the processor's cache
_WORKING_TENSORS = 14  # besides one per chain and one per output
_TENSORS_PER_COUNT = 6  # for each column of a discrete output, with its statistics
_ADVICE = "Raise memory_limit, or use AutoInference, which approximates."


def exact_bytes(network: CoupledChains) -> int:
    """Return the least memory that exact smoothing needs besides its result: about 23·S·√T."""
    return _pass_bytes(network, _leanest_length(network))


def _tensor_bytes(network: CoupledChains) -> int:
    return 8 * (network.parameters.n_joint_states + 16)  # with its padding


def _leanest_length(network: CoupledChains) -> int:
    return math.isqrt(len(network.observations) // 2) + 1


def _pass_bytes(network: CoupledChains, block_length: int, *, checkpoints: bool = True) -> int:
    parameters, n_steps = network.parameters, len(network.observations)
    n_columns = parameters.means[0].shape[1] * (_TENSORS_PER_COUNT if parameters.family else 1)
    n_tensors = 2 * block_length + len(parameters.names) + n_columns + _WORKING_TENSORS
    return _tensor_bytes(network) * (n_tensors + checkpoints * (n_steps // block_length))


def block_length(network: CoupledChains, memory_limit: float, *, checkpoints: bool = True) -> int:
    """Choose how many steps to hold at once, or raise `TooLargeError`."""
    n_steps, step_bytes = len(network.observations), 2 * _tensor_bytes(network)
    leanest = _leanest_length(network) if checkpoints else 1
    lengths = [min(max(leanest, _CACHED_BYTES // step_bytes), n_steps), leanest]
    if checkpoints and n_steps * step_bytes <= _KEPT_BYTES:
        lengths.insert(0, n_steps)
    for length in lengths:
        n_bytes = _pass_bytes(network, length, checkpoints=checkpoints)
        if n_bytes <= memory_limit:
            break
    what = f"Exact inference on {len(network.parameters.names)} chains over {n_steps:,} steps"
    check_memory(n_bytes, what, memory_limit, _ADVICE)
    return length


def build_kernel(
    kernel: Callable[..., KernelT], network: CoupledChains, evidence: Evidence | None, length: int
) -> tuple[KernelT, float]:
    """Return a kernel for blocks of `length` steps, and the share of log Z that it leaves out."""
    tables = network.parameters.transitions
    if kernel is not ScaledPass:
        # Rounding must not lift a log probability above 0: the kernels rely on the sign.
        tables = tuple(np.minimum(safe_log(table), 0) for table in tables)
    penalties, log_scale = _penalties(network, evidence)
    return kernel(tables, network.output, penalties, length), log_scale + network.log_constant


class Block(NamedTuple):
    """The steps [first, stop), and the forward message of the step before them."""

    first: int
    stop: int
    before: FloatArray


class Pass(Generic[KernelT]):
    """A kernel's forward pass, run on construction, and the checkpoints to replay it from.

    A block ends before each step in `cuts`. Without `checkpoints` there is no way back.

    Attributes
    ----------
    log_mass
        Log Z, or for Viterbi the best path's share of it. It is -inf where the evidence is
        impossible, and also where a `ScaledPass` gave up.
    """

    def __init__(
        self,
        kernel: Callable[..., KernelT],
        network: CoupledChains,
        evidence: Evidence,
        memory_limit: float,
        *,
        checkpoints: bool = True,
        cuts: Sequence[int] = (),
    ) -> None:
        n_steps = len(network.observations)
        length = block_length(network, memory_limit, checkpoints=checkpoints)
        self.kernel, self.log_mass = build_kernel(kernel, network, evidence, length)
        self.blocks: list[Block] = []

        bounds = sorted({*range(0, n_steps, length), *cuts, n_steps})
        self._message = message = np.zeros(self.kernel.width)
        for first, stop in track(itertools.pairwise(bounds), "Forward pass", len(bounds) - 1):
            if checkpoints:
                self.blocks.append(Block(first, stop, message.copy()))
            self.log_mass += self.kernel.forward(first, stop, message)
            if self.log_mass == -math.inf:
                return
        self.log_mass += self.kernel.log_total(message)

    def require_mass(self) -> None:
        """Raise `ImpossibleEvidenceError` if no path is possible."""
        if self.log_mass == -math.inf:
            raise ImpossibleEvidenceError

    def message_before(self, step: int) -> FloatArray:
        """Return the forward message before `step`, which is a cut or the end."""
        return next((block.before for block in self.blocks if block.first == step), self._message)

    def rewind(self, until: int = 0) -> Iterator[Block]:
        """Load into the kernel, and yield, each block from the last back to the step `until`."""
        blocks = [block for block in reversed(self.blocks) if block.first >= until]
        for block in track(blocks, "Backward pass"):
            if block is not self.blocks[-1]:
                self.kernel.forward(block.first, block.stop, block.before.copy())
            yield block


SumPass: TypeAlias = Pass[ScaledPass] | Pass[LogPass]


def run_forward(
    network: CoupledChains,
    evidence: Evidence,
    memory_limit: float,
    *,
    checkpoints: bool = True,
    cuts: Sequence[int] = (),
) -> SumPass:
    """Run the quick forward pass, and the one in logs if that lost mass that might matter."""
    scaled = Pass(ScaledPass, network, evidence, memory_limit, checkpoints=checkpoints, cuts=cuts)
    if scaled.log_mass > -math.inf:
        return scaled
    del scaled  # frees its memory first
    return Pass(LogPass, network, evidence, memory_limit, checkpoints=checkpoints, cuts=cuts)


def run_backward(
    forward: SumPass, marginals: FloatArray, columns: IntArray, until: int = 0
) -> FloatArray:
    """Write the marginal of chain m at marginals[until:, columns[m]:]; return the last message."""
    forward.require_mass()
    forward.kernel.write_marginals(marginals, columns)
    message = np.zeros(forward.kernel.width)
    for block in forward.rewind(until):
        forward.kernel.backward(*block, message)
    return message


def _penalties(network: CoupledChains, evidence: Evidence | None) -> tuple[FloatArray, float]:
    """Return the start and the evidence as costs of the stacked states, and the log scale removed.

    Without evidence there is only the first step's row.
    """
    parameters = network.parameters
    logs, log_scale = np.zeros((1, parameters.offsets[-1])), 0.0
    if evidence:
        weights = evidence.log_weights(network.domain).reshape(*network.domain.shape, -1)
        peaks = weights.max(axis=2, keepdims=True)
        log_scale = float(peaks.sum())
        weights -= np.where(peaks > -np.inf, peaks, 0)
        logs = weights[:, np.arange(weights.shape[2]) < parameters.sizes[:, None]]
    logs[0] += safe_log(np.concatenate(parameters.start))
    return np.abs(logs, order="C"), log_scale
