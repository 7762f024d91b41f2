"""How well a model does on some examples, beside a constant guess."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._data.examples import Column, Columns
from slimnet._model.evaluation import Scorer
from slimnet._model.losses.objective import Objective
from slimnet._model.predictor import Predictor
from slimnet._model.signature import Output

Scores = Mapping[str, Array]


def class_counts(output: Output, targets: Array) -> Array:
    """Return how often each class occurs, along the last axis. A sigmoid's are 0 and 1."""
    counts: Array
    if output.presumed_loss.squashing == "Sigmoid":
        rows = targets.reshape(-1, targets.shape[-1] if targets.ndim > 1 else 1)
        ones = rows.sum(0, dtype=float)
        counts = np.stack([len(rows) - ones, ones], -1).reshape(*targets.shape[1:][-1:], 2)
    elif targets.ndim > len(output.shape):
        counts = output.rows([targets]).sum(0, dtype=float)
    else:
        counts = np.bincount(targets.astype(np.intp).ravel(), None, output.shape[output.class_axis])
    return counts.astype(float)


def log_priors(output: Output, counts: Array) -> Array:
    """Return the logits that know only how often each class occurs."""
    logs: Array = np.log1p(counts)
    if output.presumed_loss.squashing == "Sigmoid":
        return logs[..., 1] - logs[..., 0]
    return output.along_channels(logs)


class Exam:
    """A few examples, held in memory, on which to compare ways of predicting them."""

    def __init__(self, objective: Objective, chunks: Iterable[Columns]) -> None:
        self.objective, self.chunks = objective, list(chunks)
        self._scorer = Scorer(objective, self.chunks[0])

    def answers(self, predictor: Predictor) -> list[Scores]:
        """Return what a model's losses read, for each chunk."""
        return [predictor.scores(columns) for columns in self.chunks]

    def losses(self, answers: Iterable[Scores]) -> Array:
        """Return the objective for each example, with infinity for NaN."""
        pairs = zip(answers, self.chunks, strict=True)
        losses = np.concatenate([self._scorer(*pair)[0] for pair in pairs], dtype=float)
        return np.where(np.isnan(losses), np.inf, losses)

    def _changed(
        self, answers: list[Scores], change: Mapping[str, tuple[float, Array | float]]
    ) -> Array:
        def changed(name: str, y: Array) -> Array:
            factor, shift = change.get(name, (1, 0))
            return ((y * factor if factor else np.zeros_like(y)) + shift).astype(y.dtype)

        with np.errstate(all="ignore"):
            return self.losses({x: changed(x, y) for x, y in each.items()} for each in answers)

    def _columns(self, name: str) -> list[Array]:
        return [each[key] for each in self.chunks if (key := Column("target", name)) in each]

    def chance(self, answers: list[Scores]) -> float:
        """Return the mean loss of even odds, of the targets' mean, or else of the mean answer."""
        constants: dict[str, tuple[float, Array | float]] = {}
        for name in answers[0]:
            output, targets = self.objective.outputs[name], self._columns(name)
            is_amount = targets and output.loss and output.loss.is_regression
            parts = targets if is_amount else [each[name] for each in answers]
            means = output.along_channels(output.rows(parts).mean(0, dtype=float))
            constants[name] = 0, 0.0 if output.classifies else means
        return float(self._changed(answers, constants).mean())

    def missing_by(self, answers: list[Scores], errors: Mapping[str, Array]) -> float:
        """Return the mean loss of even odds, or of the answers with these errors added."""
        outputs = self.objective.outputs
        change = {x: (0, 0.0) if outputs[x].classifies else (1, errors[x]) for x in answers[0]}
        return float(self._changed(answers, change).mean())

    def calibrated(
        self, answers: list[Scores], factors: Sequence[float], *only: str
    ) -> tuple[float, float]:
        """Return the least mean loss with the logits times 1 or one of these, and that factor."""
        names = [name for name in only or answers[0] if self.objective.outputs[name].classifies]
        return min(
            (float(self._changed(answers, dict.fromkeys(names, (factor, 0.0))).mean()), factor)
            for factor in (1, *(factors if names else ()))
        )

    def skill(self, answers: list[Scores]) -> float:
        """Return the share of `chance` that the answers save. Overconfidence is forgiven."""
        (least, _), chance = self.calibrated(answers, (0.5, 0.25)), self.chance(answers)
        return float(np.clip(1 - least / chance, 0, 1)) if 0 < chance < np.inf else 0.0

    def losses_given(self, answers: list[Scores], priors: Mapping[str, Array]) -> Array:
        """Return `losses`, or less if knowing how often each class occurs would help."""
        told = self._changed(answers, {name: (1, logs) for name, logs in priors.items()})
        return min(told, self.losses(answers), key=np.mean)


def is_clearly_less(first: Array, second: Array, margin: float = 0.0) -> bool:
    """Tell whether some losses are below their pairs by a margin, and by two standard errors."""
    if not np.isfinite(first).all() or not np.isfinite(second).all():
        return bool(np.isfinite(first).all())
    gains = second - first
    return bool(gains.mean() > max(margin, 2 * gains.std() / np.sqrt(max(len(gains) - 1, 1))))
