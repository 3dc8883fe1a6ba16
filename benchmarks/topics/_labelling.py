"""The rivals of the deformable CRF, scores for label images, and simulated scenes."""

import itertools

import numpy as np
from pydensecrf.densecrf import DenseCRF2D
from scipy.ndimage import gaussian_filter
from scipy.special import softmax
from skimage import data

from pgm_ext.inference import LoopyBeliefPropagation
from pgm_ext.models import GridMRF

FLOOR = 1e-5


def dense_crf(image, probabilities, weight=5, reach=40, colour=10, smoothing=3, radius=3):
    """Label by five iterations of a fully connected CRF."""
    height, width, n_classes = probabilities.shape
    field = DenseCRF2D(width, height, n_classes)
    unary = -np.log(probabilities.reshape(-1, n_classes).T + FLOOR)
    field.setUnaryEnergy(np.ascontiguousarray(unary, dtype=np.float32))
    field.addPairwiseGaussian(sxy=radius, compat=smoothing)
    field.addPairwiseBilateral(sxy=reach, srgb=colour, rgbim=image, compat=weight)
    return np.asarray(field.inference(5)).argmax(axis=0).reshape(height, width)


def potts_grid(image, probabilities, strength=4, sharpness=1, base=0.5):
    """Label by belief propagation on a contrast-sensitive Potts grid."""
    steps = [(np.diff(image.astype(float), axis=axis) ** 2).sum(axis=2) for axis in (1, 0)]
    scale = sharpness / (steps[0].mean() + steps[1].mean())
    weights = tuple(base + strength * np.exp(-scale * step) for step in steps)
    grid = GridMRF(np.log(probabilities + FLOOR), 1.0, edge_weights=weights)
    return LoopyBeliefPropagation(grid, max_iter=10, tol=0).infer().marginals.argmax(axis=2)


def scores(labeller, images, labels, probabilities):
    """Return pixel accuracy and mean IoU in per cent. Labels past the last class are void."""
    n_classes = probabilities[0].shape[2]
    table = np.zeros(n_classes**2)
    for image, truth, columns in zip(images, labels, probabilities, strict=True):
        pairs = truth.astype(int) * n_classes + labeller(image, columns)
        table += np.bincount(pairs[truth < n_classes], minlength=len(table))
    table = table.reshape(n_classes, n_classes)
    hits, present = table.diagonal(), table.any(axis=1)
    unions = table.sum(axis=0) + table.sum(axis=1) - hits
    return 100 * hits.sum() / table.sum(), 100 * (hits[present] / unions[present]).mean()


def tune(labeller, options, *examples):
    """Search the `options` one at a time, twice over, for the best accuracy on the examples."""
    best, known = {name: values[len(values) // 2] for name, values in options.items()}, {}

    def accuracy(setting):
        key = tuple(setting.values())
        if key not in known:
            known[key] = scores(lambda *pair: labeller(*pair, **setting), *examples)[0]
        return known[key]

    for _, name in itertools.product(range(2), options):
        best = max((best | {name: value} for value in options[name]), key=accuracy)
    return best


DENSE_OPTIONS = {
    "weight": (2, 4, 8, 16, 32),
    "reach": (5, 10, 20, 40, 80),
    "colour": (3, 6, 12, 24),
    "smoothing": (0, 2, 6),
    "radius": (1, 3, 6),
}
GRID_OPTIONS = {"strength": (2, 4, 8, 16, 32), "sharpness": (1, 4, 16, 64), "base": (0, 0.5, 2)}


def simulate_objects(n_images, seed, shape=(120, 160), n_classes=20):
    """Return scenes of a few large objects cut from photographs, their labels, and probabilities.

    The probabilities stand for a classifier that blurs outlines and errs in patches of many sizes.
    """
    rng = np.random.default_rng(seed)
    photographs = [data.astronaut(), data.coffee(), data.chelsea(), data.rocket()]

    def field(sigma, depth):
        step = max(sigma // 3, 1)
        coarse = rng.normal(size=(-(-shape[0] // step), -(-shape[1] // step), depth))
        coarse = gaussian_filter(coarse, (sigma / step, sigma / step, 0), mode="wrap")
        return (coarse / coarse.std()).repeat(step, 0).repeat(step, 1)[: shape[0], : shape[1]]

    def surface():
        photograph = photographs[rng.integers(len(photographs))]
        top, left = (rng.integers(photograph.shape[i] - shape[i]) for i in (0, 1))
        patch = photograph[top : top + shape[0], left : left + shape[1]]
        return rng.uniform(50, 200) + rng.normal(0, 25, 3) + 0.5 * (patch - patch.mean((0, 1)))

    scenes = []
    for _ in range(n_images):
        n_objects = rng.integers(2, 6)
        outlines = gaussian_filter(field(24, n_objects) + 0.2 * field(4, n_objects), (3, 3, 0))
        owner = outlines.argmax(axis=2)
        image = np.choose(owner[..., None], [surface() for _ in range(n_objects)])
        image = gaussian_filter(image, (0.6, 0.6, 0)) + rng.normal(0, 2, image.shape)
        labels = rng.choice(n_classes, n_objects)[owner]
        errors = 0.8 * field(12, n_classes) + 0.8 * field(4, n_classes)
        logits = gaussian_filter(3.2 * np.eye(n_classes)[labels] + errors, (3, 3, 0))
        logits = 1.5 * (logits + 0.4 * field(1, n_classes))
        scenes.append((image.clip(0, 255).astype(np.uint8), labels, softmax(logits, axis=2)))
    return tuple(map(np.array, zip(*scenes, strict=True)))
