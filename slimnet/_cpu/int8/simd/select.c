/* Which tables this CPU can run. */
#include <string.h>

#include "int8.h"

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#define HAS_DOT_PRODUCT (getauxval(AT_HWCAP) & HWCAP_ASIMDDP)
#elif defined(__ARM_FEATURE_DOTPROD)
#define HAS_DOT_PRODUCT 1
#else
#define HAS_DOT_PRODUCT 0
#endif

#define OFFER(set, condition)                 \
    if (!strcmp(name, #set) && (condition)) { \
        extern const sn_int8 sn_int8_##set;   \
        return &sn_int8_##set;                \
    }

const sn_int8 *sn_find_int8(const char *name) {
#if defined(__x86_64__)
    OFFER(vnni, __builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw") &&
                    __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq"))
    OFFER(avx2, __builtin_cpu_supports("avx2"))
#elif defined(__aarch64__)
    OFFER(dotprod, HAS_DOT_PRODUCT)
    OFFER(neon, 1)
#endif
    OFFER(baseline, 1)
    return NULL;
}
