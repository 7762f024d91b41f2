"""What a run minimizes: each output's loss on its targets, and its distance from a teacher's."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from slimnet._base import dtypes
from slimnet._base.dtypes import Array
from slimnet._data.examples import TRUST, TRUST_IN_TARGETS, Column, Columns
from slimnet._graph.operation import Tensor
from slimnet._model.arguments import non_negative
from slimnet._model.losses.custom import opened_like
from slimnet._model.losses.foreground import Background, emphasis
from slimnet._model.losses.named import mean_per_example
from slimnet._model.signature import Output
from slimnet._ops import (
    activations,
    logic,
    reductions,
    shaping,
    slicing,
    softmax,
    sources,
)

# Logits are softened before they are compared, so that unlikely classes count too.
_TEMPERATURE = 3.0


class Hint(NamedTuple):
    """An inner tensor that is to stay as the teacher has it, in the channels that are left.

    Attributes
    ----------
    kept : array of bool
        For each of the teacher's channels.
    factors : array
        For each of those, the weight of its squared error.
    """

    kept: Array
    factors: Array


@dataclass(frozen=True)
class Objective:
    """Builds losses, one for each example.

    Attributes
    ----------
    scales : dict
        For outputs in units of their own, what one unit is: along the channels, or for all.
        Errors are measured in it, so that no output and no target outweighs another by its units.
        A classifier's logits are divided by it.
    class_weights : dict
        For classifiers, a factor for each class.
    teacher_weights : dict
        For outputs that are taught, the factor of the distance from the teacher.
    backgrounds : dict of Background
        For classifiers that are taught, what the teacher usually answers.
    """

    outputs: Mapping[str, Output]
    scales: Mapping[str, Array] = field(default_factory=dict)
    class_weights: Mapping[str, Array] = field(default_factory=dict)
    teacher_weights: Mapping[str, float] = field(default_factory=dict)
    backgrounds: Mapping[str, Background] = field(default_factory=dict)

    def placeholders(self, columns: Columns) -> dict[Column, Tensor]:
        """Build what takes the targets, the weights and the teacher's outputs of such batches."""
        fed = {}
        for key, array in columns.items():
            if key.role in ("hint", "trust"):
                shape = None, *[None] * (array.ndim - 2), *array.shape[1:][-1:]
                fed[key] = sources.placeholder(dtypes.as_dtype(array.dtype), shape, key.role)
            elif key.role != "input":
                output = self.outputs[key.name]
                dtype = output.label_type(array) if key.role == "target" else output.dtype
                shape = None, *opened_like(array.shape[1:], output.shape)
                fed[key] = sources.placeholder(dtypes.as_dtype(dtype), shape, key.role)
        return fed

    def _weighted(self, name: str, losses: Tensor, fed: Mapping[Column, Tensor]) -> Tensor:
        weights, rank = fed.get(Column("weight", name)), len(losses.sizes or ())
        if weights is None:
            return mean_per_example(losses)
        if (n_axes := len(weights.sizes or ())) > rank:
            weights = reductions.reduce_mean(weights, list(range(rank, n_axes)))
        for axis in range(n_axes, rank):
            weights = shaping.expand_dims(weights, axis)
        return mean_per_example(losses * weights)

    def _class_factors(self, name: str, labels: Tensor) -> Tensor:
        output = self.outputs[name]
        weights = sources.constant(self.class_weights[name].astype(output.dtype))
        if output.presumed_loss.squashing == "Sigmoid":
            factors: Tensor = weights[..., 0] * (1 - labels) + weights[..., 1] * labels
            return factors
        if labels.dtype.is_integer:
            return slicing.gather(weights, labels)
        return reductions.reduce_sum(output.classes_last(labels) * weights, -1)

    def loss(
        self, name: str, scored: Tensor, fed: Mapping[Column, Tensor], is_scaled: bool = False
    ) -> Tensor:
        """Build an output's loss on its targets: in the user's units, or else in `scales`."""
        output, labels = self.outputs[name], fed[Column("target", name)]
        scale = self.scales.get(name) if is_scaled else None
        factor = None if scale is None else (1 / scale).astype(output.dtype)
        if factor is None:
            losses = output.losses(labels, scored)
        elif output.presumed_loss.is_regression:
            losses = output.losses(labels * factor, scored * factor)
        elif output.classifies:
            losses = output.losses(labels, scored * factor)
        else:
            losses = output.losses(labels, scored) * factor
        if name in self.class_weights:
            losses *= self._class_factors(name, labels)
        return self._weighted(name, losses, fed)

    def temperature(self, name: str) -> float:
        """Return what a classifier's logits are divided by before they are compared."""
        return _TEMPERATURE * float(self.scales.get(name, 1))

    def distance(self, name: str, scored: Tensor, fed: Mapping[Column, Tensor]) -> Tensor:
        """Build how far an output is from the teacher's: 0 where they are equal."""
        output, taught = self.outputs[name], fed[Column("taught", name)]
        errors = (scored - taught) * (1 / self.scales[f"taught/{name}"]).astype(output.dtype)
        if not output.classifies:
            return self._weighted(name, errors * errors, fed)
        softness = 1 / self.temperature(name)
        ours, theirs = (output.classes_last(x) * softness for x in (scored, taught))
        loss, squares = output.presumed_loss, output.classes_last(errors * errors)
        if loss.squashing == "Sigmoid":
            soft = activations.sigmoid(theirs)
        else:
            soft, squares = softmax.softmax(theirs), reductions.reduce_mean(squares, -1)
        losses = (loss.build(soft, ours) - loss.build(soft, theirs)) * _TEMPERATURE**2
        # Without a softmax or a sigmoid users get the logits themselves, which must match too.
        losses = losses if output.squashing else losses + squares
        return self._weighted(name, losses * emphasis(output, taught, self.backgrounds[name]), fed)

    def total(
        self, scored: Mapping[str, Tensor], fed: Mapping[Column, Tensor]
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Build what to minimize, and for each output that has a part in it, the loss to report."""
        terms, reported = [], {}
        for name, output in self.outputs.items():
            has_targets = Column("target", name) in fed
            parts = []
            if has_targets:
                reported[name] = trusted(self.loss(name, scored[name], fed), fed, TRUST_IN_TARGETS)
                parts.append(
                    trusted(self.loss(name, scored[name], fed, True), fed, TRUST_IN_TARGETS)
                    if name in self.scales
                    else reported[name]
                )
            if Column("taught", name) in fed and name in self.teacher_weights:
                distance = self.distance(name, scored[name], fed)
                reported.setdefault(name, distance)
                parts.append(trusted(distance, fed) * float(self.teacher_weights[name]))
            terms += [part if output.weight == 1 else part * output.weight for part in parts]
        return sum((logic.cast(x, terms[0].dtype) for x in terms[1:]), terms[0]), reported


def trusted(losses: Tensor, fed: Mapping[Column, Tensor], trust: Column = TRUST) -> Tensor:
    """Weigh each example's loss, by default its distance from a teacher, if batches say how."""
    return losses * logic.cast(fed[trust], losses.dtype) if trust in fed else losses


def hint_losses(hint: Hint, ours: Tensor, theirs: Tensor) -> Tensor:
    """Build, for each example, how far an inner tensor is from the teacher's."""
    if not hint.kept.all():
        theirs = slicing.gather(theirs, np.flatnonzero(hint.kept), axis=len(theirs.shape) - 1)
    # A channel can be so faint that its square is out of range.
    errors = (ours - theirs) * np.sqrt(hint.factors[hint.kept]).astype(ours.dtype.numpy)
    return mean_per_example(errors * errors)


def class_weights_for(output: Output, given: object, counts: Array) -> Array:
    """Return a factor for each class, from a user's `class_weight` and how often each occurs."""
    if isinstance(given, str) and given == "balanced":
        n_present = np.count_nonzero(counts, axis=-1, keepdims=True)
        shares = counts / counts.sum(-1, keepdims=True) * n_present
        weights: Array = np.divide(1, shares, out=np.ones_like(shares), where=shares > 0)
        return weights
    if not isinstance(given, Mapping):
        raise TypeError(f"`class_weight` is 'balanced' or a dict by class, not {given!r:.80}")
    weights = np.ones(counts.shape[-1])
    for label, weight in given.items():
        if isinstance(label, str) or label not in range(len(weights)):
            raise ValueError(
                f"`class_weight` names {label!r}, but the classes run from 0 to {len(weights) - 1}"
            )
        weights[int(label)] = non_negative(weight, f"the weight of class {label}")
    return weights
