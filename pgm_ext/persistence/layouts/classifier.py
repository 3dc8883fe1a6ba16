"""Bayesian network classifiers."""

from collections.abc import Mapping
from typing import Any

from pgm_ext.models import BayesianNetworkClassifier
from pgm_ext.models.classifier.features import Categories, Intervals
from pgm_ext.models.classifier.parameters import ClassifierParameters
from pgm_ext.models.classifier.structures import as_edges
from pgm_ext.persistence.codec import model, record

_CLASSIFIER = model(
    "bayesian_network_classifier",
    BayesianNetworkClassifier,
    "structure max_parents equivalent_sample_size seed",
)


def _describe(classifier: BayesianNetworkClassifier) -> Mapping[str, Any]:
    """Give edges as a list if they came as another collection, such as a graph's `edges`."""
    fields = dict(_CLASSIFIER.describe(classifier))
    if not isinstance(classifier.structure, str | list | tuple):
        fields["structure"] = as_edges(classifier.structure)
    return fields


PARTS = [
    record("interval_feature", Intervals, "cuts values"),
    record("category_feature", Categories, "values pooled dtype"),
    record(
        "network_classifier_parameters",
        ClassifierParameters,
        "names features labels label_dtype parents tables",
    ),
]

MODELS = [_CLASSIFIER._replace(describe=_describe)]
