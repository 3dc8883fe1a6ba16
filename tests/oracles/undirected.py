"""Likelihoods of small undirected models, by listing every joint state."""

import itertools

import numpy as np
from scipy.special import logsumexp


def all_states(sizes):
    return np.array(list(itertools.product(*map(range, sizes))))


def table_joint(sizes, scopes, log_tables):
    """Return every state, and its unnormalised log probability."""
    states = all_states(sizes)
    terms = (t[tuple(states[:, list(s)].T)] for s, t in zip(scopes, log_tables, strict=True))
    return states, sum(terms)


def network_joint(model):
    nodes = list(model)
    scopes = [[nodes.index(v) for v in factor.variables] for factor in model.factors]
    with np.errstate(divide="ignore"):
        logs = [np.log(factor.values) for factor in model.factors]
    return table_joint([len(model.states[v]) for v in nodes], scopes, logs)


def machine_joint(weights, visible_bias, hidden_bias):
    states = all_states([2] * sum(weights.shape))
    v, h = np.split(states, [len(weights)], axis=1)
    return states, ((v @ weights) * h).sum(axis=1) + v @ visible_bias + h @ hidden_bias


def matches(states, row):
    """Flag the states that agree with a row, in which a negative cell is missing."""
    return ((states[:, : len(row)] == row) | (row < 0)).all(axis=1)


def log_likelihood(joint, rows):
    states, logs = joint
    return sum(logsumexp(logs[matches(states, row)]) - logsumexp(logs) for row in rows)


def log_pseudo_likelihood(joint, rows):
    total = 0
    for row in rows:
        for cell in np.flatnonzero(row >= 0):
            rest = np.where(np.arange(len(row)) == cell, -1, row)
            total += log_likelihood(joint, [row]) - log_likelihood(joint, [rest])
    return total


def finite_differences(function, point, step=1e-5):
    moves = step * np.eye(len(point))
    return np.array([function(point + d) - function(point - d) for d in moves]) / (2 * step)
