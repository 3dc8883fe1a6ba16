"""Pseudo-likelihood over merged cells, against a sum over every cell."""

import numpy as np
import pytest
from scipy.special import logsumexp

from pgm_ext._kernels import learning_fields
from pgm_ext.learning.fields.design import empty_graph

pytestmark = pytest.mark.kernel

SIZES = np.array([2, 3, 2, 4, 2], dtype=np.intp)
SCOPES = [[0, 1], [1, 2, 3], [3, 1], [4]]


@pytest.mark.parametrize("n_rows", [1, 3, 200])  # from no merging to nearly all
def test_merging_cells_keeps_the_objective(n_rows):
    rng, graph = np.random.default_rng(0), empty_graph(SIZES, SCOPES)
    logs, row_weights = rng.normal(size=len(graph.log_values)), rng.random(n_rows)
    rows = np.where(rng.random((n_rows, 5)) < 0.1, -1, rng.integers(SIZES, size=(n_rows, 5)))
    tables = np.split(logs, graph.table_offsets[1:-1])
    expected = 0
    for row, variable in np.ndindex(rows.shape):
        factors = [(s, t) for s, t in zip(SCOPES, tables, strict=True) if variable in s]
        if all(rows[row, scope].min() >= 0 for scope, _ in factors):
            index = [slice(None) if v == variable else k for v, k in enumerate(rows[row])]
            scores = sum(t.reshape(SIZES[s])[tuple(index[v] for v in s)] for s, t in factors)
            expected += row_weights[row] * (scores[rows[row, variable]] - logsumexp(scores))

    cells, merged = learning_fields.distinct_cells(graph, rows, row_weights)
    found = learning_fields.pseudo_likelihood(graph, logs, rows, cells, merged, np.zeros(len(logs)))
    assert found == pytest.approx(expected, rel=1e-10)
    assert len(cells) <= 6 + 48 + 24 + 24 + 2
