"""The methods of `AutoInference` on a layered forest."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from pgm_ext._utils.types import IntArray
from pgm_ext.errors import TooLargeError
from pgm_ext.inference.array_policy import PropagationPolicy, Remainder
from pgm_ext.inference.budget import (
    BATCH_BYTES,
    BATCH_VARIABLES,
    E_STEP_SHARE,
    Budget,
    affordable_work,
    hopeful_work,
)
from pgm_ext.inference.diagnostics import Diagnostics
from pgm_ext.inference.engines.auto import AutoInference
from pgm_ext.inference.engines.base import Engine
from pgm_ext.inference.engines.exact import ExactInference
from pgm_ext.inference.engines.variational import LoopyBeliefPropagation
from pgm_ext.inference.forest.diagnostics import ForestDiagnostics
from pgm_ext.inference.forest.exact import n_entries, summarise
from pgm_ext.inference.forest.messages import is_loop_free
from pgm_ext.inference.forest.posterior import ForestPosterior
from pgm_ext.inference.forest.propagation import PropagationRun
from pgm_ext.inference.policy import Answer, Declined, Method, Query, T, Task
from pgm_ext.inference.results import Posterior
from pgm_ext.inference.sweeps import Run
from pgm_ext.inference.tables.ordering import eliminates_within
from pgm_ext.networks.evidence import Evidence
from pgm_ext.networks.forest import LayeredForest
from pgm_ext.networks.forest_layers import ForestLayer


@AutoInference.solves(LayeredForest)
class AutoForest(PropagationPolicy[LayeredForest]):
    """Exact inference where the evidence leaves few loops, and else checked belief propagation."""

    def methods(self) -> Sequence[Method]:
        """Return the methods, in order."""
        return [self.without_loops, self.exact_where_narrow, self.checked_propagation]

    def exact_samplers(self) -> Sequence[Method]:
        """Return the method that uses factor tables."""
        return [self.exact_where_narrow]

    def without_loops(self, query: Query[T], budget: Budget) -> Answer[T] | Declined:
        """Use belief propagation where it is exact, for the queries that take one run."""
        several_runs = query.task in (Task.JOINT, Task.MARGINAL_MAP)
        if several_runs or not is_loop_free(self.network.conditioned(query.evidence)):
            return Declined.UNSUITED
        return Answer(query.resumed_by(self.propagation), self.propagation.method, exact=True)

    def exact_where_narrow(self, query: Query[T], budget: Budget) -> Answer[T] | Declined:
        """Use the factor tables, unless even the upper layers are too wide."""
        layers = self.network.conditioned(query.evidence)
        hopeful = hopeful_work(n_entries(layers), budget.work)
        if query.task is Task.EXPECT:  # it cannot wait for a search that may fail
            budget = budget.share(E_STEP_SHARE)
            hopeful = affordable_work(n_entries(layers), budget.work)
        if not all(eliminates_within(*top, hopeful) for top in _tops(layers)):
            return Declined.TIME
        return self.on_tables(query, budget)

    def is_correctable(self, query: Query[T]) -> bool:
        """Leave an E-step as it is: EM takes hundreds."""
        return query.task is not Task.EXPECT and super().is_correctable(query)

    def remainder(self, query: Query[T], most_entries: float) -> Remainder | None:
        """Return the tables of the parents that the evidence allows."""
        # The tables get the virtual evidence with the query, and must not count it twice.
        layers = self.network.conditioned(Evidence(query.evidence.states))
        if n_entries(layers) > most_entries:
            return None
        tables = LayeredForest(layers, self.network.labels).to_tables()
        return Remainder(tables, partial(summarise, layers))

    def wrap(self, posterior: Posterior) -> Posterior:
        """Return a `ForestPosterior`."""
        return ForestPosterior.of(posterior, self.network)

    def diagnostics(self, run: Run, evidence: Evidence) -> Diagnostics:
        """Return the checks of a finished run."""
        assert isinstance(run, PropagationRun)
        return ForestDiagnostics(run, evidence)


def _tops(layers: Sequence[ForestLayer]) -> Iterator[tuple[IntArray, IntArray]]:
    """Yield the sizes and links of the free variables in the first two layers, three, and so on."""
    sizes = (layers[0].log_evidence > -np.inf).sum(axis=0)
    pairs, above = np.empty((0, 2), dtype=np.intp), np.arange(len(sizes))
    for layer in layers[1:]:
        nodes, choices = len(sizes) + np.arange(2 * layer.n_nodes).reshape(2, -1)
        own = [(logs > -np.inf).sum(axis=0) for logs in (layer.log_evidence, layer.log_prior)]
        sizes = np.concatenate([sizes, *own])
        children = np.nonzero(layer.is_edge)[1]
        parents = above[layer.candidates[layer.is_edge]]
        ends = (nodes, choices), (nodes[children], parents), (choices[children], parents)
        new = np.concatenate([np.column_stack(pair) for pair in ends])
        pairs, above = np.concatenate([pairs, new[(sizes[new] > 1).all(axis=1)]]), nodes
        yield sizes, pairs


def plan_forest(network: LayeredForest, memory_limit: float) -> tuple[type[Engine], str | None]:
    """Return one engine for many images like `network`, and why it is not exact if it is not."""
    if is_loop_free(network.layers):
        return LoopyBeliefPropagation, None
    if len(network) > BATCH_VARIABLES:
        obstacle = f"the forest has more than {BATCH_VARIABLES:,} variables"
    else:
        limit = min(memory_limit, BATCH_BYTES)
        try:
            ExactInference(network, memory_limit=limit).log_partition()
        except TooLargeError:
            obstacle = f"exact inference needs more than {limit:,.0f} bytes"
        else:
            return ExactInference, None
    return LoopyBeliefPropagation, obstacle
