import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pgm_ext.inference import ExactInference, LoopyBeliefPropagation
from pgm_ext.models.grid import GridMRF
from tests.oracles.grid import KINDS, Enumeration, random_arguments

UNARY = np.zeros((2, 3, 2))
WEIGHTS = np.ones((2, 2)), np.ones((1, 3))
TABLES = np.zeros((2, 2, 2, 2)), np.zeros((1, 3, 2, 2))


def marginals(model):
    return LoopyBeliefPropagation(model, tol=1e-12).infer().marginals


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [(2, 3, 3), (1, 4, 2), (3, 1, 2), (1, 1, 3)])
def test_tables_and_weights_match_enumeration(kind, shape):
    arguments = random_arguments(kind, shape, 0)
    model, truth = GridMRF(**arguments), Enumeration(**arguments)
    found = ExactInference(model).expect()
    assert_allclose(model.split_statistics(found.statistics).unary, truth.marginals)
    assert found.log_partition == pytest.approx(truth.log_partition)
    assert model.log_weight(truth.best) == pytest.approx(truth.logs.max())


def test_pgmpy_sees_a_markov_network():
    arguments = random_arguments("per edge", (2, 3, 2), 1)
    model = GridMRF(**arguments)
    assert set(model[0, 1]) == {(0, 0), (0, 2), (1, 1)}
    log_z = Enumeration(**arguments).log_partition
    assert np.log(model.get_partition_function()) == pytest.approx(log_z)


def test_a_zero_weight_cuts_a_hard_edge():
    model = GridMRF(UNARY, -np.inf, edge_weights=(1, 0))
    assert ExactInference(model).log_partition() == pytest.approx(np.log(4))


def test_any_array_layout_gives_the_same_answer():
    rng = np.random.default_rng(0)
    unary, table = rng.integers(-2, 3, (4, 5, 2)), [[1, 0], [0, 1]]
    expected = marginals(GridMRF(unary.astype(float), 1.0))
    strided = np.repeat(unary, 2, axis=1)[:, ::2]
    for variant in (unary, unary.astype("f4"), np.asfortranarray(unary), strided, unary.tolist()):
        assert_allclose(marginals(GridMRF(variant, table)), expected, atol=1e-10)
    assert_allclose(marginals(GridMRF(unary.swapaxes(0, 1), 1)).swapaxes(0, 1), expected, atol=1e-9)


@pytest.mark.parametrize("kind", KINDS)
def test_copies_agree_and_inputs_are_not_shared(kind):
    arguments = random_arguments(kind, (3, 4, 2), 2)
    model = GridMRF(**arguments)
    expected = marginals(model)
    arguments["unary"][:] = 0
    for clone in (model, model.copy(), copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert type(clone) is GridMRF
        assert_array_equal(marginals(clone), expected)


@pytest.mark.parametrize(
    ("unary", "pairwise", "weights", "message"),
    [
        (np.zeros((2, 3)), 1, None, r"unary must have shape .* \(2, 3\)"),
        (np.zeros((0, 3, 2)), 1, None, "unary needs a pixel"),
        (UNARY + np.nan, 1, None, r"unary .* nan at \[0, 0, 0\]"),
        (UNARY, np.inf, None, "pairwise must be finite or -inf"),
        (UNARY, np.eye(3), None, r"\(2, 2\).*\(3, 3\)"),
        (UNARY, TABLES[::-1], None, r"horizontal tables .*\(2, 2, 2, 2\), not \(1, 3, 2, 2\)"),
        (UNARY, TABLES, WEIGHTS, "not a table per edge"),
        (UNARY, 1, np.ones((2, 3)), "must be a pair"),
        (UNARY, 1, (1, np.ones((2, 3))), r"vertical edge_weights .*\(1, 3\), not \(2, 3\)"),
        (UNARY, -np.inf, (1, -1), "non-negative"),
        (UNARY, 1e200, (1e200, 1), "small enough"),
    ],
)
def test_bad_arguments_are_named(unary, pairwise, weights, message):
    with pytest.raises(ValueError, match=message):
        GridMRF(unary, pairwise, edge_weights=weights)


def test_bad_evidence_is_named():
    model = GridMRF(UNARY, 1)
    with pytest.raises(ValueError, match=r"no variable \(2, 0\)"):
        LoopyBeliefPropagation(model).infer({(2, 0): 1})
    with pytest.raises(ValueError, match="state index"):
        model.log_weight(np.full((2, 3), 2))


def test_an_image_in_place_of_unary_is_told_the_shape():
    with pytest.raises(ValueError, match=r"unary must have shape \(H, W, K\).*not \(4, 5\)"):
        GridMRF(np.zeros((4, 5)), 1.0)
