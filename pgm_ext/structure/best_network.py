"""One good Bayesian network for a table."""

import numpy as np
from numpy.typing import ArrayLike
from pgmpy.models import DiscreteBayesianNetwork

from pgm_ext._utils.frames import TableLike, as_row_weights, encode_table
from pgm_ext._utils.types import Seed
from pgm_ext.learning.dags.constraints import EdgeConstraints, Edges
from pgm_ext.learning.dags.scores import Score
from pgm_ext.learning.dags.search import DagSearch
from pgm_ext.learning.network_em import fit_tables, to_bayesian_network


def learn_network(
    frame: TableLike,
    score: str = "bic",
    max_parents: int | None = None,
    required: Edges = (),
    forbidden: Edges = (),
    seed: Seed = 0,
    *,
    sample_weight: ArrayLike | None = None,
    equivalent_sample_size: float = 1.0,
    patience: int | None = None,
) -> DiscreteBayesianNetwork:
    """Return a Bayesian network of high score, with its CPDs fitted.

    The search is an iterated local search over orders of the columns. It ends in a network that no
    added or dropped edge within its order improves, which need not be the best of all.

    Parameters
    ----------
    frame
        Discrete columns, as a frame or a two-dimensional array. Empty cells are taken to be missing
        at random, and are handled by structural EM.
    score
        "bic", "bdeu" or "k2".
    max_parents
        The most parents of a column. By default only the score limits them.
    required, forbidden
        The edges that the network must and must not have, as (parent, child) pairs of names.
    seed
        The source of randomness.
    sample_weight
        How many times each row counts. A Series is matched to the frame by its index.
    equivalent_sample_size
        The mass of the BDeu prior, in the score "bdeu" and, under any score, in the CPDs.
    patience
        The search stops once this many random perturbations in a row have led to nothing better.
        By default 3 for each column, and at least 100.

    References
    ----------
    Teyssier and Koller, "Ordering-based search: a simple and effective algorithm for learning
    Bayesian networks", 2005.

    Examples
    --------
    >>> import pandas as pd
    >>> a, b = [0, 0, 1, 1] * 20, [0, 1, 0, 1] * 20
    >>> frame = pd.DataFrame({"a": a, "b": b, "both": np.logical_and(a, b)})
    >>> sorted(learn_network(frame).edges)
    [('a', 'both'), ('b', 'both')]
    """
    scoring, rng = Score(score, equivalent_sample_size), np.random.default_rng(seed)
    schema, codes = encode_table(frame)
    weights, sizes = as_row_weights(sample_weight, frame), schema.cardinalities
    constraints = EdgeConstraints.of(schema.columns, required, forbidden, max_parents)
    parents = DagSearch(sizes, scoring, constraints, patience).run(codes, weights, rng)
    fit = fit_tables(
        codes,
        sizes,
        parents,
        weights=weights,
        equivalent_sample_size=equivalent_sample_size,
        seed=rng,
    )
    return to_bayesian_network(schema, parents, fit.parameters)
