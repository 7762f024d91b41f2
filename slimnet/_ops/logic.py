"""Comparisons, boolean logic, choosing by a condition, and changing the element type."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from slimnet._base import dtypes, shapes
from slimnet._base.dtypes import DType
from slimnet._base.kernels import Kernels
from slimnet._graph.channel_flow import Flow
from slimnet._graph.op_def import (
    REQUIRED,
    Gradients,
    OpDef,
    Shapes,
    constant_value,
    contains_operand,
    convert_to_tensor,
    ranked,
)
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.scopes import name_scope
from slimnet._ops import indexed_slices, shaping
from slimnet._ops.families import Elementwise, is_filled_with, operator


class Predicate(Elementwise, abstract=True):
    inputs = "x:T y:T"
    accepts = dtypes.NUMBERS

    def output_dtypes(self, op: Operation) -> Sequence[DType]:
        return [dtypes.bool_]


class Equal(Predicate):
    accepts = dtypes.ALL
    ufunc = "equal"


@operator("equal")
def equal(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return ``x == y`` for each pair of elements.

    Parameters
    ----------
    x, y : Tensor
        Of one type, with shapes that broadcast.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.equal([1, 2, 3], 2))
    array([False,  True, False])
    """
    return Equal.apply(x, y, name=name)


class NotEqual(Predicate):
    accepts = dtypes.ALL
    ufunc = "not_equal"


@operator("not_equal")
def not_equal(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return ``x != y`` for each pair of elements.

    Parameters
    ----------
    x, y : Tensor
        Of one type, with shapes that broadcast.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.not_equal([1, 2, 3], 2))
    array([ True, False,  True])
    """
    return NotEqual.apply(x, y, name=name)


class Less(Predicate):
    ufunc = "less"


@operator("less")
def less(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return ``x < y``.

    Parameters
    ----------
    x, y : Tensor
        Of one type, with shapes that broadcast.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.less([1, 2, 3], 2))
    array([ True, False, False])
    """
    return Less.apply(x, y, name=name)


class LessEqual(Predicate):
    ufunc = "less_equal"


@operator("less_equal")
def less_equal(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return ``x <= y``.

    Parameters
    ----------
    x, y : Tensor
        Of one type, with shapes that broadcast.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.less_equal([1, 2, 3], 2))
    array([ True,  True, False])
    """
    return LessEqual.apply(x, y, name=name)


class Greater(Predicate):
    ufunc = "greater"


@operator("greater")
def greater(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return ``x > y``.

    Parameters
    ----------
    x, y : Tensor
        Of one type, with shapes that broadcast.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.greater([1, 2, 3], 2))
    array([False, False,  True])
    """
    return Greater.apply(x, y, name=name)


class GreaterEqual(Predicate):
    ufunc = "greater_equal"


@operator("greater_equal")
def greater_equal(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return ``x >= y``.

    Parameters
    ----------
    x, y : Tensor
        Of one type, with shapes that broadcast.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.greater_equal([1, 2, 3], 2))
    array([False,  True,  True])
    """
    return GreaterEqual.apply(x, y, name=name)


class LogicalAnd(Predicate):
    inputs = "x:bool y:bool"
    ufunc = "logical_and"


def logical_and(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return ``x & y`` of booleans.

    Parameters
    ----------
    x, y : Tensor
        Booleans, with shapes that broadcast.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.logical_and([True, True, False], [True, False, False]))
    array([ True, False, False])
    """
    return LogicalAnd.apply(x, y, name=name)


class LogicalOr(Predicate):
    inputs = "x:bool y:bool"
    ufunc = "logical_or"


def logical_or(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return ``x | y`` of booleans.

    Parameters
    ----------
    x, y : Tensor
        Booleans, with shapes that broadcast.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.logical_or([True, True, False], [True, False, False]))
    array([ True,  True, False])
    """
    return LogicalOr.apply(x, y, name=name)


def logical_xor(x: Any, y: Any, name: str = "LogicalXor") -> Tensor:
    """Return ``x ^ y`` of booleans.

    Parameters
    ----------
    x, y : Tensor
        Booleans, with shapes that broadcast.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.logical_xor([True, True, False], [True, False, False]))
    array([False,  True, False])
    """
    with name_scope(name, "LogicalXor", [x, y]) as scope:
        return not_equal(convert_to_tensor(x, dtypes.bool_), y, scope)


# Python's operators name their ops in lower case, as TensorFlow's do.
operator("logical_and")(partial(logical_and, name="and"))
operator("logical_or")(partial(logical_or, name="or"))
operator("logical_xor")(partial(logical_xor, name="xor"))


class LogicalNot(Predicate):
    inputs = "x:bool"
    ufunc = "logical_not"


@operator("logical_not")
def logical_not(x: Any, name: str | None = None) -> Tensor:
    """Return ``~x`` of booleans.

    Parameters
    ----------
    x : Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.logical_not([True, False]))
    array([False,  True])
    """
    return LogicalNot.apply(x, name=name)


class IsNan(Predicate):
    inputs = "x:T"
    accepts = dtypes.FLOATS
    ufunc = "isnan"


@operator("isnan")
def is_nan(x: Any, name: str | None = None) -> Tensor:
    """Tell which elements are NaN.

    Parameters
    ----------
    x : Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.is_nan([np.nan, np.inf, 1.0]))
    array([ True, False, False])
    """
    return IsNan.apply(x, name=name)


class IsInf(IsNan):
    ufunc = "isinf"


@operator("isinf")
def is_inf(x: Any, name: str | None = None) -> Tensor:
    """Tell which elements are infinite.

    Parameters
    ----------
    x : Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.is_inf([np.nan, np.inf, 1.0]))
    array([False,  True, False])
    """
    return IsInf.apply(x, name=name)


class IsFinite(Predicate):
    inputs = "x:T"
    accepts = dtypes.FLOATS
    ufunc = "isfinite"


@operator("isfinite")
def is_finite(x: Any, name: str | None = None) -> Tensor:
    """Tell which elements are neither NaN nor infinite.

    Parameters
    ----------
    x : Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.is_finite([np.nan, np.inf, 1.0]))
    array([False, False,  True])
    """
    return IsFinite.apply(x, name=name)


class SelectV2(Elementwise):
    inputs = "condition:bool t:T e:T"
    accepts = dtypes.ALL
    ufunc = "where"

    def output_dtypes(self, op: Operation) -> Sequence[DType]:
        return [op.inputs[1].dtype]

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        condition, chosen, other = op.inputs
        return [
            None,
            shaping.sum_to_shape_of(self.apply(condition, grads[0], 0), chosen),
            shaping.sum_to_shape_of(self.apply(condition, 0, grads[0]), other),
        ]

    def lower(self, op: Operation) -> Sequence[Tensor] | None:
        for value, branch in ((True, op.inputs[1]), (False, op.inputs[2])):
            if is_filled_with(op.inputs[0], value):
                return [shaping.broadcast_to(branch, op.outputs[0].sizes)]
        return None

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        return kernels.select(outputs[0], *inputs)


class Where(OpDef):
    inputs = "condition:T!"
    accepts = dtypes.NUMBERS | {dtypes.bool_}

    def output_dtypes(self, op: Operation) -> Sequence[DType]:
        return [dtypes.int64]

    def infer(self, op: Operation) -> Shapes:
        value = constant_value(op.inputs[0])
        return [(None if value is None else int((value != 0).sum()), len(ranked(op.inputs[0])))]

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        return xp.argwhere(arrays[0])


def where_v2(condition: Any, x: Any = None, y: Any = None, name: str | None = None) -> Tensor:
    """Choose from `x` where `condition` holds and from `y` elsewhere, with broadcasting.

    Parameters
    ----------
    condition : Tensor
    x, y : Tensor, optional
        With neither, the result has a row of indices for each true element of `condition`.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.where_v2([True, False], [[1, 2], [3, 4]], 0))
    array([[1, 0],
           [3, 0]], dtype=int32)
    """
    if x is None and y is None:
        return Where.apply(condition, name=name)
    if x is None or y is None:
        raise ValueError("where: give both x and y, or neither")
    return SelectV2.apply(condition, x, y, name=name)


class Select(SelectV2):
    """TensorFlow 1's choice, in which a vector of conditions picks whole rows."""

    def infer(self, op: Operation) -> Shapes:
        condition, chosen, other = (tensor.sizes for tensor in op.inputs)
        values = shapes.broadcast(chosen, other)
        if condition is not None and values is not None and len(condition) == 1 < len(values):
            return [(shapes.merge(condition, values[:1]) or ()) + values[1:]]
        return super().infer(op)

    def _aligned_shape(self, op: Operation) -> tuple[int, ...] | None:
        rank = len(op.outputs[0].sizes or ())
        by_rows = op.inputs[0].sizes is not None and len(op.inputs[0].sizes) == 1 < rank
        return (-1,) + (1,) * (rank - 1) if by_rows else None

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        return xp.where(arrays[0].reshape(self._aligned_shape(op) or arrays[0].shape), *arrays[1:])

    def channels(self, op: Operation, flow: Flow) -> None:
        rule = OpDef.channels if self._aligned_shape(op) else Elementwise.channels
        rule(self, op, flow)

    def lower(self, op: Operation) -> Sequence[Tensor] | None:
        condition = op.inputs[0]
        aligned = shaping.reshape(condition, self._aligned_shape(op) or condition.sizes)
        return [where_v2(aligned, op.inputs[1], op.inputs[2], op.name)]


def where(condition: Any, x: Any = None, y: Any = None, name: str | None = None) -> Tensor:
    """Choose as `where_v2` does, except that a vector of conditions picks rows.

    Parameters
    ----------
    condition : Tensor
    x, y : Tensor, optional
        With neither, the result has a row of indices for each true element of `condition`.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.where([True, False], [[1, 2], [3, 4]], 0))
    array([[1, 2],
           [0, 0]], dtype=int32)
    """
    if x is None or y is None:
        return where_v2(condition, x, y, name)
    return Select.apply(condition, x, y, name=name)


class Cast(Elementwise):
    inputs = "x:T"
    attrs = {"DstT": REQUIRED}
    passes_rows = True
    accepts = dtypes.NUMBERS | {dtypes.bool_}

    def output_dtypes(self, op: Operation) -> Sequence[DType]:
        if op.attrs["DstT"] not in self.accepts:
            raise TypeError(f"cannot cast to {op.attrs['DstT']}")
        return [op.attrs["DstT"]]

    def implied_attrs(self, op: Operation) -> dict[str, Any]:
        return {"SrcT": op.inputs[0].dtype}

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        return arrays[0].astype(op.attrs["DstT"].numpy)

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        return [cast(grads[0], op.inputs[0].dtype)]

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        return kernels.cast(outputs[0], inputs[0])


def cast(x: Any, dtype: Any, name: str | None = None) -> Tensor:
    """Convert to another element type. Floats become integers by dropping their fraction.

    Parameters
    ----------
    x : Tensor
    dtype : DType
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.cast([1.9, -1.9], sn.int32))
    array([ 1, -1], dtype=int32)
    """
    wanted = dtypes.as_dtype(dtype)
    with name_scope(name, "Cast", [x]) as scope:
        # Python's floats must not lose digits on a way through float32.
        tensor = convert_to_tensor(x if contains_operand(x) else np.asarray(x), name="x")
        if tensor.dtype is wanted:
            return tensor
        convert = partial(Cast.apply, DstT=wanted)
        if wanted.is_floating:
            return indexed_slices.map_values(convert, tensor, name=scope)
        return convert(tensor, name=scope)
