"""The original teaches the smaller model: its outputs, and the features that they are made of."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from slimnet._data.examples import (
    Column,
    Columns,
    Examples,
    with_role,
)
from slimnet._graph.operation import Tensor
from slimnet._graph.traversal import ancestors
from slimnet._model.fitting.recipe import Recipe
from slimnet._model.fitting.samples import sample_of
from slimnet._model.fitting.skill import Exam
from slimnet._model.predictor import Predictor
from slimnet._model.shrinking.teacher_errors import predictability
from slimnet._model.shrinking.teacher_scales import Bounds, measure_scales
from slimnet._model.signature import TELLTALE
from slimnet._model.standardize import moments_of
from slimnet._network.layers import before_pooling, is_derivative, layers_of
from slimnet._pruning.blocks import residual_blocks
from slimnet._pruning.channels import Channels

# Beside labels the teacher's weight falls from 1 to this, halfway at so many examples.
_LEAST_WEIGHT, _EXAMPLES = 0.25, 1000
# That holds where its errors are about so predictable. Under the second, they count as noise.
_ORDINARY, _SLIGHT = 0.2, 0.03


def _features(teacher: Predictor) -> list[Tensor]:
    """Return what the last layers read, at the earliest point with a row for each example."""
    network, layers = teacher.network, layers_of(teacher.network)
    earlier = ancestors([x.op for layer in layers for x in layer.op.inputs], control=False)
    hidden = {layer.op for layer in layers}.intersection(earlier)
    counted = network.at_batch_size(TELLTALE).graph
    # What a residual block's last layer reads is only a part of what the outputs are made of.
    partial = {layer.op for block in residual_blocks(network) for layer in block.layers}
    # The smaller model is compared on the channels that it keeps, which must lie on the last axis.
    cuttable = Channels(network, is_exact=False).cuttable_axes()
    turned = {x for x, axis, _ in cuttable if axis != len(x.shape) - 1}
    found = []
    for layer in (each for each in layers if each.op not in partial):
        if layer.op in hidden or layer.data is None or not layer.data.dtype.is_floating:
            continue
        candidates = [
            x
            for x in before_pooling(layer.data)
            if (x.shape.rank or 0) > 1
            and x.shape[-1]
            and x not in turned
            and counted.get_tensor_by_name(x.name).shape[0] == TELLTALE
            and not hidden.isdisjoint(ancestors([x.op], control=False))
        ]
        found += candidates[-1:]
    return list(dict.fromkeys(found))


def _residuals(teacher: Predictor, examples: Examples) -> list[str]:
    outputs = teacher.network.outputs
    ends = [
        end
        for end in examples.first
        if end.role == "target" and any(map(is_derivative, ancestors([outputs[end.name].op])))
    ]
    found = moments_of(teacher.state, sample_of(examples, 0), ends) if ends else {}
    return [end.name for end in ends if not found[end].std.any()]


def reliance_on_labels(examples: Examples) -> float:
    """Return how far labels can be relied on, from 0 to 1."""
    return len(examples) / (_EXAMPLES + len(examples))


def _weight(predictable: float, skill: float, examples: Examples, classifies: bool) -> float:
    """Return a teacher's weight: few labels teach their noise, unless its errors are systematic."""
    # A classifier errs on some examples, where it is not heard. A regressor errs on all.
    unforeseen = (1 - predictable**2) ** (1 if classifies else 4)
    trust = _ORDINARY * unforeseen / (predictable + _SLIGHT)
    # Many labels may show what no feature of the teacher's foretells.
    lasting = _LEAST_WEIGHT * min(1.3 * skill, 1) * min(trust, 1)
    return lasting + (1 - _LEAST_WEIGHT) * (1 - reliance_on_labels(examples)) * trust


def _trust_in_mistakes(predictable: float) -> float:
    return float(np.interp(predictable, [_ORDINARY / 2, _ORDINARY], [1, 0]))


class Teaching:
    """What the teacher gives, and what that weighs. From few examples, its features teach the most.

    Attributes
    ----------
    tensors : dict
        The teacher's tensor for each column that it adds.
    residuals : list of str
        The outputs that are derivatives which an equation holds to a constant. What the teacher
        gives for those is only its error, and nothing to learn or to agree with.
    """

    def __init__(self, teacher: Predictor, examples: Examples, has_features: bool) -> None:
        self.teacher, self.residuals = teacher, _residuals(teacher, examples)
        self.tensors = {Column("taught", name): y for name, y in teacher.scored.items()}
        self.tensors |= {Column("hint", x.name): x for x in _features(teacher) if has_features}

    def answers(self, columns: Columns) -> Columns:
        """Return the teacher's columns for some inputs, finite or not."""
        found = self.teacher.run([*self.tensors.values()], [*with_role(columns, "input").values()])
        return dict(zip(self.tensors, found, strict=True))

    def taught(self, columns: Columns) -> Columns:
        """Return the columns with the teacher's, or raise ValueError if those are not finite."""
        if self.tensors.keys() <= columns.keys():
            return columns
        added = self.answers(columns)
        for name, array in with_role(added, "taught").items():
            if not np.isfinite(array).all():
                raise ValueError(f"the model's output {name!r} is not finite on some examples")
        return columns | added

    def answered(self, columns: Columns) -> Columns:
        """Return the columns with the teacher's outputs, but not its features."""
        return {key: x for key, x in self.taught(columns).items() if key.role != "hint"}

    def exam(self, recipe: Recipe, examples: Examples) -> Exam:
        """Return an exam by a recipe's objective, but for the features."""
        chunks = map(self.answered, self.teacher.chunks(examples))
        return Exam(recipe.objective(self.teacher.state), chunks)

    def with_scales(self, recipe: Recipe, examples: Examples) -> tuple[Recipe, dict[str, Bounds]]:
        """Return a recipe in which the teacher is all that counts for outputs with no targets.

        Also return bounds for the scales of the targets.
        """
        batches = map(self.taught, self.teacher.chunks(sample_of(examples, 0)))
        found = measure_scales(self.teacher, with_role(self.tensors, "hint"), batches)
        scales = {f"taught/{name}": x for name, x in found.outputs.items()}
        untargeted = self.teacher.scored.keys() - with_role(examples.first, "target").keys()
        weights = dict.fromkeys(sorted(untargeted), 1.0)
        recipe = replace(
            recipe,
            scales=scales,
            hints=found.hints,
            teacher_weights=weights,
            backgrounds=found.backgrounds,
        )
        return recipe, {name: x for name, x in found.bounds.items() if name not in self.residuals}

    def beside_labels(self, recipe: Recipe, examples: Examples) -> Recipe:
        """Weigh the teacher against the targets, by its errors on them and by how few they are."""
        targeted = with_role(examples.first, "target")
        if not targeted:
            return recipe
        if not recipe.is_recovering:
            return replace(recipe, hints={})
        residuals = self.residuals
        own_scales = {f"taught/{x}": recipe.scales.get(x, np.ones(())) for x in residuals}
        names = [name for name in targeted if name not in residuals]
        features, objective = with_role(self.tensors, "hint"), recipe.objective(self.teacher.state)
        found = predictability(self.teacher, names, [*features.values()], objective, examples)
        taught = {
            name: _weight(x, recipe.skill, examples, objective.outputs[name].classifies)
            for name, x in found.items()
        }
        return replace(
            recipe,
            scales={**recipe.scales, **own_scales},
            teacher_weights={**recipe.teacher_weights, **taught},
            trust_in_mistakes=_trust_in_mistakes(max(found.values(), default=0)),
            hints={
                name: x._replace(factors=x.factors * min(taught.values()))
                for name, x in recipe.hints.items()
                if not residuals
            },
        )
