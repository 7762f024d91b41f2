"""Decides whether a trained model's batch norms keep their statistics, or take the examples'."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._data.examples import Columns, Examples, as_arrays, with_role
from slimnet._model.fitting.batch_statistics import is_frozen, scores_in_training
from slimnet._model.fitting.options import Options
from slimnet._model.fitting.recipe import Recipe
from slimnet._model.fitting.samples import SAMPLE, sample_of
from slimnet._model.fitting.skill import Exam
from slimnet._model.losses.objective import Objective
from slimnet._model.predictor import Predictor
from slimnet._model.state import State
from slimnet._network.inference import statistics_of, training_batch_norms

# The statistics of fewer examples, or of smaller batches, are too rough to replace stored ones.
_LEAST_EXAMPLES, _LEAST_BATCH = 256, 16
# They may cost this share of a constant guess's loss, and this of the model's own: a precise model
# would learn nothing through their noise.
_TOLERANCE, _TOLERANCE_OF_LOSS = 0.05, 0.5
# On a narrow slice of its range, a good regressor may lose to a constant guess. The slice's own
# statistics spread it over the whole range, and so multiply the loss by this or more.
_NARROW = 4


def losses_by_statistics(
    predictor: Predictor, examples: Examples, objective: Objective, teach: Callable[..., Columns],
    batch_size: int, freeze: Sequence[str],
) -> tuple[float, float, float]:  # fmt: skip
    """Return the mean loss with the stored statistics, with each batch's own, and of a guess."""
    state, batch_size = predictor.state, min(batch_size, SAMPLE)
    sample = examples.sample(max(len(sample_of(examples, state.seed)), batch_size), state.seed)
    sizes, rng = sample.batch_sizes(batch_size, is_even=True), np.random.default_rng(state.seed)
    batches = (as_arrays(batch.parts[0].columns) for batch in sample.batches(sizes, rng))
    exam = Exam(objective, map(teach, batches))
    stored, own = exam.answers(predictor), scores_in_training(state, exam.chunks, freeze)
    return float(exam.losses(stored).mean()), float(exam.losses(own).mean()), exam.chance(stored)


def keeps_statistics(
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
    tolerance = min(_TOLERANCE * chance, _TOLERANCE_OF_LOSS * abs(stored))
    return min(own, chance) > stored + tolerance or own > _NARROW * abs(stored)


def warranted_statistics(
    first: State, last: State, examples: Examples, recipe: Recipe
) -> dict[str, Array]:
    """Return the statistics that a run began with, if those that it measured are no better."""
    names = [name for op in training_batch_norms(last.network) for name in statistics_of(op)]
    old = {name: first.values[name] for name in names}
    if not old:
        return {}
    exam = Exam(recipe.objective(last), sample_of(examples, last.seed).chunks(SAMPLE))
    new, stored = (exam.losses(exam.answers(Predictor(x))) for x in (last, last.with_values(old)))
    return {} if new.mean() < (1 - _TOLERANCE) * stored.mean() else old
