import copy
import itertools
import pickle
import sys
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score

from pgm_ext import TooLargeError
from pgm_ext.inference import LoopyBeliefPropagation, MeanField, StructuredMeanField
from pgm_ext.learning import ContrastiveDivergence, MarginalLoss, MaximumLikelihood
from pgm_ext.models import DeformableCRF
from pgm_ext.plot.labelling import plot_labelling
from tests.oracles.crf import disc_scene, log_partition

IMAGES, LABELS, PROBABILITIES = zip(disc_scene(0), disc_scene(1, (21, 27)), strict=True)
IMAGE, TRUTH, COLUMNS = disc_scene(2, (25, 35))
QUICK = MarginalLoss(n_epochs=3)


def fit(images=IMAGES, labels=LABELS, probabilities=PROBABILITIES, estimator=QUICK, **options):
    return DeformableCRF(**options).fit(images, labels, probabilities, estimator=estimator)


@pytest.fixture(scope="module")
def model():
    return fit(estimator=None)


@pytest.mark.parametrize(
    "estimator",
    [
        partial(MarginalLoss, n_sweeps=2),
        partial(MaximumLikelihood, engine=MeanField),
        partial(MaximumLikelihood, engine=StructuredMeanField),
        partial(MaximumLikelihood, engine=LoopyBeliefPropagation),
        ContrastiveDivergence,
        partial(ContrastiveDivergence, persistent=True),
        partial(ContrastiveDivergence, fast_weights=True),
    ],
)
def test_every_estimator_beats_the_classifier(estimator):
    fitted = fit(estimator=estimator(n_epochs=8))
    assert (COLUMNS.argmax(axis=2) == TRUTH).mean() < 0.8
    assert (fitted.predict(IMAGE, COLUMNS) == TRUTH).mean() > 0.95
    assert np.isfinite(fitted.trace_).all()
    engine = StructuredMeanField(
        fitted.given(IMAGE, COLUMNS), max_iter=fitted.parameters_.n_sweeps, tol=0
    )
    assert_allclose(fitted.predict_proba(IMAGE, COLUMNS), engine.infer().marginals, atol=1e-10)


def test_training_lowers_the_loss(model):
    assert model.trace_[-1] > model.trace_[0]
    assert_array_equal(model.predict(IMAGE, COLUMNS), model.predict_proba(IMAGE, COLUMNS).argmax(2))


@pytest.mark.parametrize("names", [[7, 40, 41], ["a", "b", "c"], [-1.5, 0.5, 2.0]])
def test_labels_come_back_as_given(names):
    names = np.array(names)
    fitted = fit(labels=[names[labels] for labels in LABELS])
    assert_array_equal(fitted.predict(IMAGE, COLUMNS), names[fit().predict(IMAGE, COLUMNS)])


def test_ignored_nan_and_masked_labels_agree():
    hidden = LABELS[0] * 0 + np.arange(32) % 3 == 0
    forms = np.where(hidden, 9, LABELS[0]), np.where(hidden, np.nan, LABELS[0])
    traces = [
        DeformableCRF().fit(IMAGES, [form, LABELS[1] * 0 + 9], PROBABILITIES, 9, QUICK).trace_
        for form in (*forms, np.ma.array(LABELS[0], mask=hidden))
    ]
    assert_array_equal(traces[1:], traces[:2])


def test_a_class_absent_from_training_can_still_be_predicted():
    labels = [np.where(part == 2, np.nan, part) for part in LABELS]
    found = fit(labels=labels, estimator=None).predict(IMAGE, COLUMNS)
    assert (found[TRUTH == 2] == 2).mean() > 0.9


def test_probabilities_of_zero_can_be_overruled():
    fitted = fit(probabilities=[np.eye(3)[part.argmax(axis=2)] for part in PROBABILITIES])
    assert (fitted.predict(IMAGE, np.eye(3)[COLUMNS.argmax(axis=2)]) == TRUTH).mean() > 0.95


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (2, 2)])
def test_degenerate_images(shape):
    image, columns = np.full(shape, 0.1), np.full((*shape, 2), 0.5)
    fitted = fit(image, np.ones(shape, dtype=int), columns)
    assert_allclose(fitted.predict_proba(image, columns).sum(axis=2), 1)
    assert (fit(image, np.full(shape, 5), None).predict(image) == 5).all()


def test_layout_and_units_do_not_matter(model):
    expected = model.predict_proba(IMAGE, COLUMNS)
    for image in (IMAGE / 255, np.asfortranarray(IMAGE), IMAGE.astype("f4"), IMAGE + 1e9):
        assert_allclose(model.predict_proba(image, np.asfortranarray(COLUMNS)), expected, atol=1e-6)
    assert_allclose(
        model.predict_proba(IMAGE[..., 0], COLUMNS),
        model.predict_proba(IMAGE[..., [0, 0, 0]], COLUMNS),
    )


def test_results_repeat_whatever_n_jobs_and_survive_saving():
    first, second = (
        fit(estimator=MarginalLoss(n_epochs=2, batch_size=2, n_jobs=n_jobs)) for n_jobs in (1, 2)
    )
    for twin in (second, first.copy(), copy.deepcopy(first), pickle.loads(pickle.dumps(first))):
        assert_array_equal(twin.predict_proba(IMAGE, COLUMNS), first.predict_proba(IMAGE, COLUMNS))


def test_scribbles_train_a_classifier_of_its_own():
    pytest.importorskip("skimage")
    scribbles = np.full(TRUTH.shape, -1)
    scribbles[:, 17], scribbles[20, :6] = TRUTH[:, 17], 0
    fitted = DeformableCRF().fit(IMAGE, scribbles, ignore_label=-1)
    assert (fitted.predict(IMAGE) == TRUTH).mean() > 0.9
    for image in (IMAGE / 255, IMAGE.astype(float)):
        assert_allclose(fitted.predict_proba(image), fitted.predict_proba(IMAGE), atol=1e-4)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "skimage.feature", None)
    with pytest.raises(ImportError, match=r"pgm-ext\[images\]"):
        fit(probabilities=None)


@pytest.mark.parametrize(
    ("image", "columns", "message"),
    [
        (IMAGE * np.nan, COLUMNS, "image must be finite"),
        (IMAGE[..., None], COLUMNS[..., None], "axes|shape"),
        (IMAGE, COLUMNS[1:], r"\(25, 35, 3\), not \(24, 35, 3\)"),
        (IMAGE, -COLUMNS, "non-negative"),
        (IMAGE, COLUMNS * np.nan, "but is nan"),
        (IMAGE, 2 * COLUMNS, "sum of probabilities"),
        (IMAGE, None, "needs them"),
    ],
)
def test_bad_input_is_named(model, image, columns, message):
    with pytest.raises(ValueError, match=message):
        model.predict(image, columns)


def test_bad_calls_are_refused(model):
    with pytest.raises(NotFittedError):
        DeformableCRF().predict(IMAGE)
    with pytest.raises(ValueError, match="classes="):
        fit(labels=[7 * (part > 0) for part in LABELS])
    with pytest.raises(ValueError, match="2 label images, but 1 images"):
        fit(images=IMAGES[:1])
    with pytest.raises(TooLargeError):
        model.predict(np.broadcast_to(np.uint8(0), (10**5, 10**5)))


def test_the_picture_has_three_panels_and_names_the_classes(model):
    ax = plot_labelling(IMAGE, model.infer(IMAGE, COLUMNS))
    assert [panel.get_array().shape for panel in ax.images] == [IMAGE.shape] * 3
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["0", "1", "2"]


def test_the_score_of_a_tiny_image_is_that_of_enumeration():
    fitted, part = fit(n_layers=3), np.s_[6:8, :3]
    image, columns, labels = IMAGE[part], COLUMNS[part], np.array([[1, 9, 1], [0, 0, 2]])
    layers = fitted.given(image, columns).layers
    targets = np.where(labels == 9, -1, labels).ravel()
    score = fitted.score(image, labels, columns, ignore_label=9)
    assert score.kind == "exact"
    assert_allclose(score, log_partition(layers, targets) - log_partition(layers))


def test_scores_prefer_the_true_labels_and_say_that_they_are_estimates(model):
    labels = [TRUTH, COLUMNS.argmax(axis=2), TRUTH * np.nan]
    arguments = [IMAGE] * 3, labels, [COLUMNS] * 3
    true, noisy, unlabelled = scores = model.score_samples(*arguments)
    assert noisy < 5 * true < unlabelled == 0
    assert true > np.log(np.take_along_axis(COLUMNS, TRUTH[..., None], 2)).sum()
    assert (model.score(*arguments), model.score(*arguments).kind) == (scores.mean(), "estimate")
    with pytest.raises(ValueError, match=r"\[255\] are not among classes_.*ignore_label"):
        model.score(IMAGE, np.where(TRUTH == 1, 255, TRUTH), COLUMNS)


def test_draws_follow_the_exact_joint_distribution(model):
    image, columns = IMAGE[6:8, :1], np.full((2, 1, 3), 1 / 3)
    labellings = np.reshape(list(itertools.product(range(3), repeat=2)), (9, 2, 1))
    exact = np.exp(model.score_samples([image] * 9, list(labellings), [columns] * 9))
    draws = model.sample(600, 0, image=image, probabilities=columns, n_sweeps=5)
    assert_allclose(exact.sum(), 1)
    assert_allclose((draws == labellings[:, None]).all(axis=(2, 3)).mean(axis=1), exact, atol=0.06)


def test_draws_are_labels_repeat_under_a_seed_and_need_an_image():
    names = np.array(["a", "b", "c"])
    fitted = fit(labels=[names[labels] for labels in LABELS])
    draw = partial(fitted.sample, 2, image=IMAGE, probabilities=COLUMNS)
    assert (draw(1) == names[TRUTH]).mean() > 0.85
    assert_array_equal(draw(1), draw(1))
    assert (draw() != draw()).any()
    with pytest.raises(ValueError, match="image="):
        fitted.sample(2)


def test_only_a_level_trace_has_converged(model):
    assert (model.converged_, model.n_iter_) == (True, 30)
    assert not any(fit(estimator=MarginalLoss(n_epochs=n)).converged_ for n in (1, 2, 3))
    assert fit(estimator=MarginalLoss(tol=10)).converged_


def test_a_clone_has_the_options_and_can_be_cross_validated():
    twin = clone(fit(classes=[0, 1, 2], n_layers=4))
    assert (repr(twin), twin.n_layers) == ("<DeformableCRF, not fitted>", 4)
    pytest.importorskip("skimage")
    assert (cross_val_score(twin, IMAGES, LABELS, cv=2, params={"estimator": QUICK}) < 0).all()
