"""Tells whether labels know something that a teacher does not, or only scatter around it."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._data.examples import Examples, count_of
from slimnet._graph.autodiff import gradients
from slimnet._graph.operation import Tensor
from slimnet._model.fitting.skill import Exam
from slimnet._model.losses.named import BinaryCrossEntropy
from slimnet._model.losses.objective import Objective
from slimnet._model.predictor import Predictor
from slimnet._model.shrinking.least_squares import MOST_ELEMENTS, normalize, ridge_solution
from slimnet._model.signature import Output

_N_EXAMPLES, _N_FOLDS = 512, 4
# To be too sure, or not sure enough, is no error that labels need to mend.
_N_TO_CALIBRATE, _FACTORS = 128, [2 ** (power / 2) for power in range(-4, 9)]
# Chances from the logits times each of these span how sure a classifier may be.
_SHARPNESS = 0.5, 1, 2, 8
# Each pixel of an output is a row, and this many are plenty.
_MOST_ROWS = 4096
# Errors are mostly noise, so the ridge is so many times the features for each row.
_RIDGE = 3


def _by_pixel(x: Array) -> Array:
    return x.reshape(len(x), -1, x.shape[-1] if x.ndim > 1 else 1)


def _rows(
    errors: Array, features: Sequence[Array], share: float, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """Return a batch's share of the rows: the example, the features and the errors of each."""
    errors, features = _by_pixel(errors), [*map(_by_pixel, features)]
    (count, n_pixels, _), width = errors.shape, sum(x.shape[-1] for x in features)
    n_wanted = math.ceil(share * min(_MOST_ROWS, MOST_ELEMENTS / width))
    chosen = rng.choice(count * n_pixels, min(n_wanted, count * n_pixels), False)
    examples, pixels = np.divmod(chosen, n_pixels)
    parts = [
        x[examples, pixels] if x.shape[1] == n_pixels else x.mean(1)[examples] for x in features
    ]
    return examples, np.hstack(parts), errors[examples, pixels]


def _beyond_sureness(output: Output, errors: Array, logits: Array) -> Array:
    """Take from a classifier's errors what follows from its sureness, as with random labels."""
    from scipy.linalg import lstsq

    # Along an open axis, each place has a row of its own.
    loss = BinaryCrossEntropy() if output.has_open_classes else output.presumed_loss
    chances = (loss.probabilities(x * logits) for x in _SHARPNESS)
    basis = np.column_stack([(x - x.mean(0)).ravel() for x in chances])
    left: Array = errors - (basis @ lstsq(basis, errors.ravel(), 1e-3)[0]).reshape(errors.shape)
    return left


def _foreseen(examples: Array, x: Array, errors: Array) -> float:
    """Return the errors' correlation with their prediction from other examples, less luck's."""
    x = np.column_stack([x - x.mean(0), np.ones(len(x), x.dtype)])
    # This goes by all the folds, or a feature that is on in only one would swamp its predictions.
    normalize(x)
    predicted, ridge = np.zeros_like(errors), _RIDGE * x.shape[1] / len(x)
    for fold in range(_N_FOLDS):
        is_held = examples % _N_FOLDS == fold
        if not is_held.all():
            fitted = ridge_solution(x[~is_held], errors[~is_held], ridge)
            predicted[is_held] = x[is_held] @ fitted
    norms = np.linalg.norm(predicted) * np.linalg.norm(errors)
    return max(float(np.vdot(predicted, errors) / norms) - len(x) ** -0.5, 0) if norms else 0


def predictability(
    teacher: Predictor, names: Sequence[str], features: Sequence[Tensor],
    objective: Objective, examples: Examples,
) -> dict[str, float]:  # fmt: skip
    """Return by output how well a teacher's features foretell its errors, from 0 to 1.

    An error is the loss's gradient by that output.
    """
    sample, rng = examples.sample(_N_EXAMPLES, 0), np.random.default_rng(0)
    factor, ends = 1.0, {name: teacher.scored[name] for name in names}
    if any(objective.outputs[name].classifies for name in ends):
        exam = Exam(objective, teacher.chunks(sample.sample(_N_TO_CALIBRATE, 0)))
        _, factor = exam.calibrated(exam.answers(teacher), _FACTORS)
    with teacher.network.graph.as_default():
        fed, losses = objective.placeholders(sample.first), {}
        for name in ends:
            scored = teacher.scored[name] * (factor if objective.outputs[name].classifies else 1)
            losses[name] = objective.loss(name, scored, fed, True)
        grads = {name: gradients(losses[name], [end])[0] for name, end in ends.items()}
    fetches = {name: [x, ends[name], *features] for name, x in grads.items() if x is not None}
    parts: dict[str, list[tuple[Array, Array, Array]]] = {name: [] for name in fetches}
    n_before = 0
    for columns in teacher.chunks(sample):
        feeds = teacher.feeds(columns) | {fed[key]: columns[key] for key in fed}
        for name, (errors, *read) in teacher.session.run(fetches, feeds).items():
            errors, read[0] = map(objective.outputs[name].channels_last, (errors, read[0]))
            own, x, picked = _rows(errors, read, count_of(columns) / len(sample), rng)
            parts[name].append((n_before + own, x, picked))
        n_before += count_of(columns)
    found = dict.fromkeys(ends, 0.0)
    for name, each in parts.items():
        own, x, errors = map(np.concatenate, zip(*each, strict=True))
        if np.isfinite(x).all() and np.isfinite(errors).all():
            if (output := objective.outputs[name]).classifies:
                errors = _beyond_sureness(output, errors, factor * x[:, : errors.shape[1]])
            # Each target has units of its own, but classes share theirs.
            sizes = np.abs(errors).mean(None if output.classifies else 0)
            found[name] = _foreseen(own, x, errors / np.where(sizes > 0, sizes, 1))
    return found
