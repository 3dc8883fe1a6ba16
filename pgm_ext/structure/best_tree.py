"""The most likely tree over the columns of a table."""

import math

import numpy as np
from numpy.typing import ArrayLike
from pgmpy.models import DiscreteBayesianNetwork

from pgm_ext._utils.checks import check_number
from pgm_ext._utils.frames import TableLike, as_row_weights, encode_table
from pgm_ext._utils.types import Variable
from pgm_ext.learning.pair_counts import PairCounter
from pgm_ext.learning.trees import fit_forests, tree_network
from pgm_ext.networks.domain import Domain


def chow_liu(
    frame: TableLike,
    pseudo_count: float = 1,
    *,
    sample_weight: ArrayLike | None = None,
    root: Variable = None,
    forest: bool = False,
    edge_penalty: float | None = None,
) -> DiscreteBayesianNetwork:
    """Return the tree-shaped network of highest likelihood, with its CPDs.

    It is the spanning tree of greatest mutual information. Every column is a node, constant and
    independent ones included. The cost is O(rows × columns²).

    Parameters
    ----------
    frame
        Discrete columns without empty cells, as a frame or a two-dimensional array.
    pseudo_count
        Added to each cell of each pair's table, for both the structure and the CPDs.
    sample_weight
        How many times each row counts.
    root
        The column that the edges point away from; by default the first.
    forest
        Leave out the edges that gain less log-likelihood than their parameters cost.
    edge_penalty
        That cost, in nats per parameter; by default BIC's, log(rows) / 2. Implies `forest`.

    References
    ----------
    Chow and Liu, "Approximating discrete probability distributions with dependence trees", 1968.

    Examples
    --------
    >>> import pandas as pd
    >>> frame = pd.DataFrame({"rain": [0, 0, 1, 1] * 9, "wet": list("nnyy") * 9, "n": [0, 1] * 18})
    >>> network = chow_liu(frame, forest=True)
    >>> list(network.nodes), list(network.edges)
    (['rain', 'wet', 'n'], [('rain', 'wet')])
    """
    pseudo_count = check_number(pseudo_count, "pseudo_count", minimum=0)
    if edge_penalty is not None:
        edge_penalty = check_number(edge_penalty, "edge_penalty", minimum=0)
    schema, codes = encode_table(frame)
    schema.require_complete(codes, "chow_liu")
    weights = as_row_weights(sample_weight, frame)
    position = 0 if root is None else Domain(schema.columns, schema.cardinalities).index(root)
    if forest and edge_penalty is None:
        edge_penalty = math.log(max(len(codes) if weights is None else weights.sum(), 1)) / 2

    counter = PairCounter.of(schema)
    counts = counter.count(codes, weights)
    own = counts.diagonal() + pseudo_count
    counts += pseudo_count * (counter.column_of[:, None] != counter.column_of)
    np.fill_diagonal(counts, own)
    fitted = fit_forests(counter, counts[None], penalty=edge_penalty, root=position)
    return tree_network(schema, fitted.parents[0], fitted.tables[0])
