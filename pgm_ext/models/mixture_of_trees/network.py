"""A mixture of trees as a network for the engines, and exact inference on it."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from pgm_ext._utils.numerics import offsets_of, safe_log
from pgm_ext._utils.progress import track
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.errors import ImpossibleEvidenceError
from pgm_ext.inference.delegate import DelegatingSolver, Plan
from pgm_ext.inference.engines.auto import AutoInference
from pgm_ext.inference.engines.exact import ExactInference
from pgm_ext.inference.explanation import Decoding, in_order
from pgm_ext.inference.results import Posterior
from pgm_ext.inference.solver import Solver
from pgm_ext.inference.weights import virtual_log_weight
from pgm_ext.learning.trees import NO_PARENT
from pgm_ext.models.mixture_of_trees.parameters import MixtureParameters, as_rows, normalize
from pgm_ext.networks.domain import Domain
from pgm_ext.networks.evidence import FREE, Evidence
from pgm_ext.networks.lazy import ArrayNetwork
from pgm_ext.networks.tables import FactorTables


class MixtureNetwork(ArrayNetwork):
    """The columns, and last a variable "component" that selects a tree.

    Underscores are added to that name until no column has it. There is a factor over the component
    and each root or edge of any tree, which is 1 under the trees that lack it.
    """

    def __init__(self, parameters: MixtureParameters) -> None:
        schema, n_components = parameters.schema, len(parameters.weights)
        selector = "component"
        while selector in schema.columns:
            selector += "_"
        sizes = np.append(schema.cardinalities, n_components)
        states = (*schema.states, tuple(range(n_components)))
        super().__init__(Domain((*schema.columns, selector), sizes, states))
        self.parameters = parameters

    def factor_scopes(self) -> list[IntArray]:
        """Return each factor's variables, the component first, as a group of its own."""
        return [np.array([[len(self) - 1, *scope]]) for scope in self._log_tables]

    def log_tables(self) -> list[FloatArray]:
        """Return each factor's log values."""
        return [table[None] for table in self._log_tables.values()]

    def log_cpd(self, tree: int, column: int) -> FloatArray:
        """Return a column's log CPD as [parent's state, state]; a root has one row."""
        parent, sizes = self.parameters.parents[tree, column], self.domain.cardinalities
        states = slice(*self._offsets[column : column + 2])
        width = 1 if parent == NO_PARENT else sizes[parent]
        return safe_log(self.parameters.tables[tree, states, :width].T)

    def tree_tables(self, tree: int) -> FactorTables:
        """Return the factors that equal the network under one component, and rule out the rest."""
        weights = self.parameters.weights
        scopes = [np.array([[len(self) - 1]])]
        tables = [safe_log(weights * (np.arange(len(weights)) == tree))[None]]
        for column, parent in enumerate(self.parameters.parents[tree].tolist()):
            scopes.append(np.array([[column] if parent == NO_PARENT else [parent, column]]))
            tables.append(self.log_cpd(tree, column)[None])
        return FactorTables.from_groups(self.domain, scopes, tables)

    @cached_property
    def _offsets(self) -> IntArray:
        return offsets_of(self.parameters.schema.cardinalities)

    @cached_property
    def _log_tables(self) -> dict[tuple[int, ...], FloatArray]:
        weights = self.parameters.weights
        tables: dict[tuple[int, ...], FloatArray] = {(): safe_log(weights)}
        for (tree, column), parent in np.ndenumerate(self.parameters.parents):
            values = self.log_cpd(tree, column)
            scope: tuple[int, ...] = tuple(sorted((int(parent), column)))
            if parent == NO_PARENT:
                scope, values = (column,), values[0]
            elif column < parent:
                values = values.T
            if scope not in tables:
                tables[scope] = np.zeros((len(weights), *values.shape))
            tables[scope][tree] = values
        return tables


@ExactInference.solves(MixtureNetwork)
class ExactMixture(Solver[MixtureNetwork, ExactInference]):
    """Message passing on each tree in turn, which is linear in the size of the mixture."""

    exact = True

    def infer(self, evidence: Evidence) -> Posterior:
        """Average the trees' marginals by their posterior probabilities."""
        parameters, row = self.network.parameters, as_rows(evidence.states[None, :-1])
        on_states, on_trees = self._log_weights(evidence)
        responsibilities, log_partition = normalize(
            parameters.log_joint(row, on_states)[0] + on_trees
        )
        if log_partition == -math.inf:
            raise ImpossibleEvidenceError
        trees, sizes = parameters.kernel(on_states), self.domain.cardinalities
        mixed = sum(weight * trees.beliefs(k, row)[0] for k, weight in enumerate(responsibilities))
        beliefs = np.append(mixed, responsibilities)
        beliefs /= np.add.reduceat(beliefs, offsets_of(sizes)[:-1]).repeat(sizes)
        return Posterior(
            domain=self.domain,
            beliefs=beliefs,
            log_partition=float(log_partition),
            kind="exact",
            method=self.method,
        )

    def joint(self, positions: Sequence[int], evidence: Evidence) -> FloatArray:
        """Find the likelihood of each joint state as a row of its own."""
        shape, parameters = self.joint_shape(positions), self.network.parameters
        on_states, on_trees = self._log_weights(evidence)
        offsets, logs = offsets_of(self.domain.cardinalities), np.empty(math.prod(shape))
        for chunk in track(parameters.chunks(len(logs)), "Joint"):
            cells = np.arange(*chunk.indices(len(logs)))
            rows = np.tile(evidence.states, (len(cells), 1))
            rows[:, positions] = np.transpose(np.unravel_index(cells, shape))
            log_joint = parameters.log_joint(rows[:, :-1], on_states) + on_trees
            log_joint[(rows[:, -1:] != FREE) & (rows[:, -1:] != np.arange(len(on_trees)))] = -np.inf
            filled = [position for position in positions if position < len(self.domain) - 1]
            virtual = on_states[offsets[filled] + rows[:, filled]].sum(axis=1)
            logs[chunk] = normalize(log_joint)[1] + virtual
        table, log_partition = normalize(logs)
        if log_partition == -math.inf:
            raise ImpossibleEvidenceError
        return table.reshape(shape)

    def decode(self, evidence: Evidence) -> IntArray:
        """Return the best of each tree's most probable states."""
        weights = evidence.log_weights(self.domain)
        priors = safe_log(self.network.parameters.weights)
        found = [self._decode_tree(tree, weights) for tree in range(len(priors))]
        scores = priors + weights[-1, : len(priors)] + [score for score, _ in found]
        if scores.max() == -math.inf:
            raise ImpossibleEvidenceError
        return np.append(found[scores.argmax()][1], scores.argmax())

    def weigh(self, states: IntArray, evidence: Evidence) -> float:
        """Return the log weight of a joint state, from its own tree."""
        log_joint = self.network.parameters.log_joint(as_rows(states[None, :-1]))
        return float(log_joint[0, states[-1]]) + virtual_log_weight(evidence, states)

    def rank(self, k: int, evidence: Evidence) -> list[Decoding]:
        """Return the best of each tree's `k` most probable states."""
        found: list[Decoding] = []
        for tree in range(len(self.network.parameters.weights)):
            solver = replace(self.engine, model=self.network.tree_tables(tree)).solver
            with suppress(ImpossibleEvidenceError):
                found += solver.rank(k, evidence)
        if not found:
            raise ImpossibleEvidenceError
        return in_order(found, k)

    def _decode_tree(self, tree: int, weights: FloatArray) -> tuple[float, IntArray]:
        parents, order = self.network.parameters.parents[tree], self.network.parameters.orders[tree]
        # The last row of each array stands for the roots' parent, which has one state.
        below, choices = np.vstack([weights[:-1], np.zeros(weights.shape[1])]), {}
        for column in order[::-1].tolist():
            log_cpd = self.network.log_cpd(tree, column)
            options = log_cpd + below[column, : log_cpd.shape[1]]
            choices[column] = options.argmax(axis=1)
            below[parents[column], : len(options)] += options.max(axis=1)
        states = np.zeros(len(below), np.intp)
        for column in order.tolist():
            states[column] = choices[column][states[parents[column]]]
        return below[-1, 0], states[:-1]

    def _log_weights(self, evidence: Evidence) -> tuple[FloatArray, FloatArray]:
        """Return the evidence on each state of the columns, and on each tree.

        The kernel reads the first only for free columns, so the second takes the rest.
        """
        weights, sizes = evidence.log_weights(self.domain), self.domain.cardinalities
        observed = np.flatnonzero(evidence.states[:-1] != FREE)
        constant = weights[observed, evidence.states[observed]].sum()
        on_states = weights[:-1][np.arange(sizes.max()) < sizes[:-1, None]]
        return on_states, weights[-1, : sizes[-1]] + constant


@AutoInference.solves(MixtureNetwork)
class AutoMixture(DelegatingSolver[MixtureNetwork, AutoInference]):
    """Exact inference, which a mixture of trees always affords."""

    def plan(self) -> Plan:
        """Choose `ExactInference`."""
        return Plan([ExactInference(self.network, memory_limit=self.engine.memory_limit)])
