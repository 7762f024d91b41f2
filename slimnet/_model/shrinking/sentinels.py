"""Finds the few examples in which a code for a missing value, such as -9999, swamps the network.

Scores, regressions and the teacher's loss are all sums of squares, so they would fit little else.
A rare event may be as large and must be kept, but its numbers vary.
"""

from __future__ import annotations

import warnings
from collections import Counter

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._data.examples import Arrays, Column, Examples
from slimnet._data.moments import as_columns
from slimnet._model.predictor import Predictor
from slimnet._network.layers import layers_of

_N_ORDINARY, _USUAL = 128, 0.9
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
    usual = np.quantile(np.abs(_by_channel(sample) - centre).max(1), _USUAL, 0)
    # A flag that is seldom on has no usual size.
    usual[usual == 0] = np.inf
    low, high = (centre - _FAR * usual).max(), (centre + _FAR * usual).min()
    counts = Counter[float]()
    for x in (_by_channel(columns[key]) for columns in examples.chunks()):
        if not (x.min() < low or x.max() > high):
            continue
        ratios = np.abs(x - centre) / usual
        for at in np.flatnonzero((most := ratios.max((1, 2))) > _FAR):
            code, *others = np.unique(x[at][ratios[at] > most[at] / _FAR])
            counts[code] += 0 if others else 1 + int(most[at] > _FAR_IF_ALONE)
    return [code for code, count in counts.items() if count > 1]


def _sizes(teacher: Predictor, examples: Examples) -> Array:
    """Return the root mean square of each layer's sums, for each example."""
    sums = [layer.sums for layer in layers_of(teacher.network)]
    found = (teacher.session.run(sums, teacher.feeds(columns)) for columns in examples.chunks(1))
    return np.sqrt([[np.square(x, dtype=float).mean() for x in each] for each in found])


def swamped_rows(teacher: Predictor, examples: Examples) -> list[int]:
    """Return the rows of such examples, if they are in arrays."""
    amounts = {x for x, end in teacher.state.inputs.items() if end.dtype.kind == "f"}
    if not isinstance(examples, Arrays):
        return []
    has_code = np.zeros(len(examples), bool)
    for key in (Column("input", name) for name in amounts - teacher.state.index_inputs):
        if codes := _codes(examples, key):
            found = (np.isin(_by_channel(x[key]), codes).any((1, 2)) for x in examples.chunks())
            has_code |= np.concatenate(list(found))
    if not has_code.any():
        return []
    usual = np.quantile(_sizes(teacher, examples.sample(_N_ORDINARY, 0)), _USUAL, 0)
    rows, limits = np.asarray(examples.rows)[has_code], np.where(usual > 0, _FAR * usual, np.inf)
    return sorted(rows[(_sizes(teacher, examples.only(rows)) > limits).any(1)].tolist())


def without(examples: Examples, rows: list[int]) -> Examples:
    """Leave out what `swamped_rows` has found, with a warning."""
    if not isinstance(examples, Arrays) or not rows:
        return examples
    warnings.warn(
        f"{len(rows)} of the {len(examples)} examples, such as x[{rows[0]}], seem to hold a code "
        "for a missing value; they would outweigh all the others, and are left out",
        stacklevel=4,
    )
    return examples.only(np.setdiff1d(examples.rows, rows, assume_unique=True))
