"""The restricted Boltzmann machine."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.exceptions import NotFittedError

from pgm_ext._utils.checks import as_floats, check_count, check_memory, read_only
from pgm_ext._utils.convergence import warn
from pgm_ext._utils.progress import track
from pgm_ext._utils.types import FloatArray, IntArray, Seed, Variable
from pgm_ext.errors import ApproximationWarning
from pgm_ext.learning.annealing import (
    LogPartition,
    annealed_samples,
    estimate_log_partition,
    warn_estimated,
)
from pgm_ext.learning.contrastive import ContrastiveDivergence
from pgm_ext.learning.draws import Draws
from pgm_ext.learning.estimator import GradientEstimator, check_estimator
from pgm_ext.models.rbm.machine import Enumeration, Machine, MachinePath, Reals
from pgm_ext.models.rbm.rows import read_rows
from pgm_ext.models.rbm.training import MachineTask, as_rows, visible_means
from pgm_ext.networks.domain import Domain
from pgm_ext.networks.forms import as_form
from pgm_ext.networks.lazy import ArrayNetwork
from pgm_ext.networks.tables import FactorTables

_MOST_TERMS_PER_ROW = 2**22  # of an exact sum over one row's missing cells, in `transform`
_ROWS_IN_CHECKS = 256


@dataclass(frozen=True, eq=False)
class MachineParameters(Machine):
    """A machine, the biases from which annealing starts, and any names of its visible units."""

    base_bias: Reals
    columns: tuple[Variable, ...] | None = None


class RestrictedBoltzmannMachine(Draws, ArrayNetwork):
    """A product of experts over binary data, each expert a binary hidden unit (Hinton, 2002).

    P(v, h) ∝ exp(v · weights · h + visible_bias · v + hidden_bias · h). Once fitted it is a
    read-only Markov network that any engine accepts. Its variables are a frame's columns, or
    "visible_0", "visible_1", ...; and "hidden_0", "hidden_1", ...

    Data are an (n, V) array, sparse matrix or frame, with NaN or a mask on missing cells. `fit` and
    `transform` read a value between 0 and 1 as a probability. Data in float32 give a float32 model.

    Parameters
    ----------
    n_hidden
        The number of hidden units.
    seed
        The source of the randomness in `fit`, in estimates of log Z and in `sample`.

    Attributes
    ----------
    weights, visible_bias, hidden_bias
        (V, H), (V,) and (H,), held in `parameters_`. They are read-only, but another machine's
        `parameters_` may be assigned.
    trace_, converged_
        After each epoch a rough estimate of the log pseudo-likelihood per row, or after each
        iteration of L-BFGS its objective; and whether that levelled off, at the most likely
        weights of the run.

    Examples
    --------
    >>> rows = [[1, 1, 0, 0], [0, 0, 1, 1]] * 100
    >>> machine = RestrictedBoltzmannMachine(2).fit(rows)
    >>> machine.score(rows) > -1  # the best possible is -log 2
    True
    >>> machine.transform(rows).shape
    (200, 2)
    """

    def __init__(self, n_hidden: int, *, seed: Seed = 0) -> None:
        self.n_hidden = check_count(n_hidden, "n_hidden")
        self.seed = seed
        super().__init__(Domain((), np.zeros(0, dtype=np.intp)))

    @classmethod
    def from_parameters(
        cls, weights: Any, visible_bias: Any, hidden_bias: Any, *, seed: Seed = 0
    ) -> Self:
        """Return the machine with these (V, H) weights, and (V,) and (H,) biases."""
        couplings = as_floats(weights, "weights", (None, None))
        n_visible, n_hidden = couplings.shape
        check_count(n_visible, "The number of visible units")
        machine = Machine(
            couplings,
            as_floats(visible_bias, "visible_bias", (n_visible,)),
            as_floats(hidden_bias, "hidden_bias", (n_hidden,)),
        ).astype(np.float32 if getattr(weights, "dtype", None) == np.float32 else float)
        model = cls(n_hidden, seed=seed)
        model._hold(machine, np.zeros(n_visible), None)
        return model

    def fit(self, X: Any, estimator: GradientEstimator | None = None) -> Self:
        """Learn the parameters afresh, and return the model.

        The default estimator is ``ContrastiveDivergence(fast_weights=True)``, at O(nVH) an epoch.
        """
        check_estimator(estimator)
        table = read_rows(X)
        columns = tuple(X.columns) if isinstance(X, pd.DataFrame) else None
        estimator = estimator or ContrastiveDivergence(fast_weights=True)
        _check_training_size(len(table), table.shape[1], self.n_hidden, estimator)
        _domain(table.shape[1], self.n_hidden, columns)
        means = visible_means(table)
        # Sampling noise dwarfs the rounding of single precision, which is twice as fast.
        working = np.float32 if isinstance(estimator, ContrastiveDivergence) else np.float64
        task = MachineTask(means, self.n_hidden, working)
        fit = estimator.run(task, [as_rows(table.astype(working, copy=False), means)], self.seed)
        machine = task.machine(fit.parameters.astype(float)).astype(table.dtype)
        self._hold(machine, logit(means), columns)
        self.trace_, self.converged_ = fit.trace, fit.convergence.converged
        return self

    def _hold(self, machine: Machine, base: Reals, columns: tuple[Variable, ...] | None) -> None:
        arrays = (machine.weights, machine.visible_bias, machine.hidden_bias, base)
        weights, visible_bias, hidden_bias, base = map(read_only, arrays)
        domain = _domain(len(weights), len(hidden_bias), columns)
        self.__dict__ = (
            self.__getstate__()
            | {  # without the graph and factors of an earlier fit
                "parameters_": MachineParameters(weights, visible_bias, hidden_bias, base, columns),
                "domain": domain,
                "latents": list(domain.variables[len(weights) :]),
            }
        )
        self._restart_draws()

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "parameters_":
            super().__setattr__(name, value)
        elif not isinstance(value, MachineParameters):
            raise TypeError(f"parameters_ must be another machine's, not a {type(value).__name__}.")
        elif value.hidden_bias.shape != (self.n_hidden,):
            raise ValueError(
                f"parameters_ has a hidden_bias of shape {value.hidden_bias.shape}, but n_hidden "
                f"is {self.n_hidden}."
            )
        else:
            self._hold(value, value.base_bias, value.columns)

    def _fitted(self) -> MachineParameters:
        if not hasattr(self, "parameters_"):
            raise NotFittedError("This RestrictedBoltzmannMachine has no parameters yet; call fit.")
        return self.parameters_

    @property
    def weights(self) -> Reals:
        """The couplings, (V, H)."""
        return self._fitted().weights

    @property
    def visible_bias(self) -> Reals:
        """The biases of the visible units, (V,)."""
        return self._fitted().visible_bias

    @property
    def hidden_bias(self) -> Reals:
        """The biases of the hidden units, (H,)."""
        return self._fitted().hidden_bias

    def transform(self, X: Any) -> Any:
        """Return P(h_j = 1 | row), (n, H), in the precision of `X`; a frame for a frame.

        Missing cells are summed out; where a row has too many, by mean field, with a warning.
        """
        parameters = self._fitted()
        table = read_rows(X, len(parameters.weights), parameters.columns)
        n_bytes = table.itemsize * len(table) * len(parameters.hidden_bias)
        check_memory(n_bytes, f"The hidden units of {len(table):,} rows")
        machine = parameters.astype(table.dtype)
        chances = machine.hidden_chances(table)
        gapped = np.flatnonzero(np.isnan(chances[:, 0]))
        if len(gapped):
            chances[gapped] = _chances_with_gaps(machine, table[gapped])
        if isinstance(X, pd.DataFrame):
            return pd.DataFrame(chances, X.index, self.latents)
        return chances

    def log_partition(
        self, *, n_sweeps: int | None = None, n_jobs: int | None = None
    ) -> LogPartition:
        """Return log Z as (`value`, `error`, `kind`).

        It is exact if one layer has at most about 25 units, and otherwise an estimate by annealed
        importance sampling. `n_sweeps` asks for that estimate, with so many temperatures.
        """
        parameters = self._fitted()
        if n_sweeps is not None:
            check_count(n_sweeps, "n_sweeps")
        return self._normalise(parameters, parameters.base_bias, n_sweeps, n_jobs)

    def _normalise(
        self, machine: Machine, base: Reals, n_sweeps: int | None, n_jobs: int | None
    ) -> LogPartition:
        if machine.is_enumerable and n_sweeps is None:
            return LogPartition(Enumeration.of(machine).log_partition)
        rng = np.random.default_rng(self.seed)
        return estimate_log_partition(MachinePath(machine, base), n_sweeps, rng, n_jobs)

    def score_samples(
        self, X: Any, *, n_sweeps: int | None = None, n_jobs: int | None = None
    ) -> FloatArray:
        """Return the log-likelihood of each binary row's observed cells, in nats.

        The options are those of `log_partition`. An `ApproximationWarning` gives the error of any
        estimate. Each incomplete row needs a sum of its own, over its missing cells.
        """
        parameters = self._fitted()
        table = read_rows(X, len(parameters.weights), parameters.columns, binary=True)
        machine = parameters.astype(float)
        normaliser = self.log_partition(n_sweeps=n_sweeps, n_jobs=n_jobs)
        scores = machine.log_weights(table.astype(float, copy=False))
        worst = LogPartition(0.0)
        for row in track(np.flatnonzero(np.isnan(scores)), "Incomplete rows"):
            rest, log_weight = machine.given(table[row])
            gaps = np.isnan(table[row])
            found = normaliser
            if not gaps.all():
                found = self._normalise(rest, parameters.base_bias[gaps], None, n_jobs)
                worst = max(worst, found, key=lambda estimate: estimate.error)
            scores[row] = log_weight + found.value
        warn_estimated(normaliser._replace(error=math.hypot(normaliser.error, worst.error)))
        return scores - normaliser.value

    def score(self, X: Any, *, n_sweeps: int | None = None, n_jobs: int | None = None) -> float:
        """Return the mean of `score_samples`."""
        return float(self.score_samples(X, n_sweeps=n_sweeps, n_jobs=n_jobs).mean())

    def sample(
        self,
        n_samples: int = 1,
        *,
        seed: Seed = None,
        n_sweeps: int = 500,
        n_jobs: int | None = None,
    ) -> Any:
        """Return independent visible rows, (n_samples, V); a frame if the model was fitted to one.

        They are exact if log Z is. Otherwise each ends a chain annealed over `n_sweeps` sweeps, and
        there is an `ApproximationWarning`. A `seed` repeats a draw; calls without one differ.
        """
        parameters = self._fitted()
        check_count(n_samples, "n_samples")
        check_count(n_sweeps, "n_sweeps")
        check_memory(24 * n_samples * (len(parameters.weights) + 1), f"{n_samples:,} samples")
        rng = self._generator(seed)
        if parameters.is_enumerable:
            rows = Enumeration.of(parameters).sample(n_samples, rng)
        else:
            path = MachinePath(parameters, parameters.base_bias)
            rows = annealed_samples(path, n_samples, n_sweeps, rng, n_jobs)
        rows = rows.astype(parameters.weights.dtype, copy=False)
        if parameters.columns is None:
            return rows
        return pd.DataFrame(rows, columns=pd.Index(parameters.columns, tupleize_cols=False))

    def factor_scopes(self) -> list[IntArray]:
        """Return the units, and the pairs of them that are coupled."""
        return self._fitted().factor_scopes()

    def log_tables(self) -> list[FloatArray]:
        """Return the biases and the couplings as tables."""
        return self._fitted().log_tables()

    def __repr__(self) -> str:
        return f"{type(self).__name__}(n_hidden={self.n_hidden}, seed={self.seed!r})"

    __str__ = __repr__


@as_form.register
def _(model: RestrictedBoltzmannMachine) -> FactorTables:
    return model.to_tables()  # a snapshot, which a later fit does not reach


def _domain(n_visible: int, n_hidden: int, columns: tuple[Variable, ...] | None) -> Domain:
    visible = columns or (f"visible_{i}" for i in range(n_visible))
    names = (*visible, *(f"hidden_{j}" for j in range(n_hidden)))
    [(name, count)] = Counter(names).most_common(1)
    if count > 1:
        raise ValueError(f"Two units would be called {name!r}; rename that column.")
    return Domain(names, np.full(len(names), 2, dtype=np.intp))


def _check_training_size(
    n_rows: int, n_visible: int, n_hidden: int, estimator: GradientEstimator
) -> None:
    """Refuse a fit whose copies of the weights, and units of one step's rows, would not fit."""
    n_weights, n_units = n_visible * n_hidden, n_visible + n_hidden
    if isinstance(estimator, ContrastiveDivergence):
        at_once = max(min(estimator.batch_size or 0, n_rows), _ROWS_IN_CHECKS)
        n_bytes = 40 * n_weights + 16 * at_once * n_units
    else:  # mostly the history of L-BFGS
        n_bytes = 500 * n_weights + 16 * min(estimator.batch_size or n_rows, n_rows) * n_hidden
    check_memory(n_bytes, "Training this machine")


def _chances_with_gaps(machine: Machine, rows: Reals) -> Reals:
    """Return P(h_j = 1 | the observed cells) for rows that hold NaN."""
    gaps = np.isnan(rows)
    sizes = np.sort(np.broadcast_arrays(gaps.sum(axis=1), len(machine.hidden_bias)), axis=0)
    exact = sizes[0] + np.log2(sizes[1]) <= math.log2(_MOST_TERMS_PER_ROW)
    chances = np.empty((len(rows), len(machine.hidden_bias)), rows.dtype)
    for row in track(np.flatnonzero(exact), "Incomplete rows"):
        chances[row] = Enumeration.of(machine.given(rows[row])[0]).moments().hidden
    if not exact.all():
        warn(
            f"{np.count_nonzero(~exact):,} rows miss too many cells to sum over, so their hidden "
            "units are an approximation by mean field.",
            ApproximationWarning,
        )
        chances[~exact] = machine.hidden_chances(machine.mean_field(rows[~exact]))
    return chances
