"""Writes a quantized graph in QDQ form: nodes of floats between pairs that round.

Activations are uint8, with which ONNX Runtime fuses every layer. So are most weights: without VNNI,
its products of uint8 and int8 saturate.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from slimnet._base import dtypes
from slimnet._base.dtypes import Array
from slimnet._deploy.frozen import Frozen
from slimnet._deploy.onnx.write.writer import Writer, writes
from slimnet._formats.onnx_file import LSTM_GATES
from slimnet._graph.graph import Graph
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.traversal import ancestors
from slimnet._ops import logic, sources
from slimnet._ops.fake_quant import FakeQuant, Stored, grid_of, stored_of
from slimnet._ops.int8.grid import Grid
from slimnet._quantization import patterns
from slimnet._quantization.parameters import integers, lstm_layer, operand_grid

MOVES = frozenset(
    """Concat Expand Flatten Gather Identity Max MaxPool Min ReduceMax ReduceMin Reshape Slice
    Split Squeeze Tile Transpose Unsqueeze DepthToSpace SpaceToDepth""".split()  # noqa: SIM905
)
"""The nodes whose results are some of their data's numbers."""


def data_of(kind: str, inputs: Sequence[str]) -> Sequence[str]:
    """Return the inputs of one of `MOVES` that are no sizes or indices."""
    return inputs if kind in ("Concat", "Max", "Min") else inputs[:1]


def with_float32_layers(frozen: Frozen) -> Frozen:
    """Return the graph with no float64 among the integer layers, where it adds no digits."""
    inner = set[Operation]()
    for op in ancestors([op for op in frozen.operations if op.type == FakeQuant.type]):
        floats = patterns.floats_of(op)
        read = [x.op for x in floats if not patterns.is_constant(x)]
        if op.type == FakeQuant.type or (floats and inner.issuperset(read)):
            inner.add(op)
    if all(x.dtype is not dtypes.float64 for op in inner for x in op.inputs):
        return frozen
    with Graph().as_default():
        copies = {x: sources.placeholder(x.dtype, x.sizes, x.op.name) for x in frozen.inputs}

        def operand(x: Tensor, is_inner: bool = False) -> Tensor:
            return logic.cast(copies[x], "float32" if is_inner and x.dtype.is_floating else x.dtype)

        for op in (op for op in frozen.operations if op.type != "Placeholder"):
            inputs = [operand(x, op in inner) for x in op.inputs]
            outputs = op.definition.create(*inputs, name=op.name, **op.attrs).outputs
            copies |= zip(op.outputs, outputs, strict=True)
        return frozen.refrozen([*map(operand, frozen.inputs)], [*map(operand, frozen.outputs)])


def _constant_operands(marker: Operation) -> Iterator[tuple[Operation, Grid]]:
    """Yield the ops before a `FakeQuant` that read a constant of one scale, and its grid."""
    stored, core = stored_of(marker), patterns.layer_before(marker)
    x = patterns.constant_operand(core)
    if x is not None and stored.scales.size == 1 and stored.scales.item():
        op = core.op.inputs[1].op if patterns.prelu_of(core) else core.op
        yield op, operand_grid(patterns.value_of(x), stored)
    elif core.op.type in ("GatherV2", "ConcatV2"):
        yield core.op, grid_of(marker)


class QdqWriter(Writer):
    """Stores the layers' constants as integers, and rounds again after each node that moves."""

    def __init__(self, frozen: Frozen) -> None:
        super().__init__(frozen)
        self.grids: dict[str, Grid] = {}
        self._stored: dict[Operation, Stored] = {}
        self._operands: dict[Operation, Grid] = {}
        self._lstm_grids: dict[Operation, Grid] = {}
        self._made: dict[Any, Any] = {}
        for marker in (op for op in frozen.operations if op.type == FakeQuant.type):
            stored, core = stored_of(marker), patterns.layer_before(marker)
            linear = patterns.linear_of(core)
            if stored.scales.size and linear:
                self._stored[linear.op] = stored
            elif stored.scales.size and patterns.is_plain_lstm(core.op):
                self._stored[core.op], self._lstm_grids[core.op] = stored, grid_of(marker)
            else:
                self._operands.update(_constant_operands(marker))

    def _once(self, value: Array, name: str = "") -> str:
        if (key := (name, value.dtype, value.shape, value.tobytes())) not in self._made:
            self._made[key] = self.array(value, name)
        return str(self._made[key])

    def _of_grid(self, grid: Grid) -> list[str]:
        if grid not in self._made:
            scale, zero_point = np.float32(grid.scale), np.array(grid.zero_point, grid.dtype)
            self._made[grid] = [self.array(scale, "scale"), self._once(zero_point, "zero")]
        return list(self._made[grid])

    def _quantized(self, name: str, grid: Grid) -> str:
        """Return floats as integers of the grid's type."""
        return self.node("QuantizeLinear", name, *self._of_grid(grid))

    def _dequantized(self, name: str, grid: Grid) -> str:
        """Return integers as floats."""
        floats = self.node("DequantizeLinear", name, *self._of_grid(grid))
        self.grids[floats] = grid
        return floats

    def rounded(self, name: str, grid: Grid) -> str:
        """Return floats that are on a grid."""
        grid = grid.as_type("uint8")
        is_on = self.grids.get(name) == grid
        return name if is_on else self._dequantized(self._quantized(name, grid), grid)

    def take_integers(self, x: Tensor, name: str, grid: Grid) -> None:
        """Record an input that comes as integers."""
        floats = self._dequantized(name, grid)
        self.put(x, floats if x.dtype is dtypes.float32 else self.cast(floats, x.dtype.numpy))

    def give_integers(self, y: Tensor, grid: Grid) -> str:
        """Return an output as integers."""
        return self._quantized(self.get(y if y.dtype is dtypes.float32 else y.op.inputs[0]), grid)

    def _by_channel(self, name: str, steps: Array, scales: Array, axis: int, dtype: str) -> str:
        """Return floats from signed integers that have a scale for each index along an axis."""
        offset, is_single = 128 * (dtype == "uint8"), scales.size == 1
        stored = self._once(np.add(steps, offset, dtype=int).astype(dtype), f"{name}_quantized")
        shape = () if is_single else scales.shape
        zero = [] if dtype == "int32" else [self._once(np.full(shape, offset, dtype), "zero")]
        scale = self._once(scales.astype(np.float32).reshape(shape), "scale")
        return self.node("DequantizeLinear", stored, scale, *zero, axis=axis)

    def _product(self, kind: str, names: list[str], attrs: dict[str, Any]) -> None:
        (scales, _, residue), floats = self._stored[self.op], self.weights[names[1]]
        axes = {"Conv": 0, "ConvTranspose": 1, "Gemm": not attrs.get("transB")}
        axis, input_scale = int(axes.get(kind, np.argmax(floats.shape))), self.grids[names[0]].scale
        by_output = np.moveaxis(floats, axis, 0)
        bias = self.weights[names[2]] if names[2:] else np.zeros(len(by_output))
        rows = by_output.reshape(len(bias), -1)
        rows, bias, scales = integers(rows, bias, scales, input_scale, residue)
        steps: Array = np.moveaxis(rows.reshape(by_output.shape), 0, axis)
        # A depthwise layer sums no pairs of products, and is quicker with int8.
        dtype = (
            "int8" if 1 < attrs.get("group", 1) == len(bias) and steps.shape[1] == 1 else "uint8"
        )
        names[1] = self._by_channel(names[1], steps, scales, axis, dtype)
        if names[2:]:
            names[2] = self._by_channel(
                names[2], bias, scales * np.float32(input_scale), 0, "int32"
            )

    def _lstm(self, names: list[str]) -> None:
        grids = self.grids[names[0]], self._lstm_grids[self.op]
        layer = lstm_layer(self.op, self._stored[self.op], *grids, has_state=False)
        for side, steps in enumerate((layer.weights, layer.recurrent_weights)):
            scales = layer.weight_scales[side, LSTM_GATES].repeat(steps.shape[1])
            rows = steps[LSTM_GATES].reshape(1, len(scales), -1)
            names[1 + side] = self._by_channel(names[1 + side], rows, scales, 1, "int8")

    def _as_integers(self, name: str) -> str:
        if name not in self.weights or self.weights[name].dtype.kind != "f":
            return name
        grid = self._operands[self.op].as_type("uint8")
        stored = self._once(grid.quantize(self.weights[name]), f"{name}_quantized")
        return self._dequantized(stored, grid)

    def several(self, kind: str, inputs: Sequence[Any], n_outputs: int, **attrs: Any) -> list[str]:
        names = [x if isinstance(x, str) else self.array(x) for x in inputs]
        if kind in ("QuantizeLinear", "DequantizeLinear"):
            return super().several(kind, names, n_outputs, **attrs)
        if self.op in self._operands:
            names = list(map(self._as_integers, names))
        elif self.op in self._stored and names[0] in self.grids:
            if kind == "LSTM":
                self._lstm(names)
            elif kind in ("Conv", "ConvTranspose", "Gemm", "Mul"):
                self._product(kind, names, attrs)
        outputs = super().several(kind, names, n_outputs, **attrs)
        is_kept = kind in MOVES or (kind, len(names)) == ("Pad", 2)
        is_kept |= kind == "Resize" and "nearest_mode" in attrs
        grid, *others = set(map(self.grids.get, data_of(kind, names)))
        return (
            [self.rounded(y, grid) for y in outputs] if is_kept and grid and not others else outputs
        )


@writes(FakeQuant.type)
def _fake_quant(w: QdqWriter, op: Operation) -> None:
    """A clamp between a layer and its rounding would keep the runtime from fusing them."""
    grid, (core, low, high) = grid_of(op), patterns.unclamped(op.inputs[0])
    name, layout = w.held.get(core) or (w.get(core), None)
    name = w.rounded(name, grid)
    if tuple(grid.quantize([low, high]).tolist()) != grid.limits:
        bounds = ("" if np.isinf(x) else np.float32(x) for x in (low, high))
        name = w.rounded(w.node("Clip", name, *bounds), grid)
    w.put(op.outputs[0], name, layout)
