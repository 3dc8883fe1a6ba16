"""Whole tables on every engine, against enumeration."""

import math
import pickle
import tracemalloc
import warnings
from functools import partial
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from joblib import parallel_config
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal
from pgmpy.factors.discrete import DiscreteFactor, TabularCPD
from pgmpy.models import DiscreteBayesianNetwork

from pgm_ext import ApproximationWarning
from pgm_ext.errors import ImpossibleEvidenceError, TooLargeError
from pgm_ext.inference import AutoInference, ExactInference, Gibbs, LoopyBeliefPropagation
from pgm_ext.inference.tables.rows import batches
from pgm_ext.inference.tables.rows import frame as frame_module
from pgm_ext.models import FactorialHMM
from tests.inference.engines import ALL, EXACT_ON_TREES
from tests.oracles.tables import EQ, Enumeration, ising, markov, random_markov, seeds


def random_bayesian(seed, zeros=0.0):
    rng = np.random.default_rng(seed)
    states = {f"v{i}": list("xyz"[: rng.integers(1, 4)]) for i in range(rng.integers(1, 7))}
    model = DiscreteBayesianNetwork()
    for child in states:
        parents = [node for node in model if rng.random() < 0.5]
        sizes = [len(states[parent]) for parent in parents]
        values = rng.integers(1, 4, (len(states[child]), math.prod(sizes))).astype(float)  # ties
        values[1:] *= rng.random(values[1:].shape) >= zeros
        names = {variable: states[variable] for variable in [child, *parents]}
        model.add_node(child)
        model.add_edges_from((parent, child) for parent in parents)
        model.add_cpds(
            TabularCPD(child, len(values), values / values.sum(axis=0), parents, sizes, names)
        )
    return model


def random_frame(model, seed, n_rows=6):
    """Some of the variables, some with holes, under an index with repeated labels."""
    rng = np.random.default_rng([seed, 2])
    frame = pd.DataFrame(index=rng.choice(list("pqr"), n_rows))
    for variable, states in model.states.items():
        if rng.random() < 0.8:
            cells = rng.choice(states, n_rows).astype(object)
            cells[rng.random(n_rows) < rng.choice([0, 0.5, 1])] = None
            frame[variable] = cells
    return frame


def observed(frame):
    return [row.dropna().to_dict() for _, row in frame.iterrows()]


def pair(states):
    """a has these states, and b shows which: P(b = j | a = i) is largest for j = i."""
    n = len(states)
    values = (np.eye(n) * 8 + 1) * np.arange(n + 1, 1, -1)[:, None]
    return markov(DiscreteFactor(["a", "b"], [n, n], values, {"a": states, "b": list(range(n))}))


def check(engine, model, frame, atol=1e-9):
    """Hold all three queries against enumeration."""
    truths = [Enumeration.of(model, row) for row in observed(frame)]
    whole, before = Enumeration.of(model), frame.copy()
    scores = [t.log_partition - whole.log_partition if t.possible else -np.inf for t in truths]
    assert_allclose(engine.score_samples(frame), scores, atol=atol)
    possible = np.isfinite(scores)
    for query in (engine.predict, engine.predict_proba, partial(engine.predict, stochastic=True)):
        if not possible.all():
            with pytest.raises(ImpossibleEvidenceError, match=repr(frame.index[~possible][0])):
                query(frame)
    assert_frame_equal(frame, before)
    frame, truths = frame[possible], [truth for truth in truths if truth.possible]
    everything = list(whole.states)
    subsets = [everything, everything[::-2]] if atol < 1e-8 else [everything]
    for variables in subsets:
        marginals, best = engine.predict_proba(frame, variables), engine.predict(frame, variables)
        drawn = engine.predict(frame, variables, stochastic=True)
        for result in (marginals, best, drawn):
            assert result.index.equals(frame.index)
        for row, truth in enumerate(truths):
            for variable in variables:
                assert list(marginals[variable]) == whole.states[variable]
                assert_allclose(marginals[variable].iloc[row], truth.joint([variable]), atol=atol)
            found = truth.probability(best[variables].iloc[row].to_dict())
            assert found == pytest.approx(truth.joint(variables).max(), abs=atol)
            assert truth.probability(drawn[variables].iloc[row].to_dict()) > 0


@pytest.mark.parametrize("on_tree", [True, False])
@pytest.mark.parametrize("make", [random_bayesian, random_markov])
@settings(max_examples=25, deadline=None, derandomize=True)
@given(seeds, st.sampled_from([0, 0.15]), st.sampled_from([ExactInference, AutoInference]))
def test_exact_engines_agree_with_enumeration(make, on_tree, seed, zeros, engine):
    model = make(seed, zeros=zeros)
    frame = random_frame(model, seed)
    if not Enumeration.of(model).possible:
        with pytest.raises(ImpossibleEvidenceError, match="every state"):
            engine(model).score_samples(frame)
        return
    with mock.patch.object(batches, "_NANOSECONDS_PER_WORK", 1e9 if on_tree else -1):
        check(engine(model), model, frame)


@pytest.mark.parametrize("engine", EXACT_ON_TREES)
def test_engines_that_are_exact_on_trees(engine):
    model = random_markov(4, tree=True)
    check(engine(model), model, random_frame(model, 1, n_rows=3), atol=1e-4)


@pytest.mark.parametrize("engine", ALL)
def test_every_engine_answers_and_pickles(engine):
    model = markov(("ab", [2, 1, 1, 2]), ("bc", [1, 0, 6, 8]), ("a", [3, 1]))
    frame = pd.DataFrame({"b": [0, 1, 0, 0], "c": [None, 1, 1, 0]}, index=list("pqrs"))
    check(pickle.loads(pickle.dumps(engine(model))), model, frame, atol=0.3)


@pytest.mark.parametrize(
    ("engine", "n_rows"), [(ExactInference, 4000), (LoopyBeliefPropagation, 400), (Gibbs, 60)]
)
def test_equal_rows_get_independent_draws_from_the_posterior(engine, n_rows):
    model = markov(("ab", [6, 1, 1, 3]), ("bc", [1, 2, 3, 1]))
    drawn = engine(model).predict(pd.DataFrame({"c": [1] * n_rows}), stochastic=True)
    expected = Enumeration.of(model, {"c": 1}).joint(["a", "b"]).ravel()
    shares = np.bincount(2 * drawn["a"] + drawn["b"], minlength=4) / n_rows
    assert_allclose(shares, expected, atol=1.5 / n_rows**0.5)


def test_draws_follow_the_seed():
    model, frame = markov(("ab", [1, 1, 1, 1])), pd.DataFrame(index=range(50))
    draw = partial(ExactInference(model).predict, frame, stochastic=True)
    assert draw().equals(draw())
    assert not draw(seed=1).equals(draw())
    fresh = partial(ExactInference(model, seed=None).predict, frame, stochastic=True)
    assert not fresh().equals(fresh())


def test_a_subset_is_marginal_map_and_other_holes_stay():
    engine, frame = ExactInference(markov(("ab", [0, 5, 3, 3]))), pd.DataFrame({"b": [np.nan]})
    assert engine.predict(frame).to_dict("records") == [{"b": 1, "a": 0}]
    assert_frame_equal(engine.predict(frame, ["a"]), frame.assign(a=1))


def test_default_variables_are_those_not_fully_observed():
    engine = ExactInference(markov(("abc", range(1, 9))))
    frame = pd.DataFrame({"c": [0] * 9000 + [None], "a": 1})
    assert engine.predict_proba(frame).columns.tolist() == [("b", 0), ("b", 1), ("c", 0), ("c", 1)]
    assert engine.predict_proba(frame.assign(b=0, c=0)).shape == (9001, 0)


def test_nothing_underflows():
    leaves = [f"leaf{i}" for i in range(2000)]
    hub = markov((["hub"], [0.3, 0.7]), *((["hub", leaf], [0.6, 0.4, 0.4, 0.6]) for leaf in leaves))
    frame = pd.DataFrame([[0, 1] * 1000] * 40 + [[None] * 2000], columns=leaves)
    engine = ExactInference(hub)
    assert_allclose(engine.predict_proba(frame, ["hub"]), [[0.3, 0.7]] * 41)
    assert_allclose(engine.score_samples(frame), [1000 * math.log(0.24)] * 40 + [0], atol=1e-8)

    # The first 400 readings rule the second state out, to a float; the next 800 bring it back.
    links = [([i, i + 1], EQ) for i in range(1199)]
    chain = markov(*links, *(([i, f"y{i}"], [0.9, 0.1, 0.1, 0.9]) for i in range(1200)))
    readings = pd.DataFrame([[0] * 400 + [1] * 800] * 32, columns=[f"y{i}" for i in range(1200)])
    for rows in (readings, 1 - readings.set_axis(readings.columns[::-1], axis=1)):
        winner = rows["y600"].iloc[0]
        assert_allclose(ExactInference(chain).predict_proba(rows, [0])[0, winner], 1)
        assert (ExactInference(chain).predict(rows, [7])[7] == winner).all()


@pytest.mark.parametrize(
    ("states", "cells", "dtype"),
    [
        ([1, 0], [0, 1], "float64"),
        ([7, 40], [40, 7], "Int8"),
        ([True, False], [False, True], "boolean"),
        ([True, False], [False, True], "object"),
        (["TRUE", "FALSE"], [False, True], "object"),
        (["1", "0"], [0, 1], "float32"),
        (["1", "0"], ["0", "1"], "string"),
        ([1, 2], ["2", "1"], "str"),
        ([(0, 1), (1, 0)], [(1, 0), (0, 1)], "object"),
        (["x", "y"], ["y", "x"], pd.CategoricalDtype(["y", "unused", "x"], ordered=True)),
        (["1", "0"], [0, 1], pd.CategoricalDtype([0, 1])),
        (list(pd.to_datetime(["2001", "2002"])), pd.to_datetime(["2002", "2001"]), "M8[s]"),
    ],
)
def test_columns_keep_their_spelling_and_dtype(states, cells, dtype):
    second, first = cells
    frame = pd.DataFrame({"b": [0, 0, 1], "a": pd.Series([second, None, None], dtype=dtype)})
    engine = ExactInference(pair(states))
    assert_series_equal(
        engine.predict(frame)["a"], pd.Series([second, first, second], dtype=dtype, name="a")
    )
    assert engine.predict_proba(frame).to_numpy()[0].tolist() == [0, 1]


def test_a_column_widens_to_hold_its_states():
    engine = ExactInference(pair(["x", "y"]))
    frame = pd.DataFrame({"a": pd.Categorical(["x", None]), "b": [0, 1]})
    assert engine.predict(frame)["a"].cat.categories.tolist() == ["x", "y"]
    assert engine.predict(frame.assign(a=np.nan))["a"].tolist() == ["x", "y"]
    holes = pd.DataFrame({"a": pd.Series([None, np.nan, pd.NA, pd.NaT], dtype=object)})
    assert_allclose(engine.score_samples(holes), 0, atol=1e-12)


def test_many_states_and_many_equal_objects():
    names = [f"s{i}" for i in range(700)]
    model = markov(DiscreteFactor(["a"], [700], np.arange(1, 701), {"a": names}))
    frame = pd.DataFrame({"a": [f"s{i % 700}" for i in range(2100)]})[::-1]
    expected = np.log((frame.index % 700 + 1) / (350 * 701))
    assert_allclose(ExactInference(model).score_samples(frame), expected)
    assert ExactInference(model).predict(frame[[]])["a"].eq("s699").all()


def test_results_share_nothing_with_the_frame():
    frame = pd.DataFrame({"a": [0, 1], "b": [0, None]})
    result = ExactInference(pair([0, 1])).predict(frame)
    result.iloc[0] = 1
    assert frame.iloc[0].tolist() == [0, 0]


@pytest.mark.parametrize("engine", [ExactInference, LoopyBeliefPropagation])
def test_no_rows(engine):
    engine, frame = engine(pair(["x", "y"])), pd.DataFrame({"a": pd.Categorical([], ["x"])})
    assert engine.score_samples(frame).shape == (0,)
    assert engine.predict_proba(frame).columns.tolist() == [("b", 0), ("b", 1)]
    assert engine.predict(frame).dtypes.tolist() == [frame["a"].dtype, np.int64]


def test_errors_name_the_culprit():
    engine = ExactInference(pair(["1", "01"]))
    for cells, message in [
        (["1", "z"], "'a' holds the unknown state 'z' in row 'q'"),
        (pd.Categorical(["1", "z"]), "unknown state 'z' in row 'q'"),
        (pd.array([None, 5], "Int64"), "unknown state 5 in row 'q'"),
        (["1", [2]], r"unknown state \[2\] in row 'q'"),
        ([None, 1], "row 'q', which could be the state '1' or '01'"),
    ]:
        with pytest.raises(ValueError, match=message):
            engine.score_samples(pd.DataFrame({"a": cells}, index=["p", "q"]))
    with pytest.raises(ValueError, match="unknown column 'z'"):
        engine.predict(pd.DataFrame({"z": [0]}))
    with pytest.raises(ValueError, match="more than one column"):
        engine.predict(pd.DataFrame([[0, 0]], columns=["b", "b"]))
    with pytest.raises(TypeError, match="must be a list"):
        engine.predict_proba(pd.DataFrame({"b": [0]}), "a")
    with pytest.raises(TooLargeError, match="fewer rows"):
        engine.predict_proba(pd.DataFrame(index=range(10**10)))
    clashes = pd.DataFrame({"a": [0] + [1] * 12, "b": 0})
    with pytest.raises(ImpossibleEvidenceError, match=r"rows 1, 2, .* 10 and 2 more"):
        ExactInference(markov(("ab", EQ))).predict(clashes)


def test_a_wide_network_is_solved_row_by_row():
    engine, rng = ExactInference(ising(30, 0.3, 0.3, seed=0)), np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(2, size=(40, 900)), columns=list(engine.variables))
    frame = frame.mask(rng.random(frame.shape) < 0.2)
    frame.loc[0, "x0"] = np.nan
    expected = engine.query(["x0"], frame.loc[0].dropna().to_dict()).values
    assert_allclose(engine.predict_proba(frame, ["x0"]).loc[0], expected)


def test_one_warning_for_the_frame():
    engine = AutoInference(ising(6, 0.1, 0.3, seed=0), memory_limit=1, n_jobs=2)
    frame = pd.DataFrame(np.eye(9, dtype=int), columns=[f"x{i}" for i in range(9)])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        engine.predict_proba(frame)
    assert [(w.category, w.filename) for w in caught] == [(ApproximationWarning, __file__)]


def test_a_network_backed_by_arrays():
    sticky = [[0.9, 0.1], [0.1, 0.9]]
    model = FactorialHMM.from_parameters([[0.5, 0.5]] * 2, [sticky] * 2, [[0, 1], [0, 2]], 1.0)
    engine = ExactInference(model.given([0.1, 0.9, 2.1]))
    first, *_, last = engine.variables
    frame = pd.DataFrame({first: [0, 1]})
    assert_allclose(np.exp(engine.score_samples(frame)), engine.query([first]).values)
    assert_allclose(
        engine.predict_proba(frame, [last]).loc[1], engine.query([last], {first: 1}).values
    )
    assert engine.predict(frame).loc[1].to_dict() == {first: 1} | engine.map_query(None, {first: 1})


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_results_do_not_depend_on_the_workers(backend, monkeypatch):
    monkeypatch.setattr(batches, "_TASK_NANOSECONDS", 1)
    monkeypatch.setattr(frame_module, "_CELLS_PER_BATCH", 10_000)
    model = ising(3, 1, 1, seed=0)
    frame = random_frame(model, 0, n_rows=700)
    alone, shared = ExactInference(model), ExactInference(model, n_jobs=2)
    with parallel_config(backend=backend):
        assert shared.predict_proba(frame).equals(alone.predict_proba(frame))
        assert shared.predict(frame, stochastic=True).equals(alone.predict(frame, stochastic=True))


def test_batches_and_repeats_change_nothing(monkeypatch):
    model = ising(3, 1, 1, seed=0)
    frame = pd.concat([random_frame(model, 0, n_rows=50)] * 8)
    whole = ExactInference(model).predict_proba(frame)
    monkeypatch.setattr(frame_module, "_CELLS_PER_BATCH", 3000)
    monkeypatch.setattr(batches, "_NANOSECONDS_PER_COMPARED_CELL", 0)
    assert_frame_equal(ExactInference(model).predict_proba(frame), whole, rtol=1e-12)


def test_memory_beyond_the_result_does_not_grow(monkeypatch):
    monkeypatch.setattr(frame_module, "_CELLS_PER_BATCH", 100_000)
    model = ising(3, 1, 1, seed=0)
    engine, extra = ExactInference(model), []
    for n_rows in (20_000, 200_000):
        frame = random_frame(model, 0, n_rows)
        tracemalloc.start()
        n_bytes = engine.score_samples(frame).nbytes
        extra.append(tracemalloc.get_traced_memory()[1] - n_bytes)
        tracemalloc.stop()
    assert extra[1] < 1.2 * extra[0]


def test_a_dask_frame():
    dd = pytest.importorskip("dask.dataframe", exc_type=ImportError)
    distributed = pytest.importorskip("distributed")
    model = random_markov(4)
    engine, frame = ExactInference(model), random_frame(model, 0, 200).reset_index(drop=True)
    local = {"host": "127.0.0.1", "dashboard_address": None, "n_workers": 1}
    with distributed.LocalCluster(**local) as cluster, distributed.Client(cluster):
        parts = dd.from_pandas(frame, npartitions=4)
        scores = parts.map_partitions(engine.score_samples, meta=("log_probability", float))
        assert_series_equal(scores.compute(), engine.score_samples(frame))
