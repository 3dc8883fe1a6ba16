"""The model's interface: parameters, inputs, queries, sampling and its pgmpy face."""

import copy
import itertools
import pickle
import warnings
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pgmpy.inference import VariableElimination
from pgmpy.models import DiscreteBayesianNetwork, DynamicBayesianNetwork
from scipy.stats import norm
from sklearn.exceptions import NotFittedError

from pgm_ext.errors import ApproximationWarning, TooLargeError
from pgm_ext.inference import AutoInference, BeamSearch, ExactInference, Gibbs, MeanField
from pgm_ext.models import FactorialHMM

ARGUMENTS = {
    "start": [[0.3, 0.7], [0.5, 0.5, 0.0]],
    "transitions": [[[0.9, 0.1], [0.2, 0.8]], [[0.8, 0.2, 0], [0.1, 0.6, 0.3], [0.3, 0.1, 0.6]]],
    "means": [[0, 1], [0, 3, 7]],
    "covariance": 0.25,
}
Y = np.array([1.0, 3.0, 4.0, 8.0, 7.0])
COPIERS = [FactorialHMM.copy, copy.copy, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))]


@pytest.fixture
def model():
    return FactorialHMM.from_parameters(**ARGUMENTS, names=["a", "b"])


def standard_normal(n_outputs=1):
    return FactorialHMM.from_parameters([[1]], [[[1]]], [[[0] * n_outputs]], np.eye(n_outputs))


@pytest.mark.parametrize(
    "y",
    [
        [0, np.nan, 0],
        [0, None, 0],
        [pd.NA, 0, 0],
        np.ma.array([0, 99, 0], mask=[0, 1, 0]),
        pd.Series([0, pd.NA, 0], dtype="Int64"),
    ],
)
def test_missing_values_add_nothing(y):
    assert standard_normal().score(y) == pytest.approx(-1.837877, abs=1e-6)


def test_nothing_observed_gives_the_prior(model):
    assert model.score([np.nan] * 3) == pytest.approx(0, abs=1e-12)
    marginals = ExactInference(model.given([np.nan] * 2)).infer().marginals
    assert_allclose(marginals[:, 0, :2], [[0.3, 0.7], [0.41, 0.59]])


def test_scores_of_sequences_add(model):
    total = model.score(Y[:1]) + model.score(Y[1:4])
    for y in ([Y[:1], Y[1:4]], [[1], [3, 4, 8]], iter([Y[:1], Y[1:4]])):
        assert model.score(y) == pytest.approx(total)
    assert model.score([Y, Y], n_jobs=2) == model.score(np.stack([Y, Y])[..., None])


def test_nested_lists_are_rows_where_they_fit(model):
    assert model.decode(Y[:, None].tolist()).shape == (5, 2)
    assert len(model.decode([Y.tolist(), Y.tolist()])) == 2
    assert standard_normal(2).decode([[0, 1], [2, 3], [4, 5]]).shape == (3, 1)
    assert standard_normal(2).decode(list(np.eye(2))).shape == (2, 1)
    assert len(standard_normal(2).decode([[[0, 1], [2, 3]]] * 3)) == 3


@pytest.mark.parametrize(
    "y",
    [Y.astype("float32"), Y.astype(int), np.repeat(Y, 2)[::2], np.broadcast_to(Y, 5), tuple(Y)],
)
def test_layout_makes_no_difference(model, y):
    assert model.score(y) == model.score(Y)


def test_decode_keeps_the_index(model):
    series = pd.Series(Y, pd.date_range("2020", periods=5))
    paths = model.decode(series)
    assert paths.index.equals(series.index)
    assert list(paths) == ["a", "b"]
    assert_array_equal(paths, model.decode(Y))
    assert paths["b"].tolist() == [0, 1, 1, 2, 2]


def test_an_approximation_says_so(model):
    cramped = partial(AutoInference, memory_limit=1)
    for method in (model.score, model.disaggregate):
        with pytest.warns(ApproximationWarning):
            method(Y, engine=cramped)
    with warnings.catch_warnings(action="error"):  # a beam that drops nothing proves its path
        assert_array_equal(model.decode(Y, engine=cramped), model.decode(Y))
    assert model.score(Y, engine=partial(BeamSearch, width=1)) < model.score(Y)
    with pytest.raises(TypeError, match="Gibbs gives no value"):
        model.score(Y, engine=Gibbs)
    with pytest.raises(TypeError, match="engine class"):
        model.score(Y, engine="exact")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"start": [[0.3, 0.3], [1, 0, 0]]}, r"sum of start\[0\]"),
        ({"start": [[-1, 2], [1, 0, 0]]}, r"start\[0\] must be non-negative"),
        ({"start": []}, "one array per chain"),
        ({"transitions": [np.eye(2)]}, "transitions must list one array per chain"),
        ({"transitions": [np.eye(2)] * 2}, r"transitions\[1\].*\(3, 3\), not \(2, 2\)"),
        ({"means": [[0, np.nan], [0, 1, 2]]}, r"means\[0\] must be finite"),
        ({"covariance": np.eye(2)}, r"means\[0\].*\(2, 2\), not \(2,\)"),
        ({"covariance": 0}, "positive definite"),
        ({"covariance": [[1, 0.5], [0, 1]]}, "symmetric"),
        ({"state_variances": [[1, -1], [1, 1, 1]]}, r"state_variances\[0\]"),
        ({"names": ["a", "a"]}, "distinct name"),
    ],
)
def test_bad_parameters_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        FactorialHMM.from_parameters(**ARGUMENTS | change)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (np.zeros((4, 2)), r"\(any, 1\), not \(4, 2\)"),
        ([Y, np.array([0, np.inf])], r"Sequence 1 must be finite, but is inf at \[1\]"),
        ([], "empty"),
        (np.zeros(0), "empty"),
        (pd.DataFrame({"day": ["x"]}), "Column 'day'"),
        (pd.DataFrame({"day": pd.date_range("2020", periods=2)}), "Column 'day'"),
    ],
)
def test_bad_sequences_are_named(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.score(y)


def test_misuse_says_what_to_do(model):
    with pytest.raises(TypeError, match=r"given\(y\)"):
        MeanField(model)
    with pytest.raises(NotFittedError):
        FactorialHMM([2]).given(Y)
    with pytest.raises(ValueError, match="one sequence"):
        model.given([Y, Y])
    with pytest.raises(ValueError, match=r"n_states\[1\]"):
        FactorialHMM([2, 0])
    with pytest.raises(TooLargeError):
        model.sample(10**12)
    with pytest.raises(TooLargeError):
        model.unroll(10**9)


def test_the_model_shares_nothing_with_its_inputs():
    means, y = np.array([[0.0], [1.0]]), Y.copy()
    model = FactorialHMM.from_parameters([[0.5, 0.5]], [np.eye(2)], [means], 1)
    network, before = model.given(y), model.score(y)
    means[:], y[:] = 9, 9
    assert ExactInference(network).log_partition() == model.score(Y) == before


def test_samples_follow_the_model():
    variances = [[0, 1], [0, 0, 3]]
    model = FactorialHMM.from_parameters(**ARGUMENTS, state_variances=variances)
    y, states = model.sample(50_001, seed=0)
    for path, expected in zip(states.T, ARGUMENTS["transitions"], strict=True):
        assert_allclose(pd.crosstab(path[:-1], path[1:], normalize="index"), expected, atol=0.015)
    assert not ((states[:-1, 1] == 0) & (states[1:, 1] == 2)).any()
    chosen = y[(states == [1, 2]).all(axis=1)]
    assert (chosen.mean(), chosen.var()) == pytest.approx((8, 4.25), rel=0.06)
    firsts = [model.sample(1, seed=seed).states[0] for seed in range(400)]
    assert_allclose(np.mean(firsts, axis=0), [0.7, 0.5], atol=0.07)
    assert_array_equal(model.sample(50_001, seed=0).observations, y)


def test_it_is_a_dynamic_bayesian_network(model):
    assert isinstance(model, DynamicBayesianNetwork)
    assert set(model.get_inter_edges()) == {(("a", 0), ("a", 1)), (("b", 0), ("b", 1))}
    assert_allclose(model.get_cpds(("b", 1)).values.T, ARGUMENTS["transitions"][1])
    assert DynamicBayesianNetwork.check_model(model)
    assert model.get_constant_bn().check_model()
    assert model.simulate(3, 3, seed=0, show_progress=False).shape == (3, 6)
    assert len(model.subgraph([("a", 0), ("a", 1)]).edges) == 1
    assert len(model.moralize().edges) == 2
    model.initialize_initial_state()


def test_edits_are_refused_except_on_a_plain_copy(model):
    for edit in (
        lambda: model.add_edge(("a", 0), ("b", 0)),
        lambda: model.remove_node(("a", 0)),
        lambda: model.remove_cpds(("a", 0)),
    ):
        with pytest.raises(TypeError, match="to_dynamic_network"):
            edit()
    with pytest.raises(ValueError, match="read-only"):
        model.get_cpds(("a", 0)).values[0] = 1
    plain = model.to_dynamic_network()
    assert plain.check_model()
    plain.add_edge(("a", 0), ("b", 0))
    assert (len(plain.edges), len(model.edges)) == (4, 2)


def test_the_unrolled_network_gives_the_same_marginals(model):
    y = np.array([1.2, np.nan, 3.5, 7.4])
    network = model.unroll(4, y)
    assert type(network) is DiscreteBayesianNetwork
    evidence = {f"output_{t}": 1 for t in range(4)}
    posterior, theirs = ExactInference(model.given(y)).infer(), VariableElimination(network)
    for name, t in posterior:
        expected = theirs.query([f"{name}_{t}"], evidence, show_progress=False)
        assert_allclose(posterior[name, t].values, expected.values, atol=1e-12)
    assert set(model.unroll(1)) == {"a_0", "b_0"}


def test_state_variances_add():
    model = FactorialHMM.from_parameters([[1]] * 2, [[[1]]] * 2, [[1], [2]], 1, [[2], [5]])
    assert model.score([11.0]) == pytest.approx(norm.logpdf(11, 3, np.sqrt(8)))
    assert_allclose(model.disaggregate([11.0, np.nan]), [[3, 7], [1, 2]])


@pytest.mark.parametrize("copier", COPIERS)
def test_copies_keep_class_and_answers(model, copier):
    twin = copier(model)
    assert type(twin) is FactorialHMM
    assert twin.score(Y) == model.score(Y)
    assert list(twin.edges) == list(model.edges)
    assert not twin.parameters_.means[0].flags.writeable
    unfitted = FactorialHMM([2], seed=3)
    assert copier(unfitted).fit(Y).score(Y) == unfitted.fit(Y).score(Y)


def test_masks_hold_within_a_list_of_rows():
    rows = np.ma.array([[0, -999], [-999, 0], [0, 0]], mask=[[0, 1], [1, 0], [0, 0]])
    assert standard_normal(2).score(list(rows)) == pytest.approx(4 * norm.logpdf(0))


def test_an_assignment_takes_effect_or_is_refused(model):
    expected = model.score(Y)
    shifted = (model.parameters_.means[0] + 5, model.parameters_.means[1])
    model.parameters_ = replace(model.parameters_, means=shifted)
    for wrong, message in [
        (ARGUMENTS, "not a dict"),
        (standard_normal().parameters_, "names and n_states"),
        (replace(model.parameters_, transitions=(np.eye(2),) * 2), r"transitions\[1\]"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            model.parameters_ = wrong
    with pytest.raises(AttributeError, match="names"):
        model.names = ("c", "d")
    assert model.score(Y + 5) == pytest.approx(expected)


@pytest.mark.parametrize("n_states", [[10**6], itertools.repeat(2)])
def test_oversized_chains_are_refused(n_states):
    with pytest.raises(TooLargeError, match="n_states"):
        FactorialHMM(n_states)
