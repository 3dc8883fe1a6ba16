import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose

from pgm_ext.plot.ellipses import plot_ellipses
from pgm_ext.plot.paths import plot_paths
from pgm_ext.plot.tracks import plot_track


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_an_ellipse_is_a_contour():
    covariance = np.array([[4, 1.5], [1.5, 1]])
    [outline] = plot_ellipses([[1, 2]], [covariance], n_std=3).collections[0].get_paths()
    offsets = outline.vertices - [1, 2]
    assert_allclose((offsets @ np.linalg.inv(covariance) * offsets).sum(axis=1), 9)
    with pytest.raises(ValueError, match="covariances"):
        plot_ellipses([[0, 0]], [-covariance])


def test_paths_run_from_start_to_end():
    paths = [[[0, 0], [1, 1], [1, 2]], [[5, 5]]]
    lines, starts, ends = plot_paths(paths, labels=["a", "b"]).collections
    assert_allclose(lines.get_segments()[0], paths[0])
    assert_allclose(starts.get_offsets(), [[0, 0], [5, 5]])
    assert_allclose(ends.get_offsets(), [[1, 2], [5, 5]])


def test_a_track_joins_the_centres_of_its_boxes():
    ax = plot_track([(0, 0, 4, 2), (2, 2, 4, 2), (4, 6, 4, 2)], np.zeros((9, 12)), every=5)
    assert_allclose(ax.lines[0].get_xydata(), [[2, 1], [4, 3], [6, 7]])
    assert [patch.get_xy() for patch in ax.patches] == [(0, 0), (4, 6)]
