/* Checks one table of vector functions against plain loops in double precision.
 *
 * It needs no Python, so it can be cross-compiled and run under an emulator: `tiles neon`.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "simd.h"

enum { MOST = 1 << 17, WIDEST = 33, PADDED = 48 };

static const sn_simd *simd;
static int n_passed, n_failed, is_wrong;
static char *x, *y, *z, *out, *planes, *filter;

static double get(const char *data, ptrdiff_t i) {
    return simd->itemsize == 4 ? ((const float *)data)[i] : ((const double *)data)[i];
}

static char *at(char *data, ptrdiff_t i) { return data + i * simd->itemsize; }

static void set(char *data, ptrdiff_t i, double value) {
    if (simd->itemsize == 4) ((float *)data)[i] = (float)value;
    else ((double *)data)[i] = value;
}

static void expect(double actual, double expected) {
    double tolerance = (simd->itemsize == 4 ? 2e-5 : 1e-13) * (1 + fabs(expected));
    is_wrong |= isnan(expected) ? !isnan(actual) : !(fabs(actual - expected) <= tolerance);
}

static void check_products(int width) {
    const ptrdiff_t rows[13] = {0, 3, 9, 20, 21, 40, 55, 56, 70, 71, 72, 90, 99}, columns[3] = {0, 7, 30};
    ptrdiff_t c_rows[13];
    for (int depthwise = 0; depthwise < 2; depthwise++) {
        int panel = simd->lanes * (depthwise ? simd->depthwise_vectors : simd->tile_vectors);
        int n_columns = (width - 1) % panel + 1, n_rows = width % 13 + 1;
        for (int m = 0; m < n_rows; m++) c_rows[m] = m * n_columns;
        set(out, n_rows * n_columns, 77);
        sn_tile tile = {x, y, out, rows, columns, c_rows, PADDED, n_rows, 3, n_columns, {z, x, y, -0.5, 0.5, 1}, NULL};
        (depthwise ? simd->depthwise_product : simd->product)(&tile);
        for (int i = 0; i < n_rows * n_columns; i++) {
            int m = i / n_columns, n = i % n_columns;
            double sum = get(z, n) + get(x, i);
            for (int k = 0; k < 3; k++) sum += get(x, rows[m] + columns[k] + depthwise * n) * get(y, k * PADDED + n);
            expect(get(out, i), get(y, i) > 0 ? fmin(fmax(sum, -0.5), 0.5) : 0);
        }
        expect(get(out, n_rows * n_columns), 77);
    }
}

/* Two tiles side by side, from an image of `channels` to one of a vector's worth. */
static void check_tiles(int channels, int kind) {
    const int stride = 1 + (kind == SN_STRIDED_3_BY_3), side = kind == SN_3_BY_3 ? 4 : 2, across = 2 * side;
    const int n = simd->lanes, per_tap = channels * n, taps = stride == 2 ? 3 : 7 - side;
    const int down = kind == SN_1_BY_5 ? 1 : side, n_taps = kind == SN_1_BY_5 ? taps : taps * taps;
    char *grad_planes = at(planes, PADDED * SN_PLANE_VECTORS);
    sn_winograd source = {x, planes, kind, 1, 0, 2, 1, 2, 6, 10, channels, channels, {0}};
    sn_winograd result = {out, grad_planes, kind, 1, 0, 2, 1, 2, down, across, n, n, {0}};
    sn_stack stack = {planes, grad_planes, filter, per_tap, kind, 2, channels, 1, 0, NULL};
    simd->winograd_filter(filter, per_tap, y, per_tap, per_tap, kind);
    simd->winograd_input(&source);
    simd->winograd_product(&stack);
    simd->winograd_output(&result);
#define SOURCE(pixel, k) \
    get(x, ((pixel / across * stride + k / channels / taps) * 10 + pixel % across * stride + k / channels % taps) * channels + k % channels)
    for (int i = 0; i < down * across * n; i++) {
        double sum = 0;
        for (int pixel = i / n, k = 0; k < n_taps * channels; k++) sum += SOURCE(pixel, k) * get(y, k * n + i % n);
        expect(get(out, i), sum);
    }
    if (stride == 2) return;
    result.image = z;
    simd->winograd_gradient(&result);
    simd->winograd_sum(&stack);
    simd->winograd_filter_gradient(out, per_tap, filter, per_tap, per_tap, kind);
    for (int i = 0; i < n_taps * per_tap; i++) {
        double sum = 0;
        for (int k = i / n, pixel = 0; pixel < down * across; pixel++) sum += SOURCE(pixel, k) * get(z, pixel * n + i % n);
        expect(get(out, i), sum);
    }
}

static void check_winograd(int channels) {
    for (int kind = SN_3_BY_3; kind <= SN_STRIDED_3_BY_3; kind++) check_tiles(channels, kind);
}

/* An image of 6 by 6 with half a filter of padding, its convolution, and both gradients. */
static void check_depthwise(int width) {
    static const double zeros[6 * WIDEST];
    const int padded = (width + simd->lanes - 1) / simd->lanes * simd->lanes;
    for (int kind = 0; kind < 4; kind++) {
        const int stride = 1 + kind % 2, side = 6 / stride, pad = 1 + kind / 2, taps = 2 * pad + 1;
        double result[36 * WIDEST] = {0}, by_image[36 * WIDEST] = {0}, by_filter[25 * PADDED] = {0};
        for (int i = 0; i < side * side * width; i++) {
            for (int c = i % width, tap = 0; tap < taps * taps; tap++) {
                int row = i / width / side * stride - pad + tap / taps, column = i / width % side * stride - pad + tap % taps;
                int pixel = (row * 6 + column) * width + c;
                if (row < 0 || row >= 6 || column < 0 || column >= 6) continue;
                result[i] += get(x, pixel) * get(y, tap * width + c);
                by_image[pixel] += get(z, i) * get(y, tap * width + c);
                by_filter[tap * padded + c] += get(z, i) * get(x, pixel);
            }
        }
        sn_depthwise d = {x, (const char *)zeros, y, out, 1, 6, 6, side, side, width, width, 0, side, pad, pad, stride, taps, 0, {0}, NULL};
        simd->depthwise(&d);
        for (int i = 0; i < side * side * width; i++) expect(get(out, i), result[i]);
        if (taps > simd->depthwise_taps) continue;
        d.filter = memset(out, 0, taps * taps * padded * simd->itemsize), d.result = z;
        simd->depthwise_gradient(&d);
        for (int i = 0; i < taps * taps * padded; i++) expect(get(out, i), by_filter[i]);
        simd->depthwise(&(sn_depthwise){z, d.zeros, y, out, 1, side, side, 6, 6, width, width, 0, 6, pad, pad, stride, taps, 1, {0}, NULL});
        for (int i = 0; i < 36 * width; i++) expect(get(out, i), by_image[i]);
    }
}

static double logistic(double value) { return 1 / (1 + exp(-value)); }
static double swish(double value) { return value * logistic(value); }
static double gelu(double value) { return value * erfc(-value / sqrt(2)) / 2; }
static double rectified(double value) { return value < 0 ? 0 : value; }

static void check_maps(int width) {
    const int maps[] = {SN_Exp, SN_Log, SN_Tanh, SN_Sigmoid, SN_Sqrt, SN_Relu, SN_Swish, SN_Gelu};
    double (*const references[])(double) = {exp, log, tanh, logistic, sqrt, rectified, swish, gelu};
    double kept = get(x, width - 1);
    set(x, width - 1, NAN);
    for (int k = 0; k < 8; k++) {
        simd->map[maps[k]](&(sn_map){out, x, NULL, 2, width, width, width, 0, 0, 0, 0});
        for (int i = 0; i < 2 * width; i++) expect(get(out, i), references[k](get(x, i)));
    }
    is_wrong |= simd->all_finite(x, width) || !simd->all_finite(y, width);
    set(x, width - 1, kept);
}

static void check_columns(int width) {
    double first[PADDED] = {0}, second[PADDED] = {0}, squares = 0;
    simd->sums(&(sn_sums){x, NULL, y, first, second, 41, width, width});
    simd->affine(&(sn_affine){out, x, NULL, y, z, y, NULL, 41, width, 0, INFINITY});
    for (int i = 0; i < 41 * width; i++) {
        double centred = get(x, i) - get(y, i % width);
        first[i % width] -= centred, second[i % width] -= centred * centred, squares += pow(get(x, i), 2);
        expect(get(out, i), fmax(centred * get(z, i % width) + get(y, i % width), 0));
    }
    for (int i = 0; i < width; i++) expect(first[i], 0), expect(second[i], 0);
    expect(simd->sum_of_squares(x, 41 * width), squares);
}

static void check_rows(int width) {
    double total = 0;
    simd->softmax(&(sn_softmax){x, NULL, out, NULL, 1, width, SN_SOFTMAX});
    for (int i = 0; i < width; i++) total += exp(get(x, i));
    for (int i = 0; i < width; i++) expect(get(out, i), exp(get(x, i)) / total);
    simd->layer_norm(&(sn_layer_norm){out, NULL, x, y, NULL, NULL, NULL, 5, width, 0.5, 0});
    for (int i = 0; i < 5 * width; i++) {
        double squares = 0;
        for (int k = 0; k < width; k++) squares += pow(get(x, i - i % width + k), 2);
        expect(get(out, i), get(x, i) * get(y, i % width) / sqrt(squares / width + 0.5));
    }
    simd->pool(&(sn_pooling){x, NULL, NULL, out, 1, 2, width, 1, 2, 2, 0, 1});
    for (int i = 0; i < width; i++) expect(get(out, i), fmax(get(x, i), get(x, width + i)));
    memcpy(out, y, width * simd->itemsize);
    simd->update(&(sn_update){{out}, x, width, 0.5, 3, {0}, SN_DESCENT});
    for (int i = 0; i < width; i++) expect(get(out, i), get(y, i) - 1.5 * get(x, i));
    /* The first word of Philox's published answer for a key and a counter of zeros. */
    simd->uniform(out, 0, width, 0, 0);
    is_wrong |= (uint32_t)ldexp(get(out, 0), 24) != 0x6627E8;
}

int main(int n_arguments, char **arguments) {
    void (*const checks[])(int) = {check_products, check_winograd, check_depthwise, check_maps, check_columns, check_rows};
    char **buffers[] = {&x, &y, &z, &out, &planes, &filter};
    for (int itemsize = 4; itemsize <= 8; itemsize += 4) {
        simd = n_arguments == 2 ? sn_find_simd(arguments[1], itemsize) : NULL;
        if (!simd) return fputs("give the name of an instruction set that this CPU has\n", stderr), 2;
        for (int k = 0; k < 6; k++) {
            *buffers[k] = realloc(*buffers[k], MOST * sizeof(double));
            for (int i = 0; i < MOST; i++) set(*buffers[k], i, rand() / (double)RAND_MAX - 0.5);
        }
        for (int k = 0; k < 6; k++) {
            for (int width = 1; width <= WIDEST; width++) {
                is_wrong = 0;
                checks[k](width);
                if (is_wrong) printf("check %d fails at width %d with %d-byte numbers\n", k, width, itemsize);
                n_failed += is_wrong, n_passed += !is_wrong;
            }
        }
    }
    printf("%d passed, %d failed\n", n_passed, n_failed);
    return n_failed > 0;
}
