"""What every clusterer owes."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import pgm_ext
from pgm_ext.cluster import LBG, GaussianMeanShift, GaussianMixture, TreeClustering

X, Y = make_blobs(150, centers=[[0, 0], [30, 0], [0, 30]], cluster_std=2, random_state=0)
X = X.round()
MODELS = [
    GaussianMeanShift(),
    LBG(3),
    GaussianMixture(3, random_state=0),
    GaussianMixture(3, annealing=True, random_state=0),
    GaussianMixture(3, method="mean_field", random_state=0),
    TreeClustering(),
]


@pytest.fixture(params=MODELS, ids=repr)
def model(request):
    return clone(request.param)


@parametrize_with_checks(
    [
        GaussianMeanShift(),
        LBG(3),
        GaussianMixture(),
        GaussianMixture(method="mean_field"),
        TreeClustering(),
    ]
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("estimator", "name", "values", "best"),
    [
        (GaussianMeanShift(), "bandwidth", [5, 0.4], 0.4),
        (TreeClustering(), "bandwidth", [5, 0.15], 0.15),
        (LBG(), "n_clusters", [2, 3], 3),
        (GaussianMixture(random_state=0), "n_components", [2, 3], 3),
    ],
)
def test_grid_search_over_a_pipeline(estimator, name, values, best):
    pipeline = make_pipeline(StandardScaler(), estimator)
    key = f"{pipeline.steps[1][0]}__{name}"
    search = GridSearchCV(pipeline, {key: values}, scoring="adjusted_rand_score", cv=2).fit(X, Y)
    assert search.best_params_ == {key: best}
    assert search.best_score_ == 1


def test_fits_repeat_and_touch_nothing(model):
    data, before = X.copy(), pickle.dumps(np.random.get_state())  # noqa: NPY002
    assert_array_equal(model.fit(data).cluster_centers_, clone(model).fit(data).cluster_centers_)
    assert adjusted_rand_score(Y, model.labels_) == 1
    assert_array_equal(data, X)
    assert pickle.dumps(np.random.get_state()) == before  # noqa: NPY002
    data[:] = 0
    assert_array_equal(model.predict(X), model.labels_)


@pytest.mark.parametrize("value", [0, 0.1, 1e9])
def test_identical_points(model, value):
    model.fit(np.full((10, 2), value))
    assert len(set(model.labels_)) == 1
    assert_allclose(model.cluster_centers_, value, rtol=1e-12)


@pytest.mark.parametrize(("scale", "origin"), [(1, 1e9), (1e-12, 0), (1e12, 0)])
def test_origin_and_units_do_not_matter(model, scale, origin):
    plain, moved = clone(model).fit(X), model.fit(X * scale + origin)
    assert_array_equal(moved.predict(X * scale + origin), plain.labels_)
    assert_allclose((moved.cluster_centers_ - origin) / scale, plain.cluster_centers_, atol=1e-4)


def test_array_layouts(model):
    expected, locked = clone(model).fit(X).cluster_centers_, X.copy()
    locked.flags.writeable = False
    strided = np.repeat(X, 2, axis=1)[:, ::2]
    for data in (X.astype(np.float32), X.astype(int), np.asfortranarray(X), strided, locked):
        assert_array_equal(model.fit(data).cluster_centers_, expected)
    with pytest.raises(ValueError, match=r"1 features.* 2 features"):
        model.predict(X[:, :1])


def test_a_refused_fit_leaves_the_model_as_it_was(model):
    labels = model.fit(X).labels_
    with pytest.raises(ValueError, match="masked"):
        model.fit(np.ma.masked_equal(X, 0))
    with pytest.raises(ValueError, match="at most 1e140"):
        model.fit(X[:, :1] * 1e200)
    assert_array_equal(model.predict(X), labels)


@pytest.mark.parametrize(
    "twin", [copy.copy, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))]
)
def test_copies(model, twin):
    assert_array_equal(twin(model).fit_predict(X), twin(model.fit(X)).predict(X))
    assert type(twin(model)) is type(model)


@pytest.mark.parametrize("twin", [lambda m: m, copy.deepcopy])
def test_what_was_learned_cannot_be_changed_by_halves(model, twin):
    model = twin(model.fit(X))
    for name in {name for name in vars(model) if name.endswith("_")} - {
        "labels_",
        "n_features_in_",
    }:
        with pytest.raises(AttributeError, match=name):
            setattr(model, name, getattr(model, name))
    with pytest.raises(ValueError, match="read-only"):
        model.cluster_centers_ += 5
    assert_array_equal(model.predict(X), model.labels_)


@pytest.mark.parametrize("names", [["a", "b"], [7, 3], [0, 1]])
def test_columns_are_matched_by_name(model, names, tmp_path):
    frame = pd.DataFrame(X, columns=names)
    pgm_ext.save(model.fit(frame), tmp_path / "model")
    for fitted in (model, pgm_ext.load(tmp_path / "model")):
        assert_array_equal(fitted.predict(frame[names[::-1]]), model.labels_)


def test_other_columns_are_refused(model):
    with pytest.raises(ValueError, match=r"\[7, 4\].*\[7, 3\]"):
        model.fit(pd.DataFrame(X, columns=[7, 3])).predict(pd.DataFrame(X, columns=[7, 4]))


def test_options_for_each_feature_are_matched_by_name():
    frame, means = pd.DataFrame(X, columns=["a", "b"]), [[0, 0], [30, 0], [0, 30]]
    shift = GaussianMeanShift(pd.Series({"b": 3, "a": 2})).fit(frame)
    assert shift.bandwidth_.tolist() == [2, 3]
    swapped = pd.DataFrame(means, columns=["a", "b"])[["b", "a"]]
    assert_allclose(GaussianMixture(3, means_init=swapped).fit(frame).means_, means, atol=1)


@pytest.mark.parametrize("weighted", [LBG(3), GaussianMeanShift(3), GaussianMeanShift()])
def test_weights_follow_the_index(weighted):
    frame, weights = pd.DataFrame(X), pd.Series(1.0 + Y)
    expected = clone(weighted).fit(X, sample_weight=weights.to_numpy()).cluster_centers_
    assert_array_equal(weighted.fit(frame, sample_weight=weights[::-1]).cluster_centers_, expected)


def test_masks_in_lists_and_times_are_refused(model):
    with pytest.raises(ValueError, match="X must be finite"):
        model.fit(list(np.ma.masked_equal(X, 0)))
    with pytest.raises(ValueError, match="times"):
        model.fit(X.astype(int).astype("timedelta64[s]"))
