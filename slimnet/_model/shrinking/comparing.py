"""How a new model is set beside the one that it was made from."""

from __future__ import annotations

from typing import Any

from slimnet._data.examples import Examples, with_role
from slimnet._model.evaluation import evaluate
from slimnet._model.fitting.training import Training
from slimnet._model.predictor import Predictor
from slimnet._model.shrinking.timing import latencies

_MOST_HELD_OUT, MOST_COMPARED, _LEAST_TO_FAIL = 512, 2048, 128


def held_out(training: Training) -> Examples | None:
    """Return the validation data, or else take some examples out of the run."""
    n = len(training.examples)
    n_held = min(max(n // 16, min(n // 8, 32), int(n > 1)), _MOST_HELD_OUT)
    is_needed = training.validation is None and n_held
    return training.hold_out(n_held) if is_needed else training.held


def to_tell_failure(held: Examples, seen: Examples) -> Examples:
    """Return more examples, where few are held out. A model that fails on its own has failed."""
    return seen.sample(max(_LEAST_TO_FAIL - len(held), 1), 0)


def compared(before: Predictor, after: Predictor, validation: Examples | None) -> dict[str, Any]:
    """Return a report's latencies, and its losses and accuracies if there are targets."""
    found: dict[str, Any] = {}
    found["latency_before"], found["latency_after"] = latencies(before, after)
    if validation and with_role(validation.first, "target"):
        for when, predictor in (("before", before), ("after", after)):
            figures = evaluate(predictor, predictor.state, validation)
            found |= {f"{name}_{when}": figures.get(name) for name in ("loss", "accuracy")}
    return found
