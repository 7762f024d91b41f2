"""Translations of the ops that replace some elements, as PyTorch's ``x[:, 1:] = y`` does.

The indices must be constant. The op is then tried on the elements' numbers, which turns it into a
gather from the data and the updates side by side.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._deploy.onnx.read.constants import FOLDS
from slimnet._deploy.onnx.read.translation import Translation, stored, translates
from slimnet._deploy.onnx.read.values import Constant, MixesExamplesError, Operand, Value
from slimnet._deploy.open_sizes import OpenSizeError, is_open
from slimnet._ops import joining, shaping, slicing


def _with_examples(t: Translation, x: Operand) -> Value:
    """Return an operand with just the examples on one axis."""
    if isinstance(x, Constant) and t.n_examples == 1:
        # Any axis of size 1 can stand for a lone example.
        x = replace(x, repeats=True)
    value = t.as_value(x)
    if not value.has_examples or value.n_rows != t.n_examples:
        raise MixesExamplesError
    return value


def _numbers(x: Value, first: int) -> tuple[Array, Array]:
    """Return each element's example, and its place in that example, counted from `first` on."""
    one = [1 if axis == x.batch else size for axis, size in enumerate(x.shape)]
    places = np.arange(first, first + math.prod(one), dtype=np.int32).reshape(one)
    examples = np.indices(x.shape, np.int32, sparse=True)[x.batch]
    return np.broadcast_to(examples, x.shape), np.broadcast_to(places, x.shape)


@translates("ScatterND", "ScatterElements")
def _scatter(
    t: Translation, x: Operand, indices: Operand, updates: Operand, *, axis: int | None = None,
    reduction: str = "none",
) -> Value:  # fmt: skip
    if is_open([*x.shape, *updates.shape]):
        raise OpenSizeError
    chosen, parts = stored(indices).array, [_with_examples(t, part) for part in (x, updates)]
    sizes = [math.prod(part.shape) // t.n_examples for part in parts]
    data, own, theirs = parts[0], _numbers(parts[0], 0), _numbers(parts[1], sizes[0])
    examples, places = (
        FOLDS[t.node.type](t, old, chosen, new, **t.node.attrs)
        for old, new in zip(own, theirs, strict=True)
    )
    if np.any(examples != own[0]):
        raise MixesExamplesError
    places = Constant(places).for_one_example(data.batch, t.n_examples).squeeze(data.batch)
    orders = [[y.batch, *(at for at in range(y.rank) if at != y.batch)] for y in parts]
    rows = [
        shaping.reshape(part.arranged(order).tensor, [-1, size])
        for part, order, size in zip(parts, orders, sizes, strict=True)
    ]
    y = slicing.gather(joining.concat(rows, 1), t.constant(places.ravel()), axis=1)
    return data.holding(shaping.reshape(y, [-1, *places.shape]), axes=tuple(orders[0]))
