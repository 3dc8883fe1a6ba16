"""Engines on a dynamic network given a sequence."""

from itertools import combinations

import numpy as np

from pgm_ext.inference.budget import DEFAULT_SECONDS, E_STEP_SHARE, WORK_PER_SECOND
from pgm_ext.inference.engines.base import Engine
from pgm_ext.inference.engines.exact import ExactInference
from pgm_ext.inference.engines.variational import StructuredMeanField
from pgm_ext.inference.tables.ordering import eliminates_within
from pgm_ext.inference.tables.structured import TableClusters
from pgm_ext.networks.unrolled import UnrolledNetwork

_EXACT_WORK = E_STEP_SHARE * DEFAULT_SECONDS * WORK_PER_SECOND


@StructuredMeanField.solves(UnrolledNetwork)
class ChainClusters(TableClusters):
    """Structured mean field with the chains as its clusters."""

    def __init__(self, network: UnrolledNetwork, engine: StructuredMeanField) -> None:
        super().__init__(network.to_tables(), engine)
        self.labels = network.chains()


def wide_engine(network: UnrolledNetwork) -> Engine:
    """Choose for a wide interface: a junction tree if what is observed narrows it enough."""
    links = [
        scopes[:, pair]
        for scopes in network.factor_scopes()
        for pair in combinations(range(scopes.shape[1]), 2)
    ]
    pairs = np.concatenate([np.empty((0, 2), np.intp), *links])
    narrow = eliminates_within(network.domain.cardinalities, pairs, _EXACT_WORK)
    return ExactInference(network) if narrow else StructuredMeanField(network)
