"""One small neural classifier of pixels, whose probabilities every labeller refines."""

import warnings

import numpy as np
from scipy.ndimage import gaussian_filter
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

OPPONENTS = np.array([[1, 1, 1], [1.5, -1.5, 0], [0.75, 0.75, -1.5]], dtype=np.float32) / 765


def describe(image, sigmas):
    """Return each pixel's colour and contrast at several scales, and its position."""
    colour = OPPONENTS @ image.reshape(-1, 3).T.astype(np.float32)
    colour = colour.reshape(3, *image.shape[:2])
    planes = np.concatenate([colour, np.abs(np.gradient(colour[0])) ** 0.5])
    blurred = [gaussian_filter(planes, (0, sigma, sigma), truncate=2) for sigma in sigmas]
    position = np.indices(image.shape[:2]) / np.reshape(image.shape[:2], (2, 1, 1))
    planes = np.concatenate([colour, *blurred, position], dtype=np.float32)
    return planes.reshape(len(planes), -1).T


def fit_classifier(images, labels, void, sigmas=(1, 3), n_hidden=32, n_pixels=40_000):
    """Return a function from images to their (H, W, K) probabilities."""
    rng = np.random.default_rng(0)
    rows, targets = [], []
    for image, label in zip(images, labels, strict=True):
        if len(known := np.flatnonzero(label != void)):
            kept = rng.choice(known, n_pixels // len(labels))
            rows.append(describe(image, sigmas)[kept])
            targets.append(label.ravel()[kept])
    network = MLPClassifier((n_hidden,), max_iter=25, learning_rate_init=0.01, batch_size=500)
    pipeline = make_pipeline(StandardScaler(), network.set_params(random_state=0))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        pipeline.fit(np.concatenate(rows), np.concatenate(targets))

    def classify(image):
        columns = np.zeros((image[..., 0].size, void), np.float32)
        columns[:, pipeline.classes_] = pipeline.predict_proba(describe(image, sigmas))
        return columns.reshape(*image.shape[:2], void)

    return lambda images: [classify(image) for image in images]
