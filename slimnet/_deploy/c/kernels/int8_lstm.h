/* The integer LSTM, which has 8-bit weights and outputs, and 16-bit gates and cells. */

/* A layer's sizes, the bounds and the scale of its cells, and the zero point of its output. */
struct lstm {
    int32_t inputs, units, cell_low, cell_high, cell_exponent, zero;
};

/* a, or the nearest int16. */
HOT int32_t to_short(int32_t a)
{
    return clamp(a, -32768, 32767);
}

/* Reads between the sigmoid's values at each 24th. `thirds` has `bits` of fraction. */
static int32_t interpolate(const uint16_t *knots, int32_t thirds, int32_t bits, int32_t top)
{
    const int32_t size = thirds < 0 ? -thirds : thirds, at = size >> bits;
    if (at >= 255)
        return top;
    return ((int32_t)knots[at] << bits) + (size - (at << bits)) * (knots[at + 1] - knots[at]);
}

/* From steps of 2^-12 to steps of 2^-15. */
static int32_t sigmoid16(const uint16_t *knots, int32_t a)
{
    const int32_t y = interpolate(knots, 3 * a, 9, (int32_t)32767 << 10);
    return ((a >= 0 ? y : 0x1FFFFFF - y) + 512) >> 10;
}

/* From steps of 2^exponent to steps of 2^-15. */
static int32_t tanh16(const uint16_t *knots, int32_t a, int32_t exponent)
{
    const int32_t shift = exponent + 12;
    const int32_t thirds = shift >= 0 ? 3 * a * (1 << shift) : (3 * a + (1 << ~shift)) >> -shift;
    const int32_t y = interpolate(knots, thirds, 8, 0xFFFF00) - 0x800000;
    return ((thirds >= 0 ? y : -y - 1) + 128) >> 8;
}

/* `rescale` by a multiplier and a shift that lie in memory, to an int16. */
static int32_t rescale_to_short(int32_t a, const int32_t *factor)
{
    return to_short(rescale(a, factor[0], factor[1]));
}

/* One step of one example, from h to `next`. Each unit has the gates i, j, f and o, as rows for
   `dot_four`: on x, and then on h. `factors` are for those eight, f * c, i * j and o * tanh(c). */
APART void lstm_int8(const struct lstm *l, const int8_t *weights, const int32_t *bias,
                     const int32_t *factors, const uint16_t *knots, const int8_t *x,
                     const int8_t *h, int16_t *c, int8_t *next)
{
    for (int32_t u = 0; u < l->units; u++, bias += 8, weights += 4 * (l->inputs + l->units)) {
        int32_t sums[8], gates[4], kept, added, shown;
        memcpy(sums, bias, sizeof sums);
        dot_four(x, l->inputs, weights, sums);
        dot_four(h, l->units, weights + 4 * l->inputs, sums + 4);
        for (int g = 0; g < 4; g++)
            gates[g] = to_short(rescale_to_short(sums[g], factors + 2 * g)
                                + rescale_to_short(sums[4 + g], factors + 8 + 2 * g));
        kept = rescale_to_short(sigmoid16(knots, gates[2]) * c[u], factors + 16);
        added = sigmoid16(knots, gates[0]) * tanh16(knots, gates[1], -12);
        added = rescale_to_short(added, factors + 18);
        c[u] = (int16_t)clamp(kept + added, l->cell_low, l->cell_high);
        shown = sigmoid16(knots, gates[3]) * tanh16(knots, c[u], l->cell_exponent);
        next[u] = to_byte(rescale_to_short(shown, factors + 20), l->zero, -128, 127);
    }
}
