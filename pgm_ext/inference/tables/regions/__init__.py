"""Region graphs, their free energies, and the solvers that minimise those."""

from pgm_ext.inference.tables.regions import solvers  # noqa: F401
