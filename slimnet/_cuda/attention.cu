// Attention and its gradients. _base/heads.py describes the arrays.
//
// No matrix of scores is kept. A block owns TILE queries or TILE keys of one head and meets the
// others a tile at a time, so that each element of a result has one thread that adds to it.

#include "common.cuh"
#include "copies.cuh"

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

// Some of one head's vectors in shared memory, each filled with zeros to whole runs of four. An odd
// stride spreads them over the banks.
template <typename T> struct Vectors {
    Run<T, 4>* at;
    int n_fours;

    DEVICE Run<T, 4>& operator()(int vector, int four) const { return at[vector * (n_fours | 1) + four]; }
};

// A tile of queries and one of keys, and what they make together. attention.py counts its bytes.
//
// A team of threads takes one vector of a tile. Each thread of a query's team meets OWN of the keys.
template <typename T, int TILE> struct Meeting {
    static constexpr int TEAM = THREADS / TILE, OWN = (TILE + TEAM - 1) / TEAM;
    using Four = Run<T, 4>;
    using ByKey = T[OWN];

    const Heads<T>& heads;
    const int team = threadIdx.x / TEAM, lane = threadIdx.x % TEAM;
    int example, head, first_query, n_queries, first_key, n_keys;
    Vectors<T> queries, keys, values, grads;
    // By query and key.
    T (*weights)[TILE | 1], (*by_scores)[TILE | 1];
    // For the team's query: its greatest score, the sum of its powers, and that of the powers times
    // the weights' gradient. Until `pool`, the sums are over this thread's own keys.
    T most, total, mean;

    DEVICE Meeting(const Heads<T>& given, int number) : heads(given), example(number) {
        head = heads.n_heads.peel(example);
        Four* free = (Four*)dynamic_shared;
        auto take = [&](int size) {
            const Vectors<T> taken = {free, (size + 3) / 4};
            free = &taken(TILE, 0);
            return taken;
        };
        queries = take(heads.size.value), keys = take(heads.size.value);
        values = take(heads.value_size.value), grads = take(heads.value_size.value);
        weights = (T(*)[TILE | 1])free, by_scores = weights + TILE;
    }
    // Returns where the team's vector starts, in an array of sequences of `length`.
    DEVICE int start(int length, int first, int size) const {
        return ((example * length + first + team) * heads.n_heads.value + head) * size;
    }
    DEVICE int query_start(int size) const { return start(heads.n_queries, first_query, size); }
    DEVICE int key_start(int size) const { return start(heads.n_keys, first_key, size); }

    DEVICE void load(const Vectors<T>& vectors, const T* source, int size, int n_vectors) const {
        for (int i = lane; i < 4 * vectors.n_fours; i += TEAM)
            start_copy<1>((T*)&vectors(team, 0) + i, source + i, (team < n_vectors) & (i < size));
    }
    // After these two, `arrive` must come before the vectors are read.
    DEVICE void load_queries(int first, const T* grad) {
        const int size = heads.size.value, value_size = heads.value_size.value;
        first_query = first, n_queries = min(TILE, heads.n_queries - first);
        most = (T)-infinity(), total = mean = 0;
        __syncthreads();
        load(queries, heads.queries + query_start(size), size, n_queries);
        if (grad) load(grads, grad + query_start(value_size), value_size, n_queries);
    }
    DEVICE void load_keys(int first) {
        const int size = heads.size.value, value_size = heads.value_size.value;
        first_key = first, n_keys = min(TILE, heads.n_keys - first);
        __syncthreads();
        load(keys, heads.keys + key_start(size), size, n_keys);
        load(values, heads.values + key_start(value_size), value_size, n_keys);
    }
    DEVICE void arrive() const { group_copies(), await_copies<0>(); }
    // The keys that any of the queries can see.
    DEVICE int n_seen() const { return heads.is_causal ? min(heads.n_keys, first_query + n_queries) : heads.n_keys; }

    // Calls `visit(n, key)` for this thread's keys.
    template <typename Visit> DEVICE void each_key(Visit visit) const {
#pragma unroll
        for (int n = 0; n < OWN; n++) if (team < n_queries && lane + n * TEAM < n_keys) visit(n, lane + n * TEAM);
    }
    // Fused as written, so that each kernel finds the very same scores.
    DEVICE void dot(ByKey& sums, const Vectors<T>& of_queries, const Vectors<T>& of_keys) const {
        for (T& sum : sums) sum = 0;
        for (int four = 0; four < of_keys.n_fours && lane < TILE; four++) {
            const Four a = of_queries(team, four);
#pragma unroll
            for (int n = 0; n < OWN; n++) {
                const Four b = of_keys(lane + n * TEAM, four);
#pragma unroll
                for (int i = 0; i < 4; i++) sums[n] = fma(a.of[i], b.of[i], sums[n]);
            }
        }
    }
    // Calls `finish(four, sums)` with this thread's share of a sum of vectors, each times its factor.
    template <typename Finish>
    DEVICE void mix(const Vectors<T>& vectors, int n_vectors, const T* factors, int stride, Finish finish) const {
        for (int four = lane; four < vectors.n_fours; four += TEAM) {
            Four sums = {};
#pragma unroll 4
            for (int n = 0; n < n_vectors; n++) {
                const Four vector = vectors(n, four);
#pragma unroll
                for (int i = 0; i < 4; i++) sums.of[i] += factors[n * stride] * vector.of[i];
            }
            finish(four, sums);
        }
    }
    // Returns a `finish` that writes to a vector of `size` in an array, or adds to it.
    DEVICE static auto into(T* vector, int size, bool adds) {
        return [=](int four, Four sums) {
            T* own = vector + 4 * four;
#pragma unroll
            for (int i = 0; i < 4; i++) if (adds && 4 * four + i < size) sums.of[i] += own[i];
#pragma unroll
            for (int i = 0; i < 4; i++) if (4 * four + i < size) own[i] = sums.of[i];
        };
    }

    DEVICE T mask(int k) const {
        if (!heads.masks) return 0;
        return heads.masks[heads.mask_starts[example * heads.n_heads.value + head]
                           + (first_query + team) * heads.mask_query_stride + (first_key + k) * heads.mask_key_stride];
    }
    DEVICE T score(int k, T product) const {
        const T never = (T)-infinity(), term = mask(k);
        if (heads.is_causal && first_key + k > first_query + team) return never;
        return term == never ? heads.fill : fma(product, heads.scale, term);
    }
    // Until a query has seen a key its powers are zeros, and not NaN.
    DEVICE T power(T score) const { return exp(score - (most == (T)-infinity() ? 0 : most)); }
    DEVICE T share() const { return heads.empty_is_zero && total == 0 ? 0 : 1 / total; }

    // Takes the keys into the query's sums, and leaves their powers in `weights`. Returns the factor
    // by which earlier sums have shrunk.
    DEVICE T absorb(bool has_grads) {
        ByKey scores, by_weights = {};
        dot(scores, queries, keys);
        if (has_grads) dot(by_weights, grads, values);
        const T earlier = most;
        each_key([&](int n, int k) { most = greater(most, scores[n] = score(k, scores[n])); });
        most = across(most, TEAM, Greater{});
        const T shrinkage = power(earlier);
        total *= shrinkage, mean *= shrinkage;
        each_key([&](int n, int k) {
            const T weight = weights[team][k] = power(scores[n]);
            total += weight, mean += weight * by_weights[n];
        });
        return shrinkage;
    }
    DEVICE void pool() { total = across(total, TEAM, Plus{}), mean = across(mean, TEAM, Plus{}); }
    // Given the query's whole sums, leaves the weights and the scores' gradient.
    DEVICE void differentiate() const {
        ByKey products, by_weights;
        dot(products, queries, keys), dot(by_weights, grads, values);
        const T own_share = share();
        each_key([&](int n, int k) {
            const T weight = weights[team][k] = power(score(k, products[n])) * own_share;
            const T by_score = (by_weights[n] - mean * own_share) * weight * heads.scale;
            by_scores[team][k] = by_score * (mask(k) != (T)-infinity());
        });
        __syncthreads();
    }
};

template <typename T, int TILE> struct Attention {
    T* out;
    Heads<T> heads;
    Divisor n_tiles;

    DEVICE void run(Place at) const {
        const int tile = n_tiles.peel(at.block), size = heads.value_size.value;
        Meeting<T, TILE> m(heads, at.block);
        m.load_queries(tile * TILE, nullptr);
        for (int first = 0; first < m.n_seen(); first += TILE) {
            m.load_keys(first), m.arrive();
            const T shrinkage = m.absorb(false);
            __syncthreads();
            if (m.team >= m.n_queries) continue;
            m.mix(m.values, m.n_keys, m.weights[m.team], 1, [&](int four, Run<T, 4> sums) {
                // There is no gradient here, so its room holds the sums.
                Run<T, 4>& kept = m.grads(m.team, four);
                if (first) for (int i = 0; i < 4; i++) sums.of[i] += kept.of[i] * shrinkage;
                kept = sums;
            });
        }
        m.pool();
        __syncthreads();
        const T share = m.share(), *sums = m.grads(m.team, 0).of;
        for (int i = m.lane; i < size && m.team < m.n_queries; i += m.TEAM) out[m.query_start(size) + i] = sums[i] * share;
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
        const int tile = n_tiles.peel(at.block), size = heads.size.value;
        Meeting<T, TILE> m(heads, at.block);
        m.load_queries(tile * TILE, grad);
        for (int first = 0; first < m.n_seen(); first += TILE) m.load_keys(first), m.arrive(), m.absorb(true);
        m.pool();
        const bool has_query = m.team < m.n_queries;
        if (has_query && m.lane == 0) {
            T* summary = summaries + m.query_start(3);
            summary[0] = m.most, summary[1] = m.total, summary[2] = m.mean;
        }
        // Backwards, since the last keys are still at hand.
        const int last = m.first_key;
        for (int first = last; first >= 0; first -= TILE) {
            if (first != last) m.load_keys(first), m.arrive();
            m.differentiate();
            if (has_query)
                m.mix(m.keys, m.n_keys, m.by_scores[m.team], 1, m.into(by_queries + m.query_start(size), size, first != last));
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
        const int tile = n_tiles.peel(at.block), size = heads.size.value, value_size = heads.value_size.value;
        Meeting<T, TILE> m(heads, at.block);
        m.load_keys(tile * TILE);
        // Keys that no query sees still get a round, which writes their zeros.
        const int earliest = heads.is_causal ? min(m.first_key, heads.n_queries - 1) : 0;
        for (int first = earliest; first < heads.n_queries; first += TILE) {
            m.load_queries(first, grad);
            if (m.team < m.n_queries) {
                const T* summary = summaries + m.query_start(3);
                m.most = summary[0], m.total = summary[1], m.mean = summary[2];
            }
            m.arrive(), m.differentiate();
            if (m.team >= m.n_keys) continue;
            const bool adds = first != earliest;
            m.mix(m.queries, m.n_queries, m.by_scores[0] + m.team, TILE | 1, m.into(by_keys + m.key_start(size), size, adds));
            m.mix(m.grads, m.n_queries, m.weights[0] + m.team, TILE | 1,
                  m.into(by_values + m.key_start(value_size), value_size, adds));
        }
    }
};
