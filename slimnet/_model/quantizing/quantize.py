"""A call of `quantize` from end to end."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from slimnet._data.examples import Examples
from slimnet._model.fitting.default_optimizer import peak_rate
from slimnet._model.fitting.measuring import measured
from slimnet._model.fitting.options import Options
from slimnet._model.fitting.recipe import Recipe
from slimnet._model.fitting.training import Training
from slimnet._model.fitting.trials import with_best_rate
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
from slimnet._model.shrinking.agreement import agreement_of
from slimnet._model.shrinking.comparing import (
    LEAST_SKILL,
    MOST_COMPARED,
    compared,
    is_teacher,
    n_held_out,
)
from slimnet._model.shrinking.teaching import Teaching
from slimnet._model.state import State
from slimnet._pruning.channels import Channels
from slimnet._pruning.costs import cost_of

_PEAK_RATE = 0.0005
# Rounding is meant to change little, so an output with more noise than signal is ruined.
_LEAST_EXPLAINED = 0.5


def _measure(
    state: State, examples: Examples, options: Options, teaching: Teaching | None
) -> tuple[State, Recipe]:
    recipe = Recipe(examples.first, peak_rate(state.network))
    if teaching is None:
        return measured(state, examples, options, recipe)
    recipe = teaching.with_scales(recipe, examples)
    state, recipe = measured(state, examples, options, recipe, teaching.taught)
    if recipe.skill < LEAST_SKILL:
        return state, with_best_rate(state, examples, options, replace(recipe, teacher_weights={}))
    recipe = replace(recipe, peak_rate=_PEAK_RATE, is_recovering=True)
    return state, teaching.beside_labels(recipe, examples)


def _agreement(
    original: Predictor, result: Predictor, held: Examples, ratios: dict[str, float]
) -> dict[str, Any]:
    """Return the report's fields, or raise ValueError if an output is ruined."""
    chunks, found = list(original.chunks(held)), []
    answers = [list(map(each.scores, chunks)) for each in (result, original)]
    for name in result.scored:
        output = result.state.outputs[name]
        ours, theirs = ([x[name] for x in each] for each in answers)
        found.append(agreement_of(output, ours, theirs, _LEAST_EXPLAINED))
        if found[-1].is_lost and output.weight and original.state.is_trained:
            falls = dict(zip(ratios, np.diff([50, *ratios.values()]), strict=True))
            raise ValueError(
                f"in int8, {name!r} has more noise than signal (agreement with the "
                f"original, {found[-1].kind}: {found[-1].value:.1%}); most of the signal is lost "
                f"at {min(falls, key=falls.__getitem__, default=name)!r}"
            )
    return {"agreement": min(found).value, "agreement_kind": min(found).kind} if found else {}


def quantized(state: State, x: Any, y: Any, options: Options, trains: bool) -> tuple[State, Report]:
    """Calibrate, perhaps train, and measure the result beside the original."""
    check_quantizable(state)
    training = Training(in_floats(state), x, y, options, "optional")
    original, held, first = Predictor(training.state), training.validation, training.examples.first
    if held is None and (n_held := n_held_out(len(training.examples))):
        held = training.hold_out(n_held)
    sample = (held or training.examples).sample(MOST_COMPARED, 0)
    found: dict[str, Any] = {}
    if trains:
        hook, teaching = Quantizing(state), None
        if training.replicas.once(lambda: is_teacher(original, training.examples)):
            teaching, training.state = (
                Teaching(original, False),
                replace(training.state, is_trained=True),
            )
            first = teaching.taught(first)
        measure = partial(_measure, options=options, teaching=teaching)
        result, run = training.run(measure, [teaching, hook] if teaching else [hook], first=first)
        result, found["history"] = hook.best(run, result, teaching, sample), run.history
        exact, is_alike = hook.calibrated.exact, run.recipe.is_recovering
    else:
        (result, exact), is_alike = calibrated(training.state, training.examples, state), True
    before, after = Predictor(with_network_of(state, original.state)), Predictor(result)
    found |= figures_of(before.state, result, exact, sample) | compared(before, after, held)
    if is_alike:
        found |= _agreement(original, after, sample, found["signal_to_noise"])
    widths = Channels(result.network).widths
    kept = {name: list(range(width)) for name, width in widths.items()}
    costs = cost_of(original.state.network), cost_of(result.network)
    return result, Report(widths, widths, *costs, kept, {}, **found)
