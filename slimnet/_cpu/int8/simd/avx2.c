/* AVX2. Its product of bytes saturates, so it multiplies int16. */
#if defined(__x86_64__)
#define TABLE sn_int8_avx2
#define GROUP 2
#define VECTOR_BYTES 32
#define REGISTERS 16
#define X86_TARGET "avx2"
#include "table.h"
#endif
