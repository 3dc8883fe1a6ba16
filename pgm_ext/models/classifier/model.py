"""The Bayesian network classifier."""

from collections.abc import Iterable
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from pgmpy.models import DiscreteBayesianNetwork
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags

from pgm_ext._utils.checks import check_count, check_number
from pgm_ext._utils.convergence import warn
from pgm_ext._utils.frames import Schema, TableLike
from pgm_ext._utils.types import FloatArray, Seed
from pgm_ext.inference.engines.auto import AutoInference
from pgm_ext.inference.tables.rows.batches import RowSolver
from pgm_ext.inference.tables.rows.questions import LogWeight, Marginals, Question
from pgm_ext.inference.tables.rows.tree import States
from pgm_ext.learning.em import ExpectationMaximization, check_em
from pgm_ext.learning.network_em import to_bayesian_network, to_factor_tables
from pgm_ext.models.base import Model
from pgm_ext.models.classifier.fitting import Settings, fit_classifier
from pgm_ext.models.classifier.inputs import (
    match_features,
    read_features,
    read_labels,
    read_weights,
)
from pgm_ext.models.classifier.parameters import ClassifierParameters
from pgm_ext.models.classifier.structures import NAMED_STRUCTURES, Edge, as_edges, name_target


class BayesianNetworkClassifier(ClassifierMixin, Model[ClassifierParameters]):
    """A scikit-learn classifier that models the class and the features as one Bayesian network.

    Columns may hold numbers, which are cut into intervals, or text and other categories. Empty
    cells are summed out, in fitting too, and so are categories that training did not show.

    Parameters
    ----------
    structure
        In "naive" Bayes the class is each feature's only parent. "tan" adds a tree over the
        features. "learned" searches all networks for a high K2 score. Or give (parent, child)
        edges, in which the class goes by the name of `y`, or by "class".
    max_parents
        The most parents that a "learned" structure gives a variable; by default 3.
    equivalent_sample_size
        The mass of a BDeu prior on each table. By default each table is instead shrunk towards one
        with fewer parents, as strongly as the data suggest.
    seed
        The source of a "learned" structure's search, and of any further starts of EM.

    Attributes
    ----------
    classes_
        The labels, in the order of `predict_proba`'s columns.
    network_
        The model as a pgmpy network.
    n_features_in_, feature_names_in_
        The number of columns, and their names if they are all strings.
    trace_, n_iter_, converged_
        The log-likelihood plus log prior after each iteration of EM, and whether it levelled off.

    References
    ----------
    Friedman, Geiger and Goldszmidt (1997). Bayesian network classifiers. Machine Learning 29.

    Examples
    --------
    >>> days = pd.DataFrame({"sky": ["sun", "rain", None] * 9, "wind": [2.5, 9.1, 8.4] * 9})
    >>> model = BayesianNetworkClassifier().fit(days, ["walk", "stay", "stay"] * 9)
    >>> model.predict(pd.DataFrame({"sky": ["hail", "sun"], "wind": [11.0, None]})).tolist()
    ['stay', 'walk']
    """

    _fit_options: ClassVar[tuple[str, ...]] = (
        "structure",
        "max_parents",
        "equivalent_sample_size",
        "seed",
    )

    def __init__(
        self,
        structure: Literal["naive", "tan", "learned"] | Iterable[Edge] = "tan",
        *,
        max_parents: int | None = None,
        equivalent_sample_size: float | None = None,
        seed: Seed = 0,
    ) -> None:
        self.structure = structure
        self.max_parents = max_parents
        self.equivalent_sample_size = equivalent_sample_size
        self.seed = seed

    def fit(
        self,
        X: TableLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        estimator: ExpectationMaximization | None = None,
    ) -> Self:
        """Learn the states, the structure and the tables, and return the model.

        Parameters
        ----------
        X
            A frame or an array, which may have empty cells.
        y
            Each row's class.
        sample_weight
            How many times each row counts. Weights that sum to 1 are scaled to a mean of 1.
        estimator
            Sets the stopping rule, starts and workers of EM.
        """
        check_em(estimator)
        settings, frame = self._settings(estimator), read_features(X)
        labels, weights = read_labels(y, X, len(frame)), read_weights(sample_weight, X, len(frame))
        edges = None if isinstance(settings.structure, str) else settings.structure
        names = (*frame.columns, name_target(y, list(frame.columns), edges))
        return self.adopt(fit_classifier(frame, labels, weights, names, settings))

    @property
    def classes_(self) -> NDArray[Any]:
        """The labels, in ascending order."""
        return self._fitted().classes

    @property
    def n_features_in_(self) -> int:
        """The number of columns."""
        return len(self._fitted().features)

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        """The names of the columns, if they are all strings."""
        columns = self._fitted().names[:-1]
        if not all(isinstance(name, str) for name in columns):
            raise AttributeError("feature_names_in_ needs columns that are named by strings.")
        return np.array(columns, object)

    @property
    def network_(self) -> DiscreteBayesianNetwork:
        """The model as a pgmpy network, built afresh on each access."""
        fitted = self._fitted()
        return to_bayesian_network(fitted.schema, fitted.parents, fitted.tables)

    def predict_proba(self, X: TableLike) -> FloatArray:
        """Return P(class | the row's filled cells), with a column for each of `classes_`."""
        return self._answer(Marginals(np.array([self.n_features_in_])), self._encode(X))

    def predict(self, X: TableLike) -> NDArray[Any]:
        """Return each row's most probable class."""
        best = self.predict_proba(X).argmax(axis=1)
        return np.take(self.classes_, best)

    def score(self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy."""
        found = self.predict(X)
        labels, weights = read_labels(y, X, len(found)), read_weights(sample_weight, X, len(found))
        if isinstance(labels[0], str) != isinstance(found[0], str):
            raise ValueError(f"y holds {labels.item(0)!r}, but the classes are {self.classes_}.")
        return float(np.average(labels == found, weights=weights))

    def score_samples(self, X: TableLike, y: ArrayLike | None = None) -> FloatArray:
        """Return the log probability of each row's filled cells, with its class if `y` is given.

        A number counts as its interval.
        """
        codes = self._encode(X)
        if y is not None:
            labels = read_labels(y, X, len(codes))
            classes = pd.Index(self.classes_).get_indexer(pd.Index(labels))
            if classes.min() < 0:
                row = int(classes.argmin())
                raise ValueError(f"y holds the unknown class {labels.item(row)!r} in row {row}.")
            codes = np.vstack([codes.T, classes], dtype=np.int32).T
        return self._answer(LogWeight(np.empty(0, np.intp)), codes)[:, 0]

    def sample(self, n_samples: int = 1, seed: Seed = None) -> tuple[pd.DataFrame, NDArray[Any]]:
        """Return random rows and their classes, as `fit` takes them.

        A number is the median of its interval in training. A `seed` repeats a draw; calls without
        one differ.
        """
        codes = self._engine().sample(n_samples, seed=self.generator(seed)).to_numpy()
        return self._fitted().decode(codes[:, :-1]), self.classes_[codes[:, -1]]

    def _engine(self) -> AutoInference:
        """Return an engine on the network, whose variables and states go by number."""
        fitted = self._fitted()
        states = tuple(tuple(range(size)) for size in fitted.sizes.tolist())
        numbered = Schema(tuple(range(len(states))), states, ("int64",) * len(states))
        return AutoInference(to_factor_tables(numbered, fitted.parents, fitted.tables))

    def _encode(self, X: TableLike) -> States:
        fitted = self._fitted()
        return fitted.encode(match_features(X, fitted.names[:-1], type(self).__name__))

    def _answer(self, question: Question, codes: States) -> FloatArray:
        answers = RowSolver(self._engine(), question, np.arange(codes.shape[1])).answer(codes, 0)
        for category, message in {kind: text for text, kind in answers.raised}.items():
            warn(f"In some rows of X: {message}", category)
        return answers.values

    def _settings(self, estimator: ExpectationMaximization | None) -> Settings:
        """Check the options, which scikit-learn forbids a constructor to do."""
        given, mass = self.structure, self.equivalent_sample_size
        structure = (
            given if isinstance(given, str) and given in NAMED_STRUCTURES else as_edges(given)
        )
        if self.max_parents is not None:
            check_count(self.max_parents, "max_parents")
            if structure != "learned":
                raise ValueError('max_parents must be None unless structure is "learned".')
        if mass is not None:
            check_number(mass, "equivalent_sample_size", above=0)
        return Settings(
            structure, self.max_parents, mass, estimator, np.random.default_rng(self.seed)
        )

    def _check_parameters(self, parameters: object) -> ClassifierParameters:
        if not isinstance(parameters, ClassifierParameters):
            raise TypeError(
                f"parameters_ must be another classifier's, not a {type(parameters).__name__}."
            )
        parameters.check()
        return parameters

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
