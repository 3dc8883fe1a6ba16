# Pointers into NumPy arrays at a tenth of the cost of a memoryview, which counts on small models.
# The array must outlive the pointer. None gives NULL.

from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer


cdef inline void* data_of(array, Py_ssize_t itemsize) except? NULL:
    cdef Py_buffer buffer
    if array is None:
        return NULL
    PyObject_GetBuffer(array, &buffer, PyBUF_C_CONTIGUOUS)
    cdef void* data = buffer.buf
    cdef bint matches = buffer.itemsize == itemsize
    PyBuffer_Release(&buffer)
    if not matches:
        raise TypeError(f"Expected entries of {itemsize} bytes, not {array.dtype}.")
    return data


cdef inline Py_ssize_t* integers(array) except? NULL:
    return <Py_ssize_t*>data_of(array, sizeof(Py_ssize_t))


cdef inline double* doubles(array) except? NULL:
    return <double*>data_of(array, sizeof(double))


cdef inline void* checked(void* memory) except NULL nogil:
    """Pass on what an allocator returned, or raise MemoryError."""
    if memory == NULL:
        with gil:
            raise MemoryError
    return memory


cdef inline Py_ssize_t to_cache_line(const double* memory) noexcept nogil:
    """The doubles to skip, fewer than 8, to reach a cache line, which no vector then straddles."""
    return (-<size_t>memory & 63) // sizeof(double)
