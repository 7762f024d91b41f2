"""What `shrink` and `quantize` share: a run that wins back what a change takes from a model."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from slimnet._data.examples import Examples, with_role
from slimnet._model.fitting.measuring import measured, units_for
from slimnet._model.fitting.options import Options
from slimnet._model.fitting.recipe import Recipe
from slimnet._model.fitting.run import Run
from slimnet._model.fitting.samples import exam_for, sample_of
from slimnet._model.fitting.stored_statistics import losses_by_statistics
from slimnet._model.fitting.training import Training
from slimnet._model.fitting.trials import with_best_rate
from slimnet._model.losses.objective import Objective
from slimnet._model.predictor import Predictor
from slimnet._model.shrinking.teaching import Teaching
from slimnet._model.state import State
from slimnet._network.inference import training_batch_norms
from slimnet._network.layers import layers_of

# A model knows the task if it saves this share of a constant guess's loss. One that was never
# trained must show more than luck could.
LEAST_SKILL, _LEAST_SKILL_BY_HAND = 0.1, 0.5
# All layers move at once. A run with fewer steps for each ends before they have settled.
_STEPS_PER_LAYER = 2.5


def is_teacher(original: Predictor, examples: Examples) -> bool:
    """Tell whether a model has something to keep, which the initializers' weights seldom have."""
    state = original.state
    if state.is_trained or not with_role(examples.first, "target"):
        return True
    exam = exam_for(state, examples, Objective(state.outputs))
    return len(examples) > 30 and exam.skill(exam.answers(original)) > _LEAST_SKILL_BY_HAND


def appoint_teacher(training: Training, original: Predictor) -> bool:
    """Tell whether the original can teach a run, whose state then counts as trained."""
    teaches = training.replicas.once(lambda: is_teacher(original, training.examples))
    if teaches:
        training.state = replace(training.state, is_trained=True)
    return teaches


def _may_be_noisy(teacher: Predictor, recipe: Recipe, examples: Examples) -> bool:
    """Tell whether a regressor beats a constant at all, or on most examples."""
    if any(x.classifies for x in teacher.state.outputs.values()):
        return False
    if recipe.skill > 0:
        return True
    exam = exam_for(teacher.state, examples, recipe.objective(teacher.state))
    return exam.share_ahead(exam.answers(teacher)) > 0.5


def measure_recovery(
    state: State, examples: Examples, options: Options, teaching: Teaching | None,
    from_scratch: float, rate: float, least_rate: float = 0.0,
) -> tuple[State, Recipe]:  # fmt: skip
    """Return a run's start and its recipe.

    The peak is `rate` for a model that knows the task and `from_scratch` for one that knows none.
    One that knows another task gets what trials choose, but no less than `least_rate`.
    """
    recipe = Recipe(examples.first, from_scratch)
    if teaching is None:
        return measured(state, examples, options, recipe)
    recipe, bounds = teaching.with_scales(recipe, examples)
    state, recipe = measured(state, examples, options, recipe, teaching.taught, bounds)
    if recipe.skill >= LEAST_SKILL or _may_be_noisy(teaching.teacher, recipe, examples):
        kept = teaching.beside_labels(replace(recipe, peak_rate=rate, is_recovering=True), examples)
        # Where nothing foretells its errors, it is the targets that know little.
        if recipe.skill >= LEAST_SKILL or kept.trust_in_mistakes == 1:
            return state, kept
    alone = replace(recipe, teacher_weights={}, hints={})
    tried = with_best_rate(state, examples, options, alone, least_rate)
    recipe = replace(recipe, peak_rate=tried.peak_rate, units=tried.units)
    return state, teaching.beside_labels(recipe, examples)


def share_lost(run: Run, teaching: Teaching, small: Predictor) -> float:
    """Return a cut model's loss, over that of a constant guess or else of errors of 1."""
    exam = teaching.exam(run.recipe, sample_of(run.examples, run.first.seed))
    answers = exam.answers(small)
    scales = {name: run.recipe.scales[f"taught/{name}"] for name in small.scored}
    whole = min(abs(exam.chance(answers)), abs(exam.missing_by(answers, scales)))
    return abs(float(exam.losses(answers).mean())) / max(whole, 1e-30)


def recipe_after_cuts(
    run: Run, teaching: Teaching, small: Predictor, lost: float
) -> dict[str, Any]:
    """Return the fields of a run's recipe that suit a model whose cuts take this share in all."""
    recipe, examples = run.recipe, run.examples
    # The outputs must move by the root of what they lose.
    rate = recipe.peak_rate * min(math.sqrt(lost), 1)
    n_to_settle = _STEPS_PER_LAYER * len({layer.weights for layer in layers_of(small.network)})
    changes: dict[str, Any] = {"peak_rate": rate * run.n_steps / max(n_to_settle, run.n_steps)}
    if not recipe.units:
        # A user's optimizer may count on batch norm to bear its rate.
        return changes
    trained = run.options.trained_in(small.state)
    changes["units"] = units_for(small, examples, (), trained, is_recovering=True)
    if training_batch_norms(small.state.network) and not recipe.keeps_statistics:
        # Each batch's statistics mend a deep cut. After a slight one, they only add noise.
        stored, own, _ = losses_by_statistics(
            small, examples, recipe.objective(small.state), teaching.answered, run.batch_size,
            run.options.freeze,
        )  # fmt: skip
        changes["keeps_statistics"] = stored < own
    return changes
