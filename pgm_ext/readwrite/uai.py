"""The model and evidence files of the UAI inference competitions."""

import itertools
import math
import reprlib
from collections.abc import Iterator
from typing import Any, get_args

import networkx as nx
import numpy as np
from pgmpy.factors.discrete import DiscreteFactor, TabularCPD
from pgmpy.models import DiscreteBayesianNetwork, DiscreteMarkovNetwork
from pgmpy.utils.compat_fns import to_numpy

from pgm_ext._utils.checks import check_count, check_memory
from pgm_ext._utils.convergence import warn
from pgm_ext._utils.types import FloatArray, Variable
from pgm_ext.errors import ApproximationWarning
from pgm_ext.networks.domain import state_order
from pgm_ext.networks.forms import as_form
from pgm_ext.networks.lazy import ArrayNetwork
from pgm_ext.networks.tables import FactorTables
from pgm_ext.readwrite.text import read_text, write_lines
from pgm_ext.readwrite.tokens import PathLike, Tokens
from pgm_ext.readwrite.uai_dialects import Dialect, Factor, bayes_tables, markov_tables

_BYTES_PER_STATE = 200  # in the lists and dictionaries of a DiscreteFactor
_MOST_AXES = 64  # of a NumPy array
_LARGEST_LOG = 708.0


def read_uai(
    path: PathLike, *, dialect: Dialect | None = None
) -> DiscreteMarkovNetwork | DiscreteBayesianNetwork:
    """Read a ``MARKOV`` or ``BAYES`` file, in time linear in its size.

    Parameters
    ----------
    path
        The file, which is decompressed if it ends in ``.gz`` or ``.xz``.
    dialect
        The order of the tables' entries: "standard", or as "pgmpy" or "pyagrum" writes them. By
        default it is told from the file.

    Returns
    -------
    An ordinary pgmpy model, with variables ``var_0``, ``var_1``, ... and states 0, 1, ...

    Raises
    ------
    ValueError
        If the file is malformed, or could be in either of two dialects. The message names the line,
        and any factor by its index from 0.
    TooLargeError
        If it holds over 512 MiB of text.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "pair.uai")
    ...     _ = path.write_text("MARKOV  2  2 2  1  2 0 1  4  1 1e-05 1e-05 1")
    ...     read_uai(path).factors[0].variables
    ['var_0', 'var_1']
    """
    if dialect not in (None, *get_args(Dialect)):
        raise ValueError(f"dialect must be None or one of {get_args(Dialect)}, not {dialect!r}.")
    tokens = Tokens(path, read_text(path))
    [kind] = tokens.words(1, "its type, MARKOV or BAYES")
    if kind.upper() not in ("MARKOV", "BAYES"):
        raise tokens.error(f"expected MARKOV or BAYES, but found {reprlib.repr(kind)}")
    n_variables = tokens.integer("the number of variables", minimum=1)
    sizes = tokens.integers(n_variables, "the list of cardinalities", minimum=1)
    n_factors = tokens.integer("the number of factors")
    if 3 * n_factors > tokens.n_left:
        raise tokens.error(f"the file ends too soon to hold the {n_factors:,} factors declared")
    scopes = [_read_scope(tokens, index, n_variables) for index in range(n_factors)]
    factors = [_read_table(tokens, index, scope, sizes) for index, scope in enumerate(scopes)]
    tokens.finish(f"the last of the {n_factors:,} tables declared")
    check_memory(_BYTES_PER_STATE * sum(sizes), f"The {sum(sizes):,} states that {path} declares")
    if kind.upper() == "MARKOV":
        return _markov_network(markov_tables(tokens, factors, dialect), sizes)
    own = _own_factors(tokens, factors, n_variables)
    factors = bayes_tables(tokens, factors, dialect)
    return _bayesian_network([factors[index] for index in own], tokens)


def _read_scope(tokens: Tokens, index: int, n_variables: int) -> list[int]:
    what = f"the scope of factor {index}"
    [arity] = tokens.integers(1, f"the size of {what}", below=_MOST_AXES + 1)
    scope = tokens.integers(arity, what, below=n_variables)
    if len(set(scope)) < arity:
        raise tokens.error(f"{what}, {scope}, repeats a variable")
    return scope


def _read_table(tokens: Tokens, index: int, scope: list[int], sizes: list[int]) -> Factor:
    what, position = f"the table of factor {index}", tokens.position
    shape = [sizes[variable] for variable in scope]
    n_entries = tokens.integer(f"the size of {what}")
    if n_entries != math.prod(shape):
        raise tokens.error(f"{what} declares {n_entries:,} entries, but its shape is {shape}")
    return Factor(scope, tokens.weights(n_entries, what).reshape(shape), position)


def _name(variable: int) -> str:
    return f"var_{variable}"


def _markov_network(factors: list[Factor], sizes: list[int]) -> DiscreteMarkovNetwork:
    # pgmpy has no place for a constant, nor for a variable that is in no factor.
    factors = [f if f.scope else Factor([0], np.full(sizes[0], f.table)) for f in factors]
    covered = {variable for factor in factors for variable in factor.scope}
    factors += [Factor([v], np.ones(size)) for v, size in enumerate(sizes) if v not in covered]

    names = [_name(variable) for variable in range(len(sizes))]
    model = DiscreteMarkovNetwork(latents=[])
    # pgmpy's add_factors takes time proportional to the whole network for each factor.
    model.factors = [
        DiscreteFactor([names[variable] for variable in scope], table.shape, table)
        for scope, table, _ in factors
    ]
    pairs = (pair for f in model.factors for pair in itertools.combinations(f.variables, 2))
    nx.Graph.add_nodes_from(model, names)
    nx.Graph.add_edges_from(model, pairs, weight=None)
    return model


def _own_factors(tokens: Tokens, factors: list[Factor], n_variables: int) -> list[int]:
    """Return the index of each variable's conditional table, in whose scope it comes last."""
    own: dict[int, int] = {}
    for index, (scope, _, position) in enumerate(factors):
        if not scope:
            raise tokens.error(f"factor {index} of a BAYES file has no variable", position)
        if (first := own.setdefault(scope[-1], index)) != index:
            message = f"factors {first} and {index} are both the CPD of variable {scope[-1]}"
            raise tokens.error(message, position)
    if missing := set(range(n_variables)) - own.keys():
        raise tokens.error(f"no factor is the CPD of variable {min(missing)}")
    return [own[variable] for variable in range(n_variables)]


def _bayesian_network(factors: list[Factor], tokens: Tokens) -> DiscreteBayesianNetwork:
    names = [_name(variable) for variable in range(len(factors))]
    model = DiscreteBayesianNetwork()
    # pgmpy's add_edge and add_cpds each take time proportional to the whole network.
    arcs = ((names[parent], names[f.scope[-1]]) for f in factors for parent in f.scope[:-1])
    nx.DiGraph.add_nodes_from(model, names)
    nx.DiGraph.add_edges_from(model, arcs, weight=None)
    if not nx.is_directed_acyclic_graph(model):
        components = nx.strongly_connected_components(model)
        culprit = min(next(members for members in components if len(members) > 1))
        raise tokens.error(f"{culprit} is its own ancestor", factors[names.index(culprit)].position)
    for name, (scope, table, _) in zip(names, factors, strict=True):
        *parent_sizes, size = table.shape
        parents = [names[parent] for parent in scope[:-1]]
        model.cpds.append(TabularCPD(name, size, table.reshape(-1, size).T, parents, parent_sizes))
    return model


def read_uai_evidence(path: PathLike, *, sample: int | None = None) -> dict[str, int]:
    """Read an evidence file as a dictionary from ``var_0``, ``var_1``, ... to states.

    The file holds a count and that many (variable, state) pairs; or, in the older layout, a number
    of samples and then such a list for each.

    Parameters
    ----------
    path
        The file, which is decompressed if it ends in ``.gz`` or ``.xz``.
    sample
        Which sample to read from a file in the older layout, from 0. It is needed only if there
        are several.
    """
    tokens = Tokens(path, read_text(path))
    count = tokens.integer("the number of observations")
    if sample is None and tokens.n_left == 2 * count:
        if _has_a_sample_per_line(tokens, count):
            raise tokens.error(
                f"this could be {count} observations or {count} samples; put the numbers on one "
                "line for the first, or pass sample= for the second",
                0,
            )
        return _read_observations(tokens, count)
    if sample is None and count != 1 and not _sample_lengths(tokens, count):
        raise tokens.error(
            f"{count:,} observations take {2 * count:,} numbers, not {tokens.n_left:,}"
        )
    if sample is None and count > 1:
        raise tokens.error(f"the file holds {count} samples; choose one with sample=")
    chosen = 0 if sample is None else check_count(sample, "sample", minimum=0)
    if chosen >= count:
        raise tokens.error(f"there is no sample {chosen} among the {count} declared")
    samples = [
        _read_observations(tokens, tokens.integer(f"the size of sample {index}"))
        for index in range(count)
    ]
    tokens.finish("the last observation declared")
    return samples[chosen]


def _sample_lengths(tokens: Tokens, n_samples: int) -> list[int]:
    """Return the number of words in each sample, or nothing if the rest is not such samples."""
    start, lengths = tokens.position, []
    numbers = tokens.integers(tokens.n_left, "the evidence")
    tokens.position, at = start, 0
    while at < len(numbers):
        lengths.append(1 + 2 * numbers[at])
        at += lengths[-1]
    return lengths if at == len(numbers) and len(lengths) == n_samples else []


def _has_a_sample_per_line(tokens: Tokens, n_samples: int) -> bool:
    lines = [length for length in tokens.line_lengths() if length]
    return n_samples > 0 and lines == [1, *_sample_lengths(tokens, n_samples)]


def _read_observations(tokens: Tokens, count: int) -> dict[str, int]:
    numbers = tokens.integers(2 * count, "the observations")
    evidence: dict[str, int] = {}
    for variable, state in zip(numbers[::2], numbers[1::2], strict=True):
        if (first := evidence.setdefault(_name(variable), state)) != state:
            raise tokens.error(f"variable {variable} is observed as both {first} and {state}")
    return evidence


def write_uai(model: Any, path: PathLike) -> list[Variable]:
    """Write any model that an engine takes, so that `read_uai` gives back the same numbers.

    A Bayesian network becomes a ``BAYES`` file, and anything else a ``MARKOV`` file. The file is
    replaced whole or not at all, and compressed if it ends in ``.gz`` or ``.xz``.

    Returns
    -------
    The model's variables in the file's order, since the format keeps no names.
    """
    form = as_form(model)
    tables = form.to_tables() if isinstance(form, ArrayNetwork) else form
    variables = list(tables.domain.variables)
    numbered = [_name(variable) for variable in range(len(variables))]
    if set(variables) == set(numbered):
        # They keep their numbers, in whatever order they were added.
        variables = list(numbered)
    lines = _lines(tables, _values(model, tables), [tables.domain.index(v) for v in variables])
    write_lines(path, lines)
    return variables


def _values(model: Any, tables: FactorTables) -> FloatArray:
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
                values = values.take(state_order(variable, given, known), axis=axis)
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
