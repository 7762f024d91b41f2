"""The one view of a network's layers: each one's op, weights, bias, norm and activation."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from slimnet._graph.layer_form import Kind, LayerForm
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.traversal import ancestors
from slimnet._network.inference import BATCH_NORM, DROPOUT
from slimnet._network.network import Network
from slimnet._ops.attention import Attention
from slimnet._ops.families import Unary
from slimnet._ops.shaping import Reshaping, Shape
from slimnet._ops.sources import Identity

ADDITIONS = ("BiasAdd", "Add", "AddV2")
_RECASTING = ("Cast", "Transpose")
POOLS = ("Mean", "Max", "AvgPool", "MaxPool")

Readers = Mapping[Tensor, Sequence[Operation | None]]


class Layer(NamedTuple):
    """An op that makes channels from weights, and what follows it and serves nothing else.

    The first fields are those of its `LayerForm`, with tensors in place of their numbers.

    Attributes
    ----------
    bias : Tensor or None
        What is added to each channel, ahead of any norm.
    norm, activation : Operation or None
        Its batch norm, and its elementwise function.
    sums : Tensor
        The products with the bias added.
    end : Tensor
        What the last of its ops gives.
    variable, bias_variable : str or None
        The variables that the weights and the bias are, but for a change of shape, if no other
        op of the forward pass reads them.
    head_size : int or None
        How many of its channels make a head, if they are an attention's queries, keys or values.
    """

    kind: Kind
    op: Operation
    data: Tensor | None
    weights: Tensor
    reads: int | None
    writes: int
    output: Tensor
    bias: Tensor | None
    norm: Operation | None
    activation: Operation | None
    sums: Tensor
    end: Tensor
    variable: str | None
    bias_variable: str | None
    head_size: int | None = None

    @property
    def fan_in(self) -> int:
        """How many of the weights add up in one output."""
        sizes = [size or 1 for size in self.weights.sizes or ()]
        if self.reads is None:
            return math.prod(sizes[:-2])
        return math.prod(sizes) // sizes[self.writes]


def is_view(op: Operation) -> bool:
    """Tell whether an op gives its input's numbers, in their order."""
    return isinstance(op.definition, Identity | Reshaping)


def source_of(tensor: Tensor) -> str | None:
    """Return the name of the variable that a tensor is a view of."""
    while is_view(tensor.op):
        tensor = tensor.op.inputs[0]
    return tensor.op.name if tensor.op.type == "VariableV2" else None


def is_derivative(op: Operation) -> bool:
    """Tell whether autodiff has built an op, which it does in scopes of this ending."""
    return "_grad/" in op.name


def is_move(op: Operation) -> bool:
    """Tell whether an op only picks and arranges its inputs' numbers."""
    return op.definition.moves_values or op.type in ("Transpose", "Split", "SplitV", "Unpack")


def moved_from(tensor: Tensor) -> Tensor:
    """Return the tensor from which moves alone lead to this one, along their first inputs."""
    while is_move(tensor.op):
        tensor = tensor.op.inputs[tensor.op.type == "Split"]
    return tensor


def holds_integers(tensor: Tensor) -> bool:
    """Tell whether a tensor has no floats, or only those that a cast has made, as of an argmax."""
    while tensor.dtype.is_floating and (is_view(op := tensor.op) or op.type in _RECASTING):
        tensor = op.inputs[0]
    return not tensor.dtype.is_floating


def before_pooling(x: Tensor) -> list[Tensor]:
    """Return a tensor, and those that it is made from by pooling, moving and dropout."""
    op, floats = x.op, [each for each in x.op.inputs if each.dtype.is_floating]
    is_dropout = op.type == "Mul" and op.inputs[1].op.type == DROPOUT
    is_whole = is_move(op) and len(floats) == 1 and "Slice" not in op.type and len(op.outputs) == 1
    return [x, *before_pooling(floats[0])] if is_dropout or is_whole or op.type in POOLS else [x]


def readers_of(outputs: Iterable[Tensor], *, with_shapes: bool = False) -> Readers:
    """Return the ops that read each tensor on the way to some outputs. An output counts as None.

    One that reads only a shape is left out, unless `with_shapes`.
    """
    readers: dict[Tensor, list[Operation | None]] = {y: [None] for y in outputs}
    for op in ancestors([y.op for y in readers], control=False):
        for tensor in op.inputs if with_shapes or not isinstance(op.definition, Shape) else ():
            readers.setdefault(tensor, []).append(op)
    return readers


def own_variable(tensor: Tensor | None, readers: Readers) -> str | None:
    """Return the name of the variable that a tensor is a view of, if that has no other use."""
    while tensor is not None and len(readers.get(tensor, ())) == 1:
        if not is_view(tensor.op):
            return tensor.op.name if tensor.op.type == "VariableV2" else None
        tensor = tensor.op.inputs[0]
    return None


def _follower(y: Tensor, readers: Readers) -> tuple[Operation | None, Tensor]:
    """Return the only op that reads a tensor, past views that keep its channels, and its input."""
    while len(found := readers.get(y, ())) == 1 and (op := found[0]):
        if not is_view(op) or op.outputs[0].shape[-1:] != y.shape[-1:]:
            return op, y
        y = op.outputs[0]
    return None, y


def _layer(op: Operation, form: LayerForm, readers: Readers, varying: set[Operation]) -> Layer:
    sums = end = output = op.outputs[form.output]
    bias = None if form.bias is None else op.inputs[form.bias]
    norm = activation = None
    after, y = (None, end) if form.kind == "recurrent" else _follower(end, readers)
    if after and after.type in ADDITIONS:
        other = after.inputs[after.inputs[0] is y]
        width = y.shape[-1:].num_elements()
        is_vector = other.shape[-1:].num_elements() == other.shape.num_elements() == width
        if is_vector and other.op not in varying and after.outputs[0].shape.rank == y.shape.rank:
            bias, sums = other, after.outputs[0]
            after, y = _follower(end := sums, readers)
    if after and after.type == BATCH_NORM and after.inputs[0] is y:
        norm, end = after, after.outputs[0]
        after, y = _follower(end, readers)
    if after and isinstance(after.definition, Unary):
        activation, end = after, after.outputs[0]
    is_attended = after and after.type == Attention.type and y in after.inputs[:3]
    head_size = (y.shape[-1] or 0) // after.attrs["num_heads"] if after and is_attended else None
    data, weights = None if form.data is None else op.inputs[form.data], op.inputs[form.weights]
    return Layer(
        form.kind, op, data, weights, form.reads, form.writes, output, bias, norm, activation,
        sums, end, own_variable(weights, readers), own_variable(bias, readers), head_size,
    )  # fmt: skip


def layers_of(network: Network) -> list[Layer]:
    """Return a network's layers, in order."""
    readers, varying = readers_of(network.outputs.values()), set(network.per_example)
    return [
        _layer(op, form, readers, varying)
        for op in network.per_example
        for form in op.definition.layer_forms(op)
        if op.inputs[form.weights].op not in varying
    ]
