import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pgmpy.inference import VariableElimination
from pgmpy.models import DiscreteMarkovNetwork

from pgm_ext import TooLargeError
from pgm_ext.inference import ExactInference
from pgm_ext.networks.chains import CoupledChains
from tests.oracles.chains import Enumeration, log_emissions, product_chain, random_chains

OPTIONS = [{}, {"n_outputs": 3, "missing": 0.4}, {"state_variances": True, "missing": 0.3}]


@pytest.mark.parametrize("options", [*OPTIONS, {"n_outputs": 11, "missing": 0.1}, {"missing": 1}])
def test_whitened_output_gives_the_densities(options):
    network = random_chains((2, 3), 30, **options)
    output, parameters = network.output, network.parameters
    stacked = product_chain(parameters).states + parameters.offsets[:-1]
    means = output.means[:, stacked].sum(axis=2)[output.pattern]
    variance = 1 if output.variances is None else 1 + output.variances[stacked].sum(axis=1)
    distance = ((output.values[:, None] - means) ** 2).sum(axis=2)
    found = output.log_scale[output.pattern, None] - (distance / variance + np.log(variance)) / 2
    seen = ~np.isnan(network.observations)
    assert_array_equal(output.observed[output.pattern], seen)
    assert_allclose(found * seen.any(axis=1, keepdims=True), log_emissions(network), atol=1e-11)
    assert network.log_constant == pytest.approx(output.log_scale[output.pattern].sum())


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("n_steps", [1, 5])
def test_variable_elimination_gives_our_marginals(options, n_steps):
    network = random_chains((2, 3, 2), n_steps, **options)
    posterior, peer = ExactInference(network).infer(), VariableElimination(network)
    for variable in posterior:
        values = peer.query([variable], show_progress=False).values
        assert_allclose(values / values.sum(), posterior[variable].values, atol=1e-12)


@pytest.mark.parametrize("options", OPTIONS)
def test_partition_function_is_the_likelihood(options):
    network = random_chains((2, 3), 3, **options)
    log_z = np.log(network.to_markov_network().get_partition_function())
    assert log_z == pytest.approx(Enumeration(network).log_partition)


def test_is_a_markov_network_over_chains_and_steps():
    network = random_chains((2, 3), 2)
    assert isinstance(network, DiscreteMarkovNetwork)
    assert network.get_cardinality() == {(0, 0): 2, (1, 0): 3, (0, 1): 2, (1, 1): 3}
    assert set(network.neighbors((0, 0))) == {(1, 0), (0, 1)}


def test_oversized_factors_are_refused_with_their_size():
    with pytest.raises(TooLargeError, match="GiB"):
        random_chains((3,) * 30, 5).get_factors()


def test_array_layout_changes_nothing():
    network = random_chains((2, 3), 9, 10, missing=0.1)
    observations = np.asfortranarray(network.observations)
    observations.flags.writeable = False
    found = ExactInference(CoupledChains(network.parameters, observations)).infer()
    assert_allclose(found.marginals, ExactInference(network).infer().marginals)


def test_copies_keep_class_and_answers():
    network = random_chains()
    expected = ExactInference(network).infer().marginals
    for twin in (network.copy(), copy.deepcopy(network), pickle.loads(pickle.dumps(network))):
        assert type(twin) is CoupledChains
        assert_array_equal(ExactInference(twin).infer().marginals, expected)
