"""What a factorial HMM has learned, and the validation of parameters that users supply."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pgm_ext._utils.checks import as_floats, as_probabilities, check_entries, check_shape, read_only
from pgm_ext._utils.types import FloatArray
from pgm_ext.models.factorial_hmm.classifier import WindowClassifier
from pgm_ext.models.factorial_hmm.timeline import Step
from pgm_ext.networks.chains import ChainParameters


@dataclass(frozen=True, eq=False)
class FactorialParameters(ChainParameters):
    """The parameters of the chains, with what is known about the data. The arrays are read-only.

    Attributes
    ----------
    columns
        The names of the outputs, by which a frame's columns are matched.
    non_negative
        The names of the chains whose sources were never negative.
    step
        The time between steps, if the data had a time index.
    open_levels
        Whether a chain stands for a source, which may reach levels that its states lack.
    classifier
        Gives the sources evidence from the shape of a total, where its level says too little.
    """

    columns: tuple[Hashable, ...] | None = None
    non_negative: tuple[Hashable, ...] = ()
    step: Step | None = None
    open_levels: bool = False
    classifier: WindowClassifier | None = None

    def __post_init__(self) -> None:
        variances = self.state_variances or ()
        for array in (*self.start, *self.transitions, *self.means, self.covariance, *variances):
            read_only(array)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()  # copies of arrays come back writeable

    @property
    def n_outputs(self) -> int:
        """D, the number of values observed at each step."""
        return len(self.covariance)


def check_parameters(
    start: Any, transitions: Any, means: Any, covariance: Any, state_variances: Any, names: Any
) -> FactorialParameters:
    """Validate and copy the arguments of `FactorialHMM.from_parameters`."""
    starts = tuple(as_probabilities(p, name, (None,)) for name, p in _per_chain(start, "start"))
    n_chains = len(starts)
    covariance = _check_covariance(covariance)
    n_outputs = len(covariance)

    def chains(values: Any, name: str) -> Iterable[tuple[tuple[str, Any], int]]:
        return zip(_per_chain(values, name, n_chains), map(len, starts), strict=True)

    if state_variances is not None:
        check_one_output(n_outputs, "state_variances")
        state_variances = tuple(
            _check_variances(v, name, k)
            for (name, v), k in chains(state_variances, "state_variances")
        )
    return FactorialParameters(
        check_names(names, n_chains),
        starts,
        tuple(
            as_probabilities(table, name, (k, k))
            for (name, table), k in chains(transitions, "transitions")
        ),
        tuple(_check_rows(w, name, (k, n_outputs)) for (name, w), k in chains(means, "means")),
        covariance,
        state_variances,
    )


def check_assigned(
    value: object, names: tuple[Hashable, ...], sizes: tuple[int, ...]
) -> FactorialParameters:
    """Validate parameters that are handed to a model, perhaps edited by `dataclasses.replace`."""
    if not isinstance(value, FactorialParameters):
        raise TypeError(
            f"parameters_ takes the parameters_ of a FactorialHMM, not a {type(value).__name__}; "
            "from_parameters takes arrays."
        )
    fields = ("start", "transitions", "means", "covariance", "state_variances")
    given = {field: getattr(value, field) for field in fields}
    checked = check_parameters(**given, names=value.names)
    found = (checked.names, tuple(checked.sizes.tolist()))
    if found != (names, sizes):
        raise ValueError(
            f"parameters_ must have the model's names and n_states, {names} and {sizes}, not "
            f"{found[0]} and {found[1]}."
        )
    if value.classifier is not None:
        check_one_output(checked.n_outputs, "A classifier")
        value.classifier.check_chains(sizes)
    converted = {field: getattr(checked, field) for field in fields}
    return (
        value
        if all(map(_is_same, given.values(), converted.values()))
        else replace(value, **converted)
    )


def _is_same(given: Any, converted: Any) -> bool:
    """Tell whether validation changed nothing but the rounding, in an array or a tuple of them."""
    if isinstance(converted, tuple):
        return isinstance(given, tuple) and all(map(_is_same, given, converted))
    return converted is None or (
        (given.shape, given.dtype, given.flags.c_contiguous) == (converted.shape, float, True)
        and np.allclose(given, converted, 1e-12, 0)
    )


def check_names(names: Iterable[Hashable] | None, n_chains: int) -> tuple[Hashable, ...]:
    """Return a distinct name for each chain."""
    if names is None:
        return tuple(f"chain_{m}" for m in range(n_chains))
    listed = (names,) if isinstance(names, str) else tuple(names)
    if not len(listed) == len(set(listed)) == n_chains:
        raise ValueError(f"The {n_chains} chains need one distinct name each; got {list(listed)}.")
    return listed


def check_one_output(n_outputs: int, what: str) -> None:
    """Refuse a feature that is defined only for D = 1."""
    if n_outputs != 1:
        raise ValueError(f"{what} needs a model with one output, not {n_outputs}.")


def _per_chain(values: Any, name: str, n_chains: int | None = None) -> list[tuple[str, Any]]:
    """Return each chain's entry, with what errors call it."""
    entries = list(values) if np.iterable(values) else []
    if not entries or n_chains not in (None, len(entries)):
        wanted = "" if n_chains is None else f" ({n_chains}, as in start)"
        raise ValueError(f"{name} must list one array per chain{wanted}; it has {len(entries)}.")
    return [(f"{name}[{m}]", entry) for m, entry in enumerate(entries)]


def _check_rows(value: Any, name: str, shape: tuple[int, int]) -> FloatArray:
    """Return a row per state; with one output, a flat list will do."""
    rows = as_floats(value, name)
    if shape[1] == 1 and rows.shape == shape[:1]:
        return rows.reshape(shape)
    check_shape(rows, name, shape)
    return rows


def _check_variances(value: Any, name: str, n_states: int) -> FloatArray:
    variances = _check_rows(value, name, (n_states, 1)).ravel()
    check_entries(variances, variances >= 0, name, "non-negative")
    return variances


def _check_covariance(value: Any) -> FloatArray:
    covariance = np.atleast_2d(as_floats(value, "covariance"))
    check_shape(covariance, "covariance", (covariance.shape[-1] or 1,) * 2)
    scales = np.sqrt(abs(covariance.diagonal()))
    symmetric = abs(covariance - covariance.T) <= 1e-6 * np.outer(scales, scales)
    check_entries(covariance, symmetric, "covariance", "symmetric")
    covariance = (covariance + covariance.T) / 2
    try:
        np.linalg.cholesky(covariance)
    except np.linalg.LinAlgError:
        raise ValueError("covariance must be positive definite.") from None
    return covariance
