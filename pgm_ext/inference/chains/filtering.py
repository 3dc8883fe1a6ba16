"""Exact filtering of coupled chains: p(s_t | y_1..t), for a sequence or one step at a time."""

import math
from functools import lru_cache, partial

import numpy as np
from scipy.special import softmax

from pgm_ext._kernels.chains_exact import LogPass, ScaledPass
from pgm_ext._utils.checks import MEMORY_LIMIT
from pgm_ext._utils.progress import track
from pgm_ext._utils.types import FloatArray
from pgm_ext.errors import ImpossibleEvidenceError
from pgm_ext.inference.chains.passes import block_length, build_kernel
from pgm_ext.networks.chains import ChainParameters, CoupledChains, whitening

_KEPT_PATTERNS = 4  # of missing cells, for which an online filter holds a kernel


def filter_chains(network: CoupledChains) -> tuple[FloatArray, FloatArray]:
    """Return the (T, N) filtered marginals, and the last step's (S,) joint distribution."""
    parameters, n_steps = network.parameters, len(network.observations)
    length = block_length(network, MEMORY_LIMIT, checkpoints=False)
    marginals = np.empty((n_steps, parameters.offsets[-1]))

    def run(kernel: ScaledPass | LogPass, first: int, length: int) -> int:
        """Go on from the step `first`; return that at which a block fails, or else T."""
        for start in track(range(first, n_steps, length), "Filtering"):
            stop, advanced = min(start + length, n_steps), message.copy()
            if kernel.forward(start, stop, advanced) == -math.inf:
                return start
            kernel.record_filtered(start, stop)
            message[:] = advanced
        return n_steps

    scaled, _ = build_kernel(ScaledPass, network, None, length)
    scaled.write_marginals(marginals, parameters.offsets)
    message = np.zeros(scaled.width)
    joint = message[: parameters.n_joint_states]
    if run(scaled, 0, length) == n_steps:
        return marginals, joint / joint.sum()
    del scaled  # it lost mass that might matter
    kernel, _ = build_kernel(LogPass, network, None, length)
    kernel.write_marginals(marginals, parameters.offsets)
    if (failed := run(kernel, 0, length)) < n_steps:
        raise ImpossibleEvidenceError(f"The output is impossible at step {run(kernel, failed, 1)}.")
    return marginals, softmax(joint)


class _Stepper:
    """A kernel for single steps that observe the same cells, with a first step and a later one."""

    def __init__(self, parameters: ChainParameters, missing: tuple[bool, ...]) -> None:
        network = CoupledChains(parameters, np.where([missing] * 2, np.nan, 0.0))
        block_length(network, MEMORY_LIMIT, checkpoints=False)
        self.kernel, _ = build_kernel(LogPass, network, None, 1)
        self.marginals = np.zeros((2, parameters.offsets[-1]))
        self.kernel.write_marginals(self.marginals, parameters.offsets)
        self.values = list(network.output.values)  # the kernel reads these rows
        self.family, self.log_scale = parameters.family, float(network.output.log_scale[0])
        if self.family is None:
            self.centre = parameters.centres().sum(axis=0)
            self.whitener = whitening(parameters.covariance, network.output.observed)[0][0]
        else:
            self.seen = network.output.seen()[0] if any(missing) else None

    def load(self, t: int, cells: list[float]) -> float:
        """Give the kernel a reading, with 0 for a missing cell; return its log constant."""
        if self.family is None:
            np.dot(np.subtract(cells, self.centre), self.whitener, self.values[t])
            return self.log_scale
        log_constant = self.family.encode_reading(cells, self.values[t])
        if self.seen is not None:
            self.values[t] *= self.seen
        return log_constant


class OnlineFilter:
    """The forward recursion in logs, on one step after another. It can be pickled.

    Attributes
    ----------
    n_steps, log_likelihood
        Of the readings so far.
    """

    def __init__(self, parameters: ChainParameters) -> None:
        self._parameters, self.n_steps, self.log_likelihood = parameters, 0, 0.0
        self._prepare()
        self._message = np.zeros(self._complete.kernel.width)

    def advance(self, cells: list[float]) -> FloatArray | None:
        """Take in D valid cells; return the (N,) marginals, or None if they are impossible."""
        stepper, t = self._complete, min(self.n_steps, 1)
        if math.isnan(sum(cells)):
            stepper = self._stepper(tuple(map(math.isnan, cells)))
            cells = [0.0 if math.isnan(cell) else cell for cell in cells]
        log_mass = stepper.load(t, cells) + stepper.kernel.step(t, self._message)
        if log_mass == -math.inf:
            return None
        self.n_steps += 1
        self.log_likelihood += log_mass
        return stepper.marginals[t].copy()

    def _prepare(self) -> None:
        parameters = self._parameters
        self._complete = _Stepper(parameters, (False,) * parameters.n_outputs)
        self._stepper = lru_cache(_KEPT_PATTERNS)(partial(_Stepper, parameters))

    def __getstate__(self) -> dict[str, object]:
        state = {k: v for k, v in vars(self).items() if k not in ("_complete", "_stepper")}
        return state | {"_message": self._message.copy()}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._prepare()
