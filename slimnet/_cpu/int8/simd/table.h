/* Builds one table. The including file defines TABLE, GROUP, VECTOR_BYTES and REGISTERS. */
#include <string.h>

#include "int8.h"

#if defined(__aarch64__) && GROUP == 4 && defined(__clang__)
#include <arm_neon.h>
#define CLANG_TARGET "dotprod"
#endif
#include "../../simd/target.h"

#include "vector.h"

#include "maps.h"
#include "tiles.h"
#if GROUP == 2
#include "winograd.h"
#endif

END_OF_TARGET

const sn_int8 TABLE = {
    .lanes = LANES,
    .group = GROUP,
#if defined(X86_TARGET) && GROUP == 4
    /* VNNI multiplies unsigned bytes by signed ones. */
    .offset = 128,
#endif
    .tile_vectors = TILE_VECTORS,
    .factor_bytes = sizeof(factor),
    .pack_factors = pack_factors,
    .pack_pairs = pack_pairs,
    .stage = stage,
    .product = product,
    .row_product = row_product,
#if GROUP == 2
    .winograd = winograd,
#endif
    .depthwise = depthwise,
    .pairwise = pairwise,
    .look_up = look_up,
    .quantize = quantize,
};
