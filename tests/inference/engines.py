"""The engines that run on plain pgmpy models, grouped by what theory promises of them."""

from pgm_ext.inference import (
    AutoInference,
    ExactInference,
    Gibbs,
    LoopyBeliefPropagation,
    MeanField,
    StructuredMeanField,
)

EXACT = [ExactInference, AutoInference]
EXACT_ON_TREES = [*EXACT, LoopyBeliefPropagation, StructuredMeanField]
MONOTONE = [MeanField, StructuredMeanField]
SWEEPING = [MeanField, StructuredMeanField, LoopyBeliefPropagation]
WITH_LOG_PARTITION = [*EXACT, *SWEEPING]
ALL = [*WITH_LOG_PARTITION, Gibbs]
