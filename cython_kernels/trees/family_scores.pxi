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
    LANES = 64  # the bytes of a one-hot row that are added at a time
    MOST_IN_A_BYTE = 255
    WORK_BETWEEN_CHECKS = 50_000_000


@cython.final
@cython.auto_pickle(False)
cdef class FamilyScores:
    """Scores of families on one complete table, with scratch space for one thread.

    `columns` is (n_columns, n_rows). A row counts `unit` times its entry in `weights`, if there are
    any. With `one_hot`, which needs `weights` to be None, the table is held at a byte a state.
    No family that is scored may have over `most_entries` entries in its CPD.
    """

    cdef const int16_t[:, ::1] columns
    cdef const Py_ssize_t[::1] cardinalities
    cdef const double[::1] weights
    cdef Py_ssize_t[::1] offsets  # of each column's states
    cdef uint8_t[:, ::1] hot  # [row, state]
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
        cdef Py_ssize_t row, u
        self.columns, self.cardinalities, self.weights = columns, cardinalities, weights
        self.n, self.n_rows = columns.shape
        self.weighted, self.unit, self.one_hot = weights is not None, unit, one_hot
        self.kind, self.sample_size, self.most_entries = kind, sample_size, most_entries
        self.mass = unit * (weights.sum() if self.weighted else self.n_rows)
        self.penalty = log(max(self.mass, 2.0)) / 2 if kind == BIC else 0
        offsets = np.concatenate([[0], np.cumsum(cardinalities)])
        self.offsets, self.n_states = offsets, offsets[self.n]
        width = (self.n_states + LANES - 1) // LANES * LANES
        self.counts, self.margins, self.sums = np.zeros((3, width))
        self.cells = np.empty((2, self.n_rows), np.int32)
        self.ranked = np.empty(self.n_rows, np.int32)
        self.zeros = np.zeros(min(most_entries, self.n_rows * cardinalities.max()), np.int32)
        self.table = np.zeros(self.zeros.shape[0])
        if not one_hot:
            self.states = np.add(columns.T, offsets[: self.n], dtype=np.int32, order="C")
            return
        memory = np.zeros(self.n_rows * width + LANES, np.uint8)
        self.hot = memory[-memory.ctypes.data % LANES :][: self.n_rows * width].reshape(-1, width)
        for row in range(self.n_rows):
            for u in range(self.n):
                self.hot[row, self.offsets[u] + self.columns[u, row]] = 1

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
        """Put each row's cell j r + k in `cells[0]`, and return the number of values of j."""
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
            cells[row] = cells[row] * r + column[row]
        return n_cells

    cdef void tally(self, const int32_t* rows, Py_ssize_t n_rows) noexcept nogil:
        """Set `counts` to the weight of these rows in each state of each column."""
        cdef Py_ssize_t i, u, block, lane, width = self.counts.shape[0]
        cdef double* counts = &self.counts[0]
        cdef const int32_t* states
        cdef const uint8_t* hot
        cdef uint8_t[LANES] small
        cdef double weight, unit = self.unit
        fill(counts, 0, width)
        if not self.one_hot:
            for i in range(n_rows):
                states = &self.states[rows[i], 0]
                weight = unit * self.weights[rows[i]] if self.weighted else unit
                for u in range(self.n):
                    counts[states[u]] += weight
            return
        cdef const uint8_t* first = &self.hot[0, 0]
        while n_rows > 0:
            for block in range(width // LANES):
                memset(small, 0, LANES)
                for i in range(min(n_rows, MOST_IN_A_BYTE)):
                    hot = first + rows[i] * width + block * LANES
                    for lane in range(LANES):
                        small[lane] += hot[lane]
                for lane in range(LANES):
                    counts[block * LANES + lane] += unit * <int32_t>small[lane]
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
        cdef Py_ssize_t j, cell, row, u, begin = 0, r = self.cardinalities[v]
        cdef Py_ssize_t n_parent_cells = self.locate(v, parents, size), n_states = self.n_states
        cdef double q = self.n_configurations(parents, size), wider
        cdef double row_prior = self.sample_size / q if self.kind == BDEU else r
        cdef int32_t* ends = &self.zeros[0]
        cdef int32_t* ranked = &self.ranked[0]
        cdef const int32_t* cells = &self.cells[0, 0]
        for row in range(self.n_rows):  # a counting sort
            ends[cells[row]] += 1
        for cell in range(n_parent_cells * r):
            ends[cell], begin = begin, begin + ends[cell]
        for row in range(self.n_rows):
            cell = cells[row]
            ranked[ends[cell]] = row
            ends[cell] += 1
        fill(&self.sums[0], 0, n_states)
        begin = 0
        for j in range(n_parent_cells):
            if ends[j * r + r - 1] == begin:
                continue
            fill(&self.margins[0], 0, n_states)
            for cell in range(j * r, j * r + r):
                if ends[cell] > begin:
                    self.tally(ranked + begin, ends[cell] - begin)
                    self.add_terms(&self.counts[0], 1, row_prior / r)
                    axpy(1, &self.counts[0], &self.margins[0], n_states)
                    begin = ends[cell]
            self.add_terms(&self.margins[0], -1, row_prior)
        memset(ends, 0, n_parent_cells * r * sizeof(int32_t))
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
        cdef double q = self.n_configurations(parents, size), margin
        cdef double row_prior = self.sample_size / q if self.kind == BDEU else r
        cdef double result = -self.penalty * q * (r - 1)
        cdef const int32_t* cells = &self.cells[0, 0]
        cdef double* table = &self.table[0]
        for row in range(self.n_rows):
            table[cells[row]] += self.weights[row] if self.weighted else 1
        for j in range(n_parent_cells):
            margin = 0
            for cell in range(j * r, j * r + r):
                result += self.term(self.unit * table[cell], row_prior / r)
                margin += table[cell]
                table[cell] = 0
            result -= self.term(self.unit * margin, row_prior)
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
