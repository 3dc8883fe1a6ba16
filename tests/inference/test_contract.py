"""What every engine owes on random models, checked against enumeration."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from pgm_ext import ImpossibleEvidenceError
from tests.inference.engines import ALL, EXACT, EXACT_ON_TREES, MONOTONE, WITH_LOG_PARTITION
from tests.oracles.tables import Enumeration, random_evidence, random_markov, seeds

pytestmark = [
    pytest.mark.kernel,
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]

zeros = st.sampled_from([0, 0.1, 0.25])
exact_cases = pytest.mark.parametrize(
    ("engine", "tree"), [(e, True) for e in EXACT_ON_TREES] + [(e, False) for e in EXACT]
)


def possible_case(seed, **options):
    model = random_markov(seed, **options)
    evidence, virtual = random_evidence(model, seed)
    truth = Enumeration.of(model, evidence, virtual)
    assume(truth.possible)
    free = [variable for variable in model if variable not in evidence]
    return model, {"evidence": evidence, "virtual_evidence": virtual}, free, truth


@exact_cases
@given(seeds, zeros)
def test_marginals_and_log_partition_are_exact_where_promised(engine, tree, seed, zeros):
    model, known, _, truth = possible_case(seed, tree=tree, zeros=zeros)
    posterior = engine(model).infer(**known)
    assert posterior.converged
    assert posterior.log_partition == pytest.approx(truth.log_partition, abs=1e-9)
    for variable in model:
        assert_allclose(posterior[variable].values, truth.joint([variable]), atol=1e-9)


@exact_cases
@given(seeds, zeros)
def test_joints_and_map_are_exact_where_promised(engine, tree, seed, zeros):
    model, known, free, truth = possible_case(seed, tree=tree, zeros=zeros)
    inference, asked = engine(model), free[::-2][:3]
    joint = inference.query(asked, **known)
    assert joint.variables == asked
    assert_allclose(joint.values, truth.joint(asked), atol=1e-9)
    best = inference.map_query(**known)
    assert truth.probability(best) == pytest.approx(truth.joint(free).max())


@exact_cases
@given(seeds, zeros)
def test_factor_marginals_are_exact_where_promised(engine, tree, seed, zeros):
    model, known, _, _ = possible_case(seed, tree=tree, zeros=zeros)
    truth = Enumeration.of(model, known["evidence"])
    expected = np.concatenate([truth.joint(f.variables) for f in model.factors], axis=None)
    assert_allclose(engine(model).expect(known["evidence"]).statistics, expected, atol=1e-9)


@pytest.mark.parametrize("engine", WITH_LOG_PARTITION)
@given(seeds, zeros)
def test_log_partition_is_what_its_kind_says(engine, seed, zeros):
    model, known, _, truth = possible_case(seed, zeros=zeros)
    posterior = engine(model).infer(**known)
    excess = posterior.log_partition - truth.log_partition
    assert np.isfinite(excess)
    assert posterior.trace[-1] == pytest.approx(posterior.log_partition)
    if posterior.kind in ("exact", "lower_bound"):
        assert excess <= 1e-9
    if posterior.kind in ("exact", "upper_bound"):
        assert excess >= -1e-9


@pytest.mark.parametrize("engine", MONOTONE)
@given(seeds, zeros, st.sampled_from([None, 0.5]))
def test_no_sweep_lowers_the_bound(engine, seed, zeros, damping):
    model, known, _, _ = possible_case(seed, zeros=zeros)
    posterior = engine(model, damping=damping, max_iter=15, tol=0).infer(**known)
    assert posterior.kind in ("lower_bound", "exact")
    assert len(posterior.trace) == posterior.n_iter == 15
    assert np.diff(posterior.trace).min() >= -1e-9


@pytest.mark.parametrize("engine", ALL)
@given(seeds, zeros)
def test_answers_are_distributions_and_possible_states(engine, seed, zeros):
    model, known, free, truth = possible_case(seed, zeros=zeros)
    inference = engine(model)
    posterior = inference.infer(**known)
    assert posterior.marginals.min() >= 0
    assert_allclose(posterior.marginals.sum(axis=1), 1)
    for variable, state in known["evidence"].items():
        assert posterior[variable].get_value(**{variable: state}) == 1
    assert truth.probability(inference.map_query(**known)) > 0
    assert truth.probability(inference.map_query(free[:2], **known)) > 0


@pytest.mark.parametrize("engine", ALL)
@given(seeds)
def test_impossible_evidence_is_always_noticed(engine, seed):
    model = random_markov(seed, zeros=0.4)
    evidence, _ = random_evidence(model, seed)
    assume(not Enumeration.of(model, evidence).possible)
    inference = engine(model)
    for call in (inference.infer, inference.decode):
        with pytest.raises(ImpossibleEvidenceError):
            call(evidence)
