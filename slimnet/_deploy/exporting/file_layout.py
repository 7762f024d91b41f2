"""Gives the ends of a loaded model the shapes that they had in its file."""

from __future__ import annotations

from dataclasses import replace

from slimnet._deploy.frozen import Frozen
from slimnet._deploy.interface import End, Interface
from slimnet._graph.graph import Graph
from slimnet._graph.op_def import ranked
from slimnet._graph.operation import Tensor
from slimnet._network.copying import GraphCopy
from slimnet._ops import shaping, sources
from slimnet._ops.shaping import sizes_of


def _input(x: Tensor, axis: int | None) -> tuple[Tensor, Tensor]:
    """Return the file's input, and what the graph reads in place of `x`."""
    sizes = list(ranked(x)[1:])
    if axis is not None:
        sizes.insert(axis, ranked(x)[0])
    given = sources.placeholder(x.dtype, sizes, x.op.name + "/")
    # A value for all the examples is only ever broadcast, so one row of it serves.
    read = shaping.expand_dims(given, 0) if axis is None else shaping.moved_axis(given, axis, 0)
    return given, read


def _output(y: Tensor, end: End) -> Tensor:
    if end.batch_axis is None:
        is_repeated = y.op.type == "BroadcastTo" and y.op.inputs[0].sizes == ranked(y)[1:]
        return y.op.inputs[0] if is_repeated else y[0]
    if end.is_merged:
        y = shaping.reshape(y, [-1, *sizes_of(y)[2:]])
    return shaping.moved_axis(y, 0, end.batch_axis)


def in_file_layout(frozen: Frozen, interface: Interface) -> Frozen:
    """Undo what loading does to put the examples first."""
    frozen = replace(frozen, interface=interface)
    if interface.is_plain:
        return frozen
    with Graph().as_default() as graph:
        for op in frozen.operations:
            graph.unique_name(op.name)
        inputs = {
            x: _input(x, interface.input(name).batch_axis)
            for name, x in zip(frozen.input_names, frozen.inputs, strict=True)
        }
        copy = GraphCopy(graph, {x: read for x, (_, read) in inputs.items()})
        copy.add(frozen.operations)
        outputs = [
            _output(copy.tensors[y], interface.output(name))
            for name, y in zip(frozen.output_names, frozen.outputs, strict=True)
        ]
    return frozen.refrozen([given for given, _ in inputs.values()], outputs)
