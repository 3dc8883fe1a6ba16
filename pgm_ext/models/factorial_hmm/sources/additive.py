"""The division of a total by its level, which is the sum of the chains' levels."""

import numpy as np

from pgm_ext._utils.convergence import warn
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.errors import ApproximationWarning
from pgm_ext.inference import AutoInference, ExactInference
from pgm_ext.learning.em import EngineFactory
from pgm_ext.models.factorial_hmm.parameters import FactorialParameters
from pgm_ext.models.factorial_hmm.sources.unseen import new_levels, widen
from pgm_ext.networks.chains import ChainStatistics, CoupledChains

_MOST_NEW_LEVELS = 3
# The sources compete for a new level on an excerpt, which is shorter if joint states are many.
_FEWEST_STEPS, _MOST_STEPS, _TRIAL_WORK = 200, 2000, 10**7
_LEAST_GAIN = 20.0  # nats, for a new level to be kept
_TRACE = 0.01  # the probability below which a wide state is dropped
_TOLERATED_LOSS = 0.5  # nats a step: what a shift of one standard deviation of the noise costs


def score_levels(parameters: FactorialParameters, total: FloatArray) -> float:
    """Return the additive model's log-likelihood of a (T,) total, for each reading."""
    log_likelihood = ExactInference(CoupledChains(parameters, total[:, None])).log_partition()
    return log_likelihood / max(int(np.count_nonzero(~np.isnan(total))), 1)


def goes_by_level(parameters: FactorialParameters, total: FloatArray) -> bool:
    """Tell whether to split a total by its level, rather than by a classifier.

    Levels are the more accurate where they sufficed in training, but only while they explain the
    total as well as they did then. A change of base load, for one, moves them all.
    """
    if parameters.classifier is None:
        return True
    usual = parameters.classifier.level_score
    return usual is not None and score_levels(parameters, total) >= usual - _TOLERATED_LOSS


def split_by_level(
    parameters: FactorialParameters, engine: EngineFactory, total: FloatArray
) -> FloatArray:
    """Return the (T, M) posterior means of the chains' contributions to a (T,) total."""
    if parameters.open_levels and parameters.state_variances is not None:
        estimates = _contributions(*_expect_openly(parameters, engine, total))
    else:
        estimates = _contributions(parameters, _expect(parameters, engine, total))
    lowest = [0 if name in parameters.non_negative else -np.inf for name in parameters.names]
    return np.maximum(estimates, lowest)


def _expect_openly(
    parameters: FactorialParameters, engine: EngineFactory, total: FloatArray
) -> tuple[FactorialParameters, ChainStatistics]:
    """Return the model with states for unseen levels, and its posterior.

    Wide states catch what the known levels cannot explain. But they say little of whose it is, and
    drown the others' moves. So a steady level gets a narrow state, in the likeliest chain.
    """
    for n_left in range(_MOST_NEW_LEVELS, -1, -1):
        widened = widen(parameters)
        expected = _expect(widened, engine, total)
        wide = widened.offsets[1:][widened.sizes > parameters.sizes] - 1
        unexplained = expected.marginals[:, wide].sum(axis=1) > 0.5
        if not n_left or not unexplained.any():
            break
        length = min(max(_TRIAL_WORK // widened.n_joint_states, _FEWEST_STEPS), _MOST_STEPS)
        first = length * np.bincount(np.flatnonzero(unexplained) // length).argmax()
        steps = slice(first, first + length)
        rivals = [parameters, *new_levels(parameters, total[steps], unexplained[steps])]
        networks = (CoupledChains(widen(rival), total[steps, None]) for rival in rivals)
        scores = np.array([engine(network).expect().objective for network in networks])
        if scores.max() < scores[0] + _LEAST_GAIN:
            break
        parameters = rivals[scores.argmax()]
    return widened, _without_traces(expected, widened, wide)


def _without_traces(
    expected: ChainStatistics, parameters: FactorialParameters, wide: IntArray
) -> ChainStatistics:
    """Drop the `wide` states where they are unlikely, so that an idle source stays at its level."""
    assert expected.residuals is not None
    kept = np.ones(expected.marginals.shape, bool)
    kept[:, wide] = expected.marginals[:, wide] > _TRACE
    masses = np.add.reduceat(expected.marginals * kept, parameters.offsets[:-1], axis=1)
    weights = kept / np.repeat(masses, parameters.sizes, axis=1)
    return expected._replace(
        marginals=expected.marginals * weights, residuals=expected.residuals * weights
    )


def _expect(
    parameters: FactorialParameters, engine: EngineFactory, total: FloatArray
) -> ChainStatistics:
    built = engine(CoupledChains(parameters, total[:, None]))
    result = built.expect()
    if isinstance(built, AutoInference) and result.kind != "exact":  # it keeps quiet in an E-step
        warn("This is an approximation: exact inference is out of reach.", ApproximationWarning)
    expected: ChainStatistics = result.statistics
    return expected


def _contributions(parameters: FactorialParameters, expected: ChainStatistics) -> FloatArray:
    parts = expected.marginals * np.concatenate(parameters.means)[:, 0]
    if parameters.state_variances is not None and expected.residuals is not None:
        # Each state takes a part of the residual in proportion to its variance.
        noise = np.sqrt(parameters.covariance[0, 0])
        parts += expected.residuals * (np.concatenate(parameters.state_variances) / noise)
    return np.add.reduceat(parts, parameters.offsets[:-1], axis=1)
