"""Cardinality and parity factors as pgmpy sees them, and in files."""

import copy
import pickle
from itertools import combinations

import numpy as np
import pytest
from pgmpy.factors.discrete import DiscreteFactor
from pgmpy.inference import VariableElimination
from pgmpy.models import DiscreteMarkovNetwork, FactorGraph

import pgm_ext
from pgm_ext.errors import TooLargeError
from pgm_ext.factors import CardinalityFactor, ParityFactor
from pgm_ext.inference import ExactInference
from pgm_ext.models import MarkovRandomField
from pgm_ext.networks import as_form
from pgm_ext.readwrite import read_uai, write_uai
from tests.oracles.counts import dense, graph_of

NO = -np.inf
ABC, LOGS = ["a", "b", "c"], [0.5, NO, 0, -1]
NAMES = {name: ["off", "on"] for name in ABC}


@pytest.mark.parametrize(
    ("factor", "logs"),
    [
        (CardinalityFactor(ABC, LOGS), LOGS),
        (ParityFactor(ABC), [0, NO, 0, NO]),
        (ParityFactor(ABC, np.True_), [NO, 0, NO, 0]),
        (CardinalityFactor.exactly(ABC, 2), [NO, NO, 0, NO]),
        (CardinalityFactor.at_most(ABC), [0, 0, NO, NO]),
        (CardinalityFactor.at_most(ABC, 7), [0, 0, 0, 0]),
        (CardinalityFactor.at_least(iter(ABC), 2), [NO, NO, 0, 0]),
    ],
)
def test_the_dense_table_follows_the_definition(factor, logs):
    np.testing.assert_allclose(factor.values, dense(ABC, logs).values)
    assert factor == dense(ABC, logs) == factor


@pytest.mark.parametrize("other", [(["b"], [2], [1, 3]), (["c", "a"], [2, 2], [1, 2, 3, 4])])
@pytest.mark.parametrize(
    "operation",
    [
        lambda f, g: f * g,
        lambda f, g: g * f,
        lambda f, g: f + g,
        lambda f, g: g.sum(f, inplace=False),
        lambda f, g: f / g,
        lambda f, g: (f * g).divide(f, inplace=False),
        lambda f, g: f.marginalize(["a"], inplace=False),
        lambda f, g: f.reduce([("b", "on")], inplace=False),
        lambda f, g: f.normalize(inplace=False),
    ],
)
@pytest.mark.filterwarnings("ignore:invalid value")
def test_operations_give_plain_factors(operation, other):
    factor = CardinalityFactor(ABC, LOGS, NAMES)
    other = DiscreteFactor(*other, {name: NAMES[name] for name in other[0]})
    result = operation(factor, other)
    assert type(result) is DiscreteFactor
    assert result == operation(dense(ABC, LOGS, NAMES), other)
    assert factor == CardinalityFactor(ABC, LOGS, NAMES)


def test_an_edit_takes_effect_or_is_refused():
    factor = ParityFactor(ABC)
    for array in factor.values, factor.log_weights:
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 2
    factor.values = np.full((2, 2, 2), 3.0)
    assert ExactInference(graph_of(ABC, [factor])).log_partition() == pytest.approx(np.log(24))


def test_equality_needs_the_same_scope_weights_and_names():
    factor = ParityFactor(range(90))
    same = [factor.copy(), copy.deepcopy(factor), ParityFactor(range(89, -1, -1))]
    assert {factor, *same, pickle.loads(pickle.dumps(factor))} == {factor}
    others = [ParityFactor(range(90), 1), ParityFactor(range(89)), "a"]
    assert factor not in [*others, ParityFactor(range(90), 0, {3: ["off", "on"]})]


def wide_models():
    factors = [ParityFactor(range(60), 1, {2: ["no", "yes"]}), CardinalityFactor.at_most(range(70))]
    graph = FactorGraph([(bit, factor) for factor in factors for bit in factor.variables])
    network = DiscreteMarkovNetwork(combinations(range(70), 2))
    for model in graph, network:
        model.add_factors(*factors)
    return graph, network


@pytest.mark.parametrize("model", wide_models())
def test_a_model_is_checked_copied_and_saved_without_tables(model, tmp_path):
    pgm_ext.save(model, tmp_path / "model")
    for twin in model.copy(), pickle.loads(pickle.dumps(model)), pgm_ext.load(tmp_path / "model"):
        assert twin.check_model()
        assert twin.factors == model.factors
        assert list(map(type, twin.factors)) == [ParityFactor, CardinalityFactor]
        assert ExactInference(twin).query([2]).get_state_no(2, "yes") == 1
        assert ExactInference(twin).log_partition() == pytest.approx(np.log(60))
    assert str(model.factors[0]) == "<ParityFactor over [0, 1, 2, 3, 4, 5, ...]> with odd parity"


def test_a_table_that_is_too_large_is_refused_with_its_size(tmp_path):
    with pytest.raises(TooLargeError, match=r"2\^2000 values of <ParityFactor .* GiB"):
        ParityFactor(range(2000)).normalize()
    with pytest.raises(TooLargeError, match=r"2\^60 values"):
        write_uai(wide_models()[0], tmp_path / "model.uai")
    assert not list(tmp_path.iterdir())


def test_other_programs_get_the_dense_tables(tmp_path):
    names = dict.fromkeys("abcdef", ("off", "on"))
    factors = [DiscreteFactor(["b"], [2], [5, 1], {"b": ["on", "off"]})]
    factors.append(CardinalityFactor(list("abcdef"), np.arange(7) % 3, names))
    model = graph_of("abcdef", factors)
    assert write_uai(model, tmp_path / "model.uai") == list("abcdef")
    expected = ExactInference(model).infer()
    field = MarkovRandomField()
    field.add_factors(*factors)
    for twin in read_uai(tmp_path / "model.uai"), field:
        assert ExactInference(twin).log_partition() == pytest.approx(expected.log_partition)
    found = ExactInference(read_uai(tmp_path / "model.uai")).infer()
    np.testing.assert_allclose(found.marginals, expected.marginals)
    network = DiscreteMarkovNetwork(combinations(ABC, 2))
    network.add_factors(CardinalityFactor.exactly(ABC).to_factor())
    theirs = VariableElimination(network).query(["a"], show_progress=False)
    np.testing.assert_allclose(theirs.normalize(inplace=False).values, [2 / 3, 1 / 3])


@pytest.mark.parametrize(
    ("factor", "n_states"),
    [
        (ParityFactor(range(500), 1), 2),
        (CardinalityFactor.at_most(range(500), 3), 4),
        (CardinalityFactor.at_least(range(500), 3), 4),
        (CardinalityFactor.at_most(range(500), 499), 2),
        (CardinalityFactor.exactly(range(500), 498), 3),
        (CardinalityFactor(range(500), np.minimum(np.arange(501), 5)), 6),
    ],
)
def test_counters_have_no_more_states_than_the_weights_need(factor, n_states):
    assert as_form(graph_of(range(500), [factor])).chained.domain.cardinalities.max() == n_states


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ParityFactor("abc"), "must be a list"),
        (lambda: ParityFactor([]), "empty"),
        (lambda: ParityFactor(["a", "b", "a"]), "'a' more than once"),
        (lambda: ParityFactor(ABC, 2), "0 or 1, not 2"),
        (lambda: ParityFactor(ABC, 0, {"b": ["x", "y", "z"]}), "'b' needs a list of two"),
        (lambda: CardinalityFactor(ABC, [0, 0, 0]), r"log_weights.*\(4,\)"),
        (lambda: CardinalityFactor(ABC, [0, np.nan, 0, 0]), "log_weights"),
        (lambda: CardinalityFactor(ABC, [0, np.inf, 0, 0]), "log_weights"),
        (lambda: CardinalityFactor(ABC, [NO] * 4), "rules out every count"),
        (lambda: CardinalityFactor.exactly(ABC, 4), "only 3 variables"),
        (lambda: CardinalityFactor.at_most(ABC, -1), "k must"),
        (lambda: CardinalityFactor(ABC, [0, 800, 0, 0]).values, "log weight 800"),
    ],
)
def test_bad_input_is_named(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()
