"""Draws the few examples on which a model is measured before a run."""

from __future__ import annotations

from slimnet._data.examples import Examples
from slimnet._model.fitting.skill import Exam
from slimnet._model.losses.objective import Objective
from slimnet._model.state import State

SAMPLE, _SAMPLED_ELEMENTS = 256, 1 << 23
_LEAST_FOR_SCALE, _ELEMENTS_FOR_SCALE = 64, 1 << 18


def sample_of(examples: Examples, seed: int) -> Examples:
    """Return the few examples on which a model is measured."""
    n_elements = sum(int(array[0].size) for array in examples.first.values())
    return examples.sample(min(max(_SAMPLED_ELEMENTS // n_elements, 16), SAMPLE), seed)


def sample_for_scale(examples: Examples) -> Examples:
    """Return enough examples to tell the scale of their numbers."""
    n_elements = max(int(array[0].size) for array in examples.first.values())
    return examples.sample(max(_ELEMENTS_FOR_SCALE // n_elements, _LEAST_FOR_SCALE), 0)


def exam_for(state: State, examples: Examples, objective: Objective) -> Exam:
    """Return an exam on a handful of examples, which show the loss's order of magnitude."""
    return Exam(objective, examples.sample(32, state.seed).chunks(32))
