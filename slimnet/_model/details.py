"""What ``evaluate(details=True)`` adds: a constant guess's figures, recalls, and errors."""

from __future__ import annotations

from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._data.examples import Column, Columns, Examples, count_of, with_role
from slimnet._data.moments import MomentSums
from slimnet._model.evaluation import figures_of, sums_of
from slimnet._model.losses.objective import Objective
from slimnet._model.predictor import Predictor
from slimnet._model.signature import Output
from slimnet._model.state import State

# Stands for the count of a class that never occurs, whose logit must still be finite.
_NEVER = 1e-20


class _Classes:
    """Counts each class and its hits, in each of the groups that the last axis runs over."""

    def __init__(self, output: Output, n_targets: int) -> None:
        self._output, self._is_binary = output, output.loss_name == "binary_cross_entropy"
        if output.has_open_classes:
            raise ValueError("`details` needs fixed classes, but a softmax runs over an open axis")
        n_groups = (output.shape[-1:] or (1,))[0] or 1 if self._is_binary else n_targets
        shape = n_groups, 2 if self._is_binary else output.shape[output.class_axis]
        self._counts, self._hits = np.zeros(shape), np.zeros(shape)

    def add(self, targets: Array, scored: Array) -> None:
        hits: Any = self._output.hits(targets, scored)
        if self._is_binary:
            targets = targets > 0.5
        elif targets.ndim == scored.ndim:
            targets = targets.argmax(self._output.class_axis)
        n_groups, n_classes = self._counts.shape
        bins = targets.astype(np.intp).reshape(-1, n_groups) + n_classes * np.arange(n_groups)
        for total, weights in ((self._counts, None), (self._hits, hits.ravel())):
            total += np.bincount(bins.ravel(), weights, total.size).reshape(total.shape)

    def guess(self) -> Array:
        logs = np.log(np.maximum(self._counts, _NEVER))
        if self._is_binary or len(logs) > 1:
            return logs[:, 1] - logs[:, 0] if self._is_binary else logs
        return self._output.along_channels(logs)

    def figures(self) -> dict[str, Any]:
        counts = self._counts
        recall = np.divide(self._hits, counts, out=counts + np.nan, where=counts > 0)
        group = 0 if len(counts) == 1 else slice(None)
        return {
            "constant_accuracy": float(counts.max(1).sum() / counts.sum()),
            "recall": recall[group].tolist(),
            "support": counts[group].astype(int).tolist(),
        }


class _Amounts:
    """Measures targets and errors channel by channel; under a loss function, the outputs."""

    def __init__(self, output: Output) -> None:
        self._output, self._is_regression = output, output.presumed_loss.is_regression
        self._values, self._errors = MomentSums(2), MomentSums(2)

    def add(self, targets: Array, scored: Array) -> None:
        self._values.add(self._output.rows([targets if self._is_regression else scored]))
        if self._is_regression:
            self._errors.add(self._output.rows([scored.astype(float) - targets]))

    def guess(self) -> Array:
        return self._output.along_channels(self._values.moments().mean)

    def figures(self) -> dict[str, Any]:
        if not self._is_regression:
            return {}
        spreads, errors = self._values.moments().std, np.hypot(*self._errors.moments()[:2])
        explained = 1 - np.square(errors[spreads > 0] / spreads[spreads > 0])
        r2 = float(explained.mean()) if len(explained) else np.nan
        return {"r2": r2, "rmse": errors.tolist(), "constant_rmse": spreads.tolist()}


def evaluate_in_detail(predictor: Predictor, state: State, examples: Examples) -> dict[str, Any]:
    """Return the figures of `evaluate` and more, in two passes over the examples."""
    if with_role(examples.first, "weight"):
        raise ValueError("`details` counts all examples alike, so leave `sample_weight` out")
    objective, outputs = Objective(state.outputs), state.outputs
    n_targets = len(state.schema.classes) or 1 if state.schema else 1
    tallies: dict[str, _Classes | _Amounts] = {
        name: _Classes(outputs[name], n_targets)
        if outputs[name].classifies
        else _Amounts(outputs[name])
        for name in with_role(examples.first, "target")
    }

    def tallied(columns: Columns) -> dict[str, Array]:
        scored = predictor.scores(columns)
        for name, tally in tallies.items():
            tally.add(columns[Column("target", name)], scored[name])
        return scored

    def guessed(columns: Columns) -> dict[str, Array]:
        shapes = predictor.scores({key: array[:1] for key, array in columns.items()})
        return {
            name: np.full((count_of(columns), *y.shape[1:]), tallies[name].guess(), y.dtype)
            for name, y in shapes.items()
            if name in tallies
        }

    figures, constant = (
        figures_of(objective, sums_of(scores, objective, predictor.chunks(examples)))
        for scores in (tallied, guessed)
    )
    found: dict[str, Any] = figures | {"constant_loss": constant["loss"]}
    for name, tally in tallies.items():
        prefix = f"{name}/" if len(outputs) > 1 else ""
        own = {"constant_loss": constant[f"{prefix}loss"], **tally.figures()}
        found |= {prefix + key: value for key, value in own.items()}
    return found
