"""Makes new examples of few, by moving them along the axes that convolutions slide over.

A student that sees the same examples in every epoch learns them by heart. A moved example is
answered by the teacher anew, so nothing is assumed of what a shift does to the answer.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import takewhile

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._data.examples import Column, Columns, Examples
from slimnet._graph.op_def import constant_value
from slimnet._graph.operation import Operation, Tensor
from slimnet._model.fitting.samples import sample_for_scale
from slimnet._network.layers import is_view
from slimnet._network.network import Network

_CONVOLUTIONS = "Conv2D", "DepthwiseConv2dNative", "GroupedConv2D"
_MOST_OF_SIZE = 0.1
# A shift may change the mean and the spread at each place by so much of the variance. An image's
# is far below that. The coefficients of a cepstrum, or a spectrum's fixed peaks, are above.
_MOST_CHANGE = 0.1

Reaches = dict[Column, dict[int, float]]
"""For some axes of some inputs, the share of their size by which an example may move."""


def _long_axes(x: Tensor) -> dict[int, int | None]:
    return {axis: size for axis, size in enumerate(x.sizes or ()) if axis and size != 1}


def _traced_back(varying: set[Operation], x: Tensor, axis: int) -> tuple[Tensor, int] | None:
    """Return the input, and the axis there, that a tensor's axis comes from by no convolution."""
    while (op := x.op).type != "Placeholder":
        sources = [y for y in op.inputs if y.op in varying and y.dtype.is_floating]
        if not sources or op.type in _CONVOLUTIONS:
            return None
        before, after = _long_axes(sources[0]), _long_axes(x)
        if op.type == "Transpose" and (order := constant_value(op.inputs[1])) is not None:
            axis = int(order[axis])
        elif is_view(op) and axis in after and [*before.values()] == [*after.values()]:
            axis = dict(zip(after, before, strict=True))[axis]
        elif is_view(op) or op.type == "Transpose" or sources[0].shape.rank != x.shape.rank:
            return None
        x = sources[0]
    return x, axis


def _sliding_axes(network: Network) -> Iterator[tuple[Column, int]]:
    columns = {x: Column("input", name) for name, x in network.inputs.items()}
    varying = set(network.per_example)
    for op in (each for each in network.per_example if each.type in _CONVOLUTIONS):
        for axis in (1, 2):
            found = op.inputs[1].shape[axis - 1] != 1 and _traced_back(varying, op.inputs[0], axis)
            if found and found[0] in columns and found[1]:
                yield columns[found[0]], found[1]


def _reach(x: Array, axis: int) -> float:
    """Return by what share of an axis examples can move, and still look like examples."""
    places = np.moveaxis(x, axis, -1).reshape(-1, size := x.shape[axis]).astype(float)
    means, spreads = places.mean(0), places.std(0)

    def is_slight(n: int) -> bool:
        change = sum(np.square(each[n:] - each[:-n]).mean() for each in (means, spreads))
        return bool(change < _MOST_CHANGE * np.square(spreads).mean())

    steps = np.unique(np.geomspace(1, _MOST_OF_SIZE * size, 8).round().astype(int))
    return float(max(takewhile(is_slight, steps if size > 5 else ()), default=0) / size)


def reaches_of(network: Network, examples: Examples) -> Reaches:
    """Measure how far the examples can be moved."""
    axes = sorted(set(_sliding_axes(network)))
    if not axes:
        return {}
    chosen = sample_for_scale(examples)
    sample, found = next(chosen.chunks(len(chosen))), Reaches()
    for column, axis in axes:
        if reach := _reach(sample[column], axis):
            found.setdefault(column, {})[axis] = reach
    return found


def shifted(columns: Columns, reaches: Reaches, rng: np.random.Generator) -> Columns:
    """Return some inputs with each example moved. What is uncovered is filled by reflection."""
    moved = {column: np.array(columns[column]) for column in reaches}
    # Inputs that lie on one grid stay in line.
    draws = rng.uniform(-1, 1, (2, len(next(iter(moved.values())))))
    for column, x in moved.items():
        for (axis, reach), draw in zip(reaches[column].items(), draws, strict=False):
            last = x.shape[axis] - 1
            steps = np.rint(draw * (reach * x.shape[axis] + 0.49)).astype(int)
            for example, step in zip(x, steps, strict=True):
                places = last - np.abs(last - np.abs(np.arange(last + 1) + step))
                example[...] = example.take(places, axis - 1)
    return moved
