"""From a user's sequences to fitted parameters."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pgm_ext._utils.types import FloatArray, Seed
from pgm_ext.learning.em import ExpectationMaximization, Fit
from pgm_ext.models.factorial_hmm.batches import group, joinable_steps
from pgm_ext.models.factorial_hmm.initialization import SearchedTraining, flat_parameters
from pgm_ext.models.factorial_hmm.observations import column_names, read_sequences, split_sequences
from pgm_ext.models.factorial_hmm.parameters import FactorialParameters, check_one_output
from pgm_ext.models.factorial_hmm.training import Training, standard_form, variance_floors

_N_STARTS = 4
_LARGEST_VALUE = 1e140  # the squares of values, and their sums, must stay finite


def fit_afresh(
    data: Any,
    estimator: ExpectationMaximization | None,
    names: tuple[Hashable, ...],
    sizes: Sequence[int],
    state_variances: bool,
    seed: Seed,
) -> Fit[FactorialParameters]:
    """Fit chains of the given names and sizes, from starts found in the data."""
    sequences, _ = split_sequences(data, 1 if state_variances else None)
    columns = column_names(sequences)
    sequences, values = _read(sequences, None, columns)
    if state_variances:
        check_one_output(values.shape[1], "state_variances")
    origin = replace(flat_parameters(names, sizes, values, state_variances), columns=columns)
    estimator = estimator or ExpectationMaximization(n_init=_N_STARTS)
    batches = group(sequences, joinable_steps(origin, estimator.engine))
    fit = estimator.run(SearchedTraining(origin, variance_floors(values)), batches, seed)
    return replace(fit, parameters=standard_form(fit.parameters))


def refine(
    data: Any, estimator: ExpectationMaximization | None, parameters: FactorialParameters
) -> Fit[FactorialParameters]:
    """Climb from the given parameters."""
    sequences, _ = split_sequences(data, parameters.n_outputs)
    sequences, values = _read(sequences, parameters.n_outputs, parameters.columns)
    estimator = replace(estimator or ExpectationMaximization(), n_init=1)
    batches = group(sequences, joinable_steps(parameters, estimator.engine))
    return estimator.run(Training(parameters, variance_floors(values)), batches, seed=0)


def _read(
    sequences: list[Any], n_outputs: int | None, columns: Sequence[Hashable] | None
) -> tuple[list[FloatArray], FloatArray]:
    """Return the sequences' values, apart and stacked."""
    apart = [sequence.values for sequence in read_sequences(sequences, n_outputs, columns)]
    values = np.vstack(apart)
    for name, column in zip(columns or range(values.shape[1]), values.T, strict=True):
        if np.isnan(column).all():
            raise ValueError(f"Column {name!r} has no observed value to learn from.")
        largest = np.nanmax(abs(column))
        if largest and not 1 / _LARGEST_VALUE < largest < _LARGEST_VALUE:
            raise ValueError(f"Column {name!r} is of size {largest:g}; change its units.")
    return apart, values
