import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pgmpy.factors.discrete import DiscreteFactor
from sklearn.exceptions import ConvergenceWarning

from pgm_ext.errors import ImpossibleEvidenceError
from pgm_ext.inference import Gibbs
from tests.inference.test_chains_variational import with_zeros
from tests.oracles.chains import Enumeration, log_joint, make_chains, random_chains

pytestmark = [pytest.mark.kernel, pytest.mark.filterwarnings("error")]

NETWORKS = [
    random_chains((2, 3, 2), 3, 2, missing=0.3, seed=1),
    random_chains((2, 2, 3), 3, missing=0.3, state_variances=True, seed=1),
    random_chains((7, 6), 2),
    random_chains((2, 1, 4, 2), 1),
    with_zeros(),
]


@pytest.mark.parametrize("network", NETWORKS)
def test_marginals_joint_and_mode_match_enumeration(network):
    oracle, engine = Enumeration(network), Gibbs(network)
    posterior = engine.infer()
    assert posterior.converged
    assert (posterior.log_partition, posterior.kind) == (None, None)
    assert_allclose(posterior.marginals, oracle.marginals, atol=0.025)
    joint = engine.query([engine.variables[3], engine.variables[0]])
    assert_allclose(joint.values, oracle.joint([3, 0]), atol=0.03)
    assert_array_equal(engine.decode(), oracle.best_path)


@pytest.mark.parametrize("network", NETWORKS[:2])
def test_statistics_match_enumeration(network):
    oracle, result = Enumeration(network), Gibbs(network).expect()
    for name, expected in oracle.statistics().items():
        ours = getattr(result.statistics, name)
        for part, wanted in zip(ours, expected, strict=True):
            assert_allclose(part, wanted, atol=0.06)
    assert result.kind == "estimate"
    assert result.log_partition is None
    assert_allclose(result.objective, oracle.probabilities @ oracle.log_joint, atol=0.1)


@pytest.mark.parametrize("state_variances", [False, True])
def test_two_chains_are_one_block_so_their_marginals_are_exact(state_variances):
    network = random_chains((3, 2), 4, missing=0.3, state_variances=state_variances)
    weights = np.zeros((4, 2, 3))
    weights[1, 0], weights[2, 1, :2] = [-np.inf, -np.inf, 0], np.log([1, 4])
    virtual = [DiscreteFactor([(1, 2)], [2], [1, 4])]
    posterior = Gibbs(network, n_samples=3, burn_in=0).infer({(0, 1): 2}, virtual)
    assert_allclose(posterior.marginals, Enumeration(network, weights).marginals, atol=1e-12)


def twins(means, y):
    n = len(means)
    return make_chains([[0.5, 0.5]] * n, [np.eye(2)] * n, [[0, mean] for mean in means], 1e-4, y)


def test_chains_that_never_switch_can_still_trade_places():
    posterior = Gibbs(twins([1, 1, 1], [1] * 20)).infer()
    assert posterior.converged
    assert_allclose(posterior.marginals[:, :, 1], 1 / 3, atol=0.03)


def test_stuck_chains_are_reported():
    # 1 + 1 + 1 or 3: no pair of chains can move between the two.
    with pytest.warns(ConvergenceWarning, match="disagree"):
        posterior = Gibbs(twins([1, 1, 1, 3], [3] * 5), n_chains=16, n_samples=100).infer()
    assert not posterior.converged


def test_a_long_series_that_mixes_is_not_reported():
    assert Gibbs(random_chains((2, 2, 2), 5000), n_samples=100, burn_in=10).infer().converged


def test_a_state_that_falls_far_behind_can_still_win():
    network = make_chains([[0.5, 0.5]], [np.eye(2)], [[0, 3]], 1, np.repeat([0, 3], [400, 800]))
    assert_array_equal(Gibbs(network, n_samples=4, burn_in=0).infer().marginals[:, 0, 1], 1)


def test_samples_are_possible_and_keep_the_evidence():
    network = with_zeros()
    frame = Gibbs(network).sample(101, {(0, 3): 2})
    assert list(frame.columns) == list(network.domain.variables)
    assert (frame[(0, 3)] == 2).all()
    assert np.isfinite(log_joint(network, frame.to_numpy().reshape(101, 4, 2))).all()


@pytest.mark.parametrize("query", ["infer", "decode", "expect", "sample"])
def test_impossible_evidence(query):
    with pytest.raises(ImpossibleEvidenceError):
        getattr(Gibbs(with_zeros()), query)(evidence={(1, 1): 0, (1, 3): 1})
