/* Any processor. */
#define TABLE sn_int8_baseline
#define GROUP 2
#define VECTOR_BYTES 16
#define REGISTERS 16
#include "table.h"
