/* GELU is x times a gate. These give the gate, and leave the slope of the product in `slope`. */

/* Turns each x into the chance that a standard normal number is below it, and sets `bell` to
 * exp(-x^2 / 2). */
INLINE void normal_gates(vec x[], vec bell[], const int N) {
    const real far = FOR_REAL(12.65f, 37.4);
    vec a[GROUP], tail[GROUP];
    IN_TURN(a, at_most(magnitude(x[k]), splat(far)))
#if REAL_BYTES == 4
    /* A minimax fit to the tail over the bell, whose relative error is 8.5e-9. */
    static const real ABOVE[] = {0.00393907726f, 0.0394460559f, 0.17972146f, 0.433562189f, 0.5f};
    static const real BELOW[] = {0.00987364072f, 0.0988847017f, 0.46019122f, 1.18792498f, 1.66500914f, 1};
    vec below[GROUP];
    IN_TURN(below, BELOW[0] * a[k] + BELOW[1])
    UNROLLED(int term = 1; term < 5; term++) {
        IN_TURN(tail, (term == 1 ? splat(ABOVE[0]) : tail[k]) * a[k] + ABOVE[term])
        IN_TURN(below, below[k] * a[k] + BELOW[term + 1])
    }
    IN_TURN(tail, choose(a[k] == far, splat(0), tail[k] / below[k]))
#else
    IN_TURN(tail, 0.5 * by_library(erfc, magnitude(x[k]) * 0.70710678118654752440))
#endif
    IN_TURN(bell, (real)-0.5 * a[k] * a[k])
    moderate_exponentials(bell, 1, 0, N);
    IN_TURN(x, magnitude(choose(x[k] > 0, splat(1), splat(0)) - FOR_REAL(bell[k] * tail[k], tail[k])))
    UNROLLED(int k = 0; k < N; k++) bell[k] = choose(a[k] == far, splat(0), bell[k]);
}

INLINE vec normal_slope(vec x, vec chance, vec bell) { return chance + x * bell * (real)0.39894228040143267794; }

INLINE vec normal_gate(vec x, vec *slope) {
    vec chance = x, bell;
    normal_gates(&chance, &bell, 1);
    *slope = normal_slope(x, chance, bell);
    return chance;
}

/* The approximation with tanh, written as a sigmoid. */
INLINE vec cubic_gate(vec x, vec *slope) {
    const real linear = (real)1.59576912160573071176, cubic = linear * (real)0.044715;
    vec chance = sigmoid(x * (linear + cubic * x * x));
    *slope = chance + x * chance * (1 - chance) * (linear + 3 * cubic * x * x);
    return chance;
}
