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
