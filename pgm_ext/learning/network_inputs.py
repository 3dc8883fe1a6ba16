"""What pgmpy's users pass to an estimator, checked and turned into arrays."""

import reprlib
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from pgmpy.base import DAG
from pgmpy.factors.discrete import TabularCPD
from pgmpy.parameter_estimator import DiscreteBayesianEstimator, DiscreteMLE

from pgm_ext._utils.checks import as_floats, check_choice, check_count, check_entries, check_number
from pgm_ext._utils.convergence import warn
from pgm_ext._utils.frames import Codes, encode_table
from pgm_ext._utils.internals import to_numpy
from pgm_ext._utils.states import MISSING
from pgm_ext._utils.types import FloatArray, State, Variable
from pgm_ext.inference.tables.rows.cells import Column
from pgm_ext.networks.domain import Domain
from pgm_ext.networks.tables import FactorTables

StateNames: TypeAlias = Mapping[Variable, Sequence[State]]
CPDs: TypeAlias = Mapping[Variable, TabularCPD] | Sequence[TabularCPD]

_LATENT_STATES = 2  # as in pgmpy


def parent_positions(model: DAG) -> list[list[int]]:
    """Return each node's parents, in the order of their names as pgmpy's estimators have them."""
    positions = {variable: position for position, variable in enumerate(model)}

    def ordered(names: list[Any]) -> list[Any]:
        try:
            return sorted(names)
        except TypeError:
            return sorted(names, key=repr)

    return [[positions[p] for p in ordered(list(model.predecessors(v)))] for v in model]


def checked_cpds(model: DAG, cpds: CPDs) -> dict[Variable, TabularCPD]:
    """Return starting CPDs by variable, if each is over one of the model's families."""
    if not isinstance(cpds, Mapping | Sequence):
        raise TypeError(f"init_cpds must be a dictionary or a list of CPDs, not {cpds!r}.")
    pairs = (
        cpds.items()
        if isinstance(cpds, Mapping)
        else [(getattr(c, "variable", None), c) for c in cpds]
    )
    found: dict[Variable, TabularCPD] = {}
    for name, cpd in pairs:
        if not isinstance(cpd, TabularCPD):
            raise TypeError(f"init_cpds must hold TabularCPDs, not {reprlib.repr(cpd)}.")
        if name not in model:
            raise ValueError(f"init_cpds names {name!r}, which is not in the model.")
        if name in found:
            raise ValueError(f"init_cpds holds two CPDs of {name!r}.")
        child, *given = cpd.variables
        if child != name or set(given) != set(model.get_parents(name)):
            raise ValueError(
                f"init_cpds must hold the CPD of {name!r} given {model.get_parents(name)}, "
                f"not that of {child!r} given {given}."
            )
        found[name] = cpd
    return found


def declared_states(
    model: DAG, frame: pd.DataFrame, state_names: StateNames, cpds: Mapping[Variable, TabularCPD]
) -> dict[Variable, tuple[State, ...]]:
    """Return the states in `state_names`, and for other variables those in the starting CPDs."""
    if not isinstance(state_names, Mapping):
        raise TypeError(f"state_names must be a dictionary, not {reprlib.repr(state_names)}.")
    declared = {}
    for name, given in state_names.items():
        if name not in model and name not in frame:
            raise ValueError(f"state_names names {name!r}, which is neither a node nor a column.")
        is_list = pd.api.types.is_list_like(given, allow_sets=False)
        states = declared[name] = tuple(given) if is_list else ()
        if not 0 < len(set(states)) == len(states) or any(pd.isna(s) is True for s in states):
            raise ValueError(
                f"state_names[{name!r}] must be a list of distinct states, none of them empty; "
                f"got {reprlib.repr(given)}."
            )
    for child, cpd in cpds.items():
        for name in cpd.variables:
            own = cpd.state_names[name]
            if set(declared.setdefault(name, tuple(own))) != set(own):
                raise ValueError(
                    f"The starting CPD of {child!r} gives {name!r} the states {reprlib.repr(own)}, "
                    f"but they are declared elsewhere as {reprlib.repr(list(declared[name]))}."
                )
    return declared


def read_frame(
    model: DAG, frame: pd.DataFrame, declared: StateNames, latent_card: Mapping[Variable, int]
) -> tuple[Domain, Codes]:
    """Return the model's variables with their states, and the cells of each."""
    if not len(frame) or not len(model):
        raise ValueError(f"Fitting needs rows and nodes, but has {len(frame)} and {len(model)}.")
    latents = set(model.latents)
    if absent := [name for name in model if name not in frame and name not in latents]:
        raise ValueError(
            f"The table lacks the column {reprlib.repr(absent)[1:-1]}. Add it, or name it among "
            "the model's latents."
        )
    if not isinstance(latent_card, Mapping):
        raise TypeError(f"latent_card must be a dictionary, not {latent_card!r}.")
    shown = {name for name in model if name in frame and _has_values(frame[name])}
    if unknown := [name for name in latent_card if name not in model or name in shown]:
        raise ValueError(f"latent_card names {unknown[0]!r}, which is no latent variable.")
    all_states, cells = list[Sequence[State]](), list[Codes]()
    for name in model:
        states = declared.get(name)
        if name not in shown:
            if states is None and name in frame and frame[name].dtype == "category":
                states = tuple(frame[name].cat.categories.tolist()) or None
            if states is None and name not in latents and name not in latent_card:
                warn(
                    f"Column {name!r} is empty, so it counts as latent, with two states.",
                    UserWarning,
                )
            states = _latent_states(name, states, latent_card.get(name))
            column: Codes = np.full(len(frame), MISSING, np.int8)
        elif name in latents:
            raise ValueError(
                f"{name!r} is latent, but its column holds values. To ignore them, drop the "
                "column; to learn from them, take it out of the model's latents."
            )
        elif states is None:
            schema, codes = encode_table(frame[[name]])
            [states], column = schema.states, codes[:, 0]
        else:
            wide = np.empty(len(frame), np.int32)
            Column(name, frame[name], states).read(0, wide)
            column = wide.astype(np.min_scalar_type(-len(states) - 1))
        all_states.append(states)
        cells.append(column)
    return Domain(tuple(model), np.array(list(map(len, all_states))), all_states), np.array(cells).T


def _has_values(column: pd.Series) -> bool:
    return bool(column.iloc[:16].notna().any() or column.notna().any())


def _latent_states(
    name: Variable, states: Sequence[State] | None, size: int | None
) -> Sequence[State]:
    if size is None:
        return states or range(_LATENT_STATES)
    size = check_count(size, f"latent_card[{name!r}]")
    if states is not None and len(states) != size:
        raise ValueError(
            f"latent_card gives {name!r} {size} states, but it is declared with {len(states)}."
        )
    return states or range(size)


def aligned_table(cpd: TabularCPD, network: FactorTables) -> FloatArray:
    """Return a CPD's values, with the axes and states in the order of the network's own table."""
    domain = network.domain
    scope = network.scope(domain.index(cpd.variable)).tolist()
    names = [domain.variables[position] for position in scope]
    values: FloatArray = to_numpy(cpd.values).transpose([cpd.variables.index(n) for n in names])
    places = [
        [cpd.name_to_no[name][s] for s in domain.states(v)]
        for name, v in zip(names, scope, strict=True)
    ]
    return values[np.ix_(*places)]


def prior_counts(
    estimator: DiscreteMLE | DiscreteBayesianEstimator, network: FactorTables
) -> FloatArray:
    """Return the pseudo-counts that one of pgmpy's estimators adds to each entry."""
    flat = np.zeros(len(network.log_values))
    if type(estimator) not in (DiscreteMLE, DiscreteBayesianEstimator):
        raise TypeError(
            "m_step_estimator must be pgmpy's own DiscreteMLE() or DiscreteBayesianEstimator(), "
            f"since the M-step sees counts and no rows; got {estimator!r}."
        )
    if estimator.state_names is not None:
        raise ValueError("Give state_names to DiscreteEM, not to its m_step_estimator.")
    if isinstance(estimator, DiscreteMLE):
        return flat
    kind = str(estimator.prior_type).lower()
    check_choice(kind, "prior_type", ("bdeu", "k2", "dirichlet"))
    if (estimator.pseudo_counts is not None) != (kind == "dirichlet"):
        raise ValueError('pseudo_counts and prior_type="dirichlet" must be given together.')
    option = "equivalent_sample_size" if kind == "bdeu" else "pseudo_counts"
    given = 1 if kind == "k2" else getattr(estimator, option)
    by_variable = (
        given if isinstance(given, dict) else dict.fromkeys(network.domain.variables, given)
    )
    for variable, value in by_variable.items():
        table, name = (
            network.table(network.domain.index(variable), flat),
            f"{option} of {variable!r}",
        )
        if kind == "bdeu":
            table[...] = check_number(value, name, minimum=0) / table.size
        else:
            counts = as_floats(value, name, (len(table), table[0].size) if np.ndim(value) else ())
            check_entries(counts, counts >= 0, name, "non-negative")
            table.reshape(len(table), -1)[...] = counts
    return flat
