"""Cardinality and parity factors on every engine, against enumeration."""

import warnings
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from pgmpy.factors.discrete import DiscreteFactor
from scipy.special import logsumexp, softmax
from sklearn.exceptions import ConvergenceWarning

from pgm_ext.errors import ImpossibleEvidenceError, TooLargeError
from pgm_ext.factors import CardinalityFactor, ParityFactor
from pgm_ext.inference import (
    AutoInference,
    ExactInference,
    Gibbs,
    LoopyBeliefPropagation,
    MeanField,
    RegionGraph,
    StructuredMeanField,
    TreeReweightedBeliefPropagation,
)
from tests.inference.engines import ALL, EXACT, EXACT_ON_TREES, WITH_LOG_PARTITION, OnLoops
from tests.oracles.counts import channel, dense, gallager_checks, graph_of, log_joint

pytestmark = [pytest.mark.kernel, pytest.mark.filterwarnings("ignore:This is an approximation")]

N = 11
BITS = list(range(N))
NO = -np.inf


def model_of(rules, make=CardinalityFactor, n=N):
    return graph_of(range(n), [make(list(scope), logs) for scope, logs in rules])


def marginals_of(logs):
    joint, axes = softmax(logs), set(range(logs.ndim))
    return np.array([joint.sum(axis=tuple(axes - {axis})) for axis in range(logs.ndim)])


def observed(logs, evidence):
    logs = logs.copy()
    for bit, state in evidence.items():
        np.moveaxis(logs, bit, 0)[1 - state] = NO
    return logs


def fields(seed, n=N):
    return [([bit], [0, h]) for bit, h in enumerate(np.random.default_rng(seed).normal(size=n))]


@st.composite
def count_rules(draw):
    scope = draw(st.permutations(BITS))[: draw(st.integers(1, N))]
    counts, k = np.arange(len(scope) + 1), draw(st.integers(0, len(scope)))
    free = st.lists(st.sampled_from([0, 0, -1.5, 2, NO]), min_size=len(counts), max_size=N + 1)
    logs = np.array(draw(free), float)[: len(counts)]
    allowed = [counts % 2 == k % 2, counts <= k, counts >= k, counts == k]
    shapes = [logs, logs[np.minimum(counts, k)], logs[np.maximum(counts, k)]]
    logs = draw(st.sampled_from(shapes + [np.where(flags, 0, NO) for flags in allowed]))
    assume(logs.max() > NO)
    return scope, logs


EVIDENCE = st.dictionaries(st.sampled_from(BITS), st.integers(0, 1), max_size=4)
LOOPY = [
    (BITS[:9], [0, NO] * 5),
    ([10, 8, 6, 4, 2, 0, 9], [0, 0, 0, 0, NO, NO, NO, NO]),
    (BITS[1:], np.sin(np.arange(N))),
    *fields(0),
]


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(count_rules(), min_size=1, max_size=3), EVIDENCE, st.integers(0, 9))
def test_exact_answers_are_those_of_enumeration(rules, evidence, seed):
    rules += fields(seed)
    engine, logs = ExactInference(model_of(rules)), observed(log_joint(N, rules), evidence)
    if logs.max() == NO:
        assert engine.log_partition(evidence) == NO
        with pytest.raises(ImpossibleEvidenceError):
            LoopyBeliefPropagation(engine.model).infer(evidence)
        return
    posterior = engine.infer(evidence)
    assert posterior.log_partition == pytest.approx(logsumexp(logs))
    np.testing.assert_allclose(posterior.marginals, marginals_of(logs), atol=1e-9)
    best, ranked = engine.explanations(4, evidence), np.sort(logs[logs > NO])[::-1][:4]
    np.testing.assert_allclose([found.log_weight for found in best], ranked, atol=1e-9)
    np.testing.assert_allclose([logs[*found.states] for found in best], ranked, atol=1e-9)
    asked = [bit for bit in BITS[seed % 3 : 5 + seed % 5] if bit not in evidence]
    if asked:
        joint = logsumexp(logs, axis=tuple(set(BITS) - set(asked)))
        found = engine.map_query(asked, evidence)
        assert list(found) == asked
        assert joint[*found.values()] == pytest.approx(joint.max())


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(count_rules(), min_size=1, max_size=3), EVIDENCE, st.sampled_from(ALL))
def test_no_engine_gives_an_impossible_state_or_a_false_bound(rules, evidence, engine_class):
    rules += fields(1)
    logs = observed(log_joint(N, rules), evidence)
    assume(logs.max() > NO)
    short = {"n_samples": 20, "burn_in": 5} if engine_class is Gibbs else {}
    engine = engine_class(model_of(rules), **short)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        best, posterior = engine.explain(evidence), engine.infer(evidence)
    assert best.log_weight == pytest.approx(logs[*best.states])
    assert NO < best.log_weight <= logs.max() + 1e-9 <= best.upper_bound + 2e-9
    if posterior.kind in ("exact", "lower_bound"):
        assert posterior.log_partition <= logsumexp(logs) + 1e-6
    if posterior.kind in ("exact", "upper_bound"):
        assert posterior.log_partition >= logsumexp(logs) - 1e-6


@pytest.mark.parametrize("engine_class", [*EXACT_ON_TREES, Gibbs])
@pytest.mark.parametrize("rule", LOOPY[:3])
def test_one_factor_is_a_tree(engine_class, rule):
    rules = [rule, *fields(2)]
    posterior = engine_class(model_of(rules)).infer({4: 1})
    expected = marginals_of(observed(log_joint(N, rules), {4: 1}))
    np.testing.assert_allclose(posterior.marginals, expected, atol=1e-5)


@pytest.mark.parametrize("evidence", [{}, {3: 1, 4: 0}, {0: 1, 2: 1, 7: 1}])
def test_messages_settle_where_those_of_the_dense_factors_do(evidence):
    chained, full = (
        LoopyBeliefPropagation(model_of(LOOPY, make), tol=1e-11).infer(evidence)
        for make in (CardinalityFactor, dense)
    )
    np.testing.assert_allclose(chained.marginals, full.marginals, atol=1e-8)
    assert chained.log_partition == pytest.approx(full.log_partition)
    assert chained.n_iter <= full.n_iter + 5


SOFT = [
    (BITS[::-1], -0.05 * (np.arange(N + 1) - 3) ** 2),
    ([7, 2, 9, 0, 4, 1, 8, 3, 5], np.minimum(np.arange(10), 3) / 4),
    *fields(3),
]


@pytest.mark.parametrize("evidence", [{}, {3: 1, 4: 0}, dict.fromkeys([0, 1, 2, 7, 8, 9], 1)])
def test_mean_field_is_that_of_the_dense_factors(evidence):
    chained, full = (
        MeanField(model_of(SOFT, make), tol=1e-10).infer(evidence)
        for make in (CardinalityFactor, dense)
    )
    np.testing.assert_allclose(chained.marginals, full.marginals, atol=1e-7)
    assert chained.log_partition == pytest.approx(full.log_partition)
    assert (np.diff(chained.trace) > -1e-10).all()


def test_clusters_do_not_freeze_at_a_counter():
    model = model_of(SOFT)
    whole = StructuredMeanField(model, clusters=[BITS]).infer()
    assert whole.kind == "exact"
    np.testing.assert_allclose(whole.marginals, marginals_of(log_joint(N, SOFT)), atol=1e-9)
    engine = StructuredMeanField(model, clusters=[BITS[::2], BITS[1::2]])
    bound = engine.expect(start=engine.expect().state).log_partition
    assert MeanField(model).log_partition() - 1e-6 <= bound <= whole.log_partition


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("engine_class", [engine for engine in ALL if engine is not OnLoops])
def test_the_counters_never_show(engine_class):
    plain = [DiscreteFactor(scope, [2], np.exp(logs)) for scope, logs in LOOPY[3:]]
    model = graph_of(BITS, [*(CardinalityFactor(*rule) for rule in LOOPY[:3]), *plain])
    engine = engine_class(model, **({"n_samples": 20} if engine_class is Gibbs else {}))
    posterior, best = engine.infer([1] + [np.nan] * (N - 1)), engine.explain()
    assert list(engine.variables) == list(posterior) == list(best) == BITS
    assert list(engine.map_query()) == BITS
    assert list(engine.map_query([5, 1], {0: 1})) == [1, 5]
    assert all(list(found) == BITS for found in engine.explanations(3))
    assert posterior.marginals.shape == posterior.rows().shape == (N, 2)
    assert posterior.modes().shape == engine.decode().shape == best.indices.shape == (N,)
    assert posterior.flat().shape == engine.expect().statistics.shape == (2 * N,)
    assert len(engine.expect(start=engine.expect().state).statistics) == 2 * N
    assert f"{N} variables" in repr(engine)
    assert f"{N} variables" in repr(posterior)
    assert set(engine.induced_graph(BITS)) == set(BITS)
    if hasattr(engine, "sample"):
        assert list(engine.sample(2)) == BITS
    frame = pd.DataFrame({0: [1, 0], 1: [np.nan, 1]})
    for stochastic in False, True:
        filled = engine.predict(frame, stochastic=stochastic)
        assert list(filled) == BITS
        assert (log_joint(N, LOOPY)[*filled.to_numpy(int).T] > NO).all()
    assert list(engine.predict_proba(frame).columns.unique(0)) == BITS[1:]
    assert np.isfinite(engine.score_samples(frame)).all()
    with pytest.raises(ValueError, match=f"no variable {N};"):
        engine.query([N])


def test_regions_and_messages_name_only_the_models_variables():
    model = graph_of("abcde", [ParityFactor(list("abcde"))])
    assert RegionGraph(model, "bethe").outer_regions == [frozenset("abcde")]
    with pytest.raises(ValueError, match=r"it has \['a', 'b', 'c', 'd', 'e'\]\.$"):
        StructuredMeanField(model, clusters=[["f"]])


@pytest.mark.parametrize("engine_class", EXACT)
def test_frames_and_joints_are_those_of_enumeration(engine_class):
    engine, logs = engine_class(model_of(LOOPY)), log_joint(N, LOOPY)
    frame = pd.DataFrame(list(product((0, 1), repeat=3)) * 20)
    cases = [observed(logs, dict(enumerate(row))) for row in frame.to_numpy()[:8]]
    frame = frame if engine_class in EXACT[:2] else frame[:8]
    scores = [logsumexp(case) - logsumexp(logs) for case in cases]
    np.testing.assert_allclose(engine.score_samples(frame)[:8], scores)
    best = engine.predict(frame).to_numpy()[:8]
    np.testing.assert_allclose(logs[*best.T], [case.max() for case in cases])
    pairs = engine.predict(frame, [3, 9])[[3, 9]].to_numpy()
    for case, pair in zip(cases, pairs, strict=False):
        joint = logsumexp(case, axis=tuple(set(BITS) - {3, 9}))
        assert joint[*pair] == pytest.approx(joint.max())
    joint = softmax(logs).sum(axis=tuple(BITS[2:]))
    np.testing.assert_allclose(engine.query([0, 1]).values, joint, atol=1e-9)
    assert engine.max_marginal() == pytest.approx(softmax(logs).max())


@pytest.mark.parametrize("engine_class", [ExactInference, AutoInference, Gibbs])
def test_samples_follow_the_distribution(engine_class):
    samples = engine_class(model_of(LOOPY)).sample(4000).to_numpy()
    logs = log_joint(N, LOOPY)
    assert (logs[*samples.T] > NO).all()
    np.testing.assert_allclose(samples.mean(axis=0), marginals_of(logs)[:, 1], atol=0.04)


def test_an_elimination_order_lists_only_the_models_variables():
    engine = ExactInference(graph_of(range(200), [CardinalityFactor.exactly(range(200), 2)]))
    marginal = engine.query([7], elimination_order=[bit for bit in range(200) if bit != 7])
    np.testing.assert_allclose(marginal.values, [0.99, 0.01])


@pytest.mark.parametrize("engine_class", WITH_LOG_PARTITION)
def test_a_factor_over_hundreds_of_variables(engine_class):
    odds = np.random.default_rng(0).uniform(0.1, 1, 300)
    engine = engine_class(graph_of(range(300), [CardinalityFactor.exactly(range(300), 1)]))
    virtual = np.column_stack([np.ones(300), odds])
    assert engine.decode(virtual_evidence=virtual).nonzero()[0].tolist() == [odds.argmax()]
    assert engine.map_query(virtual_evidence=virtual)[odds.argmax()] == 1
    if engine_class in EXACT_ON_TREES:
        posterior = engine.infer(virtual_evidence=virtual)
        np.testing.assert_allclose(posterior.marginals[:, 1], odds / odds.sum(), atol=1e-6)


def test_states_are_matched_by_name():
    names = {bit: ["off", "on"] for bit in range(7)}
    backwards = names | {2: ["on", "off"], 6: ["on", "off"]}
    unary = [DiscreteFactor([bit], [2], [1, bit + 2], {bit: backwards[bit]}) for bit in (2, 3, 6)]
    logs = [0, 1, NO, -1, 0, 0, 0, 0]
    for place in 0, 3:
        found, expected = (
            ExactInference(graph_of(range(7), [*unary[:place], factor, *unary[place:]]))
            for factor in (make(range(7), logs, names) for make in (CardinalityFactor, dense))
        )
        assert found.map_query(evidence={0: "on"}).keys() == set(range(1, 7))
        assert found.query([2, 6], {0: "on"}) == expected.query([2, 6], {0: "on"})
        np.testing.assert_allclose(found.infer().marginals, expected.infer().marginals)


def test_log_weights_may_be_beyond_the_range_of_a_float():
    model = graph_of(range(9), [CardinalityFactor(range(9), 1000.0 * np.arange(10))])
    assert ExactInference(model).log_partition() == pytest.approx(9000)


def test_a_model_that_cannot_be_compiled_names_the_culprit():
    three = DiscreteFactor(["b"], [3], [1, 1, 1])
    with pytest.raises(ValueError, match="binary variables, but 'b' has 3 states"):
        ExactInference(graph_of("ab", [ParityFactor(["a", "b"]), three]))
    with pytest.raises(ValueError, match="'b', which is not a node"):
        ExactInference(graph_of("a", [ParityFactor(["a", "b"])]))
    with pytest.raises(TooLargeError, match=r"5,000 variables of <CardinalityFactor.*GiB"):
        ExactInference(graph_of(range(5000), [CardinalityFactor(range(5000), np.arange(5001))]))


def noisy_code(n_bits, degree, sigma):
    """Return a coset of a code, a random word of it, and what the channel says of that word."""
    rng = np.random.default_rng(0)
    checks, word = gallager_checks(n_bits, degree, rng), rng.integers(2, size=n_bits)
    factors = [ParityFactor(check, word[check].sum() % 2) for check in checks]
    return graph_of(range(n_bits), factors), word, channel(word, sigma, rng)


@pytest.mark.parametrize(
    "engine_class", [LoopyBeliefPropagation, AutoInference, MeanField, StructuredMeanField]
)
def test_a_code_with_long_checks_is_decoded(engine_class):
    model, word, likelihoods = noisy_code(900, 30, 0.41)
    assert (likelihoods.argmax(axis=1) != word).sum() > 5
    np.testing.assert_array_equal(engine_class(model).decode(virtual_evidence=likelihoods), word)


def test_messages_cross_a_long_check_in_one_sweep():
    model, word, likelihoods = noisy_code(900, 30, 0.41)
    posterior = LoopyBeliefPropagation(model).infer(virtual_evidence=likelihoods)
    np.testing.assert_array_equal(posterior.modes(), word)
    assert posterior.n_iter < 15


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("engine_class", [LoopyBeliefPropagation, TreeReweightedBeliefPropagation])
def test_a_word_beyond_repair_still_decodes_to_a_codeword(engine_class):
    model, _, likelihoods = noisy_code(600, 6, 1.2)
    word = engine_class(model, max_iter=10).decode(virtual_evidence=likelihoods)
    assert all(word[factor.variables].sum() % 2 == factor.parity for factor in model.factors)


def test_gibbs_says_when_a_code_holds_its_chains_still():
    model, _, likelihoods = noisy_code(240, 6, 0.7)
    with pytest.warns(ConvergenceWarning, match="chains disagree"):
        posterior = Gibbs(model, n_samples=50, burn_in=20).infer(virtual_evidence=likelihoods)
    assert not posterior.converged


def test_nested_variables_are_refused_by_name():
    with pytest.raises(TypeError, match=r"flat list of names, but holds \[0, 1, 2\]"):
        CardinalityFactor.exactly(np.arange(6).reshape(2, 3))
