"""Layers, argument scopes and the training loop, under the names that TF-Slim gave them."""

from importlib import import_module as _import_module
from typing import Any as _Any

from slimnet._base.unsupported import no_attribute as _no_attribute
from slimnet._layers.arg_scope import (
    add_arg_scope,
    arg_scope,
    arg_scope_func_key,
    arg_scoped_arguments,
    current_arg_scope,
    has_arg_scope,
)
from slimnet._layers.convolution import (
    convolution,
    convolution1d,
    convolution2d,
    convolution2d_transpose,
    separable_convolution2d,
)
from slimnet._layers.convolution import convolution1d as conv1d
from slimnet._layers.convolution import convolution2d as conv2d
from slimnet._layers.convolution import convolution2d_transpose as conv2d_transpose
from slimnet._layers.convolution import separable_convolution2d as separable_conv2d
from slimnet._layers.core import (
    bias_add,
    dropout,
    elu,
    flatten,
    fully_connected,
    linear,
    one_hot_encoding,
    relu,
    relu6,
    softmax,
)
from slimnet._layers.normalization import batch_norm, layer_norm, unit_norm
from slimnet._layers.pooling import avg_pool2d, max_pool2d, pool
from slimnet._layers.repetition import repeat, stack
from slimnet._layers.transformer import embedding, multi_head_attention
from slimnet._layers.variables import (
    add_model_variable,
    filter_variables,
    get_local_variables,
    get_model_variables,
    get_trainable_variables,
    get_unique_variable,
    get_variable_full_name,
    get_variables,
    get_variables_by_name,
    get_variables_by_suffix,
    get_variables_to_restore,
    global_variable,
    local_variable,
    model_variable,
    variable,
)
from slimnet._variables.global_step import (
    assert_global_step,
    create_global_step,
    get_global_step,
    get_or_create_global_step,
)
from slimnet._variables.initializers import variance_scaling_initializer, xavier_initializer
from slimnet._variables.initializers import xavier_initializer as xavier_initializer_conv2d
from slimnet._variables.regularizers import (
    apply_regularization,
    l1_l2_regularizer,
    l1_regularizer,
    l2_regularizer,
    sum_regularizer,
)
from slimnet.slim import losses, model_analyzer, utils

__all__ = [
    "add_arg_scope",
    "add_model_variable",
    "apply_regularization",
    "arg_scope",
    "arg_scope_func_key",
    "arg_scoped_arguments",
    "assert_global_step",
    "avg_pool2d",
    "batch_norm",
    "bias_add",
    "conv1d",
    "conv2d",
    "conv2d_transpose",
    "convolution",
    "convolution1d",
    "convolution2d",
    "convolution2d_transpose",
    "create_global_step",
    "current_arg_scope",
    "dropout",
    "elu",
    "embedding",
    "filter_variables",
    "flatten",
    "fully_connected",
    "get_global_step",
    "get_local_variables",
    "get_model_variables",
    "get_or_create_global_step",
    "get_trainable_variables",
    "get_unique_variable",
    "get_variable_full_name",
    "get_variables",
    "get_variables_by_name",
    "get_variables_by_suffix",
    "get_variables_to_restore",
    "global_variable",
    "has_arg_scope",
    "l1_l2_regularizer",
    "l1_regularizer",
    "l2_regularizer",
    "layer_norm",
    "linear",
    "local_variable",
    "losses",
    "max_pool2d",
    "model_analyzer",
    "model_variable",
    "multi_head_attention",
    "one_hot_encoding",
    "pool",
    "relu",
    "relu6",
    "repeat",
    "separable_conv2d",
    "separable_convolution2d",
    "softmax",
    "stack",
    "sum_regularizer",
    "unit_norm",
    "utils",
    "variable",
    "variance_scaling_initializer",
    "xavier_initializer",
    "xavier_initializer_conv2d",
]

# These bring in the training loop and the file formats, which a network's definition never needs.
_LAZY_MODULES = ("evaluation", "learning", "metrics")
_LAZY_NAMES = (
    "assign_from_checkpoint",
    "assign_from_checkpoint_fn",
    "assign_from_values",
    "assign_from_values_fn",
)
__all__ += [*_LAZY_MODULES, *_LAZY_NAMES]


def __getattr__(name: str) -> _Any:
    if name in _LAZY_MODULES:
        return _import_module(f"{__name__}.{name}")
    if name in _LAZY_NAMES:
        return getattr(_import_module("slimnet._training.assigning"), name)
    raise _no_attribute(__name__, name)


def __dir__() -> list[str]:
    return sorted(__all__)
