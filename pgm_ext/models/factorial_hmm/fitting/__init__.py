"""EM for a factorial HMM, and the search for its starting points."""
