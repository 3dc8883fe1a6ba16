import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pgmpy.inference import VariableElimination
from scipy import sparse
from scipy.special import logsumexp, softmax
from sklearn.datasets import load_digits
from sklearn.exceptions import NotFittedError
from sklearn.neural_network import BernoulliRBM

from pgm_ext.errors import ApproximationWarning, TooLargeError
from pgm_ext.inference import ExactInference
from pgm_ext.learning import ContrastiveDivergence, MaximumLikelihood, PseudoLikelihood
from pgm_ext.models.rbm import RestrictedBoltzmannMachine as RBM
from tests.oracles import undirected as oracle

QUICK = ContrastiveDivergence(n_epochs=3)
ROWS = np.random.default_rng(0).integers(2, size=(40, 5))


def random_machine(n_visible, n_hidden, seed=0, scale=1.0):
    rng = np.random.default_rng(seed)
    shapes = [(n_visible, n_hidden), n_visible, n_hidden]
    return RBM.from_parameters(*(rng.normal(0, scale, shape) for shape in shapes))


def joint_of(model):
    return oracle.machine_joint(model.weights, model.visible_bias, model.hidden_bias)


@pytest.mark.kernel
@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 6), st.integers(1, 5), st.integers(0, 99), st.sampled_from([0.1, 2, 300]))
def test_sums_match_enumeration(n_visible, n_hidden, seed, scale):
    model = random_machine(n_visible, n_hidden, seed, scale)
    states, logs = joint = joint_of(model)
    rows = np.random.default_rng(seed).integers(-1, 2, size=(5, n_visible))
    masked = np.ma.masked_less(rows, 0)
    assert tuple(model.log_partition()) == (pytest.approx(logsumexp(logs)), 0, "exact")
    expected = [oracle.log_likelihood(joint, [row]) for row in rows]
    assert_allclose(model.score_samples(masked), expected, atol=1e-9)
    posteriors = softmax([np.where(oracle.matches(states, row), logs, -np.inf) for row in rows], 1)
    assert_allclose(model.transform(masked), posteriors @ states[:, n_visible:], atol=1e-9)


@pytest.mark.kernel
@pytest.mark.parametrize("shape", [(3, 5), (5, 3)])
def test_samples_have_the_models_distribution(shape):
    model = random_machine(*shape)
    rows, counts = np.unique(model.sample(40_000, seed=0), axis=0, return_counts=True)
    assert_allclose(counts / 40_000, np.exp(model.score_samples(rows)), atol=0.008)


@pytest.mark.kernel
def test_annealing_agrees_with_the_exact_sum():
    model = random_machine(600, 12, scale=0.15)
    found = model.log_partition(n_sweeps=300)
    assert abs(found.value - model.log_partition().value) < 4 * found.error < 0.3
    assert model.log_partition(n_sweeps=300, n_jobs=2) == found


def test_large_machines_say_that_they_approximate():
    small = random_machine(30, 4, scale=0.5)
    idle = np.zeros((30, 30))  # hidden units that change no probability
    model = RBM.from_parameters(
        np.hstack([small.weights, idle]), small.visible_bias, np.r_[small.hidden_bias, idle[0]]
    )
    with pytest.warns(ApproximationWarning, match="annealed"):
        rows = model.sample(2000, seed=0, n_sweeps=100)
    assert_allclose(rows.mean(axis=0), small.sample(20_000, seed=0).mean(axis=0), atol=0.05)
    with pytest.warns(ApproximationWarning, match="standard error"):
        assert model.score(rows) == pytest.approx(small.score(rows), abs=0.08)
    with pytest.warns(ApproximationWarning, match="mean field"):
        assert_allclose(model.transform(np.full((1, 30), np.nan))[0, 4:], 0.5)
    with pytest.raises(TooLargeError, match=r"2\*\*30"):
        model.fit(rows, MaximumLikelihood())


def test_defaults_beat_scikit_learn_on_digits():
    rows = np.random.default_rng(0).permutation(load_digits().data > 7).astype(float)
    train, test = rows[:1200], rows[1200:]
    ours = RBM(12).fit(train).score(test)
    for rate in (0.01, 0.03, 0.1):
        peer = BernoulliRBM(12, learning_rate=rate, n_iter=30, random_state=0).fit(train)
        arrays = peer.components_.T, peer.intercept_visible_, peer.intercept_hidden_
        assert ours > RBM.from_parameters(*arrays).score(test)


@pytest.mark.parametrize(
    ("estimator", "missing"),
    [
        (ContrastiveDivergence(2, n_epochs=50), 0),
        (ContrastiveDivergence(fast_weights=True, n_epochs=50), 0),
        (ContrastiveDivergence(persistent=True, n_epochs=50), 0.3),
        (MaximumLikelihood(tol=1e-4), 0),
        (PseudoLikelihood(tol=1e-4), 0),
    ],
)
def test_estimators_recover_a_machine(estimator, missing):
    truth = random_machine(7, 2, scale=2)
    train, test = truth.sample(2000, seed=0), truth.sample(4000, seed=1)
    train[np.random.default_rng(0).random(train.shape) < missing] = np.nan
    before = train.copy()
    model = RBM(3).fit(train, estimator)
    assert model.score(test) > truth.score(test) - 0.03
    assert np.array_equal(train, before, equal_nan=True)


def test_engines_take_a_machine_and_follow_a_refit():
    frame = pd.DataFrame(ROWS, columns=list("abcde"))
    model = RBM(2).fit(ROWS, QUICK)
    assert len(model.factors) == 7 + len(model.edges)
    model.fit(frame, QUICK)
    evidence, expected = frame.iloc[0].to_dict(), model.transform(frame[list("edcba")])
    for engine in (ExactInference, VariableElimination):
        found = engine(model).query(["hidden_1"], evidence=evidence, show_progress=False).values
        assert found[1] / found.sum() == pytest.approx(expected["hidden_1"][0])
    assert list(model.sample(2)) == list("abcde")


@pytest.mark.parametrize(
    "layout", [np.asfortranarray, sparse.csr_array, np.ndarray.tolist, np.bool_, np.float32]
)
def test_any_layout_gives_the_same_machine(layout):
    model = RBM(3).fit(layout(ROWS), QUICK)
    assert_allclose(model.weights, RBM(3).fit(ROWS, QUICK).weights, rtol=1e-6)
    dtype = np.float32 if layout is np.float32 else np.float64
    assert model.weights.dtype == model.transform(layout(ROWS)).dtype == dtype


def test_identical_rows_give_a_finite_model():
    model = RBM(2).fit([[1, 0, 0]] * 10)
    assert -0.3 < model.score([[1, 0, 0]]) < 0
    assert np.isfinite(model.score([[0, 1, 1]]))


@pytest.mark.parametrize(
    "clone", [RBM.copy, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))]
)
def test_copies(clone):
    model = RBM(3)
    early, late = clone(model), clone(model.fit(ROWS, QUICK))
    assert type(early) is type(late) is RBM
    assert early.fit(ROWS, QUICK).score(ROWS) == late.score(ROWS) == model.score(ROWS)


def test_bad_input_is_named():
    model = RBM(2)
    with pytest.raises(NotFittedError):
        ExactInference(model)
    with pytest.raises(ValueError, match="255 in row 1, column 'b'"):
        model.fit(pd.DataFrame({"a": [0, 1], "b": [1, 255]}))
    with pytest.raises(ValueError, match="Column 'b'"):
        model.fit(pd.DataFrame({"a": [0, 1], "b": ["x", "y"]}))
    model.fit(ROWS / 2, QUICK)
    with pytest.raises(ValueError, match=r"0\.5 in row 0"):
        model.score(ROWS / 2)
    with pytest.raises(ValueError, match=r"\(any, 5\), not \(40, 4\)"):
        model.transform(ROWS[:, :4])
