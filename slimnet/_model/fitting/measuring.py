"""Measures a model on the examples that it is to be trained on, and makes a recipe of that."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._data.examples import Column, Examples, with_role
from slimnet._data.moments import Moments
from slimnet._model import standardize
from slimnet._model.fitting import last_layers, raw_units
from slimnet._model.fitting.activations import measure_moments
from slimnet._model.fitting.depth import with_signal_kept
from slimnet._model.fitting.heads import Head, heads_of
from slimnet._model.fitting.logit_scales import logit_scales
from slimnet._model.fitting.misfit import SLIGHT_SKILL, Misfit, misfit_of
from slimnet._model.fitting.options import Options
from slimnet._model.fitting.recipe import Recipe
from slimnet._model.fitting.samples import SAMPLE, exam_for, sample_of
from slimnet._model.fitting.skill import Exam, Scores, class_counts
from slimnet._model.fitting.spreads import spread_of
from slimnet._model.fitting.stored_statistics import keeps_statistics
from slimnet._model.fitting.units import Unit, measure_units
from slimnet._model.losses.objective import class_weights_for
from slimnet._model.predictor import Predictor
from slimnet._model.state import State
from slimnet._network.layers import moved_from

# A classifier with so many times the loss of even odds is sure and wrong.
_SURE = 1.5
# Adam's epsilon and its squares allow losses within this factor of 1.
_LOSS_RANGE = 1e3


def _class_weights(state: State, examples: Examples, given: Any) -> dict[str, Array]:
    names = [x for x in with_role(examples.first, "target") if state.outputs[x].classifies]
    if given is None:
        return {}
    is_by_output = isinstance(given, Mapping) and all(key in state.outputs for key in given)
    chosen = dict(given) if is_by_output and given else dict.fromkeys(names, given)
    if not names or not chosen.keys() <= set(names):
        raise ValueError("`class_weight` is for outputs whose targets are classes")
    if among_places := [name for name in chosen if state.outputs[name].has_open_classes]:
        raise ValueError(
            f"`class_weight` needs fixed classes, but those of {among_places[0]!r} are places"
        )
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
        if (stored := standardize.stored_scale(state, name)) is not None:
            scales[name] = stored
        elif is_default and end in ends and loss and loss.is_regression:
            is_off = (
                raw_units.is_off(ends[end]._replace(mean=0 * ends[end].mean)) | state.is_trained
            )
            scale = output.along_channels(np.where(is_off, spread_of(ends[end]), 1))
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


def _is_least_at_targets(
    state: State, name: str, targets: Moments, examples: Examples, recipe: Recipe
) -> bool:
    """Tell whether a loss function reads amounts, and not their logarithms or the like."""
    output, end = state.outputs[name], Column("target", name)
    exam = exam_for(state, examples, recipe.objective(state))
    step = output.along_channels(spread_of(targets))
    pairs = list(zip(exam.answers(Predictor(state)), exam.chunks, strict=True))
    below, at, above = (
        exam.losses(
            {**answers, name: (columns[end] + n * step).astype(output.dtype)}
            for answers, columns in pairs
        ).mean()
        for n in (-1, 0, 1)
    )
    return bool(at < min(below, above))


def _raw_amounts(
    state: State, examples: Examples, ends: Mapping[Column, Moments], recipe: Recipe
) -> dict[str, Moments]:
    """Return the moments of the targets that the last layers must make in the user's units."""
    return {
        name: found
        for name, found in with_role(ends, "target").items()
        if standardize.stored_scale(state, name) is None
        if state.outputs[name].presumed_loss.is_regression
        or _is_least_at_targets(state, name, found, examples, recipe)
    }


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
    amounts = _raw_amounts(state, examples, ends, recipe)
    state, more = last_layers.with_last_layers_suited(state, examples, amounts, trained)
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


def units_for(
    predictor: Predictor, examples: Examples, heads: Sequence[Head], trained: set[str],
    is_recovering: bool = False,
) -> dict[str, Unit]:  # fmt: skip
    """Measure the units of a trained model, whose last layers are to spread as `heads` say."""
    outputs, least = predictor.state.outputs, dict[str, Array]()
    for layer, wanted in heads:
        least[layer.sums.name] = np.nan_to_num(wanted.std)
    # Logits must be able to grow, unless the model is only to get back what it had.
    for name, y in predictor.scored.items():
        if outputs[name].classifies and not is_recovering:
            least[moved_from(y).name] = np.ones(())
    return measure_units(
        predictor, sample_of(examples, predictor.state.seed), least, trained, is_recovering
    )


def _with_logits_suited(
    predictor: Predictor, exam: Exam, recipe: Recipe, trained: set[str], is_student: bool
) -> tuple[Predictor, Recipe, Exam, list[Scores]]:
    """Temper a student's logits in its loss, or enlarge others' in their `trained` layers."""
    state, answers = predictor.state, exam.answers(predictor)
    divisors = logit_scales(exam, answers)
    if divisors and is_student:
        # Its logits stay on the teacher's scale, unless the labels are another task's.
        tempered = replace(recipe, scales={**recipe.scales, **divisors})
        other = Exam(tempered.objective(state), exam.chunks)
        if not with_role(exam.chunks[0], "target") or other.skill(answers):
            recipe, exam = tempered, other
    elif trained and (small := {name: float(x) for name, x in divisors.items() if x < 1}):
        for name, divisor in small.items():
            state, _ = last_layers.with_logits_scaled(state, name, trained, 1 / divisor)
        answers = exam.answers(predictor := Predictor(state))
    return predictor, recipe, exam, answers


def _least_scales(state: State, recipe: Recipe, misfit: Misfit) -> dict[str, Array]:
    """Keep a channel that is steady in the sample from drowning the others with its errors."""
    if misfit.is_another_task or state.network.penalties:
        return {}
    return {
        name: np.maximum(recipe.scales[name], errors)
        for name, errors in misfit.errors.items()
        if np.any(recipe.scales.get(name, np.inf) < errors)
    }


def _for_trained(
    state: State, examples: Examples, ends: Mapping[Column, Moments], options: Options,
    recipe: Recipe, trained: set[str], teach: Any,
) -> tuple[State, Recipe]:  # fmt: skip
    has_targets, is_student = bool(with_role(examples.first, "target")), bool(teach)
    teach = dict if has_targets else teach
    chunks = map(teach, (sample := sample_of(examples, state.seed)).chunks(SAMPLE))
    is_free = options.optimizer is None and options.learning_rate is None
    predictor, recipe, exam, answers = _with_logits_suited(
        Predictor(state), Exam(recipe.objective(state), chunks), recipe,
        trained if is_free else set(), is_student,
    )  # fmt: skip
    state, misfit = predictor.state, Misfit({})
    if options.optimizer is None:
        misfit = misfit_of(predictor, sample, exam, answers, with_role(ends, "target"))
    if floors := _least_scales(state, recipe, misfit):
        recipe = replace(recipe, scales={**recipe.scales, **floors})
        exam = Exam(recipe.objective(state), exam.chunks)
    skill = exam.skill(answers) if has_targets else 1.0
    keeps = keeps_statistics(predictor, examples, exam.objective, teach, options)
    recipe = replace(recipe, skill=skill, unseen=misfit.unseen, keeps_statistics=keeps)
    if options.optimizer is not None:
        return state, recipe
    heads = heads_of(predictor, examples, _raw_amounts(state, examples, ends, recipe), trained)
    units = units_for(predictor, examples, heads, trained)
    if skill > SLIGHT_SKILL * misfit.is_another_task or not is_free:
        return state, replace(recipe, units=units)
    # The targets are another task's, for which the last layers start anew.
    sums = [predictor.network.graph.get_tensor_by_name(head.layer.sums.name) for head in heads]
    found = measure_moments(predictor, sums, sample)
    present = {x.name: moments for x, moments in found.items()}
    state, moved = last_layers.with_heads_suited(state, misfit.goals_for(heads), present, trained)
    units = units_for(Predictor(state), examples, heads, trained) if moved else units
    is_sure = exam.losses(answers).mean() > _SURE * exam.chance(answers)
    for name in with_role(examples.first, "target") if is_sure and misfit.unseen <= 1 else ():
        if state.outputs[name].classifies:
            state, quieted = last_layers.with_logits_scaled(state, name, trained, 1 / 16)
            units |= {x: units[x]._replace(size=units[x].size * 2) for x in quieted}
    return state, replace(recipe, units=units)


def measured(
    state: State, examples: Examples, options: Options, recipe: Recipe, teach: Any = None,
    bounds: Mapping[str, tuple[Array, Array]] | None = None,
) -> tuple[State, Recipe]:  # fmt: skip
    """Return the state that a run starts from, and all of its recipe but for the rate.

    `bounds` has, by output, the least and the most that an error of 1 may be in each channel.
    """
    is_default, trained = options.optimizer is None, options.trained_in(state)
    ends = raw_units.measure_ends(state, examples) if is_default or not state.is_trained else {}
    # Without targets, the function to keep is the one that the model has now.
    unset = standardize.unset_ends(state, examples) if with_role(examples.first, "target") else []
    whole = standardize.moments_of(state, examples, unset, follows_channels=False)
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
