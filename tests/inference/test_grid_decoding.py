import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pgmpy.factors.discrete import DiscreteFactor
from scipy.sparse import coo_array
from scipy.sparse.csgraph import maximum_flow

from pgm_ext import ImpossibleEvidenceError
from pgm_ext._kernels.grid_cut import Moves
from pgm_ext.errors import ApproximationWarning
from pgm_ext.inference import (
    AutoInference,
    ExactInference,
    Gibbs,
    LoopyBeliefPropagation,
    MeanField,
    StructuredMeanField,
    TreeReweightedBeliefPropagation,
)
from pgm_ext.inference.grid.edges import EdgeTables, Shape
from pgm_ext.models.grid import GridMRF
from tests.oracles.grid import KINDS, Enumeration, random_arguments

pytestmark = [
    pytest.mark.kernel,
    pytest.mark.filterwarnings("ignore::pgm_ext.errors.ApproximationWarning"),
]

ENGINES = [LoopyBeliefPropagation, TreeReweightedBeliefPropagation, AutoInference]
STEPS = abs(np.subtract.outer(range(7), range(7)))
TABLES = {
    "potts": (Shape.POTTS, 2 - 0.7 * (STEPS > 0)),
    "repelling": (Shape.POTTS, 0.7 * (STEPS > 0)),
    "linear": (Shape.LINEAR, -0.3 * STEPS),
    "truncated linear": (Shape.LINEAR, 1 - 0.3 * np.minimum(STEPS, 3.5)),
    "truncated quadratic": (Shape.BANDED, -0.2 * np.minimum(STEPS**2, 7)),
    "one step": (Shape.LINEAR, -0.4 * np.minimum(STEPS, 2)),
    "lopsided": (Shape.BANDED, -0.3 * np.minimum(STEPS + np.tri(7, k=-1), 3)),
}

seeds = st.integers(0, 2**31)
shapes = st.sampled_from([(2, 2, 5), (3, 3, 2), (2, 5, 2), (3, 2, 3), (2, 3, 1), (1, 5, 3)])


def explained(model, **options):
    return LoopyBeliefPropagation(model, **options).explain()


def patches(side, n_states, seed=0):
    """Return whole costs for a noisy image of squares."""
    rng = np.random.default_rng(seed)
    clean = rng.integers(n_states, size=(side // 10,) * 2).repeat(10, axis=0).repeat(10, axis=1)
    noisy = clean + 1.5 * rng.normal(size=clean.shape)
    return np.round(3 * abs(noisy[..., None] - np.arange(n_states)))


@pytest.mark.parametrize("engine", ENGINES)
@given(st.sampled_from(KINDS), shapes, seeds, st.sampled_from([0.5, 3, 1e9]), st.booleans())
def test_the_bound_holds_with_zeros_ties_and_evidence(engine, kind, shape, seed, scale, ties):
    arguments, rng = random_arguments(kind, shape, seed, scale), np.random.default_rng(seed)
    unary, pairwise = arguments["unary"], arguments["pairwise"]
    if ties:
        for array in [unary, *arguments.get("edge_weights", ())]:
            array.round(out=array)
        for array in pairwise if np.iterable(pairwise) else ():
            array.round(out=array)
    if kind == "shared" and seed % 2:
        pairwise[1:, 0] = -np.inf
    unary[..., :-1][rng.random(unary[..., :-1].shape) < 0.2] = -np.inf
    likelihood, last = rng.random(shape[2]), shape[2] - 1
    soft = [DiscreteFactor([(0, 0)], [shape[2]], likelihood)]
    found = engine(GridMRF(**arguments)).explain({(0, 1): last}, soft)
    unary[0, 0] += np.log(likelihood)
    unary[0, 1, :last] = -np.inf
    truth = Enumeration(**arguments)
    [weight] = truth.logs[(truth.images == found.states).all(axis=(1, 2))]
    best = pytest.approx(truth.logs.max(), rel=1e-9, abs=1e-9)
    assert found.log_weight == pytest.approx(weight)
    assert weight > -np.inf
    assert found.upper_bound >= truth.logs.max() or found.upper_bound == best
    assert found.optimal or engine is not AutoInference
    assert weight == best or not found.optimal


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize("shape", [(3, 70), (70, 3), (35, 33)])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_shaped_table_sends_the_messages_of_a_table_per_edge(name, shape, sign):
    arguments = random_arguments("weighted potts", (*shape, 7), 0)
    kind, table = TABLES[name]
    weights = tuple(sign * abs(part) for part in arguments["edge_weights"])
    model = GridMRF(arguments["unary"], sign * table, edge_weights=weights)
    plain = GridMRF(model.unary, (model.edge_tables(0), model.edge_tables(1)))
    assert EdgeTables.of(model).shape == kind
    ours, theirs = (explained(m, max_iter=2, tol=0) for m in (model, plain))
    assert ours.upper_bound == pytest.approx(theirs.upper_bound, abs=1e-2)
    assert ours.log_weight == pytest.approx(theirs.log_weight, abs=1e-2)


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize("weights", [(0.5, 0.5), (0.5, 0.2), (0.5, -0.2), (0.5, 100), (0, 1e3)])
@pytest.mark.parametrize("sign", [1, -1])
def test_sums_over_a_shaped_table_are_those_of_a_table_per_edge(name, weights, sign):
    unary = np.random.default_rng(0).normal(size=(4, 5, 7))
    unary[unary < -1] = -np.inf
    model = GridMRF(unary, sign * TABLES[name][1], edge_weights=[sign * w for w in weights])
    plain = GridMRF(unary, (model.edge_tables(0), model.edge_tables(1)))
    for engine in (LoopyBeliefPropagation, MeanField, StructuredMeanField):
        ours, theirs = (engine(m, max_iter=4, tol=0).expect() for m in (model, plain))
        assert_allclose(ours.statistics, theirs.statistics, atol=1e-8)
        assert ours.log_partition == pytest.approx(theirs.log_partition)
    ours, theirs = (Gibbs(m, n_samples=4, burn_in=2).expect() for m in (model, plain))
    assert_allclose(ours.statistics, theirs.statistics, atol=1e-8)


@given(seeds, st.sampled_from([35, 50]), st.sampled_from([0.01, 1, 30]))
def test_a_wide_parabola_sends_the_messages_of_a_table_per_edge(seed, reach, strength):
    arguments = random_arguments("weighted potts", (3, 4, 45), seed)
    unary, weights = 40 * arguments["unary"].round(1), [abs(w) for w in arguments["edge_weights"]]
    unary[unary < -20], weights[0][1, 1] = -np.inf, 0
    steps = np.minimum(abs(np.subtract.outer(range(45), range(45))), reach)
    model = GridMRF(unary, -strength * steps**2, edge_weights=weights)
    plain = GridMRF(unary, (model.edge_tables(0), model.edge_tables(1)))
    assert EdgeTables.of(model).shape == Shape.QUADRATIC
    ours, theirs = (explained(m, max_iter=1, tol=0) for m in (model, plain))
    assert ours.upper_bound == pytest.approx(theirs.upper_bound, abs=0.1)
    assert ours.upper_bound >= explained(plain).log_weight - 1e-8


@given(st.sampled_from(KINDS), seeds)
def test_a_fusion_is_no_worse_than_either_image(kind, seed):
    model = GridMRF(**random_arguments(kind, (6, 7, 4), seed, scale=2))
    edges = EdgeTables.of(model)
    moves = Moves(model.unary, edges)
    for image in np.random.default_rng(seed).integers(4, size=(3, 6, 7)):
        before = moves.image.copy()
        moves.fuse(image)
        weight = model.log_weight(moves.image)
        assert weight >= max(map(model.log_weight, (before, image))) - 1e-9
        assert ((moves.image == before) | (moves.image == image)).all()
        assert moves.log_weight() + edges.constant == pytest.approx(weight)


@given(seeds, st.integers(0, 2))
def test_an_expansion_over_a_metric_is_the_best_on_its_shortlist(seed, state):
    rng = np.random.default_rng(seed)
    unary, table = rng.normal(size=(2, 4, 3)), -0.6 * STEPS[:3, :3]
    start, shortlist = rng.integers(3, size=(2, 4)), np.zeros((3, 8), bool)
    shortlist[state] = rng.random(8) < 0.8
    model, truth = GridMRF(unary, table), Enumeration(unary, table)
    moves = Moves(unary, EdgeTables.of(model))
    moves.restart(start)
    moves.expand(shortlist, np.arange(8))
    taken = (truth.images == state) & shortlist[state].reshape(2, 4)
    reachable = ((truth.images == start) | taken).all(axis=(1, 2))
    assert model.log_weight(moves.image) == pytest.approx(truth.logs[reachable].max())


@pytest.mark.parametrize(("name", "least"), [("tsukuba", 369_218), ("venus", 3_047_835)])
def test_middlebury_energies_end_near_their_bounds(shared_data, name, least):
    arrays = np.load(shared_data / "stereo" / f"{name}.npz")
    unary, table = (-arrays[key].astype(float) for key in ("unary", "table"))
    model = GridMRF(unary, table, edge_weights=(arrays["horizontal"], arrays["vertical"]))
    found = AutoInference(model).explain(show_progress=False)
    assert least <= -found.log_weight < 1.001 * -found.upper_bound


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [(3, 70, 3), (70, 3, 3)])
def test_a_long_strip_is_solved_as_by_the_junction_tree(kind, shape):
    model = GridMRF(**random_arguments(kind, shape, 1, scale=0.3))
    found = explained(model)
    assert found.optimal
    assert_array_equal(found.states, ExactInference(model).decode())


@given(st.sampled_from([(3, 4), (2, 6), (4, 2)]), seeds, st.booleans())
def test_any_attractive_binary_tables_are_solved(shape, seed, ties):
    arguments = random_arguments("per edge", (*shape, 2), seed, scale=2)
    for array in [arguments["unary"], *arguments["pairwise"]] if ties else ():
        array.round(out=array)
    for tables in arguments["pairwise"]:
        least = tables[..., 0, 1] + tables[..., 1, 0] - tables[..., 1, 1]
        tables[..., 0, 0] = np.maximum(tables[..., 0, 0], least)
    found = explained(GridMRF(**arguments), max_iter=1)
    assert found.optimal
    assert found.log_weight == pytest.approx(Enumeration(**arguments).logs.max())


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("strength", [1, 2, 9])
def test_a_large_binary_image_with_ties_meets_the_maximum_flow(engine, strength):
    costs = np.random.default_rng(strength).integers(4, size=(60, 70, 2))
    model = GridMRF(-costs, -strength * (1 - np.eye(2)))
    pixels, n = np.arange(4200), 4200
    a, b = np.concatenate(model.factor_scopes()[1:]).T
    arcs = np.int32([np.r_[a, b, [n] * n, pixels], np.r_[b, a, pixels, [n + 1] * n]])
    capacities = np.r_[[strength] * 2 * len(a), costs[..., 1].ravel(), costs[..., 0].ravel()]
    graph = coo_array((capacities.astype(np.int32), tuple(arcs)), shape=(n + 2, n + 2)).tocsr()
    found = engine(model).explain()
    assert found.optimal
    assert found.log_weight == -maximum_flow(graph, n, n + 1).flow_value


@pytest.mark.parametrize(
    ("scale", "offset"), [(2.0**-130, 0), (2.0**200, 0), (1, 4096), (1, -4096)]
)
def test_scale_and_offset_change_nothing(scale, offset):
    costs, table = patches(100, 7), 4 * np.minimum(STEPS, 3)
    plain = explained(GridMRF(-costs - 0.5, -1.01 * table))
    other = explained(GridMRF(scale * (offset - costs - 0.5), scale * (offset - 1.01 * table)))
    assert_allclose((other.states != plain.states).mean(), 0, atol=0.01)
    assert (other.upper_bound - other.log_weight) / scale < 2e-3 * -plain.log_weight


@pytest.mark.parametrize("engine", ENGINES)
def test_an_image_ends_close_to_its_bound(engine):
    model = GridMRF(-patches(100, 7), -4 * np.minimum(STEPS**2, 5))
    found = engine(model).explain()
    assert found.log_weight == model.log_weight(found.states)
    assert 0 <= found.upper_bound - found.log_weight < 2e-3 * -found.log_weight
    assert_array_equal(engine(model).decode(), found.states)


def test_a_huge_penalty_costs_the_rest_no_digits():
    arguments = random_arguments("potts", (3, 40, 7), 0)
    model = GridMRF(arguments["unary"], np.where(STEPS > 2, -1e12, -0.2 * STEPS))
    evidence = {(0, 0): 0, (1, 20): 6}
    found = LoopyBeliefPropagation(model).explain(evidence)
    assert_array_equal(found.states, ExactInference(model).decode(evidence))


def test_a_frustrated_grid_warns_of_its_gap_unless_the_junction_tree_closes_it():
    arguments = random_arguments("weighted potts", (8, 8, 2), 0, scale=8)
    model = GridMRF(**arguments)
    with pytest.warns(ApproximationWarning, match="below the best"):
        assert not explained(model).optimal
    assert AutoInference(model).explain().optimal


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("n_states", [2, 3])
def test_an_impossible_pixel_is_named(engine, n_states):
    unary = np.zeros((60, 60, n_states))
    unary[1, 2, 0] = -np.inf
    with pytest.raises(ImpossibleEvidenceError, match=r"\(1, 2\)"):
        engine(GridMRF(unary, 1)).explain({(1, 2): 0})
