/* NEON with the dot product of ARMv8.2. */
#if defined(__aarch64__)
#define TABLE sn_int8_dotprod
#define GROUP 4
#define VECTOR_BYTES 16
#define REGISTERS 32
#define NEON
#include "table.h"
#endif
