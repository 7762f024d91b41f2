/* NEON. */
#if defined(__aarch64__)
#define TABLE sn_int8_neon
#define GROUP 2
#define VECTOR_BYTES 16
#define REGISTERS 32
#define NEON
#include "table.h"
#endif
