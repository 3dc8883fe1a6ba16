"""CamVid at 160x120, and one small pixel classifier's probabilities for it."""

import warnings

import numpy as np
from scipy.ndimage import gaussian_filter
from skimage.io import imread
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.harness import data_folder

VOID = 11
OPPONENTS = np.array([[1, 1, 1], [1.5, -1.5, 0], [0.75, 0.75, -1.5]], dtype=np.float32) / 765


def load(part, stride=1):
    """Return the images, their labels, and the name of the drive that each is from."""
    paths = sorted((data_folder("camvid") / part).glob("*.jpg"))[::stride]
    images = np.array([imread(path) for path in paths], dtype=np.uint8)
    corners = (images[:, y::2, x::2].astype(np.uint16) for y in (0, 1) for x in (0, 1))
    labels = [imread(path.with_name(f"{path.stem}_label.png"))[::2, ::2] for path in paths]
    drives = np.array([path.name.split("_")[0] for path in paths])
    return (sum(corners) // 4).astype(np.uint8), np.array(labels), drives


def describe(image):
    """Return each pixel's colour and contrast at two scales, and its position."""
    colour = OPPONENTS @ image.reshape(-1, 3).T.astype(np.float32)
    colour = colour.reshape(3, *image.shape[:2])
    planes = np.concatenate([colour, np.abs(np.gradient(colour[0])) ** 0.5])
    blurred = [gaussian_filter(planes, (0, sigma, sigma), truncate=2) for sigma in (1, 3)]
    position = np.indices(image.shape[:2], dtype=np.float32)
    return np.concatenate([colour, *blurred, position]).reshape(15, -1).T


def fit_classifier(features, labels, n_pixels=40_000):
    rng = np.random.default_rng(0)
    rows, targets = [], []
    for described, label in zip(features, labels, strict=True):
        kept = rng.choice(np.flatnonzero(label != VOID), n_pixels // len(labels))
        rows.append(described[kept])
        targets.append(label.ravel()[kept])
    network = MLPClassifier((32,), max_iter=25, learning_rate_init=0.01, batch_size=500)
    pipeline = make_pipeline(StandardScaler(), network.set_params(random_state=0))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return pipeline.fit(np.concatenate(rows), np.concatenate(targets))


def classify(classifier, features):
    return np.array([classifier.predict_proba(rows).reshape(120, 160, -1) for rows in features])


def later_halves(drives):
    """Mark the second half of each drive. Neighbouring frames are too alike to be split."""
    later = np.zeros(len(drives), dtype=bool)
    for drive in np.unique(drives):
        frames = np.flatnonzero(drives == drive)
        later[frames[len(frames) // 2 :]] = True
    return later


def out_of_sample(features, labels, later):
    """Give each half of the images the probabilities of a classifier fitted to the other."""
    probabilities = np.empty((*labels.shape, VOID), dtype=np.float32)
    for half in (later, ~later):
        classifier = fit_classifier(features[~half], labels[~half])
        probabilities[half] = classify(classifier, features[half])
    return probabilities
