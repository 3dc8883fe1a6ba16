"""Dynamic trees on real images: what a table for each node adds, and what choosing parents adds."""

import warnings
from functools import partial

import numpy as np
from skimage import data
from skimage.restoration import inpaint_biharmonic
from sklearn.datasets import load_digits

from benchmarks.harness import Table, duration, timed
from pgm_ext.errors import ApproximationWarning
from pgm_ext.inference import StructuredMeanField
from pgm_ext.models import DynamicTree, PositionEncodingDynamicTree

N_TRAINING = 1300
PARENTS = {"quadtree": {"span": 1, "roots": False}, "chosen": {}}


def digits(shifted=False):
    """Return the training and the held-out images."""
    rng = np.random.default_rng(0)
    images = rng.permutation(load_digits().images)
    if shifted:
        pairs = zip(images, rng.integers(-1, 2, (len(images), 2)), strict=True)
        images = np.array([np.roll(np.pad(image, 1), shift, (0, 1)) for image, shift in pairs])
    return np.split(images, [N_TRAINING])


def holes_in(shape):
    return np.random.default_rng(1).random(shape) < 0.3


def log_chances(ink, images):
    return np.log(np.where(images, ink, 1 - ink))


def likelihoods():
    table = Table(
        "Binary digits",
        f"scikit-learn's digits above 7, with {N_TRAINING:,} random images for training and the "
        "other 497 held out. Shifted ones lie anywhere in a 10 × 10 frame. Figures are held-out "
        "nats, and higher is better. With chosen parents the log-likelihood is the Bethe estimate, "
        "which tends to flatter. The last figure needs no estimate: it is the mean log probability "
        "given to a hidden pixel's true value, with 30% of them hidden.",
        [
            *("Digits", "Tables", "Hidden states", "Parents"),
            *("Log-likelihood", "Lower bound", "A hidden pixel", "Fit"),
        ],
    )
    for name in ("centred", "shifted"):
        train, test = (images > 7 for images in digits(name == "shifted"))
        shape, holes = train.shape[1:], holes_in(test.shape)
        n_hidden = len(DynamicTree(shape).parameters_.shapes) - 1
        logs = log_chances((train.sum(axis=0) + 0.5) / (len(train) + 1), test)
        figures = f"{logs.sum(axis=(1, 2)).mean():.2f}", "", f"{logs[holes].mean():.3f}"
        table.add(name, "independent pixels", "", "", *figures, "")
        cases = [(True, 4, x) for x in PARENTS] + [(False, 8, "quadtree")]
        for tied, n_states, parents in cases + [(False, 16, x) for x in PARENTS]:
            model = DynamicTree(shape, [n_states] * n_hidden + [2], tied=tied, **PARENTS[parents])
            _, seconds = timed(partial(model.fit, train))
            score, bound = model.score(test), model.score(test, engine=StructuredMeanField)
            exact = score.kind == "exact"
            assert exact == (parents == "quadtree")
            assert not exact or np.isclose(score, bound)
            ink = model.predict_proba(np.where(holes, np.nan, test))[..., 1]
            table.add(
                *(name, "tied" if tied else "untied", n_states, parents),
                *(f"{score:.2f}", "" if exact else f"{bound:.2f}"),
                *(f"{log_chances(ink, test)[holes].mean():.3f}", duration(seconds)),
            )
    return table


def trees(shape, n_states, tied):
    build = partial(DynamicTree, shape, n_states, tied=tied, output="gaussian")
    yield "quadtree", build(**PARENTS["quadtree"])
    yield "chosen parents", build()
    yield "with positions", PositionEncodingDynamicTree(**build().get_params())


def by_one_gaussian(train, holed):
    """Fill holes by their conditional mean under a Gaussian over all the pixels."""
    pixels, filled = train.reshape(len(train), -1), holed.reshape(len(holed), -1).copy()
    mean, covariance = pixels.mean(axis=0), np.cov(pixels.T) + 0.1 * np.eye(pixels.shape[1])
    for row in filled:
        seen = ~np.isnan(row)
        weights = np.linalg.solve(covariance[np.ix_(seen, seen)], (row - mean)[seen])
        row[~seen] = (mean + covariance[:, seen] @ weights)[~seen]
    return filled.reshape(holed.shape)


def imputation():
    table = Table(
        "Real-valued holes",
        "30% of the pixels are hidden. The error is the mean squared one, over that of filling in "
        "the mean: each pixel's for the digits, and the image's for the photograph. The digits' "
        "trees are untied, with 16 states. The photograph is scikit-image's astronaut at "
        "128 × 128; its trees are tied, have 8 states, and are fitted to the holed image itself.",
        ["Images", "Method", "Error", "Fit and fill"],
    )

    def add(name, method, fill, truth, holed, mean):
        filled, seconds = timed(fill)
        holes = np.isnan(holed)
        assert np.allclose(filled[~holes], truth[~holes])
        ours, plain = (((guess - truth)[holes] ** 2).mean() for guess in (filled, mean))
        table.add(name, method, f"{ours / plain:.3f}", duration(seconds))

    def by_tree(model, train, holed):
        return model.fit(train).impute(holed)

    train, test = digits()
    holed = np.where(holes_in(test.shape), np.nan, test)
    fills = {name: partial(by_tree, x, train, holed) for name, x in trees((8, 8), 16, tied=False)}
    fills["one Gaussian over all pixels"] = partial(by_one_gaussian, train, holed)
    for method, fill in fills.items():
        add("digits", method, fill, test, holed, train.mean(axis=0))

    image = data.astronaut()[::4, ::4] / 255
    holes = holes_in(image.shape[:2])
    holed = np.where(holes[..., None], np.nan, image)
    fills = {name: partial(by_tree, x, [holed], holed) for name, x in trees(holes.shape, 8, True)}
    fills["scikit-image's biharmonic inpainting"] = partial(
        inpaint_biharmonic, np.nan_to_num(holed), holes, channel_axis=-1
    )
    for method, fill in fills.items():
        add("photograph", method, fill, image, holed, image[~holes].mean(axis=0))
    return table


def run():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ApproximationWarning)
        yield likelihoods()
        yield imputation()
