cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t


cdef enum Kind:
    FLOAT32, FLOAT64, INT32, INT64, UINT8, UINT16


@cython.final
cdef class Source:
    cdef Kind kind
    cdef const float[::1] float32
    cdef const double[::1] float64
    cdef const int32_t[::1] int32
    cdef const int64_t[::1] int64
    cdef const uint8_t[::1] uint8
    cdef const uint16_t[::1] uint16
    # For a call into `simd`.
    cdef const char* address

    cdef inline double real(self, Py_ssize_t i) noexcept nogil:
        return self.float32[i] if self.kind == FLOAT32 else self.float64[i]

    cdef inline int64_t index(self, Py_ssize_t i) noexcept nogil:
        return self.int32[i] if self.kind == INT32 else self.int64[i]


@cython.final
cdef class Target:
    cdef Kind kind
    cdef float[::1] float32
    cdef double[::1] float64
    cdef int32_t[::1] int32
    cdef int64_t[::1] int64
    cdef uint8_t[::1] uint8
    cdef uint16_t[::1] uint16
    cdef char* address

    cdef inline void put(self, Py_ssize_t i, double value) noexcept nogil:
        if self.kind == FLOAT32:
            self.float32[i] = <float>value
        else:
            self.float64[i] = value
