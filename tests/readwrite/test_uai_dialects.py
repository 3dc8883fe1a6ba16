"""UAI files that pgmpy and pyAgrum write and read."""

import itertools
import re

import numpy as np
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose, assert_array_equal
from pgmpy.factors.discrete import DiscreteFactor, TabularCPD
from pgmpy.models import DiscreteBayesianNetwork
from pgmpy.readwrite import UAIReader, UAIWriter

from pgm_ext.readwrite import read_uai, write_uai
from tests.oracles.tables import markov, seeds

# P(var_2 = 1 | var_0, var_1) is [[.1, .2], [.3, .4]] in the standard, and transposed for pyAgrum.
TWO_PARENTS = (
    "BAYES\n3\n2 2 2 \n3\n1 0   # a\n1 1   # b\n3 0 1 2   # c\n\n\n2\n  0.5 0.5 \n\n"
    "2\n  0.5 0.5 \n\n8\n  0.9 0.1 \n  0.8 0.2 \n  0.7 0.3 \n  0.6 0.4 \n\n"
)
STANDARD = np.array([[0.1, 0.2], [0.3, 0.4]])


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("dialects") / "model.uai"


@pytest.fixture(scope="module")
def gum():
    return pytest.importorskip("pyagrum")


def random_scopes(seed, n=13):
    """Return cardinalities, and for each variable a scope of itself and up to three parents."""
    rng = np.random.default_rng(seed)
    order = rng.permutation(n).tolist()
    scopes = [[v, *rng.permutation(order[:i])[: i % 4].tolist()] for i, v in enumerate(order)]
    return rng.choice([2, 2, 3, 4, 11], n).tolist(), scopes, rng


def values_over(factor, scope):
    return factor.values.transpose([factor.variables.index(f"var_{v}") for v in scope])


@settings(max_examples=10)
@given(seeds)
def test_pyagrum_bayes(gum, path, seed):
    sizes, scopes, rng = random_scopes(seed)
    network, tables = gum.BayesNet(), []
    for variable, size in enumerate(sizes):
        network.add(gum.RangeVariable(f"node {variable}", "", 0, size - 1))
    for child, *parents in scopes:
        for parent in parents:
            network.addArc(parent, child)
        tables.append(rng.dirichlet(np.ones(sizes[child]), [sizes[v] for v in parents[::-1]]))
        network.cpt(child)[:] = tables[-1]
    gum.saveBN(network, str(path))
    model = read_uai(path)
    for scope, table in zip(scopes, tables, strict=True):
        assert_allclose(values_over(model.get_cpds(f"var_{scope[0]}"), scope), table.T, 1e-5)


@settings(max_examples=10)
@given(seeds)
def test_pyagrum_markov(gum, path, seed):
    sizes, scopes, rng = random_scopes(seed)
    network = gum.MarkovRandomField()
    for variable, size in enumerate(sizes):
        network.add(str(variable), size)
    for scope in scopes:
        factor = network.addFactor(list(map(str, scope)))
        factor.fillWith(rng.random(factor.domainSize()).tolist())
    gum.saveMRF(network, str(path))
    factors = read_uai(path).factors
    assert len(factors) == len(scopes)
    for factor in factors:
        theirs = network.factor({int(name[4:]) for name in factor.variables})
        assert_allclose(values_over(factor, theirs.names[::-1]), theirs.toarray(), 1e-5)


def test_pyagrum_markov_needs_its_comments(path):
    path.write_text("MARKOV\n2 # nbr Nodes\n2 2\n1\n2 0 1\n4\n1 2 3 4")
    with pytest.raises(ValueError, match=r"line 6: pyAgrum.*standard"):
        read_uai(path)
    assert_array_equal(read_uai(path, dialect="standard").factors[0].values, [[1, 2], [3, 4]])


@pytest.mark.parametrize(
    ("text", "dialect", "expected"),
    [
        (TWO_PARENTS, None, STANDARD.T),
        (TWO_PARENTS.replace(" \n", "\r\n"), None, STANDARD.T),
        ("# a title\n" + TWO_PARENTS.replace("\n", "\n\n"), None, STANDARD.T),
        (TWO_PARENTS, "standard", STANDARD),
        (re.sub("#.*", "", TWO_PARENTS), None, STANDARD),
        (re.sub("#.*", "", TWO_PARENTS), "pyagrum", STANDARD.T),
        (re.sub("   # (.)", r" # P(\1 | ...)", TWO_PARENTS), None, STANDARD),
        (TWO_PARENTS.replace(" \n  0.", " 0."), None, STANDARD),
    ],
)
def test_only_pyagrums_own_layout_is_read_as_pyagrums(path, text, dialect, expected):
    path.write_bytes(text.encode())
    assert_array_equal(read_uai(path, dialect=dialect).get_cpds("var_2").values[1], expected)


def test_a_likeness_to_pyagrum_is_pointed_out(path):
    path.write_text(re.sub(" +", " ", TWO_PARENTS))
    with pytest.warns(UserWarning, match="resembles a file of pyAgrum"):
        assert_array_equal(read_uai(path).get_cpds("var_2").values[1], STANDARD)


@settings(max_examples=10)
@given(seeds)
def test_pgmpy_bayes_and_markov(path, seed):
    sizes, scopes, rng = random_scopes(seed)
    model = DiscreteBayesianNetwork([(f"x{v}", f"x{s[0]}") for s in scopes for v in s[1:]])
    model.add_nodes_from(f"x{v}" for v in range(len(sizes)))
    for child, *parents in scopes:
        shape, names = [sizes[v] for v in parents], [f"x{v}" for v in parents]
        table = rng.dirichlet(np.ones(sizes[child]), np.prod(shape, dtype=int)).T
        model.add_cpds(TabularCPD(f"x{child}", sizes[child], table, names, shape))
    numbered = sorted(model, key=lambda name: (str(sizes[int(name[1:])]), name))
    for written in (model, markov(*(cpd.to_factor() for cpd in model.cpds))):
        UAIWriter(written).write(path)
        found = read_uai(path)
        factors = {frozenset(f.variables): f for f in getattr(found, "cpds", None) or found.factors}
        for cpd in model.cpds:
            scope = [numbered.index(name) for name in cpd.variables]
            factor = factors[frozenset(f"var_{v}" for v in scope)]
            assert_array_equal(values_over(factor, scope), cpd.values)


def channel(table):
    model, size = DiscreteBayesianNetwork([("a", "b")]), len(table)
    prior = TabularCPD("a", size, np.full((size, 1), 1 / size))
    model.add_cpds(prior, TabularCPD("b", size, table, ["a"], [size]))
    return model


@pytest.mark.parametrize("table", [np.eye(4)[[1, 2, 3, 0]], [[0.9, 0.105], [0.1, 0.895]]])
def test_tables_that_sum_to_one_both_ways(path, table):
    for ending in ("", "\n"):
        path.write_text(str(UAIWriter(channel(table))) + ending)
        with pytest.raises(ValueError, match=r'line 10: .*dialect="pgmpy" or dialect="standard"'):
            read_uai(path)
    assert_array_equal(read_uai(path, dialect="pgmpy").get_cpds("var_1").values, table)
    write_uai(channel(table), path)
    assert_array_equal(read_uai(path).get_cpds("var_1").values, table)


def test_readings_that_agree_need_no_dialect(path):
    UAIWriter(channel(table := [[0.9, 0.1], [0.1, 0.9]])).write(path)
    assert_array_equal(read_uai(path).get_cpds("var_1").values, table)


def test_an_unknown_dialect(path):
    with pytest.raises(ValueError, match="not 'libdai'"):
        read_uai(path, dialect="libdai")


def test_pgmpy_reads_every_digit(path):
    values = [5e-324, 1e-5, 1 / 3e7, -0.0, 1e16, 2.0**70, np.finfo(float).max, 1 / 7e200]
    write_uai(markov(DiscreteFactor(["a", "b"], [2, 4], values)), path)
    for model in (UAIReader(path).get_model(), read_uai(path)):
        assert model.factors[0].values.ravel().tolist() == values


@pytest.mark.parametrize("scope", list(itertools.permutations("01")))
def test_which_standard_files_pyagrum_misreads(gum, path, scope):
    path.write_text(f"MARKOV\n2\n2 2\n1\n2 {' '.join(scope)}\n4\n1.0 2.0 3.0 4.0\n")
    network = gum.loadMRF(str(path))  # which must outlive its factor
    found = network.factor({0, 1})[dict(zip(scope, (0, 1), strict=True))]
    assert found == (3 if scope == ("0", "1") else 2)
