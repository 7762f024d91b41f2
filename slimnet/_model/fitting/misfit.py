"""Tells why a trained regressor misses its targets: other units, or a small or narrow sample.

On either, it may do worse than the targets' own mean. But a few examples, or those of one
operating point, say nothing of how far the outputs should spread. And a high rate may fit them
well and ruin all the rest, which no held-out example shows.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._data.examples import Column, Examples
from slimnet._model.fitting.activations import measure_moments
from slimnet._model.fitting.heads import Head
from slimnet._model.fitting.skill import Exam, Scores
from slimnet._model.fitting.spreads import LEAST_IN_PROFILE, std_of
from slimnet._model.predictor import Predictor
from slimnet._network.layers import is_derivative, layers_of

_LEAST_TO_SCALE, _LEAST_TO_SHIFT = 4, 8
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
_MOST_UNSEEN = 100.0


class Misfit(NamedTuple):
    """How one output misses its targets.

    Attributes
    ----------
    errors : array
        The root mean square of each channel, laid along the output's.
    has_other_units, is_offset : bool
    unseen : float
        The output's variance outside the examples, over that of their targets or errors.
    """

    errors: Array
    has_other_units: bool
    is_offset: bool
    unseen: float


def coverage_of(predictor: Predictor, sample: Examples) -> float:
    """Return how far the hidden units swing about their thresholds: about 1 on all their range."""
    layers = [x for x in layers_of(predictor.network) if not is_derivative(x.op)][:-1]
    sums = [x.norm.outputs[0] if x.norm else x.sums for x in layers]
    found = measure_moments(predictor, sums, sample).values()
    stds, means = np.hstack([np.empty((2, 0)), *([x.std, x.mean] for x in found)])
    sizes = np.hypot(stds, means)
    shares = np.square(stds[sizes > 0] / sizes[sizes > 0])
    return float(np.median(shares)) / _WHOLE_COVERAGE if len(shares) else 1.0


def _rms(rows: Array) -> Array:
    rms: Array = np.sqrt(np.square(rows).mean(0))
    return rms


def _holds(are_true: Array) -> bool:
    """Tell whether any channel counts. Of an image's or a spectrum's, some always do by chance."""
    return bool(are_true.mean() > 0.5 * (len(are_true) >= LEAST_IN_PROFILE))


def _are_rescaled(given: Array, targets: Array, n_examples: int) -> Array:
    """Tell for each channel whether the targets are the answers, with another factor or offset."""
    covariance = np.mean((given - given.mean(0)) * (targets - targets.mean(0)), 0)
    explained = np.square(covariance / (std_of(given) * std_of(targets)))
    is_sure = explained * (n_examples - 2) > _ERRORS**2 * (1 - explained)
    missed = np.square(_rms(given - targets) / std_of(targets))
    are_rescaled: Array = is_sure & (missed > 1 - SLIGHT_SKILL) & (1 - explained < missed / _APART)
    return are_rescaled & np.isfinite(explained)


def _have_other_units(given: Array, targets: Array, n_examples: int, coverage: float) -> Array:
    """Tell for each channel whether the targets are of another size than the answers."""
    size, misses = _rms(targets), given - targets
    apart = _APART_IF_NARROW if coverage < _NARROW else _APART
    found: Array = (size > apart * _rms(given)) | (apart * size < std_of(given))
    if coverage >= _NARROW:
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


def misfit_of(exam: Exam, answers: list[Scores], name: str, coverage: float) -> Misfit:
    """Compare an output with its targets."""
    output = exam.objective.outputs[name]
    wanted = [each[Column("target", name)] for each in exam.chunks]
    given, targets = (output.rows(x).astype(float) for x in ([y[name] for y in answers], wanted))
    n_examples = sum(map(len, wanted))
    with np.errstate(all="ignore"):
        misses = given - targets
        errors = output.along_channels(np.nan_to_num(_rms(misses), posinf=0))
        if n_examples < _LEAST_TO_SCALE:
            return Misfit(errors, False, False, _MOST_UNSEEN)
        if _holds(_have_other_units(given, targets, n_examples, coverage)):
            return Misfit(errors, True, False, 0.0)
        is_offset = n_examples >= _LEAST_TO_SHIFT and _holds(abs(misses.mean(0)) > std_of(misses))
        return Misfit(errors, False, is_offset, _unseen(given, targets, coverage))


def goals_for(heads: Sequence[Head], misfits: Collection[Misfit]) -> Sequence[Head]:
    """Return the last layers, with as much of the targets' moments as they are to take on."""
    if any(x.has_other_units for x in misfits):
        return heads
    # Layers that make one output together, as experts and their gate do, have no mean of their own.
    if not any(x.is_offset for x in misfits) or len(heads) > len(misfits):
        return []
    return [Head(layer, x._replace(std=x.std * np.nan)) for layer, x in heads]
