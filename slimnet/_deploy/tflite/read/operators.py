"""Builds our ops for each of TensorFlow Lite's operators. Every shape is known."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from slimnet._base import dtypes, shapes
from slimnet._deploy.constants import constant, variable_of
from slimnet._deploy.importing.spellings import local_response_norm
from slimnet._deploy.tflite import names
from slimnet._deploy.tflite.read.operands import Operands, Value
from slimnet._formats.tflite import TRANSPOSE_CONV_BIAS, LiteTensor, item
from slimnet._formats.tflite_schema import ACTIVATIONS, PADDINGS
from slimnet._graph.op_def import REGISTRY
from slimnet._graph.operation import Tensor
from slimnet._ops import (
    activations,
    arithmetic,
    blocks,
    conv,
    joining,
    logic,
    lstm,
    norm,
    shaping,
    slicing,
    softmax,
    sources,
)
from slimnet._ops.families import known_sizes
from slimnet._ops.grouped import grouped_conv2d
from slimnet._ops.matmul import matmul

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "NONE": lambda x: x,
    "RELU": activations.relu,
    "RELU6": activations.relu6,
    "RELU_N1_TO_1": lambda x: arithmetic.clip_by_value(x, -1, 1),
    "TANH": activations.tanh,
}
_PLAIN = {theirs: ours for ours, theirs in (names.PLAIN | names.ARITHMETIC).items()} | {
    "FILL": "Fill", "RANGE": "Range", "RANK": "Rank", "ZEROS_LIKE": "ZerosLike",
    "BATCH_TO_SPACE_ND": "BatchToSpaceND", "SPACE_TO_BATCH_ND": "SpaceToBatchND",
}  # fmt: skip
_RENAMED = {theirs: (ours, options) for ours, (theirs, options) in names.RENAMED_OPTIONS.items()}
_POOLS = {theirs: ours for ours, theirs in names.POOLS.items()}


def activated(given: Operands, y: Tensor) -> Tensor:
    """Apply the activation that is fused into an operator, if there is one."""
    return _ACTIVATIONS[item(ACTIVATIONS, given.options.get("activation", 0), "activation")](y)


def _plain(given: Operands) -> Tensor | Sequence[Tensor]:
    kind, inputs = _PLAIN[given.operator.type], given.tensors()
    if kind == "RealDiv" and inputs[0].dtype.is_integer:
        return logic.cast(
            logic.cast(inputs[0], "float64") / logic.cast(inputs[1], "float64"), inputs[0].dtype
        )
    outputs = REGISTRY[kind].create(*inputs, name=given.name).outputs
    return outputs if outputs[1:] else outputs[0]


def _renamed(given: Operands) -> Sequence[Tensor]:
    kind, renaming = _RENAMED[given.operator.type]
    if given.options.get("count", 1) != len(given.outputs):
        raise ValueError(f"it has {len(given.outputs)} outputs, which its options contradict")
    attrs = {ours: given.options[theirs] for ours, theirs in renaming.items()}
    return REGISTRY[kind].create(*given.tensors(), name=given.name, **attrs).outputs


def _window(given: Operands) -> dict[str, Any]:
    options = given.options
    strides = 1, options["stride_h"], options["stride_w"], 1
    return {"strides": strides, "padding": item(PADDINGS, options["padding"], "padding")}


def _biased(given: Operands, y: Tensor, slot: int) -> Tensor:
    if not given.has(slot) or given.is_filler(slot):
        return y
    return arithmetic.bias_add(y, given.tensor(slot), name=given.name)


def _convolution(given: Operands) -> Tensor:
    x, sizes = given.tensor(0), tuple(size or 0 for size in given.value(1).shape)
    if len(sizes) != 4 or len(x.shape) != 4 or 0 in (*sizes, *x.shape):
        raise ValueError(f"it cannot apply a filter of shape {sizes} to {x.shape}")
    attrs: dict[str, Any] = _window(given) | {"name": given.name}
    attrs["dilations"] = 1, given.options["dilation_h"], given.options["dilation_w"], 1
    n_inputs = known_sizes(x)[3]
    if given.operator.type == "DEPTHWISE_CONV_2D":
        filters = given.weights((1, 2, 0, 3), (*sizes[1:3], n_inputs, sizes[3] // n_inputs))
        y = conv.depthwise_conv2d(x, filters, **attrs)
    elif n_inputs == sizes[3]:
        y = conv.conv2d(x, given.weights((1, 2, 3, 0)), **attrs)
    else:
        y = grouped_conv2d(x, given.weights((1, 2, 3, 0)), n_inputs // sizes[3], **attrs)
    return _biased(given, y, 2)


def _transposed_convolution(given: Operands) -> Tensor:
    x, filters = given.tensor(2), given.weights((1, 2, 0, 3))
    sizes = [x.shape[0], *given.numbers(0)[1:]]
    return _biased(
        given, conv.conv2d_transpose(x, filters, sizes, name=given.name, **_window(given)), 3
    )


def _mediapipe_transposed_convolution(given: Operands) -> Tensor:
    x, filters, window = given.tensor(0), given.weights((1, 2, 0, 3)), _window(given)
    (count, *pixels, _), (*taps, width, _) = known_sizes(x), known_sizes(filters)
    for axis, stride in enumerate(window["strides"][1:3]):
        size = pixels[axis]
        # It takes off what a convolution of its input would be padded with.
        padding = max(taps[axis] - (size - 1) % stride - 1, 0) * (window["padding"] == "SAME")
        pixels[axis] = stride * (size - 1) + taps[axis] - padding
    y = conv.conv2d_transpose(x, filters, [count, *pixels, width], name=given.name, **window)
    return _biased(given, y, 2)


def _fully_connected(given: Operands) -> Tensor:
    if given.options["weights_format"]:
        raise ValueError("shuffled weights are not supported")
    x, weights = given.tensor(0), given.weights((1, 0))
    n_inputs, n_outputs = known_sizes(weights)
    rows = x if x.shape[1:] == [n_inputs] else shaping.reshape(x, [-1, n_inputs])
    y = _biased(given, matmul(rows, weights, name=given.name), 2)
    if given.options["keep_num_dims"] and rows is not x:
        return shaping.reshape(y, [*known_sizes(x)[:-1], n_outputs])
    return y


def _batch_matmul(given: Operands) -> Tensor:
    a, b = given.tensor(0), given.tensor(1)
    turns = {name: bool(given.options[name]) for name in ("adj_x", "adj_y")}
    if len(b.shape) != 2 or turns["adj_x"]:
        return REGISTRY["BatchMatMulV2"].apply(a, b, name=given.name, **turns)
    y = matmul(shaping.reshape(a, [-1, a.shape[-1]]), b, False, turns["adj_y"], name=given.name)
    return shaping.reshape(y, [*known_sizes(a)[:-1], y.shape[1]])


def _pool(given: Operands) -> Tensor:
    ksize = 1, given.options["filter_h"], given.options["filter_w"], 1
    definition = REGISTRY[_POOLS[given.operator.type]]
    return definition.apply(given.tensor(0), name=given.name, ksize=ksize, **_window(given))


def _reshape(given: Operands) -> Tensor:
    is_input = given.has(1) and len(given.value(1).shape) == 1
    sizes = given.numbers(1) if is_input else given.options["new_shape"]
    return shaping.reshape(
        given.tensor(0), [] if sizes == [0] and not is_input else sizes, given.name
    )


def _concatenation(given: Operands) -> Tensor:
    parts = given.tensors()
    filled = [part for part in parts if shapes.count(part.sizes)]
    return joining.concat(filled or parts, given.options["axis"], given.name)


def _strided_slice(given: Operands) -> Tensor:
    masks = dict(given.options)
    begin, end, strides = (given.numbers(slot) for slot in (1, 2, 3))
    if masks.pop("offset"):
        end = [first + length for first, length in zip(begin, end, strict=True)]
    return slicing.strided_slice(given.tensor(0), begin, end, strides, name=given.name, **masks)


def _gather(given: Operands) -> Tensor:
    x, indices = given.tensor(0), given.tensor(1)
    axis = shapes.positive_axis(given.options["axis"], len(x.shape))
    if indices.sizes == () and indices.static_value is not None and not given.options["batch_dims"]:
        return slicing.getitem(x, (*[slice(None)] * axis, given.numbers(1)), given.name)
    return slicing.gather(x, indices, None, given.name, axis, given.options["batch_dims"])


def _arg_extreme(given: Operands) -> Tensor:
    definition = REGISTRY["Arg" + given.operator.type[4:].title()]
    (axis,) = np.ravel(given.numbers(1)).tolist()
    output_type = dtypes.as_dtype(given.outputs[0].type)
    return definition.apply(given.tensor(0), axis, name=given.name, output_type=output_type)


def _softmax(given: Operands) -> Tensor:
    x, beta = given.tensor(0), given.options["beta"]
    return softmax.softmax(x if beta == 1 else x * beta, name=given.name)


def _prelu(given: Operands) -> Tensor:
    x, alpha = given.tensor(0), given.tensor(1)
    if alpha.op.type == "Const" and variable_of(alpha) is None:
        name = f"{given.name}/slopes"
        alpha = constant(alpha.op.attrs["value"], alpha.dtype, name, variable=name)
    return arithmetic.add(activations.relu(x), alpha * arithmetic.minimum(x, 0.0), given.name)


def _between_depth_and_space(given: Operands) -> Tensor:
    move = blocks.depth_to_space if given.operator.type[0] == "D" else blocks.space_to_depth
    return move(given.tensor(0), given.options["block_size"])


def _local_response(given: Operands) -> Any:
    radius, *numbers = (given.options[name] for name in ("radius", "bias", "alpha", "beta"))
    return local_response_norm(given.tensor(0), (radius, radius), *numbers)


def _dequantize(given: Operands) -> Value:
    stored = given.value(0)
    if not isinstance(stored, LiteTensor):
        raise ValueError("it is supported only on stored weights")
    return stored


def _lstm(given: Operands) -> Tensor:
    options, states = given.options, given.operator.inputs[18:20]
    if ACTIVATIONS.index("TANH") != options["gate_activation"] or options["is_diagonal"]:
        raise ValueError("only tanh, with full recurrent weights, is supported")
    if any(map(given.has, range(20, 24))):
        raise ValueError("layer normalization inside an LSTM is not supported")
    if not (options["cell_clip"] >= 0 and options["proj_clip"] >= 0):
        raise ValueError("a clip cannot be negative")

    def gate(slot: int) -> Any:
        # A coupled input gate is 1 - sigmoid(f), which is sigmoid(-f).
        is_coupled = slot in (1, 5, 9, 12) and not given.has(1)
        return -given.array(slot + 1).T if is_coupled else given.array(slot).T

    def gates(first: int) -> Any:
        return np.concatenate([gate(first + index) for index in names.LSTM_GATES], -1)

    scope = given.weights_name("kernel").rpartition("/")[0]
    makers: dict[str, Callable[[], Any]] = {
        "kernel": lambda: np.concatenate([gates(1), gates(5)]),
        "bias": lambda: gates(12),
    }
    if given.has(10):
        makers |= {"w_i": lambda: gate(9), "w_f": lambda: gate(10), "w_o": lambda: gate(11)}
    if given.has(16):
        makers["projection"] = lambda: gate(16)
        makers |= {"projection_bias": lambda: gate(17)} if given.has(17) else {}
    leaves = {"projection": "projection/kernel", "projection_bias": "projection/bias"}
    slots = dict(zip(lstm.LstmInputs._fields[3:10], (2, 13, 9, 10, 11, 16, 17), strict=True))
    weights = {
        k: given.shared(slots[k], f"{scope}/{leaves.get(k, k)}", make) for k, make in makers.items()
    }
    x = given.tensor(0)
    batch = x.shape[int(options["time_major"])]
    h, c = (shaping.reshape(given.tensor(slot), [batch, -1]) for slot in (18, 19))
    y, *last = lstm.sequence_lstm(
        lstm.LstmInputs(x, h, c, **weights),
        time_major=options["time_major"],
        name=given.name,
        cell_clip=options["cell_clip"] or None,
        proj_clip=(options["proj_clip"] or None) if given.has(16) else None,
    )
    for index, state in zip(states, last, strict=True):
        given.values[index] = shaping.reshape(state, list(given.values[index].shape))
    return y


BUILDERS: dict[str, Callable[[Operands], Value | Sequence[Tensor]]] = {
    **dict.fromkeys(_PLAIN, _plain),
    **dict.fromkeys(_RENAMED, _renamed),
    **dict.fromkeys(_POOLS, _pool),
    **dict.fromkeys(("ARG_MAX", "ARG_MIN"), _arg_extreme),
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D"), _convolution),
    **dict.fromkeys(("DEPTH_TO_SPACE", "SPACE_TO_DEPTH"), _between_depth_and_space),
    "BATCH_MATMUL": _batch_matmul,
    "CAST": lambda given: logic.cast(given.tensor(0), given.outputs[0].type, given.name),
    "CONCATENATION": _concatenation,
    "DENSIFY": _dequantize,
    "DEQUANTIZE": _dequantize,
    "EMBEDDING_LOOKUP": lambda given: slicing.gather(given.tensor(1), given.tensor(0)),
    "EXPAND_DIMS": lambda given: shaping.expand_dims(given.tensor(0), given.numbers(1), given.name),
    "FULLY_CONNECTED": _fully_connected,
    "GATHER": _gather,
    "L2_NORMALIZATION": lambda given: norm.l2_normalize(given.tensor(0), -1, name=given.name),
    "LOCAL_RESPONSE_NORMALIZATION": _local_response,
    "MIRROR_PAD": lambda given: joining.pad(
        given.tensor(0),
        given.numbers(1),
        item(["REFLECT", "SYMMETRIC"], given.options["is_symmetric"], "mode"),
    ),
    "PACK": lambda given: joining.stack(given.tensors(), given.options["axis"], given.name),
    "PRELU": _prelu,
    "RELU_0_TO_1": lambda given: arithmetic.clip_by_value(given.tensor(0), 0, 1),
    "RELU_N1_TO_1": lambda given: arithmetic.clip_by_value(given.tensor(0), -1, 1),
    "RESHAPE": _reshape,
    "REVERSE_V2": lambda given: slicing.reverse(given.tensor(0), given.numbers(1), given.name),
    "SHAPE": lambda given: sources.constant(list(given.value(0).shape), given.outputs[0].type),
    "SOFTMAX": _softmax,
    "SQUEEZE": lambda given: shaping.squeeze(given.tensor(0), given.options["axes"], given.name),
    "STRIDED_SLICE": _strided_slice,
    "TRANSPOSE_CONV": _transposed_convolution,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _lstm,
    TRANSPOSE_CONV_BIAS: _mediapipe_transposed_convolution,
}
