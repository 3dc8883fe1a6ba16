"""From a frame and its labels to a classifier's states, structure and tables."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pgm_ext._utils.states import MISSING
from pgm_ext._utils.types import FloatArray, IntArray, Variable
from pgm_ext.learning.em import ExpectationMaximization, Fit
from pgm_ext.learning.network_counts import IncompleteRows, OpenFamilies, Rows, count_observed
from pgm_ext.learning.network_em import NetworkProblem, Tables, bdeu_counts, uniform_network
from pgm_ext.models.classifier.features import fit_feature
from pgm_ext.models.classifier.parameters import ClassifierParameters
from pgm_ext.models.classifier.prior import hierarchical_counts
from pgm_ext.models.classifier.structures import (
    Edge,
    Parents,
    from_edges,
    learned,
    naive,
    tree_augmented,
)
from pgm_ext.networks.domain import Domain
from pgm_ext.networks.tables import FactorTables


class Settings(NamedTuple):
    """The checked options of `BayesianNetworkClassifier` and of its `fit`."""

    structure: str | list[Edge]
    max_parents: int | None
    equivalent_sample_size: float | None
    estimator: ExpectationMaximization | None
    rng: np.random.Generator


def fit_classifier(
    frame: pd.DataFrame,
    labels: NDArray[Any],
    weights: FloatArray,
    names: tuple[Variable, ...],
    settings: Settings,
) -> Fit[ClassifierParameters]:
    """Fit the network whose variables have these `names`: the columns', and then the class's."""
    if not (used := weights > 0).all():
        frame, labels, weights = frame.loc[used], labels[used], weights[used]
    classes, found = pd.factorize(labels, sort=True)
    codes, features = np.empty((len(frame), len(names)), np.int32, order="F"), []
    codes[:, -1] = classes
    for place, (_, column) in enumerate(frame.items()):
        feature, codes[:, place] = fit_feature(column, classes, weights)
        features.append(feature)
    sizes = np.array([*(len(feature.values) for feature in features), len(found)])
    rows = Rows(codes, weights, frame.index)

    parents = _choose_parents(rows, sizes, names, settings)
    fit = _fit_tables(uniform_network(Domain(names, sizes), parents), rows, settings)

    dtype = labels.dtype.kind if labels.dtype.kind in "SUT" else labels.dtype.name
    parameters = ClassifierParameters(
        names, tuple(features), tuple(found.tolist()), dtype, parents, fit.parameters
    )
    return Fit(parameters, fit.trace, fit.kind, fit.convergence)


def _choose_parents(
    rows: Rows, sizes: IntArray, names: tuple[Variable, ...], settings: Settings
) -> Parents:
    structure = settings.structure
    if not isinstance(structure, str):
        return from_edges(structure, names)
    if structure == "naive":
        return naive(len(sizes) - 1)
    if structure == "tan":
        return tree_augmented(rows, sizes)
    return learned(rows, sizes, settings.max_parents, settings.rng)


def _fit_tables(network: FactorTables, rows: Rows, settings: Settings) -> Fit[Tables]:
    estimator = settings.estimator or ExpectationMaximization()

    def run(prior: FloatArray, start: Tables | None = None) -> Fit[Tables]:
        return NetworkProblem(network, rows, prior, start).fit(estimator, settings.rng)

    if settings.equivalent_sample_size is not None:
        return run(bdeu_counts(network, settings.equivalent_sample_size))
    seen = count_observed(network, rows, np.ones(len(network.log_values), bool))
    complete = rows.codes.min(axis=0) > MISSING
    if complete.all():
        return run(hierarchical_counts(network, seen, seen))
    # The rows that show a whole family may be untypical, so a weak prior's fit supplies the means.
    start = run(hierarchical_counts(network, seen, None)).parameters
    families = OpenFamilies(network, complete, estimator.engine)
    log_values = np.log(np.concatenate(start, axis=None))
    expected = IncompleteRows(families, rows).expect(log_values, estimator.engine, None).statistics
    return run(
        hierarchical_counts(network, np.where(families.entries, expected, seen), seen), start
    )
