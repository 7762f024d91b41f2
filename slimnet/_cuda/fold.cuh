// Folds many terms into each of many outputs, in 64 bits and in a fixed order.

template <int N, typename Number = double> struct Totals {
    Number of[N];
};

struct Summed {
    template <int N> DEVICE Totals<N> operator()(Totals<N> a, Totals<N> b) const {
        for (int n = 0; n < N; n++) a.of[n] += b.of[n];
        return a;
    }
};

// A block takes `width` outputs with `depth` threads for each. Neighbouring threads take
// neighbouring outputs, or with `along_terms` neighbouring terms, whichever are adjacent in memory.
// `n_parts` blocks share the terms of an output. The last of them to take a ticket adds up what all
// have left in `parts`, so the result does not depend on which one that is.
struct Fold {
    int n_outputs;
    int n_terms;
    int width;
    int depth;
    int along_terms;
    int n_parts;
    double* parts;
    unsigned* tickets;

    // The job has `Totals<N> term(output, index)` and `finish(output, Totals<N>)`.
    template <typename Job, int N, typename Number, typename Merge>
    DEVICE void run(const Job& job, Place at, const Totals<N, Number> nothing, Merge merge) const {
        __shared__ bool is_last;
        const int self = threadIdx.x, tile = at.block / n_parts, part = at.block % n_parts;
        const int lane = along_terms ? self % depth : self / width;
        const int output = tile * width + (along_terms ? self / depth : self % width);
        const int stride = along_terms ? 1 : width;
        const bool has_work = lane < depth && output < n_outputs;

        Totals<N, Number> total = nothing;
        if (has_work) {
#pragma unroll 4
            for (int index = part * depth + lane; index < n_terms; index += n_parts * depth)
                total = merge(total, job.term(output, index));
        }
        total = across(total, lane, depth, stride, merge);

        if (n_parts > 1) {
            // Volatile, so that no block reads its own cache's idea of another's part.
            volatile Number* shared = (Number*)parts;
            if (has_work && lane == 0)
                for (int n = 0; n < N; n++) shared[(part * n_outputs + output) * N + n] = total.of[n];
            __threadfence();
            __syncthreads();
            // The last ticket wraps the counter to zero, ready for the next launch.
            if (self == 0) is_last = atomicInc(tickets + tile, n_parts - 1) == n_parts - 1u;
            __syncthreads();
            if (!is_last) return;
            __threadfence();
            total = nothing;
            for (int other = lane; has_work && other < n_parts; other += depth) {
                Totals<N, Number> theirs;
                for (int n = 0; n < N; n++) theirs.of[n] = shared[(other * n_outputs + output) * N + n];
                total = merge(total, theirs);
            }
            total = across(total, lane, depth, stride, merge);
        }
        if (has_work && lane == 0) job.finish(output, total);
    }
};
