"""The time and memory that the deformable CRF takes, beside a dense CRF and the random walker."""

from functools import partial

import numpy as np
from scipy import ndimage
from skimage import data, filters, segmentation

from benchmarks.harness import Table, duration, megabytes, peak_memory, race, speedup
from benchmarks.topics import _msrc as msrc
from benchmarks.topics._labelling import dense_crf
from benchmarks.topics._pixel_classifier import fit_classifier
from pgm_ext.learning import MarginalLoss
from pgm_ext.models import DeformableCRF

BRIEF = MarginalLoss(n_epochs=1)


def label_all(labeller, images, probabilities):
    return [labeller(*pair) for pair in zip(images, probabilities, strict=True)]


def photographs():
    table = Table(
        "Labelling one image",
        "CPU time from image and probabilities to labels, for 16 classes on MSRC's photographs. "
        "The dense CRF is pydensecrf2 at its usual settings, with five iterations. The models "
        "differ, so `crf_msrc` compares their accuracy.",
        ["Size", "Dense CRF", "Unfitted", "Speed-up", "Trained, with context", "Speed-up"],
    )
    images, labels = (part[::4] for part in msrc.load(0))
    probabilities = fit_classifier(images, labels, msrc.VOID, n_pixels=10_000)(images)
    trained = DeformableCRF().fit(images, labels, probabilities, msrc.VOID, BRIEF)
    for n, count in ((1, 8), (2, 2), (4, 1)):
        pairs = [
            [x.repeat(n, 0).repeat(n, 1) for x in xs[:count]] for xs in (images, probabilities)
        ]
        labellers = dense_crf, DeformableCRF().predict, trained.predict
        theirs, *ours = race(*(partial(label_all, f, *pairs) for f in labellers), budget=2)
        cells = [cell for time in ours for cell in (duration(time / count), speedup(theirs, time))]
        table.add(f"{160 * n}x{106 * n}", duration(theirs / count), *cells)
    return table


def coins():
    """Return the photograph, and which coin each pixel shows, by a watershed on its edges."""
    image = data.coins()
    basins = segmentation.watershed(filters.sobel(image), (image < 30) + 2 * (image > 150))
    pieces, _ = ndimage.label(ndimage.binary_fill_holes(basins == 2))
    return image, ndimage.label((pieces > 0) & (np.bincount(pieces.ravel())[pieces] > 200))[0]


def scribbles():
    table = Table(
        "Scribbles on scikit-image's coins",
        "Each coin has a stroke of 16 pixels, and the background some lines. Agreement is with "
        "a watershed, in per cent of the pixels. `random_walker` has its defaults. Both keep "
        "every stroke.",
        ["Lines", "Agreement", "`random_walker`'s", "Time", "`random_walker`'s", "Speed-up"],
    )
    image, truth = coins()
    clear = ~ndimage.binary_dilation(truth, iterations=4)
    for rows in ([12, 90, 160, 232, 296], [90]):
        drawn = np.zeros_like(truth)
        drawn[rows] = clear[rows]
        for y, x in np.int_(ndimage.center_of_mass(truth, truth, np.unique(truth)[1:])):
            drawn[y, x - 8 : x + 8] = 2
        calls = (
            partial(DeformableCRF().predict, image, scribbles=drawn),
            partial(segmentation.random_walker, image, drawn),
        )
        results = [call() for call in calls]
        assert all((result == drawn)[drawn > 0].all() for result in results)
        ours, theirs = race(*calls, budget=1)
        agreements = (f"{100 * np.mean((x == 2) == (truth > 0)):.1f}" for x in results)
        table.add(len(rows), *agreements, duration(ours), duration(theirs), speedup(theirs, ours))
    return table


def label_a_large_frame(fitted):
    rng = np.random.default_rng(0)
    labels = rng.integers(19, size=(4, 8), dtype=np.uint8).repeat(256, 0).repeat(256, 1)
    image = rng.integers(200, size=(19, 3), dtype=np.uint8)[labels]
    image += rng.integers(50, size=image.shape, dtype=np.uint8)
    probabilities = rng.random((*labels.shape, 19), dtype=np.float32) ** 4
    probabilities += 0.8 * np.eye(19, dtype=np.float32)[labels]
    probabilities /= probabilities.sum(axis=2, keepdims=True)
    model = DeformableCRF()
    if fitted:
        model.fit(image, labels, probabilities, estimator=BRIEF)
    assert (model.predict_proba(image, probabilities).argmax(axis=2) == labels).mean() > 0.9


def memory():
    table = Table(
        "A frame of 2 megapixels",
        "2048x1024 with 19 classes, simulated. The peak is that of the whole process.",
        ["Calls", "Peak memory", "Time"],
    )
    for name, fitted in (("`predict_proba`, unfitted", False), ("One epoch, then the same", True)):
        peak, seconds = peak_memory(label_a_large_frame, fitted)
        table.add(name, megabytes(peak), duration(seconds))
    return table


def run():
    yield scribbles()
    yield memory()
    yield photographs()
