"""Measures a model on the examples that it is to be trained on, and makes a recipe of that."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._data.examples import Column, Columns, Examples, as_arrays, with_role
from slimnet._data.moments import Moments, MomentSums
from slimnet._model import standardize
from slimnet._model.fitting import raw_units
from slimnet._model.fitting.batch_statistics import is_frozen, scores_in_training
from slimnet._model.fitting.depth import with_signal_kept
from slimnet._model.fitting.logit_scales import logit_scales
from slimnet._model.fitting.options import Options
from slimnet._model.fitting.recipe import Recipe
from slimnet._model.fitting.skill import Exam, class_counts
from slimnet._model.fitting.units import Unit, measure_units
from slimnet._model.losses.objective import Objective, class_weights_for
from slimnet._model.predictor import Predictor
from slimnet._model.state import State
from slimnet._network.inference import statistics_of, training_batch_norms
from slimnet._network.naming import is_within

_SAMPLE, _SAMPLED_ELEMENTS = 256, 1 << 23
# The statistics of fewer examples, or of smaller batches, are too rough to replace stored ones.
_LEAST_EXAMPLES, _LEAST_BATCH = 256, 16
# They may cost this share of a constant guess's loss, and this of the model's own: a precise model
# would learn nothing through their noise.
_TOLERANCE, _TOLERANCE_OF_LOSS = 0.05, 0.5
# A classifier with so many times the loss of even odds is sure and wrong.
_SURE = 1.5
# Adam's epsilon and its squares allow losses within this factor of 1.
_LOSS_RANGE = 1e3


def sample_of(examples: Examples, seed: int) -> Examples:
    """Return the few examples on which a model is measured."""
    n_elements = sum(int(array[0].size) for array in examples.first.values())
    return examples.sample(min(max(_SAMPLED_ELEMENTS // n_elements, 16), _SAMPLE), seed)


def exam_for(state: State, examples: Examples, objective: Objective) -> Exam:
    """Return an exam on a handful of examples, which show the loss's order of magnitude."""
    return Exam(objective, examples.sample(32, state.seed).chunks(32))


def _moments_by_output(state: State, answers: list[Any]) -> dict[str, Moments]:
    """Return the moments of what an exam's answers have for each output."""
    sums = {name: MomentSums() for name in answers[0]}
    for each in answers:
        for name, array in each.items():
            sums[name].add(state.outputs[name].rows([array]))
    return {name: each.moments() for name, each in sums.items()}


def _class_weights(state: State, examples: Examples, given: Any) -> dict[str, Array]:
    names = [x for x in with_role(examples.first, "target") if state.outputs[x].classifies]
    if given is None:
        return {}
    is_by_output = isinstance(given, Mapping) and all(key in state.outputs for key in given)
    chosen = dict(given) if is_by_output and given else dict.fromkeys(names, given)
    if not names or not chosen.keys() <= set(names):
        raise ValueError("`class_weight` is for outputs whose targets are classes")
    counts: dict[str, Any] = dict.fromkeys(chosen, 0)
    for columns in examples.chunks() if "balanced" in chosen.values() else [examples.first]:
        for name in chosen:
            counts[name] += class_counts(state.outputs[name], columns[Column("target", name)])
    return {x: class_weights_for(state.outputs[x], chosen[x], counts[x]) for x in chosen}


def _scales(
    state: State, ends: Mapping[Column, Moments], is_default: bool
) -> tuple[dict[str, Array], float]:
    """Return what an error of 1 is for each regression, and the factor of the penalties."""
    scales, penalty_scale = {}, 1.0
    for name, output in state.outputs.items():
        end, loss = Column("target", name), output.loss
        if (stored := standardize.name_in(state, end, "scale")) in state.values:
            scales[name] = state.values[stored]
        elif is_default and end in ends and loss and loss.is_regression:
            is_off = (
                raw_units.is_off(ends[end]._replace(mean=0 * ends[end].mean)) | state.is_trained
            )
            scale = output.along_channels(np.where(is_off, raw_units.spread_of(ends[end]), 1))
            if state.network.penalties:
                # The user has struck a balance between these and the loss, in the user's units.
                if len(state.outputs) > 1 or loss.name == "huber":
                    continue
                scale = np.sqrt(np.mean(np.square(scale)))
                penalty_scale = float(scale) ** (-2 if loss.name == "mse" else -1)
            scales |= {name: scale} if np.any(scale != 1) else {}
    return scales, penalty_scale


def _product(
    first: Mapping[str, Unit], second: Mapping[str, Unit], state: State
) -> dict[str, Unit]:
    units = {**second, **first}
    units |= {
        x: first[x]._replace(size=first[x].size * second[x].size) for x in first.keys() & second
    }
    return {name: unit.cast(state.values[name].dtype) for name, unit in units.items()}


def _suited(
    state: State,
    examples: Examples,
    ends: Mapping[Column, Moments],
    recipe: Recipe,
    trained: set[str],
) -> tuple[State, Recipe]:
    """Suit the first and last layers of an untrained network to the units of the data."""
    state, units = raw_units.with_first_layers_suited(state, examples, ends, trained)
    state = with_signal_kept(state, examples.sample(64, 0), trained)
    for end, targets in ends.items():
        if end.role != "target" or not raw_units.is_off(targets).any():
            continue
        suited, more = raw_units.with_last_layer_suited(state, end.name, targets, None, trained)
        if more and not state.outputs[end.name].presumed_loss.is_regression:
            # The outputs that a loss function reads may be anything, such as logarithms of rates.
            exam = exam_for(state, examples, recipe.objective(state))
            old, new = (exam.losses(exam.answers(Predictor(x))).mean() for x in (state, suited))
            suited, more = (suited, more) if new < old else (state, {})
        state, units = suited, _product(units, more, state)
    state, more = raw_units.with_potential_suited(state, examples, ends, trained)
    return state, replace(recipe, units=_product(units, more, state))


def _with_custom_losses_scaled(state: State, examples: Examples, recipe: Recipe) -> Recipe:
    """Scale a lone loss function of the user's to about 1, and the penalties with it."""
    (name, output), *others = state.outputs.items()
    if (
        others
        or not output.loss
        or output.loss.name != "custom"
        or Column("target", name) not in examples.first
    ):
        return recipe
    exam = exam_for(state, examples, recipe.objective(state))
    size = abs(exam.chance(exam.answers(Predictor(state))))
    if not 0 < size < np.inf or (1 / _LOSS_RANGE < size < _LOSS_RANGE and not state.is_trained):
        return recipe
    return replace(recipe, scales={name: np.asarray(size)}, penalty_scale=1 / size)


def losses_by_statistics(
    predictor: Predictor, examples: Examples, objective: Objective, teach: Callable[..., Columns],
    batch_size: int, freeze: Sequence[str],
) -> tuple[float, float, float]:  # fmt: skip
    """Return the mean loss with the stored statistics, with each batch's own, and of a guess."""
    state, batch_size = predictor.state, min(batch_size, _SAMPLE)
    sample = examples.sample(max(len(sample_of(examples, state.seed)), batch_size), state.seed)
    sizes, rng = sample.batch_sizes(batch_size, is_even=True), np.random.default_rng(state.seed)
    batches = (as_arrays(batch.parts[0].columns) for batch in sample.batches(sizes, rng))
    exam = Exam(objective, map(teach, batches))
    stored, own = exam.answers(predictor), scores_in_training(state, exam.chunks, freeze)
    return float(exam.losses(stored).mean()), float(exam.losses(own).mean()), exam.chance(stored)


def _keeps_statistics(
    predictor: Predictor, examples: Examples, objective: Objective, teach: Callable[..., Columns],
    options: Options,
) -> bool:  # fmt: skip
    """Tell whether the stored statistics serve clearly better than those of each batch would."""
    state, batch_size = predictor.state, options.batch_size_for(examples)
    norms = [op for op in training_batch_norms(state.network) if not is_frozen(op, options.freeze)]
    values = [state.values[name] for op in norms for name in statistics_of(op)]
    is_unmeasured = all(np.all(value == index % 2) for index, value in enumerate(values))
    if not norms or (is_unmeasured and with_role(examples.first, "target")):
        return False
    if len(examples) < _LEAST_EXAMPLES or batch_size < _LEAST_BATCH:
        return True
    stored, own, chance = losses_by_statistics(
        predictor, examples, objective, teach, batch_size, options.freeze
    )
    return min(own, chance) > stored + min(_TOLERANCE * chance, _TOLERANCE_OF_LOSS * abs(stored))


def warranted_statistics(
    first: State, last: State, examples: Examples, recipe: Recipe
) -> dict[str, Array]:
    """Return the statistics that a run began with, if those that it measured are no better."""
    names = [name for op in training_batch_norms(last.network) for name in statistics_of(op)]
    old = {name: first.values[name] for name in names}
    if not old:
        return {}
    exam = Exam(recipe.objective(last), sample_of(examples, last.seed).chunks(_SAMPLE))
    new, stored = (exam.losses(exam.answers(Predictor(x))) for x in (last, last.with_values(old)))
    return {} if new.mean() < (1 - _TOLERANCE) * stored.mean() else old


def units_for(
    predictor: Predictor, examples: Examples, ends: Mapping[Column, Moments], trained: set[str],
    is_recovering: bool = False,
) -> dict[str, Unit]:  # fmt: skip
    """Measure the units of a trained model, whose outputs are to spread as the targets do."""
    outputs = predictor.state.outputs
    # Logits must be able to grow, unless the model is only to get back what it had.
    least = {x: np.ones(()) for x, y in outputs.items() if y.classifies and not is_recovering}
    for name, found in with_role(ends, "target").items():
        least |= {name: found.std} if outputs[name].presumed_loss.is_regression else {}
    return measure_units(
        predictor, sample_of(examples, predictor.state.seed), least, trained, is_recovering
    )


def _for_trained(
    state: State, examples: Examples, ends: Mapping[Column, Moments], options: Options,
    recipe: Recipe, trained: set[str], teach: Any,
) -> tuple[State, Recipe]:  # fmt: skip
    predictor, objective, is_student = Predictor(state), recipe.objective(state), bool(teach)
    has_targets = bool(with_role(examples.first, "target"))
    teach = dict if has_targets else teach
    exam = Exam(objective, map(teach, sample_of(examples, state.seed).chunks(_SAMPLE)))
    answers = exam.answers(predictor)
    divisors = logit_scales(exam, answers)
    if divisors and is_student:
        # Its logits stay on the teacher's scale, unless the labels are another task's.
        tempered = replace(recipe, scales={**recipe.scales, **divisors})
        other = Exam(tempered.objective(state), exam.chunks)
        if not has_targets or other.skill(answers):
            recipe, objective, exam = tempered, other.objective, other
    elif options.optimizer is None and options.learning_rate is None:
        for name in (each for each in divisors if divisors[each] < 1):
            state, _ = raw_units.with_head_scaled(state, name, trained, 1 / float(divisors[name]))
            answers = exam.answers(predictor := Predictor(state))
    skill = exam.skill(answers) if has_targets else 1.0
    recipe = replace(
        recipe, skill=skill,
        keeps_statistics=_keeps_statistics(predictor, examples, objective, teach, options),
    )  # fmt: skip
    if options.optimizer is not None:
        return state, recipe
    units = units_for(predictor, examples, ends, trained)
    if skill or options.learning_rate is not None:
        return state, replace(recipe, units=units)
    # The targets are another task's, for which the last layers start anew.
    is_sure = exam.losses(answers).mean() > _SURE * exam.chance(answers)
    for name, present in _moments_by_output(state, answers).items():
        output, end = state.outputs[name], Column("target", name)
        if end in ends and output.presumed_loss.is_regression:
            state, more = raw_units.with_last_layer_suited(state, name, ends[end], present, trained)
            units = units_for(Predictor(state), examples, ends, trained) if more else units
        elif end in examples.first and output.classifies and is_sure:
            state, quieted = raw_units.with_head_scaled(state, name, trained, 1 / 16)
            units |= {x: units[x]._replace(size=units[x].size * 2) for x in quieted}
    return state, replace(recipe, units=units)


def measured(
    state: State, examples: Examples, options: Options, recipe: Recipe, teach: Any = None,
    bounds: Mapping[str, tuple[Array, Array]] | None = None,
) -> tuple[State, Recipe]:  # fmt: skip
    """Return the state that a run starts from, and all of its recipe but for the rate.

    `bounds` has, by output, the least and the most that an error of 1 may be in each channel.
    """
    is_default = options.optimizer is None
    trained = {x for x in state.network.trainable if not is_within(x, options.freeze)}
    ends = raw_units.measure_ends(state, examples) if is_default or not state.is_trained else {}
    # Without targets, the function to keep is the one that the model has now.
    unset = standardize.unset_ends(state, examples) if with_role(examples.first, "target") else []
    whole = standardize.moments_of(examples, unset)
    if not state.is_trained:
        needing = {**ends, **whole} if is_default else whole
        for end, origin in raw_units.origins_for(state, examples, needing).items():
            state = standardize.with_origin(state, end, origin)
    state = state.with_values(standardize.learned(state, whole))
    scales, penalty_scale = _scales(state, ends, is_default)
    scales |= {x: np.clip(scales[x], *pair) for x, pair in (bounds or {}).items() if x in scales}
    recipe = replace(
        recipe, scales={**recipe.scales, **scales}, penalty_scale=penalty_scale,
        class_weights=_class_weights(state, examples, options.class_weight),
    )  # fmt: skip
    if is_default and not state.is_trained:
        state, recipe = _suited(state, examples, ends, recipe, trained)
    elif is_default and state.fresh:
        state = _suited(state, examples, ends, recipe, trained & state.fresh)[0]
    if is_default:
        scaled = _with_custom_losses_scaled(state, examples, recipe)
        recipe = replace(scaled, scales={**recipe.scales, **scaled.scales})
    if state.is_trained:
        return _for_trained(state, examples, ends, options, recipe, trained, teach)
    return state, recipe
