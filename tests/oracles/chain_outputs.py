"""Factorial HMMs with any output, by enumeration of every path and SciPy's distributions."""

import itertools

import numpy as np
from scipy import stats
from scipy.special import logsumexp, softmax


def joint_predictors(parameters):
    """Return the (S, M) joint states, and the (S, C) sums of their means."""
    states = np.array(list(itertools.product(*(range(len(p)) for p in parameters.start))))
    return states, sum(w[column] for w, column in zip(parameters.means, states.T, strict=True))


def output_means(parameters, predictor):
    """Return the mean of the output, which for categories is their probabilities."""
    if parameters.output != "categorical":
        return predictor
    runs = np.split(predictor, np.cumsum(parameters.n_categories)[:-1])
    return np.concatenate([softmax(run) for run in runs])


def log_emission(parameters, row, predictor):
    seen, means = ~np.isnan(row), output_means(parameters, predictor)
    if not seen.any():
        return 0.0
    if parameters.output == "poisson":
        return stats.poisson.logpmf(row[seen], means[seen]).sum()
    if parameters.output == "categorical":
        firsts = np.cumsum([0, *parameters.n_categories[:-1]])
        return np.log(means[firsts[seen] + row[seen].astype(int)]).sum()
    covariance = parameters.covariance[np.ix_(seen, seen)]
    return stats.multivariate_normal.logpdf(row[seen], means[seen], covariance)


class Paths:
    """The posterior over all paths, given (T, D) `y` and `known` states by (chain, step).

    Attributes
    ----------
    log_partition, marginals, best_path
        A number, (T, N) over the stacked states, and (T, M).
    means
        (T, C): the posterior mean of the output's expectation.
    """

    def __init__(self, parameters, y, known=None):
        self.parameters, self.y = parameters, y
        states, self.predictors = joint_predictors(parameters)
        emissions = np.array(
            [[log_emission(parameters, row, eta) for eta in self.predictors] for row in y]
        )
        joint = np.array(list(itertools.product(range(len(states)), repeat=len(y))))
        logs = emissions[np.arange(len(y)), joint].sum(axis=1)
        with np.errstate(divide="ignore"):
            for m, path in enumerate(np.moveaxis(states[joint], 2, 0)):
                logs += np.log(parameters.start[m][path[:, 0]])
                logs += np.log(parameters.transitions[m][path[:, :-1], path[:, 1:]]).sum(axis=1)
        for (m, t), state in (known or {}).items():
            logs[states[joint[:, t], m] != state] = -np.inf
        self.log_partition, self.best_path = logsumexp(logs), states[joint[logs.argmax()]]
        self.joints = np.array([np.bincount(column, softmax(logs)) for column in joint.T])
        pairs = zip(parameters.start, states.T, strict=True)
        self.one_hot = np.hstack([np.eye(len(start))[column] for start, column in pairs])
        self.marginals = self.joints @ self.one_hot
        self.table = np.array([output_means(parameters, eta) for eta in self.predictors])
        self.means = self.joints @ self.table

    def responses(self):
        """Return Σ E[x y / rate] for counts, and Σ E[x p] over observed cells for categories."""
        if self.parameters.output == "poisson":
            counts = self.joints.T @ np.nan_to_num(self.y)
            return self.one_hot.T @ (counts / np.where(self.table > 0, self.table, np.inf))
        seen = np.repeat(~np.isnan(self.y), self.parameters.n_categories, axis=1)
        return self.one_hot.T @ (self.joints.T @ seen * self.table)
