"""The most probable state, with what is proved about it."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from pgm_ext._utils.checks import read_only
from pgm_ext._utils.convergence import warn
from pgm_ext._utils.types import IntArray, State, Variable
from pgm_ext.errors import ApproximationWarning
from pgm_ext.networks.domain import Domain

_ROUNDING = 1e-9  # of a log weight, relative to its size


class Decoding(NamedTuple):
    """What a solver finds: a joint state x, and the interval log w(x) ≤ max log w ≤ `upper_bound`.

    The weight w is the product of the factors and the virtual evidence. Where nothing is proved,
    `upper_bound` is inf.
    """

    states: IntArray  # of every variable, by position, the observed ones too
    log_weight: float
    upper_bound: float = math.inf

    @property
    def optimal(self) -> bool:
        """Whether the bound meets the weight, to rounding."""
        return closed(self.log_weight, self.upper_bound)


def closed(log_weight: float, upper_bound: float) -> bool:
    """Say whether `upper_bound` proves a possible state of `log_weight` to be the best."""
    slack = _ROUNDING * max(1.0, abs(log_weight))
    return math.isfinite(log_weight) and upper_bound - log_weight <= slack


def better_of(first: Decoding, second: Decoding) -> Decoding:
    """Return the more probable state, with the lower bound."""
    best = max(first, second, key=lambda found: found.log_weight)
    bound = min(first.upper_bound, second.upper_bound)
    return best._replace(upper_bound=max(bound, best.log_weight))


def in_order(found: Iterable[Decoding], k: int, upper_bound: float | None = None) -> list[Decoding]:
    """Return the `k` best of some states under one bound, by default the weight of the first."""
    best = sorted(found, key=lambda decoding: -decoding.log_weight)[:k]
    bound = best[0].log_weight if upper_bound is None else max(upper_bound, best[0].log_weight)
    return [Decoding(states, log_weight, bound) for states, log_weight, _ in best]


def warn_of_gap(found: Decoding, method: str, reason: str | None = None) -> None:
    """Warn of the gap that `method` has left open, if any.

    Without a bound there is a warning only if there is a `reason` for approximating, since a user
    who names an approximate engine knows it to be one.
    """
    if not found.optimal and (reason or math.isfinite(found.upper_bound)):
        cause = "" if reason is None else f": {reason}"
        message = f"This is an approximation by {method}{cause}. Its log weight {gap_of(found)}."
        warn(message, ApproximationWarning)


def gap_of(found: Decoding) -> str:
    """Say, as the predicate of a sentence, how far a log weight may be from the best."""
    if math.isfinite(found.upper_bound):
        return f"may be up to {found.upper_bound - found.log_weight:.3g} below the best"
    return "has no proved bound"


@dataclass(frozen=True, eq=False, repr=False)
class Explanation(Mapping[Variable, State]):
    """A joint state, as a mapping from variable to state name, and what is proved about it.

    It covers the observed variables too.

    Attributes
    ----------
    log_weight
        The natural log of the product of the factors and the virtual evidence at this state. On a
        Bayesian network that is log P(state, evidence).
    upper_bound
        No state that agrees with the evidence has a larger log weight; inf if nothing is proved.
    """

    domain: Domain
    indices: IntArray  # of every variable, by position
    log_weight: float
    upper_bound: float

    def __post_init__(self) -> None:
        # A solver's state goes on with the counters of any cardinality factors.
        object.__setattr__(self, "indices", read_only(self.indices[: len(self.domain)]))

    @property
    def states(self) -> IntArray:
        """The state indices, laid out as by `Engine.decode`."""
        return self.indices[: self.domain.n_laid_out].reshape(self.domain.shape)

    @property
    def optimal(self) -> bool:
        """Whether `upper_bound` meets `log_weight`, to rounding, which proves this state best."""
        return closed(self.log_weight, self.upper_bound)

    def __getitem__(self, variable: Variable) -> State:
        try:
            position = self.domain.index(variable)
        except ValueError:
            raise KeyError(variable) from None
        return self.domain.states(position)[self.indices.item(position)]

    def __iter__(self) -> Iterator[Variable]:
        return iter(self.domain.variables)

    def __len__(self) -> int:
        return len(self.domain.variables)

    def __repr__(self) -> str:
        proof = "optimal" if self.optimal else f"upper bound {self.upper_bound:.6g}"
        return (
            f"<Explanation of {len(self):,} variables, log weight {self.log_weight:.6g}, {proof}>"
        )
