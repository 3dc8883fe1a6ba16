"""What follows from a solver that defines `infer` alone."""

import pytest
from hypothesis import assume, given

from pgm_ext.inference import Engine, ExactInference, Solver
from pgm_ext.networks import FactorTables
from tests.oracles.tables import Enumeration, random_markov, seeds


class Minimal(Engine):
    """Exact marginals, and nothing else."""


@Minimal.solves(FactorTables)
class MinimalOnTables(Solver):
    def infer(self, evidence):
        return ExactInference(self.network).solver.infer(evidence)


@given(seeds)
def test_the_decoded_state_is_possible_and_on_a_small_model_the_best(seed):
    model = random_markov(seed, zeros=0.25)
    truth = Enumeration.of(model, {})
    assume(truth.possible)
    joint, found = truth.joint(list(model)), truth.probability(Minimal(model).map_query())
    assert found > 0
    if joint.size <= 1024:
        assert found == pytest.approx(joint.max())
