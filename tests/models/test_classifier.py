import itertools

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pgmpy.inference import VariableElimination
from sklearn.datasets import load_iris, load_wine
from sklearn.ensemble import AdaBoostClassifier
from sklearn.metrics import mutual_info_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import pgm_ext
from pgm_ext.learning import ExpectationMaximization
from pgm_ext.models import BayesianNetworkClassifier as Classifier

EDGES = [("ill", "fever"), ("fever", "sweat"), ("ill", "cough"), ("smoker", "ill")]
each_structure = pytest.mark.parametrize("structure", ["naive", "tan", "learned", EDGES], ids=str)


def patients(n_rows=400, empty=0.0, seed=0):
    rng = np.random.default_rng(seed)
    smoker = rng.random(n_rows) < 0.3
    ill = rng.random(n_rows) < 0.25 + 0.4 * smoker
    fever = 37 + 1.5 * ill + 0.5 * rng.normal(size=n_rows)
    sweat = np.where(fever + 0.3 * rng.normal(size=n_rows) > 38, "wet", "dry")
    cough = rng.binomial(3, 0.2 + 0.5 * ill)
    X = pd.DataFrame({"smoker": smoker, "fever": fever, "sweat": sweat, "cough": cough})
    return X.mask(rng.random(X.shape) < empty), pd.Series(np.where(ill, "yes", "no"), name="ill")


def evidence_of(network, row):
    def state(name, cell):
        states = network.states[name]
        return next(s for s in states if (cell in s if isinstance(s, pd.Interval) else cell == s))

    return {name: state(name, cell) for name, cell in row.dropna().items()}


@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")  # scikit-learn's own
@parametrize_with_checks([Classifier(), Classifier("naive"), Classifier("learned")])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@each_structure
def test_answers_are_those_of_pgmpy_on_the_fitted_network(structure):
    X, y = patients(empty=0.3)
    model = Classifier(structure).fit(X, y)
    network, rows = model.network_, X[:12]
    assert network.check_model()
    engine = VariableElimination(network)
    found = model.predict_proba(rows), model.score_samples(rows), model.score_samples(rows, y[:12])
    for (place, row), posterior, alone, joint in zip(rows.iterrows(), *found, strict=True):
        evidence = evidence_of(network, row)
        expected = engine.query(["ill"], evidence, show_progress=False).values
        assert_allclose(posterior, expected)
        whole = engine.query(["ill", *evidence], show_progress=False)
        probability = whole.get_value(ill=y[place], **evidence)
        assert np.exp(joint) == pytest.approx(probability)
        assert np.exp(alone) * expected[int(y[place] == "yes")] == pytest.approx(probability)


@each_structure
def test_every_structure_learns_from_rows_with_empty_cells(structure):
    model = Classifier(structure).fit(*patients(1000, empty=0.3))
    assert model.score(*patients(1000, seed=1)) > 0.92
    assert model.converged_
    assert (np.diff(model.trace_) > -1e-8).all()


def test_naive_bayes_with_bdeu_is_the_textbook_formula():
    X, y = pd.DataFrame({"x": list("aaab")}), [0, 0, 1, 1]
    model = Classifier("naive", equivalent_sample_size=4).fit(X, y)
    assert_allclose(model.predict_proba(X[2:]), [[3 / 5, 2 / 5], [1 / 3, 2 / 3]])


def test_the_tree_has_the_greatest_conditional_mutual_information():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=2000)
    X = (rng.random((2000, 5)) < [0.5, 0.1, 0.3, 0.2, 0.15]).cumsum(axis=1) % 2
    X = X[:, [3, 0, 4, 1, 2]] ^ y[:, None]
    graph = nx.Graph()
    for u, v in itertools.combinations(range(5), 2):
        gains = [(y == k).sum() * mutual_info_score(*X[y == k].T[[u, v]]) for k in (0, 1)]
        graph.add_edge(u, v, weight=sum(gains))
    expected = set(map(frozenset, nx.maximum_spanning_tree(graph).edges))
    gaps = rng.random(X.shape) < 0.2
    gaps[:, 0] = gaps[:, 1] = np.arange(2000) < 1000  # empty together, though not neighbours
    for table in X, np.where(gaps, np.nan, X):
        network = Classifier().fit(table, y).network_
        assert set(network.successors("class")) == set(range(5))
        assert {frozenset(edge) for edge in network.edges if "class" not in edge} == expected


def test_columns_that_are_never_filled_together_leave_the_rest_of_the_tree_alone():
    X, y = patients(1000)
    X = X.assign(smoker=X["smoker"].mask(X.index < 500), cough=X["cough"].mask(X.index >= 500))
    assert {"fever", "sweat"} in map(set, Classifier().fit(X, y).network_.edges)


def test_em_is_not_misled_by_cells_that_are_missing_at_random():
    rng = np.random.default_rng(0)
    a = rng.random(20_000) < 0.5
    b = a ^ (rng.random(len(a)) < 0.2)
    X = pd.DataFrame({"a": a, "b": b}).astype(float)
    X.loc[b & (rng.random(len(a)) < 0.8), "a"] = np.nan
    edges, em = [("class", "a"), ("a", "b")], ExpectationMaximization(tol=1e-8)
    network = Classifier(edges).fit(X, rng.integers(2, size=len(a)), estimator=em).network_
    assert_allclose(network.get_cpds("b").values, [[0.8, 0.2], [0.2, 0.8]], atol=0.02)


@pytest.mark.parametrize("dtype", ["str", object, "category"])
def test_an_unseen_category_is_unobserved(dtype):
    X, y = patients()
    kinds = pd.CategoricalDtype(["wet", "damp", "dry"]) if dtype == "category" else dtype
    model = Classifier().fit(X.astype({"sweat": kinds}), y)
    unseen = X.assign(sweat="damp", cough=7).astype({"sweat": kinds})
    empty = X.assign(sweat=None, cough=pd.NA)
    assert_array_equal(model.predict_proba(unseen), model.predict_proba(empty))
    prior = model.predict_proba(empty.assign(smoker=None, fever=np.nan))
    assert_allclose(prior[0], y.value_counts(normalize=True).sort_index(), atol=1e-3)


@pytest.mark.parametrize("structure", ["naive", "tan", "learned"])
@pytest.mark.parametrize("dtype", ["str", "category"])
def test_useless_columns_do_no_harm(structure, dtype):
    X, y = patients(6000)
    words = np.random.default_rng(1).integers(300, size=len(X))
    wide = X.assign(row=X.index.astype(str), word=words.astype(str), same=1.5, blank=np.nan)
    wide = wide.astype({"row": dtype}).assign(day=pd.date_range("2020", periods=len(X)))
    plain, found = (Classifier(structure).fit(table[:5000], y[:5000]) for table in (X, wide))
    assert found.score(wide[5000:], y[5000:]) >= plain.score(X[5000:], y[5000:]) - 0.005
    assert found.network_.states["row"] == ["(other)"]


def test_a_column_of_many_telling_values_is_used():
    towns = np.random.default_rng(0).integers(100, size=2000)
    X = pd.DataFrame({"town": [*towns.astype(str), "once", "twice", "twice"]})
    model = Classifier().fit(X, [*towns % 2, 1, 1, 1])
    assert model.score(X[:2000], towns % 2) == 1
    rare, unseen = model.predict_proba(pd.DataFrame({"town": ["once", "never"]}))
    assert rare[1] > 0.7
    assert unseen[1] == pytest.approx(0.5, abs=0.05)


def test_few_whole_numbers_are_categories_and_other_numbers_are_cut():
    X, y = patients(empty=0.1)
    states = Classifier().fit(X.assign(age=np.arange(400) % 60), y).network_.states
    assert states["cough"] == [0, 1, 2, 3]
    for name in "fever", "age":
        assert (states[name][0].left, states[name][-1].right) == (-np.inf, np.inf)


@pytest.mark.parametrize("n_rows", [300, 20_000])
@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e12, 1), (0, 1e-300), (0, 1e300)])
def test_cuts_find_a_narrow_band_at_any_scale(n_rows, offset, scale):
    x = np.arange(n_rows) / n_rows
    X, y = offset + scale * 100 * x[:, None], (x > 0.33) & (x < 0.43)
    assert Classifier().fit(X, y).score(X, y) > 0.999


def test_columns_that_tell_only_together_are_cut_too():
    X = np.random.default_rng(0).normal(size=(1000, 4))
    assert cross_val_score(Classifier(), X, X[:, 0] * X[:, 1] > 0, cv=2).mean() > 0.88


@given(st.lists(st.tuples(st.floats(), st.booleans()), min_size=1, max_size=30))
def test_any_numbers_give_a_sound_model(rows):
    x, y = zip(*rows, strict=True)
    model = Classifier().fit(X := np.array(x)[:, None], y)
    model.parameters_.check()
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)
    assert np.isfinite(model.score_samples(X, y)).all()


def test_thousands_of_columns_do_not_underflow():
    rng = np.random.default_rng(0)
    y = np.arange(40) % 2
    X = np.where(rng.random((40, 2000)) < 0.1, np.nan, y[:, None] ^ (rng.random((40, 2000)) < 0.2))
    model = Classifier("naive").fit(X, y)
    assert model.score(X, y) == 1
    assert -np.inf < model.score_samples(X).max() < -745


@each_structure
def test_weights_count_as_repetitions(structure):
    X, y = patients(200, empty=0.2)
    weights = np.random.default_rng(0).integers(4, size=200)
    rows = X.index.repeat(weights)
    weighted = Classifier(structure).fit(X, y, weights)
    repeated = Classifier(structure).fit(X.loc[rows], y.loc[rows])
    assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X))


def test_weights_that_sum_to_one_are_shares_of_the_rows():
    X, y = load_wine(return_X_y=True)
    shared = Classifier().fit(X, y, np.full(len(y), 1 / len(y)))
    assert_allclose(shared.predict_proba(X), Classifier().fit(X, y).predict_proba(X), atol=0.02)
    assert AdaBoostClassifier(Classifier("naive"), n_estimators=3).fit(X, y).score(X, y) > 0.97


def test_a_search_compares_structures_by_accuracy():
    X, y = load_iris(return_X_y=True, as_frame=True)
    alone = [("target", "sepal width (cm)")]
    search = GridSearchCV(Classifier(), {"structure": [alone, "tan"]}, cv=3).fit(X, y)
    assert search.best_params_ == {"structure": "tan"}
    assert search.score(X, y) == (search.predict(X) == y).mean() > 0.93


def test_frames_arrays_and_lists_agree_and_stay_as_they_were():
    X, y = patients(empty=0.2)
    before, model = X.copy(), Classifier().fit(X, y)
    expected = model.predict_proba(X)
    masked = np.ma.array(X.fillna({"fever": 0}).to_numpy(), mask=X.isna())
    for table in X.to_numpy(), X.to_numpy().tolist(), X.convert_dtypes(), masked:
        assert_allclose(model.predict_proba(table), expected)
        assert_allclose(Classifier().fit(table, y).predict_proba(X), expected)
    assert_array_equal(model.predict_proba(X.iloc[:, ::-1]), expected)
    assert model.feature_names_in_.tolist() == list(X)
    pd.testing.assert_frame_equal(X, before)


def test_samples_come_in_the_form_of_the_training_rows():
    X, y = patients(2000)
    model = Classifier().fit(X, y)
    drawn, labels = model.sample(5000, seed=0)
    assert drawn.dtypes.equals(X.dtypes)
    for label in "yes", "no":
        assert (labels == label).mean() == pytest.approx((y == label).mean(), abs=0.02)
        found, expected = drawn[labels == label], X[y == label]
        assert_allclose(*(t.mean(numeric_only=True) for t in (found, expected)), atol=0.1)


def test_the_class_takes_its_name_from_the_edges_or_from_y():
    X, y = patients()
    assert set(Classifier(EDGES).fit(X, y.to_numpy()).network_.edges) == set(EDGES)
    assert "class" in Classifier([("class", "fever")]).fit(X, y).network_
    assert "class" in Classifier().fit(X, y.rename("fever")).network_
    assert "class_" in Classifier().fit(X.assign(**{"class": 1}), list(y)).network_


def test_a_graphs_edges_serve_as_a_structure_and_can_be_saved(tmp_path):
    X, y = patients(empty=0.1)
    model = Classifier(nx.DiGraph(EDGES).edges).fit(X, y.astype("category"))
    pgm_ext.save(model, tmp_path / "model")
    loaded = pgm_ext.load(tmp_path / "model")
    assert set(loaded.structure) == set(EDGES)
    assert_array_equal(loaded.predict(X), model.predict(X))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"structure": "bush"}, "'bush'"),
        ({"structure": ["ab"]}, "'ab'"),
        ({"structure": [("ill", "fever"), ("fever", "ill")]}, "cycle"),
        ({"structure": [("ill", "fevre")]}, "fevre"),
        ({"structure": [("sick", "fever")]}, "'ill'.*'sick'"),
        ({"structure": [("sweat", "fever")]}, "the class"),
        ({"max_parents": 2}, "learned"),
        ({"structure": "learned", "max_parents": 0}, "max_parents"),
        ({"equivalent_sample_size": 0}, "equivalent_sample_size"),
    ],
)
def test_fit_refuses_bad_options_and_keeps_what_was_learned(options, message):
    X, y = patients(50)
    model = Classifier().fit(X, y)
    parameters = model.parameters_
    with pytest.raises(ValueError, match=message):
        model.set_params(**options).fit(X, y)
    assert model.parameters_ is parameters


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model, X, y: model.predict(X.drop(columns="cough")), "lacks the column 'cough'"),
        (lambda model, X, y: model.predict(X.assign(age=1)), "no column 'age'"),
        (lambda model, X, y: model.predict(X.assign(fever="high")), "'fever' held numbers"),
        (lambda model, X, y: model.predict(X[:0]), "needs rows"),
        (lambda model, X, y: model.score_samples(X, ["maybe"] * 50), "unknown class 'maybe'"),
        (lambda model, X, y: model.fit(X, y.mask(y.index == 7)), "position 7"),
        (lambda model, X, y: model.score(X, [1] * 50), "y holds 1, but the classes"),
        (lambda model, X, y: model.fit(X, y[::-1]), "by label.*by position"),
        (lambda model, X, y: model.fit(X, y, X["cough"][::-1]), "by label.*by position"),
        (lambda model, X, y: model.fit(X, y, [-1] * 50), "non-negative"),
        (lambda model, X, y: model.fit(X.assign(wave=1j), y), "'wave'"),
    ],
)
def test_bad_input_is_named(call, message):
    X, y = patients(50)
    with pytest.raises(ValueError, match=message):
        call(Classifier().fit(X, y), X, y)
