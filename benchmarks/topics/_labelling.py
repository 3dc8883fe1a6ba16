"""A dense CRF, scores for label images, and the rows that compare labellers."""

import itertools
from functools import cache, partial

import numpy as np
from pydensecrf.densecrf import DenseCRF2D

from benchmarks.harness import Table, duration, timed
from pgm_ext.learning import MarginalLoss
from pgm_ext.models import DeformableCRF

FLOOR = 1e-5
DENSE_OPTIONS = {
    "weight": (3, 5, 10, 20, 40),
    "reach": (10, 20, 40, 80, 160),
    "colour": (4, 8, 13, 24),
    "smoothing": (0, 3, 8),
    "radius": (1, 3, 6),
}
ABLATIONS = {
    "Trained": {},
    "Trained, `deformable=False`": {"deformable": False},
    "Trained, no edges (`strength=0`)": {"strength": 0},
    "Trained, `context=False`": {"context": False},
    "Trained, `context=False, deformable=False`": {"context": False, "deformable": False},
}


def dense_crf(image, probabilities, weight=10, reach=80, colour=13, smoothing=3, radius=3):
    """Label by five iterations of a fully connected CRF, by default at its usual settings."""
    height, width, n_classes = probabilities.shape
    field = DenseCRF2D(width, height, n_classes)
    unary = -np.log(probabilities.reshape(-1, n_classes).T + FLOOR)
    field.setUnaryEnergy(np.ascontiguousarray(unary, dtype=np.float32))
    field.addPairwiseGaussian(sxy=radius, compat=smoothing)
    field.addPairwiseBilateral(sxy=reach, srgb=colour, rgbim=image, compat=weight)
    return np.asarray(field.inference(5)).argmax(axis=0).reshape(height, width)


def classifier_alone(_, probabilities):
    return probabilities.argmax(axis=2)


def scores(labeller, images, labels, probabilities):
    """Return pixel accuracy and mean IoU in per cent. Labels past the last class are void."""
    n_classes = probabilities[0].shape[2]
    table = np.zeros(n_classes**2)
    for image, truth, columns in zip(images, labels, probabilities, strict=True):
        pairs = truth.astype(int) * n_classes + labeller(image, columns)
        table += np.bincount(pairs[truth < n_classes], minlength=len(table))
    table = table.reshape(n_classes, n_classes)
    hits, present = table.diagonal(), table.any(axis=1)
    unions = table.sum(axis=0) + table.sum(axis=1) - hits
    return 100 * hits.sum() / table.sum(), 100 * (hits[present] / unions[present]).mean()


def tune_dense_crf(examples):
    """Search the options one at a time, twice over, for the best accuracy on the examples."""
    best = {"weight": 10, "reach": 80, "colour": 13, "smoothing": 3, "radius": 3}

    @cache
    def accuracy(**setting):
        return scores(partial(dense_crf, **setting), *examples)[0]

    for _, name in itertools.product(range(2), DENSE_OPTIONS):
        settings = (best | {name: value} for value in DENSE_OPTIONS[name])
        best = max(settings, key=lambda setting: accuracy(**setting))
    return best


def new_table(title, method):
    method += (
        " Scores are in per cent, without void pixels. After ± is the standard deviation over "
        "three seeds, which order the training images. The dense CRF is pydensecrf2."
    )
    return Table(title, method, ["Method", "Accuracy", "Mean IoU", "Notes"])


def add_row(table, name, labeller, test, note=""):
    table.add(name, *(f"{score:.2f}" for score in scores(labeller, *test)), note)


def add_unfitted(table, test):
    add_row(table, "Classifier alone", classifier_alone, test)
    add_row(table, "Dense CRF, usual settings", dense_crf, test, "weight 10, reach 80, colour 13")
    add_row(table, "Unfitted", DeformableCRF().predict, test)
    add_row(table, "Unfitted, `deformable=False`", DeformableCRF(deformable=False).predict, test)


def add_tuned(table, name, train, test):
    best = tune_dense_crf(train)
    note = ", ".join(f"{option} {value}" for option, value in best.items())
    add_row(table, name, partial(dense_crf, **best), test, note)


def add_trained(table, name, options, train, test, void, n_seeds=3, n_epochs=None):
    found, estimator = [], MarginalLoss(n_epochs=n_epochs)
    for seed in range(n_seeds):
        fit = partial(DeformableCRF(seed=seed, **options).fit, *train, void, estimator)
        model, seconds = timed(fit)
        found.append(scores(model.predict, *test))
    cells = [
        f"{column.mean():.2f}" + (f" ± {column.std(ddof=1):.2f}" if n_seeds > 1 else "")
        for column in np.transpose(found)
    ]
    table.add(name, *cells, f"a fit takes {duration(seconds)}")


def add_all(table, train, test, void, *, tuning_step, ablation_step, n_epochs):
    """Add every row. The steps thin the images that tune the dense CRF and train the ablations."""
    add_unfitted(table, test)
    add_tuned(table, "Dense CRF, tuned", [part[::tuning_step] for part in train], test)
    add_trained(table, "Trained, with the defaults", {}, train, test, void, 1)
    some = [part[::ablation_step] for part in train]
    for name, options in ABLATIONS.items():
        add_trained(table, name, options, some, test, void, n_epochs=n_epochs)
