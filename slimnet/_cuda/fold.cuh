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
// neighbouring outputs, or with `along_terms` neighbouring terms, whichever are adjacent in memory:
// `n_neighbours` is that width or depth.
// `n_blocks` blocks share the terms of an output. The last of them to take a ticket adds up what all
// have left in `parts`, so the result does not depend on which one that is.
struct Fold {
    int n_outputs;
    int n_terms;
    int width;
    int depth;
    int along_terms;
    Divisor n_neighbours;
    Divisor n_blocks;
    double* parts;
    unsigned* tickets;

    // The job has `Totals<N> term(output, index)` and `finish(output, Totals<N>)`. A thread asks for
    // BATCH terms at once, and so waits for memory only once if `term` has no branch.
    template <int BATCH = 4, typename Job, int N, typename Number, typename Merge>
    DEVICE void run(const Job& job, Place at, const Totals<N, Number> nothing, Merge merge) const {
        __shared__ bool is_last;
        const int self = threadIdx.x, n_parts = n_blocks.value;
        int tile = at.block, major = self;
        const int part = n_blocks.peel(tile), minor = n_neighbours.peel(major);
        const int lane = along_terms ? minor : major, output = tile * width + (along_terms ? major : minor);
        const bool has_work = lane < depth && output < n_outputs;

        auto own_term = [&](int index) { return job.term(output, index); };
        auto total = merged<BATCH>(part * depth + lane, has_work ? n_terms : 0, n_parts * depth, own_term, nothing, merge);
        total = in_first_lane(total, lane, merge);

        if (n_parts > 1) {
            auto left_by = [&](int block) { return (Number*)parts + (block * n_outputs + output) * N; };
            if (has_work && lane == 0) {
                for (int n = 0; n < N; n++) left_by(part)[n] = total.of[n];
                __threadfence();
            }
            __syncthreads();
            if (self == 0) {
                // The last ticket wraps the counter to zero, ready for the next launch.
                is_last = atomicInc(tickets + tile, n_parts - 1) == n_parts - 1u;
                if (is_last) __threadfence();
            }
            __syncthreads();
            if (!is_last) return;
            auto others_total = [&](int block) {
                Totals<N, Number> theirs;
                // Past this multiprocessor's cache, which knows nothing of what others have written.
                for (int n = 0; n < N; n++) theirs.of[n] = __ldcg(left_by(block) + n);
                return theirs;
            };
            total = in_first_lane(merged<4>(lane, has_work ? n_parts : 0, depth, others_total, nothing, merge), lane, merge);
        }
        if (has_work && lane == 0) job.finish(output, total);
    }

    template <int BATCH, typename Term, typename Total, typename Merge>
    DEVICE static Total merged(int first, int end, int step, Term term, const Total nothing, Merge merge) {
        Total total = nothing;
        for (; first < end; first += BATCH * step) {
            Total terms[BATCH];
#pragma unroll
            for (int n = 0; n < BATCH; n++) terms[n] = term(first + n * step < end ? first + n * step : first);
#pragma unroll
            for (int n = 0; n < BATCH; n++) total = merge(total, first + n * step < end ? terms[n] : nothing);
        }
        return total;
    }

    // Merges what the threads of an output have found.
    template <typename Total, typename Merge> DEVICE Total in_first_lane(Total total, int lane, Merge merge) const {
        if (along_terms) return across(total, depth, merge);
        __shared__ Total totals[THREADS];
        for (int n = depth; n > 1; n = (n + 1) / 2) {
            const int half = (n + 1) / 2;
            if (half <= lane && lane < n) totals[threadIdx.x] = total;
            __syncthreads();
            if (lane + half < n) total = merge(total, totals[threadIdx.x + half * width]);
        }
        return total;
    }
};
