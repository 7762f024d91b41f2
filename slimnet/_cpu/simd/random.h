/* Philox 4x32-10, as _base/philox.py defines the stream. The loops are plain so as to vectorize. */

enum { BLOCKS = 64, PER_BLOCK = 16 / REAL_BYTES };

static void uniform(char *target, ptrdiff_t first, ptrdiff_t size, uint64_t key, uint64_t draw) {
    for (ptrdiff_t done = 0; done < size; done += BLOCKS * PER_BLOCK) {
        real numbers[BLOCKS * PER_BLOCK];
        const ptrdiff_t count = MIN(BLOCKS * PER_BLOCK, size - done);
        for (ptrdiff_t block = 0; block < (count + PER_BLOCK - 1) / PER_BLOCK; block++) {
            uint64_t index = (uint64_t)(first + done) / PER_BLOCK + block;
            uint32_t w[4] = {(uint32_t)index, index >> 32, (uint32_t)draw, draw >> 32};
            UNROLLED(uint32_t round = 0; round < 10; round++) {
                uint64_t p = (uint64_t)w[0] * 0xD2511F53u, q = (uint64_t)w[2] * 0xCD9E8D57u;
                w[0] = (uint32_t)(q >> 32) ^ w[1] ^ ((uint32_t)key + round * 0x9E3779B9u);
                w[2] = (uint32_t)(p >> 32) ^ w[3] ^ ((uint32_t)(key >> 32) + round * 0xBB67AE85u);
                w[1] = (uint32_t)q, w[3] = (uint32_t)p;
            }
            UNROLLED(int k = 0; k < PER_BLOCK; k++) {
                numbers[block * PER_BLOCK + k] = FOR_REAL(
                    (int32_t)(w[k] >> 8) * 0x1p-24f,
                    (int64_t)(((uint64_t)w[2 * k] << 32 | w[2 * k + 1]) >> 11) * 0x1p-53);
            }
        }
        memcpy((real *)target + done, numbers, count * sizeof(real));
    }
}
