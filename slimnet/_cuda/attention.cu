// Attention and its gradients. _base/heads.py describes the arrays.
//
// No matrix of scores is kept. A block owns TILE queries or TILE keys of one head and meets the
// others a tile at a time, so that each element of a result has one thread that adds to it.

#include "common.cuh"

template <typename T> struct Heads {
    const T* queries;
    const T* keys;
    const T* values;
    const T* masks;
    const int* mask_starts;
    int mask_query_stride;
    int mask_key_stride;
    int n_queries;
    int n_keys;
    Divisor n_heads;
    Divisor size;
    Divisor value_size;
    T scale;
    T fill;
    int is_causal;
    int empty_is_zero;
};

// Some of one head's vectors, in shared memory. An odd stride spreads them over the banks.
template <typename T> struct Vectors {
    T* at;
    int stride;

    DEVICE T& operator()(int vector, int i) const { return at[vector * stride + i]; }
    DEVICE T dot(int vector, const Vectors& others, int other, int size) const {
        T sum = 0;
        for (int i = 0; i < size; i++) sum += (*this)(vector, i) * others(other, i);
        return sum;
    }
};

// A tile of queries and one of keys, and what they make together. attention.py counts its bytes.
template <typename T, int TILE> struct Meeting {
    const Heads<T>& heads;
    int example, head, first_query, n_queries, first_key, n_keys;
    Vectors<T> queries, keys, values, grads, weights, by_weights;
    // For each query: its greatest score, the sum of its powers, the weighted mean of `by_weights`,
    // and the factor by which earlier sums shrank with the latest keys.
    T *most, *total, *mean, *shrinkage;

    DEVICE Meeting(const Heads<T>& given, int number) : heads(given), example(number) {
        head = heads.n_heads.peel(example);
        T* free = (T*)dynamic_shared;
        auto take = [&](int size) {
            free += TILE * (size | 1);
            return Vectors<T>{free - TILE * (size | 1), size | 1};
        };
        queries = take(heads.size.value), keys = take(heads.size.value);
        values = take(heads.value_size.value), grads = take(heads.value_size.value);
        weights = take(TILE), by_weights = take(TILE);
        most = take(1).at, total = take(1).at, mean = take(1).at, shrinkage = take(1).at;
    }
    // Returns where one of this head's vectors starts, in an array of sequences of `length`.
    DEVICE int start(int length, int time, int size) const {
        return ((example * length + time) * heads.n_heads.value + head) * size;
    }
    // Calls `visit(vector, i, index in the array)` for the elements of `n` vectors from `first` on.
    template <typename Visit> DEVICE void each(int length, int first, int n, const Divisor& size, Visit visit) const {
        EACH_OF(element, n * size.value) {
            int vector = element;
            const int i = size.peel(vector);
            visit(vector, i, start(length, first + vector, size.value) + i);
        }
    }
    template <typename Visit> DEVICE void each_of_queries(const Divisor& size, Visit visit) const {
        each(heads.n_queries, first_query, n_queries, size, visit);
    }
    template <typename Visit> DEVICE void each_of_keys(const Divisor& size, Visit visit) const {
        each(heads.n_keys, first_key, n_keys, size, visit);
    }
    template <typename Visit> DEVICE void each_pair(Visit visit) const {
        EACH_OF(pair, n_queries * TILE) if (pair % TILE < n_keys) visit(pair / TILE, pair % TILE);
    }

    DEVICE void load_queries(int first, const T* grad) {
        first_query = first, n_queries = min(TILE, heads.n_queries - first);
        __syncthreads();
        each_of_queries(heads.size, [&](int q, int i, int index) { queries(q, i) = heads.queries[index]; });
        if (grad) each_of_queries(heads.value_size, [&](int q, int i, int index) { grads(q, i) = grad[index]; });
        EACH_OF(q, n_queries) most[q] = (T)-infinity(), total[q] = mean[q] = 0;
    }
    DEVICE void load_keys(int first) {
        first_key = first, n_keys = min(TILE, heads.n_keys - first);
        __syncthreads();
        each_of_keys(heads.size, [&](int k, int i, int index) { keys(k, i) = heads.keys[index]; });
        each_of_keys(heads.value_size, [&](int k, int i, int index) { values(k, i) = heads.values[index]; });
        __syncthreads();
    }
    // The keys that any of the queries can see.
    DEVICE int n_seen() const { return heads.is_causal ? min(heads.n_keys, first_query + n_queries) : heads.n_keys; }
    // Where a query's three numbers lie among the summaries.
    DEVICE int summary(int q) const { return start(heads.n_queries, first_query + q, 3); }

    DEVICE T mask(int q, int k) const {
        if (!heads.masks) return 0;
        return heads.masks[heads.mask_starts[example * heads.n_heads.value + head]
                           + (first_query + q) * heads.mask_query_stride + (first_key + k) * heads.mask_key_stride];
    }
    DEVICE T score(int q, int k) const {
        const T never = (T)-infinity(), term = mask(q, k);
        if (heads.is_causal && first_key + k > first_query + q) return never;
        // Fused or not as written, so that each kernel finds the very same score.
        return term == never ? heads.fill : fma(queries.dot(q, keys, k, heads.size.value), heads.scale, term);
    }
    // Until a query has seen a key its powers are zeros, and not NaN.
    DEVICE T power(int q, T score) const { return exp(score - (most[q] == (T)-infinity() ? 0 : most[q])); }
    DEVICE T share(int q) const { return heads.empty_is_zero && total[q] == 0 ? 0 : 1 / total[q]; }

    // Takes the keys into each query's sums, and leaves their powers in `weights`.
    DEVICE void absorb(bool has_grads) const {
        each_pair([&](int q, int k) {
            weights(q, k) = score(q, k);
            if (has_grads) by_weights(q, k) = grads.dot(q, values, k, heads.value_size.value);
        });
        __syncthreads();
        EACH_OF(q, n_queries) {
            const T earlier = most[q];
            T greatest = earlier;
            for (int k = 0; k < n_keys; k++) greatest = greater(greatest, weights(q, k));
            most[q] = greatest;
            shrinkage[q] = power(q, earlier);
        }
        __syncthreads();
        each_pair([&](int q, int k) { weights(q, k) = power(q, weights(q, k)); });
        __syncthreads();
        EACH_OF(q, n_queries) {
            T sum = 0;
            for (int k = 0; k < n_keys; k++) sum += weights(q, k);
            total[q] = total[q] * shrinkage[q] + sum;
            if (has_grads) mean[q] = mean[q] * shrinkage[q] + weights.dot(q, by_weights, q, n_keys);
        }
    }
    // Given each query's whole sums, leaves the weights, and in `by_weights` the scores' gradient.
    DEVICE void differentiate() const {
        each_pair([&](int q, int k) {
            const T weight = weights(q, k) = power(q, score(q, k)) * share(q);
            const T by_weight = grads.dot(q, values, k, heads.value_size.value);
            const T by_score = (by_weight - mean[q] * share(q)) * weight * heads.scale;
            by_weights(q, k) = by_score * (mask(q, k) != (T)-infinity());
        });
        __syncthreads();
    }
};

template <typename T, int TILE> struct Attention {
    T* out;
    Heads<T> heads;
    Divisor n_tiles;

    DEVICE void run(Place at) const {
        const int tile = n_tiles.peel(at.block);
        Meeting<T, TILE> m(heads, at.block);
        m.load_queries(tile * TILE, nullptr);
        for (int first = 0; first < m.n_seen(); first += TILE) {
            m.load_keys(first);
            m.absorb(false);
            m.each_of_queries(heads.value_size, [&](int q, int i, int) {
                T sum = 0;
                for (int k = 0; k < m.n_keys; k++) sum += m.weights(q, k) * m.values(k, i);
                // There is no gradient here, so its room holds the sums.
                m.grads(q, i) = first ? m.grads(q, i) * m.shrinkage[q] + sum : sum;
            });
        }
        __syncthreads();
        m.each_of_queries(heads.value_size, [&](int q, int i, int index) { out[index] = m.grads(q, i) * m.share(q); });
    }
};

// Goes over the keys twice: for each query's sums, which it leaves in `summaries`, and for the gradient.
template <typename T, int TILE> struct AttentionByQueries {
    T* by_queries;
    T* summaries;
    const T* grad;
    Heads<T> heads;
    Divisor n_tiles;

    DEVICE void run(Place at) const {
        const int tile = n_tiles.peel(at.block);
        Meeting<T, TILE> m(heads, at.block);
        m.load_queries(tile * TILE, grad);
        for (int first = 0; first < m.n_seen(); first += TILE) {
            m.load_keys(first);
            m.absorb(true);
        }
        EACH_OF(q, m.n_queries) {
            T* summary = summaries + m.summary(q);
            summary[0] = m.most[q], summary[1] = m.total[q], summary[2] = m.mean[q];
        }
        for (int first = 0; first < m.n_seen(); first += TILE) {
            m.load_keys(first);
            m.differentiate();
            m.each_of_queries(heads.size, [&](int q, int i, int index) {
                T sum = 0;
                for (int k = 0; k < m.n_keys; k++) sum += m.by_weights(q, k) * m.keys(k, i);
                by_queries[index] = first ? by_queries[index] + sum : sum;
            });
        }
    }
};

template <typename T, int TILE> struct AttentionByKeys {
    T* by_keys;
    T* by_values;
    const T* summaries;
    const T* grad;
    Heads<T> heads;
    Divisor n_tiles;

    DEVICE void run(Place at) const {
        const int tile = n_tiles.peel(at.block);
        Meeting<T, TILE> m(heads, at.block);
        m.load_keys(tile * TILE);
        m.each_of_keys(heads.size, [&](int, int, int index) { by_keys[index] = 0; });
        m.each_of_keys(heads.value_size, [&](int, int, int index) { by_values[index] = 0; });
        for (int first = heads.is_causal ? m.first_key : 0; first < heads.n_queries; first += TILE) {
            m.load_queries(first, grad);
            EACH_OF(q, m.n_queries) {
                const T* summary = summaries + m.summary(q);
                m.most[q] = summary[0], m.total[q] = summary[1], m.mean[q] = summary[2];
            }
            __syncthreads();
            m.differentiate();
            auto add = [&](T* out, const Divisor& size, const Vectors<T>& factors, const Vectors<T>& vectors) {
                m.each_of_keys(size, [&](int k, int i, int index) {
                    T sum = 0;
                    for (int q = 0; q < m.n_queries; q++) sum += factors(q, k) * vectors(q, i);
                    out[index] += sum;
                });
            };
            add(by_keys, heads.size, m.by_weights, m.queries);
            add(by_values, heads.value_size, m.weights, m.grads);
        }
    }
};
