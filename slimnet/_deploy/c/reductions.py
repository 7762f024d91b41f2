"""Ops that combine the numbers along some axes, of any type."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from slimnet._deploy.c.elementwise import expression, typed
from slimnet._deploy.c.loops import Nest, View, total
from slimnet._deploy.c.program import Overlap, Program
from slimnet._deploy.c.syntax import c_type, extremes
from slimnet._graph.op_def import static
from slimnet._graph.operation import Operation
from slimnet._ops.families import known_sizes
from slimnet._ops.reductions import reduced_axes

# Longer sums of float32 are taken in double, which a microcontroller only emulates.
_LONGEST_FLOAT_SUM = 1024
_COMBINED_BY = {
    "All": "LogicalAnd", "Any": "LogicalOr", "Max": "Maximum", "Mean": "AddV2", "Min": "Minimum",
    "Prod": "Mul", "Sum": "AddV2",
}  # fmt: skip


class ReductionLoops(NamedTuple):
    """Loops over the results, and within them over `n_terms` terms each.

    `to` is a result's index, and `terms` has that of a term in each operand.
    """

    outer: Nest
    inner: Nest
    to: str
    terms: list[str]
    n_terms: int

    @classmethod
    def of(cls, views: Sequence[View], axes: Sequence[int]) -> ReductionLoops:
        """Reduce views of one shape along some axes."""
        kept = [axis for axis in range(len(views[0].sizes)) if axis not in axes]
        outer = Nest(View.of(views[0].axes(kept).sizes), *(view.axes(kept) for view in views))
        inner = Nest(*(view.axes(axes) for view in views), letter="j")
        terms = list(map(total, outer.places[1:], inner.places))
        return cls(outer, inner, outer.places[0], terms, math.prod(views[0].axes(axes).sizes))

    @classmethod
    def of_product(cls, op: Operation, transposed: Sequence[bool]) -> ReductionLoops:
        """Reduce two stacks of matrices along the axis that they share."""
        sizes, views = known_sizes(op.outputs[0]), []
        for at, (x, is_turned) in enumerate(zip(op.inputs, transposed, strict=True)):
            own, strides, _ = View.of(known_sizes(x))
            stack = View(own[:-2], strides[:-2]).spread(sizes[:-2]).strides
            free, shared = (-1, -2) if at != is_turned else (-2, -1)
            pair = (0, strides[free]) if at else (strides[free], 0)
            views.append(View((*sizes, own[shared]), (*stack, *pair, strides[shared])))
        return cls.of(views, [len(sizes)])

    def code(self, first: str, each: Sequence[str], result: str) -> str:
        return self.outer.around(first, self.inner.around(*each), f"y[{self.to}] = {result};")


def _sum_type(dtype: np.dtype[Any], count: int) -> np.dtype[Any]:
    return np.dtype(np.float64) if dtype.kind == "f" and count > _LONGEST_FLOAT_SUM else dtype


def _reduce(program: Program, op: Operation) -> None:
    x, dtype = op.inputs[0], op.inputs[0].dtype.numpy
    loops = ReductionLoops.of([View.of(known_sizes(x))], reduced_axes(op))
    lowest, highest = extremes(dtype)
    first = {"All": "1", "Max": lowest, "Min": highest, "Prod": "1"}.get(op.type, "0")
    wide, result = _sum_type(dtype, loops.n_terms) if first == "0" else dtype, "a"
    if op.type == "Mean":
        wide = wide if dtype.kind == "f" else np.dtype(np.int64)
        result = f"(a / {loops.n_terms})" if loops.n_terms else "NAN" if dtype.kind == "f" else "a"
    each = f"T b = x[{loops.terms[0]}];", f"a = {expression(_COMBINED_BY[op.type], wide)};"
    code = loops.code(
        f"T a = {first};", each, f"({c_type(dtype)}){result}" if wide != dtype else result
    )
    program.add(op, typed(code, wide), {"x": x}, {"y": op.outputs[0]})


def _arg_extreme(program: Program, op: Operation) -> None:
    x, y, (axis,) = op.inputs[0], op.outputs[0], reduced_axes(op)
    view = View.of(known_sizes(x))
    loops = ReductionLoops.of([view], [axis])
    beats = "outranks_T" if op.type == "ArgMax" else "undercuts_T"
    best = f"x[{total(loops.outer.places[1], f'{view.strides[axis]} * best')}]"
    each = [
        f"best = {beats}(x[{loops.terms[0]}], {best}) ? {'j' if loops.n_terms > 1 else 0} : best;"
    ]
    code = loops.code("int32_t best = 0;", each, f"({c_type(y.dtype.numpy)})best")
    program.add(op, typed(code, x.dtype.numpy), {"x": x}, {"y": y})


def _cumsum(program: Program, op: Operation) -> None:
    x, dtype, view = op.inputs[0], op.inputs[0].dtype.numpy, View.of(known_sizes(op.inputs[0]))
    axis = static(op.inputs[1]) % len(view.sizes)
    order = slice(None, None, -1 if op.attrs["reverse"] else 1)
    walk = view.part([*[slice(None)] * axis, order])
    loops = ReductionLoops.of([walk._replace(offset=0)], [axis])
    place, wide = total(str(walk.offset), loops.terms[0]), _sum_type(dtype, loops.n_terms)
    each = [f"a = {expression('AddV2', wide)};", f"y[{place}] = ({c_type(dtype)})a;"]
    inner = loops.inner.around(f"T b = x[{place}];", *each[:: -1 if op.attrs["exclusive"] else 1])
    code = loops.outer.around("T a = 0;", inner)
    program.add(op, typed(code, wide), {"x": x}, {"y": op.outputs[0]})


def _matrix_product(program: Program, op: Operation) -> None:
    names = ("transpose_a", "transpose_b") if op.type == "MatMul" else ("adj_x", "adj_y")
    loops = ReductionLoops.of_product(op, [op.attrs[name] for name in names])
    (left, right), dtype = loops.terms, op.outputs[0].dtype.numpy
    wide = "T" if dtype.kind == "f" else "U"
    each = [f"sum += {'(U)' * (wide == 'U')}left[{left}] * {'(U)' * (wide == 'U')}right[{right}];"]
    code = typed(loops.code(f"{wide} sum = 0;", each, "(T)" * (wide == "U") + "sum"), dtype)
    program.add(
        op, code, dict(zip(("left", "right"), op.inputs, strict=True)), {"y": op.outputs[0]}
    )


def _softmax(program: Program, op: Operation) -> None:
    (x,), (*rows, width) = op.inputs, known_sizes(op.inputs[0])
    code = f"softmax_T({math.prod(rows)}, {width}, {int(op.type == 'LogSoftmax')}, x, y);"
    program.add(op, typed(code, x.dtype.numpy), {"x": x}, {"y": op.outputs[0]}, {"x": Overlap(0)})


def _top_k(program: Program, op: Operation) -> None:
    x, (y, places), (*rows, width) = op.inputs[0], op.outputs, known_sizes(op.inputs[0])
    code = f"top_k_T({math.prod(rows)}, {width}, {known_sizes(y)[-1]}, x, y, places);"
    program.add(op, typed(code, x.dtype.numpy), {"x": x}, {"y": y, "places": places})


TRANSLATIONS: dict[str, Callable[[Program, Operation], None]] = {
    **dict.fromkeys(_COMBINED_BY, _reduce),
    **dict.fromkeys(("ArgMax", "ArgMin"), _arg_extreme),
    **dict.fromkeys(("BatchMatMulV2", "MatMul"), _matrix_product),
    **dict.fromkeys(("LogSoftmax", "Softmax"), _softmax),
    "Cumsum": _cumsum,
    "TopKV2": _top_k,
}
