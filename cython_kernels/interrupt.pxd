from cpython.exc cimport PyErr_CheckSignals


cdef inline int check_interrupt() except -1 nogil:
    """Raise a pending Ctrl-C. A kernel that can run for long calls this about every 10 ms."""
    with gil:
        return PyErr_CheckSignals()
