# cython: auto_pickle=False
"""Gaussian mean shift, in coordinates where the kernel is a standard normal.

A point moves to the mean of the data x_i, weighted by their responsibilities for it:

    y ← Σ_i r_i x_i / Σ_i r_i,    r_i = w_i exp(-|y - x_i|² / 2).

That is EM for a mode of the density. Slow paths are extrapolated, and end with Newton's method.
The data lie in leaves of BLOCK points, innermost, under two levels of boxes; see `Density`.
Large data in few dimensions also lie on a lattice (`density_grid`), where paths take `leaps`.

Carreira-Perpiñán, "Acceleration strategies for Gaussian mean-shift image segmentation", 2006.
"""

import numpy as np

from libc.math cimport INFINITY, floor, log, pow, sqrt
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memset

from cluster.density_blocks cimport (
    BLOCK, add_pulls, advance, bound_boxes, cholesky, extrapolate, solve, squared_distances,
)
from cluster.density_grid cimport ORDER, WIDTH, Grid, add_filtered, read_shift, spread
from cluster.leaps cimport Path, inner, leap
from common.buffers cimport data_of, doubles
from common.interrupt cimport count_work
from common.vecmath cimport dot, fill, total, vexp

cdef enum:
    MAX_RADIUS = 4  # of a trap
    CORNERS = 8  # the cells that a trap can touch, since at most three axes are hashed
    MAX_CELL_DIMS = 5
    N_GLANCES = 3  # at the sketch, from the first points of a path
    LEAST_SKETCH_MASS = 8  # in sampled points
    MAX_NEWTON_STEPS = 40
    N_ATTEMPTS = 2  # at leaping, before a path is left to single steps
    SINGLE_RANGE = 64  # from the origin, within which single precision is enough
    WORK_BETWEEN_CHECKS = 200000

cdef enum:  # a cell's state, where it is not a mode's index; it counts visits down from UNSEEN
    MIXED = -1
    UNSEEN = -2

cdef double CREEPING = 1e-2  # the length of a step that may start an extrapolation
cdef double LONGEST_NEWTON_STEP = 0.25  # beyond this, the quadratic model is not trusted
# The sketch settles a path whose steps are long and shrink fast, and which ends in a wide trap.
cdef double LEAST_SKETCH_STEP = 0.1
cdef double MOST_SKETCH_RATIO = 0.7
cdef double LEAST_SKETCH_RADIUS = 0.3

cdef double LONGEST_LEAP = 0.3
cdef double SLOW_STEP = 3e-3  # above it, a leap looks only at the trap that caught the last path
cdef double LEAST_LEAP_STEP = 1e-5  # below it, Newton's method takes over
# Variances of a leaping path's error: at one it starts again, and at the other it ignores cubes.
cdef double MOST_DOUBT = 0.03
cdef double MOST_DOUBT_IN_CUBES = 5e-3
cdef double LEAST_GRID_DENSITY = 1e-4  # over the highest
cdef double GRID_UNIT = 1e25  # keeps the tails clear of the slow subnormal floats

BLOCK_SIZE = BLOCK


cdef inline uint64_t cell_key(const double* point, Py_ssize_t n_dims, double side) noexcept nogil:
    """Hash the cube that holds `point`."""
    cdef uint64_t key = 1
    cdef Py_ssize_t axis
    for axis in range(n_dims):
        key += <uint64_t><int64_t>floor(min(max(point[axis] / side, -1e18), 1e18))
        key *= 0x9E3779B97F4A7C15ULL
        key ^= key >> 32
    return key


cdef class Density:
    """A weighted kernel density, with the scratch space of one thread.

    `leaves` is (n_leaves, n_dims + 1, BLOCK): coordinates, then log weights. `leaf_boxes` and
    `branch_boxes` are (n_blocks, 2 * n_dims + 1, BLOCK): lower corners, upper corners, then log
    total weights. Padding has a log weight of -inf. Boxes that hold less than `tol**2` of the
    density at a point are left out there.
    """

    cdef const double[:, :, ::1] leaves, leaf_boxes, branch_boxes
    cdef const float[:, :, ::1] single_leaves
    cdef float[:, ::1] single_sums
    cdef float[::1] single_point
    cdef double[:, ::1] sums, matrix
    cdef double[::1] shift
    cdef Py_ssize_t[::1] near
    cdef Py_ssize_t n_dims, work
    cdef double tol, cutoff
    cdef double log_density  # at the last point, which is a fair guess for the next
    cdef Grid grid
    cdef readonly object grid_values

    def __init__(self, leaves, leaf_boxes, branch_boxes, double tol):
        self.leaves, self.leaf_boxes, self.branch_boxes = leaves, leaf_boxes, branch_boxes
        self.n_dims, self.tol, self.cutoff = leaves.shape[1] - 1, tol, 2 * log(min(tol, 1e-2))
        self.single_leaves = None
        self.sums = np.empty((self.n_dims + 1, BLOCK))
        self.shift = np.empty(self.n_dims)
        self.near = np.empty(leaves.shape[0] + 1, dtype=np.intp)

    def use_single_precision(self):
        """Keep a rounded copy of the points, from which long steps are then summed."""
        self.single_leaves = np.clip(self.leaves, -1e6, 1e6).astype(np.float32)
        self.single_sums = np.empty((self.n_dims + 1, BLOCK), np.float32)
        self.single_point = np.empty(self.n_dims, np.float32)

    def lay_grid(self, origin, shape, low, high, double spacing, double error, pieces):
        """Make an empty lattice, whose steps between `low` and `high` will be right to `error`."""
        cdef Py_ssize_t i
        self.grid_values = np.zeros(shape, np.float32)
        self.grid.values, self.grid.n_dims = <float*>data_of(self.grid_values, 4), self.n_dims
        self.grid.resolution, self.grid.error = 1 / spacing, error
        for i in range(self.n_dims):
            self.grid.origin[i], self.grid.low[i], self.grid.high[i] = origin[i], low[i], high[i]
            self.grid.strides[i] = self.grid_values.strides[i] // 4
        for i in range(ORDER * WIDTH):
            self.grid.pieces[i] = doubles(pieces)[i]

    def fill_grid(self, const double[:, ::1] points, const double[::1] weights, taps):
        """Spread points that lie on the lattice, and filter it along each axis."""
        cdef Py_ssize_t i, axis, size = self.grid_values.size, span = size, reach = len(taps) // 2
        cdef const double* middle = doubles(taps) + reach
        cdef float* out
        with nogil:
            for i in range(points.shape[0]):
                spread(&self.grid, &points[i, 0], GRID_UNIT * weights[i])
                self.spend(4)
        for axis in range(self.n_dims):
            filtered = np.zeros(size, np.float32)
            out = <float*>data_of(filtered, 4)
            with nogil:
                for i in range(size // span):
                    add_filtered(
                        self.grid.values + i * span, out + i * span, span, self.grid.strides[axis],
                        middle, reach,
                    )
            self.grid_values, self.grid.values, span = filtered, out, self.grid.strides[axis]
        self.grid.least_value = LEAST_GRID_DENSITY * self.grid_values.max()

    def step(self, double[:, ::1] points):
        """Move each point to its weighted mean, in place; return the lengths of the steps."""
        cdef double[::1] lengths = np.empty(points.shape[0])
        cdef Py_ssize_t i
        with nogil:
            for i in range(points.shape[0]):
                lengths[i] = self.move(&points[i, 0], True)
        return np.asarray(lengths)

    def heights(self, const double[:, ::1] points):
        """Return the sum of w exp(-|x - point|² / 2) over the data x, at each point."""
        cdef double[::1] logs = np.empty(points.shape[0])
        cdef Py_ssize_t i
        with nogil:
            for i in range(points.shape[0]):
                self.spend(4)
                if self.single_leaves is None or not self.find_single_shift(&points[i, 0]):
                    self.find_shift(&points[i, 0])
                logs[i] = self.log_density
        return np.exp(logs)

    cdef inline int spend(self, Py_ssize_t work) except -1 nogil:
        return count_work(&self.work, work, WORK_BETWEEN_CHECKS)

    cdef double move(self, double* point, bint exactly) except -1 nogil:
        """Take one step, and return its length."""
        self.spend(4)
        if exactly or not self.estimate_shift(point):
            self.find_shift(point)
        return advance(point, &self.shift[0], self.n_dims)

    cdef inline bint estimate_shift(self, const double* point) noexcept nogil:
        """Set `shift` roughly if there is a quick way; return whether that will do."""
        cdef double* shift = &self.shift[0]
        cdef double shortest = max(self.tol, 10 * self.grid.error)
        if self.grid.values != NULL and read_shift(&self.grid, point, shift, NULL):
            if dot(shift, shift, self.n_dims) > shortest * shortest:
                return True
        if self.single_leaves is None or not self.find_single_shift(point):
            return False
        return dot(shift, shift, self.n_dims) > self.tol * self.tol

    cdef bint find_single_shift(self, const double* point) noexcept nogil:
        """Do as `find_shift` in single precision, or return False where that is too coarse."""
        cdef float* sums = &self.single_sums[0, 0]
        cdef float* rounded = &self.single_point[0]
        cdef Py_ssize_t i, n_dims = self.n_dims
        cdef float guess = self.log_density
        if guess < -10 or dot(point, point, n_dims) > n_dims * SINGLE_RANGE * SINGLE_RANGE:
            return False
        for i in range((n_dims + 1) * BLOCK):
            sums[i] = 0
        for i in range(n_dims):
            rounded[i] = point[i]
        for i in range(self.find_near(point, 0)):
            add_pulls(&self.single_leaves[self.near[i], 0, 0], rounded, n_dims, guess, sums)
        for i in range((n_dims + 1) * BLOCK):
            (&self.sums[0, 0])[i] = sums[i]
        return self.read_sums(total(&self.sums[n_dims, 0], BLOCK), 1e10)

    cdef Py_ssize_t find_near(self, const double* point, double reach) noexcept nogil:
        """List in `near` the leaves that count within `reach` of `point`; return how many."""
        cdef double branch_bounds[BLOCK]
        cdef double leaf_bounds[BLOCK]
        cdef double least = self.log_density + self.cutoff
        cdef Py_ssize_t block, i, j, branch, n_near = 0
        for block in range(self.branch_boxes.shape[0]):
            bound_boxes(&self.branch_boxes[block, 0, 0], point, self.n_dims, reach, branch_bounds)
            for i in range(min(BLOCK, self.leaf_boxes.shape[0] - block * BLOCK)):
                if branch_bounds[i] < least:
                    continue
                branch = block * BLOCK + i
                bound_boxes(&self.leaf_boxes[branch, 0, 0], point, self.n_dims, reach, leaf_bounds)
                for j in range(BLOCK):
                    self.near[n_near] = branch * BLOCK + j
                    n_near += leaf_bounds[j] > least
        self.work += n_near * self.n_dims
        return n_near

    cdef double sum_near(self, const double* point) noexcept nogil:
        """Fill `sums` with the pull along each axis; return the density over its guess."""
        cdef double* sums = &self.sums[0, 0]
        cdef Py_ssize_t i, n_dims = self.n_dims
        fill(sums, 0, (n_dims + 1) * BLOCK)
        for i in range(self.find_near(point, 0)):
            add_pulls(&self.leaves[self.near[i], 0, 0], point, n_dims, self.log_density, sums)
        return total(sums + n_dims * BLOCK, BLOCK)

    cdef void find_shift(self, const double* point) noexcept nogil:
        """Set `shift` and `log_density` by summing over the points."""
        cdef double mass = self.sum_near(point)
        if self.read_sums(mass, 1e100):
            return
        if 0 < mass < 1:
            self.log_density += log(mass)
        else:
            self.aim_at_strongest(point)
        if not self.read_sums(self.sum_near(point), 1e100):
            self.aim_at_strongest(point)  # so far out that rounding swamps the exponents

    cdef inline bint read_sums(self, double mass, double most_mass) noexcept nogil:
        """Set `shift` and `log_density`, unless a poor guess left too much out or overflowed."""
        cdef Py_ssize_t axis
        if not 0.01 < mass < most_mass:
            return False
        self.log_density += log(mass)
        for axis in range(self.n_dims):
            self.shift[axis] = total(&self.sums[axis, 0], BLOCK) / mass
        return True

    cdef void aim_at_strongest(self, const double* point) noexcept nogil:
        """Set `shift` and `log_density` from the one point that weighs most."""
        cdef double distances[BLOCK]
        cdef double log_weight
        cdef Py_ssize_t leaf, axis, j
        self.log_density = -INFINITY
        self.work += self.leaves.shape[0]
        for leaf in range(self.leaves.shape[0]):
            squared_distances(&self.leaves[leaf, 0, 0], point, self.n_dims, distances)
            for j in range(BLOCK):
                log_weight = self.leaves[leaf, self.n_dims, j] - 0.5 * distances[j]
                if log_weight > self.log_density:
                    self.log_density = log_weight
                    for axis in range(self.n_dims):
                        self.shift[axis] = self.leaves[leaf, axis, j] - point[axis]

    cdef bint contracts(self, const double* point, double radius) noexcept nogil:
        """Factor I - E[u u' g(radius |u|)] into `matrix`; return whether it is positive definite.

        Here u runs from `point` to the data, weighted by the kernel, and g(t) = (exp(t) - 1) / t.
        With no radius the matrix is the curvature of the log density. If it is positive definite
        at a mode, every step from within `radius` ends closer to that mode. `log_density` must be
        that of `point`.
        """
        cdef double weights[BLOCK]
        cdef double weighted[BLOCK]
        cdef double tilt, log_weight, log_density = self.log_density
        cdef double* offsets = &self.sums[0, 0]
        cdef const double* leaf
        cdef Py_ssize_t i, a, b, j, n_dims = self.n_dims
        fill(&self.matrix[0, 0], 0, n_dims * n_dims)
        for i in range(self.find_near(point, radius)):
            leaf = &self.leaves[self.near[i], 0, 0]
            squared_distances(leaf, point, n_dims, weights)
            for j in range(BLOCK):
                tilt = radius * sqrt(weights[j])
                log_weight = leaf[n_dims * BLOCK + j] - 0.5 * weights[j] - log_density
                # The divisor is at most t / (1 - exp(-t)), so this bounds g from above.
                weights[j] = vexp(log_weight + tilt) / max(1 + 0.5 * tilt, tilt)
            for a in range(n_dims):
                for j in range(BLOCK):
                    offsets[a * BLOCK + j] = leaf[a * BLOCK + j] - point[a]
                    weighted[j] = weights[j] * offsets[a * BLOCK + j]
                for b in range(a + 1):
                    self.matrix[a, b] -= dot(weighted, offsets + b * BLOCK, BLOCK)
        for a in range(n_dims):
            self.matrix[a, a] += 1
        return cholesky(&self.matrix[0, 0], n_dims)

    cdef bint newton(self, double* point) noexcept nogil:
        """Move `point` to a maximum close by, with Newton's method; return whether there is one."""
        cdef double length, longest = LONGEST_NEWTON_STEP
        for _ in range(MAX_NEWTON_STEPS):
            self.find_shift(point)
            if not self.contracts(point, 0):
                return False
            solve(&self.matrix[0, 0], &self.shift[0], self.n_dims)
            length = advance(point, &self.shift[0], self.n_dims)
            if length < 0.25 * self.tol:
                return True
            if not length < longest:
                return False
            longest = length
        return False

    cdef double trap_radius(self, const double* mode) noexcept nogil:
        """Find a radius within which every path converges to `mode`, by bisecting its log."""
        cdef double radius, proven = 0, exponent = 8, stride = 4
        self.find_shift(mode)
        while stride > 0.05:
            radius = MAX_RADIUS * pow(2, -exponent)
            if self.contracts(mode, radius):
                proven, exponent = radius, exponent - stride
            else:
                exponent += stride
            stride /= 2
        return proven


cdef class ModeSeeker:
    """Follows points uphill, and collects the modes of `n_paths` of them.

    Around each mode is a trap, a ball from which no path escapes, so a path that enters it is
    done. Traps are found through a hash table of cells that are as wide as the largest trap.

    Paths also merge in busy cubes of side `cell_side` (0 for never). Probes start from just outside
    such a cube's corners; if all reach one mode, so does every later path that enters it.
    With cubes, a path that creeps also extrapolates over runs of nearly equal steps.

    On a lattice a path leaps. If its error may have taken it across a border, it starts again with
    shorter leaps, and at last with single steps.

    A `sketch` is the density of a sample. It settles a path that it takes briskly into a wide trap,
    through places where the sample is dense: one near a border would slow down and speed up again.
    """

    cdef Density density, sketch
    cdef double[:, ::1] centres
    cdef double[::1] radii, point, trial
    cdef double[:, ::1] last_steps  # of a path, and of the probe that interrupts it
    cdef bint extrapolates
    cdef Py_ssize_t[::1] heads, links, n_arrivals
    cdef uint64_t[::1] cell_keys
    cdef Py_ssize_t[::1] cell_states
    cdef double cell_side
    cdef Py_ssize_t n_dims, n_modes, n_spare_modes, last_mode, max_iter
    cdef readonly Py_ssize_t n_unconverged, most_steps

    def __init__(
        self,
        Density density,
        Py_ssize_t n_paths,
        Py_ssize_t max_iter,
        double cell_side,
        Density sketch=None,
    ):
        self.sketch, self.extrapolates = sketch, cell_side > 0
        self.n_spare_modes = n_paths // 4  # for those that only probes reach
        capacity = n_paths + self.n_spare_modes
        self.density, self.n_dims, self.max_iter = density, density.n_dims, max_iter
        density.matrix = np.empty((self.n_dims, self.n_dims))  # only paths need the curvature
        self.centres, self.radii = np.empty((capacity, self.n_dims)), np.empty(capacity)
        self.point, self.trial = np.empty((2, self.n_dims))
        self.last_steps = np.empty((2, self.n_dims))
        self.heads = np.full(2 << int(capacity).bit_length(), -1, dtype=np.intp)
        self.links = np.empty(CORNERS * capacity, dtype=np.intp)
        self.n_arrivals = np.zeros(capacity, dtype=np.intp)
        self.cell_side = cell_side if self.n_dims <= MAX_CELL_DIMS else 0
        self.cell_keys = np.zeros(self.heads.shape[0], dtype=np.uint64)
        self.cell_states = np.full(self.heads.shape[0], UNSEEN, dtype=np.intp)

    def modes(self):
        """Return the modes found so far."""
        return np.array(self.centres[:self.n_modes])

    def assign(self, const double[:, ::1] points):
        """Return the index of the mode that each point converges to."""
        cdef Py_ssize_t[::1] labels = np.empty(points.shape[0], dtype=np.intp)
        cdef Py_ssize_t i, axis
        with nogil:
            for i in range(points.shape[0]):
                for axis in range(self.n_dims):
                    self.point[axis] = points[i, axis]
                labels[i] = self.follow(&self.point[0], False)
        return np.asarray(labels)

    cdef Py_ssize_t follow(self, double* point, bint probing) except -1 nogil:
        cdef double tol = self.density.tol, next_newton = tol, length = INFINITY, stride = 1
        cdef double* last_step = &self.last_steps[<int>probing, 0]
        cdef Py_ssize_t axis, mode, n_steps = 0
        cdef uint64_t key, last_key = 0
        cdef bint may_leap = self.density.grid.values != NULL
        cdef Path path
        fill(last_step, 0, self.n_dims)
        while n_steps < self.max_iter:
            n_steps += 1
            key = cell_key(point, self.n_dims, self.cell_side) if self.cell_side else 0
            if key != last_key:
                mode, last_key = self.visit(point, key, probing), key
                if mode >= 0:
                    return mode
            mode = self.trap_at(point)
            if mode >= 0:
                return self.arrive(mode)
            if may_leap and self.set_out(&path, point):
                mode, may_leap = self.hurry(&path, n_steps, probing), False
                if mode >= 0:
                    return mode
            if self.sketch is not None and n_steps <= N_GLANCES:
                mode = self.glance(point)
                if mode >= 0:
                    return mode
            self.most_steps = max(self.most_steps, 0 if probing else n_steps)
            length = self.density.move(point, length < tol)
            if length < 1e-6 * tol:
                return self.settle(point)
            if self.extrapolates and length < CREEPING:
                stride = extrapolate(point, &self.density.shift[0], last_step, stride, self.n_dims)
                n_steps += <Py_ssize_t>stride - 1
            else:
                stride = 1
                fill(last_step, 0, self.n_dims)
            if length < next_newton:  # slow, which it also is beside a saddle
                next_newton = length / 4
                for axis in range(self.n_dims):
                    self.trial[axis] = point[axis]
                if self.density.newton(&self.trial[0]):
                    return self.settle(&self.trial[0])
        self.n_unconverged += not probing and self.trap_at(point) < 0
        return self.settle(point)

    cdef inline bint set_out(self, Path* path, const double* point) noexcept nogil:
        """Start `path` at `point`, if the lattice can be read there."""
        cdef Py_ssize_t axis
        memset(path, 0, sizeof(Path))
        for axis in range(self.n_dims):
            path.point[axis] = point[axis]
        return read_shift(&self.density.grid, point, path.step, path.jacobian)

    cdef Py_ssize_t hurry(
        self, const Path* start, Py_ssize_t n_before, bint probing
    ) except -2 nogil:
        """Return the mode that leaps lead to beyond doubt, or -1."""
        cdef double speed, reach = LONGEST_LEAP
        cdef Py_ssize_t n_steps, n_taken, mode = -1
        cdef Path path
        for _ in range(N_ATTEMPTS):
            path, n_steps = start[0], n_before
            while mode < 0:
                self.density.spend(4)
                n_taken = leap(&self.density.grid, &path, reach)
                n_steps += n_taken
                if not n_taken or n_steps > self.max_iter or not path.doubt < MOST_DOUBT:
                    break
                speed = inner(path.step, path.step, self.n_dims)
                if speed < SLOW_STEP * SLOW_STEP:
                    mode = self.trap_at(path.point)
                elif self.n_modes and self.is_trapped(path.point, self.last_mode):
                    mode = self.last_mode
                if mode >= 0:
                    self.last_mode = self.arrive(mode)
                elif speed < LEAST_LEAP_STEP * LEAST_LEAP_STEP:
                    if not self.density.newton(path.point):
                        break
                    mode = self.settle(path.point)
                elif path.doubt < MOST_DOUBT_IN_CUBES:
                    mode = self.visit(
                        path.point, cell_key(path.point, self.n_dims, self.cell_side), probing
                    )
            if mode >= 0:
                self.most_steps = max(self.most_steps, 0 if probing else n_steps - 1)
                return mode
            reach /= 3
        return -1

    cdef Py_ssize_t glance(self, const double* point) except -2 nogil:
        """Return the mode that the sketch leads to beyond doubt, or -1."""
        cdef double length, longest = INFINITY
        cdef Py_ssize_t axis, mode = -1
        for axis in range(self.n_dims):
            self.trial[axis] = point[axis]
        while mode < 0:
            length = self.sketch.move(&self.trial[0], False)
            if not LEAST_SKETCH_STEP < length < longest:
                return -1
            if self.sketch.log_density < log(LEAST_SKETCH_MASS):
                return -1
            mode, longest = self.trap_at(&self.trial[0]), MOST_SKETCH_RATIO * length
        return mode if self.radii[mode] > LEAST_SKETCH_RADIUS else -1

    cdef Py_ssize_t visit(self, const double* point, uint64_t key, bint probing) except -1 nogil:
        """Return the state of the cube at `point`, probing it once its visits would repay that."""
        cdef Py_ssize_t slot = key & (self.cell_keys.shape[0] - 1)
        if self.cell_keys[slot] != key:
            if probing or self.cell_states[slot] > UNSEEN:
                return UNSEEN
            self.cell_keys[slot], self.cell_states[slot] = key, UNSEEN
        if self.cell_states[slot] <= UNSEEN and not probing:
            self.cell_states[slot] -= 1
            if UNSEEN - self.cell_states[slot] > 2 << self.n_dims:
                self.cell_states[slot] = self.probe(point)
        return UNSEEN if self.cell_states[slot] < 0 else self.cell_states[slot]

    cdef Py_ssize_t probe(self, const double* point) except -2 nogil:
        """Return the mode that all the corners around the cube at `point` lead to, or MIXED."""
        cdef double start[MAX_CELL_DIMS]
        cdef double offset
        cdef Py_ssize_t corner, axis, mode, n_before, agreed = MIXED
        for corner in range(1 << self.n_dims):
            if self.n_spare_modes == 0:
                return MIXED
            for axis in range(self.n_dims):
                # A quarter outside, for curved borders; not exactly, to miss lines of symmetry.
                offset = 1.2503 if corner >> axis & 1 else -0.2507
                start[axis] = self.cell_side * (floor(point[axis] / self.cell_side) + offset)
            n_before = self.n_modes
            mode = self.follow(start, True)
            self.n_spare_modes -= self.n_modes - n_before
            if corner and mode != agreed:
                return MIXED
            agreed = mode
        return agreed

    cdef Py_ssize_t settle(self, const double* point) noexcept nogil:
        """Return the mode at `point`, which is added if it is new."""
        cdef Py_ssize_t axis, corner, slot, mode = self.trap_at(point)
        cdef Py_ssize_t n_hashed = min(self.n_dims, 3)
        cdef double nearby[3]
        if mode >= 0:
            return self.arrive(mode)
        mode = self.n_modes
        self.n_modes += 1
        self.radii[mode] = min(10 * self.density.tol, 0.1)
        for axis in range(self.n_dims):
            self.centres[mode, axis] = point[axis]
        for corner in range(1 << n_hashed):
            for axis in range(n_hashed):
                nearby[axis] = point[axis] + (MAX_RADIUS if corner >> axis & 1 else -MAX_RADIUS)
            slot = self.slot_of(nearby)
            self.links[CORNERS * mode + corner] = self.heads[slot]
            self.heads[slot] = CORNERS * mode + corner
        return mode

    cdef inline Py_ssize_t arrive(self, Py_ssize_t mode) noexcept nogil:
        """Count a further path to `mode`. Only a mode that several reach repays a wide trap."""
        self.n_arrivals[mode] += 1
        if self.n_arrivals[mode] == 2:
            self.radii[mode] = max(
                self.radii[mode], self.density.trap_radius(&self.centres[mode, 0])
            )
        return mode

    cdef inline Py_ssize_t slot_of(self, const double* point) noexcept nogil:
        return cell_key(point, min(self.n_dims, 3), 2 * MAX_RADIUS) & (self.heads.shape[0] - 1)

    cdef inline bint is_trapped(self, const double* point, Py_ssize_t mode) noexcept nogil:
        cdef Py_ssize_t axis
        cdef double gap, distance = 0
        for axis in range(self.n_dims):
            gap = point[axis] - self.centres[mode, axis]
            distance += gap * gap
        return distance < self.radii[mode] * self.radii[mode]

    cdef inline Py_ssize_t trap_at(self, const double* point) noexcept nogil:
        """The mode whose trap holds `point`, or -1."""
        cdef Py_ssize_t entry = self.heads[self.slot_of(point)]
        while entry >= 0:
            if self.is_trapped(point, entry // CORNERS):
                return entry // CORNERS
            entry = self.links[entry]
        return -1
