"""Which components of a mixture that EM has fitted need a prior, and the fit under those."""

import numpy as np

from pgm_ext._utils.types import FloatArray
from pgm_ext.cluster.covariances import CovarianceModel
from pgm_ext.cluster.gaussians import LOG_2PI, in_batches
from pgm_ext.cluster.pooling import is_wide, pool
from pgm_ext.cluster.shrinkage import (
    PLAIN_COUNT,
    Shrinkage,
    flat_features,
    is_scarce,
    typical_variances,
)
from pgm_ext.cluster.updates import MaximumLikelihoodTask, Mixture
from pgm_ext.learning.em import ExpectationMaximization, Fit


def shrink(
    em: ExpectationMaximization,
    task: MaximumLikelihoodTask,
    points: FloatArray,
    fit: Fit[Mixture],
    variances: FloatArray,
) -> Fit[Mixture]:
    """Give a prior to each component that has few points or a flat feature, and resume EM.

    `variances` are the `local_variances`. A fit that used no prior, and needs none, is kept.
    """
    model, (n_components, n_features) = task.model, fit.parameters.means.shape
    if model.known is not None:
        return fit
    wide, stale = is_wide(len(points), n_components, n_features), task.shrinkage is not None
    overfitted = wide and n_components > 1 and _loses_to_independence(points, fit, model)
    typical = typical_variances(points, n_components, variances)
    priors = Shrinkage.uniform(0.0, n_components, typical)
    widened = np.zeros((n_components, n_features), dtype=bool)
    while True:
        mixture = fit.parameters
        counts, own = len(points) * mixture.weights, mixture.variances
        scarce = (is_scarce(counts, model) | overfitted) & (priors.counts == 0)
        narrow = model.pool(counts)[:, None] * own < PLAIN_COUNT * typical
        flat = narrow & ~widened & ~scarce[:, None]
        if flat.any():
            flat &= flat_features(points, mixture.choices, own, typical, model)
        if not (stale or scarce.any() or flat.any()):
            return fit
        if scarce.any():
            labels = mixture.choices.favourites(points)
            pooled = pool(points, labels, n_components, typical / len(points)) if wide else None
            priors = priors.extended(scarce, points, labels, model, pooled)
        priors, widened, stale = priors.widened(flat, own, typical), widened | flat, False
        task = MaximumLikelihoodTask(model, task.start, priors)
        fit = em.run_from(task, in_batches(points), mixture)


def _loses_to_independence(points: FloatArray, fit: Fit[Mixture], model: CovarianceModel) -> bool:
    """Say whether independent Gaussian features beat the fit, by the corrected AIC."""
    mixture, variances = fit.parameters, np.maximum((points - points[0]).var(axis=0), model.floor)
    independent = -0.5 * len(points) * (np.log(variances) + LOG_2PI + 1).sum()
    n_free = mixture.means.size + model.n_free(model.compact(mixture.covariances))
    correction = len(points) / (len(points) - len(mixture.weights) - 1)
    return bool(fit.trace[-1] - independent < correction * n_free - 2 * len(variances))
