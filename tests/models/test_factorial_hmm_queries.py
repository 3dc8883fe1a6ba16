"""Scores and marginals of several sequences, and the options of a factorial HMM."""

import itertools
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm

from pgm_ext.errors import ApproximationWarning
from pgm_ext.inference import AutoInference, BeamSearch, ExactInference, MeanField
from pgm_ext.learning import ExpectationMaximization
from pgm_ext.models import FactorialHMM

START = [np.array([0.3, 0.7]), np.array([0.2, 0.3, 0.5])]
MOVES = [np.array([[0.9, 0.1], [0.2, 0.8]]), 0.1 + 0.7 * np.eye(3)]
MEANS = [np.array([0, 1.0]), np.array([0, 2, 5.0])]
Y = np.array([0.4, np.nan, 5.2])


@pytest.fixture
def model():
    return FactorialHMM.from_parameters(START, MOVES, MEANS, 1.0, names=["a", "b"])


def enumerated(y):
    """Return the log-likelihood and the marginals, from every pair of paths."""
    weights, steps = np.zeros((len(y), 2, 3)), np.arange(len(y))
    paths = [np.array(list(itertools.product(range(k), repeat=len(y)))) for k in (2, 3)]
    for pair in itertools.product(*paths):
        weight = np.nanprod(norm.pdf(y, MEANS[0][pair[0]] + MEANS[1][pair[1]]))
        for start, moves, path in zip(START, MOVES, pair, strict=True):
            weight *= start[path[0]] * moves[path[:-1], path[1:]].prod()
        for m, path in enumerate(pair):
            weights[steps, m, path] += weight
    total = weights[0, 0].sum()
    return np.log(total), weights / total


def test_each_sequence_gets_its_own_answer(model):
    sequences = [Y, Y[:1]]
    scores, marginals = zip(*map(enumerated, sequences), strict=True)
    assert_allclose(model.score_samples(sequences), scores)
    assert_allclose(model.score_samples(Y), scores[:1])
    assert model.score(sequences) == pytest.approx(sum(scores))
    for found, expected in zip(model.predict_proba(sequences), marginals, strict=True):
        assert_allclose(found, expected)


def test_marginals_keep_a_time_index_with_gaps(model):
    index = pd.date_range("2020", periods=6, freq="h")
    y = pd.Series([*Y, 5, 6, 1], index)
    table = model.predict_proba(y.dropna()[::-1])
    assert table.index.equals(y.dropna().index[::-1])
    assert list(table.columns) == [("a", 0), ("a", 1), ("b", 0), ("b", 1), ("b", 2)]
    assert_allclose(table["b"][::-1], model.predict_proba(y.to_numpy())[y.notna(), 1])


def test_marginals_use_the_classifier():
    rng = np.random.default_rng(0)
    kettle = 100.0 * (np.arange(1500) % 50 < 3)
    other = rng.choice([0, 100.0, 200], 15).repeat(100) + rng.normal(0, 1, 1500)
    frame = pd.DataFrame({"kettle": kettle, "total": kettle + other})
    model = FactorialHMM.from_sources(frame[:1000], total="total")
    assert model.parameters_.classifier is not None
    table = model.predict_proba(frame["total"][1000:])
    assert_allclose(table.T.groupby(level="chain").sum(), 1)
    assert np.mean((table["kettle", 1] > 0.5) == (kettle[1000:] > 0)) > 0.98


@pytest.mark.parametrize(
    ("engine", "kind"),
    [
        (None, "exact"),
        (ExactInference, "exact"),
        (partial(AutoInference, time_limit=5), "exact"),
        (partial(BeamSearch, width=2), "lower_bound"),
        (MeanField, "lower_bound"),
    ],
)
def test_a_score_says_what_it_is(model, engine, kind):
    score = model.score(Y, engine=engine)
    assert score.kind == kind
    assert score <= enumerated(Y)[0] + 1e-9


def test_the_default_score_of_many_chains_is_a_bound():
    model = FactorialHMM.from_parameters(START[:1] * 40, MOVES[:1] * 40, MEANS[:1] * 40, 1.0)
    with pytest.warns(ApproximationWarning):
        assert model.score(Y).kind == "lower_bound"


def test_default_names_follow_the_chains(model):
    assert FactorialHMM().set_params(n_states=[2, 3, 4]).names[-1] == "chain_2"
    with pytest.raises(ValueError, match="name each"):
        model.set_params(n_states=[2, 3, 4])


def test_a_warm_start_refuses_what_it_cannot_honour(model):
    before = model.score_samples(Y)
    with pytest.raises(ValueError, match="n_init is 3"):
        model.fit(Y, ExpectationMaximization(n_init=3), warm_start=True)
    with pytest.raises(ValueError, match="state_variances"):
        model.set_params(state_variances=True).fit(Y, warm_start=True)
    assert_array_equal(model.score_samples(Y), before)
