"""The orders in which pgmpy and pyAgrum write a UAI table's entries, and how to tell their files.

=================  ==========================================================================
standard           the scope's last variable changes fastest
pgmpy, BAYES       the scope's first variable changes fastest (its MARKOV files are standard)
pyAgrum, BAYES     the child changes fastest, then the first parent, then the second
pyAgrum, MARKOV    a comment after the table's size lists its variables, fastest first
=================  ==========================================================================

The sources are pgmpy's ``UAIWriter``, and aGrUM's ``UAIBNWriter`` and ``UAIMRFWriter``.
"""

import re
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from pgm_ext._utils.convergence import warn
from pgm_ext._utils.types import FloatArray
from pgm_ext.readwrite.tokens import Tokens

Dialect: TypeAlias = Literal["standard", "pgmpy", "pyagrum"]

_SUM_TOLERANCE = 0.01  # pgmpy's own
_PYAGRUM_MARKOV = re.compile(r"#\s*nbr\s+(Nodes|Factors)\b")
_PYAGRUM_AXES = re.compile(r"#\s*\{([0-9]{1,18}(?:,\s*[0-9]{1,18})*)\}")
_PYAGRUM_SCOPE = re.compile(r"[0-9 ]*[0-9] {3}# .*")
_PYAGRUM_ROW = re.compile(r" {2}\S")
_NAMED_SCOPE = re.compile(r"[^#]+#\s*\w+\s*")
_HEADER_LINES = 4


class Factor(NamedTuple):
    """A factor as the file has it, with the position of its table's first word."""

    scope: list[int]
    table: FloatArray
    position: int = 0


def markov_tables(tokens: Tokens, factors: list[Factor], dialect: Dialect | None) -> list[Factor]:
    """Rearrange a MARKOV file's tables, taken as standard, to what their writer meant."""
    if dialect is None and _PYAGRUM_MARKOV.search(tokens.text):
        dialect = "pyagrum"
    if dialect != "pyagrum":
        return factors
    lines, result = tokens.text.split("\n"), []
    for factor, line in zip(factors, tokens.lines_of([f.position for f in factors]), strict=True):
        comment = _PYAGRUM_AXES.search(lines[line])
        fastest_first = list(map(int, comment[1].split(","))) if comment else factor.scope[:1]
        if sorted(fastest_first) != sorted(factor.scope):
            raise tokens.error(
                "pyAgrum lists a table's variables in a comment such as '# {0, 1}', and this one "
                "has no such list of its scope; if the last variable of each scope changes "
                'fastest, pass dialect="standard"',
                factor.position,
            )
        result.append(_stored_as(factor, fastest_first))
    return result


def bayes_tables(tokens: Tokens, factors: list[Factor], dialect: Dialect | None) -> list[Factor]:
    """Rearrange a BAYES file's tables likewise, and check that they sum to 1."""
    factors = _in_dialect(factors, dialect or _bayes_dialect(tokens, factors))
    for index, factor in enumerate(factors):
        if not _is_conditional(factor):
            raise tokens.error(
                f"the table of factor {index} does not sum to 1 over its last variable; to read "
                "unnormalised tables, change BAYES to MARKOV",
                factor.position,
            )
    return factors


def _bayes_dialect(tokens: Tokens, factors: list[Factor]) -> Dialect:
    lines = [line.rstrip() for line in tokens.text.strip().split("\n")]
    scopes = [line for line in lines if "#" in line and not line.lstrip().startswith("#")]
    if len(scopes) == len(factors) and (rows := _rows(lines, factors)):
        if all(map(_PYAGRUM_SCOPE.fullmatch, scopes)) and all(map(_PYAGRUM_ROW.match, rows)):
            return "pyagrum"
        if all(map(_NAMED_SCOPE.fullmatch, scopes)) and _first_to_differ(factors, "pyagrum"):
            warn(
                f"{tokens.name} resembles a file of pyAgrum's, in which the first parent changes "
                "faster than the last, but is spaced otherwise and is read as standard. Pass "
                'dialect="pyagrum" or dialect="standard" to say which it is.',
                UserWarning,
            )
    if not all(_is_conditional(_stored_as(factor, factor.scope)) for factor in factors):
        return "standard"
    if not all(map(_is_conditional, factors)):
        return "pgmpy"
    if _is_spaced_as_by_pgmpy(lines, factors) and (factor := _first_to_differ(factors, "pgmpy")):
        raise tokens.error(
            "the file looks like one of pgmpy's, in which a scope's first variable changes "
            "fastest, but its tables also sum to 1 in the standard order, in which the last does; "
            'pass dialect="pgmpy" or dialect="standard"',
            factor.position,
        )
    return "standard"


def _rows(lines: list[str], factors: list[Factor]) -> list[str]:
    """Return the tables' rows if each has a line to itself, as pyAgrum writes them."""
    lengths: list[int] = []
    for _, table, _ in factors:
        lengths += [0] + [table.shape[-1]] * (table.size // table.shape[-1])  # 0: the size's line
    filled = [line for line in lines if line.partition("#")[0].strip()]
    body = filled[_HEADER_LINES + len(factors) :]
    if [len(line.split()) for line in body] != [length or 1 for length in lengths]:
        return []
    return [line for line, length in zip(body, lengths, strict=True) if length]


def _is_spaced_as_by_pgmpy(lines: list[str], factors: list[Factor]) -> bool:
    """Tell whether the file has pgmpy's sorted cardinalities, one blank line, and Python floats."""
    blank = _HEADER_LINES + len(factors)
    if len(lines) != blank + 1 + 2 * len(factors) or lines[blank]:
        return False
    sizes = lines[2].split()
    entries = [word for line in lines[blank + 2 :: 2] for word in line.split()]
    return sizes == sorted(sizes) and all("." in word or "e" in word for word in entries)


def _first_to_differ(factors: list[Factor], dialect: Dialect) -> Factor | None:
    pairs = zip(factors, _in_dialect(factors, dialect), strict=True)
    return next((a for a, b in pairs if not np.allclose(a.table, b.table, 1e-12, 0)), None)


def _in_dialect(factors: list[Factor], dialect: Dialect) -> list[Factor]:
    if dialect == "pgmpy":
        return [_stored_as(factor, factor.scope) for factor in factors]
    if dialect == "pyagrum":
        return [_stored_as(factor, factor.scope[-1:] + factor.scope[:-1]) for factor in factors]
    return factors


def _stored_as(factor: Factor, fastest_first: list[int]) -> Factor:
    """Return the factor whose entries the file gives with its variables changing in this order."""
    axes = [factor.scope.index(variable) for variable in reversed(fastest_first)]
    stored = factor.table.reshape([factor.table.shape[axis] for axis in axes])
    return factor._replace(table=stored.transpose(np.argsort(axes)))


def _is_conditional(factor: Factor) -> bool:
    sums = np.minimum(factor.table, 2).sum(axis=-1)  # capped, so that they cannot overflow
    return bool(abs(sums - 1).max() <= _SUM_TOLERANCE + 1e-5)
