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

template <typename T> struct Depthwise {
    T* out;
    const T* x;
    const T* filters;
    int transposed;
    Windows windows;
    Epilogue<T> epilogue;

    DEVICE void run(Place at) const {
        EACH(i, windows.size, at) {
            const Element e = windows.element(i);
            T sum = 0;
            auto add = [&](int tap, int index) {
                sum += x[index] * filters[tap * windows.channels.value + e.channel];
            };
            if (transposed)
                windows.each_reader(e, [&](int tap, Element r) { add(tap, windows.in_output(r, r.y, r.x)); });
            else
                windows.each_pixel(e, add);
            out[i] = epilogue(sum, i, e.channel);
        }
    }
};

// The elements are the filter's, and a term is one line of `grad`.
template <typename T> struct DepthwiseFilterGradient {
    T* out;
    const T* x;
    const T* grad;
    Windows windows;
    Divisor n_lines;
    Fold fold;

    DEVICE Totals<1> term(int output, int example) const {
        Element tap = windows.element(output);
        const int line = n_lines.peel(example), y = windows.down.pixel(line, tap.y);
        tap.example = example;
        T sum = 0;
        if (windows.down.holds(y)) {
            for (int step = 0; step < windows.along.steps; step++) {
                const int pixel = windows.along.pixel(step, tap.x);
                if (windows.along.holds(pixel))
                    sum += x[windows.in_image(tap, y, pixel)] * grad[windows.in_output(tap, line, step)];
            }
        }
        return {{sum}};
    }
    DEVICE void finish(int output, Totals<1> total) const { out[output] = (T)total.of[0]; }
    DEVICE void run(Place at) const { fold.run(*this, at, Totals<1>{}, Summed{}); }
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
