"""Engines as pgmpy sees them, and posteriors."""

import dataclasses
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pgmpy.factors.discrete import DiscreteFactor, TabularCPD
from pgmpy.inference import Inference
from pgmpy.models import DiscreteBayesianNetwork, FactorGraph, JunctionTree

from pgm_ext._utils import progress
from pgm_ext.inference import LoopyBeliefPropagation, MeanField
from tests.inference.engines import ALL
from tests.oracles.libdai import TESTFAST_LOG_Z, read_fg, reference_marginals
from tests.oracles.tables import Enumeration, ising, markov

NAMES = {"rain": ["no", "yes"], "hose": ["off", "on"], "lawn": ["dry", "damp", "wet"]}


@pytest.fixture
def garden():
    model = DiscreteBayesianNetwork([("rain", "lawn"), ("hose", "lawn")])
    lawn = [[0.9, 0.1, 0.1, 0.0], [0.1, 0.6, 0.2, 0.1], [0.0, 0.3, 0.7, 0.9]]
    model.add_cpds(
        TabularCPD("rain", 2, [[0.7], [0.3]], state_names=NAMES),
        TabularCPD("hose", 2, [[0.8], [0.2]], state_names=NAMES),
        TabularCPD("lawn", 3, lawn, ["rain", "hose"], [2, 2], state_names=NAMES),
    )
    return model


def test_every_kind_of_pgmpy_model_compiles(garden):
    graph = FactorGraph()
    for factor in garden.to_markov_model().factors:
        graph.add_edges_from((variable, factor) for variable in factor.variables)
        graph.add_factors(factor)
    tree = JunctionTree()
    tree.add_node(("lawn", "rain", "hose"))
    tree.add_factors(graph.factors[0] * graph.factors[1] * graph.factors[2])
    expected = Enumeration.of(garden, {"lawn": "wet"}).joint(["rain"])
    for model in (garden, garden.to_markov_model(), graph, tree):
        marginal = LoopyBeliefPropagation(model).query(["rain"], {"lawn": "wet"})
        assert_allclose(marginal.values, expected)


@pytest.mark.parametrize("engine", ALL)
def test_pgmpy_predicts_through_our_engines(garden, engine):
    assert issubclass(engine, Inference)
    frame = pd.DataFrame({"lawn": ["wet", "dry", "damp"], "hose": ["off", None, "on"]})
    assert garden.predict(frame, algo=engine)["rain"].tolist() == ["yes", "no", "no"]
    assert garden.predict(frame, algo=engine, stochastic=True, seed=0)["rain"][0] == "yes"


def test_options_can_be_given_per_call():
    model = ising(3, 1, 1, seed=0)
    engine = MeanField(model)
    early = engine.query(["x0"], max_iter=1, tol=0).values
    assert_array_equal(early, MeanField(model, max_iter=1, tol=0).query(["x0"]).values)
    assert abs(early - engine.query(["x0"]).values).max() > 1e-3


@pytest.mark.parametrize(
    "option",
    [{"max_iter": 0}, {"tol": -1}, {"damping": 1}, {"seed": "x"}, {"n_jobs": 0}, {"annealing": -2}],
)
def test_bad_options_are_named(garden, option):
    with pytest.raises(ValueError, match=next(iter(option))):
        MeanField(garden, **option)


def test_broken_bayesian_networks_are_named(garden):
    garden.get_cpds("hose").values[0] = 0.5
    with pytest.raises(ValueError, match=r"'hose' sums to 0\.7"):
        MeanField(garden)
    garden.add_edge("rain", "hose")
    with pytest.raises(ValueError, match="'hose' has the parents"):
        MeanField(garden)
    garden.remove_cpds("rain")
    with pytest.raises(ValueError, match="'rain' has no CPD"):
        MeanField(garden)


def test_conflicting_state_names_are_named():
    factors = [
        DiscreteFactor(["a"], [2], [1, 2], {"a": names}) for names in (["x", "y"], ["x", "z"])
    ]
    with pytest.raises(ValueError, match="'a' has the states"):
        MeanField(markov(*factors))


def test_virtual_evidence_without_names_goes_by_position(garden):
    soft = [TabularCPD("rain", 2, [[0.3], [0.7]])]
    marginal = LoopyBeliefPropagation(garden).query(["rain"], virtual_evidence=soft)
    assert_allclose(marginal.values, [0.5, 0.5])


def test_evidence_as_an_array(garden):
    engine = LoopyBeliefPropagation(garden)
    expected = engine.infer({"lawn": "wet"}).marginals
    for evidence in (np.array([np.nan, 2, np.nan]), np.ma.masked_equal([9, 2, 9], 9)):
        assert_array_equal(engine.infer(evidence).marginals, expected)
    with pytest.raises(ValueError, match=r"is 2\.0 at \[0\]"):
        engine.infer(np.array([2, 2, 0]))


def test_posterior_is_a_frozen_mapping(garden):
    posterior = LoopyBeliefPropagation(garden).infer({"lawn": "wet"})
    assert list(posterior) == list(posterior.variables) == list(garden)
    assert posterior.kind == "exact"
    assert posterior.marginals.shape == (3, 3)
    assert posterior.marginals[0, 2] == 0
    assert posterior["rain"].state_names == {"rain": ["no", "yes"]}
    assert "sun" not in posterior
    assert_array_equal(pickle.loads(pickle.dumps(posterior)).trace, posterior.trace)
    with pytest.raises(dataclasses.FrozenInstanceError):
        posterior.converged = False
    with pytest.raises(ValueError, match="read-only"):
        posterior.marginals[0, 0] = 1


def test_mean_field_leaves_a_symmetric_saddle():
    posterior = MeanField(markov(("ab", [100, 1, 1, 100]))).infer()
    assert posterior.marginals.max() > 0.95


@pytest.mark.parametrize(
    ("engine", "method", "error"),
    [(LoopyBeliefPropagation, r"BP\w*", 7.187e-4), (MeanField, "MF", -1.235)],
)
def test_libdai_figures(shared_data, engine, method, error):
    posterior = engine(read_fg(shared_data / "libdai/testfast.fg")).infer()
    assert posterior.log_partition - TESTFAST_LOG_Z == pytest.approx(error, rel=5e-4)
    for name, expected in reference_marginals(shared_data / "libdai/testfast.out", method).items():
        assert_allclose(posterior[name].values, expected, atol=1e-4)


def test_long_runs_show_progress_unless_asked_not_to(garden, monkeypatch, capsys):
    engine = MeanField(garden, max_iter=3, tol=0)
    engine.infer()
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    engine.infer(show_progress=False)
    assert capsys.readouterr().err == ""
    assert engine.infer().n_iter == 3
    assert "MeanField" in capsys.readouterr().err


def test_import_is_quiet_and_ctrl_c_stops_a_run():
    script = """
import _thread, signal, threading
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts deaf to it
from pgm_ext.inference import MeanField
from tests.oracles.tables import ising
engine = MeanField(ising(10, 1, 1, seed=0), max_iter=10**12, tol=0)
try:
    threading.Timer(0.1, _thread.interrupt_main).start()
    engine.infer(show_progress=False)
except KeyboardInterrupt:
    print("stopped")
"""
    root = __file__.rpartition("tests")[0]
    command = [sys.executable, "-W", "error::FutureWarning", "-c", script]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=300)
    assert (done.stdout, done.stderr) == ("stopped\n", "")


def test_an_unknown_option_of_a_query_is_named(garden):
    with pytest.raises(TypeError, match="no option 'width'; it has seed"):
        MeanField(garden).map_query(width=3)
