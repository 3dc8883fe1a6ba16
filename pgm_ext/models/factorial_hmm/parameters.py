"""What a factorial HMM has learned, and the validation of parameters that users supply."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Literal, Self, TypeAlias, get_args

import numpy as np
from numpy.typing import ArrayLike

from pgm_ext._utils.checks import (
    as_covariance,
    as_floats,
    as_probabilities,
    check_choice,
    check_count,
    check_entries,
    check_shape,
    read_only,
)
from pgm_ext._utils.stored import check_type
from pgm_ext._utils.timeline import Step
from pgm_ext._utils.types import FloatArray
from pgm_ext.models.factorial_hmm.sources.classifier import WindowClassifier
from pgm_ext.networks.chains import ChainParameters, OutputName

CovarianceType: TypeAlias = Literal["full", "diag", "spherical"]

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

    def n_free(self, covariance_type: CovarianceType) -> int:
        """Count the parameters that the likelihood can tell apart."""
        sizes, d = self.sizes, self.n_outputs
        n_columns = self.means[0].shape[1] - (d if self.output == "categorical" else 0)
        n_levels = 1 + int((sizes - 1).sum())  # a constant can move between chains
        count = int((sizes**2 - 1).sum()) + n_levels * n_columns
        if self.state_variances is not None:
            return count + n_levels
        noise = {"full": d * (d + 1) // 2, "diag": d, "spherical": 1}[covariance_type]
        return count + (noise if self.output == "gaussian" else 0)

    def checked(self) -> Self:
        """Validate parameters that were loaded or assigned, perhaps after `dataclasses.replace`.

        Returns them as they are, unless their arrays need converting.
        """
        fields = ("start", "transitions", "means", "covariance", "state_variances")
        given = {field: getattr(self, field) for field in fields}
        noise = self.covariance if self.output == "gaussian" or np.size(self.covariance) else None
        chains = check_parameters(
            self.start,
            self.transitions,
            self.means,
            noise,
            self.state_variances,
            self.names,
            self.output,
            n_categories=self.n_categories,
        )
        if chains.n_categories != self.n_categories:
            raise ValueError("n_categories must be a tuple with a number for each output.")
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
            check_choice(self.output, "The output of a classifier's model", ["gaussian"])
            self.classifier.check(chains.sizes.tolist())
        converted = {field: getattr(chains, field) for field in fields}
        unchanged = all(map(_is_same, given.values(), converted.values()))
        return self if unchanged else replace(self, **converted)


def check_parameters(
    start: PerChain,
    transitions: PerChain,
    means: PerChain,
    covariance: ArrayLike | None,
    state_variances: PerChain | None,
    names: Iterable[Hashable] | None,
    output: OutputName = "gaussian",
    covariance_type: CovarianceType = "full",
    n_categories: int | Iterable[int] | None = None,
) -> FactorialParameters:
    """Validate and copy the arguments of `FactorialHMM.from_parameters`."""
    starts = tuple(as_probabilities(p, name, (None,)) for name, p in _per_chain(start, "start"))
    n_chains = len(starts)
    check_output(output, covariance_type, state_variances is not None, n_categories)
    if (covariance is None) == (output == "gaussian"):
        verb = "needs a" if covariance is None else "takes no"
        raise ValueError(f"A {output} output {verb} covariance.")

    def chains(values: PerChain, name: str) -> Iterable[tuple[tuple[str, ArrayLike], int]]:
        return zip(_per_chain(values, name, n_chains), map(len, starts), strict=True)

    terms = [(name, as_floats(w, name), k) for (name, w), k in chains(means, "means")]
    noise, categories, variances = np.empty((0, 0)), None, None
    if output == "categorical":
        categories, rows = _check_logits(terms, check_categories(n_categories))
    else:
        first = terms[0][1]
        n_outputs = max(first.shape[1], 1) if first.ndim == 2 else 1
        if covariance is not None:
            noise = _check_noise(covariance, covariance_type, first.shape)
            n_outputs = len(noise)
        rows = tuple(_check_rows(w, name, (k, n_outputs)) for name, w, k in terms)
    if output == "poisson":
        for (name, *_), rates in zip(terms, rows, strict=True):
            check_entries(rates, rates >= 0, name, "non-negative, as rates are")
    if state_variances is not None:
        check_one_output(len(noise), "state_variances")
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
        rows,
        noise,
        variances,
        output=output,
        n_categories=categories,
    )


def check_output(
    output: OutputName, covariance_type: CovarianceType, state_variances: bool, n_categories: object
) -> None:
    """Refuse an unknown output, and the options of another."""
    check_choice(output, "output", get_args(OutputName))
    check_choice(covariance_type, "covariance_type", get_args(CovarianceType))
    options = [
        ("covariance_type", "gaussian", covariance_type != "full"),
        ("state_variances", "gaussian", state_variances),
        ("n_categories", "categorical", n_categories is not None),
    ]
    for option, owner, is_set in options:
        if is_set and output != owner:
            raise ValueError(f"{option} is for a {owner} output, but output is {output!r}.")


def check_categories(n_categories: int | Iterable[int] | None) -> int | tuple[int, ...] | None:
    """Return one number of categories for all outputs, or one for each."""
    if not isinstance(n_categories, Iterable):
        return None if n_categories is None else check_count(n_categories, "n_categories")
    counts = tuple(check_count(n, f"n_categories[{d}]") for d, n in enumerate(n_categories))
    if not counts:
        raise ValueError("n_categories is empty; give the number of categories of each output.")
    return counts


def constrained(covariance: FloatArray, covariance_type: CovarianceType) -> FloatArray:
    """Return the covariance of that type under which errors of this covariance are likeliest."""
    if covariance_type == "full":
        return covariance
    variances = covariance.diagonal()
    return np.eye(len(variances)) * (variances if covariance_type == "diag" else variances.mean())


def check_covariance_type(covariance: FloatArray, covariance_type: CovarianceType) -> None:
    """Refuse a covariance that is not of its type."""
    if not np.allclose(covariance, constrained(covariance, covariance_type), 1e-9, 0):
        form = "diagonal" if covariance_type == "diag" else "a multiple of the identity"
        raise ValueError(f"covariance must be {form}, as covariance_type is {covariance_type!r}.")


def _check_noise(
    covariance: ArrayLike, covariance_type: CovarianceType, means_shape: tuple[int, ...]
) -> FloatArray:
    """Return the (D, D) covariance, given the shape of the first chain's means."""
    noise = as_floats(covariance, "covariance")
    n_columns = means_shape[1] if len(means_shape) == 2 else 1
    if covariance_type == "spherical" and noise.ndim == 0:
        noise = noise * np.eye(n_columns)
    elif covariance_type == "diag" and noise.ndim == 1:
        noise = np.diag(noise)
    noise = as_covariance(np.atleast_2d(noise), "covariance", None)
    if len(means_shape) == 2 and n_columns != len(noise):
        raise ValueError(
            f"means[0] has shape {means_shape}, but the covariance sets the number of outputs, and "
            f"it is {len(noise)} by {len(noise)}. For {n_columns} outputs, pass a covariance of "
            'that size, or one variance with covariance_type="spherical".'
        )
    check_covariance_type(noise, covariance_type)
    return noise


def _check_logits(
    terms: list[tuple[str, FloatArray, int]], n_categories: int | tuple[int, ...] | None
) -> tuple[tuple[int, ...], tuple[FloatArray, ...]]:
    """Return each output's number of categories, and each chain's logits as (K, C)."""
    name, first, _ = terms[0]
    if first.ndim not in (2, 3) or not first.size:
        raise ValueError(
            f"{name} must hold logits as (states, categories), or as (states, outputs, "
            f"categories); its shape is {first.shape}."
        )
    n_columns, found = first[0].size, first.shape[-1] if n_categories is None else n_categories
    counts = (found,) * (n_columns // found) if isinstance(found, int) else found
    if sum(counts) != n_columns or (first.ndim == 3 and set(counts) != {first.shape[2]}):
        raise ValueError(f"{name} has shape {first.shape}, but n_categories is {n_categories}.")
    for name, logits, k in terms:
        check_shape(logits, name, (k, *first.shape[1:]))
    return counts, tuple(logits.reshape(k, -1) for _, logits, k in terms)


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
