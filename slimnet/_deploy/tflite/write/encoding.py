"""Writes a frozen graph as a ``.tflite`` file of builtin operators."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from slimnet._base import dtypes, shapes
from slimnet._base.dtypes import Array
from slimnet._deploy.constants import variable_of
from slimnet._deploy.exporting import lowering
from slimnet._deploy.frozen import Frozen
from slimnet._deploy.precision import check_precision
from slimnet._deploy.tflite import names
from slimnet._deploy.tflite.write import quantized
from slimnet._deploy.tflite.write.lowering import (
    RETYPING,
    RULES,
    check_starts_from_zero,
    check_streams,
)
from slimnet._deploy.tflite.write.writer import Writer
from slimnet._formats import tflite
from slimnet._formats.tflite import ABSENT
from slimnet._formats.tflite_schema import ACTIVATIONS, PADDINGS, TYPES
from slimnet._graph.op_def import constant_value, ranked, static
from slimnet._graph.operation import Operation, Tensor
from slimnet._network.raising.facts import Facts
from slimnet._network.raising.networks import raised_copy
from slimnet._ops.families import is_filled_with, known_sizes, layout_is_known
from slimnet._ops.lstm import LstmInputs
from slimnet._quantization.integer import is_quantized

# LiteRT's kernels abort on more axes than they were written for.
_MAX_RANK = 5
_MAX_RANKS = {"Const": 8, "Placeholder": 8, "Reshape": 8, "Transpose": 6}
# The most numbers that are stored in place of a fill.
_MAX_ROW = 4096


def _window(op: Operation) -> dict[str, Any]:
    _, rows, columns, _ = op.attrs["strides"]
    return {"padding": PADDINGS.index(op.attrs["padding"]), "stride_h": rows, "stride_w": columns}


def _convolution(writer: Writer, op: Operation) -> None:
    (x, filters), (_, rows, columns, _) = op.inputs, op.attrs["dilations"]
    options = _window(op) | {"dilation_h": rows, "dilation_w": columns}
    if op.type == "DepthwiseConv2dNative":
        kind = "DEPTHWISE_CONV_2D"
        weights = writer.weights(filters, lambda w: w.reshape(1, *w.shape[:2], -1), range(4))
        options |= {"multiplier": known_sizes(filters)[3], "version": 1 + (rows * columns > 1)}
    else:
        kind, weights = "CONV_2D", writer.weights(filters, lambda w: w, (3, 0, 1, 2))
        options["version"] = 6 if op.type == "GroupedConv2D" else 1
    y, bias = writer.with_bias(op)
    if bias == ABSENT:
        # LiteRT's convolutions demand one.
        bias = writer.constant(np.zeros(ranked(y)[3] or 0, np.float32), op.name + "/zeros")
    writer.emit_activated(kind, [x, weights, bias], op, **options)


def _transposed_convolution(writer: Writer, op: Operation) -> None:
    sizes, weights = writer.operands(op)[0], writer.weights(op.inputs[1], lambda w: w, (2, 0, 1, 3))
    y, bias = writer.with_bias(op)
    # A fused activation would take version 4, which the GPU delegate refuses.
    inputs: list[Tensor | int] = [sizes, weights, op.inputs[2], *[bias] * (bias != ABSENT)]
    writer.emit("TRANSPOSE_CONV", inputs, [y], 1 if bias == ABSENT else 3, **_window(op))


def _matmul(writer: Writer, op: Operation) -> None:
    weights = writer.weights(
        op.inputs[1], lambda w: w, (0, 1) if op.attrs["transpose_b"] else (1, 0)
    )
    _, bias = writer.with_bias(op)
    writer.emit_activated("FULLY_CONNECTED", [op.inputs[0], weights, bias], op)


def _pool(writer: Writer, op: Operation) -> None:
    options = _window(op) | {"filter_h": op.attrs["ksize"][1], "filter_w": op.attrs["ksize"][2]}
    writer.emit_activated(names.POOLS[op.type], op.inputs, op, **options)


def _reshape(writer: Writer, op: Operation) -> None:
    if ranked(op.outputs[0]).count(None) > 1:
        writer.emit("RESHAPE", writer.operands(op), op.outputs)
    else:
        writer.reshape(op.inputs[0], op.outputs[0])


def _strided_slice(writer: Writer, op: Operation) -> None:
    if not layout_is_known(op):
        writer.emit("STRIDED_SLICE", writer.operands(op), op.outputs, **op.attrs)
        return
    definition: Any = op.definition
    index = [item for item in definition.index(op) if item is not None]
    if not index:
        # LiteRT crashes on a slice of a scalar.
        writer.reshape(op.inputs[0], op.outputs[0])
        return
    bounds, kept, masks = [], [], dict.fromkeys(("begin_mask", "end_mask", "shrink_axis_mask"), 0)
    sizes = zip(ranked(op.inputs[0]), writer.sizes(op.inputs[0]), strict=True)
    for axis, (item, (size, declared)) in enumerate(zip(index, sizes, strict=True)):
        if isinstance(item, slice):
            start, stop, step = item.start, item.stop, item.step or 1
            if size is not None:
                start, stop, step = item.indices(size)
                start = None if start == (0 if step > 0 else size - 1) else start
                stop = None if stop in (-1, size) else stop
            bounds.append((start or 0, stop or 0, step))
            masks["begin_mask"] |= (start is None) << axis
            masks["end_mask"] |= (stop is None) << axis
            kept.append(len(range(declared)[item]))
        else:
            bounds.append((item, item + 1, 1))
            masks["shrink_axis_mask"] |= 1 << axis
    y = op.outputs[0]
    is_final = len(kept) == len(ranked(y))
    part = y if is_final else writer.scratch(y.dtype, kept)
    inputs: list[Tensor | int] = [op.inputs[0], *map(writer.constant, zip(*bounds, strict=True))]
    writer.emit("STRIDED_SLICE", inputs, [part], **masks)
    if not is_final:
        writer.reshape(part, y)


def _repeat(writer: Writer, op: Operation) -> None:
    """Write a fill, a broadcast or a tile; along the batch, in a way that keeps shapes static.

    Delegates and microcontrollers take no shape that an operator computes.
    """
    x, y = op.inputs[op.type == "Fill"], op.outputs[0]
    value: Any = constant_value(x)
    axis = writer.batch_axis(y)
    most = 0 if value is None else value.size if variable_of(x) else max(value.size, _MAX_ROW)
    is_spread = op.type != "Tile" or x.sizes == writer.sizes(y)
    if axis is None or math.prod(writer.sizes(y)) > most or not (is_spread and y.dtype.is_floating):
        kind = names.PLAIN.get(op.type, "FILL")
        writer.emit(kind, writer.operands(op), op.outputs)
        return
    row = writer.stored(np.broadcast_to(value, writer.sizes(y)), x)
    writer.emit("ADD", [writer.zero_for_each_example(axis, len(ranked(y))), row], [y], activation=0)


def _lstm(writer: Writer, op: Operation) -> None:
    tensors = LstmInputs.of(op)
    given = LstmInputs.of(op, list(map(constant_value, op.inputs)))
    n_inputs = known_sizes(op.inputs[0])[2]

    def by_gate(array: Array, like: Tensor) -> list[int]:
        return [writer.stored(np.split(array, 4, -1)[gate].T, like) for gate in names.LSTM_GATES]

    def optional(*fields: str) -> list[int]:
        pairs = ((getattr(given, field), getattr(tensors, field)) for field in fields)
        return [ABSENT if x is None else writer.stored(array.T, x) for array, x in pairs]

    bias = given.bias + np.repeat([0, 0, op.attrs["forget_bias"], 0], len(given.bias) // 4)
    inputs: list[Tensor | int] = [
        op.inputs[0],
        *by_gate(given.kernel[:n_inputs], tensors.kernel),
        *by_gate(given.kernel[n_inputs:], tensors.kernel),
        *optional("w_i", "w_f", "w_o"),
        *by_gate(bias, tensors.bias),
        *optional("projection", "projection_bias"),
    ]
    if writer.is_stateful:
        check_starts_from_zero(op)
    for name, first in (("h", tensors.h), ("c", tensors.c)):
        state = writer.scratch(first.dtype, writer.sizes(first), f"{op.name}/{name}")
        writer.subgraph.tensors[state].is_variable = True
        if not writer.is_stateful:
            # The builtin goes on from what its variables hold, so each call first overwrites them.
            # A reshape would not do: LiteRT lets that share its input's memory.
            writer.emit("ZEROS_LIKE" if is_filled_with(first, 0) else "CAST", [first], [state])
        inputs.append(state)
    clips = {k: op.attrs[k] if op.attrs[k] < math.inf else 0 for k in ("cell_clip", "proj_clip")}
    writer.emit(
        "UNIDIRECTIONAL_SEQUENCE_LSTM", inputs + [ABSENT] * 4, op.outputs[:1],
        gate_activation=ACTIVATIONS.index("TANH"), time_major=op.attrs["time_major"], **clips,
    )  # fmt: skip


def _arithmetic(writer: Writer, op: Operation) -> None:
    writer.emit_activated(names.ARITHMETIC.get(op.type, "ADD"), op.inputs, op)


def _plain(writer: Writer, op: Operation) -> None:
    writer.emit(names.PLAIN[op.type], writer.operands(op), op.outputs)


def _renamed(writer: Writer, op: Operation) -> None:
    kind, renaming = names.RENAMED_OPTIONS[op.type]
    options = {theirs: op.attrs[ours] for ours, theirs in renaming.items()}
    writer.emit(kind, writer.operands(op), op.outputs, **options)


def _arg_extreme(writer: Writer, op: Operation) -> None:
    kind, output_type = f"ARG_{op.type[3:].upper()}", TYPES.index(op.outputs[0].dtype.name)
    writer.emit(kind, writer.operands(op), op.outputs, output_type=output_type)


def _gather(writer: Writer, op: Operation) -> None:
    writer.emit("GATHER", op.inputs[:2], op.outputs, axis=static(op.inputs[2]))


_WRITERS: dict[str, Callable[[Writer, Operation], None]] = {
    **dict.fromkeys(names.PLAIN, _plain),
    **dict.fromkeys(names.RENAMED_OPTIONS, _renamed),
    **dict.fromkeys([*names.ARITHMETIC, "BiasAdd"], _arithmetic),
    **dict.fromkeys(names.POOLS, _pool),
    **dict.fromkeys(("Conv2D", "DepthwiseConv2dNative", "GroupedConv2D"), _convolution),
    **dict.fromkeys(("ArgMax", "ArgMin"), _arg_extreme),
    **dict.fromkeys(("Const", "Placeholder"), lambda writer, op: None),
    **dict.fromkeys(("BroadcastTo", "Fill", "Tile"), _repeat),
    "Cast": lambda writer, op: writer.emit("CAST", op.inputs, op.outputs),
    "ConcatV2": lambda writer, op: writer.emit(
        "CONCATENATION", op.inputs[:-1], op.outputs, axis=static(op.inputs[-1])
    ),
    "Conv2DBackpropInput": _transposed_convolution,
    "GatherV2": _gather,
    "MatMul": _matmul,
    "Pack": lambda writer, op: writer.emit(
        "PACK", op.inputs, op.outputs, count=len(op.inputs), axis=op.attrs["axis"]
    ),
    "Reshape": _reshape,
    "Range": lambda writer, op: writer.emit("RANGE", op.inputs, op.outputs),
    "SequenceLSTM": _lstm,
    "Shape": lambda writer, op: writer.emit(
        "SHAPE", op.inputs, op.outputs, out_type=TYPES.index(op.outputs[0].dtype.name)
    ),
    "Softmax": lambda writer, op: writer.emit("SOFTMAX", op.inputs, op.outputs, beta=1.0),
    "StridedSlice": _strided_slice,
    "ZerosLike": lambda writer, op: writer.emit("ZEROS_LIKE", op.inputs, op.outputs),
}
SUPPORTED = frozenset([*_WRITERS, *RULES])


def _check_shapes(frozen: Frozen) -> None:
    for old, y in frozen.at_batch_size(1).items():
        op = y.op
        fixed = op.definition.signature.static_indices(len(op.inputs))
        if shapes.count(y.sizes) is None or any(
            constant_value(op.inputs[index]) is None for index in fixed
        ):
            raise ValueError(old.op.explain("TensorFlow Lite needs shapes that no value decides"))
        most = _MAX_RANKS.get(op.type, _MAX_RANK)
        if any(len(known_sizes(tensor)) > most for tensor in (*op.inputs, y)):
            raise ValueError(old.op.explain(f"TensorFlow Lite takes {most} axes at most here"))
        if y.dtype in (dtypes.string, dtypes.uint64):
            raise ValueError(old.op.explain(f"TensorFlow Lite cannot compute with {y.dtype.name}"))


def _with_gelu(frozen: Frozen) -> Frozen:
    """A session's graph may spell out GELU, which is one builtin operator."""
    copy = raised_copy(Facts(frozen.operations, frozen.outputs), ["Gelu"])
    if copy is None:
        return frozen
    copy_of = copy.tensors.__getitem__
    return frozen.with_ends(map(copy_of, frozen.inputs), map(copy_of, frozen.outputs))


def encode(frozen: Frozen, stateful: bool = False, ends: str | None = None) -> bytes:
    """Return the bytes of a file. An open batch size is 1 in it, until the interpreter resizes it.

    If `stateful`, each LSTM goes on from where the last call has left it, at that batch size only.
    `ends` is as for `integer_form`.
    """
    if stateful:
        frozen = frozen.for_one_example()
        check_streams(frozen)
    form, tables, writers = None, [RULES, RETYPING], _WRITERS
    if is_quantized(frozen.operations):
        form = quantized.for_microcontrollers(frozen, ends)
        frozen, tables = form.frozen, quantized.TABLES
        writers = writers | quantized.WRITERS
    frozen = lowering.lowered(_with_gelu(frozen))
    lowering.check_supported(frozen, {*SUPPORTED, *writers}, "TensorFlow Lite's builtins")
    _check_shapes(frozen)
    check_precision(frozen, lambda op: True, "TensorFlow Lite computes in float32")
    frozen = lowering.lowered(frozen, *tables)
    lowering.check_supported(frozen, writers, "TensorFlow Lite's builtins")
    writer = (
        quantized.IntegerWriter(form._replace(frozen=frozen), stateful)
        if form
        else Writer(frozen, stateful)
    )
    for op in frozen.operations:
        if op not in writer.fused:
            writers[op.type](writer, op)
    return tflite.encode(*writer.finished(), frozen.interface.signature)
