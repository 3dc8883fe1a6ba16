"""pgmpy's own tests of exact queries, run from its wheel with our engines in the place of its own.

These parts of its module are not run, as they test no query of a discrete model that we offer:
the clique beliefs of `BeliefPropagation.calibrate`, the messages of
`BeliefPropagationWithMessagePassing`, and the wording of pgmpy's refusal of continuous models.
"""

import gzip
import unittest
from importlib.resources import files

import pytest
from pgmpy.factors.discrete import DiscreteFactor
from pgmpy.readwrite import BIFReader

from pgm_ext.inference import AutoInference, ExactInference

theirs = pytest.importorskip(
    "pgmpy.tests.test_inference.test_ExactInference", reason="this build of pgmpy has no tests"
)

SUITES = [
    "TestVariableElimination",
    "TestSnowNetwork",
    "TestVariableEliminationDuplicatedFactors",
    "TestVariableEliminationMarkov",
    "TestBeliefPropagation",
]

# These expect a Markov network's unnormalised table, and pass once it is normalised as ours are.
UNNORMALISED = {
    "TestVariableEliminationDuplicatedFactors.test_duplicated_factors",
    "TestVariableEliminationMarkov.test_query_multiple_times",
    "TestVariableEliminationMarkov.test_query_multiple_variable_with_evidence",
    "TestVariableEliminationMarkov.test_query_single_variable_with_evidence",
}
# This calls `BeliefPropagation.calibrate` before its queries, and passes without that call.
CALIBRATING = {"TestBeliefPropagation.test_issue_1048"}

NAMES = [
    f"{suite}.{test}"
    for suite in SUITES
    for test in unittest.defaultTestLoader.getTestCaseNames(getattr(theirs, suite))
    if "calibrate" not in test
]


def load_bundled(name):
    """Read a network from the wheel, where pgmpy's loader would download it."""
    packed = files("pgmpy") / "utils" / "example_models" / f"{name.split('/')[-1]}.bif.gz"
    return BIFReader(string=gzip.decompress(packed.read_bytes()).decode()).get_model()


def assert_is_normalised_from(found, expected, msg=None):
    assert found == expected.normalize(inplace=False)


@pytest.mark.parametrize("engine", [ExactInference, AutoInference])
@pytest.mark.parametrize("name", NAMES)
def test_our_engine_passes(engine, name, monkeypatch):
    monkeypatch.setattr(theirs, "VariableElimination", engine)
    monkeypatch.setattr(theirs, "BeliefPropagation", engine)
    monkeypatch.setattr(theirs, "load_model", load_bundled)
    suite, test = name.split(".")
    case = getattr(theirs, suite)(test)
    if name in UNNORMALISED:
        case.addTypeEqualityFunc(DiscreteFactor, assert_is_normalised_from)
    if name in CALIBRATING:
        monkeypatch.setattr(engine, "calibrate", lambda self: None, raising=False)
    case.debug()
