"""The queries of `DynamicNetwork`, against enumeration of the unrolled network."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from pgmpy.factors.discrete import TabularCPD

from pgm_ext import inference
from pgm_ext.errors import ApproximationWarning, ImpossibleEvidenceError, TooLargeError
from pgm_ext.inference.slices import circuit, passes
from pgm_ext.models import DynamicNetwork
from tests.oracles.dynamic import Enumeration, build, coupled_chains, random_network

SEEDS = st.integers(0, 2**32)
APPROXIMATE = [
    *(inference.AutoInference, inference.CCCP, inference.GeneralizedBeliefPropagation),
    *(inference.Gibbs, inference.LoopyBeliefPropagation, inference.MeanField),
    *(inference.StructuredMeanField, inference.TreeReweightedBeliefPropagation),
]
QUICK = settings(max_examples=60, deadline=None, derandomize=True)


def case(seed):
    """A pgmpy network, its copy, and a possible sequence with empty cells."""
    rng = np.random.default_rng(seed)
    n_variables = int(rng.integers(1, 6))
    plain = random_network(rng, n_variables)
    model = DynamicNetwork.from_pgmpy(plain)
    frame = model.sample(int(rng.integers(1, 10 // n_variables + 1)), seed)
    return plain, model, frame.mask(rng.random(frame.shape) < rng.random())


def hmm(start, transitions, emissions):
    tables = {("x", 0): start, ("x", 1): np.transpose(transitions)}
    states = {"x": range(len(start)), "y": range(len(emissions[0]))}
    draw = lambda node, *_: np.array(tables.get(node, np.transpose(emissions)), float)  # noqa: E731
    return build(states, [("x", "y")], [("x", "x")], draw, DynamicNetwork)


@pytest.fixture
def sticky():
    return hmm([0.6, 0.4], [[0.9, 0.1], [0.2, 0.8]], [[0.7, 0.3, 0], [0.1, 0.5, 0.4]])


@pytest.mark.kernel
@QUICK
@given(SEEDS)
def test_every_query_equals_enumeration(seed):
    plain, model, frame = case(seed)
    truth, steps = Enumeration(plain, frame), range(len(frame))
    smoothed = model.smooth(frame)
    assert smoothed.attrs["kind"] == model.score(frame).kind == "exact"
    assert smoothed.columns.tolist() == [(v, s) for v in truth.states for s in truth.states[v]]
    assert_allclose(smoothed, [truth.row(t) for t in steps], atol=1e-12)
    assert_allclose(model.score(frame), np.log(truth.likelihood), atol=1e-12)
    assert_allclose(truth.weight(model.decode(frame)), truth.joint.max())

    so_far, stream = [Enumeration(plain, frame[: t + 1]).row(t) for t in steps], model.stream()
    assert_allclose(model.filter(frame), so_far, atol=1e-12)
    assert_allclose([stream.update(row) for _, row in frame.iterrows()], so_far, atol=1e-12)
    assert_allclose(stream.log_likelihood, np.log(truth.likelihood), atol=1e-12)
    if len(frame) > 1:
        ahead = Enumeration(plain, frame[:1].reindex(steps))
        found = model.forecast(frame[:1], len(frame) - 1)
        assert_allclose(found, [ahead.row(t) for t in steps[1:]], atol=1e-12)


@QUICK
@given(SEEDS)
def test_given_has_the_likelihood_and_the_posterior(seed):
    plain, model, frame = case(seed)
    truth, network = Enumeration(plain, frame), model.given(frame)
    scopes = [frozenset(factor.variables) for factor in network.factors]
    assert len(set(scopes)) == len(scopes)
    posterior = inference.ExactInference(network).infer()
    assert_allclose(posterior.log_partition, np.log(truth.likelihood), atol=1e-12)
    for cell in posterior:
        assert_allclose(posterior[cell].values, truth.marginal(cell), atol=1e-12)
    exact = inference.ExactInference
    assert_allclose(model.smooth(frame, engine=exact), model.smooth(frame), atol=1e-12)
    assert_allclose(truth.weight(model.decode(frame, engine=exact)), truth.joint.max())


@pytest.mark.kernel
@QUICK
@given(SEEDS, st.sampled_from([passes.Ring.SUM_PRODUCT, passes.Ring.LOG_SUM]))
def test_larger_slices_with_checkpoints_agree_with_a_junction_tree(seed, ring):
    rng = np.random.default_rng(seed)
    n_variables, most_states = (6, 4) if rng.random() < 0.6 else (2, 20)
    model = DynamicNetwork.from_pgmpy(random_network(rng, n_variables, most_states=most_states))
    frame = model.sample(14, seed).mask(rng.random((14, n_variables)) < 0.7)
    network, exact = model.given(frame), inference.ExactInference
    expected = exact(network).expect()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(passes, "_TAPE_ENTRIES", 1)
        patch.setattr(passes, "_in_range", lambda run: run(ring))
        assert_allclose(model.smooth(frame), model.smooth(frame, engine=exact), atol=1e-11)
        paths = [model.decode(frame), model.decode(frame, engine=exact)]
        assert_allclose(*model.score_samples(paths))
        circuits = circuit.compile_slices(network.slices.graph, None)
        total, counts = passes.SlicePasses(circuits, network.slices.values).expect([network.cells])
    assert_allclose(total, expected.log_partition, atol=1e-11)
    assert_allclose(counts, network.counts(expected.statistics), atol=1e-10)


@QUICK
@given(SEEDS)
def test_impossible_evidence_names_its_first_step(seed):
    rng = np.random.default_rng(seed)
    plain = random_network(rng, 2, zeros=0.6)
    model = DynamicNetwork.from_pgmpy(plain)
    frame = model.sample(5, seed).apply(rng.permutation).mask(rng.random((5, 2)) < 0.3)
    possible = [Enumeration(plain, frame[: t + 1]).likelihood > 0 for t in range(5)]
    assert np.isfinite(model.score(frame)) == all(possible)
    if not all(possible):
        by_engine = partial(model.smooth, engine=inference.ExactInference)
        for ask in model.smooth, model.filter, model.decode, model.fit, by_engine:
            with pytest.raises(ImpossibleEvidenceError, match=f"step {possible.index(False)}"):
                ask(frame)


@pytest.mark.kernel
def test_a_state_far_below_the_range_of_a_double_is_not_lost():
    model = hmm([0.5, 0.5], np.eye(2), [[0.9, 0.1, 0], [0.1, 0.8, 0.1]])
    frame = pd.DataFrame({"y": [0] * 2000 + [2]})
    assert model.score(frame) == pytest.approx(np.log(0.5) + 2001 * np.log(0.1))
    assert_allclose(model.smooth(frame)["x", 1], 1)
    assert_allclose(model.filter(frame)["x", 1].iloc[-2:], [0, 1])
    assert (model.decode(frame)["x"] == 1).all()
    stream = model.stream(["x"])
    assert_allclose([stream.update({"y": y}) for y in frame["y"]][-1], [0, 1])
    assert stream.log_likelihood == pytest.approx(model.score(frame))


def test_one_step_may_be_less_likely_than_a_double_can_hold():
    states = {name: range(2) for name in "xabc"}
    draw = lambda node, parents, _: np.array([[1, 1], [1e-200, 3e-200]] if parents else [1.0, 1])  # noqa: E731
    model = build(states, [("x", v) for v in "abc"], [], draw, DynamicNetwork)
    frame = pd.DataFrame(1, range(2), list("abc"))
    assert_allclose(model.smooth(frame)["x"], [[1 / 28, 27 / 28]] * 2)
    assert model.score(frame) == pytest.approx(2 * (np.log(14) - 600 * np.log(10)))


def test_samples_follow_the_model():
    plain = random_network(np.random.default_rng(5), 3, zeros=0.1)
    model, rng = DynamicNetwork.from_pgmpy(plain), np.random.default_rng(0)
    truth = Enumeration(plain, pd.DataFrame(index=range(3)))
    draws = np.array([model.parameters_.simulate(3, rng).T.ravel() for _ in range(5000)])
    counts = np.zeros(truth.joint.shape)
    np.add.at(counts, tuple(draws.T), 1)
    assert not counts[truth.joint == 0].any()
    assert abs(counts - 5000 * truth.joint).max() < 5 * np.sqrt(5000 * truth.joint.max())


def test_a_gap_in_time_is_empty_steps_and_rows_keep_their_order(sticky):
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta([5, 0, 1, 2], "min")
    frame, spread = pd.DataFrame({"y": [2, 0, 0, 1]}, times), [0, 0, 1, None, None, 2]
    for ask in sticky.smooth, sticky.filter, sticky.decode:
        expected = ask(pd.DataFrame({"y": spread})).iloc[[5, 0, 1, 2]].set_axis(times)
        assert_frame_equal(ask(frame), expected)
    assert sticky.given(frame).index.isna().sum() == 2
    assert [len(found) for found in sticky.smooth([frame, frame[1:3]])] == [4, 2]


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(12),
        pd.Index(range(1990, 2050, 5), name="year"),
        pd.date_range("2024-03-30 20:00", periods=12, freq="h", tz="Europe/London", name="time"),
        pd.date_range("2024-03-22", periods=12, freq="D", tz="Europe/London"),
        *(pd.date_range("2024-01-01", periods=12, freq=f) for f in ["B", "W", "ME", "MS", "QS"]),
        pd.period_range("2024-01", periods=12, freq="M"),
        pd.timedelta_range(0, periods=12, freq="250ms"),
        pd.Index(pd.date_range("2024-01-01", periods=12).date),
    ],
    ids=lambda index: f"{index.dtype}-{getattr(index, 'freqstr', '')}",
)
def test_a_forecast_continues_the_index(sticky, index):
    choices = [range(9)] if index.dtype.kind == "i" else [range(9), [8, 0, 1, 2, 4, 5, 6, 7]]
    for rows in choices:
        found = sticky.forecast(pd.DataFrame({"y": 1}, index[list(rows)]), 3).index
        assert (found.tolist(), found.name) == (index[9:].tolist(), index.name)


def test_a_stream_resumes_from_a_pickle_and_survives_a_refusal(sticky):
    frame, stream = pd.DataFrame({"y": [0, 2, None, 1]}), sticky.stream()
    stream.update({"y": 0})
    size = len(pickle.dumps(stream))
    with pytest.raises(ImpossibleEvidenceError, match="step 1"):
        stream.update({"x": 0, "y": 2})
    for row, culprit in ({"y": 7}, "7"), ({"z": 0}, "'z'"):
        with pytest.raises(ValueError, match=culprit):
            stream.update(row)
    stream.update({"y": 2.0})
    resumed = pickle.loads(pickle.dumps(stream))
    assert len(pickle.dumps(stream)) < size + 50
    resumed.update({"y": np.nan})
    assert_allclose(resumed.update({"y": 1}), sticky.filter(frame).iloc[-1])
    assert (stream.n_steps, resumed.n_steps) == (2, 4)


def test_projection_onto_clusters_is_boyen_and_kollers():
    plain = coupled_chains(np.random.default_rng(0), 3, 2, 2)
    model, clusters = DynamicNetwork.from_pgmpy(plain), [["x0", "x1"]]
    frame = model.sample(6, 0)[["y0", "y1", "y2"]]
    found = model.filter(frame, ["x0", "x1", "x2"], clusters=clusters)
    assert found.attrs["kind"] == model.stream(clusters=clusters).kind == "estimate"

    def table(node):
        cpd = plain.get_cpds(node)
        return cpd.values, [int(v[0][1]) + 3 * v[1] for v in cpd.variables]

    operands = []
    for t, row in frame.iterrows():
        time = min(t, 1)
        for i in range(3):
            sensor = plain.get_cpds((f"y{i}", 0)).values[row[f"y{i}"]]
            operands += [*table((f"x{i}", time)), sensor, [i + 3 * time]]
        joint = np.einsum(*operands, [i + 3 * time for i in range(3)])
        joint /= joint.sum()
        operands = [joint.sum(axis=2), [0, 1], joint.sum(axis=(0, 1)), [2]]
        assert_allclose(
            found.loc[t], np.ravel([np.einsum(joint, [0, 1, 2], [i]) for i in range(3)])
        )


@pytest.fixture(scope="module")
def wide():
    model = coupled_chains(np.random.default_rng(0), 26, 2, 3, DynamicNetwork)
    return model, model.sample(40, 0)


def test_a_wide_interface_is_approximated_and_says_so(wide):
    model, truth = wide
    frame, hidden = truth.filter(like="y"), truth.filter(like="x")
    for ask in model.smooth, model.filter, model.decode:
        with pytest.warns(ApproximationWarning, match="too wide"):
            found = ask(frame)
        assert found.attrs["kind"] == "estimate"
        guess = found if ask == model.decode else found.xs(1, axis=1, level="state") > 0.5
        assert (guess[hidden.columns] == hidden).mean(axis=None) > 0.8
    with pytest.warns(ApproximationWarning):
        assert model.score(frame).kind == "lower_bound"
    with pytest.warns(ApproximationWarning):
        assert_allclose(model.forecast(frame, 2).sum(axis=1), 52)
    with pytest.raises(TooLargeError, match="clusters"):
        model.filter(frame, clusters=[list(hidden)])


def test_a_wide_interface_is_exact_where_observed_chains_cut_it(wide):
    model, truth = wide
    assert model.smooth(truth.drop(columns=["x3", "x4", "x9"])).attrs["kind"] == "exact"
    assert model.score(truth).kind == "exact"
    frame = truth.drop(columns=["x3", "x4", "x9"])
    found = model.filter(frame)
    assert found.attrs["kind"] == "exact"
    assert_allclose(found.iloc[-1], model.smooth(frame).iloc[-1], atol=1e-12)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("engine", APPROXIMATE)
def test_every_engine_runs_on_given(engine):
    model = coupled_chains(np.random.default_rng(1), 2, 2, 3, DynamicNetwork)
    frame = model.sample(8, 0)[["y0", "y1"]]
    found = model.smooth(frame, engine=engine)
    assert abs(found - model.smooth(frame)).mean(axis=None) < 0.06


def test_a_cpd_that_is_missing_or_disagrees_is_named(sticky):
    frame, transitions = pd.DataFrame({"y": [0]}), sticky.get_cpds(("x", 1))
    sticky.remove_cpds(transitions)
    with pytest.raises(ValueError, match=r"\('x', 1\) has no CPD"):
        sticky.smooth(frame)
    with pytest.raises(ValueError, match=r"\('x', 1\) has no CPD"):
        DynamicNetwork.from_pgmpy(sticky)
    for cpd, message in [
        (TabularCPD(("x", 1), 2, [[0.5], [0.5]]), r"\('x', 1\) has the parents"),
        (TabularCPD(("x", 1), 3, np.full((3, 2), 1 / 3), [("x", 0)], [2]), r"CPD of \('x', 1\)"),
        (TabularCPD(("x", 1), 2, np.ones((2, 2)), [("x", 0)], [2]), r"CPD of \('x', 1\)"),
    ]:
        sticky.add_cpds(cpd)
        with pytest.raises(ValueError, match=message):
            sticky.smooth(frame)


def test_states_are_matched_by_name_and_edits_take_effect():
    model = DynamicNetwork([(("x", 0), ("x", 1)), (("x", 0), ("y", 0))])
    states = {("x", 0): ["a", "b"], ("x", 1): ["b", "a"], ("y", 0): [False, True]}
    model.add_cpds(
        TabularCPD(("x", 0), 2, [[1], [0]], state_names={("x", 0): ["a", "b"]}),
        TabularCPD(("x", 1), 2, [[0.1, 1], [0.9, 0]], [("x", 0)], [2], states),
        TabularCPD(("y", 0), 2, [[0.8, 0.3], [0.2, 0.7]], [("x", 0)], [2], states),
    )
    model.initialize_initial_state()
    empty = pd.DataFrame(index=range(2))
    assert_allclose(model.smooth(empty).loc[1], [0.9, 0.1, 0.75, 0.25])
    model.get_cpds(("x", 0)).values[:] = 0, 1
    assert model.decode(empty).to_dict("list") == {"x": ["b", "b"], "y": [True, True]}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pd.DataFrame({"z": [0]}), "column 'z'"),
        (pd.DataFrame({"y": [0, 5]}), "state 5 in row 1"),
        (pd.DataFrame({"y": []}), "no rows"),
        ([], "empty"),
        (np.zeros((3, 1)), "DataFrame"),
    ],
)
def test_bad_sequences_are_refused_by_name(sticky, data, message):
    for ask in sticky.smooth, sticky.score, sticky.fit:
        with pytest.raises((TypeError, ValueError), match=message):
            ask(data)


@pytest.mark.parametrize(
    "edge", [("a", "b"), (("a", 0), ("a", 2)), (("a", 1), ("b", 0)), (("a", 0), ("a", 0))]
)
def test_a_bad_edge_is_named(edge):
    with pytest.raises((ValueError, NotImplementedError)) as caught:
        DynamicNetwork([(("c", 0), ("c", 1)), edge])
    assert repr(edge) in str(caught.value)
