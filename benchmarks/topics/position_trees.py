"""Position-encoding trees: the speed of a sweep, the approximations' errors, and EM."""

import warnings
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from benchmarks.harness import Table, duration, race, speedup, timed
from benchmarks.topics.dynamic_trees import ENGINES, started
from pgm_ext.inference import StructuredMeanField
from pgm_ext.learning import ExpectationMaximization
from pgm_ext.models import PositionEncodingDynamicTree
from tests.oracles.forests import random_model, standard_model
from tests.oracles.positions import by_forests, numpy_sweeps, random_geometry


def reference_from(engine, run):
    """Return NumPy's sweeps from where `run` starts."""
    network, beliefs = engine.network, run.positions
    geometry = network.geometry
    means = [rows.T + geometry.root_means[0] for rows in beliefs.means]
    spreads = [np.moveaxis(rows, -1, 0) for rows in beliefs.spreads]
    return numpy_sweeps(network.forest.layers, vars(geometry).values(), means, spreads)


def check_reference():
    model = PositionEncodingDynamicTree((8, 8), 4)
    engine = StructuredMeanField(model.given(model.sample(1, 0)[0]), tol=1e-9)
    sweeps = reference_from(engine, started(engine))
    for _ in range(300):
        means = next(sweeps)
    np.testing.assert_allclose(means[-2], engine.infer().positions[-2].reshape(-1, 2), atol=1e-6)


def speed():
    table = Table(
        "Position-encoding trees: a structured sweep",
        "Square images with 4 states, leaves on the pixel grid. No other library has this model, "
        "so the peer is the plain formulas in vectorised NumPy, which reach the same means.",
        ["Side", "pgm_ext", "NumPy", "Speed-up", "Without positions"],
    )
    check_reference()
    for side in (32, 162, 512):
        model = PositionEncodingDynamicTree((side, side), 4)
        network = model.given(model.sample(1, 0)[0])
        engine = StructuredMeanField(network)
        run, plain = started(engine), started(StructuredMeanField(network.forest))
        ours, theirs, bare = race(
            partial(run.sweep, 1.0),
            partial(next, reference_from(engine, run)),
            partial(plain.sweep, 1.0),
        )
        table.add(side, duration(ours), duration(theirs), speedup(theirs, ours), duration(bare))
    return table


def errors(n_models=200):
    table = Table(
        "Position-encoding trees: errors",
        f"{n_models} random models with layers of 1, 2 and 3 nodes in the plane, each given one of "
        "its samples, against an enumeration of forests. The gap is the exact log density less "
        "the engine's. Belief propagation promises neither a positive gap nor a rising trace.",
        ["Engine", "Mean gap", "Least gap", "Largest fall in a sweep", "Parents' total variation"],
    )
    results = {engine: [] for engine in ENGINES}
    for seed in range(n_models):
        rng = np.random.default_rng(seed)
        discrete, geometry = random_model(rng), random_geometry(rng, 3)
        model = PositionEncodingDynamicTree.from_parameters(*discrete, *geometry)
        [image], [positions] = model.sample(1, rng, return_positions=True)
        exact = by_forests(discrete, geometry, np.eye(2)[image], positions)
        for engine, rows in results.items():
            posterior = engine(model.given(image, positions)).infer()
            pairs = zip(posterior.parent_matrices(), exact.parents, strict=True)
            distances = np.concatenate([abs(a.toarray() - b).sum(axis=1) / 2 for a, b in pairs])
            fall = abs(np.diff(posterior.trace).min(initial=0))
            rows.append((exact.log_density - posterior.log_partition, fall, distances.mean()))
    for engine, rows in results.items():
        gaps, falls, distances = np.transpose(rows)
        cells = f"{gaps.mean():.2f}", f"{gaps.min():.2g}", f"{falls.max():.0e}"
        table.add(engine.__name__, *cells, f"{distances.mean():.3f}")
    return table


def learning():
    table = Table(
        "Position-encoding trees: EM",
        "500 samples of layers 1-2-4-8 with tables whose diagonal is 0.9, links of variance 4, 1 "
        "and 0.25 in the plane, and roots of variance 25. On the grid those positions are "
        "discarded, so the variances have no true value. Figures are per layer, top first.",
        ["Positions", "E-step", "Diagonals", "Variances", "Iterations", "Time"],
    )
    truth = PositionEncodingDynamicTree.from_parameters(*standard_model(), [4, 1, 0.25], [0, 0], 25)
    images, sampled = truth.sample(500, 0, return_positions=True)
    engines = {"default": None, "structured": partial(StructuredMeanField, max_iter=10)}
    for place, positions in {"sampled": sampled, "grid": None}.items():
        for name, engine in engines.items():
            model = PositionEncodingDynamicTree((8,), 2, span=3)
            estimator = ExpectationMaximization(engine=engine)
            _, seconds = timed(partial(model.fit, images, estimator, positions=positions))
            figures = (
                ", ".join(f"{x:.2f}" for x in np.einsum("laa->la", matrices).mean(axis=1))
                for matrices in (model.parameters_.cpts, model.parameters_.covariances)
            )
            table.add(place, name, *figures, len(model.trace_), duration(seconds))
    return table


def run():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        yield speed()
        yield errors()
        yield learning()
