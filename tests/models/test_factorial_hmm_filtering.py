"""Smoothing, filtering, forecasts and streams of a factorial HMM."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pgm_ext.errors import ImpossibleEvidenceError, TooLargeError
from pgm_ext.inference import Gibbs
from pgm_ext.models import FactorialHMM
from tests.oracles.chain_outputs import Paths
from tests.planted_chains import planted_chains, small_case

OUTPUTS = ["gaussian", "poisson", "categorical"]


@pytest.mark.kernel
@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.sampled_from(OUTPUTS), st.sampled_from([[3], [2, 2], [1, 2], [3, 2]]), st.integers(0, 999)
)
def test_every_query_agrees_with_enumeration(output, sizes, seed):
    model, y = small_case(output, sizes, seed)
    prefixes = [Paths(model.parameters_, y[: t + 1]) for t in range(len(y))]
    np.testing.assert_allclose(model.smooth(y), prefixes[-1].marginals, atol=1e-10)
    np.testing.assert_allclose(model.filter(y), [p.marginals[-1] for p in prefixes], atol=1e-10)
    stream = model.stream()
    for row, prefix in zip(y, prefixes, strict=True):
        np.testing.assert_allclose(stream.update(row), prefix.marginals[-1], atol=1e-10)
        assert stream.log_likelihood == pytest.approx(prefix.log_partition, abs=1e-10)
        stream = pickle.loads(pickle.dumps(stream))
    ahead = Paths(model.parameters_, np.vstack([y[:2], np.full((3, 2), np.nan)]))
    np.testing.assert_allclose(model.forecast(y[:2], 3), ahead.marginals[2:], atol=1e-10)
    np.testing.assert_allclose(model.forecast(y[:2], 3, "outputs"), ahead.means[2:], atol=1e-10)


@pytest.mark.parametrize("output", OUTPUTS)
def test_a_stream_follows_the_filter_over_many_blocks(output):
    model = planted_chains(output, [4, 4, 4], 2, seed=0)
    y = model.sample(1200, seed=0).observations
    stream, size = model.stream(), len(pickle.dumps(model.stream()))
    rows = [stream.update(row) for row in y]
    pd.testing.assert_frame_equal(pd.DataFrame(rows), model.filter(y))
    assert stream.n_steps == len(y)
    assert len(pickle.dumps(stream)) < size + 100


def test_the_filter_keeps_a_state_that_later_readings_bring_back():
    model = FactorialHMM.from_parameters([[0.5, 0.5]], [np.eye(2)], [[0, 100]], 1)
    np.testing.assert_allclose(model.filter([0, 100, 100]), [[1, 0], [0.5, 0.5], [0, 1]])


def test_frames_keep_and_continue_their_index():
    model = planted_chains("poisson", [2, 3], 2, seed=0)
    days = pd.date_range("2024-01-01", periods=9, name="day")
    frame = pd.DataFrame(model.sample(6, seed=0).observations, days[:6])
    ragged = frame.iloc[[5, 0, 1, 2, 4]]
    filled = ragged.reindex(frame.index)
    for query in model.smooth, model.filter, model.disaggregate:
        pd.testing.assert_frame_equal(query(ragged), query(filled).loc[ragged.index])
    assert model.filter(frame).columns.names == ["chain", "state"]
    assert model.forecast(ragged, 3).index.equals(days[6:])
    both = model.forecast([frame.to_numpy(), frame.to_numpy()[:2]], 2, "outputs")
    assert [part.index.tolist() for part in both] == [[6, 7], [2, 3]]


@pytest.mark.parametrize("output", ["gaussian", "poisson"])
def test_the_parts_of_several_outputs_add_up_to_their_means(output):
    model, y = small_case(output, [2, 3], 1)
    parts, oracle = model.disaggregate(y), Paths(model.parameters_, y)
    assert parts.columns.names == ["chain", "output"]
    np.testing.assert_allclose(
        parts["chain_0"], oracle.marginals[:, :2] @ model.parameters_.means[0]
    )
    np.testing.assert_allclose(parts["chain_0"] + parts["chain_1"], oracle.means)


def test_a_reading_is_matched_to_the_columns():
    frame = pd.DataFrame(np.random.default_rng(0).normal([0, 5], size=(60, 2)), columns=["a", "b"])
    model = FactorialHMM([2]).fit(frame)
    for reading, cells in [
        ({"b": 4.0, "a": 1.0}, [1, 4]),
        (pd.Series({"b": 4.0, "a": 1.0}), [1, 4]),
        ({"b": 4.0}, [np.nan, 4]),
        (None, [np.nan, np.nan]),
    ]:
        np.testing.assert_allclose(model.stream().update(reading), model.filter([cells]).iloc[0])
    with pytest.raises(ValueError, match="unknown output 'c'"):
        model.stream().update({"c": 1})


def test_a_refused_reading_leaves_the_stream_as_it_was():
    model = FactorialHMM.from_parameters([[0, 1]], [[[1, 0], [1, 0]]], [[0, 3]], output="poisson")
    stream = model.stream()
    stream.update(2)
    for reading in -1, 0.5, np.inf, [1, 1]:
        with pytest.raises(ValueError, match="reading at step 1"):
            stream.update(reading)
    with pytest.raises(ImpossibleEvidenceError, match="step 1"):
        stream.update(1)
    stream.update(0)
    assert stream.log_likelihood == pytest.approx(model.score([2, 0]))
    with pytest.raises(ImpossibleEvidenceError, match="step 2"):
        model.filter([2, 0, 1, 0])


def test_what_cannot_be_answered_is_refused():
    model, y = small_case("categorical", [2], 0)
    with pytest.raises(ValueError, match="takes no engine"):
        model.forecast(y, 1, "outputs", engine=Gibbs)
    with pytest.raises(ValueError, match="no total"):
        model.disaggregate(y)
    with pytest.raises(TooLargeError):
        planted_chains("gaussian", [2] * 40, 1, seed=0).stream()


def test_a_model_without_column_names_keeps_to_the_first_order_that_it_sees():
    model = FactorialHMM.from_parameters([[0.5, 0.5]], [np.eye(2)], [[[1, 9], [9, 1]]], np.eye(2))
    frame = pd.DataFrame({"a": [1.0, 1.5], "b": [9.0, 8.0]})
    assert np.allclose(*model.predict_proba([frame, frame[["b", "a"]]]))
    stream = model.stream()
    stream.update(frame.iloc[0])
    stream.update({"b": 8.0, "a": 1.5})
    assert stream.log_likelihood == pytest.approx(model.score(frame))


@pytest.mark.parametrize("method", ["smooth", "filter", "decode"])
def test_an_impossible_count_is_placed_by_sequence_and_step(method):
    model = FactorialHMM.from_parameters([[1, 0]], [np.eye(2)], [[0, 3]], output="poisson")
    with pytest.raises(ValueError, match=r"Sequence 1 .* step 2"):
        getattr(model, method)([np.zeros(4), np.array([0, 0, 5, 0])])
