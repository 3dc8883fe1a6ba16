"""Reading the model files of the UAI inference competitions."""

import itertools
import math
import reprlib
from typing import get_args

import networkx as nx
import numpy as np
from pgmpy.factors.discrete import TabularCPD
from pgmpy.models import DiscreteBayesianNetwork, DiscreteMarkovNetwork

from pgm_ext._utils.checks import check_memory
from pgm_ext._utils.internals import unnamed_factors
from pgm_ext.readwrite.text import read_text
from pgm_ext.readwrite.tokens import PathLike, Tokens, variable_name
from pgm_ext.readwrite.uai.dialects import Dialect, Factor, bayes_tables, markov_tables

_BYTES_PER_STATE = 200  # in the lists and dictionaries of a DiscreteFactor
_MOST_AXES = 64  # of a NumPy array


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
    kind = tokens.word("its type, MARKOV or BAYES")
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
    arity = tokens.integer(f"the size of {what}", below=_MOST_AXES + 1)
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


def _markov_network(factors: list[Factor], sizes: list[int]) -> DiscreteMarkovNetwork:
    # pgmpy has no place for a constant, nor for a variable that is in no factor.
    factors = [f if f.scope else Factor([0], np.full(sizes[0], f.table)) for f in factors]
    covered = {variable for factor in factors for variable in factor.scope}
    factors += [Factor([v], np.ones(size)) for v, size in enumerate(sizes) if v not in covered]

    names = [variable_name(variable) for variable in range(len(sizes))]
    model = DiscreteMarkovNetwork(latents=[])
    # pgmpy's add_factors takes time proportional to the whole network for each factor.
    model.factors = unnamed_factors(
        dict(zip(names, sizes, strict=True)),
        (([names[variable] for variable in scope], table) for scope, table, _ in factors),
    )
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
    names = [variable_name(variable) for variable in range(len(factors))]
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
