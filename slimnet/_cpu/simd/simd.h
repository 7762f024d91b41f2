/* The innermost loops, as one table of functions for each instruction set and element type.
 *
 * Sizes, strides and offsets count elements. No function reads or writes past what its arguments
 * describe, except where a comment says that an operand is padded to whole vectors.
 */
#ifndef SLIMNET_SIMD_H
#define SLIMNET_SIMD_H

#include <stddef.h>
#include <stdint.h>

/* What happens to a sum before it is stored. `addend` and `gate` are laid out like the output. */
typedef struct {
    const char *bias, *addend, *gate;
    double low, high;
    int clips;
} sn_epilogue;

/* Memory that the next task will need. A product has the memory's bandwidth to spare, so it
 * prefetches `row_bytes` of these ranges, the last first, with each row that it computes. A bit of
 * `writes` marks a range as an output, whose lines must be taken from the other cores. */
enum { SN_RANGES = 8 };
typedef struct {
    const char *next[SN_RANGES], *end[SN_RANGES];
    ptrdiff_t n_ranges, row_bytes;
    int writes;
} sn_ahead;

/* c[c_rows[m] + n] = sum over k of a[a_rows[m] + a_columns[k]] * b[k * b_stride + n].
 *
 * Two tables of offsets can describe a matrix, its transpose, or the windows of a convolution, so
 * this one product serves them all. A depthwise product reads a[... + n] instead. The rows of `b`,
 * and of a depthwise `a`, are padded to whole vectors. A single row of a full product may be up to
 * SN_ROW_VECTORS wide, since it has no other sums with which to hide their latency. */
enum { SN_ROW_VECTORS = 8 };
typedef struct {
    const char *a, *b;
    char *c;
    const ptrdiff_t *a_rows, *a_columns, *c_rows;
    ptrdiff_t b_stride, n_rows, depth, width;
    sn_epilogue epilogue;
    sn_ahead *ahead;
} sn_tile;

/* A depthwise convolution of `taps` by `taps`, or its transpose, for `width` of the `channels` and for the
 * rows of each image of the `result` from `first_row` to `end_row`. `top` and `left` are the
 * convolution's padding, which is under `taps` on each side, and `zeros` is a row of it.
 *
 * depthwise_gradient reads `result`, and adds to `filter`, whose rows are padded to whole vectors. */
typedef struct {
    const char *source, *zeros;
    char *filter, *result;
    ptrdiff_t n_images, rows, columns, out_rows, out_columns, channels, width;
    ptrdiff_t first_row, end_row, top, left, stride, taps;
    int transposed;
    sn_epilogue epilogue;
    sn_ahead *ahead;
} sn_depthwise;

/* Transformed Winograd tiles lie in planes, one for each vector of channels. A plane has 36
 * positions of SN_TILES vectors each: a constant, so that every address is a fixed offset, and
 * odd, so that the positions fall into different sets of the cache. */
enum { SN_TILES = 33, SN_PLANE_VECTORS = 36 * SN_TILES };

/* The filters that Winograd's transform serves. The last has a stride of 2. */
enum { SN_3_BY_3, SN_5_BY_5, SN_1_BY_5, SN_STRIDED_3_BY_3 };

/* A run of tiles for a `kind` of filter, counted row by row through images of `rows` by `columns`
 * pixels. For SN_1_BY_5, a tile's pixels are `dilation` apart, and so many tiles are interleaved. */
typedef struct {
    char *image, *planes;
    ptrdiff_t kind, dilation, first, n_tiles, tiles_down, tiles_across;
    ptrdiff_t rows, columns, pixel_stride, width;
    sn_epilogue epilogue;
} sn_winograd;

/* The products of one panel. At each position the `filter` is a matrix of `channels` rows of
 * `n_vectors`. winograd_product sets result = source x filter, and `result` may be `source`.
 * winograd_sum sets filter = source^T x result, or `adds` that to it. */
typedef struct {
    char *source, *result, *filter;
    ptrdiff_t filter_stride, kind, n_tiles, channels, n_vectors;
    int adds;
    sn_ahead *ahead;
} sn_stack;

#define SN_MAPS(X)                                                                                \
    X(Identity) X(Neg) X(Abs) X(Sign) X(Square) X(Sqrt) X(Rsqrt) X(Reciprocal) X(Exp) X(Log)      \
    X(Floor) X(Ceil) X(Round) X(Relu) X(Relu6) X(LeakyRelu) X(Elu) X(Sigmoid) X(Tanh) X(Softplus) \
    X(Sin) X(Cos) X(Tan) X(Asin) X(Acos) X(Atan) X(Sinh) X(Cosh) X(Asinh) X(Acosh) X(Atanh)       \
    X(Log1p) X(Expm1) X(Erf) X(Erfc) X(Gelu) X(CubicGelu) X(Swish) X(HardSwish)                   \
    X(AddV2) X(Sub) X(Mul) X(RealDiv) X(DivNoNan) X(Maximum) X(Minimum) X(SquaredDifference)      \
    X(Pow) X(ReluGrad) X(Relu6Grad) X(LeakyReluGrad) X(EluGrad) X(SigmoidGrad) X(TanhGrad)        \
    X(KeepMask) X(Atan2) X(GeluGrad) X(CubicGeluGrad) X(SwishGrad) X(HardSwishGrad)
#define SN_MAP_NUMBER(name) SN_##name,
#define SN_MAP_NAME(name) #name " "
enum { SN_MAPS(SN_MAP_NUMBER) SN_N_MAPS };
#define SN_MAP_NAMES (SN_MAPS(SN_MAP_NAME))

/* out = f(a, b) over a matrix. An operand that `repeats` has one value for each row. */
typedef struct {
    char *out;
    const char *a, *b;
    ptrdiff_t n_rows, width, out_stride, a_stride, b_stride;
    int a_repeats, b_repeats;
    double alpha;
} sn_map;
typedef void (*sn_map_function)(const sn_map *);

/* Adds to `first` and `second`, which like `centre` are padded to whole vectors:
 *   no centre:  sum(x)
 *   a centre:   sum(x - centre), sum((x - centre)^2)
 *   and `z`:    sum(x), sum(x * (z - centre)) */
typedef struct {
    const char *x, *z, *centre;
    double *first, *second;
    ptrdiff_t n_rows, width, stride;
} sn_sums;

/* out = clip((x - centre) * factor + shift + addend * weight), with a value of each of the four
 * parameters for each column, padded to whole vectors. Without `weight` it is 1. */
typedef struct {
    char *out;
    const char *x, *addend, *centre, *factor, *shift, *weight;
    ptrdiff_t n_rows, width;
    double low, high;
} sn_affine;

/* One row of a pool's output, whose windows cover `n_rows` rows from `image` on. */
typedef struct {
    const char *image, *pooled, *grad;
    char *out;
    ptrdiff_t n_rows, columns, channels, steps, taps, stride, pad;
    int is_max;
} sn_pooling;

enum { SN_SOFTMAX, SN_LOG_SOFTMAX, SN_DENSE_LOSS, SN_INT32_LOSS, SN_INT64_LOSS };

/* For the losses, `out` gets the derivative of each row's `loss`. Indices are in range. */
typedef struct {
    const char *logits, *labels;
    char *out, *loss;
    ptrdiff_t n_rows, width;
    int kind;
} sn_softmax;

enum {
    SN_DESCENT, SN_MOMENTUM, SN_NESTEROV, SN_ADAM, SN_ADAGRAD, SN_RMSPROP, SN_CENTERED_RMSPROP
};

/* `values` are the variable and its slots; updates.h says what each rule's constants mean. */
typedef struct {
    char *values[4];
    const char *grad;
    ptrdiff_t size;
    double scale, rate, constants[3];
    int rule;
} sn_update;

/* One step of an LSTM on `n_rows` examples, of which those whose length is not above `time` skip it.
 * lstm_gates activates `gates` and writes `c` and `output`. For lstm_gates_gradient those two are
 * their gradients: it takes `c` one step back, writes `by_gates` and adds to `by_vectors`. */
typedef struct {
    char *gates, *c, *output, *by_gates, *by_vectors;
    const char *earlier_c, *peepholes[3];
    const int32_t *lengths;
    ptrdiff_t time, n_rows, units;
    double forget_bias, cell_clip;
} sn_lstm;

/* The same for a GRU, in the arrays of `_base/gru_arrays.py`. gru_gates activates `gates` and, unless
 * the cell `resets_last`, writes `recalled`. gru_state goes on from the candidate's `sums` to `y` and `h`.
 * For the gradients, `y`, `h` and `sums` are theirs: gru_state_gradient and then, unless the cell
 * `resets_last`, gru_reset_gradient write `sums` and `by_gates`, and take `h` back but for the products. */
typedef struct {
    char *gates, *candidate, *recalled, *earlier, *sums, *y, *h, *by_gates, *by_recalled;
    const int32_t *lengths;
    ptrdiff_t time, n_rows, units;
    int resets_last;
} sn_gru;

/* Rows in units of their own spread, about their mean if it `centres`; `offset` may be NULL.
 * layer_norm_gradient makes `out` the gradient by `x`, and adds those by the scale and the offset,
 * each padded to whole vectors, to `totals`. `recent` is scratch for as many numbers. */
typedef struct {
    char *out, *recent;
    const char *x, *scale, *offset, *grad;
    double *totals;
    ptrdiff_t n_rows, width;
    double epsilon;
    int centres;
} sn_layer_norm;

/* `scores` has a row of whole vectors for each key, `stride` apart, and a column for each query from
 * `first_query` on. attention_weights makes them weights. attention_gradient turns `grad` from the
 * weights' gradient into the scores'. A `mask` that `repeats` has one number for each key. */
typedef struct {
    char *scores, *grad;
    const char *mask;
    ptrdiff_t n_keys, n_queries, stride, mask_stride, first_query;
    double scale, fill;
    int mask_repeats, is_causal, empty_is_zero;
} sn_attention;

typedef struct {
    int itemsize, lanes;
    /* The most vectors in a row of a tile, and the rows of the widest. */
    int tile_vectors, depthwise_vectors, tile_rows;
    /* `depthwise` takes 3 or 5 taps, but at most so many if it is transposed at stride 2, as does
     * `depthwise_gradient`. */
    int depthwise_taps;
    void (*product)(const sn_tile *);
    void (*depthwise_product)(const sn_tile *);
    void (*depthwise)(const sn_depthwise *);
    void (*depthwise_gradient)(const sn_depthwise *);
    /* out[k * padded + n] = source[rows[k] + n * step] for n < width, and 0 up to `padded`. */
    void (*pack)(char *out, ptrdiff_t padded, const char *source, const ptrdiff_t *rows,
                 ptrdiff_t n_rows, ptrdiff_t step, ptrdiff_t width);
    /* Copy rows, with zeros before and after each. Return whether no magnitude exceeds 2^100. */
    int (*pad_rows)(char *out, ptrdiff_t out_width, ptrdiff_t before, const char *source,
                    ptrdiff_t source_stride, ptrdiff_t width, ptrdiff_t n_rows);
    /* The same, counted in pixels, whose `channels` are each padded to whole vectors. */
    void (*pad_pixels)(char *out, ptrdiff_t out_width, ptrdiff_t before, const char *source,
                       ptrdiff_t source_stride, ptrdiff_t width, ptrdiff_t n_rows, ptrdiff_t channels);
    void (*winograd_input)(const sn_winograd *);
    void (*winograd_output)(const sn_winograd *);
    void (*winograd_gradient)(const sn_winograd *);
    void (*winograd_product)(const sn_stack *);
    void (*winograd_sum)(const sn_stack *);
    /* Between the taps and the positions, each `size` elements in whole vectors, a stride apart. */
    void (*winograd_filter)(char *positions, ptrdiff_t position_stride, const char *taps,
                            ptrdiff_t tap_stride, ptrdiff_t size, int kind);
    void (*winograd_filter_gradient)(char *taps, ptrdiff_t tap_stride, const char *positions,
                                     ptrdiff_t position_stride, ptrdiff_t size, int kind);
    sn_map_function map[SN_N_MAPS];
    void (*sums)(const sn_sums *);
    void (*affine)(const sn_affine *);
    double (*sum_of_squares)(const char *x, ptrdiff_t size);
    int (*all_finite)(const char *x, ptrdiff_t size);
    void (*pool)(const sn_pooling *);
    void (*pool_gradient)(const sn_pooling *);
    void (*softmax)(const sn_softmax *);
    void (*update)(const sn_update *);
    void (*lstm_gates)(const sn_lstm *);
    void (*lstm_gates_gradient)(const sn_lstm *);
    void (*gru_gates)(const sn_gru *);
    void (*gru_state)(const sn_gru *);
    void (*gru_state_gradient)(const sn_gru *);
    void (*gru_reset_gradient)(const sn_gru *);
    void (*layer_norm)(const sn_layer_norm *);
    void (*layer_norm_gradient)(const sn_layer_norm *);
    void (*attention_weights)(const sn_attention *);
    void (*attention_gradient)(const sn_attention *);
    /* Elements `first` (the first of a block) to `first + size` of a draw from [0, 1). */
    void (*uniform)(char *out, ptrdiff_t first, ptrdiff_t size, uint64_t key, uint64_t draw);
} sn_simd;

/* Returns the table for an instruction set's name, or NULL if this CPU or build lacks it. */
const sn_simd *sn_find_simd(const char *name, int itemsize);

/* Whether an AVX-512 instruction takes as long as two of half its width. */
int sn_splits_wide_vectors(void);

#endif
