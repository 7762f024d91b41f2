"""Writes the ops that work on each element by itself."""

from __future__ import annotations

from typing import Any

import numpy as np

from slimnet._deploy.onnx.write.writer import Layout, Writer, writes
from slimnet._graph.op_def import ranked
from slimnet._graph.operation import Operation

_SAME = (
    "Neg Abs Sign Sqrt Reciprocal Exp Log Floor Ceil Round Relu Elu Sigmoid Tanh Softplus Erf Sin "
    "Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh HardSwish Sub Mul Pow Equal Less Greater "
    "IsInf"
)
_NODES = {name: name for name in _SAME.split()} | {
    "AddV2": "Add", "BiasAdd": "Add", "RealDiv": "Div", "Maximum": "Max",
    "Minimum": "Min", "LessEqual": "LessOrEqual", "GreaterEqual": "GreaterOrEqual",
    "LogicalAnd": "And", "LogicalOr": "Or", "LogicalNot": "Not", "IsNan": "IsNaN",
    "SelectV2": "Where",
}  # fmt: skip


def _operands(w: Writer, op: Operation) -> tuple[list[str], Layout]:
    """Return the inputs, laid out like one that has the output's shape, and that layout."""
    sizes = ranked(op.outputs[0])
    layouts = [w.held[x].layout for x in op.inputs if x in w.held and x.sizes == sizes]
    layout: Layout = layouts[0] if layouts and sizes else range(len(sizes))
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


@writes("Relu6")
def _relu6(w: Writer, op: Operation) -> None:
    _apply(w, op, "Clip", *np.array([0, 6], op.inputs[0].dtype.numpy))


@writes("LeakyRelu")
def _leaky_relu(w: Writer, op: Operation) -> None:
    _apply(w, op, "LeakyRelu", alpha=float(op.attrs["alpha"]))


@writes("Cast")
def _cast(w: Writer, op: Operation) -> None:
    (name,), layout = _operands(w, op)
    w.put(op.outputs[0], w.cast(name, op.outputs[0].dtype.numpy), layout)


@writes("FloorDiv")
def _floor_divide(w: Writer, op: Operation) -> None:
    (x, y), layout = _operands(w, op)
    w.put(op.outputs[0], w.node("Div", w.node("Sub", x, w.node("Mod", x, y)), y), layout)


@writes("FloorMod")
def _floor_mod(w: Writer, op: Operation) -> None:
    (x, y), layout = _operands(w, op)
    is_floating = op.outputs[0].dtype.is_floating
    rest = w.node("Mod", x, y, fmod=int(is_floating))
    if is_floating:
        # ONNX has only C's remainder for floats, which takes the sign of x.
        signs = w.node("Mul", w.node("Sign", rest), y)
        differ = w.node("Less", signs, np.zeros((), op.outputs[0].dtype.numpy))
        rest = w.node("Where", differ, w.node("Add", rest, y), rest)
    w.put(op.outputs[0], rest, layout)
