"""Structured mean field on pgmpy models."""

import itertools

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pgmpy.factors.discrete import DiscreteFactor
from scipy.special import entr, softmax

from pgm_ext import TooLargeError
from pgm_ext.inference import ExactInference, MeanField, StructuredMeanField
from pgm_ext.inference.tables import partition, structured
from pgm_ext.models import FactorialHMM
from tests.oracles.tables import EQ, Enumeration, ising, markov, random_markov, seeds

pytestmark = pytest.mark.kernel


def random_clusters(model, seed):
    labels = np.random.default_rng(seed).integers(3, size=len(model))
    return [[v for v, label in zip(model, labels, strict=True) if label == c] for c in range(3)]


@given(seeds, st.sampled_from([0, 0.2]), st.sampled_from([None, 0.5]))
def test_bound_rises_from_mean_fields_and_stays_below_the_truth(seed, zeros, damping):
    model = random_markov(seed, zeros=zeros)
    truth = Enumeration.of(model)
    assume(truth.possible)
    engine = StructuredMeanField(model, clusters=random_clusters(model, seed), damping=damping)
    trace = engine.infer().trace
    assert np.diff(trace).min(initial=0) >= -1e-9
    assert MeanField(model).log_partition() - 1e-9 <= trace[-1] <= truth.log_partition + 1e-9
    assert truth.probability(engine.map_query()) > 0


@given(seeds)
def test_two_clusters_reach_a_fixed_point_of_the_enumerated_update(seed):
    model = random_markov(seed)
    truth, names = Enumeration.of(model), list(model)
    whole = np.ones(truth.weights.size)  # a factor whose marginal is the whole approximation
    model = markov(*model.factors, DiscreteFactor(names, truth.weights.shape, whole, truth.states))
    halves = [names[::2], names[1::2]]
    result = StructuredMeanField(model, clusters=halves, tol=1e-12).expect()
    axes = [names.index(name) for name in halves[0] + halves[1]]
    n_rows = np.prod(truth.weights.shape[::2])
    joint = result.statistics[-len(whole) :].reshape(truth.weights.shape)
    joint, logs = (t.transpose(axes).reshape(n_rows, -1) for t in (joint, np.log(truth.weights)))
    assert_allclose(joint.sum(axis=1), softmax(logs @ joint.sum(axis=0)), atol=1e-8)
    assert_allclose(joint.sum(axis=0), softmax(joint.sum(axis=1) @ logs), atol=1e-8)
    assert result.log_partition == pytest.approx((joint * logs + entr(joint)).sum())


def test_a_tree_is_exact_and_says_so():
    assert StructuredMeanField(random_markov(1, tree=True)).infer().kind == "exact"
    cut = StructuredMeanField(markov(("ab", [4, 1, 1, 4])), clusters=[])
    assert cut.infer().kind == "lower_bound"


def test_default_clusters_follow_the_strong_couplings(monkeypatch):
    monkeypatch.setattr(partition, "_ENTRIES_PER_VARIABLE", 0)
    monkeypatch.setattr(structured, "_GROWTH", 0.2)
    rng = np.random.default_rng(0)
    weak = [(p, np.exp(0.02 * rng.normal(size=4))) for p in itertools.combinations(range(16), 2)]
    model = markov(*weak, *(([i, i + 8], EQ) for i in range(8)))
    engine, exact = StructuredMeanField(model), ExactInference(model)
    assert 0 < exact.log_partition() - engine.log_partition() < 0.05
    assert_allclose(engine.query([0, 8]).values, exact.query([0, 8]).values, atol=0.01)


def test_wide_grid_beats_mean_field():
    model = ising(18, 0.7, 0.3, seed=0)
    bounds = [e(model).log_partition() for e in (MeanField, StructuredMeanField, ExactInference)]
    assert 0 < bounds[2] - bounds[1] < (bounds[2] - bounds[0]) / 3


def test_warm_start_carries_on():
    model = ising(5, 0.7, 0.3, seed=0)
    rows = [[f"x{5 * i + j}" for j in range(5)] for i in range(5)]
    done = StructuredMeanField(model, clusters=rows, tol=1e-10).expect()
    brief = StructuredMeanField(model, clusters=rows, max_iter=1)
    assert_allclose(brief.expect(start=done.state).statistics, done.statistics, atol=1e-8)
    assert (
        brief.expect({"x0": 1}, done.state).log_partition == brief.expect({"x0": 1}).log_partition
    )


@pytest.mark.parametrize(
    ("clusters", "error", "message"),
    [
        (["a", "b"], TypeError, "lists of variables"),
        (3, TypeError, "lists of variables"),
        ([["a", "z"]], ValueError, "no variable 'z'"),
        ([["a", "b"], ["b"]], ValueError, "'b' comes twice"),
    ],
)
def test_bad_clusters_are_named(clusters, error, message):
    with pytest.raises(error, match=message):
        StructuredMeanField(markov(("ab", EQ)), clusters=clusters)


def test_oversized_cluster_is_refused():
    model = markov(*((pair, [2, 1, 1, 2]) for pair in itertools.combinations(range(40), 2)))
    with pytest.raises(TooLargeError, match="GiB"):
        StructuredMeanField(model, clusters=[range(40)]).infer()


def test_forms_with_clusters_of_their_own_refuse_others():
    model = FactorialHMM.from_parameters([[0.5, 0.5]], [np.eye(2)], [[[0.0], [1.0]]], [[1.0]])
    with pytest.raises(ValueError, match="to_markov_network"):
        StructuredMeanField(model.given([0.0]), clusters=[])


def test_one_cluster_around_loops_is_exact():
    model = ising(3, 1.0, 0.5, seed=0)
    posterior = StructuredMeanField(model).infer()
    assert posterior.kind == "exact"
    assert posterior.log_partition == pytest.approx(np.log(model.get_partition_function()))
