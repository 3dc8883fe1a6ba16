"""Mini-bucket elimination with moment matching, and branch and bound under its bound.

The bucket of a variable x holds the tables of which x is the first to go. It is split into
mini-buckets j of bounded size. Shifts δ_j that sum to zero give them equal max-marginals on the
variables that they share, and each sends on

    m_j(s_j) = max_x [δ_j + Σ inputs_j(x, s_j)].

The messages without a scope sum to an upper bound U. Every other message leaves one bucket and
enters another, so for any joint state

    log weight = U - Σ_x loss_x,    loss_x = Σ_j [m_j(s_j) - Σ inputs_j(x, s_j)] ≥ 0.

The search minimises the loss from the root of the elimination tree down. The subtrees of a variable
are independent given the states above them, and each depends only on its context: the variables
above it that share a factor with it. Results are remembered by context, in a table that forgets on
collision. A subtree without a split bucket loses nothing, and is not searched.

Messages are row-major over scopes in the order of elimination, in one array.

Ihler, Flerova, Dechter and Otten, "Join-graph based cost-shifting schemes", 2012.
Marinescu and Dechter, "Memory intensive AND/OR search for combinatorial optimization", 2009.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY, NAN
from libc.stdint cimport int32_t, uint64_t
from libc.stdlib cimport calloc, free, malloc, qsort, realloc

from common.buffers cimport checked, data_of, doubles, integers
from common.draws cimport random_bits
from common.union_find cimport find_root
from common.vecmath cimport argmax, axpy, fill
from tables.factor_graph cimport Graph, indices, view
from tables.table_ops cimport (
    MAX_SUM, Table, Workspace, contract, multiply_row, note_work, release, size_of,
)

cdef enum:
    TABLE_WORK = 40  # of handling a table, beside its entries
    NODE_WORK = 8
    WIDEST_CONTEXT = 63  # bits

cdef struct Function:  # a factor, or the message of a mini-bucket
    Table table  # a message's scope is preceded by its bucket's variable
    Py_ssize_t next  # in its bucket, and later in its mini-bucket; -1 ends the list
    Py_ssize_t first_input  # of a message

cdef struct Node:  # a variable; one more, after the last, is above all the roots
    Py_ssize_t first_input, first_message, stop_message
    Py_ssize_t parent, first_child, sibling
    Py_ssize_t* context  # NULL if it is too wide to number its states
    Py_ssize_t n_context
    bint remembered  # by its context; any other node by its path, and only for `trace_back`
    bint relaxed  # some bucket of its subtree is split
    # The search of its subtree:
    uint64_t path, key
    Py_ssize_t best  # its state in the best solution, or -1
    double limit  # the loss to get under
    double spent  # the loss of its state, and of the children searched so far
    double least  # loss of the states tried: a lower bound, which is exact if there is a `best`

cdef struct Memo:
    uint64_t key
    double least
    int32_t owner  # the variable, plus 1
    int32_t best

MEMO_BYTES = sizeof(Memo)


cdef int ascending(const void* a, const void* b) noexcept nogil:
    return ((<indices>a)[0] > (<indices>b)[0]) - ((<indices>a)[0] < (<indices>b)[0])


@cython.final
cdef class MiniBuckets:
    """A plan that eliminates a reduced graph's variables in `order`, `largest` entries at a time.

    Planning allocates no table. `send` comes first, and then `search` and `trace_back`.

    Attributes
    ----------
    work, n_entries
        The cost of `send`, and the doubles that it holds.
    searched
        The work of all the searches so far.
    """

    cdef readonly double work, n_entries, searched
    cdef object graph, owners, memory, memos
    cdef Graph g
    cdef Workspace space
    cdef Function* functions
    cdef Table* operands
    cdef Node* nodes
    cdef Memo* table
    cdef indices order, ranks
    cdef Py_ssize_t* marks
    cdef Py_ssize_t* states
    cdef Py_ssize_t* members
    cdef double* scores  # of each state: minus its loss
    cdef Py_ssize_t n_functions, stamp, n_memos, most_matched
    cdef double tie

    def __cinit__(self, graph, order, double largest):
        self.graph, self.g = graph, view(graph)
        cdef const Graph* g = &self.g
        cdef Py_ssize_t f, v, arity, n = g.n_variables
        cdef double* values
        ranks, spare = np.argsort(order), np.zeros(4 * n + 4, np.intp)
        scores = np.empty(graph.n_states)
        self.owners = order, ranks, spare, scores
        self.order, self.ranks, self.scores = integers(order), integers(ranks), doubles(scores)
        self.marks = integers(spare)
        self.states, self.members = self.marks + n + 1, self.marks + 2 * n + 2
        self.space.cardinalities, self.space.axis_of = g.cardinalities, self.marks + 3 * n + 3
        self.nodes = <Node*>checked(calloc(n + 1, sizeof(Node)))
        with nogil:
            for v in range(n + 1):
                self.nodes[v].first_input = self.nodes[v].first_child = -1
                self.nodes[v].parent = n
            for f in range(g.n_factors):
                arity = g.scope_offsets[f + 1] - g.scope_offsets[f]
                values = <double*>g.log_values + g.table_offsets[f]
                self.file(Table(values, g.scopes + g.scope_offsets[f], arity), -1)
            for v in range(n):
                self.partition(self.order[v], largest)
        self.n_entries += self.most_matched

    def __dealloc__(self):
        cdef Py_ssize_t j
        for j in range(self.g.n_factors, self.n_functions):
            free(<Py_ssize_t*>self.functions[j].table.scope - 1)
        for j in range(self.g.n_variables if self.nodes else 0):
            free(self.nodes[j].context)
        free(self.functions)
        free(self.operands)
        free(self.nodes)
        release(&self.space)

    def send(self, Py_ssize_t n_memos):
        """Work out the messages, make room for so many results of the search, and return U."""
        cdef Py_ssize_t j, rank
        cdef double bound = 0
        self.memory, self.n_memos = np.empty(int(self.n_entries)), n_memos
        self.memos = np.zeros(n_memos * sizeof(Memo), np.uint8)
        self.table = <Memo*>data_of(self.memos, 1)
        self.operands = <Table*>checked(malloc((self.n_functions + 2) * sizeof(Table)))
        cdef double* scratch = doubles(self.memory)
        cdef double* free_entries = scratch + self.most_matched
        with nogil:
            for j in range(self.g.n_factors, self.n_functions):
                self.functions[j].table.values = free_entries
                free_entries += size_of(self.g.cardinalities, &self.functions[j].table)
            for rank in range(self.g.n_variables):
                self.eliminate(self.order[rank], scratch)
            j = self.nodes[self.g.n_variables].first_input
            while j >= 0:
                bound += self.functions[j].table.values[0]
                j = self.functions[j].next
            self.plant()
        return bound

    def search(self, double limit, double tie, double work):
        """Return the least loss if it is under `limit`, and else a lower bound of at least that.

        The result is NaN if `work` does not suffice. A variable passes over gains of under `tie`.
        """
        cdef Node* top = &self.nodes[self.g.n_variables]
        cdef Py_ssize_t child = top.first_child
        cdef double loss = 0, stop = self.searched + work
        self.tie = tie
        with nogil:
            while child >= 0 and loss < limit:
                self.nodes[child].path = child
                loss += self.solve(child, limit - loss, stop)
                if self.nodes[child].best < 0 and loss < limit:  # by rounding
                    loss = limit
                child = self.nodes[child].sibling
        return loss

    def trace_back(self, double limit, double work):
        """Return the state whose loss a search found to be under `limit`.

        What that has forgotten is searched again. Without the `work` for it, each variable takes
        the state of least loss.
        """
        cdef Py_ssize_t rank, v, n = self.g.n_variables
        cdef double stop = self.searched + work
        cdef Node* node
        cdef Memo* memo
        with nogil:
            for rank in range(n - 1, -1, -1):
                v = self.order[rank]
                node = &self.nodes[v]
                node.path, node.best = v if node.parent == n else self.path_below(node.parent), -1
                if node.relaxed and self.searched < stop:
                    memo = self.recall(v)
                    if memo and memo.best >= 0:
                        node.best = memo.best
                    else:
                        self.solve(v, limit, stop)
                self.score(v)
                if node.best < 0:
                    node.best = argmax(self.scores_of(v), self.g.cardinalities[v])
                self.states[v] = node.best
                limit += self.scores_of(v)[node.best]
        return self.owners[2][n + 1 : 2 * n + 1].copy()

    cdef int file(self, Table table, Py_ssize_t first_input) except -1 nogil:
        """Add a function, to the bucket of its first variable."""
        cdef Py_ssize_t j = self.n_functions, n_bytes = (2 * j + 1) * sizeof(Function)
        if j & (j - 1) == 0:
            self.functions = <Function*>checked(realloc(self.functions, n_bytes))
        cdef Node* home = &self.nodes[self.first_of(&table)]
        self.functions[j] = Function(table, home.first_input, first_input)
        home.first_input, self.n_functions = j, j + 1
        return 0

    cdef Py_ssize_t first_of(self, const Table* table) noexcept nogil:
        cdef Py_ssize_t axis, rank = self.g.n_variables
        for axis in range(table.arity):
            rank = min(rank, self.ranks[table.scope[axis]])
        return self.order[rank] if table.arity else rank

    cdef double growth(self, indices scope, Py_ssize_t arity) noexcept nogil:
        """The joint states of those variables of a scope that are not yet `members`."""
        cdef double size = 1
        cdef Py_ssize_t axis
        for axis in range(arity):
            if self.marks[scope[axis]] != self.stamp:
                size *= self.g.cardinalities[scope[axis]]
        return size

    cdef Py_ssize_t admit(self, indices scope, Py_ssize_t arity, Py_ssize_t n) noexcept nogil:
        """Add a scope to the n `members`, and return their new number."""
        cdef Py_ssize_t axis
        for axis in range(arity):
            if self.marks[scope[axis]] != self.stamp:
                self.marks[scope[axis]], self.members[n] = self.stamp, scope[axis]
                n += 1
        return n

    cdef Py_ssize_t* sorted_members(self, Py_ssize_t n) except NULL nogil:
        """A copy of the n `members`, in the order of elimination."""
        cdef Py_ssize_t* scope = <Py_ssize_t*>checked(malloc((n + 1) * sizeof(Py_ssize_t)))
        cdef Py_ssize_t j
        for j in range(n):
            scope[j] = self.ranks[self.members[j]]
        qsort(scope, n, sizeof(Py_ssize_t), ascending)
        for j in range(n):
            scope[j] = self.order[scope[j]]
        return scope

    cdef int partition(self, Py_ssize_t v, double largest) except -1 nogil:
        """Fill one mini-bucket after another, each time with the table that it overlaps most."""
        cdef Node* node = &self.nodes[v]
        cdef Py_ssize_t* link
        cdef Py_ssize_t* chosen
        cdef Py_ssize_t j, inputs, n_members, n_inputs
        cdef const Table* table
        cdef double size, grown, overlap, most, work = 0, widest = 0
        node.first_message = self.n_functions
        while node.first_input >= 0:
            self.stamp += 1
            inputs, n_members, n_inputs, size = -1, 0, 0, 1
            while True:
                link, chosen, most = &node.first_input, NULL, 0
                while link[0] >= 0:
                    j = link[0]
                    table = &self.functions[j].table
                    grown = self.growth(table.scope, table.arity)
                    self.work += 1
                    if grown == 1:
                        link[0] = self.functions[j].next
                        self.functions[j].next = inputs
                        inputs, n_inputs = j, n_inputs + 1
                        continue
                    overlap = size_of(self.g.cardinalities, table) / (grown if n_members else 1)
                    if overlap > most and (size * grown <= largest or not n_members):
                        chosen, most = link, overlap
                    link = &self.functions[j].next
                if not chosen:
                    break
                table = &self.functions[chosen[0]].table
                size *= self.growth(table.scope, table.arity)
                n_members = self.admit(table.scope, table.arity, n_members)
            self.file(Table(NULL, self.sorted_members(n_members) + 1, n_members - 1), inputs)
            self.n_entries += size / self.g.cardinalities[v]
            work += size + n_inputs * (TABLE_WORK + size / 16)
            widest = max(widest, size)
            note_work(&self.space, TABLE_WORK * n_inputs * n_members)
        node.stop_message = self.n_functions
        node.relaxed = node.stop_message > node.first_message + 1
        self.work += (1 + node.relaxed) * work
        if node.relaxed:
            n_members = self.shared(v)
            self.stamp += 1
            size = self.growth(self.members, n_members)
            size *= node.stop_message - node.first_message + 1
            self.most_matched = max(self.most_matched, <Py_ssize_t>size)
        return 0

    cdef Py_ssize_t shared(self, Py_ssize_t v) noexcept nogil:
        """Make `members` the variables that all a bucket's parts hold, and return their number."""
        cdef const Node* node = &self.nodes[v]
        cdef const Table* table
        cdef Py_ssize_t j, axis, n = 0
        for j in range(node.first_message, node.stop_message):
            table, n = &self.functions[j].table, 0
            self.stamp += 1
            for axis in range(-1, table.arity):
                if j == node.first_message or self.marks[table.scope[axis]] == self.stamp - 1:
                    self.marks[table.scope[axis]], self.members[n] = self.stamp, table.scope[axis]
                    n += 1
        return n

    cdef int maximise(self, Py_ssize_t message, const Table* shift, Table out) except -1 nogil:
        """Write a max-marginal of a mini-bucket's inputs, and of any `shift`."""
        cdef const Table* table = &self.functions[message].table
        cdef Py_ssize_t n = 0, j = self.functions[message].first_input
        while j >= 0:
            self.operands[n] = self.functions[j].table
            n, j = n + 1, self.functions[j].next
        if shift:
            self.operands[n] = shift[0]
            n += 1
        self.operands[n] = out
        return contract(&self.space, table.scope - 1, table.arity + 1, self.operands, n, 1, MAX_SUM)

    cdef int eliminate(self, Py_ssize_t v, double* scratch) except -1 nogil:
        cdef Py_ssize_t j, k, first = self.nodes[v].first_message
        cdef Py_ssize_t n_parts = self.nodes[v].stop_message - first
        if n_parts == 1:
            return self.maximise(first, NULL, self.functions[first].table)
        cdef Table shift = Table(NULL, self.members, self.shared(v))
        cdef Py_ssize_t size = size_of(self.g.cardinalities, &shift)
        cdef double* mean = scratch + n_parts * size
        fill(mean, 0, size)
        for j in range(n_parts):
            shift.values = scratch + j * size
            self.maximise(first + j, NULL, shift)
            axpy(1.0 / n_parts, shift.values, mean, size)
        for j in range(n_parts):
            shift.values = scratch + j * size
            for k in range(size):
                shift.values[k] = mean[k] - shift.values[k] if mean[k] > -INFINITY else -INFINITY
            self.maximise(first + j, &shift, self.functions[first + j].table)
        return 0

    cdef int plant(self) except -1 nogil:
        """Build the elimination tree (Liu, 1990) and the contexts; unlink what needs no search."""
        cdef const Graph* g = &self.g
        cdef Py_ssize_t* leaders = self.states
        cdef Py_ssize_t rank, v, slot, root, n, size
        cdef Node* node
        cdef Node* child
        cdef const Table* table
        cdef bint narrow
        for rank in range(g.n_variables):
            v = self.order[rank]
            node, leaders[v], narrow = &self.nodes[v], v, True
            self.stamp += 1
            self.marks[v], n = self.stamp, 0
            for slot in range(g.incident_offsets[v], g.incident_offsets[v + 1]):
                table = &self.functions[g.edge_factors[g.incident[slot]]].table
                root = self.first_of(table)
                if root == v:
                    n = self.admit(table.scope, table.arity, n)
                root = find_root(leaders, root)
                if root != v:
                    child = &self.nodes[root]
                    child.parent = leaders[root] = v
                    narrow &= child.context != NULL
                    n = self.admit(child.context, child.n_context, n)
            self.stamp += 1
            if narrow and self.growth(self.members, n) < 1ULL << WIDEST_CONTEXT:
                node.context, node.n_context = self.sorted_members(n), n
        for rank in range(g.n_variables):
            v = self.order[rank]
            child, node = &self.nodes[v], &self.nodes[self.nodes[v].parent]
            # A context that holds all of the parent's comes up only as often as that one does.
            size = node.n_context if node.context else WIDEST_CONTEXT
            child.remembered = child.context != NULL and child.n_context <= size
            if child.relaxed:
                child.sibling = node.first_child
                node.first_child, node.relaxed = v, True
        return 0

    cdef inline double* scores_of(self, Py_ssize_t v) noexcept nogil:
        return self.scores + self.g.state_offsets[v]

    cdef inline uint64_t path_below(self, Py_ssize_t v) noexcept nogil:
        """A hash of the states from a root down to `v`."""
        return random_bits(self.nodes[v].path, self.states[v])

    cdef inline uint64_t number(self, indices scope, Py_ssize_t arity) noexcept nogil:
        """The place of the present states in a table over `scope`."""
        cdef uint64_t place = 0
        cdef Py_ssize_t axis
        for axis in range(arity):
            place = place * self.g.cardinalities[scope[axis]] + self.states[scope[axis]]
        return place

    cdef int score(self, Py_ssize_t v) except -1 nogil:
        """Work out minus the loss of each state of `v`, given the states above it."""
        cdef double* scores = self.scores_of(v)
        cdef const Table* table
        cdef Py_ssize_t message, j, n = self.g.cardinalities[v], n_steps = 0
        cdef double promised = 0
        for message in range(self.nodes[v].first_message, self.nodes[v].stop_message):
            table = &self.functions[message].table
            promised += table.values[self.number(table.scope, table.arity)]
            n_steps += table.arity + NODE_WORK
        fill(scores, -promised if promised > -INFINITY else 0, n)
        for message in range(self.nodes[v].first_message, self.nodes[v].stop_message):
            j = self.functions[message].first_input
            while j >= 0:
                table = &self.functions[j].table
                multiply_row(self.g.cardinalities, table, v, self.states, scores, True)
                n_steps, j = n_steps + table.arity + n, self.functions[j].next
        self.searched += NODE_WORK + n_steps / 4.0
        return note_work(&self.space, n_steps)

    cdef inline Memo* memo_of(self, Py_ssize_t v) noexcept nogil:
        return self.table + random_bits(self.nodes[v].key, v) % <uint64_t>self.n_memos

    cdef Memo* recall(self, Py_ssize_t v) noexcept nogil:
        """Set the key of `v`, and return what is remembered under it, or NULL."""
        cdef Node* node = &self.nodes[v]
        node.key = self.number(node.context, node.n_context) if node.remembered else node.path
        cdef Memo* memo = self.memo_of(v)
        return memo if memo.owner == v + 1 and memo.key == node.key else NULL

    cdef bint enter(self, Py_ssize_t v, double limit) except -1 nogil:
        """Start on a subtree; return False if its result is remembered."""
        cdef Node* node = &self.nodes[v]
        cdef Memo* memo = NULL
        node.key = node.path
        if node.remembered:
            memo = self.recall(v)
            self.searched += NODE_WORK
        if memo and (memo.best >= 0 or memo.least >= limit):
            node.least, node.best = memo.least, memo.best if memo.least < limit else -1
            return False
        node.limit, node.least, node.best = limit, INFINITY, -1
        self.score(v)
        return True

    cdef double solve(self, Py_ssize_t top, double limit, double stop) except? -1 nogil:
        """Search a subtree depth first, as `search` does. The nodes themselves are the stack."""
        cdef Py_ssize_t k, child, v = top
        cdef Node* node
        cdef double* scores
        cdef bint is_open = self.enter(v, limit)
        while self.searched < stop:
            node = &self.nodes[v]
            if is_open:
                scores = self.scores_of(v)
                k = argmax(scores, self.g.cardinalities[v])
                node.spent, scores[k] = -scores[k], -INFINITY
                if node.spent >= node.limit:
                    if node.best < 0:
                        node.least = max(min(node.least, node.spent), node.limit)
                    if node.remembered or node.best >= 0:
                        self.memo_of(v)[0] = Memo(node.key, node.least, v + 1, node.best)
                    is_open = False
                    continue
                self.states[v], child = k, node.first_child
            elif v == top:
                return node.least
            else:
                child, v, is_open = v, node.parent, True
                node = &self.nodes[v]
                node.spent += self.nodes[child].least
                if self.nodes[child].best < 0 or node.spent >= node.limit:
                    if node.best < 0:
                        node.least = min(node.least, node.spent)
                    continue
                child = self.nodes[child].sibling
            if child < 0:
                node.least, node.best = node.spent, self.states[v]
                node.limit = node.spent - self.tie
            else:
                self.nodes[child].path = self.path_below(v)
                v, is_open = child, self.enter(child, node.limit - node.spent)
        return NAN
