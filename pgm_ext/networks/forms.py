"""From a model to the array form that engines run on."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial, singledispatch
from typing import TypeAlias

import numpy as np
from pgmpy.factors.discrete import DiscreteFactor
from pgmpy.models import ClusterGraph, DiscreteBayesianNetwork, DiscreteMarkovNetwork, FactorGraph

from pgm_ext._kernels import tables_forms
from pgm_ext._utils.internals import parents_of, to_numpy
from pgm_ext._utils.numerics import offsets_of
from pgm_ext._utils.types import FloatArray, State, Variable
from pgm_ext.factors import CardinalityFactor, named_factor
from pgm_ext.networks.counted import CountedTables, Counts
from pgm_ext.networks.domain import Domain, check_one_reading, factor_order, has_names, is_numbered
from pgm_ext.networks.lazy import ArrayNetwork
from pgm_ext.networks.tables import FactorTables

Form: TypeAlias = FactorTables | CountedTables | ArrayNetwork

_CPD_TOLERANCE = 0.01 + 1e-5  # pgmpy's own


@singledispatch
def as_form(model: object) -> Form:
    """Validate a model and return its array form, as every engine does on construction.

    Parameters
    ----------
    model
        A discrete pgmpy model, which compiles to `FactorTables`, or to `CountedTables` if it holds
        a `CardinalityFactor`; or a form, which is returned as it is. Another class registers its
        own way with ``as_form.register``.
    """
    raise TypeError(
        "An engine needs a discrete Bayesian network, Markov network, factor graph, junction tree "
        "or dynamic network, or the network that a model's given() returns; got "
        f"{type(model).__name__}."
    )


@as_form.register
def _(model: FactorTables | CountedTables | ArrayNetwork) -> Form:
    return model


@as_form.register
def _(model: DiscreteMarkovNetwork) -> Form:
    return _undirected(list(model), model.factors)


@as_form.register
def _(model: FactorGraph) -> Form:
    # A factor's node is the factor itself or, from pgmpy's to_factor_graph(), a name for it.
    scopes = {frozenset(factor.variables) for factor in model.factors}
    in_scope = frozenset().union(*scopes)
    nodes = [node for node in model if not isinstance(node, DiscreteFactor)]
    variables = [n for n in nodes if n in in_scope or frozenset(model[n]) not in scopes]
    return _undirected(variables, model.factors)


@as_form.register
def _(model: ClusterGraph) -> Form:
    return _undirected(list(dict.fromkeys(v for clique in model for v in clique)), model.factors)


@as_form.register
def _(model: DiscreteBayesianNetwork) -> Form:
    cpds = {cpd.variable: cpd for cpd in model.cpds}
    parents, variables = parents_of(model), list(model)
    factors, names = [], {}
    for node in variables:
        if (cpd := cpds.get(node)) is None:
            raise ValueError(f"Variable {node!r} has no CPD.")
        if parents[node].keys() != set(cpd.variables[1:]):
            raise ValueError(
                f"Variable {node!r} has the parents {list(parents[node])}, "
                f"but its CPD is conditioned on {cpd.variables[1:]}."
            )
        factors.append(cpd)
        if states := getattr(cpd, "state_names", {}).get(node):
            names[node] = states
    return _compile(variables, factors, names)


def _undirected(variables: list[Variable], factors: list[DiscreteFactor]) -> Form:
    """Pack the plain factors, and keep those that count apart."""
    if not any(issubclass(kind, CardinalityFactor) for kind in set(map(type, factors))):
        return _compile(variables, factors)
    alike: dict[bytes, list[CardinalityFactor]] = {}
    # A factor over one variable stands in for each naming of states. Its 1 marks the state counted.
    packed, stand_ins = [], dict[tuple[Variable, ...], int]()
    for factor in factors:
        if not isinstance(factor, CardinalityFactor):
            packed.append(factor)
            continue
        alike.setdefault(factor.log_weights.tobytes(), []).append(factor.copy())
        for variable, states in factor.given_names.items():
            if stand_ins.setdefault((variable, *states), len(packed)) == len(packed):
                packed.append(named_factor([variable], np.arange(2.0), {variable: states}))
    bits = dict.fromkeys(v for group in alike.values() for f in group for v in f.variables)
    tables = _compile(variables, packed, bits=bits)
    flips = {naming: bool(tables.table(number)[0] == 0) for naming, number in stand_ins.items()}
    groups = [_counts(tables.domain, group, flips) for group in alike.values()]
    return CountedTables(_without(tables, list(stand_ins.values())), groups)


def _counts(
    domain: Domain, factors: list[CardinalityFactor], flips: dict[tuple[Variable, ...], bool]
) -> Counts:
    scopes = np.array([list(map(domain.index, factor.variables)) for factor in factors], np.intp)
    for number, axis in np.argwhere(domain.cardinalities[scopes] != 2)[:1].tolist():
        raise ValueError(
            f"{factors[number]!r} needs binary variables, but {factors[number].variables[axis]!r} "
            f"has {domain.cardinalities[scopes[number, axis]]} states."
        )
    flipped = np.zeros(scopes.shape, dtype=bool)
    for row, factor in zip(flipped, factors, strict=True):
        if names := factor.given_names:
            row[:] = [v in names and flips[v, *names[v]] for v in factor.variables]
    return Counts(factors, scopes, flipped)


def _without(tables: FactorTables, factors: list[int]) -> FactorTables:
    kept = np.ones(tables.n_factors, dtype=bool)
    kept[factors] = False
    arities, sizes = np.diff(tables.scope_offsets), np.diff(tables.table_offsets)
    return replace(
        tables,
        scopes=tables.scopes[kept.repeat(arities)],
        scope_offsets=offsets_of(arities[kept]),
        log_values=tables.log_values[kept.repeat(sizes)],
        table_offsets=offsets_of(sizes[kept]),
    )


def _compile(
    variables: list[Variable],
    factors: list[DiscreteFactor],
    cpd_states: dict[Variable, list[State]] | None = None,
    bits: Iterable[Variable] = (),
) -> FactorTables:
    """Pack the factors, which are CPDs in the order of `variables` if there are `cpd_states`.

    The variables in `bits` have the states 0 and 1, unless a factor says otherwise.
    """
    positions = {variable: position for position, variable in enumerate(variables)}
    # A variable's own CPD decides the order of its states; elsewhere its first factor does.
    names, conditional = cpd_states or {}, cpd_states is not None
    for kind in set(map(type, factors)):
        if not issubclass(kind, DiscreteFactor):
            culprit = next(factor for factor in factors if type(factor) is kind)
            raise TypeError(f"Engines need discrete factors; the model holds {culprit!r}.")
    align = partial(_aligned_values, factors, conditional, {})
    try:
        scopes, scope_offsets, values, table_offsets = tables_forms.pack_factors(
            list(factors), positions, names, align
        )
        for variable in bits:
            names.setdefault(variables[positions[variable]], [0, 1])
    except KeyError as error:
        raise ValueError(f"A factor is over {error.args[0]!r}, which is not a node.") from None
    if len(names) < len(variables) or not variables:
        bare = [variable for variable in variables if variable not in names]
        raise ValueError(
            f"Variable {bare[0]!r} is in no factor." if bare else "The model is empty."
        )

    state_names, cardinalities = tables_forms.list_states(variables, names)
    if (entry := tables_forms.first_invalid(values)) >= 0:
        factor = factors[int(np.searchsorted(table_offsets, entry, side="right")) - 1]
        raise ValueError(
            f"The factor over {factor.variables} holds {values[entry]}; "
            "potentials must be finite and non-negative."
        )
    # Rounding errors go, so that summing out a variable with no observed descendant leaves 1.
    if conditional and (
        fault := tables_forms.normalise_columns(
            values, table_offsets, cardinalities, _CPD_TOLERANCE
        )
    ):
        position, total = fault
        raise ValueError(
            f"A column of the CPD of {variables[position]!r} sums to {total:g}, not 1."
        )
    tables_forms.take_logs(values)
    domain = Domain(tuple(variables), cardinalities, state_names, positions=positions)
    return FactorTables(domain, scopes, scope_offsets, values, table_offsets, conditional)


def _real_names(factors: list[DiscreteFactor], conditional: bool) -> dict[Variable, list[State]]:
    """Return the states of each variable that some factor names; its own CPD has the first say."""
    mentions = [(factor, variable) for factor in factors for variable in factor.variables]
    own = [(cpd, cpd.variable) for cpd in factors] if conditional else []
    names: dict[Variable, list[State]] = {}
    for factor, variable in own + mentions:
        if has_names(factor, variable):
            given = factor.state_names[variable]
            known = names.setdefault(variable, given)
            if is_numbered(known) and len(given) == len(known) and set(known).isdisjoint(given):
                names[variable] = given  # words replace numbers
    # TabularCPD.copy() turns the numbers of a CPD without names into names.
    for cpd, _ in own:
        if all(has_names(cpd, v) and is_numbered(cpd.state_names[v]) for v in cpd.variables):
            for variable in cpd.variables[1:]:
                check_one_reading(variable, names[variable])
    return names


def _aligned_values(
    factors: list[DiscreteFactor],
    conditional: bool,
    real_names: dict[Variable, list[State]],
    factor: DiscreteFactor,
    names: dict[Variable, list[State]],
) -> FloatArray:
    """Return the factor's table with its states in the order of `names`, which learns new ones.

    `real_names` is filled when two of the `factors` first disagree, which in most models is never.
    """
    values = factor.values
    if type(values) is not np.ndarray:
        values = np.asarray(to_numpy(values))
    if values.ndim != len(factor.variables):
        raise ValueError(f"The factor over {factor.variables} has values of shape {values.shape}.")
    for axis, (variable, size) in enumerate(zip(factor.variables, values.shape, strict=True)):
        given = factor.state_names.get(variable) or list(range(size))
        if len(given) != size or size == 0:
            raise ValueError(
                f"The factor over {factor.variables} has {size} values for {variable!r}, "
                f"but the state names {given}."
            )
        known = names.get(variable)
        if known is None:
            names[variable] = given
        elif given != known:
            if not real_names:
                real_names.update(_real_names(factors, conditional))
            if len(real := real_names.get(variable, known)) == len(known):
                names[variable] = known = real
            values = values.take(factor_order(factor, variable, known), axis=axis)
    return values
