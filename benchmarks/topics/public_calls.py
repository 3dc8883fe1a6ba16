"""Each public call on a tiny input, a usual one, and one ten times larger."""

import ctypes
import gc
import itertools
import math
import tempfile
import warnings
from functools import partial
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
from pgmpy import config
from pgmpy.factors.discrete import TabularCPD
from pgmpy.inference import BeliefPropagation, VariableElimination
from pgmpy.models import DiscreteBayesianNetwork, FactorGraph

import pgm_ext
from benchmarks.harness import Table, duration, megabytes, race, speedup, timed
from pgm_ext import cluster, inference, learning, models, readwrite, structure
from pgm_ext.factors import CardinalityFactor, ParityFactor

SCALES = (0.02, 1, 10)
QUICK = 0.3  # seconds; a call that takes less is repeated, up to five times
TEN_STEPS = learning.ExpectationMaximization(max_iter=10, tol=0)
ENGINES = [
    *(inference.AutoInference, inference.ExactInference, inference.LoopyBeliefPropagation),
    *(inference.MeanField, inference.StructuredMeanField, inference.Gibbs),
    *(inference.TreeReweightedBeliefPropagation, inference.GeneralizedBeliefPropagation),
    inference.CCCP,
]


def resident(field):
    return 1024 * int(Path("/proc/self/status").read_text().split(field)[1].split()[0])


def measure(call):
    """Return a call's CPU seconds, and the most that it adds to the resident memory."""
    ctypes.CDLL(None).malloc_trim(0)  # or the call would reuse pages that already count
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = resident("VmRSS:")
    _, seconds = timed(call)
    added = max(resident("VmHWM:") - before, 0)
    repeats = [timed(call)[1] for _ in range(min(int(QUICK / (seconds + 1e-6)), 5))]
    return min([seconds, *repeats]), added


def saving(model):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.npz"
        yield "save", partial(pgm_ext.save, model, path)
        yield "load", partial(pgm_ext.load, path)


def bits(n_rows, n_columns):
    """Return columns each of which is a noisy copy of the one before."""
    flips = np.random.default_rng(1).random((n_rows, n_columns)) < 0.2
    return pd.DataFrame(flips.cumsum(axis=1) % 2).add_prefix("x")


def side_of(n_pixels):
    return round(math.sqrt(n_pixels))


def ladder(n_nodes):
    """Return a Bayesian network in which each node's parents are the two before it."""
    rng, names = np.random.default_rng(1), [f"x{i}" for i in range(n_nodes)]
    model = DiscreteBayesianNetwork(
        [*itertools.pairwise(names), *zip(names, names[2:], strict=False)]
    )
    for i, name in enumerate(names):
        parents = names[max(i - 2, 0) : i]
        table = rng.dirichlet([4, 4, 4], 3 ** len(parents)).T
        model.cpds.append(TabularCPD(name, 3, table, parents, [3] * len(parents)))
    return model


def engine_calls(engine_class, n_nodes):
    model, evidence = ladder(n_nodes), {f"x{n_nodes - 1}": 0}
    yield "construct", partial(engine_class, model)
    engine = engine_class(model)
    yield "query", partial(engine.query, ["x1"], evidence)
    yield "map_query", partial(engine.map_query, evidence=evidence)
    if engine_class is inference.AutoInference:
        yield "query, do=", partial(engine.query, ["x1"], evidence, do={"x2": 0})
        yield "marginal MAP", partial(engine.map_query, list(model)[:-1:2], evidence)
        yield "explain", partial(engine.explain, evidence)
        yield "explanations(10)", partial(engine.explanations, 10, evidence)
        yield "sample 1,000", partial(engine.sample, 1000, evidence)


def holed(frame):
    return frame.mask(np.random.default_rng(1).random(frame.shape) < 0.2)


def whole_table(n_rows):
    model = ladder(20)
    engine = inference.ExactInference(model)
    frame = holed(engine.sample(n_rows))
    for call in (engine.score_samples, engine.predict, engine.predict_proba):
        yield call.__name__, partial(call, frame)
    fresh = DiscreteBayesianNetwork(model.edges)
    yield "DiscreteEM", partial(fresh.fit, frame, estimator=learning.DiscreteEM())
    yield "learn_network", partial(structure.learn_network, frame)
    yield "chow_liu", partial(structure.chow_liu, bits(n_rows, 20))


def classifier(n_rows):
    frame, model = bits(n_rows, 20), models.BayesianNetworkClassifier()
    classes, features = frame.pop("x9"), holed(frame)
    yield "fit", partial(model.fit, features, classes)
    yield "predict", partial(model.predict, features)
    yield from saving(model)


def dynamic_network(n_steps):
    edges = [(("a", 0), ("a", 1)), (("b", 0), ("b", 1)), (("a", 0), ("b", 1)), (("b", 0), ("y", 0))]
    flips = np.random.default_rng(1).random((n_steps, 3)) < [0.05, 0.1, 0.2]
    frame = holed(pd.DataFrame(flips.cumsum(axis=0) % 2, columns=["a", "b", "y"]))
    model = models.DynamicNetwork(edges)
    yield "fit, 10 steps", partial(model.fit, frame, estimator=TEN_STEPS)
    for call in (model.smooth, model.filter, model.decode, model.score):
        yield call.__name__, partial(call, frame)
    yield "forecast", partial(model.forecast, frame, n_steps)
    yield "sample", partial(model.sample, n_steps)
    yield from saving(model)


def constraint(n_bits):
    weights = np.random.default_rng(1).uniform(1, 2, (n_bits, 2))
    for factor in (ParityFactor(range(n_bits)), CardinalityFactor.exactly(range(n_bits), 3)):
        model = FactorGraph([(bit, factor) for bit in range(n_bits)])
        model.add_factors(factor)
        engine, name = inference.AutoInference(model), type(factor).__name__
        yield f"{name}, infer", partial(engine.infer, virtual_evidence=weights)
        yield f"{name}, explain", partial(engine.explain, virtual_evidence=weights)


def uai_file(n_nodes):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.uai"
        yield "write_uai", partial(readwrite.write_uai, ladder(n_nodes), path)
        yield "read_uai", partial(readwrite.read_uai, path)


def factorial_hmm(n_steps):
    rng = np.random.default_rng(1)
    tables = [0.85 * np.eye(3) + 0.05] * 3
    build = partial(models.FactorialHMM.from_parameters, [[1 / 3] * 3] * 3, tables)
    build = partial(build, list(rng.normal(size=(3, 3, 2))), 0.3 * np.eye(2))
    yield "construct", build
    model = build()
    y = model.sample(n_steps, seed=1).observations
    yield "sample", partial(model.sample, n_steps)
    yield "fit, 10 steps", partial(build().fit, y, TEN_STEPS, warm_start=True)
    yield "score", partial(model.score, y)
    for call in (model.decode, model.smooth, model.filter):
        yield call.__name__, partial(call, y)
    yield "forecast", partial(model.forecast, y, n_steps)
    for engine in (inference.ExactInference, inference.StructuredMeanField, inference.BeamSearch):
        yield f"query, {engine.__name__}", partial(engine(model.given(y)).query, [("chain_0", 1)])
    yield from saving(model)


def grid(n_pixels):
    side = side_of(n_pixels)
    build = partial(models.GridMRF, np.random.default_rng(1).normal(size=(side, side, 3)), 0.5)
    yield "construct", build
    engine = inference.LoopyBeliefPropagation(build())
    yield "query", partial(engine.query, [(1, 1)])
    yield "explain", inference.AutoInference(build()).explain
    yield from saving(build())


def tree(model_class, n_pixels):
    build = partial(model_class, shape=(side_of(n_pixels),) * 2, n_states=3)
    yield "construct", build
    model = build()
    images = model.sample(4, seed=1)
    yield "sample 4", partial(model.sample, 4)
    yield "fit 4, 10 steps", partial(model.fit, images, TEN_STEPS)
    yield "score 4", partial(model.score, images)
    yield "impute 4", partial(model.impute, np.ma.masked_where(images == 0, images))
    engine = inference.LoopyBeliefPropagation(model.given(images[0]))
    yield "infer", engine.infer
    yield "decode", engine.decode
    yield from saving(model)


def crf(n_pixels):
    rng, side = np.random.default_rng(1), side_of(n_pixels)
    labels = 3 * np.arange(side) // side * np.ones((side, 1), dtype=int)
    image = labels + rng.normal(0, 0.3, labels.shape)
    guesses = 0.7 * np.eye(3)[image.round().clip(0, 2).astype(int)] + 0.1
    model, estimator = models.DeformableCRF(), learning.MarginalLoss(n_epochs=10)
    yield "predict, unfitted", partial(model.predict, image, guesses)
    yield "fit, 10 steps", partial(model.fit, image, labels, guesses, estimator=estimator)
    yield "predict", partial(model.predict, image, guesses)
    yield from saving(model)


def random_field(n_rows):
    frame, lattice = bits(n_rows, 36), nx.grid_2d_graph(6, 6)
    edges = list(nx.relabel_nodes(lattice, dict(zip(lattice, frame, strict=True))).edges)
    yield "construct", partial(models.MarkovRandomField, edges)
    model = models.MarkovRandomField(edges)
    yield "fit, PseudoLikelihood", partial(model.fit, frame, learning.PseudoLikelihood())
    yield "fit", partial(model.fit, frame)
    yield "score", partial(model.score, frame)
    yield "predict", partial(model.predict, frame.drop(columns="x7"))
    yield "sample", partial(model.sample, n_rows)
    yield from saving(model)


def rbm(n_rows):
    rows, model = bits(n_rows, 40).to_numpy(), models.RestrictedBoltzmannMachine(10)
    yield "fit, 5 epochs", partial(model.fit, rows, learning.ContrastiveDivergence(n_epochs=5))
    yield "transform", partial(model.transform, rows)
    yield "score", partial(model.score, rows)
    yield "sample", partial(model.sample, n_rows)
    yield from saving(model)


def mixture_of_trees(n_rows):
    frame, model = bits(n_rows, 20), models.MixtureOfTrees(3)
    yield "fit", partial(model.fit, frame)
    yield "score", partial(model.score, frame)
    yield "predict", partial(model.predict, frame)
    yield "query", partial(model.query, ["x1"], {"x5": 0})
    yield "sample", partial(model.sample, n_rows)
    yield from saving(model)


def structure_learner(model_class, n_rows):
    model = model_class()
    yield "fit", partial(model.fit, bits(n_rows, 10))
    yield from saving(model)


def clustering(build, n_points):
    rng, model = np.random.default_rng(1), build()
    points = rng.normal(size=(n_points, 3)) + 6 * np.eye(3)[rng.integers(3, size=n_points)]
    yield "fit", partial(model.fit, points)
    yield "predict", partial(model.predict, points)
    yield from saving(model)


# The name, what the size counts, its usual value, and the calls at a size.
MODELS = [
    ("Bayesian network", "rows", 5000, whole_table),
    ("BayesianNetworkClassifier", "rows", 5000, classifier),
    ("Constraints", "bits", 300, constraint),
    ("UAI files", "nodes", 300, uai_file),
    ("DynamicNetwork", "steps", 3000, dynamic_network),
    ("FactorialHMM", "steps", 3000, factorial_hmm),
    ("GridMRF", "pixels", 4000, grid),
    ("DynamicTree", "pixels", 1000, partial(tree, models.DynamicTree)),
    (
        "PositionEncodingDynamicTree",
        "pixels",
        500,
        partial(tree, models.PositionEncodingDynamicTree),
    ),
    ("DeformableCRF", "pixels", 3000, crf),
    ("MarkovRandomField", "rows", 2000, random_field),
    ("RestrictedBoltzmannMachine", "rows", 2000, rbm),
    ("MixtureOfTrees", "rows", 2000, mixture_of_trees),
    ("BayesianTree", "rows", 2000, partial(structure_learner, structure.BayesianTree)),
    ("OrderMCMC", "rows", 2000, partial(structure_learner, structure.OrderMCMC)),
    ("LBG", "points", 2000, partial(clustering, partial(cluster.LBG, 8))),
    ("GaussianMixture", "points", 2000, partial(clustering, partial(cluster.GaussianMixture, 3))),
    ("GaussianMeanShift", "points", 2000, partial(clustering, cluster.GaussianMeanShift)),
    ("TreeClustering", "points", 2000, partial(clustering, cluster.TreeClustering)),
]


def sweep(title, method, subjects):
    columns = ["Class", "Usual size", "Call", "Tiny", "Usual", "Ten times", "Growth", "Its memory"]
    table = Table(title, method, columns)
    for name, unit, usual, calls in subjects:
        tiny, middle, large = (
            {label: measure(call) for label, call in calls(max(round(scale * usual), 5))}
            for scale in SCALES
        )
        for label, (seconds, memory) in large.items():
            times = map(duration, (tiny[label][0], middle[label][0], seconds))
            growth = speedup(seconds, middle[label][0])
            table.add(name, f"{usual:,} {unit}", label, *times, growth, megabytes(memory))
    return table


def ask(engine_class, model, method):
    arguments = {"evidence": {"x4": 0}, "show_progress": False}
    return getattr(engine_class(model), method)(
        ["x0", "x1"][: 1 + (method != "query")], **arguments
    )


def beside_pgmpy():
    table = Table(
        "Tiny models beside pgmpy",
        "Construction and one call on a network of five nodes. pgmpy's time is that of the quicker "
        "of `VariableElimination` and `BeliefPropagation`. The exact engines' answers are checked.",
        ["Engine", "Call", "Ours", "pgmpy", "Speed-up"],
    )
    model = ladder(5)
    for method in ("query", "map_query"):
        peers = [partial(ask, e, model, method) for e in (VariableElimination, BeliefPropagation)]
        theirs = min(race(*peers))
        for engine_class in ENGINES:
            call = partial(ask, engine_class, model, method)
            if engine_class in (inference.AutoInference, inference.ExactInference):
                assert call() == peers[0]()
            [ours] = race(call, budget=0.2)
            table.add(
                engine_class.__name__, method, *map(duration, (ours, theirs)), speedup(theirs, ours)
            )
    return table


def wide_grids():
    table = Table(
        "Exact marginals of a binary grid",
        "`AutoInference` with its defaults. Memory is the most that the call adds to the process.",
        ["Grid", "Time", "Memory"],
    )
    for side in (18, 20, 22):
        model = models.GridMRF(np.random.default_rng(1).normal(size=(side, side, 2)), 0.5)
        seconds, memory = measure(inference.AutoInference(model).infer)
        table.add(f"{side}×{side}", duration(seconds), megabytes(memory))
    return table


def run():
    config.set_show_progress(False)
    gc.freeze()  # or a call may be charged for a collection that visits every imported module
    method = (
        "CPU time with default options. Tiny is a fiftieth of the usual size. Growth is the last "
        "time over the usual one; memory is the most that the largest call adds to the process."
    )
    engines = [(e.__name__, "nodes", 50, partial(engine_calls, e)) for e in ENGINES]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield beside_pgmpy()
        yield sweep(
            "Engines on a Bayesian network", f"Each node has two parents. {method}", engines
        )
        yield wide_grids()
        yield sweep("Models", method, MODELS)
