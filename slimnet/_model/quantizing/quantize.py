"""A call of `quantize` from end to end."""

from __future__ import annotations

from typing import Any

import numpy as np

from slimnet._data.examples import Examples, with_role
from slimnet._model.fitting.default_optimizer import peak_rate
from slimnet._model.fitting.options import Options
from slimnet._model.fitting.training import Training
from slimnet._model.predictor import Predictor
from slimnet._model.quantizing.calibration import (
    calibrated,
    check_quantizable,
    in_floats,
    with_network_of,
)
from slimnet._model.quantizing.hook import Quantizing
from slimnet._model.quantizing.noise import figures_of
from slimnet._model.report import Report
from slimnet._model.shrinking.agreement import agreement_of, least_agreement
from slimnet._model.shrinking.comparing import MOST_COMPARED, compared, held_out, to_tell_failure
from slimnet._model.shrinking.judge import Judge
from slimnet._model.shrinking.lessons import Lessons
from slimnet._model.shrinking.presuming import as_judged, presume_losses, with_outputs_of
from slimnet._model.shrinking.rankings import with_choices_open
from slimnet._model.shrinking.recovery import appoint_teacher, measure_recovery
from slimnet._model.shrinking.teaching import Teaching
from slimnet._model.state import State
from slimnet._pruning.channels import Channels
from slimnet._pruning.costs import cost_of

_PEAK_RATE = 0.0005
# Rounding is meant to change little, so an output with more noise than signal is ruined.
_LEAST_EXPLAINED = 0.5


def _agreement(
    given: State, original: Predictor, result: Predictor, held: Examples, seen: Examples,
    ratios: dict[str, float],
) -> dict[str, Any]:  # fmt: skip
    """Return the report's fields, or raise ValueError if an output is ruined."""
    chunks, found = list(original.chunks(held)), []
    n_held = len(chunks)
    chunks += original.chunks(to_tell_failure(held, seen))
    answers = [list(map(each.scores, chunks)) for each in (result, original)]
    for name, output in as_judged(given, result.state).items():
        ours, theirs = ([x[name] for x in each] for each in answers)
        found.append(agreement_of(output, ours[:n_held], theirs[:n_held], _LEAST_EXPLAINED))
        whole = agreement_of(output, ours, theirs, _LEAST_EXPLAINED)
        if (whole.is_lost or found[-1].is_lost) and original.state.is_trained:
            noises = np.maximum.accumulate(10 ** (np.maximum([*ratios.values()], 0) / -10))
            rises = dict(zip(ratios, np.diff(noises, prepend=0), strict=True))
            raise ValueError(
                f"in int8, {name!r} has more noise than signal (agreement with the "
                f"original, {found[-1].kind}: {found[-1].value:.1%}); most of the signal is lost "
                f"at {max(rises, key=rises.__getitem__, default=name)!r}"
            )
    return least_agreement(found)


def quantized(state: State, x: Any, y: Any, options: Options, trains: bool) -> tuple[State, Report]:
    """Calibrate, perhaps train, and measure the result beside the original."""
    check_quantizable(state)
    training = Training(in_floats(state), x, y, options, "optional")
    if state.is_trained:
        training.leave_out_outliers()
    given, held = training.state, held_out(training)
    training.state = with_choices_open(given, with_role(training.examples.first, "target"))
    original = presume_losses(Predictor(training.state), training, quantize=True)
    sample = (held or training.examples).sample(MOST_COMPARED, 0)
    found: dict[str, Any] = {}
    if trains:
        hook, teaches = Quantizing(state), appoint_teacher(training, original)
        teaching = Teaching(original, training.examples, has_features=False) if teaches else None
        lessons = teaching and Lessons(teaching, training.examples, options.epochs, may_vary=False)
        rates = peak_rate(original.state.network), _PEAK_RATE
        result, run = training.run(
            lambda start, examples: measure_recovery(start, examples, options, teaching, *rates),
            [lessons, hook] if lessons else [hook],
            first=lessons and lessons.first,
        )
        result = hook.best(result, Judge(teaching, run, sample)) if teaching else result
        found["history"] = run.history
        exact, is_alike = hook.calibrated.exact, run.recipe.is_recovering
    else:
        (result, exact), is_alike = calibrated(training.state, training.examples, state), True
    before, shown = Predictor(with_network_of(state, given)), with_outputs_of(given, result)
    found |= figures_of(before.state, shown, with_outputs_of(given, exact), sample)
    after, has_added = Predictor(result), len(result.outputs) > len(shown.outputs)
    found |= compared(before, Predictor(shown) if has_added else after, training.validation or held)
    if is_alike:
        found |= _agreement(
            given, original, after, sample, training.examples, found["signal_to_noise"]
        )
    widths = Channels(result.network).widths
    kept = {name: list(range(width)) for name, width in widths.items()}
    costs = cost_of(original.state.network), cost_of(result.network)
    return shown, Report(widths, widths, *costs, kept, {}, **found)
