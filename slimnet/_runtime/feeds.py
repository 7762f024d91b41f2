"""Checks what a run is fed, and brings it to the fed tensors' types."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from slimnet._base import dtypes, nest, shapes
from slimnet._graph.graph import Graph
from slimnet._graph.op_def import contains_operand
from slimnet._graph.operation import Tensor
from slimnet._runtime._executor import Rows


def is_cupy_array(value: Any) -> bool:
    """Tell whether a value is an array on a GPU. If CuPy was never imported, it cannot be."""
    return isinstance(value, getattr(sys.modules.get("cupy"), "ndarray", ()))


def as_fed(value: Any, tensor: Tensor) -> Any:
    """Return a value as an array of a tensor's type, copying only if the type differs."""
    if isinstance(value, Rows):
        return value
    if contains_operand(value):
        raise TypeError(f"{tensor.name} must be fed numbers or an array, not a tensor")
    try:
        if tensor.dtype is dtypes.string:
            return dtypes.to_array(value, dtypes.string)
        if not is_cupy_array(value):
            return _converted(np.asarray(value), tensor)
        with value.device:
            return _converted(value, tensor)
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"cannot feed this value to {tensor.name}: {error}") from None


def _converted(given: Any, tensor: Tensor) -> Any:
    if isinstance(given, np.ndarray) and given.dtype.kind not in "fiub":
        given = np.asarray(given.tolist())
    if given.dtype.kind not in "fiub":
        raise TypeError(f"it holds {given.dtype.name} values, not real numbers")
    with np.errstate(invalid="ignore"):
        array = given.astype(tensor.dtype.numpy, copy=False)
    if tensor.dtype.is_integer and array is not given and (array != given).any():
        raise TypeError(f"{given[array != given].ravel()[0]} is no {tensor.dtype.name}")
    return array


def read_feeds(graph: Graph, feed_dict: Mapping[Any, Any] | None) -> dict[Tensor, Any]:
    """Return the array for each fed tensor. A tuple of tensors takes a matching tuple of values."""
    feeds = {}
    pending = list((feed_dict or {}).items())[::-1]
    while pending:
        key, value = pending.pop()
        if isinstance(key, tuple):
            if len(key) != len(value):
                raise ValueError(
                    f"{len(nest.flatten(key))} tensors cannot be fed {len(value)} values"
                )
            pending += list(zip(key, value, strict=True))[::-1]
            continue
        try:
            tensor = graph.as_graph_element(key)
        except (KeyError, ValueError, TypeError) as error:
            raise TypeError(f"Cannot interpret feed_dict key as Tensor: {error.args[0]}") from None
        if not isinstance(tensor, Tensor):
            raise TypeError(f"Cannot interpret feed_dict key as Tensor: {tensor!r} is an op")
        feeds[tensor] = array = as_fed(value, tensor)
        if not shapes.compatible(tensor.sizes, array.shape):
            raise ValueError(
                f"Cannot feed value of shape {array.shape} for Tensor {tensor.name!r}, "
                f"which has shape {tensor.shape}"
            )
    return feeds
