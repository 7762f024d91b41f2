"""A quantized network of variables as training has it: with its weights rounded too, or nothing."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from slimnet._graph.operation import Operation, Tensor
from slimnet._network.network import Network
from slimnet._ops import activations, arithmetic, sources
from slimnet._ops.fake_quant import FakeQuant, FakeQuantWeights, grid_of, stored_of
from slimnet._ops.families import known_sizes
from slimnet._ops.state import Assign
from slimnet._quantization import patterns


def _weights_of(marker: Operation) -> Iterator[tuple[Tensor, Any, int]]:
    """Yield the constant of the layer before a `FakeQuant`, its scales and its zero point."""
    (scales, zero_point, _), core = stored_of(marker), patterns.layer_before(marker)
    if linear := patterns.linear_of(core):
        shape = linear.by_output(np.empty(known_sizes(linear.weights), bool)).shape
        yield linear.weights, linear.as_stored(np.broadcast_to(scales, shape[::-1]).T), 0
    elif patterns.is_plain_lstm(core.op):
        n_reads, n_units = core.op.inputs[3].shape[0] or 0, core.shape[2] or 0
        by_row = scales[:8].reshape(2, 4).repeat([n_reads - n_units, n_units], 0)
        yield core.op.inputs[3], by_row.repeat(n_units, 1), 0
    elif scales.size == 1 and (operand := patterns.constant_operand(core)) is not None:
        yield operand, scales[0], zero_point


def with_rounded_weights(network: Network) -> Network:
    """Return a copy in which each layer reads its weights rounded, and they stay within range."""
    markers = [op for op in network.operations if op.type == FakeQuant.type]
    grids: dict[Operation, tuple[Any, int]] = {
        x.op: (np.maximum(scales, np.finfo(np.float32).tiny).astype(x.dtype.numpy), zero_point)
        for op in markers
        if stored_of(op).scales.size
        for x, scales, zero_point in _weights_of(op)
        if x.op.type == "VariableV2" and x.op.name in network.trainable
    }
    updates = []

    def rebuild(op: Operation, inputs: list[Tensor]) -> Sequence[Tensor] | None:
        if op not in grids:
            return None
        variable = op.definition.apply(name=op.name + "/", **op.attrs)
        scales, zero_point = grids[op]
        bounds = ((limit - zero_point) * scales for limit in (-127 - bool(zero_point), 127))
        updates.append(Assign.create(variable, arithmetic.clip_by_value(variable, *bounds)))
        return [FakeQuantWeights.apply(variable, sources.constant(scales))]

    copy = network.copied(rebuild)
    return replace(copy, updates=(*copy.updates, *updates))


def without_rounding(network: Network) -> Network:
    """Return the network in floats. A ReLU that only a grid's range stood for is put back."""

    def rebuild(op: Operation, inputs: list[Tensor]) -> Sequence[Tensor] | None:
        if op.type != FakeQuant.type:
            return None
        (x, *_), (scale, zero_point, _) = inputs, grid_of(op)
        source = x
        while source.op.type in ("Reshape", "Transpose"):
            source = source.op.inputs[0]
        is_signed = source.op.type in ("BiasAdd", "AddV2", "Add", "Sub", *patterns.PRODUCTS)
        if zero_point > -128 or not is_signed:
            return [x]
        clamp = (
            activations.relu6 if math.isclose(255 * scale, 6, rel_tol=1e-3) else activations.relu
        )
        return [clamp(x, name=f"{op.name}/Relu")]

    return network.copied(rebuild).copied()
