"""Annealing on forests: its speed, and what it finds in CamVid's label images."""

import warnings
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from benchmarks.harness import Table, duration, race, timed
from benchmarks.topics.dynamic_trees_camvid import N_CLASSES, SHAPE, labels
from pgm_ext.inference import LoopyBeliefPropagation, MeanField, StructuredMeanField
from pgm_ext.inference.forest.fixed import gather_support
from pgm_ext.learning import ExpectationMaximization
from pgm_ext.models import DynamicTree
from pgm_ext.structure.search import search_forest

N_MOVES = 500_000


def log_joint(network, choices):
    """Score a forest from scratch, without the search's kernel."""
    pairs = zip(network.layers, choices, strict=True)
    prior = sum(np.take_along_axis(x.log_prior, own[None], axis=0).sum() for x, own in pairs)
    return prior + gather_support(network.layers, choices).log_likelihood


def choices_in(network, forest):
    parents = [np.full(layer.n_nodes, -1) for layer in network.layers]
    for above, node in forest.edges:
        below = forest.nodes[node]
        parents[below["layer"]][below["index"]] = forest.nodes[above]["index"]
    return [
        np.vstack([(layer.candidates == own) & layer.is_edge, own < 0]).argmax(axis=0)
        for layer, own in zip(network.layers, parents, strict=True)
    ]


def speed():
    table = Table(
        "Annealing on a dynamic tree",
        f"One call of `search_forest` with {N_MOVES:,} moves on an image drawn from the model, "
        "with the variational start and the networkx result included. No peer searches these "
        "forests; the last column scores one forest from scratch with this package's own kernels.",
        ["Image", "States", "Million moves a second", "Time per move", "Scoring from scratch"],
    )
    for shape, n_states in ((16, 16), 2), ((16,), 2), ((128, 128), 2), ((60, 80), 11):
        model = DynamicTree(shape, n_states)
        network = model.given(model.sample(1, seed=0)[0])
        search = partial(search_forest, network, max_evaluations=N_MOVES)
        result = search()
        rescore = partial(log_joint, network, choices_in(network, result.forest))
        assert np.isclose(rescore(), result.log_joint, rtol=1e-12)
        ours, scratch = race(search, rescore, budget=1)
        size, rate = "x".join(map(str, shape)), f"{N_MOVES / ours / 1e6:.1f}"
        table.add(size, n_states, rate, duration(ours / N_MOVES), duration(scratch))
    return table


def camvid():
    test = labels("test", 47)
    fitted = DynamicTree(SHAPE, N_CLASSES)
    fitted.fit(labels("train", 60), ExpectationMaximization(max_iter=5, show_progress=False))
    models = {"Default": DynamicTree(SHAPE, N_CLASSES), "Fitted": fitted}
    table = Table(
        "The best forest for CamVid's label images",
        f"The mean log joint in nats over {len(test)} test images at 80x60, with every method at "
        "its defaults. The fitted model had 5 EM iterations on 7 training images. The margin is "
        "the least by which the search beats that engine's `forest()` on any image.",
        ["Parameters", "Forest from", "Log joint", "Search's margin", "Time per image"],
    )
    for name, model in models.items():
        networks = [model.given(image) for image in test]
        results, times = zip(*(timed(partial(search_forest, n)) for n in networks), strict=True)
        ours = np.array([result.log_joint for result in results])
        table.add(name, "search_forest", f"{ours.mean():.1f}", "", duration(np.mean(times)))
        for engine in MeanField, StructuredMeanField, LoopyBeliefPropagation:
            posteriors, times = zip(*(timed(engine(n).infer) for n in networks), strict=True)
            choices = (posterior.forest_state().choices for posterior in posteriors)
            theirs = np.array(list(map(log_joint, networks, choices)))
            cells = f"{theirs.mean():.1f}", f"{(ours - theirs).min():.1f}", duration(np.mean(times))
            table.add(name, engine.__name__, *cells)
    return table


def run():
    yield speed()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        table = camvid()
    yield table
