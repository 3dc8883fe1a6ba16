"""Scores of networks from their definitions, and the best network by enumeration."""

import functools
import itertools
import math
from collections import Counter

import numpy as np


def family_score(rows, sizes, child, parents, score, weights=None, sample_size=1.0):
    weights = np.ones(len(rows)) if weights is None else weights
    cells, settings = Counter(), Counter()
    for row, weight in zip(rows.tolist(), weights, strict=True):
        setting = tuple(row[parent] for parent in parents)
        cells[setting, row[child]] += weight
        settings[setting] += weight
    r, q = sizes[child], math.prod(sizes[parent] for parent in parents)
    if score == "bic":
        fit = sum(n * math.log(n / settings[setting]) for (setting, _), n in cells.items() if n)
        return fit - q * (r - 1) * math.log(sum(weights)) / 2
    a = 1 if score == "k2" else sample_size / (q * r)
    above = sum(math.lgamma(a + n) - math.lgamma(a) for n in cells.values())
    return above - sum(math.lgamma(r * a + n) - math.lgamma(r * a) for n in settings.values())


def network_score(rows, sizes, dag, score, weights=None):
    return sum(family_score(rows, sizes, v, own, score, weights) for v, own in enumerate(dag))


def parent_sets(child, before, max_parents=None, required=(), forbidden=()):
    for size in range((len(before) if max_parents is None else max_parents) + 1):
        for parents in itertools.combinations(sorted(before), size):
            has_required = all(u in parents for u, v in required if v == child)
            if has_required and not any((u, child) in forbidden for u in parents):
                yield parents


def best_score(rows, sizes, score, weights=None, **constraints):
    local = functools.cache(lambda v, own: family_score(rows, sizes, v, own, score, weights))

    def best(v, before):
        return max((local(v, s) for s in parent_sets(v, before, **constraints)), default=-math.inf)

    orders = itertools.permutations(range(len(sizes)))
    return max(sum(best(v, order[:i]) for i, v in enumerate(order)) for order in orders)


def edge_posterior(rows, sizes, **constraints):
    """Return each edge's probability under BDeu, over all allowed pairs of order and network."""
    n = len(sizes)
    local = functools.cache(lambda v, own: family_score(rows, sizes, v, own, "bdeu"))
    base, edges, mass = sum(local(v, ()) for v in range(n)), np.zeros((n, n)), 0.0
    for order in itertools.permutations(range(n)):
        choices = [parent_sets(v, order[: order.index(v)], **constraints) for v in range(n)]
        for dag in itertools.product(*choices):
            weight = math.exp(sum(itertools.starmap(local, enumerate(dag))) - base)
            mass += weight
            for v, parents in enumerate(dag):
                edges[parents, v] += weight
    return edges / mass
