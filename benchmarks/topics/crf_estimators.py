"""Which estimator trains the deformable CRF best, judged on training images set aside."""

from functools import partial

import numpy as np

from benchmarks.harness import Table, duration, timed
from benchmarks.topics import _camvid as camvid
from benchmarks.topics._labelling import scores
from pgm_ext.inference import LoopyBeliefPropagation, MeanField, StructuredMeanField
from pgm_ext.learning import ContrastiveDivergence, MarginalLoss, MaximumLikelihood
from pgm_ext.models import DeformableCRF

ESTIMATORS = {
    "Marginal loss (the default)": MarginalLoss,
    "Likelihood by mean field": partial(MaximumLikelihood, engine=MeanField),
    "Likelihood by structured mean field": partial(MaximumLikelihood, engine=StructuredMeanField),
    "Likelihood by belief propagation": partial(MaximumLikelihood, engine=LoopyBeliefPropagation),
    "CD-1": ContrastiveDivergence,
    "Persistent CD": partial(ContrastiveDivergence, persistent=True),
    "Fast weights": partial(ContrastiveDivergence, persistent=True, fast_weights=True),
}


def one_classifier():
    """Fit the classifier to the first third of each drive; return the other two thirds."""
    images, labels, drives = camvid.load("train", 4)
    features, thirds = np.array([camvid.describe(x) for x in images]), np.zeros(len(drives), int)
    for drive in np.unique(drives):
        frames = np.flatnonzero(drives == drive)
        thirds[frames] = np.arange(len(frames)) * 3 // len(frames)
    classifier = camvid.fit_classifier(features[thirds == 0], labels[thirds == 0])
    data = images, labels, camvid.classify(classifier, features)
    return ([part[thirds == third] for part in data] for third in (1, 2))


def two_classifiers():
    """Return the halves of each drive, each with probabilities from the other's classifier."""
    images, labels, drives = camvid.load("train", 6)
    features, later = np.array([camvid.describe(x) for x in images]), camvid.later_halves(drives)
    data = images, labels, camvid.out_of_sample(features, labels, later)
    return ([part[half] for part in data] for half in (~later, later))


def compare(title, method, train, aside):
    table = Table(title, method, ["Estimator", "Accuracy", "Mean IoU", "Fit"])
    alone = scores(lambda _, probabilities: probabilities.argmax(axis=2), *aside)
    table.add("Classifier alone", *(f"{score:.2f}" for score in alone), "")
    for name, estimator in ESTIMATORS.items():
        fit = partial(DeformableCRF().fit, *train, camvid.VOID, estimator(n_epochs=5))
        model, seconds = timed(fit)
        table.add(name, *(f"{s:.2f}" for s in scores(model.predict, *aside)), duration(seconds))
    return table


def run():
    yield compare(
        "The deformable CRF's estimators",
        "Every fourth of CamVid's training images at 160x120, in per cent. The classifier is "
        "fitted to the first third of each drive. Each estimator takes five epochs on the second "
        "third, about 30 images, and is scored on the last.",
        *one_classifier(),
    )
    yield compare(
        "The same, if the classifier changes after training",
        "Every sixth image. The CRF is trained on the first half of each drive and scored on the "
        "second, each with probabilities from a classifier fitted to the other half. It has then "
        "learned to correct the wrong classifier.",
        *two_classifiers(),
    )
