"""What passes between engines and estimators, and what the options mean, on every form."""

import inspect
import itertools
import pickle
import re
from dataclasses import fields
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pgm_ext import ImpossibleEvidenceError
from pgm_ext.inference import (
    CCCP,
    AutoInference,
    BeamSearch,
    ExactInference,
    GeneralizedBeliefPropagation,
    Gibbs,
    LoopyBeliefPropagation,
    MeanField,
    StructuredMeanField,
    TreeReweightedBeliefPropagation,
)
from pgm_ext.inference.acceleration import Damping, Extrapolation
from pgm_ext.models import DynamicTree, GridMRF, PositionEncodingDynamicTree
from pgm_ext.networks.evidence import Evidence
from tests.oracles.chains import random_chains

pytestmark = pytest.mark.filterwarnings("ignore::pgm_ext.ApproximationWarning")


def grid(n):
    return GridMRF(np.random.default_rng(n).normal(size=(n, 3, 2)), 0.7)


FORMS = {
    "tables": lambda n: grid(n).to_markov_network(),
    "grid": grid,
    "chains": lambda n: random_chains((2, 3), n),
    "forest": lambda n: DynamicTree((n,), 2).given(np.arange(n) // 2),
    "positions": lambda n: PositionEncodingDynamicTree((n,), 2).given(np.arange(n) // 2),
}
ANYWHERE = [MeanField, StructuredMeanField, LoopyBeliefPropagation]
GENERAL = [TreeReweightedBeliefPropagation, GeneralizedBeliefPropagation, CCCP]
SWEEPING = [*itertools.product(ANYWHERE, FORMS), *itertools.product(GENERAL, ["tables", "grid"])]
DISCRETE = ["tables", "grid", "chains", "forest"]
RESUMING = [*SWEEPING, *((partial(Gibbs, n_samples=5, burn_in=2), form) for form in DISCRETE)]
OTHERS = [
    *itertools.product([AutoInference], FORMS),
    *itertools.product([ExactInference], DISCRETE),
    (partial(BeamSearch, width=2), "chains"),
    (BeamSearch, "chains"),
]


@pytest.fixture(scope="module")
def states():
    return [engine(FORMS[form](3)).expect().state for engine, form in RESUMING]


@pytest.mark.parametrize("case", RESUMING + OTHERS)
def test_a_start_from_elsewhere_is_an_error(case, states):
    engine, form = case
    built = engine(FORMS[form](3))
    others = [state for origin, state in zip(RESUMING, states, strict=True) if origin != case]
    if case in RESUMING:
        others.append(engine(FORMS[form](4)).expect().state)
    for start in [*others, "warm", 0, (), np.ones(3)]:
        with pytest.raises((ValueError, TypeError), match="start"):
            built.expect(start=start)


def test_a_start_from_other_factors_over_the_same_variables_is_an_error():
    wide = GridMRF(np.zeros((2, 3, 2)), 0.5).to_markov_network()
    tall = GridMRF(np.zeros((3, 2, 2)), 0.5).to_markov_network()
    with pytest.raises(ValueError, match="other variables or factors"):
        MeanField(wide).expect(start=MeanField(tall).expect().state)


@pytest.mark.parametrize(("engine", "form"), SWEEPING)
def test_a_pickled_start_resumes_where_the_run_ended(engine, form):
    done = engine(FORMS[form](4), tol=1e-10).expect()
    start = pickle.loads(pickle.dumps(done.state))
    resumed = engine(FORMS[form](4), max_iter=1).expect(start=start)
    assert resumed.objective == pytest.approx(done.objective, abs=1e-7)


@pytest.mark.parametrize("options", [{"missing": 0.3}, {"state_variances": True, "n_outputs": 1}])
@pytest.mark.parametrize(("sizes", "n_steps"), [((2, 1, 3), 4), ((2, 2), 1), ((1,), 3)])
def test_an_engine_without_a_kernel_gives_the_statistics_of_the_form(sizes, n_steps, options):
    network = random_chains(sizes, n_steps, **options)
    found = GeneralizedBeliefPropagation(network, regions="join_graph").expect().statistics
    for mine, exact in zip(found, ExactInference(network).expect().statistics, strict=True):
        if exact is not None:
            assert_allclose(*(np.concatenate(x, axis=None) for x in (mine, exact)), atol=1e-8)


def test_a_resumed_forest_sampler_sees_that_a_new_parent_is_impossible():
    network = DynamicTree.from_parameters([[[0, 0]]], np.eye(2), [0.5, 0.5]).given([1])
    [choice] = set(network.domain.variables) - {"x0_0", "x1_0"}
    parent = network.domain.states(network.domain.index(choice))[0]
    engine = Gibbs(network, n_samples=2, burn_in=0)
    with pytest.raises(ImpossibleEvidenceError):
        engine.expect({"x0_0": 0, choice: parent}, engine.expect({"x0_0": 0}).state)


def test_auto_takes_its_own_start_when_the_evidence_changes_its_method():
    engine = AutoInference(GridMRF(np.random.default_rng(0).normal(size=(60, 60, 2)), 0.5))
    first = engine.expect()
    known = np.zeros((60, 60))
    known[0] = np.nan
    assert (first.kind, engine.expect(known, first.state).kind) == ("estimate", "exact")


@pytest.mark.parametrize(("engine", "form"), SWEEPING + OTHERS)
def test_log_partition_has_the_kind_of_the_posterior(engine, form):
    built = engine(FORMS[form](3))
    score, posterior = built.log_partition(), built.infer()
    assert (score, score.kind) == (pytest.approx(posterior.log_partition), posterior.kind)


@pytest.mark.parametrize(("engine", "form"), SWEEPING)
@pytest.mark.parametrize("tol", [1e-3, 1e-6])
def test_a_further_sweep_moves_a_converged_marginal_by_about_tol_at_most(engine, form, tol):
    solver = engine(FORMS[form](4), tol=tol).solver
    solver = getattr(solver, "_on_tables", solver)  # a grid's tree-reweighted sums run there
    run, outcome = solver.solve(Evidence.parse(solver.domain))
    before = run.beliefs().copy()
    run.sweep(1.0)
    assert outcome.converged
    assert_allclose(run.beliefs(), before, rtol=0, atol=2 * tol)


@pytest.mark.parametrize(
    ("given", "rate", "last"), [(None, 0.9, 0), (None, 1, 0.75), (0.2, 1, 0.2), (0, 1, 0)]
)
def test_damping_rises_only_if_left_to_and_the_run_stalls(given, rate, last):
    damping = Damping(given)
    for sweep in range(200):
        damping.observe(rate**sweep)
    assert damping.value == last


def test_extrapolation_solves_a_linear_iteration_in_as_many_steps_as_unknowns():
    rates, point, history = np.array([0.99, 0.9, -0.8]), np.zeros(3), Extrapolation(3)
    for _ in range(4):
        before, point = point, rates * point + 1
        history.record(point, point - before)
    assert_allclose(point + history.step(), 1 / (1 - rates), rtol=1e-5)


def test_auto_forwards_each_option_that_an_engine_has():
    auto = AutoInference(grid(3), seed=7, n_jobs=2, memory_limit=1e6)
    exact, sampler = (auto.delegate(engine, auto.network) for engine in (ExactInference, Gibbs))
    assert (exact.seed, exact.n_jobs, exact.memory_limit) == (7, 2, 1e6)
    assert (sampler.seed, sampler.n_jobs) == (7, 2)


@pytest.mark.parametrize(
    "engine", [*ANYWHERE, *GENERAL, AutoInference, BeamSearch, ExactInference, Gibbs]
)
def test_an_engine_documents_every_option_and_its_source(engine):
    parameters, _ = inspect.getdoc(engine).split("Parameters\n")[1].split("References\n")
    named = {name for line in re.findall(r"(?m)^\w.*", parameters) for name in line.split(", ")}
    assert named == {option.name for option in fields(engine)}
