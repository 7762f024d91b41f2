"""Writes a frozen graph as a ``.tflite`` file of builtin operators."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from slimnet._base import shapes
from slimnet._base.dtypes import Array
from slimnet._deploy.exporting import lowering
from slimnet._deploy.exporting.gelu import with_gelu_found
from slimnet._deploy.frozen import Frozen, plain_name
from slimnet._deploy.tflite import names
from slimnet._deploy.tflite.write.lowering import RULES
from slimnet._formats import tflite
from slimnet._formats.tflite import ABSENT, LiteOperator, LiteTensor
from slimnet._formats.tflite_schema import ACTIVATIONS, PADDINGS, TYPES
from slimnet._graph.op_def import constant_value, static
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops.families import known_sizes
from slimnet._ops.lstm import LstmInputs

# LiteRT's kernels abort on more axes than they were written for.
_MAX_RANK = 5
_MAX_RANKS = {"Const": 8, "Placeholder": 8, "Reshape": 8, "Transpose": 6}
# The least version of these operators that the runtime has, or that has the options in use.
_VERSIONS = {"BROADCAST_TO": 2, "RESIZE_BILINEAR": 3, "RESIZE_NEAREST_NEIGHBOR": 3}
_FUSED = {"Relu": "RELU", "Relu6": "RELU6"}


def _type_name(dtype: np.dtype[Any]) -> str:
    return "float32" if dtype.kind == "f" else dtype.name


class _Writer:
    def __init__(self, frozen: Frozen) -> None:
        self.frozen = frozen
        self.subgraph = tflite.Subgraph()
        self.indices: dict[Any, int] = {}
        self.fused: set[Operation] = set()

    def add(self, tensor: LiteTensor) -> int:
        self.subgraph.tensors.append(tensor)
        return len(self.subgraph.tensors) - 1

    def constant(self, value: Any, name: str = "") -> int:
        array = np.asarray(value, None if isinstance(value, np.ndarray) else np.int32)
        key = array.dtype, array.shape, array.tobytes()
        if key not in self.indices:
            self.indices[key] = self.add(
                LiteTensor(name, _type_name(array.dtype), array.shape, array)
            )
        return self.indices[key]

    def index(self, tensor: Tensor | int) -> int:
        if isinstance(tensor, int):
            return tensor
        if tensor not in self.indices:
            value = constant_value(tensor)
            if tensor.op.type == "Const":
                self.indices[tensor] = self.constant(value)
            else:
                kind = _type_name(tensor.dtype.numpy)
                self.indices[tensor] = self.add(
                    LiteTensor(plain_name(tensor), kind, known_sizes(tensor))
                )
        return self.indices[tensor]

    def weights(self, tensor: Tensor, arrange: Callable[[Any], Any], order: Sequence[int]) -> int:
        """Return a layer's weights, which are `arrange` of a tensor with its axes in this order."""
        value = constant_value(tensor)
        if value is not None:
            name = tensor.op.name.removesuffix("/scaled")
            return self.constant(arrange(value).transpose(order), name)
        sizes = arrange(np.broadcast_to(0, known_sizes(tensor))).shape
        shaped = self.add(LiteTensor("", "float32", sizes))
        self.emit("RESHAPE", [tensor, self.constant(sizes)], [shaped])
        turned = self.add(LiteTensor("", "float32", tuple(sizes[axis] for axis in order)))
        self.emit("TRANSPOSE", [shaped, self.constant(order)], [turned])
        return turned

    def operands(self, op: Operation) -> list[Tensor | int]:
        """Return an op's inputs, with sizes and axes as the int32 that every kernel takes."""
        fixed = op.definition.signature.static_indices(len(op.inputs))
        return [self.constant(static(x)) if i in fixed else x for i, x in enumerate(op.inputs)]

    def emit(
        self,
        kind: str,
        inputs: Sequence[Tensor | int],
        outputs: Sequence[Tensor | int],
        version: int = 1,
        **options: Any,
    ) -> None:
        ends = list(map(self.index, inputs)), list(map(self.index, outputs))
        self.subgraph.operators.append(
            LiteOperator(kind, *ends, options, _VERSIONS.get(kind, version))
        )

    def take_reader(self, y: Tensor, *types: str) -> Operation | None:
        reader = self.frozen.only_reader(y)
        if reader is None or reader.type not in types:
            return None
        self.fused.add(reader)
        return reader

    def with_bias(self, y: Tensor) -> tuple[Tensor, int]:
        if reader := self.take_reader(y, "BiasAdd"):
            return reader.outputs[0], self.index(reader.inputs[1])
        return y, self.constant(np.zeros(known_sizes(y)[-1], np.float32))

    def emit_activated(
        self, kind: str, inputs: Sequence[Tensor | int], y: Tensor, **options: Any
    ) -> None:
        reader = self.take_reader(y, *_FUSED) if y.dtype.is_floating else None
        activation = ACTIVATIONS.index(_FUSED[reader.type]) if reader else 0
        self.emit(kind, inputs, reader.outputs if reader else [y], activation=activation, **options)


def _window(op: Operation) -> dict[str, Any]:
    _, rows, columns, _ = op.attrs["strides"]
    return {"padding": PADDINGS.index(op.attrs["padding"]), "stride_h": rows, "stride_w": columns}


def _convolution(writer: _Writer, op: Operation) -> None:
    (x, filters), (_, rows, columns, _) = op.inputs, op.attrs["dilations"]
    options = _window(op) | {"dilation_h": rows, "dilation_w": columns}
    if op.type == "DepthwiseConv2dNative":
        kind = "DEPTHWISE_CONV_2D"
        weights = writer.weights(filters, lambda w: w.reshape(1, *w.shape[:2], -1), range(4))
        options |= {"multiplier": known_sizes(filters)[3], "version": 1 + (rows * columns > 1)}
    else:
        kind, weights = "CONV_2D", writer.weights(filters, lambda w: w, (3, 0, 1, 2))
        options["version"] = 6 if op.type == "GroupedConv2D" else 1
    y, bias = writer.with_bias(op.outputs[0])
    writer.emit_activated(kind, [x, weights, bias], y, **options)


def _transposed_convolution(writer: _Writer, op: Operation) -> None:
    sizes, weights = writer.operands(op)[0], writer.weights(op.inputs[1], lambda w: w, (2, 0, 1, 3))
    y, bias = writer.with_bias(op.outputs[0])
    inputs = [sizes, weights, op.inputs[2], bias]
    writer.emit_activated("TRANSPOSE_CONV", inputs, y, version=4, **_window(op))


def _matmul(writer: _Writer, op: Operation) -> None:
    if not op.outputs[0].dtype.is_floating:
        raise ValueError(op.explain("TensorFlow Lite multiplies only matrices of floats"))
    weights = writer.weights(
        op.inputs[1], lambda w: w, (0, 1) if op.attrs["transpose_b"] else (1, 0)
    )
    y, bias = writer.with_bias(op.outputs[0])
    writer.emit_activated("FULLY_CONNECTED", [op.inputs[0], weights, bias], y)


def _pool(writer: _Writer, op: Operation) -> None:
    options = _window(op) | {"filter_h": op.attrs["ksize"][1], "filter_w": op.attrs["ksize"][2]}
    writer.emit_activated(names.POOLS[op.type], op.inputs, op.outputs[0], **options)


def _reshape(writer: _Writer, op: Operation) -> None:
    sizes = list(known_sizes(op.outputs[0]))
    # With the batch left open, the interpreter can resize it.
    if sizes and sizes[0] == 1 and known_sizes(op.inputs[0])[:1] == (1,) and 0 not in sizes:
        sizes[0] = -1
    writer.emit("RESHAPE", [op.inputs[0], writer.constant(sizes)], op.outputs)


def _strided_slice(writer: _Writer, op: Operation) -> None:
    definition: Any = op.definition
    index = [item for item in definition.index(op) if item is not None]
    bounds, kept, masks = [], [], dict.fromkeys(("begin_mask", "end_mask", "shrink_axis_mask"), 0)
    for axis, (item, size) in enumerate(zip(index, known_sizes(op.inputs[0]), strict=True)):
        if isinstance(item, slice):
            start, stop, step = item.indices(size)
            bounds.append((start, max(stop, 0), step))
            masks["begin_mask"] |= (start == (0 if step > 0 else size - 1)) << axis
            masks["end_mask"] |= (stop in (-1, size)) << axis
            kept.append(len(range(start, stop, step)))
        else:
            bounds.append((item, item + 1, 1))
            masks["shrink_axis_mask"] |= 1 << axis
    y = op.outputs[0]
    is_final = tuple(kept) == y.sizes
    part = y if is_final else writer.add(LiteTensor("", _type_name(y.dtype.numpy), tuple(kept)))
    inputs: list[Tensor | int] = [op.inputs[0], *map(writer.constant, zip(*bounds, strict=True))]
    writer.emit("STRIDED_SLICE", inputs, [part], **masks)
    if not is_final:
        writer.emit("RESHAPE", [part, writer.constant(y.sizes)], [y])


def _lstm(writer: _Writer, op: Operation) -> None:
    given = LstmInputs.of(op, list(map(constant_value, op.inputs)))
    scope, n_inputs = op.inputs[3].op.name, known_sizes(op.inputs[0])[2]

    def by_gate(array: Array) -> list[Array]:
        return [np.split(array, 4, -1)[gate].T for gate in names.LSTM_GATES]

    def written(arrays: Sequence[Array | None]) -> list[int]:
        return [ABSENT if array is None else writer.constant(array) for array in arrays]

    biases, driving = by_gate(given.bias), by_gate(given.kernel[:n_inputs])
    biases[1] = biases[1] + op.attrs["forget_bias"]
    projection = None if given.projection is None else given.projection.T
    inputs: list[Tensor | int] = [
        op.inputs[0],
        writer.constant(driving[0], scope),
        *written(driving[1:]),
    ]
    inputs += written([*by_gate(given.kernel[n_inputs:]), given.w_i, given.w_f, given.w_o])
    inputs += written([*biases, projection, given.projection_bias])
    for name, state in (("h", given.h), ("c", given.c)):
        inputs.append(
            writer.add(LiteTensor(f"{op.name}/{name}", "float32", state.shape, None, True))
        )
    clips = {k: op.attrs[k] if op.attrs[k] < math.inf else 0 for k in ("cell_clip", "proj_clip")}
    writer.emit(
        "UNIDIRECTIONAL_SEQUENCE_LSTM", inputs + [ABSENT] * 4, op.outputs[:1],
        gate_activation=ACTIVATIONS.index("TANH"), time_major=op.attrs["time_major"], **clips,
    )  # fmt: skip


def _arithmetic(writer: _Writer, op: Operation) -> None:
    writer.emit_activated(names.ARITHMETIC.get(op.type, "ADD"), op.inputs, op.outputs[0])


def _plain(writer: _Writer, op: Operation) -> None:
    writer.emit(names.PLAIN[op.type], writer.operands(op), op.outputs)


def _renamed(writer: _Writer, op: Operation) -> None:
    kind, renaming = names.RENAMED_OPTIONS[op.type]
    options = {theirs: op.attrs[ours] for ours, theirs in renaming.items()}
    writer.emit(kind, writer.operands(op), op.outputs, **options)


def _arg_extreme(writer: _Writer, op: Operation) -> None:
    kind, output_type = f"ARG_{op.type[3:].upper()}", TYPES.index(op.outputs[0].dtype.name)
    writer.emit(kind, writer.operands(op), op.outputs, output_type=output_type)


def _gather(writer: _Writer, op: Operation) -> None:
    writer.emit("GATHER", op.inputs[:2], op.outputs, axis=static(op.inputs[2]))


_WRITERS: dict[str, Callable[[_Writer, Operation], None]] = {
    **dict.fromkeys(names.PLAIN, _plain),
    **dict.fromkeys(names.RENAMED_OPTIONS, _renamed),
    **dict.fromkeys([*names.ARITHMETIC, "BiasAdd"], _arithmetic),
    **dict.fromkeys(names.POOLS, _pool),
    **dict.fromkeys(("Conv2D", "DepthwiseConv2dNative", "GroupedConv2D"), _convolution),
    **dict.fromkeys(("ArgMax", "ArgMin"), _arg_extreme),
    **dict.fromkeys(("Const", "Placeholder"), lambda writer, op: None),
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
    "SequenceLSTM": _lstm,
    "Softmax": lambda writer, op: writer.emit("SOFTMAX", op.inputs, op.outputs, beta=1.0),
    "StridedSlice": _strided_slice,
}
SUPPORTED = frozenset([*_WRITERS, *RULES])


def _check_shapes(frozen: Frozen) -> None:
    for op in frozen.operations:
        fixed = op.definition.signature.static_indices(len(op.inputs))
        if any(shapes.count(y.sizes) is None for y in op.outputs) or any(
            constant_value(op.inputs[index]) is None for index in fixed
        ):
            raise ValueError(op.explain("TensorFlow Lite needs shapes that no value decides"))
        most = _MAX_RANKS.get(op.type, _MAX_RANK)
        if any(len(known_sizes(tensor)) > most for tensor in (*op.inputs, *op.outputs)):
            raise ValueError(op.explain(f"TensorFlow Lite takes {most} axes at most here"))
        if any(y.dtype.numpy.kind not in "fiub" for y in op.outputs):
            raise ValueError(op.explain("only tensors of numbers can be written"))


def encode(frozen: Frozen, open_batches: Sequence[bool] = ()) -> bytes:
    """Return the bytes of a file. `open_batches` marks inputs whose first size may be resized."""
    lowering.check_supported(frozen, SUPPORTED, "TensorFlow Lite's builtins")
    _check_shapes(frozen)
    frozen = lowering.lowered(with_gelu_found(frozen), RULES)
    lowering.check_supported(frozen, _WRITERS, "TensorFlow Lite's builtins")
    writer = _Writer(frozen)
    subgraph = writer.subgraph
    subgraph.inputs = list(map(writer.index, frozen.inputs))
    for op in frozen.operations:
        if op not in writer.fused:
            _WRITERS[op.type](writer, op)
    for y in frozen.outputs:
        index = writer.index(y)
        if y.op.type == "Const" or index in subgraph.inputs + subgraph.outputs:
            # Each output needs a tensor of its own, to bear its name.
            index = writer.add(LiteTensor("", _type_name(y.dtype.numpy), known_sizes(y)))
            writer.emit("RESHAPE", [y, writer.constant(y.sizes)], [index])
        subgraph.outputs.append(index)
    signature = tflite.Signature(
        dict(zip(frozen.input_names, subgraph.inputs, strict=True)),
        dict(zip(frozen.output_names, subgraph.outputs, strict=True)),
    )
    for name, index in (*signature.inputs.items(), *signature.outputs.items()):
        subgraph.tensors[index].name = name
    for index, is_open in zip(subgraph.inputs, open_batches, strict=False):
        if is_open:
            subgraph.tensors[index].signature = (-1, *subgraph.tensors[index].shape[1:])
    return tflite.encode(subgraph, signature)
