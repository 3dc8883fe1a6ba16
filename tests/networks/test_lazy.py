"""A lazy graph that is also a model."""

import copy
import pickle

import numpy as np
import pytest
from sklearn.base import clone

from pgm_ext.models.base import Model
from pgm_ext.networks.domain import Domain
from pgm_ext.networks.lazy import ArrayNetwork


class Coin(Model, ArrayNetwork):
    def __init__(self, n_sides, seed=None):
        ArrayNetwork.__init__(self, Domain(("side",), np.array([n_sides])))
        self.n_sides, self.seed = n_sides, seed
        self.parameters_ = np.zeros(n_sides)

    def _check_parameters(self, parameters):
        return np.array(parameters, dtype=float)

    def factor_scopes(self):
        return [np.array([[0]])]

    def log_tables(self):
        return [self.parameters_[None]]


def test_assignment_keeps_the_rules_of_both():
    coin = Coin(2)
    assert coin.factors[0].values.tolist() == [1, 1]
    coin.parameters_ = [0, -np.inf]
    assert coin.factors[0].values.tolist() == [1, 0]
    for name in ("factors", "trace_", "n_sides"):
        with pytest.raises(AttributeError, match=name):
            setattr(coin, name, 3)


@pytest.mark.parametrize(
    "duplicate", [Coin.copy, copy.copy, clone, lambda coin: pickle.loads(pickle.dumps(coin))]
)
def test_a_duplicate_shares_no_cache_and_no_draws(duplicate):
    coin = Coin(2)
    built = coin.factors, coin.nodes, coin.generator(None)
    twin = duplicate(coin)
    assert type(twin) is Coin
    assert not {"factors", "nodes", "_draws"} & vars(twin).keys()
    twin.parameters_, twin.graph["name"] = [1, 2], "twin"
    assert (coin.factors, coin.nodes, coin.generator(None)) == built
    assert coin.graph == {}
