"""How well a model does on some examples, beside a constant guess."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._data.examples import Column, Columns
from slimnet._data.moments import as_columns, with_channels
from slimnet._model.evaluation import Scorer
from slimnet._model.losses.objective import Objective
from slimnet._model.predictor import Predictor
from slimnet._model.signature import Output

Scores = Mapping[str, Array]

# The shares of the labels that may be wrong.
_DOUBTS = (0.03, 0.1, 0.3)
# What a class that never occurs counts as: too little for any logit to outweigh.
_ABSENT = 1e-12


def class_counts(output: Output, targets: Array) -> Array:
    """Return how often each class occurs, along the last axis. A sigmoid's are 0 and 1."""
    counts: Array
    if output.presumed_loss.squashing == "Sigmoid":
        rows = as_columns(targets := with_channels(targets, output.shape))
        ones = rows.sum(0, dtype=float)
        counts = np.stack([len(rows) - ones, ones], -1).reshape(*targets.shape[1:][-1:], 2)
    elif output.has_open_classes:
        counts = np.ones(1)
    elif targets.ndim > len(output.shape):
        counts = output.rows([targets]).sum(0, dtype=float)
    else:
        counts = np.bincount(targets.astype(np.intp).ravel(), None, output.shape[output.class_axis])
    return counts.astype(float)


def log_priors(output: Output, counts: Array) -> Array:
    """Return the logits that know only how often each class occurs."""
    logs: Array = np.log(counts + _ABSENT)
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

    def targets(self, name: str) -> list[Array]:
        """Return an output's targets, for each chunk that has them."""
        return [each[key] for each in self.chunks if (key := Column("target", name)) in each]

    def _guesses(self, answers: list[Scores]) -> Array:
        constants: dict[str, tuple[float, Array | float]] = {}
        for name in answers[0]:
            output, targets = self.objective.outputs[name], self.targets(name)
            is_amount = targets and output.loss and output.loss.is_regression
            parts = targets if is_amount else [each[name] for each in answers]
            means = output.along_channels(output.rows(parts).mean(0, dtype=float))
            constants[name] = 0, 0.0 if output.classifies else means
        return self._changed(answers, constants)

    def chance(self, answers: list[Scores]) -> float:
        """Return the mean loss of even odds, of the targets' mean, or else of the mean answer."""
        return float(self._guesses(answers).mean())

    def share_ahead(self, answers: list[Scores]) -> float:
        """Return the share of the examples on which the answers beat that guess."""
        return float(np.mean(self.losses(answers) < self._guesses(answers)))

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

    def fair_loss(
        self,
        answers: list[Scores],
        factors: Sequence[float] = (0.5, 0.25),
        priors: Mapping[str, Array] | None = None,
    ) -> float:
        """Return a mean loss that shows what a classifier knows, and not how sure it is.

        It is the least with the logits times 1 or one of `factors`, with or without `priors` added,
        and with a share of the labels taken to be random. Otherwise a few wrong labels would make
        a good model score worse than a ruined one.
        """
        outputs = [x for name, x in self.objective.outputs.items() if self.targets(name)]
        names = [name for name in answers[0] if self.objective.outputs[name].classifies]
        found = [
            self._changed(answers, {name: (factor, shifts.get(name, 0.0)) for name in names})
            for factor in (1, *(factors if names else ()))
            for shifts in ([{}, priors] if priors else [{}])
        ]
        if outputs and all(output.classifies for output in outputs):
            guesses, n_classes = self._guesses(answers), max(map(_n_classes, outputs))
            found += [_doubted(x, guesses, n_classes, share) for x in found for share in _DOUBTS]
        return min(float(losses.mean()) for losses in found)

    def skill(self, answers: list[Scores]) -> float:
        """Return the share of `chance` that the answers save, by `fair_loss`."""
        least, chance = self.fair_loss(answers), self.chance(answers)
        return float(np.clip(1 - least / chance, 0, 1)) if 0 < chance < np.inf else 0.0


def _n_classes(output: Output) -> int:
    is_softmax = output.presumed_loss.squashing == "Softmax"
    return (output.shape[output.class_axis] or 2) if is_softmax else 2


def _doubted(losses: Array, guesses: Array, n_classes: int, share: float) -> Array:
    """Return the cross-entropies of answers that are mixed with a share of even odds."""
    # Even odds show each example's weight.
    weights = np.maximum(guesses / np.log(n_classes), 1e-300)
    mixed = np.logaddexp(np.log1p(-share) - losses / weights, np.log(share / n_classes))
    doubted: Array = -weights * mixed
    return doubted
