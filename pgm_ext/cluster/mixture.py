"""Gaussian mixtures, by EM or by mean field."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import DensityMixin
from sklearn.utils.validation import check_is_fitted

from pgm_ext._utils.checks import (
    as_covariance,
    as_floats,
    as_probabilities,
    check_choice,
    check_count,
    check_entries,
    check_memory,
    check_number,
)
from pgm_ext._utils.convergence import warn_unconverged
from pgm_ext._utils.stored import check_distributions, check_reals
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.cluster._inputs import (
    RandomState,
    by_feature,
    read_points,
    read_seed,
    record_features,
)
from pgm_ext.cluster.base import Clusterer, check_points
from pgm_ext.cluster.covariances import COVARIANCE_TYPES, CovarianceModel, local_variances
from pgm_ext.cluster.gaussians import Choices, in_batches
from pgm_ext.cluster.mixture_priors import shrink
from pgm_ext.cluster.mixture_search import Start, prune
from pgm_ext.cluster.shrinkage import Shrinkage, is_scarce
from pgm_ext.cluster.updates import MaximumLikelihoodTask, MeanFieldTask, Mixture, Prior
from pgm_ext.learning.em import ExpectationMaximization


@dataclass(frozen=True, eq=False)
class MixtureParameters:
    """A fitted mixture. Each component has a covariance matrix, or the diagonal of one."""

    weights: FloatArray
    means: FloatArray
    covariances: FloatArray
    n_free: int

    def __post_init__(self) -> None:
        n_components = check_points(self.means, "means", None)
        check_distributions(self.weights, "weights", (n_components,))
        check_count(self.n_free, "n_free")
        covariances, shape = self.covariances, self.means.shape
        if np.ndim(covariances) == 3:
            check_reals(covariances, "covariances", (*shape, shape[1]))
            as_covariance(covariances, "covariances", shape[1], stack=(n_components,))
        else:
            check_reals(covariances, "covariances", shape)
            check_entries(covariances, covariances > 0, "covariances", "positive")

    def choices(self) -> Choices:
        """Return the components in the form that the E-step reads."""
        return Mixture.of(self.weights, self.means, self.covariances).choices


class GaussianMixture(DensityMixin, Clusterer):
    """A mixture of Gaussians, fitted by EM or by mean field.

    EM maximises the log-likelihood. Mean field (variational Bayes) maximises a lower bound on the
    log evidence (ELBO), and drops the components that the data do not need. An iteration costs
    O(n_samples n_components n_features²), and stores no responsibilities.

    Parameters
    ----------
    n_components
        The number of components; for mean field, the most.
    method
        "em" or "mean_field".
    covariance_type
        "full", "tied", "diag" or "spherical", as in scikit-learn.
    covariance
        A known covariance for every component, which is then not fitted: a variance, one for each
        feature, or a matrix. It takes the place of `covariance_type`, and is reported as tied.
    annealing
        Start from deterministic annealing instead of k-means: slower, and far less prone to poor
        local optima.
    max_iter, tol, n_init, n_jobs
        As in `pgm_ext.learning.ExpectationMaximization`; `tol` is in nats per point.
    variance_floor
        The least variance in any direction, as a fraction of that within a typical cluster.
    shrinkage
        Under EM, give a prior to each component that has few points for its dimensions, or a
        constant feature, and subtract its cost from `trace_`. False maximises the plain likelihood.
    weights_init, means_init, precisions_init
        Parts of the start, in scikit-learn's shapes.
    weight_concentration_prior, mean_precision_prior, degrees_of_freedom_prior, covariance_prior
        Mean field's prior, as in scikit-learn's `BayesianGaussianMixture` with a Dirichlet
        distribution. By default the degrees of freedom are n_features, and the covariance prior
        follows the variances within a typical cluster.
    random_state
        Seeds the starts.

    Attributes
    ----------
    weights_, means_, covariances_
        In scikit-learn's shapes. Mean field gives the expected weights and means, and the inverses
        of the expected precisions; predictions use the mixture that has those parameters.
    n_components_
        The number of components kept.
    labels_, cluster_centers_
        Each training point's likeliest component, and `means_`.
    trace_
        The objective, summed over the points, after each iteration.
    lower_bound_
        Its last value, per point.
    n_iter_, converged_
        The length of `trace_`, and whether `tol` was met.

    References
    ----------
    Bishop, "Pattern Recognition and Machine Learning", 2006, sections 9.2 and 10.2.
    Rose, Gurewitz and Fox, "A deterministic annealing approach to clustering", 1990.
    Fraley and Raftery, "Bayesian regularization for normal mixture estimation", 2007.

    Examples
    --------
    >>> X = 1e9 + np.array([[0.0], [1], [10], [11]])
    >>> model = GaussianMixture(2, random_state=0).fit(X)
    >>> np.sort(model.means_.ravel() - 1e9).tolist(), model.covariances_.round(9).ravel().tolist()
    ([0.5, 10.5], [0.25, 0.25])
    """

    parameters_: MixtureParameters
    labels_: IntArray

    def __init__(
        self,
        n_components: int = 1,
        *,
        method: Literal["em", "mean_field"] = "em",
        covariance_type: str = "full",
        covariance: ArrayLike | None = None,
        annealing: bool = False,
        max_iter: int = 500,
        tol: float = 1e-4,
        n_init: int = 1,
        variance_floor: float = 1e-6,
        shrinkage: bool = True,
        weights_init: ArrayLike | None = None,
        means_init: ArrayLike | None = None,
        precisions_init: ArrayLike | None = None,
        weight_concentration_prior: float = 1e-2,
        mean_precision_prior: float | None = None,
        degrees_of_freedom_prior: float | None = None,
        covariance_prior: ArrayLike | None = None,
        random_state: RandomState = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.method = method
        self.covariance_type = covariance_type
        self.covariance = covariance
        self.annealing = annealing
        self.max_iter = max_iter
        self.tol = tol
        self.n_init = n_init
        self.variance_floor = variance_floor
        self.shrinkage = shrinkage
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.weight_concentration_prior = weight_concentration_prior
        self.mean_precision_prior = mean_precision_prior
        self.degrees_of_freedom_prior = degrees_of_freedom_prior
        self.covariance_prior = covariance_prior
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Fit the mixture to (n_samples, n_features) points."""
        em = ExpectationMaximization(
            max_iter=self.max_iter, tol=self.tol, n_init=self.n_init, n_jobs=self.n_jobs
        )
        data = read_points(self, X, fitting=True)
        self._check_options(len(data))
        variances = local_variances(data, self.n_components)
        task, batches = self._task(data, X, variances), in_batches(data)
        fits = em.run_starts(task, batches, read_seed(self.random_state))
        fit = max(fits, key=lambda fit: fit.trace[-1])
        if self.method == "em" and self.shrinkage:
            fit = shrink(em, task, data, fit, variances)
        elif self.method == "mean_field" and self.tol > 0 and fit.convergence.converged:
            fit = prune(em, task, batches, fit)
        warn_unconverged(fit.convergence, self.tol, type(em).__name__)

        mixture = fit.parameters
        kept = task.in_use(mixture, len(data))
        weights, means = mixture.weights[kept] / mixture.weights[kept].sum(), mixture.means[kept]
        covariances = task.model.compact(mixture.covariances[kept])
        n_free = len(weights) - 1 + means.size + task.model.n_free(covariances)
        fitted = MixtureParameters(weights, means, mixture.covariances[kept], n_free)
        self._learn(
            parameters_=fitted,
            weights_=weights,
            means_=means,
            cluster_centers_=means,
            covariances_=covariances,
            n_components_=len(weights),
            labels_=fitted.choices().favourites(data),
            trace_=fit.trace,
            lower_bound_=fit.trace[-1] / len(data),
            converged_=fit.convergence.converged,
            n_iter_=len(fit.trace),
        )
        record_features(self, X, data.shape[1])
        return self

    def fit_predict(self, X: ArrayLike, y: object = None) -> IntArray:
        """Fit the mixture, and return `labels_`."""
        return self.fit(X).labels_

    def predict(self, X: ArrayLike) -> IntArray:
        """Return each point's likeliest component."""
        data = read_points(self, X)
        return self.parameters_.choices().favourites(data)

    def predict_proba(self, X: ArrayLike) -> FloatArray:
        """Return (n_samples, n_components_) responsibilities."""
        data = read_points(self, X)
        return self.parameters_.choices().responsibilities(data)

    def score_samples(self, X: ArrayLike) -> FloatArray:
        """Return each point's log density."""
        data = read_points(self, X)
        return self.parameters_.choices().log_totals(data)

    def score(self, X: ArrayLike, y: object = None) -> float:
        """Return the mean log density."""
        return float(self.score_samples(X).mean())

    def bic(self, X: ArrayLike) -> float:
        """Return the Bayesian information criterion; lower is better."""
        scores = self.score_samples(X)
        return float(self.parameters_.n_free * np.log(len(scores)) - 2 * scores.sum())

    def aic(self, X: ArrayLike) -> float:
        """Return Akaike's information criterion; lower is better."""
        return float(-2 * self.score_samples(X).sum() + 2 * self.parameters_.n_free)

    def sample(self, n_samples: int = 1) -> tuple[FloatArray, IntArray]:
        """Draw points from `random_state`, and return them with their components.

        An integer seed gives the same points each time; a generator, or None, gives fresh ones.
        """
        check_is_fitted(self, "parameters_")
        fitted, rng = self.parameters_, read_seed(self.random_state)
        shape = check_count(n_samples, "n_samples"), fitted.means.shape[1]
        check_memory(24 * shape[0] * shape[1], "The sample")
        labels = rng.choice(len(fitted.weights), n_samples, p=fitted.weights)
        noise = rng.normal(size=shape)
        for component, spread in enumerate(fitted.covariances):
            rows = labels == component
            if spread.ndim == 2:
                noise[rows] = noise[rows] @ np.linalg.cholesky(spread).T
            else:
                noise[rows] *= np.sqrt(spread)
        return fitted.means[labels] + noise, labels

    def _check_options(self, n_samples: int) -> None:
        check_choice(self.method, "method", ("em", "mean_field"))
        check_choice(self.covariance_type, "covariance_type", COVARIANCE_TYPES)
        check_choice(self.annealing, "annealing", (False, True))
        check_choice(self.shrinkage, "shrinkage", (False, True))
        if self.method == "mean_field" and not self.shrinkage:
            raise ValueError('Mean field always has a prior; shrinkage=False needs method="em".')
        if check_count(self.n_components, "n_components") > n_samples:
            raise ValueError(f"n_components={self.n_components} is more than {n_samples=}.")

    def _task(self, data: FloatArray, X: ArrayLike, variances: FloatArray) -> MaximumLikelihoodTask:
        n_components, (n_samples, n_features) = self.n_components, data.shape
        floor = check_number(self.variance_floor, "variance_floor", above=0) * variances
        model = CovarianceModel(self.covariance_type, np.maximum(floor, 1e-300))
        if self.covariance is not None:
            given = by_feature(self.covariance, X, "covariance", square=True)
            known = as_covariance(given, "covariance", n_features)
            model = replace(model, name="tied", known=known)
        if model.full or self.annealing:
            n_bytes = 8 * n_components * n_features**2 * (8 + len(in_batches(data)))
            check_memory(n_bytes, "The covariance matrices", advice='Try covariance_type="diag".')
        start = self._start(model, X, variances)
        if self.method == "mean_field":
            return MeanFieldTask(model, start, self._prior(data, X, model, variances))
        even = np.full(n_components, n_samples / n_components)
        if not (self.shrinkage and is_scarce(even, model).any()):
            return MaximumLikelihoodTask(model, start)
        # Until `shrink` has clusters to choose priors from, this one keeps the starts comparable.
        count = n_features if model.name == "full" else 1.0
        return MaximumLikelihoodTask(
            model, start, Shrinkage.uniform(count, n_components, variances)
        )

    def _start(self, model: CovarianceModel, X: ArrayLike, variances: FloatArray) -> Start:
        n_components, n_features = self.n_components, len(model.floor)
        weights = means = covariances = None
        if self.weights_init is not None:
            weights = as_probabilities(self.weights_init, "weights_init", (n_components,))
        if self.means_init is not None:
            if self.annealing:
                raise ValueError("annealing finds its own means; leave out means_init.")
            given = by_feature(self.means_init, X, "means_init")
            means = as_floats(given, "means_init", (n_components, n_features))
        if self.precisions_init is not None:
            if model.known is not None:
                raise ValueError("covariance is known; leave out precisions_init.")
            covariances = model.read_precisions(self.precisions_init, n_components)
        return Start(n_components, self.annealing, variances, weights, means, covariances)

    def _prior(
        self, data: FloatArray, X: ArrayLike, model: CovarianceModel, variances: FloatArray
    ) -> Prior:
        n_features = data.shape[1]
        freedom, strength = self.degrees_of_freedom_prior, self.mean_precision_prior
        freedom = check_number(
            n_features if freedom is None else freedom,
            "degrees_of_freedom_prior",
            above=n_features - 1 if model.full else 0,
        )
        # Wide enough to discourage slivers of a cluster, yet it fades as the clusters fill.
        overall = (data - data[0]).var(axis=0)
        wide = 2 * np.sqrt(len(data) / self.n_components - 1) * variances
        scatter = np.diag(np.maximum(freedom * variances, np.minimum(wide, overall)))
        if self.covariance_prior is not None:
            given = by_feature(self.covariance_prior, X, "covariance_prior", square=True)
            scatter = as_covariance(given, "covariance_prior", n_features)
        if strength is None:  # lets a mean lie anywhere in the data without widening its cluster
            widths = variances if model.known is None else model.known.diagonal()
            strength = 0.1 / max(1, (overall / widths).max())
        return Prior(
            check_number(self.weight_concentration_prior, "weight_concentration_prior", above=0),
            data[0] + (data - data[0]).mean(axis=0),
            check_number(strength, "mean_precision_prior", above=0),
            freedom,
            model.restrict(scatter),
        )
