"""Dense layers, convolutions and pools in floats, each with its bias and its ReLU."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from slimnet._deploy.c.library import for_type
from slimnet._deploy.c.loops import View
from slimnet._deploy.c.moves import copying
from slimnet._deploy.c.program import Overlap, Program, Value
from slimnet._deploy.c.syntax import extremes, literal
from slimnet._deploy.c.windows import Walk
from slimnet._deploy.exporting.fused_layers import CLAMPS, FusedLayer
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops.families import known_sizes
from slimnet._quantization.parameters import sliding_of


def is_layer(op: Operation) -> bool:
    """Tell a product that a kernel does. Other products of matrices are plain loops."""
    is_turned = op.attrs.get("transpose_a") or op.attrs.get("transpose_b")
    is_real = all(0 not in known_sizes(x) for x in op.inputs)
    return op.type in PRODUCTS and op.outputs[0].dtype.is_floating and is_real and not is_turned


def _add(
    program: Program, op: Operation, fused: FusedLayer, call: str, x: Tensor,
    weights: Tensor | Value, overlap: Overlap | None, walk: Walk | None = None,
) -> None:  # fmt: skip
    """Add a kernel's call, which is given as far as the weights."""
    dtype, name = x.dtype.numpy, op.inputs[1].op.name
    reads: dict[str, Any] = {"window": walk and walk.stored(program, name)}
    reads |= {"weights": weights, "bias": fused.bias, "x": x}
    bounds = CLAMPS.get(fused.activation or "", (-math.inf, math.inf))
    low, high = (literal(bound, dtype) for bound in bounds)
    code = f"{call}, weights, {'NULL' if fused.bias is None else 'bias'}, {low}, {high}, x, y);"
    reads = {key: value for key, value in reads.items() if value is not None}
    overlaps = {"x": overlap} if overlap else {}
    program.add(op, for_type(code, dtype), reads, {"y": fused.end}, overlaps, name)


def _dense(program: Program, op: Operation, fused: FusedLayer) -> None:
    x, weights = op.inputs
    sizes = known_sizes(x)[0], *known_sizes(weights)
    call = "dense_T({}, {}, {}".format(*sizes)
    _add(program, op, fused, call, x, weights, Walk.along(*sizes).overlap(x.dtype.size))


def _convolution(program: Program, op: Operation, fused: FusedLayer) -> None:
    (x, weights), (*taps, depth, n_copies) = op.inputs, known_sizes(op.inputs[1])
    is_depthwise = op.type == "DepthwiseConv2dNative"
    groups = depth if is_depthwise else known_sizes(x)[3] // depth
    walk = Walk.of(sliding_of(op, taps), x, op.outputs[0], groups)
    call = "depthwise_T(window" if is_depthwise and n_copies == 1 else "convolve_T(window"
    _add(program, op, fused, call, x, weights, walk.overlap(x.dtype.size), walk)


def _transposed(program: Program, op: Operation, fused: FusedLayer) -> None:
    _, filters, x = op.inputs
    if filters.op.type == "Const":
        turned = np.swapaxes(filters.op.attrs["value"], 2, 3)
        weights = program.shared(filters.op.name, "turned", turned)
    else:
        view = View.of(known_sizes(filters)).axes([0, 1, 3, 2])
        weights = program.block(x.dtype.numpy, view.sizes)
        program.add(op, copying(View.of(view.sizes), view), {"x": filters}, {"y": weights})
    walk = Walk.of(sliding_of(op, known_sizes(filters)[:2]), op.outputs[0], x)
    _add(program, op, fused, "transpose_convolve_T(window", x, weights, None, walk)


def pool(program: Program, op: Operation) -> None:
    (x,), (y,) = op.inputs, op.outputs
    walk, dtype = Walk.of(sliding_of(op, op.attrs["ksize"][1:3]), x, y), x.dtype.numpy
    code = f"max_pool_T(window, {extremes(dtype)[0]}, x, y);"
    code = for_type("average_pool_T(window, x, y);" if op.type == "AvgPool" else code, dtype)
    reads: dict[str, Any] = {"window": walk.stored(program, op.name), "x": x}
    program.add(op, code, reads, {"y": y}, {"x": walk.overlap(dtype.itemsize)})


PRODUCTS: dict[str, Callable[[Program, Operation, FusedLayer], None]] = {
    **dict.fromkeys(("Conv2D", "DepthwiseConv2dNative", "GroupedConv2D"), _convolution),
    "Conv2DBackpropInput": _transposed,
    "MatMul": _dense,
}
POOLS = "AvgPool", "MaxPool", "PaddedMaxPool"
