"""A run of `shrink` from end to end: its teacher, its training, its result and its report."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from slimnet._data.examples import Examples, with_role
from slimnet._data.stream import Stream
from slimnet._model.arguments import as_scopes, positive_integer
from slimnet._model.budget import Budget, limits_of
from slimnet._model.fitting.default_optimizer import peak_rate
from slimnet._model.fitting.options import Options
from slimnet._model.fitting.recipe import Recipe
from slimnet._model.fitting.run import Hook
from slimnet._model.fitting.training import Training
from slimnet._model.memory import memory_of
from slimnet._model.predictor import Predictor
from slimnet._model.quantizing.calibration import (
    calibrated,
    check_quantizable,
    in_floats,
    with_network_of,
)
from slimnet._model.quantizing.hook import Quantizing
from slimnet._model.quantizing.noise import figures_of
from slimnet._model.report import Report, report_of
from slimnet._model.shrinking.comparing import compared, held_out
from slimnet._model.shrinking.cutting import Cutting
from slimnet._model.shrinking.head_bases import best_bases
from slimnet._model.shrinking.judge import Judge
from slimnet._model.shrinking.lessons import Lessons
from slimnet._model.shrinking.memory import in_bytes
from slimnet._model.shrinking.morphnet import MorphNetSchedule
from slimnet._model.shrinking.presuming import as_judged, presume_losses, with_outputs_of
from slimnet._model.shrinking.projection import with_free_width
from slimnet._model.shrinking.rankings import with_choices_open
from slimnet._model.shrinking.recovery import appoint_teacher, measure_recovery
from slimnet._model.shrinking.schedule import Schedule
from slimnet._model.shrinking.teaching import Teaching
from slimnet._model.state import State
from slimnet._pruning.costs import cost_of

_SCHEDULES = {kind.method: kind for kind in (Schedule, MorphNetSchedule)}
# The peak rate after a cut that has left nothing of what the model knew.
_RECOVERY_RATE = 0.008
# A recovery of fewer steps than this is short of steps, and gets twice as many of half the size.
_SHORT_RUN = 500


def _measure(
    state: State,
    examples: Examples,
    training: Training,
    schedule: Schedule,
    teaching: Teaching | None,
) -> tuple[State, Recipe]:
    options, depth = training.options, schedule.depth
    state, recipe = measure_recovery(
        state, examples, options, teaching, peak_rate(state.network, depth), _RECOVERY_RATE,
        _RECOVERY_RATE * depth,
    )  # fmt: skip
    batch_size = options.batch_size_for(examples)
    is_given = options.batch_size or options.is_lbfgs or options.optimizer is not None
    is_free = not is_given and training.replicas.is_alone and not isinstance(examples, Stream)
    is_short = options.epochs * len(examples) < _SHORT_RUN * batch_size
    if recipe.is_recovering and is_free and is_short:
        recipe = replace(recipe, batch_size=min(batch_size, 32))
    # Features that are held as they were cannot be emptied by a regularizer. They would also keep
    # L-BFGS from the last digits, which it is chosen for.
    if isinstance(schedule, MorphNetSchedule) or options.is_lbfgs:
        recipe = replace(recipe, hints={})
    return state, recipe


def shrunk(
    state: State, x: Any, y: Any, options: Options, budget: Any, keep: Any, round_to: Any,
    method: Any, quantize: bool,
) -> tuple[State, Report]:  # fmt: skip
    """Train and cut, then measure the result beside the original."""
    if not isinstance(budget, Budget):
        raise TypeError(f"`budget` is a Budget, such as Budget(flops=0.25), not {budget!r:.80}")
    multiple = None if round_to is None else positive_integer(round_to, "round_to")
    if method not in _SCHEDULES:
        raise ValueError(f"`method` is 'taylor' or 'morphnet', not {method!r:.80}")
    if options.is_lbfgs and method != "taylor":
        raise ValueError(f"optimizer='lbfgs' needs a loss that stays, but {method!r} steers it")
    if quantize:
        check_quantizable(state)
    training = Training(in_floats(state), x, y, options, "optional")
    given, source = training.state, with_network_of(state, training.state)
    allowed, spared = in_bytes(budget, source), as_scopes(keep, "keep")
    if not _SCHEDULES[method].is_exact:
        training.state, allowed = with_free_width(given, allowed, spared, quantize)
    targeted = with_role(training.examples.first, "target")
    if given.is_trained or not targeted:
        training.state = with_choices_open(training.state, targeted)
    if not targeted and not any(x.is_float for x in training.state.outputs.values()):
        raise ValueError("no output holds floats to teach; end the model at its logits")
    original, once = Predictor(training.state), training.replicas.once
    schedule = _SCHEDULES[method](original.state, allowed, spared, multiple, quantize)
    if training.replicas.n_processes > 1:
        schedule.restore(once(schedule.arrays))
    teaches = appoint_teacher(training, original)
    if teaches:
        training.leave_out_outliers()
    held = held_out(training) if teaches else training.validation
    original = presume_losses(original, training, quantize) if teaches else original
    if teaches and (turned := once(partial(best_bases, original, schedule.channels, training))):
        # The teacher's layers must go on matching the student's.
        training.state = training.state.with_values(turned)
        original = Predictor(training.state)
    teaching = Teaching(original, training.examples, has_features=True) if teaches else None
    # L-BFGS needs a loss that stays.
    may_vary = not options.is_lbfgs
    lessons = teaching and Lessons(teaching, training.examples, options.epochs, may_vary)

    cutting = Cutting(schedule, teaching, options.epochs)
    quantizing = Quantizing(state, cutting.makes_room) if quantize else None
    hooks: list[Hook] = [hook for hook in (lessons, cutting, quantizing) if hook]
    result, run = training.run(
        lambda start, examples: _measure(start, examples, training, schedule, teaching),
        hooks, schedule, first=lessons and lessons.first,
    )  # fmt: skip
    found: dict[str, Any] = {"history": run.history, "course": cutting.curve.series()}
    exact = quantizing.calibrated.exact if quantizing else result
    if teaching and held:
        judge = Judge(teaching, run, held)
        result = quantizing.best(result, judge) if quantizing else result
        if values := once(partial(judge.values_if_better, cutting.untrained, result)):
            floats = original.state.after(schedule.surgery).with_values(values)
            if not quantizing:
                result = result.with_values(values)
            elif judge.prefers((alone := calibrated(floats, run.examples, state)).state, result):
                result, exact = alone
        found |= once(partial(judge.agreement, result, as_judged(given, result)))
    result, exact = (with_outputs_of(given, each) for each in (result, exact))

    report = replace(
        report_of(schedule.surgery, result.network), cost_before=cost_of(given.network)
    )
    if np.greater(report.cost_after, limits := limits_of(budget, report.cost_before)).any():
        raise RuntimeError(f"the cuts left {report.cost_after}, which is over {limits}")
    if not schedule.is_met_by(result):
        raise RuntimeError(f"the cuts left {memory_of(result)}, which is over {budget}")
    before = Predictor(source)
    if quantizing:
        found |= figures_of(before.state, result, exact, held or training.examples)
    found |= compared(before, Predictor(result), training.validation)
    return result, replace(report, **found)
