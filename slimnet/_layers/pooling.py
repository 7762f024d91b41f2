"""Pooling layers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from slimnet._graph.op_def import convert_to_tensor
from slimnet._graph.operation import Tensor
from slimnet._graph.scopes import name_scope
from slimnet._layers.arg_scope import add_arg_scope
from slimnet._layers.parts import check_data_format, spatial_rank, window_padding
from slimnet._layers.utils import collect_named_outputs, two_element_tuple
from slimnet._ops.pool import avg_pool, max_pool


def _pool2d(
    function: Callable[..., Tensor], inputs: Any, name: str, taps: Any, stride: Any, padding: str
) -> Tensor:
    x = convert_to_tensor(inputs)
    spatial_rank(x, name, 2)
    return function(x, two_element_tuple(taps), two_element_tuple(stride), window_padding(padding))


@add_arg_scope
def max_pool2d(
    inputs: Any,
    kernel_size: Any,
    stride: Any = 2,
    padding: str = "VALID",
    data_format: str = "NHWC",
    outputs_collections: Any = None,
    scope: str | None = None,
) -> Tensor:
    """Take the greatest value in each window. The arguments are those of `conv2d`.

    Examples
    --------
    >>> sn.slim.max_pool2d(sn.ones([1, 8, 8, 3]), 2, scope="pool1")
    <Tensor 'pool1/MaxPool:0' shape=(1, 4, 4, 3) dtype=float32>
    """
    check_data_format(data_format)
    with name_scope(scope, "MaxPool2D", [inputs]) as name:
        y = _pool2d(max_pool, inputs, name, kernel_size, stride, padding)
        return collect_named_outputs(outputs_collections, name, y)


@add_arg_scope
def avg_pool2d(
    inputs: Any,
    kernel_size: Any,
    stride: Any = 2,
    padding: str = "VALID",
    data_format: str = "NHWC",
    outputs_collections: Any = None,
    scope: str | None = None,
) -> Tensor:
    """Take the mean of each window, padding left out. The arguments are those of `conv2d`.

    Examples
    --------
    >>> sn.slim.avg_pool2d(sn.ones([1, 8, 8, 3]), 8).shape
    TensorShape([1, 1, 1, 3])
    """
    check_data_format(data_format)
    with name_scope(scope, "AvgPool2D", [inputs]) as name:
        y = _pool2d(avg_pool, inputs, name, kernel_size, stride, padding)
        return collect_named_outputs(outputs_collections, name, y)
