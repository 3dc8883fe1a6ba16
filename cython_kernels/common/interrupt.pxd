# Ctrl-C, for kernels that run without the GIL.

from cpython.exc cimport PyErr_CheckSignals
from cpython.module cimport PyImport_ImportModule


cdef inline int check_interrupt() except -1 nogil:
    """Raise a pending Ctrl-C, or stop an abandoned worker thread.

    A kernel that can run for long calls this about every 10 ms.
    """
    with gil:
        PyErr_CheckSignals()
        PyImport_ImportModule("pgm_ext._utils.interrupt").check_abandoned()
    return 0


cdef inline int count_work(Py_ssize_t* unchecked, Py_ssize_t work, Py_ssize_t most) except -1 nogil:
    """Add `work` to a tally, and look for Ctrl-C each time that passes `most`."""
    unchecked[0] += work
    if unchecked[0] > most:
        unchecked[0] = 0
        check_interrupt()
    return 0
