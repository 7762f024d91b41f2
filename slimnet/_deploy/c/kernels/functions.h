/* Functions of single numbers of type T that C lacks, or has with another meaning than NumPy. */

/* NaN wins. */
static inline T maximum_T(T a, T b)
{
    return a > b || isnan_T(a) ? a : b;
}

/* NaN wins. */
static inline T minimum_T(T a, T b)
{
    return a < b || isnan_T(a) ? a : b;
}

/* Tells whether a is greater, where NaN is the greatest. */
static inline int outranks_T(T a, T b)
{
    return a > b || (isnan_T(a) && !isnan_T(b));
}

/* Tells whether a is less, where NaN is the least. */
static inline int undercuts_T(T a, T b)
{
    return a < b || (isnan_T(a) && !isnan_T(b));
}

/* 1 / (1 + exp(-a)), which no exponential overflows in. */
static inline T sigmoid_T(T a)
{
    T small = exp_T(-fabs_T(a));
    return (a < 0 ? small : 1) / (1 + small);
}

/* GELU by its approximation with tanh. */
static inline T tanh_gelu_T(T a)
{
    return a * sigmoid_T((T)1.5957691216057308 * (a + (T)0.044715 * a * a * a));
}

/* The remainder of floats that has the divisor's sign. */
static T modulo_T(T a, T b)
{
    T rest = fmod_T(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

/* The quotient of floats that goes with that remainder: 9 for 1 and 0.1. */
static T floor_divide_T(T a, T b)
{
    T rest = fmod_T(a, b);
    if (b == 0)
        return a / b;
    return rint_T((a - rest) / b) - (T)(rest != 0 && (rest < 0) != (b < 0));
}

/* The remainder of signed integers that has the divisor's sign. That by 0 is 0. */
static T whole_modulo_T(T a, T b)
{
    T rest = b == 0 || b == -1 ? 0 : a % b;
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

/* The quotient of signed integers, rounded down. That by 0 is 0. */
static T whole_divide_T(T a, T b)
{
    if (b == 0 || b == -1)
        return (T)((uint64_t)a * (uint64_t)b);
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

/* A power of an integer, which wraps around. */
static T whole_power_T(T a, T b)
{
    uint64_t power = 1, factor = (uint64_t)a;
    for (; b > 0; b /= 2, factor *= factor)
        power *= b % 2 ? factor : 1;
    return (T)power;
}

/* The nearest of n places to an index, so that a wrong one reads no other memory. */
static inline int32_t within_T(T index, int32_t n)
{
    return index <= 0 ? 0 : (uint64_t)index >= (uint64_t)n ? n - 1 : (int32_t)index;
}

/* Reads between two rows and two columns, given by their offsets and the second ones' shares. */
static T blend_T(const T *x, const int32_t *rows, const int32_t *columns, T down, T across)
{
    const T *top = x + rows[0], *bottom = x + rows[1];
    return (top[columns[0]] * (1 - across) + top[columns[1]] * across) * (1 - down)
           + (bottom[columns[0]] * (1 - across) + bottom[columns[1]] * across) * down;
}
