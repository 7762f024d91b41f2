"""Computes with the sizes that a file leaves open.

A shape stays a `Constant`, of which only the open entries are tensors. So what is known of it, such
as the number of heads beside the length of a sequence, outlives the arithmetic.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._deploy.onnx.read.constants import ELEMENTWISE, FOLDS, KEEPING, MOVING, folded
from slimnet._deploy.onnx.read.translation import TRANSLATIONS, Translation
from slimnet._deploy.onnx.read.values import OPEN_BATCH, Constant, Operand
from slimnet._deploy.open_sizes import OpenSize, Size, factor_of, quotient
from slimnet._formats.onnx_messages import ELEMENT_NUMBERS
from slimnet._graph.operation import Tensor
from slimnet._ops import logic

# Beyond this many entries, it is data and no shape.
_MAX_ENTRIES = 64
_COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")


def from_sizes(sizes: Any, dtype: Any = np.int64, counted: Any = False) -> Constant:
    """Return the constant that holds a size, or an array of them."""
    given = np.array(sizes, object)
    numbers, tensors = np.empty(given.shape, dtype), np.full(given.shape, None)
    for at, size in np.ndenumerate(given):
        numbers[at] = factor_of(size)
        if isinstance(size, OpenSize):
            tensors[at] = logic.cast(size.tensor, dtype)
    return _with_open(Constant(numbers, counted=counted), tensors)


def _with_open(x: Constant, tensors: Any) -> Constant:
    tensors = np.asarray(tensors, object)
    return replace(x, open=tensors) if any(t is not None for t in tensors.flat) else x


def _tensors(x: Constant) -> Array:
    return np.broadcast_to(np.array(None) if x.open is None else x.open, x.shape)


def _needs_only_signs(t: Translation, sizes: list[Size]) -> bool:
    """Tell a test that every size passes alike, as whether it is -1, since none is below 1."""
    is_test = (
        t.node.type in _COMPARISONS or t.node.attrs.get("to") == ELEMENT_NUMBERS[np.dtype(bool)]
    )
    is_positive = [size.is_positive for size in sizes if isinstance(size, OpenSize)]
    return is_test and is_positive == [True] and all(x < 1 for x in sizes if isinstance(x, int))


def _entry(t: Translation, numbers: list[Array], tensors: list[Any]) -> Tensor | Size | None:
    """Return one entry of an elementwise result, or None if the stand-ins have got it right."""
    kind = t.node.type
    if kind == "Where" and tensors[0] is None:
        chosen: Tensor | None = tensors[1 if numbers[0] else 2]
        return chosen
    pairs = list(zip(numbers, tensors, strict=True))
    if all(number.dtype.kind == "i" for number in numbers):
        sizes = [int(number) if x is None else t.tracker.number(x) for number, x in pairs]
        if _needs_only_signs(t, sizes):
            return None
        if kind == "Div" and (exact := quotient(*sizes)) is not None:
            return exact
    operands: list[Operand] = [Constant(n) if x is None else t.for_all(x) for n, x in pairs]
    result: Tensor = TRANSLATIONS[kind](t, *operands, **t.node.attrs).tensor
    return result


def _elementwise(t: Translation) -> Constant:
    (result,) = folded(t)
    numbers, tensors = result.array.copy(), np.full(result.shape, None)
    counted = np.array(np.broadcast_to(result.counted, result.shape))
    arrays = np.broadcast_arrays(*(x.array for x in t.inputs))
    given = np.broadcast_arrays(*map(_tensors, t.inputs))
    for at in np.ndindex(result.shape):
        entries = [each[at] for each in given]
        if all(entry is None for entry in entries):
            continue
        entry: Any = _entry(t, [np.asarray(array[at]) for array in arrays], entries)
        if entry is not None and numbers.dtype.kind == "i":
            size = t.tracker.number(entry) if isinstance(entry, Tensor) else entry
            numbers[at] = factor_of(size)
            if not isinstance(entry, Tensor):
                # In an exact quotient, the batch size may have cancelled out.
                counted[at] &= not (arrays[1][at] % OPEN_BATCH == 0 and numbers[at] % OPEN_BATCH)
                entry = None if isinstance(size, int) else logic.cast(size.tensor, numbers.dtype)
        tensors[at] = entry
    return _with_open(replace(result, array=numbers, counted=counted), tensors)


def folded_with_open_sizes(t: Translation) -> list[Constant] | None:
    """Compute a node whose inputs are all constants, or return None if it makes more than sizes."""
    kind, given = t.node.type, [x for x in t.inputs if x is not None]
    if kind in ELEMENTWISE:
        is_short = math.prod(np.broadcast_shapes(*(x.shape for x in given))) <= _MAX_ENTRIES
        return [_elementwise(t)] if is_short else None
    n_data = len(given) if kind == "Concat" else 1
    if kind == "ConstantOfShape" or any(x.open is not None for x in given[n_data:]):
        return None
    if kind in (*KEEPING, *MOVING, "Expand", "Reshape", "Tile"):
        settings = (x and x.array for x in t.inputs[n_data:])
        results = folded(t)
        moved = FOLDS[kind](t, *map(_tensors, given[:n_data]), *settings, **t.node.attrs)
        return list(map(_with_open, results, moved if isinstance(moved, list) else [moved]))
    if kind == "ReduceProd" and len(given[0].shape) == 1 and given[0].array.dtype.kind == "i":
        (result,) = folded(t)
        if result.array.size == 1:
            total = np.full(result.shape, math.prod(t.sizes(given[0])), object)
            return [from_sizes(total, result.array.dtype, result.counted)]
    return None
