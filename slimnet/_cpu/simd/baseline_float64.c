/* Whatever the compiler makes of 16-byte vectors, float64. */
#define TABLE sn_baseline_float64
#define REAL_BYTES 8
#define VECTOR_BYTES 16
#define REGISTERS 16
#include "table.h"
