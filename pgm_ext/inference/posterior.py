"""The result of inference."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pgmpy.factors.discrete import DiscreteFactor

from pgm_ext._utils.checks import read_only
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
    beliefs: FloatArray  # (n, K): a zero-padded row per variable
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
        leaves of a forest.
        """
        n = self.domain.n_laid_out
        width = self.domain.cardinalities[:n].max()
        return self.beliefs[:n, :width].reshape(*self.domain.shape, width)

    @cached_property
    def trace(self) -> FloatArray:
        """The objective after each sweep. The first access repeats the run to work it out."""
        if self.replay is not None:
            return read_only(self.replay())
        return read_only(np.array([] if self.log_partition is None else [self.log_partition]))

    def belief(self, position: int) -> FloatArray:
        """Return the marginal of the variable at `position`, without padding."""
        return self.beliefs[position, : self.domain.cardinalities[position]]

    def modes(self) -> IntArray:
        """Return the index of each variable's most probable state, taken one at a time."""
        return self.beliefs.argmax(axis=1)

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
