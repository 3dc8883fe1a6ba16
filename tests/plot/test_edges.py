import matplotlib.pyplot as plt
import pandas as pd
import pytest

from pgm_ext.plot import plot_edge_graph, plot_edge_matrix
from pgm_ext.structure import BayesianTree

NAMES = ["$\\bad$", 7, "c"]
DIRECTED = pd.DataFrame([[0, 0.9, 0.01], [0, 0, 0.5], [0, 0.5, 0]], NAMES, NAMES)


@pytest.fixture
def ax():
    figure, ax = plt.subplots()
    yield ax
    figure.canvas.draw()
    plt.close(figure)


def test_the_matrix_is_aligned_by_name(ax):
    plot_edge_matrix(DIRECTED.iloc[::-1], ax)
    assert (ax.images[0].get_array() == DIRECTED.to_numpy()).all()
    assert ax.get_ylabel() == "parent"


def test_the_graph_has_an_arrow_for_each_probable_edge(ax):
    assert sum(bool(text.arrow_patch) for text in plot_edge_graph(DIRECTED, ax).texts) == 3


def test_a_tree_posterior_has_one_line_to_a_pair(ax):
    plot_edge_graph(BayesianTree().fit([[0, 1], [1, 0]]), ax)
    assert sum(bool(text.arrow_patch) for text in ax.texts) == 1


def test_other_numbers_are_refused():
    with pytest.raises(ValueError, match="from 0 to 1"):
        plot_edge_matrix(DIRECTED * 2)
