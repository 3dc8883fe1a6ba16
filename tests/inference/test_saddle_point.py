"""The saddle-point and TAP approximations, against enumeration and closed forms."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pgmpy.factors.discrete import DiscreteFactor
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning

from pgm_ext import ImpossibleEvidenceError
from pgm_ext.inference import ExactInference, MeanField, saddle_point
from pgm_ext.models import GridMRF
from tests.oracles.spins import log_partition, log_weights, spin_glass, spin_model
from tests.oracles.tables import EQ, Enumeration, markov


def errors(fields, couplings):
    result = saddle_point(spin_model(fields, couplings), tol=1e-12)
    assert result.converged
    assert result.is_definite
    assert result.tap_is_valid
    values = np.array([result.mean_field, result.gaussian, result.tap])
    return values - log_partition(fields, couplings)


def orders(error_of, fields, couplings, scale):
    return np.log2(error_of(fields, 2 * scale * couplings) / error_of(fields, scale * couplings))


@pytest.mark.parametrize("seed", range(4))
def test_orders_of_error(seed):
    assert_allclose(orders(errors, *spin_glass(seed, 6), 2e-4), [2, 3, 3], atol=0.1)


def test_without_fields_the_determinant_also_counts_triangles():
    assert_allclose(orders(errors, *spin_glass(0, 6, field=0), 2e-3), [2, 4, 3], atol=0.1)


def test_tap_marginals_gain_an_order():
    def marginal_errors(fields, couplings):
        result = saddle_point(spin_model(fields, couplings), tol=1e-14)
        exact = softmax(log_weights(fields, couplings))[0].sum()
        return np.array([result.marginals[0, 0], result.tap_marginals[0, 0]]) - exact

    assert_allclose(orders(marginal_errors, *spin_glass(0, 6), 5e-4), [2, 3], atol=0.1)


@pytest.mark.parametrize("coupling", [0.2, 1, 30])
def test_against_dense_formulas(coupling):
    fields, upper = spin_glass(1, 12, coupling, density=0.4)
    model, couplings = spin_model(fields, upper), upper + upper.T
    result = saddle_point(model)
    assert result.mean_field == pytest.approx(MeanField(model).log_partition())
    variances = 4 * result.marginals.prod(axis=1)
    _, log_determinant = np.linalg.slogdet(np.eye(12) - couplings * variances)
    assert result.gaussian == pytest.approx(result.mean_field - log_determinant / 2)
    means = result.tap_marginals @ [-1, 1]
    reaction = means * (couplings**2 @ (1 - means**2))
    assert_allclose(means, np.tanh(fields + couplings @ means - reaction), atol=1e-6)


def test_a_hessian_that_is_not_definite_gives_no_value():
    # One sweep has not yet left the symmetric point, where both pairs make a negative eigenvalue.
    strong = np.exp([1.5, -1.5, -1.5, 1.5])
    with pytest.warns(ConvergenceWarning):
        result = saddle_point(markov(("ab", strong), ("cd", strong)), max_iter=1)
    assert result.gaussian is None
    assert (result.is_definite, result.converged, result.tap_is_valid) == (False, False, False)


def test_uneven_tables_and_evidence():
    rng = np.random.default_rng(0)
    scopes = ["ab", "ba", "bc", "ca", "abd"]
    factors = [(scope, 7 * np.exp(0.05 * rng.normal(size=2 ** len(scope)))) for scope in scopes]
    model = markov(*factors, DiscreteFactor(["e", "a"], [3, 2], [1, 2, 3, 4, 5, 6]))
    evidence = {"d": 1, "e": 2}
    result, truth = saddle_point(model, evidence), Enumeration.of(model, evidence)
    assert_allclose([result.gaussian, result.tap], truth.log_partition, atol=2e-5)
    assert_allclose(result.tap_marginals[0, :2], truth.joint(["a"]), atol=1e-4)


def test_grid():
    grid = GridMRF(np.random.default_rng(0).normal(size=(5, 6, 2)), 0.1)
    result, exact = saddle_point(grid), ExactInference(grid).infer()
    assert_allclose([result.gaussian, result.tap], exact.log_partition, atol=2e-3)
    assert_allclose(result.tap_marginals, exact.marginals, atol=1e-3)


@pytest.mark.parametrize(("evidence", "total"), [(None, 12), ({"a": 1, "b": 0}, 2)])
def test_independent_spins_are_exact(evidence, total):
    result = saddle_point(markov(("a", [1, 2]), ("b", [1, 3])), evidence)
    assert_allclose([result.mean_field, result.gaussian, result.tap], math.log(total))


@pytest.mark.parametrize(
    ("factor", "message"),
    [
        (DiscreteFactor(["b", "c"], [2, 3], np.ones(6)), "'c' has 3 states"),
        (("abc", np.ones(8)), r"\['a', 'b', 'c'\] has 3 variables"),
        (("bc", EQ), r"\['b', 'c'\] holds a zero"),
    ],
)
def test_unfit_models_are_refused_by_name(factor, message):
    with pytest.raises(ValueError, match=message):
        saddle_point(markov(("z", [0, 1]), ("ab", [1, 2, 3, 4]), factor))


def test_impossible_evidence_raises():
    with pytest.raises(ImpossibleEvidenceError):
        saddle_point(markov(("ab", EQ)), {"a": 0, "b": 1})
