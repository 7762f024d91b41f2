/* NEON, float64. */
#if defined(__aarch64__)
#define TABLE sn_neon_float64
#define REAL_BYTES 8
#define VECTOR_BYTES 16
#define REGISTERS 32
#include "table.h"
#endif
