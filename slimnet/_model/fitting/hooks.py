"""What `fit` and `shrink` may do around their steps: augment, validate, report, and stop."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._data.examples import Examples, Part, as_arrays, count_of, with_role
from slimnet._model.checking import Checker
from slimnet._model.evaluation import figures_of, sums_of
from slimnet._model.fitting.options import Augment
from slimnet._model.fitting.run import Figures, Hook, Run
from slimnet._model.losses.objective import Objective
from slimnet._model.predictor import Predictor
from slimnet._model.state import State


class Augmenting(Hook):
    """Passes each batch through the user's function, in the form that `given` has checked."""

    def __init__(self, augment: Augment, given: Checker) -> None:
        self._augment, self._given = augment, given
        self._check = Checker(given.state, "optional", "augmented ")

    def prepare(self, run: Run, part: Part) -> Part:
        columns, inputs = as_arrays(part.columns), run.state.inputs
        weights = {key: array for key, array in columns.items() if key.role == "weight"}
        if any(array.ndim > 1 for array in weights.values()):
            raise ValueError("`augment` cannot move a `sample_weight` for each pixel or target")
        for key, array in columns.items():
            columns[key] = array.astype(
                inputs[key.name].dtype if key.role == "input" else array.dtype
            )
        # What a replica draws does not depend on which process it is in.
        rng = np.random.default_rng([run.first.seed, run.n_draws, part.replica])
        x, y = self._given.as_given(columns)
        pair = self._augment(x, y, rng)
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise ValueError(f"`augment` must return a pair (x, y), not {type(pair).__name__}")
        changed = self._check(pair[0], None if y is None else pair[1], None) | weights
        before, after = (
            {name: array.ndim for name, array in with_role(each, "target").items()}
            for each in (columns, changed)
        )
        if count_of(changed) != part.size or before != after:
            raise ValueError(
                f"`augment` must return {part.size} examples, and targets of the shape that it "
                "gets but for open sizes"
            )
        return part._replace(columns=changed)


class Validating(Hook):
    """Evaluates after each epoch. With `patience`, keeps the best state and stops when it lasts."""

    def __init__(self, examples: Examples, patience: int | None) -> None:
        self._examples, self._patience = examples, patience
        self._best: State | None = None
        self._least, self._latest, self._n_worse = math.inf, math.inf, 0

    def measure(self, run: Run) -> Figures:
        state, examples = run.settled(), self._examples
        # Targets are compared in the units that training weighs them by.
        predictor, objective = Predictor(state), Objective(state.outputs, run.recipe.scales)
        size = predictor.batch_size(with_role(examples.first, "input").values())
        share = run.replicas.of_process
        batches = examples.batches(examples.batch_sizes(size * share.n_replicas), None, share)
        chunks = (as_arrays(part.columns) for batch in batches for part in batch.parts)
        sums: Counter[str] = Counter()
        for theirs in run.replicas.gathered(sums_of(predictor.scores, objective, chunks)):
            sums.update(theirs)
        self._latest = sums["objective"]
        return {f"val_{name}": value for name, value in figures_of(objective, sums).items()}

    def after_epoch(self, run: Run, figures: Figures) -> None:
        if self._patience and run.is_final():
            self._n_worse += 1
            if (loss := self._latest / len(self._examples)) < self._least:
                self._best, self._least, self._n_worse = run.settled(), loss, 0

    def wants_to_stop(self) -> bool:
        return self._n_worse == self._patience

    def result(self) -> State | None:
        return self._best

    def arrays(self) -> dict[str, Array]:
        if self._best is None:
            return {}
        values = {f"best/{name}": value for name, value in self._best.values.items()}
        return values | {"best": np.array([self._least, self._n_worse, self._best.n_steps])}

    def restore(self, run: Run, arrays: dict[str, Array]) -> None:
        if "best" in arrays:
            self._least, n_worse, n_steps = arrays["best"].tolist()
            values = {name: arrays[f"best/{name}"] for name in run.state.values}
            self._best = replace(run.state, values=values, n_steps=int(n_steps), is_trained=True)
            self._n_worse = int(n_worse)


class CallingBack(Hook):
    """Calls the user's function after each epoch."""

    def __init__(self, callback: Callable[[int, Figures, State], Any]) -> None:
        self._callback, self._is_told_to_stop = callback, False

    def after_epoch(self, run: Run, figures: Figures) -> None:
        answer = self._callback(len(run.history["loss"]) - 1, figures, run.settled())
        # A lambda returns whatever it ends with, such as the count from a file's `write`.
        self._is_told_to_stop |= any(run.replicas.gathered(answer is True or answer is np.True_))

    def wants_to_stop(self) -> bool:
        return self._is_told_to_stop
