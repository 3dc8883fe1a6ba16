"""A dynamic tree and a fixed quadtree filling in CamVid's label images. It takes minutes."""

import math
import warnings
from functools import partial

import numpy as np
from skimage.io import imread
from sklearn.exceptions import ConvergenceWarning

from benchmarks.harness import Table, data_folder, duration, timed
from pgm_ext.inference import LoopyBeliefPropagation, StructuredMeanField
from pgm_ext.learning import ExpectationMaximization
from pgm_ext.models import DynamicTree

N_CLASSES = 11  # the next label is void
SHAPE = (60, 80)
BLOCK = 7  # a side that the quadtree's squares do not favour
PROPAGATION = partial(LoopyBeliefPropagation, max_iter=30, tol=1e-3)


def labels(part, stride):
    paths = sorted((data_folder("camvid") / part).glob("*_label.png"))[::stride]
    images = np.array([imread(path)[2::4, 2::4] for path in paths])
    return np.where(images < N_CLASSES, images, np.nan)


def removals(n_images):
    rng = np.random.default_rng(0)
    cells = rng.random((n_images, *(math.ceil(side / BLOCK) for side in SHAPE))) < 0.2
    blocks = cells.repeat(BLOCK, axis=1).repeat(BLOCK, axis=2)[:, : SHAPE[0], : SHAPE[1]]
    return rng.random((n_images, *SHAPE)) < 0.3, blocks


def fill_in(model, images, removed):
    """Return the log loss and the accuracy on the removed pixels that have a label."""
    networks = map(model.given, np.where(removed, np.nan, images))
    scored = removed & ~np.isnan(images)
    marginals = (PROPAGATION(network).infer().marginals for network in networks)
    guesses = np.concatenate([m[kept] for m, kept in zip(marginals, scored, strict=True)])
    truth = images[scored].astype(int)
    loss = -np.log(guesses[np.arange(len(truth)), truth]).mean()
    return f"{loss:.3f}", f"{(guesses.argmax(axis=1) == truth).mean():.2%}"


def bits_per_pixel(model, images, engine):
    score = model.score(images, engine=engine)
    bits = -score * len(images) / np.isfinite(images).sum() / math.log(2)
    return {"exact": "{:.3f}", "estimate": "{:.3f} (estimate)", "lower_bound": "≤ {:.3f}"}[
        score.kind
    ].format(bits)


def run():
    train, test = labels("train", 6), labels("test", 1)
    table = Table(
        "Filling in CamVid's label images",
        "Labels at 80x60, with void as missing. Both models take up to 15 EM iterations on every "
        f"sixth training image ({len(train)}). From each of the {len(test)} test images, 30% of "
        f"the pixels are removed at random, or 20% in {BLOCK}x{BLOCK} blocks, and filled in by up "
        "to 30 sweeps of belief propagation; log loss is in nats. Bits per pixel are for whole "
        "test images. The Bethe estimate can flatter, so the structured bound stands beside it.",
        [
            *("Model", "Log loss, random", "Accuracy, random", "Log loss, blocks"),
            *("Accuracy, blocks", "Bits per pixel", "Bound on bits", "Training"),
        ],
    )
    estimator = ExpectationMaximization(max_iter=15, show_progress=False)
    bound = partial(StructuredMeanField, max_iter=15, tol=1e-3)
    models = {
        "Fixed quadtree": DynamicTree(SHAPE, N_CLASSES, span=1, roots=False),
        "Dynamic tree": DynamicTree(SHAPE, N_CLASSES),
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        for name, model in models.items():
            _, seconds = timed(partial(model.fit, train, estimator))
            cells = [cell for mask in removals(len(test)) for cell in fill_in(model, test, mask)]
            cells += [bits_per_pixel(model, test, engine) for engine in (PROPAGATION, bound)]
            table.add(name, *cells, duration(seconds))
    yield table
