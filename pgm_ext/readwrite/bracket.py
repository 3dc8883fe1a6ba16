"""Bracket notation for ordered labelled trees: ``{root{child}{child}}``."""

import re
from collections.abc import Hashable

import networkx as nx

from pgm_ext.networks.rooted import labels_of, preorder

_TOKEN = re.compile(r"\{((?:[^{}\\]+|\\.?)*)|\}|\S", re.DOTALL)
_ESCAPE_OR_SPACE = re.compile(r"\\(?:\r(?=\n))?([{}\\\s])|\s+")
_SPECIAL = re.compile(r"[{}\\\r\n]|\A\s|\s\Z")


def parse_bracket(text: str, *, label: Hashable = "label") -> nx.DiGraph:
    r"""Read a tree, or several in a row as a forest.

    A label is the text between an opening brace and the next brace, and may be empty. White space
    around it is ignored, and a line break inside it is one space, whatever the indentation. A
    backslash before a brace, a backslash or white space makes that character part of the label.

    Parameters
    ----------
    text
        The trees.
    label
        The node attribute that takes each label.

    Returns
    -------
    networkx.DiGraph
        Nodes 0, 1, ... in preorder, with their text in the attribute `label`.

    References
    ----------
    The notation is that of Pawlik and Augsten's RTED and APTED programs.

    Examples
    --------
    >>> tree = parse_bracket("{a{b}{c}}")
    >>> list(tree.edges), tree.nodes[2]
    ([(0, 1), (0, 2)], {'label': 'c'})
    """
    if not isinstance(text, str):
        raise TypeError(f"text must be a string, not {type(text).__name__}.")
    forest = nx.DiGraph()
    unclosed: list[tuple[int, int]] = []
    for token in _TOKEN.finditer(text):
        if token[1] is not None:
            node = len(forest)
            forest.add_node(node)
            forest.nodes[node][label] = _ESCAPE_OR_SPACE.sub(_in_label, token[1])
            if unclosed:
                forest.add_edge(unclosed[-1][0], node)
            unclosed.append((node, token.start()))
        elif token[0] == "}" and unclosed:
            unclosed.pop()
        else:
            raise ValueError(f"Unexpected {token[0]!r} at position {token.start()}.")
    if unclosed:
        raise ValueError(f"The '{{' at position {unclosed[-1][1]} is never closed.")
    return forest


def _in_label(match: re.Match[str]) -> str:
    """Return what an escape, or a run of white space, stands for in a label."""
    if match[1]:
        return match[1]
    if match.start() == 0 or match.end() == len(match.string):
        return ""
    return " " if "\n" in match[0] or "\r" in match[0] else match[0]


def format_bracket(
    tree: nx.Graph, *, label: Hashable = "label", root: Hashable | None = None
) -> str:
    """Write a tree or forest as `parse_bracket` reads it.

    Parameters
    ----------
    tree
        With edges from parent to child, or undirected.
    label
        The node attribute to write with `str`; None leaves the labels empty.
    root
        The root of an undirected tree.

    Examples
    --------
    >>> format_bracket(parse_bracket("{a{b} {c}}"))
    '{a{b}{c}}'
    """
    nodes, _, depths = preorder(tree, root)
    texts = [""] * len(nodes) if label is None else labels_of(tree, nodes, label)
    pieces, n_open = [], 0
    for text, depth in zip(texts, depths, strict=True):
        pieces.append("}" * (n_open - depth) + "{" + _SPECIAL.sub(r"\\\g<0>", str(text)))
        n_open = depth + 1
    return "".join(pieces) + "}" * n_open
