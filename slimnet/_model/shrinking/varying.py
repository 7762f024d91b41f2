"""Makes new examples of few: moved along the axes that convolutions slide over, or else crossed.

A student that sees the same examples in every epoch learns them by heart. A new example is
answered by the teacher anew, so nothing is assumed of what the change does to the answer.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import takewhile

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._data.examples import Column, Columns, Examples, with_role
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
# So many examples look for their nearest neighbour, among so many numbers.
_N_SEEKERS, _ELEMENTS_TO_SEARCH = 64, 1 << 22
_MOST_CROSSED = 0.35
# A new answer may lie so many times as far out as the farthest of a batch.
_FARTHEST = 2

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


def share_to_cross(examples: Examples) -> float:
    """Return how many of its numbers take an example as far away as its nearest neighbour lies.

    Where the examples fill their space, any more would only lead off the data.
    """
    from scipy.spatial.distance import cdist

    size = sum(x[0].size for x in with_role(examples.first, "input").values())
    chosen = examples.sample(max(_ELEMENTS_TO_SEARCH // size, _N_SEEKERS), 0)
    inputs = with_role(next(chosen.chunks(len(chosen))), "input").values()
    x = np.hstack([each.reshape(len(each), -1) for each in inputs], dtype=float)
    x[~np.isfinite(x)] = 0
    x /= np.where((spreads := x.std(0)) > 0, spreads, 1)
    others = np.sort(cdist(x[:_N_SEEKERS], x, "sqeuclidean"))[:, 1:]
    usual = np.median(others) if others.size else 0
    return min(float(np.median(others[:, 0]) / usual), _MOST_CROSSED) if usual else 0


def crossed(inputs: Columns, share: float, rng: np.random.Generator) -> Columns:
    """Return inputs in which each example has some numbers of the one before, in their places."""
    # Inputs of one shape, such as tokens and their mask, stay in line.
    taken = {x.shape: rng.random(x.shape, np.float32) < share for x in inputs.values()}
    return {key: np.where(taken[x.shape], np.roll(x, 1, 0), x) for key, x in inputs.items()}


def are_ordinary(answers: Array, usual: Array, scales: Array) -> Array:
    """Tell for each answer whether it is finite, and not far beyond some usual ones."""
    with np.errstate(all="ignore"):
        errors = (np.concatenate([answers, usual]) - usual.mean(0, float)) / scales
        distances = np.linalg.norm(errors.reshape(len(errors), -1), axis=1)
    found: Array = distances[: len(answers)] <= _FARTHEST * distances[len(answers) :].max()
    return found
