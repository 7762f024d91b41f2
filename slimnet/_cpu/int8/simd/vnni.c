/* AVX-512 with VNNI. */
#if defined(__x86_64__)
#define TABLE sn_int8_vnni
#define GROUP 4
#define VECTOR_BYTES 64
#define REGISTERS 32
#define X86_TARGET "avx2,avx512f,avx512vl,avx512bw,avx512dq,avx512vnni"
#include "table.h"
#endif
