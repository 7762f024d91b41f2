"""Ops that compute each element from those at its place, as one expression in a loop.

The operands are ``a``, ``b`` and ``c``. ``T`` is the type of the last, as in the library.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from slimnet._deploy.c.library import for_type
from slimnet._deploy.c.loops import Nest, View
from slimnet._deploy.c.program import Program, in_step
from slimnet._deploy.c.syntax import c_type, literal
from slimnet._graph.operation import Operation
from slimnet._ops.families import known_sizes

_IN_MATH_H = """Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Erfc Exp Expm1 Floor Log Log1p
    Sin Sinh Sqrt Tan Tanh"""
_FOR_ANY = {
    "Equal": "a == b",
    "Greater": "a > b",
    "GreaterEqual": "a >= b",
    "Less": "a < b",
    "LessEqual": "a <= b",
    "LogicalAnd": "a && b",
    "LogicalNot": "!a",
    "LogicalOr": "a || b",
    "Maximum": "maximum_T(a, b)",
    "Minimum": "minimum_T(a, b)",
    "NotEqual": "a != b",
    "Relu": "a <= 0 ? 0 : a",
    "Relu6": "a <= 0 ? 0 : a > 6 ? 6 : a",
    "Select": "a ? b : c",
    "SelectV2": "a ? b : c",
}
_FOR_FLOATS = _FOR_ANY | {
    **{name: f"{name.lower()}_T(a)" for name in _IN_MATH_H.split()},
    "Abs": "fabs_T(a)",
    "AddV2": "a + b",
    "Atan2": "atan2_T(a, b)",
    "BiasAdd": "a + b",
    "DivNoNan": "b == 0 ? 0 : a / b",
    "Elu": "a > 0 ? a : expm1_T(a)",
    "FloorDiv": "floor_divide_T(a, b)",
    "FloorMod": "modulo_T(a, b)",
    "Gelu": "a * erfc_T(a * (T)-0.7071067811865476) / 2",
    "HardSwish": "a * (a < -3 ? 0 : a > 3 ? 6 : a + 3) / 6",
    "IsFinite": "isfinite(a) != 0",
    "IsInf": "isinf(a) != 0",
    "IsNan": "isnan(a) != 0",
    "LeakyRelu": "a > 0 ? a : a * (T)ALPHA",
    "Mul": "a * b",
    "Neg": "-a",
    "Pow": "pow_T(a, b)",
    "RealDiv": "a / b",
    "Reciprocal": "1 / a",
    "Round": "rint_T(a)",
    "Rsqrt": "1 / sqrt_T(a)",
    "Sigmoid": "sigmoid_T(a)",
    "Sign": "a > 0 ? 1 : a < 0 ? -1 : a",
    "Softplus": "(a > 0 ? a : 0) + log1p_T(exp_T(-fabs_T(a)))",
    "Square": "a * a",
    "SquaredDifference": "(a - b) * (a - b)",
    "Sub": "a - b",
}
# U is an unsigned type, in which sums and products may wrap around.
_FOR_SIGNED = _FOR_ANY | {
    **dict.fromkeys(("Ceil", "Floor", "Round"), "a"),
    "Abs": "(T)(a < 0 ? -(U)a : (U)a)",
    "AddV2": "(T)((U)a + (U)b)",
    "BiasAdd": "(T)((U)a + (U)b)",
    "FloorDiv": "whole_divide_T(a, b)",
    "FloorMod": "whole_modulo_T(a, b)",
    "Mul": "(T)((U)a * (U)b)",
    "Neg": "(T)-(U)a",
    "Pow": "whole_power_T(a, b)",
    "Sign": "(a > 0) - (a < 0)",
    "Square": "(T)((U)a * (U)a)",
    "SquaredDifference": "(T)(((U)a - (U)b) * ((U)a - (U)b))",
    "Sub": "(T)((U)a - (U)b)",
}
_FOR_UNSIGNED = _FOR_SIGNED | {
    "Abs": "a",
    "FloorDiv": "b ? a / b : 0",
    "FloorMod": "b ? a % b : 0",
    "Sign": "a > 0",
}
OPS = [*_FOR_FLOATS, "Cast"]


def typed(code: str, dtype: np.dtype[Any]) -> str:
    """Return code on ``T`` and ``U`` as code on one type."""
    return for_type(re.sub(r"\bU\b", f"uint{8 * max(dtype.itemsize, 4)}_t", code), dtype)


def expression(kind: str, dtype: np.dtype[Any]) -> str | None:
    """Return an op's expression on ``T``, if it has one for that type."""
    return {"f": _FOR_FLOATS, "i": _FOR_SIGNED}.get(dtype.kind, _FOR_UNSIGNED).get(kind)


def _cast(before: np.dtype[Any], after: np.dtype[Any]) -> str:
    if after.kind == "b":
        return "a != 0"
    if before.kind != "f" or after.kind == "f":
        return f"({c_type(after)})a"
    # C leaves a float that is out of range undefined. It gives what x86 does.
    n_bits = 32 if np.can_cast(after, np.int32) else 64
    whole = f"fabs_T(a) < (T)0x1p{n_bits - 1} ? (int{n_bits}_t)a : INT{n_bits}_MIN"
    if after.name == "uint64":
        return f"a > 0 && a < (T)0x1p64 ? (uint64_t)a : (uint64_t)({whole})"
    return f"({c_type(after)})({whole})"


def add_map(
    program: Program, op: Operation, formula: str, before: Sequence[str] = (), **constants: Any
) -> None:
    """Add a loop that gives each element of an op's output by a formula, after some statements."""
    y = program.value(op.outputs[0])
    shapes = [known_sizes(x) for x in op.inputs]
    if op.type == "Select" and len(shapes[0]) == 1:
        shapes[0] += (1,) * (len(y.sizes) - 1)
    nest = Nest(View.of(y.sizes), *(View.of(sizes).spread(y.sizes) for sizes in shapes))
    reads, lines = {}, []
    for letter, x, place in zip("abc", op.inputs, nest.places[1:], strict=False):
        dtype, name = x.dtype.numpy, "x" + f"_{letter}" * (len(op.inputs) > 1)
        if x.op.type == "Const" and np.size(x.op.attrs["value"]) == 1:
            lines.append(
                f"{c_type(dtype)} {letter} = {literal(np.ravel(x.op.attrs['value'])[0], dtype)};"
            )
        else:
            reads[name] = program.value(x)
            lines.append(f"{c_type(dtype)} {letter} = {name}[{place}];")
    overlaps = {name: overlap for name, x in reads.items() if (overlap := in_step(x, y))}
    code = nest.around(*lines, *before, f"y[{nest.places[0]}] = {formula};")
    program.add(op, code, reads | constants, {"y": y}, overlaps)


def translate(program: Program, op: Operation) -> None:
    dtype = op.inputs[-1].dtype.numpy
    if op.type == "Cast":
        formula: str | None = _cast(dtype, op.outputs[0].dtype.numpy)
    elif op.type == "Gelu" and op.attrs["approximate"]:
        formula = "tanh_gelu_T(a)"
    else:
        formula = expression(op.type, dtype)
    if formula is None:
        raise ValueError(op.explain(f"it can be written in C for floats, but not for {dtype.name}"))
    formula = formula.replace("ALPHA", literal(op.attrs.get("alpha", 0), np.float64))
    add_map(program, op, typed(formula, dtype))
