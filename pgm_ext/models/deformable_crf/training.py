"""The deformable CRF as the gradient estimators see it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.inference.engines.variational import StructuredMeanField, VariationalEngine
from pgm_ext.inference.forest import fixed
from pgm_ext.inference.solver import Expectations
from pgm_ext.learning.em import EngineFactory
from pgm_ext.learning.marginal_loss import MarginalTask
from pgm_ext.learning.task import GibbsRun, Gradient, Schedule, Weights
from pgm_ext.models.deformable_crf.coefficients import Coefficients
from pgm_ext.models.deformable_crf.inputs import Array
from pgm_ext.models.deformable_crf.labelling import clamp, run_gibbs
from pgm_ext.models.deformable_crf.pyramid import Window
from pgm_ext.models.deformable_crf.scene import Scene
from pgm_ext.models.deformable_crf.unrolled import Unrolled
from pgm_ext.networks.forest import LayeredForest
from pgm_ext.networks.forest_layers import ForestStatistics, count_state

_PRIOR_STRENGTH = 0.1  # the default penalty, per pixel of one fully labelled image
_PIXEL_VISITS = 30e6  # the default length of training, within the next limits
_FEWEST_EPOCHS, _MOST_EPOCHS = 3, 30
_STEPS_PER_EPOCH, _LARGEST_BATCH = 150, 4  # beyond so many steps, a step takes more images
_LEARNING_RATE = 0.05  # in units of a coefficient's spread
_ENGINE_SWEEPS = 5  # for an engine whose options are left open
_LARGEST_TILE = 7e6  # pixels × (classes + 4); a gradient holds 30 such arrays
_CLAMPED_SWEEPS = 3  # by which a new Markov chain settles on the labels


class Example(NamedTuple):
    """One training image. Its features are worked out at each visit, which saves their memory."""

    image: Array  # (H, W, C)
    probabilities: Array  # (H, W, K)
    targets: NDArray[np.int16]  # (H · W,): each pixel's class, or -1 if it is ignored
    window: Window | None = None

    def tiles(self) -> Iterator["Example"]:
        """Yield the image, or if a gradient on it would take much memory, its halves in turn."""
        *shape, n_classes = self.probabilities.shape
        if len(self.targets) * (n_classes + 4) <= _LARGEST_TILE:
            yield self
            return
        window, axis = self.window or Window.whole(self.image), int(np.argmax(shape))
        arrays = self.image, self.probabilities, self.targets.reshape(shape)
        halves = zip(*(np.split(array, [shape[axis] // 2], axis) for array in arrays), strict=True)
        for side, (image, probabilities, targets) in enumerate(halves):
            corner = list(window.corner)
            corner[axis] += side * (shape[axis] // 2)
            moved = Window(tuple(corner), window.frame)
            yield from Example(image, probabilities, targets.ravel(), moved).tiles()

    def labelled(self) -> tuple[NDArray[np.int16], IntArray]:
        """Return the classes and the positions of the pixels that are not ignored."""
        pixels = np.flatnonzero(self.targets >= 0)
        return self.targets[pixels], pixels


def default_penalty(examples: Sequence[Example]) -> float:
    """Return a penalty worth a fixed number of images, or more where labels are sparse.

    Counting pixels would overrate the data, since those of one image are far from independent.
    """
    sizes = [math.sqrt((x.targets >= 0).sum() * len(x.targets)) for x in examples]
    return _PRIOR_STRENGTH * float(np.mean(sizes))


@dataclass(eq=False)
class Training(MarginalTask[Example]):
    """The objectives of a CRF whose coefficients are ``start + spreads * weights``.

    Attributes
    ----------
    class_weights
        (K,): what a pixel of each class counts for in the marginal loss. Zero marks a class with
        no labelled pixel; its probabilities are set aside, so that nothing learns to suppress it.
    """

    start: Coefficients
    spreads: FloatArray
    class_weights: FloatArray
    penalty: float = 0.0
    deformable: bool = True

    minibatched: ClassVar[bool] = True

    def coefficients(self, weights: Weights) -> Coefficients:
        """Return the coefficients that `weights` stand for."""
        return self.start.refilled(self.start.flatten() + self.spreads * weights)

    def size(self, batch: Example) -> float:
        """Count the labelled pixels."""
        return float((batch.targets >= 0).sum())

    def initial(self, batches: Sequence[Example], rng: np.random.Generator) -> Weights:
        """Begin at `start`."""
        return np.zeros(len(self.spreads))

    def schedule(self, batches: Sequence[Example], batch_size: int | None) -> Schedule:
        """Visit a fixed number of pixels, a few images to a step once there are many."""
        n_epochs = round(_PIXEL_VISITS / sum(len(batch.targets) for batch in batches))
        n_epochs = min(max(n_epochs, _FEWEST_EPOCHS), _MOST_EPOCHS)
        default_size = min(1 + len(batches) // _STEPS_PER_EPOCH, _LARGEST_BATCH)
        return Schedule(n_epochs, batch_size or default_size, _LEARNING_RATE)

    def log_marginals(self, weights: Weights, batch: Example, n_sweeps: int) -> Gradient:
        """Return the weighted sum of the labels' log marginals."""
        scene, coefficients = self._scene(batch), self.coefficients(weights)
        sweeps = Unrolled(scene.layers(coefficients), n_sweeps)
        value, slopes = self._log_score(sweeps.marginals, batch)
        return Gradient(self._by_weights(scene, coefficients, sweeps.reverse(slopes)), value)

    def clamped(
        self, weights: Weights, batch: Example, engine: EngineFactory | None, start: object
    ) -> Expectations[Weights, None]:
        """Return log Z with the labelled pixels fixed, and its gradient."""
        return self._expect(weights, batch, engine, clamped=True)

    def free(
        self, weights: Weights, batch: Example, engine: EngineFactory | None, start: object
    ) -> Expectations[Weights, None]:
        """Return log Z and its gradient."""
        return self._expect(weights, batch, engine, clamped=False)

    def contrast(self, weights: Weights, batch: Example, run: GibbsRun) -> Gradient:
        """Contrast a forest drawn given the labels with one that was then set free.

        Sampling has no objective, so the marginal loss's stands in for the trace.
        """
        scene, coefficients = self._scene(batch), self.coefficients(weights)
        layers, rng = scene.layers(coefficients), np.random.default_rng(run.key)
        held = clamp(layers, batch.targets)
        begun = run.chains[0] if run.chains else fixed.draw_prior(layers, rng).choices
        data = run_gibbs(held, begun, run.n_sweeps if run.chains else _CLAMPED_SWEEPS, rng)
        loose = layers if run.weights is weights else scene.layers(self.coefficients(run.weights))
        model = run_gibbs(loose, run.chains[1] if run.chains else data.choices, run.n_sweeps, rng)
        positive, negative = (
            self._by_weights(scene, coefficients, count_state(layers, state))
            for state in (data, model)
        )
        chains = [[part.astype(np.uint8) for part in state.choices] for state in (data, model)]
        value, _ = self._log_score(Unrolled(layers, 1).marginals, batch)
        return Gradient(positive - negative, value, state=chains)

    def _scene(self, batch: Example) -> Scene:
        probabilities = batch.probabilities
        if not self.class_weights.all():
            probabilities = (probabilities + 1e-12) * (self.class_weights > 0)
            probabilities /= probabilities.sum(axis=-1, keepdims=True)
        return Scene(
            batch.image, probabilities, self.start, deformable=self.deformable, window=batch.window
        )

    def _by_weights(
        self, scene: Scene, coefficients: Coefficients, slopes: ForestStatistics
    ) -> Weights:
        return self.spreads * scene.gradient(coefficients, slopes).flatten()

    def _log_score(self, marginals: FloatArray, batch: Example) -> tuple[float, FloatArray]:
        """Return the weighted sum of the labels' log marginals, and its slopes by `marginals`."""
        classes, pixels = batch.labelled()
        weights, found = self.class_weights[classes], marginals[classes, pixels] + 1e-100
        slopes = np.zeros(marginals.shape)
        slopes[classes, pixels] = weights / found
        return float(weights @ np.log(found)), slopes

    def _expect(
        self, weights: Weights, batch: Example, engine: EngineFactory | None, *, clamped: bool
    ) -> Expectations[Weights, None]:
        """Run an engine afresh: beliefs kept for every image would outweigh the data."""
        scene, coefficients = self._scene(batch), self.coefficients(weights)
        layers = scene.layers(coefficients)
        factory: EngineFactory = engine or StructuredMeanField
        is_open = isinstance(factory, type) and issubclass(factory, VariationalEngine)
        options = {"max_iter": _ENGINE_SWEEPS} if is_open else {}
        network = LayeredForest(clamp(layers, batch.targets) if clamped else layers)
        result = partial(factory, **options)(network).expect()
        gradient = self._by_weights(scene, coefficients, result.statistics)
        return Expectations(
            gradient, result.log_partition, result.kind, None, result.mean_log_weight
        )
