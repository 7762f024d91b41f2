"""Moves what constant channels add to a layer into that layer's bias."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from slimnet._base import shapes
from slimnet._base.dtypes import Array
from slimnet._graph.operation import Operation, Tensor
from slimnet._model.state import State
from slimnet._network.inference import BATCH_NORM
from slimnet._ops import arithmetic
from slimnet._ops.shaping import Reshaping
from slimnet._ops.state import VariableV2
from slimnet._pruning.morph.slices import width


def _only_reader(tensor: Tensor) -> Operation | None:
    readers = [op for op in tensor.readers if op.type != "Shape"]
    return readers[0] if len(readers) == 1 else None


def _own_vector(tensor: Tensor, size: int) -> str | None:
    """Return the name of the variable that a tensor is, if nothing else reads it."""
    while _only_reader(tensor) and tensor.sizes == (size,):
        if tensor.op.type == "VariableV2":
            return tensor.op.name
        if tensor.op.type != "Identity":
            break
        tensor = tensor.op.inputs[0]
    return None


def _bias_of(y: Tensor, output: Tensor) -> tuple[str, int] | None:
    """Return the variable that shifts each channel of `y` and nothing else, and its sign."""
    size = width(y)
    while y is not output and (op := _only_reader(y)):
        if op.type in ("BiasAdd", "Add", "AddV2"):
            name = _own_vector(op.inputs[op.inputs[0] is y], size)
            return (name, 1) if name else None
        if op.type == BATCH_NORM and op.inputs[0] is y:
            name = _own_vector(op.inputs[3], size)
            return (name, -1) if name else None
        y = op.outputs[0]
        if width(y) != size or not (op.type == "Identity" or isinstance(op.definition, Reshaping)):
            break
    return None


def shifted(state: State, offsets: Mapping[str, Array]) -> State:
    """Return a state in which the ops of these names give so much more in each channel.

    A layer's bias takes the offset, or else its batch norm's mean. A layer that has neither to
    itself gets a new bias.
    """
    network, values = state.network, dict(state.values)
    new: dict[str, str] = {}
    for op in network.operations:
        if op.name not in offsets or not offsets[op.name].any():
            continue
        name, sign = _bias_of(op.outputs[0], network.output) or (f"{op.name}/biases", 1)
        if name not in values:
            new[op.name] = name
        values[name] = values.get(name, 0) + sign * offsets[op.name].astype(state.outputs.dtype)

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
