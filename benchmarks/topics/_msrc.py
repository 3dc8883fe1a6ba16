"""MSRC's photographs at about 160x106, with a classifier's probabilities."""

from functools import cache

from skimage.io import imread

from benchmarks.harness import data_folder
from benchmarks.topics._pixel_classifier import fit_classifier

VOID = 16


def load(third):
    """Return every third photograph, and their labels."""
    paths = sorted(data_folder("msrc").glob("*.jpg"))[third::3]
    labels = [imread(path.with_name(f"{path.stem}_label.png")) for path in paths]
    return [imread(path) for path in paths], labels


@cache
def train_and_test():
    """Fit the classifier to one third; return the others' images, labels and probabilities."""
    classify = fit_classifier(*load(0), VOID, sigmas=(1, 3, 8), n_hidden=64)
    return tuple((images, labels, classify(images)) for images, labels in map(load, (1, 2)))
