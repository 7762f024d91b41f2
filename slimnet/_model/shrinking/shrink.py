"""A run of `shrink` from end to end: its schedule, its training, and its report."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from slimnet._model.budget import Budget
from slimnet._model.fitting.options import Options, as_scopes, positive_integer
from slimnet._model.fitting.replicas import new_run
from slimnet._model.predictor import Predictor
from slimnet._model.report import Report, report_of
from slimnet._model.shrinking.morphnet import MorphNetSchedule
from slimnet._model.shrinking.schedule import Schedule
from slimnet._model.shrinking.timing import latencies
from slimnet._model.state import State


def schedule_for(state: State, budget: Any, keep: Any, round_to: Any, method: Any) -> Schedule:
    """Check the arguments that `Model.shrink` has and `Model.fit` lacks."""
    if not isinstance(budget, Budget):
        raise TypeError(f"`budget` is a Budget, such as Budget(flops=0.25), not {budget!r:.80}")
    multiple = 1 if round_to is None else positive_integer(round_to, "round_to")
    schedules = {kind.method: kind for kind in (Schedule, MorphNetSchedule)}
    if method not in schedules:
        raise ValueError(f"`method` is 'taylor' or 'morphnet', not {method!r:.80}")
    return schedules[method](state, budget, as_scopes(keep, "keep"), multiple)


def shrunk(
    original: Predictor, x: Any, y: Any, options: Options, schedule: Schedule
) -> tuple[State, Report]:
    """Train and cut, then measure the result beside the original."""
    run = new_run(original.state, x, y, options, schedule)
    small = Predictor(run.complete())

    report = report_of(schedule.surgery, small.state.network)
    if any(np.greater(report.cost_after, schedule.limits)):
        raise RuntimeError(f"the cuts left {report.cost_after}, which is over {schedule.limits}")
    measured: dict[str, Any] = {"history": run.history, "course": run.course.series()}
    measured["latency_before"], measured["latency_after"] = latencies(original, small)
    for when, predictor in (("before", original), ("after", small)):
        figures = predictor.evaluate(*run.validation) if run.validation else {}
        measured |= {f"{name}_{when}": value for name, value in figures.items()}
    return small.state, replace(report, **measured)
