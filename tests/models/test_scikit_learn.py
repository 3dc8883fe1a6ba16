"""The models of tables in scikit-learn's pipelines and searches."""

import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline

from pgm_ext.factors import LogLinearFactor
from pgm_ext.learning import ContrastiveDivergence, ExpectationMaximization, MaximumLikelihood
from pgm_ext.models import MarkovRandomField, MixtureOfTrees
from pgm_ext.models import RestrictedBoltzmannMachine as RBM

RNG = np.random.default_rng(0)
LABELS = RNG.integers(2, size=200)
FRAME = pd.DataFrame(LABELS[:, None] ^ (RNG.random((200, 3)) < 0.1), columns=list("abc"))
PAIRS = FRAME.assign(d=LABELS[::-1], e=LABELS[::-1])  # two causes
BRIEF = ContrastiveDivergence(n_epochs=30, learning_rate=0.1)
SEARCHES = {  # a model, its estimator, and a grid whose last setting is the best
    "machine": (RBM(1), BRIEF, {"n_hidden": [1, 2]}),
    "field": (
        MarkovRandomField([("a", "b"), ("c",)]),
        MaximumLikelihood(),
        {"edges": [[("a", "b"), ("c",)], [("a", "b", "c")]]},
    ),
    "mixture": (
        MixtureOfTrees(1, shrinkage=0, equivalent_sample_size=1),
        ExpectationMaximization(),
        {"edge_penalty": [1e6, 0]},
    ),
}
each_model = pytest.mark.parametrize(
    ("model", "estimator", "grid"), SEARCHES.values(), ids=SEARCHES
)


@each_model
def test_cross_validation_scores_held_out_rows(model, estimator, grid):
    first, second = FRAME[:100], FRAME[100:]
    pairs = (second, first), (first, second)
    expected = [clone(model).fit(train, estimator).score(held) for train, held in pairs]
    for y in None, LABELS:
        found = cross_val_score(model, FRAME, y, cv=2, params={"estimator": estimator})
        assert_allclose(found, expected)


@each_model
def test_a_grid_search_finds_the_better_model(model, estimator, grid):
    search = GridSearchCV(model, grid, cv=2, n_jobs=2, error_score="raise")
    with parallel_config("threading"):
        search.fit(PAIRS)
    assert search.best_index_ == 1
    assert pickle.loads(pickle.dumps(search)).score(PAIRS) == search.best_estimator_.score(PAIRS)


@each_model
@pytest.mark.parametrize("mistake", ["exact", MaximumLikelihood, 3, {"max_iter": 3}])
def test_a_mistaken_estimator_is_not_taken_for_y(model, estimator, grid, mistake):
    with pytest.raises(TypeError, match="estimator must be"):
        clone(model).fit(FRAME, mistake)
    with pytest.raises(TypeError, match="by name as well"):
        clone(model).fit(FRAME, estimator, estimator=estimator)


def test_a_machine_feeds_a_classifier_named_features():
    pipeline = make_pipeline(RBM(2), LogisticRegression()).set_output(transform="pandas")
    pipeline = clone(pipeline).set_params(restrictedboltzmannmachine__n_hidden=3)
    pipeline.fit(FRAME.to_numpy(), LABELS, restrictedboltzmannmachine__estimator=BRIEF)
    assert pipeline.score(FRAME.to_numpy(), LABELS) > 0.9
    names = ["hidden_0", "hidden_1", "hidden_2"]
    assert (
        list(pipeline[:-1].get_feature_names_out()) == list(pipeline[1].feature_names_in_) == names
    )
    assert pipeline.n_features_in_ == 3


def test_a_copied_machine_is_read_only_too():
    with pytest.raises(ValueError, match="read-only"):
        RBM.from_parameters([[1.0]], [0], [0]).copy().weights[0, 0] = 2


def test_a_cloned_field_keeps_its_structure():
    model = MarkovRandomField(nx.Graph([("b", "a")]), ["h"], state_names={"a": [1, 0, 2]})
    model.add_edges_from([("h", "a"), ("h", "c")])
    model.remove_edge("a", "b")
    model.add_factors(LogLinearFactor(["b", "c"], [2, 2], {"agree": np.eye(2)}))
    twin = clone(model.fit(FRAME))
    assert list(twin.edges) == list(model.edges)
    assert twin.fit(FRAME).weights_ == model.weights_
    assert_array_equal(twin.score_samples(FRAME), model.score_samples(FRAME))
    twin.add_edge("a", "c")
    assert not model.has_edge("a", "c")
    assert list(twin.set_params(edges=[("a", "h")]).edges) == [("a", "h"), ("b", "c")]
    assert twin.fit(FRAME).get_cardinality("a") == 3


def test_a_fields_numbers_of_states_must_agree():
    with pytest.raises(ValueError, match="latents gives 'h' 3 states"):
        MarkovRandomField([("a", "h")], {"h": 3}, state_names={"h": ["off", "on"]})


def test_a_field_scores_each_row_with_its_gaps_summed_out():
    model = MarkovRandomField([("a", "b"), ("b", "c")]).fit(FRAME, None, 1 + LABELS)
    joint = (model.factors[0] * model.factors[1]).normalize(inplace=False)
    rows = FRAME[:40].mask(np.random.default_rng(1).random((40, 3)) < 0.4)
    cells = ([(v, int(s)) for v, s in row.dropna().items()] for _, row in rows.iterrows())
    expected = [joint.reduce(seen, inplace=False).values.sum() for seen in cells]
    assert_allclose(np.exp(model.score_samples(rows)), expected)
    assert model.predict_proba(rows).equals(model.predict_probability(rows))


def test_log_z_is_a_float_that_unpacks():
    found = RBM.from_parameters([[0.0]], [0], [0]).log_partition()
    value, error, kind = pickle.loads(pickle.dumps(found))
    assert isinstance(found, float)
    assert found == value == found[0] == found.value == pytest.approx(np.log(4))
    assert (error, kind) == (found.error, found.kind) == (0, "exact")
