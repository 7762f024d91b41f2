/* The fixed-point arithmetic that TensorFlow Lite specifies. Sums wrap around at 32 bits. */

/* Whether to use the DSP instructions of Cortex-M4, M7, M33 and later. Define it as 0 not to.
   A compiler that does not optimize runs out of registers for them. */
#ifndef SLIMNET_DSP
#if defined(__GNUC__) && defined(__OPTIMIZE__) && defined(__thumb2__) && defined(__ARMEL__) \
    && defined(__ARM_FEATURE_DSP)
#define SLIMNET_DSP 1
#else
#define SLIMNET_DSP 0
#endif
#endif

/* For what inner loops call, which must be inlined when optimizing for size too. */
#ifdef __GNUC__
#define HOT static inline __attribute__((always_inline))
#else
#define HOT static inline
#endif

/* For inner loops that need all the registers to themselves. */
#ifdef __GNUC__
#define APART static __attribute__((noinline))
#else
#define APART static
#endif

/* The zero points of a layer's input and output, and the output's bounds. */
struct levels {
    int32_t input_zero, zero, low, high;
};

/* a + b, wrapping around. */
HOT int32_t plus(int32_t a, int32_t b)
{
    return (int32_t)((uint32_t)a + (uint32_t)b);
}

/* a, or the nearer bound. */
HOT int32_t clamp(int32_t a, int32_t low, int32_t high)
{
    return a < low ? low : a > high ? high : a;
}

/* a * b / 2^31. Ties go up. */
HOT int32_t times(int32_t a, int32_t b)
{
    return (int32_t)(((int64_t)a * b + 0x40000000) >> 31);
}

/* a / 2^n. Ties go away from zero. */
HOT int32_t halved(int32_t a, int32_t n)
{
    if (n == 0)
        return a;
    a = (a + (a >> 31)) >> (n - 1);
    return a - (a >> 1);
}

/* a * 2^n, saturating. */
static int32_t doubled(int32_t a, int32_t n)
{
    return a > INT32_MAX >> n ? INT32_MAX : a < INT32_MIN >> n ? INT32_MIN : a * ((int32_t)1 << n);
}

/* a * multiplier * 2^(shift - 31), rounded twice. */
HOT int32_t rescale(int32_t a, int32_t multiplier, int32_t shift)
{
    if (shift > 0)
        return times((int32_t)((uint32_t)a << shift), multiplier);
    return halved(times(a, multiplier), -shift);
}

/* Adds a zero point, and clamps. */
HOT int8_t to_byte(int32_t steps, int32_t zero, int32_t low, int32_t high)
{
    return (int8_t)(clamp(steps, low - zero, high - zero) + zero);
}

/* `times` by a multiplier m from 2^30 to 2^31, given as 2 m - 2^32: one instruction on Arm. */
HOT int32_t times_packed(int32_t a, int32_t packed)
{
#if SLIMNET_DSP
    __asm__("smmlar %0, %0, %1, %0" : "+r"(a) : "r"(packed));
    return a;
#else
    return a + (int32_t)(((int64_t)a * packed + 0x80000000) >> 32);
#endif
}

/* `requantize` for the rare factor of a half or more. */
APART int32_t requantize_large(int32_t sum, int32_t packed, int32_t shift, int32_t offset)
{
    sum = (int32_t)((uint32_t)sum << ~shift);
    return to_byte(times_packed(sum, packed), offset >> 1, -128, 127);
}

/* From a layer's sum to a byte, as by `rescale` with a shift of -1 - `shift`, and `to_byte`.
   `offset` is twice the zero point, and 1 to round the last halving. */
HOT int32_t requantize(int32_t sum, int32_t packed, int32_t shift, int32_t offset)
{
    if (shift < 0)
        return requantize_large(sum, packed, shift, offset);
    sum = times_packed(sum, packed);
    sum = (sum + (sum >> 31)) >> shift;
#if SLIMNET_DSP
    __asm__("qadd %0, %0, %1\n\tssat %0, #8, %0, asr #1" : "+r"(sum) : "r"(offset) : "cc");
    return sum;
#else
    return (clamp(sum, -256 - offset, 255 - offset) + offset) >> 1;
#endif
}

/* Four bytes from any address. */
#if SLIMNET_DSP
HOT int32_t word_at(const void *address)
{
    int32_t word;
    __builtin_memcpy(&word, address, 4);
    return word;
}
#endif

/* Applies a layer's bounds. A ReLU's are nearly always those of a byte, and cost nothing. */
static void clamp_bytes(const struct levels *q, int8_t *y, int32_t n)
{
    const int32_t low = q->low, high = q->high;
    if (low == -128 && high == 127)
        return;
#if SLIMNET_DSP
    for (; n >= 4; n -= 4, y += 4) {
        int32_t word = word_at(y), unused;
        __asm__("ssub8 %1, %0, %2\n\tsel %0, %0, %2\n\tssub8 %1, %3, %0\n\tsel %0, %0, %3"
                : "+&r"(word), "=&r"(unused)
                : "r"((uint8_t)low * 0x01010101u), "r"((uint8_t)high * 0x01010101u)
                : "cc");
        __builtin_memcpy(y, &word, 4);
    }
#endif
    for (int32_t i = 0; i < n; i++)
        y[i] = (int8_t)clamp(y[i], low, high);
}

/* The exponential of a number up to 0 with 26 bits of fraction, with 31 bits of fraction. */
static int32_t exp_of_negative(int32_t a)
{
    /* The part above -1/4 goes by Taylor's series around -1/8, and the rest by its bits. */
    const int32_t part = (a & 0xFFFFFF) - 0x1000000, rest = part - a, centre = 1895147668;
    const int32_t t = part * 32 + 0x10000000, square = times(t, t);
    const int32_t higher = times(halved(times(square, square), 2) + times(square, t), 715827883);
    int32_t result = plus(centre, times(centre, t + halved(higher + square, 1)));
    result = rest & 0x01000000 ? times(result, 1672461947) : result;
    result = rest & 0x02000000 ? times(result, 1302514674) : result;
    result = rest & 0x04000000 ? times(result, 790015084) : result;
    result = rest & 0x08000000 ? times(result, 290630308) : result;
    result = rest & 0x10000000 ? times(result, 39332535) : result;
    result = rest & 0x20000000 ? times(result, 720401) : result;
    result = rest & 0x40000000 ? times(result, 242) : result;
    return a ? result : INT32_MAX;
}

/* 1 / (2 a) for a from 1/2 to 1, both with 31 bits of fraction, by three of Newton's steps. */
static int32_t half_reciprocal(int32_t a)
{
    int32_t guess = 1515870810 + times(a, -1010580540);
    for (int i = 0; i < 3; i++)
        guess += doubled(times(guess, 0x20000000 - times(a, guess)), 2);
    return doubled(guess, 1);
}
