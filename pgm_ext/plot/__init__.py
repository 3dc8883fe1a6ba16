"""Pictures of posteriors, trees and traces. Each draws on `ax`, or on a new figure."""

from pgm_ext.plot.ellipses import plot_ellipses

__all__ = ["plot_ellipses"]
