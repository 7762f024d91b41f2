/* Whatever the compiler makes of 16-byte vectors, float32. */
#define TABLE sn_baseline_float32
#define REAL_BYTES 4
#define VECTOR_BYTES 16
#define REGISTERS 16
#include "table.h"
