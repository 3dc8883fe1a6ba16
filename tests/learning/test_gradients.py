"""Every gradient against finite differences of an enumerated objective."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

from pgm_ext.factors import LogLinearFactor
from pgm_ext.inference import AutoInference
from pgm_ext.learning import MaximumLikelihood, PseudoLikelihood
from pgm_ext.learning.fields.problem import FieldProblem
from pgm_ext.learning.task import GibbsRun
from pgm_ext.models.markov_field import MarkovRandomField
from pgm_ext.models.rbm.training import MachineTask, as_rows, visible_means
from tests.oracles import undirected as oracle

pytestmark = pytest.mark.kernel
SIZES = [2, 3, 2, 3, 2]


def field_case(gaps, repeats=1):
    rng = np.random.default_rng(0)
    rows = rng.integers(SIZES, size=(8, 5))[[0, 1, 2, 3, 4, 5, 6, 7, 0, 0, 1]]
    if gaps:
        rows[rng.random(rows.shape) < 0.3] = -1
        rows[:, 4] = -1
    names = {v: range(size) for v, size in enumerate(SIZES)}
    model = MarkovRandomField([(0, 1, 2), (3, 4), (4, 0)], [4] * gaps, state_names=names)
    for pair in ([2, 3], [0, 3]):
        features = {"tied": rng.normal(size=(2, 3)), pair[0]: rng.normal(size=(2, 3))}
        model.add_factors(LogLinearFactor(pair, [2, 3], features))
    problem = FieldProblem(model, pd.DataFrame(rows).mask(rows < 0), [repeats] * len(rows))

    def joint(weights):
        factors = problem.parameters(weights).to_factors()
        scopes, logs = [f.variables for f in factors], [np.log(f.values) for f in factors]
        return oracle.table_joint(SIZES, scopes, logs)

    return problem.task, problem.batches, rows, joint


def machine_case(gaps, repeats=1, shape=(4, 3), dtype=float):
    rng = np.random.default_rng(0)
    rows = rng.integers(2, size=(9, shape[0]))
    if gaps:
        rows[rng.random(rows.shape) < 0.3] = -1
    table = np.where(rows < 0, np.nan, rows).repeat(repeats, axis=0).astype(dtype)
    means = visible_means(table)
    task = MachineTask(means, shape[1], dtype)

    def joint(weights):
        return oracle.machine_joint(**vars(task.machine(weights)))

    return task, [as_rows(table, means)], rows, joint


def wide_machine_case(gaps):
    return machine_case(gaps, shape=(2, 4))


def check(estimator, objective, task, batches, rows, joint):
    rng = np.random.default_rng(1)
    weights = rng.normal(size=len(task.initial(batches, rng)))
    found = estimator.total(task, batches, rng)(weights)
    assert_allclose(found.objective, objective(joint(weights), rows), rtol=1e-9)
    expected = oracle.finite_differences(lambda w: objective(joint(w), rows), weights)
    assert_allclose(found.values, expected, atol=1e-6)


@pytest.mark.parametrize("engine", [None, AutoInference])
@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("case", [field_case, machine_case, wide_machine_case])
def test_likelihood(case, gaps, engine):
    check(MaximumLikelihood(engine=engine), oracle.log_likelihood, *case(gaps))


@pytest.mark.parametrize(
    ("case", "gaps"), [(field_case, False), (field_case, True), (machine_case, False)]
)
def test_pseudo_likelihood(case, gaps):
    check(PseudoLikelihood(), oracle.log_pseudo_likelihood, *case(gaps))


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize(("case", "dtype"), [(field_case, float), (machine_case, np.float32)])
def test_persistent_chains_average_to_the_likelihood_gradient(case, dtype, gaps):
    rng = np.random.default_rng(1)
    task, batches, rows, joint = case(gaps, 20, **({} if dtype is float else {"dtype": dtype}))
    weights = 0.7 * rng.normal(size=len(task.initial(batches, rng)))
    working, chains, gradients = weights.astype(dtype), None, []
    for key in rng.integers(2**63, size=1500).tolist():
        [step] = task.minibatches(batches, 1000, rng)
        found = task.contrast(working, step[0], GibbsRun(working, 1, chains, key))
        chains = found.state
        gradients.append(found.values / task.size(step[0]))
    expected = oracle.finite_differences(lambda w: oracle.log_likelihood(joint(w), rows), weights)
    assert_allclose(np.mean(gradients[20:], axis=0), expected / len(rows), atol=0.015)


def test_stochastic_steps_honour_max_iter_and_tol():
    rows = pd.DataFrame(np.random.default_rng(0).integers(2, size=(200, 2)))

    def run(**options):
        model = MarkovRandomField([(0, 1)]).fit(rows, PseudoLikelihood(n_epochs=30, **options))
        return model.n_iter_, model.converged_

    assert run()[0] == run(max_iter=100)[0] == run(tol=0)[0] == 30
    assert run(tol=0.5) == (1, True)
    with pytest.warns(ConvergenceWarning, match="max_iter=4"):
        assert run(max_iter=4) == (4, False)
    with pytest.warns(ConvergenceWarning, match="tol=1e-12"):
        assert run(tol=1e-12) == (30, False)
