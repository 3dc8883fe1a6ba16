"""The time that the deformable CRF takes to label an image, beside a dense CRF."""

from functools import partial

import numpy as np

from benchmarks.harness import Table, duration, race, speedup
from benchmarks.topics import _camvid as camvid
from benchmarks.topics._labelling import dense_crf, simulate_objects
from pgm_ext.learning import MarginalLoss
from pgm_ext.models import DeformableCRF

BRIEF = MarginalLoss(n_epochs=1, show_progress=False)


def cases():
    images, labels, _ = camvid.load("train", 30)
    features = [camvid.describe(image) for image in images]
    probabilities = camvid.classify(camvid.fit_classifier(features, labels), features)
    model = DeformableCRF().fit(images, labels, probabilities, camvid.VOID, BRIEF)
    for n in (1, 2, 4):
        pair = (np.tile(part[6], (n, n, 1)) for part in (images, probabilities))
        yield f"CamVid, tiled {n}x{n}", model, *pair
    for n_classes in (2, 21):
        scenes = simulate_objects(1, seed=0, shape=(213, 320), n_classes=n_classes)
        model = DeformableCRF().fit(*scenes, estimator=BRIEF)
        yield "Simulated objects", model, scenes[0][0], scenes[2][0].astype(np.float32)


def run():
    table = Table(
        "Labelling one image",
        "CPU time from image and probabilities to labels. The dense CRF is pydensecrf2 with five "
        "iterations. The models differ, so another table compares their accuracy.",
        ["Image", "Size", "Classes", "DeformableCRF", "Per pixel", "Dense CRF", "Speed-up"],
    )
    for name, model, image, probabilities in cases():
        rows, columns, n_classes = probabilities.shape
        ours, theirs = race(*(partial(f, image, probabilities) for f in (model.predict, dense_crf)))
        times = map(duration, (ours, ours / (rows * columns), theirs))
        table.add(name, f"{columns}x{rows}", n_classes, *times, speedup(theirs, ours))
    yield table
