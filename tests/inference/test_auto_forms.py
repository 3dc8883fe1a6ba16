"""K22: on every form, AutoInference is exact after the evidence or checks its answer."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pgmpy.factors.discrete import DiscreteFactor
from sklearn.exceptions import ConvergenceWarning

from pgm_ext import ApproximationWarning, ImpossibleEvidenceError
from pgm_ext.inference import AutoInference, ExactInference, ForestPosterior, budget
from pgm_ext.inference.chains import auto as chains_auto
from pgm_ext.models import DynamicTree, GridMRF
from tests.oracles.chains import random_chains
from tests.oracles.grid import random_arguments
from tests.oracles.tables import markov

pytestmark = pytest.mark.filterwarnings("error")
seeds = st.integers(0, 10**6)
quick = settings(max_examples=12, deadline=None, derandomize=True)


def leaves_of(statistics):
    if isinstance(statistics, tuple):
        return [array for part in statistics for array in leaves_of(part)]
    return [] if statistics is None else [statistics]


def assert_exact(network, evidence, truth=None, soft=()):
    """Compare every query with `truth`, by default exact inference on the same network."""
    engine, truth = AutoInference(network), ExactInference(network if truth is None else truth)
    names = list(network.domain.variables)
    sizes = network.domain.cardinalities
    soft = [DiscreteFactor([names[i]], [sizes[i]], 1.0 + np.arange(sizes[i])) for i in soft]
    found, expected = engine.infer(evidence, soft), truth.infer(evidence, soft)
    assert (found.kind, found.converged) == ("exact", True)
    assert_allclose(found.marginals, expected.marginals, atol=1e-9)
    for value in (found.log_partition, engine.log_partition(evidence, soft)):
        assert value == pytest.approx(expected.log_partition)
    free = [name for name in names if name not in evidence]
    some = [free[-1], free[0], free[len(free) // 2]]
    joint = truth.query(some, evidence, soft).values
    assert_allclose(engine.query(some, evidence, soft).values, joint, atol=1e-9)
    assert_allclose(
        engine.query(some[:1], evidence, soft).values, joint.sum(axis=(1, 2)), atol=1e-9
    )
    modes = engine.map_query(some, evidence, soft)
    assert joint[*(modes[name] for name in some)] == pytest.approx(joint.max())
    best = [truth.log_partition(evidence | e.map_query(evidence=evidence)) for e in (engine, truth)]
    assert best[0] == pytest.approx(best[1])
    statistics = (leaves_of(e.expect(evidence).statistics) for e in (engine, truth))
    for mine, theirs in zip(*statistics, strict=True):
        assert_allclose(mine, theirs, atol=1e-8)
    return found


@quick
@given(seeds, st.sampled_from(["potts", "shared", "per edge"]))
def test_a_grid_under_any_evidence_is_exact(seed, kind):
    rng = np.random.default_rng(seed)
    arguments = random_arguments("per edge", (4, 5, 3), seed)
    if kind != "per edge":
        weights = tuple(rng.choice([0, 0.5, 2], size=shape) for shape in ((4, 4), (3, 5)))
        pairwise = 0.9 if kind == "potts" else rng.normal(size=(3, 3))
        arguments |= {"pairwise": pairwise, "edge_weights": weights}
    arguments["unary"] = np.where(
        rng.random((4, 5, 3)) < [0, 0.3, 0.3], -np.inf, arguments["unary"]
    )
    evidence = {divmod(int(i), 5): 0 for i in rng.permutation(20)[: rng.integers(12)]}
    assert_exact(GridMRF(**arguments), evidence, soft=rng.permutation(20)[:4])


def test_a_large_grid_is_exact_once_its_evidence_cuts_it_up():
    grid = GridMRF(np.random.default_rng(0).normal(size=(70, 70, 2)), 1.0)
    cuts = {(r, c): (r + c) % 2 for r in range(70) for c in range(70) if r % 5 == 0}
    assert_exact(grid, cuts, grid.to_tables())


def test_zeros_in_the_arrays_cut_a_grid_as_evidence_does():
    unary = np.random.default_rng(0).normal(size=(60, 60, 2))
    down = np.ones((59, 60))
    down[::4] = 0
    assert AutoInference(GridMRF(unary, 1.0, edge_weights=(1, down))).infer().kind == "exact"
    unary[::4, :, 0] = -np.inf
    assert AutoInference(GridMRF(unary, 1.0)).infer().kind == "exact"


def test_a_query_on_a_narrow_part_ignores_the_wide_one():
    unary = np.random.default_rng(0).normal(size=(80, 80, 2))
    wall, pair = {(3, c): 1 for c in range(80)}, [(0, 0), (2, 1)]
    expected = ExactInference(GridMRF(unary[:4], 1.0)).query(pair, wall)
    assert_allclose(AutoInference(GridMRF(unary, 1.0)).query(pair, wall).values, expected.values)


def test_a_long_thin_grid_is_exact():
    assert_exact(GridMRF(np.random.default_rng(0).normal(size=(400, 4, 3)), 1.0), {(0, 0): 1})


@pytest.mark.parametrize("throughout", [True, False])
@pytest.mark.parametrize("options", [{"n_outputs": 2}, {"state_variances": True}])
def test_chains_are_exact_on_what_the_evidence_leaves(monkeypatch, options, throughout):
    network, rng = random_chains((2, 3, 2, 3, 2), 7, **options), np.random.default_rng(0)
    observations = network.observations.copy()
    observations[2], observations[4, 0] = np.nan, np.nan
    network = type(network)(network.parameters, observations)
    known = np.tile([True, False, False, True, True], (7, 1))
    known = known if throughout else rng.permuted(known, axis=1)
    known[5], known[0, 1] = True, True
    evidence = {(int(m), int(t)): int(rng.integers(2)) for t, m in np.argwhere(known)}
    monkeypatch.setattr(chains_auto, "tabulating_work", lambda n: -np.inf)
    monkeypatch.setattr(chains_auto.AutoChains, "forward_backward", None)
    assert_exact(network, evidence, soft=[0, 2, 7, 8])


@pytest.mark.parametrize("state_variances", [False, True])
def test_many_chains_of_which_most_are_observed(state_variances):
    network = random_chains((2,) * 40, 20, state_variances=state_variances)
    evidence = np.random.default_rng(0).integers(2, size=(20, 40)).astype(float)
    evidence[:, ::8] = np.nan
    assert AutoInference(network).infer(evidence).kind == "exact"


@pytest.mark.parametrize("observed", ["x2", "z3", "z"])
def test_a_forest_is_exact_on_what_the_evidence_leaves(observed):
    model = DynamicTree((8,), 2)
    network = model.given(model.sample(1, seed=0)[0])
    states = ExactInference(network).sample(seed=0).iloc[0]
    evidence = {name: state for name, state in states.items() if name.startswith(observed)}
    assert evidence
    assert isinstance(assert_exact(network, evidence, soft=[9, 10]), ForestPosterior)


def test_a_large_forest_is_exact_once_its_parents_are_observed():
    model = DynamicTree((32, 32), 3)
    network = model.given(model.sample(1, seed=0)[0])
    evidence = {name: 0 for name in network.domain.variables if name[:2] in ("x2", "x4")}
    assert_exact(network, evidence)


def test_k1_impossible_evidence_on_an_observed_chain():
    network = random_chains((2, 2), 2)
    never = DiscreteFactor([(0, 0)], [2], [0, 1])
    with pytest.raises(ImpossibleEvidenceError):
        AutoInference(network).infer({(0, 0): 0, (0, 1): 0}, [never])


@pytest.mark.parametrize(("n_states", "strength"), [(2, 0.8), (2, 1.5), (3, 1.5)])
def test_broken_symmetry_on_a_large_grid_is_not_converged(n_states, strength):
    engine = AutoInference(GridMRF(np.zeros((100, 100, n_states)), strength))
    with pytest.warns(ApproximationWarning), pytest.warns(ConvergenceWarning, match="checks"):
        assert not engine.infer({(0, 0): 1}).converged


def test_an_uninformed_corner_of_a_clear_image_is_noticed():
    unary = np.tile([0.0, 3.0], (200, 200, 1))
    unary[120:, 120:], across, down = 0, np.ones((200, 199)), np.ones((199, 200))
    across[120:, 119] = down[119, 120:] = 0.001
    with pytest.warns(ApproximationWarning), pytest.warns(ConvergenceWarning):
        assert not AutoInference(GridMRF(unary, 2.0, edge_weights=(across, down))).infer().converged


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_broken_symmetry_is_corrected_alike_on_a_grid_and_on_its_factors(monkeypatch):
    monkeypatch.setattr(budget, "DEFAULT_SECONDS", 0.5)
    grid, evidence = GridMRF(np.zeros((10, 10, 2)), 1.5), {(0, 0): 1}
    truth = ExactInference(grid).infer(evidence)[5, 5].values
    for model in (grid, grid.to_markov_network()):
        with pytest.warns(ApproximationWarning):
            posterior = AutoInference(model, memory_limit=1).infer(evidence)
        assert posterior.method == "ParallelTempering"
        assert_allclose(posterior[5, 5].values, truth, atol=0.05)


@pytest.mark.parametrize("strength", [1.2, 3.0])
def test_a_noisy_image_keeps_propagation(strength):
    noisy = (np.random.default_rng(0).random((120, 120)) < 0.2).astype(int)
    with pytest.warns(ApproximationWarning):
        found = AutoInference(GridMRF(np.log([[0.8, 0.2], [0.2, 0.8]])[noisy], strength)).infer()
    assert (found.method, found.converged) == ("LoopyBeliefPropagation", True)


def test_log_z_agrees_with_the_samples_beside_it(monkeypatch):
    """A hard Sudoku has one solution, and messages count many."""
    monkeypatch.setattr(budget, "DEFAULT_SECONDS", 1)
    groups = [{("row", r), ("column", c), (r // 3, c // 3)} for r in range(9) for c in range(9)]
    pairs = [[a, b] for a, b in itertools.combinations(range(81), 2) if groups[a] & groups[b]]
    model = markov(*(DiscreteFactor(pair, [9, 9], 1 - np.eye(9)) for pair in pairs))
    rows = (
        "1....7.9. .3..2...8 ..96..5.. ..53..9.. .1..8...2 6....4... 3......1. .4......7 ..7...3.."
    )
    clues = {i: int(c) - 1 for i, c in enumerate(rows.replace(" ", "")) if c != "."}
    with pytest.warns(ApproximationWarning), pytest.warns(ConvergenceWarning):
        posterior = AutoInference(model).infer(clues)
    assert posterior.log_partition == pytest.approx(0, abs=1e-6)


def test_a_grid_with_no_free_pixel_has_nothing_to_check():
    grid = GridMRF(np.tile([0, -np.inf], (3, 3, 1)), 1.0)
    with pytest.warns(ApproximationWarning):
        assert AutoInference(grid, memory_limit=1).log_partition() == pytest.approx(12)
