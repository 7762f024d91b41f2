"""Train a small neural network from NumPy, shrink it to a compute budget, and ship it."""

from importlib import import_module as _import_module
from typing import Any as _Any

from slimnet import errors, nn
from slimnet._base.dtypes import (
    DType,
    as_dtype,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    string,
    uint8,
    uint16,
    uint32,
    uint64,
)
from slimnet._base.dtypes import bool_ as bool
from slimnet._base.dtypes import float64 as double
from slimnet._base.shapes import TensorShape
from slimnet._base.unsupported import no_attribute as _no_attribute
from slimnet._graph.autodiff import AggregationMethod, UnconnectedGradients, gradients
from slimnet._graph.compatibility import disable_eager_execution, disable_v2_behavior
from slimnet._graph.defaults import get_default_session
from slimnet._graph.graph import Graph, GraphKeys
from slimnet._graph.graph_def import GraphDef, import_graph_def
from slimnet._graph.op_def import convert_to_tensor
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.scopes import (
    add_to_collection,
    add_to_collections,
    control_dependencies,
    device,
    get_collection,
    get_collection_ref,
    get_default_graph,
    name_scope,
    reset_default_graph,
)
from slimnet._ops.activations import sigmoid, tanh
from slimnet._ops.arithmetic import (
    add,
    add_n,
    clip_by_value,
    div_no_nan,
    divide,
    floordiv,
    floormod,
    maximum,
    minimum,
    multiply,
    squared_difference,
    subtract,
)
from slimnet._ops.arithmetic import divide as truediv
from slimnet._ops.arithmetic import floormod as mod
from slimnet._ops.arithmetic import power as pow
from slimnet._ops.asserts import (
    assert_equal,
    assert_greater,
    assert_greater_equal,
    assert_less,
    assert_less_equal,
    assert_near,
    assert_negative,
    assert_non_negative,
    assert_non_positive,
    assert_none_equal,
    assert_positive,
    assert_rank,
    assert_rank_at_least,
)
from slimnet._ops.checks import assert_that as Assert
from slimnet._ops.checks import check_numerics
from slimnet._ops.control import cond
from slimnet._ops.einsum import einsum
from slimnet._ops.grids import linspace, meshgrid
from slimnet._ops.grids import linspace as lin_space
from slimnet._ops.indexed_slices import IndexedSlices, scalar_mul
from slimnet._ops.joining import concat, pad, split, stack, tile, unstack
from slimnet._ops.logic import (
    cast,
    equal,
    greater,
    greater_equal,
    is_finite,
    is_inf,
    is_nan,
    less,
    less_equal,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    not_equal,
    where,
    where_v2,
)
from slimnet._ops.matmul import matmul
from slimnet._ops.matrices import (
    diag,
    diag_part,
    matrix_band_part,
    matrix_diag,
    matrix_diag_part,
    matrix_transpose,
    tensordot,
    trace,
)
from slimnet._ops.picking import boolean_mask, gather_nd, scatter_nd, unsorted_segment_sum
from slimnet._ops.random import random_normal, random_uniform, set_random_seed, truncated_normal
from slimnet._ops.reductions import (
    argmax,
    argmin,
    reduce_all,
    reduce_any,
    reduce_max,
    reduce_mean,
    reduce_min,
    reduce_prod,
    reduce_sum,
)
from slimnet._ops.sampling import multinomial, random_shuffle
from slimnet._ops.scattering import scatter_add, scatter_sub, scatter_update
from slimnet._ops.shaping import (
    broadcast_to,
    expand_dims,
    rank,
    reshape,
    shape,
    size,
    squeeze,
    transpose,
)
from slimnet._ops.shorthands import (
    arg_max,
    arg_min,
    div,
    is_tensor,
    log_sigmoid,
    realdiv,
    to_double,
    to_float,
    to_int32,
    to_int64,
)
from slimnet._ops.slicing import gather, one_hot, reverse, strided_slice
from slimnet._ops.slicing import slice_by_size as slice
from slimnet._ops.sorting import argsort, sort
from slimnet._ops.sources import arange as range
from slimnet._ops.sources import (
    constant,
    eye,
    fill,
    group,
    identity,
    no_op,
    ones,
    ones_like,
    placeholder,
    placeholder_with_default,
    sequence_mask,
    stop_gradient,
    zeros,
    zeros_like,
)
from slimnet._ops.special import erf, erfc
from slimnet._ops.state import assign, assign_add, assign_sub, is_variable_initialized
from slimnet._ops.statistics import count_nonzero, cumsum, norm, reduce_logsumexp
from slimnet._ops.trigonometry import (
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    cos,
    cosh,
    sin,
    sinh,
    tan,
)
from slimnet._ops.unary import absolute as abs
from slimnet._ops.unary import (
    ceil,
    exp,
    expm1,
    floor,
    log,
    log1p,
    negative,
    reciprocal,
    rsqrt,
    sign,
    sqrt,
    square,
)
from slimnet._ops.unary import round_half_even as round
from slimnet._runtime.config import ConfigProto, GPUOptions
from slimnet._runtime.derivatives import hessian, jacobian, value_and_grad
from slimnet._runtime.eager import eager
from slimnet._runtime.function import function
from slimnet._runtime.session import InteractiveSession, Session
from slimnet._variables.initializers import Constant as constant_initializer
from slimnet._variables.initializers import GlorotNormal as glorot_normal_initializer
from slimnet._variables.initializers import GlorotUniform as glorot_uniform_initializer
from slimnet._variables.initializers import Ones as ones_initializer
from slimnet._variables.initializers import RandomNormal as random_normal_initializer
from slimnet._variables.initializers import RandomUniform as random_uniform_initializer
from slimnet._variables.initializers import TruncatedNormal as truncated_normal_initializer
from slimnet._variables.initializers import VarianceScaling as variance_scaling_initializer
from slimnet._variables.initializers import Zeros as zeros_initializer
from slimnet._variables.partitioned import (
    fixed_size_partitioner,
    min_max_variable_partitioner,
    variable_axis_size_partitioner,
)
from slimnet._variables.replication import VariableAggregation, VariableSynchronization
from slimnet._variables.scope import (
    AUTO_REUSE,
    VariableScope,
    get_variable,
    get_variable_scope,
    no_regularizer,
    variable_scope,
)
from slimnet._variables.variable import (
    Variable,
    global_variables,
    global_variables_initializer,
    local_variables,
    local_variables_initializer,
    model_variables,
    moving_average_variables,
    trainable_variables,
    variables_initializer,
)
from slimnet._variables.variable import global_variables as all_variables
from slimnet._variables.variable import global_variables_initializer as initialize_all_variables
from slimnet._variables.variable import local_variables_initializer as initialize_local_variables
from slimnet._variables.variable import variables_initializer as initialize_variables

__version__ = "0.1.0"
newaxis = None

__all__ = [
    "AUTO_REUSE",
    "AggregationMethod",
    "Assert",
    "ConfigProto",
    "DType",
    "GPUOptions",
    "Graph",
    "GraphDef",
    "GraphKeys",
    "IndexedSlices",
    "InteractiveSession",
    "Operation",
    "Session",
    "Tensor",
    "TensorShape",
    "UnconnectedGradients",
    "Variable",
    "VariableAggregation",
    "VariableScope",
    "VariableSynchronization",
    "abs",
    "acos",
    "acosh",
    "add",
    "add_n",
    "add_to_collection",
    "add_to_collections",
    "all_variables",
    "arg_max",
    "arg_min",
    "argmax",
    "argmin",
    "argsort",
    "as_dtype",
    "asin",
    "asinh",
    "assert_equal",
    "assert_greater",
    "assert_greater_equal",
    "assert_less",
    "assert_less_equal",
    "assert_near",
    "assert_negative",
    "assert_non_negative",
    "assert_non_positive",
    "assert_none_equal",
    "assert_positive",
    "assert_rank",
    "assert_rank_at_least",
    "assign",
    "assign_add",
    "assign_sub",
    "atan",
    "atan2",
    "atanh",
    "bool",
    "boolean_mask",
    "broadcast_to",
    "cast",
    "ceil",
    "check_numerics",
    "clip_by_value",
    "concat",
    "cond",
    "constant",
    "constant_initializer",
    "control_dependencies",
    "convert_to_tensor",
    "cos",
    "cosh",
    "count_nonzero",
    "cumsum",
    "device",
    "diag",
    "diag_part",
    "disable_eager_execution",
    "disable_v2_behavior",
    "div",
    "div_no_nan",
    "divide",
    "double",
    "eager",
    "einsum",
    "equal",
    "erf",
    "erfc",
    "errors",
    "exp",
    "expand_dims",
    "expm1",
    "eye",
    "fill",
    "fixed_size_partitioner",
    "float32",
    "float64",
    "floor",
    "floordiv",
    "floormod",
    "function",
    "gather",
    "gather_nd",
    "get_collection",
    "get_collection_ref",
    "get_default_graph",
    "get_default_session",
    "get_variable",
    "get_variable_scope",
    "global_variables",
    "global_variables_initializer",
    "glorot_normal_initializer",
    "glorot_uniform_initializer",
    "gradients",
    "greater",
    "greater_equal",
    "group",
    "hessian",
    "identity",
    "import_graph_def",
    "initialize_all_variables",
    "initialize_local_variables",
    "initialize_variables",
    "int8",
    "int16",
    "int32",
    "int64",
    "is_finite",
    "is_inf",
    "is_nan",
    "is_tensor",
    "is_variable_initialized",
    "jacobian",
    "less",
    "less_equal",
    "lin_space",
    "linspace",
    "local_variables",
    "local_variables_initializer",
    "log",
    "log1p",
    "log_sigmoid",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "matmul",
    "matrix_band_part",
    "matrix_diag",
    "matrix_diag_part",
    "matrix_transpose",
    "maximum",
    "meshgrid",
    "min_max_variable_partitioner",
    "minimum",
    "mod",
    "model_variables",
    "moving_average_variables",
    "multinomial",
    "multiply",
    "name_scope",
    "negative",
    "newaxis",
    "nn",
    "no_op",
    "no_regularizer",
    "norm",
    "not_equal",
    "one_hot",
    "ones",
    "ones_initializer",
    "ones_like",
    "pad",
    "placeholder",
    "placeholder_with_default",
    "pow",
    "random_normal",
    "random_normal_initializer",
    "random_shuffle",
    "random_uniform",
    "random_uniform_initializer",
    "range",
    "rank",
    "realdiv",
    "reciprocal",
    "reduce_all",
    "reduce_any",
    "reduce_logsumexp",
    "reduce_max",
    "reduce_mean",
    "reduce_min",
    "reduce_prod",
    "reduce_sum",
    "reset_default_graph",
    "reshape",
    "reverse",
    "round",
    "rsqrt",
    "scalar_mul",
    "scatter_add",
    "scatter_nd",
    "scatter_sub",
    "scatter_update",
    "sequence_mask",
    "set_random_seed",
    "shape",
    "sigmoid",
    "sign",
    "sin",
    "sinh",
    "size",
    "slice",
    "sort",
    "split",
    "sqrt",
    "square",
    "squared_difference",
    "squeeze",
    "stack",
    "stop_gradient",
    "strided_slice",
    "string",
    "subtract",
    "tan",
    "tanh",
    "tensordot",
    "tile",
    "to_double",
    "to_float",
    "to_int32",
    "to_int64",
    "trace",
    "trainable_variables",
    "transpose",
    "truediv",
    "truncated_normal",
    "truncated_normal_initializer",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "unsorted_segment_sum",
    "unstack",
    "value_and_grad",
    "variable_axis_size_partitioner",
    "variable_scope",
    "variables_initializer",
    "variance_scaling_initializer",
    "where",
    "where_v2",
    "zeros",
    "zeros_initializer",
    "zeros_like",
]

# These load on first use, which keeps `import slimnet` quick.
_LAZY_MODULES = (
    "datasets",
    "debug",
    "distribute",
    "graph_util",
    "lite",
    "losses",
    "morph",
    "slim",
    "summary",
    "train",
)
_LAZY_NAMES = {
    "Budget": "slimnet._model.budget",
    "Input": "slimnet._model.signature",
    "Model": "slimnet._model.model",
    "load": "slimnet._model.files.loading",
    "HistogramProto": "slimnet._training.summary_messages",
    "Summary": "slimnet._training.summary_messages",
    "RunMetadata": "slimnet._runtime.tracing",
    "RunOptions": "slimnet._runtime.tracing",
    "clip_by_global_norm": "slimnet._training.clipping",
    "clip_by_norm": "slimnet._training.clipping",
    "global_norm": "slimnet._training.clipping",
}
__all__ += [*_LAZY_MODULES, *_LAZY_NAMES]
# These are not in `__all__`, or `from slimnet import *` would hide Python's `math` and `random`.
_NAMESPACES = ("debugging", "image", "initializers", "linalg", "math", "random")


def __getattr__(name: str) -> _Any:
    # `sklearn` is not in `__all__`, or `from slimnet import *` would need scikit-learn.
    if name in (*_LAZY_MODULES, *_NAMESPACES, "sklearn"):
        return _import_module(f"slimnet.{name}")
    if name in _LAZY_NAMES:
        return getattr(_import_module(_LAZY_NAMES[name]), name)
    raise _no_attribute(__name__, name)


def __dir__() -> list[str]:
    return sorted([*__all__, *_NAMESPACES])
