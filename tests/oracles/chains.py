"""Coupled chains by enumeration of every path, and the ordinary HMM that they amount to."""

import itertools
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

from pgm_ext.networks.chains import ChainParameters, CoupledChains


def make_chains(start, transitions, means, covariance, observations, state_variances=None):
    """Build a network from nested lists. Its chains are named 0, 1, ..."""

    def arrays(parts):
        return tuple(np.array(part, dtype=float) for part in parts)

    parameters = ChainParameters(
        names=tuple(range(len(start))),
        start=arrays(start),
        transitions=arrays(transitions),
        means=tuple(table.reshape(len(table), -1) for table in arrays(means)),
        covariance=np.atleast_2d(np.array(covariance, dtype=float)),
        state_variances=None if state_variances is None else arrays(state_variances),
    )
    observations = np.array(observations, dtype=float)
    return CoupledChains(parameters, observations.reshape(len(observations), -1))


def random_chains(
    sizes=(2, 3), n_steps=4, n_outputs=1, *, seed=0, noise=1.0, stay=0.0, missing=0.0,
    state_variances=False,
):  # fmt: skip
    """Draw a model and its output.

    `noise` scales the output's standard deviation, `stay` is extra weight on self-transitions, and
    `missing` is the chance that a cell is NaN.
    """
    rng = np.random.default_rng(seed)
    start = [rng.dirichlet(np.ones(k)) for k in sizes]
    transitions = [stay * np.eye(k) + (1 - stay) * rng.dirichlet(np.ones(k), k) for k in sizes]
    means = [rng.normal(size=(k, n_outputs)) for k in sizes]
    mixing = rng.normal(size=(n_outputs, n_outputs))
    covariance = noise**2 * (np.eye(n_outputs) + mixing @ mixing.T / n_outputs) / 2
    variances = [noise**2 * rng.exponential(size=k) for k in sizes] if state_variances else None

    output = rng.multivariate_normal(np.zeros(n_outputs), covariance, n_steps)
    for m, size in enumerate(sizes):
        cumulative, row = transitions[m].cumsum(axis=1), start[m].cumsum()
        path = []
        for draw in rng.random(n_steps):
            path.append(min(row.searchsorted(draw), size - 1))
            row = cumulative[path[-1]]
        output += means[m][path]
        if state_variances:
            output[:, 0] += rng.normal(0, np.sqrt(variances[m][path]))
    output[rng.random(output.shape) < missing] = np.nan
    return make_chains(start, transitions, means, covariance, output, variances)


class ProductChain(NamedTuple):
    """One chain over the S joint states, in row-major order."""

    states: np.ndarray  # (S, M)
    start: np.ndarray  # (S,)
    transitions: np.ndarray  # (S, S)
    means: np.ndarray  # (S, D)
    covariances: np.ndarray  # (S, D, D)


def product_chain(parameters):
    states = np.array(list(itertools.product(*(range(len(p)) for p in parameters.start))))
    means = sum(table[column] for table, column in zip(parameters.means, states.T, strict=True))
    extra = np.zeros(len(states))
    for variances, column in zip(parameters.state_variances or (), states.T, strict=False):
        extra += variances[column]
    start, transitions = reduce(np.kron, parameters.start), reduce(np.kron, parameters.transitions)
    covariances = parameters.covariance + extra[:, None, None]
    return ProductChain(states, start, transitions, means, covariances)


def log_emissions(network):
    """Return the (T, S) log densities of the observed cells."""
    chain = product_chain(network.parameters)
    result = np.zeros((len(network.observations), len(chain.start)))
    for t, row in enumerate(network.observations):
        seen = ~np.isnan(row)
        for s in range(len(chain.start) if seen.any() else 0):
            covariance = chain.covariances[s][np.ix_(seen, seen)]
            result[t, s] = multivariate_normal.logpdf(row[seen], chain.means[s, seen], covariance)
    return result


def log_joint(network, paths, log_weights=None):
    """Return log p(path, output) for (n, T, M) paths, plus any (T, M, K) `log_weights`."""
    parameters, paths = network.parameters, np.asarray(paths)
    steps = np.arange(paths.shape[1])
    joint_states = np.ravel_multi_index(tuple(np.moveaxis(paths, 2, 0)), tuple(parameters.sizes))
    result = log_emissions(network)[steps, joint_states].sum(axis=1)
    with np.errstate(divide="ignore"):
        for m, path in enumerate(np.moveaxis(paths, 2, 0)):
            result += np.log(parameters.start[m])[path[:, 0]]
            result += np.log(parameters.transitions[m])[path[:, :-1], path[:, 1:]].sum(axis=1)
            if log_weights is not None:
                result += log_weights[steps, m, path].sum(axis=1)
    return result


class Enumeration:
    """The posterior over all S**T paths, with optional (T, M, K) `log_weights` as evidence.

    Attributes
    ----------
    paths, log_joint, probabilities
        (n, T, M), (n,) and (n,).
    log_partition, marginals, best_path
        A number, (T, M, K) and (T, M).
    """

    def __init__(self, network, log_weights=None):
        self.network = network
        self.sizes = network.parameters.sizes.tolist()
        n_steps = len(network.observations)
        self.shape = self.sizes * n_steps
        self.paths = np.array(list(itertools.product(*map(range, self.shape))))
        self.paths = self.paths.reshape(-1, n_steps, len(self.sizes))
        self.log_joint = log_joint(network, self.paths, log_weights)
        self.log_partition = logsumexp(self.log_joint)
        with np.errstate(invalid="ignore"):
            self.probabilities = np.exp(self.log_joint - self.log_partition)
        self.marginals = np.tensordot(self.probabilities, np.eye(max(self.sizes))[self.paths], 1)
        self.best_path = self.paths[self.log_joint.argmax()]

    def joint(self, positions):
        """Return the joint of the variables at `positions`, each ``step * M + chain``."""
        table = np.zeros([self.shape[position] for position in positions])
        columns = self.paths.reshape(len(self.paths), -1)[:, list(positions)]
        np.add.at(table, tuple(columns.T), self.probabilities)
        return table

    def statistics(self):
        """Return the fields of `ChainStatistics`, as a dictionary."""
        network, parameters, weight = self.network, self.network.parameters, self.probabilities
        parts = [np.eye(size)[self.paths[:, :, m]] for m, size in enumerate(self.sizes)]
        x = np.concatenate(parts, axis=2)
        per_step = np.einsum("p,pti,ptj->tij", weight, x, x)
        pattern = network.output.pattern
        result = {
            "marginals": np.einsum("p,pti->ti", weight, x),
            "transitions": [np.einsum("p,pti,ptj->ij", weight, z[:, :-1], z[:, 1:]) for z in parts],
            "products": np.array([per_step[pattern == p].sum(axis=0) for p in np.unique(pattern)]),
        }
        if parameters.state_variances is not None:
            noise, y = parameters.covariance[0, 0], network.observations[:, 0]
            r = (y - x @ np.concatenate(parameters.means)[:, 0]) / np.sqrt(noise)
            v = 1 + x @ np.concatenate(parameters.state_variances) / noise
            result["residuals"] = np.einsum("p,pti,pt->ti", weight, x, np.nan_to_num(r / v))
            result["excess"] = np.einsum(
                "p,pti,pt->i", weight, x, np.nan_to_num(r**2 / v**2 - 1 / v)
            )
        return result
