# Disjoint sets, as a forest in which leaders[i] is i's parent and a root leads itself. Two sets are
# merged by making one root the leader of the other.
#
# Tarjan and van Leeuwen, "Worst-case analysis of set union algorithms", 1984.


cdef inline Py_ssize_t find_root(Py_ssize_t* leaders, Py_ssize_t member) noexcept nogil:
    """The root of a member's set. The path to it is halved on the way."""
    while leaders[member] != member:
        leaders[member] = leaders[leaders[member]]
        member = leaders[member]
    return member
