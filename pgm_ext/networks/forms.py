"""From a model to the array form that engines run on."""

import math
from functools import singledispatch
from typing import Any, TypeAlias

import numpy as np
from pgmpy.factors.discrete import DiscreteFactor
from pgmpy.models import ClusterGraph, DiscreteBayesianNetwork, DiscreteMarkovNetwork, FactorGraph
from pgmpy.utils.compat_fns import to_numpy

from pgm_ext._utils.numerics import offsets_of, safe_log
from pgm_ext._utils.types import FloatArray, State, Variable
from pgm_ext.networks.domain import Domain, state_order
from pgm_ext.networks.lazy import ArrayNetwork
from pgm_ext.networks.tables import FactorTables

Form: TypeAlias = FactorTables | ArrayNetwork

_CPD_TOLERANCE = 0.01  # pgmpy's own


@singledispatch
def as_form(model: Any) -> Form:
    """Validate `model` and return its array form. A model class registers its own way there."""
    raise TypeError(
        "An engine needs a discrete Bayesian network, Markov network, factor graph or junction "
        f"tree, or the network that a model's given() returns; got {type(model).__name__}."
    )


@as_form.register
def _(model: FactorTables | ArrayNetwork) -> Form:
    return model


@as_form.register
def _(model: DiscreteMarkovNetwork) -> Form:
    return _compile(list(model), model.factors)


@as_form.register
def _(model: FactorGraph) -> Form:
    return _compile([n for n in model if not isinstance(n, DiscreteFactor)], model.factors)


@as_form.register
def _(model: ClusterGraph) -> Form:
    return _compile(list(dict.fromkeys(v for clique in model for v in clique)), model.factors)


@as_form.register
def _(model: DiscreteBayesianNetwork) -> Form:
    cpds = {cpd.variable: cpd for cpd in model.cpds}
    for node, parents in model._pred.items():
        if node not in cpds:
            raise ValueError(f"Variable {node!r} has no CPD.")
        if parents.keys() != set(cpds[node].variables[1:]):
            raise ValueError(
                f"Variable {node!r} has the parents {list(parents)}, "
                f"but its CPD is conditioned on {cpds[node].variables[1:]}."
            )
    return _compile(list(model), [cpds[node] for node in model], conditional=True)


def _compile(
    variables: list[Variable], factors: list[DiscreteFactor], conditional: bool = False
) -> FactorTables:
    positions = {variable: position for position, variable in enumerate(variables)}
    # A variable's own CPD decides the order of its states; elsewhere its first factor does.
    names: dict[Variable, list[State]] = (
        {cpd.variable: cpd.state_names.get(cpd.variable) for cpd in factors} if conditional else {}
    )
    scopes: list[int] = []
    tables = []
    for factor in factors:
        if not isinstance(factor, DiscreteFactor):
            raise TypeError(f"Engines need discrete factors; the model holds {factor!r}.")
        try:
            scopes += [positions[variable] for variable in factor.variables]
        except KeyError as error:
            raise ValueError(f"A factor is over {error.args[0]!r}, which is not a node.") from None
        tables.append(_aligned_values(factor, names))
    if len(names) < len(variables) or not variables:
        bare = [variable for variable in variables if variable not in names]
        raise ValueError(
            f"Variable {bare[0]!r} is in no factor." if bare else "The model is empty."
        )

    state_names = [tuple(names[variable]) for variable in variables]
    cardinalities = np.fromiter(map(len, state_names), np.intp, len(variables))
    values = np.concatenate(tables, axis=None, dtype=float)
    table_offsets = offsets_of([table.size for table in tables])
    if not (values.min() >= 0 and values.max() < math.inf):
        entry = np.argmin((values >= 0) & (values < math.inf))
        factor = factors[int(np.searchsorted(table_offsets, entry, side="right")) - 1]
        raise ValueError(
            f"The factor over {factor.variables} holds {values[entry]}; "
            "potentials must be finite and non-negative."
        )
    form = FactorTables(
        Domain(tuple(variables), cardinalities, state_names),
        np.array(scopes, dtype=np.intp),
        offsets_of([table.ndim for table in tables]),
        safe_log(values),
        table_offsets,
        conditional,
    )
    if conditional:
        _check_columns(form, values)
    return form


def _aligned_values(factor: DiscreteFactor, names: dict[Variable, list[State]]) -> FloatArray:
    """Return the factor's table with its states in the order of `names`, which learns new ones."""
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
            values = values.take(state_order(variable, given, known), axis=axis)
            if known[0] not in given and list(known) == list(range(size)):
                names[variable] = given  # real names replace the default ones
    return values


def _check_columns(form: FactorTables, values: FloatArray) -> None:
    """Refuse a CPD with a column that does not sum to 1."""
    sizes = np.diff(form.table_offsets)
    n_columns = sizes // form.domain.cardinalities
    first_columns = offsets_of(n_columns)
    owner = np.repeat(np.arange(form.n_factors), sizes)
    within = np.arange(len(values)) - form.table_offsets[owner]
    sums = np.bincount(first_columns[owner] + within % n_columns[owner], values)
    worst = abs(sums - 1).argmax()
    if abs(sums[worst] - 1) > _CPD_TOLERANCE + 1e-5:
        variable = form.domain.variables[int(np.searchsorted(first_columns, worst, "right")) - 1]
        raise ValueError(f"A column of the CPD of {variable!r} sums to {sums[worst]:g}, not 1.")
