"""Pictures of posteriors, trees and traces. Each draws on `ax`, or on a new figure."""

from pgm_ext.plot.edges import plot_edge_graph, plot_edge_matrix
from pgm_ext.plot.edit_mapping import plot_edit_mapping
from pgm_ext.plot.ellipses import plot_ellipses
from pgm_ext.plot.forests import plot_forest, plot_positions, plot_segments
from pgm_ext.plot.labelling import plot_labelling
from pgm_ext.plot.marginals import plot_marginals
from pgm_ext.plot.paths import plot_paths
from pgm_ext.plot.surface import plot_surface
from pgm_ext.plot.timelines import plot_timeline
from pgm_ext.plot.traces import plot_traces
from pgm_ext.plot.tracks import plot_track

__all__ = [
    "plot_edge_graph",
    "plot_edge_matrix",
    "plot_edit_mapping",
    "plot_ellipses",
    "plot_forest",
    "plot_labelling",
    "plot_marginals",
    "plot_paths",
    "plot_positions",
    "plot_segments",
    "plot_surface",
    "plot_timeline",
    "plot_traces",
    "plot_track",
]
