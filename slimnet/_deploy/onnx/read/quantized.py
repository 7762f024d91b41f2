"""Reads the QDQ form. A tensor of bytes is held as the floats that it stands for."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._deploy.exporting.lowering import rewritten
from slimnet._deploy.frozen import Frozen
from slimnet._deploy.onnx.read.following import names_read
from slimnet._deploy.onnx.read.translation import Translation, stored, translates
from slimnet._deploy.onnx.read.values import Constant, Operand, Value
from slimnet._deploy.onnx.write.quantized import MOVES, data_of
from slimnet._formats.onnx_file import LSTM_GATES, Declared, Node
from slimnet._formats.onnx_messages import ELEMENT_TYPES
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops import logic
from slimnet._ops.fake_quant import FakeQuant, Stored, fake_quant, grid_of
from slimnet._ops.int8.grid import Grid
from slimnet._quantization import patterns
from slimnet._quantization.integer import is_quantized
from slimnet._quantization.parameters import least_scales, lstm_matrices
from slimnet._quantization.patterns import value_of

_BYTES = "int8", "uint8"
_READERS = "DequantizeLinear", "Shape"
# The file does not say how large an LSTM's cells get, so they have the widest range there is.
_CELL_SCALE = 2.0**-9


def with_float_ends(
    nodes: Sequence[Node], inputs: Mapping[str, Declared], outputs: Collection[str]
) -> tuple[list[Node], dict[str, Declared]]:
    """Make floats of the quantized ends, and tell their nodes. Refuse arithmetic on raw bytes."""
    read = {x for node in nodes if node.type == "DequantizeLinear" for x in node.inputs[:1]}
    read -= {x for node in nodes if node.type not in _READERS for x in names_read(node)}
    ends = {
        name: declared._replace(dtype=np.dtype(np.float32))
        for name, declared in inputs.items()
        if str(declared.dtype) in _BYTES and name in read and name not in outputs
    }
    found, varying, makers = list(nodes), set(inputs), dict[str, int]()
    for place, node in enumerate(nodes):
        if node.type != "Shape" and not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
        raw = [makers[x] for x in node.inputs if x in makers]
        if node.type == "QuantizeLinear" and not varying.isdisjoint(node.inputs[:1]):
            makers |= dict.fromkeys(node.outputs, place)
        elif node.type == "DequantizeLinear" and ends.keys() & node.inputs[:1]:
            end_type = str(inputs[node.inputs[0]].dtype)
            found[place] = node._replace(attrs={**node.attrs, "end_type": end_type})
        elif raw and node.type in MOVES and makers.keys() >= set(data_of(node.type, node.inputs)):
            makers |= dict.fromkeys(node.outputs, raw[0])
        elif raw and node.type not in _READERS:
            raise ValueError(
                f"the {node.type} node {node.name!r:.200} computes on quantized bytes; only the "
                "QDQ form is read"
            )
    for place in (makers[name] for name in outputs if name in makers):
        found[place] = nodes[place]._replace(attrs={**nodes[place].attrs, "is_end": 1})
    return found, {**inputs, **ends}


def _spread(vector: Operand | None, like: Array, axis: int, block_size: int) -> Array:
    """Return scales or zero points in a shape that broadcasts to their constant's."""
    array = np.zeros(()) if vector is None else stored(vector).data
    if array.size == 1:
        return array.reshape(())
    if block_size:
        return array.take(np.arange(like.shape[axis]) // block_size, axis)
    return array.reshape(like.shape[axis], *[1] * (like.ndim - 1 - axis % like.ndim))


def _grid(scale: Operand, zero_point: Operand | None, dtype: Any) -> Grid:
    scales = stored(scale).data
    zeros = np.zeros(1, dtype) if zero_point is None else stored(zero_point).data
    if zeros.dtype.name not in _BYTES or scales.size != 1:
        raise ValueError(
            f"an activation must have 8 bits and one scale, not {zeros.dtype} and {scales.size}"
        )
    return Grid(float(np.float32(scales.item())), zeros.item(), zeros.dtype.name)


def _grids_of(x: Tensor) -> set[Grid | None]:
    """Return the grids of the tensors from which one is picked. None stands for floats."""
    found, seen, stack = set[Grid | None](), set[Operation](), [x.op]
    while stack:
        op = stack.pop()
        if patterns.is_pick(op) and op.type != "PadV2" and (operands := patterns.floats_of(op)):
            stack += {each.op for each in operands} - seen
            seen.update(each.op for each in operands)
        else:
            found.add(grid_of(op) if op.type == FakeQuant.type else None)
    return found


def _key(floats: Array) -> tuple[int, float]:
    """Tell one constant from others, whatever its layout."""
    return floats.size, float(np.abs(floats).max(initial=0))


@translates("QuantizeLinear")
def _quantize(
    t: Translation, x: Operand, scale: Operand, zero_point: Operand | None = None, *, axis: int = 1,
    block_size: int = 0, output_dtype: int = 0, saturate: int = 1, is_end: int = 0,
) -> Operand:  # fmt: skip
    if (dtype := ELEMENT_TYPES.get(output_dtype or 2)) is None:
        raise ValueError(f"the element type {output_dtype} is not read")
    if isinstance(x, Value):
        grid = _grid(scale, zero_point, dtype)
        if _grids_of(x.tensor) == {grid.as_type("int8")} and not is_end:
            return x
        return x.holding(fake_quant(x.tensor, grid, end_type=grid.dtype * is_end))
    t.reserve(x.array.size)
    limits: Any = np.iinfo(dtype if zero_point is None else stored(zero_point).data.dtype)
    scales, zeros = (_spread(k, x.data, axis, block_size) for k in (scale, zero_point))
    with np.errstate(all="ignore"):
        steps = np.rint(x.data / scales).astype(np.float64) + zeros
        return x.holding(np.clip(steps, limits.min, limits.max).astype(limits.dtype))


@translates("DequantizeLinear")
def _dequantize(
    t: Translation, x: Operand, scale: Operand, zero_point: Operand | None = None, *, axis: int = 1,
    block_size: int = 0, end_type: str = "",
) -> Operand:  # fmt: skip
    if isinstance(x, Constant):
        t.reserve(x.array.size)
        scales, zeros = (_spread(k, x.data, axis, block_size) for k in (scale, zero_point))
        with np.errstate(all="ignore"):
            floats = np.asarray(np.subtract(x.data, zeros, dtype=float) * scales, np.float32)
        if x.array.dtype.name in _BYTES and not block_size:
            signed = int(zeros.flat[0]) - 128 * (x.array.dtype == np.uint8)
            t.scales[_key(floats)] = Stored(scales.ravel().astype(np.float32), signed)
        source = re.sub(r"_quantized(_\d+)?$", "", x.source[-500:])
        return Constant.named(floats, source)
    y = x.tensor
    if end_type or not y.dtype.is_floating:
        grid = _grid(scale, zero_point, end_type or y.dtype.numpy)
        y = y if end_type else (logic.cast(y, "float32") - grid.zero_point) * grid.scale
        return x.holding(fake_quant(y, grid, end_type=end_type))
    grids = (_grid(scale, zero_point, dtype).as_type("int8") for dtype in _BYTES)
    if not any(_grids_of(y) == {grid} for grid in grids):
        raise ValueError("its scale and zero point must be those that its input was quantized with")
    return x


def _holding(rows: Array, given: Stored | None, bias: Array, input_scale: float) -> Array:
    """Return the file's scales if they hold these weights as int8, and else the finest that do."""
    if given and given.scales.size in (1, len(rows)) and (given.scales > 0).all():
        steps = rows / given.scales[:, None]
        if np.abs(steps - np.clip(np.rint(steps), -128, 127)).max() < 1e-3:
            return given.scales
    return least_scales(rows, bias, input_scale)


def _stored_for(y: Tensor, known: Mapping[Any, Stored]) -> Stored | None:
    """Return how to store the constants of the layer whose result this is, if it has any."""
    op, linear = y.op, patterns.linear_of(y)
    if linear or patterns.is_plain_lstm(op):
        grid, *others = _grids_of(linear.data if linear else op.inputs[0])
        if grid is None or others:
            return None
        if linear:
            floats = linear.by_output(value_of(linear.weights))
            rows = floats.reshape(len(floats), -1)
            bias = np.zeros(1) if linear.bias is None else value_of(linear.bias)
            return Stored(_holding(rows, known.get(_key(rows)), bias, grid.scale))
        (sides, biases), scales = lstm_matrices(op), []
        for side, gate in np.ndindex(2, 4):
            given = known.get(_key(sides[side]))
            if given and given.scales.size > 1:
                given = Stored(np.array_split(given.scales, 4)[LSTM_GATES[gate]][:1])
            scales.append(_holding(sides[side][gate], given, biases[gate], grid.scale).max())
        return Stored(np.array([*scales, _CELL_SCALE], np.float32)[:, None])
    if (x := patterns.constant_operand(y)) is None or not np.isfinite(value := value_of(x)).all():
        return None
    if (
        (given := known.get(_key(value)))
        and given.scales.size == 1
        and 0 < given.scales[0] < math.inf
    ):
        return given
    # With a single number and nothing else, the layer is a table, which needs no rounding.
    return Stored.spanning(value) if patterns.pointwise_operands(op) is None else None


def _with_stored(
    known: Mapping[Any, Stored], op: Operation, inputs: list[Tensor]
) -> Sequence[Tensor] | None:
    """Round right after the layer, ahead of any moves, where the last axis has its channels."""
    if op.type != FakeQuant.type:
        return None
    y, moves = inputs[0], []
    while patterns.is_pick(y.op) and patterns.floats_of(y.op) == y.op.inputs[:1]:
        if len(y.op.outputs) > 1 or y.op.type == "PadV2" or patterns.is_constant(y.op.inputs[0]):
            break
        moves.append(y.op)
        y = y.op.inputs[0]
    if y.value_index or (found := _stored_for(patterns.unclamped(y).core, known)) is None:
        return None
    y = fake_quant(y, grid_of(op), found, op.attrs["end_type"])
    for move in reversed(moves):
        y = move.definition.apply(y, *move.inputs[1:], name=move.name, **move.attrs)
    return [y]


def with_layers_stored(frozen: Frozen, known: Mapping[Any, Stored]) -> Frozen:
    """Give each `FakeQuant` the scales of its layer's constants, from `Translation.scales`."""
    if not is_quantized(frozen.operations):
        return frozen
    return rewritten(rewritten(frozen), partial(_with_stored, known))
