/* NEON, float32. */
#if defined(__aarch64__)
#define TABLE sn_neon_float32
#define REAL_BYTES 4
#define VECTOR_BYTES 16
#define REGISTERS 32
#include "table.h"
#endif
