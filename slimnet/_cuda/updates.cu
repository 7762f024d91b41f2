// The optimizers' rules, as _ops/updates.py states them. The launches for all of a step's variables
// merge into one, and the rate and every other scalar are read from device memory.

#include "common.cuh"

// Each block notes whether its share of the scaled gradient has anything but zeros.
template <typename T> struct FindNonzero {
    int* found;
    const T* grad;
    const T* scale;
    int size;

    DEVICE void run(Place at) const {
        const T factor = scale ? *scale : 1;
        int any = 0;
        EACH(i, size, at) {
            any = factor * grad[i] != 0;
            if (any) break;
        }
        any = across(any, THREADS, [](int a, int b) { return a | b; });
        if (threadIdx.x == 0) found[at.block] = any;
    }
};

enum class Rule {
    ApplyGradientDescent, ApplyMomentum, ApplyMomentumNesterov, ApplyAdam, ApplyAdagrad,
    ApplyRMSProp, ApplyCenteredRMSProp
};

// `values` are the variable and its slots, and `scalars` come in the order of the op's inputs.
// Given ascending `rows`, the gradient has only those, and one that is out of range is passed over.
template <typename T> struct Update {
    T* values[4];
    const T* grad;
    const T* scale;
    const T* scalars[6];
    const int* found;
    const int64* rows;
    int n_found;
    int n_rows;
    Divisor width;
    Rule rule;
    int size;

    DEVICE void run(Place at) const {
        T given[6];
#pragma unroll
        for (int n = 0; n < 6; n++) given[n] = scalars[n] ? *scalars[n] : 0;
        const T factor = scale ? *scale : 1;
        int is_due = !found;
        for (int n = threadIdx.x % WARP; n < n_found; n += WARP) is_due |= found[n];
        if (found && !across(is_due, WARP, Plus{})) return;
        // Adam's first two scalars are the powers of its betas, which correct the rate.
        const T rate = rule == Rule::ApplyAdam ? given[2] * sqrt(1 - given[1]) / (1 - given[0]) : given[0];
        // Adam alone moves the rows that have no gradient.
        const bool moves_all = rows && rule == Rule::ApplyAdam;
        EACH(n, moves_all ? n_rows * width.value : size, at) {
            const int i = rows && !moves_all ? in_table(n) : n;
            if (i < 0) continue;
            // All are read before any is written, so that memory is waited for once.
            T own[4];
#pragma unroll
            for (int slot = 0; slot < 4; slot++) own[slot] = values[slot] ? values[slot][i] : 0;
            own[0] -= step(own, factor * (moves_all ? gradient_at(n) : grad[n]), rate, given);
#pragma unroll
            for (int slot = 0; slot < 4; slot++) if (values[slot]) values[slot][i] = own[slot];
        }
    }
    // Returns the table's element for one of the gradient's, or -1.
    DEVICE int in_table(int place) const {
        const int column = width.peel(place);
        return rows[place] < 0 || rows[place] >= n_rows ? -1 : (int)rows[place] * width.value + column;
    }
    // Returns the gradient of one of the table's elements.
    DEVICE T gradient_at(int row) const {
        const int column = width.peel(row), n_places = width.quotient(size);
        const int place = n_below<int64>(rows, n_places, row);
        return place < n_places && rows[place] == row ? grad[place * width.value + column] : 0;
    }
    // Moves a running mean towards `value`, and returns it.
    DEVICE static T averaged(T& mean, T value, T decay) { return mean += (1 - decay) * (value - mean); }
    // Brings one element's slots up to date, and returns how far the variable moves.
    DEVICE T step(T (&own)[4], T g, T rate, const T (&given)[6]) const {
        switch (rule) {
        case Rule::ApplyGradientDescent: return rate * g;
        case Rule::ApplyMomentum:
        case Rule::ApplyMomentumNesterov: {
            const T momentum = given[1], velocity = own[1] = momentum * own[1] + g;
            return rate * (rule == Rule::ApplyMomentum ? velocity : g + momentum * velocity);
        }
        case Rule::ApplyAdam: {
            const T beta1 = given[3], beta2 = given[4], epsilon = given[5];
            return rate * averaged(own[1], g, beta1) / (sqrt(averaged(own[2], g * g, beta2)) + epsilon);
        }
        case Rule::ApplyAdagrad: return rate * g / sqrt(own[1] += g * g);
        default: {
            const T decay = given[1], momentum = given[2], epsilon = given[3];
            auto moved = [&](T mean, T& square, T& last) {
                return last = momentum * last + rate * g / sqrt(averaged(square, g * g, decay) - mean * mean + epsilon);
            };
            if (rule == Rule::ApplyRMSProp) return moved(0, own[1], own[2]);
            return moved(averaged(own[1], g, decay), own[2], own[3]);
        }
        }
    }
};
