# The passes over a junction tree, for blocks of rows that fill four AVX-512 registers.

cdef enum:
    WIDTH = 32

include "rows_passes.pxi"
