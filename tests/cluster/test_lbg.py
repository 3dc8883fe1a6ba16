import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from pgm_ext.cluster import LBG

X = np.random.default_rng(0).normal(size=(500, 3))


@pytest.mark.parametrize("size", [1, 5, 16])
def test_the_codebook_is_a_fixed_point_of_k_means(size):
    model = LBG(size, tol=0).fit(X)
    distances = cdist(X, model.cluster_centers_, "sqeuclidean")
    assert_array_equal(model.encode(X), distances.argmin(axis=1))
    assert_allclose(model.cluster_centers_, [X[model.labels_ == k].mean(0) for k in range(size)])
    assert_allclose([model.distortion_, -model.score(X)], distances.min(axis=1).mean())
    assert (np.diff(model.trace_) < 0).all()


def test_splitting_stops_at_the_distortion():
    model = LBG(distortion=0.5).fit(X)
    assert model.distortion_ <= 0.5 < model.trace_[-2]
    assert len(LBG(4, distortion=0.5).fit(X).cluster_centers_) == 4


@pytest.mark.parametrize("model", [LBG(8), LBG(distortion=0)])
def test_no_cell_is_empty(model):
    data = np.repeat(X[:3], [50, 7, 1], axis=0)
    assert len(model.fit(data).cluster_centers_) == 3
    assert_allclose(model.decode(model.encode(data)), data)


def test_cells_that_are_tiny_beside_the_data():
    data = np.array([[0], [1], [10], [11], [1e10], [1e10 + 1], [1e10 + 10], [1e10 + 11]])
    assert LBG(4).fit(data).distortion_ == pytest.approx(0.25)


@pytest.mark.parametrize("codes", [[-1], [2], [0.5]])
def test_bad_codes(codes):
    with pytest.raises(ValueError, match="codes"):
        LBG(2).fit(X).decode(codes)
