"""A run of `shrink` from end to end: its teacher, its training, its result and its report."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from slimnet._data.examples import Examples, with_role
from slimnet._data.stream import Stream
from slimnet._model.arguments import as_scopes, positive_integer
from slimnet._model.budget import Budget, limits_of
from slimnet._model.evaluation import evaluate
from slimnet._model.fitting.default_optimizer import peak_rate
from slimnet._model.fitting.measuring import exam_for, measured
from slimnet._model.fitting.options import Options
from slimnet._model.fitting.recipe import Recipe
from slimnet._model.fitting.run import Run
from slimnet._model.fitting.training import Training
from slimnet._model.fitting.trials import with_best_rate
from slimnet._model.losses.objective import Objective
from slimnet._model.predictor import Predictor
from slimnet._model.report import Report, report_of
from slimnet._model.shrinking.agreement import agreement_of
from slimnet._model.shrinking.cutting import Cutting
from slimnet._model.shrinking.morphnet import MorphNetSchedule
from slimnet._model.shrinking.schedule import Schedule
from slimnet._model.shrinking.teaching import Teaching
from slimnet._model.shrinking.timing import latencies
from slimnet._model.state import State

_SCHEDULES = {kind.method: kind for kind in (Schedule, MorphNetSchedule)}
# A model knows the task if it saves this share of a constant guess's loss. One that was never
# trained must show more than luck could.
_LEAST_SKILL, _LEAST_SKILL_BY_HAND = 0.1, 0.5
# The peak rate after a cut that has left nothing of what the model knew.
_RECOVERY_RATE = 0.008
# A recovery of fewer steps than this is short of steps, and gets twice as many of half the size.
_SHORT_RUN = 1000
_MOST_HELD_OUT, _MOST_COMPARED = 512, 2048


def _n_held_out(n_examples: int) -> int:
    return min(max(n_examples // 16, min(n_examples // 8, 32), int(n_examples > 1)), _MOST_HELD_OUT)


def _is_teacher(original: Predictor, examples: Examples) -> bool:
    """Tell whether a model has something to keep, which the initializers' weights seldom have."""
    state = original.state
    if state.is_trained or not with_role(examples.first, "target"):
        return True
    exam = exam_for(state, examples, Objective(state.outputs))
    return len(examples) > 30 and exam.skill(exam.answers(original)) > _LEAST_SKILL_BY_HAND


def _measure(
    state: State,
    examples: Examples,
    training: Training,
    schedule: Schedule,
    teaching: Teaching | None,
) -> tuple[State, Recipe]:
    options, depth = training.options, schedule.depth
    recipe = Recipe(examples.first, peak_rate(state.network, depth))
    if teaching is None:
        return measured(state, examples, options, recipe)
    recipe = teaching.with_scales(recipe, examples)
    state, recipe = measured(state, examples, options, recipe, teaching.taught)
    if recipe.skill < _LEAST_SKILL:
        alone = replace(recipe, teacher_weights={}, hints={})
        tried = with_best_rate(state, examples, options, alone, _RECOVERY_RATE * depth)
        recipe = replace(recipe, peak_rate=tried.peak_rate, units=tried.units)
    else:
        recipe = replace(recipe, peak_rate=_RECOVERY_RATE, is_recovering=True)
        batch_size = options.batch_size_for(examples)
        is_free = not (options.batch_size or options.is_lbfgs or isinstance(examples, Stream))
        is_short = options.epochs * len(examples) < _SHORT_RUN * batch_size
        if is_free and is_short and training.replicas.is_alone and options.optimizer is None:
            recipe = replace(recipe, batch_size=min(batch_size, 32))
    # Features that are held as they were cannot be emptied by a regularizer. They would also keep
    # L-BFGS from the last digits, which it is chosen for.
    if isinstance(schedule, MorphNetSchedule) or options.is_lbfgs:
        recipe = replace(recipe, hints={})
    return state, teaching.beside_labels(recipe, examples)


def _judged(
    run: Run, trained: State, cutting: Cutting, teaching: Teaching, held: Examples
) -> tuple[dict[str, Any] | None, dict[str, Any]]:
    """Return the values of the cuts alone if training has made them worse, and the agreement.

    Raise ValueError if neither is better than a constant.
    """
    recipe, best, values = run.recipe, Predictor(trained), None
    exam = teaching.exam(recipe, held)
    answers = exam.answers(best)
    if recipe.is_recovering:
        untrained = Predictor(cutting.untrained(run))
        its_answers = exam.answers(untrained)
        if exam.losses(its_answers).mean() < exam.losses(answers).mean():
            best, answers, values = untrained, its_answers, dict(untrained.state.values)
    # Few are held out, and a model that fails even on those it has trained on has surely failed.
    seen = teaching.exam(recipe, run.examples.sample(max(128 - len(held), 1), 0))
    found, residuals = [], teaching.residuals(run.examples)
    for name in (each for each in best.scored if each not in residuals):
        output = trained.outputs[name]
        ours = [each[name] for each in (*answers, *seen.answers(best))]
        theirs = [with_role(each, "taught")[name] for each in (*exam.chunks, *seen.chunks)]
        whole = agreement_of(output, ours, theirs)
        if whole.is_lost and recipe.is_recovering and output.weight:
            raise ValueError(
                f"the shrunk model's {name!r} is no better than a constant guess (agreement with "
                f"the original, {whole.kind}: {whole.value:.1%}); allow a larger budget, `keep` "
                "its narrowest layers, or give more examples or epochs"
            )
        found.append(agreement_of(output, ours[: len(answers)], theirs[: len(answers)]))
    least = min(found, default=None)
    return values, {"agreement": least.value, "agreement_kind": least.kind} if least else {}


def shrunk(
    state: State, x: Any, y: Any, options: Options, budget: Any, keep: Any, round_to: Any,
    method: Any,
) -> tuple[State, Report]:  # fmt: skip
    """Train and cut, then measure the result beside the original."""
    if not isinstance(budget, Budget):
        raise TypeError(f"`budget` is a Budget, such as Budget(flops=0.25), not {budget!r:.80}")
    multiple = None if round_to is None else positive_integer(round_to, "round_to")
    if method not in _SCHEDULES:
        raise ValueError(f"`method` is 'taylor' or 'morphnet', not {method!r:.80}")
    if options.is_lbfgs and method != "taylor":
        raise ValueError(f"optimizer='lbfgs' needs a loss that stays, but {method!r} steers it")
    training = Training(state, x, y, options, "optional")
    original, once = Predictor(training.state), training.replicas.once
    schedule = _SCHEDULES[method](original.state, budget, as_scopes(keep, "keep"), multiple)
    if training.replicas.n_processes > 1:
        schedule.restore(once(schedule.arrays))
    teaching, held, first = None, training.validation, training.examples.first
    if once(lambda: _is_teacher(original, training.examples)):
        teaching, training.state = Teaching(original), replace(training.state, is_trained=True)
        first = teaching.taught(first)
        if held is None and (n_held := _n_held_out(len(training.examples))):
            held = training.hold_out(n_held)

    cutting = Cutting(schedule, teaching, options.epochs)
    result, run = training.run(
        lambda start, examples: _measure(start, examples, training, schedule, teaching),
        [teaching, cutting] if teaching else [cutting], schedule, first=first,
    )  # fmt: skip
    found: dict[str, Any] = {"history": run.history, "course": cutting.curve.series()}
    if teaching and held:
        compared = held.sample(_MOST_COMPARED, 0)
        values, figures = once(lambda: _judged(run, result, cutting, teaching, compared))
        result, found = result.with_values(values or {}), found | figures

    small, report = Predictor(result), report_of(schedule.surgery, result.network)
    if np.greater(report.cost_after, limits := limits_of(budget, report.cost_before)).any():
        raise RuntimeError(f"the cuts left {report.cost_after}, which is over {limits}")
    found["latency_before"], found["latency_after"] = latencies(original, small)
    if training.validation and with_role(training.validation.first, "target"):
        for when, predictor in (("before", original), ("after", small)):
            figures = evaluate(predictor, predictor.state, training.validation)
            found |= {f"{name}_{when}": figures.get(name) for name in ("loss", "accuracy")}
    return result, replace(report, **found)
