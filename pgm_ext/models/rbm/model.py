"""The restricted Boltzmann machine."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import logit
from sklearn.base import TransformerMixin
from sklearn.utils import Tags

from pgm_ext._utils.checks import as_floats, check_count, check_memory, read_only
from pgm_ext._utils.convergence import warn
from pgm_ext._utils.progress import track
from pgm_ext._utils.types import FloatArray, IntArray, Kind, Seed, Variable
from pgm_ext.errors import ApproximationWarning
from pgm_ext.inference.results import Score
from pgm_ext.learning.annealing import (
    LogPartition,
    annealed_samples,
    combined,
    estimate_log_partition,
    warn_estimated,
)
from pgm_ext.learning.contrastive import ContrastiveDivergence
from pgm_ext.learning.em import Fit
from pgm_ext.learning.estimator import GradientEstimator, check_estimator
from pgm_ext.models.base import Model, given_estimator, mean_score
from pgm_ext.models.rbm.machine import Enumeration, Machine, MachinePath, Reals
from pgm_ext.models.rbm.rows import RowsLike, read_rows
from pgm_ext.models.rbm.training import MachineTask, as_rows, visible_means
from pgm_ext.networks.domain import Domain
from pgm_ext.networks.forms import as_form
from pgm_ext.networks.lazy import ArrayNetwork
from pgm_ext.networks.tables import FactorTables

_MOST_TERMS_PER_ROW = 2**22  # of an exact sum over one row's missing cells, in `predict_proba`
_ROWS_IN_CHECKS = 256  # that a check of training holds at once


@dataclass(frozen=True, eq=False)
class MachineParameters(Machine):
    """A machine, the biases from which annealing starts, and any names of its visible units."""

    base_bias: Reals
    columns: tuple[Variable, ...] | None = None

    def __post_init__(self) -> None:
        n_visible, n_hidden = as_floats(self.weights, "weights", (None, None)).shape
        check_count(n_visible, "The number of visible units")
        as_floats(self.visible_bias, "visible_bias", (n_visible,))
        as_floats(self.hidden_bias, "hidden_bias", (n_hidden,))
        as_floats(self.base_bias, "base_bias", (n_visible,))
        arrays = self.weights, self.visible_bias, self.hidden_bias
        if {array.dtype.name for array in arrays} not in ({"float32"}, {"float64"}):
            raise ValueError("The weights and biases must all be float32, or all float64.")
        if self.columns is not None and (
            not isinstance(self.columns, tuple) or len(self.columns) != n_visible
        ):
            raise ValueError(f"columns must be a tuple of {n_visible} names.")
        for array in *arrays, self.base_bias:
            read_only(array)

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        return type(self), tuple(vars(self).values())  # so that a copy is read-only too

    @classmethod
    def of(cls, machine: Machine, base_bias: Reals, columns: tuple[Variable, ...] | None) -> Self:
        """Complete a bare machine."""
        return cls(machine.weights, machine.visible_bias, machine.hidden_bias, base_bias, columns)


class RestrictedBoltzmannMachine(TransformerMixin, Model[MachineParameters], ArrayNetwork):
    """A product of experts over binary data, each expert a binary hidden unit.

    P(v, h) ∝ exp(v · weights · h + visible_bias · v + hidden_bias · h). Once fitted it is a
    read-only Markov network that any engine accepts. Its variables are a frame's columns, or
    "visible_0", "visible_1", ...; and "hidden_0", "hidden_1", ...

    It is also a scikit-learn transformer, whose features are the hidden units.

    Data are an (n, V) array, sparse matrix or frame, with NaN or a mask on missing cells. `fit` and
    `transform` read a value between 0 and 1 as a probability. Data in float32 give a float32 model.

    Parameters
    ----------
    n_hidden
        The number of hidden units.
    seed
        The source of the randomness in `fit` and in estimates of log Z.

    Attributes
    ----------
    weights, visible_bias, hidden_bias
        (V, H), (V,) and (H,), held in `parameters_`. They are read-only, but another machine's
        `parameters_` may be assigned.
    trace_, n_iter_, converged_
        After each epoch a rough estimate of the log pseudo-likelihood per row, or after each
        iteration of L-BFGS its objective; and whether that levelled off, at the most likely
        weights of the run.

    References
    ----------
    Hinton (2002). Training products of experts by minimizing contrastive divergence.
    Salakhutdinov and Murray (2008). On the quantitative analysis of deep belief networks.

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
        cls, weights: ArrayLike, visible_bias: ArrayLike, hidden_bias: ArrayLike, *, seed: Seed = 0
    ) -> Self:
        """Return the machine with these (V, H) weights, and (V,) and (H,) biases."""
        machine = Machine(
            as_floats(weights, "weights", (None, None)),
            as_floats(visible_bias, "visible_bias"),
            as_floats(hidden_bias, "hidden_bias"),
        ).astype(np.float32 if getattr(weights, "dtype", None) == np.float32 else float)
        n_visible, n_hidden = machine.weights.shape
        model = cls(n_hidden, seed=seed)
        model.parameters_ = MachineParameters.of(machine, np.zeros(n_visible), None)
        return model

    def fit(
        self, X: RowsLike, y: object = None, *, estimator: GradientEstimator | None = None
    ) -> Self:
        """Learn the parameters afresh, and return the model.

        Parameters
        ----------
        X
            The rows, (n, V).
        y
            Labels are ignored. An estimator may stand here instead.
        estimator
            By default ``ContrastiveDivergence(fast_weights=True)``, at O(nVH) an epoch.
        """
        estimator = check_estimator(given_estimator(y, estimator))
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
        parameters = MachineParameters.of(machine, logit(means), columns)
        return self.adopt(Fit(parameters, fit.trace, fit.kind, fit.convergence))

    def _check_parameters(self, parameters: object) -> MachineParameters:
        if not isinstance(parameters, MachineParameters):
            raise TypeError(
                f"parameters_ must be another machine's, not a {type(parameters).__name__}."
            )
        if parameters.hidden_bias.shape != (self.n_hidden,):
            raise ValueError(
                f"parameters_ has a hidden_bias of shape {parameters.hidden_bias.shape}, but "
                f"n_hidden is {self.n_hidden}."
            )
        return parameters

    def _hold(self, parameters: MachineParameters) -> None:
        n_visible = len(parameters.weights)
        domain = _domain(n_visible, self.n_hidden, parameters.columns)
        super()._hold(parameters)
        self.domain, self.latents = domain, list(domain.variables[n_visible:])
        self._drop_conversions()

    @property
    def n_features_in_(self) -> int:
        """The number of visible units."""
        return len(self.weights)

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

    def predict_proba(self, X: RowsLike) -> Reals | pd.DataFrame:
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

    def transform(self, X: RowsLike) -> Reals | pd.DataFrame:
        """Return `predict_proba`, as features."""
        return self.predict_proba(X)

    def get_feature_names_out(
        self, input_features: Sequence[str] | None = None
    ) -> NDArray[np.object_]:
        """Return the names of the hidden units, whatever the `input_features` are called."""
        n_visible = self.n_features_in_
        if input_features is not None and len(input_features) != n_visible:
            raise ValueError(f"input_features must hold {n_visible} names.")
        return np.array(self.latents, dtype=object)

    def log_partition(
        self, *, n_sweeps: int | None = None, n_jobs: int | None = None
    ) -> LogPartition:
        """Return log Z, a float with a standard `error` and a `kind`.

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
        self, X: RowsLike, *, n_sweeps: int | None = None, n_jobs: int | None = None
    ) -> FloatArray:
        """Return the log-likelihood of each binary row's observed cells, in nats.

        The options are those of `log_partition`. An `ApproximationWarning` gives the error of any
        estimate. Each incomplete row needs a sum of its own, over its missing cells.
        """
        return self._log_likelihoods(X, n_sweeps, n_jobs)[0]

    def score(
        self,
        X: RowsLike,
        y: object = None,
        *,
        n_sweeps: int | None = None,
        n_jobs: int | None = None,
    ) -> Score:
        """Return the mean of `score_samples`, with its `kind`. `y` is ignored."""
        return mean_score(*self._log_likelihoods(X, n_sweeps, n_jobs))

    def _log_likelihoods(
        self, X: RowsLike, n_sweeps: int | None, n_jobs: int | None
    ) -> tuple[FloatArray, Kind]:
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
            scores[row] = log_weight + found
        doubt = combined(0, [normaliser, worst])
        warn_estimated(doubt)
        return scores - normaliser.value, doubt.kind

    def sample(
        self,
        n_samples: int = 1,
        seed: Seed = None,
        *,
        n_sweeps: int = 500,
        n_jobs: int | None = None,
    ) -> Reals | pd.DataFrame:
        """Return independent visible rows, (n_samples, V); a frame if the model was fitted to one.

        They are exact if log Z is. Otherwise each ends a chain annealed over `n_sweeps` sweeps, and
        there is an `ApproximationWarning`. A `seed` repeats a draw; calls without one differ.
        """
        parameters = self._fitted()
        check_count(n_samples, "n_samples")
        check_count(n_sweeps, "n_sweeps")
        check_memory(24 * n_samples * (len(parameters.weights) + 1), f"{n_samples:,} samples")
        rng = self.generator(seed)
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

    def __str__(self) -> str:
        return repr(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.positive_only = True
        return tags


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
