"""The deformable-structure conditional random field."""

import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import NotFittedError

from pgm_ext._utils.checks import check_choice, check_count, check_memory, check_number, read_only
from pgm_ext._utils.progress import track
from pgm_ext._utils.types import FloatArray, Seed
from pgm_ext.inference.engines.variational import MeanField, StructuredMeanField
from pgm_ext.inference.forest.fixed import draw_prior
from pgm_ext.inference.results import Posterior, Score
from pgm_ext.learning.checkpoints import has_levelled
from pgm_ext.learning.em import Fit, weakest_kind
from pgm_ext.learning.estimator import GradientEstimator, check_estimator
from pgm_ext.learning.marginal_loss import MarginalLoss
from pgm_ext.models.base import Model, mean_score
from pgm_ext.models.deformable_crf import inputs, strokes
from pgm_ext.models.deformable_crf.classifier import fit_classifier
from pgm_ext.models.deformable_crf.coefficients import (
    FEWEST_LAYERS,
    Design,
    guess_baseline,
    loosen,
    spreads,
    starting_point,
    wake_context,
)
from pgm_ext.models.deformable_crf.inputs import Array, Images
from pgm_ext.models.deformable_crf.labelling import log_likelihood, run_gibbs
from pgm_ext.models.deformable_crf.parameters import CRFParameters
from pgm_ext.models.deformable_crf.problem import Problem
from pgm_ext.models.deformable_crf.reader import Reader, enlarge
from pgm_ext.models.deformable_crf.scene import Scene
from pgm_ext.models.deformable_crf.training import Example, Training, default_penalty
from pgm_ext.networks.forest import LayeredForest

_MOST_CLASSES = 256
_MOST_LAYERS = 64
_MOST_STRENGTH = 1e4
_MEMORY_LIMIT = 8 * 2**30
_PREDICTING_ARRAYS, _SCORING_ARRAYS = 12, 30  # held at once, each over pixels and classes
_RAREST = 0.02  # of an average class's frequency, lest a handful of pixels outweigh the rest
_NO_PROBABILITIES = (
    "No probabilities or logits were given. This model has not fitted a classifier of its own, so "
    "it needs them, or for a prediction some scribbles."
)


class DeformableCRF(Model[CRFParameters]):
    """A conditional random field that reshapes its graph to the image as it labels the pixels.

    The pixels are the leaves of a forest. Each layer above has half the rows and columns, and every
    node has a class x and chooses a parent z among the four nearest nodes above, or none:

        P(x, z | image) ∝ Π_i affinity_i(z_i) · table(x_i | x_{z_i}) · evidence_i(x_i).

    Affinities favour parents of like colour. Having no parent costs more for a large region, and
    less for one that stands out. Unfitted, the model smooths the probabilities of any classifier.
    `fit` starts from there, and also learns from what the classifier says of the same colour
    elsewhere, and from each region's surroundings. Prediction is approximate: a fixed number of
    sweeps of structured mean field, in O(pixels · K²) time.

    Parameters
    ----------
    strength
        How much the unfitted model smooths, and so where training starts. Halve it to keep smaller
        objects. With 0 the forest has no edges, and learns none.
    context
        If false, training adds no evidence from other pixels, so that only the forest joins them.
    deformable
        If false, the forest is a fixed quadtree.
    ndim
        2 for images, or 3 for volumes. Shapes given here as (H, W) are then (D, H, W).
    channel_axis
        The axis of one image's channels, if it has any, and of the classes in its probabilities.
    alpha
        Whether the last of four channels is transparency, to be dropped. Otherwise it is data.
    classes
        The label of each column of the probabilities. By default they are the training labels in
        sorted order, or 0 to K - 1 if some of those never occur.
    n_layers
        The number of layers, with the pixels: 3 to 64. By default it suits the images.
    balance
        From 0 to 1. `MarginalLoss` weights a pixel by its class's frequency to the power of
        ``-balance``, which keeps rare classes from being smoothed away. With 0, `predict_proba`
        aims at calibrated probabilities.
    seed
        Decides the order of the training images, and any sampling.

    Attributes
    ----------
    parameters_
        A `CRFParameters`.
    trace_
        The estimator's objective per labelled pixel, averaged over each epoch.
    n_iter_, converged_
        The number of epochs, and whether `trace_` levelled off, or the estimator met its `tol`.

    References
    ----------
    Adams and Williams (2003), "Dynamic trees for image modelling", for the forest.
    Domke (2013), "Learning graphical model parameters with approximate marginal inference".

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> labels = np.where(np.arange(24) < 10, 7, 40) * np.ones((16, 1), dtype=int)
    >>> image = labels + rng.normal(0, 3, labels.shape)
    >>> right = rng.random(labels.shape) < 0.8
    >>> probabilities = np.where(((labels == 7) == right)[..., None], [0.8, 0.2], [0.2, 0.8])
    >>> found = DeformableCRF(classes=[7, 40]).predict(image, probabilities)
    >>> bool((found == labels).mean() > 0.99)
    True
    >>> model = DeformableCRF().fit(image, labels, probabilities)
    >>> bool((model.predict(image, probabilities) == labels).mean() > 0.99)
    True
    """

    # The parameters carry their own classes and structure, so these leave a fitted model alone.
    _fit_options = (
        *("strength", "context", "deformable", "channel_axis", "alpha"),
        *("classes", "n_layers", "balance", "seed"),
    )

    def __init__(
        self,
        *,
        strength: float = 1.0,
        context: bool = True,
        deformable: bool = True,
        ndim: int = 2,
        channel_axis: int = -1,
        alpha: bool = False,
        classes: ArrayLike | None = None,
        n_layers: int | None = None,
        balance: float = 0.1,
        seed: Seed = 0,
    ) -> None:
        self.strength = check_number(strength, "strength", minimum=0, maximum=_MOST_STRENGTH)
        for name, flag in {"context": context, "deformable": deformable, "alpha": alpha}.items():
            check_choice(flag, name, (False, True))
        self.context, self.deformable, self.alpha = bool(context), bool(deformable), bool(alpha)
        check_choice(ndim, "ndim", (2, 3))
        self.ndim = int(ndim)
        check_choice(channel_axis, "channel_axis", range(-self.ndim - 1, self.ndim + 1))
        self.channel_axis = int(channel_axis)
        self.classes = None if classes is None else np.array(classes)
        if self.classes is not None and self.classes.shape != np.unique(self.classes).shape:
            raise ValueError(f"classes must be a list of distinct labels; got {classes!r}.")
        if n_layers is not None:
            n_layers = check_count(n_layers, "n_layers", minimum=FEWEST_LAYERS)
            check_number(n_layers, "n_layers", maximum=_MOST_LAYERS)
        self.n_layers, self.seed = n_layers, seed
        self.balance = check_number(balance, "balance", minimum=0, maximum=1)

    @property
    def classes_(self) -> Array:
        """The label of each column of `predict_proba`."""
        return self._fitted().classes

    def fit(
        self,
        images: Images,
        labels: Images,
        probabilities: Images | None = None,
        ignore_label: object = None,
        estimator: GradientEstimator | None = None,
        *,
        logits: Images | None = None,
    ) -> Self:
        """Learn from one labelled image, or from a sequence of images of any sizes.

        Parameters
        ----------
        images
            Each (H, W) or (H, W, C), of any numeric type.
        labels
            Each (H, W), of any values that can be sorted.
        probabilities
            Each (H, W, K), from a pixel classifier that was not fitted to that image. Without them
            the model fits a classifier of its own, which needs scikit-image. They may have a lower
            resolution than the image.
        ignore_label
            The label of pixels whose class is unknown. NaN and masked labels are also ignored.
            A usual mark such as 255 or -1 is refused where it could be either this or a class.
        estimator
            `MarginalLoss` (the default), `MaximumLikelihood` or `ContrastiveDivergence`.
        logits
            In place of `probabilities`: scores whose softmax they are.
        """
        check_estimator(estimator)
        estimator = estimator or MarginalLoss()
        rng = np.random.default_rng(self.seed)
        items = self._labelled(images, labels, probabilities, logits)
        pictures, given, targets, classes = self._read(items, ignore_label)
        classifier, drawn = None, strokes.remember(pictures, targets) if given is None else ()
        if given is None:
            classifier, given = fit_classifier(
                pictures, targets, len(classes), rng, estimator.n_jobs
            )
        frames = [x for x in map(Example, pictures, given, targets) if x.targets.max() >= 0]
        examples = [tile for x in frames for tile in x.tiles() if tile.targets.max() >= 0]
        n_sweeps = estimator.n_sweeps if isinstance(estimator, MarginalLoss) else None
        task = self._task(frames, len(classes), rng, estimator)
        fit = estimator.run(task, examples, rng)
        coefficients = task.coefficients(fit.parameters)
        parameters = CRFParameters(
            classes, coefficients, n_sweeps or 1, classifier, task.deformable, drawn
        )
        outcome = fit.convergence
        if getattr(estimator, "tol", None) is None:
            first, *later = fit.trace
            outcome = outcome._replace(converged=bool(later) and has_levelled(later, first))
        return self.adopt(Fit(parameters, fit.trace, fit.kind, outcome))

    def predict(
        self,
        image: Images,
        probabilities: Images | None = None,
        *,
        logits: Images | None = None,
        scribbles: Images | None = None,
        ignore_label: object = None,
    ) -> Array:
        """Return each pixel's most probable label, as (H, W). The model need not be fitted.

        A list of images gives a list, and a stack gives a stack.

        Parameters
        ----------
        image
            (H, W) or (H, W, C), of any numeric type.
        probabilities, logits
            One of them, as (H, W, K) or at a lower resolution. Neither is needed with `scribbles`,
            or if the model has a classifier of its own.
        scribbles
            (H, W): labels that their pixels keep, and that spread over the regions around them.
        ignore_label
            The value of `scribbles` where nothing is drawn. By default that is NaN or a masked
            cell, or else a usual mark such as -1, 0 or 255 that is not a class.
        """
        return self._map(Problem.labels, image, probabilities, logits, scribbles, ignore_label)

    def predict_proba(
        self,
        image: Images,
        probabilities: Images | None = None,
        *,
        logits: Images | None = None,
        scribbles: Images | None = None,
        ignore_label: object = None,
    ) -> FloatArray:
        """Return each pixel's approximate marginal, as (H, W, K); the arguments are `predict`'s."""
        return self._map(Problem.marginals, image, probabilities, logits, scribbles, ignore_label)

    def given(
        self,
        image: ArrayLike,
        probabilities: ArrayLike | None = None,
        *,
        logits: ArrayLike | None = None,
        scribbles: ArrayLike | None = None,
        ignore_label: object = None,
    ) -> LayeredForest:
        """Return one image's network over the classes and parents of all nodes, for any engine."""
        return self._pose(image, probabilities, logits, scribbles, ignore_label).network()

    def infer(
        self,
        image: ArrayLike,
        probabilities: ArrayLike | None = None,
        *,
        logits: ArrayLike | None = None,
        scribbles: ArrayLike | None = None,
        ignore_label: object = None,
    ) -> Posterior:
        """Return the posterior over labels and structure whose marginals `predict_proba` gives.

        It is that of ``StructuredMeanField(given(...), max_iter=n_sweeps, tol=0)``.
        """
        problem = self._pose(image, probabilities, logits, scribbles, ignore_label)
        return StructuredMeanField(problem.network(), max_iter=problem.n_sweeps, tol=0).infer()

    def score_samples(
        self,
        images: Images,
        labels: Images,
        probabilities: Images | None = None,
        ignore_label: object = None,
        *,
        logits: Images | None = None,
    ) -> FloatArray:
        """Return log P(the labelled pixels | image) for each image; the arguments are `fit`'s.

        Each is log Z with those pixels clamped, less log Z, both by `AutoInference`: exact for a
        few dozen pixels, and otherwise an estimate. Ignored pixels are summed out.
        """
        items = self._labelled(images, labels, probabilities, logits)
        return np.array(self._scores(items, ignore_label))

    def score(
        self,
        images: Images,
        labels: Images,
        probabilities: Images | None = None,
        ignore_label: object = None,
        *,
        logits: Images | None = None,
    ) -> Score:
        """Return the mean of `score_samples` over the images, in nats, with its `kind`."""
        scores = self._scores(self._labelled(images, labels, probabilities, logits), ignore_label)
        return mean_score(np.array(scores), weakest_kind([score.kind for score in scores]))

    def sample(
        self,
        n: int = 1,
        seed: Seed = None,
        *,
        image: ArrayLike | None = None,
        probabilities: ArrayLike | None = None,
        logits: ArrayLike | None = None,
        scribbles: ArrayLike | None = None,
        ignore_label: object = None,
        n_sweeps: int = 30,
    ) -> Array:
        """Draw label images from P(labels | image), as (n, H, W).

        Each ends a blocked Gibbs chain of its own, so the draws are independent but approximate.

        Parameters
        ----------
        n
            The number of draws.
        seed
            The same seed repeats a draw; with None, each call draws afresh.
        image, probabilities, logits, scribbles, ignore_label
            As in `predict`. The image is required.
        n_sweeps
            The length of each chain, which starts from a forest drawn from the affinities.
        """
        if image is None:
            raise ValueError(
                "A DeformableCRF models labels given an image, and cannot draw images; "
                "call sample(n, image=..., probabilities=...)."
            )
        n, n_sweeps = check_count(n, "n", minimum=0), check_count(n_sweeps, "n_sweeps")
        problem = self._pose(image, probabilities, logits, scribbles, ignore_label)
        layers, classes, rng = problem.layers(), problem.classes, self.generator(seed)
        check_memory(n * layers[-1].n_nodes * classes.itemsize, f"{n:,} label images")
        draws = np.empty((n, *layers[-1].shape), classes.dtype)
        for index in track(range(n), "Sampling"):
            state = run_gibbs(layers, draw_prior(layers, rng).choices, n_sweeps, rng)
            draws[index] = classes[state.states[-1]].reshape(layers[-1].shape)
        return draws

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        if not hasattr(self, "parameters_"):
            return "<DeformableCRF, not fitted>"
        n_layers, _, n_classes = self.parameters_.coefficients.tables.shape
        return f"<DeformableCRF of {n_layers} layers with {n_classes} classes>"

    def _check_parameters(self, parameters: object) -> CRFParameters:
        if not isinstance(parameters, CRFParameters):
            found = type(parameters).__name__
            raise TypeError(f"parameters_ must be a CRFParameters, not a {found}.")
        return parameters

    @property
    def _reader(self) -> Reader:
        return Reader(self.ndim, self.channel_axis, self.alpha)

    @property
    def _design(self) -> Design:
        return Design(self.strength, self.context, self.deformable, self.n_layers)

    def _labelled(
        self, images: Images, labels: Images, probabilities: Images | None, logits: Images | None
    ) -> list[tuple[Any, ...]]:
        return inputs.labelled_items(
            self.ndim, labels, images=images, probabilities=probabilities, logits=logits
        )

    def _scores(self, items: list[tuple[Any, ...]], ignore_label: object) -> list[Score]:
        parameters, scores = self._fitted(), []
        classes = parameters.classes
        for index, (label, image, probabilities, logits) in enumerate(track(items, "Scoring")):
            picture = self._reader.image(image, f"images[{index}]")
            _check_size(picture, len(classes), _SCORING_ARRAYS)
            found, kept = inputs.read_labels(label, f"labels[{index}]", picture, ignore_label)
            inputs.check_known(found, classes, "classes_")
            columns = self._columns(picture, probabilities, logits, f"[{index}]", classes)
            if columns is None:
                raise ValueError(_NO_PROBABILITIES)
            layers = self._problem(picture, columns, classes, None).layers()
            scores.append(log_likelihood(layers, inputs.encode(found, kept, classes)))
        return scores

    def _read(
        self, items: list[tuple[Any, ...]], ignore_label: object
    ) -> tuple[list[Array], list[Array] | None, list[Array], Array]:
        """Return the checked images, probabilities and targets, and the classes."""
        n_columns = None if self.classes is None else len(self.classes)
        pictures, given, found = [], [], []
        for index, (label, image, probabilities, logits) in enumerate(items):
            pictures.append(picture := self._reader.image(image, f"images[{index}]"))
            _check_size(picture, 1, _PREDICTING_ARRAYS)
            found.append(inputs.read_labels(label, f"labels[{index}]", picture, ignore_label))
            columns = self._given(picture, probabilities, logits, f"[{index}]", n_columns)
            if columns is not None:
                given.append(columns)
                n_columns = columns.shape[-1]
        if 0 < len(given) < len(items):
            raise ValueError("Give probabilities for every image, or for none.")
        classes = inputs.find_classes([values for values, _ in found], n_columns, self.classes)
        for picture in pictures:
            _check_size(picture, len(classes), _PREDICTING_ARRAYS)
        targets = [inputs.encode(*pair, classes) for pair in found]
        if self.classes is None:
            inputs.check_void(classes, targets, given, ignoring=ignore_label is not None)
        return pictures, given or None, targets, read_only(classes.copy())

    def _task(
        self,
        examples: list[Example],
        n_classes: int,
        rng: np.random.Generator,
        estimator: GradientEstimator,
    ) -> Training:
        design, fixed_trust = self._design, not isinstance(estimator, MarginalLoss)
        shapes = sorted((example.image.shape[:-1] for example in examples), key=np.prod)
        start = starting_point(design, shapes[len(shapes) // 2], n_classes)
        engine = getattr(estimator, "engine", None)
        if getattr(engine, "func", engine) is MeanField:
            loosen(start)
        if design.context:
            wake_context(start, rng)
        counts = sum(np.bincount(x.labelled()[0], minlength=n_classes) for x in examples)
        frequencies = np.asarray(counts / np.sum(counts))
        if design.strength:
            guess_baseline(start, [x.probabilities for x in examples], frequencies > 0)
        weights = (frequencies > 0) * np.maximum(frequencies, _RAREST / n_classes) ** -self.balance
        return Training(
            start,
            spreads(design, start, len(examples), fixed_trust=fixed_trust).flatten(),
            weights / (weights @ frequencies),
            default_penalty(examples),
            design.deformable,
        )

    def _map(
        self,
        answer: Callable[[Problem], Array],
        images: Any,
        probabilities: Any,
        logits: Any,
        scribbles: Any,
        ignore_label: object,
    ) -> Any:
        """Answer for one image, or for each of a batch."""
        if not self._reader.is_batch(images, probabilities, logits, scribbles):
            return answer(self._pose(images, probabilities, logits, scribbles, ignore_label))
        items = inputs.unstack(
            images=images, probabilities=probabilities, logits=logits, scribbles=scribbles
        )
        answers = [
            answer(self._pose(image, columns, scores, drawn, ignore_label, f"[{index}]"))
            for index, (image, columns, scores, drawn) in enumerate(track(items, "Labelling"))
        ]
        return answers if isinstance(images, list | tuple) else np.array(answers)

    def _pose(
        self,
        image: ArrayLike,
        probabilities: ArrayLike | None,
        logits: ArrayLike | None,
        scribbles: ArrayLike | None,
        ignore_label: object,
        index: str = "",
    ) -> Problem:
        """Check one image and what comes with it, and return its forest."""
        parameters: CRFParameters | None = getattr(self, "parameters_", None)
        classes = parameters.classes if parameters else self.classes
        picture = self._reader.image(image, f"image{index}")
        columns, targets = self._columns(picture, probabilities, logits, index, classes), None
        if scribbles is not None:
            n_columns = None if columns is None else columns.shape[-1]
            targets, classes = strokes.read_scribbles(
                scribbles, f"scribbles{index}", picture, ignore_label, classes, n_columns
            )
            _check_size(picture, len(classes), _PREDICTING_ARRAYS)
        elif parameters:
            targets = strokes.recall(parameters.strokes, picture)
        if targets is not None and classes is not None and targets.max() >= 0:
            columns = strokes.spread(picture, targets, len(classes), columns)
        if columns is None:
            raise (ValueError if parameters else NotFittedError)(_NO_PROBABILITIES)
        classes = np.arange(columns.shape[-1]) if classes is None else classes
        return self._problem(picture, columns, classes, targets)

    def _columns(
        self,
        picture: Array,
        probabilities: ArrayLike | None,
        logits: ArrayLike | None,
        index: str,
        classes: Array | None,
    ) -> Array | None:
        """Return the given probabilities, or else those of the model's own classifier, if any."""
        parameters: CRFParameters | None = getattr(self, "parameters_", None)
        n_classes = None if classes is None else len(classes)
        _check_size(picture, n_classes or 1, _PREDICTING_ARRAYS)
        columns = self._given(picture, probabilities, logits, index, n_classes)
        if columns is None and parameters and parameters.classifier:
            return parameters.classifier.probabilities(picture)
        return columns

    def _given(
        self,
        picture: Array,
        probabilities: ArrayLike | None,
        logits: ArrayLike | None,
        index: str,
        n_classes: int | None,
    ) -> Array | None:
        """Return the probabilities that either argument gives, at the picture's resolution."""
        if probabilities is not None and logits is not None:
            raise ValueError("Give either probabilities or logits, not both.")
        if logits is not None:
            columns = self._reader.logits(logits, f"logits{index}", picture, n_classes)
        elif probabilities is not None:
            name = f"probabilities{index}"
            columns = self._reader.probabilities(probabilities, name, picture, n_classes)
        else:
            return None
        _check_size(picture, columns.shape[-1], _PREDICTING_ARRAYS)
        return enlarge(columns, picture.shape[:-1])

    def _problem(
        self, picture: Array, columns: Array, classes: Array, targets: Array | None
    ) -> Problem:
        if parameters := getattr(self, "parameters_", None):
            coefficients, deformable = parameters.coefficients, parameters.deformable
        else:
            design = self._design._replace(pixelwise=targets is not None)
            coefficients = starting_point(design, picture.shape[:-1], len(classes))
            deformable = self.deformable
        scene = Scene(picture, columns, coefficients, deformable=deformable)
        n_sweeps = parameters.n_sweeps if parameters else 1
        return Problem(scene, coefficients, classes, n_sweeps, targets)


def _check_size(image: Array, n_classes: int, n_arrays: int) -> None:
    """Refuse an image for which `n_arrays` arrays over pixels and classes would not fit."""
    if n_classes > _MOST_CLASSES:
        raise ValueError(f"There are {n_classes} classes; the limit is {_MOST_CLASSES}.")
    *shape, n_channels = image.shape
    n_bytes = 8 * math.prod(shape) * (n_arrays * (n_classes + 2 ** len(shape)) + n_channels)
    what = f"An image of {'×'.join(map(str, shape))} pixels with {n_classes} classes"
    check_memory(n_bytes, what, _MEMORY_LIMIT, "Reduce it, or cut it into tiles.")
