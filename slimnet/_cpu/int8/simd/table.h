/* Builds one table. The including file defines TABLE, GROUP, VECTOR_BYTES and REGISTERS. */
#include <string.h>

#include "int8.h"

#if defined(X86_TARGET)
#include <immintrin.h>
#define PRAGMA_TEXT(words) _Pragma(#words)
#define PRAGMA(words) PRAGMA_TEXT(words)
#if defined(__clang__)
PRAGMA(clang attribute push(__attribute__((target(X86_TARGET))), apply_to = function))
#else
PRAGMA(GCC target(X86_TARGET))
#endif
#elif defined(__aarch64__) && GROUP == 4 && defined(__clang__)
#include <arm_neon.h>
#pragma clang attribute push(__attribute__((target("dotprod"))), apply_to = function)
#endif

#include "vector.h"

#include "maps.h"
#include "tiles.h"
#if GROUP == 2
#include "winograd.h"
#endif

#if (defined(X86_TARGET) || (defined(__aarch64__) && GROUP == 4)) && defined(__clang__)
#pragma clang attribute pop
#endif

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
