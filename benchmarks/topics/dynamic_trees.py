"""Dynamic trees: the speed and memory of a sweep, the approximations' errors, and EM."""

import warnings
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from benchmarks.harness import Table, duration, megabytes, peak_memory, race, speedup
from pgm_ext import inference
from pgm_ext.inference import ExactInference, LoopyBeliefPropagation, MeanField, StructuredMeanField
from pgm_ext.learning import ExpectationMaximization
from pgm_ext.models import DynamicTree, GridMRF
from pgm_ext.models.dynamic_tree.training import Training
from pgm_ext.networks.evidence import Evidence
from tests.oracles.forests import NumpySweeps, standard_model

ENGINES = (MeanField, StructuredMeanField, LoopyBeliefPropagation)


def started(engine):
    return engine.solver.start(Evidence.parse(engine.network.domain))


def image_network(side, n_states=4):
    model = DynamicTree((side, side), n_states)
    return model.given(model.sample(1, seed=0)[0])


def numpy_sweeps(engine, network, run):
    """Return the reference's sweeps, after checking that one of them gives the same beliefs."""
    first = [rows.copy() for rows in run.states] if engine is MeanField else None
    reference = NumpySweeps(network.layers, first)
    sweeps = {
        MeanField: reference.mean_field(hard_leaves=True),
        StructuredMeanField: reference.structured(),
        LoopyBeliefPropagation: reference.propagation(),
    }[engine]
    next(sweeps), next(sweeps), run.sweep(1.0)
    beliefs = run.statistics().beliefs if engine is LoopyBeliefPropagation else run.states
    np.testing.assert_allclose(beliefs[-2], reference.states[-2], atol=1e-9)
    return sweeps


def speed():
    table = Table(
        "A sweep over a dynamic tree",
        "512x512 sampled leaves with 4 states and 4 candidates a node. The grid is a Potts "
        "`GridMRF` of that size under the same engine. NumPy runs the same updates a layer at a "
        "time, with the nodes innermost and `bincount` to scatter. The last column compares with "
        "162x162.",
        ["Engine", "Sweep", "Time / grid's", "NumPy", "Speed-up", "Time for 10x the pixels"],
    )
    large, small = image_network(512), image_network(162)
    grid = GridMRF(np.random.default_rng(0).normal(size=(512, 512, 4)), 1.0)
    for engine in ENGINES:
        runs = [started(engine(network, tol=0)) for network in (large, small, grid)]
        calls = [partial(next, numpy_sweeps(engine, large, runs[0]))]
        calls += [partial(run.sweep, 1.0) for run in runs]
        plain, ours, tenth, potts = (race(call, budget=1)[0] for call in calls)
        ratios = speedup(ours, potts), duration(plain), speedup(plain, ours), speedup(ours, tenth)
        table.add(engine.__name__, duration(ours), *ratios)
    return table


def infer_megapixel(name):
    getattr(inference, name)(image_network(1024, 8), max_iter=5, tol=0).infer()


def memory():
    table = Table(
        "Memory of a dynamic tree",
        "The whole process, to build the model, sample 1,024x1,024 leaves with 8 states, run five "
        "sweeps and return the posterior.",
        ["Engine", "Peak memory", "Time"],
    )
    for engine in ENGINES:
        n_bytes, seconds = peak_memory(infer_megapixel, engine.__name__)
        table.add(engine.__name__, megabytes(n_bytes), duration(seconds))
    return table


def hidden_marginals(posterior):
    return np.concatenate(posterior.node_marginals[:-1])


def errors(n_images=200):
    table = Table(
        "Errors on a small dynamic tree",
        "Layers of 1, 2, 4 and 8 nodes, with affinity 0 for the natural parent and -1 for its "
        f"neighbours and for none. Over {n_images} sampled images: the mean total variation from "
        "the hidden nodes' exact marginals, with its standard error, and in brackets the exact "
        "log-likelihood less the method's.",
        ["States, diagonal", *(engine.__name__ for engine in ENGINES)],
    )
    for n_states, diagonal in [(2, 0.9), (2, 0.99), (3, 0.9)]:
        model = DynamicTree.from_parameters(*standard_model(n_states, diagonal))
        networks = [model.given(image) for image in model.sample(n_images, seed=0)]
        truths = [ExactInference(network).infer() for network in networks]
        cells = []
        for engine in ENGINES:
            pairs = [(engine(truth.network, tol=1e-4).infer(), truth) for truth in truths]
            gap = np.mean([truth.log_partition - found.log_partition for found, truth in pairs])
            offsets = np.array([hidden_marginals(a) - hidden_marginals(b) for a, b in pairs])
            distances = abs(offsets).sum(axis=2).mean(axis=1) / 2
            error = distances.std() / n_images**0.5
            cells.append(f"{distances.mean():.3f} ± {error:.3f} ({gap:.2f})")
        table.add(f"{n_states}, {diagonal}", *cells)
    return table


def fit_as_if_large(truth, images):
    model = DynamicTree(truth.shape, truth.n_states)
    task = Training.on(model.parameters_, len(images), jitter=True)
    model.parameters_ = ExpectationMaximization().run(task, [images], seed=0).parameters
    return model


def learning():
    table = Table(
        "EM for a dynamic tree",
        "`DynamicTree(shape, n_states)` fitted to 500 images: the exact log-likelihood of 2,000 "
        "others, less the true model's, in nats an image. The first truth is the small tree above, "
        "whose nodes have more candidates than the fitted model's. At these sizes the default "
        "E-step is exact; the next column forces the sampled one that larger models get.",
        ["Truth", "Default", "Sampled", *(engine.__name__ for engine in ENGINES)],
    )
    truths = {
        "8 leaves, 2 states": standard_model(),
        "16 leaves, 3 states": standard_model(3, 0.8, (1, 2, 4, 8, 16)),
    }
    for name, parameters in truths.items():
        truth = DynamicTree.from_parameters(*parameters)
        train, test = truth.sample(500, seed=0), truth.sample(2000, seed=1)
        best, cells = truth.score(test, engine=ExactInference), []
        for engine in (None, *(partial(engine, max_iter=10) for engine in ENGINES)):
            estimator = ExpectationMaximization(engine=engine, show_progress=False)
            model = DynamicTree(truth.shape, truth.n_states).fit(train, estimator)
            cells.append(f"{model.score(test) - best:.3f}")
        cells.insert(1, f"{fit_as_if_large(truth, train).score(test) - best:.3f}")
        table.add(name, *cells)
    return table


def run():
    yield speed()
    yield memory()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        tables = errors(), learning()
    yield from tables
