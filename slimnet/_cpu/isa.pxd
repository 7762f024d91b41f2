from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int32_t, uint64_t


cdef extern from "simd/simd.h" nogil:
    ctypedef struct sn_epilogue:
        const char* bias
        const char* addend
        const char* gate
        double low, high
        int clips

    enum: SN_RANGES

    ctypedef struct sn_ahead:
        const char* next[SN_RANGES]
        const char* end[SN_RANGES]
        ptrdiff_t n_ranges, row_bytes
        int writes

    ctypedef struct sn_tile:
        const char* a
        const char* b
        char* c
        const ptrdiff_t* a_rows
        const ptrdiff_t* a_columns
        const ptrdiff_t* c_rows
        ptrdiff_t b_stride, n_rows, depth, width
        sn_epilogue epilogue
        sn_ahead* ahead

    ctypedef struct sn_depthwise:
        const char* source
        const char* zeros
        char* filter
        char* result
        ptrdiff_t n_images, rows, columns, out_rows, out_columns, channels, width
        ptrdiff_t first_row, end_row, top, left, stride, taps
        int transposed
        sn_epilogue epilogue
        sn_ahead* ahead

    ctypedef struct sn_winograd:
        char* image
        char* planes
        ptrdiff_t kind, dilation, first, n_tiles, tiles_down, tiles_across
        ptrdiff_t rows, columns, pixel_stride, width
        sn_epilogue epilogue

    ctypedef struct sn_stack:
        char* source
        char* result
        char* filter
        ptrdiff_t filter_stride, kind, n_tiles, channels, n_vectors
        int adds
        sn_ahead* ahead

    ctypedef struct sn_map:
        char* out
        const char* a
        const char* b
        ptrdiff_t n_rows, width, out_stride, a_stride, b_stride
        int a_repeats, b_repeats
        double alpha

    ctypedef struct sn_sums:
        const char* x
        const char* z
        const char* centre
        double* first
        double* second
        ptrdiff_t n_rows, width, stride

    ctypedef struct sn_affine:
        char* out
        const char* x
        const char* addend
        const char* centre
        const char* factor
        const char* shift
        const char* weight
        ptrdiff_t n_rows, width
        double low, high

    ctypedef struct sn_pooling:
        const char* image
        const char* pooled
        const char* grad
        char* out
        ptrdiff_t n_rows, columns, channels, steps, taps, stride, pad
        int is_max

    ctypedef struct sn_softmax:
        const char* logits
        const char* labels
        char* out
        char* loss
        ptrdiff_t n_rows, width
        int kind

    ctypedef struct sn_update:
        char* values[4]
        const char* grad
        ptrdiff_t size
        double scale, rate
        double constants[3]
        int rule

    ctypedef struct sn_lstm:
        char* gates
        char* c
        char* output
        char* by_gates
        char* by_vectors
        const char* earlier_c
        const char* peepholes[3]
        const int32_t* lengths
        ptrdiff_t time, n_rows, units
        double forget_bias, cell_clip

    ctypedef struct sn_gru:
        char* gates
        char* candidate
        char* recalled
        char* earlier
        char* sums
        char* y
        char* h
        char* by_gates
        char* by_recalled
        const int32_t* lengths
        ptrdiff_t time, n_rows, units
        int resets_last

    ctypedef struct sn_layer_norm:
        char* out
        char* recent
        const char* x
        const char* scale
        const char* offset
        const char* grad
        double* totals
        ptrdiff_t n_rows, width
        double epsilon
        int centres

    ctypedef struct sn_attention:
        char* scores
        char* grad
        const char* mask
        ptrdiff_t n_keys, n_queries, stride, mask_stride, first_query
        double scale, fill
        int mask_repeats, is_causal, empty_is_zero

    const char* SN_MAP_NAMES
    enum:
        SN_ROW_VECTORS, SN_TILES, SN_PLANE_VECTORS, SN_AddV2, SN_KeepMask
        SN_3_BY_3, SN_5_BY_5, SN_1_BY_5, SN_STRIDED_3_BY_3
        SN_SOFTMAX, SN_LOG_SOFTMAX, SN_DENSE_LOSS, SN_INT32_LOSS, SN_INT64_LOSS
        SN_DESCENT, SN_MOMENTUM, SN_NESTEROV, SN_ADAM, SN_ADAGRAD, SN_RMSPROP, SN_CENTERED_RMSPROP

    ctypedef void (*sn_map_function)(const sn_map*) noexcept nogil

    ctypedef struct sn_simd:
        int itemsize, lanes, tile_vectors, depthwise_vectors, tile_rows, depthwise_taps
        void (*product)(const sn_tile*) noexcept nogil
        void (*depthwise_product)(const sn_tile*) noexcept nogil
        void (*depthwise)(const sn_depthwise*) noexcept nogil
        void (*depthwise_gradient)(const sn_depthwise*) noexcept nogil
        void (*pack)(
            char*, ptrdiff_t, const char*, const ptrdiff_t*, ptrdiff_t, ptrdiff_t, ptrdiff_t
        ) noexcept nogil
        int (*pad_rows)(
            char*, ptrdiff_t, ptrdiff_t, const char*, ptrdiff_t, ptrdiff_t, ptrdiff_t
        ) noexcept nogil
        void (*pad_pixels)(
            char*, ptrdiff_t, ptrdiff_t, const char*, ptrdiff_t, ptrdiff_t, ptrdiff_t, ptrdiff_t
        ) noexcept nogil
        void (*winograd_input)(const sn_winograd*) noexcept nogil
        void (*winograd_output)(const sn_winograd*) noexcept nogil
        void (*winograd_gradient)(const sn_winograd*) noexcept nogil
        void (*winograd_product)(const sn_stack*) noexcept nogil
        void (*winograd_sum)(const sn_stack*) noexcept nogil
        void (*winograd_filter)(
            char*, ptrdiff_t, const char*, ptrdiff_t, ptrdiff_t, int
        ) noexcept nogil
        void (*winograd_filter_gradient)(
            char*, ptrdiff_t, const char*, ptrdiff_t, ptrdiff_t, int
        ) noexcept nogil
        sn_map_function* map
        void (*sums)(const sn_sums*) noexcept nogil
        void (*affine)(const sn_affine*) noexcept nogil
        double (*sum_of_squares)(const char*, ptrdiff_t) noexcept nogil
        int (*all_finite)(const char*, ptrdiff_t) noexcept nogil
        void (*pool)(const sn_pooling*) noexcept nogil
        void (*pool_gradient)(const sn_pooling*) noexcept nogil
        void (*softmax)(const sn_softmax*) noexcept nogil
        void (*update)(const sn_update*) noexcept nogil
        void (*lstm_gates)(const sn_lstm*) noexcept nogil
        void (*lstm_gates_gradient)(const sn_lstm*) noexcept nogil
        void (*gru_gates)(const sn_gru*) noexcept nogil
        void (*gru_state)(const sn_gru*) noexcept nogil
        void (*gru_state_gradient)(const sn_gru*) noexcept nogil
        void (*gru_reset_gradient)(const sn_gru*) noexcept nogil
        void (*layer_norm)(const sn_layer_norm*) noexcept nogil
        void (*layer_norm_gradient)(const sn_layer_norm*) noexcept nogil
        void (*attention_weights)(const sn_attention*) noexcept nogil
        void (*attention_gradient)(const sn_attention*) noexcept nogil
        void (*uniform)(char*, ptrdiff_t, ptrdiff_t, uint64_t, uint64_t) noexcept nogil


cdef class Table:
    cdef const sn_simd* simd
    cdef readonly str name
    cdef readonly int lanes, tile_vectors, depthwise_vectors, tile_rows, depthwise_taps
    cdef readonly double vector_cost

    cdef const sn_simd* functions(self, int itemsize) except NULL


cdef inline double read_real(const char* data, Py_ssize_t index, int itemsize) noexcept nogil:
    return (<const float*>data)[index] if itemsize == 4 else (<const double*>data)[index]


cdef inline void write_real(char* data, Py_ssize_t index, int itemsize, double x) noexcept nogil:
    if itemsize == 4:
        (<float*>data)[index] = <float>x
    else:
        (<double*>data)[index] = x
