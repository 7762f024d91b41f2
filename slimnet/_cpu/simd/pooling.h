/* Max and average pooling, one row of the output at a time. */

/* Runs `body` for each output pixel `step` and vector of channels, with the window's first and
 * last columns cut to the image. */
#define EACH_WINDOW(p, ...)                                                   \
    for (ptrdiff_t step = 0; step < p.steps; step++) {                        \
        ptrdiff_t left = MAX(step * p.stride - p.pad, 0);                     \
        ptrdiff_t right = MIN(step * p.stride - p.pad + p.taps, p.columns);   \
        EACH_VECTOR(p.channels, i, n, __VA_ARGS__);                           \
    }
#define EACH_TAP(p, y, at)                   \
    for (ptrdiff_t y = 0; y < p.n_rows; y++) \
        for (ptrdiff_t at = (y * p.columns + left) * p.channels + i; at < (y * p.columns + right) * p.channels; at += p.channels)

static void pool(const sn_pooling *arguments) {
    const sn_pooling p = *arguments;
    const real *image = (const real *)p.image;
    if (p.is_max) {
        EACH_WINDOW(p, {
            vec most = splat(-INFINITY);
            EACH_TAP(p, y, at) most = greater(most, load_some(image + at, n));
            store_some((real *)p.out + step * p.channels + i, most, n);
        })
        return;
    }
    EACH_WINDOW(p, {
        /* Compensated, since a window may be a whole image. */
        vec total = {0}, lost = {0};
        EACH_TAP(p, y, at) {
            vec term = load_some(image + at, n), sum = total + term, kept = sum - total;
            lost += (total - (sum - kept)) + (term - kept);
            total = sum;
        }
        total += choose(lost == lost, lost, splat(0));
        store_some((real *)p.out + step * p.channels + i, total / (real)(p.n_rows * (right - left)), n);
    })
}

/* Adds to `out`, which is laid out like `image`. */
static void pool_gradient(const sn_pooling *arguments) {
    const sn_pooling p = *arguments;
    real *out = (real *)p.out;
    EACH_WINDOW(p, {
        vec grad = load_some((const real *)p.grad + step * p.channels + i, n);
        if (p.is_max) {
            vec most = load_some((const real *)p.pooled + step * p.channels + i, n);
            EACH_TAP(p, y, at) {
                bits wins = load_some((const real *)p.image + at, n) == most;
                store_some(out + at, load_some(out + at, n) + choose(wins, grad, splat(0)), n);
                grad = choose(wins, splat(0), grad);
            }
        } else {
            grad /= (real)(p.n_rows * (right - left));
            EACH_TAP(p, y, at) store_some(out + at, load_some(out + at, n) + grad, n);
        }
    })
}
