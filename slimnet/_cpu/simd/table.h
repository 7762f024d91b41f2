/* Builds one table. The including file defines TABLE, REAL_BYTES, VECTOR_BYTES and REGISTERS. */
#include <math.h>
#include <string.h>

#include "simd.h"
#include "target.h"

#include "vector.h"

#include "functions.h"

#include "columns.h"
#include "gelu.h"
#include "lstm.h"
#include "maps.h"
#include "packing.h"
#include "pooling.h"
#include "random.h"
#include "softmax.h"
#include "tile.h"

#include "attention.h"
#include "depthwise.h"
#include "gru.h"
#include "layer_norm.h"
#include "updates.h"
#include "winograd.h"
#include "winograd_products.h"

END_OF_TARGET

#define MAP_POINTER(name) map_##name,

const sn_simd TABLE = {
    .itemsize = REAL_BYTES,
    .lanes = LANES,
    .tile_vectors = TILE_VECTORS,
    .depthwise_vectors = DEPTHWISE_VECTORS,
    .tile_rows = TILE_ROWS(TILE_VECTORS),
    .depthwise_taps = DEPTHWISE_TAPS,
    .product = product,
    .depthwise_product = depthwise_product,
    .depthwise = depthwise,
    .depthwise_gradient = depthwise_gradient,
    .pack = pack,
    .pad_rows = pad_rows,
    .pad_pixels = pad_pixels,
    .winograd_input = winograd_input,
    .winograd_output = winograd_output,
    .winograd_gradient = winograd_gradient,
    .winograd_product = winograd_product,
    .winograd_sum = winograd_sum,
    .winograd_filter = winograd_filter,
    .winograd_filter_gradient = winograd_filter_gradient,
    .map = {SN_MAPS(MAP_POINTER)},
    .sums = sums,
    .affine = affine,
    .sum_of_squares = sum_of_squares,
    .all_finite = all_finite,
    .pool = pool,
    .pool_gradient = pool_gradient,
    .softmax = softmax,
    .update = update,
    .lstm_gates = lstm_gates,
    .lstm_gates_gradient = lstm_gates_gradient,
    .gru_gates = gru_gates,
    .gru_state = gru_state,
    .gru_state_gradient = gru_state_gradient,
    .gru_reset_gradient = gru_reset_gradient,
    .layer_norm = layer_norm,
    .layer_norm_gradient = layer_norm_gradient,
    .attention_weights = attention_weights,
    .attention_gradient = attention_gradient,
    .uniform = uniform,
};
