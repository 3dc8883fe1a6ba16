"""The discrete outputs of coupled chains: counts whose rates add, and categories whose logits do.

The chains' terms add up to a predictor η with C columns. The D cells of a step are encoded as C
counts y, which are zero where a cell is missing, and μ(η) is their expectation. EM needs one
statistic, Σ_t E[x_t g_t] over the stacked one-hot states x, where g = `response`(`drivers`, η) is
linear in the drivers, so that they can be summed by joint state first.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy.special import gammaln, xlogy

from pgm_ext._utils.numerics import offsets_of
from pgm_ext._utils.types import BoolArray, FloatArray, IntArray

_LARGEST_COUNT = 2.0**53  # above it, a float cannot tell whole numbers from fractions
# Added to both sides of an M-step's ratio. That shortens the step, so EM stays monotone, and it
# keeps what the data never showed possible.
_PSEUDOCOUNT = 1e-3
_LEAST_RATE = 1e-8


class DiscreteOutput(ABC):
    """A family of distributions over whole numbers, given an additive predictor."""

    noun: ClassVar[str]
    """What errors call a cell."""

    @property
    @abstractmethod
    def bounds(self) -> IntArray:
        """The bounds of the runs of columns that share a softmax."""

    @property
    @abstractmethod
    def limits(self) -> FloatArray:
        """(D,): what each output's cells must stay below."""

    def check(self, cells: FloatArray, name: str, columns: Sequence[object] | None = None) -> None:
        """Refuse (T, D) cells that are neither missing nor values of this output."""
        wrong = (cells < 0) | (cells > np.floor(cells)) | (cells >= self.limits)
        if wrong.any():
            row, d = np.argwhere(wrong)[0].tolist()
            raise ValueError(
                f"{name} has {cells[row, d]:.15g} in row {row}, column "
                f"{columns[d] if columns else d!r}, but a {self.noun} is a whole number from 0 to "
                f"{self.limits[d] - 1:,.0f}."
            )

    @abstractmethod
    def encode(self, cells: FloatArray) -> FloatArray:
        """Turn (T, D) cells into (T, C) counts."""

    @abstractmethod
    def encode_reading(self, cells: Sequence[float], counts: FloatArray) -> float:
        """Write one valid, complete step into the (C,) `counts`; return its `log_saturated`."""

    @abstractmethod
    def by_column(self, flags: BoolArray) -> BoolArray:
        """Turn a flag for each output into one for each column."""

    @abstractmethod
    def mean(self, predictors: FloatArray) -> FloatArray:
        """Return μ(η) along the last axis."""

    @abstractmethod
    def log_likelihood(self, counts: FloatArray, predictors: FloatArray) -> FloatArray:
        """Return log p(y | η) over the last axis; η must be zero in the missing columns."""

    @abstractmethod
    def log_saturated(self, counts: FloatArray) -> float:
        """Return the highest log-likelihood that any η gives; the kernels count down from it."""

    @abstractmethod
    def deviations(self, predictor: FloatArray) -> FloatArray:
        """Return about how far each column of η must move from here to be noticed in one step."""

    @abstractmethod
    def draw(self, predictors: FloatArray, rng: np.random.Generator) -> FloatArray:
        """Draw (T, D) cells."""

    @abstractmethod
    def drivers(self, counts: FloatArray, seen: BoolArray) -> FloatArray:
        """Return the (T, C) weights of `response`, given which columns were observed."""

    @abstractmethod
    def response(self, drivers: FloatArray, predictors: FloatArray) -> FloatArray:
        """Return g."""

    @abstractmethod
    def maximize(
        self, terms: FloatArray, n_chains: int, totals: FloatArray, visits: FloatArray,
        responses: FloatArray,
    ) -> FloatArray:  # fmt: skip
        """Improve the (N, C) stacked `terms`, given Σ E[x y], Σ E[x seen] and Σ E[x g]."""

    @abstractmethod
    def terms(self, means: FloatArray, n_chains: int) -> FloatArray:
        """Return the term that gives the output these means, if every chain has it."""


@dataclass(frozen=True)
class Poisson(DiscreteOutput):
    """Independent counts y_d ~ Poisson(η_d), whose rate is the sum of the chains' rates."""

    n_outputs: int
    noun = "count"

    @cached_property
    def bounds(self) -> IntArray:
        """No columns share a softmax."""
        return np.zeros(1, np.intp)

    @cached_property
    def limits(self) -> FloatArray:
        """Only the precision of a float limits a count."""
        return np.full(self.n_outputs, _LARGEST_COUNT)

    def encode(self, cells: FloatArray) -> FloatArray:
        """Put zeros for the missing cells."""
        return np.ascontiguousarray(np.where(cells > 0, cells, 0.0))

    def encode_reading(self, cells: Sequence[float], counts: FloatArray) -> float:
        """Copy the counts."""
        counts[:] = cells
        return sum([y * math.log(y) - y - math.lgamma(y + 1) for y in cells if y])

    def by_column(self, flags: BoolArray) -> BoolArray:
        """Each output is one column."""
        return flags

    def mean(self, predictors: FloatArray) -> FloatArray:
        """Return the rates."""
        return predictors

    def log_likelihood(self, counts: FloatArray, predictors: FloatArray) -> FloatArray:
        """Return Σ y log η - η - log y!."""
        terms = xlogy(counts, predictors) - predictors - gammaln(counts + 1)
        return np.asarray(terms.sum(axis=-1))

    def log_saturated(self, counts: FloatArray) -> float:
        """Take each count for its own rate."""
        values, repeats = np.unique(counts, return_counts=True)
        return float(repeats @ self.log_likelihood(values[:, None], values[:, None]))

    def deviations(self, predictor: FloatArray) -> FloatArray:
        """Return the counts' standard deviations."""
        return np.sqrt(np.maximum(predictor, _LEAST_RATE))

    def draw(self, predictors: FloatArray, rng: np.random.Generator) -> FloatArray:
        """Draw counts."""
        return np.asarray(rng.poisson(predictors), float)

    def drivers(self, counts: FloatArray, seen: BoolArray) -> FloatArray:
        """Return y."""
        return counts

    def response(self, drivers: FloatArray, predictors: FloatArray) -> FloatArray:
        """Return y / η; times its rate, that is a chain's expected share of the count."""
        return np.divide(drivers, predictors, np.zeros(predictors.shape), where=predictors > 0)

    def maximize(
        self, terms: FloatArray, n_chains: int, totals: FloatArray, visits: FloatArray,
        responses: FloatArray,
    ) -> FloatArray:  # fmt: skip
        """Set each rate to its state's mean share, which is hidden (Shepp and Vardi, 1982)."""
        rates = terms * (responses + _PSEUDOCOUNT) / (visits + _PSEUDOCOUNT)
        return np.maximum(rates, np.minimum(terms, _LEAST_RATE))

    def terms(self, means: FloatArray, n_chains: int) -> FloatArray:
        """Share the rates equally."""
        return np.maximum(means / n_chains, _LEAST_RATE)


@dataclass(frozen=True)
class Categorical(DiscreteOutput):
    """Independent categories, each with the softmax of a run of columns of the summed logits."""

    n_categories: tuple[int, ...]
    noun = "category"

    @cached_property
    def bounds(self) -> IntArray:
        """Each output has a column for each category."""
        return offsets_of(self.n_categories)

    @cached_property
    def limits(self) -> FloatArray:
        """The numbers of categories."""
        return np.array(self.n_categories, float)

    def encode(self, cells: FloatArray) -> FloatArray:
        """Return one-hot rows."""
        counts = np.zeros((len(cells), self.bounds[-1]))
        steps, outputs = np.nonzero(cells >= 0)
        counts[steps, self.bounds[outputs] + cells[steps, outputs].astype(np.intp)] = 1
        return counts

    def encode_reading(self, cells: Sequence[float], counts: FloatArray) -> float:
        """Write a one-hot row."""
        counts.fill(0)
        for first, cell in zip(self.bounds.tolist(), cells, strict=False):
            counts[first + int(cell)] = 1
        return 0

    def by_column(self, flags: BoolArray) -> BoolArray:
        """Repeat an output's flag for each of its categories."""
        return flags.repeat(self.n_categories, axis=-1)

    def mean(self, predictors: FloatArray) -> FloatArray:
        """Return the probabilities."""
        weights = np.exp(predictors - self._each(np.maximum, predictors))
        return np.asarray(weights / self._each(np.add, weights))

    def log_likelihood(self, counts: FloatArray, predictors: FloatArray) -> FloatArray:
        """Return Σ y log softmax(η)."""
        logs = predictors - self._each(np.maximum, predictors)
        return np.asarray((counts * (logs - np.log(self._each(np.add, np.exp(logs))))).sum(axis=-1))

    def log_saturated(self, counts: FloatArray) -> float:
        """Return 0, as a category can be certain."""
        return 0

    def deviations(self, predictor: FloatArray) -> FloatArray:
        """Return 1 / √p, from the Fisher information of a logit."""
        return 1 / np.sqrt(np.maximum(self.mean(predictor), _LEAST_RATE))

    def draw(self, predictors: FloatArray, rng: np.random.Generator) -> FloatArray:
        """Take the largest logit under Gumbel noise."""
        runs = np.split(predictors + rng.gumbel(size=predictors.shape), self.bounds[1:-1], axis=1)
        return np.column_stack([run.argmax(axis=1) for run in runs]).astype(float)

    def drivers(self, counts: FloatArray, seen: BoolArray) -> FloatArray:
        """Return 1 in the observed columns."""
        return seen.astype(float)

    def response(self, drivers: FloatArray, predictors: FloatArray) -> FloatArray:
        """Return the counts that the model expects."""
        return drivers * self.mean(predictors)

    def maximize(
        self, terms: FloatArray, n_chains: int, totals: FloatArray, visits: FloatArray,
        responses: FloatArray,
    ) -> FloatArray:  # fmt: skip
        """Take a step of generalised iterative scaling (Darroch and Ratcliff, 1972)."""
        return terms + np.log((totals + _PSEUDOCOUNT) / (responses + _PSEUDOCOUNT)) / n_chains

    def terms(self, means: FloatArray, n_chains: int) -> FloatArray:
        """Share the log probabilities equally."""
        return np.log(np.maximum(means, _LEAST_RATE)) / n_chains

    def _each(self, operation: np.ufunc, values: FloatArray) -> FloatArray:
        """Reduce each output's columns, and give all of them the result."""
        reduced: FloatArray = operation.reduceat(values, self.bounds[:-1], axis=-1)
        return reduced.repeat(self.n_categories, axis=-1)
