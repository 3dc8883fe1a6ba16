# The passes over a junction tree, for one row after another.

cdef enum:
    WIDTH = 1

include "rows_passes.pxi"
