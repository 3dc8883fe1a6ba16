"""Time and memory as a grid grows to a million pixels."""

import numpy as np

from benchmarks.harness import Table, duration, megabytes, peak_memory, race, timed
from pgm_ext import inference
from pgm_ext.models import GridMRF

N_STATES, STRENGTH = 16, 1.0


def noisy_squares(side):
    """Return the log-likelihoods of an image of random squares, a third of whose pixels lie."""
    rng = np.random.default_rng(0)
    clean = rng.integers(N_STATES, size=(side // 25,) * 2).repeat(25, axis=0).repeat(25, axis=1)
    noisy = np.where(rng.random(clean.shape) < 1 / 3, rng.permuted(clean), clean)
    return np.log(np.eye(N_STATES) * 2 / 3 + 1 / 3 / N_STATES)[noisy]


def solve(name):
    unary = noisy_squares(1000)
    options = {"n_samples": 4, "burn_in": 4} if name == "Gibbs" else {"max_iter": 5, "tol": 0}
    getattr(inference, name)(GridMRF(unary, STRENGTH), **options).infer(show_progress=False)


def scaling(side):
    unary = noisy_squares(side)
    [building] = race(lambda: GridMRF(unary, STRENGTH), repeats=3)
    model = GridMRF(unary, STRENGTH)
    engines = (inference.LoopyBeliefPropagation(model, max_iter=n, tol=0) for n in (1, 11))
    short, long = race(*(engine.infer for engine in engines), repeats=2)
    sweep = (long - short) / 10
    posterior, solving = timed(inference.LoopyBeliefPropagation(model).infer)
    assert posterior.converged
    times = building, sweep, sweep / side**2, solving
    return f"{side}×{side}", *map(duration, times), posterior.n_iter


def run():
    yield Table(
        "Belief propagation on Potts grids of 16 states",
        "Denoising an image of squares, on one thread. Solving uses the default settings.",
        ["Grid", "Building", "A sweep", "A sweep per pixel", "Solving", "Sweeps"],
        [scaling(side) for side in (250, 500, 1000)],
    )
    yield Table(
        "Memory for 1,000×1,000 pixels of 16 states",
        "The peak of the whole process, with the caller's own 128 MB array, over a few sweeps.",
        ["Engine", "Peak"],
        [
            (name, megabytes(peak_memory(solve, name)[0]))
            for name in ("LoopyBeliefPropagation", "MeanField", "StructuredMeanField", "Gibbs")
        ],
    )
