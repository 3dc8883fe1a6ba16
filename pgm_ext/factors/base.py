"""What this package's factors share: pgmpy's way with state names, and its operations."""

from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any

from pgmpy.factors.discrete import DiscreteFactor

from pgm_ext._utils.internals import leave_unnamed
from pgm_ext._utils.types import FloatArray, State, Variable

LARGEST_LOG = 700.0
"""The largest magnitude of a log whose exponential a double holds in full precision."""


def named_factor(
    variables: Sequence[Variable], values: FloatArray, names: Mapping[Variable, Sequence[State]]
) -> DiscreteFactor:
    """Return a factor with `names` for some of its variables; the others go by position."""
    sizes = zip(variables, values.shape, strict=True)
    states = {v: list(names.get(v, range(size))) for v, size in sizes}
    factor = DiscreteFactor(variables, values.shape, values, states)
    leave_unnamed(factor, [v for v in variables if v not in names])
    return factor


def _on_table(operation: Callable[..., Any], inplace_at: int) -> Callable[..., Any]:
    """Wrap an operation after which the description would no longer fit the table."""

    @wraps(operation, assigned=("__name__",))
    def method(self: "DescribedFactor", *args: Any, **kwargs: Any) -> Any:
        """Do as `DiscreteFactor` does. The result is a plain factor, even in place."""
        inplace = args[inplace_at] if len(args) > inplace_at >= 0 else kwargs.get("inplace", True)
        table = self.to_factor()
        result = operation(table, *args, **kwargs)
        if inplace:
            self._become(table)
        return result

    return method


class DescribedFactor(DiscreteFactor):
    """A factor whose table follows from a description, which pgmpy's operations do not keep."""

    def to_factor(self) -> DiscreteFactor:
        """Return the table as a plain factor, which pgmpy can multiply with any other."""
        table = super().copy()
        table.__class__ = DiscreteFactor
        return table

    def _become(self, table: DiscreteFactor) -> None:
        self.__class__, self.__dict__ = DiscreteFactor, vars(table)

    marginalize = _on_table(DiscreteFactor.marginalize, 1)
    maximize = _on_table(DiscreteFactor.maximize, 1)
    normalize = _on_table(DiscreteFactor.normalize, 0)
    reduce = _on_table(DiscreteFactor.reduce, 1)
    sum = _on_table(DiscreteFactor.sum, 1)
    product = _on_table(DiscreteFactor.product, 1)
    divide = _on_table(DiscreteFactor.divide, 1)
    set_value = _on_table(DiscreteFactor.set_value, -1)
