import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pgmpy import parameter_estimator as theirs
from pgmpy.base import DAG
from pgmpy.factors.discrete import TabularCPD
from pgmpy.models import DiscreteBayesianNetwork, DiscreteMarkovNetwork
from pgmpy.readwrite import BIFReader
from sklearn.exceptions import ConvergenceWarning

from pgm_ext._utils.frames import encode_table
from pgm_ext.errors import ImpossibleEvidenceError, TooLargeError
from pgm_ext.inference import (
    AutoInference,
    ExactInference,
    Gibbs,
    LoopyBeliefPropagation,
    MeanField,
)
from pgm_ext.learning import DiscreteEM, ExpectationMaximization
from pgm_ext.learning.network_em import fit_tables, to_bayesian_network, to_factor_tables
from tests.oracles import network_em as oracle

EDGES = [("sky", "wet"), ("hose", "wet"), ("wet", "slip")]
STATES = {"sky": ["rain", "sun"], "hose": [0, 1], "wet": ["damp", "dry", "soaked"], "slip": [0, 1]}


def cpd(child, values, parents=(), **states):
    names = {name: (STATES | states)[name] for name in (child, *parents)}
    sizes = [len(names[parent]) for parent in parents]
    return TabularCPD(child, len(values), values, list(parents) or None, sizes or None, names)


CPDS = [
    cpd("sky", [[0.3], [0.7]]),
    cpd("hose", [[0.6], [0.4]]),
    cpd("wet", [[0.5, 0.1, 0.1, 0.6], [0.2, 0.1, 0.8, 0.2], [0.3, 0.8, 0.1, 0.2]], ["sky", "hose"]),
    cpd("slip", [[0.6, 0.9, 0.2], [0.4, 0.1, 0.8]], ["wet"]),
]


def draw(n_rows=300, empty=0.25):
    model = DiscreteBayesianNetwork(EDGES)
    model.add_cpds(*CPDS)
    frame = ExactInference(model).sample(n_rows, seed=0)
    frame.index = [f"r{row}" for row in range(n_rows)]
    return frame.mask(np.random.default_rng(0).random(frame.shape) < empty)


def fit(frame, weights=None, latents=(), **options):
    estimator = DiscreteEM(**options)
    model = DiscreteBayesianNetwork(EDGES, latents=set(latents))
    assert model.fit(frame, estimator, weights).check_model()
    return estimator


def assert_same(first, second, atol=1e-10):
    for one, other in zip(first.parameters_, second.parameters_, strict=True):
        assert one.variables == other.variables
        assert one.state_names == other.state_names
        np.testing.assert_allclose(one.values, other.values, atol=atol)


def random_problem(rng):
    n = rng.integers(1, 6)
    sizes, order = rng.integers(1, 4, n), rng.permutation(n).tolist()
    parents = [[u for u in order[: order.index(v)] if rng.random() < 0.6] for v in range(n)]
    rows = rng.integers(sizes, size=(rng.integers(1, 20), n))
    tables = []
    for child, own in enumerate(parents):
        table = rng.uniform(0.1, 1, sizes[[child, *own]])
        kept = (rng.random(table.shape) < 0.7) | (table == table.max(axis=0))
        kept[tuple(rows.T[[child, *own]])] = True
        tables.append(table * kept / (table * kept).sum(axis=0))
    rows[rng.random(rows.shape) < rng.choice([0, 0.3, 0.6, 1], n)] = -1
    weights = rng.choice([0, 0.5, 1, 3], len(rows))
    weights[0] = 2
    return rows, sizes, parents, tables, weights


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.sampled_from([0, 1, 7.5]), st.booleans())
def test_iterations_match_enumeration(seed, mass, row_by_row):
    rows, sizes, parents, tables, weights = random_problem(np.random.default_rng(seed))

    class RowByRow(MeanField):
        def expect(self, evidence=None, start=None):
            return ExactInference(self.network).expect(evidence)

    loop = ExpectationMaximization(max_iter=3, tol=0, engine=RowByRow if row_by_row else None)
    found = fit_tables(
        rows,
        sizes,
        parents,
        weights=weights,
        equivalent_sample_size=mass,
        start=tables,
        estimator=loop,
    )
    allowed, trace = [table > 0 for table in tables], []
    for _ in range(3):
        tables = oracle.step(rows, weights, parents, tables, mass, allowed)
        trace.append(oracle.objective(rows, weights, parents, tables, mass))
    np.testing.assert_allclose(found.trace, trace, atol=1e-9)
    assert np.diff(found.trace).min() > -1e-9
    for ours, expected, mask in zip(found.parameters, tables, allowed, strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-10)
        assert not ours[~mask].any()


def test_the_tables_become_either_kind_of_network():
    frame = draw()
    schema, codes = encode_table(frame)
    model = DiscreteBayesianNetwork(EDGES)
    parents = [[schema.columns.index(p) for p in model.get_parents(v)] for v in schema.columns]
    found = fit_tables(codes, schema.cardinalities, parents, equivalent_sample_size=0)
    for convert in (to_factor_tables, to_bayesian_network):
        engine = ExactInference(convert(schema, parents, found.parameters))
        assert engine.score_samples(frame).sum() == pytest.approx(found.trace[-1])


@pytest.mark.parametrize(
    ("codes", "parents", "message"),
    [
        ([[0, 2]], [(), ()], "codes must be a state index"),
        ([[0, 1]], [(1,), (0,)], "cycle"),
        ([[0, 1]], [(), (2,)], "parents must"),
        ([[0, 1]], [()], "parents must"),
    ],
)
def test_bad_arrays_are_refused(codes, parents, message):
    with pytest.raises(ValueError, match=message):
        fit_tables(np.array(codes), [2, 2], parents)


BAYESIAN = theirs.DiscreteBayesianEstimator
PSEUDO_COUNTS = {"wet": np.arange(12).reshape(3, 4), "sky": 2}


@pytest.mark.parametrize(
    ("options", "reference"),
    [
        ({}, BAYESIAN(equivalent_sample_size=1)),
        ({"equivalent_sample_size": 0}, theirs.DiscreteMLE()),
        (None, theirs.DiscreteMLE()),
        (None, BAYESIAN()),
        (None, BAYESIAN(equivalent_sample_size={"wet": 9})),
        (None, BAYESIAN(prior_type="K2")),
        (None, BAYESIAN(prior_type="dirichlet", pseudo_counts=PSEUDO_COUNTS)),
    ],
)
def test_complete_rows_give_pgmpys_estimates_in_one_iteration(options, reference):
    frame = draw(empty=0)
    ours = fit(frame, **({"m_step_estimator": reference} if options is None else options))
    assert (ours.n_iter_, ours.converged_, ours.kind_) == (1, True, "exact")
    assert_same(ours, reference.fit(DiscreteBayesianNetwork(EDGES), frame))
    assert ours.state_names_ == reference.state_names_


def test_latent_iterations_are_pgmpys():
    frame = draw(60, empty=0).drop(columns="hose")
    options = {"init_cpds": {c.variable: c for c in CPDS}, "max_iter": 3, "show_progress": False}
    model = DiscreteBayesianNetwork(EDGES, latents={"hose"})
    ours = DiscreteEM(equivalent_sample_size=0, atol=0, **options).fit(model, frame)
    assert_same(ours, theirs.DiscreteEM(**options).fit(model, frame))


def test_cells_missing_at_random_leave_no_bias():
    frame = draw(20_000, empty=0)
    frame["sky"] = frame["sky"].mask((frame["wet"] == "dry") & (np.arange(len(frame)) % 5 > 0))
    assert (frame["sky"].dropna() == "rain").mean() > 0.38
    assert fit(frame).parameters_[0].values[0] == pytest.approx(0.3, abs=0.015)


def test_restarts_find_latent_classes():
    rng = np.random.default_rng(0)
    centres = np.kron(np.eye(4, dtype=bool), np.ones(3, bool))
    cells = centres[rng.integers(4, size=1000)] ^ (rng.random((1000, 12)) < 0.1)
    model = DAG([("class", column) for column in range(12)], latents={"class"})
    found = DiscreteEM(latent_card={"class": 4}).fit(model, pd.DataFrame(cells))
    rates = np.array([table.values[1] for table in found.parameters_[1:]]).T
    assert sorted((rates > 0.5).tolist()) == sorted(centres.tolist())
    assert found.state_names_["class"] == [0, 1, 2, 3]
    assert np.diff(found.trace_).min() > 0


def test_a_seed_fixes_the_result_and_more_starts_do_no_harm():
    frame = draw().drop(columns="wet")
    run = partial(fit, frame, latents=["wet"])
    assert_same(run(seed=3), run(seed=3, n_jobs=2), atol=0)
    assert run(n_init=4).trace_[-1] >= run(n_init=1).trace_[-1] != run(n_init=1, seed=1).trace_[-1]
    assert fit(draw(), n_init=3).trace_[-1] >= fit(draw()).trace_[-1]


@pytest.mark.parametrize("start", ["random", "uniform", CPDS])
def test_every_start_reaches_the_one_optimum(start):
    assert_same(fit(draw(), init_cpds=start, atol=1e-7), fit(draw(), tol=1e-13), atol=1e-5)


def test_uniform_starts_warn_of_latent_symmetry():
    with pytest.warns(UserWarning, match="latent 'wet'"):
        fit(draw().drop(columns="wet"), latents=["wet"], init_cpds="uniform")


def test_an_empty_column_is_latent():
    frame = draw().assign(wet=None)
    with pytest.warns(UserWarning, match="'wet' is empty"):
        guessed = fit(frame)
    assert_same(guessed, fit(frame.drop(columns="wet"), latents=["wet"]))
    assert fit(frame, latent_card={"wet": 3}).state_names_["wet"] == [0, 1, 2]
    assert fit(frame, state_names=STATES).state_names_ == STATES


def test_a_latent_leaf_is_uniform_and_changes_nothing():
    model = DiscreteBayesianNetwork([*EDGES, ("slip", "bruise")], latents={"bruise"})
    found = DiscreteEM().fit(model, draw())
    np.testing.assert_allclose(found.parameters_.pop().values, 0.5)
    assert_same(found, fit(draw()))


def test_weights_are_repetitions_aligned_by_index():
    frame = draw()
    weights = pd.Series(np.arange(len(frame)) % 4, frame.index)
    weighted, repeated = fit(frame, weights[::-1]), fit(frame.loc[frame.index.repeat(weights)])
    assert_same(weighted, repeated)
    np.testing.assert_allclose(weighted.trace_, repeated.trace_)


def test_batches_and_workers_change_nothing():
    alone = fit(draw(), batch_size=16)
    assert_same(alone, fit(draw()))
    assert_same(alone, fit(draw(), batch_size=16, n_jobs=2), atol=0)


def test_starting_cpds_are_matched_by_name():
    values = CPDS[2].values[::-1, ::-1].transpose(0, 2, 1).reshape(3, 4)
    turned = cpd("wet", values, ["hose", "sky"], wet=STATES["wet"][::-1], sky=["sun", "rain"])
    run = partial(fit, draw(), state_names=STATES, max_iter=1, tol=0)
    assert_same(run(init_cpds=[turned]), run(init_cpds={"wet": CPDS[2]}))


def test_declared_states_keep_their_order_and_get_the_priors_share():
    frame, states = draw(99, empty=0), ["sun", "snow", "rain"]
    found = fit(frame, state_names={"sky": states})
    assert found.state_names_["sky"] == states
    assert found.parameters_[0].values[1] == pytest.approx(1 / 300)
    assert_same(found, fit(frame.astype({"sky": pd.CategoricalDtype(states)})))


@pytest.mark.parametrize("dtype", [object, "category", "nullable"])
def test_every_kind_of_empty_cell_is_unobserved(dtype):
    frame = draw().assign(unused=np.linspace(0, 1, 300))
    assert_same(
        fit(frame.convert_dtypes() if dtype == "nullable" else frame.astype(dtype)), fit(frame)
    )


def test_any_hashable_names_a_node():
    names = {"sky": ("sky", 0), "hose": 7, "wet": "wet", "slip": ("slip", 1)}
    frame = draw()
    frame.columns = pd.Index([names[name] for name in frame], tupleize_cols=False)
    model = DiscreteBayesianNetwork([(names[u], names[v]) for u, v in EDGES])
    assert DiscreteEM().fit(model, frame).trace_ == pytest.approx(fit(draw()).trace_)


@pytest.mark.parametrize(
    ("engine", "kind", "atol"),
    [
        (AutoInference, "exact", 1e-10),
        (partial(ExactInference, memory_limit=1e6), "exact", 1e-10),
        (LoopyBeliefPropagation, None, 1e-4),
        (MeanField, "lower_bound", 0.2),
        (Gibbs, "estimate", 0.05),
    ],
)
def test_any_engine_runs_the_e_step(engine, kind, atol):
    run = partial(fit, draw(), max_iter=4, tol=0)
    found = run(engine=engine)
    assert_same(found, run(), atol)
    assert kind in (None, found.kind_)
    assert engine is Gibbs or np.diff(found.trace_).min() > 0


def test_a_network_too_wide_for_one_tree_is_exact_row_by_row():
    pairs = [(u, v) for u in range(32) for v in range(u)]
    parents = [()] * 32 + pairs
    codes = np.random.default_rng(0).integers(2, size=(32, len(parents)))
    np.fill_diagonal(codes, -1)
    loop = ExpectationMaximization(max_iter=2, tol=0)
    found = fit_tables(codes, [2] * len(parents), parents, estimator=loop)
    assert found.kind == "exact"
    assert found.trace[1] >= found.trace[0]


def test_stopping_short_warns():
    with pytest.warns(ConvergenceWarning, match="2 iterations"):
        found = fit(draw(), max_iter=2)
    assert (found.converged_, found.n_iter_, len(found.trace_)) == (False, 2, 2)


def test_more_rows_get_a_more_precise_fit():
    frame = draw()
    weights = np.full(len(frame), 1e4)
    assert 0 < np.diff(fit(frame, weights).trace_)[-1] < 0.05


def test_atol_bounds_the_next_step():
    found = fit(draw(), atol=1e-3)
    assert found.converged_
    assert found.n_iter_ < fit(draw(), atol=1e-6).n_iter_
    assert_same(found, fit(draw(), init_cpds=found.parameters_, max_iter=1, tol=0), atol=1e-3)


NEVER_SLIPS = cpd("slip", [[1, 1, 1], [0, 0, 0]], ["wet"])


@pytest.mark.parametrize("engine", [None, MeanField])
def test_rows_that_the_zeros_rule_out_are_named(engine):
    frame = draw(empty=0).assign(slip=0)
    frame.loc["r7", ["wet", "slip"]] = "dry", 1
    run = partial(fit, init_cpds=[NEVER_SLIPS], engine=engine)
    with pytest.raises(ImpossibleEvidenceError, match=r"'r7'.*'slip' is 1 and 'wet' is 'dry'"):
        run(frame)
    frame.loc["r7", "wet"] = None
    with pytest.raises(ImpossibleEvidenceError, match="Row 'r7'"):
        run(frame)
    assert not run(frame, frame.index != "r7").parameters_[3].values[1].any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"state_names": {"sky": ["sun"]}}, r"'sky' holds the unknown state 'rain' in row 'r\d+'"),
        ({"state_names": {"sky": ["sun", "rain", "sun"]}}, "distinct states"),
        ({"state_names": {"sky": "sun"}}, "list of distinct states"),
        ({"state_names": {"skies": [0, 1]}}, "'skies'"),
        ({"state_names": {"sky": [0, 1]}, "init_cpds": CPDS}, "declared elsewhere"),
        ({"latent_card": {"sky": 2}}, "'sky', which is no latent"),
        ({"init_cpds": "zeros"}, "init_cpds must be one of"),
        ({"init_cpds": {"sky": CPDS[1]}}, "CPD of 'sky' given"),
        ({"init_cpds": [cpd("slip", [[0.5], [0.5]])]}, r"given \['wet'\]"),
        ({"init_cpds": [cpd("sky", [[0.5], [0.9]])]}, "sum of the starting CPD of 'sky'"),
        ({"init_cpds": CPDS * 2}, "two CPDs"),
        ({"init_cpds": {"sky": [0.5, 0.5]}}, "TabularCPDs"),
        ({"equivalent_sample_size": -1}, "equivalent_sample_size"),
        ({"equivalent_sample_size": 2, "m_step_estimator": BAYESIAN()}, "give one"),
        ({"m_step_estimator": theirs.DiscreteEM()}, "m_step_estimator must be"),
        ({"m_step_estimator": BAYESIAN(pseudo_counts=1)}, "together"),
        ({"m_step_estimator": BAYESIAN(state_names=STATES)}, "state_names"),
        ({"tol": 1e-3, "atol": 1e-3}, "give one"),
        ({"engine": "exact"}, "engine must be"),
        ({"batch_size": 0}, "batch_size"),
        ({"n_init": 0}, "n_init"),
        ({"max_iter": 0}, "max_iter"),
    ],
)
def test_a_refused_fit_changes_nothing(options, message):
    model, estimator = DiscreteBayesianNetwork(EDGES), DiscreteEM(**options)
    model.add_cpds(*CPDS)
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(draw(), estimator)
    assert all(kept is old for kept, old in zip(model.cpds, CPDS, strict=True))
    assert not hasattr(estimator, "parameters_")


def test_frames_that_do_not_suit_the_model_are_refused():
    with pytest.raises(ValueError, match="lacks the column 'wet'"):
        fit(draw().drop(columns="wet"))
    with pytest.raises(ValueError, match="'wet' is latent, but its column holds values"):
        fit(draw(), latents=["wet"])
    with pytest.raises(ValueError, match="'slip' looks continuous"):
        fit(draw().assign(slip=np.linspace(0, 1, 300)))
    with pytest.raises(ValueError, match="needs rows"):
        fit(draw()[:0])
    with pytest.raises(ValueError, match="gives 'wet' 2 states"):
        fit(draw().assign(wet=None), state_names=STATES, latent_card={"wet": 2})
    with pytest.raises(TypeError, match="Bayesian networks"):
        DiscreteEM().fit(DiscreteMarkovNetwork(EDGES), draw())
    with pytest.raises(TooLargeError, match="40 has the largest"):
        DiscreteEM().fit(DAG([(v, 40) for v in range(40)]), pd.DataFrame(np.eye(41, dtype=int)))


def test_inputs_stay_as_they_were_and_the_estimator_clones():
    frame, model = draw().assign(hose=None), DiscreteBayesianNetwork(EDGES)
    estimator = DiscreteEM(STATES, init_cpds=CPDS[:2])
    before = frame.copy(), [c.values.tolist() for c in CPDS], repr(STATES)
    estimator.fit(model, frame)
    pd.testing.assert_frame_equal(frame, before[0])
    assert ([c.values.tolist() for c in CPDS], repr(STATES)) == before[1:]
    assert not model.cpds
    assert not model.latents
    assert_same(estimator, estimator.clone().fit(model, frame), atol=0)
    assert_same(estimator, pickle.loads(pickle.dumps(estimator)), atol=0)


def test_insurance_is_learned_from_a_quarter_empty(shared_data):
    truth = BIFReader(str(shared_data / "bn" / "insurance.bif")).get_model()
    engine = ExactInference(truth)
    frame, fresh = engine.sample(5000, seed=0), engine.sample(20_000, seed=1)
    frame = frame.mask(np.random.default_rng(0).random(frame.shape) < 0.25)
    model = DiscreteBayesianNetwork(truth.edges).fit(frame, DiscreteEM(truth.states))
    assert (engine.score_samples(fresh) - ExactInference(model).score_samples(fresh)).mean() < 0.18
