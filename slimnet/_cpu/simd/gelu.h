/* GELU is x times a gate. These give the gate, and leave the slope of the product in `slope`. */

/* The gate is the chance that a standard normal number is below x. */
INLINE vec normal_gate(vec x, vec *slope) {
    bits n;
    vec exponent = (real)-0.5 * x * x;
    const vec least = splat(FOR_REAL(-80, -700));
    vec fraction = reduced_expm1(at_least(exponent, least), &n), scale = power_of_two(n);
    vec bell = choose(exponent < least, splat(0), fraction * scale + scale);
#if REAL_BYTES == 4
    /* A minimax fit to the tail over the bell, whose relative error is 3.2e-8. */
    static const real FIT[] = {
        -0.0291075184f, 0.143781439f, -0.255313378f, 0.158706203f, -0.022779854f,
        0.10536456f,    0.119870273f, 0.13985654f,   0.139621721f,
    };
    vec t = 1 / (1 + 0.35f * magnitude(x)), series = splat(FIT[0]);
    UNROLLED(int term = 1; term < 9; term++) series = series * t + FIT[term];
    vec tail = bell * t * series, chance = choose(x < 0, tail, 1 - tail);
#else
    vec chance = 0.5 * by_library(erfc, x * -0.70710678118654752440);
#endif
    *slope = chance + x * bell * (real)0.39894228040143267794;
    return chance;
}

/* The approximation with tanh, written as a sigmoid. */
INLINE vec cubic_gate(vec x, vec *slope) {
    const real linear = (real)1.59576912160573071176, cubic = linear * (real)0.044715;
    vec chance = sigmoid(x * (linear + cubic * x * x));
    *slope = chance + x * chance * (1 - chance) * (linear + 3 * cubic * x * x);
    return chance;
}
