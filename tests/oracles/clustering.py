"""The clustering updates, written plainly, and simulated video."""

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.spatial.distance import cdist
from scipy.special import softmax


def mean_shift_step(points, data, bandwidth, weights=None):
    logs = -cdist(points, data, "sqeuclidean") / (2 * bandwidth**2)
    return softmax(logs + (0 if weights is None else np.log(weights)), axis=1) @ data


def mean_shift_ends(starts, data, bandwidth, weights=None):
    """Return where the plain iteration takes each start."""
    points, moving = np.array(starts, dtype=float), np.arange(len(starts))
    while len(moving):
        moved = mean_shift_step(points[moving], data, bandwidth, weights)
        lengths = np.linalg.norm(moved - points[moving], axis=1)
        points[moving] = moved
        moving = moving[lengths > 1e-8 * bandwidth]
    return points


def video(seed, n_frames=60, growth=1.0, n_distractors=0, grey=False, speed=2.0):
    """Return frames of a two-coloured ellipse on a textured background, and its true boxes.

    Distractors have one of its colours. It ends `growth` times as large as it began.
    """
    rng = np.random.default_rng(seed)
    height, width = 150, 200
    texture = gaussian_filter(rng.normal(size=(height, width, 3)), (4, 4, 0))
    scene = rng.uniform(90, 160, 3) + 25 * texture / texture.std()
    dark, light = rng.uniform(0, 90, 3), rng.uniform(150, 255, 3)
    y, x = np.mgrid[:height, :width] + 0.5
    for index, (left, top) in enumerate(rng.uniform(0, (width, height), (n_distractors, 2))):
        scene[np.hypot(x - left, y - top) < 7] = (dark, light)[index % 2]
    start, phase = rng.uniform(20, 32, 2), rng.uniform(0, 2 * np.pi)
    frames, boxes = [], []
    for step in range(n_frames):
        angle = phase + step * speed / 50
        centre = np.array([100 + 55 * np.cos(angle), 75 + 38 * np.sin(angle)])
        size = start * growth ** (step / (n_frames - 1))
        inside = np.hypot((x - centre[0]) / size[0], (y - centre[1]) / size[1]) < 0.5
        frame = scene.copy()
        frame[inside] = np.where((y[inside] < centre[1])[:, None], dark, light)
        frame += 5 * rng.standard_normal(frame.shape, dtype=np.float32)
        frames.append((frame.mean(axis=2) if grey else frame).clip(0, 255).astype(np.uint8))
        boxes.append([*(centre - size / 2), *size])
    return frames, np.array(boxes)


def centre_errors(boxes, truth):
    gaps = np.asarray(boxes) - truth
    return np.linalg.norm(gaps[:, :2] + gaps[:, 2:] / 2, axis=1)
