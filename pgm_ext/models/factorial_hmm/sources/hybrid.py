"""The division of a total by a hybrid HMM, whose chains take their evidence from a classifier.

A large unmetered load has the sources' own levels, so the level of the total says little. Instead,
each source's path s has the weight (after Bourlard and Morgan, 1994)

    Π_t votes_t(s_t) · link(s_{t-1}, s_t | y_t - y_{t-1}),

where the link prefers states that last, and moves that match the total's jump.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from pgm_ext._kernels.chains_hybrid import smooth
from pgm_ext._utils.types import BoolArray, FloatArray, IntArray
from pgm_ext.inference import ExactInference
from pgm_ext.models.factorial_hmm.parameters import FactorialParameters
from pgm_ext.models.factorial_hmm.sources.classifier import NEAR, WindowClassifier
from pgm_ext.models.factorial_hmm.sources.windows import fill
from pgm_ext.networks.chains import ChainParameters, CoupledChains

# Tuned by cross-validation within the training segments of benchmarks/topics/mains.py.
_PRIOR_VOTES = 0.1
_LINK_POWER = 0.4  # below 1, as the classifier has seen the jump too
_MARGINAL_POWER = 0.58
_LEVEL_ERROR = 0.05  # of a move's height

_BLOCK = 2048  # steps whose votes are held at once
_BINS_PER_UNIT = 16  # of arsinh(jump / noise)
_LARGEST_JUMP = 1e12  # in units of the noise
_LEAST_PROBABILITY = 1e-12


def split_by_shape(parameters: FactorialParameters, total: FloatArray) -> FloatArray:
    """Return each source's posterior median and then the remainder, as (T, M), for a (T,) total."""
    medians = [median for _, median in _smooth_sources(parameters, total)]
    return _with_remainder(parameters, medians, total)


def marginals_by_shape(parameters: FactorialParameters, total: FloatArray) -> FloatArray:
    """Return the (T, N) marginals of the stacked states.

    The remainder's are those of its own chain, given what the sources' medians leave.
    """
    marginals, medians = zip(*_smooth_sources(parameters, total), strict=True)
    left = np.where(np.isnan(total), np.nan, _with_remainder(parameters, medians, total)[:, -1])
    remainder = ChainParameters(
        parameters.names[-1:],
        parameters.start[-1:],
        parameters.transitions[-1:],
        parameters.means[-1:],
        parameters.covariance,
        parameters.state_variances and parameters.state_variances[-1:],
    )
    posterior = ExactInference(CoupledChains(remainder, left[:, None])).infer()
    return np.hstack([*marginals, posterior.marginals[:, 0]])


def _smooth_sources(
    parameters: FactorialParameters, total: FloatArray
) -> Iterator[tuple[FloatArray, FloatArray]]:
    """Yield each source's (T, K) marginals and (T,) posterior median."""
    classifier = parameters.classifier
    assert classifier is not None
    heard = ~np.isnan(fill(total, NEAR))
    filled = np.nan_to_num(fill(total), nan=classifier.origin)
    exemplars = classifier.recall(filled)
    jumps, inputs = _bin_jumps(filled, heard, classifier.noise)

    blocks = [slice(first, first + _BLOCK) for first in range(0, len(total), _BLOCK)]
    for m, (readings, states) in enumerate(
        zip(classifier.readings, classifier.states, strict=True)
    ):
        start = np.maximum(parameters.start[m], _LEAST_PROBABILITY)
        counts = np.vstack([_count_votes(states[exemplars[:, b]], len(start)) for b in blocks])
        counts[~heard] = 0
        evidence = np.where(heard[:, None], counts + _PRIOR_VOTES * start, 1)
        if not heard[0]:
            evidence[0] = start
        marginals = smooth(evidence, _links(parameters, m, jumps, classifier.noise), inputs)
        values, levels = np.where(states < 0, np.inf, readings), parameters.means[m][:, 0]
        median = np.empty(len(total))
        for b in blocks:
            votes = np.sort(values[exemplars[:, b].T])
            median[b] = _median(marginals[b], counts[b], votes, levels)
        yield marginals, median


def _with_remainder(
    parameters: FactorialParameters, medians: Sequence[FloatArray], total: FloatArray
) -> FloatArray:
    """Return the sources' estimates within the total, and last what they leave of it."""
    classifier = parameters.classifier
    assert classifier is not None
    sources = _bound(classifier, np.column_stack(medians), total)
    usual = parameters.start[-1] @ parameters.means[-1][:, 0]
    remainder = np.where(np.isnan(total), usual, total - sources.sum(axis=1))
    return np.column_stack([sources, np.maximum(remainder, 0) if classifier.bounded else remainder])


def _bin_jumps(total: FloatArray, heard: BoolArray, noise: float) -> tuple[FloatArray, IntArray]:
    """Return the rounded jumps that occur, and which leads to each step; one more if unknown."""
    jumps = np.clip(np.diff(total, prepend=total[0]) / noise, -_LARGEST_JUMP, _LARGEST_JUMP)
    bins, inputs = np.unique(np.round(_BINS_PER_UNIT * np.arcsinh(jumps)), return_inverse=True)
    inputs[1:][~(heard[1:] & heard[:-1])] = len(bins)
    return noise * np.sinh(bins / _BINS_PER_UNIT), inputs


def _count_votes(states: IntArray, n_states: int) -> IntArray:
    """Turn (trees, T) states, of which -1 abstains, into (T, K) counts."""
    n_steps, width = states.shape[1], n_states + 1
    cells = states + (width * np.arange(n_steps) + 1)
    return np.bincount(cells.ravel(), minlength=n_steps * width).reshape(n_steps, width)[:, 1:]


def _links(parameters: FactorialParameters, m: int, jumps: FloatArray, noise: float) -> FloatArray:
    """Return chain m's (K, K) link for each jump, and last its transitions, for an unknown jump.

    A jump is the move's height plus Cauchy noise, whose tails stand for other loads that switch.
    That gives p(i, j | jump). The votes hold the states' frequencies already, so the link is
    p(i, j) / (p(i) p(j))^a, to a power.
    """
    levels, transitions = parameters.means[m][:, 0], parameters.transitions[m]
    heights = levels - levels[:, None]
    scales = noise + _LEVEL_ERROR * abs(heights)
    moves = np.maximum(parameters.start[m][:, None] * transitions, _LEAST_PROBABILITY)
    pairs = moves * (noise / scales) / (1 + ((jumps[:, None, None] - heights) / scales) ** 2)
    margins = pairs.sum(axis=2, keepdims=True) * pairs.sum(axis=1, keepdims=True)
    links = (pairs / margins**_MARGINAL_POWER) ** _LINK_POWER
    return np.concatenate([links, np.maximum(transitions, _LEAST_PROBABILITY)[None]])


def _median(
    marginals: FloatArray, counts: IntArray, votes: FloatArray, levels: FloatArray
) -> FloatArray:
    """Return the median of each step's sorted votes, once weighted to agree with the marginals.

    A state that has no votes stands at its level.
    """
    steps, cumulative = np.arange(len(votes)), marginals.cumsum(axis=1)
    state = (cumulative >= 0.5).argmax(axis=1)
    above = (cumulative[steps, state] - 0.5) / marginals[steps, state]  # of the state's mass
    count, stop = counts[steps, state], counts.cumsum(axis=1)[steps, state]
    rank = stop - 1 - np.minimum((above * count).astype(np.intp), count - 1)
    return np.where(count > 0, votes[steps, np.minimum(rank, votes.shape[1] - 1)], levels[state])


def _bound(classifier: WindowClassifier, sources: FloatArray, total: FloatArray) -> FloatArray:
    """Scale the sources down wherever they add up to more than the total."""
    if not classifier.bounded:
        return sources
    claimed, room = sources.sum(axis=1), np.maximum(total, 0)
    return sources * np.divide(room, claimed, np.ones(len(room)), where=claimed > room)[:, None]
