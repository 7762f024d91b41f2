from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint32_t


cdef extern from "int8/simd/int8.h" nogil:
    ctypedef struct sn_clamp:
        int zero_point, low, high, is_simple

    enum: SN_ROW_VECTORS, SN_PATCHES, SN_MOST_PATCH_CHANNELS

    ctypedef struct sn_tile8:
        const char* a
        const char* b
        const char* factors
        char* c
        char* workspace
        const ptrdiff_t* a_rows
        const ptrdiff_t* a_columns
        const ptrdiff_t* c_rows
        ptrdiff_t n_rows, depth, width
        sn_clamp clamp
        int is_wide

    ctypedef struct sn_staging:
        const int8_t* source
        char* staged
        ptrdiff_t n_rows, width, before, after
        int itemsize, offset, fill

    ctypedef struct sn_pairwise:
        int8_t* out
        const int8_t* a
        const int8_t* b
        const char* factors
        ptrdiff_t n_rows, width, a_stride, b_stride
        int function, a_repeats, b_repeats, a_zero_point, b_zero_point
        sn_clamp clamp

    ctypedef struct sn_int8:
        int lanes, group, offset, tile_vectors, factor_bytes
        void (*pack_factors)(char*, const int32_t*, const int32_t*, const int32_t*, ptrdiff_t)
        void (*pack_pairs)(int16_t*, ptrdiff_t) noexcept nogil
        void (*stage)(const sn_staging*) noexcept nogil
        void (*product)(const sn_tile8*) noexcept nogil
        void (*row_product)(const sn_tile8*) noexcept nogil
        void (*winograd)(const sn_tile8*) noexcept nogil
        void (*depthwise)(const sn_tile8*) noexcept nogil
        void (*pairwise)(const sn_pairwise*) noexcept nogil
        void (*look_up)(uint8_t*, const uint8_t*, ptrdiff_t, const uint8_t*) noexcept nogil
        int (*quantize)(int8_t*, const float*, ptrdiff_t, float, int) noexcept nogil


cdef class Table:
    cdef const sn_int8* simd
    cdef readonly str name
    cdef readonly int lanes, group, offset, tile_vectors, factor_bytes


cdef struct Rescaling:
    int32_t multiplier
    int shift


cdef inline int64_t halved(int64_t x, int n_times) noexcept nogil:
    """Divide by a power of two. Ties go away from zero."""
    cdef int64_t half = (<int64_t>1 << n_times) >> 1
    return (x + half - ((x < 0) & (half > 0))) >> n_times


cdef inline int64_t times(int64_t a, int64_t b) noexcept nogil:
    return (a * b + (1 << 30)) >> 31


cdef inline int64_t rescaled(int32_t x, Rescaling by) noexcept nogil:
    cdef int32_t shifted = <int32_t>(<uint32_t>x << max(by.shift, 0))
    return halved(times(shifted, by.multiplier), max(-by.shift, 0))


cdef inline int8_t finished(int64_t steps, sn_clamp clamp) noexcept nogil:
    return <int8_t>min(max(steps + clamp.zero_point, clamp.low), clamp.high)


cdef inline sn_clamp as_clamp(clamp):
    zero_point, low, high, is_simple = clamp
    return sn_clamp(zero_point, low, high, is_simple)
