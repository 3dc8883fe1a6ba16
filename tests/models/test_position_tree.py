import copy
import pickle
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from pgm_ext import ImpossibleEvidenceError, inference
from pgm_ext.errors import ApproximationWarning
from pgm_ext.inference import (
    AutoInference,
    ExactInference,
    LoopyBeliefPropagation,
    MeanField,
    StructuredMeanField,
)
from pgm_ext.learning import ExpectationMaximization
from pgm_ext.models import DynamicTree
from pgm_ext.models.dynamic_tree.position_training import Batch
from pgm_ext.models.dynamic_tree.positions import PositionEncodingDynamicTree as Tree
from tests.oracles.forests import random_model, standard_model
from tests.oracles.positions import by_forests, random_geometry

pytestmark = pytest.mark.kernel

ENGINES = [MeanField, StructuredMeanField, LoopyBeliefPropagation]
IMAGE = np.array([[0, 0, 0, 1, 1], [0, 0, 1, 1, 1], [0, 1, 1, 1, 1]])
GRID = np.moveaxis(np.indices(IMAGE.shape), 0, -1)
BRIEF = ExpectationMaximization(max_iter=4, tol=0)


def random_case(seed, n_axes=2, **options):
    rng = np.random.default_rng(seed)
    discrete, geometry = random_model(rng, **options), random_geometry(rng, 3, n_axes)
    model = Tree.from_parameters(*discrete, *geometry)
    [image], [positions] = model.sample(1, rng, return_positions=True)
    return model, (discrete, geometry), np.eye(2)[image], positions


def bound(model, images, **options):
    return model.score(images, engine=StructuredMeanField, **options)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.integers(1, 3), st.sampled_from([0, 0.3]), st.booleans())
def test_bounds_rise_and_stay_below_the_exact_value(seed, n_axes, zeros, holed):
    model, plain, evidence, positions = random_case(seed, n_axes, zeros=zeros)
    if holed:
        positions[0], evidence[1] = np.nan, [0.3, 0.9]
    exact = by_forests(*plain, evidence, positions).log_density
    for engine in (MeanField, StructuredMeanField):
        posterior = engine(model.given(evidence, positions), max_iter=27, tol=0).infer()
        assert posterior.kind == "lower_bound"
        assert -np.inf < posterior.log_partition <= exact + 1e-9
        assert np.diff(posterior.trace).min() > -1e-9


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("seed", range(4))
def test_a_fixed_forest_has_exact_means(engine, seed):
    model, plain, evidence, positions = random_case(seed, closed=1)
    posterior = engine(model.given(evidence, positions)).infer()
    exact = by_forests(*plain, evidence, positions)
    assert_allclose(np.vstack(posterior.positions), exact.means, atol=1e-9)


@pytest.mark.parametrize("engine", ENGINES[1:])
def test_one_hidden_node_is_exact_even_with_an_unplaced_leaf(engine):
    rng = np.random.default_rng(0)
    affinities = [np.array([[0, -np.inf], [0, -np.inf], [-np.inf, 0], [0, 0]])]
    plain = (
        (affinities, [np.full((2, 2), 0.5)], [np.array([0.3, 0.7])] * 2),
        random_geometry(rng, 2),
    )
    evidence, positions = rng.random((4, 2)), rng.normal(size=(4, 2))
    positions[3] = np.nan
    posterior = engine(
        Tree.from_parameters(*plain[0], *plain[1]).given(evidence, positions)
    ).infer()
    exact = by_forests(*plain, evidence, positions)
    assert_allclose(posterior.log_partition, exact.log_density, atol=1e-9)
    assert_allclose(np.vstack(posterior.positions), exact.means, atol=1e-9)
    assert_allclose(np.vstack(posterior.position_covariances), exact.covariances, atol=1e-9)


@pytest.mark.parametrize("engine", ENGINES)
def test_positions_decide_the_parents(engine):
    no = -np.inf
    model = Tree.from_parameters(
        [[[0, 0, no]] * 5], np.full((2, 2), 0.5), [0.5, 0.5], 0.01, [5], 25
    )
    solver = engine(model.given([0] * 5, [0, 10, 0.1, 10.1, 0.2]))
    posterior = solver.infer()
    first, second, *rest = posterior.segmentation()
    assert first != second
    assert rest == [first, second, first]
    assert_allclose(np.sort(posterior.positions[0].ravel()), [0.1, 10.05], atol=0.01)
    best = solver.map_query()
    assert best["z1_0"] == best["z1_2"] != best["z1_1"]
    assert solver.infer({"z1_0": 1}).parents[0][0].tolist() == [0, 1, 0]


def test_narrow_links_converge():
    model = Tree.from_parameters(*standard_model(), [0.04, 0.01, 0.0025], [0, 0], 25)
    images, positions = model.sample(500, 0, return_positions=True)
    network = Batch(images, positions).network(model.parameters_)
    posterior = StructuredMeanField(network).infer()
    assert posterior.converged
    assert np.diff(posterior.trace).min() > -1e-8


def test_every_other_engine_refuses():
    network = Tree((3,), 2).given([0, 1, 1])
    engines = [x for x in vars(inference).values() if hasattr(x, "_solvers")]
    others = set(engines) - {*ENGINES, AutoInference}
    assert {ExactInference, inference.Gibbs} <= others
    for engine in others:
        with pytest.raises(TypeError, match=r"with positions|runs on"):
            engine(network)
    with pytest.raises(TypeError, match="with positions"):
        network.to_markov_network()


def test_defaults_say_that_they_approximate():
    model = Tree(IMAGE.shape, 2)
    with pytest.warns(ApproximationWarning, match="positions"):
        posterior = AutoInference(model.given(IMAGE)).infer()
    assert posterior.positions[-2].shape == (2, 3, 2)
    assert_array_equal(posterior.positions[-1], GRID)
    assert not posterior.position_covariances[-1].any()
    with pytest.warns(ApproximationWarning, match="lower bound"):
        assert model.score([IMAGE]).kind == "lower_bound"
    with pytest.warns(ConvergenceWarning):
        assert not MeanField(model.given(IMAGE), max_iter=1).infer().converged


@pytest.mark.parametrize("engine", ENGINES)
def test_a_batch_scores_as_its_images_do(engine):
    model = Tree((6,), 2)
    images, positions = model.sample(3, 0, return_positions=True)
    each = [
        engine(model.given(*pair)).log_partition() for pair in zip(images, positions, strict=True)
    ]
    assert_allclose(
        model.score(images, positions=positions, engine=engine), np.mean(each), atol=1e-5
    )


def test_samples_follow_the_gaussians():
    link = np.array([[2, 1], [1, 1]])
    model = Tree.from_parameters([[[0, -np.inf]] * 2], np.eye(2), [0.5, 0.5], link, [5, -5], 3)
    _, positions = model.sample(20000, 0, return_positions=True)
    assert_allclose(positions.mean(axis=(0, 1)), [5, -5], atol=0.05)
    expected = np.kron(np.ones((2, 2)), 3 * np.eye(2)) + np.kron(np.eye(2), link)
    assert_allclose(np.cov(positions.reshape(-1, 4).T), expected, atol=0.15)
    images, forests, positions = model.sample(2, 0, return_forests=True, return_positions=True)
    assert_array_equal(forests[1].nodes["x1_1"]["position"], positions[1, 1])
    assert forests[1].nodes["x1_1"]["label"] == images[1, 1]


def test_em_recovers_the_covariances_and_tables():
    truth = Tree.from_parameters(*standard_model(), [0.16, 0.04, 0.01], [0, 0], 25)
    images, positions = truth.sample(400, 0, return_positions=True)
    learned = Tree((8,), 2, span=3).fit(images, positions=positions).parameters_
    ratios = np.einsum("laa->la", learned.covariances) / [[0.16], [0.04], [0.01]]
    assert_allclose(np.log(ratios), 0, atol=0.5)
    assert_allclose(np.einsum("laa->la", learned.cpts), 0.9, atol=0.08)


def test_em_on_the_grid_keeps_the_tables_and_the_choice_of_parents():
    images = DynamicTree.from_parameters(*standard_model()).sample(500, 0)
    model = Tree((8,), 2)
    before = model.parameters_
    after = model.fit(images).parameters_
    assert np.einsum("laa->la", after.cpts).min() > 0.7
    assert_array_equal(after.affinities, before.affinities)
    assert after.covariances.min() >= 1 / 12


@pytest.mark.parametrize("engine", [MeanField, StructuredMeanField])
def test_variational_em_is_monotone(engine):
    images, positions = Tree((3, 4), 2).sample(20, 0, return_positions=True)
    positions[::3, 0] = np.nan
    estimator = ExpectationMaximization(engine=partial(engine, max_iter=2), max_iter=20, tol=0)
    model = Tree((3, 4), 2).fit(images, estimator, positions=positions)
    assert model.kind_ == "lower_bound"
    assert np.diff(model.trace_).min() > -1e-8
    with pytest.raises(ValueError, match="Pass positions="):
        model.given(images[0])


def test_impossible_evidence():
    model = Tree.from_parameters([[[0, -np.inf]] * 2], np.eye(2), [0.5, 0.5])
    assert bound(model, [[0, 1]]) == -np.inf
    for engine in ENGINES:
        with pytest.raises(ImpossibleEvidenceError):
            engine(model.given([0, 1])).infer()


def test_k4_labels_come_back():
    model = Tree(IMAGE.shape, 2).fit([np.where(IMAGE, 40, 7)], BRIEF)
    assert set(model.sample(5, 0).ravel()) == {7, 40}
    assert set(model.sample(5, 0, return_positions=True)[0].ravel()) == {7, 40}
    posterior = StructuredMeanField(model.given(np.where(IMAGE, 40, 7))).infer()
    assert posterior.forest().nodes["x3_0_4"]["label"] == 40


def test_k11_no_hidden_state():
    images, positions = Tree((5,), 2).sample(6, 0, return_positions=True)
    kept = positions.copy()
    first, second = (Tree((5,), 2).fit(images, BRIEF, positions=positions) for _ in range(2))
    assert_array_equal(first.trace_, second.trace_)
    assert_array_equal(first.fit(images, BRIEF, positions=positions).trace_, second.trace_)
    for engine in ENGINES:
        solver = engine(first.given(images[0], positions[0]))
        assert solver.log_partition() == solver.log_partition()
        state = solver.expect().state
        assert solver.expect(start=state)[1] == solver.expect(start=state)[1]
    assert_array_equal(positions, kept)
    assert positions.flags.writeable


@pytest.mark.parametrize("engine", ENGINES)
def test_k12_unknown_positions_leave_the_plain_tree(engine):
    masked = np.ma.masked_all(GRID.shape)
    placed = engine(Tree(IMAGE.shape, 2).given(IMAGE, masked), tol=1e-9).infer()
    plain = engine(DynamicTree(IMAGE.shape, 2).given(IMAGE), tol=1e-9).infer()
    assert_allclose(placed.log_partition, plain.log_partition, atol=1e-7)
    assert_allclose(placed.beliefs, plain.beliefs, atol=1e-6)


def test_k12_nothing_observed_gives_zero_and_the_prior():
    model, plain, evidence, positions = random_case(1)
    positions[:] = np.nan
    posterior = StructuredMeanField(model.given([np.nan] * 3, positions)).infer()
    exact = by_forests(*plain, np.ones_like(evidence), positions)
    assert_allclose(posterior.log_partition, 0, atol=1e-12)
    assert_allclose(np.vstack(posterior.position_covariances), exact.covariances)


@pytest.mark.parametrize(("scale", "shift"), [(1, 1e9), (1e-6, 0), (1e40, 0)])
def test_k14_origin_and_units(scale, shift):
    images = [IMAGE, 1 - IMAGE, IMAGE[::-1]]
    plain = Tree(IMAGE.shape, 2).fit(images, BRIEF)
    moved = Tree(IMAGE.shape, 2).fit(images, BRIEF, positions=GRID * scale + shift)
    covariances = moved.parameters_.covariances / scale**2
    assert_allclose(covariances, plain.parameters_.covariances, atol=1e-5)
    assert_allclose(bound(moved, images) + GRID.size * np.log(scale), bound(plain, images))


@pytest.mark.parametrize("shape", [(1,), (1, 1), (1, 6), (2,)])
def test_degenerate_layouts_stay_finite(shape):
    images = np.zeros((3, *shape))
    for positions in (None, np.full((*shape, 2), 7.0)):
        model = Tree(shape, 2).fit(images, BRIEF, positions=positions)
        assert np.isfinite(bound(model, images))


def test_k16_layouts():
    model = Tree(IMAGE.shape, 2)
    expected = bound(model, [IMAGE])
    locked = np.broadcast_to(GRID, (1, *GRID.shape))
    for positions in (
        GRID.astype("f4"),
        np.asfortranarray(GRID),
        locked,
        GRID.repeat(2, 1)[:, ::2],
    ):
        assert bound(model, [IMAGE], positions=positions) == expected
    assert_allclose(bound(Tree(IMAGE.T.shape, 2), [IMAGE.T]), expected)
    with pytest.raises(ValueError, match=r"\(3, 5, 2\), not \(5, 3, 2\)"):
        model.given(IMAGE, GRID.swapaxes(0, 1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariances": -1}, "covariances must be positive definite"),
        ({"covariances": np.nan}, "covariances must be finite"),
        ({"covariances": [1, 1]}, r"covariances must have shape \(3,\)"),
        ({"covariances": np.eye(2)}, "Give positions"),
        ({"root_covariances": [[1, 2], [0, 1]], "positions": np.ones((8, 2))}, "symmetric"),
        ({"root_means": [[0]]}, r"root_means must have shape \(4, 1\)"),
        ({"positions": [np.inf] * 8}, "positions must be finite"),
        ({"positions": [np.nan] * 8}, "all missing"),
        ({"positions": [[0, np.nan]] * 8}, "all of a leaf's axes"),
    ],
)
def test_k18_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        Tree.from_parameters(*standard_model(), **options)


def test_k18_a_failed_fit_changes_nothing():
    model = Tree(IMAGE.shape, 2)
    before = model.parameters_
    with pytest.raises(ValueError, match="positions must have shape"):
        model.fit([IMAGE] * 3, positions=[GRID] * 2)
    with pytest.raises(ValueError, match="images is empty"):
        model.fit(np.zeros((0, 3, 5)))
    with pytest.raises(TypeError, match="with positions"):
        model.fit([IMAGE], ExpectationMaximization(engine=ExactInference))
    assert model.parameters_ is before


@pytest.mark.parametrize(
    "clone", [Tree.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_k20_copies(clone):
    for model in (Tree(IMAGE.shape, 2), Tree(IMAGE.shape, 2).fit([IMAGE], BRIEF)):
        twin = clone(model)
        assert type(twin) is Tree
        assert bound(twin, [IMAGE]) == bound(model, [IMAGE])
        assert MeanField(clone(model.given(IMAGE))).infer().positions[0].shape == (1, 1, 2)


def test_momentum_reaches_the_same_answer_in_fewer_sweeps(monkeypatch):
    model = Tree((22, 22), 3)
    network = model.given(model.sample(2, seed=1)[0])
    quick = LoopyBeliefPropagation(network).infer()
    monkeypatch.setattr("pgm_ext.inference.forest.positions._MOMENTUM", 0.0)
    plain = LoopyBeliefPropagation(network).infer()
    assert quick.n_iter < 0.7 * plain.n_iter
    np.testing.assert_allclose(quick.positions[-2], plain.positions[-2], atol=1e-3)
