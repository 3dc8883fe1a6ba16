"""A default fit finds the model that made its data."""

import pytest

from tests.planted import FAMILIES, run_case


@pytest.mark.parametrize("family", FAMILIES)
def test_the_default_fit_reaches_a_planted_model(family):
    outcome = run_case(family, next(iter(FAMILIES[family].regimes)), seed=0)
    assert outcome.fitted > outcome.independent
    assert outcome.reaches_truth, outcome


@pytest.mark.parametrize(
    "family",
    [
        "FactorialHMM",
        "MarkovRandomField",
        "RestrictedBoltzmannMachine",
        "GaussianMixture",
        "OrderMCMC",
    ],
)
def test_more_columns_than_rows_still_beat_independent_variables(family):
    outcome = run_case(family, list(FAMILIES[family].regimes)[-1], seed=0)
    assert outcome.fitted > outcome.independent
