"""CamVid at 160x120, with a classifier's probabilities."""

from functools import cache

import numpy as np
from skimage.io import imread

from benchmarks.harness import data_folder
from benchmarks.topics._pixel_classifier import fit_classifier

VOID = 11


def load(part, stride=1):
    """Return the images, their labels, and the name of the drive that each is from."""
    paths = sorted((data_folder("camvid") / part).glob("*.jpg"))[::stride]
    images = np.array([imread(path) for path in paths], dtype=np.uint8)
    corners = (images[:, y::2, x::2].astype(np.uint16) for y in (0, 1) for x in (0, 1))
    labels = [imread(path.with_name(f"{path.stem}_label.png"))[::2, ::2] for path in paths]
    drives = np.array([path.name.split("_")[0] for path in paths])
    return (sum(corners) // 4).astype(np.uint8), np.array(labels), drives


def parts_of(drives, n_parts):
    """Number each drive's consecutive parts. Neighbouring frames are too alike to be split."""
    parts = np.zeros(len(drives), dtype=int)
    for drive in np.unique(drives):
        frames = np.flatnonzero(drives == drive)
        parts[frames] = np.arange(1, len(frames) + 1) * n_parts // (len(frames) + 1)
    return parts


def out_of_sample(images, labels, halves):
    """Give each half of the images the probabilities of a classifier fitted to the other."""
    probabilities = np.empty((*labels.shape, VOID), dtype=np.float32)
    for half in (halves == 0, halves == 1):
        probabilities[half] = fit_classifier(images[~half], labels[~half], VOID)(images[half])
    return probabilities


@cache
def train_and_test():
    """Return the images, labels and probabilities of each part."""
    images, labels, drives = load("train")
    train = images, labels, out_of_sample(images, labels, parts_of(drives, 2))
    classify = fit_classifier(images, labels, VOID)
    images, labels, _ = load("test")
    return train, (images, labels, classify(images))
