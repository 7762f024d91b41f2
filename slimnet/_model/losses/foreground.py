"""Finds the few places at which a detector, a mask or a rare class has anything to say.

By a plain mean over its output, a student would learn little but the teacher's background.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._graph.operation import Tensor
from slimnet._model.losses.named import mean_per_example
from slimnet._model.signature import Output
from slimnet._ops import activations, arithmetic, shaping, softmax, sources

# No answer of a classifier with balanced classes tells so many times as much as its mean answer.
_ORDINARY = 2
# Together, the answers that tell far more count about so many times as much as all the rest.
_GAIN = 2
# An example counts for at most so many, however unlike those it is that were measured.
_MOST = 16
# Below this, rounding is all that there is.
_LEAST_INFORMATION, _LEAST_CHANCE = 1e-6, 1e-12


class Background(NamedTuple):
    """What a classifier usually answers.

    Attributes
    ----------
    logits : array
        Those of its mean probabilities. They broadcast against a batch.
    information : array
        The mean divergence of its answers from those.
    """

    logits: Array
    information: Array


def _entropy(chances: Array) -> float:
    return float(-np.sum(chances * np.log(np.maximum(chances, _LEAST_CHANCE))))


class BackgroundSums:
    """Takes in batches of a classifier's logits."""

    def __init__(self, output: Output) -> None:
        self._output, self._is_binary = output, output.presumed_loss.squashing == "Sigmoid"
        self._chances, self._entropy, self._count = np.zeros(()), 0.0, 0

    def add(self, logits: Array) -> None:
        if self._is_binary:
            rows = self._output.rows([logits]).astype(float)
            rows = np.stack([np.zeros_like(rows), rows], -1)
        else:
            rows = self._output.class_rows(logits).astype(float)[:, None]
        chances = np.exp(rows - rows.max(-1, keepdims=True))
        chances /= chances.sum(-1, keepdims=True)
        self._entropy += _entropy(chances)
        if self._output.has_open_classes:
            # No place is usual, so the answers are held against even odds.
            self._entropy -= len(rows) * np.log(rows.shape[-1])
            chances = chances.sum(-1, keepdims=True)
        self._chances = self._chances + chances.sum(0)
        self._count += len(rows)

    def background(self) -> Background:
        means = self._chances / self._count
        logs = np.log(np.maximum(means, _LEAST_CHANCE))
        information = (_entropy(means) - self._entropy / self._count) / len(means)
        return Background(
            self._output.along_channels(logs[:, 1] - logs[:, 0] if self._is_binary else logs[0]),
            np.asarray(max(information, _LEAST_INFORMATION)),
        )


def emphasis(output: Output, logits: Tensor, background: Background) -> Tensor:
    """Build a factor of 1 or more for each of an output's losses, given the teacher's logits."""
    is_binary = output.presumed_loss.squashing == "Sigmoid"
    chances = (
        activations.sigmoid(logits) if is_binary else softmax.softmax(logits, output.class_axis)
    )
    usual = sources.zeros_like(logits) + background.logits.astype(output.dtype)
    divergence = output.losses(chances, usual) - output.losses(chances, logits)
    more = _GAIN * activations.relu(divergence / float(background.information) - _ORDINARY)
    excess = arithmetic.maximum(mean_per_example(more) / _MOST, 1.0)
    return sources.stop_gradient(
        1 + more / shaping.reshape(excess, [-1, *[1] * (len(more.shape) - 1)])
    )
