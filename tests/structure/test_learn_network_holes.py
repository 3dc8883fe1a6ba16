"""Many empty cells neither hide an edge nor make one."""

import numpy as np
import pandas as pd
import pytest

from pgm_ext.structure import learn_network


@pytest.mark.parametrize(
    ("n_states", "n_rows", "empty", "score"), [(3, 2000, 0.7, "bic"), (20, 1000, 0.3, "bdeu")]
)
def test_only_the_true_edge_is_found(n_states, n_rows, empty, score):
    rng = np.random.default_rng(0)
    u, other = rng.integers(n_states, size=(2, n_rows))
    frame = pd.DataFrame({"u": u, "v": (u + rng.integers(2, size=n_rows)) % n_states, "w": other})
    network = learn_network(frame.mask(rng.random(frame.shape) < empty), score)
    assert list(map(set, network.edges)) == [{"u", "v"}]
