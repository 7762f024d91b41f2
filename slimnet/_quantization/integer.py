"""From floats with `FakeQuant` between their layers to the integer network that they stand for.

The graph holds constants, not variables. What is no integer layer stays as it is, on floats.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from slimnet._base.collector import collector_paused
from slimnet._graph.graph import Graph
from slimnet._graph.op_def import constant_value, static
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.traversal import ancestors
from slimnet._ops import joining, logic, shaping, sources
from slimnet._ops.fake_quant import FakeQuant, Stored, grid_of, stored_of
from slimnet._ops.int8 import layers
from slimnet._ops.int8.functions import FIXED_GRIDS, is_builtin
from slimnet._ops.int8.grid import Grid
from slimnet._ops.int8.layers import Dequantize, Int8, Quantize, Table, layer_of
from slimnet._ops.lstm import LstmInputs
from slimnet._ops.reductions import reduced_axes
from slimnet._ops.shaping import Shape
from slimnet._quantization import patterns
from slimnet._quantization.parameters import lstm_layer, operand_grid, product_layer, sliding_of
from slimnet._quantization.patterns import PICKS, floats_of, is_constant, is_pick, value_of


class Integers(NamedTuple):
    """A tensor of the integer network, and the type that it would have as an end of a file."""

    tensor: Tensor
    grid: Grid
    end_type: str = ""


def is_quantized(operations: Iterable[Operation]) -> bool:
    return any(op.type == FakeQuant.type for op in operations)


class _Converter:
    """Copies ops in order. A tensor is among `integers` if it is on a grid, else in `copies`."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.copies: dict[Tensor, Tensor] = {}
        self.integers: dict[Tensor, Integers] = {}
        self._picked: dict[tuple[Operation, Grid], Sequence[Tensor]] = {}
        # Of the `FakeQuant` that is being converted.
        self._name, self._stored, self._end_type = "", Stored(), ""

    def copy(self, x: Tensor) -> Tensor:
        if x not in self.copies:
            tensor, grid, end_type = self.integers[x]
            layer = Dequantize(inputs=(grid,), output=grid, end_type=end_type)
            self.copies[x] = logic.cast(layer.apply(tensor, name=f"{x.op.name}/floats"), x.dtype)
        return self.copies[x]

    def add(self, op: Operation) -> None:
        layer, y = layer_of(op), op.outputs[0]
        self._name, self._stored, self._end_type = op.name, Stored(), ""
        if op.type == FakeQuant.type:
            self._stored, self._end_type = stored_of(op), op.attrs["end_type"]
            tensor = self.on(op.inputs[0], grid_of(op))
            self.integers[y] = Integers(tensor, grid_of(op), self._end_type)
        elif isinstance(layer, Dequantize):
            self.integers[y] = Integers(self.copy(op.inputs[0]), layer.output)
        elif isinstance(layer, Quantize):
            self.copies[y] = self.on(op.inputs[0], layer.output)
        elif first := self._kept_grid(op):
            for old, new in zip(op.outputs, self._pick(op, first.grid), strict=True):
                self.integers[old] = first._replace(tensor=new)
        else:
            # Neither a shape nor the place of the greatest depends on the scale.
            is_raw = isinstance(op.definition, Shape) or op.type in patterns.RANKINGS
            inputs = [
                self.integers[x].tensor if is_raw and x in self.integers else self.copy(x)
                for x in op.inputs
            ]
            name = self.graph.unique_name(op.name)
            copy = self.graph.add_op(op.definition, name, inputs, dict(op.attrs))
            copy.origin = op.origin
            for old, new in zip(op.outputs, copy.outputs, strict=True):
                new.set_shape(old.sizes)
                self.copies[old] = new

    def _kept_grid(self, op: Operation) -> Integers | None:
        """Return an operand, if the op only picks among numbers that are on its grid."""
        found = [self.integers.get(x) for x in floats_of(op)] if is_pick(op) else []
        if op.type == "PadV2" and found and found[0]:
            grid, fill = found[0].grid, constant_value(op.inputs[2])
            if fill is None or np.isnan(fill) or grid.dequantize(grid.quantize(fill)) != fill:
                return None
        return found[0] if len({x and x.grid for x in found}) == 1 else None

    def on(self, y: Tensor, grid: Grid) -> Tensor:
        """Return floats rounded to a grid."""
        if y in self.integers:
            return self._rescaled(self.integers[y], grid)
        if is_constant(y) and not np.isnan(value_of(y)).any():
            return sources.constant(grid.quantize(value_of(y)), name=f"{y.op.name}/integers")
        core, low, high = patterns.unclamped(y)
        clamp = dict(zip(("low", "high"), grid.quantize([low, high]).tolist(), strict=True))
        found = None if core in self.integers else self._layer(core, grid, clamp)
        if found is None:
            found = self._table(y, grid, core, clamp)
        if found is None and is_pick(y.op):
            found = self._pick(y.op, grid)[y.value_index]
        if found is None:
            layer = Quantize(inputs=(grid,), output=grid, end_type=self._end_type)
            found = layer.apply(self.copy(y), name=self._name)
        return found

    def _rescaled(self, x: Integers, grid: Grid, **clamp: int) -> Tensor:
        if x.grid == grid and (not clamp or tuple(clamp.values()) == grid.limits):
            return x.tensor
        return Table.of("Identity", x.grid, grid, **clamp).apply(x.tensor, name=self._name)

    def _pick(self, op: Operation, grid: Grid) -> Sequence[Tensor]:
        if (op, grid) not in self._picked:
            inputs = [self.on(x, grid) if x.dtype.is_floating else self.copy(x) for x in op.inputs]
            if op.type == "Cast":
                return inputs
            if op.type in patterns.MAX_POOLS:
                window = sliding_of(op, op.attrs["ksize"][1:3])
                layer = layers.Pool(inputs=(grid,), output=grid, window=window, is_mean=False)
                copy = Int8.create(*inputs, name=op.name, layer=layer)
            elif op.type == "Pad":
                copy = joining.PadV2.create(*inputs, np.int8(grid.zero_point), name=op.name)
            else:
                copy = op.definition.create(*inputs, name=op.name, **op.attrs)
            for old, new in zip(op.outputs, copy.outputs, strict=True):
                new.set_shape(old.sizes)
            self._picked[op, grid] = copy.outputs
        return self._picked[op, grid]

    def _operands(self, *tensors: Tensor) -> list[Integers] | None:
        """Return operands that are all on grids. That of a constant is the layer's stored one."""
        found, scales = [], self._stored.scales
        for x in tensors:
            if is_constant(x) and scales.size == 1 and scales.item():
                grid = operand_grid(value_of(x), self._stored)
                found.append(Integers(self.on(x, grid), grid))
            elif x in self.integers:
                found.append(self.integers[x])
            else:
                return None
        return found

    def _layer(self, y: Tensor, grid: Grid, clamp: Mapping[str, int]) -> Tensor | None:
        """Return what a layer with this result and clamp gives, if there is such a layer."""
        op, is_clamped = y.op, tuple(clamp.values()) != grid.limits
        if linear := patterns.linear_of(y):
            if not self._stored.scales.size or linear.data not in self.integers:
                return None
            x = self.integers[linear.data]
            product = product_layer(linear, self._stored, inputs=(x.grid,), output=grid, **clamp)
            if isinstance(product, layers.TransposedConvolution) and None in product.size:
                return self._open(product, x.tensor, self.copy(linear.op.inputs[0])[1:3])
            return _applied(product, x.tensor, self._name)
        if patterns.is_plain_lstm(op):
            return None if y.value_index or is_clamped else self._lstm(op, grid)

        kind: Any
        tensors, fields = op.inputs, dict[str, Any](clamp)
        if pair := patterns.prelu_of(y):
            kind, tensors = layers.Prelu, list(pair)
        elif (logits := patterns.softmax_of(y)) and not is_clamped:
            kind, tensors, fields = layers.Softmax, [logits[0]], {"beta": logits[1]}
        elif op.type in (*patterns.SUMS, "BiasAdd"):
            kind, fields["kind"] = layers.Add, op.type.replace("BiasAdd", "AddV2")
        elif op.type == "Mul":
            kind = layers.Multiply
        elif op.type in ("BatchMatMulV2", "MatMul"):
            turns = ("transpose_a", "transpose_b") if op.type == "MatMul" else ("adj_x", "adj_y")
            kind, fields["transposed"] = layers.MatrixProduct, tuple(op.attrs[k] for k in turns)
        elif op.type in ("Mean", "Sum") and is_constant(op.inputs[1]):
            kind, tensors = layers.Sum, tensors[:1]
            fields |= {"axes": reduced_axes(op), "keeps_axes": op.attrs["keep_dims"]}
            fields["is_mean"] = op.type == "Mean"
        elif op.type == "AvgPool":
            kind, fields = layers.Pool, {"window": sliding_of(op, op.attrs["ksize"][1:3])}
            fields["is_mean"] = True
        elif op.type == "ResizeBilinear":
            kind, tensors = layers.ResizeBilinear, tensors[:1]
            fields = op.attrs | {"size": tuple(y.shape.as_list()[1:3])}
        else:
            return None
        if (operands := self._operands(*tensors)) is None:
            return None
        # Some layers have no say in their grid, and a change of it follows them.
        is_same = kind in (layers.Pool, layers.ResizeBilinear)
        own = operands[0].grid if is_same else FIXED_GRIDS.get(op.type, grid)
        layer = kind(inputs=tuple(x.grid for x in operands), output=own, **fields)
        if None in fields.get("size", ()):
            result = self._open(layer, operands[0].tensor, self.copy(op.inputs[1]))
        else:
            result = layer.apply(*(x.tensor for x in operands), name=self._name)
        return self._rescaled(Integers(result, own), grid, **clamp if is_same else {})

    def _open(self, layer: layers.IntegerLayer, x: Tensor, size: Tensor) -> Tensor:
        return layers.OpenInt8.apply(x, size, name=self._name, layer=layer)

    def _lstm(self, op: Operation, grid: Grid) -> Tensor | None:
        given = LstmInputs.of(op)
        if given.x not in self.integers or not self._stored.scales.size:
            return None
        x, has_state = self.integers[given.x], not all(map(patterns.is_zero, (given.h, given.c)))
        layer = lstm_layer(op, self._stored, x.grid, grid, has_state)
        state = map(self.on, (given.h, given.c), layer.inputs[1:])
        outputs = Int8.create(x.tensor, *state, name=self._name, layer=layer).outputs
        for old, new, own in zip(op.outputs, outputs, layer.outputs, strict=True):
            self.integers[old] = Integers(new, own)
            self.copies.pop(old, None)
        return outputs[0]

    def _table(
        self, y: Tensor, grid: Grid, core: Tensor, clamp: Mapping[str, int]
    ) -> Tensor | None:
        if (found := patterns.function_of(y, self.integers)) is None:
            return None
        (source, ops), op = found, y.op
        x = self.integers[source]
        is_alone = op.inputs == [source] and (op.type != "Relu" or x.grid != grid)
        if is_alone and is_builtin(op.type, x.grid, grid):
            layer = Table.of(op.type, x.grid, grid, op.attrs.get("alpha", 0.0))
        elif core is source:
            return self._rescaled(x, grid, **clamp)
        else:
            table = patterns.table_of(source, ops, x.grid, grid)
            layer = Table(inputs=(x.grid,), output=grid, table=table)
        return layer.apply(x.tensor, name=self._name)


def _applied(layer: layers.Product, x: Tensor, name: str) -> Tensor:
    """Apply a product. A convolution gets an image, and takes over any padding of that."""
    op, sizes = x.op, x.shape.as_list()
    if isinstance(layer, layers.Convolution) and len(sizes) != 4:
        image = shaping.reshape(x, [-1, 1, math.prod(sizes[1:-1]), sizes[-1]])
        return shaping.reshape(layer.apply(image, name=name), [-1, *sizes[1:]])
    if isinstance(layer, layers.Convolution) and op.type == "PadV2" and is_constant(op.inputs[1]):
        batch, rows, columns, channels = map(tuple, static(op.inputs[1]))
        is_zeros = constant_value(op.inputs[2]) == layer.inputs[0].zero_point
        if is_zeros and not any(batch + channels) and layer.window.paddings[0] == "VALID":
            window = layer.window._replace(paddings=(rows, columns))
            layer, x = replace(layer, window=window), op.inputs[0]
    return layer.apply(x, name=name)


def in_integers(
    inputs: Sequence[Tensor], outputs: Sequence[Tensor], graph: Graph
) -> tuple[list[Tensor], list[Tensor]]:
    """Return the ends, which keep their types, of the integer network in an empty graph."""
    with collector_paused(), graph.as_default():
        converter = _Converter(graph)
        for op in ancestors([x.op for x in (*inputs, *outputs)], control=False):
            try:
                converter.add(op)
            except (ValueError, RecursionError) as error:
                raise ValueError(op.explain(error)) from None
        return list(map(converter.copy, inputs)), list(map(converter.copy, outputs))


def grids_of(operations: Sequence[Operation], known: Mapping[Tensor, Grid]) -> dict[Tensor, Grid]:
    """Return the grid of each tensor of an integer network that has one."""
    grids, picks = dict(known), []
    for op in operations:
        if layer := layer_of(op):
            pairs = zip((*op.inputs, *op.outputs), (*layer.inputs, *layer.outputs), strict=True)
            grids |= {x: grid for x, grid in pairs if not x.dtype.is_floating}
        elif op.type in PICKS:
            picks.append([x for x in (*op.inputs, *op.outputs) if x.dtype is op.outputs[0].dtype])
    for tensors in (*picks, *picks[::-1], *picks):
        if grid := next(filter(None, map(grids.get, tensors)), None):
            grids |= {x: grid for x in tensors if x not in grids}
    return grids
