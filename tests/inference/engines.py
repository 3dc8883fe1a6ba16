"""The engines that run on plain pgmpy models, grouped by what theory promises of them."""

from pgm_ext.inference import AutoInference, ExactInference, LoopyBeliefPropagation, MeanField

EXACT = [ExactInference, AutoInference]
EXACT_ON_TREES = [*EXACT, LoopyBeliefPropagation]
MONOTONE = [MeanField]
SWEEPING = [MeanField, LoopyBeliefPropagation]
WITH_LOG_PARTITION = [*EXACT, *SWEEPING]
ALL = [*WITH_LOG_PARTITION]
