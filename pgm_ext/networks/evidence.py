"""Evidence, translated from names to array positions."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pgmpy.factors.discrete import DiscreteFactor
from pgmpy.utils.compat_fns import to_numpy

from pgm_ext._utils.checks import as_floats, check_entries
from pgm_ext._utils.numerics import safe_log
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.networks.domain import Domain, state_order

EvidenceLike: TypeAlias = Mapping[Any, Any] | NDArray[Any] | None
VirtualEvidenceLike: TypeAlias = Iterable[DiscreteFactor] | None

_KEYED = (dict, Mapping, pd.Series)  # the quickest test first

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
        if isinstance(evidence, _KEYED):
            for variable, state in evidence.items():
                position = domain.index(variable)
                states[position] = domain.state_index(position, state)
        elif isinstance(evidence, np.ndarray):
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


def _array_states(domain: Domain, evidence: NDArray[Any]) -> IntArray:
    values = as_floats(evidence, "evidence", domain.shape, missing=True)
    limits = domain.cardinalities[: domain.n_laid_out].reshape(domain.shape)
    missing = np.isnan(values)
    valid = missing | ((values >= 0) & (values < limits) & (values == np.floor(values)))
    check_entries(values, valid, "evidence", "a state index, NaN or masked")
    return np.where(missing, FREE, values).astype(np.intp)


def _log_likelihoods(domain: Domain, factors: VirtualEvidenceLike) -> dict[int, FloatArray]:
    result: dict[int, FloatArray] = {}
    for factor in [factors] if isinstance(factors, DiscreteFactor) else factors or ():
        if not isinstance(factor, DiscreteFactor) or len(factor.variables) != 1:
            raise ValueError(
                f"virtual_evidence must be a list of factors over one variable; found {factor!r}."
            )
        [variable] = factor.variables
        position = domain.index(variable)
        name = f"The virtual evidence on {variable!r}"
        values = as_floats(to_numpy(factor.values), name, (int(domain.cardinalities[position]),))
        check_entries(values, values >= 0, name, "non-negative")
        given = factor.state_names.get(variable, range(len(values)))
        order = state_order(variable, given, domain.states(position))
        result[position] = result.get(position, 0) + safe_log(values[order])
    return result
