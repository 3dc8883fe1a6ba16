"""Scores and marginals of several images, options and clones, in both kinds of dynamic tree."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import pgm_ext
from pgm_ext.errors import ApproximationWarning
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

pytestmark = pytest.mark.filterwarnings("ignore::pgm_ext.errors.ApproximationWarning")
each_class = pytest.mark.parametrize("cls", [DynamicTree, PositionEncodingDynamicTree])
AFFINITIES = [[[0, -1], [0, -2]], [[0, -1, -3], [-1, 0, -3], [-np.inf, 0, -1]]]


def own_layers(cls):
    return cls.from_parameters(AFFINITIES, [[0.9, 0.1], [0.3, 0.7]], [0.4, 0.6])


def gapped(model, n_images):
    images = model.sample(n_images, seed=0).astype(float)
    images[np.random.default_rng(0).random(images.shape) < 0.3] = np.nan
    return images


@pytest.mark.parametrize("soft", [False, True])
@pytest.mark.parametrize(
    ("cls", "engine"),
    [
        (DynamicTree, ExactInference),
        (DynamicTree, LoopyBeliefPropagation),
        (DynamicTree, StructuredMeanField),
        (DynamicTree, partial(AutoInference, time_limit=60)),
        (PositionEncodingDynamicTree, StructuredMeanField),
        (PositionEncodingDynamicTree, LoopyBeliefPropagation),
    ],
)
def test_a_batch_gives_each_image_its_own_answer(cls, engine, soft):
    model = cls((3, 4))
    images = 3 * np.random.default_rng(0).random((5, 3, 4, 2)) if soft else gapped(model, 5)
    alone = [engine(model.given(image)).infer() for image in images]
    scores = model.score_samples(images, engine=engine)
    assert_allclose(scores, [posterior.log_partition for posterior in alone], atol=1e-6)
    marginals = model.predict_proba(images, engine=engine)
    assert_allclose(marginals, [posterior.marginals for posterior in alone], atol=1e-4)


@each_class
@pytest.mark.parametrize("engine", [None, MeanField])
def test_the_score_is_the_mean_over_several_batches(cls, engine):
    model = cls((32, 32))
    images = model.sample(9, seed=0)
    expected = model.score(images, engine=engine)
    assert model.score_samples(images, engine=engine).mean() == pytest.approx(expected, abs=1e-6)


def test_the_probabilities_of_all_images_add_up_to_one():
    images = np.indices([2] * 3).reshape(3, -1).T
    assert np.exp(own_layers(DynamicTree).score_samples(images)).sum() == pytest.approx(1)


@pytest.mark.parametrize("engine", [None, LoopyBeliefPropagation])
def test_an_impossible_image_leaves_the_others_their_scores(engine):
    model = DynamicTree.from_parameters([[[0, -np.inf]] * 2], np.eye(2), [0.25, 0.75])
    scores = model.score_samples([[0, 0], [0, 1], [1, 1]], engine=engine)
    assert_allclose(np.exp(scores), [0.25, 0, 0.75])


def test_a_sampler_gives_marginals_but_no_scores():
    model = DynamicTree((4,))
    images = gapped(model, 3)
    assert_allclose(
        model.predict_proba(images, engine=Gibbs), model.predict_proba(images), atol=0.05
    )
    with pytest.raises(TypeError, match="choose another engine"):
        model.score_samples(images, engine=Gibbs)


@each_class
def test_auto_inference_is_the_default(cls):
    model = cls((16, 16))
    images = model.sample(4, seed=0)
    with pytest.warns(ApproximationWarning, match="This score is"):
        assert model.score(images, engine=AutoInference) == model.score(images)
    with pytest.warns(ApproximationWarning, match="approximation"):
        model.predict_proba(images)
    estimator = partial(ExpectationMaximization, max_iter=3, tol=0)
    traces = [clone(model).fit(images, estimator(engine=x)).trace_ for x in (None, AutoInference)]
    assert_array_equal(*traces)


@each_class
def test_a_clone_keeps_layers_that_were_given(cls):
    model = own_layers(cls)
    images = model.sample(20, seed=0)
    before = model.score(images)
    twin = clone(model.fit(images))
    assert twin.score(images) == before
    assert_array_equal(twin.fit(images).trace_, model.trace_)
    assert set(twin.set_params(labels="ab").sample(20, seed=0).ravel()) == {"a", "b"}
    with pytest.raises(ValueError, match="n_states cannot change"):
        twin.set_params(n_states=3)


@pytest.mark.parametrize(
    "model",
    [
        DynamicTree((5, 3), 3, span=3, roots=False, labels="abc", seed=4),
        DynamicTree(1),
        PositionEncodingDynamicTree(4, span=1, positions=[0, 1, 5, 6]),
        PositionEncodingDynamicTree((2, 3)),
        own_layers(DynamicTree),
        own_layers(PositionEncodingDynamicTree),
    ],
    ids=repr,
)
def test_options_outlast_a_file(model, tmp_path):
    pgm_ext.save(model, tmp_path / "model")
    twin, images = clone(pgm_ext.load(tmp_path / "model")), model.sample(3, seed=0)
    np.testing.assert_equal(twin.get_params(), model.get_params())
    assert twin.score(images) == model.score(images)


@each_class
def test_a_new_shape_builds_new_layers(cls):
    model = cls((4,)).set_params(shape=(2, 3), n_states=3)
    assert model.predict_proba(model.sample(2, seed=0)).shape == (2, 2, 3, 3)
