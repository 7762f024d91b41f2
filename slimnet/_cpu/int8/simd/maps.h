/* Elementwise functions. */

INLINE ints pair_function(const int function, ints a, ints b, const factor *f, const int is_simple) {
    if (function == SN_MULTIPLY) return rescale(a * b, f + 1, is_simple);
    if (function == SN_PRELU) return choose(a < 0, rescale(a * b, f + 1, 0), rescale(a, f, 0));
    const int n_bits = function == SN_SQUARED_DIFFERENCE ? 7 : 20;
    a *= 1 << (n_bits - 1);
    b = rescale(b * (1 << n_bits), f, 0);
    const ints x = function == SN_ADD ? a + b : function == SN_SUBTRACT_FROM ? b - a : a - b;
    return rescale(function == SN_SQUARED_DIFFERENCE ? x * x : x, f + 1, is_simple);
}

INLINE void pairwise_as(const sn_pairwise p, const int function, const int is_simple) {
    enum { STEP = 2 * LANES };
    const limits l = limits_of(p.clamp);
    const factor f[2] = {((const factor *)p.factors)[0], ((const factor *)p.factors)[1]};
    int8_t held[2][STEP] = {{0}};
    for (ptrdiff_t row = 0; row < p.n_rows; row++) {
        const int8_t *a = p.a + row * p.a_stride, *b = p.b + row * p.b_stride;
        if (p.a_repeats) a = memset(held[0], *a, STEP);
        if (p.b_repeats) b = memset(held[1], *b, STEP);
        for (ptrdiff_t i = 0; i < p.width; i += STEP) {
            if (p.width - i < STEP) {
                if (!p.a_repeats) copy_few(held[0], a, p.width - i), a = held[0];
                if (!p.b_repeats) copy_few(held[1], b, p.width - i), b = held[1];
            }
            ints y[2];
            UNROLLED(int v = 0; v < 2; v++) {
                const ints first = as_ints(a + v * LANES) - p.a_zero_point;
                const ints second = as_ints(b + v * LANES) - p.b_zero_point;
                y[v] = pair_function(function, first, second, f, is_simple);
            }
            store_some((char *)p.out + row * p.width + i, finish(y[0], y[1], &l), p.width - i);
            a += p.a_repeats ? 0 : STEP, b += p.b_repeats ? 0 : STEP;
        }
    }
}

static void pairwise(const sn_pairwise *p) {
    switch (p->function) {
    case SN_ADD:
        if (p->clamp.is_simple) pairwise_as(*p, SN_ADD, 1);
        else pairwise_as(*p, SN_ADD, 0);
        break;
    case SN_SUBTRACT: pairwise_as(*p, SN_SUBTRACT, 0); break;
    case SN_SUBTRACT_FROM: pairwise_as(*p, SN_SUBTRACT_FROM, 0); break;
    case SN_SQUARED_DIFFERENCE: pairwise_as(*p, SN_SQUARED_DIFFERENCE, 0); break;
    case SN_MULTIPLY: pairwise_as(*p, SN_MULTIPLY, 0); break;
    case SN_PRELU: pairwise_as(*p, SN_PRELU, 0); break;
    }
}

static void look_up(uint8_t *out, const uint8_t *x, ptrdiff_t size, const uint8_t *table) {
    ptrdiff_t i = 0;
#if defined(X86_TARGET)
    /* A shuffle picks among 16 bytes, and gives 0 for a negative index. So each sixteenth of half
     * the table is held as its difference from the one before, and those up to an index add up. */
    typedef int8_t chars __attribute__((vector_size(VECTOR_BYTES)));
    chars parts[16];
    for (int k = 0; k < 16 && size >= 4 * VECTOR_BYTES; k++) {
        uint8_t part[16];
        for (int j = 0; j < 16; j++) part[j] = table[16 * k + j] ^ (k % 8 ? table[16 * k - 16 + j] : 0);
        for (int at = 0; at < VECTOR_BYTES; at += 16) memcpy((char *)&parts[k] + at, part, 16);
    }
    for (; size >= 4 * VECTOR_BYTES && i + VECTOR_BYTES <= size; i += VECTOR_BYTES) {
        const chars whole = (chars)load((const char *)x + i);
        chars index = whole & 127, halves[2] = {{0}, {0}};
        UNROLLED(int k = 0; k < 8; k++, index -= 16) UNROLLED(int h = 0; h < 2; h++)
            halves[h] ^= (chars)X86(shuffle_epi8)((native)parts[8 * h + k], (native)index);
        const ints y = choose((ints)(whole < 0), (ints)halves[1], (ints)halves[0]);
        memcpy(out + i, &y, sizeof y);
    }
#elif defined(NEON)
    uint8x16x4_t quarters[4];
    memcpy(quarters, table, sizeof quarters);
    for (; i + 16 <= size; i += 16) {
        uint8x16_t index = vld1q_u8(x + i), y = index;
        UNROLLED(int k = 0; k < 4; k++, index -= 64) y = vqtbx4q_u8(y, quarters[k], index);
        vst1q_u8(out + i, y);
    }
#endif
    for (; i < size; i++) out[i] = table[x[i]];
}

static int quantize(int8_t *out, const float *x, ptrdiff_t size, float scale, int zero_point) {
    const limits l = limits_of((sn_clamp){zero_point, -128, 127, 0});
    const floats far = 512 - (floats){0};
    ints is_nan = {0};
    for (ptrdiff_t i = 0; i < size; i += 2 * LANES) {
        floats some[2] = {{0}, {0}};
        if (size - i >= 2 * LANES) memcpy(some, x + i, sizeof some);
        else memcpy(some, x + i, (size - i) * sizeof(float));
        ints y[2];
        UNROLLED(int v = 0; v < 2; v++) {
            floats steps = some[v] / scale;
            is_nan |= steps != steps;
            steps = (floats)choose(steps < far, (ints)steps, (ints)far);
            steps = (floats)choose(steps > -far, (ints)steps, (ints)-far);
            y[v] = __builtin_convertvector(steps, ints);
            /* Twice what was cut off is at least 1 from a half on. */
            const floats rest = steps - __builtin_convertvector(y[v], floats);
            y[v] += __builtin_convertvector(rest + rest, ints);
        }
        store_some((char *)out + i, finish(y[0], y[1], &l), size - i);
    }
    int any = 0;
    EACH_LANE(lane) any |= is_nan[lane];
    return any;
}
