"""Finds the few examples in which a code for a missing value, such as -9999, swamps the network.

Units, scores, regressions and most losses are sums of squares, so they would fit little else.
A rare event may be as large and must be kept, but its numbers vary.
"""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Iterable

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._data.examples import Arrays, Column, Examples, Indexed, with_role
from slimnet._data.moments import as_columns
from slimnet._model.fitting.skill import Exam
from slimnet._model.fitting.spreads import spread_of
from slimnet._model.losses.objective import Objective
from slimnet._model.predictor import Predictor
from slimnet._model.standardize import moments_of
from slimnet._model.state import State
from slimnet._network.layers import layers_of

REASON = "seem to hold a code for a missing value"
_N_ORDINARY, USUAL = 128, 0.9
# A code is so many times as far out as is usual, and so are the sums of some layer that it reaches.
_FAR = 10
# One that occurs only once must be much farther.
_FAR_IF_ALONE = 100


def _by_channel(x: Array) -> Array:
    return x.reshape(len(x), -1, x.shape[-1] if x.ndim > 1 else 1)


def _codes(examples: Arrays, key: Column) -> list[float]:
    """Return the numbers that by themselves put examples far out."""
    sample = next(examples.sample(_N_ORDINARY, 0).chunks(_N_ORDINARY))[key]
    rows = as_columns(sample)
    centre = np.median(rows[:: max(len(rows) // 1024, 1)], 0).astype(float)
    usual = np.quantile(np.abs(_by_channel(sample) - centre).max(1), USUAL, 0)
    # A flag that is seldom on has no usual size.
    usual[usual == 0] = np.inf
    low, high = (centre - _FAR * usual).max(), (centre + _FAR * usual).min()
    counts, farthest = Counter[float](), dict[float, float]()
    for x in (_by_channel(columns[key]) for columns in examples.chunks()):
        if not (x.min() < low or x.max() > high):
            continue
        ratios = np.abs(x - centre) / usual
        for at in np.flatnonzero((most := ratios.max((1, 2))) > _FAR):
            code, *others = np.unique(x[at][ratios[at] > most[at] / _FAR])
            counts[code] += 0 if others else 1 + int(most[at] > _FAR_IF_ALONE)
            farthest[code] = max(farthest.get(code, 0), most[at])
    codes = [code for code, count in counts.items() if count > 1]
    if key.role == "input":
        return codes
    # No layer can show that a target is out of place, but a long tail has no such gap.
    *_, second, first = sorted([_FAR, _FAR, *farthest.values()])
    return [code for code in codes if farthest[code] == first > _FAR * second]


def _rows_with_codes(examples: Arrays, keys: Iterable[Column]) -> Array:
    has_code = np.zeros(len(examples), bool)
    for key in keys:
        if codes := _codes(examples, key):
            found = (np.isin(_by_channel(x[key]), codes).any((1, 2)) for x in examples.chunks())
            has_code |= np.concatenate(list(found))
    return np.asarray(examples.rows)[has_code] if has_code.any() else np.zeros(0, np.intp)


def _sizes(model: Predictor, examples: Examples) -> Array:
    """Return the root mean square of each layer's sums, for each example."""
    sums = [layer.sums for layer in layers_of(model.network)]
    found = (model.session.run(sums, model.feeds(columns)) for columns in examples.chunks(1))
    return np.sqrt([[np.square(x, dtype=float).mean() for x in each] for each in found])


def relative_sizes(model: Predictor, examples: Indexed, rows: Array) -> Array:
    """Return for some rows how many times the usual size each layer's sums are."""
    usual = np.quantile(_sizes(model, examples.sample(_N_ORDINARY, 0)), USUAL, 0)
    sizes: Array = _sizes(model, examples.only(rows)) / np.where(usual > 0, usual, np.inf)
    return sizes


def _amounts(state: State, examples: Examples) -> list[Column]:
    names = with_role(examples.first, "target")
    return [Column("target", x) for x in names if state.outputs[x].presumed_loss.is_regression]


def swamped_rows(state: State, examples: Examples) -> list[int]:
    """Return the rows of such examples, if they are in arrays."""
    if not isinstance(examples, Arrays):
        return []
    inputs = {x for x, end in state.inputs.items() if end.dtype.kind == "f"} - state.index_inputs
    rows = _rows_with_codes(examples, (Column("input", name) for name in inputs))
    if len(rows):
        rows = rows[(relative_sizes(Predictor(state), examples, rows) > _FAR).any(1)]
    coded_targets = _rows_with_codes(examples, _amounts(state, examples))
    found: list[int] = np.union1d(rows, coded_targets).tolist()
    return found


def _others(examples: Indexed, rows: list[int]) -> Indexed:
    return examples.only(np.setdiff1d(examples.rows, rows, assume_unique=True))


def unlearned_rows(state: State, examples: Examples) -> list[int]:
    """Return those rows, unless the model has learned the code and beats a constant on them."""
    if not isinstance(examples, Arrays) or not (rows := swamped_rows(state, examples)):
        return []
    model, coded = Predictor(state), examples.only(np.array(rows[:_N_ORDINARY]))
    ordinary = _others(examples, rows).sample(_N_ORDINARY, 0)
    scales = {
        end.name: state.outputs[end.name].along_channels(spread_of(found))
        for end, found in moments_of(ordinary, _amounts(state, examples)).items()
    }
    exam = Exam(Objective(state.outputs, scales), [*model.chunks(coded), *model.chunks(ordinary)])
    answers = exam.answers(model)
    return [] if exam.losses(answers)[: len(coded)].mean() < exam.chance(answers) else rows


def without(examples: Examples, rows: list[int], reason: str) -> Examples:
    """Leave out some rows, with a warning that says what they do."""
    if not isinstance(examples, Indexed) or not rows:
        return examples
    warnings.warn(
        f"{len(rows)} of the {len(examples)} examples, such as row {rows[0]}, {reason}; "
        "they would outweigh all the others, and are left out",
        stacklevel=5,
    )
    return _others(examples, rows)
