"""Finds the rate at which to go on training a model, by trying some."""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import chain, count, islice

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._data.examples import Column, Examples, with_role
from slimnet._model.fitting.default_optimizer import PEAK_RATE, share_of_peak
from slimnet._model.fitting.depth import share_of_rate
from slimnet._model.fitting.options import Options
from slimnet._model.fitting.recipe import Recipe
from slimnet._model.fitting.replicas import Replicas
from slimnet._model.fitting.run import Run
from slimnet._model.fitting.samples import SAMPLE, sample_of
from slimnet._model.fitting.skill import Exam, Scores, class_counts, log_priors
from slimnet._model.fitting.step import Probe, Step
from slimnet._model.predictor import Predictor
from slimnet._model.state import State
from slimnet._training.strategies import Strategy

_N_RATES, _RATIO = 5, 4
# A trial takes this share of the run's steps, but so many at least.
_SHARE_OF_STEPS, _LEAST_STEPS = 1 / 64, 12
_HELD_OUT = 192
# A short trial leaves logits too large or still growing, which says nothing about its rate.
_FACTORS = (0.5, 0.25, 0.125)
# With so many examples, caution is halved.
_EVIDENCE = 500
# Caution asks of each higher rate this share of what the model has over a constant guess. A precise
# regressor has all but no loss beside that, and need only gain this share of what it has left.
_TOLL, _TOLL_OF_ERROR = 0.05, 0.25
# A run on many examples gains from a higher rate than its trial does. Each may lose this share of
# the loss that is left, but only so many times what the trials gain: the rest may be noise.
_CREDIT, _CREDIT_OF_GAIN = 0.25, 8
# Where no example holds it, a model loses so many times a constant guess's loss at the peak rate,
# and a share of that to this power at a share of the rate.
_HARM, _HARM_POWER = 4, 1.5
# So many standard errors of a gain may be luck, at full caution.
_LUCK = 1.5
# On few examples a precise regressor may be the worse for even the lowest rate, and gets more.
_N_LOWER_RATES = 3
# Less skill than this may be luck. A ruined model has no more than the second share of it left.
_SURE_SKILL, _RUINED = 0.05, 0.2


def _at_rate(state: State, recipe: Recipe, rate: float) -> Recipe:
    """Return a recipe in which what has learned moves at this rate. New layers keep to theirs."""
    if not state.fresh:
        return replace(recipe, peak_rate=rate)
    peak = PEAK_RATE * share_of_rate(state.network, state.fresh)
    units = {
        name: unit if name in state.fresh else unit._replace(size=unit.size * (rate / peak))
        for name, unit in recipe.units.items()
    }
    return replace(recipe, peak_rate=peak, units=units)


def _caution(n_examples: int) -> float:
    return _EVIDENCE / (_EVIDENCE + n_examples)


def _lucky_gain(before: Array, after: Array, n_examples: int) -> float:
    """Return the mean fall of some examples' losses if that may be luck, and else 0."""
    with np.errstate(all="ignore"):
        gains = before - after
        luck = _LUCK * _caution(n_examples) * gains.std() / math.sqrt(max(len(gains) - 1, 1))
        return float(gains.mean()) if 0 < gains.mean() < luck else 0.0


def _best(
    losses: list[float], chance: float, n_examples: int, classifies: bool, unseen: float = 0.0
) -> int:
    """Return the index of one of some rising rates, given the loss that each has left."""
    caution, first, least = _caution(n_examples), losses[0], min(losses)
    toll = _TOLL * max(chance - first, 0)
    toll = caution * (toll if classifies else min(toll, _TOLL_OF_ERROR * abs(least)))
    credit = (1 - caution) ** 2 * min(_CREDIT * abs(least), _CREDIT_OF_GAIN * (first - least))
    # Where a model knows little, a ruined one is not much worse. No credit makes up for that.
    is_ruined = np.greater(losses, max(first, (first + chance) / 2))
    charged = np.add(losses, (toll - credit) * np.arange(len(losses)))
    shares = float(_RATIO) ** np.arange(1 - len(losses), 1)
    charged += caution**2 * _HARM * unseen * max(abs(chance), abs(first)) * shares**_HARM_POWER
    return int(np.argmin(np.where(is_ruined, np.inf, charged)))


def _is_tried(state: State, options: Options) -> bool:
    is_given = options.optimizer is not None or options.learning_rate is not None
    return state.is_trained and not is_given and not options.is_lbfgs


def check_not_ruined(run: Run, result: State) -> None:
    """Raise if a rate that did well in its short trial has wrecked the model in the long run."""
    recipe, options = run.recipe, run.options
    if not (_is_tried(run.first, options) and recipe.skill > _SURE_SKILL) or options.augment:
        return
    if len(sample := sample_of(run.examples, run.first.seed)) < SAMPLE // 4:
        return
    predictor = Predictor(result)
    exam = Exam(recipe.objective(result), predictor.chunks(sample))
    if exam.skill(exam.answers(predictor)) < _RUINED * recipe.skill:
        raise run.diverged("the model does little better than a constant guess on its examples")


def with_best_rate(
    state: State, examples: Examples, options: Options, recipe: Recipe, least: float = 0.0
) -> Recipe:
    """Lower a recipe's peak rate, as far as a model that has learned something needs.

    Each rate trains a copy for a few steps, and is scored on examples that those leave out. Few
    examples cannot show all that a rate disturbs, so with those a higher one must earn its place.
    """
    if not _is_tried(state, options):
        return recipe
    batch_size = options.batch_size_for(examples)
    n_steps = options.epochs * len(examples.batch_sizes(batch_size))
    length = min(max(round(n_steps * _SHARE_OF_STEPS), _LEAST_STEPS), n_steps)
    held, rest = examples.split(min(math.ceil(len(examples) / 3), _HELD_OUT), state.seed)
    rest = (rest if len(examples) > 1 else held).sample(length * batch_size, state.seed)
    sizes = rest.batch_sizes(batch_size, is_even=True)
    epochs = (rest.batches(sizes, np.random.default_rng([state.seed, epoch])) for epoch in count())
    batches = list(islice((batch for epoch in epochs for batch in epoch), length))

    exam = Exam(recipe.objective(state), held.chunks(max(sizes)))
    seen = [*exam.chunks, *rest.chunks()]
    priors = {
        name: log_priors(
            output, np.sum([class_counts(output, x[Column("target", name)]) for x in seen], 0)
        )
        for name in with_role(examples.first, "target")
        if (output := state.outputs[name]).classifies
    }
    alone = Replicas(Strategy(), state.device)
    steps: list[Step] = []

    def answers_after(rate: float) -> list[Scores]:
        tried = _at_rate(state, recipe, rate)
        if state.fresh or not steps:
            steps.append(Step(state, options, tried, max(sizes), Probe()))
            for old in steps[-2:-1]:
                old.close()
        step, rate = steps[-1], tried.peak_rate
        step.session._write_values({name: state.values[name] for name in step.network.variables})
        step.start(None, state.n_steps, alone)
        for index, batch in enumerate(batches):
            step.take(batch, rate * share_of_peak(index, length), index, False)
        return [
            step.session.run(
                step.scored, {step.fed[k]: x for k, x in each.items() if k.role == "input"}
            )
            for each in exam.chunks
        ]

    rates = [recipe.peak_rate / _RATIO**power for power in reversed(range(_N_RATES))]
    try:
        first = answers_after(rates[0])
        answers = chain([first], map(answers_after, rates[1:]))
        if priors:
            losses = [exam.fair_loss(each, _FACTORS, priors) for each in answers]
        else:
            # On noisy targets a rate gains by luck as often as it loses, so that counts against it.
            before, n = exam.losses(first), len(examples)
            losses = [
                exam.fair_loss(each, _FACTORS) + 2 * _lucky_gain(before, exam.losses(each), n)
                for each in answers
            ]
        rate = rates[_best(losses, exam.chance(first), len(examples), bool(priors), recipe.unseen)]
        if rate == rates[0] > least and not priors:
            n_lower = round(_N_LOWER_RATES * _caution(len(examples)) ** 3)
            lower = [rate / _RATIO**power for power in range(1 + n_lower)]
            left = [losses[0], *(exam.fair_loss(answers_after(x), _FACTORS) for x in lower[1:])]
            rate = lower[np.argmin(left)]
    finally:
        for step in steps[-1:]:
            step.close()
    return _at_rate(state, recipe, max(rate, least))
