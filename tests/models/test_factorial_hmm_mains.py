"""Splitting a total that has a large unmetered part."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import pgm_ext
from pgm_ext._kernels.chains_hybrid import descend, smooth
from pgm_ext.inference import ExactInference
from pgm_ext.learning import ExpectationMaximization
from pgm_ext.models import FactorialHMM
from pgm_ext.models.factorial_hmm.sources import windows

SOURCES = ["pump", "kettle"]


def house(seed, n_steps=3000):
    """Return two sources, beside an unmetered oven at the kettle's level."""
    rng = np.random.default_rng(seed)

    def pulses(level, length):
        return level * np.convolve(rng.random(n_steps) < 0.01, np.ones(length), "same").clip(max=1)

    frame = pd.DataFrame({"pump": pulses(300, 12), "kettle": pulses(2000, 3)})
    return frame.assign(main=frame.sum(axis=1) + pulses(2000, 25) + rng.normal(80, 5, n_steps))


def accuracy(estimate, truth):
    truth = truth.drop(columns="main")
    return 1 - (estimate[truth.columns] - truth).abs().sum().sum() / (2 * truth.sum().sum())


@pytest.fixture(scope="module")
def model():
    return FactorialHMM.from_sources(house(0), total="main")


@pytest.mark.kernel
@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(1, 5), st.integers(1, 3), st.integers(0, 99))
def test_smoothing_agrees_with_enumeration(n_steps, n_states, seed):
    rng = np.random.default_rng(seed)
    evidence, links = rng.random((n_steps, n_states)), rng.random((2, n_states, n_states))
    inputs, steps = rng.integers(2, size=n_steps), np.arange(n_steps)
    expected = np.zeros_like(evidence)
    for path in map(np.array, itertools.product(range(n_states), repeat=n_steps)):
        moves = links[inputs[1:], path[:-1], path[1:]]
        expected[steps, path] += evidence[steps, path].prod() * moves.prod()
    assert_allclose(smooth(evidence, links, inputs), expected / expected[0].sum())


@pytest.mark.kernel
def test_rows_descend_to_their_leaves():
    rows = np.random.default_rng(0).integers(3, size=(21, 2)).astype(np.float32)
    children = np.intc([[~5, 1], [~6, ~7]])
    found = descend(rows, np.intc([0, ~3]), np.uint8([1, 0]), np.float32([0, 1]), children)
    assert_array_equal(found[0], np.select([rows[:, 1] == 0, rows[:, 0] <= 1], [5, 6], 7))
    assert_array_equal(found[1], 3)


def test_blocks_of_features_join_without_a_seam(monkeypatch):
    total, wanted = house(0)["main"].to_numpy(), np.arange(3000) % 3 > 0
    [whole] = windows.describe(total, wanted)
    monkeypatch.setattr(windows, "_BLOCK", 500)
    assert_allclose(np.vstack(list(windows.describe(total, wanted))), whole, atol=1e-4)


def test_shape_tells_a_source_from_an_unmetered_load_at_its_level(model):
    truth = house(1)
    estimate = model.disaggregate(truth)
    assert accuracy(estimate, truth) > 0.9
    assert estimate.min().min() >= 0
    assert_allclose(estimate.sum(axis=1), truth["main"])
    assert ((model.decode(truth)["kettle"] == 1) == (truth["kettle"] > 0)).mean() > 0.99
    with pytest.warns(UserWarning, match="only the level"):
        by_level = model.disaggregate(truth, engine=ExactInference)
    assert accuracy(by_level, truth) < accuracy(estimate, truth)


@pytest.mark.parametrize("unit", [2.0**-40, 2.0**200])
def test_units_make_no_difference(model, unit):
    scaled = FactorialHMM.from_sources(house(0) * unit, total="main")
    assert_allclose(scaled.disaggregate(house(1) * unit) / unit, model.disaggregate(house(1)))


def test_cells_may_be_empty_in_training_and_after():
    rng, truth = np.random.default_rng(0), house(1)
    train = house(0).mask(rng.random((3000, 3)) < 0.1)
    train.loc[:1000, "pump"] = np.nan
    total = truth["main"].mask(rng.random(3000) < 0.1)
    total[:50] = np.nan
    model = FactorialHMM.from_sources(train, total="main")
    estimate = model.disaggregate(total)
    assert estimate.notna().all().all()
    assert accuracy(estimate, truth) > 0.8
    assert_allclose(model.disaggregate([np.nan] * 3)[SOURCES], 0)


def test_a_wild_reading_or_a_short_sequence_is_harmless(model):
    truth = house(1)
    total = truth["main"].mask(truth.index == 100, 1e200)
    assert accuracy(model.disaggregate(total), truth) > 0.85
    assert_allclose(model.disaggregate([80.0]), [[0, 0, 80]])


def test_a_total_that_generation_makes_negative_bounds_nothing():
    train, truth = (house(seed).assign(main=lambda f: f["main"] - 3000) for seed in (0, 1))
    estimate = FactorialHMM.from_sources(train, total="main").disaggregate(truth)
    assert accuracy(estimate, truth) > 0.9


@pytest.mark.parametrize("added", [60, 300, -40, np.linspace(0, 200, 3000)])
def test_a_change_of_base_load_goes_to_the_remainder(added):
    train, truth = (
        house(seed).assign(main=lambda f: f[SOURCES].sum(axis=1) + 90) for seed in (0, 1)
    )
    estimate = FactorialHMM.from_sources(train, total="main").disaggregate(truth["main"] + added)
    assert accuracy(estimate, truth) > 0.95


def test_only_a_warm_start_keeps_the_classifier(model):
    truth, em = house(1), ExpectationMaximization(max_iter=2, tol=0)
    refined = model.copy().fit(truth[:500], em, warm_start=True)
    assert refined.score(truth[:500]) > model.score(truth[:500])
    assert accuracy(refined.disaggregate(truth), truth) > 0.9
    assert refined.fit(truth[["main"]][:30], em).parameters_.classifier is None


def test_the_classifier_is_saved_and_a_cycle_in_it_is_refused(model, tmp_path):
    pgm_ext.save(model, path := tmp_path / "house.npz")
    loaded = pgm_ext.load(path)
    assert loaded.disaggregate(house(1)).equals(model.disaggregate(house(1)))
    classifier = loaded.parameters_.classifier
    forest = replace(classifier.forest, children=0 * classifier.forest.children)
    cyclic = replace(loaded.parameters_, classifier=replace(classifier, forest=forest))
    with pytest.raises(ValueError, match="after their parents"):
        loaded.parameters_ = cyclic
    vars(loaded)["parameters_"] = cyclic
    with pytest.raises(ValueError, match="after their parents"):
        pgm_ext.save(loaded, path)


@pytest.mark.parametrize(
    ("name", "stride", "extra_trees"), [("redd_house2", 10, 0.895), ("refit_house20", 1, 0.77)]
)
def test_real_mains(shared_data, name, stride, extra_trees):
    frame = pd.read_csv(shared_data / "energy" / f"{name}.csv.gz")
    parts = [part.drop(columns="segment")[::stride] for _, part in frame.groupby("segment")]
    estimates = FactorialHMM.from_sources(parts[::2], total="main").disaggregate(parts[1::2])
    assert accuracy(pd.concat(estimates), pd.concat(parts[1::2])) >= extra_trees
