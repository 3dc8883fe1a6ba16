"""Ordinary inputs that break other software, on every engine."""

import copy
import itertools
import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pgmpy.factors.discrete import DiscreteFactor
from sklearn.exceptions import ConvergenceWarning

from pgm_ext import ImpossibleEvidenceError, TooLargeError
from tests.inference.engines import ALL, EXACT_ON_TREES, SWEEPING, WITH_LOG_PARTITION
from tests.oracles.tables import EQ, NE, ising, markov

every_engine = pytest.mark.parametrize("engine", ALL)


def check(engine, model, variable, marginal, log_partition=None, evidence=None):
    """Hold an engine to the exact answer on a tree if it can be exact, else to being near."""
    posterior = engine(model).infer(evidence)
    exact = engine in EXACT_ON_TREES
    assert_allclose(posterior[variable].values, marginal, atol=1e-9 if exact else 0.03)
    if log_partition is not None and engine in WITH_LOG_PARTITION:
        assert posterior.log_partition == pytest.approx(log_partition, abs=1e-9 if exact else 0.03)


def chain(n_links, table):
    return [([f"x{i}", f"x{i + 1}"], table) for i in range(n_links)]


@every_engine
def test_impossible_evidence_raises(engine):
    inference, evidence = engine(markov(("ab", EQ), ("bc", EQ))), {"a": 1, "c": 0}
    for call in (inference.query, inference.map_query):
        with pytest.raises(ImpossibleEvidenceError):
            call(["b"], evidence=evidence)
    if engine in WITH_LOG_PARTITION:
        assert inference.log_partition(evidence) == -math.inf


@every_engine
def test_contradiction_round_a_loop_raises(engine):
    with pytest.raises(ImpossibleEvidenceError):
        engine(markov(("ab", NE), ("bc", NE), ("ca", NE))).infer()


@every_engine
def test_zeros_that_only_merged_factors_reveal(engine):
    with pytest.raises(ImpossibleEvidenceError):
        engine(markov(("ab", EQ), ("ab", NE))).infer()
    check(engine, markov(("ab", EQ), ("ba", [0, 1, 1, 2]), ("bc", EQ)), "c", [0, 1], math.log(2))


@every_engine
def test_zeros_stay_exact(engine):
    inference = engine(markov(("a", [0, 1]), ("ab", EQ)))
    assert_array_equal(inference.query(["b"]).values, [0, 1])
    assert inference.map_query() == {"a": 1, "b": 1}


@every_engine
@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_extreme_scales(engine, scale):
    model = markov(("ab", scale * np.arange(1, 5)), ("bc", scale * np.ones(4)))
    check(engine, model, "a", [0.3, 0.7], math.log(20) + 2 * math.log(scale))


@every_engine
def test_hub_with_many_observed_leaves(engine):
    leaves = [(["hub", i], [0.6, 0.4, 0.4, 0.6]) for i in range(2000)]
    evidence = {i: int(i >= 1000) for i in range(2000)}
    check(engine, markov((["hub"], [0.3, 0.7]), *leaves), "hub", [0.3, 0.7], evidence=evidence)


@every_engine
def test_late_readings_outweigh_early_ones_beyond_float_range(engine):
    readings = [([f"x{i}"], [0.9, 0.1] if i < 400 else [0.1, 0.9]) for i in range(1200)]
    check(engine, markov(*readings, *chain(1199, EQ)), "x0", [0, 1])


@every_engine
@pytest.mark.parametrize("names", [[1, 0], [1, 2], [True, False], ["p", "q"], [(0, 1), (1, 0)]])
def test_state_names_are_not_positions(engine, names):
    model = markov(DiscreteFactor(["a", "b"], [2, 2], [1, 2, 4, 1], {"a": names, "b": names}))
    marginal = engine(model).query(["b"], evidence={"a": names[0]})
    assert marginal.state_names == {"b": names}
    assert_allclose(marginal.values, [1 / 3, 2 / 3])
    assert engine(model).map_query(["b"], evidence={"a": names[0]}) == {"b": names[1]}


@every_engine
def test_factors_are_aligned_by_state_name(engine):
    forward = DiscreteFactor(["a"], [2], [9, 1], {"a": ["x", "y"]})
    backward = DiscreteFactor(["a"], [2], [1, 9], {"a": ["y", "x"]})
    check(engine, markov(forward, backward), "a", [81 / 82, 1 / 82])
    marginal = engine(markov(forward)).query(["a"], virtual_evidence=[backward])
    assert_allclose(marginal.values, [81 / 82, 1 / 82])


@every_engine
def test_equal_factors_both_count(engine):
    check(engine, markov(("a", [1, 3]), ("a", [1, 3])), "a", [0.1, 0.9], math.log(10))


@every_engine
def test_disconnected_parts(engine):
    model = markov(("ab", [1, 2, 3, 4]), ("cd", [1, 2, 3, 5]))
    check(engine, model, "c", [3 / 11, 8 / 11], math.log(110))


@pytest.mark.parametrize("engine", EXACT_ON_TREES)
def test_joint_and_marginal_map_differ(engine):
    inference = engine(markov(("ab", [0, 5, 3, 3])))
    assert inference.map_query(["a", "b"]) == {"a": 0, "b": 1}
    assert inference.map_query(["a"]) == {"a": 1}


@every_engine
def test_ties_are_broken_consistently(engine):
    assert len(set(engine(markov(("ab", NE))).map_query().values())) == 2


@pytest.mark.parametrize("engine", SWEEPING)
def test_running_out_of_sweeps_is_not_convergence(engine):
    with pytest.warns(ConvergenceWarning) as caught:
        posterior = engine(ising(5, 0.5, 1, seed=0), max_iter=1).infer()
    assert not posterior.converged
    assert caught[0].filename == __file__


@every_engine
def test_evidence_crosses_a_long_chain(engine):
    check(engine, markov(*chain(2000, EQ)), "x0", [0, 1], evidence={"x2000": 1})


@pytest.mark.parametrize("engine", EXACT_ON_TREES)
def test_evidence_crosses_a_long_noisy_chain(engine):
    agreement = (1 + (1 - 2e-4) ** 2000) / 2
    model = markov(*chain(2000, [1 - 1e-4, 1e-4, 1e-4, 1 - 1e-4]))
    check(engine, model, "x0", [1 - agreement, agreement], evidence={"x2000": 1})


@every_engine
def test_queries_repeat_and_touch_nothing(engine):
    model, evidence = ising(3, 0.3, 1, seed=1), {"x4": 1}
    before = copy.deepcopy(model)
    generator = np.random.get_state()[1].copy()  # noqa: NPY002
    inference = engine(model)
    first = inference.infer(evidence).marginals
    inference.infer({"x0": 0})
    for twin in (inference, engine(model), pickle.loads(pickle.dumps(inference))):
        assert_array_equal(twin.infer(evidence).marginals, first)
    assert evidence == {"x4": 1}
    assert_array_equal(np.random.get_state()[1], generator)  # noqa: NPY002
    for old, new in zip(before.factors, model.factors, strict=True):
        assert_array_equal(old.values, new.values)


@every_engine
def test_oversized_joint_is_refused_with_its_size(engine):
    model = markov(*chain(39, [1, 2, 3, 4]))
    with pytest.raises(TooLargeError, match=r"\d GiB"):
        engine(model).query(list(model))


@every_engine
@pytest.mark.parametrize(
    "layout",
    [np.float32, np.int64, np.asfortranarray, lambda table: table.repeat(2, axis=1)[:, ::2]],
)
def test_array_layout_does_not_matter(engine, layout):
    model = markov(("ab", [1, 2, 3, 4]))
    expected = engine(model).infer().marginals
    model.factors[0].values = layout(model.factors[0].values)
    model.factors[0].values.flags.writeable = False
    assert_array_equal(engine(model).infer().marginals, expected)


@every_engine
@pytest.mark.parametrize("value", [-1, math.nan, math.inf])
def test_bad_potentials_are_named(engine, value):
    with pytest.raises(ValueError, match=r"\['b', 'c'\] holds"):
        engine(markov(("ab", EQ), ("bc", [1, value, 1, 1])))


@every_engine
def test_bad_queries_are_named(engine):
    inference = engine(markov(("ab", [1, 2, 3, 4])))
    cases = [
        (["a"], {"z": 0}, "no variable 'z'"),
        (["a"], {"b": 7}, "'b' has no state 7"),
        (["z"], {}, "no variable 'z'"),
        (["a"], {"a": 0}, "'a' is both"),
        (["a", "a"], {}, "'a' is queried twice"),
        ([], {}, "empty"),
    ]
    for call, (variables, evidence, message) in itertools.product(
        (inference.query, inference.map_query), cases
    ):
        with pytest.raises(ValueError, match=message):
            call(variables, evidence=evidence)


@every_engine
def test_marginal_map_never_ends_on_an_impossible_state(engine):
    # With s in its likelier state, a, b and c must all differ, which no one factor rules out.
    differ_if_on = [1, 1, 1, 1, *NE]
    model = markov(("s", [1, 1000]), *((scope, differ_if_on) for scope in ("sab", "sbc", "sac")))
    assert engine(model).map_query(["s"]) == {"s": 0}
