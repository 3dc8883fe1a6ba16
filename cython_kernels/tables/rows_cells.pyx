# From a frame's cells to state indices, at the speed of reading them.
#
# A column holds few distinct bit patterns, be they numbers or pointers to strings. Each is looked
# up in Python once, and then found in a small hash table.

from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from cpython.object cimport PyObject
from libc.stdint cimport int32_t, uint64_t
from libc.string cimport memcpy, memset

cdef enum:
    SLOT_BITS = 10
    N_SLOTS = 1 << SLOT_BITS
    UNUSED = -0x7F7F7F80  # every byte 0x80


def recode(cells, lookup, int32_t[::1] out):
    """Write ``lookup[cell]`` for a vector of objects, or of numbers of 1, 2, 4 or 8 bytes.

    An object that is a float NaN gives -1.
    """
    cdef uint64_t keys[N_SLOTS]
    cdef int32_t codes[N_SLOTS]
    cdef Py_buffer buffer
    cdef Py_ssize_t i, slot, n_used = 0
    cdef uint64_t bits
    cdef bint objects = cells.dtype.kind == "O"
    memset(codes, 0x80, sizeof(codes))
    PyObject_GetBuffer(cells, &buffer, PyBUF_STRIDES)
    cdef const char* first = <const char*>buffer.buf
    cdef Py_ssize_t stride = buffer.strides[0], size = buffer.itemsize
    try:
        for i in range(out.shape[0]):
            bits = read_bits(first + i * stride, size)
            slot = (bits * 0x9E3779B97F4A7C15ULL) >> (64 - SLOT_BITS)
            while codes[slot] != UNUSED and keys[slot] != bits:
                slot = (slot + 1) & (N_SLOTS - 1)
            if codes[slot] != UNUSED:
                out[i] = codes[slot]
                continue
            cell = <object>(<PyObject**>(first + i * stride))[0] if objects else cells.item(i)
            out[i] = -1 if isinstance(cell, float) and cell != cell else lookup[cell]
            keys[slot], codes[slot] = bits, out[i]
            n_used += 1
            if 4 * n_used > N_SLOTS:  # equal objects at many addresses
                memset(codes, 0x80, sizeof(codes))
                n_used = 0
    finally:
        PyBuffer_Release(&buffer)


cdef inline uint64_t read_bits(const char* cell, Py_ssize_t size) noexcept nogil:
    cdef uint64_t bits = 0
    if size == 8:
        memcpy(&bits, cell, 8)
    elif size == 1:
        memcpy(&bits, cell, 1)
    elif size == 2:
        memcpy(&bits, cell, 2)
    else:
        memcpy(&bits, cell, 4)
    return bits
