"""Beam search over the joint states of coupled chains.

This is the forward recursion of exact.pyx, over the kept edges (r, s) out of the last beam:

    α_t(s) = e_t(s) Σ_r α_(t-1)(r) Π_m A_m(r_m, s_m).

A joint state's successors form a tree. At its root every chain takes its likeliest transition;
each level below diverts one more chain, later in `order` than the last, at a cost in log
probability. A step walks these trees a level at a time, keeps the best edges that it meets, and
merges those that reach the same joint state. No edge is met twice, so the sum is a lower bound.

A beam is a row of M 16-bit states for each joint state. successors.pxd has the trees, pool.pxd the
best edges, and merging.pxd their sums.

Lowerre, "The Harpy speech recognition system", 1976, for beam search.
Lawler, "A procedure for computing the K best solutions...", 1972, for the trees.
"""

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint16_t, uint64_t

from chains.counts cimport Family, add_surprises, count_offset, read_family, to_surprises
from chains.merging cimport Merger, Successor, merge, prune, rank, weigh_edges
from chains.pool cimport Candidate, Pool, offer, reset, thin
from chains.successors cimport AS_EDGE, AS_NODE, NONE, Move, Node, Row, Slot, log_density, screen
from common.draws cimport random_bits
from common.interrupt cimport check_interrupt
from common.vecmath cimport dot, out_ptr, softmax, vexp

import numpy as np

cdef enum:
    EDGES_PER_STATE = 4  # that a step keeps, for each state of the beam
    LEAST_EDGES = 1024
    LEAST_NODES = 16  # that a level may expand, however deep
    START_LEVELS = 32  # expanded in full at the first step, where any chain may be anywhere
    LANES = 8  # in the widest vector
    WORK_PER_INTERRUPT = 1 << 20

cdef double NEGLIGIBLE = 1e-18  # a posterior probability that is lost in rounding
# An impossible joint state may have possible children, so the frontier charges it this much for
# each count at a rate of zero. Tuned on 24 chains with an output each.
cdef double UNEXPLAINED = 2


def most_edges(Py_ssize_t width):
    """Return the most edges that one step of a beam of this width can record."""
    return 2 * max(EDGES_PER_STATE * width, LEAST_EDGES)


def most_nodes(Py_ssize_t width, Py_ssize_t n_chains):
    """Return the most successors that one step can expand."""
    return (min(n_chains, START_LEVELS) + 4) * width + (n_chains + 1) * LEAST_NODES


def look_ahead(const double[:, :, ::1] log_links, double[:, :, ::1] guide):
    """Add to the (T, M, K) log weights in `guide` each state's log probability of later ones.

    `log_links` is as in `Search`. Return the log probability of all the weights.
    """
    cdef Py_ssize_t t, m, j, k, n_states = guide.shape[2]
    cdef double[::1] terms = np.empty(n_states)
    cdef double log_mass = 0
    with nogil:
        for t in range(guide.shape[0] - 1, -1, -1):
            for m in range(guide.shape[1]):
                for j in range(n_states if t else 1):
                    for k in range(n_states):
                        terms[k] = log_links[m, j if t else n_states, k] + guide[t, m, k]
                    if t:
                        guide[t - 1, m, j] += softmax(&terms[0], &terms[0], n_states)
                    else:
                        log_mass += softmax(&terms[0], &terms[0], n_states)
    return log_mass


cdef class Trellis:
    """The beams of some consecutive steps, and the edges into them.

    Row 0 of `states` and `sizes` is the beam that came before. The edges of step i run from
    ``ends[i]`` to ``ends[i + 1]``, each with its fraction of its target's α.
    """

    cdef readonly Py_ssize_t first
    cdef Py_ssize_t n_steps
    cdef readonly uint16_t[:, :, ::1] states
    cdef Py_ssize_t[::1] sizes, ends
    cdef int32_t[::1] sources, targets
    cdef double[::1] fractions

    def __init__(self, Py_ssize_t first, Py_ssize_t n_steps, Py_ssize_t width, Py_ssize_t n_chains):
        self.first, self.n_steps = first, n_steps
        self.states = np.empty((n_steps + 1, width, n_chains), np.uint16)
        self.sizes, self.ends = np.zeros((2, n_steps + 1), np.intp)
        self.sources, self.targets = np.empty((2, n_steps * most_edges(width)), np.int32)
        self.fractions = np.empty(n_steps * most_edges(width))

    def smooth(
        self, const double[::1] last, double[:, :, ::1] marginals, double[:, :, ::1] counts
    ):
        """Carry the posterior of the `last` beam backwards; return that of every row.

        Add to the (T, M, K) `marginals`, and to the (M, K, K) transition `counts` if given.
        """
        cdef double[:, ::1] weights = np.zeros((self.n_steps + 1, self.states.shape[1]))
        cdef Py_ssize_t i, b, m, edge, n_chains = self.states.shape[2]
        cdef bint counting = counts is not None
        cdef const uint16_t* source
        cdef const uint16_t* target
        cdef double flow
        weights[self.n_steps, :last.shape[0]] = last
        with nogil:
            for i in range(self.n_steps - 1, -1, -1):
                for b in range(self.sizes[i + 1]):
                    flow, target = weights[i + 1, b], &self.states[i + 1, b, 0]
                    for m in range(n_chains if flow > 0 else 0):
                        marginals[self.first + i, m, target[m]] += flow
                for edge in range(self.ends[i], self.ends[i + 1]):
                    flow = weights[i + 1, self.targets[edge]] * self.fractions[edge]
                    weights[i, self.sources[edge]] += flow
                    if counting and flow > NEGLIGIBLE and self.first + i > 0:
                        source = &self.states[i, self.sources[edge], 0]
                        target = &self.states[i + 1, self.targets[edge], 0]
                        for m in range(n_chains):
                            counts[m, source[m], target[m]] += flow
        return np.asarray(weights)


cdef class Search:
    """The model and the working memory of one run.

    `output` is a `ChainOutput`. `log_links` is (M, K + 1, K), padded with -inf, with the start
    as each chain's last row. `order` lists the chains, and `spread[i]` is the variance that a move
    of a chain after ``order[i]`` may add to an output. A `guide` from `look_ahead` conditions the
    transitions on evidence. With `maximise`, a joint state keeps only its best edge.
    """

    cdef const double[:, ::1] values
    cdef const double[:, :, ::1] means, log_links, guide
    cdef const double[::1] variances, spread
    cdef const Py_ssize_t[::1] pattern, offsets, order, n_observed
    cdef Py_ssize_t width, n_chains, n_states, n_outputs
    cdef bint guided, maximise
    cdef list memory

    cdef Row* rows  # by stacked state
    cdef Move* moves  # K for each row
    cdef double* shifts  # D for each move: what it adds to the mean
    cdef double* cheapest  # the least cost of a move from each position in `order` on
    cdef double peak  # the highest log density that a joint state can have
    cdef Node* nodes
    cdef double* residuals  # D for each node
    # Each source's moves are copied to a table, a slot for each, so that screening vectorises.
    cdef Py_ssize_t n_slots
    cdef const Py_ssize_t[::1] first_slots
    cdef Slot* slots
    cdef double* tables  # per source, rows of slots: the cost, the variance and D shifts
    cdef double* outlook  # rows of slots: `cheapest` and `spread` of the chains that follow
    cdef double* verdicts  # rows of slots, for one node: the distance, and what `screen` finds
    cdef Pool edges, frontier, survivors
    cdef Merger merger
    cdef double* scratch
    # A discrete output is measured on a batch of joint states, which are spelled out in full.
    cdef Family family
    cdef object output  # owns what `family` points at
    cdef Py_ssize_t step
    cdef double offset  # of the step's cost
    cdef const Py_ssize_t[::1] last_source  # of each column: the last place in `order` with a term
    cdef uint16_t* spelled
    cdef Py_ssize_t* batch  # the slots
    cdef double* predictors  # a row of n_slots + 1 for each column, and one for the costs

    def __init__(
        self, output, offsets, log_links, order, spread, guide, Py_ssize_t width, bint maximise
    ):
        self.values, self.means, self.pattern = output.values, output.means, output.pattern
        self.n_observed = output.observed.sum(axis=1, dtype=np.intp)
        self.offsets, self.log_links, self.order, self.spread = offsets, log_links, order, spread
        self.guide, self.guided = guide, guide is not None
        self.width, self.maximise = width, maximise
        self.n_chains, self.n_states = self.log_links.shape[0], self.log_links.shape[2]
        self.n_outputs = self.values.shape[1]
        cdef Py_ssize_t n_stacked = self.means.shape[1], n_moves = n_stacked * self.n_states
        cdef Py_ssize_t n_edges = most_edges(width), n_nodes = most_nodes(width, self.n_chains)
        self.variances = np.zeros(n_stacked) if output.variances is None else output.variances
        self.merger.n_buckets = 1 << int(2 * n_edges).bit_length()

        self.memory = []
        self.rows = <Row*>self.allocate(n_stacked * sizeof(Row))
        self.moves = <Move*>self.allocate(n_moves * sizeof(Move))
        self.shifts = <double*>self.allocate(n_moves * self.n_outputs * sizeof(double))
        self.cheapest = <double*>self.allocate((self.n_chains + 1) * sizeof(double))
        self.nodes = <Node*>self.allocate(n_nodes * sizeof(Node))
        self.residuals = <double*>self.allocate(n_nodes * self.n_outputs * sizeof(double))
        self.lay_out_slots()
        self.edges.items = <Candidate*>self.allocate(n_edges * sizeof(Candidate))
        self.frontier.items = <Candidate*>self.allocate(n_edges * sizeof(Candidate))
        self.survivors.items = <Candidate*>self.allocate(n_edges * sizeof(Candidate))
        self.merger.successors = <Successor*>self.allocate(n_edges * sizeof(Successor))
        self.merger.buckets = <int32_t*>self.allocate(self.merger.n_buckets * sizeof(int32_t))
        self.merger.targets = <int32_t*>self.allocate(n_edges * sizeof(int32_t))
        self.merger.masses = <double*>self.allocate(n_edges * sizeof(double))
        self.scratch = <double*>self.allocate((n_edges + 2 * self.n_states) * sizeof(double))
        self.output, self.family = output, read_family(output)
        if self.family.discrete:
            firsts = offsets[: self.n_chains]
            sources = np.logical_or.reduceat(output.means.any(axis=0), firsts)[order]
            self.last_source = self.n_chains - 1 - np.flipud(sources).argmax(axis=0)
        self.spelled = <uint16_t*>self.allocate(self.n_chains * sizeof(uint16_t))
        self.batch = <Py_ssize_t*>self.allocate(self.n_slots * sizeof(Py_ssize_t))
        self.predictors = <double*>self.allocate(
            (self.n_slots + 1) * (self.family.n_columns + 1) * sizeof(double)
        )

    cdef lay_out_slots(self):
        cdef Py_ssize_t position, m, k, n_bytes
        counts = np.diff(self.offsets)[self.order] - 1
        self.first_slots = np.append(0, counts.cumsum())
        self.n_slots = (counts.sum() + LANES - 1) // LANES * LANES
        self.slots = <Slot*>self.allocate(self.n_slots * sizeof(Slot))
        for position in range(self.n_chains):
            m = self.order[position]
            for k in range(counts[position]):
                self.slots[self.first_slots[position] + k] = Slot(
                    <int32_t>m, <int32_t>(self.offsets[m] * self.n_states + k)
                )
        n_bytes = self.n_slots * sizeof(double)
        self.tables = <double*>self.allocate(self.width * (2 + self.n_outputs) * n_bytes)
        self.outlook = <double*>self.allocate(2 * n_bytes)
        self.verdicts = <double*>self.allocate(2 * n_bytes)

    cdef void* allocate(self, Py_ssize_t n_bytes) except NULL:
        cdef double[::1] block = np.zeros(n_bytes // sizeof(double) + 1)
        self.memory.append(block)
        return &block[0]

    def advance(
        self, Py_ssize_t first, Py_ssize_t n_steps, const uint16_t[:, ::1] states,
        const double[::1] log_weights,
    ):
        """Run `n_steps` from step `first`, given the beam before it.

        Return the `Trellis`, the last beam's states and log weights, and the log of the factor
        taken out of those weights. The beam is empty if every density underflowed.
        """
        cdef Trellis trellis = Trellis(first, n_steps, self.width, self.n_chains)
        cdef double[::1] log_alpha = np.empty(self.width)
        cdef Py_ssize_t i, t, n_successors, size = states.shape[0]
        cdef Py_ssize_t between_checks = 1 + WORK_PER_INTERRUPT // (self.width * (self.n_slots + 1))
        cdef double log_factor = 0
        trellis.sizes[0] = size
        trellis.states[0, :size] = states
        log_alpha[:size] = log_weights
        with nogil:
            for i in range(n_steps):
                t = first + i
                if (i + 1) % between_checks == 0:
                    check_interrupt()
                if i == 0 or t == 1 or self.guided or self.pattern[t] != self.pattern[t - 1]:
                    self.tabulate(t)
                self.explore(t, &trellis.states[i, 0, 0], &log_alpha[0], trellis.sizes[i])
                n_successors = merge(&self.merger, &self.edges, self.nodes, self.moves)
                weigh_edges(&self.merger, &self.edges, self.maximise)
                prune(&self.merger, n_successors, &self.survivors, self.width, self.scratch)
                log_factor += rank(&self.merger, &self.survivors, &log_alpha[0])
                self.record(trellis, i)
        size = trellis.sizes[n_steps]
        last = np.asarray(trellis.states)[n_steps, :size].copy()
        return trellis, last, np.asarray(log_alpha)[:size], log_factor

    cdef void tabulate(self, Py_ssize_t t) noexcept nogil:
        """Work out the rows and moves into step t, and the bounds that prune them."""
        cdef Py_ssize_t position, m, j, slot
        cdef double cheapest = INFINITY, quietest, variance = 1
        self.cheapest[self.n_chains] = cheapest
        for position in range(self.n_chains - 1, -1, -1):
            for slot in range(self.first_slots[position], self.first_slots[position + 1]):
                self.outlook[slot] = cheapest
                self.outlook[self.n_slots + slot] = self.spread[position]
            m, quietest = self.order[position], INFINITY
            for j in range(self.offsets[m + 1] - self.offsets[m]):
                cheapest = min(cheapest, self.tabulate_row(t, position, j))
                quietest = min(quietest, self.variance_at(t, self.offsets[m] + j))
            self.cheapest[position] = cheapest
            variance += quietest
        self.peak = log_density(0, variance)

    cdef inline double variance_at(self, Py_ssize_t t, Py_ssize_t stacked) noexcept nogil:
        return self.variances[stacked] if self.n_observed[self.pattern[t]] else 0

    cdef double tabulate_row(self, Py_ssize_t t, Py_ssize_t position, Py_ssize_t j) noexcept nogil:
        """Fill in the row of state j of one chain; return the cost of its cheapest move."""
        cdef Py_ssize_t m = self.order[position], offset = self.offsets[m], p = self.pattern[t]
        cdef Py_ssize_t k, d, index, best = 0, size = self.offsets[m + 1] - offset
        cdef Row* row = &self.rows[offset + j]
        cdef Move* move
        cdef double* logs = self.scratch
        cdef double cheapest = INFINITY
        for k in range(size):
            logs[k] = self.log_links[m, j if t else self.n_states, k]
            logs[k] += self.guide[t, m, k] if self.guided else 0
            best = k if logs[k] > logs[best] else best
        row.log_probability = logs[best]
        if self.guided and logs[best] > -INFINITY:
            row.log_probability -= softmax(logs, logs + size, size)
        # A joint state's key is the sum of its states' random keys; two agree with chance 2**-64.
        row.key = random_bits(0, offset + best)
        row.target, row.variance = best, self.variance_at(t, offset + best)
        for k in range(size):
            if k == best:
                continue
            index = (offset + j) * self.n_states + k - (k > best)
            move = &self.moves[index]
            move.position, move.target = position, k
            move.cost = logs[best] - logs[k] if logs[k] > -INFINITY else INFINITY
            move.variance = self.variance_at(t, offset + k) - row.variance
            move.key = random_bits(0, offset + k) - row.key
            cheapest = min(cheapest, move.cost)
            for d in range(self.n_outputs):
                self.shifts[index * self.n_outputs + d] = (
                    self.means[p, offset + k, d] - self.means[p, offset + best, d]
                )
        return cheapest

    cdef void explore(
        self, Py_ssize_t t, const uint16_t* states, const double* log_alpha, Py_ssize_t size
    ) noexcept nogil:
        """Collect the best edges out of a beam, expanding half as many nodes at each level."""
        cdef Py_ssize_t i, begin = 0, end = size, level = 0, budget = self.width
        reset(&self.edges, max(EDGES_PER_STATE * self.width, LEAST_EDGES))
        self.step, self.offset = t, count_offset(&self.family, &self.values[t, 0])
        for i in range(size):
            self.plant(t, i, states + i * self.n_chains, log_alpha[i])
        while begin < end:
            reset(&self.frontier, max(budget, LEAST_NODES))
            for i in range(begin, end):
                if level == 0 and not self.family.discrete:
                    self.fill_table(i, states + i * self.n_chains)
                self.expand(i, states)
            thin(&self.frontier, self.scratch, False)
            for i in range(self.frontier.n):
                self.branch(end + i, self.frontier.items[i])
            begin, end, level = end, end + self.frontier.n, level + 1
            if t or level > START_LEVELS:
                budget //= 2

    cdef inline void plant(
        self, Py_ssize_t t, Py_ssize_t source, const uint16_t* state, double prior
    ) noexcept nogil:
        """Make the root of one joint state's successors."""
        cdef Py_ssize_t m, d, n_outputs = self.n_outputs
        cdef const double* means = &self.means[self.pattern[t], 0, 0]
        cdef double* residual = self.residuals + source * n_outputs
        cdef const Row* row
        cdef double rest, variance = 1
        cdef uint64_t key = 0
        for m in range(self.n_chains):
            row = &self.rows[self.offsets[m] + state[m]]
            prior += row.log_probability
            variance += row.variance
            key += row.key
        for d in range(n_outputs):
            rest = self.values[t, d]
            for m in range(self.n_chains):
                row = &self.rows[self.offsets[m] + state[m]]
                rest -= means[(self.offsets[m] + row.target) * n_outputs + d]
            residual[d] = rest
        self.nodes[source] = Node(prior, variance, key, <int32_t>source, NONE, NONE)
        if self.family.discrete:
            self.predict(0, source, NONE, state - source * self.n_chains)
            prior -= self.measure_counts(1)[0]
        else:
            prior += log_density(dot(residual, residual, n_outputs), variance)
        offer(&self.edges, prior, source, NONE, self.scratch)

    cdef inline void fill_table(self, Py_ssize_t source, const uint16_t* state) noexcept nogil:
        cdef Py_ssize_t slot, d, move, n_slots = self.n_slots, n_outputs = self.n_outputs
        cdef out_ptr table = self.tables + source * (2 + n_outputs) * n_slots
        for slot in range(self.first_slots[self.n_chains]):
            move = self.move_in(slot, state)
            table[slot] = self.moves[move].cost
            table[n_slots + slot] = self.moves[move].variance
            table[2 * n_slots + slot] = self.shifts[move * n_outputs]
            for d in range(1, n_outputs):
                table[(2 + d) * n_slots + slot] = self.shifts[move * n_outputs + d]

    cdef inline Py_ssize_t move_in(self, Py_ssize_t slot, const uint16_t* state) noexcept nogil:
        cdef const Slot* place = &self.slots[slot]
        return place.move + state[place.chain] * self.n_states

    cdef inline void expand(self, Py_ssize_t index, const uint16_t* states) noexcept nogil:
        """Offer each child of a node as an edge, and to the frontier as a node to expand in turn.

        The frontier judges a child as if later moves were noise, so it favours those that go some
        way to explaining the output.
        """
        cdef Node node = self.nodes[index]
        cdef Py_ssize_t position = 0 if node.move == NONE else self.moves[node.move].position + 1
        cdef double edge_slack = node.prior + self.peak - self.edges.floor
        if not self.cheapest[position] < edge_slack:
            return
        if self.family.discrete:
            self.expand_counts(index, states, position, edge_slack)
            return
        cdef Py_ssize_t slot, move, first = self.first_slots[position], n_slots = self.n_slots
        cdef const double* table = self.tables + node.source * (2 + self.n_outputs) * n_slots
        cdef const double* distances = self.verdicts
        cdef int64_t* passes = <int64_t*>(self.verdicts + n_slots)
        cdef double prior, variance, score
        screen(
            table, self.outlook, self.residuals + index * self.n_outputs, self.n_outputs,
            first // LANES * LANES, n_slots, node.variance, edge_slack,
            node.prior - self.frontier.floor, self.verdicts, passes,
        )
        for slot in range(first, self.first_slots[self.n_chains]):
            if not passes[slot]:
                continue
            move = self.move_in(slot, states + node.source * self.n_chains)
            prior = node.prior - table[slot]
            variance = max(1.0, node.variance + table[n_slots + slot])
            if passes[slot] & AS_EDGE:
                score = prior + log_density(distances[slot], variance)
                offer(&self.edges, score, index, move, self.scratch)
            if passes[slot] & AS_NODE:
                variance += self.outlook[n_slots + slot]
                score = prior - self.outlook[slot] - distances[slot] / (2 * variance)
                offer(&self.frontier, score, index, move, self.scratch)

    cdef void expand_counts(
        self, Py_ssize_t index, const uint16_t* states, Py_ssize_t position, double slack
    ) noexcept nogil:
        """Do `expand` for a discrete output, on the children whose moves cost less than `slack`."""
        cdef Node node = self.nodes[index]
        cdef const uint16_t* source = states + node.source * self.n_chains
        cdef const double* costs
        cdef Py_ssize_t i, slot, move, n = 0
        cdef double prior, cost
        for slot in range(self.first_slots[position], self.first_slots[self.n_chains]):
            move = self.move_in(slot, source)
            if self.moves[move].cost < slack:
                self.predict(n, index, move, states)
                self.batch[n] = slot
                n += 1
        costs = self.measure_counts(n)
        for i in range(n):
            slot = self.batch[i]
            move = self.move_in(slot, source)
            prior = node.prior - self.moves[move].cost
            offer(&self.edges, prior - costs[i], index, move, self.scratch)
            if self.moves[move].cost + self.outlook[slot] < slack:
                cost = costs[i] if costs[i] < INFINITY else self.unexplained(i, move)
                cost /= 1 + self.outlook[self.n_slots + slot]
                offer(&self.frontier, prior - self.outlook[slot] - cost, index, move, self.scratch)

    cdef double unexplained(self, Py_ssize_t place, Py_ssize_t move) noexcept nogil:
        """Return a finite cost for a child that rules out counts, if later chains can help."""
        cdef Py_ssize_t c
        cdef double count, surprise, cost = self.offset
        for c in range(self.n_outputs):
            count = self.values[self.step, c]
            surprise = self.predictors[c * (self.n_slots + 1) + place]
            if surprise < INFINITY:
                cost += count * surprise + vexp(-surprise)
            elif count and self.last_source[c] <= self.moves[move].position:
                return INFINITY
            else:
                cost += count * UNEXPLAINED
        return cost

    cdef void predict(
        self, Py_ssize_t place, Py_ssize_t node, Py_ssize_t move, const uint16_t* states
    ) noexcept nogil:
        """Put a child's predictor in the batch, summed afresh so that a rate of 0 is exact."""
        cdef const double* terms = &self.means[self.pattern[self.step], 0, 0]
        cdef Py_ssize_t m, c
        cdef double predictor
        cdef Candidate child
        child.node, child.move = node, move
        self.spell(child, states, self.spelled)
        for c in range(self.n_outputs):
            predictor = 0
            for m in range(self.n_chains):
                predictor += terms[(self.offsets[m] + self.spelled[m]) * self.n_outputs + c]
            self.predictors[c * (self.n_slots + 1) + place] = predictor

    cdef const double* measure_counts(self, Py_ssize_t n) noexcept nogil:
        """Return the costs of the first n predictors of the batch."""
        cdef Py_ssize_t stride = self.n_slots + 1
        cdef double* costs = self.predictors + self.n_outputs * stride
        to_surprises(&self.family, self.predictors, stride, n, 0, costs)
        add_surprises(
            &self.family, &self.values[self.step, 0], self.predictors, stride, n, self.offset, costs
        )
        return costs

    cdef inline void branch(self, Py_ssize_t index, Candidate chosen) noexcept nogil:
        """Make the node that a candidate of the frontier describes."""
        cdef const Node* above = &self.nodes[chosen.node]
        cdef const Move* move = &self.moves[chosen.move]
        cdef Py_ssize_t d, n_outputs = self.n_outputs
        self.nodes[index] = Node(
            above.prior - move.cost, above.variance + move.variance, above.key + move.key,
            above.source, chosen.node, chosen.move,
        )
        for d in range(n_outputs):
            self.residuals[index * n_outputs + d] = (
                self.residuals[chosen.node * n_outputs + d]
                - self.shifts[chosen.move * n_outputs + d]
            )

    cdef void record(self, Trellis trellis, Py_ssize_t i) noexcept nogil:
        """Write the survivors, and the edges into them, as step i of the trellis."""
        cdef Py_ssize_t b, edge, end = trellis.ends[i]
        cdef const Successor* successor
        for b in range(self.survivors.n):
            successor = &self.merger.successors[self.survivors.items[b].node]
            self.spell(
                self.edges.items[successor.best_edge], &trellis.states[i, 0, 0],
                &trellis.states[i + 1, successor.rank, 0],
            )
        for edge in range(self.edges.n):
            successor = &self.merger.successors[self.merger.targets[edge]]
            trellis.sources[end] = self.nodes[self.edges.items[edge].node].source
            trellis.targets[end] = successor.rank
            trellis.fractions[end] = self.merger.masses[edge] / successor.mass
            end += (successor.rank != NONE) & (self.merger.masses[edge] > 0)
        trellis.sizes[i + 1], trellis.ends[i + 1] = self.survivors.n, end

    cdef inline void spell(
        self, Candidate edge, const uint16_t* states, uint16_t* out
    ) noexcept nogil:
        """Write out the joint state that an edge reaches."""
        cdef const uint16_t* source = states + self.nodes[edge.node].source * self.n_chains
        cdef Py_ssize_t m, node = edge.node, move = edge.move
        for m in range(self.n_chains):
            out[m] = self.rows[self.offsets[m] + source[m]].target
        while move != NONE:
            out[self.order[self.moves[move].position]] = self.moves[move].target
            move, node = self.nodes[node].move, self.nodes[node].above

    def accumulate(
        self, Trellis trellis, const double[:, ::1] weights, double[:, :, ::1] products,
        double[:, ::1] residuals, double[::1] excess,
    ):
        """Add a smoothed trellis to these fields of `ChainStatistics`; the last two may be None.

        Only the lower triangle of `products` is written.
        """
        cdef Py_ssize_t[::1] stacked = np.empty(self.n_chains, np.intp)
        cdef bint noisy = residuals is not None
        cdef Py_ssize_t i, t, b, m, other, p
        cdef double* row
        cdef double weight, rest, variance
        with nogil:
            for i in range(1, trellis.n_steps + 1):
                t = trellis.first + i - 1
                p = self.pattern[t]
                for b in range(trellis.sizes[i]):
                    weight = weights[i, b]
                    if weight <= NEGLIGIBLE:
                        continue
                    rest, variance = self.values[t, 0], 1
                    for m in range(self.n_chains):
                        stacked[m] = self.offsets[m] + trellis.states[i, b, m]
                        rest -= self.means[p, stacked[m], 0]
                        variance += self.variances[stacked[m]]
                        row = &products[p, stacked[m], 0]
                        for other in range(m + 1):
                            row[stacked[other]] += weight
                    rest /= variance
                    for m in range(self.n_chains if noisy and self.n_observed[p] else 0):
                        residuals[t, stacked[m]] += weight * rest
                        excess[stacked[m]] += weight * (rest * rest - 1 / variance)
