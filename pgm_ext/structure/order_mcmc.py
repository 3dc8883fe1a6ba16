"""Bayesian averaging over networks, by MCMC over orders (Friedman and Koller, 2003)."""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from pgmpy.models import DiscreteBayesianNetwork
from sklearn.exceptions import ConvergenceWarning

from pgm_ext._utils.checks import check_count, check_memory, check_number
from pgm_ext._utils.convergence import warn
from pgm_ext._utils.frames import Codes, Schema, TableLike, encode_table
from pgm_ext._utils.numerics import draw_key
from pgm_ext._utils.parallel import parallel_map
from pgm_ext._utils.types import FloatArray, IntArray, Seed
from pgm_ext.errors import ApproximationWarning
from pgm_ext.learning.pair_counts import PairCounter
from pgm_ext.learning.trees import bayesian_network
from pgm_ext.structure.families import (
    MAX_CANDIDATES,
    Families,
    affordable_candidates,
    score_families,
)
from pgm_ext.structure.learner import StructureLearner, empirical_sample_size, is_sparse

# By default a chain makes as many sweeps as fit this much work, within these limits.
_BUDGET, _FEWEST_SWEEPS, _MOST_SWEEPS = 1.2e8, 100, 5000
_WORK_PER_SCORE = 20  # in families weighed
_RETRY_FACTOR = 4
_TUNING_ROUNDS = 4
_POLISHING_BETAS = (1.0, 2.0, 4.0, 16.0, 256.0)
_POLISHING_SWEEPS = 10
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


class _Draws(NamedTuple):
    """Some chains' orders, the (n, n) means of each half-chain, and each chain's best families."""

    orders: IntArray
    edges: FloatArray
    blankets: FloatArray
    best: IntArray

    def errors(self) -> FloatArray:
        """Return the standard errors. A stuck chain's halves agree, so they count as one."""
        return self.edges.std(axis=0, ddof=1) / math.sqrt(len(self.best))


class OrderMCMC(StructureLearner[OrderPosterior]):
    """Posterior probabilities of edges and Markov blankets, over all Bayesian networks.

    Markov chains sample orders of the columns, and the networks that fit each order are summed
    exactly under the BDeu score. The prior is uniform over (order, network) pairs. That is not
    uniform over networks: it favours those that fit many orders.

    Scoring takes O(rows × n × C**max_parents) for n columns with C candidate parents each.

    Parameters
    ----------
    max_parents
        The most parents of a column.
    equivalent_sample_size
        The mass of the BDeu prior; by default as in `BayesianTree`.
    n_candidates
        Draw a column's parents from this many columns (at most 64), those that best predict it
        alone, or together with one or two others as in an XOR. By default all, where that is
        affordable; otherwise fewer, with a warning.
    n_samples, burn_in
        The sweeps that each chain keeps, and those before. A sweep redraws every column's place.
        By default 100 to 5,000 are kept, by the work in each, after a third as many; if the
        chains then disagree, they run once more, longer and with more temperatures.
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
        The best-scoring network found.
    equivalent_sample_size_
        The mass that was used.
    converged_
        Whether all the standard errors are within `tol`.

    Examples
    --------
    >>> a, b = [0, 0, 1, 1] * 20, [0, 1, 0, 1] * 20
    >>> frame = pd.DataFrame({"a": a, "b": b, "both": np.logical_and(a, b)})
    >>> sorted(OrderMCMC().fit(frame).causal_graph_.edges)
    [('a', 'both'), ('b', 'both')]
    """

    def __init__(
        self,
        max_parents: int = 3,
        equivalent_sample_size: float | None = None,
        *,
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
        self.n_candidates = n_candidates
        self.n_samples = n_samples
        self.burn_in = burn_in
        self.n_chains = n_chains
        self.n_temperatures = n_temperatures
        self.tol = tol
        self.seed = seed
        self.n_jobs = n_jobs

    def fit(self, X: TableLike, y: None = None) -> Self:
        """Sample the posterior given complete rows, and return the estimator."""
        self._check_options()
        schema, codes = encode_table(X)
        schema.require_complete(codes, "OrderMCMC")
        self._check_size(codes.shape[1], self.n_samples or _FEWEST_SWEEPS, self.n_temperatures)
        width = self._n_candidates(*codes.shape)
        sample_size = self._sample_size(schema, codes)
        families = score_families(schema, codes, self.max_parents, width, sample_size)
        n_samples = self.n_samples or _affordable_sweeps(families, self.n_temperatures)
        rng = np.random.default_rng(self.seed)
        draws = self._run(families, n_samples, self.n_temperatures, rng)
        if self.n_samples is None and draws.errors().max() > self.tol:
            n_samples *= _RETRY_FACTOR
            draws = self._run(families, n_samples, 2 * self.n_temperatures - 1, rng)
        self.parameters_ = OrderPosterior(
            schema,
            codes,
            sample_size,
            families,
            draws.orders,
            draws.best[families.scores[draws.best].sum(axis=1).argmax()],
            draws.edges.mean(axis=0).clip(0, 1),
            draws.blankets.mean(axis=0).clip(0, 1),
            draws.errors(),
        )
        self._warn_unconverged(n_samples)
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

        Without a `seed`, each call draws afresh.
        """
        posterior, rng = self._fitted, np.random.default_rng(seed)
        n_samples = check_count(n_samples, "n_samples")
        n_cpds, what = n_samples * len(posterior.best), f"{n_samples:,} networks"
        check_memory(_BYTES_PER_CPD * n_cpds, what)
        orders = rng.choice(posterior.orders, n_samples)
        draws = posterior.families.kernel(draw_key(rng)).choose(orders)
        sizes = posterior.schema.cardinalities
        n_entries = sum(posterior.families.table_sizes(chosen, sizes).sum() for chosen in draws)
        check_memory(_BYTES_PER_CPD * n_cpds + 8 * n_entries, what)
        return [_network(posterior, chosen) for chosen in draws]

    def _run(
        self, families: Families, n_samples: int, n_rungs: int, rng: np.random.Generator
    ) -> _Draws:
        self._check_size(len(families.candidates), n_samples, n_rungs)
        burn_in = n_samples // 3 if self.burn_in is None else self.burn_in
        run_chain = partial(_run_chain, families, n_rungs, burn_in, n_samples)
        chains = parallel_map(run_chain, rng.spawn(self.n_chains), self.n_jobs, "Order chains")
        return _Draws(*map(np.concatenate, zip(*chains, strict=True)))

    def _check_size(self, n_columns: int, n_samples: int, n_rungs: int) -> None:
        n_sweeps = max(n_samples, (self.burn_in or 0) // _TUNING_ROUNDS) + n_rungs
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
    n, width = families.candidates.shape
    work = n_temperatures * (width + 2) * (len(families.scores) / 4 + _WORK_PER_SCORE * n)
    return min(max(int(_BUDGET / work), _FEWEST_SWEEPS), _MOST_SWEEPS)


def _run_chain(
    families: Families, n_rungs: int, burn_in: int, n_samples: int, rng: np.random.Generator
) -> _Draws:
    kernel, n = families.kernel(draw_key(rng)), len(families.candidates)
    orders = np.array([rng.permutation(n) for _ in range(n_rungs)])
    betas = np.geomspace(1, 0.01, n_rungs)
    for _ in range(_TUNING_ROUNDS):
        betas = _respace(betas, kernel.sweep(orders, betas, -(-burn_in // _TUNING_ROUNDS))[1])
    visited, _ = kernel.sweep(orders, betas, n_samples)
    edges, blankets = np.stack([kernel.features(half) for half in np.array_split(visited, 2)], 1)
    return _Draws(visited, edges, blankets, _best_families(families, visited, rng))


def _respace(betas: FloatArray, refusals: FloatArray) -> FloatArray:
    """Move the inverse temperatures so that every exchange is refused equally often."""
    barrier = np.r_[0, np.cumsum(refusals + 1e-3)]
    return np.exp(np.interp(np.linspace(0, barrier[-1], len(betas)), barrier, np.log(betas)))


def _best_families(families: Families, orders: IntArray, rng: np.random.Generator) -> IntArray:
    """Cool the order that holds the best network, and return the best network seen, (1, n)."""
    kernel = families.kernel(draw_key(rng), reach=0)

    def best_of(orders: IntArray) -> IntArray:
        return orders[[families.scores[kernel.choose(orders)].sum(axis=1).argmax()]]

    seen = [best_of(orders)]
    current = seen[0].copy()
    seen += [kernel.sweep(current, np.array([b]), _POLISHING_SWEEPS)[0] for b in _POLISHING_BETAS]
    return kernel.choose(best_of(np.concatenate(seen)))


def _network(posterior: OrderPosterior, chosen: IntArray) -> DiscreteBayesianNetwork:
    families, sizes = posterior.families.parents(chosen), posterior.schema.cardinalities
    tables = []
    for child, parents in enumerate(families):
        shape = sizes[[child, *parents]].tolist()
        check_memory(8 * math.prod(shape), f"The CPD of {posterior.schema.columns[child]!r}")
        cells = np.ravel_multi_index(tuple(posterior.codes.T[[child, *parents]]), shape)
        counts = np.bincount(cells, minlength=math.prod(shape)).reshape(shape[0], -1)
        smoothed = counts + posterior.sample_size / counts.size
        tables.append(smoothed / smoothed.sum(axis=0))
    return bayesian_network(posterior.schema, families, tables)
