/* Which tables this CPU can run. */
#include <string.h>

#include "simd.h"

#define OFFER(set, condition)                                       \
    if (!strcmp(name, #set) && (condition)) {                       \
        extern const sn_simd sn_##set##_float32, sn_##set##_float64; \
        return itemsize == 4 ? &sn_##set##_float32 : &sn_##set##_float64; \
    }

const sn_simd *sn_find_simd(const char *name, int itemsize) {
#if defined(__x86_64__)
    int avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    int avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                 __builtin_cpu_supports("avx512dq");
    extern const sn_simd sn_avx512_narrow_float32;
    if (!strcmp(name, "avx512_narrow") && avx512 && itemsize == 4) return &sn_avx512_narrow_float32;
    OFFER(avx512, avx512)
    OFFER(avx2, avx2)
#elif defined(__aarch64__)
    OFFER(neon, 1)
#endif
    OFFER(baseline, 1)
    return NULL;
}

#if defined(__x86_64__)
#include <cpuid.h>

int sn_splits_wide_vectors(void) {
    /* Family 0x19 is AMD's Zen 3 and 4; the family is 0xF plus its extension. */
    unsigned eax = 0, ebx, ecx, edx;
    __get_cpuid(1, &eax, &ebx, &ecx, &edx);
    return __builtin_cpu_is("amd") && (eax >> 20 & 0xFF) == 0x19 - 0xF;
}
#else
int sn_splits_wide_vectors(void) { return 0; }
#endif
