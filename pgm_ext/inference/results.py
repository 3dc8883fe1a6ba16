"""The result of inference."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from pgmpy.factors.discrete import DiscreteFactor

from pgm_ext._utils.checks import check_memory, read_only
from pgm_ext._utils.numerics import offsets_of
from pgm_ext._utils.types import FloatArray, IntArray, Kind, Variable
from pgm_ext.networks.domain import Domain


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Posterior(Mapping[Variable, DiscreteFactor]):
    """Every marginal of a network: a mapping from variable to normalised factor.

    Attributes
    ----------
    log_partition
        The natural log of Z with the evidence applied, which for a generative model is the
        log-likelihood. None from a sampler.
    kind
        What `log_partition` is: "exact", "lower_bound", "upper_bound", "estimate" or None.
    method
        The name of the engine that did the work.
    converged, n_iter
        Whether the tolerance was met, and after how many sweeps.
    """

    domain: Domain
    beliefs: FloatArray  # the marginals end to end, or (n, K) with a zero-padded row each
    log_partition: float | None
    kind: Kind | None
    method: str
    converged: bool = True
    n_iter: int = 1
    replay: Callable[[], FloatArray] | None = None  # works out the trace

    def __post_init__(self) -> None:
        read_only(self.beliefs)

    @property
    def variables(self) -> Sequence[Variable]:
        """The variables, in the row-major order of `marginals`."""
        return self.domain.variables

    @cached_property
    def marginals(self) -> FloatArray:
        """The marginals as one array, states last and zero-padded.

        Its shape is (n, K) for a pgmpy model, (T, M, K) for chains, and (H, W, K) for a grid or the
        leaves of a forest. It is built on first access, and refused with `TooLargeError` if the
        padding makes it too large; indexing the posterior by a variable always works.
        """
        n = self.domain.n_laid_out
        width = self.domain.cardinalities[:n].max()
        return self.rows()[:n, :width].reshape(*self.domain.shape, width)

    def rows(self) -> FloatArray:
        """Return the marginals as (n, K), with a zero-padded row per variable."""
        return read_only(padded(self.beliefs, self.domain.cardinalities))

    def flat(self) -> FloatArray:
        """Return the marginals end to end, without padding."""
        if self.beliefs.ndim == 1:
            return self.beliefs
        return self.beliefs[np.arange(self.beliefs.shape[1]) < self.domain.cardinalities[:, None]]

    @cached_property
    def _offsets(self) -> IntArray:
        return offsets_of(self.domain.cardinalities)

    @cached_property
    def trace(self) -> FloatArray:
        """The objective after each sweep. The first access repeats the run to work it out."""
        if self.replay is not None:
            return read_only(self.replay())
        return read_only(np.array([] if self.log_partition is None else [self.log_partition]))

    def belief(self, position: int) -> FloatArray:
        """Return the marginal of the variable at `position`, without padding."""
        if self.beliefs.ndim == 1:
            return self.beliefs[self._offsets[position] : self._offsets[position + 1]]
        return self.beliefs[position, : self.domain.cardinalities[position]]

    def modes(self) -> IntArray:
        """Return the index of each variable's most probable state, taken one at a time."""
        return modes_of(self.beliefs, self.domain.cardinalities)

    def __getitem__(self, variable: Variable) -> DiscreteFactor:
        try:
            position = self.domain.index(variable)
        except ValueError:
            raise KeyError(variable) from None
        return self.domain.factor([position], self.belief(position))

    def __iter__(self) -> Iterator[Variable]:
        return iter(self.variables)

    def __len__(self) -> int:
        return len(self.domain)

    def __repr__(self) -> str:
        value = "" if self.kind is None else f", log Z {self.log_partition:.6g} ({self.kind})"
        warning = "" if self.converged else ", not converged"
        return f"<Posterior of {len(self):,} variables by {self.method}{value}{warning}>"


def padded(beliefs: FloatArray, cardinalities: IntArray) -> FloatArray:
    """Return marginals in either layout of `Posterior.beliefs` as (n, K)."""
    if beliefs.ndim == 2:
        return beliefs
    n, width = len(cardinalities), int(cardinalities.max())
    if n * width == len(beliefs):
        return beliefs.reshape(n, width)
    what = f"The marginals of {n:,} variables, padded to {width:,} states,"
    check_memory(9 * n * width, what, advice="Index the posterior by a variable instead.")
    rows = np.zeros((n, width))
    rows[np.arange(width) < cardinalities[:, None]] = beliefs
    return rows


def modes_of(beliefs: FloatArray, cardinalities: IntArray) -> IntArray:
    """Return each variable's first most probable state, from marginals in either layout."""
    if beliefs.ndim == 2:
        return beliefs.argmax(axis=1)
    starts = offsets_of(cardinalities)[:-1]
    [peaks] = np.nonzero(beliefs == np.maximum.reduceat(beliefs, starts).repeat(cardinalities))
    return peaks[np.searchsorted(peaks, starts)] - starts


def inner_products(first: FloatArray, second: FloatArray, cardinalities: IntArray) -> FloatArray:
    """Return Σₖ first[i, k] · second[i, k] for each variable i, in either layout."""
    if first.ndim == 2:
        return np.asarray(np.einsum("nk,nk->n", first, second))
    return np.add.reduceat(first * second, offsets_of(cardinalities)[:-1])


class Score(float):
    """A log-likelihood or log Z in nats, whose `kind` says if it is exact, a bound or neither."""

    kind: Kind | None

    def __new__(cls, value: float, kind: Kind | None = None) -> Self:
        """Label `value`."""
        score = super().__new__(cls, value)
        score.kind = kind
        return score

    def __repr__(self) -> str:
        return f"Score({float(self)!r}, kind={self.kind!r})"

    def __str__(self) -> str:
        return str(float(self))


IMPOSSIBLE = Score(-np.inf, "exact")
"""The log Z of evidence that has been shown to be impossible."""
