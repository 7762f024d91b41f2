"""Finds classifiers whose logits are on a scale at which a softmax learns badly.

Long training, or a temperature, can leave them so large that only the winner counts. Training by
another loss can leave them so small that cross-entropy would undo the network to enlarge them.
"""

from __future__ import annotations

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._data.examples import Column
from slimnet._model.fitting.skill import Exam, Scores
from slimnet._model.signature import Output

# Published classifiers' logits have a root mean square of 3 to 14. Small ones are enlarged no
# further than the usual, since labels that are the model's own answers would ask for any size.
_USUAL, _LARGEST = 5, 15
# Small logits may be right, as for a hard task. Only labels can tell, and they must tell clearly.
_FACTORS, _LEAST_EXAMPLES = [2 ** (power / 2) for power in range(2, 41)], 32
# Larger logits halve the loss on any examples that a model was trained on, but that loss is slight.
_OF_LOSS, _OF_CHANCE = 0.5, 0.1


def _size(output: Output, rows: Array) -> float:
    if output.presumed_loss.squashing == "Softmax" and not output.has_open_classes:
        rows = rows - rows.mean(1, keepdims=True)
    return float(np.sqrt(np.mean(np.square(rows - rows.mean(0), dtype=float))))


def logit_scales(exam: Exam, answers: list[Scores]) -> dict[str, Array]:
    """Return, for the outputs that need it, what to divide the logits by."""
    outputs, found = exam.objective.outputs, {}
    for name in (each for each in answers[0] if outputs[each].classifies):
        size = _size(outputs[name], outputs[name].rows(each[name] for each in answers))
        if _LARGEST < size < np.inf:
            found[name] = np.asarray(size / _LARGEST)
        elif Column("target", name) in exam.chunks[0] and 0 < _FACTORS[0] * size < _USUAL:
            factors = [each for each in _FACTORS if each * size < _USUAL]
            least, factor = exam.calibrated(answers, factors, name)
            losses = exam.losses(answers)
            needed = max(_OF_LOSS * losses.mean(), _OF_CHANCE * exam.chance(answers))
            if losses.mean() - least > needed and len(losses) >= _LEAST_EXAMPLES:
                found[name] = np.asarray(1 / factor)
    return found
