"""Scores a model on examples with targets."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from slimnet._base import dtypes
from slimnet._base.dtypes import Array
from slimnet._data.examples import Column, Columns, Examples, count_of, with_role
from slimnet._graph.graph import Graph
from slimnet._model.losses.objective import Objective
from slimnet._model.predictor import Predictor
from slimnet._model.state import State
from slimnet._ops import sources
from slimnet._runtime.session import Session


class Scorer:
    """Computes an objective's losses from arrays of what they read, for batches like `first`."""

    def __init__(self, objective: Objective, first: Columns) -> None:
        self._session = Session(graph=Graph())
        with self._session.graph.as_default():
            self._fed = objective.placeholders(first)
            self._scored = {
                name: sources.placeholder(dtypes.as_dtype(output.dtype), (None, *output.shape))
                for name, output in objective.outputs.items()
                if output.is_float
            }
            self._fetches = objective.total(self._scored, self._fed)

    def __call__(
        self, scored: Mapping[str, Array], columns: Columns
    ) -> tuple[Array, dict[str, Array]]:
        """Return for each example the objective, and the reported loss of each output."""
        feeds = {x: columns[key].astype(x.dtype.numpy, copy=False) for key, x in self._fed.items()}
        feeds |= {self._scored[name]: array for name, array in scored.items()}
        return self._session.run(self._fetches, feeds)  # type: ignore[no-any-return]


def sums_of(
    scores: Callable[[Columns], Mapping[str, Array]],
    objective: Objective,
    chunks: Iterable[Columns],
) -> dict[str, float]:
    """Return sums over some examples. Those of several shares add up, for `figures_of`."""
    sums: dict[str, float] = defaultdict(float)
    scorer = None
    for columns in chunks:
        scorer, scored = scorer or Scorer(objective, columns), scores(columns)
        total, losses = scorer(scored, columns)
        sums["count"] += count_of(columns)
        sums["objective"] += total.sum(dtype=float)
        for name, targets in with_role(columns, "target").items():
            sums[f"loss/{name}"] += losses[name].sum(dtype=float)
            if (hits := objective.outputs[name].hits(targets, scored[name])) is not None:
                weights = columns.get(Column("weight", name), np.ones(len(hits)))
                sums[f"hits/{name}"] += (hits.T * weights.T).sum(dtype=float)
                sums[f"tries/{name}"] += weights.sum(dtype=float) * (hits.size // weights.size)
    return dict(sums)


def figures_of(objective: Objective, sums: Mapping[str, float]) -> dict[str, float]:
    """Return what `Model.evaluate` does."""
    figures, outputs = {"loss": 0.0}, objective.outputs
    for name, output in outputs.items():
        prefix = f"{name}/" if len(outputs) > 1 else ""
        if f"loss/{name}" in sums:
            loss = float(sums[f"loss/{name}"] / sums["count"])
            figures["loss"] += output.weight * loss
            figures |= {f"{prefix}loss": loss} if prefix else {}
        if sums.get(f"tries/{name}"):
            figures[f"{prefix}accuracy"] = float(sums[f"hits/{name}"] / sums[f"tries/{name}"])
    return figures


def evaluate(predictor: Predictor, state: State, examples: Examples) -> dict[str, float]:
    """Return the figures of a predictor's model, by the losses of `state`."""
    objective = Objective(state.outputs)
    return figures_of(objective, sums_of(predictor.scores, objective, predictor.chunks(examples)))
