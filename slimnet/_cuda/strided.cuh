// Walks up to four arrays of one shape and of any strides together.

constexpr int MAX_RANK = 8;

struct Offsets {
    int of[4];
};

// The innermost axis comes first.
struct Walk {
    int size;
    int rank;
    Divisor sizes[8];
    int strides[32];

    DEVICE Offsets operator()(int index) const {
        Offsets offsets = {};
#pragma unroll
        for (int axis = 0; axis < MAX_RANK; axis++) {
            if (axis == rank) break;
            const int digit = axis + 1 == rank ? index : sizes[axis].peel(index);
#pragma unroll
            for (int array = 0; array < 4; array++) offsets.of[array] += digit * strides[4 * axis + array];
        }
        return offsets;
    }
};
