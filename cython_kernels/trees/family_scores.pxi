# The score of a family, and at once those of all the families with one more parent.
#
# A column has r states and its parents q joint states, with counts N_jk and N_j = Σ_k N_jk. With
# T(n, a) = log Γ(n + a) - log Γ(a),
#
#     BIC  = Σ N_jk log N_jk  - Σ N_j log N_j - q (r - 1) log(N) / 2
#     BDeu = Σ T(N_jk, α / qr) - Σ T(N_j, α / q)
#     K2   = Σ T(N_jk, 1)      - Σ T(N_j, r)
#
# An empty cell adds nothing to any sum, so only occupied cells are visited. Rows are sorted by
# cell, and a cell's rows are added up as one-hot vectors over the states of all columns. That gives
# its counts with every possible further parent, at a few vector additions a row.
#
# Cooper and Herskovits, "A Bayesian method for the induction of probabilistic networks from data",
# 1992.

cdef enum:
    BIC, BDEU, K2

cdef enum:
    COPIES = 4  # of each counter, taken in turn, so that an increment need not wait for the last
    MOST_IN_A_BYTE = 255
    WORK_BETWEEN_CHECKS = 50_000_000

cdef extern from *:
    const uint64_t LOW_BITS "0x0101010101010101ULL"  # of each byte

cdef uint64_t[8] SHIFTS = [0, 1, 2, 3, 4, 5, 6, 7]  # in an array, for the compiler to vectorise


@cython.final
@cython.auto_pickle(False)
cdef class FamilyScores:
    """Scores of families on one complete table, with scratch space for one thread.

    `columns` is (n_columns, n_rows). A row counts `unit` times its entry in `weights`, if there are
    any. With `one_hot`, which needs `weights` to be None, the table is held at a bit a state.
    No family that is scored may have over `most_entries` entries in its CPD.
    """

    cdef const int16_t[:, ::1] columns
    cdef const Py_ssize_t[::1] cardinalities
    cdef const double[::1] weights
    cdef Py_ssize_t[::1] offsets  # of each column's states
    cdef uint64_t[:, ::1] hot  # [s // 64, row]; state s is bit (s // 8) % 8 of byte s % 8
    cdef int32_t[:, ::1] states  # [row, column], if `hot` is not used
    cdef int32_t[:, ::1] cells
    cdef int32_t[::1] zeros, ranked
    cdef double[::1] table  # zeros too
    cdef double[::1] counts, margins, sums  # for each state: N_jk, N_j, and the score so far
    cdef Py_ssize_t n, n_rows, n_states, n_unchecked
    cdef int kind
    cdef bint weighted, one_hot
    cdef double unit, sample_size, penalty, most_entries, mass

    def __init__(
        self, columns, cardinalities, weights, double unit, bint one_hot, int kind,
        double sample_size, Py_ssize_t most_entries,
    ):
        cdef Py_ssize_t row, u, s
        self.columns, self.cardinalities, self.weights = columns, cardinalities, weights
        self.n, self.n_rows = columns.shape
        self.weighted, self.unit, self.one_hot = weights is not None, unit, one_hot
        self.kind, self.sample_size, self.most_entries = kind, sample_size, most_entries
        self.mass = unit * (weights.sum() if self.weighted else self.n_rows)
        self.penalty = log(max(self.mass, 2.0)) / 2 if kind == BIC else 0
        offsets = np.concatenate([[0], np.cumsum(cardinalities)])
        self.offsets, self.n_states = offsets, offsets[self.n]
        n_words = (self.n_states + 63) // 64
        self.counts, self.margins, self.sums = np.zeros((3, 64 * n_words))
        self.cells = np.empty((2, self.n_rows), np.int32)
        self.ranked = np.empty(self.n_rows, np.int32)
        n_cells = min(most_entries, self.n_rows * cardinalities.max())
        self.zeros = np.zeros(COPIES * n_cells, np.int32)
        self.table = np.zeros(COPIES * n_cells)
        if not one_hot:
            self.states = np.add(columns.T, offsets[: self.n], dtype=np.int32, order="C")
            return
        self.hot = np.zeros((n_words, self.n_rows), np.uint64)
        for u in range(self.n):
            for row in range(self.n_rows):
                s = self.offsets[u] + self.columns[u, row]
                (<uint8_t*>&self.hot[s >> 6, row])[s & 7] |= 1 << (s >> 3 & 7)

    cdef double n_configurations(self, const int32_t* parents, Py_ssize_t size) noexcept nogil:
        cdef Py_ssize_t i
        cdef double q = 1
        for i in range(size):
            q *= self.cardinalities[parents[i]]
        return q

    cdef bint fits(self, Py_ssize_t v, const int32_t* parents, Py_ssize_t size) noexcept nogil:
        return self.n_configurations(parents, size) * self.cardinalities[v] <= self.most_entries

    cdef Py_ssize_t locate(
        self, Py_ssize_t v, const int32_t* parents, Py_ssize_t size
    ) noexcept nogil:
        """Put each row's counter, for the cell j r + k, in `cells[0]`; return the range of j."""
        cdef Py_ssize_t i, row, n_cells = 1, n_rows = self.n_rows
        cdef int32_t* cells = &self.cells[size % 2, 0]
        cdef int32_t r = self.cardinalities[v]
        cdef const int16_t* column = &self.columns[v, 0]
        memset(cells, 0, n_rows * sizeof(int32_t))
        for i in range(size):
            n_cells = split_cells(
                cells, n_cells, &self.columns[parents[i], 0], self.cardinalities[parents[i]],
                &self.cells[(size - i - 1) % 2, 0], &self.zeros[0], n_rows,
            )
            cells = &self.cells[(size - i - 1) % 2, 0]
        for row in range(n_rows):
            cells[row] = (cells[row] * r + column[row]) * COPIES + (<int32_t>row & (COPIES - 1))
        return n_cells

    cdef void tally(self, const int32_t* rows, Py_ssize_t n_rows) noexcept nogil:
        """Set `counts` to the weight of these rows in each state of each column."""
        cdef Py_ssize_t i, u, block, lane, width = self.counts.shape[0]
        cdef double* counts = &self.counts[0]
        cdef const int32_t* states
        cdef const uint64_t* hot
        cdef uint64_t word
        cdef uint64_t[8] words  # 64 counters of a byte each
        cdef uint8_t[64] small
        cdef double weight, unit = self.unit
        fill(counts, 0, width)
        if not self.one_hot:
            for i in range(n_rows):
                states = &self.states[rows[i], 0]
                weight = unit * self.weights[rows[i]] if self.weighted else unit
                for u in range(self.n):
                    counts[states[u]] += weight
            return
        while n_rows > 0:
            for block in range(self.hot.shape[0]):
                hot = &self.hot[block, 0]
                for lane in range(8):
                    words[lane] = 0
                for i in range(min(n_rows, MOST_IN_A_BYTE)):
                    word = hot[rows[i]]
                    for lane in range(8):
                        words[lane] += (word >> SHIFTS[lane]) & LOW_BITS
                memcpy(small, words, 64)
                for lane in range(64):
                    counts[64 * block + lane] += unit * <int32_t>small[lane]
            rows, n_rows = rows + MOST_IN_A_BYTE, n_rows - MOST_IN_A_BYTE

    cdef void add_terms(self, const double* counts, double sign, double prior) noexcept nogil:
        """Add `sign` times a cell's term to `sums`, for each state of each column.

        BDeu shares `prior` among a column's states, and K2 gives it to each.
        """
        cdef Py_ssize_t u, s, n_states = self.n_states
        cdef double* sums = &self.sums[0]
        cdef double share, empty
        if self.kind == BIC:
            for s in range(n_states):
                sums[s] += sign * counts[s] * vlog(counts[s] + 1e-300)
            return
        for u in range(self.n):
            share = prior / self.cardinalities[u] if self.kind == BDEU else prior
            empty = lgamma(share)
            for s in range(self.offsets[u], self.offsets[u + 1]):
                if counts[s] > 0:
                    sums[s] += sign * log_rise(counts[s], share, empty)

    cdef int extend(
        self, Py_ssize_t v, const int32_t* parents, Py_ssize_t size, double* scores
    ) except -1 nogil:
        """Set scores[u] for v with these parents and u; -inf if that CPD would be too large."""
        cdef Py_ssize_t j, cell, row, u, end, begin = 0, r = self.cardinalities[v]
        cdef Py_ssize_t n_parent_cells = self.locate(v, parents, size), n_states = self.n_states
        cdef double q = self.n_configurations(parents, size), wider
        cdef double row_prior = self.sample_size / q if self.kind == BDEU else r
        cdef int32_t* ends = &self.zeros[0]
        cdef int32_t* ranked = &self.ranked[0]
        cdef const int32_t* cells = &self.cells[0, 0]
        for row in range(self.n_rows):  # a counting sort
            ends[cells[row]] += 1
        for cell in range(n_parent_cells * r * COPIES):
            ends[cell], begin = begin, begin + ends[cell]
        for row in range(self.n_rows):
            cell = cells[row]
            ranked[ends[cell]] = row
            ends[cell] += 1
        fill(&self.sums[0], 0, n_states)
        begin = 0
        for j in range(n_parent_cells):
            if ends[(j + 1) * r * COPIES - 1] == begin:
                continue
            fill(&self.margins[0], 0, n_states)
            for cell in range(j * r, j * r + r):
                end = ends[(cell + 1) * COPIES - 1]
                if end > begin:
                    self.tally(ranked + begin, end - begin)
                    self.add_terms(&self.counts[0], 1, row_prior / r)
                    axpy(1, &self.counts[0], &self.margins[0], n_states)
                    begin = end
            self.add_terms(&self.margins[0], -1, row_prior)
        memset(ends, 0, n_parent_cells * r * COPIES * sizeof(int32_t))
        for u in range(self.n):
            wider = q * self.cardinalities[u]
            scores[u] = total(&self.sums[self.offsets[u]], self.cardinalities[u])
            scores[u] -= self.penalty * wider * (r - 1)
            if wider * r > self.most_entries:
                scores[u] = -INFINITY
        return count_work(&self.n_unchecked, self.n_rows * self.n, WORK_BETWEEN_CHECKS)

    cdef inline double term(self, double count, double prior) noexcept nogil:
        if count == 0:
            return 0
        return count * log(count) if self.kind == BIC else log_rise(count, prior, lgamma(prior))

    cdef double score(self, Py_ssize_t v, const int32_t* parents, Py_ssize_t size) noexcept nogil:
        """The score of v with these parents."""
        cdef Py_ssize_t j, cell, row, r = self.cardinalities[v]
        cdef Py_ssize_t n_parent_cells = self.locate(v, parents, size)
        cdef double q = self.n_configurations(parents, size), count, margin
        cdef double row_prior = self.sample_size / q if self.kind == BDEU else r
        cdef double result = -self.penalty * q * (r - 1)
        cdef const int32_t* cells = &self.cells[0, 0]
        cdef double* table = &self.table[0]
        cdef const double* weights = &self.weights[0] if self.weighted else NULL
        for row in range(self.n_rows):
            table[cells[row]] += weights[row] if weights else 1
        for j in range(n_parent_cells):
            margin = 0
            for cell in range(j * r, j * r + r):
                count = self.unit * total(table + cell * COPIES, COPIES)
                result += self.term(count, row_prior / r)
                margin += count
            result -= self.term(margin, row_prior)
        fill(table, 0, n_parent_cells * r * COPIES)
        return result

    def family(self, Py_ssize_t child, parents):
        """Return the score of one family."""
        cdef int32_t[::1] members = np.array([*parents, 0], np.int32)
        return self.score(child, &members[0], len(parents))

    def extensions(self, Py_ssize_t child, parents):
        """Return the family's score with each column, other than its own, as a further parent."""
        cdef int32_t[::1] members = np.array([*parents, 0], np.int32)
        cdef double[::1] scores = np.empty(self.n)
        self.extend(child, &members[0], len(parents), &scores[0])
        return np.asarray(scores)
