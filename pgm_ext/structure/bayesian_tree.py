"""The exact posterior over all spanning trees (Meilă and Jaakkola, 2006)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self, TypeAlias

import networkx as nx
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pgmpy.models import DiscreteBayesianNetwork
from scipy.sparse.csgraph import connected_components

from pgm_ext._kernels import trees_dependency
from pgm_ext._utils.checks import as_floats, check_count, check_entries, check_memory, check_number
from pgm_ext._utils.frames import Codes, Schema, TableLike, as_row_weights, encode_table
from pgm_ext._utils.numerics import draw_key, safe_log
from pgm_ext._utils.progress import track
from pgm_ext._utils.stored import check_reals, check_type, check_weights
from pgm_ext._utils.types import BoolArray, FloatArray, Seed, Variable
from pgm_ext.learning.pair_counts import PairCounter
from pgm_ext.learning.trees import conditional_tables, maximum_forests, tree_network
from pgm_ext.networks.domain import Domain
from pgm_ext.structure.bdeu import empirical_sample_size, pair_evidence
from pgm_ext.structure.learner import StructureLearner

_PairWeights: TypeAlias = (
    Mapping[tuple[Variable, Variable], float] | Mapping[frozenset[Variable], float]
)
EdgePrior: TypeAlias = _PairWeights | pd.DataFrame | ArrayLike | None

_WEIGHTS_PER_CHUNK = 2**17  # a megabyte, which stays in cache
_BYTES_PER_EDGE = 500  # in a networkx graph


@dataclass(frozen=True, eq=False)
class TreePosterior:
    """A posterior over trees and their parameters.

    Attributes
    ----------
    schema
        The columns and their states.
    counts
        (S, S): the counts of pairs of states, with the prior's added.
    log_weights
        (n, n): a tree's probability is proportional to the exponential of their sum on its edges.
    edge_probabilities, log_evidence
        As in `BayesianTree`.
    sample_size
        The prior's mass, if it is on record.
    """

    schema: Schema
    counts: FloatArray
    log_weights: FloatArray
    edge_probabilities: FloatArray
    log_evidence: float
    sample_size: float | None = None

    def __post_init__(self) -> None:
        check_type(self.schema, "schema", Schema)
        sizes, logs = self.schema.cardinalities, self.log_weights
        check_weights(self.counts, "counts", (sizes.sum(),) * 2)
        check_reals(logs, "log_weights", (len(sizes),) * 2, log_zero=True)
        check_entries(logs, np.isclose(logs, logs.T), "log_weights", "symmetric")
        _check_spanning(logs > -np.inf, "log_weights", self.schema)
        check_weights(self.edge_probabilities, "edge_probabilities", logs.shape)
        check_number(self.log_evidence, "log_evidence")
        if self.sample_size is not None:
            check_number(self.sample_size, "sample_size", above=0)


class BayesianTree(StructureLearner[TreePosterior]):
    """Exact Bayesian averaging over all the spanning trees of a table's columns.

    Fitting n columns takes O(rows × n² + n³) time and O(n²) memory. Every tree spans all the
    columns, so the probabilities of the edges sum to n - 1 even where columns are independent.

    Parameters
    ----------
    equivalent_sample_size
        The mass of the Dirichlet prior on each table, spread evenly over its cells (BDeu). By
        default 1, unless rows are few for the tables and the evidence is decisive for more.
    edge_prior
        A tree's prior probability is proportional to the product of these weights on its edges; 0
        forbids an edge. A symmetric frame or array, or a dictionary from pairs of columns in which
        the rest have weight 1. By default all trees are equally likely.

    Attributes
    ----------
    edge_probabilities_
        The posterior probability of each undirected edge, as a symmetric frame.
    equivalent_sample_size_
        The mass that was used.
    log_evidence_
        The log marginal likelihood of the table, over all trees and parameters.
    causal_graph_, adjacency_matrix_
        The most probable tree, directed away from the first column. Directions carry no meaning.

    References
    ----------
    Meilă and Jaakkola, "Tractable Bayesian learning of tree belief networks", 2006.

    Examples
    --------
    >>> frame = pd.DataFrame({"a": [0, 0, 1, 1] * 5, "b": list("xxyy") * 5, "c": [0, 1] * 10})
    >>> BayesianTree().fit(frame).edge_probabilities_.loc["a"].round(2).tolist()
    [0.0, 1.0, 0.5]
    """

    _posterior_type = TreePosterior

    def __init__(
        self, equivalent_sample_size: float | None = None, *, edge_prior: EdgePrior = None
    ) -> None:
        self.equivalent_sample_size = equivalent_sample_size
        self.edge_prior = edge_prior

    def fit(self, X: TableLike, y: None = None, *, sample_weight: ArrayLike | None = None) -> Self:
        """Find the posterior, and return the estimator.

        Parameters
        ----------
        X
            Discrete columns without empty cells, as a frame or a two-dimensional array.
        y
            Ignored.
        sample_weight
            How many times each row counts.
        """
        sample_size = self.equivalent_sample_size
        if sample_size is not None:
            sample_size = check_number(sample_size, "equivalent_sample_size", above=0)
        schema, codes = encode_table(X)
        schema.require_complete(codes, "BayesianTree")
        counter = PairCounter.of(schema)
        log_prior = _log_prior(self.edge_prior, schema)
        counts = counter.count(codes, as_row_weights(sample_weight, X))
        if sample_size is None:
            sample_size = empirical_sample_size(counter, counts)
        singles, log_factors = pair_evidence(counter, counts, sample_size)
        log_weights = log_prior + log_factors
        peak = log_weights.max() if len(singles) > 1 else 0.0
        log_weights -= peak

        stars, degrees = _eliminate(log_weights)
        probabilities = np.exp(log_weights + trees_dependency.log_resistances(stars, degrees))
        log_ratio = degrees.sum() + (len(singles) - 1) * peak - _eliminate(log_prior)[1].sum()
        self.parameters_ = TreePosterior(
            schema,
            counts + counter.spread(sample_size),
            log_weights,
            np.minimum(probabilities, 1),
            float(singles.sum() + log_ratio),
            sample_size,
        )
        return self

    @property
    def edge_probabilities_(self) -> pd.DataFrame:
        """The posterior probability of each undirected edge."""
        return self._frame(self._fitted.edge_probabilities)

    @property
    def equivalent_sample_size_(self) -> float | None:
        """The mass of the prior that the fit used."""
        return self._fitted.sample_size or self.equivalent_sample_size

    @property
    def log_evidence_(self) -> float:
        """The log marginal likelihood of the table."""
        return self._fitted.log_evidence

    @property
    def causal_graph_(self) -> DiscreteBayesianNetwork:
        """The most probable tree, with its posterior mean CPDs."""
        [parents], _ = maximum_forests(self._fitted.log_weights[None])
        counter = PairCounter(self._schema.cardinalities)
        tables = conditional_tables(counter, self._fitted.counts, parents)
        return tree_network(self._schema, parents, tables)

    def sample_trees(self, n_samples: int = 1, *, seed: Seed = None) -> list[nx.Graph]:
        """Return exact, independent draws from the posterior over trees, in O(n²) each.

        Parameters
        ----------
        n_samples
            The number of trees.
        seed
            The source of randomness. Without one, each call draws afresh.
        """
        names, log_weights = self._schema.columns, self._fitted.log_weights
        n_samples = check_count(n_samples, "n_samples")
        check_memory(_BYTES_PER_EDGE * n_samples * len(names), f"{n_samples:,} trees")
        key = draw_key(np.random.default_rng(seed))
        draws = trees_dependency.draw_spanning_trees(
            log_weights, *_eliminate(log_weights), n_samples, key
        )
        trees = [nx.Graph() for _ in draws]
        for tree, edges in zip(trees, draws.tolist(), strict=True):
            tree.add_nodes_from(names)
            tree.add_edges_from((names[u], names[v]) for u, v in edges)
        return trees

    def score_samples(self, X: TableLike) -> FloatArray:
        """Return each new row's predictive log-likelihood, averaged over all trees, in O(n³).

        Parameters
        ----------
        X
            Complete rows, with the columns and states that `fit` saw.
        """
        codes = self._schema.encode(X)
        self._schema.require_complete(codes, "BayesianTree")
        counter, posterior = PairCounter(self._schema.cardinalities), self._fitted
        log_z = _eliminate(posterior.log_weights)[1].sum()
        result = np.empty(len(codes))
        step = _WEIGHTS_PER_CHUNK // posterior.log_weights.size + 1
        for start in track(range(0, len(codes), step), "Rows"):
            rows = slice(start, start + step)
            result[rows] = _log_predictive(posterior, counter, codes[rows]) - log_z
        return result

    def score(self, X: TableLike, y: None = None) -> float:
        """Return the mean of `score_samples`, in nats per row."""
        return float(self.score_samples(X).mean())


def _eliminate(log_weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return each node's edges and log degree on its removal. The degrees sum to log Z."""
    stars = np.array(log_weights[None], order="C")
    return stars[0], trees_dependency.eliminate_nodes(stars)[0]


def _log_predictive(posterior: TreePosterior, counter: PairCounter, codes: Codes) -> FloatArray:
    """Return the log of each row's probability times the posterior's normaliser."""
    states = codes + counter.offsets[:-1]
    own = posterior.counts.diagonal()
    total = counter.sum_states(own)[0]
    singles = np.log(own[states] / total)
    pairs = np.log(posterior.counts[states[:, :, None], states[:, None]] / total, order="C")
    pairs += posterior.log_weights - singles[:, :, None] - singles[:, None]
    return singles.sum(axis=1) + trees_dependency.eliminate_nodes(pairs).sum(axis=1)


def _log_prior(prior: EdgePrior, schema: Schema) -> FloatArray:
    """Validate the prior on edges, and return its logs with -inf on the diagonal."""
    n, domain = len(schema.columns), Domain(schema.columns, schema.cardinalities)
    weights = np.ones((n, n))
    if isinstance(prior, Mapping):
        given: dict[object, float] = dict(prior.items())
        for pair, weight in given.items():
            if not (isinstance(pair, tuple | frozenset) and len(pair) == 2):
                raise ValueError(f"The keys of edge_prior must be pairs of columns, not {pair!r}.")
            u, v = map(domain.index, pair)
            weights[u, v] = weights[v, u] = check_number(weight, f"edge_prior[{pair}]", minimum=0)
            if isinstance(pair, tuple) and given.get(pair[::-1], weight) != weight:
                raise ValueError(f"edge_prior gives {pair} and {pair[::-1]} different weights.")
    elif isinstance(prior, pd.DataFrame):
        if not (prior.index.is_unique and prior.columns.is_unique):
            raise ValueError("edge_prior must name each column once on each of its axes.")
        values = as_floats(prior, "edge_prior", (n, n))
        rows, columns = (list(map(domain.index, axis)) for axis in prior.axes)
        weights[np.ix_(rows, columns)] = values
    elif prior is not None:
        weights = as_floats(prior, "edge_prior", (n, n))
    check_entries(weights, weights >= 0, "edge_prior", "non-negative")
    check_entries(weights, np.isclose(weights, weights.T, atol=0), "edge_prior", "symmetric")
    _check_spanning(weights > 0, "edge_prior", schema)
    np.fill_diagonal(weights, 0)
    return safe_log((weights + weights.T) / 2)


def _check_spanning(allowed: BoolArray, name: str, schema: Schema) -> None:
    """Refuse a symmetric matrix of allowed edges that holds no spanning tree."""
    if allowed[0, 1:].all():
        return
    n_pieces, pieces = connected_components(allowed)
    if n_pieces > 1:
        apart = schema.columns[np.argmax(pieces != pieces[0])]
        raise ValueError(
            f"{name} allows no spanning tree: no path joins {schema.columns[0]!r} to {apart!r}."
        )
