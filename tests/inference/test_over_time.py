"""Engines on a plain `DynamicBayesianNetwork`, against enumeration of the unrolled network."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pgmpy.factors.discrete import DiscreteFactor
from pgmpy.models.DynamicBayesianNetwork import DynamicNode

from pgm_ext.errors import TooLargeError
from pgm_ext.inference import AutoInference, ExactInference, Gibbs, LoopyBeliefPropagation
from tests.oracles.dynamic import Enumeration, coupled_chains, random_network

CHAIN = coupled_chains(np.random.default_rng(0), 1, 2, 2)
SEEN = {("y0", 3): 1, ("y0", 0): 0}
TRUTH = Enumeration(CHAIN, pd.DataFrame({"y0": [0, None, None, 1, None, None, None, None]}))


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(0, 2**32))
def test_any_steps_can_be_asked_about_and_observed(seed):
    rng = np.random.default_rng(seed)
    network = random_network(rng, 2, zeros=0)
    first, second = rng.integers(5, size=2).tolist()
    truth = Enumeration(network, pd.DataFrame({"b": ["b0"]}, [second]).reindex(range(5)))
    engine, seen = ExactInference(network), {("b", second): "b0"}
    assert_allclose(engine.query([("a", first)], seen).values, truth.marginal(("a", first)))
    assert_allclose(engine.log_partition(seen), np.log(truth.likelihood), atol=1e-12)
    nodes = [("a", 4), ("a", 0), ("a", 2)]
    assert_allclose(engine.query(nodes, seen, joint=True).values, truth.marginal(*nodes))


@pytest.mark.parametrize("engine", [AutoInference, ExactInference, Gibbs, LoopyBeliefPropagation])
def test_a_result_is_indexed_by_node(engine):
    for nodes in [("x0", 7)], [("x0", t) for t in range(8)], [DynamicNode("x0", 5)]:
        found = engine(CHAIN).query(iter(nodes), SEEN)
        for node in nodes:
            expected = TRUTH.marginal((node[0], node[1]))
            assert_allclose(found[node].values, expected, atol=0.05 if engine is Gibbs else 1e-5)


def test_every_way_to_name_a_node_lengthens_the_network():
    engine, sure = ExactInference(CHAIN), DiscreteFactor([("y0", 3)], [2], [0, 1])
    found = engine.query([("x0", 1)], {("y0", 0): 0}, virtual_evidence=[sure])
    assert_allclose(found.values, TRUTH.marginal(("x0", 1)))
    assert engine.map_query([("x0", 6)], SEEN) == {("x0", 6): TRUTH.marginal(("x0", 6)).argmax()}
    assert len(engine.infer(pd.Series(SEEN))) == engine.sample(1, SEEN).shape[1] == 8
    assert_allclose(engine.score_samples(pd.DataFrame([SEEN])), np.log(TRUTH.likelihood))
    moved = engine.query([("x0", 5)], do={("x0", 4): 1})
    assert_allclose(moved.values, CHAIN.get_cpds(("x0", 1)).values[:, 1])


def test_what_is_no_node_is_refused():
    engine = ExactInference(CHAIN)
    for node in ("z", 3), ("x0", -1), ("x0", 1.5), "x0":
        with pytest.raises(ValueError, match="no variable"):
            engine.query([node])
    with pytest.raises(TooLargeError):
        engine.query([("x0", 10**12)])
