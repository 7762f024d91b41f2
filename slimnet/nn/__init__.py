"""Ops for neural networks."""

from slimnet._base.unsupported import no_attribute as _no_attribute
from slimnet._layers.convolution import conv1d
from slimnet._layers.loss_scaling import compute_average_loss, scale_regularization_loss
from slimnet._layers.rnn import (
    bidirectional_dynamic_rnn,
    dynamic_rnn,
    static_bidirectional_rnn,
    static_rnn,
)
from slimnet._ops.activations import (
    elu,
    leaky_relu,
    relu,
    relu6,
    selu,
    sigmoid,
    softplus,
    softsign,
    swish,
    tanh,
)
from slimnet._ops.activations import swish as silu
from slimnet._ops.arithmetic import bias_add
from slimnet._ops.conv import conv2d, conv2d_transpose, depthwise_conv2d, separable_conv2d
from slimnet._ops.gated import gelu, hard_swish
from slimnet._ops.grouped import grouped_conv2d
from slimnet._ops.norm import batch_normalization, fused_batch_norm, l2_normalize, moments
from slimnet._ops.pool import avg_pool, max_pool
from slimnet._ops.random import dropout
from slimnet._ops.resize import resize
from slimnet._ops.shorthands import xw_plus_b
from slimnet._ops.softmax import (
    log_softmax,
    sigmoid_cross_entropy_with_logits,
    softmax,
    softmax_cross_entropy_with_logits,
    softmax_cross_entropy_with_logits_v2,
    sparse_softmax_cross_entropy_with_logits,
    weighted_cross_entropy_with_logits,
)
from slimnet._ops.sorting import top_k
from slimnet._ops.statistics import in_top_k, zero_fraction
from slimnet._variables.embedding import embedding_lookup
from slimnet._variables.regularizers import l2_loss
from slimnet.nn import rnn_cell

__all__ = [
    "avg_pool",
    "batch_normalization",
    "bias_add",
    "bidirectional_dynamic_rnn",
    "compute_average_loss",
    "conv1d",
    "conv2d",
    "conv2d_transpose",
    "depthwise_conv2d",
    "dropout",
    "dynamic_rnn",
    "elu",
    "embedding_lookup",
    "fused_batch_norm",
    "gelu",
    "grouped_conv2d",
    "hard_swish",
    "in_top_k",
    "l2_loss",
    "l2_normalize",
    "leaky_relu",
    "log_softmax",
    "max_pool",
    "moments",
    "relu",
    "relu6",
    "resize",
    "rnn_cell",
    "scale_regularization_loss",
    "selu",
    "separable_conv2d",
    "sigmoid",
    "sigmoid_cross_entropy_with_logits",
    "silu",
    "softmax",
    "softmax_cross_entropy_with_logits",
    "softmax_cross_entropy_with_logits_v2",
    "softplus",
    "softsign",
    "sparse_softmax_cross_entropy_with_logits",
    "static_bidirectional_rnn",
    "static_rnn",
    "swish",
    "tanh",
    "top_k",
    "weighted_cross_entropy_with_logits",
    "xw_plus_b",
    "zero_fraction",
]


def __getattr__(name: str) -> object:
    raise _no_attribute(__name__, name)
