"""What can be asked of each row, and how a `RowTree` or an engine's own solver answers it."""

from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from pgm_ext._utils.frames import Codes
from pgm_ext._utils.numerics import draw_key
from pgm_ext._utils.types import IntArray
from pgm_ext.errors import ImpossibleEvidenceError, TooLargeError
from pgm_ext.inference.engines.base import Engine
from pgm_ext.inference.marginal_map import most_probable
from pgm_ext.inference.sampling import SamplingSolver
from pgm_ext.inference.tables.exact import ExactTables
from pgm_ext.inference.tables.rows.tree import RowResults, RowTree
from pgm_ext.networks.domain import Domain
from pgm_ext.networks.evidence import FREE, Evidence
from pgm_ext.networks.graph import FactorGraph
from pgm_ext.networks.tables import FactorTables


@dataclass(frozen=True)
class Solvers:
    """An engine, and a junction tree within its limits if it is exact where it can be."""

    engine: Engine
    exact: ExactTables | None


@dataclass(frozen=True)
class Question(ABC):
    """A question about the variables at `targets`. Its answer is a line of numbers for each row."""

    targets: IntArray

    maximise: ClassVar[bool] = False
    repeatable: ClassVar[bool] = True  # equal rows have equal answers

    def allocate(self, domain: Domain, n_rows: int) -> np.ndarray[Any, Any]:
        """Return room for the answers, a column after another."""
        dtype = np.min_scalar_type(-domain.cardinalities.max())
        return np.zeros((n_rows, len(self.targets)), dtype, order="F")

    @abstractmethod
    def ask_tree(self, tree: RowTree, codes: Codes, first_row: int) -> RowResults[Any]:
        """Answer for the rows from `first_row` on."""

    @abstractmethod
    def ask_solver(self, solvers: Solvers, evidence: Evidence, row: int) -> ArrayLike:
        """Answer for one row, or raise `ImpossibleEvidenceError`."""

    def _unobserved(self, solvers: Solvers, evidence: Evidence) -> list[int]:
        """Return the targets that are empty; if there are none, the row must still be possible."""
        positions: list[int] = self.targets[evidence.states[self.targets] == FREE].tolist()
        if not positions:
            solvers.engine.solver.check_possible(evidence)
        return positions


class LogWeight(Question):
    """log Σ Π_f φ_f over a row's completions."""

    def allocate(self, domain: Domain, n_rows: int) -> np.ndarray[Any, Any]:
        """Return room for one number a row, which stays -inf if the row is impossible."""
        return np.full((n_rows, 1), -np.inf)

    def ask_tree(self, tree: RowTree, codes: Codes, first_row: int) -> RowResults[Any]:
        """Collect the messages."""
        log_weights = tree.log_weights(codes)
        return RowResults(log_weights[:, None], log_weights)

    def ask_solver(self, solvers: Solvers, evidence: Evidence, row: int) -> ArrayLike:
        """Return the solver's log Z, or from a sampler Chib's (1995) estimate of it.

        For any completion x, log Z = log Π_f φ_f(x) - Σ_i log P(x_i | x_1, ..., x_i-1, row).
        Each x_i is its conditional's mode, whose probability a sampler estimates best.
        """
        solver = solvers.engine.solver
        if not isinstance(solver, SamplingSolver):
            return solver.log_partition(evidence)
        log_probability = 0.0
        for position in np.flatnonzero(evidence.states == FREE).tolist():
            [belief] = solver.marginals([position], evidence)
            log_probability += np.log(belief.max())
            evidence = evidence.observing([position], [int(belief.argmax())])
        network = solver.network
        tables = network if isinstance(network, FactorTables) else network.to_tables()
        return FactorGraph.of(tables).log_weight(evidence.states) - log_probability


class Marginals(Question):
    """Each target's posterior, side by side."""

    def allocate(self, domain: Domain, n_rows: int) -> np.ndarray[Any, Any]:
        """Return room for a probability of each state."""
        return np.zeros((n_rows, domain.cardinalities[self.targets].sum()), order="F")

    def ask_tree(self, tree: RowTree, codes: Codes, first_row: int) -> RowResults[Any]:
        """Collect the messages, and send them back towards the targets."""
        return tree.marginals(codes)

    def ask_solver(self, solvers: Solvers, evidence: Evidence, row: int) -> ArrayLike:
        """Return the solver's marginals, and certainty for what is observed."""
        solver, positions = solvers.engine.solver, self._unobserved(solvers, evidence)
        beliefs = iter(solver.marginals(positions, evidence) if positions else [])
        sizes, states = solver.domain.cardinalities[self.targets], evidence.states[self.targets]
        line, starts = np.zeros(sizes.sum()), sizes.cumsum() - sizes
        line[(starts + states)[states != FREE]] = 1
        for start, belief in zip(starts[states == FREE].tolist(), beliefs, strict=True):
            line[start : start + len(belief)] = belief
        return line


class MostProbable(Question):
    """The targets' most probable joint state, with the other variables summed out."""

    maximise = True

    def ask_tree(self, tree: RowTree, codes: Codes, first_row: int) -> RowResults[Any]:
        """Collect the messages, and trace back."""
        return tree.decode(codes)

    def ask_solver(self, solvers: Solvers, evidence: Evidence, row: int) -> ArrayLike:
        """Do as `map_query` does."""
        solver, positions = solvers.engine.solver, sorted(self._unobserved(solvers, evidence))
        if not positions:
            return evidence.states[self.targets]
        if len(positions) == np.count_nonzero(evidence.states == FREE):
            return solver.decode(evidence)[self.targets]
        states = most_probable(solver, positions, evidence)
        return evidence.observing(positions, states).states[self.targets]


@dataclass(frozen=True)
class Draw(Question):
    """A draw of the targets, which depends on `key` and on the row's place in its table."""

    key: int

    repeatable = False

    def ask_tree(self, tree: RowTree, codes: Codes, first_row: int) -> RowResults[Any]:
        """Collect the messages, and sample backwards."""
        return tree.sample(codes, self.key, first_row=first_row)

    def ask_solver(self, solvers: Solvers, evidence: Evidence, row: int) -> ArrayLike:
        """Take a sample if the engine has any, and else draw from one conditional after another."""
        engine, rng = solvers.engine, np.random.default_rng([self.key, row])
        positions = self._unobserved(solvers, evidence)
        if positions and solvers.exact is not None:
            with suppress(TooLargeError):
                return solvers.exact.sample(1, evidence, draw_key(rng))[0, self.targets]
        if positions and isinstance(engine.solver, SamplingSolver):
            sampler = replace(engine, model=engine.network, seed=draw_key(rng)).solver
            assert isinstance(sampler, SamplingSolver)
            return sampler.sample(1, evidence)[0, self.targets]
        if positions:
            evidence = _draw_by_chain_rule(engine, positions, evidence, rng)
        return evidence.states[self.targets]


def _draw_by_chain_rule(
    engine: Engine, positions: list[int], evidence: Evidence, rng: np.random.Generator
) -> Evidence:
    """Observe each variable in a state drawn from its conditional, among the possible ones."""
    [belief] = engine.solver.marginals(positions[:1], evidence)
    for n_done, position in enumerate(positions, start=1):
        # The order of draws without replacement: the first to ring of exponential clocks.
        for state in np.argsort(-belief / rng.exponential(size=len(belief))).tolist():
            fixed = evidence.observing([position], [state])
            with suppress(ImpossibleEvidenceError):  # an approximation gave it weight
                if n_done == len(positions):
                    engine.solver.check_possible(fixed)
                else:
                    [belief] = engine.solver.marginals([positions[n_done]], fixed)
                break
        else:
            raise ImpossibleEvidenceError
        evidence = fixed
    return evidence
