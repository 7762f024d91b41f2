"""Chooses among the ends that a taught run could have, and measures the one that it has."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from slimnet._base.dtypes import Array
from slimnet._data.examples import Column, Columns, Examples, with_role
from slimnet._model.fitting.run import Run
from slimnet._model.fitting.skill import Exam, Scores
from slimnet._model.predictor import Predictor
from slimnet._model.shrinking.agreement import agreement_of, least_agreement
from slimnet._model.shrinking.comparing import MOST_COMPARED, to_tell_failure
from slimnet._model.shrinking.teaching import Teaching
from slimnet._model.signature import Output
from slimnet._model.state import State


class Judge:
    """Compares models on held-out examples. Only a run that recovers has a start worth keeping."""

    def __init__(self, teaching: Teaching, run: Run, held: Examples) -> None:
        self._teaching, self._run, self._held = teaching, run, held.sample(MOST_COMPARED, 0)
        self._answered: list[tuple[State, Predictor, list[Scores]]] = []

    @cached_property
    def _exam(self) -> Exam:
        # To leave a teacher that the labels have shown wrong is no fault.
        recipe, targeted = self._run.recipe, with_role(self._held.first, "target")
        weights = {
            name: weight * (recipe.trust_in_mistakes if name in targeted else 1)
            for name, weight in recipe.teacher_weights.items()
        }
        return self._teaching.exam(replace(recipe, teacher_weights=weights), self._held)

    def _answers(self, state: State) -> tuple[Predictor, list[Scores]]:
        for known, predictor, answers in self._answered:
            if known is state:
                return predictor, answers
        answers = self._exam.answers(predictor := Predictor(state))
        self._answered.append((state, predictor, answers))
        return predictor, answers

    def _loss(self, state: State) -> float:
        exam, answers = self._exam, self._answers(state)[1]
        if self._run.recipe.trust_in_mistakes:
            return float(exam.losses(answers).mean())
        return exam.fair_loss(answers)

    def _is_better(self, first: State, second: State) -> bool:
        return self._loss(first) < self._loss(second)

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

    def _passes(self, name: str, answers: list[Scores], chunks: list[Columns]) -> bool:
        """Tell whether an output suits its targets better than the teacher's does."""
        if Column("target", name) not in chunks[0]:
            return False
        objective = self._exam.objective
        alone = replace(objective, outputs={name: objective.outputs[name]}, teacher_weights={})
        exam = Exam(alone, [{k: x for k, x in each.items() if k.name == name} for each in chunks])
        ours, theirs = (
            exam.skill([{name: each[name]} for each in given])
            for given in (answers, [with_role(each, "taught") for each in chunks])
        )
        return ours > theirs

    def agreement(self, result: State, outputs: Mapping[str, Output]) -> dict[str, Any]:
        """Return a report's fields, or raise ValueError if a constant does as well."""
        run, (predictor, answers) = self._run, self._answers(result)
        seen = self._teaching.exam(run.recipe, to_tell_failure(self._held, run.examples))
        given, chunks = [*answers, *seen.answers(predictor)], [*self._exam.chunks, *seen.chunks]
        found = []
        for name in (each for each in outputs if each not in self._teaching.residuals):
            output, ours = outputs[name], [each[name] for each in given]
            theirs = [with_role(x, "taught")[name] for x in chunks]
            whole = agreement_of(output, ours, theirs)
            if whole.is_lost and run.recipe.is_recovering and not self._passes(name, given, chunks):
                raise ValueError(
                    f"the shrunk model's {name!r} is no better than a constant guess (agreement "
                    f"with the original, {whole.kind}: {whole.value:.1%}); allow a larger budget, "
                    "`keep` its narrowest layers, or give more examples or epochs"
                )
            found.append(agreement_of(output, ours[: len(answers)], theirs[: len(answers)]))
        return least_agreement(found)
