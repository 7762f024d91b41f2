/* The integer functions of one instruction set. No sum in them saturates.
 *
 * A *word* is 32 bits that hold `group` inputs or weights: two int16, or four bytes where the
 * processor has a dot product of bytes into 32 bits. Offsets count bytes.
 */
#ifndef SLIMNET_INT8_H
#define SLIMNET_INT8_H

#include <stddef.h>
#include <stdint.h>

/* What follows a rescaling. `is_simple` promises that every factor is under a half, and that what
 * is negative will be clamped away. */
typedef struct {
    int zero_point, low, high, is_simple;
} sn_clamp;

enum { SN_ROW_VECTORS = 8, SN_PATCHES = 24, SN_MOST_PATCH_CHANNELS = 2048 };

/* c[c_rows[m]] = clamp(rescale(bias + sum over k of dot(a[a_rows[m] + a_columns[k]], b[k])))
 *
 * product      b is [depth][vectors][lanes] words. With `is_wide`, c is int32 and has no clamp.
 * row_product  A row's words lie side by side. b has SN_ROW_VECTORS, and a byte for each weight.
 *              With a `group` of 2, each int16 holds an odd vector's weight above an even one's
 *              plus 128.
 * depthwise    `a` holds int16, the columns come in pairs, and b is what `pack_pairs` makes.
 * winograd     Only with a `group` of 2. Each of up to SN_PATCHES rows is a patch of 4×4 pixels, at
 *              16 columns, with four `c_rows`. `depth` counts channels, and b is [pairs of
 *              vectors][16][words][2][lanes].
 */
typedef struct {
    const char *a, *b, *factors;
    char *c, *workspace;
    const ptrdiff_t *a_rows, *a_columns, *c_rows;
    ptrdiff_t n_rows, depth, width;
    sn_clamp clamp;
    int is_wide;
} sn_tile8;

/* Rows of int8 become rows of `itemsize` bytes each, plus `offset`, between margins of `fill`. */
typedef struct {
    const int8_t *source;
    char *staged;
    ptrdiff_t n_rows, width, before, after;
    int itemsize, offset, fill;
} sn_staging;

enum { SN_ADD, SN_SUBTRACT, SN_SUBTRACT_FROM, SN_SQUARED_DIFFERENCE, SN_MULTIPLY, SN_PRELU };

/* A function of two matrices, of which one that `repeats` has a value for each row.
 *
 * In sums, `a` has the greater scale, whose factor is a half. The first of the two `factors` is
 * that of `b`, or a PReLU's for positive numbers, and the second is the result's.
 */
typedef struct {
    int8_t *out;
    const int8_t *a, *b;
    const char *factors;
    ptrdiff_t n_rows, width, a_stride, b_stride;
    int function, a_repeats, b_repeats, a_zero_point, b_zero_point;
    sn_clamp clamp;
} sn_pairwise;

typedef struct {
    /* `offset` is added to inputs that are staged as bytes. */
    int lanes, group, offset, tile_vectors, factor_bytes;
    /* Writes `factor_bytes` for each vector of biases and rescalings. Where a shift is not
     * negative, what is rescaled must leave room for that shift and one more bit. */
    void (*pack_factors)(char *out, const int32_t *bias, const int32_t *multipliers,
                         const int32_t *shifts, ptrdiff_t n_vectors);
    /* Interleaves, in place, each two rows of 2 * lanes weights. */
    void (*pack_pairs)(int16_t *weights, ptrdiff_t n_pairs);
    void (*stage)(const sn_staging *);
    void (*product)(const sn_tile8 *);
    void (*row_product)(const sn_tile8 *);
    void (*winograd)(const sn_tile8 *);
    void (*depthwise)(const sn_tile8 *);
    void (*pairwise)(const sn_pairwise *);
    /* `table` has 256 entries. `out` may be `x`. */
    void (*look_up)(uint8_t *out, const uint8_t *x, ptrdiff_t size, const uint8_t *table);
    /* Returns nonzero if it meets NaN. */
    int (*quantize)(int8_t *out, const float *x, ptrdiff_t size, float scale, int zero_point);
} sn_int8;

/* Returns NULL if the processor lacks an instruction set. */
const sn_int8 *sn_find_int8(const char *name);

#endif
