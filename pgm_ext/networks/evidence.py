"""Evidence, translated from names to array positions."""

import math
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pgmpy.factors.discrete import DiscreteFactor

from pgm_ext._utils.checks import as_floats, check_entries
from pgm_ext._utils.internals import to_numpy
from pgm_ext._utils.numerics import safe_log
from pgm_ext._utils.types import FloatArray, IntArray, State
from pgm_ext.networks.domain import Domain, factor_order, label_order

_ArrayEvidence: TypeAlias = NDArray[np.generic] | Sequence[object]
# A mapping is invariant in its keys, so only Any admits a dictionary with string keys.
EvidenceLike: TypeAlias = Mapping[Any, State] | pd.Series | _ArrayEvidence | None
VirtualEvidenceLike: TypeAlias = Iterable[DiscreteFactor | pd.Series] | NDArray[np.generic] | None

KEYED = (dict, Mapping, pd.Series)  # the quickest test first

FREE = -1
"""The entry of `Evidence.states` for a variable that is not observed."""


@dataclass(frozen=True, eq=False)
class Evidence:
    """What is known about a network's variables.

    Attributes
    ----------
    states
        The observed state of each variable, or `FREE`.
    log_likelihoods
        Virtual evidence: a log weight for each state, by the variable's position.
    """

    states: IntArray
    log_likelihoods: Mapping[int, FloatArray] = field(default_factory=dict)

    @classmethod
    def parse(
        cls, domain: Domain, evidence: EvidenceLike = None, virtual: VirtualEvidenceLike = None
    ) -> Self:
        """Validate and translate the evidence that a user passes to an engine."""
        states = np.empty(len(domain), dtype=np.intp)
        states.fill(FREE)
        if isinstance(evidence, KEYED):
            check_unique(evidence, "evidence")
            for variable, state in evidence.items():
                position = domain.index(variable)
                try:
                    states[position] = domain.state_index(position, state)
                except ValueError:
                    if not _is_missing(state):
                        raise
                    states[position] = _missing_state(domain.states(position))
        elif isinstance(evidence, np.ndarray | list | tuple):
            states[: domain.n_laid_out] = _array_states(domain, evidence).ravel()
        elif evidence is not None:
            raise TypeError(
                "evidence must be a dictionary from variables to states, or an array of state "
                f"indices, not {type(evidence).__name__}."
            )
        return cls(states, {} if virtual is None else _log_likelihoods(domain, virtual))

    def __bool__(self) -> bool:
        return bool(self.log_likelihoods) or bool((self.states != FREE).any())

    def observing(self, positions: Sequence[int], states: Sequence[int]) -> Self:
        """Return this evidence with further variables observed."""
        extended = self.states.copy()
        extended[list(positions)] = states
        return replace(self, states=extended)

    def log_weights(self, domain: Domain) -> FloatArray:
        """Return both kinds of evidence as one (n, K) array, -inf for states that are ruled out."""
        columns = np.arange(domain.cardinalities.max(initial=0))
        observed = self.states[:, None]
        allowed = np.where(
            observed == FREE, columns < domain.cardinalities[:, None], columns == observed
        )
        weights = np.where(allowed, 0.0, -np.inf)
        for position, log_likelihood in self.log_likelihoods.items():
            weights[position, : len(log_likelihood)] += log_likelihood
        return weights


def check_unique(assignment: object, name: str) -> None:
    """Refuse a Series that gives a variable two states."""
    if isinstance(assignment, pd.Series) and not assignment.index.is_unique:
        twice = assignment.index[assignment.index.duplicated()].tolist()[0]
        raise ValueError(f"{name} has more than one entry for {twice!r}.")


def _is_missing(value: object) -> bool:
    return value is np.ma.masked or pd.isna(value) is True


def _missing_state(states: Sequence[State]) -> int:
    """Return the state that is itself named NaN or the like, and otherwise `FREE`."""
    return next((i for i, state in enumerate(states) if _is_missing(state)), FREE)


def _array_states(domain: Domain, evidence: _ArrayEvidence) -> IntArray:
    if not isinstance(evidence, np.ndarray) and any(isinstance(item, str) for item in evidence):
        raise ValueError(
            f"evidence is a list of names, {reprlib.repr(evidence)}. Pass a dictionary from "
            "variables to state names; a list holds a state index for each variable."
        )
    values = as_floats(evidence, "evidence", domain.shape, missing=True)
    limits = domain.cardinalities[: domain.n_laid_out].reshape(domain.shape)
    missing = np.isnan(values)
    valid = missing | ((values >= 0) & (values < limits) & (values == np.floor(values)))
    check_entries(values, valid, "evidence", "a state index, NaN or masked")
    return np.where(missing, FREE, values).astype(np.intp)


def _log_likelihoods(domain: Domain, virtual: VirtualEvidenceLike) -> dict[int, FloatArray]:
    if isinstance(virtual, np.ndarray) and virtual.dtype != object:
        return _array_likelihoods(domain, virtual)
    factors = [virtual] if isinstance(virtual, DiscreteFactor | pd.Series) else virtual or ()
    result: dict[int, FloatArray] = {}
    with np.errstate(divide="ignore"):
        for factor in factors:
            position, values = _likelihood(domain, factor)
            logs = np.log(values)
            result[position] = result[position] + logs if position in result else logs
    return result


def _array_likelihoods(domain: Domain, virtual: NDArray[np.generic]) -> dict[int, FloatArray]:
    """Read weights that are laid out like a posterior's marginals, ignoring any padding."""
    sizes = domain.cardinalities[: domain.n_laid_out]
    values = as_floats(virtual, "virtual_evidence", (*domain.shape, int(sizes.max())))
    check_entries(values, values >= 0, "virtual_evidence", "non-negative")
    rows = safe_log(values).reshape(len(sizes), -1)
    return {position: rows[position, :size] for position, size in enumerate(sizes.tolist())}


def _likelihood(domain: Domain, factor: object) -> tuple[int, FloatArray]:
    """Return the position of the variable that a factor or Series is over, and its weights."""
    if isinstance(factor, DiscreteFactor) and len(factor.variables) == 1:
        variable, given = factor.variables[0], factor.values
        given = given if type(given) is np.ndarray else to_numpy(given)
    elif isinstance(factor, pd.Series) and factor.name is not None:
        variable, given = factor.name, factor
    else:
        raise ValueError(
            "virtual_evidence must be a list of factors over one variable, or of Series that are "
            f"named after one, or else a numpy array; found {factor!r}."
        )
    position = domain.index(variable)
    name, states = f"The virtual evidence on {variable!r}", domain.states(position)
    plain = type(given) is np.ndarray and given.dtype == float and given.shape == (len(states),)
    if plain and all(0 <= value < math.inf for value in given.tolist()):
        values = given  # for thousands of factors, the general checks cost more than inference
    else:
        values = as_floats(given, name, (len(states),))
        check_entries(values, values >= 0, name, "non-negative")
    if isinstance(factor, pd.Series):
        return position, values[label_order(variable, factor.index, states)]
    return position, values[factor_order(factor, variable, states)]
