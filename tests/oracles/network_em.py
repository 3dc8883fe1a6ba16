"""EM for a Bayesian network, by listing every completion of every row."""

import itertools
import math

import numpy as np


def completions(row, sizes):
    choices = [range(size) if cell < 0 else [cell] for cell, size in zip(row, sizes, strict=True)]
    return list(itertools.product(*choices))


def entry(state, child, parents):
    return tuple(state[v] for v in (child, *parents[child]))


def probability(state, parents, tables):
    return math.prod(table[entry(state, v, parents)] for v, table in enumerate(tables))


def objective(rows, weights, parents, tables, sample_size):
    """The log-likelihood, plus the log probability of the prior's imaginary rows."""
    sizes = [len(table) for table in tables]
    total = sum(sample_size / t.size * np.log(t[t > 0]).sum() for t in tables)
    for row, weight in zip(rows, weights, strict=True):
        if weight:
            states = completions(row, sizes)
            total += weight * math.log(sum(probability(s, parents, tables) for s in states))
    return total


def step(rows, weights, parents, tables, sample_size, allowed):
    sizes = [len(table) for table in tables]
    counts = [sample_size / mask.size * mask for mask in allowed]
    for row, weight in zip(rows, weights, strict=True):
        states = completions(row, sizes) if weight else []
        joint = [probability(state, parents, tables) for state in states]
        for state, value in zip(states, joint, strict=True):
            for v, table in enumerate(counts):
                table[entry(state, v, parents)] += weight * value / sum(joint)
    counts = [np.where(c.sum(axis=0) > 0, c, mask) for c, mask in zip(counts, allowed, strict=True)]
    return [table / table.sum(axis=0) for table in counts]
