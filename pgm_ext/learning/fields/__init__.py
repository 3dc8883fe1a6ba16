"""Fitting the tables of any Markov network to the rows of a frame."""
