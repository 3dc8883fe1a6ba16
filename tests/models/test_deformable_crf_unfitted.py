"""The CRF before any training, the inputs that it takes, and scribbles."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import pgm_ext
from pgm_ext.inference import StructuredMeanField
from pgm_ext.learning import MarginalLoss
from pgm_ext.models import DeformableCRF
from tests.oracles.crf import disc_scene

IMAGE, TRUTH, COLUMNS = disc_scene(2, (48, 64))
QUICK = MarginalLoss(n_epochs=2)
MODEL = DeformableCRF()


def accuracy(labels, truth=TRUTH):
    return (labels == truth).mean()


def test_it_overturns_a_whole_patch_that_a_weaker_one_keeps():
    columns = 0.2 + 0.4 * np.eye(3)[TRUTH]
    columns[32:44, :12] = 0.3, 0.55, 0.15
    assert (MODEL.predict(IMAGE, columns)[32:44, :12] == 0).all()
    assert (DeformableCRF(strength=0.02).predict(IMAGE, columns)[34:42, 2:10] == 1).all()


def test_a_doubtful_object_takes_the_class_of_distant_ones_of_its_colour():
    truth = np.zeros((96, 128), dtype=int)
    truth[8:88, 8:48] = truth[32:64, 88:120] = 1
    columns = 0.1 + 0.7 * np.eye(3)[truth]
    columns[32:64, 88:120] = 0.04, 0.4, 0.56
    alike = np.eye(3)[truth]
    unlike = alike.copy()
    unlike[32:64, 88:120] = 0, 0, 1
    assert (MODEL.predict(alike, columns)[36:60, 92:116] == 1).all()
    assert (MODEL.predict(unlike, columns)[36:60, 92:116] == 2).all()


def test_choosing_parents_follows_outlines_that_a_quadtree_cuts():
    fixed = DeformableCRF(deformable=False)
    assert accuracy(MODEL.predict(IMAGE, COLUMNS)) > 0.985 > accuracy(fixed.predict(IMAGE, COLUMNS))
    assert all(len(layer.candidates) <= 1 for layer in fixed.given(IMAGE, COLUMNS).layers)


def test_no_strength_returns_the_classifier():
    assert_allclose(DeformableCRF(strength=0).predict_proba(IMAGE, COLUMNS), COLUMNS, atol=3e-3)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    shape=st.lists(st.integers(1, 11), min_size=2, max_size=3),
    n_channels=st.integers(1, 6),
    strength=st.sampled_from([0.01, 1, 1e4]),
    deformable=st.booleans(),
)
def test_the_shortcuts_give_the_engines_marginals(shape, n_channels, strength, deformable):
    rng = np.random.default_rng(0)
    image, columns = rng.random((*shape, n_channels)), rng.dirichlet(np.ones(3), shape)
    model = DeformableCRF(strength=strength, deformable=deformable, ndim=len(shape))
    expected = StructuredMeanField(model.given(image, columns), max_iter=1, tol=0).infer().marginals
    assert_allclose(model.predict_proba(image, columns), expected, atol=1e-9)
    chosen = np.take_along_axis(expected, model.predict(image, columns)[..., None], -1)
    assert_allclose(chosen[..., 0], expected.max(axis=-1), atol=1e-9)


def test_logits_axes_and_batches_give_the_same_answer():
    expected = MODEL.predict_proba(IMAGE, COLUMNS)
    assert_allclose(MODEL.predict_proba(IMAGE, logits=np.log(COLUMNS) + 800), expected, atol=1e-9)
    first = [np.moveaxis(part, -1, 0) for part in (IMAGE, COLUMNS)]
    assert_array_equal(DeformableCRF(channel_axis=0).predict(*first), expected.argmax(axis=2))
    stack = MODEL.predict_proba(np.array([IMAGE] * 2), np.array([COLUMNS] * 2))
    assert_array_equal(stack, [expected] * 2)
    ragged = MODEL.predict([IMAGE[..., 0], IMAGE[:9, :, 0]], [COLUMNS, COLUMNS[:9]])
    assert [labels.shape for labels in ragged] == [(48, 64), (9, 64)]


def test_coarse_probabilities_are_sharpened_by_the_image():
    coarse = (0.1 + 0.7 * np.eye(3)[TRUTH]).reshape(6, 8, 8, 8, 3).mean(axis=(1, 3))
    blocks = coarse.argmax(axis=2).repeat(8, 0).repeat(8, 1)
    assert accuracy(MODEL.predict(IMAGE, coarse)) > accuracy(blocks) + 0.04


def test_a_fourth_band_is_data_unless_it_is_alpha():
    noise = np.random.default_rng(0).normal(100, 5, (48, 64, 4))
    image = noise + np.multiply.outer(TRUTH, [0, 0, 0, 60])
    without = DeformableCRF(alpha=True).predict(image, COLUMNS)
    assert_array_equal(without, MODEL.predict(image[..., :3], COLUMNS))
    assert accuracy(MODEL.predict(image, COLUMNS)) > 0.985 > accuracy(without)


def test_a_volume_is_labelled_and_learned_from():
    rng = np.random.default_rng(0)
    truth = (np.linalg.norm(np.indices((14, 20, 18)).T - 8, axis=-1).T < 6).astype(int)
    volume = truth + rng.normal(0, 0.15, truth.shape)
    columns = 0.25 + 0.5 * np.eye(2)[truth ^ (rng.random(truth.shape) < 0.25)]
    model = DeformableCRF(ndim=3)
    assert accuracy(model.predict(volume, columns), truth) > 0.98
    model.fit(volume, truth, columns, estimator=QUICK)
    assert accuracy(model.predict(volume, columns), truth) > 0.98


def test_without_context_and_edges_pixels_are_independent():
    model = DeformableCRF(strength=0, context=False).fit(IMAGE, TRUTH, COLUMNS, estimator=QUICK)
    changed = COLUMNS.copy()
    changed[1:] = 1 / 3
    before, after = (model.predict_proba(IMAGE, part)[0] for part in (COLUMNS, changed))
    assert_allclose(before, after, atol=1e-12)


@pytest.mark.parametrize("options", [{"context": False}, {"deformable": False}, {"strength": 0}])
def test_ablations_survive_saving(options, tmp_path):
    model = DeformableCRF(**options).fit(IMAGE, TRUTH, COLUMNS, estimator=QUICK)
    assert model.parameters_.coefficients.has_context == options.get("context", True)
    pgm_ext.save(model, tmp_path / "crf.npz")
    twin = pgm_ext.load(tmp_path / "crf.npz")
    assert twin.get_params() == model.get_params()
    assert_array_equal(twin.predict_proba(IMAGE, COLUMNS), model.predict_proba(IMAGE, COLUMNS))


def strokes():
    drawn = np.full(TRUTH.shape, -1)
    drawn[2, 5:50], drawn[20:45, 2], drawn[20:45, 61], drawn[24, 28:36] = 1, 0, 0, 2
    return drawn


def test_strokes_spread_over_their_regions_and_overrule_the_classifier():
    drawn, wrong = strokes(), 0.1 + 0.7 * np.eye(3)[TRUTH % 2]
    for columns in (None, wrong):
        found = MODEL.predict(IMAGE, columns, scribbles=drawn)
        assert_array_equal(found[drawn >= 0], drawn[drawn >= 0])
        assert accuracy(found) > 0.96
    assert_array_equal(
        MODEL.predict(IMAGE, scribbles=drawn + 1) - 1, MODEL.predict(IMAGE, scribbles=drawn)
    )


def test_a_fit_from_scribbles_keeps_even_a_stray_one(tmp_path):
    pytest.importorskip("skimage")
    drawn = strokes()
    drawn[40, 8] = 2
    pgm_ext.save(DeformableCRF().fit(IMAGE, drawn, None, -1, QUICK), tmp_path / "crf.npz")
    found = pgm_ext.load(tmp_path / "crf.npz").predict(IMAGE)
    assert_array_equal(found[drawn >= 0], drawn[drawn >= 0])


def test_a_large_image_is_labelled_as_a_small_one_is():
    small = MODEL.predict(IMAGE, COLUMNS)
    large = MODEL.predict(ndimage.zoom(IMAGE, (12, 12, 1), order=0), COLUMNS)
    assert accuracy(large[6::12, 6::12], small) > 0.96


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"probabilities": COLUMNS, "logits": COLUMNS}, "not both"),
        ({"logits": COLUMNS * np.nan}, "logits"),
        ({"probabilities": np.moveaxis(COLUMNS, -1, 0)}, "channel_axis=0"),
        ({"probabilities": COLUMNS, "scribbles": TRUTH}, "could be classes"),
        ({"probabilities": COLUMNS, "scribbles": strokes()[1:]}, "scribbles must have shape"),
        ({"scribbles": TRUTH * 0 - 1}, "must hold a stroke"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        MODEL.predict(IMAGE, **arguments)
