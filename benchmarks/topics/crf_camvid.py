"""The deformable CRF against a dense CRF and a Potts grid. It takes about three minutes."""

import resource
from functools import partial

import numpy as np

from benchmarks.harness import Table, duration, megabytes, timed
from benchmarks.topics import _camvid as camvid
from benchmarks.topics import _labelling as labelling
from pgm_ext.learning import MarginalLoss
from pgm_ext.models import DeformableCRF

COLUMNS = ["Method", "Accuracy", "Mean IoU", "Settings"]


def compare(table, train, test, ignore_label, stride):
    """Tune the rivals on every `stride`-th training image, fit the model on all, and score."""

    def add(name, labeller, note):
        table.add(name, *(f"{score:.2f}" for score in labelling.scores(labeller, *test)), note)

    add("Classifier alone", lambda _, probabilities: probabilities.argmax(axis=2), "")
    for name, labeller, options in (
        ("Contrast-sensitive GridMRF", labelling.potts_grid, labelling.GRID_OPTIONS),
        ("Dense CRF (pydensecrf2)", labelling.dense_crf, labelling.DENSE_OPTIONS),
    ):
        best = labelling.tune(labeller, options, *(part[::stride] for part in train))
        add(name, partial(labeller, **best), ", ".join(f"{k} {v}" for k, v in best.items()))
    estimator = MarginalLoss(show_progress=False)
    model, seconds = timed(partial(DeformableCRF().fit, *train, ignore_label, estimator))
    peak = megabytes(1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    add("DeformableCRF", model.predict, f"defaults; fitted in {duration(seconds)}, peak {peak}")
    return table


def camvid_with_probabilities():
    images, labels, drives = camvid.load("train")
    features = np.array([camvid.describe(image) for image in images])
    train = images, labels, camvid.out_of_sample(features, labels, camvid.later_halves(drives))
    classifier = camvid.fit_classifier(features, labels)
    images, labels, _ = camvid.load("test")
    return train, (images, labels, camvid.classify(classifier, map(camvid.describe, images)))


def run():
    table = Table(
        "Labelling CamVid",
        "The 233 test images at 160x120, in per cent, without void pixels. All methods refine the "
        "probabilities of one small neural classifier. Those of the 367 training images are out of "
        "sample. The rivals are tuned for accuracy on every 18th of them, by coordinate search. "
        "The peak memory is that of the whole study.",
        COLUMNS,
    )
    yield compare(table, *camvid_with_probabilities(), camvid.VOID, 18)
    table = Table(
        "Labelling simulated scenes of large objects",
        "20 classes, 30 training and 40 test images of 160x120. Surfaces are tinted pieces of "
        "photographs, and the probabilities are simulated, with errors in patches. The rivals are "
        "tuned on every fourth training image.",
        COLUMNS,
    )
    train, test = labelling.simulate_objects(30, seed=1), labelling.simulate_objects(40, seed=2)
    yield compare(table, train, test, None, 4)
