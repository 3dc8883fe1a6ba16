"""Learning chains from measured sources, and splitting a total among them."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from pgm_ext.inference import BeamSearch, MeanField
from pgm_ext.models import FactorialHMM
from pgm_ext.models.factorial_hmm.sources.levels import level_edges


def house(seed, n_steps=600):
    rng = np.random.default_rng(seed)
    columns = {}
    for name, level in {"lamp": 60, "fridge": 200, "kettle": 1500}.items():
        on = (rng.random(n_steps) < 0.05).cumsum() % 2
        columns[name] = on * level * rng.normal(1, 0.005, n_steps)
    return pd.DataFrame(columns, pd.date_range("2020", periods=n_steps, freq="min"))


def accuracy(estimate, truth):
    return 1 - (estimate - truth).abs().sum().sum() / (2 * truth.sum().sum())


@given(st.lists(st.integers(0, 50), min_size=1, max_size=12), st.integers(1, 4))
def test_levels_have_the_least_squared_error(numbers, n_levels):
    values = pd.Series(numbers, dtype=float)

    def error(edges):
        groups = values.groupby(np.searchsorted(edges, values, side="right"))
        return ((values - groups.transform("mean")) ** 2).sum()

    distinct = np.unique(values)
    n_cuts = min(n_levels, len(distinct)) - 1
    least = min(map(error, itertools.combinations(distinct[1:], n_cuts)))
    edges = level_edges(values.to_numpy(), n_levels)
    assert len(edges) == n_cuts + 1
    assert error(edges) == pytest.approx(least)


@pytest.mark.parametrize("engine", [None, BeamSearch])
def test_a_total_is_split_into_its_sources(engine):
    truth = house(1)
    estimate = FactorialHMM.from_sources(house(0)).disaggregate(truth.sum(axis=1), engine=engine)
    assert estimate.index.equals(truth.index)
    assert estimate.columns.equals(truth.columns)
    assert estimate.min().min() >= 0
    assert accuracy(estimate, truth) > 0.995


def test_a_remainder_is_learned_from_the_total():
    train, test = (house(seed).assign(main=lambda f: f.sum(axis=1) + 30) for seed in (0, 1))
    model = FactorialHMM.from_sources(train.drop(columns="fridge"), total="main")
    [estimate] = model.disaggregate([test])
    assert list(estimate) == ["lamp", "kettle", "remainder"]
    assert accuracy(estimate["remainder"], test["fridge"] + 30) > 0.99


def test_frames_are_separate_sequences_matched_by_name():
    off, on = pd.DataFrame({"a": [0] * 50, "b": 5}), pd.DataFrame({"b": 5, "a": [9] * 50})
    on.loc[7, "a"] = np.nan
    found = FactorialHMM.from_sources([off, on] * 20).parameters_
    assert found.sizes.tolist() == [2, 1]
    assert_allclose(found.means[0], [[0], [9]])
    assert 0 < found.transitions[0][0, 1] < 0.002


def test_idle_constant_and_negative_sources():
    frame = house(0).assign(idle=0.0, standby=4.0, solar=lambda f: -10 * f["lamp"][::-1].to_numpy())
    model = FactorialHMM.from_sources(frame, dict.fromkeys(frame, 2) | {"kettle": 3})
    assert model.n_states == (2, 2, 3, 1, 1, 2)
    estimate = model.disaggregate(frame.sum(axis=1))
    assert_allclose(estimate[["idle", "standby"]], frame[["idle", "standby"]], atol=1e-9)
    assert_allclose(estimate["solar"], frame["solar"], atol=20)
    assert_allclose(FactorialHMM.from_sources(frame[["idle"]]).disaggregate([0, 0]), 0)


@pytest.mark.parametrize("unit", [1e-9, 1e6])
def test_units_make_no_difference(unit):
    total = house(1).sum(axis=1)
    expected = FactorialHMM.from_sources(house(0)).disaggregate(total)
    estimate = FactorialHMM.from_sources(house(0) * unit).disaggregate(total * unit)
    assert_allclose(estimate / unit, expected, atol=1e-6)


def test_a_wild_reading_spoils_only_its_own_step():
    truth = house(1)
    total = truth.sum(axis=1)
    total.iloc[100] = 1e6
    estimate = FactorialHMM.from_sources(house(0)).disaggregate(total)
    kept = truth.index.delete(100)
    assert accuracy(estimate.loc[kept], truth.loc[kept]) > 0.99


@pytest.mark.parametrize(
    ("frames", "options", "message"),
    [
        (np.zeros((4, 2)), {}, "needs a frame"),
        (house(0).assign(oven=np.nan), {}, "'oven' has no readings"),
        ([house(0), house(1).drop(columns="lamp")], {}, "Sequence 1 has no column 'lamp'"),
        (house(0), {"total": "main"}, "no column 'main'"),
        (house(0), {"n_states": [2, 2]}, "n_states has 2 entries"),
        (house(0), {"n_states": {"lamp": 2}}, "must have the keys"),
        (house(0), {"n_states": 0}, "n_states of 'lamp'"),
    ],
)
def test_bad_sources_are_named(frames, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        FactorialHMM.from_sources(frames, **options)


def test_mean_field_refuses_state_variances():
    with pytest.raises((TypeError, ValueError), match="variance"):
        FactorialHMM.from_sources(house(0)).disaggregate([0.0], engine=MeanField)


@pytest.mark.parametrize(("number", "bar"), [(1, 0.94), (2, 0.93)])
def test_redd(shared_data, number, bar):
    frame = pd.read_csv(shared_data / "energy" / f"redd_house{number}.csv.gz")
    parts = [part.drop(columns=["segment", "main"])[::10] for _, part in frame.groupby("segment")]
    estimates = FactorialHMM.from_sources(parts[::2]).disaggregate(
        [part.sum(axis=1) for part in parts[1::2]]
    )
    assert accuracy(pd.concat(estimates), pd.concat(parts[1::2])) >= bar


def test_a_spike_in_training_does_not_take_a_state():
    frame = house(0)
    frame.iloc[50, 1] = 5000
    means = FactorialHMM.from_sources(frame, 2).parameters_.means[1]
    assert_allclose(means[:, 0], [0, 200], atol=25)


@pytest.mark.parametrize(
    ("name", "factor"),
    [("kettle", 1.7), ("kettle", 0.5), ("fridge", 3), ("fridge", 20), ("lamp", 8)],
)
def test_a_source_may_reach_a_level_that_training_never_showed(name, factor):
    truth = house(1).assign(idle=0.0)
    truth[name] *= factor
    model = FactorialHMM.from_sources(house(0).assign(idle=0.0))
    assert accuracy(model.disaggregate(truth.sum(axis=1)), truth) > 0.98


def test_a_source_that_was_idle_in_training_may_wake():
    truth = house(1).assign(oven=0.6 * house(2)["kettle"])
    model = FactorialHMM.from_sources(house(0).assign(oven=0.0))
    assert accuracy(model.disaggregate(truth.sum(axis=1)), truth) > 0.98
