"""The losses of loaded networks that label each pixel, with the classes on their second axis."""

from __future__ import annotations

from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._graph.op_def import constant_value, ranked
from slimnet._graph.operation import Tensor
from slimnet._model.losses.named import CrossEntropy, Loss, Outputs
from slimnet._model.losses.probabilities import SoftmaxCrossEntropy
from slimnet._ops import shaping


def channels_last_source(y: Tensor) -> Tensor | None:
    """Return the tensor of which `y` is the channels-first form, if there is one."""
    rank = len(y.sizes or ())
    order = constant_value(y.op.inputs[1]) if y.op.type == "Transpose" and rank > 2 else None
    is_moved = order is not None and order.tolist() == [0, rank - 1, *range(1, rank - 1)]
    return y.op.inputs[0] if is_moved else None


class ChannelsFirst(Loss):
    """Applies `inner` with the classes moved to the last axis."""

    name = "channels_first_cross_entropy"
    inner: Loss = CrossEntropy()

    def targets(self, y: Array, outputs: Outputs, name: str) -> Array:
        labels = np.moveaxis(y, 1, -1) if y.shape[1:] == outputs.shape else y
        if y.shape[1:] == (1, *outputs.shape[1:]):
            labels = y[:, 0]
        moved = outputs._replace(shape=(*outputs.shape[1:], outputs.shape[0]))
        return self.inner.targets(labels, moved, name)

    def label_type(self, targets: Array, outputs: Outputs) -> np.dtype[Any]:
        return self.inner.label_type(targets, outputs)

    def build(self, labels: Tensor, outputs: Tensor) -> Tensor:
        source = channels_last_source(outputs)
        if source is None:
            source = shaping.transpose(outputs, [0, *range(2, len(ranked(outputs))), 1])
        return self.inner.build(labels, source)

    def hits(self, targets: Array, outputs: Array) -> Array | None:
        return self.inner.hits(targets, np.moveaxis(outputs, 1, -1))

    def probabilities(self, outputs: Array) -> Array:
        return np.moveaxis(self.inner.probabilities(np.moveaxis(outputs, 1, -1)), -1, 1)


class ChannelsFirstSoftmax(ChannelsFirst):
    name = "channels_first_cross_entropy_of_probabilities"
    inner = SoftmaxCrossEntropy()


CHANNELS_FIRST_LOSSES = {kind.name: kind for kind in (ChannelsFirst, ChannelsFirstSoftmax)}


def channels_first(loss: Loss) -> Loss:
    """Return the form of a loss for outputs with the channels first. Most have no other."""
    kinds = CHANNELS_FIRST_LOSSES.values()
    return next((kind() for kind in kinds if type(kind.inner) is type(loss)), loss)
