# A graph from which variables are eliminated while they have few neighbours. Edges are kept both in
# linked lists and in a hash set, so that no step costs more because a neighbour is a hub.

from libc.math cimport INFINITY
from libc.stdint cimport uint64_t

from common.draws cimport random_bits

cdef enum:
    MOST_NEIGHBOURS = 30  # more would make a table of over 16 GiB

cdef struct Links:
    Py_ssize_t n_variables
    Py_ssize_t n_links
    Py_ssize_t n_slots  # a power of two
    Py_ssize_t* slots  # the hash set of edges; 0 is empty
    Py_ssize_t* targets
    Py_ssize_t* following
    Py_ssize_t* heads  # each variable's first link; 0 ends a list
    Py_ssize_t* degrees  # -1 once eliminated


cdef inline Py_ssize_t* slot_of(const Links* links, Py_ssize_t code) noexcept nogil:
    """The slot that holds `code`, or else the empty one that would."""
    cdef uint64_t at = random_bits(0, code) & (links.n_slots - 1)
    while links.slots[at] and links.slots[at] != code:
        at = (at + 1) & (links.n_slots - 1)
    return links.slots + at


cdef inline Py_ssize_t edge_code(const Links* links, Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    return min(a, b) * links.n_variables + max(a, b)


cdef inline void add_link(Links* links, Py_ssize_t source, Py_ssize_t target) noexcept nogil:
    links.n_links += 1
    links.targets[links.n_links], links.following[links.n_links] = target, links.heads[source]
    links.heads[source] = links.n_links
    links.degrees[source] += 1


cdef inline void connect(Links* links, Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    cdef Py_ssize_t code = edge_code(links, a, b)
    cdef Py_ssize_t* slot = slot_of(links, code)
    if not slot[0]:
        slot[0] = code
        add_link(links, a, b)
        add_link(links, b, a)


cdef inline Py_ssize_t neighbours(
    Links* links, Py_ssize_t variable, Py_ssize_t* out
) noexcept nogil:
    """Write and count the neighbours that remain, and unlink the others."""
    cdef Py_ssize_t n = 0
    cdef Py_ssize_t* link = links.heads + variable
    while link[0]:
        if links.degrees[links.targets[link[0]]] < 0:
            link[0] = links.following[link[0]]
        else:
            out[n] = links.targets[link[0]]
            n += 1
            link = links.following + link[0]
    return n


cdef inline double fill_in(
    Links* links, Py_ssize_t variable, const Py_ssize_t* cardinalities
) noexcept nogil:
    """The weight of the edges that eliminating `variable` would add; degree breaks ties."""
    cdef Py_ssize_t around[MOST_NEIGHBOURS]
    cdef Py_ssize_t i, j, n
    if not 0 <= links.degrees[variable] <= MOST_NEIGHBOURS:
        return INFINITY
    n = neighbours(links, variable, around)
    cdef double weight = n / (MOST_NEIGHBOURS + 1.0)
    for i in range(n):
        for j in range(i):
            if not slot_of(links, edge_code(links, around[i], around[j]))[0]:
                weight += cardinalities[around[i]] * cardinalities[around[j]]
    return weight


cdef inline void set_score(
    Py_ssize_t* winners, double* scores, Py_ssize_t n, Py_ssize_t variable, double score
) noexcept nogil:
    """Update a tournament of n variables, in which winners[1] has the lowest score."""
    cdef Py_ssize_t a, b, node = (n + variable) // 2
    scores[variable] = score
    while node:
        a, b = winners[2 * node], winners[2 * node + 1]
        winners[node] = a if scores[a] < scores[b] or (scores[a] == scores[b] and a < b) else b
        node //= 2
