"""Writing the model files of the UAI inference competitions."""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
from pgmpy.models import DiscreteBayesianNetwork

from pgm_ext._utils.internals import to_numpy
from pgm_ext._utils.types import FloatArray, IntArray, Variable
from pgm_ext.factors import CardinalityFactor
from pgm_ext.networks.domain import Domain, factor_order
from pgm_ext.networks.forms import as_form
from pgm_ext.networks.lazy import ArrayNetwork
from pgm_ext.networks.tables import FactorTables
from pgm_ext.readwrite.text import write_lines
from pgm_ext.readwrite.tokens import PathLike, variable_name

_LARGEST_LOG = 708.0  # whose exponential, and that of its negative, are normal floats
_FACTOR_BYTES = 1000  # of a factor's arrays, and of a few of its entries as text

_Factor: TypeAlias = tuple[IntArray, FloatArray]


def write_uai(model: object, path: PathLike) -> list[Variable]:
    """Write any model that an engine takes, so that `read_uai` gives back the same numbers.

    A Bayesian network becomes a ``BAYES`` file, and anything else a ``MARKOV`` file. The file is
    replaced whole or not at all, and compressed if it ends in ``.gz`` or ``.xz``. A table whose
    potentials are beyond the range of a float is written as several factors with that product.
    The format has only tables, so a `CardinalityFactor` is written in full, if that can be held.

    Parameters
    ----------
    model
        A pgmpy model, or the `given` of one of this package's.
    path
        The file.

    Returns
    -------
    The model's variables in the file's order, since the format keeps no names.
    """
    form = as_form(model)
    tables = form if isinstance(form, FactorTables) else form.to_tables()
    variables = list(tables.domain.variables)
    numbered = [variable_name(variable) for variable in range(len(variables))]
    if set(variables) == set(numbered):
        # They keep their numbers, in whatever order they were added.
        variables = list(numbered)
    factors, order = _factors(model, tables), [tables.domain.index(v) for v in variables]
    bayes = tables.conditional and len(factors) == tables.n_factors
    write_lines(path, _lines(tables.domain, factors, order, bayes))
    return variables


def _factors(model: object, tables: FactorTables) -> list[_Factor]:
    """Return the scopes and values: a pgmpy model's own, as exp(log(x)) need not be x."""
    factors = () if isinstance(model, ArrayNetwork) else getattr(model, "factors", ())
    if isinstance(model, DiscreteBayesianNetwork):
        cpds = {cpd.variable: cpd for cpd in model.cpds}
        factors = [cpds[node] for node in model]
    if len(factors) != tables.n_factors or any(isinstance(f, CardinalityFactor) for f in factors):
        return list(tables.potentials(_LARGEST_LOG, _FACTOR_BYTES))
    aligned = []
    for number, factor in enumerate(factors):
        values = np.asarray(to_numpy(factor.values))
        for axis, variable in enumerate(factor.variables):
            given = factor.state_names.get(variable) or range(values.shape[axis])
            known = tables.domain.states(tables.domain.index(variable))
            if tuple(given) != known:
                values = values.take(factor_order(factor, variable, known), axis=axis)
        aligned.append((tables.scope(number), np.asarray(values, dtype=float)))
    return aligned


def _lines(domain: Domain, factors: list[_Factor], order: list[int], bayes: bool) -> Iterator[str]:
    """Yield the file's lines; `order` is the position in `domain` of each of its variables."""
    numbers = np.argsort(order)
    if bayes:  # a CPD for each variable in turn, with the child last
        cpds = (factors[position] for position in order)
        factors = [(np.roll(scope, -1), np.moveaxis(table, 0, -1)) for scope, table in cpds]
    yield "BAYES" if bayes else "MARKOV"
    yield str(len(order))
    yield " ".join(map(str, domain.cardinalities[order].tolist()))
    yield str(len(factors))
    for scope, _ in factors:
        yield " ".join(map(str, [len(scope), *numbers[scope].tolist()]))
    for _, table in factors:
        yield f"\n{table.size}\n" + _decimals(table)


def _decimals(table: FloatArray) -> str:
    """Return the entries in the fewest digits that read back, and as pgmpy needs: no exponents."""
    words = map(repr, table.ravel().tolist())
    return " ".join(
        [np.format_float_positional(float(w), trim="0") if "e" in w else w for w in words]
    ).replace("-0.0", "0.0")
