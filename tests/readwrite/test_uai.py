"""Reading and writing UAI files."""

import math

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal
from pgmpy.factors.discrete import DiscreteFactor
from pgmpy.models import DiscreteBayesianNetwork

from pgm_ext import TooLargeError
from pgm_ext.networks.domain import Domain
from pgm_ext.networks.forms import as_form
from pgm_ext.networks.tables import FactorTables
from pgm_ext.readwrite import uai
from pgm_ext.readwrite.uai import read_uai, read_uai_evidence, write_uai
from tests.oracles.tables import Enumeration, markov, random_markov, seeds

MARKOV = "MARKOV\n2\n2 3\n2\n1 0\n2 1 0\n\n2\n.5 2E+1\n\n6\n1 2\n3 0\n5 1e-05\n"
BAYES = "BAYES\n2\n2 3\n2\n2 1 0\n1 1\n6\n.1 .9 .2 .8 .3 .7\n3\n.2 .3 .5\n"


@pytest.fixture
def file(tmp_path):
    def write(text):
        (tmp_path / "in.uai").write_bytes(text.encode())
        return tmp_path / "in.uai"

    return write


@pytest.mark.parametrize(
    "text",
    [
        MARKOV,
        "\ufeff" + MARKOV.replace("\n", "\r\n"),
        MARKOV.replace("\n", " # note\r"),
        MARKOV.replace("\n", "\t").strip(),
    ],
)
def test_markov_file_in_any_spacing(file, text):
    model = read_uai(file(text))
    assert model.check_model()
    assert list(model) == ["var_0", "var_1"]
    assert model.factors[1].variables == ["var_1", "var_0"]
    assert_array_equal(model.factors[0].values, [0.5, 20])
    assert_array_equal(model.factors[1].values, [[1, 2], [3, 0], [5, 1e-5]])


def test_bayes_file_has_the_child_last_and_fastest(file):
    model = read_uai(file(BAYES))
    assert model.check_model()
    assert list(model.edges) == [("var_1", "var_0")]
    assert_array_equal(model.get_cpds("var_0").values, [[0.1, 0.2, 0.3], [0.9, 0.8, 0.7]])


def test_constants_equal_factors_and_isolated_variables_all_count(file):
    model = read_uai(file("MARKOV 2 2 3  3  0  1 0  1 0  1 7  2 1 3  2 1 3"))
    assert model.check_model()
    assert Enumeration.of(model).log_partition == pytest.approx(math.log(7 * 10 * 3))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1: the file ends before its type"),
        ("\nMARKUP 1", "line 2: expected MARKOV or BAYES"),
        ("MARKOV 999999999999 2", "ends after 1 of the 999,999,999,999 numbers"),
        ("MARKOV 1 2 999999999999 1 0", "too soon to hold the 999,999,999,999 factors"),
        ("MARKOV 1 99999999999 1 1 0 99999999999 1", "ends after 1 of .* factor 0"),
        ("MARKOV " + "9" * 5000, "the number of variables"),
        (MARKOV.replace("2 3", "2 0"), "line 3: .*cardinalities, but found '0'"),
        (MARKOV.replace("2 1 0", "2 2 0"), "line 6: .*scope of factor 1, but found '2'"),
        (MARKOV.replace("2 1 0", "2 0 0"), "line 6: .*repeats a variable"),
        (MARKOV.replace("\n6", "\n5"), "line 11: the table of factor 1 declares 5"),
        (MARKOV + "4", "line 15: found '4' after"),
        *(
            (MARKOV.replace("3 0", f"3 {word}"), f"line 13: the table of factor 1 holds '{word}'")
            for word in ("-1", "nan", "1e999", "1e-999", "0,5")
        ),
        (BAYES.replace(".9", ".5"), "line 7: the table of factor 0 does not sum to 1"),
        ("BAYES 2 2 2 2 1 0 1 0 2 1 0 2 1 0", "factors 0 and 1 are both"),
        ("BAYES 2 2 2 1 1 0 2 1 0", "no factor is the CPD of variable 1"),
        ("BAYES 2 2 2 2 2 0 1 2 1 0 4 1 0 0 1 4 1 0 0 1", "var_0 is its own ancestor"),
    ],
)
def test_malformed_files_name_the_place(file, text, message):
    with pytest.raises(ValueError, match=message):
        read_uai(file(text))


def test_every_truncation_is_noticed(file):
    words = MARKOV.split()
    for length in range(len(words)):
        with pytest.raises(ValueError, match="the file ends"):
            read_uai(file(" ".join(words[:length])))


def test_absurd_isolated_variable_is_refused(file):
    with pytest.raises(TooLargeError, match="GiB"):
        read_uai(file("MARKOV 1 99999999999 0"))


@pytest.mark.parametrize(
    ("text", "sample", "expected"),
    [
        ("0", None, {}),
        ("1\n0", None, {}),
        ("1 4 2", None, {"var_4": 2}),
        ("2\r\n0 1\r\n3 1", None, {"var_0": 1, "var_3": 1}),
        ("1\n2 0 1 3 1", None, {"var_0": 1, "var_3": 1}),
        ("2\n1 0 1\n1 3 0", 1, {"var_3": 0}),
        ("2\n0\n1 3 1", 0, {}),
    ],
)
def test_evidence_layouts(file, text, sample, expected):
    assert read_uai_evidence(file(text), sample=sample) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2\n0\n1 3 1", "could be 2 observations or 2 samples"),
        ("2\n1 0 1\n1 3 0", "holds 2 samples"),
        ("3 5 1 6", "3 observations take 6 numbers, not 3"),
        ("1\n2 0 1 3", "line 2: the file ends"),
        ("2 5 1 5 0", "variable 5 is observed as both 1 and 0"),
        ("1 0 -1", "found '-1'"),
    ],
)
def test_unclear_evidence_is_refused(file, text, message):
    with pytest.raises(ValueError, match=message):
        read_uai_evidence(file(text))


@given(seeds)
def test_markov_networks_round_trip_exactly(tmp_path_factory, seed):
    model, path = random_markov(seed, zeros=0.2), tmp_path_factory.getbasetemp() / "out.uai"
    names = write_uai(model, path)
    for old, new in zip(model.factors, read_uai(path).factors, strict=True):
        assert [names[int(name[4:])] for name in new.variables] == old.variables
        assert_array_equal(new.values, old.values)


def test_bayesian_networks_keep_their_numbers(tmp_path):
    model = DiscreteBayesianNetwork([("var_2", "var_0"), ("var_1", "var_0")])
    model.get_random_cpds({"var_0": 2, "var_1": 3, "var_2": 4}, inplace=True, seed=0)
    assert write_uai(model, tmp_path / "out.uai") == sorted(model)
    for cpd in read_uai(tmp_path / "out.uai").cpds:
        assert cpd.variables == model.get_cpds(cpd.variable).variables
        assert_array_equal(cpd.values, model.get_cpds(cpd.variable).values)


def test_states_are_written_in_one_order(tmp_path):
    forward = DiscreteFactor(["a"], [2], [9, 1], {"a": ["x", "y"]})
    backward = DiscreteFactor(["a"], [2], [2, 7], {"a": ["y", "x"]})
    write_uai(markov(forward, backward), tmp_path / "out.uai")
    assert_array_equal(read_uai(tmp_path / "out.uai").factors[1].values, [7, 2])


def unary_tables(logs):
    domain = Domain(("a",), np.array([len(logs)]))
    return FactorTables.from_groups(domain, [np.array([[0]])], [np.array([logs])])


@pytest.mark.parametrize("logs", [[1000.0, 999.0], [0.0, -5000.0, -np.inf], [2000.0, -2000.0]])
def test_potentials_beyond_a_float_keep_their_product(tmp_path, logs):
    write_uai(unary_tables(logs), tmp_path / "out.uai")
    parts = as_form(read_uai(tmp_path / "out.uai")).log_values.reshape(-1, len(logs))
    assert_allclose(parts.sum(axis=0), logs, rtol=1e-13)


def test_potentials_that_no_file_could_hold_are_refused(tmp_path):
    with pytest.raises(TooLargeError, match=r"magnitude 1e\+15, as over \['a'\]"):
        write_uai(unary_tables([0.0, -1e15]), tmp_path / "out.uai")
    assert not list(tmp_path.iterdir())


def test_failed_write_leaves_the_old_file(file, monkeypatch):
    def failing(*args):
        yield "MARKOV"
        raise OSError("disk full")

    path = file(MARKOV)
    monkeypatch.setattr(uai.writer, "_lines", failing)
    with pytest.raises(OSError, match="disk full"):
        write_uai(read_uai(path), path)
    assert path.read_text() == MARKOV
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("name", ["Pedigree_11", "ObjectDetection_11"])
def test_competition_files_fit_their_answers(shared_data, name):
    path = shared_data / "uai" / f"{name}.uai"
    model, numbers = read_uai(path), iter(path.with_suffix(".uai.MAR").read_text().split()[2:])
    evidence, sizes = read_uai_evidence(f"{path}.evid"), model.get_cardinality()
    for variable in model:
        marginal = [float(next(numbers)) for _ in range(int(next(numbers)))]
        assert len(marginal) == sizes[variable]
        assert variable not in evidence or marginal[evidence[variable]] == 1
