"""The losses of classifiers that give probabilities: they end in a softmax or a sigmoid."""

from __future__ import annotations

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._graph.operation import Tensor
from slimnet._model.losses.named import BinaryCrossEntropy, CrossEntropy, Loss
from slimnet._network.network import Network
from slimnet._ops import arithmetic, shaping, sources, unary
from slimnet._ops.shaping import Reshaping


def _logits(outputs: Tensor, squashing: str) -> Tensor | None:
    """Return the input of the op of this type that makes `outputs`, but for a change of shape."""
    y = outputs
    while isinstance(y.op.definition, sources.Identity | Reshaping):
        y = y.op.inputs[0]
    is_alike = squashing == "Sigmoid" or y.shape[-1:] == outputs.shape[-1:]
    return y.op.inputs[0] if y.op.type == squashing and is_alike else None


def _shaped_like(logits: Tensor, outputs: Tensor) -> Tensor:
    if logits.sizes == outputs.sizes:
        return logits
    return shaping.reshape(logits, [-1, *outputs.shape.as_list()[1:]])


def _log(probabilities: Tensor) -> Tensor:
    return unary.log(arithmetic.maximum(probabilities, np.finfo(probabilities.dtype.numpy).tiny))


class SoftmaxCrossEntropy(CrossEntropy):
    name = "cross_entropy_of_probabilities"

    def build(self, labels: Tensor, outputs: Tensor) -> Tensor:
        logits = _logits(outputs, "Softmax")
        return super().build(
            labels, _log(outputs) if logits is None else _shaped_like(logits, outputs)
        )

    def probabilities(self, outputs: Array) -> Array:
        return outputs


class SigmoidCrossEntropy(BinaryCrossEntropy):
    name = "binary_cross_entropy_of_probabilities"

    def build(self, labels: Tensor, outputs: Tensor) -> Tensor:
        logits = _logits(outputs, "Sigmoid")
        if logits is None:
            return super().build(labels, _log(outputs) - _log(1 - outputs))
        return super().build(labels, _shaped_like(logits, outputs))

    def hits(self, targets: Array, outputs: Array) -> Array:
        return super().hits(targets, outputs - 0.5)

    def probabilities(self, outputs: Array) -> Array:
        return outputs


SQUASHED_LOSSES = {kind.name: kind for kind in (SoftmaxCrossEntropy, SigmoidCrossEntropy)}


def default_loss(network: Network) -> Loss | None:
    """Return the loss that a network's last op calls for, if it calls for one."""
    if _logits(network.output, "Softmax") is not None:
        return SoftmaxCrossEntropy()
    return None if _logits(network.output, "Sigmoid") is None else SigmoidCrossEntropy()


def before_squashing(loss: Loss, network: Network) -> Loss:
    """Return a cross-entropy that reads the network's logits; any other loss as it is."""
    squashed = default_loss(network)
    return squashed if squashed is not None and isinstance(squashed, type(loss)) else loss
