"""What a model supplies to be fitted by following a gradient."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, NoReturn, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from pgm_ext._utils.types import Kind
from pgm_ext.inference.solver import Expectations
from pgm_ext.learning.annealing import LogPartition
from pgm_ext.learning.em import EngineFactory

Weights: TypeAlias = NDArray[Any]
"""All of a model's parameters, unconstrained, in one flat float64 or float32 array."""

Batch = TypeVar("Batch")
Statistics = TypeVar("Statistics")
State = TypeVar("State")

TaskState: TypeAlias = Any
"""What a task leaves for its next evaluation on a batch. Estimators only hand it back."""

# The default schedule, for batches as costly as an image.
_N_STEPS, _LEARNING_RATE = 1000, 0.05


class Gradient(NamedTuple):
    """An objective to be raised, summed over the rows of a batch.

    Attributes
    ----------
    values
        Its gradient, laid out like the weights.
    objective, kind
        Its value, and whether that is exact.
    state
        What the next evaluation on this batch resumes from: beliefs, or Markov chains.
    imbalance
        After a jump, what `Proposal.jump` returned.
    """

    values: Weights
    objective: float = 0.0
    kind: Kind | None = "estimate"
    state: TaskState = None
    imbalance: float = 0.0


def repeated(
    found: Expectations[object, State], n_times: float, statistics: Statistics
) -> Expectations[Statistics, State]:
    """Return the result for `n_times` copies of a network, whose `statistics` are given."""
    log_partition, mean_log_weight = (
        None if value is None else n_times * value
        for value in (found.log_partition, found.mean_log_weight)
    )
    return Expectations(statistics, log_partition, found.kind, found.state, mean_log_weight)


class GibbsRun(NamedTuple):
    """The sampling that contrastive divergence asks for.

    Attributes
    ----------
    weights
        Those to sample under, which differ from the model's by any fast weights.
    n_sweeps
        The number of sweeps.
    chains
        The `state` of the last `Gradient`, or None to start at the data.
    key
        The key of a stream of random numbers, or the seed of a generator.
    jump
        Whether to offer the chains a jump between modes first.
    n_scouts
        How many scattered chains look for modes to jump to, besides those of the data.
    """

    weights: Weights
    n_sweeps: int
    chains: TaskState
    key: int
    jump: bool = False
    n_scouts: int = 0


class Schedule(NamedTuple):
    """The settings of stochastic ascent. A step moves a weight by about `learning_rate` at most."""

    n_epochs: int
    batch_size: int
    learning_rate: float


class GradientTask(ABC, Generic[Batch]):
    """A model as the gradient estimators see it. It implements the methods of those it supports.

    The data are split into independent batches. A task travels to the workers with each batch, so
    it holds settings and no data. Every result is a sum over the batch's rows.

    Attributes
    ----------
    conditional
        Whether the free distribution depends on the batch, as in a conditional random field.
    minibatched
        Whether the data are so costly that `MaximumLikelihood` takes minibatches by default.
    penalty
        The default precision of the Gaussian prior on the weights. Its mean is zero, so zero
        should stand for a sensible model.
    n_exempt
        How many weights, at the end of the array, pay no penalty.
    watched
        Whether the task has a `likelihood`, by which stochastic runs are checked.
    """

    conditional: ClassVar[bool] = True
    minibatched: ClassVar[bool] = False
    watched: ClassVar[bool] = False
    penalty: float = 0.0
    n_exempt: int = 0

    @abstractmethod
    def size(self, batch: Batch) -> float:
        """Count the observations in a batch. Objectives are reported per observation."""

    @abstractmethod
    def initial(self, batches: Sequence[Batch], rng: np.random.Generator) -> Weights:
        """Return a starting point."""

    def clamped(
        self, weights: Weights, batch: Batch, engine: EngineFactory | None, start: TaskState
    ) -> Expectations[Weights, TaskState]:
        """Return log Z with the data observed, and as `statistics` its gradient.

        `start` is the `state` of the last result on this batch. With no `engine`, the model
        chooses.
        """
        self._refuse("MaximumLikelihood")

    def free(
        self, weights: Weights, batch: Batch, engine: EngineFactory | None, start: TaskState
    ) -> Expectations[Weights, TaskState]:
        """Return the same as `clamped`, with nothing observed."""
        self._refuse("MaximumLikelihood")

    def contrast(self, weights: Weights, batch: Batch, run: GibbsRun) -> Gradient:
        """Return the statistics under the data less those of the samples that `run` leads to.

        The result's `state` holds the chains. Its `values` may be a buffer kept with them.
        """
        self._refuse("ContrastiveDivergence")

    def pseudo_likelihood(self, weights: Weights, batch: Batch, start: TaskState) -> Gradient:
        """Return the sum of each observed variable's log probability given the others."""
        self._refuse("PseudoLikelihood")

    def schedule(self, batches: Sequence[Batch], batch_size: int | None) -> Schedule:
        """Return the default settings of stochastic ascent, given any `batch_size` asked for."""
        batch_size = batch_size or 1
        return Schedule(
            math.ceil(_N_STEPS / math.ceil(len(batches) / batch_size)), batch_size, _LEARNING_RATE
        )

    def minibatches(
        self, batches: Sequence[Batch], batch_size: int, rng: np.random.Generator
    ) -> Sequence[Mapping[int, Batch]]:
        """Deal the data into the steps of one epoch: by default, `batch_size` batches to each.

        The parts of a step run in parallel. Each resumes from the state last left under its key.
        """
        order = rng.permutation(len(batches))
        steps = np.array_split(order, math.ceil(len(order) / batch_size))
        return [{index: batches[index] for index in step.tolist()} for step in steps]

    def monitor(self, weights: Weights, batches: Sequence[Batch]) -> float | None:
        """Return an epoch's entry in the trace; None stands for the mean objective of its steps."""
        return None

    def choose_penalty(self, batches: Sequence[Batch], rng: np.random.Generator) -> float:
        """Return the penalty for these data, where the estimator leaves it open."""
        return self.penalty

    def likelihood(
        self, weights: Weights, batches: Sequence[Batch], rng: np.random.Generator, careful: bool
    ) -> LogPartition | None:
        """Estimate some fixed rows' mean log-likelihood, or return None if that is too costly.

        Unless `careful`, it should take no longer than a few dozen steps.
        """
        return None

    def matches_data(
        self, weights: Weights, batches: Sequence[Batch], rng: np.random.Generator
    ) -> bool:
        """Return False if a quick test finds the model's mass elsewhere than the data's."""
        return True

    def rivals(self, batches: Sequence[Batch], penalty: float) -> list[Weights]:
        """Return cheap estimates that a stochastic run must not end below, besides zero."""
        return []

    def _refuse(self, estimator: str) -> NoReturn:
        raise TypeError(f"{estimator} cannot fit this model; choose another estimator.")
