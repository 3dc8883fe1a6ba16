"""Both dynamic trees with Gaussian pixels, states per layer and a table for each node."""

import itertools
import pickle
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pgmpy.inference import VariableElimination
from scipy.special import logsumexp, softmax
from sklearn.base import clone
from sklearn.datasets import load_digits

import pgm_ext
from pgm_ext.errors import TooLargeError
from pgm_ext.inference import (
    AutoInference,
    ExactInference,
    Gibbs,
    LoopyBeliefPropagation,
    MeanField,
    StructuredMeanField,
)
from pgm_ext.learning import ExpectationMaximization
from pgm_ext.models import DynamicTree, PositionEncodingDynamicTree
from pgm_ext.models.dynamic_tree.leaves import training_batches
from pgm_ext.models.dynamic_tree.outputs import GaussianOutput
from tests.oracles.positions import given_forest, random_geometry
from tests.oracles.untied_forests import (
    by_states,
    conditional_moments,
    densities,
    random_gaussians,
    random_model,
)

pytestmark = pytest.mark.filterwarnings("ignore::pgm_ext.errors.ApproximationWarning")

SWEEPING = [LoopyBeliefPropagation, StructuredMeanField, MeanField]
QUADTREE = {"span": 1, "roots": False}
both_trees = pytest.mark.parametrize("cls", [DynamicTree, PositionEncodingDynamicTree])
quickly = settings(max_examples=20, deadline=None, derandomize=True)
seeds = st.integers(0, 2**32)


def steps(n, **options):
    return ExpectationMaximization(max_iter=n, tol=0, **options)


def gaussian_case(seed, fixed=False):
    """Return a random model, its parts, and an image with holes in some channels."""
    rng = np.random.default_rng(seed)
    sizes, n_states = (rng.integers(1, 3), 2, 3), rng.integers(1, 4, 3)
    parts = random_model(rng, sizes, n_states, fixed)
    output = random_gaussians(rng, n_states[-1], rng.integers(1, 4))
    model = DynamicTree.from_parameters(
        *parts, output_means=output[0], output_covariances=output[1]
    )
    [image] = model.sample(1, rng)
    return model, parts, output, np.where(rng.random(image.shape) < 0.35, np.nan, image)


def blobs(n_images=30, shape=(5, 6), channels=(2,)):
    rng = np.random.default_rng(0)
    bright = np.arange(shape[1]) > rng.integers(0, shape[1], (n_images, 1, 1))
    noise = 0.2 * rng.normal(size=(n_images, *shape, *channels))
    return bright.reshape(*bright.shape, *(1,) * len(channels)) + noise


@quickly
@given(seeds, st.sampled_from([ExactInference, AutoInference, LoopyBeliefPropagation]))
def test_exact_posteriors_match_enumeration(seed, engine):
    model, parts, output, image = gaussian_case(seed, fixed=engine is LoopyBeliefPropagation)
    exact = by_states(parts, densities(*output, image))
    posterior = engine(model.given(image)).infer()
    assert_allclose(posterior.log_partition, np.log(exact.likelihood), atol=1e-9)
    assert_allclose(model.score([image]), np.log(exact.likelihood), atol=1e-9)
    assert_allclose(model.score_samples([image] * 2), np.log(exact.likelihood), atol=1e-9)
    for ours, theirs in zip(posterior.node_marginals, exact.nodes, strict=True):
        assert_allclose(ours, theirs, atol=1e-9)
    for ours, theirs in zip(posterior.parent_matrices(), exact.parents, strict=True):
        assert_allclose(ours.toarray(), theirs, atol=1e-9)


@quickly
@given(seeds, st.sampled_from([ExactInference, LoopyBeliefPropagation, StructuredMeanField]))
def test_each_nodes_counts_match_enumeration(seed, engine):
    model, parts, output, image = gaussian_case(seed, fixed=engine is not ExactInference)
    exact = by_states(parts, densities(*output, image))
    counts = engine(model.given(image)).expect().statistics.counts
    for ours, theirs in zip(counts[1:], exact.counts, strict=True):
        assert_allclose(np.moveaxis(ours, -1, 0), theirs, atol=1e-8)


@quickly
@given(seeds, st.sampled_from([StructuredMeanField, MeanField]))
def test_a_bound_rises_and_stays_below_the_likelihood(seed, engine):
    model, parts, output, image = gaussian_case(seed)
    posterior = engine(model.given(image)).infer()
    likelihood = by_states(parts, densities(*output, image)).likelihood
    assert posterior.log_partition <= np.log(likelihood) + 1e-9
    assert np.diff(posterior.trace).min(initial=0) > -1e-9


@quickly
@given(seeds, st.sampled_from([ExactInference, LoopyBeliefPropagation]))
def test_the_best_explanation_matches_enumeration(seed, engine):
    model, parts, output, image = gaussian_case(seed, fixed=engine is not ExactInference)
    network = model.given(image)
    weight = ExactInference(network).log_partition(engine(network).map_query())
    assert_allclose(weight, np.log(by_states(parts, densities(*output, image)).best), atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_gibbs_marginals_and_counts_approach_enumeration(seed):
    model, parts, output, image = gaussian_case(seed)
    exact = by_states(parts, densities(*output, image))
    engine = Gibbs(model.given(image), n_samples=600, seed=0)
    for ours, theirs in zip(engine.infer().node_marginals, exact.nodes, strict=True):
        assert_allclose(ours, theirs, atol=0.06)
    for ours, theirs in zip(engine.expect().statistics.counts[1:], exact.counts, strict=True):
        assert_allclose(np.moveaxis(ours, -1, 0), theirs, atol=0.06)


def test_pgmpy_finds_the_same_posterior_in_the_exported_network():
    parts = random_model(np.random.default_rng(0), (2, 2, 3), (2, 4, 3))
    network = DynamicTree.from_parameters(*parts).to_bayesian_network()
    answer = VariableElimination(network).query(["x1_1"], {"x2_0": 2, "x2_1": 0, "x2_2": 1})
    assert_allclose(answer.values, by_states(parts, np.eye(3)[[2, 0, 1]]).nodes[1][1])


@pytest.mark.parametrize("engine", SWEEPING)
def test_a_copy_of_one_table_for_each_node_changes_nothing(engine):
    """A layer of 195 nodes in a batch of three ends in the middle of the kernels' blocks."""
    tied = DynamicTree((13, 15), [2, 3, 4, 2, 3])
    untied = DynamicTree((13, 15), [2, 3, 4, 2, 3], tied=False)
    untied.parameters_ = replace(untied.parameters_, affinities=tied.parameters_.affinities)
    images = np.random.default_rng(0).dirichlet([0.3] * 3, (3, 13, 15))
    assert_allclose(*(x.score_samples(images, engine=engine) for x in (tied, untied)))
    assert_allclose(*(x.predict_proba(images, engine=engine) for x in (tied, untied)), atol=1e-6)


def test_each_image_of_a_batch_meets_its_own_nodes_tables():
    rng = np.random.default_rng(0)
    parts = random_model(rng, (1, 2, 5), (2, 3, 2), fixed=True)
    images = rng.random((70, 5, 2))
    wanted = [np.log(by_states(parts, image).likelihood) for image in images]
    model = DynamicTree.from_parameters(*parts)
    for engine in (LoopyBeliefPropagation, StructuredMeanField):
        assert_allclose(model.score_samples(images, engine=engine), wanted)


@quickly
@given(seeds)
def test_impute_gives_the_posterior_mean_of_each_missing_channel(seed):
    model, parts, output, image = gaussian_case(seed)
    beliefs = by_states(parts, densities(*output, image)).nodes[-1]
    wanted = np.einsum("ik,ikd->id", beliefs, conditional_moments(*output, image)[0])
    given_as, seen = image.copy(), ~np.isnan(image)
    filled = model.impute(given_as)
    assert_allclose(filled, wanted, atol=1e-8)
    assert_array_equal(filled[seen], image[seen])
    assert_array_equal(given_as, image)
    assert_allclose(model.impute([image, image]), [wanted, wanted], atol=1e-8)
    assert_allclose(model.impute(np.ma.array(np.nan_to_num(image), mask=~seen)), filled)


def test_impute_gives_the_likeliest_label():
    parts = random_model(np.random.default_rng(3), (1, 2, 4), (3, 2, 3))
    names = np.array(["sea", "sky", "sand"])
    model = DynamicTree.from_parameters(*parts, labels=names)
    for first, last in itertools.product(range(3), repeat=2):
        evidence = np.vstack([np.eye(3)[first], np.ones((2, 3)), np.eye(3)[last]])
        wanted = names[by_states(parts, evidence).nodes[-1].argmax(axis=1)]
        assert list(model.impute([names[first], None, None, names[last]])) == list(wanted)


@quickly
@given(seeds)
def test_the_sums_that_gaussians_are_learned_from_integrate_out_missing_channels(seed):
    rng = np.random.default_rng(seed)
    means, covariances = random_gaussians(rng, 3, 3)
    pixels = np.where(rng.random((12, 3)) < 0.4, np.nan, rng.normal(size=(12, 3)))
    beliefs = rng.dirichlet(np.ones(3), 12)
    sums = GaussianOutput(means, covariances).error_sums(pixels, beliefs.T)
    centres, spreads = conditional_moments(means, covariances, pixels)
    weights, errors = beliefs * ~np.isnan(pixels).all(axis=1, keepdims=True), centres - means
    squares = spreads + errors[..., None] * errors[..., None, :]
    assert_allclose(sums.counts, weights.sum(axis=0))
    assert_allclose(sums.errors, np.einsum("ik,ikd->kd", weights, errors), atol=1e-9)
    assert_allclose(sums.squares, np.einsum("ik,ikde->kde", weights, squares), atol=1e-9)


def test_samples_have_the_distribution_of_the_model():
    rng = np.random.default_rng(0)
    parts = random_model(rng, (1, 2, 3), (2, 4, 2))
    drawn = DynamicTree.from_parameters(*parts).sample(20_000, seed=0)
    for image in itertools.product(range(2), repeat=3):
        chance = by_states(parts, np.eye(2)[list(image)]).likelihood
        assert abs((drawn == image).all(axis=1).mean() - chance) < 0.012
    means, covariances = random_gaussians(rng, 2, 2)
    model = DynamicTree.from_parameters(*parts, output_means=means, output_covariances=covariances)
    pixels = model.sample(20_000, seed=0)[:, 1]
    shares = by_states(parts, np.ones((3, 2))).nodes[-1][1]
    squares = np.tensordot(shares, covariances + means[:, :, None] * means[:, None], 1)
    assert_allclose(pixels.mean(axis=0), shares @ means, atol=0.05)
    assert_allclose(pixels.T @ pixels / len(pixels), squares, atol=0.12)


@pytest.mark.parametrize("engine", SWEEPING)
@pytest.mark.parametrize("seed", range(3))
def test_a_position_tree_with_one_forest_matches_enumeration_but_for_its_gaussians(seed, engine):
    """There the states are independent of the positions, whose bound has a gap of its own."""
    plain, parts, output, image = gaussian_case(seed, fixed=True)
    rng, sizes = np.random.default_rng(seed), [len(prior) for prior in parts[2]]
    geometry, positions = random_geometry(rng, 3), rng.normal(size=(3, 2))
    model = PositionEncodingDynamicTree.from_parameters(
        *parts, *geometry, output_means=output[0], output_covariances=output[1], positions=positions
    )
    exact = by_states(parts, densities(*output, image))
    forest = [table.argmax(axis=1) for table in parts[0]]
    log_density, means, _ = given_forest(sizes, geometry, forest, positions)
    posterior = engine(model.given(image), tol=1e-9).infer()
    assert posterior.log_partition <= np.log(exact.likelihood) + log_density + 1e-9
    assert_allclose(np.vstack(posterior.positions), means, atol=1e-6)
    if engine is not MeanField:
        assert_allclose(posterior.marginals, exact.nodes[-1], atol=1e-8)
        assert_allclose(model.impute(image, engine=engine), plain.impute(image), atol=1e-6)


@pytest.mark.parametrize("engine", [StructuredMeanField, MeanField])
@pytest.mark.parametrize("seed", range(3))
def test_a_position_trees_bound_stays_below_the_sum_over_forests(seed, engine):
    rng, sizes = np.random.default_rng(seed), (1, 2, 2)
    affinities, *tables = random_model(rng, sizes, (2, 3, 2))
    output, geometry = random_gaussians(rng, 2, 2), random_geometry(rng, 3)
    model = PositionEncodingDynamicTree.from_parameters(
        affinities, *tables, *geometry, output_means=output[0], output_covariances=output[1]
    )
    [image], [positions] = model.sample(1, rng, return_positions=True)
    chances, logs = [softmax(table, axis=1) for table in affinities], []
    for forest in itertools.product(*(itertools.product(*map(np.flatnonzero, x)) for x in chances)):
        hot = [np.eye(x.shape[1])[list(z)] > 0 for x, z in zip(chances, forest, strict=True)]
        only = [np.where(picks, 0, -np.inf) for picks in hot]
        weight = by_states((only, *tables), densities(*output, image)).likelihood
        weight *= np.prod([x[picks].prod() for x, picks in zip(chances, hot, strict=True)])
        logs.append(np.log(weight) + given_forest(sizes, geometry, forest, positions)[0])
    assert model.score([image], positions=positions, engine=engine) < logsumexp(logs) + 1e-9


def test_positions_decide_what_fills_a_hole():
    model = PositionEncodingDynamicTree.from_parameters(
        [[[0, 0, -np.inf]] * 5],
        [[0.99, 0.01], [0.01, 0.99]],
        [0.5, 0.5],
        0.1,
        [5],
        25,
        output_means=[0, 10],
        output_covariances=1,
    )
    image = [0, 0, np.nan, 10, 10]
    left, right = model.impute([image] * 2, positions=[[0, 0.5, x, 9, 9.5] for x in (0.2, 9.2)])
    assert left[2] < 1
    assert right[2] > 9


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
class TestFit:
    @both_trees
    @pytest.mark.parametrize("tied", [True, False])
    def test_the_objective_never_falls_under_a_bound(self, cls, tied):
        images = blobs()
        images[np.random.default_rng(0).random(images.shape) < 0.2] = np.nan
        model = cls((5, 6), [2, 3, 3, 2], tied=tied, output="gaussian")
        model.fit(images, steps(8, engine=partial(StructuredMeanField, max_iter=3)))
        assert np.diff(model.trace_).min() > -1e-7
        assert model.trace_[-1] > model.trace_[0]

    @both_trees
    @pytest.mark.parametrize("tied", [True, False])
    def test_gaussians_are_recovered_from_pixels_with_holes(self, cls, tied):
        means = np.array([[0.0, 1.0], [4.0, 3.0]])
        covariances = np.array([[[1, 0.6], [0.6, 1]], [[0.5, -0.2], [-0.2, 0.3]]])
        truth = DynamicTree((4, 4), 2, output="gaussian")
        truth.parameters_ = replace(truth.parameters_, output=GaussianOutput(means, covariances))
        images = truth.sample(300, seed=0)
        images[np.random.default_rng(0).random(images.shape) < 0.2] = np.nan
        model = cls((4, 4), 2, tied=tied, output="gaussian").fit(images, steps(15))
        assert_allclose(model.parameters_.output.means, means, atol=0.1)
        assert_allclose(model.parameters_.output.covariances, covariances, atol=0.1)

    def test_a_step_sets_each_nodes_table_to_its_counts_and_two_imagined_ones(self):
        rng = np.random.default_rng(1)
        parts = random_model(rng, (1, 2, 3), (2, 3, 2))
        images = rng.integers(2, size=(9, 3))
        model = DynamicTree.from_parameters(*parts).fit(images, steps(1), warm_start=True)
        counts = sum(by_states(parts, np.eye(2)[image]).counts[0] for image in images) + 2 / 3
        wanted = counts / counts.sum(axis=2, keepdims=True)
        assert_allclose(model.parameters_.cpts[0], wanted[:, :-1])
        assert_allclose(model.parameters_.root_priors[1], wanted[:, -1])

    @both_trees
    def test_the_units_of_the_channels_do_not_matter(self, cls):
        images, scale, shift = blobs(), np.array([1e4, 1e-3]), np.array([-1e7, 300])
        plain, other = (
            cls((5, 6), 3, tied=False, output="gaussian").fit(x, steps(3))
            for x in (images, images * scale + shift)
        )
        images[:, 2] = np.nan
        filled = (other.impute(images[:3] * scale + shift) - shift) / scale
        assert_allclose(filled, plain.impute(images[:3]), atol=1e-4)

    @both_trees
    @pytest.mark.parametrize(
        "images",
        [blobs(1), np.ones((4, 5, 6)), (blobs() > 0.5).astype(np.uint8) * 255, blobs() * [1, 0]],
        ids=["one image", "constant", "fewer values than states", "a dead channel"],
    )
    def test_scant_data_leave_new_images_possible(self, cls, images):
        model = cls((5, 6), 4, tied=False, output="gaussian").fit(images, steps(5))
        assert np.isfinite(model.score(images[:1] + 0.5))
        assert model.sample(2, seed=0).shape == (2, *images.shape[1:])

    def test_few_images_of_noise_are_not_memorised(self):
        train, test = np.random.default_rng(0).integers(2, size=(2, 40, 4, 4))
        model = DynamicTree((4, 4), [16, 16, 2], tied=False, **QUADTREE).fit(train)
        assert model.score(test) > 1.1 * 16 * np.log(0.5)

    def test_workers_do_not_change_the_result(self):
        images = blobs(300, channels=())
        one, two = (
            DynamicTree((5, 6), 3, output="gaussian").fit(images, steps(2, n_jobs=n))
            for n in (1, 2)
        )
        assert_array_equal(one.trace_, two.trace_)

    @both_trees
    @pytest.mark.parametrize("copy", ["pickle", "file"])
    def test_a_copy_answers_and_refits_alike(self, cls, copy, tmp_path):
        images = blobs()
        model = cls((5, 6), [2, 4, 3, 2], tied=False, output="gaussian").fit(images, steps(2))
        if copy == "file":
            pgm_ext.save(model, tmp_path / "tree.npz")
            other = pgm_ext.load(tmp_path / "tree.npz")
        else:
            other = pickle.loads(pickle.dumps(model))
        assert other.get_params() == model.get_params()
        assert_array_equal(other.score_samples(images[:2]), model.score_samples(images[:2]))
        assert_array_equal(other.sample(2, seed=0), model.sample(2, seed=0))
        assert not other.parameters_.output.means.flags.writeable
        assert_array_equal(clone(other).fit(images, steps(2)).trace_, model.trace_)
        assert_array_equal(other.fit(images, steps(2)).trace_, model.trace_)


@pytest.mark.parametrize(("n_images", "n_batches"), [(8, 1), (9, 2), (64, 2), (100, 4)])
def test_training_batches_are_even_in_number_and_alike(n_images, n_batches):
    leaves = np.arange(n_images * 1024, dtype=np.int32).reshape(n_images, -1)
    batches = training_batches(leaves, 3)
    assert len(batches) == n_batches
    assert np.ptp([len(batch) for batch in batches]) <= 1
    assert_array_equal(np.concatenate(batches), leaves)


@pytest.fixture(scope="module")
def digits():
    return np.split(np.random.default_rng(1).permutation(load_digits().images), [1300])


class TestDigits:
    def test_the_untied_quadtree_models_them_and_draws_their_like(self, digits):
        train, test = (images > 7 for images in digits)
        model = DynamicTree((8, 8), [16, 16, 16, 2], tied=False, **QUADTREE).fit(train)
        assert model.score(test) > -18

        def distance(images):
            return (images[:, None] != train).sum(axis=(2, 3)).min(axis=1).mean()

        speckle = np.random.default_rng(0).random((200, 8, 8)) < train.mean(axis=0)
        real, drawn = distance(test[:200]), distance(model.sample(200, seed=0))
        assert real < drawn < (real + distance(speckle)) / 2

    def test_real_valued_holes_are_filled(self, digits):
        train, test = digits
        model = DynamicTree((8, 8), 16, tied=False, output="gaussian", **QUADTREE).fit(train)
        holes = np.random.default_rng(0).random(test.shape) < 0.3
        filled = model.impute(np.where(holes, np.nan, test))
        ours, means = (((guess - test)[holes] ** 2).mean() for guess in (filled, train.mean(0)))
        assert ours < 0.45 * means


def test_a_frame_of_pixels_is_an_image():
    model = DynamicTree((2, 3), 2, output="gaussian")
    image = np.array([[0, np.nan, 1], [0.2, 0.1, np.nan]])
    assert_array_equal(model.impute(pd.DataFrame(image)), model.impute(image))


@both_trees
@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"n_states": [2, 2]}, ValueError, "n_states has 2 entries.*each of the 3 layers"),
        ({"n_states": [2, 0, 2]}, ValueError, r"n_states\[1\]"),
        ({"output": "poisson"}, ValueError, "output"),
        ({"tied": "no"}, ValueError, "tied"),
        ({"output": "gaussian", "labels": "ab"}, ValueError, "labels"),
        ({"n_states": 20_000, "tied": False}, TooLargeError, "20,000 states"),
    ],
)
def test_bad_options_are_named(cls, options, error, message):
    with pytest.raises(error, match=message):
        cls((4, 4), **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output_means": [0, 1]}, "both of output_means and output_covariances"),
        ({"output_means": [0, 1, 2], "output_covariances": 1}, "output_means"),
        ({"output_means": [0, np.nan], "output_covariances": 1}, "output_means"),
        ({"output_means": [0, 1], "output_covariances": [1, -1]}, "output_covariances"),
        ({"output_means": np.eye(2), "output_covariances": np.ones((2, 2))}, "output_covariances"),
        ({"cpts": [np.full((4, 2, 2), 0.5)]}, r"cpts\[0\]"),
    ],
)
def test_bad_parameters_are_named(options, message):
    parts = {"affinities": [np.zeros((3, 2))], "cpts": np.eye(2), "root_priors": [0.5, 0.5]}
    with pytest.raises(ValueError, match=message):
        DynamicTree.from_parameters(**parts | options)


@both_trees
@pytest.mark.parametrize(
    ("method", "images", "message"),
    [
        ("fit", blobs(shape=(6, 5)), r"images must have shape \(n_images, 5, 6\)"),
        ("fit", blobs() * [1, np.nan], "no value at all in channel 1"),
        ("fit", blobs() * [1, np.inf], "images must be"),
        ("fit", blobs(0), "images is empty"),
        ("score", blobs(channels=(2,)), r"images must have shape \(n_images, 5, 6\)"),
        ("impute", np.zeros((6, 5)), r"image must have shape \(5, 6\)"),
    ],
)
def test_bad_images_are_named_and_change_nothing(cls, method, images, message):
    model = cls((5, 6), 2, output="gaussian")
    before = model.parameters_
    with pytest.raises(ValueError, match=message):
        getattr(model, method)(images)
    assert model.parameters_ is before


@both_trees
@pytest.mark.parametrize("output", ["categorical", "gaussian"])
@pytest.mark.parametrize("method", ["fit", "score", "predict_proba"])
def test_a_lone_image_and_one_of_another_size_are_named(cls, output, method):
    call, image = getattr(cls((5, 6), 2, output=output), method), np.eye(5, 6)
    with pytest.raises(ValueError, match="single image in a list"):
        call(image)
    with pytest.raises(ValueError, match=r"item 2 has shape \(4, 6\), but item 1 has \(5, 6\)"):
        call([image, image, image[:4]])


@pytest.mark.parametrize("n_states", [2, 3])
def test_colours_under_a_categorical_output_point_to_the_gaussian_one(n_states):
    pictures = np.random.default_rng(0).integers(256, size=(4, 5, 6, 3), dtype=np.uint8)
    with pytest.raises(ValueError, match='output="gaussian"'):
        DynamicTree((5, 6), n_states).fit(pictures)


def test_real_values_under_a_categorical_output_point_to_the_gaussian_one():
    with pytest.raises(ValueError, match='output="gaussian"'):
        DynamicTree((5, 6), 2).fit(blobs(channels=()))
