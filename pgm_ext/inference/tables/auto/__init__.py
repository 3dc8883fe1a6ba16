"""`AutoInference` on factor tables, which builds on the solvers of `tables` and of `regions`.

`policy` lists the methods. `parts` splits a graph that is too large for one junction tree, and
gives each part to a tree, to `conditioning` or to `approximate`. The other modules serve the last.
The most probable state is left to `tables.optimum`.
"""

from pgm_ext.inference.tables.auto import policy  # noqa: F401
