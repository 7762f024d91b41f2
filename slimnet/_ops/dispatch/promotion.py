"""Brings the arguments of a NumPy function to tensors of one type."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from slimnet._base import dtypes
from slimnet._base.dtypes import DType
from slimnet._graph.op_def import contains_operand, convert_to_tensor
from slimnet._graph.operand import FUNCTIONS, Operand
from slimnet._graph.operation import Tensor
from slimnet._graph.scopes import graph_of
from slimnet._ops import joining, logic

Function = TypeVar("Function", bound=Callable[..., Any])


def implements(*functions: Any) -> Callable[[Function], Function]:
    """Register what NumPy functions do when one of their arguments is a tensor."""

    def register(implementation: Function) -> Function:
        def call(name: str, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
            try:
                with graph_of([*args, *options.values()]).as_default():
                    return implementation(*args, **options)
            except TypeError:
                _check_arguments(name, implementation, args, options)
                raise

        for function in functions:
            FUNCTIONS[function] = functools.partial(call, getattr(function, "__name__", function))
        return implementation

    return register


def _check_arguments(
    name: str, implementation: Callable[..., Any], args: Any, options: Any
) -> None:
    try:
        inspect.signature(implementation).bind(*args, **options)
    except TypeError as error:
        raise TypeError(f"numpy.{name} takes fewer arguments on tensors: {error}") from None


def as_dtype(dtype: Any) -> DType:
    """Read a type as NumPy does, to which ``float`` means float64."""
    return dtype if isinstance(dtype, DType) else dtypes.as_dtype(np.dtype(dtype))


def as_numbers(value: Any) -> Any:
    """Return a list, a data frame or an array as an array of a type that tensors can have."""
    if isinstance(value, np.ndarray) and getattr(value, "mask", np.False_).any():
        raise ValueError("an array has masked values; fill them first")
    array = np.asarray(value)
    if array.dtype == object:
        array = np.array(array.tolist())
    if array.dtype.kind not in "fiub" or array.itemsize > 8:
        raise TypeError(f"expected real numbers of at most 64 bits, not {value!r:.80}")
    return array.astype(np.float32) if array.dtype == np.float16 else array


def is_weak(value: Any) -> bool:
    """Tell whether a value is a Python number, or a tensor that stands for one."""
    return type(value) in (bool, int, float) or getattr(value, "stands_for_float", False) is True


def _gathered(value: Any) -> Any:
    """Return a tensor for whatever has one in it, and any other value as it is."""
    if isinstance(value, Operand):
        return value._as_tensor()
    if hasattr(value, "__array__") and (array := np.asarray(value)).dtype == object:
        return _gathered(array.tolist())
    return joining.stack(promoted(*value)) if contains_operand(value) else value


def _common_dtype(values: list[Any]) -> DType:
    typed = [x.dtype.numpy for x in values if isinstance(x, Tensor) and not is_weak(x)]
    if any(dtype.kind == "f" for dtype in typed):
        return dtypes.as_dtype(np.result_type(*typed))
    others: list[Any] = []
    for value in values:
        if is_weak(value):
            others.append(0.0 if isinstance(value, Tensor) else value)
        elif not isinstance(value, Tensor):
            dtype = as_numbers(value).dtype
            # A list is made of Python's numbers, and has no more of a type than they have.
            others.append(dtype.type(0).item() if isinstance(value, list | tuple) else dtype)
    return dtypes.as_dtype(np.result_type(*typed, *others))


def promoted(*values: Any, floating: bool = False) -> list[Tensor]:
    """Convert values to their common type; if `floating`, integers become float64.

    The rules are NumPy's, except that what is no tensor takes the type of a floating tensor. So
    a constant never moves a float32 network to float64.
    """
    items = [_gathered(value) for value in values]
    dtype = _common_dtype(items)
    if floating and not dtype.is_floating:
        dtype = dtypes.float64
    return [
        logic.cast(x, dtype) if isinstance(x, Tensor) else convert_to_tensor(as_numbers(x), dtype)
        for x in items
    ]


def as_tensor(value: Any, dtype: Any = None, floating: bool = False) -> Tensor:
    """Convert one value, and cast it if `dtype` is given."""
    (x,) = promoted(value, floating=floating)
    return x if dtype is None else logic.cast(x, as_dtype(dtype))


def rank_of(x: Tensor) -> int:
    """Return the number of axes, which NumPy's functions must know to build their ops."""
    if x.sizes is None:
        raise ValueError(f"the rank of {x.name} must be known; give it one with set_shape")
    return len(x.sizes)
