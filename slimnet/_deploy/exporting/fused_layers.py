"""The one list of what a writer may make a single operator of: an op, its bias and its ReLU."""

from __future__ import annotations

from typing import NamedTuple

from slimnet._deploy.frozen import Frozen
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops.families import Product
from slimnet._ops.grouped import GroupedConv2D

# The range that each activation clamps to.
CLAMPS = {"Relu": (0.0, float("inf")), "Relu6": (0.0, 6.0)}


class FusedLayer(NamedTuple):
    """An op with what follows it and serves nothing else. A format takes what it has room for.

    Attributes
    ----------
    bias : Tensor or None
        A constant for each channel, if the op is a product.
    sums : Tensor
        The op's output, with the bias added.
    activation : str or None
        One of `CLAMPS`.
    end : Tensor
        The sums, after the activation.
    """

    bias: Tensor | None
    sums: Tensor
    activation: str | None
    end: Tensor


def _fused(frozen: Frozen, op: Operation) -> FusedLayer:
    bias, y = None, op.outputs[0]
    reader = frozen.only_reader(y) if y.dtype.is_floating else None
    is_product = isinstance(op.definition, Product | GroupedConv2D)
    if is_product and reader and reader.type in ("BiasAdd", "AddV2"):
        other = reader.inputs[1]
        if other.op.type == "Const" and y.sizes and other.sizes == y.sizes[-1:]:
            bias, y = other, reader.outputs[0]
            reader = frozen.only_reader(y)
    if reader and reader.type in CLAMPS:
        return FusedLayer(bias, y, reader.type, reader.outputs[0])
    return FusedLayer(bias, y, None, y)


def fused_layers(frozen: Frozen) -> dict[Operation, FusedLayer]:
    """Return the fused layer that starts at each op of one output."""
    return {op: _fused(frozen, op) for op in frozen.operations if len(op.outputs) == 1}
