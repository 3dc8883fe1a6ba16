"""Writing the model files of the UAI inference competitions."""

from collections.abc import Iterator

import numpy as np
from pgmpy.models import DiscreteBayesianNetwork
from pgmpy.utils.compat_fns import to_numpy

from pgm_ext._utils.convergence import warn
from pgm_ext._utils.types import FloatArray, Variable
from pgm_ext.errors import ApproximationWarning
from pgm_ext.networks.domain import factor_order
from pgm_ext.networks.forms import as_form
from pgm_ext.networks.lazy import ArrayNetwork
from pgm_ext.networks.tables import FactorTables
from pgm_ext.readwrite.text import write_lines
from pgm_ext.readwrite.tokens import PathLike, variable_name

_LARGEST_LOG = 708.0  # whose exponential, and that of its negative, are normal floats


def write_uai(model: object, path: PathLike) -> list[Variable]:
    """Write any model that an engine takes, so that `read_uai` gives back the same numbers.

    A Bayesian network becomes a ``BAYES`` file, and anything else a ``MARKOV`` file. The file is
    replaced whole or not at all, and compressed if it ends in ``.gz`` or ``.xz``.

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
    tables = form.to_tables() if isinstance(form, ArrayNetwork) else form
    variables = list(tables.domain.variables)
    numbered = [variable_name(variable) for variable in range(len(variables))]
    if set(variables) == set(numbered):
        # They keep their numbers, in whatever order they were added.
        variables = list(numbered)
    lines = _lines(tables, _values(model, tables), [tables.domain.index(v) for v in variables])
    write_lines(path, lines)
    return variables


def _values(model: object, tables: FactorTables) -> FloatArray:
    """Return the tables' entries: a pgmpy model's own, as exp(log(x)) need not be x."""
    if isinstance(model, ArrayNetwork):
        return _exponentiate(tables)
    factors = getattr(model, "factors", ())
    if isinstance(model, DiscreteBayesianNetwork):
        cpds = {cpd.variable: cpd for cpd in model.cpds}
        factors = [cpds[node] for node in model]
    if len(factors) != tables.n_factors:
        return _exponentiate(tables)
    aligned = []
    for factor in factors:
        values = np.asarray(to_numpy(factor.values))
        for axis, variable in enumerate(factor.variables):
            given = factor.state_names.get(variable) or range(values.shape[axis])
            known = tables.domain.states(tables.domain.index(variable))
            if tuple(given) != known:
                values = values.take(factor_order(factor, variable, known), axis=axis)
        aligned.append(values)
    return np.concatenate(aligned, axis=None, dtype=float)


def _exponentiate(tables: FactorTables) -> FloatArray:
    logs = tables.log_values
    if abs(logs).max(where=np.isfinite(logs), initial=0) <= _LARGEST_LOG:
        return np.exp(logs)
    peaks = np.nan_to_num(np.maximum.reduceat(logs, tables.table_offsets[:-1]), neginf=0)
    warn(
        "Some potentials are beyond the range of a float, so each table was scaled to peak at 1. "
        f"Add {peaks.sum():.17g} to the file's log Z. Entries under 1e-323 of a peak are now zero.",
        ApproximationWarning,
    )
    return np.exp(logs - peaks.repeat(np.diff(tables.table_offsets)))


def _lines(tables: FactorTables, values: FloatArray, order: list[int]) -> Iterator[str]:
    """Yield the file's lines; `order` is the position in `tables` of each of its variables."""
    numbers = np.argsort(order)
    factors = order if tables.conditional else range(tables.n_factors)
    yield "BAYES" if tables.conditional else "MARKOV"
    yield str(len(order))
    yield " ".join(map(str, tables.domain.cardinalities[order].tolist()))
    yield str(tables.n_factors)
    for factor in factors:
        scope = numbers[tables.scope(factor)].tolist()
        scope = scope[1:] + scope[:1] if tables.conditional else scope
        yield " ".join(map(str, [len(scope), *scope]))
    for factor in factors:
        table = tables.table(factor, values)
        table = np.moveaxis(table, 0, -1) if tables.conditional else table
        yield f"\n{table.size}\n" + _decimals(table)


def _decimals(table: FloatArray) -> str:
    """Return the entries in the fewest digits that read back, and as pgmpy needs: no exponents."""
    words = map(repr, table.ravel().tolist())
    return " ".join(
        [np.format_float_positional(float(w), trim="0") if "e" in w else w for w in words]
    ).replace("-0.0", "0.0")
