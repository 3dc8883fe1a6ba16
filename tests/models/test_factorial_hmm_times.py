"""Time indexes, and lists that can be read in two ways."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import norm

from pgm_ext.errors import ApproximationWarning
from pgm_ext.learning import ExpectationMaximization
from pgm_ext.models import FactorialHMM

EM = ExpectationMaximization(max_iter=3, tol=0)
N = 60
Y = (np.arange(N) // 7 % 2) + 0.3 * np.random.default_rng(0).normal(size=N)
MINUTES = pd.date_range("2024", periods=N, freq="min")
JITTER = pd.to_timedelta(np.random.default_rng(0).uniform(-12, 12, N), "s")
INDEXES = {
    "minutes": MINUTES,
    "jitter": MINUTES + JITTER,
    "durations": MINUTES - MINUTES[0],
    "periods": pd.period_range("2024", periods=N, freq="M"),
    "month ends": pd.date_range("2024", periods=N, freq="ME"),
    "business days": pd.bdate_range("2024", periods=N),
    "dates": pd.Index(pd.date_range("2024", periods=N).date),
    "hours as clocks go back": pd.date_range("2024-10-26", periods=N, freq="h", tz="Europe/Paris"),
    "days as clocks go forward": pd.date_range("2024-03-01", periods=N, tz="Europe/Paris"),
}


def switch(leaving=0.1):
    table = [[1 - leaving, leaving], [leaving, 1 - leaving]]
    return FactorialHMM.from_parameters([[0.5, 0.5]], [table], [[0, 1]], 0.25)


@pytest.mark.parametrize("name", INDEXES)
def test_rows_are_sorted_and_gaps_are_missing_steps(name):
    absent = [10, 22, 23, 24, 25, 26, 27, 40]
    rows = np.random.default_rng(0).permutation(np.delete(np.arange(N), absent))
    holed = np.where(np.isin(np.arange(N), rows), Y, np.nan)
    model, series = switch(), pd.Series(Y, INDEXES[name]).iloc[rows]
    assert model.score(pd.Series(Y, INDEXES[name])) == model.score(Y)
    assert model.score(series) == model.score(holed)
    assert model.disaggregate(series).index.equals(series.index)
    assert_allclose(model.disaggregate(series), model.disaggregate(holed).iloc[rows])
    assert_allclose(model.decode(series), model.decode(holed)[rows])
    assert np.flatnonzero(model.given(series).index.isna()).tolist() == absent


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.floats(0.3, 1), st.integers(0, 99))
def test_any_share_of_rows_may_be_absent(share, seed):
    kept = np.random.default_rng(seed).random(N) < share
    kept[:4] = True
    holed = np.where(kept, Y, np.nan)
    assert switch().score(pd.Series(Y, MINUTES)[kept]) == pytest.approx(switch().score(holed))


def test_heavy_jitter_and_calendars_open_no_gaps():
    hours = pd.date_range("2024", periods=N, freq="bh")
    for index in (MINUTES + 1.7 * JITTER, hours):
        assert switch().score(pd.Series(Y, index)) == switch().score(Y)


def test_fitting_sees_gaps_and_remembers_the_step():
    series = pd.Series(Y, MINUTES).drop(MINUTES[20:30])
    model = FactorialHMM([2]).fit(series[::-1], EM)
    assert_allclose(model.trace_, FactorialHMM([2]).fit(series.reindex(MINUTES).values, EM).trace_)
    coarse, holed = pd.Series(Y, MINUTES)[::3], np.where(np.arange(N) % 3, np.nan, Y)[:-2]
    assert model.score(coarse) == model.score(holed)
    twin = model.copy().fit(holed, EM, warm_start=True)
    assert_allclose(model.fit(coarse, EM, warm_start=True).trace_, twin.trace_)
    with pytest.raises(ValueError, match=r"00:00:01, but a step is .*00:01:00"):
        model.score(pd.Series(Y, pd.date_range("2024", periods=N, freq="s")))


def test_sources_make_no_move_across_a_gap():
    frame = pd.DataFrame({"a": [0.0] * 25 + [5.0] * 25}, MINUTES.delete(range(25, 35)))
    found = FactorialHMM.from_sources(frame.sample(frac=1, random_state=0)).parameters_
    assert_allclose(found.transitions[0], [[0.98, 0.02], [0.02, 0.98]])


def test_a_gap_of_billions_of_steps_is_cheap():
    times = pd.to_timedelta([0, 1, 2, 3, 5 * 10**9], "s")
    series = pd.Series([0, 0, 0, 1, 1.0], times)
    alone = np.log(norm.pdf(1, [0, 1], 0.5).mean())
    assert switch(1e-3).score(series) == pytest.approx(switch(1e-3).score([0, 0, 0, 1]) + alone)
    assert switch(1).score(series) == pytest.approx(switch(1).score([0, 0, 0, 1, 1]))
    with pytest.warns(ApproximationWarning, match="gaps"):
        switch(1e-9).given(series)
    assert np.isfinite(FactorialHMM([2]).fit(series, EM).trace_).all()


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (pd.Series(Y[:3], MINUTES[[0, 1, 1]]), "several rows at 2024-01-01 00:01"),
        (pd.Series(Y[:3], MINUTES[:2].insert(1, pd.NaT)), "no time in row 1"),
        (pd.Series(MINUTES), "times"),
        (list(MINUTES), "times"),
    ],
)
def test_bad_times_are_named(y, message):
    with pytest.raises(ValueError, match=message):
        switch().score(y)


def test_fit_refuses_lists_that_may_be_rows_or_sequences():
    with pytest.raises(ValueError, match="3 steps of 20 outputs, or 3 sequences of 20 steps"):
        FactorialHMM([2]).fit(Y.reshape(3, 20).tolist(), EM)
    assert FactorialHMM([2]).fit(Y.reshape(30, 2).tolist(), EM).parameters_.n_outputs == 2
