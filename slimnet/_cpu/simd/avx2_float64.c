/* AVX2 with FMA, float64. */
#if defined(__x86_64__)
#define TABLE sn_avx2_float64
#define REAL_BYTES 8
#define VECTOR_BYTES 32
#define REGISTERS 16
#define X86_TARGET "avx2,fma,prfchw"
#include "table.h"
#endif
