"""Following an object through video by mean shift on colour histograms."""

from copy import deepcopy
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pgm_ext._kernels import cluster_sums
from pgm_ext._utils.checks import as_floats, check_count, check_entries, check_number
from pgm_ext._utils.images import PixelRange, read_image
from pgm_ext._utils.types import FloatArray

N_LEVELS = {1: 32, 3: 12}  # along each channel
SCALE_STEP = 1.08  # between the sizes that are compared, and the most that one frame can change
SCALE_GAIN = 3.0  # from the slope of the fit by log size to the fraction of a step taken
LEAK_COST = 0.3  # of the object's colours just outside the box, against the similarity inside
SMALLEST_SIDE = 4.0  # in pixels
LOST_BELOW = 0.6  # of the similarity
MOMENTUM = 0.9  # of the velocity that predicts where to start each frame
BACKGROUND_RATE = 0.3  # the fraction of the surroundings' histogram that each frame replaces


class Box(NamedTuple):
    """A rectangle in pixels; (x, y) is its top left corner, and the frame's is (0, 0)."""

    x: float
    y: float
    width: float
    height: float


def _spiral(n_per_quarter: int, inner: float, outer: float) -> FloatArray:
    """Cover a ring evenly with rows of (x, y, 1), given its diameters.

    The points are unchanged by a half turn or by swapping the axes, so a transposed
    video gives the transposed track.
    """
    index = np.arange(n_per_quarter) + 0.5
    radii = 0.5 * np.sqrt(inner**2 + index / n_per_quarter * (outer**2 - inner**2))
    angles = np.pi / 2 * (index * (np.sqrt(5) - 1) / 2 % 1 + 0.5)
    quarter = np.column_stack(
        [radii * np.cos(angles), radii * np.sin(angles), np.ones(n_per_quarter)]
    )
    half = np.vstack([quarter, quarter[:, [1, 0, 2]]])
    return np.vstack([half, half * [-1, -1, 1]])


def _parts() -> FloatArray:
    """Sample the top, bottom, left and right of a box, each under an Epanechnikov kernel."""
    disc = _spiral(48, 0, 1)
    disc[:, 2] -= 4 * (disc[:, :2] ** 2).sum(axis=1)
    wide, down = disc * [1, 0.55, 1], np.array([0, 0.225, 0])
    halves = np.stack([wide - down, wide + down])
    return np.ascontiguousarray(np.vstack([halves, halves[..., [1, 0, 2]]]))


PARTS, SURROUNDINGS, RIM = _parts(), _spiral(80, 1.3, 2.5)[None], _spiral(80, 1, 1.3)[None]


class MeanShiftTracker:
    """Follow the contents of a box from frame to frame.

    The model is a kernel-weighted colour histogram of each half of the box: top, bottom, left and
    right. Each frame moves the box uphill on the Bhattacharyya coefficient with that model, in
    which colours common around the box count for less. The box is read at a fixed number of
    points, so a frame's cost depends on neither its size nor the box's.

    Parameters
    ----------
    frame
        (height, width) grey or (height, width, 3) colour; a fourth channel is ignored. The first
        frame sets the range of values: 0 to 255, 0 to 1, a depth of up to 16 bits, or for
        measurements such as temperatures, its own range with room at both ends.
    box
        (x, y, width, height) of the object, which may reach beyond the frame.
    learning_rate
        The fraction of the model that each frame replaces, while the object is not lost.
    scale_rate
        How quickly the box follows the object's size, from 0 (never) to 1.
    max_iter, tol
        The most steps in a frame, and the step in pixels at which to stop.

    Attributes
    ----------
    box
        The latest box.
    similarity
        Its Bhattacharyya coefficient with the model, from 0 to 1.
    boxes, similarities
        The same for every frame so far, the first included.

    References
    ----------
    Comaniciu, Ramesh and Meer, "Kernel-based object tracking", 2003.

    Examples
    --------
    >>> frame = np.zeros((60, 80), dtype=np.uint8)
    >>> frame[20:40, 10:30] = 200
    >>> tracker = MeanShiftTracker(frame, (10, 20, 20, 20))
    >>> for step in range(1, 11):
    ...     box = tracker.update(np.roll(frame, 3 * step, axis=1))
    >>> abs(box.x - 40) < 2, tracker.lost
    (True, False)
    """

    def __init__(
        self,
        frame: ArrayLike,
        box: ArrayLike,
        *,
        learning_rate: float = 0.02,
        scale_rate: float = 0.3,
        max_iter: int = 20,
        tol: float = 0.2,
    ) -> None:
        self.learning_rate = check_number(learning_rate, "learning_rate", minimum=0, maximum=1)
        self.scale_rate = check_number(scale_rate, "scale_rate", minimum=0, maximum=1)
        self.max_iter = check_count(max_iter, "max_iter")
        self.tol = check_number(tol, "tol", minimum=0)
        first = read_image(frame, "frame")
        self._shape, self._range = np.shape(frame), PixelRange.of(first)
        pixels = self._range.to_bytes(first, "frame")
        self._window, self._velocity = _read_box(box, pixels.shape), np.zeros(2)
        self._model = _histograms(pixels, self._window, PARTS)
        if not self._model.any():
            raise ValueError(f"box {box!r} lies outside the frame, of shape {self._shape}.")
        self._background = _histograms(pixels, self._window, SURROUNDINGS)[0]
        self.boxes, self.similarities = [self.box], [1.0]

    def __copy__(self) -> Self:
        return deepcopy(self)  # an update must not reach into another tracker's model

    @property
    def box(self) -> Box:
        """The latest box."""
        x, y, width, height = self._window.tolist()
        return Box(x - width / 2, y - height / 2, width, height)

    @property
    def similarity(self) -> float:
        """How like the model the latest box is, from 0 to 1."""
        return self.similarities[-1]

    @property
    def lost(self) -> bool:
        """Whether the similarity is below 0.6, in which case the model and the size are held."""
        return self.similarity < LOST_BELOW

    def update(self, frame: ArrayLike) -> Box:
        """Find the object in the next frame, and return its (x, y, width, height)."""
        pixels = self._read(frame)
        target = self._model.mean(axis=0)
        distinctness = target / (target + self._background + 1e-12)
        wanted = self._model * distinctness**2

        window = self._window.copy()
        window[:2] += self._velocity
        window, found = self._mean_shift(pixels, window, wanted)
        self.similarities.append(_similarity(self._model, found))
        if self.lost:
            self._velocity *= MOMENTUM
        else:
            self._velocity += (1 - MOMENTUM) * (window[:2] - self._window[:2] - self._velocity)
            window[2:] *= self._growth(pixels, window, wanted, distinctness)
            seen = found.any(axis=1)
            self._model[seen] += self.learning_rate * (found - self._model)[seen]
            around = _histograms(pixels, window, SURROUNDINGS)[0]
            self._background += BACKGROUND_RATE * (around - self._background)
        self._window = window
        self.boxes.append(self.box)
        return self.box

    def _mean_shift(
        self, pixels: NDArray[np.uint8], window: FloatArray, wanted: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the window that mean shift leads to, with its histograms."""
        (x, y, width, height), (n_rows, n_columns, n_channels) = window.tolist(), pixels.shape
        step_x = step_y = 0.0
        for n_steps in range(self.max_iter + 1):
            x, y = min(max(x + step_x, 0), n_columns), min(max(y + step_y, 0), n_rows)
            moved = np.array([x, y, width, height])
            found = _histograms(pixels, moved, PARTS)
            if n_steps == self.max_iter or (n_steps and np.hypot(step_x, step_y) < self.tol):
                break
            pull = cluster_sums.pull(pixels, moved, PARTS, N_LEVELS[n_channels], wanted, found)
            step_x, step_y = pull[0] * width, pull[1] * height
        return moved, found

    def _growth(
        self,
        pixels: NDArray[np.uint8],
        window: FloatArray,
        wanted: FloatArray,
        distinctness: FloatArray,
    ) -> float:
        """Return the factor by which to resize the box, from how a larger and a smaller one fit."""
        if self.scale_rate == 0:
            return 1.0

        def fit(factor: float) -> float:
            trial = window * [1, 1, factor, factor]
            leak = _histograms(pixels, trial, RIM)[0] @ distinctness
            return _similarity(wanted, _histograms(pixels, trial, PARTS)) - LEAK_COST * leak

        slope = (fit(SCALE_STEP) - fit(1 / SCALE_STEP)) / (2 * np.log(SCALE_STEP))
        growth = SCALE_STEP ** (self.scale_rate * np.clip(SCALE_GAIN * slope, -1, 1))
        least = min(1, SMALLEST_SIDE / window[2:].min())
        return float(np.clip(growth, least, max(1, (pixels.shape[1::-1] / window[2:]).min())))

    def _read(self, frame: ArrayLike) -> NDArray[np.uint8]:
        """Return (height, width, 1 or 3) bytes."""
        image = read_image(frame, "frame")
        if np.shape(frame) != self._shape:
            raise ValueError(f"frame must have shape {self._shape}, not {np.shape(frame)}.")
        return self._range.to_bytes(image, "frame")


def _read_box(box: ArrayLike, shape: tuple[int, ...]) -> FloatArray:
    """Return (centre x, centre y, width, height)."""
    window = as_floats(box, "box", (4,))
    check_entries(window[2:], window[2:] > 0, "The width and height of box", "positive")
    window[:2] += window[2:] / 2
    return window


def _histograms(pixels: NDArray[np.uint8], window: FloatArray, samples: FloatArray) -> FloatArray:
    n_levels = N_LEVELS[pixels.shape[2]]
    out = np.empty((len(samples), n_levels ** pixels.shape[2]))
    cluster_sums.histograms(pixels, window, samples, n_levels, out)
    return out


def _similarity(model: FloatArray, found: FloatArray) -> float:
    """Average the Bhattacharyya coefficient, Σ_u √(p_u q_u), over the parts that both have seen."""
    n_seen = (model.any(axis=1) & found.any(axis=1)).sum()
    return float(np.sqrt(model * found).sum() / max(n_seen, 1))
