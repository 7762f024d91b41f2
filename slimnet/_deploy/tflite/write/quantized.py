"""Writes the layers of an integer network, as operators that TensorFlow Lite Micro has too."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._deploy.exporting import lowering
from slimnet._deploy.exporting.integers import IntegerForm, integer_form
from slimnet._deploy.exporting.lowering import Built
from slimnet._deploy.frozen import Frozen
from slimnet._deploy.tflite import names
from slimnet._deploy.tflite.write.lowering import RETYPING, RULES
from slimnet._deploy.tflite.write.memory_plan import memory_plan
from slimnet._deploy.tflite.write.writer import Writer
from slimnet._formats.tflite import ABSENT, LiteTensor, Quantization
from slimnet._formats.tflite_schema import ACTIVATIONS, PADDINGS
from slimnet._graph.op_def import constant_value, static
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops import joining, slicing
from slimnet._ops.int8 import layers
from slimnet._ops.int8.grid import Grid
from slimnet._ops.int8.layers import layer_of
from slimnet._ops.int8.lstm import Lstm

_CLAMPS = {
    "NONE": (-math.inf, math.inf),
    "RELU": (0, math.inf),
    "RELU6": (0, 6),
    "RELU_N1_TO_1": (-1, 1),
}
# The versions that brought int8, where that is not 2.
_VERSIONS = {
    "CONV_2D": 3, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 4, "TRANSPOSE_CONV": 3,
    "RESIZE_BILINEAR": 3, "RESIZE_NEAREST_NEIGHBOR": 3, "BROADCAST_TO": 3, "FILL": 3,
    **dict.fromkeys(("CAST", "ELU", "HARD_SWISH", "LEAKY_RELU", "PRELU", "QUANTIZE", "RESHAPE"), 1),
    **dict.fromkeys(("SHAPE", "UNIDIRECTIONAL_SEQUENCE_LSTM"), 1),
}  # fmt: skip
_MOST_JOINED = 10


def _quantization(grid: Grid) -> Quantization:
    return Quantization([grid.scale], [int(grid.zero_point)], 0)


class IntegerWriter(Writer):
    """Also gives each quantized tensor its scale and its zero point."""

    def __init__(self, form: IntegerForm, is_stateful: bool) -> None:
        self.grids = form.grids()
        super().__init__(form.frozen, is_stateful)

    def index(self, tensor: Tensor | int) -> int:
        if isinstance(tensor, int) or tensor not in self.grids or tensor in self._indices:
            return super().index(tensor)
        if tensor.op.type == "Const":
            self._indices[tensor] = self.quantized(tensor.op.attrs["value"], self.grids[tensor])
        index = super().index(tensor)
        self.subgraph.tensors[index].quantization = _quantization(self.grids[tensor])
        return index

    def quantized(self, value: Array, grid: Grid | Quantization, name: str = "") -> int:
        """Store a constant, once for all the layers that have it on the same grid."""
        quantization = _quantization(grid) if isinstance(grid, Grid) else grid
        key = value.dtype, value.shape, value.tobytes(), tuple(quantization.scales), name
        key += (tuple(quantization.zero_points),)  # type: ignore[assignment]
        if key not in self._indices:
            tensor = LiteTensor(
                name, value.dtype.name, value.shape, value, quantization=quantization
            )
            self._indices[key] = self._add(tensor)
        return self._indices[key]

    def like(self, x: Tensor | int, **changes: Any) -> int:
        """Add a tensor that differs so from another."""
        changes = {"name": "", "value": None, "is_variable": False} | changes
        return self._add(replace(self.subgraph.tensors[self.index(x)], **changes))

    def emit(
        self, kind: str, inputs: Sequence[Tensor | int], outputs: Sequence[Tensor | int],
        version: int = 1, **options: Any,
    ) -> None:  # fmt: skip
        reads, writes = (
            [self.subgraph.tensors[at] for at in map(self.index, each) if at != ABSENT]
            for each in (inputs, outputs)
        )
        if source := next((x for x in reads if x.quantization), None):
            version = max(version, _VERSIONS.get(kind, 2))
            for y in writes:
                if y.type == source.type and not y.quantization:
                    y.quantization = source.quantization
        super().emit(kind, inputs, outputs, version, **options)

    def finished(self) -> Any:
        subgraph, *others = super().finished()
        return replace(subgraph, metadata=memory_plan(subgraph)), *others

    def emit_clamped(
        self, op: Operation, kind: str, inputs: Sequence[Tensor | int], fuses: bool = True,
        **options: Any,
    ) -> None:  # fmt: skip
        """Add the operator of a layer, with its clamp inside it or else after it."""
        layer, y = layer_of(op), op.outputs[0]
        fused = _activation(layer) if fuses else None
        if fuses:
            options["activation"] = ACTIVATIONS.index(fused or "NONE")
        is_whole = fused or (layer.low, layer.high) == layer.output.limits
        result = self.index(y) if is_whole else self.like(y)
        self.emit(kind, inputs, [result], **options)
        if not is_whole:
            self.clamp(result, y, layer)

    def clamp(self, x: Tensor | int, y: Tensor, layer: layers.IntegerLayer) -> None:
        if (kind := _activation(layer)) in ("RELU", "RELU6"):
            self.emit(kind, [x], [y])
            return
        bounds = {"MAXIMUM": layer.low, "MINIMUM": layer.high}
        kinds = [k for k, bound in bounds.items() if bound not in (-128, 127)] or [*bounds]
        for kind in kinds:
            bound = self.quantized(np.array(bounds[kind], np.int8), layer.output)
            self.emit(kind, [x, bound], [x := y if kind == kinds[-1] else self.like(y)])

    def padded(self, x: Tensor, window: layers.Sliding, fill: int) -> tuple[int, dict[str, Any]]:
        """Return a window's input, which is padded if no option says how, and its options."""
        options = dict(zip(("stride_h", "stride_w"), window.strides, strict=True))
        sizes, tensor = self.sizes(x), self.subgraph.tensors[self.index(x)]
        for padding in ("VALID", "SAME") if window.paddings[0] == "VALID" else PADDINGS:
            plain = window._replace(paddings=(padding, padding))
            spans = zip(sizes[1:3], window.taps, window.dilations, strict=True)
            fits = padding == "SAME" or all(n > (taps - 1) * step for n, taps, step in spans)
            if fits and plain.over(sizes) == window.over(sizes):
                return self.index(x), options | {"padding": PADDINGS.index(padding)}
        amounts = np.array([(0, 0), *window.paddings, (0, 0)], np.int32)
        shape = tuple((sizes + amounts.sum(1)).tolist())
        result = self.like(x, shape=shape, signature=tensor.signature and (-1, *shape[1:]))
        _emit_pad(self, x, self.constant(amounts), fill, result)
        return result, options | {"padding": PADDINGS.index("VALID")}

    def weights_and_bias(
        self, layer: Any, weights: Array, scales: Array, bias: Array | None, axis: int = 0
    ) -> list[int]:
        def by_channel(steps: Array, axis: int) -> Quantization:
            return Quantization(steps.tolist(), [0] * len(steps), axis * (len(steps) > 1))

        found = [self.quantized(weights, by_channel(scales, axis), layer.name)]
        if bias is not None:
            steps = (scales.astype(np.float64) * layer.inputs[0].scale).astype(np.float32)
            found.append(self.quantized(bias, by_channel(steps, 0)))
        return found


def _activation(layer: layers.IntegerLayer) -> str | None:
    """Return the fused activation that gives a layer's clamp, if there is one."""
    wanted = [layer.low, layer.high]
    return next(
        (k for k, x in _CLAMPS.items() if layer.output.quantize(x).tolist() == wanted), None
    )


def _emit_pad(writer: IntegerWriter, x: Tensor, amounts: int, fill: Any, y: Tensor | int) -> None:
    grid = writer.grids[x]
    if fill == grid.zero_point:
        writer.emit("PAD", [x, amounts], [y])
    else:
        writer.emit("PADV2", [x, amounts, writer.quantized(np.array(fill, np.int8), grid)], [y])


def _pad(writer: IntegerWriter, op: Operation) -> None:
    x, amounts, _ = operands = writer.operands(op)
    fill = constant_value(op.inputs[2])
    if x in writer.grids and fill is not None:
        _emit_pad(writer, op.inputs[0], writer.index(amounts), fill, op.outputs[0])
    else:
        writer.emit("PADV2", operands, op.outputs)


def _dense(writer: IntegerWriter, op: Operation, layer: layers.Dense) -> None:
    bias = layer.bias if layer.bias.any() else None
    stored = writer.weights_and_bias(layer, layer.weights, layer.weight_scales, bias)
    inputs: Any = [op.inputs[0], *stored, ABSENT][:3]
    writer.emit_clamped(op, "FULLY_CONNECTED", inputs)


def _convolution(writer: IntegerWriter, op: Operation, layer: layers.Convolution) -> None:
    x, options = writer.padded(op.inputs[0], layer.window, layer.inputs[0].zero_point)
    options |= zip(("dilation_h", "dilation_w"), layer.window.dilations, strict=True)
    kind, weights, axis = "CONV_2D", layer.weights, 0
    if layer.is_depthwise:
        kind, weights, axis = "DEPTHWISE_CONV_2D", weights.swapaxes(0, 3), 3
        options["multiplier"] = len(layer.bias) // layer.groups
    elif layer.groups > 1:
        options["version"] = 6
    stored = writer.weights_and_bias(layer, weights, layer.weight_scales, layer.bias, axis)
    writer.emit_clamped(op, kind, [x, *stored], **options)


def _transposed(writer: IntegerWriter, op: Operation, layer: layers.TransposedConvolution) -> None:
    weights, bias = writer.weights_and_bias(layer, layer.weights, layer.weight_scales, layer.bias)
    inputs: Any = [writer.constant(writer.sizes(op.outputs[0])), weights, op.inputs[0], bias]
    (rows, columns), padding = layer.window.strides, PADDINGS.index(str(layer.window.paddings[0]))
    version = 3 if _activation(layer) in ("NONE", None) else 4
    writer.emit_clamped(
        op, "TRANSPOSE_CONV", inputs, version=version, padding=padding, stride_h=rows,
        stride_w=columns,
    )  # fmt: skip


def _pool(writer: IntegerWriter, op: Operation, layer: layers.Pool) -> None:
    x, options = writer.padded(op.inputs[0], layer.window, -128)
    options |= zip(("filter_h", "filter_w"), layer.window.taps, strict=True)
    writer.emit_clamped(op, "AVERAGE_POOL_2D" if layer.is_mean else "MAX_POOL_2D", [x], **options)


def _table(writer: IntegerWriter, op: Operation, layer: layers.Table) -> None:
    (x,), (y,) = op.inputs, op.outputs
    if layer.function == "Identity" and layer.inputs[0] == layer.output:
        writer.clamp(x, y, layer)
    elif layer.function:
        kind = {"Identity": "QUANTIZE", "LeakyRelu": "LEAKY_RELU"} | names.PLAIN
        options = {"alpha": layer.alpha} if layer.function == "LeakyRelu" else {}
        writer.emit_clamped(op, kind[layer.function], [x], fuses=False, **options)
    else:
        # No operator takes a table, so the bytes become indices.
        raw, index = (writer.like(x, type="int32", quantization=None) for _ in range(2))
        writer.emit("CAST", [x], [raw])
        writer.emit("ADD", [raw, writer.constant(128)], [index], activation=0)
        writer.emit("GATHER", [writer.quantized(layer.table, layer.output), index], [y], axis=0)


def _add(writer: IntegerWriter, op: Operation, layer: layers.Add) -> None:
    kind = (names.ARITHMETIC | names.PLAIN)[layer.kind]
    writer.emit_clamped(op, kind, op.inputs, fuses=layer.kind in names.ARITHMETIC)


def _sum(writer: IntegerWriter, op: Operation, layer: layers.Sum) -> None:
    inputs: Any = [op.inputs[0], writer.constant(layer.axes)]
    kind = "MEAN" if layer.is_mean else "SUM"
    writer.emit_clamped(op, kind, inputs, fuses=False, keep_dims=layer.keeps_axes)


def _resize(writer: IntegerWriter, op: Operation, layer: layers.ResizeBilinear) -> None:
    options = {name: getattr(layer, name) for name in ("align_corners", "half_pixel_centers")}
    writer.emit(
        "RESIZE_BILINEAR", [op.inputs[0], writer.constant(layer.size)], op.outputs, **options
    )


def _lstm(writer: IntegerWriter, op: Operation, layer: Lstm) -> None:
    if writer.is_stateful and op.inputs[1:]:
        raise ValueError(op.explain("with `stateful`, its first state must be zero"))
    gates, scales = names.LSTM_GATES, layer.weight_scales[..., None]
    store = partial(writer.weights_and_bias, layer)
    driven = [store(layer.weights[k], scales[0, k], layer.bias[k]) for k in gates]
    own = [store(layer.recurrent_weights[k], scales[1, k], None) for k in gates]
    inputs: list[Tensor | int] = [op.inputs[0], *(pair[0] for pair in driven + own), *[ABSENT] * 3]
    inputs += [*(bias for _, bias in driven), ABSENT, ABSENT]
    for place, (last, grid) in enumerate(zip(op.outputs[1:], layer.outputs[1:], strict=True), 1):
        state = writer.like(last, is_variable=True)
        if not writer.is_stateful:
            # The builtin goes on from what its variables hold, so each call first overwrites them.
            zeros = writer.quantized(grid.quantize(np.zeros(writer.sizes(last))), grid)
            writer.emit("CAST", [op.inputs[place] if op.inputs[1:] else zeros], [state])
        inputs.append(state)
    writer.emit(
        "UNIDIRECTIONAL_SEQUENCE_LSTM", inputs + [ABSENT] * 4, op.outputs[:1],
        gate_activation=ACTIVATIONS.index("TANH"), time_major=layer.time_major,
        cell_clip=layer.cell_clip if layer.cell_clip < math.inf else 0,
    )  # fmt: skip
    # LiteRT demands these, and reads only the scale of the last.
    empty = {"shape": (0,), "signature": ()}
    unused = [writer.like(op.outputs[1], type="float32", quantization=None, **empty)] * 4
    writer.subgraph.operators[-1].intermediates = [*unused, writer.like(op.outputs[1], **empty)]


def _plain(kind: str, options: Callable[[Any], dict[str, Any]] = lambda layer: {}) -> Any:
    return lambda writer, op, layer: writer.emit_clamped(
        op, kind, op.inputs, fuses=kind == "MUL", **options(layer)
    )


_LAYERS: dict[type, Callable[[IntegerWriter, Operation, Any], None]] = {
    layers.Add: _add,
    layers.Convolution: _convolution,
    layers.Dense: _dense,
    layers.Dequantize: _plain("DEQUANTIZE"),
    layers.MatrixProduct: _plain(
        "BATCH_MATMUL", lambda layer: dict(zip(("adj_x", "adj_y"), layer.transposed, strict=True))
    ),
    layers.Multiply: _plain("MUL", lambda layer: {"version": 2 + (layer.rescaling.shift > 0)}),
    layers.Pool: _pool,
    layers.Prelu: _plain("PRELU"),
    layers.Quantize: _plain("QUANTIZE"),
    layers.ResizeBilinear: _resize,
    layers.Softmax: _plain("SOFTMAX", lambda layer: {"beta": layer.beta}),
    layers.Sum: _sum,
    layers.Table: _table,
    layers.TransposedConvolution: _transposed,
    Lstm: _lstm,
}


WRITERS: dict[str, Callable[[Any, Operation], None]] = {
    "_Int8": lambda writer, op: _LAYERS[type(layer_of(op))](writer, op, layer_of(op)),
    "PadV2": _pad,
}


def for_microcontrollers(frozen: Frozen, ends: str | None) -> IntegerForm:
    """Return the integer network: for just one example, if sizes would otherwise be computed."""
    form, kinds = integer_form(frozen, ends), (Lstm, layers.TransposedConvolution)
    if any(op.type == "Shape" or isinstance(layer_of(op), kinds) for op in form.frozen.operations):
        return form._replace(frozen=form.frozen.for_one_example())
    return form


def _but_for_int8(rules: Mapping[str, lowering.Rule]) -> dict[str, lowering.Rule]:
    """Return rules that leave quantized tensors alone."""

    def rule(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
        return None if op.outputs[0].dtype.name == "int8" else rules[op.type](op, inputs, frozen)

    return dict.fromkeys(rules, rule)


def _layer_rule(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    layer = layer_of(op)
    if isinstance(layer, Lstm) and frozen.is_read(op.outputs[2]):
        raise ValueError(op.explain("TensorFlow Lite's integer LSTM does not give its last c"))
    if isinstance(layer, Lstm) and frozen.is_read(op.outputs[1]):
        y, _, c = op.definition.create(*inputs, name=op.name, **op.attrs).outputs
        return [y, slicing.getitem(y, (*[slice(None)] * (not layer.time_major), -1)), c]
    if not isinstance(layer, layers.TransposedConvolution):
        return None
    window = layer.window
    if isinstance(window.paddings[0], str) and window.dilations == (1, 1):
        return None
    # The builtin has no dilation and no amounts of padding: zeros are put in, and edges cut off.
    walks, (rows, columns) = window.over(op.outputs[0].sizes), window.dilations
    spans = [(walk.taps - 1) * walk.dilation + 1 for walk in walks]
    weights = np.zeros((len(layer.bias), *spans, layer.weights.shape[3]), np.int8)
    weights[:, ::rows, ::columns] = layer.weights
    size = tuple(walk.pad + walk.size + walk.pad_after for walk in walks)
    plain = layers.Sliding((spans[0], spans[1]), window.strides)
    whole = replace(layer, weights=weights, window=plain, size=size).apply(*inputs, name=op.name)  # type: ignore[arg-type]
    middle = (slice(walk.pad, walk.pad + walk.size) for walk in walks)
    return [whole if size == layer.size else slicing.getitem(whole, (slice(None), *middle))]


def _joined(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    *parts, axis = inputs
    if len(parts) <= _MOST_JOINED:
        return None
    groups = (parts[at : at + _MOST_JOINED] for at in range(0, len(parts), _MOST_JOINED))
    return [joining.concat([joining.concat(group, axis) for group in groups], axis, op.name)]


def _tiled(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    x = inputs[0]
    if constant_value(inputs[1]) is None:
        return None
    for axis, count in enumerate(static(inputs[1])):
        x = joining.concat([x] * count, axis) if count > 1 else x
    return [x]


TABLES: list[dict[str, lowering.Rule]] = [
    {"_Int8": _layer_rule, "ConcatV2": _joined, "Tile": _tiled},
    RULES | _but_for_int8({"ResizeNearestNeighbor": RULES["ResizeNearestNeighbor"]}),
    _but_for_int8(RETYPING),
]
"""The rules for a quantized file. The first are for what TensorFlow Lite Micro lacks."""
