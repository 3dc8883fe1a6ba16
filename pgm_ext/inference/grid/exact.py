"""Exact inference on a grid, through its factor tables."""

from dataclasses import replace
from typing import Any

from pgm_ext._utils.checks import check_memory
from pgm_ext.inference.engines.exact import ExactInference
from pgm_ext.inference.solver import Solver
from pgm_ext.networks.grid import Grid

# Up to this size the tables are quick to build, in case the evidence makes a wide grid tractable.
_FEW_ENTRIES = 2**22


@ExactInference.solves(Grid)
def refuse_by_shape(grid: Grid, engine: ExactInference) -> Solver[Any, Any]:
    """Use the factor tables, unless they are large and a cut across the grid could not fit."""
    if grid.n_entries > _FEW_ENTRIES:
        height, width, n_states = grid.unary.shape
        check_memory(
            8 * n_states ** min(height, width),
            f"Exact inference on a {height}×{width} grid of {n_states} states",
            engine.memory_limit,
            "AutoInference is exact if the evidence cuts it up, and else approximates.",
        )
    return replace(engine, model=grid.to_tables()).solver
