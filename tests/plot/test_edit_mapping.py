import matplotlib.pyplot as plt
import pytest
from matplotlib.colors import to_hex

from pgm_ext.plot._tree_layout import tree_layout
from pgm_ext.plot.edit_mapping import COLORS, plot_edit_mapping
from pgm_ext.readwrite.bracket import parse_bracket
from pgm_ext.structure.edit_distance import tree_edit_script


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def test_layout_centres_parents_over_their_leaves():
    layout = tree_layout(parse_bracket("{r{a{b}{c}}{d}}{e}"))
    assert list(layout.values()) == [(1.25, 0), (0.5, -1), (0, -2), (1, -2), (2, -1), (3, 0)]


def test_edits_are_coloured_and_labels_stay_text():
    ax = plot_edit_mapping(parse_bracket("{r{x{a}{b}}{$^$}}"), parse_bracket("{r{a}{b}{c}}"))
    ax.figure.canvas.draw()
    colors = [to_hex(color) for color in ax.collections[1].get_facecolors()]
    assert colors == [COLORS[kind] for kind in ("keep", "delete", "keep", "keep", "relabel")]
    assert len(ax.patches) == 4
    assert "$^$" in [text.get_text() for text in ax.texts]


def test_an_empty_source():
    assert plot_edit_mapping(parse_bracket(""), parse_bracket("{a}")).get_title().endswith(" 1")


def test_a_script_for_other_trees_is_refused():
    a, b = parse_bracket("{a}"), parse_bracket("{a{b}}")
    with pytest.raises(ValueError, match="another pair"):
        plot_edit_mapping(b, a, tree_edit_script(a, b))


def test_edge_labels_are_compared_and_written():
    a, b = parse_bracket("{a{b}}"), parse_bracket("{a{b}}")
    a.edges[0, 1]["role"], b.edges[0, 1]["role"] = "old", "new"
    ax = plot_edit_mapping(a, b, edge_label="role")
    assert ax.get_title().endswith(" 1")
    assert {"old", "new"} <= {text.get_text() for text in ax.texts}
