"""Reads a data frame's columns by their names."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._data.arrays import as_numbers
from slimnet._data.labels import codes_of
from slimnet._data.schema import MISSING, Label, Schema


def check_columns(frame: Any, names: Sequence[str], argument: str) -> None:
    """Raise ValueError unless a frame has each of these columns once."""
    present = list(frame.columns)
    for name in names:
        if (count := present.count(name)) != 1:
            found = f"{count} columns" if count else "no column"
            raise ValueError(
                f"{argument} has {found} called {name!r}, and the model was fitted on "
                f"{names!s:.300}; an array is read by position instead"
            )


def _is_gap(cell: Any) -> bool:
    # NaN is unequal to itself, and pandas's NA is neither equal nor unequal.
    return cell is None or str(cell == cell) != "True" or cell == MISSING


def _one_hot(cells: list[Any], labels: list[Label], fill: Label | None, where: str) -> Array:
    filled = [(MISSING if fill is None else fill) if _is_gap(cell) else cell for cell in cells]
    # pandas reads the texts 1 and TRUE as 1.0 and True.
    distinct = list(dict.fromkeys(filled))
    known = dict(zip(distinct, codes_of(distinct, labels), strict=True))
    known |= {label: code for code, label in enumerate(labels)}
    codes = np.array([known[cell] for cell in filled], int)
    if (codes < 0).any():
        odd = cells[codes.argmin()]
        raise ValueError(f"{where} has {odd!r:.80}, which is none of {labels!s:.300}")
    one_hot: Array = codes[:, None] == np.arange(len(labels))
    return one_hot


def _parts(frame: Any, schema: Schema, argument: str) -> Iterator[Array]:
    for name, labels in schema.inputs.items():
        cells, fill, where = list(frame[name]), schema.fills.get(name), f"{argument}[{name!r}]"
        if labels is not None:
            yield _one_hot(cells, labels, fill, where)
            continue
        gaps = np.array([_is_gap(cell) for cell in cells], bool)
        if fill is None and gaps.any():
            raise ValueError(f"{where} has missing cells, and the model's own table had none")
        yield as_numbers([fill if gap else x for x, gap in zip(cells, gaps, strict=True)], where)
        if name in schema.flagged:
            yield gaps


def encoded(frame: Any, schema: Schema, argument: str) -> Array:
    """Return a table's rows as its model takes them: categories one-hot, and gaps filled in."""
    check_columns(frame, list(schema.inputs), argument)
    return np.column_stack(list(_parts(frame, schema, argument))).astype(float, copy=False)
