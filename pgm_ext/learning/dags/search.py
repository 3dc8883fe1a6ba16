"""One network of high score, by local search over orders, and structural EM for empty cells.

References
----------
Friedman, "The Bayesian structural EM algorithm", 1998.
"""

import math
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from pgm_ext._kernels.trees_dags import FamilyScores, OrderSearch
from pgm_ext._utils.checks import check_count, check_entries, check_shape
from pgm_ext._utils.frames import MAX_CATEGORIES, Codes, as_row_weights
from pgm_ext._utils.numerics import draw_key
from pgm_ext._utils.states import MISSING
from pgm_ext._utils.types import FloatArray, IntArray, Seed
from pgm_ext.errors import TooLargeError
from pgm_ext.learning.dags.completion import available_case_forest, complete_rows
from pgm_ext.learning.dags.constraints import EdgeConstraints, Edges, random_order
from pgm_ext.learning.dags.scores import MOST_ENTRIES, Score

Dag: TypeAlias = tuple[tuple[int, ...], ...]

# Tuned to 10,000 rows of the first five networks in the benchmark `learn_network`.
_PATIENCE_PER_COLUMN, _LEAST_PATIENCE = 3, 100
_MOST_ROUNDS = 12  # of structural EM
_NEGLIGIBLE_GAIN = 1.0  # nats of expected score, at which structural EM stops


def search_dag(
    codes: Codes,
    cardinalities: ArrayLike,
    *,
    score: str = "bic",
    max_parents: int | None = None,
    required: Edges = (),
    forbidden: Edges = (),
    weights: ArrayLike | None = None,
    seed: Seed = 0,
) -> Dag:
    """Return each column's parents in a network of high score.

    Parameters
    ----------
    codes, cardinalities
        (n_rows, n_columns) state indices, with -1 for an empty cell, and the numbers of states.
    score, max_parents, seed
        As in `pgm_ext.structure.learn_network`.
    required, forbidden
        Edges, as (parent, child) pairs of column numbers.
    weights
        One for each row, which count as repetitions.

    Examples
    --------
    >>> codes = np.array([[0, 0, 0], [0, 1, 0], [1, 0, 0], [1, 1, 1]] * 20)
    >>> search_dag(codes, [2, 2, 2])
    ((), (), (0, 1))
    """
    sizes = np.array(cardinalities, np.intp)
    check_shape(sizes, "cardinalities", (None,))
    check_entries(sizes, (sizes > 0) & (sizes <= MAX_CATEGORIES), "cardinalities", "1 to 4,096")
    check_shape(codes, "codes", (None, len(sizes)))
    if not codes.size or codes.dtype.kind not in "iu":
        raise ValueError("codes must be integers, with at least one row and column.")
    check_entries(codes, (codes >= MISSING) & (codes < sizes), "codes", "a state index or -1")
    constraints = EdgeConstraints.of(range(len(sizes)), required, forbidden, max_parents)
    search = DagSearch(sizes, Score(score), constraints)
    return search.run(codes, as_row_weights(weights, codes), np.random.default_rng(seed))


@dataclass(frozen=True, eq=False)
class DagSearch:
    """A search's options, for columns with these `cardinalities`."""

    cardinalities: IntArray
    score: Score
    constraints: EdgeConstraints
    patience: int | None = None

    def __post_init__(self) -> None:
        if self.patience is not None:
            check_count(self.patience, "patience", minimum=0)
        for child, parents in enumerate(self.constraints.required_parents):
            size = math.prod(self.cardinalities[[child, *parents]].tolist())
            if size > MOST_ENTRIES:
                raise TooLargeError(
                    f"The required parents of {self.constraints.columns[child]!r} give it a CPD "
                    f"of {size:,} entries, over the limit of {MOST_ENTRIES:,}."
                )

    def run(self, codes: Codes, weights: FloatArray | None, rng: np.random.Generator) -> Dag:
        """Return each column's parents, given valid codes and weights."""
        if weights is None:
            weights = np.ones(len(codes))
        elif not weights.all():
            codes, weights = codes[weights > 0], weights[weights > 0]
        # A constant tells nothing, though under BDeu an edge to or from it can raise the score.
        varies = ((codes != codes.max(axis=0)) & (codes != MISSING)).any(axis=0)
        optional = self.constraints.optional & varies & varies[:, None]
        search = replace(self, constraints=replace(self.constraints, optional=optional))
        if codes.min() == MISSING:
            return search._structural_em(codes, weights, rng)
        scores = self.score.on(codes, self.cardinalities, weights)
        return search._improve(scores, self.constraints.required_parents, rng)

    def _improve(self, scores: FamilyScores, start: Dag, rng: np.random.Generator) -> Dag:
        """Return a network that scores at least as high as `start`."""
        rules, patience = self.constraints, self.patience
        if patience is None:
            patience = max(_PATIENCE_PER_COLUMN * len(start), _LEAST_PATIENCE)
        edges = np.zeros_like(rules.required)
        for child, parents in enumerate(start):
            edges[child, list(parents)] = True
        order, key = random_order(edges, rng), draw_key(rng)
        required, optional = rules.required.view(np.uint8), rules.optional.view(np.uint8)
        search = OrderSearch(scores, required, optional, rules.max_parents, start, order, key)
        return search.run(patience)

    def _structural_em(self, codes: Codes, weights: FloatArray, rng: np.random.Generator) -> Dag:
        """Complete the rows under the network, search on those, and repeat while that gains."""
        dag = self.constraints.required_parents
        guide = available_case_forest(codes, self.cardinalities, weights)
        for _ in range(_MOST_ROUNDS):
            filled, shares = complete_rows(codes, self.cardinalities, weights, guide, rng)
            scores = self.score.on(filled, self.cardinalities, shares)
            previous, dag = dag, self._improve(scores, dag, rng)
            if _total(scores, dag) < _total(scores, previous) + _NEGLIGIBLE_GAIN:
                break
            guide = dag
        return dag


def _total(scores: FamilyScores, dag: Dag) -> float:
    return sum(scores.family(child, parents) for child, parents in enumerate(dag))
