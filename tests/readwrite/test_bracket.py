import networkx as nx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pgm_ext.readwrite.bracket import format_bracket, parse_bracket
from tests.oracles.edit_distance import from_parents


def test_forests_empty_labels_and_spaces():
    forest = parse_bracket(" {a b{} {c}}\n{d}\n")
    assert list(forest.nodes(data="label")) == [(0, "a b"), (1, ""), (2, "c"), (3, "d")]
    assert list(forest.edges) == [(0, 1), (0, 2)]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.text("{}\\ a\n\r\t\xa0"), min_size=4, max_size=4))
def test_any_label_survives_a_round_trip(labels):
    tree = from_parents([-1, 0, 1, 0], labels)
    assert nx.utils.graphs_equal(parse_bracket(format_bracket(tree)), tree)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("indent", ["", "  ", "\t"])
def test_layout_is_no_part_of_a_label(end, indent):
    lines = ["{ top", "{two  words }", "{wrapped", "text}", "{", "}", "}"]
    tree = parse_bracket((end + indent).join(lines))
    assert format_bracket(tree) == "{top{two  words}{wrapped text}{}}"


def test_a_line_feed_in_a_label_survives_windows_line_ends():
    text = format_bracket(from_parents([-1], [" a\nb\n"])).replace("\n", "\r\n")
    assert parse_bracket(text).nodes[0]["label"] == " a\nb\n"


def test_depth_needs_no_recursion():
    text = "{a" * 10_000 + "}" * 10_000
    assert format_bracket(parse_bracket(text)) == text


def test_an_undirected_tree_by_shape():
    assert format_bracket(nx.path_graph(3), label=None, root=1) == "{{}{}}"


@pytest.mark.parametrize(
    ("text", "position"), [("{a{b}", 0), ("{a}}", 3), ("a{b}", 0), ("{a{b}c}", 5), ("{a{b\\}", 2)]
)
def test_errors_name_the_position(text, position):
    with pytest.raises(ValueError, match=f"position {position}"):
        parse_bracket(text)
