"""Input, assignment and size in the models that learn from a table."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pgmpy.factors.discrete import DiscreteFactor

import pgm_ext
from pgm_ext.errors import TooLargeError
from pgm_ext.factors import LogLinearFactor
from pgm_ext.inference import ExactInference
from pgm_ext.learning import ContrastiveDivergence, MaximumLikelihood
from pgm_ext.models import MarkovRandomField, MixtureOfTrees
from pgm_ext.models import RestrictedBoltzmannMachine as RBM

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame((RNG.random((60, 1)) < 0.4) ^ (RNG.random((60, 3)) < [0.1, 0.2, 0.8])) * 1
FITS = {
    "machine": lambda rows, **more: RBM(2).fit(rows, ContrastiveDivergence(n_epochs=20), **more),
    "field": lambda rows, **more: MarkovRandomField([(0, 1), (1, 2)]).fit(rows, **more),
    "mixture": lambda rows, **more: MixtureOfTrees(1).fit(rows, **more),
}
each_model = pytest.mark.parametrize("fit", FITS.values(), ids=FITS)


@each_model
def test_masks_inside_lists_are_missing_cells(fit):
    hole = np.random.default_rng(1).random(FRAME.shape) < 0.3
    masked, gapped = np.ma.masked_array(np.where(hole, 1, FRAME), hole), FRAME.mask(hole)
    model = fit(gapped)
    assert model.score(list(masked)) == pytest.approx(model.score(gapped))
    assert fit(list(masked)).score(FRAME) == pytest.approx(model.score(FRAME))


@each_model
def test_columns_go_by_name(fit):
    model, turned = fit(FRAME), FRAME[[2, 0, 1]]
    assert model.score(turned) == model.score(FRAME)
    assert model.score([row for _, row in turned.iterrows()]) == model.score(FRAME)


@pytest.mark.parametrize("name", ["field", "mixture"])
def test_weights_go_by_index(name):
    weights = 1 + 5 * FRAME[0]
    right = FITS[name](FRAME, sample_weight=weights.to_numpy()).score(FRAME)
    assert FITS[name](FRAME, sample_weight=weights[::-1]).score(FRAME) == right


@pytest.mark.parametrize("name", ["machine", "mixture"])
def test_assigned_parameters_take_effect(name):
    model, other = FITS[name](FRAME), FITS[name](1 - FRAME)
    ExactInference(model).query([0]), getattr(model, "factors", None)
    model.parameters_ = other.parameters_
    assert model.score(FRAME) == other.score(FRAME)
    assert ExactInference(model).query([0]) == ExactInference(other).query([0])
    assert getattr(model, "factors", None) == getattr(other, "factors", None)


def test_other_assignments_are_refused():
    machine, field, mixture = (fit(FRAME) for fit in FITS.values())
    for model, name in (machine, "weights"), (field, "parameters_"), (mixture, "weights_"):
        with pytest.raises(AttributeError):
            setattr(model, name, getattr(model, name))
    with pytest.raises(ValueError, match="read-only"):
        mixture.weights_[0] = 0.5
    with pytest.raises(ValueError, match="n_hidden is 5"):
        RBM(5).parameters_ = machine.parameters_


@pytest.mark.parametrize("states", [[True, False], [1, 0], ["yes", "no"]])
def test_tables_without_names_go_by_position(states, tmp_path):
    model = MarkovRandomField(state_names={"a": states})
    model.add_factors(LogLinearFactor(["a"], [2], {"first": [1, 0]}, [np.log(9)]))
    frame = pd.DataFrame({"a": [states[0]] * 800 + [states[1]] * 200})
    pgm_ext.save(model, tmp_path / "model")
    for field in model, pgm_ext.load(tmp_path / "model"):
        assert field.score(frame[:1]) == pytest.approx(np.log(0.9))
        assert field.fit(frame).weights_["first"] == pytest.approx(np.log(4), abs=0.01)


def test_functions_without_names_are_given_numbers():
    model = MarkovRandomField(state_names={"a": [True, False]})
    model.add_factors(LogLinearFactor(["a"], [2], {"true": lambda a: a}))
    model.fit(pd.DataFrame({"a": [True] * 800 + [False] * 200}))
    assert model.weights_["true"] == pytest.approx(np.log(4), abs=0.01)


def test_a_saved_factor_stays_without_names(tmp_path):
    model = MarkovRandomField()
    model.add_factors(
        DiscreteFactor(["a"], [2], [9, 1], {"a": [True, False]}),
        DiscreteFactor(["a", "b"], [2, 2], [8, 2, 3, 7]),
    )
    pgm_ext.save(model, tmp_path / "model")
    loaded = pgm_ext.load(tmp_path / "model")
    assert_allclose(ExactInference(loaded).query(["b"]).values, [0.75, 0.25])
    assert_array_equal(loaded.factors[1].values, [[8, 2], [3, 7]])


@pytest.mark.parametrize(
    "request_",
    [
        *(lambda fit=fit: fit(FRAME).sample(10**8) for fit in FITS.values()),
        lambda: RBM(10**7).fit(FRAME),
        lambda: RBM(10**4).fit(np.ones((10**5, 2)), MaximumLikelihood()),
        lambda: RBM.from_parameters(np.ones((1, 10**4)), [0], np.ones(10**4)).transform(
            np.ones((10**5, 1))
        ),
        lambda: MarkovRandomField([range(40)]).fit(np.eye(40, dtype=int)),
        lambda: MixtureOfTrees(10**8).fit(FRAME),
        lambda: MixtureOfTrees(10**5).fit(np.indices([2] * 14).reshape(14, -1).T),
        lambda: MixtureOfTrees().fit(np.tile(FRAME, 10_000)),
    ],
)
def test_oversized_requests_are_refused(request_):
    with pytest.raises(TooLargeError):
        request_()
