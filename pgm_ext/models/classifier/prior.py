"""A hierarchical Dirichlet prior, which shrinks each table towards one with fewer parents.

P(x | class, others) is shrunk towards P(x | class), and that towards P(x), as Friedman, Geiger and
Goldszmidt (1997) shrink towards a margin. Each strength is chosen by empirical Bayes, so a parent
that explains nothing has next to no effect.
"""

from itertools import pairwise

import numpy as np
from scipy.special import gammaln

from pgm_ext._utils.types import FloatArray
from pgm_ext.networks.tables import FactorTables

# In rows. The least was tuned on small samples of alarm, child, hailfinder and water.
_STRENGTHS = 4.0 * 2.0 ** np.arange(12)
_TIE = 1e-6  # nats


def hierarchical_counts(
    network: FactorTables, counts: FloatArray, evidence: FloatArray | None
) -> FloatArray:
    """Return the pseudo-counts of all the tables. The class is the last variable.

    The means come from `counts`, which may be expected ones. The strengths come from `evidence`,
    the counts that were really seen; without any, all are the least.
    """
    target, prior = network.n_factors - 1, np.empty_like(counts)
    for child in range(network.n_factors):
        table, parents = network.table(child, counts), network.scope(child)[1:].tolist()
        every = tuple(range(1, table.ndim))
        others = tuple(axis for axis in every if parents[axis - 1] != target)
        pseudo_counts = np.array(1 / len(table))
        # A level is the axes that it sums over.
        for coarse, fine in pairwise(dict.fromkeys([every, others, ()])):
            mean = table.sum(axis=coarse, keepdims=True) + pseudo_counts
            mean /= mean.sum(axis=0)
            strength = _STRENGTHS[0]
            if evidence is not None:
                seen = network.table(child, evidence).sum(axis=fine, keepdims=True)
                strength = _best_strength(seen, mean)
            pseudo_counts = strength * mean
        network.table(child, prior)[...] = pseudo_counts
    return prior


def _best_strength(counts: FloatArray, mean: FloatArray) -> float:
    """Return the s with the greatest evidence, Π_j Γ(s) / Γ(s + n_j) Π_i Γ(s m + n_ij) / Γ(s m)."""
    seen, totals, strengths = counts > 0, counts.sum(axis=0), _STRENGTHS[:, None]
    prior = strengths * (mean * seen)[seen]
    evidence = (gammaln(prior + counts[seen]) - gammaln(prior)).sum(axis=1)
    evidence -= (gammaln(strengths + totals[totals > 0]) - gammaln(strengths)).sum(axis=1)
    return float(_STRENGTHS[np.argmax(evidence >= evidence.max() - _TIE)])
