"""Collects a file's nodes, and knows in which layout each of the graph's tensors is held.

ONNX convolves with the channels first. A tensor stays in the layout in which it was made until an
op needs another, so a chain of layers has no transposes in it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._deploy.constants import marked_name
from slimnet._deploy.exporting.fused_layers import fused_layers
from slimnet._deploy.frozen import Frozen
from slimnet._deploy.naming import numbered
from slimnet._deploy.open_sizes import OpenSize, Symbol
from slimnet._formats.onnx_file import Node
from slimnet._formats.onnx_messages import ELEMENT_NUMBERS
from slimnet._graph.op_def import constant_value, ranked
from slimnet._graph.operation import Operation, Tensor

Layout = Sequence[int | None]
"""For each axis in the file, which of the tensor's axes it is. None is an axis of size 1."""

Function = TypeVar("Function", bound=Callable[..., Any])

WRITERS: dict[str, Callable[[Writer, Operation], None]] = {}
"""For each type of op, a function that adds its nodes."""


def writes(*types: str) -> Callable[[Function], Function]:
    """Enter a function in `WRITERS`."""

    def register(function: Function) -> Function:
        WRITERS.update(dict.fromkeys(types, function))
        return function

    return register


def fixed(tensor: Tensor) -> Array:
    """Return the value of an input that must be constant."""
    value = constant_value(tensor)
    if value is None:
        raise ValueError(f"its input {tensor.name} must be constant")
    return value


def _long_axes(tensor: Tensor, layout: Layout) -> tuple[int | None, ...]:
    return tuple(None if axis is None or ranked(tensor)[axis] == 1 else axis for axis in layout)


class FileTensor(NamedTuple):
    """A tensor of the file. Every axis of size 1 is None in its layout."""

    name: str
    layout: tuple[int | None, ...]


class Writer:
    """The nodes and the weights so far, and the op that is being written, if any."""

    op: Any = None

    def __init__(self, frozen: Frozen) -> None:
        self.frozen = frozen
        self.layers = fused_layers(frozen)
        self.tracker = frozen.tracker
        self.nodes: list[Node] = []
        self.weights: dict[str, Array] = {}
        self.held: dict[Tensor, FileTensor] = {}
        self._converted: dict[tuple[Tensor, tuple[int | None, ...]], str] = {}
        self._forms: dict[tuple[Tensor, str], list[str]] = {}
        self._sizes: dict[Any, str] = {}
        self._uses = Counter([*frozen.input_names, *frozen.distinct_output_names])
        self._scope = "network"

    def several(self, kind: str, inputs: Sequence[Any], n_outputs: int, **attrs: Any) -> list[str]:
        """Add a node. An input is a name, an array, or a list of integers."""
        names = [x if isinstance(x, str) else self.array(x) for x in inputs]
        outputs = [numbered(self._scope, self._uses) for _ in range(n_outputs)]
        self.nodes.append(Node(kind, names, outputs, attrs, outputs[0]))
        return outputs

    def node(self, kind: str, *inputs: Any, **attrs: Any) -> str:
        """Add a node with one output."""
        return self.several(kind, inputs, 1, **attrs)[0]

    def array(self, value: Any, name: str = "") -> str:
        """Store a constant."""
        array = np.asarray(value, np.int64 if isinstance(value, list) else None)
        name = numbered(name or f"{self._scope}/constant", self._uses)
        self.weights[name] = array
        return name

    def stored(self, value: Array, like: Tensor, part: str = "") -> str:
        """Store what is made from a constant, once for all the layers that share that."""
        variable = self.frozen.variable_of(like)
        name = marked_name(like.op.name + part, variable and variable + part)
        for known in self._forms.setdefault((like, part), []):
            if np.array_equal(self.weights[known], value):
                return known
        self._forms[like, part].append(self.array(np.asarray(value, like.dtype.numpy), name))
        return self._forms[like, part][-1]

    def cast(self, name: str, dtype: Any) -> str:
        """Convert to a NumPy type."""
        return self.node("Cast", name, to=ELEMENT_NUMBERS[np.dtype(dtype)])

    def sizes(self, vector: Tensor) -> str:
        """Return a vector of integers in the type that ONNX has for shapes."""
        if (value := constant_value(vector)) is not None:
            return self.array(value.astype(np.int64))
        # Each node costs a runtime as much as a small layer, so equal sizes are computed once.
        traced = tuple(self.tracker.numbers(vector)) if len(ranked(vector)) == 1 else ()
        symbols = [x for size in traced if isinstance(size, OpenSize) for x in size.symbols]
        if not traced or None in traced or any(x.source not in self.held for x in symbols):
            return self.cast(self.get(vector), np.int64)
        return self._traced(traced)

    def _traced(self, size: Any) -> str:
        """Return the vector of some sizes, of one, or of one symbol."""
        if size in self._sizes:
            return self._sizes[size]
        if isinstance(size, tuple):
            name = self.node("Concat", *map(self._traced, size), axis=0)
        elif isinstance(size, OpenSize):
            factors = [*size.symbols, *[size.factor] * (size.factor != 1)]
            name = reduce(partial(self.node, "Mul"), map(self._traced, factors))
        elif not isinstance(size, Symbol):
            name = self.array([size])
        elif size.axis is None:
            name = self.cast(self.get(size.source, [None]), np.int64)
        else:
            held, layout = self.held[size.source]
            place = layout.index(size.axis)
            name = self.node("Shape", held, start=place, end=place + 1)
        return self._sizes.setdefault(size, name)

    def put(self, tensor: Tensor, name: str, layout: Layout | None = None) -> None:
        """Record where a tensor is; by default, in its own layout."""
        layout = range(len(ranked(tensor))) if layout is None else layout
        self.held[tensor] = FileTensor(name, _long_axes(tensor, layout))

    def order(self, tensor: Tensor) -> list[int]:
        """Return the order of all a tensor's axes in which it is cheapest to get."""
        axes = range(len(ranked(tensor)))
        layout = self.held[tensor].layout if tensor in self.held else axes
        units = [axis for axis in axes if axis not in layout]
        if len(layout) != len(axes):
            return [axis for axis in layout if axis is not None] + units
        return [units.pop(0) if axis is None else axis for axis in layout]

    def get(self, tensor: Tensor, layout: Layout | None = None) -> str:
        """Return the name of a tensor in a layout; by default, in its own."""
        wanted = _long_axes(tensor, range(len(ranked(tensor))) if layout is None else layout)
        if (tensor, wanted) not in self._converted:
            self._converted[tensor, wanted] = self._convert(tensor, wanted)
        return self._converted[tensor, wanted]

    def _convert(self, tensor: Tensor, wanted: tuple[int | None, ...]) -> str:
        long = [axis for axis in wanted if axis is not None]
        sizes = [1 if axis is None else ranked(tensor)[axis] or -1 for axis in wanted]
        if (value := constant_value(tensor)) is not None:
            order = long + [axis for axis in range(value.ndim) if axis not in long]
            return self.stored(value.transpose(order).reshape(sizes), tensor)
        name, layout = self.held[tensor]
        if [axis for axis in layout if axis is not None] != long:
            units = [place for place, axis in enumerate(layout) if axis is None]
            target = wanted if len(wanted) == len(layout) else [*long, *[None] * len(units)]
            order = [units.pop(0) if axis is None else layout.index(axis) for axis in target]
            name, layout = self.node("Transpose", name, perm=order), tuple(target)
        if layout == wanted:
            return name
        if sizes.count(-1) < 2:
            return self.node("Reshape", name, sizes)
        for kind, axes in (("Squeeze", layout), ("Unsqueeze", wanted)):
            units = [place for place, axis in enumerate(axes) if axis is None]
            name = self.node(kind, name, units) if units else name
        return name

    def write(self, ops: Sequence[Operation]) -> None:
        """Add the nodes of ops that each come after those they read."""
        for op in ops:
            if all(y in self.held or constant_value(y) is not None for y in op.outputs):
                continue
            self.op, self._scope = op, op.name
            try:
                if any(tensor.sizes is None for tensor in (*op.inputs, *op.outputs)):
                    raise ValueError("the ranks of its tensors must be known")
                WRITERS[op.type](self, op)
            except ValueError as error:
                raise ValueError(op.explain(error)) from None
        self.op = None
