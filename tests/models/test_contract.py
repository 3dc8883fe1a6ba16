"""The contract of `pgm_ext.models.base.Model`, on every learnable model."""

import pickle
import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils.validation import check_is_fitted

import pgm_ext
from pgm_ext import models
from pgm_ext.learning import ExpectationMaximization, MarginalLoss, MaximumLikelihood
from pgm_ext.models.base import Model

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

RNG = np.random.default_rng(0)
COINS = ((RNG.random((60, 1)) < 0.4) ^ (RNG.random((60, 4)) < 0.15)) * 1
TABLE = pd.DataFrame(COINS, columns=list("abcd"))
SEQUENCES = list((COINS[:, :2] @ [3.0, 1.0] + 0.2 * RNG.normal(size=60)).reshape(3, 20))
REGIONS = (np.arange(8) > RNG.integers(2, 6, (3, 8, 1))) * 1
IMAGES = REGIONS[..., None] + 0.5 * RNG.random((3, 8, 8, 3))


class Case(NamedTuple):
    """How to call one model. `data` holds the arguments of `fit` and `score`."""

    new: Callable
    data: tuple
    estimator: Callable
    bad_option: dict
    shaping_option: dict | None
    one: object = None  # the argument of predict_proba, if it is not the data
    sample_options: dict | None = None
    total: bool = False


CASES = {
    "BayesianNetworkClassifier": Case(
        models.BayesianNetworkClassifier,
        (TABLE[["a", "b", "c"]].mask(np.eye(3, dtype=bool).repeat(20, axis=0)), TABLE["d"]),
        ExpectationMaximization,
        {"structure": "bush"},
        None,
    ),
    "DeformableCRF": Case(
        partial(models.DeformableCRF, n_layers=3),
        (IMAGES, REGIONS),
        MarginalLoss,
        {"n_layers": -1},
        None,
        one=IMAGES[0],
        sample_options={"image": IMAGES[0]},
    ),
    "DynamicNetwork": Case(
        partial(
            models.DynamicNetwork, [(("h", 0), ("h", 1)), (("h", 0), ("a", 0))], n_states={"h": 2}
        ),
        ([TABLE[["a"]][:30], TABLE[["a"]][30:]],),
        ExpectationMaximization,
        {"n_states": {"h": 0}},
        {"n_states": {"h": 3}},
        one=TABLE[["a"]],
        total=True,
    ),
    "DynamicTree": Case(
        partial(models.DynamicTree, 4),
        (COINS[:12],),
        ExpectationMaximization,
        {"n_states": 0},
        {"n_states": 3},
    ),
    "FactorialHMM": Case(
        partial(models.FactorialHMM, [2, 2]),
        (SEQUENCES,),
        ExpectationMaximization,
        {"n_states": [0, 2]},
        {"n_states": [2, 3]},
        one=SEQUENCES[0],
        total=True,
    ),
    "MarkovRandomField": Case(
        partial(models.MarkovRandomField, [("a", "b"), ("b", "h"), ("h", "c")], {"h": 2}),
        (TABLE,),
        MaximumLikelihood,
        {"edges": [("a", "a")]},
        {"latents": {"h": 3}},
    ),
    "MixtureOfTrees": Case(
        partial(models.MixtureOfTrees, 2, shrinkage=1, equivalent_sample_size=1, init="random"),
        (TABLE,),
        ExpectationMaximization,
        {"shrinkage": -1},
        {"n_components": 3},
    ),
    "PositionEncodingDynamicTree": Case(
        partial(models.PositionEncodingDynamicTree, 4),
        (COINS[:12],),
        ExpectationMaximization,
        {"n_states": 0},
        {"n_states": 3},
    ),
    "RestrictedBoltzmannMachine": Case(
        partial(models.RestrictedBoltzmannMachine, 2),
        (TABLE,),
        MaximumLikelihood,
        {"n_hidden": 0},
        {"n_hidden": 3},
    ),
}

CASES |= {
    f"{name}, of real pixels": CASES[name]._replace(
        new=partial(CASES[name].new, [2, 4, 3], tied=False, output="gaussian")
    )
    for name in ("DynamicTree", "PositionEncodingDynamicTree")
}

# scikit-learn has a classifier check its options in `fit`, and score by accuracy.
except_classifier = pytest.mark.parametrize(
    "name", sorted(CASES.keys() - {"BayesianNetworkClassifier"})
)


def fit(model, max_iter=3):
    case = CASES[type(model).__name__]
    return model.fit(*case.data, estimator=case.estimator(max_iter=max_iter, tol=1e-14))


@cache
def fitted(name, max_iter=3):
    return fit(CASES[name].new(), max_iter)


def scores(model):
    return model.score_samples(*CASES[type(model).__name__].data)


def draw(model, *seed):
    sample = model.sample(30, *seed, **CASES[type(model).__name__].sample_options or {})
    return np.asarray(sample[0] if isinstance(sample, tuple) else sample)


@pytest.fixture(params=CASES)
def name(request):
    return request.param


@pytest.fixture
def case(name):
    return CASES[name]


@pytest.fixture
def model(name):
    return fitted(name).copy()


def test_every_learnable_model_is_here():
    classes = {name: getattr(models, name) for name in models.__all__}
    learnable = {name for name, cls in classes.items() if hasattr(cls, "fit")}
    assert learnable == {name.split(",")[0] for name in CASES}
    assert all(issubclass(classes[name], Model) for name in learnable)


def test_fit_returns_the_model_and_records_the_run(case):
    model = case.new()
    options = repr(model.get_params())
    with pytest.warns(ConvergenceWarning):
        assert fit(model, max_iter=2) is model
    check_is_fitted(model)
    assert model.parameters_ is not None
    assert model.n_iter_ == len(model.trace_) == 2
    assert model.converged_ is False
    assert repr(model.get_params()) == options


def test_a_second_fit_starts_afresh(name, model):
    assert_array_equal(scores(fit(model)), scores(fitted(name)))


def test_a_clone_has_the_options_and_nothing_that_was_learned(case, model):
    twin = clone(model)
    assert type(twin) is type(model)
    assert repr(twin.get_params()) == repr(model.get_params()) == repr(case.new().get_params())
    assert not any(hasattr(twin, name) for name in ("trace_", "n_iter_", "converged_"))
    assert_array_equal(scores(fit(twin)), scores(model))


def test_options_that_leave_the_parameters_valid_keep_them(name, model):
    assert model.set_params(**clone(model).get_params(deep=False)) is model
    assert model.set_params(seed=5).get_params()["seed"] == model.seed == 5
    model.seed = 0
    assert_array_equal(scores(model), scores(fitted(name)))


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.shaping_option])
def test_options_that_shape_the_parameters_start_them_afresh(case, model):
    [(option, value)] = case.shaping_option.items()
    with pytest.raises(AttributeError, match=option):
        setattr(model, option, value)
    before = scores(model)
    assert not hasattr(model.set_params(**case.shaping_option), "trace_")
    assert not np.allclose(scores(fit(model)), before)


@except_classifier
def test_bad_options_are_refused_and_change_nothing(name, case, model):
    with pytest.raises(ValueError, match="colour"):
        model.set_params(seed=5, colour="red")
    with pytest.raises(ValueError, match=r"must"):
        model.set_params(seed=5, **case.bad_option)
    assert repr(model.get_params()) == repr(case.new().get_params())
    assert_array_equal(scores(model), scores(fitted(name)))


@pytest.mark.parametrize("is_fitted", [False, True])
def test_a_failed_fit_leaves_the_model_as_it_was(name, case, model, is_fitted):
    model = model if is_fitted else case.new()
    before = dict(vars(model))
    other = (
        MaximumLikelihood if case.estimator is ExpectationMaximization else ExpectationMaximization
    )
    with pytest.raises(TypeError, match="estimator"):
        model.fit(*case.data, estimator=other())
    with pytest.raises((TypeError, ValueError)):
        model.fit(*["nonsense"] * len(case.data))
    strict = warnings.catch_warnings(action="error", category=ConvergenceWarning)
    with strict, pytest.raises(ConvergenceWarning):  # when nearly all is done
        fit(model, max_iter=1)
    assert all(vars(model)[key] is value for key, value in before.items())
    assert hasattr(model, "trace_") == is_fitted
    if is_fitted:
        assert_array_equal(scores(model), scores(fitted(name)))


@except_classifier
def test_score_has_a_kind_and_sums_up_score_samples(case, model):
    score, each = model.score(*case.data), scores(model)
    assert isinstance(score, float)
    assert score.kind in ("exact", "lower_bound", "estimate")
    assert pickle.loads(pickle.dumps(score)).kind == score.kind
    assert each.shape == (len(case.data[0]),)
    assert score == pytest.approx(each.sum() if case.total else each.mean())


def test_predict_proba_gives_probabilities(case, model):
    found = np.asarray(model.predict_proba(case.data[0] if case.one is None else case.one))
    assert found.size
    assert ((found >= 0) & (found <= 1 + 1e-12)).all()


def test_a_seed_repeats_a_draw_and_nothing_else_does(model):
    assert len(draw(model)) == 30
    assert_array_equal(draw(model, 1), draw(model, 1))
    assert_array_equal(draw(model, 1), draw(model, np.random.default_rng(1)))
    twins = model.copy(), model.copy(), pickle.loads(pickle.dumps(model))
    draws = [draw(model, 1), draw(model, 2), *map(draw, (model, model, *twins))]
    assert len({repr(each.tolist()) for each in draws}) == len(draws)


def test_copies_pickles_and_files_give_the_same_answers(model, tmp_path):
    pgm_ext.save(model, tmp_path / "model")
    loaded, expected = pgm_ext.load(tmp_path / "model"), scores(model)
    assert_array_equal(draw(loaded), draw(model))
    for twin in model.copy(), pickle.loads(pickle.dumps(model)), loaded:
        assert type(twin) is type(model)
        assert repr(twin.get_params()) == repr(model.get_params())
        assert (twin.n_iter_, twin.converged_) == (model.n_iter_, model.converged_)
        assert_allclose(scores(twin), expected, rtol=1e-12)
        fit(twin, max_iter=1)
    assert_array_equal(scores(model), expected)


def test_assigned_parameters_take_effect_or_are_refused(name, model):
    other, before = fitted(name, 1), scores(model)
    assert not np.array_equal(scores(other), before)
    with pytest.raises((AttributeError, TypeError), match="parameters_"):
        model.parameters_ = "nonsense"
    try:
        model.parameters_ = other.parameters_
    except AttributeError:
        assert_array_equal(scores(model), before)
    else:
        assert_array_equal(scores(model), scores(other))


def test_no_other_fitted_attribute_can_be_assigned(model):
    learned = {name for name in dir(model) if name.endswith("_") and not name.startswith("_")}
    assert {"trace_", "n_iter_", "converged_"} <= learned
    for name in learned - {"parameters_"}:
        with pytest.raises(AttributeError, match=name):
            setattr(model, name, None)


@pytest.mark.parametrize(
    "name",
    [
        "BayesianNetworkClassifier",
        "MarkovRandomField",
        "MixtureOfTrees",
        "RestrictedBoltzmannMachine",
    ],
)
def test_a_model_of_tables_has_no_answers_before_a_fit(case):
    for ask in scores, draw, check_is_fitted:
        with pytest.raises(NotFittedError):
            ask(case.new())


def test_a_model_shows_itself_in_a_notebook(case, model):
    for shown in case.new(), model:
        assert type(shown).__name__ in repr(shown)
        assert type(shown).__name__ in shown._repr_html_()
