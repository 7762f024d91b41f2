"""Writes the ops that work on each element by itself."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from slimnet._deploy.onnx.write.writer import Layout, Writer, stored_type, writes
from slimnet._graph.op_def import ranked
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops import arithmetic, logic, shaping, special, trigonometry, unary

_SAME = (
    "Neg Abs Sign Sqrt Reciprocal Exp Log Floor Ceil Round Relu Elu Sigmoid Tanh Softplus Erf Sin "
    "Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh HardSwish Sub Mul Pow Equal Less Greater "
    "IsInf Identity"
)
_NODES = {name: name for name in _SAME.split()} | {
    "AddV2": "Add", "Add": "Add", "BiasAdd": "Add", "RealDiv": "Div", "Maximum": "Max",
    "Minimum": "Min", "LessEqual": "LessOrEqual", "GreaterEqual": "GreaterOrEqual",
    "LogicalAnd": "And", "LogicalOr": "Or", "LogicalNot": "Not", "IsNan": "IsNaN",
}  # fmt: skip


def _floor_mod(x: Tensor, y: Tensor) -> Any:
    return x - arithmetic.floordiv(x, y) * y


def _has_minus_sign(x: Tensor) -> Any:
    return (x < 0) | (unary.reciprocal(x) < 0)


def _atan2(y: Tensor, x: Tensor) -> Any:
    angle = trigonometry.atan(logic.where_v2(logic.equal(y, 0), y, y / x))
    turned = logic.where_v2(_has_minus_sign(y), angle - np.pi, angle + np.pi)
    return logic.where_v2(_has_minus_sign(x), turned, angle)


_FORMULAS: dict[str, Callable[..., Any]] = {
    "Square": lambda x: x * x,
    "Rsqrt": lambda x: unary.reciprocal(unary.sqrt(x)),
    "Log1p": lambda x: unary.log(1 + x),
    "Expm1": lambda x: unary.exp(x) - 1,
    "Erfc": lambda x: 1 - special.erf(x),
    "SquaredDifference": lambda x, y: unary.square(x - y),
    "DivNoNan": lambda x, y: logic.where_v2(logic.equal(y, 0), 0, x / y),
    "FloorMod": _floor_mod,
    "Atan2": _atan2,
    "AddN": lambda *terms: reduce(arithmetic.add, terms),
    "NotEqual": lambda x, y: logic.logical_not(logic.equal(x, y)),
    "IsFinite": lambda x: abs(x) < np.inf,
    "ZerosLike": lambda x: shaping.broadcast_to(np.zeros((), x.dtype.numpy), shaping.shape(x)),
    "OnesLike": lambda x: shaping.broadcast_to(np.ones((), x.dtype.numpy), shaping.shape(x)),
}


def _operands(w: Writer, op: Operation) -> tuple[list[str], Layout]:
    """Return the inputs, laid out like one that has the output's shape, and that layout."""
    sizes = ranked(op.outputs[0])
    layouts = [w.held[x].layout for x in op.inputs if x in w.held and x.sizes == sizes]
    layout: Layout = layouts[0] if layouts else range(len(sizes))
    names = []
    for x in op.inputs:
        offset = len(sizes) - len(ranked(x))
        own = [None if axis is None or axis < offset else axis - offset for axis in layout]
        names.append(w.get(x, own if x.sizes else ()))
    return names, layout


def _apply(w: Writer, op: Operation, kind: str, *extras: Any, **attrs: Any) -> None:
    names, layout = _operands(w, op)
    w.put(op.outputs[0], w.node(kind, *names, *extras, **attrs), layout)


@writes(*_NODES)
def _same(w: Writer, op: Operation) -> None:
    _apply(w, op, _NODES[op.type])


@writes(*_FORMULAS)
def _formula(w: Writer, op: Operation) -> Sequence[Tensor]:
    return [_FORMULAS[op.type](*op.inputs)]


@writes("Gelu")
def _gelu(w: Writer, op: Operation) -> Sequence[Tensor] | None:
    (x,) = op.inputs
    if op.attrs["approximate"]:
        return op.definition.lower(op)
    # The form that runtimes recognize and fuse.
    return [x * (special.erf(x / 2**0.5) + 1) * 0.5]


@writes("Relu6")
def _relu6(w: Writer, op: Operation) -> None:
    _apply(w, op, "Clip", np.float32(0), np.float32(6))


@writes("LeakyRelu")
def _leaky_relu(w: Writer, op: Operation) -> None:
    _apply(w, op, "LeakyRelu", alpha=float(op.attrs["alpha"]))


@writes("Cast")
def _cast(w: Writer, op: Operation) -> None:
    (name,), layout = _operands(w, op)
    w.put(op.outputs[0], w.cast(name, stored_type(op.outputs[0].dtype)), layout)


@writes("FloorDiv")
def _floor_divide(w: Writer, op: Operation) -> None:
    (x, y), layout = _operands(w, op)
    if op.outputs[0].dtype.is_floating:
        quotient = w.node("Floor", w.node("Div", x, y))
    else:
        quotient = w.node("Div", w.node("Sub", x, w.node("Mod", x, y)), y)
    w.put(op.outputs[0], quotient, layout)


@writes("Select")
def _select(w: Writer, op: Operation) -> Sequence[Tensor]:
    condition, x, y = op.inputs
    # A vector chooses whole rows.
    while 0 < len(ranked(condition)) < len(ranked(x)):
        condition = shaping.expand_dims(condition, -1)
    return [logic.where_v2(condition, x, y)]


@writes("SelectV2")
def _where(w: Writer, op: Operation) -> Sequence[Tensor] | None:
    condition, x, y = op.inputs
    if x.dtype.name == "bool":
        # ONNX Runtime cannot choose between booleans.
        return [(condition & x) | (~condition & y)]
    _apply(w, op, "Where")
    return None
