import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pytest
from scipy.spatial.distance import pdist, squareform

from pgm_ext.models import DynamicTree
from pgm_ext.plot.surface import plot_surface
from pgm_ext.structure.search import search_forest, search_trees


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def test_three_trees_lie_at_their_edit_distances():
    result = search_trees(
        nx.path_graph(3, nx.DiGraph), lambda t: t.out_degree(0) + t.out_degree(2) / 2
    )
    ax = plot_surface(result)
    dots, order = ax.collections[0], result.visited.scores.argsort()
    assert squareform(pdist(dots.get_offsets())) == pytest.approx(result.visited.distances(order))
    assert dots.get_array().tolist() == [1, 1.5, 2]
    assert ax.lines[0].get_xydata()[[0, -1]].tolist() == dots.get_offsets()[[0, -1]].tolist()


@pytest.mark.parametrize(("shape", "unit"), [((8,), "edit"), ((20, 20), "re-parented")])
def test_a_forest_search_is_thinned(shape, unit):
    result = search_forest(
        DynamicTree(shape).given(np.zeros(shape)), max_evaluations=5000, start="prior"
    )
    ax = plot_surface(result, max_points=9)
    assert len(ax.collections[0].get_offsets()) == 9
    assert ax.collections[0].get_array().max() == result.log_joint
    assert unit in ax.get_xlabel()


def test_one_impossible_structure_is_drawn_grey():
    ax = plot_surface(search_trees(nx.path_graph(2, nx.DiGraph), lambda _: -np.inf))
    assert [len(dots.get_offsets()) for dots in ax.collections] == [0, 1]
