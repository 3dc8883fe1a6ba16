"""The deformable-structure conditional random field."""

import math
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from pgm_ext._utils.checks import check_count, check_memory, check_number, read_only
from pgm_ext._utils.images import read_image
from pgm_ext._utils.progress import track
from pgm_ext._utils.types import FloatArray, Seed
from pgm_ext.inference.engines.variational import StructuredMeanField
from pgm_ext.inference.forest.fixed import draw_prior
from pgm_ext.inference.results import Posterior, Score
from pgm_ext.learning.checkpoints import has_levelled
from pgm_ext.learning.em import Fit, weakest_kind
from pgm_ext.learning.estimator import GradientEstimator, check_estimator
from pgm_ext.learning.marginal_loss import MarginalLoss
from pgm_ext.models.base import Model, mean_score
from pgm_ext.models.deformable_crf import inputs
from pgm_ext.models.deformable_crf.classifier import fit_classifier
from pgm_ext.models.deformable_crf.coefficients import FEWEST_LAYERS, spreads, starting_point
from pgm_ext.models.deformable_crf.inputs import Array, Images
from pgm_ext.models.deformable_crf.labelling import log_likelihood, run_gibbs
from pgm_ext.models.deformable_crf.parameters import CRFParameters
from pgm_ext.models.deformable_crf.scene import Scene
from pgm_ext.models.deformable_crf.training import Example, Training, default_penalty
from pgm_ext.models.deformable_crf.unrolled import Unrolled
from pgm_ext.networks.forest import LayeredForest
from pgm_ext.networks.forest_layers import ForestLayer

_TOP_SIDE = 6  # the most nodes along the top layer of a typical training image, by default
_MOST_CLASSES = 256
_MOST_LAYERS = 64
_MEMORY_LIMIT = 8 * 2**30
_PREDICTING_ARRAYS, _TRAINING_ARRAYS = 12, 30  # held at once, each over pixels and classes
_RAREST = 0.02  # of an average class's frequency, lest a handful of pixels outweigh the rest


class DeformableCRF(Model[CRFParameters]):
    """A conditional random field that reshapes its graph to the image as it labels the pixels.

    The pixels are the leaves of a forest. Each layer above has half the rows and columns, and every
    node has a class x and chooses a parent z among the four nearest nodes above, or none:

        P(x, z | image) ∝ Π_i affinity_i(z_i) · table(x_i | x_{z_i}) · evidence_i(x_i).

    Affinities favour parents of like colour. Evidence comes from a pixel classifier, from what that
    says of the same colour elsewhere in the image, and from each region's surroundings. Prediction
    is approximate: a fixed number of sweeps of structured mean field, in O(pixels · K²) time.

    Parameters
    ----------
    classes
        The label of each column of the probabilities. By default they are the training labels in
        sorted order, or 0 to K - 1 if some of those never occur.
    n_layers
        The number of layers, with the pixels: 3 to 64. By default it suits the training images.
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
    >>> model = DeformableCRF().fit(image, labels, probabilities)
    >>> bool((model.predict(image, probabilities) == labels).all())
    True
    """

    # The parameters carry their own classes and layers, so every option waits for the next fit.
    _fit_options = ("classes", "n_layers", "balance", "seed")

    def __init__(
        self,
        *,
        classes: ArrayLike | None = None,
        n_layers: int | None = None,
        balance: float = 0.1,
        seed: Seed = 0,
    ) -> None:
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
    ) -> Self:
        """Learn from one labelled image, or from a sequence of images of any sizes.

        Parameters
        ----------
        images
            Each (H, W) or (H, W, 3), of any numeric type.
        labels
            Each (H, W), of any values that can be sorted.
        probabilities
            Each (H, W, K), from a pixel classifier that was not fitted to that image. Without them
            the model fits a classifier of its own, which needs scikit-image.
        ignore_label
            The label of pixels whose class is unknown. NaN and masked labels are also ignored.
            A usual mark such as 255 or -1 is refused where it could be either this or a class.
        estimator
            `MarginalLoss` (the default), `MaximumLikelihood` or `ContrastiveDivergence`.
        """
        check_estimator(estimator)
        estimator = estimator or MarginalLoss()
        rng = np.random.default_rng(self.seed)
        pictures, given, targets, classes = self._read(images, labels, probabilities, ignore_label)
        classifier = None
        if given is None:
            classifier, given = fit_classifier(
                pictures, targets, len(classes), rng, estimator.n_jobs
            )
        examples = [
            example
            for example in map(Example, pictures, given, targets)
            if example.targets.max() >= 0
        ]
        n_sweeps = estimator.n_sweeps if isinstance(estimator, MarginalLoss) else None
        task = self._task(examples, len(classes), rng, fixed_trust=n_sweeps is None)
        fit = estimator.run(task, examples, rng)
        coefficients = task.coefficients(fit.parameters)
        parameters = CRFParameters(classes, coefficients, n_sweeps or 1, classifier)
        outcome = fit.convergence
        if getattr(estimator, "tol", None) is None:
            first, *later = fit.trace
            outcome = outcome._replace(converged=bool(later) and has_levelled(later, first))
        return self.adopt(Fit(parameters, fit.trace, fit.kind, outcome))

    def given(self, image: ArrayLike, probabilities: ArrayLike | None = None) -> LayeredForest:
        """Return the network over the classes and the parents of all nodes, for any engine."""
        return LayeredForest(self._layers(image, probabilities), self.classes_.tolist())

    def infer(self, image: ArrayLike, probabilities: ArrayLike | None = None) -> Posterior:
        """Return the posterior over labels and structure whose marginals `predict_proba` gives.

        It is that of ``StructuredMeanField(given(...), max_iter=n_sweeps, tol=0)``.
        """
        network = self.given(image, probabilities)
        return StructuredMeanField(network, max_iter=self.parameters_.n_sweeps, tol=0).infer()

    def predict_proba(self, image: ArrayLike, probabilities: ArrayLike | None = None) -> FloatArray:
        """Return each pixel's approximate marginal over `classes_`, as (H, W, K)."""
        layers = self._layers(image, probabilities)
        marginals = Unrolled(layers, self.parameters_.n_sweeps, reversible=False).marginals
        return marginals.T.reshape(*layers[-1].shape, -1)

    def predict(self, image: ArrayLike, probabilities: ArrayLike | None = None) -> Array:
        """Return each pixel's most probable label, as (H, W)."""
        planes = self.predict_proba(image, probabilities).transpose(2, 0, 1)
        # The first of the largest, as by argmax, which is slow across contiguous planes.
        ranks = np.arange(len(planes), dtype=np.uint8)[::-1, None, None]
        labels: Array = self.classes_[::-1].take(((planes == planes.max(axis=0)) * ranks).max(0))
        return labels

    def score_samples(
        self,
        images: Images,
        labels: Images,
        probabilities: Images | None = None,
        ignore_label: object = None,
    ) -> FloatArray:
        """Return log P(the labelled pixels | image) for each image; the arguments are `fit`'s.

        Each is log Z with those pixels clamped, less log Z, both by `AutoInference`: exact for a
        few dozen pixels, and otherwise an estimate. Ignored pixels are summed out.
        """
        return np.array(self._scores(images, labels, probabilities, ignore_label))

    def score(
        self,
        images: Images,
        labels: Images,
        probabilities: Images | None = None,
        ignore_label: object = None,
    ) -> Score:
        """Return the mean of `score_samples` over the images, in nats, with its `kind`."""
        scores = self._scores(images, labels, probabilities, ignore_label)
        return mean_score(np.array(scores), weakest_kind([score.kind for score in scores]))

    def sample(
        self,
        n: int = 1,
        seed: Seed = None,
        *,
        image: ArrayLike | None = None,
        probabilities: ArrayLike | None = None,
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
        image, probabilities
            As in `predict`. The image is required.
        n_sweeps
            The length of each chain, which starts from a forest drawn from the affinities.
        """
        classes = self.classes_
        if image is None:
            raise ValueError(
                "A DeformableCRF models labels given an image, and cannot draw images; "
                "call sample(n, image=..., probabilities=...)."
            )
        n, n_sweeps = check_count(n, "n", minimum=0), check_count(n_sweeps, "n_sweeps")
        layers, rng = self._layers(image, probabilities), self.generator(seed)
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

    def _scores(
        self, images: Images, labels: Images, probabilities: Images | None, ignore_label: object
    ) -> list[Score]:
        classes, scores = self.classes_, []
        items = list(zip(*inputs.as_lists(images, labels, probabilities), strict=True))
        for index, (image, label, columns) in enumerate(track(items, "Scoring")):
            picture = read_image(image, f"images[{index}]")
            _check_size(picture, len(classes), _TRAINING_ARRAYS)
            found, kept = inputs.read_labels(label, f"labels[{index}]", picture, ignore_label)
            inputs.check_known(found, classes, "classes_")
            targets = inputs.encode(found, kept, classes)
            scores.append(log_likelihood(self._layers(picture, columns), targets))
        return scores

    def _read(
        self, images: Images, labels: Images, probabilities: Images | None, ignore_label: object
    ) -> tuple[list[Array], list[Array] | None, list[Array], Array]:
        """Return the checked images, probabilities and targets, and the classes."""
        n_columns = None if self.classes is None else len(self.classes)
        pictures, given, found = [], [], []
        items = zip(*inputs.as_lists(images, labels, probabilities), strict=True)
        for index, (image, label, columns) in enumerate(items):
            pictures.append(picture := read_image(image, f"images[{index}]"))
            found.append(inputs.read_labels(label, f"labels[{index}]", picture, ignore_label))
            if probabilities is not None:
                name = f"probabilities[{index}]"
                given.append(inputs.read_probabilities(columns, name, picture, n_columns))
                n_columns = given[-1].shape[2]
        classes = inputs.find_classes([values for values, _ in found], n_columns, self.classes)
        if len(classes) > _MOST_CLASSES:
            raise ValueError(f"There are {len(classes)} classes; the limit is {_MOST_CLASSES}.")
        for picture in pictures:
            _check_size(picture, len(classes), _TRAINING_ARRAYS)
        targets = [inputs.encode(*pair, classes) for pair in found]
        if self.classes is None:
            inputs.check_void(classes, targets, given, ignoring=ignore_label is not None)
        return pictures, given or None, targets, read_only(classes.copy())

    def _task(
        self,
        examples: list[Example],
        n_classes: int,
        rng: np.random.Generator,
        *,
        fixed_trust: bool,
    ) -> Training:
        side = float(np.median([max(example.image.shape[:2]) for example in examples]))
        n_layers = self.n_layers or max(1 + math.ceil(math.log2(side / _TOP_SIDE)), FEWEST_LAYERS)
        counts = sum(np.bincount(x.labelled()[0], minlength=n_classes) for x in examples)
        frequencies = counts / np.sum(counts)
        weights = (frequencies > 0) * np.maximum(frequencies, _RAREST / n_classes) ** -self.balance
        return Training(
            starting_point(n_layers, n_classes, rng),
            spreads(n_layers, n_classes, len(examples), fixed_trust=fixed_trust).flatten(),
            weights / (weights @ frequencies),
            default_penalty(examples),
        )

    def _layers(self, image: ArrayLike, probabilities: ArrayLike | None) -> list[ForestLayer]:
        parameters = self._fitted()
        picture, n_classes = read_image(image, "image"), len(parameters.classes)
        _check_size(picture, n_classes, _PREDICTING_ARRAYS)
        if probabilities is not None:
            columns = inputs.read_probabilities(probabilities, "probabilities", picture, n_classes)
        elif parameters.classifier is not None:
            columns = parameters.classifier.probabilities(picture)
        else:
            raise ValueError("This model was fitted to given probabilities, so it needs them here.")
        coefficients = parameters.coefficients
        return Scene(picture, columns, len(coefficients.coupling)).layers(coefficients)


def _check_size(image: Array, n_classes: int, n_arrays: int) -> None:
    """Refuse an image for which `n_arrays` arrays over pixels and classes would not fit."""
    rows, columns, _ = image.shape
    n_bytes = 8 * rows * columns * n_arrays * (n_classes + 4)
    what = f"An image of {rows}×{columns} pixels with {n_classes} classes"
    check_memory(n_bytes, what, _MEMORY_LIMIT, "Reduce it, or cut it into tiles.")
