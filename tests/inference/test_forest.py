"""The engines on layered forests, against enumeration and plain NumPy."""

import math
from dataclasses import replace
from functools import partial

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pgmpy.factors.discrete import DiscreteFactor
from sklearn.exceptions import ConvergenceWarning

from pgm_ext import ImpossibleEvidenceError, TooLargeError
from pgm_ext.errors import ApproximationWarning
from pgm_ext.inference import (
    AutoInference,
    ExactInference,
    Gibbs,
    LoopyBeliefPropagation,
    MeanField,
    StructuredMeanField,
)
from pgm_ext.inference.forest.fixed import gather_support
from pgm_ext.inference.forest.messages import Propagation, Ring
from pgm_ext.models import DynamicTree
from pgm_ext.networks.evidence import Evidence
from pgm_ext.networks.forest import LayeredForest
from pgm_ext.networks.forest_layers import log_weight
from tests.oracles import forests

pytestmark = pytest.mark.kernel

BOUNDS = [MeanField, StructuredMeanField]
SWEEPING = [*BOUNDS, LoopyBeliefPropagation]
ENGINES = [*SWEEPING, ExactInference, AutoInference, partial(Gibbs, n_samples=200)]
NO = -np.inf


def case(seed, sizes=(1, 2, 3), **options):
    """A random model, evidence that is in turn soft, hard and missing, and their network."""
    rng = np.random.default_rng(seed)
    n_states = int(rng.integers(2, 4))
    model = forests.random_model(rng, sizes, n_states, **options)
    evidence = rng.random((sizes[-1], n_states))
    if seed % 2:
        evidence = np.eye(n_states)[evidence.argmax(axis=1)]
    if seed % 3 == 0:
        evidence[0] = 1
    return model, evidence, DynamicTree.from_parameters(*model).given(evidence)


def assert_posterior(posterior, exact, atol):
    for found, expected in zip(posterior.node_marginals, exact.nodes, strict=True):
        assert_allclose(found, expected, atol=atol)
    for found, expected in zip(posterior.parent_matrices(), exact.parents, strict=True):
        assert_allclose(found.toarray(), expected, atol=atol)


def start(engine):
    return engine.solver.start(Evidence.parse(engine.network.domain))


@pytest.mark.parametrize("seed", range(12))
def test_exact_equals_two_enumerations(seed):
    model, evidence, network = case(seed, (2, 2, 3))
    exact, engine = forests.by_states(model, evidence), ExactInference(network)
    likelihood, parents = forests.by_forests(model, evidence)
    posterior = engine.infer()
    assert_allclose(posterior.log_partition, np.log([exact.likelihood, likelihood]), atol=1e-12)
    assert_posterior(posterior, exact, 1e-12)
    assert_posterior(posterior, exact._replace(parents=parents), 1e-12)
    assert_allclose(engine.expect().statistics.counts, exact.counts, atol=1e-12)


@pytest.mark.parametrize("engine", BOUNDS)
def test_bounds_rise_and_stay_below_the_likelihood_on_200_models(engine):
    for seed in range(200):
        model, evidence, network = case(seed)
        trace = engine(network, max_iter=8, tol=0, damping=0.3 * (seed % 5 == 0)).infer().trace
        assert np.diff(trace).min() > -1e-12
        assert trace[-1] <= math.log(forests.by_states(model, evidence).likelihood) + 1e-12


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 10**6))
def test_zeros_give_finite_true_bounds_or_an_error(seed):
    model, evidence, network = case(seed, (2, 2, 3), zeros=0.6, closed=0.5)
    exact = forests.by_states(model, evidence)
    for engine in (*SWEEPING, partial(Gibbs, n_samples=2, burn_in=0)):
        if not exact.likelihood:
            with pytest.raises(ImpossibleEvidenceError):
                engine(network).expect()
            continue
        result = engine(network).expect()
        assert math.isfinite(result.objective)
        assert not np.array(result.statistics.counts)[
            np.isneginf([x.log_table for x in network.layers])
        ].any()
        for found, expected in zip(result.statistics.beliefs, exact.nodes, strict=True):
            assert_allclose(found.sum(axis=0), 1)
            assert engine is LoopyBeliefPropagation or not found.T[expected == 0].any()
        if engine in BOUNDS:
            assert result.log_partition <= math.log(exact.likelihood) + 1e-12
            assert np.diff(engine(network, max_iter=4, tol=0).infer().trace).min() > -1e-12


@pytest.mark.parametrize("engine", [StructuredMeanField, LoopyBeliefPropagation])
@pytest.mark.parametrize("seed", range(6))
def test_a_fixed_forest_is_solved_exactly(engine, seed):
    model, evidence, network = case(seed, (2, 3, 4), closed=1)
    exact, posterior = forests.by_states(model, evidence), engine(network).infer()
    assert posterior.log_partition == pytest.approx(math.log(exact.likelihood), abs=1e-12)
    assert posterior.kind == ("lower_bound" if engine is StructuredMeanField else "exact")
    assert_posterior(posterior, exact, 1e-12)
    assert_allclose(engine(network).expect().statistics.counts, exact.counts, atol=1e-12)
    support = gather_support(network.layers, posterior.forest_state().choices)
    assert support.log_likelihood == pytest.approx(posterior.log_partition, abs=1e-12)


@pytest.mark.parametrize("hard", [False, True])
@pytest.mark.parametrize("shape", [(19, 23), (301,), None])
def test_sweeps_equal_numpy(shape, hard):
    rng = np.random.default_rng(0)
    irregular = DynamicTree.from_parameters(*forests.random_model(rng, (2, 9, 150), 3, closed=0.7))
    model = DynamicTree(shape, 3, span=1 + len(shape)) if shape else irregular
    likelihoods = rng.random((*model.shape, 3))
    network = model.given(likelihoods.argmax(axis=-1) if hard else likelihoods)
    for engine in SWEEPING:
        run = start(engine(network, damping=0.4 if engine is LoopyBeliefPropagation else None))
        first = [rows.copy() for rows in run.states] if engine is MeanField else None
        reference = forests.NumpySweeps(network.layers, first)
        sweeps = {
            MeanField: reference.mean_field(hard),
            StructuredMeanField: reference.structured(),
            LoopyBeliefPropagation: reference.propagation(0.4),
        }[engine]
        next(sweeps)
        for _ in range(3):
            run.sweep(1.0)
            next(sweeps)
        beliefs = run.states if engine in BOUNDS else run.statistics().beliefs
        for found, expected in zip(beliefs[:-1], reference.states, strict=False):
            assert_allclose(found, expected, atol=1e-10)


@pytest.mark.parametrize("seed", range(4))
def test_propagation_equals_that_on_the_tables_with_choices_summed_out(seed):
    model, evidence, network = case(seed, (1, 2, 3), closed=0)
    tree = DynamicTree.from_parameters(*model)
    soft = [DiscreteFactor([f"x2_{i}"], [len(row)], row) for i, row in enumerate(evidence)]
    general = LoopyBeliefPropagation(tree.to_bayesian_network(), tol=1e-12).infer(None, soft)
    posterior = LoopyBeliefPropagation(network, tol=1e-12).infer()
    assert posterior.log_partition == pytest.approx(general.log_partition, abs=1e-9)
    for variable in posterior:
        assert_allclose(posterior[variable].values, general[variable].values, atol=1e-8)
    in_logs = Propagation(network.layers, Ring.LOG_SUM, 0.5)
    for _ in range(100):
        in_logs.sweep()
    statistics, estimate = in_logs.summarise()
    assert estimate == pytest.approx(posterior.log_partition, abs=1e-9)
    counts = LoopyBeliefPropagation(network, tol=1e-12).expect().statistics.counts
    assert_allclose(statistics.counts, counts, atol=1e-8)


@pytest.mark.parametrize("seed", range(2))
def test_gibbs_approaches_the_exact_posterior(seed):
    model, evidence, network = case(seed)
    exact, engine = forests.by_states(model, evidence), Gibbs(network, n_samples=500)
    assert_posterior(engine.infer(), exact, 0.04)
    assert_allclose(engine.expect().statistics.counts, exact.counts, atol=0.1)


@pytest.mark.parametrize("engine", [ExactInference, LoopyBeliefPropagation])
@pytest.mark.parametrize("seed", range(6))
def test_decoding_finds_the_best_forest_and_states(engine, seed):
    model, evidence, network = case(seed)
    state = network.split_state(np.array(list(engine(network).map_query().values())))
    best = forests.by_states(model, evidence).best
    assert log_weight(network.layers, state) == pytest.approx(math.log(best))


@pytest.mark.parametrize("engine", ENGINES)
def test_evidence_on_nodes_and_choices(engine):
    model, evidence, network = case(2, closed=0)
    fixed = {f"z{d}_{i}": 0 for d, n in [(1, 2), (2, 3)] for i in range(n)}
    soft = [DiscreteFactor(["x0_0"], [network.n_states], np.arange(network.n_states) + 1.0)]
    observed = fixed | {"x1_0": 1, "x1_1": 0}
    posterior, exact = (e(network).infer(observed, soft) for e in (engine, ExactInference))
    assert_allclose(posterior.beliefs, exact.beliefs, atol=1e-9)
    assert posterior.log_partition in (None, pytest.approx(exact.log_partition))
    leaf = evidence[0] * model[1][1][1]
    assert_allclose(posterior.marginals[0], leaf / leaf.sum())


@pytest.mark.parametrize("engine", ENGINES)
def test_zeros_force_states_exactly_and_refuse_the_impossible(engine):
    # Propagation is not exact once a leaf has two parents to choose from.
    lower = [[0, NO if engine is LoopyBeliefPropagation else 0, NO]] * 3
    model = DynamicTree.from_parameters([[[0, NO]] * 2, lower], np.eye(2), [0.5, 0.5])
    solver = engine(model.given([1, np.nan, np.nan]))
    posterior = solver.infer()
    assert posterior.marginals.tolist() == [[0, 1]] * 3
    assert posterior.log_partition in (None, pytest.approx(math.log(0.5)))
    assert solver.decode().tolist() == [1, 1, 1]
    impossible = engine(model.given([1, 0, np.nan]))
    for ask in (impossible.infer, impossible.decode):
        with pytest.raises(ImpossibleEvidenceError):
            ask()
    with pytest.raises(ImpossibleEvidenceError):
        engine(DynamicTree((2,)).given([[0, 0], [1, 1]])).infer()


@pytest.mark.parametrize("engine", SWEEPING)
def test_impossibility_that_no_message_shows(engine):
    """Three leaves that differ must copy two parents."""
    model = DynamicTree.from_parameters([[[0, 0, NO]] * 3], np.eye(3), [1 / 3] * 3)
    assert engine(model.given([0, 1, 2])).log_partition() == -math.inf
    assert math.isfinite(engine(model.given([0, 1, 1]), max_iter=20, tol=0).log_partition())


@pytest.mark.parametrize("engine", [*SWEEPING, ExactInference])
class TestExtremeNumbers:
    @pytest.mark.parametrize("scale", [1e-300, 1e300])
    def test_scaled_likelihoods(self, engine, scale):
        model, likelihoods = DynamicTree((3,)), np.array([[1, 2], [3, 1], [1, 1]])
        plain, scaled = (engine(model.given(likelihoods * s)).infer() for s in (1, scale))
        assert_allclose(scaled.beliefs, plain.beliefs, atol=1e-9)
        assert scaled.log_partition == pytest.approx(plain.log_partition + 3 * math.log(scale))

    def test_a_hub_with_2000_leaves(self, engine):
        model = DynamicTree.from_parameters(
            [[[0, NO]] * 2000], [[0.6, 0.4], [0.4, 0.6]], [0.3, 0.7]
        )
        posterior = engine(model.given([0] * 1000 + [1] * 1000)).infer()
        assert_allclose(posterior["x0_0"].values, [0.3, 0.7])

    def test_a_state_that_falls_far_behind_can_still_win(self, engine):
        lower = [[0, NO, NO]] * 400 + [[NO, 0, NO]] * 800
        cpts = [np.eye(2), [[0.9, 0.1], [0.1, 0.9]]]
        model = DynamicTree.from_parameters([[[0, NO]] * 2, lower], cpts, [0.5, 0.5])
        posterior = engine(model.given([0] * 400 + [1] * 800)).infer()
        assert_allclose(posterior["x1_0"].values, [0, 1])
        expected = math.log(0.5) + 400 * math.log(0.1) + 800 * math.log(0.9)
        assert posterior.log_partition == pytest.approx(expected)


@pytest.mark.parametrize("engine", SWEEPING)
def test_one_sweep_is_not_convergence(engine):
    with pytest.warns(ConvergenceWarning):
        assert not engine(case(0)[2], max_iter=1).infer().converged


@pytest.mark.parametrize("engine", SWEEPING)
def test_a_copy_passes_down_200_layers(engine):
    model = DynamicTree.from_parameters([[[0, NO]]] * 200, np.eye(2), [0.5, 0.5])
    assert engine(model.given([1])).infer()["x0_0"].values.tolist() == [0, 1]


@pytest.mark.parametrize("span", [2, 3])
def test_default_damping_converges_on_images(span):
    model = DynamicTree((16, 16), 3, span=span)
    for image in DynamicTree((16, 16), 3).sample(3, seed=0):
        assert LoopyBeliefPropagation(model.given(image)).infer().converged


def test_extrapolation_reaches_the_fixed_point_of_plain_sweeps_sooner():
    rows, columns = np.indices((24, 24))
    network = DynamicTree((24, 24), 6).given((rows // 7 + (rows + columns) // 11) % 6)
    plain = LoopyBeliefPropagation(network, damping=0.65, tol=1e-9).infer()
    default = LoopyBeliefPropagation(network, tol=1e-9).infer()
    assert default.n_iter < 0.7 * plain.n_iter
    assert_allclose(default.beliefs, plain.beliefs, atol=1e-6)


@pytest.mark.parametrize("engine", SWEEPING)
def test_runs_repeat_and_resume(engine):
    solver = engine(case(4)[2])
    assert_array_equal(solver.infer().beliefs, solver.infer().beliefs)
    done = solver.expect()
    resumed = engine(solver.network, max_iter=1).expect(start=done.state)
    assert_allclose(resumed.statistics.counts, done.statistics.counts, atol=1e-4)
    with pytest.raises(ValueError, match="start is the state of"):
        engine(DynamicTree((9,))).expect(start=done.state)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_single_node(engine):
    posterior = engine(DynamicTree((1, 1)).given([[[1, 3]]])).infer()
    assert_allclose(posterior.marginals, [[[0.25, 0.75]]])
    assert posterior.segmentation().tolist() == [[0]]


def test_the_forest_and_its_segments_follow_the_objects():
    cpt = [[0.99, 0.01], [0.01, 0.99]]
    model = DynamicTree.from_parameters(
        [[[0, NO, -3]] * 2 + [[0, 0, -3]] + [[NO, 0, -3]] * 2], cpt, [0.5] * 2
    )
    posterior = ExactInference(model.given([0, 0, 1, 1, 1])).infer()
    forest = posterior.forest()
    assert nx.is_branching(forest)
    assert list(forest.successors("x0_1")) == ["x1_2", "x1_3", "x1_4"]
    assert forest.nodes["x0_1"] == {"layer": 0, "index": 1, "label": 1}
    assert posterior.segmentation().tolist() == [0, 0, 1, 1, 1]
    assert posterior.candidates[0].tolist() == [[0, -1], [0, -1], [0, 1], [1, -1], [1, -1]]
    assert_allclose(posterior.parents[0].sum(axis=1), 1)


def test_auto_is_exact_while_small_and_exact_refuses_the_large():
    small = DynamicTree.from_parameters(*forests.standard_model(sizes=(1, 2, 4, 8, 16)))
    assert AutoInference(small.given([0, 1] * 8)).infer().method == "ExactInference"
    large = DynamicTree((24, 24), 3).given(np.zeros((24, 24)))
    with pytest.warns(ApproximationWarning):
        assert AutoInference(large).infer().method == "LoopyBeliefPropagation"
    with pytest.raises(TooLargeError, match="would need"):
        ExactInference(large).infer()


def test_layers_that_do_not_fit_are_refused():
    top, leaves = DynamicTree((2,)).prior.layers
    with pytest.raises(ValueError, match="candidates of layer 1"):
        LayeredForest([top, replace(leaves, candidates=leaves.candidates + 1)])
    with pytest.raises(ValueError, match="log_prior of layer 1"):
        LayeredForest([top, replace(leaves, log_prior=leaves.log_prior * np.nan)])
    with pytest.raises(ValueError, match="log_evidence must have shape"):
        replace(leaves, log_evidence=np.zeros((2, 3)))
