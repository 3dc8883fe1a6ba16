"""Which estimator trains the deformable CRF best, judged on training images set aside."""

from functools import partial

from benchmarks.harness import Table, duration, timed
from benchmarks.topics import _camvid as camvid
from benchmarks.topics._labelling import add_row, classifier_alone
from benchmarks.topics._pixel_classifier import fit_classifier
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
    thirds = camvid.parts_of(drives, 3)
    classify = fit_classifier(images[thirds == 0], labels[thirds == 0], camvid.VOID)
    parts = ((images[thirds == third], labels[thirds == third]) for third in (1, 2))
    return ((*part, classify(part[0])) for part in parts)


def two_classifiers():
    """Return the halves of each drive, each with probabilities from the other's classifier."""
    images, labels, drives = camvid.load("train", 6)
    halves = camvid.parts_of(drives, 2)
    data = images, labels, camvid.out_of_sample(images, labels, halves)
    return ([part[halves == half] for part in data] for half in (0, 1))


def compare(title, method, train, aside):
    table = Table(title, method, ["Estimator", "Accuracy", "Mean IoU", "Fit"])
    add_row(table, "Classifier alone", classifier_alone, aside)
    add_row(table, "Unfitted", DeformableCRF().predict, aside)
    for name, estimator in ESTIMATORS.items():
        fit = partial(DeformableCRF().fit, *train, camvid.VOID, estimator(n_epochs=5))
        model, seconds = timed(fit)
        add_row(table, name, model.predict, aside, duration(seconds))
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
        "second, each with probabilities from a classifier fitted to the other half. The two err "
        "in opposite ways.",
        *two_classifiers(),
    )
