"""`do=` on every engine, against enumeration of the edited model."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pgmpy.factors.discrete import DiscreteFactor, TabularCPD

from pgm_ext import ImpossibleEvidenceError
from pgm_ext.inference import AutoInference, ExactInference, Gibbs
from pgm_ext.models import GridMRF
from tests.inference.engines import ALL, EXACT
from tests.oracles.directed import assert_drawn_from, bayesian, intervened, random_bayesian
from tests.oracles.tables import Enumeration, markov, random_evidence, seeds

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

zeros = st.sampled_from([0, 0.4])


def random_case(seed, zeros):
    """A model, the arguments of a query with `do`, its free variables, and the truth."""
    model, rng = random_bayesian(seed, zeros), np.random.default_rng([seed, 3])
    chosen = rng.choice(list(model)[1:], rng.integers(1, 3), replace=False).tolist()
    do = {variable: str(rng.choice(model.states[variable])) for variable in chosen}
    evidence, virtual = random_evidence(model, seed)
    evidence = {v: state for v, state in evidence.items() if v not in do}
    virtual = [factor for factor in virtual if factor.variables[0] not in do]
    known = {"evidence": evidence, "virtual_evidence": virtual, "do": do}
    free = [variable for variable in model if variable not in do | evidence]
    return model, known, free, Enumeration.of(intervened(model, do), evidence, virtual)


@pytest.fixture
def confounded():
    """z causes x and y, and x causes y. Left alone, x is never 2."""
    return bayesian(
        [
            TabularCPD("z", 2, [[0.3], [0.7]]),
            TabularCPD("x", 3, [[0.9, 0.2], [0.1, 0.8], [0, 0]], ["z"], [2]),
            TabularCPD(
                "y",
                2,
                [[0.1, 0.2, 0.3, 0.4, 0.9, 0.6], [0.9, 0.8, 0.7, 0.6, 0.1, 0.4]],
                ["x", "z"],
                [3, 2],
            ),
        ]
    )


@pytest.mark.parametrize("engine", EXACT)
@settings(max_examples=40)
@given(seeds, zeros)
def test_exact_queries_are_those_of_the_edited_model(engine, seed, zeros):
    model, known, free, truth = random_case(seed, zeros)
    built = engine(model)
    if not truth.possible:
        assert built.log_partition(**known) == -np.inf
        with pytest.raises(ImpossibleEvidenceError):
            built.infer(**known)
        return
    posterior = built.infer(**known)
    for variable in model:
        assert_allclose(posterior[variable].values, truth.joint([variable]), atol=1e-6)
    assert_allclose(built.log_partition(**known), truth.log_partition, atol=1e-6)
    assert_allclose(built.query(free[:2], **known).values, truth.joint(free[:2]), atol=1e-6)
    best = built.map_query(**known)
    assert list(best) == free
    assert_allclose(truth.probability(best), truth.joint(free).max())
    assert_allclose(truth.weights[tuple(built.decode(**known))], truth.weights.max())
    assert_allclose(
        truth.probability(built.map_query(free[:1], **known)), truth.joint(free[:1]).max()
    )


@pytest.mark.parametrize("engine", ALL)
@settings(max_examples=8)
@given(seeds)
def test_every_engine_answers_as_it_does_on_the_edited_model(engine, seed):
    model, known, free, _ = random_case(seed, 0)
    options = {"n_samples": 20, "burn_in": 5} if engine is Gibbs else {}
    ours, edited = engine(model, **options), engine(intervened(model, known["do"]), **options)
    plain = known["evidence"] | known["do"], known["virtual_evidence"]
    assert_allclose(ours.infer(**known).marginals, edited.infer(*plain).marginals, atol=1e-9)
    assert ours.query(free[:2], **known) == edited.query(free[:2], *plain)
    assert ours.map_query(free[:2], **known) == edited.map_query(free[:2], *plain)


@pytest.mark.parametrize("engine", [ExactInference, AutoInference, Gibbs])
@settings(max_examples=10)
@given(seeds, zeros)
def test_samples_follow_the_edited_model(engine, seed, zeros):
    model, known, _, truth = random_case(seed, zeros)
    if truth.possible:
        assert_drawn_from(engine(model).sample(2000, **known), truth, list(model)[:4])


@pytest.mark.parametrize("engine", ALL)
def test_a_state_of_probability_zero_can_be_set(engine, confounded):
    built = engine(confounded)
    before = built.infer().marginals
    cause = built.query(["z"], {"y": 0}, do={"x": 2})
    assert_allclose(cause.values, np.array([0.27, 0.42]) / 0.69, atol=1e-5)
    assert_allclose(built.infer().marginals, before)


def test_do_may_be_a_series_or_empty(confounded):
    engine = ExactInference(confounded)
    assert_allclose(engine.query(["y"], do=pd.Series({"x": 2})).values, [0.69, 0.31])
    assert engine.query(["y"], do={}) == engine.query(["y"])
    assert engine.map_query(do={"x": 2, "y": 1, "z": 0}) == {}


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"do": {"x": 0}, "evidence": {"x": 0}}, ValueError, "'x' is both observed and intervened"),
        (
            {"do": {"z": 0}, "virtual_evidence": [DiscreteFactor(["z"], [2], [1, 2])]},
            ValueError,
            "'z' is both observed and intervened",
        ),
        ({"do": {"y": 0}}, ValueError, "'y' is both queried and intervened"),
        ({"do": {"w": 0}}, ValueError, "no variable 'w'"),
        ({"do": {"x": 3}}, ValueError, "^Variable 'x' has no state 3"),
        ({"do": {"x": None}}, ValueError, "'x' has no state None"),
        ({"do": pd.Series([0, 1], ["x", "x"])}, ValueError, "do has more than one entry for 'x'"),
        ({"do": ["x"]}, TypeError, "do must be a dictionary"),
    ],
)
def test_bad_interventions_are_named(confounded, arguments, error, message):
    with pytest.raises(error, match=message):
        ExactInference(confounded).query(["y"], **arguments)


def test_undirected_models_refuse_interventions():
    with pytest.raises(ValueError, match="do needs a Bayesian network"):
        Gibbs(markov(("ab", [1, 2, 3, 4]))).sample(do={"a": 0})
    with pytest.raises(ValueError, match="do needs a Bayesian network"):
        AutoInference(GridMRF(np.zeros((2, 2, 2)), 1.0)).infer(do={(0, 0): 1})
