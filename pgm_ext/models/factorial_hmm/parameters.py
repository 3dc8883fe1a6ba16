"""What a factorial HMM has learned, and the validation of parameters that users supply."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from pgm_ext._utils.checks import (
    as_covariance,
    as_floats,
    as_probabilities,
    check_entries,
    check_shape,
    read_only,
)
from pgm_ext._utils.stored import check_type
from pgm_ext._utils.types import FloatArray
from pgm_ext.models.factorial_hmm.sources.classifier import WindowClassifier
from pgm_ext.models.factorial_hmm.timeline import Step
from pgm_ext.networks.chains import ChainParameters

PerChain: TypeAlias = Iterable[ArrayLike]
"""An array for each chain."""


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

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self.__post_init__()  # copies of arrays come back writeable

    @property
    def n_outputs(self) -> int:
        """D, the number of values observed at each step."""
        return len(self.covariance)

    def checked(self) -> Self:
        """Validate parameters that were loaded or assigned, perhaps after `dataclasses.replace`.

        Returns them as they are, unless their arrays need converting.
        """
        fields = ("start", "transitions", "means", "covariance", "state_variances")
        given = {field: getattr(self, field) for field in fields}
        chains = check_parameters(**given, names=self.names)
        check_type(self.names, "names", tuple)
        check_type(self.open_levels, "open_levels", bool)
        for name, cls in {"columns": tuple, "step": Step, "classifier": WindowClassifier}.items():
            if getattr(self, name) is not None:
                check_type(getattr(self, name), name, cls)
        if self.columns is not None:
            check_names(self.columns, chains.n_outputs, "columns")
        if not set(self.non_negative) <= set(self.names):
            raise ValueError("non_negative must name chains.")
        if self.step is not None:
            self.step.check()
        if self.classifier is not None:
            check_one_output(chains.n_outputs, "A classifier")
            self.classifier.check(chains.sizes.tolist())
        converted = {field: getattr(chains, field) for field in fields}
        unchanged = all(map(_is_same, given.values(), converted.values()))
        return self if unchanged else replace(self, **converted)


def check_parameters(
    start: PerChain,
    transitions: PerChain,
    means: PerChain,
    covariance: ArrayLike,
    state_variances: PerChain | None,
    names: Iterable[Hashable] | None,
) -> FactorialParameters:
    """Validate and copy the arguments of `FactorialHMM.from_parameters`."""
    starts = tuple(as_probabilities(p, name, (None,)) for name, p in _per_chain(start, "start"))
    n_chains = len(starts)
    noise = as_covariance(np.atleast_2d(as_floats(covariance, "covariance")), "covariance", None)
    n_outputs, variances = len(noise), None

    def chains(values: PerChain, name: str) -> Iterable[tuple[tuple[str, ArrayLike], int]]:
        return zip(_per_chain(values, name, n_chains), map(len, starts), strict=True)

    if state_variances is not None:
        check_one_output(n_outputs, "state_variances")
        variances = tuple(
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
        noise,
        variances,
    )


def _is_same(given: object, converted: FloatArray | tuple[FloatArray, ...] | None) -> bool:
    """Tell whether validation changed nothing but the rounding, in an array or a tuple of them."""
    if isinstance(converted, tuple):
        return isinstance(given, tuple) and all(map(_is_same, given, converted))
    return converted is None or (
        isinstance(given, np.ndarray)
        and (given.shape, given.dtype, given.flags.c_contiguous) == (converted.shape, float, True)
        and np.allclose(given, converted, 1e-12, 0)
    )


def check_names(
    names: Iterable[Hashable] | None, count: int, what: str = "chains"
) -> tuple[Hashable, ...]:
    """Return a distinct name for each chain or column."""
    if names is None:
        return tuple(f"chain_{m}" for m in range(count))
    listed = (names,) if isinstance(names, str) else tuple(names)
    if not len(listed) == len(set(listed)) == count:
        raise ValueError(f"The {count} {what} need one distinct name each; got {list(listed)}.")
    return listed


def check_one_output(n_outputs: int, what: str) -> None:
    """Refuse a feature that is defined only for D = 1."""
    if n_outputs != 1:
        raise ValueError(f"{what} needs a model with one output, not {n_outputs}.")


def _per_chain(
    values: PerChain, name: str, n_chains: int | None = None
) -> list[tuple[str, ArrayLike]]:
    """Return each chain's entry, with what errors call it."""
    entries = list(values) if np.iterable(values) else []
    if not entries or n_chains not in (None, len(entries)):
        wanted = "" if n_chains is None else f" ({n_chains}, as in start)"
        raise ValueError(f"{name} must list one array per chain{wanted}; it has {len(entries)}.")
    return [(f"{name}[{m}]", entry) for m, entry in enumerate(entries)]


def _check_rows(value: ArrayLike, name: str, shape: tuple[int, int]) -> FloatArray:
    """Return a row per state; with one output, a flat list will do."""
    rows = as_floats(value, name)
    if shape[1] == 1 and rows.shape == shape[:1]:
        return rows.reshape(shape)
    check_shape(rows, name, shape)
    return rows


def _check_variances(value: ArrayLike, name: str, n_states: int) -> FloatArray:
    variances = _check_rows(value, name, (n_states, 1)).ravel()
    check_entries(variances, variances >= 0, name, "non-negative")
    return variances
