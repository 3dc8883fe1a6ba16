"""What the shape of a grid decides: whether exact inference is worth trying."""

from dataclasses import replace
from typing import Any

from pgm_ext._utils.checks import check_memory
from pgm_ext.inference.delegate import DelegatingSolver, Plan
from pgm_ext.inference.engines.auto import AutoInference
from pgm_ext.inference.engines.exact import ExactInference
from pgm_ext.inference.engines.variational import LoopyBeliefPropagation
from pgm_ext.inference.solver import Solver
from pgm_ext.networks.grid import Grid

# Up to this size the tables are quick to build, in case the evidence makes a wide grid tractable.
_FEW_ENTRIES = 2**22


class ApproximateGrid(DelegatingSolver[Grid, AutoInference]):
    """Belief propagation, on a grid that is too wide for a junction tree."""

    def plan(self) -> Plan:
        """Name the engine, and the reason for it."""
        engine, (height, width) = self.engine, self.domain.shape
        propagation = LoopyBeliefPropagation(self.network, seed=engine.seed, n_jobs=engine.n_jobs)
        limit = f"memory_limit={engine.memory_limit:,.0f} bytes"
        return Plan([propagation], f"a {height}×{width} grid needs more than {limit} to be exact")


@AutoInference.solves(Grid)
def choose_by_shape(grid: Grid, engine: AutoInference) -> Solver[Any, Any]:
    """Try the factor tables only if the cliques that span the grid's shorter side could fit."""
    short, long = sorted(grid.domain.shape)
    n_entries = (long - short + 1) * short * grid.unary.shape[2] ** (short + 1)
    if 8 * max(n_entries, grid.n_entries) <= engine.memory_limit:
        return replace(engine, model=grid.to_tables()).solver
    return ApproximateGrid(grid, engine)


@ExactInference.solves(Grid)
def refuse_by_shape(grid: Grid, engine: ExactInference) -> Solver[Any, Any]:
    """Use the factor tables, unless they are large and a cut across the grid could not fit."""
    if grid.n_entries > _FEW_ENTRIES:
        height, width, n_states = grid.unary.shape
        check_memory(
            8 * n_states ** min(height, width),
            f"Exact inference on a {height}×{width} grid of {n_states} states",
            engine.memory_limit,
            "Let AutoInference approximate or, if evidence will cut it up, pass its to_tables().",
        )
    return replace(engine, model=grid.to_tables()).solver
