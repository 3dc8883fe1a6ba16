"""`AutoInference.sample`: exact where that fits, and otherwise by Gibbs with a warning."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings

from pgm_ext import ApproximationWarning, ImpossibleEvidenceError, TooLargeError
from pgm_ext.inference import AutoInference, ExactInference
from pgm_ext.models import GridMRF, PositionEncodingDynamicTree
from tests.oracles.directed import assert_drawn_from
from tests.oracles.forms import FORMS, impossible_cases, possible_case
from tests.oracles.tables import Enumeration, markov, seeds

pytestmark = pytest.mark.filterwarnings("error::pgm_ext.ApproximationWarning")


@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=10)
@given(seeds)
def test_small_networks_are_sampled_exactly(form, seed):
    case = possible_case(form, seed, zeros=0.1)
    frame = AutoInference(case.network).sample(2000, **case.known)
    assert list(frame) == list(case.truth.states)
    assert_drawn_from(frame, case.truth, list(frame)[-4:])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("form", FORMS)
def test_beyond_the_limits_gibbs_samples_and_says_so(form):
    case = possible_case(form, 3)
    engine = AutoInference(case.network, memory_limit=1)
    with pytest.warns(ApproximationWarning, match="approximation by Gibbs: .*memory_limit"):
        frame, again = (engine.sample(2000, **case.known) for _ in range(2))
    assert frame.equals(again)
    assert_drawn_from(frame, case.truth, case.free[:2], slack=8)


@pytest.mark.parametrize("form", FORMS)
def test_impossible_evidence_is_refused(form):
    for case in impossible_cases(form, 0):
        with pytest.raises(ImpossibleEvidenceError):
            AutoInference(case.network).sample(3, **case.known)


def test_conditioning_samples_exactly_where_no_tree_fits():
    rng = np.random.default_rng(0)
    pairs = itertools.combinations("abcdefghijkl", 2)
    model = markov(*((pair, rng.lognormal(0, 0.4, 4)) for pair in pairs), ("z", [1, 3]))
    with pytest.raises(TooLargeError):
        ExactInference(model, memory_limit=12_000).sample()
    frame, truth = AutoInference(model, memory_limit=12_000).sample(6000), Enumeration.of(model)
    for variables in ("abcd", "efgh", "ijklz"):
        assert_drawn_from(frame[:2000], truth, list(variables))  # the rows are in no order


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_evidence_decides_whether_an_image_is_sampled_exactly():
    engine = AutoInference(GridMRF(np.zeros((60, 60, 2)), 0.3), time_limit=0.5)
    known = np.full((60, 60), np.nan)
    known[::4] = 1
    assert (engine.sample(3, known).to_numpy().reshape(3, 60, 60)[:, ::4] == 1).all()
    with pytest.warns(ApproximationWarning, match="60×60 grid"):
        assert engine.sample(3).shape == (3, 3600)


def test_a_forest_with_positions_is_sampled_near_its_marginals():
    network = PositionEncodingDynamicTree((4, 4), 2).given(np.eye(4, dtype=int))
    engine = AutoInference(network)
    with pytest.warns(ApproximationWarning, match="positions"):
        frame, posterior = engine.sample(2000), engine.infer()
    for variable, marginal in posterior.items():
        shares = [(frame[variable] == state).mean() for state in marginal.state_names[variable]]
        np.testing.assert_allclose(shares, marginal.values, atol=0.1)


def test_too_many_samples_are_refused():
    with pytest.raises(TooLargeError, match="samples"):
        AutoInference(markov(("ab", [1, 2, 3, 4]))).sample(10**12)
