"""Where to cut a numeric column into intervals."""

import numpy as np
from sklearn import config_context
from sklearn.tree import DecisionTreeRegressor

from pgm_ext._utils.types import FloatArray, IntArray

# Chosen by cross-validation on iris, wine, diabetes and scikit-learn's simulated problems.
QUANTILES = (0.25, 0.5, 0.75)
_MOST_LEAVES = 16
_MOST_RUNS = 4096  # of neighbouring values, between which the tree chooses
# A tree draws only to order its columns, and seeding a generator takes as long as growing one.
_UNUSED_RANDOM_STATE = np.random.RandomState(0)


def choose_cuts(places: IntArray, classes: IntArray, weights: FloatArray) -> IntArray:
    """Return the places after which to cut, given each cell's place among the distinct values.

    A decision tree finds where the class changes. The quartiles serve a column that tells of the
    class only together with another, or too gradually for the tree.
    """
    totals = np.bincount(places, weights).cumsum()
    quartiles = totals.searchsorted(totals[-1] * np.array(QUANTILES)).clip(max=len(totals) - 2)
    runs = np.arange(len(totals))
    if len(runs) > _MOST_RUNS:
        runs = np.unique((totals * _MOST_RUNS / totals[-1]).astype(int), return_inverse=True)[1]
    last_runs = supervised_cuts(runs[places], classes, weights)
    return np.union1d(quartiles, runs.searchsorted(last_runs, side="right") - 1).astype(np.intp)


def supervised_cuts(places: IntArray, classes: IntArray, weights: FloatArray) -> IntArray:
    """Return the splits of a regression tree on one column, each of which must raise the BIC.

    The tree predicts the indicator of each class k over √p_k, so a split lowers the squared error
    by Pearson's χ², about twice its gain in log-likelihood. It adds K - 1 probabilities and a
    threshold, so χ² must pass K log n. The tree sees ranks, which its single precision holds.
    """
    n_places, n_classes, n_rows = places.max() + 1, classes.max() + 1, weights.sum()
    counts = np.bincount(places * n_classes + classes, weights, n_places * n_classes)
    counts = counts.reshape(n_places, n_classes)
    counts = counts[:, counts.any(axis=0)]
    totals = counts.sum(axis=1)
    indicators = counts / totals[:, None] / np.sqrt(counts.sum(axis=0) / n_rows)
    # scikit-learn averages the error over the n rows and the K outputs.
    tree = DecisionTreeRegressor(
        max_leaf_nodes=_MOST_LEAVES,
        min_impurity_decrease=np.log(max(n_rows, 2)) / n_rows,
        random_state=_UNUSED_RANDOM_STATE,
    )
    with config_context(skip_parameter_validation=True, assume_finite=True):
        ranks = np.arange(n_places, dtype=np.float32)[:, None]
        tree.fit(ranks, indicators, totals, check_input=False)
    splits: IntArray = tree.tree_.threshold[tree.tree_.feature >= 0].astype(np.intp)
    return splits
