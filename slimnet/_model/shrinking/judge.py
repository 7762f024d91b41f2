"""Chooses among the ends that a taught run could have, and measures the one that it has."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from slimnet._base.dtypes import Array
from slimnet._data.examples import Examples, with_role
from slimnet._model.fitting.run import Run
from slimnet._model.fitting.skill import Exam, Scores
from slimnet._model.predictor import Predictor
from slimnet._model.shrinking.agreement import agreement_of, least_agreement
from slimnet._model.shrinking.comparing import MOST_COMPARED
from slimnet._model.shrinking.teaching import Teaching
from slimnet._model.signature import Output
from slimnet._model.state import State

_LEAST_TO_FAIL = 128


class Judge:
    """Compares models on held-out examples. Only a run that recovers has a start worth keeping."""

    def __init__(self, teaching: Teaching, run: Run, held: Examples) -> None:
        self._teaching, self._run, self._held = teaching, run, held.sample(MOST_COMPARED, 0)
        self._answered: list[tuple[State, Predictor, list[Scores]]] = []

    @cached_property
    def _exam(self) -> Exam:
        return self._teaching.exam(self._run.recipe, self._held)

    def _answers(self, state: State) -> tuple[Predictor, list[Scores]]:
        for known, predictor, answers in self._answered:
            if known is state:
                return predictor, answers
        answers = self._exam.answers(predictor := Predictor(state))
        self._answered.append((state, predictor, answers))
        return predictor, answers

    def _is_better(self, first: State, second: State) -> bool:
        ours, theirs = (self._exam.losses(self._answers(x)[1]).mean() for x in (first, second))
        return bool(ours < theirs)

    def prefers(self, first: State, second: State) -> bool:
        """Tell every process whether the first has the lower loss."""
        run = self._run
        return run.recipe.is_recovering and run.replicas.once(
            lambda: self._is_better(first, second)
        )

    def values_if_better(self, make: Callable[[Run], State], than: State) -> dict[str, Array]:
        """Return the values of what a function makes of the run, if that has the lower loss."""
        if self._run.recipe.is_recovering and self._is_better(made := make(self._run), than):
            return dict(made.values)
        return {}

    def agreement(self, result: State, outputs: Mapping[str, Output]) -> dict[str, Any]:
        """Return a report's fields, or raise ValueError if a constant does as well."""
        run, (predictor, answers) = self._run, self._answers(result)
        # Few are held out, and a model that fails even on what it has trained on has failed.
        n_more = max(_LEAST_TO_FAIL - len(self._held), 1)
        seen = self._teaching.exam(run.recipe, run.examples.sample(n_more, 0))
        given, found = [*answers, *seen.answers(predictor)], []
        for name in (each for each in outputs if each not in self._teaching.residuals):
            output, ours = outputs[name], [each[name] for each in given]
            theirs = [with_role(x, "taught")[name] for x in (*self._exam.chunks, *seen.chunks)]
            whole = agreement_of(output, ours, theirs)
            if whole.is_lost and run.recipe.is_recovering:
                raise ValueError(
                    f"the shrunk model's {name!r} is no better than a constant guess (agreement "
                    f"with the original, {whole.kind}: {whole.value:.1%}); allow a larger budget, "
                    "`keep` its narrowest layers, or give more examples or epochs"
                )
            found.append(agreement_of(output, ours[: len(answers)], theirs[: len(answers)]))
        return least_agreement(found)
