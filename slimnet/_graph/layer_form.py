"""How an op says that it can be a layer, and which of its inputs play which part."""

from __future__ import annotations

from typing import Literal, NamedTuple

Kind = Literal["dense", "convolution", "depthwise", "grouped", "recurrent", "embedding"]


class LayerForm(NamedTuple):
    """One tensor of weights from which an op makes channels, along an output's last axis.

    Attributes
    ----------
    data : int or None
        The input that the weights multiply, if that is an input of the op.
    weights : int
    reads : int or None
        The axis of the weights that is summed over with the data's channels, if there is a sum.
    writes : int
        The axis of the weights that runs over the new channels.
    output : int
    bias : int or None
        The input that is added to the products, if the op has one of its own.
    """

    kind: Kind
    data: int | None
    weights: int
    reads: int | None
    writes: int
    output: int = 0
    bias: int | None = None
