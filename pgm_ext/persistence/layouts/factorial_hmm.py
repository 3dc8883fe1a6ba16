"""Factorial HMMs."""

from functools import partial

from pgm_ext._utils.timeline import Step
from pgm_ext.models import FactorialHMM
from pgm_ext.models.factorial_hmm.parameters import FactorialParameters
from pgm_ext.models.factorial_hmm.sources.classifier import Forest, WindowClassifier
from pgm_ext.persistence.codec import Layout, attributes, model, record

PARTS = [
    record("time_step", Step, "seconds weekdays"),
    record("exemplar_forest", Forest, "roots features thresholds children"),
    record(
        "window_classifier",
        WindowClassifier,
        "forest readings states origin unit noise bounded level_score",
    ),
    Layout(
        "factorial_parameters",
        FactorialParameters,
        attributes(
            "names start transitions means covariance state_variances columns non_negative step "
            "open_levels classifier output n_categories"
        ),
        # Format 1 ends at `non_negative`, and the rest keep their defaults.
        lambda **fields: FactorialParameters(**fields).checked(),
    ),
]

# Format 1 lacks these options, and its models have their defaults.
_LATER = {"output": "gaussian", "covariance_type": "full", "n_categories": None, "init": "search"}
_MODEL = model(
    "factorial_hmm", FactorialHMM, f"n_states names state_variances seed {' '.join(_LATER)}"
)

MODELS = [Layout(_MODEL.tag, FactorialHMM, _MODEL.describe, partial(_MODEL.build, **_LATER))]
