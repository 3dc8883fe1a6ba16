"""The engines, grouped by what theory promises of them. All but the beams run on every form."""

from dataclasses import dataclass

from pgm_ext.inference import (
    CCCP,
    AutoInference,
    BeamSearch,
    ExactInference,
    GeneralizedBeliefPropagation,
    Gibbs,
    LoopyBeliefPropagation,
    MeanField,
    StructuredMeanField,
    TreeReweightedBeliefPropagation,
)


# By default the region engines solve a small model exactly, so these choose regions with loops.
@dataclass(eq=False, repr=False, kw_only=True)
class OnLoops(GeneralizedBeliefPropagation):
    regions: str = "loops"


@dataclass(eq=False, repr=False, kw_only=True)
class OnSmallClusters(GeneralizedBeliefPropagation):
    max_region_size: int = 8


@dataclass(eq=False, repr=False, kw_only=True)
class BetheCCCP(CCCP):
    regions: str = "bethe"


@dataclass(eq=False, repr=False, kw_only=True)
class NarrowBeam(BeamSearch):
    width: int = 2


BEAMS = [BeamSearch, NarrowBeam]
ON_REGIONS = [OnLoops, OnSmallClusters, BetheCCCP]
PROPAGATING = [LoopyBeliefPropagation, TreeReweightedBeliefPropagation, *ON_REGIONS]

EXACT = [ExactInference, AutoInference, GeneralizedBeliefPropagation]
EXACT_ON_TREES = [*EXACT, *PROPAGATING, StructuredMeanField]
MONOTONE = [MeanField, StructuredMeanField]
SWEEPING = [MeanField, StructuredMeanField, *PROPAGATING]
WITH_LOG_PARTITION = [*EXACT, *SWEEPING]
ALL = [*WITH_LOG_PARTITION, Gibbs]
