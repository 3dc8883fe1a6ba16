"""Both sides of each row of docs/coming-from.md run as printed, and agree."""

import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pgmpy.causal_discovery import HillClimbSearch
from pgmpy.estimators import TreeSearch
from pgmpy.factors.discrete import DiscreteFactor, TabularCPD
from pgmpy.inference import CausalInference, DBNInference, VariableElimination
from pgmpy.models import DiscreteBayesianNetwork, DynamicBayesianNetwork
from pgmpy.readwrite import BIFReader
from scipy.special import softmax

from pgm_ext.inference import ExactInference, LoopyBeliefPropagation
from pgm_ext.learning import DiscreteEM
from pgm_ext.models import DeformableCRF, FactorialHMM
from pgm_ext.structure import chow_liu, learn_network

PAGE = (Path(__file__).parents[1] / "docs/coming-from.md").read_text(encoding="utf-8")
SECTIONS = dict(section.split("\n", 1) for section in PAGE.split("\n## ")[1:])
ROW = re.compile(r"^\| (.+?) \| `(.+?)` \| `(.+?)` \|$", re.MULTILINE)
STATES = {"rain": ["no", "yes"], "hose": ["off", "on"], "lawn": ["dry", "wet"]}

close = partial(assert_allclose, rtol=1e-6, atol=1e-8)  # pyAgrum reads files in single precision


def rows(library):
    """Parametrise a test by the job and the two calls of each row."""
    found = [
        (re.sub(r"\[(.*)\]\(.*\)", r"\1", job), theirs, ours)
        for job, theirs, ours in ROW.findall(SECTIONS[library])
    ]
    assert len(found) == SECTIONS[library].count("\n| ") - 2
    return pytest.mark.parametrize(("job", "theirs", "ours"), found, ids=[row[0] for row in found])


def equal(theirs, ours):
    assert theirs == ours


def same_marginals(theirs, ours):
    for variable, factor in theirs.items():
        close(factor.values, ours[variable].values)


def same_frequencies(theirs, ours):
    shares = [
        frame[list(STATES)].astype(str).value_counts(normalize=True) for frame in (theirs, ours)
    ]
    assert shares[0].sub(shares[1], fill_value=0).abs().max() < 0.07


def no_fewer_edges(theirs, ours):
    """Check that we find the true edges, to which a greedy search may add."""
    assert set(ours.edges) == {("rain", "lawn"), ("hose", "lawn")}
    assert set(map(frozenset, ours.edges)) <= set(map(frozenset, theirs))


@pytest.fixture(scope="module")
def garden():
    lawn = [[0.95, 0.2, 0.1, 0.01], [0.05, 0.8, 0.9, 0.99]]
    bn = DiscreteBayesianNetwork([("rain", "lawn"), ("hose", "lawn")])
    bn.add_cpds(
        TabularCPD("rain", 2, [[0.7], [0.3]], state_names=STATES),
        TabularCPD("hose", 2, [[0.8], [0.2]], state_names=STATES),
        TabularCPD("lawn", 2, lawn, ["rain", "hose"], [2, 2], state_names=STATES),
    )
    engine = ExactInference(bn)
    frame = engine.sample(1000).astype(object)
    tools = [ExactInference, LoopyBeliefPropagation, DiscreteEM, DiscreteFactor, learn_network]
    return {tool.__name__: tool for tool in [*tools, chow_liu]} | {
        "np": np,
        "bn": bn,
        "engine": engine,
        "wet": {"lawn": "wet"},
        "frame": frame,
        "holes": frame.mask(np.random.default_rng(0).random(frame.shape) < 0.1),
    }


@pytest.fixture(scope="module")
def pgmpy_names(garden):
    mn = garden["bn"].to_markov_model()
    mn.add_factors(DiscreteFactor(["lawn"], [2], [2, 7], STATES))
    dbn = DynamicBayesianNetwork([(("rain", 0), ("rain", 1)), (("rain", 0), ("lawn", 0))])
    dbn.add_cpds(
        TabularCPD(("rain", 0), 2, [[0.7], [0.3]]),
        TabularCPD(("rain", 1), 2, [[0.8, 0.4], [0.2, 0.6]], [("rain", 0)], [2]),
        TabularCPD(("lawn", 0), 2, [[0.9, 0.2], [0.1, 0.8]], [("rain", 0)], [2]),
    )
    dbn.initialize_initial_state()
    tools = [CausalInference, DBNInference, HillClimbSearch, TreeSearch, VariableElimination]
    models = {"mn": mn, "dbn": dbn, "ve": VariableElimination(garden["bn"])}
    return garden | models | {tool.__name__: tool for tool in tools}


@rows("pgmpy")
def test_pgmpy(job, theirs, ours, pgmpy_names):
    def same_columns(theirs, ours):
        close(theirs[["_".join(column) for column in ours]], ours)

    def same_cpds(theirs, ours):
        assert all(cpd == ours.get_cpds(cpd.variable) for cpd in theirs.cpds)

    check = {
        "Every marginal": same_marginals,
        "P(evidence)": close,
        "Samples": same_frequencies,
        "Its Z": close,
        "Probabilities for rows": same_columns,
        "CPDs": same_cpds,
        "A structure": lambda theirs, ours: no_fewer_edges(theirs.edges, ours),
        "A Chow-Liu tree": lambda theirs, ours: equal(set(theirs.edges), set(ours.edges)),
        "A step in time": same_marginals,
    }.get(job, equal)
    check(eval(theirs, pgmpy_names), eval(ours, pgmpy_names))


def test_what_the_page_says_that_pgmpy_ignores(pgmpy_names):
    bn, mn, wet = (pgmpy_names[name] for name in ("bn", "mn", "wet"))
    assert VariableElimination(bn).map_query(evidence=wet)["lawn"] == "dry"
    soft = [DiscreteFactor(["lawn"], [2], [0.1, 0.9], STATES)]
    for engine, ignores in [(VariableElimination(mn), True), (ExactInference(mn), False)]:
        assert (engine.query(["rain"], virtual_evidence=soft) == engine.query(["rain"])) == ignores


@pytest.fixture(scope="module")
def pyagrum_names(garden, tmp_path_factory):
    gum = pytest.importorskip("pyagrum")
    net = gum.fastBN("rain{no|yes}->lawn{dry|wet}<-hose{off|on}")
    for cpd in garden["bn"].cpds:
        net.cpt(cpd.variable)[:] = cpd.values.T.copy()
    path = str(tmp_path_factory.mktemp("pyagrum") / "garden.bif")
    gum.saveBN(net, path)
    bn = BIFReader(path).get_model()
    ie = gum.LazyPropagation(net)
    ie.setEvidence(garden["wet"])
    gum.initRandom(1)
    theirs = {"gum": gum, "net": net, "ie": ie, "loopy": gum.LoopyBeliefPropagation(net)}
    return garden | theirs | {"bn": bn, "engine": ExactInference(bn)}


@rows("pyAgrum")
def test_pyagrum(job, theirs, ours, pyagrum_names):
    def same_cpds(theirs, ours):
        for cpd in ours.cpds:
            close(theirs.cpt(cpd.variable).reorganize(cpd.variables)[:].T, cpd.values, atol=1e-3)

    def same_arcs(theirs, ours):
        no_fewer_edges([[theirs.variable(i).name() for i in arc] for arc in theirs.arcs()], ours)

    check = {
        "The most probable state": equal,
        "Samples": same_frequencies,
        "CPDs, with empty cells": same_cpds,
        "A structure": same_arcs,
    }.get(job, close)
    table = pyagrum_names["holes" if "holes" in ours else "frame"].fillna("?")
    names = pyagrum_names | {"learner": pyagrum_names["gum"].BNLearner(table, pyagrum_names["net"])}
    check(eval(theirs, names), eval(ours, names))


@pytest.fixture(scope="module")
def hmmlearn_names():
    peer = pytest.importorskip("hmmlearn.hmm")
    hmm = peer.GaussianHMM(2, "tied")
    hmm.n_features = 2
    hmm.startprob_, hmm.transmat_ = np.array([0.6, 0.4]), np.array([[0.9, 0.1], [0.2, 0.8]])
    hmm.means_, hmm.covars_ = np.array([[0.0, 1], [4, 2]]), np.array([[1, 0.3], [0.3, 0.5]])
    X, states = hmm.sample(300, random_state=0)
    rng = np.random.default_rng(0)
    names = vars(peer) | {
        "hmm": hmm,
        "X": X,
        "counts": rng.poisson(2 + 9 * states)[:, None],
        "symbols": (2 * states + rng.choice(3, 300, p=[0.5, 0.4, 0.1]))[:, None] % 4,
        "ExactInference": ExactInference,
        "FactorialHMM": FactorialHMM,
    }
    [conversion] = re.findall(r"`(FactorialHMM.from_parameters.*?)`", SECTIONS["hmmlearn"])
    return names | {"model": eval(conversion, names)}


@rows("hmmlearn")
def test_hmmlearn(job, theirs, ours, hmmlearn_names):
    fitted_on = re.search(r"\.fit\((.*)\)$", theirs)
    theirs, ours = eval(theirs, hmmlearn_names), eval(ours, hmmlearn_names)
    if fitted_on:
        data = eval(fitted_on[1], hmmlearn_names)
        if job == "Categories":  # hmmlearn's one start ends lower, so its EM goes on from ours
            assert ours.score(data) > theirs.score(data) - 0.2
            fit = ours.parameters_
            theirs.startprob_, theirs.transmat_ = fit.start[0], fit.transitions[0]
            theirs.emissionprob_ = softmax(fit.means[0], axis=1)
            theirs.set_params(init_params="").fit(data)
        close(theirs.score(data), ours.score(data), atol=0.2)
    elif job == "Samples":
        close(theirs[0].mean(axis=0), ours.observations.mean(axis=0), atol=0.4)
        close(theirs[1].mean(), ours.states[:, 0].mean(), atol=0.1)
    else:
        close(theirs, ours)


@rows("pydensecrf")
def test_pydensecrf(job, theirs, ours):
    peer = pytest.importorskip("pydensecrf.densecrf", reason="pydensecrf2 is not installed")
    from pydensecrf.utils import unary_from_softmax

    rng = np.random.default_rng(0)
    height, width, n_classes = 32, 48, 3
    truth = np.digitize(np.indices((height, width)).sum(axis=0), [28, 50])
    image = (200 * np.eye(3)[truth] + rng.integers(10, size=(height, width, 3))).astype(np.uint8)
    votes = np.where(rng.random(truth.shape) < 0.7, truth, rng.integers(3, size=truth.shape))
    p = 0.15 + 0.55 * (np.arange(n_classes)[:, None, None] == votes)
    dense = peer.DenseCRF2D(width, height, n_classes)
    dense.setUnaryEnergy(unary_from_softmax(p))
    dense.addPairwiseGaussian(sxy=3, compat=3)
    dense.addPairwiseBilateral(sxy=80, srgb=13, rgbim=image, compat=10)
    names = {"np": np, "DeformableCRF": DeformableCRF, "dense": dense, "image": image, "p": p}
    for call in (theirs, ours):
        found = eval(call, names | {"H": height, "W": width, "K": n_classes})
        labels = found if job == "Labels" else found.argmax(axis=2)
        assert (labels == truth).mean() > 0.97
