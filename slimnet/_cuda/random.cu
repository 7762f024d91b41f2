// The random stream of _base/philox.py. `state` holds the key and the number of earlier draws.

#include "common.cuh"

struct Words {
    unsigned of[4];

    // Returns number `n` of the block's four float32 or two float64 numbers in [0, 1).
    template <typename T> DEVICE T uniform(int n) const {
        if constexpr (sizeof(T) == 4) return (of[n] >> 8) * 0x1p-24f;
        else return (((uint64)of[2 * n] << 32 | of[2 * n + 1]) >> 11) * 0x1p-53;
    }
};

DEVICE Words philox(uint64 key, uint64 draw, unsigned block) {
    unsigned a = block, b = 0, c = (unsigned)draw, d = (unsigned)(draw >> 32);
    unsigned key_low = (unsigned)key, key_high = (unsigned)(key >> 32);
#pragma unroll
    for (int round = 0; round < 10; round++) {
        const uint64 first = a * 0xD2511F53ULL, second = c * 0xCD9E8D57ULL;
        a = (unsigned)(second >> 32) ^ b ^ key_low;
        b = (unsigned)second;
        c = (unsigned)(first >> 32) ^ d ^ key_high;
        d = (unsigned)first;
        key_low += 0x9E3779B9;
        key_high += 0xBB67AE85;
    }
    return {{a, b, c, d}};
}

// Numbers in [0, 1) or, given the chance to `keep`, a dropout mask made from them.
template <typename T> struct Uniform {
    T* out;
    const int64* state;
    const T* keep;
    int* failed;
    int size;

    DEVICE void run(Place at) const {
        constexpr int PER_BLOCK = sizeof(Words) / sizeof(T);
        const T chance = keep ? *keep : 1;
        if (!(chance > 0 && chance <= 1)) *failed = 1;
        EACH(block, (size + PER_BLOCK - 1) / PER_BLOCK, at) {
            const Words words = philox(state[0], state[1], block);
#pragma unroll
            for (int n = 0; n < PER_BLOCK; n++) {
                const T number = words.uniform<T>(n);
                const int i = block * PER_BLOCK + n;
                if (i < size) out[i] = !keep ? number : number < chance ? 1 / chance : 0;
            }
        }
    }
};

template <typename T> struct Normal {
    T* out;
    const int64* state;
    double bound;
    int size;

    DEVICE void run(Place at) const {
        EACH(i, size, at) {
            uint64 key = state[0];
            double value;
            do {
                const Words words = philox(key++, state[1], i);
                const double radius = sqrt(-2 * log1p(-words.uniform<double>(0)));
                value = radius * cos(6.283185307179586 * words.uniform<double>(1));
            } while (!(fabs(value) < bound));
            out[i] = (T)value;
        }
    }
};
