"""Pictures, label images and likelihoods, as the CRF and the dynamic trees read them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pgm_ext import TooLargeError
from pgm_ext._utils.images import Brightness
from pgm_ext._utils.labels import as_labels
from pgm_ext.inference import ExactInference
from pgm_ext.learning import MarginalLoss
from pgm_ext.models import DeformableCRF, DynamicTree, GridMRF, PositionEncodingDynamicTree

QUICK = MarginalLoss(n_epochs=2)
STRIPES = np.indices((16, 18))[1] // 6
BYTES = (STRIPES * 70 + np.random.default_rng(0).integers(20, 60, STRIPES.shape)).astype(np.uint8)
STORED = {
    "uint8": BYTES,
    "int64": BYTES.astype(int),
    "uint16": BYTES.astype(np.uint16) * 257,
    "uint16, shifted": BYTES.astype(np.uint16) * 256,
    "float to 1": BYTES / 255,
    "float to 255": BYTES.astype(np.float32),
    "float to 65535": BYTES * 257.0,
}


def converted(image, reference):
    same_type = (image.dtype == np.uint8) == (reference.dtype == np.uint8)
    return image * Brightness.of([reference]).conversion(image, "image", same_type=same_type)


@pytest.mark.parametrize("reference", STORED.values(), ids=STORED)
def test_a_picture_is_brought_into_any_unit(reference):
    for image in STORED.values():
        assert_allclose(converted(image, reference), reference, rtol=0.01)


@pytest.mark.parametrize("n_bits", [8, 10, 12])
def test_a_sensor_of_few_bits_is_recognised(n_bits):
    image = np.rint(BYTES * ((2**n_bits - 1) / 255)).astype(np.uint16)
    assert_allclose(converted(image, BYTES), BYTES, atol=0.5)
    assert_allclose(converted(BYTES, image), image, atol=0.5)


@pytest.mark.parametrize("reference", STORED.values(), ids=STORED)
def test_a_dark_picture_stays_dark(reference):
    dark = (reference / 20).astype(reference.dtype)
    assert_array_equal(converted(dark, reference), dark)


def test_a_bright_spot_is_no_change_of_unit():
    sky = BYTES * 1.0
    sky[0, 0] = 50_000
    assert_array_equal(converted(sky, BYTES * 1.0), sky)


@pytest.mark.parametrize(
    ("image", "reference"),
    [
        (BYTES / 127.5 - 1, BYTES),
        (BYTES / 127.5 - 1, BYTES / 255),
        (BYTES, BYTES / 127.5 - 1),
        (BYTES.astype(np.uint16) * 64, BYTES),
        (BYTES * 1e6, BYTES),
        (STORED["uint16"], BYTES.astype(np.uint16) * 16),
    ],
)
def test_an_unclear_unit_is_refused(image, reference):
    with pytest.raises(ValueError, match=r"image holds .* could be .* or "):
        converted(image, reference)


def test_the_classifier_of_a_crf_reads_any_type():
    pytest.importorskip("skimage")
    mixed = [STORED[name] for name in ("uint16", "uint8", "float to 1")]
    model = DeformableCRF().fit(mixed, [STRIPES] * 3, estimator=QUICK)
    for image in STORED.values():
        assert (model.predict(image) == STRIPES).mean() > 0.95


def fit_crf(labels, classes=None, **options):
    columns = 0.7 * np.eye(3)[STRIPES] + 0.1
    return DeformableCRF(classes=classes).fit(BYTES, labels, columns, estimator=QUICK, **options)


@pytest.mark.parametrize(("mark", "absent"), [(255, 0), (255, 1), (-1, 2), (-1, 1), (9, 1)])
def test_a_void_mark_does_not_take_the_column_of_an_absent_class(mark, absent):
    labels = np.where(absent == STRIPES, np.nan, STRIPES)
    labels[:2] = mark
    with pytest.raises(ValueError, match=f"{mark}.0 could be a class or a mark.*ignore_label="):
        fit_crf(labels)
    assert fit_crf(labels, ignore_label=mark).classes_.tolist() == [0, 1, 2]


@pytest.mark.parametrize("names", [[-1, 0, 1], [0, 1, 255], [0, 128, 255]])
def test_a_usual_mark_is_a_class_if_the_probabilities_say_so(names):
    assert fit_crf(np.array(names)[STRIPES]).classes_.tolist() == names


def test_scribbles_on_a_void_background_are_refused():
    with pytest.raises(ValueError, match="ignore_label=-1"):
        DeformableCRF().fit(BYTES, STRIPES - 1)


def test_misplaced_axes_are_named():
    with pytest.raises(ValueError, match="classes come first"):
        DeformableCRF().fit(BYTES, STRIPES, np.full((2, 16, 18), 0.5))
    with pytest.raises(ValueError, match="one image with channels or 16 narrow ones"):
        DeformableCRF().fit(np.dstack([BYTES] * 3), np.dstack([STRIPES] * 3))


def test_gaps_in_a_list_of_label_rows_are_ignored():
    masked = np.ma.masked_equal(np.where(BYTES % 3, STRIPES, 77), 77)
    words = [["abc"[x] if x is not None else np.nan for x in row] for row in masked.tolist()]
    for labels in (list(masked), masked.tolist(), pd.DataFrame(masked), words):
        assert_array_equal(fit_crf(labels).trace_, fit_crf(masked).trace_)


def test_options_of_a_crf_are_checked_when_assigned():
    model = DeformableCRF()
    for name, value in {"n_layers": 10**9, "balance": 2, "classes": [1, 1]}.items():
        with pytest.raises(ValueError, match=name):
            setattr(model, name, value)
    model.classes, model.n_layers = [2, 1, 0], 5
    assert repr(model.fit(BYTES, STRIPES, np.eye(3)[2 - STRIPES], estimator=QUICK)).count(
        "5 layers"
    )
    assert model.classes_.tolist() == [2, 1, 0]


@pytest.mark.parametrize("gap", [None, np.nan, pd.NA, np.ma.masked])
@pytest.mark.parametrize("label", ["on", 7, True])
def test_labels_keep_their_type_beside_a_gap(gap, label):
    found = as_labels([[[label, gap]], [[gap, gap]]], "labels")
    assert found.tolist() == [[[label, None]], [[None, None]]]
    assert found.dtype.kind in ("U" if label == "on" else "bif")


def test_a_tree_sees_masks_at_any_depth():
    images = np.ma.masked_equal([[[0, 9], [1, 1]], [[9, 9], [0, 1]]], 9)
    model = DynamicTree((2, 2))
    for nested in ([list(image) for image in images], [list(map(list, x)) for x in images]):
        assert model.score(nested) == model.score(images)
    assert DynamicTree(2).fit([["on", np.nan], ["off", "on"]]).parameters_.labels == ("off", "on")


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, int, float])
def test_colours_are_not_likelihoods(dtype):
    model = DynamicTree((2, 2), 3)
    with pytest.raises(ValueError, match="colours or the states' likelihoods"):
        model.given(BYTES[:2, :6].reshape(2, 2, 3).astype(dtype))
    labels = np.array([[[0, 1], [2, 2]]])
    assert model.score(np.eye(3, dtype=dtype)[labels]) == pytest.approx(model.score(labels))


def test_colours_are_not_log_potentials():
    with pytest.raises(ValueError, match="colours or log-potentials"):
        GridMRF(np.dstack([BYTES] * 3), 1.0)


def test_positions_follow_the_labels_of_their_leaves():
    leaves, positions = pd.Series({"p": 0, "q": 1}), pd.Series({"q": 5.0, "p": 2.0})
    network = PositionEncodingDynamicTree(2).given(leaves, positions)
    assert network.positions.ravel().tolist() == [2, 5]


def test_likelihoods_in_a_frame_go_by_label():
    model = DynamicTree(3, labels=["off", "on"])
    frame = pd.DataFrame({"on": [0.9, 0.8, 0.1], "off": [0.2, 0.4, 0.3]})
    expected = model.score([frame[["off", "on"]].to_numpy()])
    assert model.score([frame]) == model.score([[row for _, row in frame.iterrows()]]) == expected
    assert ExactInference(model.given(frame)).log_partition() == pytest.approx(expected)


def test_a_tree_does_not_take_a_void_mark_for_a_state():
    images = np.array([[0, 1, 255, 1]])
    with pytest.raises(ValueError, match="255 could be a state or a mark"):
        DynamicTree(4, 3).fit(images)
    assert DynamicTree(4, 3).fit([[0, 1, -1, 1]]).parameters_.labels == (-1, 0, 1)


@pytest.mark.parametrize("cls", [DynamicTree, PositionEncodingDynamicTree])
def test_assigned_parameters_take_effect_or_are_refused(cls):
    model = cls(2)
    assert model.cpds[0].values.tolist() == [0.5, 0.5]
    priors = np.tile([1.0, 0.0], (2, 1))
    model.parameters_ = replace(model.parameters_, root_priors=priors, cpts=np.eye(2)[None])
    assert model.cpds[0].values.tolist() == [1, 0]
    assert not model.sample(20).any()
    for bad in (cls(3).parameters_, replace(model.parameters_, root_priors=2 * priors), None):
        with pytest.raises((TypeError, ValueError), match=r"parameters_|root_priors"):
            model.parameters_ = bad
    for name in ("shape", "n_states", "labels", "cpds", "prior"):
        with pytest.raises(AttributeError, match=f"{name}.* (cannot be assigned|afresh)"):
            setattr(model, name, None)


@pytest.mark.parametrize("cls", [DynamicTree, PositionEncodingDynamicTree])
def test_only_a_seed_repeats_samples(cls):
    model = cls((8, 8))
    assert (model.sample(4) != model.sample(4)).any()
    assert_array_equal(model.sample(4, seed=3), model.sample(4, seed=3))


def test_oversized_trees_are_refused():
    with pytest.raises(TooLargeError, match="30,000 states"):
        DynamicTree((8, 8), 30_000)
    with pytest.raises(TooLargeError, match="30,000 axes"):
        PositionEncodingDynamicTree(4, positions=np.zeros((4, 30_000)))
