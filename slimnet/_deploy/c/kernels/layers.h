/* Layers on any type T. Weights have TensorFlow's layouts, and a bias may be NULL. */

/* Adds a bias, and applies a ReLU or nothing. NaN stays NaN. */
static inline void finish_T(T *y, int32_t n, const T *bias, T low, T high)
{
    for (int32_t o = 0; o < n; o++) {
        T sum = bias ? y[o] + bias[o] : y[o];
        y[o] = sum < low ? low : sum > high ? high : sum;
    }
}

/* y[o] += the sum over k of x[k] * weights[k][o]. Rows of weights are `stride` apart. */
static void accumulate_T(const T *x, int32_t depth, const T *weights, int32_t stride, T *y,
                         int32_t n)
{
    for (; n >= 8; n -= 8, weights += 8, y += 8) {
        T s0 = y[0], s1 = y[1], s2 = y[2], s3 = y[3], s4 = y[4], s5 = y[5], s6 = y[6], s7 = y[7];
        for (int32_t k = 0; k < depth; k++) {
            const T a = x[k], *w = weights + k * stride;
            s0 += a * w[0], s1 += a * w[1], s2 += a * w[2], s3 += a * w[3];
            s4 += a * w[4], s5 += a * w[5], s6 += a * w[6], s7 += a * w[7];
        }
        y[0] = s0, y[1] = s1, y[2] = s2, y[3] = s3, y[4] = s4, y[5] = s5, y[6] = s6, y[7] = s7;
    }
    for (; n >= 2; n -= 2, weights += 2, y += 2) {
        T s0 = y[0], s1 = y[1];
        for (int32_t k = 0; k < depth; k++)
            s0 += x[k] * weights[k * stride], s1 += x[k] * weights[k * stride + 1];
        y[0] = s0, y[1] = s1;
    }
    if (n) {
        T sum = y[0];
        for (int32_t k = 0; k < depth; k++)
            sum += x[k] * weights[k * stride];
        y[0] = sum;
    }
}

/* A dense layer on n rows. The weights are [inputs][outputs]. */
static void dense_T(int32_t n, int32_t inputs, int32_t outputs, const T *weights, const T *bias,
                    T low, T high, const T *x, T *y)
{
    for (int32_t turn = 0; turn < n; turn++) {
        int32_t row = place_at(turn, n, x, y);
        T *sums = y + row * outputs;
        memset(sums, 0, (size_t)outputs * sizeof(T));
        accumulate_T(x + row * inputs, inputs, weights, outputs, sums, outputs);
        finish_T(sums, outputs, bias, low, high);
    }
}

/* A convolution. The weights are [rows][columns][inputs / groups][outputs]. */
static void convolve_T(const struct window *w, const T *weights, const T *bias, T low, T high,
                       const T *x, T *y)
{
    const int32_t n = count_places(w), outputs = w->out_channels;
    const int32_t depth = w->channels / w->groups, width = outputs / w->groups;
    for (int32_t turn = 0; turn < n; turn++) {
        const int32_t place = place_at(turn, n, x, y);
        const struct reach r = reach_of(w, place);
        /* Where a row of taps reads one stretch of memory, it is one long tap. */
        const int32_t run = w->groups == 1 && w->column_dilation == 1 ? r.columns : 1;
        T *sums = y + place * outputs;
        memset(sums, 0, (size_t)outputs * sizeof(T));
        for (int32_t i = 0; i < r.rows; i++)
            for (int32_t j = 0; j < r.columns; j += run) {
                int32_t pixel = r.pixel + i * w->row_dilation * w->columns + j * w->column_dilation;
                int32_t tap = (r.first_row + i) * w->column_taps + r.first_column + j;
                for (int32_t g = 0; g < w->groups; g++)
                    accumulate_T(x + pixel * w->channels + g * depth, run * depth,
                                 weights + tap * depth * outputs + g * width, outputs,
                                 sums + g * width, width);
            }
        finish_T(sums, outputs, bias, low, high);
    }
}

/* A convolution of each channel on its own. The weights are [rows][columns][channels]. */
static void depthwise_T(const struct window *w, const T *weights, const T *bias, T low, T high,
                        const T *x, T *y)
{
    const int32_t n = count_places(w), channels = w->channels;
    const int32_t across = w->column_dilation * channels;
    const int32_t down = w->row_dilation * w->columns * channels;
    for (int32_t turn = 0; turn < n; turn++) {
        const int32_t place = place_at(turn, n, x, y);
        const struct reach r = reach_of(w, place);
        const T *corner = x + r.pixel * channels;
        const T *first = weights + (r.first_row * w->column_taps + r.first_column) * channels;
        T *sums = y + place * channels;
        for (int32_t c = 0; c < (channels & ~3); c += 4) {
            T s0 = 0, s1 = 0, s2 = 0, s3 = 0;
            for (int32_t i = 0; i < r.rows; i++)
                for (int32_t j = 0; j < r.columns; j++) {
                    const T *a = corner + i * down + j * across + c;
                    const T *b = first + (i * w->column_taps + j) * channels + c;
                    s0 += a[0] * b[0], s1 += a[1] * b[1], s2 += a[2] * b[2], s3 += a[3] * b[3];
                }
            sums[c] = s0, sums[c + 1] = s1, sums[c + 2] = s2, sums[c + 3] = s3;
        }
        for (int32_t c = channels & ~3; c < channels; c++) {
            T sum = 0;
            for (int32_t i = 0; i < r.rows; i++)
                for (int32_t j = 0; j < r.columns; j++)
                    sum += corner[i * down + j * across + c]
                           * first[(i * w->column_taps + j) * channels + c];
            sums[c] = sum;
        }
        finish_T(sums, channels, bias, low, high);
    }
}

/* A transposed convolution. The weights are [rows][columns][inputs][outputs]. */
static void transpose_convolve_T(const struct window *w, const T *weights, const T *bias, T low,
                                 T high, const T *x, T *y)
{
    const int32_t inputs = w->out_channels, outputs = w->channels;
    for (int32_t pixel = 0; pixel < w->images * w->rows * w->columns; pixel++, y += outputs) {
        memset(y, 0, (size_t)outputs * sizeof(T));
        for (int32_t tap = 0; tap < w->row_taps * w->column_taps; tap++) {
            int32_t step = step_onto(w, pixel, tap);
            if (step >= 0)
                accumulate_T(x + step * inputs, inputs, weights + tap * inputs * outputs, outputs,
                             y, outputs);
        }
        finish_T(y, outputs, bias, low, high);
    }
}

/* The greatest of each window's pixels and `lowest`. */
static void max_pool_T(const struct window *w, T lowest, const T *x, T *y)
{
    const int32_t n = count_places(w), channels = w->channels;
    for (int32_t turn = 0; turn < n; turn++) {
        const int32_t place = place_at(turn, n, x, y);
        const struct reach r = reach_of(w, place);
        T *best = y + place * channels;
        for (int32_t c = 0; c < channels; c++)
            best[c] = lowest;
        for (int32_t i = 0; i < r.rows; i++)
            for (int32_t j = 0; j < r.columns; j++) {
                int32_t pixel = r.pixel + i * w->row_dilation * w->columns + j * w->column_dilation;
                raise_to_T(best, x + pixel * channels, channels);
            }
    }
}

/* y[i] = the greater of y[i] and x[i]. */
static inline void raise_to_T(T *y, const T *x, int32_t n)
{
    for (int32_t i = 0; i < n; i++)
        y[i] = maximum_T(x[i], y[i]);
}

/* The mean of each window's pixels. Padding is left out. */
static void average_pool_T(const struct window *w, const T *x, T *y)
{
    const int32_t n = count_places(w), channels = w->channels;
    for (int32_t turn = 0; turn < n; turn++) {
        const int32_t place = place_at(turn, n, x, y);
        const struct reach r = reach_of(w, place);
        for (int32_t c = 0; c < channels; c++) {
            T total = 0;
            for (int32_t i = 0; i < r.rows; i++) {
                T sum = 0;
                for (int32_t j = 0; j < r.columns; j++)
                    sum += x[(r.pixel + i * w->columns + j) * channels + c];
                total += sum;
            }
            y[place * channels + c] = total / (T)(r.rows * r.columns);
        }
    }
}

/* The softmax of each of n rows, or its logarithm. */
static void softmax_T(int32_t n, int32_t width, int is_log, const T *x, T *y)
{
    for (; n > 0; n--, x += width, y += width) {
        T top = x[0], total = 0;
        for (int32_t i = 1; i < width; i++)
            top = maximum_T(x[i], top);
        for (int32_t i = 0; i < width; i++) {
            T below = x[i] - top, term = exp_T(below);
            y[i] = is_log ? below : term;
            total += term;
        }
        total = is_log ? log_T(total) : total;
        for (int32_t i = 0; i < width; i++)
            y[i] = is_log ? y[i] - total : y[i] / total;
    }
}

/* The k greatest of each of n rows, in falling order, and their places. NaN is the greatest. */
static void top_k_T(int32_t n, int32_t width, int32_t k, const T *x, T *y, int32_t *places)
{
    for (; n > 0; n--, x += width, y += k, places += k)
        for (int32_t i = 0; i < width; i++) {
            int32_t at = i < k ? i : k;
            for (; at > 0 && outranks_T(x[i], y[at - 1]); at--)
                if (at < k)
                    y[at] = y[at - 1], places[at] = places[at - 1];
            if (at < k)
                y[at] = x[i], places[at] = i;
        }
}
