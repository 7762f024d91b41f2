"""Moves what constant channels add to a layer into that layer's bias."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from slimnet._base import shapes
from slimnet._base.dtypes import Array
from slimnet._graph.operation import Operation, Tensor
from slimnet._model.state import State
from slimnet._network.layers import Layer, Readers, layers_of, own_variable, readers_of
from slimnet._ops import arithmetic
from slimnet._ops.state import VariableV2
from slimnet._pruning.morph.slices import width


class Shift(NamedTuple):
    """A variable that shifts a layer's channels and nothing else: a bias, or a norm's mean."""

    name: str
    sign: int

    def added(self, value: Array, offsets: Array) -> Array:
        """Return its value once the layer gives so much more in each channel."""
        shifted: Array = value + self.sign * offsets.reshape(value.shape).astype(value.dtype)
        return shifted


def shift_of(layer: Layer, readers: Readers) -> Shift | None:
    """Return a layer's shift, if it has one to itself."""
    if layer.bias_variable:
        return Shift(layer.bias_variable, 1)
    mean = layer.norm and own_variable(layer.norm.inputs[3], readers)
    return Shift(mean, -1) if mean else None


def shifted(state: State, offsets: Mapping[str, Array]) -> State:
    """Return a state in which the ops of these names give so much more in each channel.

    A layer's bias takes the offset, or else its batch norm's mean. A layer that has neither to
    itself gets a new bias.
    """
    network, values = state.network, dict(state.values)
    new: dict[str, str] = {}
    readers = readers_of(network.outputs.values())
    for layer in layers_of(network):
        op = layer.op
        if op.name not in offsets or not offsets[op.name].any():
            continue
        name, sign = shift_of(layer, readers) or (f"{op.name}/biases", 1)
        if name not in values:
            new[op.name] = name
        values[name] = values.get(name, 0) + sign * offsets[op.name].astype(
            layer.output.dtype.numpy
        )

    def with_bias(op: Operation, inputs: list[Tensor]) -> Sequence[Tensor] | None:
        if op.name not in new:
            return None
        y = op.definition.apply(*inputs, name=op.name + "/", **op.attrs)
        shape = shapes.TensorShape([width(op.outputs[0])])
        bias = VariableV2.apply(name=new[op.name] + "/", dtype=y.dtype, shape=shape)
        return [arithmetic.bias_add(y, bias, name=f"{op.name}/BiasAdd")]

    if new:
        network = network.copied(with_bias)
        network = replace(network, trainable=network.trainable.union(new.values()))
    return replace(state, network=network, values=values)
