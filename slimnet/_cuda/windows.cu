// Depthwise convolution and pooling. A thread has one element, and its neighbours the next channels.

#include "common.cuh"
#include "fold.cuh"

struct Element {
    int example;
    int y;
    int x;
    int channel;
};

// The windows, and the sizes of the array whose elements are shared out.
struct Windows {
    Slide down;
    Slide along;
    int size;
    Divisor height;
    Divisor width;
    Divisor channels;
    Divisor down_stride;
    Divisor along_stride;

    DEVICE Element element(int index) const {
        const int channel = channels.peel(index), x = width.peel(index), y = height.peel(index);
        return {index, y, x, channel};
    }
    DEVICE int in_image(Element e, int y, int x) const {
        return ((e.example * down.size + y) * along.size + x) * channels.value + e.channel;
    }
    DEVICE int in_output(Element e, int y, int x) const {
        return ((e.example * down.steps + y) * along.steps + x) * channels.value + e.channel;
    }
    // Calls `visit(tap, index in the image)` for each pixel that the output element reads.
    template <typename Visit> DEVICE void each_pixel(Element e, Visit visit) const {
        for (int row = 0; row < down.taps; row++) {
            const int y = down.pixel(e.y, row);
            if (!down.holds(y)) continue;
            for (int column = 0; column < along.taps; column++) {
                const int x = along.pixel(e.x, column);
                if (along.holds(x)) visit(row * along.taps + column, in_image(e, y, x));
            }
        }
    }
    // Returns the step at which a tap reads a pixel, or -1 if it never does.
    DEVICE static int step_at(const Slide& slide, const Divisor& stride, int pixel, int tap) {
        int step = pixel - slide.pixel(0, tap);
        return step >= 0 && stride.peel(step) == 0 && step < slide.steps ? step : -1;
    }
    // Calls `visit(tap, output element)` for each window that reads the image's element.
    template <typename Visit> DEVICE void each_reader(Element e, Visit visit) const {
        for (int row = 0; row < down.taps; row++) {
            const int y = step_at(down, down_stride, e.y, row);
            if (y < 0) continue;
            for (int column = 0; column < along.taps; column++) {
                const int x = step_at(along, along_stride, e.x, column);
                if (x >= 0) visit(row * along.taps + column, Element{e.example, y, x, e.channel});
            }
        }
    }
    // How many pixels of a pool's window are not padding.
    DEVICE int n_pixels(Element e) const {
        const int top = down.pixel(e.y, 0), left = along.pixel(e.x, 0);
        return (min(top + down.taps, down.size) - max(top, 0))
               * (min(left + along.taps, along.size) - max(left, 0));
    }
};

// An element of the windows is a run of LANES channels. The taps are taken three by three, with no
// branch between their loads.
template <typename T, int LANES> struct Depthwise {
    T* out;
    const T* x;
    const T* filters;
    int transposed;
    Windows windows;
    Epilogue<T> epilogue;

    using Lanes = Run<T, LANES>;

    // Returns the place in `x`, along one axis, that a tap links to one in the output, or -1.
    DEVICE int source(const Slide& slide, const Divisor& stride, int place, int tap) const {
        const int pixel = slide.pixel(place, tap);
        const int found = transposed ? Windows::step_at(slide, stride, place, tap) : slide.holds(pixel) ? pixel : -1;
        return tap < slide.taps ? found : -1;
    }
    DEVICE void add_nine(Lanes& sum, Element e, int top, int left) const {
        const Slide &down = windows.down, &along = windows.along;
        const int height = transposed ? down.steps : down.size, width = transposed ? along.steps : along.size;
        int ys[3], xs[3];
#pragma unroll
        for (int n = 0; n < 3; n++) {
            ys[n] = source(down, windows.down_stride, e.y, top + n);
            xs[n] = source(along, windows.along_stride, e.x, left + n);
        }
#pragma unroll
        for (int n = 0; n < 9; n++) {
            const int row = n / 3, column = n % 3;
            const bool exists = (ys[row] | xs[column]) >= 0;
            const int pixel = (e.example * height + ys[row]) * width + xs[column];
            const int tap = (top + row) * along.taps + left + column;
            const Lanes value = exists ? ((const Lanes*)x)[pixel * windows.channels.value + e.channel] : Lanes{};
            const Lanes weight = exists ? ((const Lanes*)filters)[tap * windows.channels.value + e.channel] : Lanes{};
#pragma unroll
            for (int lane = 0; lane < LANES; lane++) sum.of[lane] += value.of[lane] * weight.of[lane];
        }
    }
    DEVICE void run(Place at) const {
        EACH(i, windows.size, at) {
            const Element e = windows.element(i);
            Lanes sum = {};
            for (int top = 0; top < windows.down.taps; top += 3)
                for (int left = 0; left < windows.along.taps; left += 3) add_nine(sum, e, top, left);
#pragma unroll
            for (int lane = 0; lane < LANES; lane++)
                sum.of[lane] = epilogue(sum.of[lane], epilogue.load(i * LANES + lane, e.channel * LANES + lane));
            ((Lanes*)out)[i] = sum;
        }
    }
};

// An element of the windows is TAPS neighbours in a row of the filter, and a term is a stretch of
// STEPS pixels in a line of `grad`.
template <typename T, int TAPS, int STEPS> struct DepthwiseFilterGradient {
    T* out;
    const T* x;
    const T* grad;
    Windows windows;
    Divisor n_lines;
    Divisor n_stretches;
    Fold fold;

    DEVICE Totals<TAPS> term(int output, int example) const {
        const Slide& along = windows.along;
        Element taps = windows.element(output);
        const int first = n_stretches.peel(example) * STEPS, line = n_lines.peel(example);
        const int y = windows.down.pixel(line, taps.y), channels = windows.channels.value;
        if (!windows.down.holds(y)) return {};
        taps.example = example;
        const T *pixels = x + windows.in_image(taps, y, 0), *grads = grad + windows.in_output(taps, line, 0);
        T sums[TAPS] = {};
#pragma unroll
        for (int n = 0; n < STEPS; n++) {
            const int step = first + n;
            const T by_output = step < along.steps ? grads[step * channels] : 0;
#pragma unroll
            for (int tap = 0; tap < TAPS; tap++) {
                const int pixel = along.pixel(step, taps.x * TAPS + tap);
                const bool exists = step < along.steps && along.holds(pixel);
                const T value = exists ? pixels[pixel * channels] : 0;
                sums[tap] += value * (exists ? by_output : 0);
            }
        }
        Totals<TAPS> total;
#pragma unroll
        for (int tap = 0; tap < TAPS; tap++) total.of[tap] = sums[tap];
        return total;
    }
    DEVICE void finish(int output, Totals<TAPS> total) const {
        const Element taps = windows.element(output);
#pragma unroll
        for (int tap = 0; tap < TAPS; tap++) {
            const int column = taps.x * TAPS + tap;
            if (column < windows.along.taps)
                out[(taps.y * windows.along.taps + column) * windows.channels.value + taps.channel] = (T)total.of[tap];
        }
    }
    DEVICE void run(Place at) const { fold.run<1>(*this, at, Totals<TAPS>{}, Summed{}); }
};

template <typename T> struct Pool {
    T* out;
    const T* x;
    int is_max;
    Windows windows;

    DEVICE void run(Place at) const {
        EACH(i, windows.size, at) {
            const Element e = windows.element(i);
            if (is_max) {
                T most = (T)-infinity();
                windows.each_pixel(e, [&](int, int index) { most = greater(most, x[index]); });
                out[i] = most;
            } else {
                // In double precision, since a window may be a whole image.
                double sum = 0;
                windows.each_pixel(e, [&](int, int index) { sum += x[index]; });
                out[i] = (T)(sum / windows.n_pixels(e));
            }
        }
    }
};

// Each pixel collects from the windows that read it, so that nothing is added atomically. `x` and
// `pooled` are those of a max pool, whose gradient goes to the first tap that reaches the maximum.
template <typename T> struct PoolGradient {
    T* out;
    const T* grad;
    const T* x;
    const T* pooled;
    Windows windows;

    DEVICE void run(Place at) const {
        EACH(i, windows.size, at) {
            T sum = 0;
            windows.each_reader(windows.element(i), [&](int tap, Element reader) {
                const int index = windows.in_output(reader, reader.y, reader.x);
                if (!x) {
                    sum += grad[index] / windows.n_pixels(reader);
                } else if (x[i] == pooled[index]) {
                    bool is_first = true;
                    windows.each_pixel(reader, [&](int other_tap, int other) {
                        if (other_tap < tap && x[other] == x[i]) is_first = false;
                    });
                    if (is_first) sum += grad[index];
                }
            });
            out[i] = sum;
        }
    }
};
