"""Finds the few examples in which a code for a missing value, such as -9999, swamps the network.

Units, scores, regressions and most losses are sums of squares, so they would fit little else.
A rare event may be as large and must be kept, but its numbers vary.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._data.examples import Arrays, Column, Columns, Examples, Screen, count_of, with_role
from slimnet._data.moments import as_columns
from slimnet._data.stream import Stream
from slimnet._model.fitting.outliers import N_ORDINARY, USUAL, LayerSizes
from slimnet._model.fitting.skill import Exam
from slimnet._model.fitting.spreads import spread_of
from slimnet._model.losses.objective import Objective
from slimnet._model.predictor import Predictor
from slimnet._model.standardize import by_last_axis, moments_of
from slimnet._model.state import State

REASON = "seem to hold a code for a missing value, or a slip"
# Examples that must first be fetched are searched up to so many, or so many numbers.
_N_SEARCHED, _ELEMENTS_SEARCHED = 4096, 1 << 24
# A code is so many times as far out as is usual, and so are the sums of some layer that it reaches.
_FAR = 10
# One that occurs only once must be much farther.
_FAR_IF_ALONE = 100


def _lone(batches: Iterable[Array], centre: Array, usual: Array) -> list[float]:
    """Return the farthest number, if no other example comes near it: a slip of the pen or unit."""
    farthest = [(0.0, 0.0), (1.0, 0.0)]
    for x in batches:
        ratios = (np.abs(x - centre) / usual).reshape(len(x), -1)
        for at in np.argsort(ratios.max(1))[-2:]:
            farthest.append((ratios[at].max(), x[at].flat[ratios[at].argmax()]))
    *_, second, first = sorted(farthest)
    return [first[1]] if first[0] > _FAR * second[0] else []


def _codes(state: State, examples: Examples, key: Column) -> list[float]:
    """Return the numbers that by themselves put examples far out."""

    def by_channel(examples: Examples) -> Iterator[Array]:
        batches = (by_last_axis(state, key, columns[key]) for columns in examples.chunks())
        return (x.reshape(len(x), -1, as_columns(x[:1]).shape[1]) for x in batches)

    sample = list(by_channel(examples.sample(N_ORDINARY, 0)))
    rows = np.concatenate([*map(as_columns, sample)])
    centre = np.median(rows[:: max(len(rows) // 1024, 1)], 0).astype(float)
    usual = np.quantile(np.concatenate([np.abs(x - centre).max(1) for x in sample]), USUAL, 0)
    # A flag that is seldom on has no usual size.
    usual[usual == 0] = np.inf
    low, high = (centre - _FAR * usual).max(), (centre + _FAR * usual).min()
    counts, farthest = Counter[float](), dict[float, float]()
    for x in by_channel(examples):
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
    codes = [code for code in codes if farthest[code] == first > _FAR * second]
    if codes or not farthest or not (lone := _lone(by_channel(examples), centre, usual)):
        return codes
    # A pixel that is seldom lit may have a number which is ordinary in others.
    n_holding = sum(np.isin(x, lone).any((1, 2)).sum() for x in by_channel(examples))
    return lone if n_holding == 1 else []


def _amounts(state: State, examples: Examples) -> list[Column]:
    names = with_role(examples.first, "target")
    return [Column("target", x) for x in names if state.outputs[x].presumed_loss.is_regression]


def _searched(examples: Examples) -> Examples:
    if isinstance(examples, Arrays):
        return examples
    size = sum(x[0].size for x in examples.first.values())
    return examples.sample(min(max(_ELEMENTS_SEARCHED // size, N_ORDINARY), _N_SEARCHED), 0)


def swamped(state: State, examples: Examples) -> Screen | None:
    """Return a screen for such examples."""
    inputs = {x for x, end in state.inputs.items() if end.dtype.kind == "f"} - state.index_inputs
    keys = [*(Column("input", name) for name in inputs), *_amounts(state, examples)]
    searched = _searched(examples)
    if not (codes := {key: found for key in keys if (found := _codes(state, searched, key))}):
        return None
    layers = LayerSizes(Predictor(state), examples)

    def screen(columns: Columns) -> Array:
        count = count_of(columns)
        have = {role: np.zeros(count, bool) for role in ("input", "target")}
        for key, numbers in codes.items():
            have[key.role] |= np.isin(columns[key], numbers).reshape(count, -1).any(1)
        swamp = layers.confirmed(columns, have["input"], lambda sizes: (sizes > _FAR).any(1))
        return np.logical_or(swamp, have["target"])

    return screen


def _some(examples: Examples, are_wanted: Screen) -> list[Columns]:
    found: list[Columns] = []
    for columns in examples.chunks(N_ORDINARY):
        if (wanted := are_wanted(columns)).any():
            found.append({key: x[wanted] for key, x in columns.items()})
        if sum(map(count_of, found)) >= N_ORDINARY:
            break
    return found


def unlearned(state: State, examples: Examples) -> Screen | None:
    """Return that screen, unless the model has learned the code and beats a constant on them."""
    screen = swamped(state, examples)
    if screen is None or not (coded := _some(_searched(examples), screen)):
        return None
    ordinary = _some(examples.sample(N_ORDINARY, 0), lambda columns: ~screen(columns))
    amounts = moments_of(state, Stream(partial(iter, ordinary)), _amounts(state, examples))
    scales = {x.name: state.outputs[x.name].along_channels(spread_of(amounts[x])) for x in amounts}
    exam = Exam(Objective(state.outputs, scales), [*coded, *ordinary])
    answers = exam.answers(Predictor(state))
    loss = exam.losses(answers)[: sum(map(count_of, coded))].mean()
    return None if loss < exam.chance(answers) else screen
