/* AVX-512, float64. */
#if defined(__x86_64__)
#define TABLE sn_avx512_float64
#define REAL_BYTES 8
#define VECTOR_BYTES 64
#define REGISTERS 32
#define X86_TARGET "avx2,fma,prfchw,avx512f,avx512vl,avx512dq"
#include "table.h"
#endif
