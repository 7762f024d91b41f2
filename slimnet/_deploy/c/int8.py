"""The layers of an integer network. Each gives the bits of its `IntegerLayer.compute`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from slimnet._deploy.c import int8_products
from slimnet._deploy.c.elementwise import add_map
from slimnet._deploy.c.loops import View, scaled, total
from slimnet._deploy.c.moves import resampling, resizing_overlap
from slimnet._deploy.c.program import Overlap, Program
from slimnet._deploy.c.reductions import ReductionLoops
from slimnet._deploy.c.syntax import literal
from slimnet._deploy.c.windows import Walk
from slimnet._graph.operation import Operation
from slimnet._ops.families import known_sizes
from slimnet._ops.int8 import layers
from slimnet._ops.int8.fixed_point import Rescaling
from slimnet._ops.int8.grid import Grid


def _centred(term: str, grid: Grid) -> str:
    return f"(int32_t)({total(term, str(-grid.zero_point))})"


def _rescaled(term: str, factor: Rescaling) -> str:
    return f"rescale({term}, {int(factor.multiplier)}, {int(factor.shift)})"


def _finished(term: str, layer: layers.IntegerLayer) -> str:
    return f"to_byte({term}, {layer.output.zero_point}, {layer.low}, {layer.high})"


def _quantize(program: Program, op: Operation, layer: layers.Quantize) -> None:
    scale, zero_point, _ = layer.output
    add_map(program, op, f"quantize((float)a, {literal(scale, 'float32')}, {zero_point})")


def _dequantize(program: Program, op: Operation, layer: layers.Dequantize) -> None:
    grid = layer.inputs[0]
    add_map(program, op, f"(float){_centred('a', grid)} * {literal(grid.scale, 'float32')}")


def _table(program: Program, op: Operation, layer: layers.Table) -> None:
    table = program.constant(op.name, "table", layer.table)
    add_map(program, op, f"table[{total('a', str(-layer.inputs[0].limits[0]))}]", table=table)


def _add(program: Program, op: Operation, layer: layers.Add) -> None:
    terms = (
        f"{_centred(x, grid)} * {2**layer.n_bits}"
        for x, grid in zip("ab", layer.inputs, strict=True)
    )
    left, right = map(_rescaled, terms, layer.rescalings)
    before = [f"int32_t sum = {left};", f"sum {'+' if layer.kind == 'AddV2' else '-'}= {right};"]
    result = "sum * sum" if layer.kind == "SquaredDifference" else "sum"
    add_map(program, op, _finished(_rescaled(result, layer.rescalings[2]), layer), before)


def _multiply(program: Program, op: Operation, layer: layers.Multiply) -> None:
    a, b = map(_centred, "ab", layer.inputs)
    before = [f"int32_t steps = {_rescaled(f'{a} * {b}', layer.rescaling)};"]
    if isinstance(layer, layers.Prelu):
        before.append(f"steps = {a} < 0 ? steps : {_rescaled(a, layer.positive_rescaling)};")
    add_map(program, op, _finished("steps", layer), before)


def _sum(program: Program, op: Operation, layer: layers.Sum) -> None:
    sizes = known_sizes(op.inputs[0])
    loops = ReductionLoops.of([View.of(sizes)], layer.axes)
    first = literal(np.int64(-loops.n_terms * layer.inputs[0].zero_point).astype(np.int32), "int32")
    result = _finished(_rescaled("sum", layer.rescaling(sizes)), layer)
    code = loops.code(f"int32_t sum = {first};", [f"sum = plus(sum, x[{loops.terms[0]}]);"], result)
    program.add(op, code, {"x": op.inputs[0]}, {"y": op.outputs[0]})


def _matrix_product(program: Program, op: Operation, layer: layers.MatrixProduct) -> None:
    if not layer.transposed[0]:
        int8_products.matrix_product(program, op, layer)
        return
    loops, names = ReductionLoops.of_product(op, layer.transposed), ("left", "right")
    a, b = map(_centred, map("{}[{}]".format, names, loops.terms), layer.inputs)
    result = _finished(_rescaled("sum", layer.rescaling), layer)
    code = loops.code("int32_t sum = 0;", [f"sum = plus(sum, {a} * {b});"], result)
    program.add(op, code, dict(zip(names, op.inputs, strict=True)), {"y": op.outputs[0]})


def _pool(program: Program, op: Operation, layer: layers.Pool) -> None:
    (x,), (y,) = op.inputs, op.outputs
    walk = Walk.of(layer.window, x, y)
    reads: dict[str, Any] = {"window": walk.stored(program, op.name), "x": x}
    reads["levels"] = int8_products.stored_levels(program, op.name, layer)
    call = "average_pool_int8(window" if layer.is_mean else "max_pool_i8(window, -128"
    code = f"{call}, x, y);\nclamp_bytes(levels, y, {math.prod(known_sizes(y))});"
    program.add(op, code, reads, {"y": y}, {"x": walk.overlap(1)})


def _softmax(program: Program, op: Operation, layer: layers.Softmax) -> None:
    *rows, width = known_sizes(op.inputs[0])
    multiplier, shift = map(int, layer.rescaling)
    code = f"softmax_int8({math.prod(rows)}, {width}, {multiplier}, {shift}, {layer.radius}, x, y);"
    program.add(op, code, {"x": op.inputs[0]}, {"y": op.outputs[0]}, {"x": Overlap(0)})


def _resize(program: Program, op: Operation, layer: layers.ResizeBilinear) -> None:
    (x,), (y,) = op.inputs, op.outputs
    (sizes, strides, _), reads = View.of(known_sizes(x)), dict[str, Any](x=x)
    for axis, role in enumerate(("rows", "columns"), 1):
        first, second, share = layer.taps(sizes[axis], layer.size[axis - 1])
        taps = np.stack([first * strides[axis], second * strides[axis], share], 1)
        reads[role] = program.constant(op.name, role, taps.astype(np.int32))
    nest, to, corner, row, column = resampling(x, y)
    places = map(total, reads, (corner, scaled(row, 3), scaled(column, 3)))
    code = nest.around(f"y[{to}] = blend_int8({', '.join(places)});")
    overlaps = resizing_overlap(x, y, layer.taps(sizes[1], layer.size[0])[0])
    program.add(op, code, reads, {"y": y}, overlaps)


TRANSLATIONS: dict[type, Callable[[Program, Operation, Any], None]] = {
    layers.Add: _add,
    layers.Convolution: int8_products.convolution,
    layers.Dense: int8_products.dense,
    layers.Dequantize: _dequantize,
    layers.MatrixProduct: _matrix_product,
    layers.Multiply: _multiply,
    layers.Pool: _pool,
    layers.Prelu: _multiply,
    layers.Quantize: _quantize,
    layers.ResizeBilinear: _resize,
    layers.Softmax: _softmax,
    layers.Sum: _sum,
    layers.Table: _table,
    layers.TransposedConvolution: int8_products.transposed,
}
