/* AVX-512's registers and masks at half the width, which wastes fewer lanes on odd layers. */
#if defined(__x86_64__)
#define TABLE sn_avx512_narrow_float32
#define REAL_BYTES 4
#define VECTOR_BYTES 32
#define REGISTERS 32
#define X86_TARGET "avx2,fma,prfchw,avx512f,avx512vl,avx512dq"
#include "table.h"
#endif
