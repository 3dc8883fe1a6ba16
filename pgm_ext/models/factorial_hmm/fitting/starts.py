"""From a user's sequences to fitted parameters."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from pgm_ext._utils.checks import check_memory
from pgm_ext._utils.convergence import warn, warn_unconverged
from pgm_ext._utils.timeline import Step
from pgm_ext._utils.types import FloatArray, Seed
from pgm_ext.learning.em import ExpectationMaximization, Fit
from pgm_ext.learning.shrinkage import CovariancePrior, choose_prior, is_scarce, variance_floors
from pgm_ext.models.factorial_hmm.fitting.batches import group, joinable_steps
from pgm_ext.models.factorial_hmm.fitting.initialization import (
    RandomTraining,
    SearchedTraining,
    flat_discrete,
    flat_parameters,
    loosened,
    rough_marginals,
)
from pgm_ext.models.factorial_hmm.fitting.training import Training, standard_form
from pgm_ext.models.factorial_hmm.observations import (
    SequenceLike,
    column_names,
    common_step,
    read_sequences,
)
from pgm_ext.models.factorial_hmm.parameters import (
    CovarianceType,
    FactorialParameters,
    check_one_output,
)
from pgm_ext.networks.chain_outputs import Categorical, DiscreteOutput, Poisson
from pgm_ext.networks.chains import CoupledChains, OutputName

Init: TypeAlias = Literal["search", "random"]

_STARTS_PER_ROUND, _MOST_ROUNDS = 3, 3
# How far the best start may lead the second: in nats, and further in nats per observed cell. Tuned
# on planted models and on Bach's chorales.
_MOST_LEAD, _MOST_LEAD_PER_CELL = 10.0, 0.02
# An iteration holds this many matrices of each size, and more for each pattern of missing cells.
_N_MATRICES, _MATRICES_PER_PATTERN = 9, 3
_LARGEST_VALUE = 1e140  # the squares of values, and their sums, must stay finite


_MOST_CATEGORIES = 10**6  # of an output, where the data must tell their number


class Design(NamedTuple):
    """The options of a `FactorialHMM` that say what to fit, and from where."""

    names: tuple[Hashable, ...]
    n_states: Sequence[int]
    output: OutputName
    covariance_type: CovarianceType
    n_categories: int | tuple[int, ...] | None
    state_variances: bool
    init: Init

    def family(self, n_outputs: int) -> DiscreteOutput | None:
        """Return the widest discrete output that the options allow."""
        if self.output != "categorical":
            return Poisson(n_outputs) if self.output == "poisson" else None
        counts = self.n_categories or _MOST_CATEGORIES
        if isinstance(counts, tuple) and len(counts) != n_outputs:
            raise ValueError(f"n_categories lists {len(counts)} outputs, but y has {n_outputs}.")
        return Categorical(counts if isinstance(counts, tuple) else (counts,) * n_outputs)

    def origin(self, values: FloatArray) -> FactorialParameters:
        """Return the model in which every joint state has the mean of the (T, D) `values`."""
        flat = flat_parameters(self.names, self.n_states, values, self.state_variances)
        family = self.family(values.shape[1])
        if not isinstance(family, Categorical):
            return flat if family is None else flat_discrete(flat, values, None)
        shown = tuple((np.nanmax(values, axis=0) + 1).astype(int).tolist())
        counts = family.n_categories if self.n_categories else shown
        n_rows = len(values) + sum(self.n_states)
        what = f"Fitting {sum(counts):,} categories in all to {len(values):,} steps"
        check_memory(8 * _N_MATRICES * n_rows * sum(counts), what, advice="Number them from 0.")
        return flat_discrete(flat, values, counts)


def fit_afresh(
    data: Sequence[SequenceLike],
    estimator: ExpectationMaximization | None,
    design: Design,
    seed: Seed,
) -> Fit[FactorialParameters]:
    """Fit a model from starts that are found in the data, or drawn at random.

    The fit has converged if EM met its tolerance, and any second-best start ended about as high.
    The default estimator adds rounds of starts while those two differ.
    """
    columns, step = column_names(data), common_step(data)
    sequences, values = _read(data, None, columns, step, design.family)
    if design.state_variances:
        check_one_output(values.shape[1], "state_variances")
    _check_size(design.n_states, sequences)
    origin = replace(design.origin(values), columns=columns)
    n_rounds = _MOST_ROUNDS if estimator is None else 1
    estimator = estimator or ExpectationMaximization(n_init=_STARTS_PER_ROUND)
    batches = group(sequences, joinable_steps(CoupledChains(origin, values), estimator.engine))
    training = SearchedTraining if design.init == "search" else RandomTraining
    task = training(origin, variance_floors(values), None, design.covariance_type)
    rng = np.random.default_rng(seed)
    if _needs_prior(task, values):  # starts are compared under one prior, which a pilot start sets
        task = replace(task, prior=_prior(task.initial(batches, rng), values, task.floors))

    most_lead = _MOST_LEAD + _MOST_LEAD_PER_CELL * (~np.isnan(values)).sum()
    fits: list[Fit[FactorialParameters]] = []
    for _ in range(n_rounds):
        fits += estimator.run_starts(task, batches, rng)
        fits.sort(key=lambda fit: -fit.trace[-1])
        lead = fits[0].trace[-1] - fits[:2][-1].trace[-1]
        if lead <= most_lead:
            break
    outcome = fits[0].convergence
    warn_unconverged(outcome, estimator.tol, type(estimator).__name__)
    if outcome.converged and lead > most_lead:
        outcome = outcome._replace(converged=False)
        warn(
            f"The best of {len(fits)} starts is {lead:,.0f} nats above all others, so a better fit "
            "may exist. Pass an estimator with a larger n_init.",
            ConvergenceWarning,
        )
    parameters = replace(standard_form(fits[0].parameters), step=step)
    return replace(fits[0], parameters=parameters, convergence=outcome)


def refine(
    data: Sequence[SequenceLike],
    estimator: ExpectationMaximization | None,
    parameters: FactorialParameters,
    covariance_type: CovarianceType,
) -> Fit[FactorialParameters]:
    """Run EM once from the given parameters; a classifier stays as it is."""
    estimator = estimator or ExpectationMaximization()
    if estimator.n_init != 1:
        raise ValueError(f"warm_start makes one start, but n_init is {estimator.n_init}.")
    step = parameters.step or common_step(data)
    sequences, values = _read(
        data, parameters.n_outputs, parameters.columns, step, lambda _: parameters.family
    )
    _check_size(parameters.sizes.tolist(), sequences)
    batches = group(sequences, joinable_steps(CoupledChains(parameters, values), estimator.engine))
    origin = replace(parameters, classifier=None)  # it goes to each worker
    task = Training(origin, variance_floors(values), None, covariance_type)
    if _needs_prior(task, values):
        task = replace(task, prior=_prior(parameters, values, task.floors))
    fit = estimator.run(task, batches, seed=0)
    return replace(
        fit, parameters=replace(fit.parameters, step=step, classifier=parameters.classifier)
    )


def _needs_prior(task: Training, values: FloatArray) -> bool:
    """Tell whether there is a full covariance, and too few steps for it."""
    return task.origin.family is None and task.covariance_type == "full" and is_scarce(values)


def _prior(
    parameters: FactorialParameters, values: FloatArray, floors: FloatArray
) -> CovariancePrior | None:
    """Choose the covariance's prior, on the errors that the given model's paths leave."""
    return choose_prior(values, floors, rough_marginals(loosened(parameters, len(values)), values))


def _check_size(sizes: Sequence[int], sequences: list[FloatArray]) -> None:
    """Refuse a fit whose matrices over the outputs, or over the stacked states, are too large."""
    n_stacked, n_outputs = sum(sizes), sequences[0].shape[1]
    gaps = (np.packbits(np.isnan(values), axis=1) for values in sequences if np.isnan(values).any())
    n_patterns = max((len(set(map(bytes, rows))) for rows in gaps), default=1)
    n_matrices = _N_MATRICES + _MATRICES_PER_PATTERN * n_patterns
    what = f"Fitting {n_stacked:,} states in all to {n_outputs:,} outputs"
    advice = "Use fewer states, or fewer outputs, such as their principal components."
    check_memory(8 * n_matrices * (n_stacked**2 + n_outputs**2), what, advice=advice)


def _read(
    sequences: Sequence[SequenceLike],
    n_outputs: int | None,
    columns: Sequence[Hashable] | None,
    step: Step | None,
    family: Callable[[int], DiscreteOutput | None],
) -> tuple[list[FloatArray], FloatArray]:
    """Return the sequences' values, apart and stacked."""
    read = read_sequences(sequences, n_outputs, columns, step, family=family)
    apart = [sequence.values for sequence in read]
    values = np.vstack(apart)
    for name, column in zip(columns or range(values.shape[1]), values.T, strict=True):
        if np.isnan(column).all():
            raise ValueError(f"Column {name!r} has no observed value to learn from.")
        largest = np.nanmax(abs(column))
        if largest and not 1 / _LARGEST_VALUE < largest < _LARGEST_VALUE:
            raise ValueError(f"Column {name!r} is of size {largest:g}; change its units.")
    return apart, values
