"""Tells why a trained model misses its targets: another task, or a small or narrow sample.

On either, it may do worse than a constant guess. But a few examples, those of one operating point
or its own mistakes say nothing of what else it has to answer. A high rate may fit them well and
ruin all the rest, which no held-out example shows.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._data.examples import Examples, with_role
from slimnet._model.fitting.activations import measure_moments
from slimnet._model.fitting.heads import Head
from slimnet._model.fitting.skill import Exam, Scores
from slimnet._model.fitting.spreads import LEAST_IN_PROFILE, std_of
from slimnet._model.predictor import Predictor
from slimnet._model.signature import Output
from slimnet._network.layers import is_derivative, layers_of

# So many examples leave about as much unseen as they show. Fewer than the second prove nothing.
_FEW, _LEAST_EXAMPLES = 8, 4
# Over a network's whole range, so much of a hidden unit's mean square is usually variance.
_WHOLE_COVERAGE = 0.4
# Sizes are no accident if they are this factor apart, or the second in a sample of under such
# a coverage.
_APART, _APART_IF_NARROW, _NARROW = 3, 25, 0.1
# Nor is a correlation of so many standard errors.
_ERRORS = 6
SLIGHT_SKILL = 0.2
"""Answers that are ten times too small still save this share of a constant guess's loss."""
# In a new task the errors have twice the targets' variance. Beyond this, those are only a slice.
_NEW_TASK = 3
# A classifier's mistakes have its second choice for their label, by this share more than chance.
# Another task has the third share of its labels in the worse half of the model's choices.
_RUNNERS_UP, _MOST_RIGHT, _REMOTE = 1 / 3, 0.05, 0.25
# Among so few classes ranks tell little, but a model's mistakes lead by less than this logit.
_FEW_CLASSES, _UNSURE = 3, 3.0
_UNSEEN_BESIDE_MISTAKES, _MOST_UNSEEN = 10.0, 100.0


class Misfit(NamedTuple):
    """How a model, or one of its outputs, misses the targets.

    Attributes
    ----------
    errors : dict
        By regression, the root mean square of each channel, laid along the output's.
    unseen : float
        How much there is to lose outside the examples, over what there is on them.
    is_another_task : bool
        Whether the targets are surely other classes, or amounts in other units.
    is_offset : bool
    """

    errors: dict[str, Array]
    unseen: float = 0.0
    is_another_task: bool = False
    is_offset: bool = False

    def goals_for(self, heads: Sequence[Head]) -> Sequence[Head]:
        """Return the last layers, with as much of the targets' moments as they are to take on."""
        if self.is_another_task:
            return heads
        # Layers that make one output together, as experts and a gate do, have no mean of their own.
        if not self.is_offset or len(heads) > len(self.errors):
            return []
        return [Head(layer, x._replace(std=x.std * np.nan)) for layer, x in heads]


def _coverage(predictor: Predictor, sample: Examples) -> float:
    """Return how far the hidden units swing about their thresholds: about 1 on all their range."""
    layers = [x for x in layers_of(predictor.network) if not is_derivative(x.op)][:-1]
    sums = [x.norm.outputs[0] if x.norm else x.sums for x in layers]
    found = measure_moments(predictor, sums, sample).values()
    stds, means = np.hstack([np.empty((2, 0)), *([x.std, x.mean] for x in found)])
    sizes = np.hypot(stds, means)
    shares = np.square(stds[sizes > 0] / sizes[sizes > 0])
    return float(np.median(shares)) / _WHOLE_COVERAGE if len(shares) else 1.0


def _worth(n_examples: int, n_rows: int) -> float:
    """Return how many examples some are worth. An image's pixels count by their root."""
    return math.sqrt(n_examples * n_rows)


def _by_count(n_examples: float) -> float:
    """Return what a sample leaves unseen by its size alone, which is nothing from twice `_FEW`."""
    return max((_FEW / n_examples) ** 3 - 1 / 8, 0)


def _rms(rows: Array) -> Array:
    rms: Array = np.sqrt(np.square(rows).mean(0))
    return rms


def _holds(are_true: Array) -> bool:
    """Tell whether any channel counts. Of an image's or a spectrum's, some always do by chance."""
    return bool(are_true.mean() > 0.5 * (len(are_true) >= LEAST_IN_PROFILE))


def _are_rescaled(given: Array, targets: Array, n_examples: float) -> Array:
    """Tell for each channel whether the targets are the answers, with another factor or offset."""
    covariance = np.mean((given - given.mean(0)) * (targets - targets.mean(0)), 0)
    explained = np.square(covariance / (std_of(given) * std_of(targets)))
    is_sure = explained * (n_examples - 2) > _ERRORS**2 * (1 - explained)
    missed = np.square(_rms(given - targets) / std_of(targets))
    are_rescaled: Array = is_sure & (missed > 1 - SLIGHT_SKILL) & (1 - explained < missed / _APART)
    are_rescaled &= np.isfinite(explained)
    return are_rescaled


def _have_other_units(given: Array, targets: Array, n_examples: float, coverage: float) -> Array:
    """Tell for each channel whether the targets are of another size than the answers."""
    size, misses = _rms(targets), given - targets
    is_narrow = coverage < _NARROW or n_examples < _FEW
    apart = _APART_IF_NARROW if is_narrow else _APART
    # Larger targets may only be noisy, and a layer grows by itself more easily than it shrinks.
    found: Array = (size > _APART_IF_NARROW * _rms(given)) | (apart * size < std_of(given))
    if not is_narrow:
        found |= np.abs(misses.mean(0)) > apart * std_of(misses)
        found |= _are_rescaled(given, targets, n_examples)
    found &= std_of(targets) > 0
    return found


def _unseen(given: Array, targets: Array, coverage: float) -> float:
    variances = np.square([std_of(x) for x in (given, targets, given - targets)])
    sizes = variances[1:].max(0)
    own, wanted, missed = (variances[:, sizes > 0] / sizes[sizes > 0]).sum(1) / len(sizes)
    # Targets that never vary are the residuals of an equation.
    by_targets = missed / (_NEW_TASK * wanted) if wanted else 0
    by_inputs = own / coverage if coverage else np.inf
    return float(np.nan_to_num(np.clip(max(by_inputs, by_targets) - 1, 0, _MOST_UNSEEN)))


def _of_amounts(
    name: str, output: Output, answers: list[Array], wanted: list[Array], coverage: float
) -> Misfit:
    given, targets = (output.rows(x).astype(float) for x in (answers, wanted))
    n_examples, misses = _worth(sum(map(len, wanted)), len(given)), given - targets
    errors = {name: output.along_channels(np.nan_to_num(_rms(misses), posinf=0))}
    if n_examples < _LEAST_EXAMPLES:
        return Misfit(errors, _MOST_UNSEEN)
    if _holds(_have_other_units(given, targets, n_examples, coverage)):
        return Misfit(errors, is_another_task=True)
    is_offset = n_examples >= _FEW and _holds(np.abs(misses.mean(0)) > std_of(misses))
    unseen = max(_unseen(given, targets, coverage), _by_count(n_examples))
    return Misfit(errors, unseen, is_offset=is_offset)


def _leads(output: Output, logits: Array, labels: Array) -> Array:
    """Return by how much each class leads the label's, with a row for each choice."""
    if output.presumed_loss.squashing == "Sigmoid":
        rows, labels = logits.reshape(-1, 1) * [0, 1], labels > 0.5
    else:
        rows = output.class_rows(logits)
        labels = output.class_rows(labels).argmax(1) if labels.ndim == logits.ndim else labels
    leads: Array = rows - np.take_along_axis(rows, labels.astype(int).reshape(-1, 1), 1)
    return leads


def _of_classes(output: Output, answers: list[Array], wanted: list[Array]) -> Misfit:
    leads = [_leads(output, *pair) for pair in zip(answers, wanted, strict=True)]
    ranks, n_classes = np.hstack([np.sum(x > 0, 1) for x in leads]), leads[0].shape[1]
    # A model that is still unsure of everything has little to lose.
    surest = np.hstack([1 / np.exp(x - x.max(1, keepdims=True)).sum(1) for x in leads]).mean()
    n_examples = _worth(sum(map(len, wanted)), len(ranks))
    unseen = _by_count(n_examples) * float(np.nan_to_num(surest - 1 / n_classes))
    if np.mean(ranks == 0) >= _MOST_RIGHT:
        return Misfit({}, unseen)
    is_unsure = np.median(np.hstack([x.max(1) for x in leads])) < _UNSURE
    are_second = np.mean(ranks == 1) > 1 / (n_classes - 1) + _RUNNERS_UP
    if are_second or (is_unsure and n_classes <= _FEW_CLASSES):
        return Misfit({}, max(unseen, _UNSEEN_BESIDE_MISTAKES))
    are_remote = np.mean(ranks >= max(n_classes / 2, _FEW_CLASSES)) > _REMOTE
    return Misfit({}, unseen, bool(are_remote and n_examples >= _LEAST_EXAMPLES))


def misfit_of(
    predictor: Predictor, sample: Examples, exam: Exam, answers: list[Scores],
    amounts: Collection[str],
) -> Misfit:  # fmt: skip
    """Compare a model's answers to an exam on a sample with their targets."""
    outputs, found = exam.objective.outputs, [Misfit({})]
    names = with_role(exam.chunks[0], "target")
    coverage = 1 if all(outputs[x].classifies for x in names) else _coverage(predictor, sample)
    for name in names:
        given, wanted = [each[name] for each in answers], exam.targets(name)
        with np.errstate(all="ignore"):
            if name in amounts:
                found.append(_of_amounts(name, outputs[name], given, wanted, coverage))
            elif outputs[name].classifies:
                found.append(_of_classes(outputs[name], given, wanted))
            else:
                by_inputs = _NARROW / max(coverage, _NARROW / _MOST_UNSEEN) - 1
                n_examples = _worth(len(sample), len(outputs[name].rows(given)))
                found.append(Misfit({}, max(by_inputs, _by_count(n_examples))))
    is_another_task = any(x.is_another_task for x in found)
    return Misfit(
        {name: x for each in found for name, x in each.errors.items()},
        0.0 if is_another_task else max(x.unseen for x in found),
        is_another_task,
        any(x.is_offset for x in found),
    )
