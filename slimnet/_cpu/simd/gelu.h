/* GELU is x times a gate. These give the gate, and leave the slope of the product in `slope`. */

/* The chance that a standard normal number is above |x|. `bell` gets exp(-x^2 / 2). */
INLINE vec normal_tail(vec x, vec *bell) {
    const real far = FOR_REAL(12.65f, 37.4);
    const vec a = at_most(magnitude(x), splat(far));
    *bell = choose(a == far, splat(0), moderate_exponential((real)-0.5 * a * a, 0));
#if REAL_BYTES == 4
    /* A minimax fit to the tail over the bell, whose relative error is 8.5e-9. */
    const vec above = (((0.00393907726f * a + 0.0394460559f) * a + 0.17972146f) * a + 0.433562189f) * a + 0.5f;
    const vec below = ((((0.00987364072f * a + 0.0988847017f) * a + 0.46019122f) * a + 1.18792498f) * a + 1.66500914f) * a + 1;
    return *bell * (above / below);
#else
    return 0.5 * by_library(erfc, magnitude(x) * 0.70710678118654752440);
#endif
}

/* The gate is the chance that it is below x. */
INLINE vec normal_gate(vec x, vec *slope) {
    vec bell;
    const vec tail = normal_tail(x, &bell), chance = magnitude(choose(x > 0, splat(1), splat(0)) - tail);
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
