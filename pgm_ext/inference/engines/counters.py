"""Where the counters of cardinality factors come into a query, and where they leave its answer.

A solver of factor tables runs on `CountedTables.chained`, in which the counters are variables like
any other, after the model's own. The engine's domain stops before them, so they have no names, and
whatever it lays out or names leaves them out. Other forms pass through these functions unchanged.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pgm_ext._utils.types import FloatArray
from pgm_ext.inference.results import Posterior
from pgm_ext.inference.solver import form_statistics
from pgm_ext.networks.counted import CountedTables
from pgm_ext.networks.evidence import FREE, Evidence
from pgm_ext.networks.forms import Form


def with_counters(evidence: Evidence, network: Form) -> Evidence:
    """Leave the counters unobserved."""
    if not isinstance(network, CountedTables):
        return evidence
    free = np.full(network.chained.domain.n_counters, FREE)
    return replace(evidence, states=np.concatenate([evidence.states, free]))


def queried(positions: Sequence[int], evidence: Evidence, network: Form) -> Sequence[int]:
    """Return what to maximise over: `positions`, and then the counters that they determine."""
    if not isinstance(network, CountedTables):
        return positions
    return network.with_determined(positions, evidence.states != FREE)


def without_counters(posterior: Posterior, network: Form) -> Posterior:
    """Keep the marginals of the model's own variables."""
    if not isinstance(network, CountedTables):
        return posterior
    beliefs = posterior.flat()[: network.domain.cardinalities.sum()].copy()
    return replace(posterior, domain=network.domain, beliefs=beliefs)


@form_statistics.register
def _(network: CountedTables, marginals: FloatArray) -> FloatArray:
    """Keep the marginals of the plain factors."""
    return marginals[: len(network.tables.log_values)]
