import numpy as np
import pytest
from hypothesis import given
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
from pgm_ext.models.grid import GridMRF
from tests.oracles.grid import KINDS, Enumeration, random_arguments

pytestmark = pytest.mark.kernel

VARIATIONAL = [LoopyBeliefPropagation, MeanField, StructuredMeanField]
ENGINES = [*VARIATIONAL, Gibbs, ExactInference, AutoInference]
EQUAL = np.where(np.eye(2), 0, -np.inf)

kinds, seeds = st.sampled_from(KINDS), st.integers(0, 2**31)
small_shapes = st.sampled_from([(2, 2, 5), (3, 3, 2), (2, 5, 2), (3, 2, 3), (2, 3, 1)])


def comb(kind, shape, seed, scale):
    """Return a grid whose only couplings are its first row and its columns: a tree."""
    arguments = random_arguments(kind, shape, seed, scale)
    arguments.get("edge_weights", arguments["pairwise"])[0][1:] = 0
    return arguments


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("engine", [LoopyBeliefPropagation, MeanField])
@pytest.mark.parametrize("shape", [(5, 35, 3), (4, 16, 2), (7, 2, 4)])
def test_fixed_points_are_those_of_the_general_form(engine, kind, shape):
    model = GridMRF(**random_arguments(kind, shape, 0, scale=0.2))
    ours, general = (engine(m, tol=1e-11).expect({(1, 1): 1}) for m in (model, model.to_tables()))
    assert_allclose(ours.statistics, general.statistics, atol=1e-8)
    assert ours.log_partition == pytest.approx(general.log_partition, abs=1e-8)


@given(kinds.filter(lambda k: " " in k), small_shapes, seeds, st.sampled_from([1, 12, 50, 1e4]))
def test_propagation_is_exact_on_a_tree_at_any_scale(kind, shape, seed, scale):
    arguments = comb(kind, shape, seed, scale)
    arguments["unary"] *= scale
    truth, engine = Enumeration(**arguments), LoopyBeliefPropagation(GridMRF(**arguments))
    posterior = engine.infer()
    assert_allclose(posterior.marginals, truth.marginals, atol=1e-6)
    assert posterior.log_partition == pytest.approx(truth.log_partition, abs=1e-6)
    assert engine.model.log_weight(engine.decode()) == pytest.approx(truth.logs.max())


@given(kinds, small_shapes, seeds, st.sampled_from([0.5, 3, 1e4]), st.sampled_from([0, 0.6]))
def test_mean_fields_ascend_below_log_z(kind, shape, seed, scale, damping):
    arguments = random_arguments(kind, shape, seed, scale)
    arguments["unary"][0, 0, 1:] = -np.inf
    model, limit = GridMRF(**arguments), Enumeration(**arguments).log_partition
    for engine in (MeanField, StructuredMeanField):
        posterior = engine(model, damping=damping, max_iter=12, tol=0).infer()
        assert -np.inf < posterior.log_partition <= limit + 1e-8
        assert (np.diff(posterior.trace) >= -1e-8).all()
        assert posterior.marginals[0, 0, 0] == pytest.approx(1, abs=1e-12)


@pytest.mark.parametrize("kind", ["weighted potts", "weighted shared", "per edge"])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("scale", [1, 200])
def test_structured_mean_field_is_exact_on_separate_lines(kind, axis, scale):
    arguments = random_arguments(kind, (4, 5, 3), 1, scale)
    arguments.get("edge_weights", arguments["pairwise"])[axis][:] = 0
    model = GridMRF(**arguments)
    found, exact = StructuredMeanField(model).expect(), ExactInference(model).expect()
    assert_allclose(found.statistics, exact.statistics, atol=1e-9)
    assert found.log_partition == pytest.approx(exact.log_partition)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [(3, 3, 2), (2, 3, 3)])
def test_gibbs_finds_the_marginals(kind, shape):
    arguments = random_arguments(kind, shape, 2)
    posterior = Gibbs(GridMRF(**arguments)).infer()
    assert posterior.converged
    assert_allclose(posterior.marginals, Enumeration(**arguments).marginals, atol=0.03)


def test_gibbs_counts_edges_and_decodes():
    arguments = random_arguments("per edge", (2, 3, 2), 3)
    model = GridMRF(**arguments)
    engine = Gibbs(model, n_samples=400)
    assert_allclose(engine.expect()[0], ExactInference(model).expect()[0], atol=0.06)
    assert_array_equal(engine.decode(), Enumeration(**arguments).best)


@pytest.mark.parametrize("engine", ENGINES)
def test_evidence_in_every_form(engine):
    arguments = random_arguments("shared", (2, 3, 3), 4, scale=0.1)
    solver, soft = engine(GridMRF(**arguments)), [DiscreteFactor([(1, 0)], [3], [0, 1, 5])]
    array = np.array([[np.nan, 2, np.nan], [np.nan, np.nan, 0]])
    masked = np.ma.masked_array(np.nan_to_num(array, nan=99).astype(int), np.isnan(array))
    found = [solver.infer(e, soft).marginals for e in ({(0, 1): 2, (1, 2): 0}, array, masked)]
    assert_array_equal(found[0], found[1])
    assert_array_equal(found[0], found[2])
    unary = arguments["unary"]
    unary[0, 1, :2] = unary[1, 2, 1:] = -np.inf
    unary[1, 0] += [-np.inf, 0, np.log(5)]
    truth = Enumeration(**arguments)
    assert_allclose(found[0], truth.marginals, atol=0.02)
    assert_array_equal(solver.decode(array, soft), truth.best)
    assert found[0][1, 0, 0] == 0


@pytest.mark.parametrize("engine", ENGINES)
def test_impossible_evidence(engine):
    unary = np.zeros((3, 3, 2))
    unary[1, 2, 0] = -np.inf
    cases = [(GridMRF(unary, 1), {(1, 2): 0}), (GridMRF(unary, EQUAL), {(0, 0): 0})]
    for model, evidence in cases:
        for ask in (engine(model).infer, engine(model).decode):
            with pytest.raises(ImpossibleEvidenceError):
                ask(evidence)


@pytest.mark.parametrize("engine", ENGINES)
def test_zeros_force_states(engine):
    posterior = engine(GridMRF(np.zeros((3, 4, 2)), EQUAL)).infer({(2, 3): 1})
    assert_array_equal(posterior.marginals[..., 1], 1)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("shift", [-1e4, 1e4])
def test_huge_offsets_change_only_log_z(engine, shift):
    arguments = random_arguments("shared", (3, 3, 2), 5)
    plain = engine(GridMRF(**arguments)).infer()
    shifted = engine(GridMRF(**{name: a + shift for name, a in arguments.items()})).infer()
    assert_allclose(shifted.marginals, plain.marginals, atol=1e-5)
    if engine is not Gibbs:
        assert shifted.log_partition == pytest.approx(plain.log_partition + 21 * shift, abs=1e-5)


@pytest.mark.parametrize("engine", [*VARIATIONAL, ExactInference])
def test_huge_couplings_overrule_a_huge_unary(engine):
    unary = np.zeros((3, 3, 2))
    unary[0, 0, 0], unary[2, 2, 1] = 900, 3000
    assert_allclose(engine(GridMRF(unary, 1e4)).infer().marginals[..., 1], 1)


@pytest.mark.parametrize("shape", [(1, 2001), (2001, 1)])
def test_a_long_chain_is_exact_by_default(shape):
    model = GridMRF(np.zeros((*shape, 2)), 8.0)
    posterior = LoopyBeliefPropagation(model).infer({(shape[0] - 1, shape[1] - 1): 1})
    assert posterior.kind == "exact"
    assert posterior.marginals[0, 0, 1] == pytest.approx((1 + np.tanh(4) ** 2000) / 2)


def test_decoding_does_not_mix_optima_that_tie():
    model = GridMRF(np.zeros((6, 7, 3)), np.roll(np.eye(3), 1, axis=1))
    assert model.log_weight(LoopyBeliefPropagation(model).decode()) == 6 * 6 + 5 * 7


@pytest.mark.parametrize("engine", VARIATIONAL)
def test_one_sweep_is_not_convergence(engine):
    with pytest.warns(ConvergenceWarning):
        posterior = engine(GridMRF(**random_arguments("potts", (5, 5, 2), 0)), max_iter=1).infer()
    assert not posterior.converged


@pytest.mark.parametrize("engine", VARIATIONAL)
@pytest.mark.parametrize("kind", ["potts", "weighted shared"])
def test_annealing_and_resuming_reach_the_same_point(engine, kind):
    model = GridMRF(**random_arguments(kind, (4, 5, 3), 6, scale=0.2))
    first = engine(model).expect()
    resumed = engine(model, max_iter=1).expect(start=first.state)
    for other in (resumed, engine(model, annealing=True, damping=0.3).expect()):
        assert other.log_partition == pytest.approx(first.log_partition, abs=1e-6)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("engine", [*VARIATIONAL, Gibbs])
def test_threads_change_nothing(engine):
    model = GridMRF(**random_arguments("weighted potts", (221, 231, 8), 7))
    options = {"n_samples": 2, "burn_in": 2, "n_chains": 1} if engine is Gibbs else {"max_iter": 12}
    one, three = (engine(model, n_jobs=n, **options).infer() for n in (1, 3))
    assert_array_equal(one.marginals, three.marginals)
    assert one.log_partition == three.log_partition


@pytest.mark.parametrize("engine", VARIATIONAL)
def test_defaults_converge_on_a_noisy_image(engine):
    clean = np.hypot(*np.ogrid[-30:30, -40:40]) < 22
    noisy = clean ^ (np.random.default_rng(0).random(clean.shape) < 0.2)
    posterior = engine(GridMRF(np.log([[0.8, 0.2], [0.2, 0.8]])[noisy * 1], 1.2)).infer()
    assert posterior.converged
    assert (posterior.marginals.argmax(axis=2) != clean).mean() < 0.02


def test_the_shape_decides_what_is_exact():
    assert AutoInference(GridMRF(np.zeros((4, 60, 3)), 0.5)).infer().kind == "exact"
    with pytest.warns(ApproximationWarning, match="60×60"):
        posterior = AutoInference(GridMRF(np.zeros((60, 60, 3)), 0.5)).infer()
    assert posterior.method == "LoopyBeliefPropagation"
    with pytest.raises(TooLargeError, match="700×700"):
        ExactInference(GridMRF(np.zeros((700, 700, 2)), 0.5)).infer()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("seed", range(6))
def test_gibbs_crosses_between_uniform_images(seed):
    unary = 0.3 * np.random.default_rng(seed).normal(size=(3, 4, 2))
    marginals = Gibbs(GridMRF(unary, 6.0), seed=seed).infer().marginals
    assert_allclose(marginals, Enumeration(unary, 6.0).marginals, atol=0.1)


def test_exchanging_states_respects_evidence_and_the_distribution():
    unary = np.random.default_rng(0).normal(size=(2, 3, 3))
    unary[1, 2, 0] = -np.inf
    marginals = Gibbs(GridMRF(unary, 1.2), n_samples=3000).infer({(0, 0): 1}).marginals
    unary[0, 0, [0, 2]] = -np.inf
    assert_allclose(marginals, Enumeration(unary, 1.2).marginals, atol=0.03)


@pytest.mark.parametrize("gap", [None, np.nan, np.ma.masked])
def test_evidence_may_be_nested_lists(gap):
    engine = ExactInference(GridMRF(np.arange(8.0).reshape(2, 2, 2) ** 2 / 9, 1.0))
    expected = engine.log_partition({(0, 1): 1, (1, 0): 0})
    assert engine.log_partition([[gap, 1], [0, gap]]) == expected
    assert engine.log_partition((np.ma.array([9, 1], mask=[1, 0]), (0, gap))) == expected
    with pytest.raises(ValueError, match="shape"):
        engine.infer([gap, 1])
    with pytest.raises(ValueError, match="list of names"):
        engine.infer(["0", "1"])
