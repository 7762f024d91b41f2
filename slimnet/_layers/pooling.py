"""Pooling layers."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from slimnet._graph.op_def import convert_to_tensor
from slimnet._graph.operation import Tensor
from slimnet._graph.scopes import name_scope
from slimnet._layers.arg_scope import add_arg_scope
from slimnet._layers.parts import check_data_format, spatial_rank, window_padding
from slimnet._layers.utils import collect_named_outputs, n_positive_integers, two_element_tuple
from slimnet._ops import arithmetic, shaping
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


@add_arg_scope
def pool(
    inputs: Any,
    kernel_size: Any,
    pooling_type: str,
    padding: str = "VALID",
    data_format: str | None = None,
    dilation_rate: Any = 1,
    stride: Any = 1,
    outputs_collections: Any = None,
    scope: str | None = None,
) -> Tensor:
    """Take the greatest value or the mean of each window of a sequence or an image.

    Parameters
    ----------
    pooling_type : {"MAX", "AVG"}
    dilation_rate : int, or one for each spatial axis
        The distance between the window's taps. Above 1 it needs ``"VALID"`` and a stride of 1.
    inputs, kernel_size, padding, data_format, stride, outputs_collections, scope
        As for `convolution`.

    Examples
    --------
    >>> y = sn.slim.pool([[[1.0], [5.0], [2.0], [0.0]]], 2, "MAX", dilation_rate=2)
    >>> sn.Session().run(y).ravel()
    array([2., 5.], dtype=float32)
    """
    check_data_format(data_format)
    if pooling_type not in ("MAX", "AVG"):
        raise ValueError(f"pooling_type is 'MAX' or 'AVG', not {pooling_type!r}")
    with name_scope(scope, f"{pooling_type.lower()}_pool", [inputs]) as name:
        x, padding = convert_to_tensor(inputs), window_padding(padding)
        rank = spatial_rank(x, name)
        taps, stride, rate = (
            n_positive_integers(rank, n) for n in (kernel_size, stride, dilation_rate)
        )
        function = max_pool if pooling_type == "MAX" else avg_pool
        if max(rate) > 1:
            if padding == "SAME" or max(stride) > 1:
                raise ValueError(f"{name}: a dilation_rate above 1 needs 'VALID' and a stride of 1")
            y = _dilated_pool(x, taps, rate, pooling_type)
        elif rank == 1:
            y = shaping.squeeze(
                function(shaping.expand_dims(x, 1), (1, *taps), (1, *stride), padding), [1]
            )
        else:
            y = function(x, taps, stride, padding, name=name)
        return collect_named_outputs(outputs_collections, name, y)


def _dilated_pool(x: Tensor, taps: tuple[int, ...], rate: tuple[int, ...], kind: str) -> Tensor:
    """Pool one axis at a time, by combining a shifted slice for each tap."""
    for axis, (n_taps, step) in enumerate(zip(taps, rate, strict=True), 1):
        span, size = (n_taps - 1) * step, x.shape[axis]
        if size is not None and size <= span:
            raise ValueError(f"a window of {span + 1} does not fit axis {axis} of {x!r}")
        shifted = [
            x[(slice(None),) * axis + (slice(start, start - span or None),)]
            for start in range(0, span + 1, step)
        ]
        x = (
            functools.reduce(arithmetic.maximum, shifted)
            if kind == "MAX"
            else arithmetic.add_n(shifted) / n_taps
        )
    return x
