"""The integer weights and biases of a layer, from its floats and their scales."""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops.fake_quant import Stored
from slimnet._ops.int8.grid import Grid
from slimnet._ops.int8.layers import Convolution, Dense, Product, Sliding, TransposedConvolution
from slimnet._ops.int8.lstm import CELL_EXPONENTS, Lstm
from slimnet._ops.lstm import LstmInputs
from slimnet._quantization.patterns import Linear, value_of

_TINY = float(np.finfo(np.float32).tiny)


def sliding_of(op: Operation, taps: Any) -> Sliding:
    """Return the window of a convolution or a pool."""
    attrs = op.attrs
    sizes = attrs.get("explicit_paddings", ())
    paddings = (sizes[2:4], sizes[4:6]) if sizes else (attrs["padding"],) * 2
    dilations = attrs.get("dilations", (1,) * 4)
    return Sliding(tuple(taps), attrs["strides"][1:3], dilations[1:3], paddings)


def least_scales(rows: Array, bias: Array, input_scale: float) -> Array:
    """Return for each row of weights the finest scale that holds it, and its bias in 31 bits."""
    scales = np.maximum(np.abs(rows).max(1, initial=0) / 127, np.abs(bias) / (input_scale * 2**30))
    return np.asarray(np.maximum(scales, _TINY), np.float32)


def bias_as_floats(bias: Array, steps: Array) -> tuple[Array, Array]:
    """Return an integer bias as float32, and its `Stored.residue`."""
    floats = (bias * steps).astype(np.float32)
    return floats, (bias - np.rint(_divided(floats, steps))).astype(np.int32)


def _divided(x: Array, steps: Array) -> Array:
    """A scale of 0 holds nothing but 0."""
    with np.errstate(all="ignore"):
        return np.where(x == 0, 0, x.astype(np.float64) / steps)


def integers(
    rows: Array, bias: Array, scales: Array, input_scale: float, residue: Any = 0
) -> tuple[Array, Array, Array]:
    """Round rows of weights, and a bias for each. Return those, and the scales.

    A scale that cannot hold its row, as after `set_weights`, gives way to one that can.
    """
    if not (np.isfinite(rows).all() and np.isfinite(bias).all()):
        raise ValueError("its weights are not finite")
    for _ in range(2):
        weights = np.rint(_divided(rows, scales[:, None]))
        whole = np.rint(_divided(bias, scales.astype(np.float64) * input_scale)) + residue
        fits = (np.abs(weights + 0.5) < 128).all(1) & (np.abs(whole + 0.5) < 2**31)
        if fits.all():
            break
        scales = np.where(fits, scales, least_scales(rows, bias, input_scale))
    return weights.astype(np.int8), whole.astype(np.int32), scales


def operand_grid(value: Array, stored: Stored) -> Grid:
    """Return the grid of a constant operand: the stored one, unless that cannot hold it."""
    if np.abs(value / stored.scales.item() + stored.zero_point + 0.5).max(initial=0) > 128.5:
        stored = Stored.spanning(value)
    return Grid(stored.scales.item(), stored.zero_point)


def _name_of(weights: Tensor) -> str:
    return re.sub(r"/scaled(_\d+)?$", "", weights.op.name)


def product_layer(linear: Linear, stored: Stored, **common: Any) -> Product:
    """Return the integer form of a convolution or a dense layer."""
    op, floats = linear.op, linear.by_output(value_of(linear.weights))
    bias = np.zeros(len(floats)) if linear.bias is None else value_of(linear.bias)
    if not {stored.scales.shape, stored.residue.shape} <= {(1,), bias.shape}:
        raise ValueError(f"it has {len(bias)} channels, but {stored.scales.size} scales")
    rows, input_scale = floats.reshape(len(bias), -1), common["inputs"][0].scale
    weights, bias, scales = integers(rows, bias, stored.scales, input_scale, stored.residue)
    common |= {"weights": weights.reshape(floats.shape), "weight_scales": scales, "bias": bias}
    common["name"] = _name_of(linear.weights)
    if op.type == "MatMul":
        return Dense(**common)
    if op.type == "Mul":
        return Convolution(groups=len(bias), window=Sliding((1, 1)), **common)
    common["window"] = sliding_of(op, floats.shape[1:3])
    if op.type == "Conv2DBackpropInput":
        return TransposedConvolution(size=tuple(op.outputs[0].shape.as_list()[1:3]), **common)  # type: ignore[arg-type]
    return Convolution(groups=(linear.data.shape[3] or 0) // floats.shape[3], **common)


def lstm_matrices(op: Operation) -> tuple[list[Array], Array]:
    """Return an LSTM's input and recurrent weights as [4, units, reads], and its whole bias."""
    given = LstmInputs.of(op)
    bias = value_of(given.bias).reshape(4, -1) + np.array(
        [[0], [0], [op.attrs["forget_bias"]], [0]]
    )
    by_gate = value_of(given.kernel).T.reshape(*bias.shape, -1)
    return np.split(by_gate, [-bias.shape[1]], 2), bias


def lstm_layer(op: Operation, stored: Stored, x: Grid, y: Grid, has_state: bool) -> Lstm:
    """Return the integer form of an LSTM."""
    sides, bias = lstm_matrices(op)
    if stored.scales.shape != (9, 1) or stored.residue.shape not in ((1,), bias.shape):
        raise ValueError(f"an LSTM has a column of 9 scales, not {stored.scales.shape}")
    exponent = round(math.log2(max(stored.scales[8, 0], _TINY)))
    if exponent not in CELL_EXPONENTS:
        raise ValueError(f"the cells of an LSTM cannot have the scale {stored.scales[8, 0]}")
    scales = stored.scales[:8].reshape(2, 4).copy()
    residue = np.broadcast_to(stored.residue, bias.shape)
    weights = [np.empty(side.shape, np.int8) for side in sides]
    whole = np.empty(bias.shape, np.int32)
    for side, gate in np.ndindex(2, 4):
        rows, added = sides[side][gate], bias[gate] * (not side)
        # A matrix has one scale, so all of it takes the widest that a row needs.
        scales[side, gate] = integers(rows, added, scales[side, gate, None], x.scale)[2].max()
        found = integers(rows, added, scales[side, gate, None], x.scale, residue[gate])
        weights[side][gate], whole[gate] = found[0], whole[gate] if side else found[1]
    cell = Grid(2.0**exponent, 0, "int16")
    return Lstm(
        inputs=(x, y, cell) if has_state else (x,), output=y, weights=weights[0],
        recurrent_weights=weights[1], weight_scales=scales, bias=whole, cell_exponent=exponent,
        cell_clip=op.attrs["cell_clip"], time_major=op.attrs["time_major"],
        name=_name_of(op.inputs[3]),
    )  # fmt: skip
