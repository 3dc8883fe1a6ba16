"""The most probable image of a grid, with a bound: by a minimum cut, or else by TRW-S."""

import math
from functools import cached_property

import numpy as np

from pgm_ext._kernels import grid_wavefront
from pgm_ext._utils.convergence import iterate, warn_unconverged
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.inference.engines.variational import VariationalEngine
from pgm_ext.inference.explanation import Decoding
from pgm_ext.inference.grid.base import GridSolver
from pgm_ext.inference.grid.cut import attracts, best_by_cut
from pgm_ext.inference.grid.edges import EdgeTables
from pgm_ext.inference.grid.layout import unary_planes
from pgm_ext.inference.sweeps import VariationalEngineT
from pgm_ext.networks.evidence import FREE, Evidence

_DAMPING = 0.55  # on stereo pairs the gap then closes two or three times as fast as with none
_BOLD_PASSES, _BOLD_GAMMA = 15, 0.56  # a step towards max-product settles blank patches early
_PASSES_PER_READING = 5  # odd, so that readings run both ways
_BRISK = 0.6  # a gap that shrinks to this share between readings is worth another
_PATIENCE, _STALLED = 8, 0.97  # readings, and the share of the gap that they leave
_FREE_WORK = 2**23  # unary entries, over all passes: some 20 ms
_FLOAT_NOISE, _ROUNDING = 1e-5, 1e-12  # of the loss
_BELOW_ONE = 0.99
_SHARPENING = np.linspace(0.55, 1, 10).repeat(20).tolist()
_LARGEST_EXPONENT = 90  # of 2, for the strongest edge as a float


def better_of(first: Decoding, second: Decoding) -> Decoding:
    """Return the more probable state, with the lower bound."""
    best = max(first, second, key=lambda found: found.log_weight)
    bound = min(first.upper_bound, second.upper_bound)
    return best._replace(upper_bound=max(bound, best.log_weight))


class GridDecoder(GridSolver[VariationalEngineT]):
    """The decoding of the engines that pass messages."""

    @cached_property
    def edges(self) -> EdgeTables:
        """The log tables."""
        return EdgeTables.of(self.network)

    def decode(self, evidence: Evidence) -> IntArray:
        """Return the states of `explain`."""
        return self.explain(evidence).states

    def explain(self, evidence: Evidence) -> Decoding:
        """Return the best image found, which is the best of all if two states attract."""
        unary = self._unary_given(evidence)
        if attracts(self.edges):
            image, bound = best_by_cut(unary, self.edges), -math.inf
        else:
            image, bound = Ascent(unary, self.edges, self.engine).run()
        log_weight = self.log_weight(image, evidence)
        if 0 < bound - log_weight < _BELOW_ONE and self._is_whole(unary):
            bound = log_weight
        return Decoding(image.ravel(), log_weight, max(bound, log_weight))

    def _is_whole(self, unary: FloatArray) -> bool:
        """Say whether all log weights are integers, so that none lies within a gap below 1."""
        pairwise = self.network.pairwise
        tables = pairwise if isinstance(pairwise, tuple) else [pairwise]
        arrays = *tables, *(self.network.edge_weights or ()), unary
        return all((array == np.floor(array)).all() for array in arrays)

    def _unary_given(self, evidence: Evidence) -> FloatArray:
        """Return the unary log weights with the evidence, which must leave each pixel a state."""
        unary = np.ascontiguousarray(self.network.unary)
        if evidence.log_likelihoods or (evidence.states != FREE).any():
            unary = unary.copy()
            rows, states = unary.reshape(len(self.domain), -1), evidence.states[:, None]
            for pixel, logs in evidence.log_likelihoods.items():
                rows[pixel] += logs
            rows[(states != FREE) & (states != np.arange(rows.shape[1]))] = -np.inf
        if unary.min() == -np.inf:
            unary_planes(self.network, evidence)
        return unary


class Ascent:
    """A run of sequential tree-reweighted message passing, which stops on its gap.

    The *loss* of an image is what its log weight lacks of the sum of every factor's highest. Gaps
    are judged as shares of it, which no scale or offset of the log-potentials changes.
    """

    def __init__(self, unary: FloatArray, edges: EdgeTables, engine: VariationalEngine) -> None:
        self._unary, self._edges, self._engine = unary, edges, engine
        exponent = _LARGEST_EXPONENT - math.frexp(abs(edges.weights).max())[1]
        damping = _DAMPING if engine.damping is None else engine.damping
        self._kernel = grid_wavefront.Wavefront(unary, edges, 2.0 ** min(exponent, 1000), damping)
        self._image = np.zeros(unary.shape[:2], np.intp)
        self._n_passes, self._n_bold = 0, min(_BOLD_PASSES, engine.max_iter // 2)
        self._gaps: list[float] = []
        self._stalled = False

    def run(self) -> tuple[IntArray, float]:
        """Return the best image that is met, and a bound on the log weight of any."""
        engine, kernel = self._engine, self._kernel
        outcome = iterate(self._step, engine.max_iter, engine.tol, "TRW-S")
        if not outcome.converged or engine.tol == 0:
            kernel.improve(self._image)
        bound = kernel.prove()
        if self._stalled:
            self._sharpen(engine.max_iter - outcome.n_iter)
        warn_unconverged(outcome, engine.tol, "TRW-S")
        return self._image, bound + kernel.peaks + self._edges.constant

    def _step(self) -> float:
        """Make a pass; return 0 if it is time to stop."""
        self._n_passes += 1
        n_plain = self._n_passes - self._n_bold
        bound = self._kernel.ascend(0.5 if n_plain > 0 else _BOLD_GAMMA)
        if n_plain < 0 or n_plain % _PASSES_PER_READING:
            return math.inf
        loss = -self._kernel.improve(self._image)
        if n_plain == 0:
            return math.inf
        if bound + loss < _FLOAT_NOISE * loss:
            bound = self._kernel.prove()
        self._gaps.append(bound + loss)
        return 0 if self._is_done(loss) else math.inf

    def _is_done(self, loss: float) -> bool:
        """Stop at a gap that is closed, has stalled, or is small and dear to shrink further."""
        *earlier, gap = self._gaps
        if gap <= _ROUNDING * loss:
            return True
        small = gap < math.sqrt(self._engine.tol) * loss
        if len(earlier) >= _PATIENCE and gap > _STALLED * earlier[-_PATIENCE]:
            self._stalled = not small
            return True
        brisk = not earlier or gap < _BRISK * earlier[-1]
        return small and not brisk and self._n_passes * self._unary.size > _FREE_WORK

    def _sharpen(self, most_passes: int) -> None:
        """Turn by degrees to max-product, as the messages of a loose bound point to no image."""
        gammas = iter(_SHARPENING)

        def step() -> float:
            self._kernel.ascend(next(gammas))
            self._kernel.improve(self._image)
            return math.inf

        iterate(step, min(most_passes, len(_SHARPENING)), 0, "Max-product")
