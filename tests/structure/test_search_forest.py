import pickle
from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pgm_ext import ImpossibleEvidenceError, TooLargeError
from pgm_ext.inference import LoopyBeliefPropagation, StructuredMeanField
from pgm_ext.models import DynamicTree
from pgm_ext.networks.forest import LayeredForest
from pgm_ext.structure.search import search_forest
from pgm_ext.structure.search.forest_space import FlatForest, ForestDrawing, QMIForestSpace
from pgm_ext.structure.search.space import PointDistance
from tests.oracles.forests import random_model, standard_model
from tests.oracles.search import best_log_joint, log_joint, parents_in

pytestmark = pytest.mark.kernel

VARIANTS = [
    {},
    {"start": "prior", "proposal": "uniform"},
    {"method": "steepest"},
    {"method": "kernel_ascent"},
    {"method": "kernel_annealing"},
    {"proposal": "qmi"},
    {"screening": True},
]


def problem(seed, sizes=(1, 2, 3), n_images=1, n_states=2, zeros=0.0):
    """A model, and evidence with a soft leaf and a missing one that some forest explains."""
    rng = np.random.default_rng(seed)
    model = random_model(rng, sizes, n_states, zeros=zeros)
    tree = DynamicTree.from_parameters(*model)
    images = np.eye(n_states)[tree.sample(n_images, rng)]
    images[:, 0] += rng.random((n_images, n_states))
    images[0, -1] = 1
    return model, images, [tree.given(image) for image in images]


@pytest.mark.parametrize("options", VARIANTS, ids=str)
@pytest.mark.parametrize(
    "kind", [{"sizes": (1, 2, 4)}, {"n_images": 5}, {"zeros": 0.4, "n_states": 3}], ids=str
)
def test_every_method_finds_the_enumerated_optimum(options, kind):
    for seed in range(2):
        model, images, networks = problem(seed, **kind)
        result = search_forest(networks, **options)
        assert result.log_joint == pytest.approx(best_log_joint(model, images), abs=1e-10)
        found = log_joint(model, images, parents_in(model, result.forest))
        assert result.log_joint == pytest.approx(found, abs=1e-10)
        assert result.trace[-1] == result.log_joint
        assert (result.trace[1:] >= result.trace[:-1]).all()
        assert result.evaluations.shape == result.trace.shape
        assert result.visited.scores[result.visited.path[-1]] == result.log_joint


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from([0.0, 0.4]), st.integers(2, 4), st.integers(1, 3))
def test_scores_are_true_after_many_moves(seed, zeros, n_states, n_images):
    model, images, networks = problem(seed, (2, 3, 4, 6), n_images, n_states, zeros)
    flat = FlatForest.of(networks, uniform=True)
    walker = flat.walker(flat.draw_prior(np.random.default_rng(seed)))
    walker.anneal(5000, 2.0, seed)
    for choices, score in (walker.present(), walker.score()), (walker.best(), walker.best_score):
        forest = parents_in(model, ForestDrawing(networks[0])(flat.point(choices)))
        assert score + flat.offset == pytest.approx(log_joint(model, images, forest), abs=1e-10)


def test_a_state_that_trails_by_thousands_of_nats_can_still_win():
    sticky = np.array([[1, 1e-9], [1e-9, 1]]) / (1 + 1e-9)
    affinities = [np.tile([0, -np.inf], (300, 1))]
    model = DynamicTree.from_parameters(affinities, sticky, [0.5, 0.5])
    for leaves in [0] * 100 + [1] * 200, [1] * 200 + [0] * 100:
        result = search_forest(model.given(leaves))
        assert result.log_joint == pytest.approx(np.log(0.5) + 100 * np.log(1e-9))
        assert (result.n_evaluations, result.forest.nodes["x0_0"]["label"]) == (1, 1)


def test_the_default_beats_the_variational_forests_on_an_image():
    rows, columns = np.indices((20, 24))
    image = (np.hypot(rows - 9, columns - 10) < 7) + 2 * (columns > rows + 12)
    image[np.random.default_rng(0).random(image.shape) < 0.1] = 1
    network = DynamicTree(image.shape, 4).given(image)
    result = search_forest(network)
    assert nx.is_branching(result.forest)
    assert [result.forest.nodes[f"x5_9_{c}"]["label"] for c in range(24)] == image[9].tolist()
    for engine in StructuredMeanField, LoopyBeliefPropagation:
        posterior = engine(network, max_iter=100, tol=0).infer()
        theirs = search_forest(network, start=posterior, max_evaluations=1)
        assert set(theirs.forest.edges) == set(posterior.forest().edges)
        assert result.log_joint > theirs.log_joint + 1


@pytest.fixture(scope="module")
def network():
    return DynamicTree.from_parameters(*standard_model()).given([0, 0, 0, 1, 1, 0, 1, 1])


@pytest.mark.parametrize("options", [*VARIANTS, {"method": "kernel_ascent", "metric": "edit"}])
def test_results_repeat_within_the_budget(network, options):
    before = pickle.dumps((network.layers[-1].log_evidence, np.random.get_state()))  # noqa: NPY002
    options = options | {"max_evaluations": 101, "n_restarts": 3}
    one, two = (search_forest(network, n_jobs=n_jobs, **options) for n_jobs in (1, 2))
    two = pickle.loads(pickle.dumps(two))
    assert one.n_evaluations == 101
    assert one.trace.tolist() == two.trace.tolist()
    assert list(one.visited[5].edges) == list(two.visited[5].edges)
    assert before == pickle.dumps((network.layers[-1].log_evidence, np.random.get_state()))  # noqa: NPY002


@pytest.mark.parametrize("method", ["annealing", "steepest", "kernel_annealing"])
@pytest.mark.parametrize("seconds", [1e-9, 0.05])
def test_a_budget_in_seconds_ends_with_a_true_score(network, method, seconds):
    result = search_forest(network, method, max_seconds=seconds)
    model, images = standard_model(), [np.eye(2)[[0, 0, 0, 1, 1, 0, 1, 1]]]
    assert result.score == pytest.approx(log_joint(model, images, parents_in(model, result.forest)))


def test_priors_that_differ_are_averaged(network):
    *upper, leaves = network.layers
    shifted = LayeredForest([*upper, replace(leaves, log_prior=leaves.log_prior - 1)])
    same = search_forest([network, network]).log_joint
    assert search_forest([network, shifted]).log_joint == pytest.approx(same - 8 / 2)


def test_qmi_proposes_the_parent_whose_leaves_agree():
    model = DynamicTree.from_parameters([np.zeros((3, 2)), np.zeros((4, 4))], np.eye(2), [0.5, 0.5])
    images = [[a, a, b, a] for a in (0, 1) for b in (0, 1)]
    networks = [model.given(image) for image in images]
    flat = FlatForest.of(networks, uniform=False)
    space = QMIForestSpace(flat, PointDistance(ForestDrawing(networks[0]), "parents"), None)
    point, rng = flat.point(np.array([0, 0, 0, 0, 0, 0, 1, 2])), np.random.default_rng(0)
    picks = np.bincount([space.propose(point, rng).parents[-1] for _ in range(4000)])
    assert picks[[0, 1, 3]] / picks[[0, 1, 3]].sum() == pytest.approx(
        [0.654, 0.013, 0.333], abs=0.06
    )


@pytest.mark.parametrize("start", ["variational", "prior"])
def test_impossible_evidence_is_an_error(start):
    model = DynamicTree.from_parameters([np.tile([0, -np.inf], (2, 1))], np.eye(2), [0.5, 0.5])
    with pytest.raises(ImpossibleEvidenceError):
        search_forest(model.given([0, 1]), start=start)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "tabu"},
        {"proposal": "best"},
        {"start": "quadtree"},
        {"metric": "cosine"},
        {"max_evaluations": 0},
        {"max_seconds": -1},
        {"n_restarts": 1.5},
        {"temperature": np.nan},
        {"bandwidth": 0},
        {"screening": True, "method": "steepest"},
    ],
)
def test_bad_options_are_named(network, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        search_forest(network, **options)


def test_bad_networks_are_refused(network):
    with pytest.raises(TypeError, match="DynamicTree"):
        search_forest(DynamicTree(4))
    with pytest.raises(ValueError, match="empty"):
        search_forest([])
    with pytest.raises(ValueError, match="Network 1"):
        search_forest([network, DynamicTree(4).given([0] * 4)])
    with pytest.raises(TooLargeError, match="record"):
        search_forest(DynamicTree(64).given([0] * 64), "steepest", max_evaluations=10**9)
