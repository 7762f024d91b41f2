"""The integer network from which a writer starts, if a model is quantized."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from slimnet._deploy.frozen import Frozen
from slimnet._graph.graph import Graph
from slimnet._graph.operation import Operation, Tensor
from slimnet._network.copying import GraphCopy
from slimnet._ops import sources
from slimnet._ops.int8.grid import Grid
from slimnet._ops.int8.layers import Dequantize, Quantize, Table, layer_of
from slimnet._quantization.integer import grids_of, in_integers

ENDS = {"float": "float32", "int8": "int8"}
"""The type that each value of `export`'s `ends` stands for."""


class IntegerForm(NamedTuple):
    """A frozen graph of the ops that `_ops.int8.layers` describes.

    Attributes
    ----------
    end_grids : list of Grid or None
        For each input and then each output, if it is quantized in the file.
    """

    frozen: Frozen
    end_grids: Sequence[Grid | None]

    def grids(self) -> dict[Tensor, Grid]:
        """Return the grid of each tensor that has one."""
        ends = zip((*self.frozen.inputs, *self.frozen.outputs), self.end_grids, strict=True)
        return grids_of(self.frozen.operations, {x: grid for x, grid in ends if grid})


def with_integer_layers(frozen: Frozen) -> Frozen:
    """Return the integer network of a quantized one, with the ends that it has."""
    return frozen.with_ends(*in_integers(frozen.inputs, frozen.outputs, Graph()))


def _conversion(frozen: Frozen, end: Tensor) -> Operation | None:
    """Return the layer that takes a float input straight to integers, or an output from them."""
    if end.op.type == "Placeholder":
        readers = frozen.value_readers(end)
        op = readers[0] if len(readers) == 1 else None
        return op if op and isinstance(layer_of(op), Quantize) else None
    op = end.op.inputs[0].op if end.op.type == "Cast" and end.dtype.is_floating else end.op
    return op if isinstance(layer_of(op), Dequantize) else None


def conversions_of(frozen: Frozen) -> list[Quantize | Dequantize | None]:
    """Return the layer at each input and each output of a quantized graph, if there is one."""
    frozen = with_integer_layers(frozen)
    ops = (_conversion(frozen, end) for end in (*frozen.inputs, *frozen.outputs))
    return [layer_of(op) if op else None for op in ops]


def _end_grid(frozen: Frozen, end: Tensor, name: str, asked: str | None, default: str) -> Any:
    if (op := _conversion(frozen, end)) is None:
        if asked == "int8" and end.dtype.is_floating:
            raise ValueError(
                f"{name!r} cannot be int8, since floats are computed next to it: a scale for each "
                "feature, where one would lose some of them, or an op with no integer form. Leave "
                "`ends` out"
            )
        return None
    dtype = asked or layer_of(op).end_type or default
    return None if dtype == "float32" else layer_of(op).output.as_type(dtype)


def _changed(x: Tensor, before: Grid, after: Grid) -> Tensor:
    return x if before == after else Table.of("Identity", before, after).apply(x)


def integer_form(frozen: Frozen, ends: str | None = None, default: str = "int8") -> IntegerForm:
    """Return the integer network of a quantized one.

    `ends` is the type of its ends. If that is None, each keeps that of the file it came from, or
    has `default`. An end with arithmetic in floats next to it stays floats.
    """
    frozen = with_integer_layers(frozen)
    tensors, names = (*frozen.inputs, *frozen.outputs), (*frozen.input_names, *frozen.output_names)
    grids = [
        _end_grid(frozen, x, name, ends, default) for x, name in zip(tensors, names, strict=True)
    ]
    with Graph().as_default() as graph:
        copy, outputs = GraphCopy(graph), []
        for x, grid in zip(frozen.inputs, grids, strict=False):
            if grid and (op := _conversion(frozen, x)):
                given = copy.tensors[x] = sources.placeholder(grid.dtype, x.sizes, x.op.name)
                copy.tensors[op.outputs[0]] = _changed(given, grid, layer_of(op).output)
        copy.add(frozen.operations)
        for y, grid in zip(frozen.outputs, grids[len(frozen.inputs) :], strict=True):
            if grid and (op := _conversion(frozen, y)):
                outputs.append(_changed(copy.tensors[op.inputs[0]], layer_of(op).output, grid))
            else:
                outputs.append(copy.tensors[y])
    return IntegerForm(frozen.with_ends([copy.tensors[x] for x in frozen.inputs], outputs), grids)
