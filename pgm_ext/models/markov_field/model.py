"""The Markov random field."""

import math
from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from itertools import combinations
from typing import Any, Self

import networkx as nx
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pgmpy.factors.discrete import DiscreteFactor
from pgmpy.models import DiscreteMarkovNetwork
from sklearn.exceptions import NotFittedError

from pgm_ext._utils.checks import check_count, check_memory
from pgm_ext._utils.convergence import warn
from pgm_ext._utils.frames import Schema, TableLike
from pgm_ext._utils.internals import copy_storage
from pgm_ext._utils.types import FloatArray, IntArray, Seed, State, Variable
from pgm_ext.errors import ApproximationWarning, ImpossibleEvidenceError
from pgm_ext.factors import named_factor
from pgm_ext.factors.base import DescribedFactor
from pgm_ext.inference.results import Score
from pgm_ext.learning.annealing import LogPartition, combined, warn_estimated
from pgm_ext.learning.contrastive import ContrastiveDivergence
from pgm_ext.learning.em import EngineFactory, Fit, check_engine
from pgm_ext.learning.estimator import GradientEstimator, check_estimator
from pgm_ext.learning.fields.problem import (
    FieldParameters,
    FieldProblem,
    given_names,
    is_unnamed,
    model_columns,
)
from pgm_ext.learning.fields.training import collapse
from pgm_ext.learning.likelihood import MaximumLikelihood
from pgm_ext.models.base import Model, given_estimator
from pgm_ext.models.markov_field import sums
from pgm_ext.networks.domain import has_names
from pgm_ext.networks.forms import as_form
from pgm_ext.networks.graph import FactorGraph
from pgm_ext.networks.tables import FactorTables

_MOST_EXACT_WORK = 3e7  # clique entries in one iteration of the default, exact fit


class MarkovRandomField(Model[FieldParameters], DiscreteMarkovNetwork):
    """A Markov network that learns its factors from a frame, with a column per variable.

    Each edge or clique gets a full table, unless a `LogLinearFactor` over it has been added. Once
    fitted it is an ordinary pgmpy model, with one plain `DiscreteFactor` per scope. A clone keeps
    the graph as it has been edited, and the factors as they were added.

    Parameters
    ----------
    edges
        Tuples of variables: pairs, or cliques of any size. Or a networkx graph.
    latents
        The variables with no column: a list of binary ones, or their numbers of states by name.
    state_names
        The states of some variables, where the data may not show them all.
    seed
        The source of the randomness in `fit` and in estimates of log Z.

    Attributes
    ----------
    parameters_, weights_
        The fitted tables as arrays, and the weight of each named feature. They are a record that
        cannot be assigned: the model is its `factors`.
    estimator_
        The estimator that was used.
    trace_, n_iter_, converged_
        The objective per row after each iteration of L-BFGS, or the log pseudo-likelihood of some
        rows after each epoch; and whether that levelled off, at the most likely weights of the run.

    References
    ----------
    Koller and Friedman (2009). Probabilistic Graphical Models, chapter 20.

    Examples
    --------
    >>> frame = pd.DataFrame({"sky": ["sun"] * 6 + ["rain"] * 4, "hat": [1] * 5 + [0] * 5})
    >>> model = MarkovRandomField([("sky", "hat")]).fit(frame)
    >>> model.predict(pd.DataFrame({"hat": [0, 1]}))["sky"].tolist()
    ['rain', 'sun']
    """

    estimator_: GradientEstimator

    def __init__(
        self,
        edges: Iterable[Sequence[Variable]] | None = None,
        latents: Iterable[Variable] | Mapping[Variable, int] = (),
        *,
        state_names: Mapping[Variable, Sequence[State]] | None = None,
        seed: Seed = 0,
    ) -> None:
        super().__init__(latents=[latents] if isinstance(latents, str) else list(latents))
        self.seed = seed
        self.templates: list[DiscreteFactor] = []
        if isinstance(edges, nx.Graph):  # iterating over it would give its nodes
            self.add_nodes_from(edges)
            edges = edges.edges()
        self.cliques = [_as_clique(edge) for edge in (() if edges is None else edges)]
        for clique in self.cliques:
            self._join(clique)
        self.state_names: dict[Variable, tuple[State, ...]] = {}
        for variable, size in latents.items() if isinstance(latents, Mapping) else ():
            n_states = check_count(size, f"The number of states of {variable!r}")
            self.state_names[variable] = tuple(range(n_states))
        for variable, states in (state_names or {}).items():
            if not 0 < len(set(states)) == len(states):
                raise ValueError(f"The states of {variable!r} must be distinct; got {states!r}.")
            if len(self.state_names.get(variable, states)) != len(states):
                raise ValueError(
                    f"latents gives {variable!r} {len(self.state_names[variable])} states, but "
                    f"state_names gives it {len(states)}."
                )
            self.state_names[variable] = tuple(states)

    def get_params(self, deep: bool = True) -> dict[str, object]:
        """Return the options, with the `edges` as they were given and not as they were edited."""
        names = self.state_names
        counted = [v for v in self.latents if v in names and is_unnamed(names[v])]
        latents: object = tuple(self.latents)
        if counted and all(v in names for v in self.latents):
            latents = {v: len(names[v]) for v in self.latents}
            names = {v: states for v, states in names.items() if v not in counted}
        return {
            "edges": self.cliques or None,
            "latents": latents,
            "seed": self.seed,
            "state_names": names or None,
        }

    def _rebuilt(self, options: Mapping[str, Any]) -> Self:
        """Keep the factors that were added, and unless the edges are new, the graph's edits."""
        model = super()._rebuilt(options)
        if model.cliques != self.cliques:
            model.add_factors(*(template.copy() for template in self.templates))
            return model
        copy_storage(self, model)  # the order of each node's neighbours decides the tables' axes
        model.templates = [template.copy() for template in self.templates]
        model.factors = [model._table(template.copy()) for template in self.templates]
        return model

    @classmethod
    def from_network(cls, network: DiscreteMarkovNetwork, *, seed: Seed = 0) -> Self:
        """Return a field with a network's graph, latents and factors, ready to be fitted."""
        if not isinstance(network, DiscreteMarkovNetwork):
            raise TypeError(f"network must be a DiscreteMarkovNetwork, not {network!r}.")
        model = cls(latents=network.latents or (), seed=seed)
        model.add_nodes_from(network.nodes)
        model.add_edges_from(network.edges)
        model.add_factors(*(factor.copy() for factor in network.factors))
        return model

    def _join(self, clique: Sequence[Variable]) -> None:
        for variable in clique:
            self.add_node(variable)
        self.add_edges_from(combinations(clique, 2))

    def add_factors(self, *factors: DiscreteFactor) -> None:
        """Add factors, with any nodes and edges that they need.

        A `LogLinearFactor` is held as a plain table, and its features are kept for `fit`.
        """
        for factor in factors:
            if not isinstance(factor, DiscreteFactor):
                raise TypeError(f"A factor must be a DiscreteFactor, not {factor!r}.")
        tables = [self._table(factor) for factor in factors]
        for factor in factors:
            self._join(factor.variables)
            self.templates.append(factor.copy())
        self.factors.extend(tables)

    def _table(self, factor: DiscreteFactor) -> DiscreteFactor:
        """Return a plain factor, under the declared states of variables that it leaves unnamed."""
        table = factor.to_factor() if isinstance(factor, DescribedFactor) else factor
        declared = {
            v: list(self.state_names[v])
            for v, size in zip(table.variables, table.cardinality, strict=True)
            if not has_names(table, v) and len(self.state_names.get(v, ())) == size
        }
        if all(repr(states) == repr(table.state_names[v]) for v, states in declared.items()):
            return table
        return named_factor(table.variables, table.values, given_names(table) | declared)

    def remove_factors(self, *factors: DiscreteFactor) -> None:
        """Remove factors, and the features of any scope that is left without one."""
        super().remove_factors(*map(self._table, factors))
        scopes = {frozenset(factor.variables) for factor in self.factors}
        self.templates = [t for t in self.templates if frozenset(t.variables) in scopes]

    def fit(
        self,
        data: TableLike,
        y: object = None,
        sample_weight: ArrayLike | None = None,
        *,
        estimator: GradientEstimator | None = None,
    ) -> Self:
        """Replace the factors by those learned from `data`, and return the model.

        Parameters
        ----------
        data
            A frame of state names. Empty cells are summed out, and other columns are ignored.
        y
            Labels are ignored. An estimator may stand here instead.
        sample_weight
            How many times each row counts. A Series is matched to the frame by its index.
        estimator
            By default exact `MaximumLikelihood`. Where that would be slow it is persistent
            `ContrastiveDivergence`, with an `ApproximationWarning`.
        """
        estimator = check_estimator(given_estimator(y, estimator))
        if unknown := [v for v in (*self.latents, *self.state_names) if v not in self]:
            raise ValueError(f"{unknown[0]!r} is in latents or state_names, but in no edge.")
        problem = FieldProblem(self, data, sample_weight)
        estimator = estimator or _default_estimator(problem)
        fit = estimator.run(problem.task, problem.batches, self.seed)
        parameters = problem.parameters(fit.parameters)
        outcome = Fit(parameters, fit.trace, fit.kind, fit.convergence)
        return self.adopt(outcome, estimator_=estimator, factors=parameters.to_factors())

    @property
    def weights_(self) -> dict[Hashable, float]:
        """The fitted weight of each named feature."""
        return dict(self._fitted().weights)

    def log_partition(
        self, *, n_sweeps: int | None = None, n_jobs: int | None = None
    ) -> LogPartition:
        """Return log Z, a float with a standard `error` and a `kind`.

        It is exact if a junction tree is affordable, and otherwise an estimate by annealed
        importance sampling. `n_sweeps` asks for that estimate, with so many temperatures.
        """
        if n_sweeps is not None:
            check_count(n_sweeps, "n_sweeps")
        graph = FactorGraph.of(self._tables())
        return sums.log_partition(graph, n_sweeps, np.random.default_rng(self.seed), n_jobs)

    def score(
        self,
        data: TableLike,
        y: object = None,
        *,
        n_sweeps: int | None = None,
        n_jobs: int | None = None,
    ) -> Score:
        """Return the mean log-likelihood of a row's observed cells, in nats. `y` is ignored.

        The options are those of `log_partition`. An `ApproximationWarning` gives the error of any
        estimate.
        """
        graph, _, codes = self._read(data, self.latents)
        rng = np.random.default_rng(self.seed)
        clamped = sums.clamped_log_partition(collapse(graph, codes), rng, n_jobs)
        free = self.log_partition(n_sweeps=n_sweeps, n_jobs=n_jobs)
        score = combined(clamped - free, [clamped, free])
        if -math.inf in (clamped, free):
            return Score(-math.inf, score.kind)
        warn_estimated(score)
        return Score(score, score.kind)

    def score_samples(
        self, data: TableLike, *, n_sweeps: int | None = None, n_jobs: int | None = None
    ) -> FloatArray:
        """Return the log-likelihood of each row's observed cells, with the options of `score`.

        On a field too wide for one junction tree, each distinct incomplete row needs a sum of its
        own, whereas `score` sums many at once.
        """
        graph, _, codes = self._read(data, self.latents)
        if n_sweeps is None and (whole := sums.whole_table(graph, codes, n_jobs)):
            return whole.engine.score_samples(whole.frame).to_numpy(copy=True)
        rng = np.random.default_rng(self.seed)
        clamped, worst = sums.clamped_log_partitions(graph, codes, rng, n_jobs)
        free = self.log_partition(n_sweeps=n_sweeps, n_jobs=n_jobs)
        if free == -math.inf:
            return np.full(len(codes), -math.inf)
        warn_estimated(combined(0, [worst, free]))
        return clamped - free.value

    def sample(
        self,
        n_samples: int = 1,
        seed: Seed = None,
        *,
        include_latents: bool = False,
        n_sweeps: int = 500,
        n_jobs: int | None = None,
    ) -> pd.DataFrame:
        """Return independent rows of state names.

        They are exact if log Z is. Otherwise each ends a chain annealed over `n_sweeps` sweeps, and
        there is an `ApproximationWarning`. A `seed` repeats a draw; calls without one differ.
        """
        check_count(n_samples, "n_samples")
        check_count(n_sweeps, "n_sweeps")
        check_memory(32 * n_samples * len(self), f"{n_samples:,} samples")
        tables = self._tables()
        states = sums.draw_states(tables, n_samples, n_sweeps, self.generator(seed), n_jobs)
        frame = self._schema(tables).decode(states)
        return frame.iloc[:, [include_latents or name not in self.latents for name in frame]]

    def predict(
        self, data: TableLike, *, engine: EngineFactory | None = None, n_jobs: int | None = None
    ) -> pd.DataFrame:
        """Return the rows with their empty cells and absent columns jointly most probable.

        The result has a column for every variable. `engine` is an engine class, or a
        `functools.partial` of one. The default, `AutoInference`, warns where it approximates.
        """
        check_engine(engine)
        graph, schema, codes = self._read(data, self)
        _check_possible(graph, codes)
        for rows, variables, states in sums.infer_gaps(graph, codes, engine, n_jobs, decode=True):
            codes[rows, variables] = states
        return schema.decode(codes, data.index if isinstance(data, pd.DataFrame) else None)

    def predict_proba(
        self, data: TableLike, *, engine: EngineFactory | None = None, n_jobs: int | None = None
    ) -> pd.DataFrame:
        """Return the marginals of each variable that any row misses, in columns "variable_state".

        The options are those of `predict`.
        """
        check_engine(engine)
        graph, schema, codes = self._read(data, self)
        _check_possible(graph, codes)
        asked = np.flatnonzero((codes < 0).any(axis=0))
        sizes = graph.cardinalities[asked]
        states = np.arange(sizes.max(initial=0))
        check_memory(16 * len(codes) * len(asked) * len(states), "These marginals")
        beliefs = (codes[:, asked, None] == states).astype(float)
        for rows, variables, found in sums.infer_gaps(graph, codes, engine, n_jobs, decode=False):
            beliefs[rows, np.searchsorted(asked, variables), : found.shape[1]] = found
        names = [f"{schema.columns[i]}_{state}" for i in asked for state in schema.states[i]]
        index = data.index if isinstance(data, pd.DataFrame) else None
        return pd.DataFrame(beliefs[:, states < sizes[:, None]], index, names)

    predict_probability = predict_proba  # as pgmpy's Bayesian networks call it

    def _tables(self) -> FactorTables:
        """Return the factors as they are now, which may have been edited since `fit`."""
        if not self.factors:
            raise NotFittedError("This MarkovRandomField has no factors yet; call fit.")
        tables = as_form(self)
        assert isinstance(tables, FactorTables)
        return tables

    def _schema(self, tables: FactorTables) -> Schema:
        domain = tables.domain
        columns = tuple(domain.variables)
        states = tuple(tuple(domain.states(i)) for i in range(len(domain)))
        fitted = self.parameters_.schema if hasattr(self, "parameters_") else None
        if fitted and (fitted.columns, fitted.states) == (columns, states):
            return fitted
        return Schema(columns, states, tuple(str(pd.Series(names).dtype) for names in states))

    def _read(
        self, data: TableLike, optional: Container[Variable]
    ) -> tuple[FactorGraph, Schema, IntArray]:
        tables = self._tables()
        schema = self._schema(tables)
        codes = schema.encode(model_columns(data, schema.columns, optional), partial=True)
        return FactorGraph.of(tables), schema, np.ascontiguousarray(codes, dtype=np.intp)


def _as_clique(edge: object) -> tuple[Variable, ...]:
    if isinstance(edge, str) or not isinstance(edge, Iterable):
        raise TypeError(f"Each edge must be a tuple of variables; got {edge!r}.")
    clique = tuple(edge.tolist() if isinstance(edge, np.ndarray) else edge)
    if not 0 < len(set(clique)) == len(clique):
        raise ValueError(f"An edge must join distinct variables; got {edge!r}.")
    return clique


def _check_possible(graph: FactorGraph, codes: IntArray) -> None:
    """Refuse rows whose observed cells alone select a zero."""
    zeros = graph.log_values == -np.inf
    if zeros.any() and len(codes) and collapse(graph, codes).counts[zeros].any():
        raise ImpossibleEvidenceError("Some row has probability zero under the model.")


def _default_estimator(problem: FieldProblem) -> GradientEstimator:
    if problem.task.is_affordable(problem.batches, _MOST_EXACT_WORK):
        return MaximumLikelihood()
    warn(
        "Exact inference on this network and its missing cells is too costly to repeat, so the fit "
        "is an approximation by persistent ContrastiveDivergence.",
        ApproximationWarning,
    )
    return ContrastiveDivergence(persistent=True)
