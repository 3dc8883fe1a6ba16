"""Clustering, as scikit-learn estimators, and tracking."""

from pgm_ext.cluster.lbg import LBG
from pgm_ext.cluster.mean_shift import GaussianMeanShift
from pgm_ext.cluster.mixture import GaussianMixture
from pgm_ext.cluster.tracking import Box, MeanShiftTracker
from pgm_ext.cluster.tree import TreeClustering

__all__ = [
    "LBG",
    "Box",
    "GaussianMeanShift",
    "GaussianMixture",
    "MeanShiftTracker",
    "TreeClustering",
]
