"""Bayesian averaging over networks, by MCMC over orders (Friedman and Koller, 2003)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import pandas as pd
from pgmpy.models import DiscreteBayesianNetwork
from sklearn.exceptions import ConvergenceWarning

from pgm_ext._utils.checks import check_count, check_memory, check_number
from pgm_ext._utils.convergence import warn
from pgm_ext._utils.frames import Codes, Schema, TableLike, encode_table
from pgm_ext._utils.parallel import parallel_map
from pgm_ext._utils.stored import (
    check_array,
    check_indices,
    check_orders,
    check_type,
    check_weights,
)
from pgm_ext._utils.types import FloatArray, IntArray, Seed
from pgm_ext.errors import ApproximationWarning
from pgm_ext.learning.dags.constraints import EdgeConstraints, Edges
from pgm_ext.learning.pair_counts import PairCounter
from pgm_ext.structure.bdeu import empirical_sample_size, is_sparse
from pgm_ext.structure.candidates import MAX_CANDIDATES, affordable_candidates
from pgm_ext.structure.families import Families, fitted_network, score_families
from pgm_ext.structure.learner import StructureLearner
from pgm_ext.structure.order_chains import (
    FAMILIES_PER_COLUMN,
    Chain,
    best_families,
    order_kernel,
    subsample_families,
)

# By default a chain makes as many sweeps as fit this much work, in families visited: a third of a
# second. Updating one sum costs as much as `_WORK_PER_UPDATE` of them.
_BUDGET, _WORK_PER_UPDATE = 4e8, 60
_FEWEST_SWEEPS, _MOST_SWEEPS = 100, 5000
_MOST_DOUBLINGS = 2  # of a default run whose chains disagree
_BYTES_PER_CPD = 2000  # beside its entries, with its node and edges in a pgmpy network


@dataclass(frozen=True, eq=False)
class OrderPosterior:
    """A sample of orders, with what is needed to turn one into networks.

    Attributes
    ----------
    schema, codes, sample_size
        The table and the prior's mass, which give a network its CPDs.
    families
        The scored parent sets.
    orders
        The sampled orders, a row of column positions each.
    best
        Each column's family in the best network found.
    edges, blankets, errors
        (n, n): the posterior probabilities, and the standard errors of `edges`.
    """

    schema: Schema
    codes: Codes
    sample_size: float
    families: Families
    orders: IntArray
    best: IntArray
    edges: FloatArray
    blankets: FloatArray
    errors: FloatArray

    def __post_init__(self) -> None:
        check_type(self.schema, "schema", Schema)
        check_type(self.families, "families", Families)
        sizes, starts, codes = self.schema.cardinalities, self.families.starts, self.codes
        n = len(sizes)
        check_array(starts, "starts", (n + 1,), [np.intp])
        check_array(codes, "codes", (None, n), [np.int8, np.int16])
        check_indices(codes, "codes", codes.shape, sizes, dtype=codes.dtype.type)
        check_number(self.sample_size, "sample_size", above=0)
        check_orders(self.orders, "orders", None, n)
        children, parents = self.families.required.nonzero()
        if len(children):
            places = self.orders.argsort(axis=1)
            if any(
                (places[:, u] > places[:, v]).any() for u, v in zip(parents, children, strict=True)
            ):
                raise ValueError("orders must put every required parent before its child.")
        check_indices(self.best, "best", (n,), starts[1:], start=starts[:-1])
        for name in ("edges", "blankets", "errors"):
            check_weights(getattr(self, name), name, (n, n))


class OrderMCMC(StructureLearner[OrderPosterior]):
    """Posterior probabilities of edges and Markov blankets, over all Bayesian networks.

    Markov chains sample orders of the columns, and the networks that fit each order are summed
    exactly under the BDeu score. The prior is uniform over (order, network) pairs. That is not
    uniform over networks: it favours those that fit many orders.

    Scoring takes O(rows × n × C**max_parents) for n columns with C candidate parents each.
    Where a column has over 1,000 plausible parent sets (or `n_samples`, if that is more), each
    chain sums a weighted subsample of its own, whose noise is part of `standard_errors_`.

    Parameters
    ----------
    max_parents
        The most parents of a column.
    equivalent_sample_size
        The mass of the BDeu prior; by default as in `BayesianTree`.
    required, forbidden
        The edges that every network must and must not have, as (parent, child) pairs of names.
    n_candidates
        Draw a column's parents from this many columns (at most 64), those that best predict it
        alone, or together with one or two others as in an XOR. By default all, where that is
        affordable; otherwise fewer, with a warning.
    n_samples, burn_in
        The sweeps that each chain keeps, and those before. A sweep redraws every column's place.
        By default 100 to 5,000 are kept, by the work in each, after a third as many; if the
        chains then disagree, they go on with more temperatures, to at most four times the length.
    n_chains
        The number of independent chains.
    n_temperatures
        Each chain trades orders with flatter copies of itself, this many in all, to cross between
        modes. 1 turns that off.
    tol
        Give a `ConvergenceWarning` if an edge's standard error between the chains is above this.
    seed, n_jobs
        The source of randomness, and the workers for chains. Results do not depend on `n_jobs`.

    Attributes
    ----------
    edge_probabilities_, standard_errors_
        Frames indexed [parent, child]: each edge's probability, and its Monte Carlo error.
    markov_blanket_probabilities_
        A symmetric frame: the probability that two columns are adjacent or share a child.
    causal_graph_, adjacency_matrix_
        The best-scoring network found. With N < n² rows, each edge costs log(n² / N) nats here, as
        in the extended BIC: among so many pairs, some fit well by chance.
    equivalent_sample_size_
        The mass that was used.
    converged_
        Whether all the standard errors are within `tol`.

    References
    ----------
    Friedman and Koller, "Being Bayesian about network structure", 2003.
    Foygel and Drton, "Extended Bayesian information criteria for Gaussian graphical models", 2010.

    Examples
    --------
    >>> a, b = [0, 0, 1, 1] * 20, [0, 1, 0, 1] * 20
    >>> frame = pd.DataFrame({"a": a, "b": b, "both": np.logical_and(a, b)})
    >>> sorted(OrderMCMC().fit(frame).causal_graph_.edges)
    [('a', 'both'), ('b', 'both')]
    """

    _posterior_type = OrderPosterior

    def __init__(
        self,
        max_parents: int = 3,
        equivalent_sample_size: float | None = None,
        *,
        required: Edges = (),
        forbidden: Edges = (),
        n_candidates: int | None = None,
        n_samples: int | None = None,
        burn_in: int | None = None,
        n_chains: int = 4,
        n_temperatures: int = 3,
        tol: float = 0.05,
        seed: Seed = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.max_parents = max_parents
        self.equivalent_sample_size = equivalent_sample_size
        self.required = required
        self.forbidden = forbidden
        self.n_candidates = n_candidates
        self.n_samples = n_samples
        self.burn_in = burn_in
        self.n_chains = n_chains
        self.n_temperatures = n_temperatures
        self.tol = tol
        self.seed = seed
        self.n_jobs = n_jobs

    def fit(self, X: TableLike, y: None = None) -> Self:
        """Sample the posterior, and return the estimator.

        Parameters
        ----------
        X
            Discrete columns without empty cells, as a frame or a two-dimensional array.
        y
            Ignored.
        """
        self._check_options()
        schema, codes = encode_table(X)
        schema.require_complete(codes, "OrderMCMC")
        self._check_size(codes.shape[1], self.n_samples or _FEWEST_SWEEPS)
        rules = EdgeConstraints.of(schema.columns, self.required, self.forbidden, self.max_parents)
        width = self._n_candidates(*codes.shape)
        rules.check_room(width, "n_candidates")
        sample_size = self._sample_size(schema, codes)
        families = score_families(schema, codes, rules, width, sample_size)
        rng = np.random.default_rng(self.seed)
        chains = self._run(families, rng)
        samples = [chain.visited for chain in chains]
        penalties = _edge_penalty(*codes.shape) * families.n_parents.astype(np.float64)
        penalised, indices = families.reweighted(-penalties)
        best = indices[best_families(penalised, samples, rng)]
        edges, blankets = np.mean([chain.means for chain in chains], axis=(0, 1)).clip(0, 1)
        orders, errors = np.concatenate(samples), _standard_errors(chains)
        self.parameters_ = OrderPosterior(
            schema, codes, sample_size, families, orders, best, edges, blankets, errors
        )
        self._warn_unconverged(len(samples[0]))
        return self

    @property
    def edge_probabilities_(self) -> pd.DataFrame:
        """The posterior probability of each edge, [parent, child]."""
        return self._frame(self._fitted.edges)

    @property
    def markov_blanket_probabilities_(self) -> pd.DataFrame:
        """The posterior probability that one column is in another's Markov blanket."""
        return self._frame(self._fitted.blankets)

    @property
    def standard_errors_(self) -> pd.DataFrame:
        """The Monte Carlo error of each edge's probability."""
        return self._frame(self._fitted.errors)

    @property
    def equivalent_sample_size_(self) -> float:
        """The mass of the prior that the fit used."""
        return self._fitted.sample_size

    @property
    def converged_(self) -> bool:
        """Whether the chains agree to within `tol` on every edge."""
        return bool(self._fitted.errors.max() <= self.tol)

    @property
    def causal_graph_(self) -> DiscreteBayesianNetwork:
        """The best-scoring network found, with its posterior mean CPDs."""
        return _network(self._fitted, self._fitted.best)

    def sample_dags(
        self, n_samples: int = 1, *, seed: Seed = None
    ) -> list[DiscreteBayesianNetwork]:
        """Return networks drawn from the posterior, with their posterior mean CPDs.

        Parameters
        ----------
        n_samples
            The number of networks.
        seed
            The source of randomness. Without one, each call draws afresh.
        """
        posterior, rng = self._fitted, np.random.default_rng(seed)
        n_samples = check_count(n_samples, "n_samples")
        n_cpds, what = n_samples * len(posterior.best), f"{n_samples:,} networks"
        check_memory(_BYTES_PER_CPD * n_cpds, what)
        orders = rng.choice(posterior.orders, n_samples)
        draws = order_kernel(posterior.families, rng).choose(orders)
        sizes = posterior.schema.cardinalities
        n_entries = sum(posterior.families.table_sizes(chosen, sizes).sum() for chosen in draws)
        check_memory(_BYTES_PER_CPD * n_cpds + 8 * n_entries, what)
        return [_network(posterior, chosen) for chosen in draws]

    def _run(self, families: Families, rng: np.random.Generator) -> list[Chain]:
        """Run the chains; at the default length, lengthen them while they disagree."""
        size = max(FAMILIES_PER_COLUMN, self.n_samples or 0)
        tables = subsample_families(families, size, self.n_chains, rng)
        n_samples = self.n_samples or _affordable_sweeps(tables[0], self.n_temperatures)
        burn_in = n_samples // 3 if self.burn_in is None else self.burn_in
        self._check_size(len(families.candidates), n_samples)
        start = partial(_start_chain, self.n_temperatures, burn_in, n_samples)
        starts = list(zip(tables, rng.spawn(self.n_chains), strict=True))
        chains = parallel_map(start, starts, self.n_jobs, "Order chains")
        double = partial(Chain.doubled, n_temperatures=2 * self.n_temperatures - 1)
        for _ in range(0 if self.n_samples else _MOST_DOUBLINGS):
            if _standard_errors(chains).max() <= self.tol:
                break
            self._check_size(len(families.candidates), 2 * len(chains[0].visited))
            chains = parallel_map(double, chains, self.n_jobs, "Order chains")
        return chains

    def _check_size(self, n_columns: int, n_samples: int) -> None:
        n_sweeps = max(n_samples, self.burn_in or 0) + self.n_temperatures
        check_memory(
            16 * n_columns * self.n_chains * (n_sweeps + 4 * n_columns),
            f"{self.n_chains:,} chains of {n_sweeps:,} orders of {n_columns:,} columns",
        )

    def _check_options(self) -> None:
        check_count(self.max_parents, "max_parents", minimum=0)
        if self.equivalent_sample_size is not None:
            check_number(self.equivalent_sample_size, "equivalent_sample_size", above=0)
        check_count(self.n_chains, "n_chains")
        check_count(self.n_temperatures, "n_temperatures")
        check_number(self.tol, "tol", above=0)
        for name in ("required", "forbidden"):
            if isinstance(getattr(self, name), Iterator):
                raise ValueError(f"{name} must be a list: one fit would use an iterator up.")
        for name, minimum in (("n_candidates", 1), ("n_samples", 2), ("burn_in", 0)):
            if getattr(self, name) is not None:
                check_count(getattr(self, name), name, minimum=minimum)

    def _sample_size(self, schema: Schema, codes: Codes) -> float:
        if self.equivalent_sample_size is not None:
            return float(self.equivalent_sample_size)
        if not is_sparse(schema.cardinalities, len(codes)):
            return 1.0
        counter = PairCounter.of(schema)
        return empirical_sample_size(counter, counter.count(codes))

    def _n_candidates(self, n_rows: int, n_columns: int) -> int:
        if self.n_candidates is not None:
            width = min(self.n_candidates, n_columns - 1)
            check_number(width, "n_candidates", maximum=MAX_CANDIDATES)
            return width
        width = affordable_candidates(n_rows, n_columns, self.max_parents)
        if width < n_columns - 1 and self.max_parents:
            warn(
                f"OrderMCMC draws each column's parents from the {width} that best predict it, and "
                "gives other edges probability 0. Set n_candidates to choose that number.",
                ApproximationWarning,
            )
        return width

    def _warn_unconverged(self, n_samples: int) -> None:
        if not self.converged_:
            errors, names = self._fitted.errors, self._schema.columns
            parent, child = divmod(int(errors.argmax()), len(names))
            warn(
                f"OrderMCMC did not converge in {n_samples} sweeps: its chains disagree on "
                f"{names[parent]!r} -> {names[child]!r}, whose standard error is "
                f"{errors.max():.2g} (tol={self.tol:g}). Raise n_samples and n_temperatures.",
                ConvergenceWarning,
            )


def _affordable_sweeps(families: Families, n_temperatures: int) -> int:
    """Return the default length. A sweep updates two sums for each candidate of each column."""
    n, width = families.candidates.shape
    visits = 2 * (families.n_parents + 1).sum() + 2 * n * (width + 1) * _WORK_PER_UPDATE
    return min(max(int(_BUDGET / (n_temperatures * visits)), _FEWEST_SWEEPS), _MOST_SWEEPS)


def _start_chain(
    n_temperatures: int, burn_in: int, n_samples: int, start: tuple[Families, np.random.Generator]
) -> Chain:
    return Chain.run(*start, n_temperatures, burn_in, n_samples)


def _standard_errors(chains: list[Chain]) -> FloatArray:
    """Return each edge's standard error. A stuck chain's halves agree, so they count as one."""
    halves = np.concatenate([chain.means[:, 0] for chain in chains])
    errors: FloatArray = halves.std(axis=0, ddof=1) / math.sqrt(len(chains))
    return errors


def _edge_penalty(n_rows: int, n_columns: int) -> float:
    """Return the extended BIC's 2γ log n, at the least γ for which it is consistent."""
    return max(0.0, math.log(n_columns**2 / n_rows))


def _network(posterior: OrderPosterior, chosen: IntArray) -> DiscreteBayesianNetwork:
    parents = posterior.families.parents(chosen)
    return fitted_network(posterior.schema, posterior.codes, parents, posterior.sample_size)
