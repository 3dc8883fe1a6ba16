"""What the solvers that sweep over coupled chains share: their arrays and their statistics."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np
from scipy.linalg import block_diag
from scipy.sparse import csr_array

from pgm_ext._utils.numerics import safe_log
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.networks.chains import ChainParameters, CoupledChains
from pgm_ext.networks.evidence import Evidence

_LONGEST_SPAN = 1024  # steps; a span's rows stay in the first-level cache


class ChainLayout:
    """Coupled chains and their evidence, over the N stacked states, as the kernels read them.

    Attributes
    ----------
    rows
        Each chain's slice of the stacked states.
    links
        (N, N): the chains' transition matrices along the diagonal.
    bias
        (N, T): the log weights that the start and the evidence give.
    spans
        The bounds of the stretches of steps that miss the same cells.
    heard
        (T,): 1 at the steps where anything was observed, else 0.
    log_scale
        The part of the output's log density that no state changes.
    """

    def __init__(self, network: CoupledChains, evidence: Evidence) -> None:
        parameters = network.parameters
        n_steps, n_chains = network.domain.shape
        self.parameters = parameters
        self.output = output = network.output
        self.offsets = parameters.offsets
        self.rows = [slice(*bounds) for bounds in pairwise(self.offsets.tolist())]
        self.links = np.ascontiguousarray(block_diag(*parameters.transitions))
        self.heard = output.observed.max(axis=1)[output.pattern].astype(float)
        self.log_scale = network.log_constant
        self._real = np.arange(parameters.sizes.max()) < parameters.sizes[:, None]

        self.bias = np.zeros((self.offsets[-1], n_steps))
        if evidence:
            weights = evidence.log_weights(network.domain).reshape(n_steps, n_chains, -1)
            self.bias[:] = weights[:, self._real].T
        self.bias[:, 0] += safe_log(np.concatenate(parameters.start))

        changes = np.flatnonzero(np.diff(output.pattern)) + 1
        self.spans = np.union1d(np.arange(0, n_steps, _LONGEST_SPAN), np.append(changes, n_steps))

    def padded(self, marginals: FloatArray) -> FloatArray:
        """Turn (N, T) marginals into a zero-padded row per variable."""
        beliefs = np.zeros((marginals.shape[1], *self._real.shape))
        beliefs[:, self._real] = marginals.T
        return beliefs.reshape(-1, beliefs.shape[-1])

    def transitions(self, marginals: FloatArray) -> tuple[FloatArray, ...]:
        """Count each chain's transitions, if its steps are independent."""
        return tuple(marginals[rows, :-1] @ marginals[rows, 1:].T for rows in self.rows)

    def log_links(self, transitions: Iterable[FloatArray]) -> float:
        """Return the log probability of the counted transitions."""
        counts = block_diag(*transitions)
        used = counts > 0
        return float(counts[used] @ safe_log(self.links[used]))

    def products(self, marginals: FloatArray) -> FloatArray:
        """Return `ChainStatistics.products`, if the chains are independent."""
        pattern, n_patterns = self.output.pattern, len(self.output.observed)
        groups = [marginals]
        if n_patterns > 1:
            bounds = np.bincount(pattern, minlength=n_patterns).cumsum()[:-1]
            groups = np.split(marginals[:, pattern.argsort(kind="stable")], bounds, axis=1)
        products = np.stack([group @ group.T for group in groups])
        # A chain is in one state at a time, so its own block is diagonal.
        for rows in self.rows:
            own = products[:, rows, rows]
            own[:] = own.sum(axis=2, keepdims=True) * np.eye(own.shape[1])
        return products


def summed_responses(
    parameters: ChainParameters, stacked: IntArray, drivers: FloatArray
) -> FloatArray:
    """Return Σ x g of a discrete output, over n joint states, given as (n, M) stacked states."""
    assert parameters.family is not None
    rows = np.arange(0, stacked.size + 1, stacked.shape[1])
    shape = len(stacked), int(parameters.offsets[-1])
    one_hot = csr_array((np.ones(stacked.size), stacked.ravel(), rows), shape)
    predictors = one_hot @ np.concatenate(parameters.means)
    return np.asarray(one_hot.T @ parameters.family.response(drivers, predictors))


def noise_to_signal(network: CoupledChains) -> float:
    """Return the variance of the noise over that of the chains' sum, at most 1."""
    output, sizes = network.output, network.parameters.sizes
    means = network.standard_means().swapaxes(0, 1)
    spread = sum(chain.var(axis=0) for chain in np.split(means, sizes.cumsum()[:-1]))
    signal = np.sum(spread, axis=1) / np.maximum(output.observed.sum(axis=1), 1)
    return 1 / max(float(signal.max()), 1)
