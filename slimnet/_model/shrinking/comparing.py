"""How a new model is set beside the one that it was made from."""

from __future__ import annotations

from typing import Any

from slimnet._data.examples import Examples, with_role
from slimnet._model.evaluation import evaluate
from slimnet._model.fitting.measuring import exam_for
from slimnet._model.losses.objective import Objective
from slimnet._model.predictor import Predictor
from slimnet._model.shrinking.timing import latencies

# A model knows the task if it saves this share of a constant guess's loss. One that was never
# trained must show more than luck could.
LEAST_SKILL, _LEAST_SKILL_BY_HAND = 0.1, 0.5
_MOST_HELD_OUT, MOST_COMPARED = 512, 2048


def n_held_out(n_examples: int) -> int:
    return min(max(n_examples // 16, min(n_examples // 8, 32), int(n_examples > 1)), _MOST_HELD_OUT)


def is_teacher(original: Predictor, examples: Examples) -> bool:
    """Tell whether a model has something to keep, which the initializers' weights seldom have."""
    state = original.state
    if state.is_trained or not with_role(examples.first, "target"):
        return True
    exam = exam_for(state, examples, Objective(state.outputs))
    return len(examples) > 30 and exam.skill(exam.answers(original)) > _LEAST_SKILL_BY_HAND


def compared(before: Predictor, after: Predictor, validation: Examples | None) -> dict[str, Any]:
    """Return a report's latencies, and its losses and accuracies if there are targets."""
    found: dict[str, Any] = {}
    found["latency_before"], found["latency_after"] = latencies(before, after)
    if validation and with_role(validation.first, "target"):
        for when, predictor in (("before", before), ("after", after)):
            figures = evaluate(predictor, predictor.state, validation)
            found |= {f"{name}_{when}": figures.get(name) for name in ("loss", "accuracy")}
    return found
