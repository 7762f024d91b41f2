"""Tells which of a graph's open sizes are equal, or multiples of each other.

Shape inference knows only that a size is open. To resolve the -1 of a reshape, or to find the
examples among several open axes, each is followed back to the sizes that it is a product of.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from slimnet._base import dtypes
from slimnet._graph.op_def import constant_value, ranked, static
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.traversal import ancestors
from slimnet._ops import logic, shaping, sliding
from slimnet._ops.families import Elementwise, layout_is_known
from slimnet._ops.reductions import Reduction, reduced_axes
from slimnet._ops.resize import Resizing
from slimnet._ops.slicing import Slicing

# A longer product becomes a symbol of its own, so that a file cannot make one grow without end.
_MAX_SYMBOLS = 8


class OpenSizeError(ValueError):
    """Something needs a number where a size is open."""

    def __init__(self, cause: str = "it needs a fixed size where one is open") -> None:
        super().__init__(cause)


@dataclass(frozen=True)
class Symbol:
    """The size of a tensor along an axis or, with no axis, the value of a scalar."""

    source: Tensor
    axis: int | None = None

    @cached_property
    def tensor(self) -> Tensor:
        if self.axis is None:
            return logic.cast(self.source, dtypes.int32)
        size: Tensor = shaping.shape(self.source)[self.axis]
        return size


@dataclass(frozen=True)
class OpenSize:
    """A number times some symbols. What leaves such products is computed in the graph."""

    factor: int
    symbols: tuple[Symbol, ...]

    @property
    def tensor(self) -> Tensor:
        """Its value in a run, as an int32 scalar."""
        first, *others = (symbol.tensor for symbol in self.symbols)
        product: Tensor = math.prod(others, start=first)
        return product if self.factor == 1 else product * self.factor

    @property
    def is_positive(self) -> bool:
        return self.factor > 0 and all(symbol.axis is not None for symbol in self.symbols)

    def __mul__(self, other: Size) -> Size:
        factor, symbols = _parts(other)
        if len(self.symbols + symbols) > _MAX_SYMBOLS:
            left, right = OpenSize(1, self.symbols), OpenSize(1, symbols)
            return value_of(left.tensor * right.tensor) * (self.factor * factor)
        return _product(self.factor * factor, self.symbols + symbols)

    __rmul__ = __mul__

    def __add__(self, other: Size) -> Size:
        return self if other == 0 else value_of(self.tensor + as_operand(other))

    __radd__ = __add__

    def __floordiv__(self, other: Size) -> Size:
        return quotient(self, other) or value_of(self.tensor // as_operand(other))

    def __rfloordiv__(self, other: int) -> Size:
        return value_of(other // self.tensor)

    def __index__(self) -> int:
        raise OpenSizeError

    def __lt__(self, other: Any) -> bool:
        raise OpenSizeError

    __le__ = __gt__ = __ge__ = __lt__

    def __repr__(self) -> str:
        return "?"


Size = int | OpenSize


def _parts(size: Size) -> tuple[int, tuple[Symbol, ...]]:
    return (size.factor, size.symbols) if isinstance(size, OpenSize) else (int(size), ())


def _product(factor: int, symbols: Iterable[Symbol]) -> Size:
    ordered = sorted(symbols, key=lambda x: (x.source.name, x.axis or 0))
    return OpenSize(factor, tuple(ordered)) if ordered and factor else factor


def factor_of(size: Size) -> int:
    """Return the part of a size that is known."""
    return _parts(size)[0]


def value_of(scalar: Tensor) -> OpenSize:
    """Return a size of which nothing is known."""
    return OpenSize(1, (Symbol(scalar),))


def is_open(sizes: Iterable[Any]) -> bool:
    return any(isinstance(size, OpenSize) for size in sizes)


def as_operand(size: Size | None) -> Any:
    """Return a size as builders take it."""
    return size.tensor if isinstance(size, OpenSize) else size


def quotient(size: Size, divisor: Size) -> Size | None:
    """Divide, or return None unless the one is known to be a multiple of the other."""
    (factor, symbols), (other, others) = _parts(size), _parts(divisor)
    if not other or factor % other or Counter(others) - Counter(symbols):
        return None
    return _product(factor // other, (Counter(symbols) - Counter(others)).elements())


def _broadcast(shapes: Sequence[Sequence[Any]]) -> list[Any]:
    """Of two open sizes either may be 1, so their result is neither."""
    rank, found = max(map(len, shapes)), []
    for axis in range(-rank, 0):
        long = {sizes[axis] for sizes in shapes if len(sizes) >= -axis} - {1}
        found.append(long.pop() if len(long) == 1 else None)
    return found


# These leave the open axes of their first input in order, unless they drop one.
_KEEPING = (
    "ArgMax", "ArgMin", "Attention", "BiasAdd", "Cumsum", "ExpandDims", "FusedBatchNormV3",
    "Identity", "LayerNorm", "LogSoftmax", "OneHot", "OnesLike", "Pack", "RMSNorm", "SequenceGRU",
    "SequenceLSTM", "Softmax", "Squeeze", "TopKV2", "Unpack", "ZerosLike",
)  # fmt: skip


class SizeTracker:
    """The sizes of one graph's tensors, given the axis of each input that holds the examples.

    Attributes
    ----------
    batch : OpenSize
        The number of examples.
    """

    def __init__(self, batch_axes: Iterable[tuple[Tensor, int | None]]) -> None:
        self._sizes: dict[Tensor, tuple[Size, ...]] = {}
        self._numbers: dict[Tensor, Size] = {}
        places = [(x, axis) for x, axis in batch_axes if axis is not None]
        self.batch = OpenSize(1, tuple(Symbol(*place) for place in places[:1]))
        for x, axis in places:
            self._enter(x, [self.batch if at == axis else None for at in range(len(ranked(x)))])

    def sizes(self, tensor: Tensor) -> tuple[Size, ...]:
        """Return a tensor's shape, which is empty if its rank is unknown."""
        if tensor not in self._sizes:
            for op in ancestors([tensor.op], self._sizes, control=False):
                is_ranked = all(x.sizes is not None for x in (*op.inputs, *op.outputs))
                is_needed = is_ranked and any(None in ranked(y) for y in op.outputs)
                found = self._derived(op) if is_needed else []
                for index, y in enumerate(op.outputs):
                    self._enter(y, found[index] if index < len(found) else ())
                if is_ranked and op.outputs[0].sizes == () and op.outputs[0].dtype.is_integer:
                    self._numbers[op.outputs[0]] = self._computed(op)
        return self._sizes[tensor]

    def number(self, scalar: Tensor) -> Size:
        """Return the value of an integer."""
        self.sizes(scalar)
        return self._numbers.get(scalar, value_of(scalar))

    def numbers(self, vector: Tensor) -> list[Size | None]:
        """Return the entries of a vector of sizes, with None for each that cannot be traced."""
        while vector.op.type == "Cast" and vector.op.inputs[0].dtype.is_integer:
            vector = vector.op.inputs[0]
        op = vector.op
        if constant_value(vector) is not None:
            return list(np.ravel(static(vector)).tolist())
        if op.type == "Pack" and op.inputs[0].sizes == ():
            return [self.number(x) for x in op.inputs]
        if op.type == "Shape":
            return list(self.sizes(op.inputs[0]))
        if isinstance(op.definition, Slicing) and op.inputs[0].op.type == "Shape":
            index = op.definition.index(op) if layout_is_known(op) else []
            whole = np.array(self.sizes(op.inputs[0].op.inputs[0]), object)
            return list(np.ravel(whole[tuple(index)])) if index else []
        return []

    def batch_axis(self, tensor: Tensor) -> int | None:
        """Return the axis that is known to have an entry for each example."""
        sizes = self.sizes(tensor)
        return sizes.index(self.batch) if self.batch in sizes else None

    def _enter(self, y: Tensor, found: Sequence[Size | None]) -> None:
        known = y.sizes or ()
        found = found if len(found) == len(known) else [None] * len(known)
        self._sizes.setdefault(y, tuple(
            size if size is not None else traced or OpenSize(1, (Symbol(y, axis),))
            for axis, (size, traced) in enumerate(zip(known, found, strict=True))
        ))  # fmt: skip

    def _computed(self, op: Operation) -> Size:
        y = op.outputs[0]
        if (value := constant_value(y)) is not None:
            return int(value)
        if op.type == "Cast" and op.inputs[0].dtype.is_integer and y.dtype.size >= 4:
            return self.number(op.inputs[0])
        if op.type in ("Mul", "FloorDiv"):
            left, right = map(self.number, op.inputs)
            if op.type == "FloorDiv":
                return quotient(left, right) or value_of(y)
            if len(_parts(left)[1] + _parts(right)[1]) <= _MAX_SYMBOLS:
                return left * right
        return next(iter(self.numbers(y)), None) or value_of(y)

    def _derived(self, op: Operation) -> Sequence[Sequence[Any]]:
        """Return what is known of the sizes of an op's leading outputs."""
        given, definition = [self._sizes[x] for x in op.inputs], op.definition
        if op.type in _KEEPING:
            sources = [
                size for size, n in zip(given[0], ranked(op.inputs[0]), strict=True) if not n
            ]
            return [_in_order(sources, y) for y in op.outputs]
        if isinstance(definition, Elementwise) and op.type != "Select":
            return [_broadcast(given)]
        if isinstance(definition, Resizing):
            return [[given[0][0], *self.numbers(op.inputs[1]), None]]
        if op.type in ("BroadcastTo", "Conv2DBackpropInput", "Fill"):
            return [self.numbers(op.inputs[op.type == "BroadcastTo"])]
        if op.type == "Range":
            start, limit, step = map(self.number, op.inputs)
            return [[limit]] * ((start, step) == (0, 1) and op.outputs[0].dtype.is_integer)
        if op.type == "Reshape":
            return [_resolved(given[0], self.numbers(op.inputs[1]))]
        if isinstance(definition, Slicing):
            return [_sliced(given[0], definition.index(op))]
        rule = _reduced if isinstance(definition, Reduction) else _RULES.get(op.type)
        rule = _windowed if "strides" in op.attrs else rule
        return [rule(op, *given)] * len(op.outputs) if rule and layout_is_known(op) else []


def _in_order(open_sizes: Sequence[Size], y: Tensor) -> list[Any]:
    if ranked(y).count(None) != len(open_sizes):
        return []
    remaining = iter(open_sizes)
    return [size or next(remaining, None) for size in ranked(y)]


def _resolved(old: Sequence[Size], asked: list[Size | None]) -> list[Size | None]:
    if asked.count(-1) == 1:
        rest: Any = [size for size in asked if size != -1]
        symbols = [symbol for size in old for symbol in _parts(size)[1]]
        total: Any = _product(math.prod(map(factor_of, old)), symbols)
        for size in rest:
            total = total and size and quotient(total, size)
        asked[asked.index(-1)] = total
    return asked


def _sliced(x: Sequence[Size], index: Sequence[Any]) -> list[Any]:
    remaining, found = iter(x), []
    for item in index:
        size = 1 if item is None else next(remaining)
        if item is None or isinstance(item, slice):
            is_whole = item and item.start is item.stop is None and item.step in (None, 1, -1)
            found.append(size if is_whole else None)
    return found


def _reduced(op: Operation, x: Sequence[Size], *_: Any) -> list[Any]:
    axes = reduced_axes(op)
    return [n for axis, n in enumerate(x) if op.attrs.get("keep_dims") or axis not in axes]


def _windowed(op: Operation, x: Sequence[Size], *others: Sequence[Any]) -> list[Any]:
    taps = op.attrs["ksize"][1:3] if "ksize" in op.attrs else ranked(op.inputs[1])[:2]
    # Windows one pixel apart change every size alike, so any will tell.
    probe = 1 << 16
    steps = sliding.output_pixels(op.attrs, (1, probe, probe), taps)[1:]
    pairs = zip(x[1:3], steps, op.attrs["strides"][1:3], strict=True)
    return [x[0], *(size if (n, stride) == (probe, 1) else None for size, n, stride in pairs), None]


def _but_along(sizes: Sequence[Size], axis: Tensor) -> list[Any]:
    return [None if at == static(axis) % len(sizes) else n for at, n in enumerate(sizes)]


def _multiplied(op: Operation, a: Sequence[Size], b: Sequence[Size]) -> list[Any]:
    turn_a, turn_b = (
        op.attrs.get(f"transpose_{x}") or op.attrs.get(f"adj_{y}") for x, y in ("ax", "by")
    )
    return [*_broadcast([a[:-2], b[:-2]]), a[-1 if turn_a else -2], b[-2 if turn_b else -1]]


def _gathered(op: Operation, x: Sequence[Size], indices: Sequence[Size], _: Any) -> list[Any]:
    axis = static(op.inputs[2]) % len(x)
    return [*x[:axis], *indices, *x[axis + 1 :]]


def _padded(op: Operation, x: Sequence[Size], *_: Any) -> list[Any]:
    return [None if any(pair) else n for n, pair in zip(x, static(op.inputs[1]), strict=True)]


_RULES: dict[str, Callable[..., list[Any]]] = {
    "BatchMatMulV2": _multiplied,
    "ConcatV2": lambda op, first, *_: _but_along(first, op.inputs[-1]),
    "GatherV2": _gathered,
    "MatMul": _multiplied,
    "Pad": _padded,
    "PadV2": _padded,
    "Split": lambda op, _, x: _but_along(x, op.inputs[0]),
    "SplitV": lambda op, x, *_: _but_along(x, op.inputs[2]),
    "Tile": lambda op, x, _: [n * k for n, k in zip(x, static(op.inputs[1]), strict=True)],
    "Transpose": lambda op, x, _: [x[axis] for axis in static(op.inputs[1])],
}
