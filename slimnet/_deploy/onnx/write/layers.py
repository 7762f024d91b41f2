"""Writes convolutions, pools, resizes, matrix products, norms and recurrent layers."""

from __future__ import annotations

import numpy as np

from slimnet._deploy.onnx.write.windows import growth_of, transposed_window_of, window_of
from slimnet._deploy.onnx.write.writer import Writer, fixed, writes
from slimnet._formats.onnx_file import LSTM_GATES
from slimnet._graph.op_def import ranked
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops.families import known_sizes
from slimnet._ops.lstm import LstmInputs

_NCHW = (0, 3, 1, 2)


def _with_bias(w: Writer, op: Operation) -> tuple[Tensor, list[str]]:
    """Return where a product ends, which is after its bias if it has one, and that bias."""
    layer = w.layers[op]
    return layer.sums, [] if layer.bias is None else [w.get(layer.bias)]


@writes("Conv2D", "DepthwiseConv2dNative", "GroupedConv2D")
def _conv(w: Writer, op: Operation) -> None:
    (x, filters), (y, bias) = op.inputs, _with_bias(w, op)
    groups = op.attrs.get("groups", 1)
    if op.type == "DepthwiseConv2dNative":
        rows, columns, groups, _ = fixed(filters).shape
        by_output = fixed(filters).reshape(rows, columns, 1, -1).transpose(3, 2, 0, 1)
        weights = w.stored(by_output, filters)
    else:
        weights = w.get(filters, (3, 2, 0, 1))
    attrs = window_of(op) | {"dilations": op.attrs["dilations"][1:3], "group": groups}
    w.put(y, w.node("Conv", w.get(x, _NCHW), weights, *bias, **attrs), _NCHW)


@writes("Conv2DBackpropInput")
def _conv_transpose(w: Writer, op: Operation) -> None:
    (_, filters, x), (y, bias) = op.inputs, _with_bias(w, op)
    attrs = transposed_window_of(op, w.tracker)
    assert attrs is not None
    inputs = w.get(x, _NCHW), w.get(filters, (3, 2, 0, 1)), *bias
    w.put(y, w.node("ConvTranspose", *inputs, **attrs), _NCHW)


@writes("MaxPool", "PaddedMaxPool", "AvgPool")
def _pool(w: Writer, op: Operation) -> None:
    x, kind = op.inputs[0], "AveragePool" if op.type == "AvgPool" else "MaxPool"
    w.put(op.outputs[0], w.node(kind, w.get(x, _NCHW), **window_of(op)), _NCHW)


@writes("ResizeBilinear", "ResizeNearestNeighbor")
def _resize(w: Writer, op: Operation) -> None:
    x, y = op.inputs[0], op.outputs[0]
    new, rule = w.sizes(op.inputs[1]), "asymmetric"
    if op.type == "ResizeBilinear":
        rule = "half_pixel" if op.attrs["half_pixel_centers"] else rule
        rule = "align_corners" if op.attrs["align_corners"] else rule
        leading = w.node("Shape", w.get(x, _NCHW), end=2)
        inputs, attrs = ["", w.node("Concat", leading, new, axis=0)], {"mode": "linear"}
    else:
        scales = np.array([1, 1, *growth_of(op, w.tracker)], np.float32)
        inputs, attrs = [w.array(scales)], {"nearest_mode": "floor"}
    name = w.node(
        "Resize", w.get(x, _NCHW), "", *inputs, coordinate_transformation_mode=rule, **attrs
    )
    w.put(y, name, _NCHW)


@writes("MatMul")
def _matmul(w: Writer, op: Operation) -> None:
    y, bias = _with_bias(w, op)
    turns = {"transA": op.attrs["transpose_a"], "transB": op.attrs["transpose_b"]}
    w.put(y, w.node("Gemm", *map(w.get, op.inputs), *bias, **turns))


@writes("BatchMatMulV2")
def _batch_matmul(w: Writer, op: Operation) -> None:
    names = []
    for x, turn in zip(op.inputs, (op.attrs["adj_x"], op.attrs["adj_y"]), strict=True):
        *stack, rows, columns = range(len(ranked(x)))
        names.append(w.get(x, [*stack, columns, rows] if turn else None))
    w.put(op.outputs[0], w.node("MatMul", *names))


@writes("LayerNorm", "RMSNorm")
def _norm(w: Writer, op: Operation) -> None:
    (x, *vectors, epsilon), axis = op.inputs, op.attrs["axis"]
    names = [w.stored(np.broadcast_to(fixed(v), known_sizes(x)[axis:]), v) for v in vectors]
    if op.type == "LayerNorm":
        attrs = {"axis": axis, "epsilon": float(fixed(epsilon))}
        w.put(op.outputs[0], w.node("LayerNormalization", w.get(x), *names, **attrs))
        return
    # This opset has no node for it. ONNX Runtime fuses just these.
    squares = w.node("Pow", w.get(x), np.float32(2))
    total = w.node("Add", w.node("ReduceMean", squares, axes=list(range(axis, 0))), w.get(epsilon))
    w.put(op.outputs[0], w.node("Mul", w.node("Div", w.get(x), w.node("Sqrt", total)), *names))


def _direction(op: Operation) -> str:
    return "reverse" if op.attrs["reverse"] else "forward"


@writes("SequenceLSTM")
def _lstm(w: Writer, op: Operation) -> None:
    given = LstmInputs.of(op)
    kernel, bias = fixed(given.kernel), fixed(given.bias).reshape(4, -1).copy()
    n_units = bias.shape[1]
    bias[2] += op.attrs["forget_bias"]
    rows = kernel.T.reshape(4, n_units, -1)[LSTM_GATES].reshape(1, 4 * n_units, -1)
    vectors = given.w_i, given.w_o, given.w_f
    peepholes = (
        [w.stored(np.concatenate([*map(fixed, vectors)])[None], given.w_i)]
        if op.attrs["use_peepholes"]
        else []
    )
    time, batch = (0, 1) if op.attrs["time_major"] else (1, 0)
    inputs = [
        w.get(given.x, (time, batch, 2)),
        w.stored(rows[..., :-n_units], given.kernel),
        w.stored(rows[..., -n_units:], given.kernel, "/recurrent"),
        w.stored(np.pad(bias[LSTM_GATES].ravel(), (0, 4 * n_units))[None], given.bias),
        "",
        *(w.get(state, (None, 0, 1)) for state in (given.h, given.c)),
        *peepholes,
    ]
    names = w.several("LSTM", inputs, 3, hidden_size=n_units, direction=_direction(op))
    layouts = (time, None, batch, 2), (None, 0, 1), (None, 0, 1)
    for y, name, layout in zip(op.outputs, names, layouts, strict=True):
        w.put(y, name, layout)


@writes("SequenceGRU")
def _gru(w: Writer, op: Operation) -> None:
    x, h, kernel, bias, *inner_bias = op.inputs
    rows, n_units = fixed(kernel).T[None], known_sizes(h)[1]
    # The second half of the biases is added to the recurrent product.
    biases = np.pad(fixed(bias), (0, 3 * n_units))
    biases[-n_units:] = fixed(inner_bias[0]) if inner_bias else 0
    time, batch = (0, 1) if op.attrs["time_major"] else (1, 0)
    inputs = [
        w.get(x, (time, batch, 2)),
        w.stored(rows[..., :-n_units], kernel),
        w.stored(rows[..., -n_units:], kernel, "/recurrent"),
        w.stored(biases[None], bias),
        "",
        w.get(h, (None, 0, 1)),
    ]
    attrs = {"direction": _direction(op), "linear_before_reset": len(inner_bias)}
    y, last = w.several("GRU", inputs, 2, hidden_size=n_units, **attrs)
    w.put(op.outputs[0], y, (time, None, batch, 2))
    w.put(op.outputs[1], last, (None, 0, 1))
