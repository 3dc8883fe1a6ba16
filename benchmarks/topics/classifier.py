"""The Bayesian network classifier, against pyAgrum's tree-augmented one."""

import warnings
from functools import cache, partial
from unittest.mock import patch

import numpy as np
import pandas as pd
import pyagrum as gum
from pgmpy.readwrite import BIFReader
from pyagrum.skbn import createBNClassifier
from sklearn import datasets
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_score

from benchmarks.harness import Table, data_folder, duration, race, speedup, timed
from pgm_ext.inference import ExactInference
from pgm_ext.models import BayesianNetworkClassifier
from pgm_ext.models.classifier import cuts

BUNDLED = ["iris", "wine", "breast_cancer", "digits"]
TARGETS = {
    "alarm": "HYPOVOLEMIA",
    "child": "Disease",
    "asia": "bronc",
    "sachs": "PKA",
    "insurance": "Accident",
    "hepar2": "PBC",
}
TUNED_ON = ["iris", "wine", "aggregation", "alarm", "child"]
NAMES = [*BUNDLED, *TARGETS]
N_ROWS, EMPTY, FEWEST_ROWS = 5000, 0.2, 5
DIGIT_BINS = [-1, 0.5, 4.5, 8.5, 12.5, 17]
FOLDS = StratifiedKFold(5, shuffle=True, random_state=0)


@cache
def load(name):
    if name in BUNDLED:
        return getattr(datasets, f"load_{name}")(return_X_y=True, as_frame=True)
    if name == "aggregation":
        points = pd.read_csv(data_folder("clustering") / "aggregation.csv")
        return points[["x", "y"]], points["label"]
    network = BIFReader(str(data_folder("bn") / f"{name}.bif")).get_model()
    frame = ExactInference(network).sample(N_ROWS, seed=0)
    frame = "is_" + frame  # pyAgrum fails on states such as "TRUE"
    counts = frame.apply(lambda column: column.map(column.value_counts()))
    frame = frame[counts.min(axis=1) >= FEWEST_ROWS]
    return frame.drop(columns=TARGETS[name]), frame[TARGETS[name]]


def label(name):
    return f"{name}*" if name in TUNED_ON else name


def accuracy(model, X, y):
    """The mean over the folds, in per cent."""
    return f"{100 * cross_val_score(model, X, y, cv=FOLDS, error_score='raise').mean():.1f}"


def their_accuracy(model, X, y):
    try:
        return accuracy(model, X, y)
    except gum.GumException:  # a held-out value that is not among the training values
        return "fails"


def their_tan(name):
    """pyAgrum's classifier, set up so that it smooths and takes any held-out number."""
    model = createBNClassifier(
        learningMethod="TAN", prior="Smoothing", priorWeight=0.5, discretizationThreshold=1
    )
    if name == "digits":
        for pixel in load(name)[0]:
            model.type_processor.setDiscretizationParameters(pixel, "expert", DIGIT_BINS)
    return model


def against_pyagrum():
    table = Table(
        "Cross-validation",
        f"Accuracy in per cent over five folds, on scikit-learn's data sets and on {N_ROWS:,} rows "
        f"of text from each network, less those with a state seen under {FEWEST_ROWS} times, on "
        "which pyAgrum would fail. "
        "The defaults were tuned on those with a star and on others not "
        "shown; digits guided one choice, the count of degrees of freedom. "
        "pyAgrum's TAN is given with its defaults, under which it fails on a number "
        "that training did not show, and smoothed by 0.5 with every numeric column cut. It cannot "
        "cut digits itself, and is given five bins there. Times are for all the folds, and for "
        "the smoothed TAN; the majority class's is scikit-learn's own overhead.",
        [
            *("Data", "Majority", "Naive", "TAN", "Learned", "pyAgrum", "pyAgrum, smoothed"),
            *("Majority's time", "TAN's time", "pyAgrum's time", "Speed-up"),
        ],
    )
    for name in NAMES:
        X, y = load(name)
        ours = map(BayesianNetworkClassifier, ("naive", "tan", "learned"))
        scores = [accuracy(model, X, y) for model in (DummyClassifier(), *ours)]
        scores.append(their_accuracy(createBNClassifier(learningMethod="TAN"), X, y))
        smoothed, their_time = timed(partial(accuracy, their_tan(name), X, y))
        quick = DummyClassifier(), BayesianNetworkClassifier()
        times = [*race(*(partial(accuracy, m, X, y) for m in quick), repeats=2), their_time]
        table.add(
            label(name), *scores, smoothed, *map(duration, times), speedup(their_time, times[1])
        )
    return table


def with_empty_cells():
    table = Table(
        "Empty cells",
        f"{EMPTY:.0%} of the features' cells are emptied at random, in training and held-out rows "
        "alike. pyAgrum refuses them, so it gets each column's median or most frequent value "
        "instead.",
        ["Data", "Naive", "TAN", "TAN, filled in", "pyAgrum, filled in", "TAN's time"],
    )
    for name in NAMES:
        X, y = load(name)
        X = X.mask(np.random.default_rng(0).random(X.shape) < EMPTY)
        filled = X.fillna(X.median() if name in BUNDLED else X.mode().iloc[0])
        tan = BayesianNetworkClassifier()
        found, seconds = timed(partial(accuracy, tan, X, y))
        table.add(
            label(name),
            accuracy(BayesianNetworkClassifier("naive"), X, y),
            found,
            accuracy(tan, filled, y),
            their_accuracy(their_tan(name), filled, y),
            duration(seconds),
        )
    return table


def parts():
    table = Table(
        "What each part brings",
        "TAN's accuracy with one part switched off: the hierarchical prior for BDeu with a mass "
        "of 1, the tree's cuts, or the quartiles for the median alone. The last column adds an "
        "identifier and a column of 100 random words. The networks have 500 rows here. "
        "Aggregation has seven clusters of points, with the sharp boundaries that the tree is for.",
        ["Data", "TAN", "BDeu", "No tree", "No quartiles", "With useless columns"],
    )
    for name in ["aggregation", *NAMES]:
        X, y = (part[:500] if name in TARGETS else part for part in load(name))
        tan, without_cuts = BayesianNetworkClassifier(), ["", ""]
        if name not in TARGETS:
            with patch.object(cuts, "supervised_cuts", lambda *_: np.empty(0, int)):
                without_cuts[0] = accuracy(tan, X, y)
            with patch.object(cuts, "QUANTILES", (0.5,)):
                without_cuts[1] = accuracy(tan, X, y)
        words = np.random.default_rng(0).integers(100, size=len(X)).astype(str)
        table.add(
            label(name),
            accuracy(tan, X, y),
            accuracy(BayesianNetworkClassifier(equivalent_sample_size=1), X, y),
            *without_cuts,
            accuracy(tan, X.assign(row=X.index.astype(str), word=words), y),
        )
    return table


def run():
    gum.setNumberOfThreads(1)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Bins whose width|Feature . is constant")  # in pyAgrum
        yield against_pyagrum()
        yield with_empty_cells()
        yield parts()
