"""The mean-shift tracker beside OpenCV's, on real and simulated video."""

import cv2
import imageio.v3 as imageio
import numpy as np

from benchmarks.harness import Table, data_folder, race
from pgm_ext.cluster import MeanShiftTracker
from tests.oracles.clustering import centre_errors, video

SCENES = {
    "doubling in size": {"growth": 2},
    "halving in size": {"growth": 0.5},
    "clutter": {"n_distractors": 40},
    "fast": {"speed": 7},
}


def ours(frames, box):
    tracker = MeanShiftTracker(frames[0], box)
    return [box, *map(tracker.update, frames[1:])]


def opencv(frames, box):
    x, y, width, height = box = tuple(round(value) for value in box)
    channels, ranges = [0, 1, 2], [0, 256] * 3
    model = cv2.calcHist(
        [frames[0][y : y + height, x : x + width]], channels, None, [16] * 3, ranges
    )
    model = cv2.Mat(255 * model / model.max(), wrap_channels=False)
    boxes, stop = [box], (cv2.TERM_CRITERIA_EPS | cv2.TERM_CRITERIA_COUNT, 20, 1)
    for frame in frames[1:]:
        projection = cv2.calcBackProject([frame], channels, model, ranges, 1)
        boxes.append(cv2.meanShift(projection, boxes[-1], stop)[1])
    return boxes


def held(tracker, frames, truth, offset=0):
    return (centre_errors(tracker(frames, truth[0] + offset), truth) <= 20).mean()


def row(name, frames, truth):
    times = race(lambda: ours(frames, truth[0]), lambda: opencv(frames, truth[0]), budget=0.3)
    offsets = np.random.default_rng(0).uniform(-2, 2, (10, 4))
    shaken = np.mean([held(ours, frames, truth, offset) for offset in offsets])
    shares = held(ours, frames, truth), shaken, held(opencv, frames, truth)
    return name, *(f"{share:.0%}" for share in shares), *(f"{len(frames) / t:,.0f}" for t in times)


def run():
    cv2.setNumThreads(1)
    folder = data_folder("tracking") / "Crossing"
    frames = [imageio.imread(path) for path in sorted(folder.glob("img/*.jpg"))]
    truth = np.loadtxt(folder / "groundtruth_rect.txt") - [1, 1, 0, 0]
    yield Table(
        "Tracking",
        "The share of frames whose centre is within 20 pixels, and frames a second without "
        "decoding. Shaken is our mean over ten first boxes that are off by up to 2 pixels. OpenCV "
        "runs `meanShift` on the back-projection of a colour histogram. Crossing was in view "
        "while our defaults were set.",
        ["Video", "pgm_ext", "Shaken", "OpenCV", "Our rate", "OpenCV's rate"],
        [
            row("Crossing", frames, truth),
            row("Crossing, backwards", frames[::-1], truth[::-1]),
            *(row(f"Simulated, {name}", *video(20, **scene)) for name, scene in SCENES.items()),
        ],
    )
