"""Clustering, as scikit-learn estimators, and tracking."""
