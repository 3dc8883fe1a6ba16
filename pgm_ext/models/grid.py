"""Markov random fields over the pixels of an image."""

from typing import TypeAlias, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from pgm_ext._utils.checks import as_floats, check_entries, read_only
from pgm_ext._utils.images import could_be_colours
from pgm_ext._utils.types import FloatArray
from pgm_ext.networks.grid import EdgeArrays, Grid

_Pair: TypeAlias = tuple[ArrayLike, ArrayLike]


class GridMRF(Grid):
    """A Markov random field on an H×W grid of pixels, each with K states and four neighbours.

    log P(x) = Σ unary[i, x_i] + Σ pairwise_ij[x_i, x_j] - log Z. It is a read-only pgmpy Markov
    network over the variables ``(row, column)``, whose nodes and factors are built only if pgmpy
    asks for them. Construction copies the arrays, and takes time linear in their size.

    Parameters
    ----------
    unary
        (H, W, K) log-potentials. Here and in `pairwise`, -inf forbids a state.
    pairwise
        Log-potentials between neighbours: a Potts strength, added where they are equal; one (K, K)
        table; or the pair ``(horizontal, vertical)`` of shapes (H, W-1, K, K) and (H-1, W, K, K).
        Tables are indexed [left, right] and [upper, lower].
    edge_weights
        The pair ``(horizontal, vertical)`` of shapes (H, W-1) and (H-1, W), by which a strength or
        a shared table is multiplied on each edge. Either may be one number. Zero cuts an edge.

    Examples
    --------
    >>> import numpy as np
    >>> from pgm_ext.inference import LoopyBeliefPropagation
    >>> noisy = np.array([[0, 0, 0, 1, 1], [0, 1, 0, 1, 1], [0, 0, 0, 1, 1]])
    >>> model = GridMRF(np.log([[0.8, 0.2], [0.2, 0.8]])[noisy], 1.0)
    >>> LoopyBeliefPropagation(model).decode()
    array([[0, 0, 0, 1, 1],
           [0, 0, 0, 1, 1],
           [0, 0, 0, 1, 1]])
    """

    def __init__(
        self,
        unary: ArrayLike,
        pairwise: ArrayLike | tuple[ArrayLike, ArrayLike],
        *,
        edge_weights: tuple[ArrayLike, ArrayLike] | None = None,
    ) -> None:
        logs = read_only(as_floats(unary, "unary", log_zero=True))
        if logs.ndim != 3:
            raise ValueError(
                f"unary must have shape (H, W, K), with a log weight for each state of each pixel, "
                f"not {logs.shape}."
            )
        if not logs.size:
            raise ValueError(f"unary needs a pixel and a state, but has shape {logs.shape}.")
        height, width, n_states = logs.shape
        if isinstance(unary, np.ndarray) and unary.dtype.kind == "u" and could_be_colours(unary):
            raise ValueError(
                f"unary holds {unary.dtype} up to {unary.max()}, which could be a picture's "
                "colours or log-potentials. Pass log-potentials as floats."
            )
        shapes = {"horizontal": (height, width - 1), "vertical": (height - 1, width)}
        tables = _checked_tables(pairwise, shapes, n_states)
        weights = None if edge_weights is None else _checked_weights(edge_weights, shapes, tables)
        super().__init__(logs, tables, weights)

    def __setstate__(self, state: dict[str, object]) -> None:
        """Lock the arrays of a copy too, as an edit would not reach what is built from them."""
        self.__dict__.update(state)
        for part in (self.unary, self.pairwise, self.edge_weights or ()):
            for array in part if isinstance(part, tuple) else [part]:
                read_only(array)

    def __repr__(self) -> str:
        return "<GridMRF of {}×{} pixels with {} states>".format(*self.unary.shape)

    __str__ = __repr__


def _checked_tables(
    pairwise: ArrayLike | _Pair, shapes: dict[str, tuple[int, int]], n_states: int
) -> FloatArray | EdgeArrays:
    table = (n_states, n_states)
    if _is_pair(pairwise) and any(_depth(part) > 1 for part in pairwise):
        horizontal, vertical = (
            read_only(as_floats(part, f"The {name} tables", shapes[name] + table, log_zero=True))
            for name, part in zip(shapes, pairwise, strict=True)
        )
        return horizontal, vertical
    shared = read_only(as_floats(pairwise, "pairwise", log_zero=True))
    if shared.shape not in ((), table):
        raise ValueError(
            f"pairwise must be a number, a table of shape {table}, or a pair of arrays of shapes "
            f"{shapes['horizontal'] + table} and {shapes['vertical'] + table}; "
            f"it has shape {shared.shape}."
        )
    return shared


def _checked_weights(
    weights: _Pair, shapes: dict[str, tuple[int, int]], table: FloatArray | EdgeArrays
) -> EdgeArrays:
    if isinstance(table, tuple):
        raise ValueError("edge_weights scale a Potts strength or one table, not a table per edge.")
    if not _is_pair(weights):
        raise ValueError(
            "edge_weights must be a pair (horizontal, vertical) of shapes "
            f"{shapes['horizontal']} and {shapes['vertical']}."
        )
    largest = float(np.abs(table).max(where=np.isfinite(table), initial=1))
    checked = []
    for (axis, shape), part in zip(shapes.items(), weights, strict=True):
        name = f"The {axis} edge_weights"
        values = as_floats(part if _depth(part) else np.full(shape, part), name, shape)
        fits = abs(values) <= np.finfo(float).max / largest
        check_entries(values, fits, name, "small enough to multiply pairwise by")
        if np.isneginf(table).any():
            check_entries(values, values >= 0, name, "non-negative where pairwise holds -inf")
        checked.append(read_only(values))
    return checked[0], checked[1]


def _is_pair(value: object) -> TypeGuard[_Pair]:
    return isinstance(value, tuple | list) and len(value) == 2


def _depth(value: ArrayLike) -> int:
    """Return the number of axes, even of a ragged list."""
    if isinstance(value, tuple | list):
        return 1 + (_depth(value[0]) if value else 0)
    return np.ndim(value)
