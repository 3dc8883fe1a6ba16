import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pgmpy.factors.discrete import DiscreteFactor
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from pgm_ext.inference import AutoInference, ExactInference, LoopyBeliefPropagation, MeanField
from pgm_ext.learning import ExpectationMaximization
from pgm_ext.learning.pair_counts import PairCounter
from pgm_ext.models import MixtureOfTrees
from pgm_ext.models.mixture_of_trees.rows import Rows
from pgm_ext.models.mixture_of_trees.training import MixtureTask
from pgm_ext.networks.forms import as_form
from tests.oracles import dependency as oracle

pytestmark = pytest.mark.kernel

SIZES = [2, 3, 2, 4, 2, 2]
QUICK = {"shrinkage": 2, "equivalent_sample_size": 1, "init": "random"}
ROWS = oracle.dependent_rows(300, SIZES, 0)
GAPPY = np.where(np.random.default_rng(0).random(ROWS.shape) < 0.5, np.nan, ROWS)


def steps(n, **options):
    return ExpectationMaximization(max_iter=n, tol=0, **options)


@pytest.fixture(scope="module")
def model():
    return MixtureOfTrees(3, **QUICK).fit(ROWS, steps(10))


@pytest.fixture(scope="module")
def joint(model):
    return oracle.mixture_joint(model.weights_, model.trees_, SIZES)


def restrict(joint, row):
    cells = tuple(slice(None) if np.isnan(cell) else int(cell) for cell in row)
    result = np.zeros_like(joint)
    result[cells] = joint[cells]
    return result


def test_empty_cells_are_summed_out(model, joint):
    masses = np.array([restrict(joint, row).reshape(-1, 3).sum(axis=0) for row in GAPPY])
    assert_allclose(model.score_samples(GAPPY), np.log(masses.sum(axis=1)), atol=1e-12)
    assert_allclose(model.predict_proba(GAPPY), masses / masses.sum(axis=1, keepdims=True))
    assert (model.predict(GAPPY) == masses.argmax(axis=1)).all()
    assert model.score(np.full((1, 6), np.nan)) == pytest.approx(0, abs=1e-12)


def test_expected_counts_are_exact(model, joint):
    posterior = sum(part / part.sum() for part in (restrict(joint, row) for row in GAPPY))
    schema, counter = model.parameters_.schema, PairCounter(np.array(SIZES))
    task = MixtureTask(schema, counter, 3, None, False)
    moments, _ = task.moments(model.parameters_, Rows(schema.encode(GAPPY), np.ones(300)))
    states = np.array(list(np.ndindex(*SIZES)))
    for k in range(3):
        weights = posterior[..., k].ravel()
        tables = [
            [oracle.pair_table(states, SIZES, u, v, weights) for v in range(6)] for u in range(6)
        ]
        assert_allclose(counter.expand(moments[k]), np.block(tables), atol=1e-6)


def test_queries_are_exact(model, joint):
    soft = {0: [0.2, 3], 1: [1, 0, 2], 2: [4, 5], 4: [1, 7]}
    virtual = [DiscreteFactor([v], [len(values)], values) for v, values in soft.items()]
    weighted = np.einsum("abcdefk,a,b,c,e->abcdefk", joint, *soft.values())[:, :, 1]
    total = weighted.sum()
    found = model.query([3, "component", 0], {2: 1}, virtual)
    assert_allclose(found.values, np.einsum("abdefk->dka", weighted) / total)
    posterior = AutoInference(model).infer({2: 1}, virtual)
    assert posterior.log_partition == pytest.approx(np.log(total))
    assert_allclose(posterior[1].values, np.einsum("abdefk->b", weighted) / total)
    best = np.delete(ExactInference(model).decode({2: 1}, virtual), 2)
    assert weighted[tuple(best)] == pytest.approx(weighted.max())


def test_other_engines_see_the_same_distribution(model, joint):
    found = ExactInference(as_form(model).to_tables()).query([*range(6), "component"])
    assert_allclose(found.values, joint)
    assert MeanField(model).infer({0: 1}).log_partition <= np.log(joint[1].sum())
    belief = LoopyBeliefPropagation(model).query([3], {"component": 1}).values
    assert_allclose(belief, np.einsum("abcdef->d", joint[..., 1]) / model.weights_[1], atol=1e-5)


def test_samples_follow_the_model(model, joint):
    seen = np.zeros(SIZES)
    np.add.at(seen, tuple(model.sample(100_000, seed=1).to_numpy().T), 1e-5)
    assert_allclose(seen, joint.sum(axis=-1), atol=0.004)


@pytest.mark.parametrize("rows", [ROWS, GAPPY])
@pytest.mark.parametrize("options", [{}, {"shared_structure": True}, {"edge_penalty": 2}])
def test_the_objective_never_falls(rows, options):
    model = MixtureOfTrees(3, **QUICK, **options).fit(rows, steps(25))
    assert np.diff(model.trace_).min() > -1e-7


def test_shared_and_sparse_structures(model):
    shared = MixtureOfTrees(3, shared_structure=True, **QUICK).fit(ROWS, steps(5))
    sparse = MixtureOfTrees(3, edge_penalty=5, **QUICK).fit(ROWS, steps(5))
    assert len({frozenset(tree.edges) for tree in model.trees_}) > 1
    assert len({frozenset(tree.edges) for tree in shared.trees_}) == 1
    assert min(len(tree.edges) for tree in sparse.trees_) < 5


def two_chains(n_rows, seed):
    """Mix two chains with uniform margins, which only their edges tell apart."""
    rng = np.random.default_rng(seed)
    rows = np.cumsum(rng.random((n_rows, 8)) < [0.5] + [0.1] * 7, axis=1) % 2
    rows[::2] = rows[::2][:, [0, 4, 1, 5, 2, 6, 3, 7]]
    return rows


def test_the_defaults_recover_two_trees():
    model = MixtureOfTrees(2).fit(two_chains(2000, 0))
    found = {frozenset(map(frozenset, tree.edges)) for tree in model.trees_}
    paths = [range(8), [0, 2, 4, 6, 1, 3, 5, 7]]
    assert found == {frozenset(frozenset(path[i : i + 2]) for i in range(7)) for path in paths}


def test_held_out_rows_choose_the_size():
    model = MixtureOfTrees("auto", **QUICK).fit(two_chains(1000, 0), steps(30))
    assert model.held_out_scores_[model.n_components_] > model.held_out_scores_[1] + 0.2
    assert max(model.held_out_scores_) < 64
    assert MixtureOfTrees([1, 2], **QUICK).fit(two_chains(1000, 0), steps(30)).n_components_ == 2


def test_names_come_back():
    level = pd.Categorical(["hi", "lo"] * 30, ["lo", "unused", "hi"])
    frame = pd.DataFrame({1: [40, 7] * 30, "component": level, 0: [False, True] * 30})
    model = MixtureOfTrees(2, **QUICK).fit(frame)
    assert model.sample(5).dtypes.equals(frame.dtypes)
    assert model.query([1], {"component": "hi"}).state_names == {1: [7, 40]}
    assert model.query([1], {0: False}).values[1] > 0.9
    assert model.score(frame.iloc[:, ::-1]) == model.score(frame)


@pytest.mark.parametrize("table", [[[0]], [[1, 2]] * 10, [[0, 1], [1, None]], [[0], [1]] * 40])
def test_degenerate_tables(table):
    model = MixtureOfTrees(4).fit(table)
    assert np.isfinite(model.score(table))
    assert all(tree.check_model() for tree in model.trees_)


def test_a_hub_with_many_leaves_does_not_underflow():
    rng = np.random.default_rng(0)
    hub = rng.integers(2, size=(600, 1))
    rows = np.c_[hub, hub ^ (rng.random((600, 600)) < 0.02)]
    model = MixtureOfTrees(1, **QUICK).fit(rows, steps(1))
    evidence = {v: int(v <= 200) for v in range(1, 601)}
    assert_allclose(model.query([0], evidence, joint=False)[0].values, [1, 0], atol=1e-12)


def test_fits_depend_on_the_seed_alone():
    rows = oracle.dependent_rows(9000, [2] * 22, 0, 0.9)
    first, second = (MixtureOfTrees(2, **QUICK).fit(rows, steps(2, n_jobs=n)) for n in (1, 2))
    assert (first.trace_ == second.trace_).all()


def test_copies(model):
    for twin in (model.copy(), copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert type(twin) is MixtureOfTrees
        assert twin.score(GAPPY) == model.score(GAPPY)
    with pytest.raises(NotFittedError):
        pickle.loads(pickle.dumps(MixtureOfTrees())).sample()


def test_running_out_of_iterations_warns():
    with pytest.warns(ConvergenceWarning):
        model = MixtureOfTrees(3, **QUICK).fit(ROWS, ExpectationMaximization(max_iter=1))
    assert not model.converged_


@pytest.mark.parametrize("name", ["n_components", "shrinkage", "equivalent_sample_size"])
def test_bad_options(name):
    with pytest.raises(ValueError, match=name):
        MixtureOfTrees(**{name: -1})
