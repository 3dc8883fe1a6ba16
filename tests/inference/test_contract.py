"""What every engine owes on every form, checked against enumeration."""

import warnings
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from pgm_ext import ApproximationWarning, ImpossibleEvidenceError, inference
from pgm_ext.inference import AutoInference, BeamSearch, Engine, ExactInference, Gibbs
from pgm_ext.networks import CoupledChains, LayeredForest
from tests.inference.engines import (
    ALL,
    BEAMS,
    EXACT,
    EXACT_ON_TREES,
    MONOTONE,
    WITH_LOG_PARTITION,
)
from tests.oracles import forms
from tests.oracles.forms import FORMS, assert_honest, impossible_cases, plain_case, possible_case
from tests.oracles.tables import seeds

pytestmark = [
    pytest.mark.kernel,
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]

zeros = st.sampled_from([0, 0.1, 0.25])
few = settings(max_examples=12)


def on_every_form(engines, on_chains=()):
    pairs = [(engine, form) for engine in engines for form in FORMS]
    return pytest.mark.parametrize(("engine", "form"), pairs + [(e, "chains") for e in on_chains])


every_pair = on_every_form(ALL, BEAMS)
exact_pairs = pytest.mark.parametrize(
    ("engine", "form", "tree"),
    [(engine, form, engine not in EXACT) for engine in EXACT_ON_TREES for form in FORMS]
    + [(engine, "tables", True) for engine in EXACT]
    + [(BeamSearch, "chains", False)],
)


def briefly(engine, network):
    return engine(network, **({"n_samples": 50, "burn_in": 10} if engine is Gibbs else {}))


def assert_marginals(posterior, truth, atol):
    assert list(posterior) == list(truth.states)
    for variable in truth.states:
        assert_allclose(posterior[variable].values, truth.joint([variable]), atol=atol)


def assert_statistics(found, case, atol):
    """The form decides their type, whatever the engine."""
    if isinstance(case.network, CoupledChains):
        marginals, transitions, products = forms.chain_statistics(case)
        assert_allclose(found.marginals, marginals, atol=atol)
        assert_allclose(found.products.sum(axis=0), products, atol=atol)
        for counts, expected in zip(found.transitions, transitions, strict=True):
            assert_allclose(counts, expected, atol=atol)
    elif isinstance(case.network, LayeredForest):
        assert_allclose(found.counts, forms.forest_counts(case), atol=atol)
    else:
        assert_allclose(found, forms.factor_marginals(case), atol=atol)


def assert_kind(result, truth):
    excess = result.log_partition - truth.log_partition
    assert np.isfinite(excess)
    assert result.kind in ("exact", "lower_bound", "upper_bound", "estimate")
    if result.kind in ("exact", "lower_bound"):
        assert excess <= 1e-9
    if result.kind in ("exact", "upper_bound"):
        assert excess >= -1e-9


def test_every_public_engine_is_under_contract():
    public = [getattr(inference, name) for name in inference.__all__]
    engines = {item for item in public if isinstance(item, type) and issubclass(item, Engine)}
    assert engines <= {base for engine in [*ALL, *BEAMS] for base in engine.__mro__}


@pytest.mark.parametrize("form", [form for form in FORMS if form != "chains"])
def test_beam_search_names_the_form_that_it_needs(form):
    with pytest.raises(TypeError, match="BeamSearch runs on CoupledChains, not on"):
        BeamSearch(plain_case(form, 0).network)


@exact_pairs
@few
@given(seeds, zeros)
def test_queries_are_exact_where_promised(engine, form, tree, seed, zeros):
    case = possible_case(form, seed, tree=tree, zeros=zeros)
    built, truth, asked = engine(case.network), case.truth, case.free[::-2][:3]
    posterior = built.infer(**case.known)
    assert posterior.converged
    assert posterior.log_partition == pytest.approx(truth.log_partition, abs=1e-9)
    assert_marginals(posterior, truth, 1e-9)
    joint = built.query(asked, **case.known)
    assert joint.variables == asked
    assert_allclose(joint.values, truth.joint(asked), atol=1e-9)
    best = built.map_query(**case.known)
    assert truth.probability(best) == pytest.approx(truth.joint(case.free).max())


@exact_pairs
@few
@given(seeds, zeros)
def test_expectations_are_exact_where_promised(engine, form, tree, seed, zeros):
    case = possible_case(form, seed, virtual=False, tree=tree, zeros=zeros)
    expected = engine(case.network).expect(case.evidence)
    assert expected.log_partition == pytest.approx(case.truth.log_partition, abs=1e-9)
    assert_statistics(expected.statistics, case, 1e-9)


@on_every_form(WITH_LOG_PARTITION, BEAMS)
@few
@given(seeds, zeros)
def test_log_partition_is_what_its_kind_says(engine, form, seed, zeros):
    case = possible_case(form, seed, zeros=zeros)
    built = engine(case.network)
    posterior = built.infer(**case.known)
    assert_kind(posterior, case.truth)
    assert posterior.trace[-1] == pytest.approx(posterior.log_partition)
    assert built.log_partition(**case.known) == pytest.approx(posterior.log_partition)
    if posterior.kind == "exact":
        assert_marginals(posterior, case.truth, 1e-8)
    hard = possible_case(form, seed, virtual=False, zeros=zeros)
    assert_kind(built.expect(hard.evidence), hard.truth)


@on_every_form(MONOTONE)
@few
@given(seeds, zeros, st.sampled_from([None, 0.5]))
def test_no_sweep_lowers_the_elbo(engine, form, seed, zeros, damping):
    case = possible_case(form, seed, zeros=zeros)
    posterior = engine(case.network, damping=damping, max_iter=15, tol=0).infer(**case.known)
    assert posterior.kind in ("lower_bound", "exact")
    assert len(posterior.trace) == posterior.n_iter == 15
    assert np.diff(posterior.trace).min() >= -1e-9


@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=5)
@given(seed=seeds, zeros=zeros)
def test_a_sampler_nears_the_truth_and_claims_no_log_partition(form, seed, zeros):
    case = possible_case(form, seed, zeros=zeros)
    sampler = Gibbs(case.network)
    posterior = sampler.infer(**case.known)
    assert (posterior.log_partition, posterior.kind) == (None, None)
    assert_marginals(posterior, case.truth, 0.05)
    for _, row in sampler.sample(10, **case.known).iterrows():
        assert case.truth.probability(row.to_dict()) > 0
    hard = possible_case(form, seed, virtual=False, zeros=zeros)
    expected = sampler.expect(hard.evidence)
    assert expected.log_partition is None
    assert_statistics(expected.statistics, hard, 0.15)  # some are sums of four probabilities


@every_pair
@few
@given(seeds, zeros)
def test_answers_are_distributions_and_possible_states(engine, form, seed, zeros):
    case = possible_case(form, seed, zeros=zeros)
    built = briefly(engine, case.network)
    posterior = built.infer(**case.known)
    assert posterior.rows().min() >= 0
    assert_allclose(posterior.rows().sum(axis=1), 1)
    for variable, state in case.evidence.items():
        factor = posterior[variable]
        assert factor.values[factor.state_names[variable].index(state)] == pytest.approx(1)
    assert case.truth.probability(built.map_query(**case.known)) > 0
    assert case.truth.probability(built.map_query(case.free[:2], **case.known)) > 0


@every_pair
@few
@given(seeds, zeros, st.booleans())
def test_an_explanation_is_true_to_its_weight_and_bound(engine, form, seed, zeros, tree):
    case = possible_case(form, seed, zeros=zeros, tree=tree)
    built = briefly(engine, case.network)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        best = built.explain(**case.known)
    assert_honest([best], case.truth)
    assert best.optimal or engine not in (AutoInference, ExactInference, BeamSearch)
    has_gap = np.isfinite(best.upper_bound) and not best.optimal
    assert sum(w.category is ApproximationWarning for w in caught) == has_gap
    assert np.array_equal(built.decode(**case.known), best.states)
    assert built.map_query(**case.known) == {variable: best[variable] for variable in case.free}


@every_pair
@settings(max_examples=6)
@given(seeds, zeros, st.sampled_from([2, 7, 60]))
def test_the_k_best_of_a_small_model_are_exact(engine, form, seed, zeros, k):
    case = possible_case(form, seed, zeros=zeros)
    found = briefly(engine, case.network).explanations(k, **case.known)
    assert_honest(found, case.truth, exactly=k)


@every_pair
@settings(max_examples=6)
@given(seeds, zeros)
def test_marginal_map_is_no_worse_than_the_projected_state(engine, form, seed, zeros):
    case = possible_case(form, seed, zeros=zeros)
    built, asked = briefly(engine, case.network), case.free[::2]
    best, found = built.explain(**case.known), built.map_query(asked, **case.known)
    projected = case.truth.probability({variable: best[variable] for variable in asked})
    assert case.truth.probability(found) >= projected * (1 - 1e-9)


@every_pair
@few
@given(seeds)
def test_impossible_evidence_is_always_noticed(engine, form, seed):
    for case in impossible_cases(form, seed):
        built = engine(case.network)
        for call in (built.infer, built.decode, built.explain, partial(built.explanations, 3)):
            with pytest.raises(ImpossibleEvidenceError):
                call(**case.known)
        if not case.virtual:
            with pytest.raises(ImpossibleEvidenceError):
                built.expect(case.evidence)
        if engine is not Gibbs:
            assert built.log_partition(**case.known) == -np.inf


@every_pair
def test_a_run_resumes_from_its_own_state(engine, form):
    case = possible_case(form, 1, virtual=False, zeros=0.1)
    built = briefly(engine, case.network)
    first = built.expect(case.evidence)
    second = built.expect(case.evidence, start=first.state)
    assert type(second.statistics) is type(first.statistics)
    if engine is not Gibbs:
        assert second.log_partition == pytest.approx(first.log_partition, abs=1e-4)


@every_pair
@few
@given(seeds)
def test_a_start_does_not_outweigh_new_evidence(engine, form, seed):
    case = possible_case(form, seed, virtual=False, zeros=0.4)
    built = briefly(engine, case.network)
    start = built.expect().state
    resumed = built.expect(case.evidence, start=start)
    assert np.isfinite(resumed.objective)
    if engine is not Gibbs:
        assert_kind(resumed, case.truth)
    for impossible in impossible_cases(form, seed)[:1]:
        with pytest.raises(ImpossibleEvidenceError):
            built.expect(impossible.evidence, start=start)


@every_pair
def test_a_wrong_start_is_refused(engine, form):
    case = plain_case(form, 0)
    others = [plain_case(other, seed) for other in FORMS for seed in range(1, 5)]
    states = [
        briefly(engine, other.network).expect().state
        for other in others
        if other.truth.weights.shape != case.truth.weights.shape and engine not in BEAMS
    ]
    built = engine(case.network)
    for start in ["warm", np.zeros(97), *(state for state in states if state is not None)]:
        with pytest.raises((TypeError, ValueError), match="start"):
            built.expect(start=start)
