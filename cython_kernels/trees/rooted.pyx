"""Loops over a graph's dicts, which in Python would outlast the work on a small tree.

The walk is depth first, with a stack of the open nodes' children, so nothing recurses.
"""

from cpython.dict cimport PyDict_Next
from cpython.object cimport PyObject
from libc.stdlib cimport calloc, free

from common.buffers cimport checked


cdef struct Level:
    Py_ssize_t parent
    Py_ssize_t cursor  # into its children


def sources(predecessors):
    """Return the nodes that no edge leads to."""
    return [node for node, parents in predecessors.items() if not len(parents)]


def walk(dict neighbours, list roots, bint directed):
    """Return the nodes in preorder, their parents' indices and their depths, if all are reached.

    Each node leaves `neighbours` as it is reached, so one reached twice raises `KeyError`.
    """
    cdef Py_ssize_t n = len(neighbours), index = 0, depth = 0
    cdef list nodes = [None] * n, parents = [None] * n, depths = [None] * n
    cdef list families = [{root: None for root in roots}] * (n + 1)
    cdef Level* levels = <Level*>checked(calloc(n + 1, sizeof(Level)))
    cdef PyObject* child
    levels[0].parent = -1
    try:
        while depth >= 0:
            if not PyDict_Next(families[depth], &levels[depth].cursor, &child, NULL):
                depth -= 1
                continue
            node = <object>child
            if not directed and depth > 1 and node == nodes[levels[depth - 1].parent]:
                continue
            children = neighbours.pop(node)
            nodes[index], parents[index], depths[index] = node, levels[depth].parent, depth
            depth += 1
            families[depth] = children if type(children) is dict else dict.fromkeys(children)
            levels[depth] = Level(index, 0)
            index += 1
    finally:
        free(levels)
    return nodes, parents, depths


def look_up(attributes, nodes, label):
    """Return one attribute of each node."""
    return [attributes[node][label] for node in nodes]
