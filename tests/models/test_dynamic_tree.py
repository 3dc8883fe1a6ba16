"""`DynamicTree`: its pgmpy face, its input, sampling, scoring and fitting."""

import copy
import math
import pickle
from functools import partial

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pgmpy.inference import VariableElimination
from pgmpy.models import DiscreteBayesianNetwork

from pgm_ext import ImpossibleEvidenceError, TooLargeError
from pgm_ext.errors import ApproximationWarning
from pgm_ext.inference import (
    ExactInference,
    Gibbs,
    LoopyBeliefPropagation,
    MeanField,
    StructuredMeanField,
)
from pgm_ext.learning import ExpectationMaximization
from pgm_ext.models import DynamicTree
from pgm_ext.models.dynamic_tree.training import Training
from tests.oracles import forests

NO = -np.inf
BRIEF = ExpectationMaximization(max_iter=3, tol=0)


@pytest.fixture(scope="module")
def standard():
    return DynamicTree.from_parameters(*forests.standard_model())


@pytest.mark.parametrize("seed", range(4))
def test_variable_elimination_agrees_on_every_export(seed):
    model = DynamicTree.from_parameters(
        *forests.random_model(np.random.default_rng(seed), (2, 3, 3), 3)
    )
    [image] = model.sample(1, seed)
    evidence = {f"x2_{i}": int(state) for i, state in enumerate(image)}
    posterior = ExactInference(model.given(image)).infer()
    assert_allclose(ExactInference(model).infer(evidence).beliefs, posterior.beliefs, atol=1e-12)
    plain = model.to_bayesian_network()
    assert isinstance(model, DiscreteBayesianNetwork)
    assert plain.check_model()
    for network, known in [(model, evidence), (plain, evidence), (model.given(image), {})]:
        for variable in ("x0_1", "x1_2", "z1_0", "z2_1"):
            found = (
                VariableElimination(network).query([variable], known, show_progress=False).values
            )
            assert_allclose(found / found.sum(), posterior[variable].values, atol=1e-12)


def test_the_graph_is_lazy_and_read_only():
    model = DynamicTree((3, 2))
    assert len(model) == 9 + 8
    assert "_node" not in vars(model)
    assert model.get_parents("x2_1_0") == ["z2_1_0", "x1_0_0", "x1_1_0"]
    assert nx.is_directed_acyclic_graph(model)
    assert model.simulate(2, seed=0, show_progress=False).shape == (2, 17)
    assert not model.do(["x2_0_0"]).get_parents("x2_0_0")
    row = pd.DataFrame({"x2_0_0": [1], "x2_0_1": [1]})
    assert model.predict(row, algo=ExactInference, n_jobs=1)["x1_0_0"].tolist() == [1]
    for edit in (partial(model.add_edge, "a", "b"), model.add_cpds, model.clear):
        with pytest.raises(TypeError, match="to_bayesian_network"):
            edit()
    with pytest.raises(TooLargeError):
        DynamicTree((16, 16), 8, span=3).get_cpds()


def test_samples_follow_the_model():
    model = forests.random_model(np.random.default_rng(0))
    images = DynamicTree.from_parameters(*model).sample(40_000, seed=0)
    for image in np.ndindex(2, 2, 2):
        expected = forests.by_states(model, np.eye(2)[list(image)]).likelihood
        assert (images == image).all(axis=1).mean() == pytest.approx(expected, abs=0.01)


def test_sampled_forests_made_their_images():
    model = DynamicTree.from_parameters(forests.standard_model()[0], np.eye(2), [0.5, 0.5])
    images, drawn = model.sample(20, seed=0, return_forests=True)
    assert_array_equal(images, model.sample(20, seed=0))
    for image, forest in zip(images, drawn, strict=True):
        labels = nx.get_node_attributes(forest, "label")
        assert nx.is_branching(forest)
        assert [labels[f"x3_{i}"] for i in range(8)] == image.tolist()
        assert all(labels[parent] == labels[child] for parent, child in forest.edges)


@pytest.mark.parametrize("labels", [(7, 40), (1, 0), (1, 2), (True, False), ("sky", "road")])
def test_labels_are_names(labels):
    named, plain = DynamicTree((3,), labels=labels), DynamicTree((3,))
    posterior = ExactInference(named.given([labels[0], labels[0], None])).infer()
    assert_allclose(posterior.beliefs, ExactInference(plain.given([0, 0, None])).infer().beliefs)
    assert posterior["x2_2"].state_names == {"x2_2": list(labels)}
    assert_array_equal(named.sample(5, 0), np.array(labels)[plain.sample(5, 0)])
    assert Gibbs(named.given([labels[1]] * 3)).sample(1)["x2_0"].tolist() == [labels[1]]


def test_fit_finds_the_labels():
    images = np.array([7, 40])[DynamicTree((3, 3)).sample(10, 0)]
    model = DynamicTree((3, 3)).fit(images, BRIEF)
    assert set(model.sample(10, 0).ravel()) == {7, 40}
    assert ExactInference(model.given(images[0])).map_query(["x2_0_0"])["x2_0_0"] == images[0, 0, 0]
    with pytest.raises(ValueError, match=r"2 distinct values, \[7, 40\], but n_states is 3"):
        DynamicTree((3, 3), 3).fit(images)


def test_missing_leaves_are_summed_out():
    model = DynamicTree((3,))
    expected = math.log(sum(math.exp(model.score([[0, x, 1]])) for x in (0, 1)))
    masked = np.ma.array([0, 99, 1], mask=[0, 1, 0])
    soft = [[[1, 0], [np.nan, np.nan], [0, 1]]]
    for images in ([[0, np.nan, 1]], [masked], masked[None], soft, pd.DataFrame([[0, None, 1]])):
        assert model.score(images) == pytest.approx(expected)
    assert model.score([[np.nan] * 3]) == pytest.approx(0)
    prior = LoopyBeliefPropagation(model.given([np.nan] * 3)).infer()
    assert prior.log_partition == pytest.approx(0)
    assert_allclose(prior.marginals, 0.5)


@pytest.mark.parametrize("engine", [LoopyBeliefPropagation, StructuredMeanField])
def test_array_layout_does_not_matter(engine):
    values = np.random.default_rng(0).integers(1, 9, (5, 7, 3))
    model = DynamicTree((5, 7), 3)
    expected = engine(model.given(values.astype(float))).infer().marginals
    frozen = np.broadcast_to(values, values.shape)
    for leaves in (
        frozen,
        np.float32(values),
        np.asfortranarray(values),
        values.repeat(2, 1)[:, ::2],
    ):
        assert_array_equal(engine(model.given(leaves)).infer().marginals, expected)
    flipped = engine(DynamicTree((7, 5), 3).given(values.transpose(1, 0, 2))).infer().marginals
    assert_allclose(flipped.transpose(1, 0, 2), expected, atol=1e-9)


HALF, EYE = [0.5, 0.5], np.eye(2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: DynamicTree((2, 2, 2)), r"shape must be \(W,\) or \(H, W\)"),
        (lambda: DynamicTree((0, 2)), r"shape\[0\]"),
        (lambda: DynamicTree((10**6, 10**6)), "would need"),
        (lambda: DynamicTree((2,), labels=[1, 1]), "labels"),
        (lambda: DynamicTree((2, 3)).given(np.zeros((3, 2))), r"\(2, 3\).*\(2, 3, 2\).*\(3, 2\)"),
        (lambda: DynamicTree((3,)).given([0, 2, 1]), r"is 2 at \[1\]"),
        (lambda: DynamicTree((3,)).given([0, -1, 1]), r"is -1 at \[1\]"),
        (lambda: DynamicTree((3,)).given([0, 0.5, 1]), r"is 0.5 at \[1\]"),
        (lambda: DynamicTree((1,)).given([[1, -1]]), "non-negative"),
        (lambda: DynamicTree((1,)).given([[1, np.nan]]), "missing in all"),
        (lambda: DynamicTree((2,)).fit(np.zeros((0, 2))), "empty"),
        (lambda: DynamicTree((2,)).score([[0, 1], [0]]), "rectangular"),
        (lambda: DynamicTree.from_parameters([[[NO, NO]]], EYE, HALF), "Row 0 of affinities"),
        (lambda: DynamicTree.from_parameters([[[0, np.nan]]], EYE, HALF), r"affinities\[0\]"),
        (
            lambda: DynamicTree.from_parameters([[[0, 0]], [[0, 0, 0]]], EYE, HALF),
            r"affinities\[1\]",
        ),
        (lambda: DynamicTree.from_parameters([[[0, 0]]], 2 * EYE, HALF), "sum of cpts"),
        (lambda: DynamicTree.from_parameters([[[0, 0]]], EYE, [HALF] * 3), "root_priors"),
        (lambda: MeanField(DynamicTree((2,))).infer({"x1_2": 0}), "no variable 'x1_2'"),
        (lambda: MeanField(DynamicTree((2,))).infer({"z1_0": 5}), "no state 5"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_score_says_what_it_is(standard):
    images = standard.sample(5, 0)
    each = [ExactInference(standard.given(image)).log_partition() for image in images]
    exact, bound = standard.score(images), standard.score(images, engine=StructuredMeanField)
    assert (exact, exact.kind) == (pytest.approx(np.mean(each)), "exact")
    assert bound < exact
    assert bound.kind == pickle.loads(pickle.dumps(bound)).kind == "lower_bound"
    with pytest.warns(ApproximationWarning, match="estimate"):
        assert DynamicTree((20, 20)).score(np.zeros((1, 20, 20))).kind == "estimate"
    assert DynamicTree((64, 64), span=1, roots=False).score(np.zeros((1, 64, 64))).kind == "exact"
    with pytest.raises(TypeError, match="no value of log Z"):
        standard.score(images, engine=Gibbs)


def test_an_impossible_image_scores_minus_infinity():
    model = DynamicTree.from_parameters([[[0, NO]] * 2], EYE, HALF)
    assert model.score([[0, 0], [0, 1]]) == -math.inf
    with pytest.raises(ImpossibleEvidenceError):
        model.fit([[0, 1]])
    assert model.fit([[0, 0], [1, 1]]).parameters_.cpts.tolist() == [EYE.tolist()]


@pytest.mark.parametrize("seed", range(2))
def test_em_comes_close_to_the_true_model(standard, seed):
    train, test = standard.sample(500, seed), standard.sample(2000, 99)
    weak = DynamicTree.from_parameters(*forests.standard_model(diagonal=0.75))
    for model in (DynamicTree((8,), 2), weak):
        assert model.fit(train).score(test) > standard.score(test) - 0.05
        assert np.diff(model.trace_).min() > 0


def test_em_by_propagation_recovers_tables_and_affinities():
    true = DynamicTree((16, 16), 3)
    weak = DynamicTree((16, 16), 3).fit(
        np.random.default_rng(0).integers(3, size=(4, 16, 16)), BRIEF
    )
    fitted = weak.fit(true.sample(20, 0), ExpectationMaximization(tol=5e-4), warm_start=True)
    assert fitted.kind_ == "estimate"
    assert_allclose(fitted.parameters_.cpts[-1], true.parameters_.cpts[-1], atol=0.08)
    assert_allclose(fitted.parameters_.affinities[-1], true.parameters_.affinities[-1], atol=0.7)


@pytest.mark.parametrize("engine", [MeanField, StructuredMeanField])
def test_variational_em_raises_its_bound(standard, engine):
    estimator = ExpectationMaximization(engine=partial(engine, max_iter=5), max_iter=10, tol=0)
    model = DynamicTree((8,)).fit(standard.sample(50, 0), estimator)
    assert model.kind_ == "lower_bound"
    assert np.diff(model.trace_).min() > -1e-6


def test_degenerate_images_leave_every_state_possible():
    model = DynamicTree((4,), 3).fit([[0, 0, 0, 0], [np.nan] * 4])
    assert math.isfinite(model.score([[2, 1, 2, 0]]))


def test_fit_repeats_and_touches_nothing_else():
    model = DynamicTree((70, 70))
    images = model.sample(2, 0).astype(float)
    before, state = images.copy(), np.random.get_state()[1].copy()  # noqa: NPY002
    estimator = ExpectationMaximization(max_iter=1, tol=0)
    first = model.fit(images, estimator).parameters_
    second = model.fit(images, ExpectationMaximization(max_iter=1, tol=0, n_jobs=2)).parameters_
    assert_array_equal(first.cpts, second.cpts)
    assert_array_equal(images, before)
    assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002


@pytest.mark.parametrize("fitted", [False, True])
@pytest.mark.parametrize(
    "clone", [lambda x: x.copy(), copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_copies_keep_class_and_answers(clone, fitted):
    model = DynamicTree((3, 2), labels="ab")
    images, old = model.sample(6, 0), model.get_cpds("x0_0_0").values
    if fitted:
        assert (model.fit(images, BRIEF).get_cpds("x0_0_0").values != old).all()
    twin, network, score = clone(model), clone(model.given(images[0])), model.score(images)
    assert type(twin) is DynamicTree
    assert twin.score(images) == score
    assert list(twin.edges) == list(model.edges)
    assert ExactInference(network).log_partition() == pytest.approx(model.score(images[:1]))
    twin.fit(images[:2], BRIEF)
    assert model.score(images) == score


def test_the_counts_for_large_models_are_free_of_the_bias_of_propagation():
    model = DynamicTree.from_parameters(*forests.standard_model())
    parameters, images = model.parameters_, model.sample(1000, seed=0)
    task = Training.on(parameters, len(images), jitter=False)
    exact, default, bethe = (
        np.array(task.expect(parameters, images, engine, None).statistics.tables[1:])
        for engine in (ExactInference, None, LoopyBeliefPropagation)
    )
    assert_allclose(default.sum(axis=(1, 2)), exact.sum(axis=(1, 2)))
    assert abs(default - exact).max() < 0.5 * abs(bethe - exact).max()


def test_a_sampled_fit_depends_on_the_seed_and_not_on_the_workers():
    images = DynamicTree((40, 40)).sample(7, seed=0)

    def tables(seed, n_jobs):
        estimator = ExpectationMaximization(max_iter=2, tol=0, n_jobs=n_jobs)
        return DynamicTree((40, 40), seed=seed).fit(images, estimator).parameters_.cpts

    assert_array_equal(tables(0, 1), tables(0, 2))
    assert not np.array_equal(tables(0, 1), tables(1, 1))


def test_pgmpy_formats_are_refused(tmp_path):
    with pytest.raises(TypeError, match=r"pgm_ext\.save"):
        DynamicTree(4).save(tmp_path / "tree.bif")
    with pytest.raises(TypeError, match=r"pgm_ext\.load"):
        DynamicTree.load(tmp_path / "tree.bif")
