"""Sequential tree-reweighted message passing (TRW-S), and the images that it points to."""

import math

import numpy as np

from pgm_ext._kernels import grid_cut, grid_wavefront
from pgm_ext._utils.convergence import iterate, warn_unconverged
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.inference.engines.variational import VariationalEngine
from pgm_ext.inference.grid.edges import EdgeTables

_DAMPING = 0.6  # on stereo pairs the gap then closes two or three times as fast as with none
_BOLD_PASSES, _BOLD_GAMMA = 35, 0.53  # a lean towards max-product settles blank patches early
_PASSES_PER_CHECK = 5  # odd, so that readings run both ways
_SPACING = 1.25  # of the passes at which the image is improved, as that costs several
_MARGIN = 0.35  # of a typical step: an expansion leaves out the states that are further behind
_MOST_RIVALS, _MOST_NARROWINGS = 5, 2  # to a pixel, on average; blank regions tie many states
_WORTH_EXPANDING = 0.02  # of the gap, gained since the last expansion began
_LONG_RUN, _MOST_LENIENCY = 100, 5  # after so many passes, a gap may grow to count as small
_PATIENCE, _STALLED = 8, 0.97  # checks, and the share of the gap that they leave
_FREE_WORK = 2**25  # unary entries, over all passes: some 40 ms
_FLOAT_NOISE, _ROUNDING = 1e-5, 1e-12  # of the loss
_SHARPENING = np.linspace(0.55, 1, 10).repeat(20).tolist()
_LARGEST_EXPONENT = 90  # of 2, for the strongest edge as a float


class Ascent:
    """A run of TRW-S, which stops on its gap.

    The bound settles long before the images that are read off the messages do. So each is fused
    with the best so far, and then every state expands over the pixels where it is a close rival.

    The *loss* of an image is what its log weight lacks of the sum of every factor's highest. Gaps
    are judged as shares of it, which no scale or offset of the log-potentials changes.
    """

    def __init__(self, unary: FloatArray, edges: EdgeTables, engine: VariationalEngine) -> None:
        self._size, self._constant, self._engine = unary.size, edges.constant, engine
        exponent = _LARGEST_EXPONENT - math.frexp(abs(edges.weights).max())[1]
        damping = _DAMPING if engine.damping is None else engine.damping
        self._messages = grid_wavefront.Wavefront(unary, edges, 2.0 ** min(exponent, 1000), damping)
        self._moves, self._margin = grid_cut.Moves(unary, edges), _MARGIN * edges.typical_step
        self._n_passes, self._n_bold = 0, min(_BOLD_PASSES, engine.max_iter // 2)
        self._loss, self._improved_at = math.inf, 0
        self._unexpanded = math.inf  # the loss before the last expansion
        self._gaps: list[float] = []
        self._loose = False

    def run(self) -> tuple[IntArray, float]:
        """Return the best image that is met, and a bound on the log weight of any."""
        engine, messages = self._engine, self._messages
        outcome = iterate(self._step, engine.max_iter, engine.tol, "TRW-S")
        if self._improved_at < self._n_passes:
            self._improve()
        bound = messages.prove()
        if self._loose:
            self._sharpen(engine.max_iter - outcome.n_iter)
        warn_unconverged(outcome, engine.tol, "TRW-S")
        return self._moves.image, bound + messages.peaks + self._constant

    def _step(self) -> float:
        """Make a pass; return 0 if it is time to stop."""
        self._n_passes += 1
        n_plain = self._n_passes - self._n_bold
        if n_plain <= 0:
            self._messages.ascend(0.5 + (_BOLD_GAMMA - 0.5) * (1 - n_plain) / self._n_bold)
            return math.inf
        checking = n_plain % _PASSES_PER_CHECK == 0
        due = checking and self._n_passes >= _SPACING * self._improved_at
        bound = self._improve() if due else self._messages.ascend(0.5)
        return 0 if checking and self._is_done(bound) else math.inf

    def _improve(self) -> float:
        """Improve the image, which takes a pass; return the bound."""
        messages, moves = self._messages, self._moves
        self._fuse()
        bound = messages.ascend(0.5, moves.image, self._margin)
        self._loss, self._improved_at = messages.peaks - moves.log_weight(), self._n_passes
        if self._unexpanded - self._loss > _WORTH_EXPANDING * (self._loss + bound):
            flags, pixels = messages.shortlist
            for _ in range(_MOST_NARROWINGS):
                if np.count_nonzero(flags) > _MOST_RIVALS * len(pixels):
                    self._margin /= 4
                    bound = messages.ascend(0.5, moves.image, self._margin)
            moves.expand(flags, pixels)
            self._unexpanded, self._loss = self._loss, messages.peaks - moves.log_weight()
        return bound

    def _fuse(self) -> None:
        if self._improved_at:
            self._moves.fuse(self._messages.read())
        else:
            self._moves.restart(self._messages.read())

    def _is_done(self, bound: float) -> bool:
        """Stop at a gap that is closed, has stalled, or is small and dear to shrink further."""
        loss, gaps = self._loss, self._gaps
        gap = loss + (bound if loss + bound > _FLOAT_NOISE * loss else self._messages.prove())
        gaps.append(gap)
        if gap <= _ROUNDING * loss:
            return True
        small = math.sqrt(self._engine.tol) * loss
        fresh = self._improved_at == self._n_passes
        if fresh and len(gaps) > _PATIENCE and gap > _STALLED * gaps[-1 - _PATIENCE]:
            self._loose = gap > _MOST_LENIENCY * small
            return True
        leniency = min(max(self._n_passes / _LONG_RUN, 1) ** 2, _MOST_LENIENCY)
        return gap < leniency * small and self._n_passes * self._size > _FREE_WORK

    def _sharpen(self, most_passes: int) -> None:
        """Turn by degrees to max-product, as the messages of a loose bound point to no image."""
        gammas = iter(_SHARPENING)

        def step() -> float:
            self._messages.ascend(next(gammas))
            self._fuse()
            return math.inf

        iterate(step, min(most_passes, len(_SHARPENING)), 0, "Max-product")
