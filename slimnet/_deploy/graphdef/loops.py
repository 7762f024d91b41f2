"""Writes a recurrent layer with an open number of steps as a loop of TensorFlow's.

The node at the loop's end also holds the layer as it was, which `restore_layers` puts back, so that
the file loads with its layers and not with their steps.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from slimnet._base import dtypes
from slimnet._deploy.exporting.lowering import Built
from slimnet._deploy.frozen import Frozen, freeze
from slimnet._deploy.graphdef.nodes import graph_def_of
from slimnet._formats.graph_messages import write_attr
from slimnet._formats.protobuf import decoding
from slimnet._graph.graph import Graph
from slimnet._graph.op_def import ranked
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops import shaping, slicing, sources

LAYERS = "SequenceGRU", "SequenceLSTM"

_LAYER_ATTR = "_slimnet_layer"
_VARIANT = 21


def has_open_steps(op: Operation) -> bool:
    return ranked(op.inputs[0])[int(not op.attrs["time_major"])] is None


def time_major(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    """Put the steps first, as the loop stacks them."""
    if op.attrs["time_major"]:
        return None
    x, attrs = shaping.moved_axis(inputs[0], 1, 0), op.attrs | {"time_major": True}
    y, *states = op.definition.create(x, *inputs[1:], name=op.name, **attrs).outputs
    return [shaping.moved_axis(y, 0, 1), *states]


def _step(op: Operation) -> Frozen:
    """Return the body: from a count and the layer's inputs to a step, its y, and what goes on."""
    with Graph().as_default():
        count = sources.placeholder(dtypes.int32, ())
        given = [sources.placeholder(x.dtype, x.sizes) for x in op.inputs]
        step = shaping.shape(given[0])[0] - 1 - count if op.attrs["reverse"] else count
        inputs = [slicing.gather(given[0], step[None]), *given[1:]]
        if not inputs[-1].dtype.is_floating:
            # These are the sequences' lengths.
            inputs[-1] -= step
        y, *states = op.definition.create(*inputs, **op.attrs).outputs
        body = freeze([count, *given], [step, y[0], count + 1, *states], {})
    return replace(body, output_names=tuple(f"result_{at}" for at in range(len(body.outputs))))


class _Nodes:
    """Adds nodes to a GraphDef, under one scope."""

    def __init__(self, graph_def: Any, scope: str) -> None:
        self.graph_def, self.scope = graph_def, scope

    def add(self, kind: str, name: str, *inputs: str, **attrs: Any) -> str:
        node = self.graph_def.node.add(name=f"{self.scope}/{name}", op=kind, input=inputs)
        for key, value in attrs.items():
            if key == "T" and value is None:
                node.attr[key].type = _VARIANT
            else:
                write_attr(node.attr[key], value)
        return str(node.name)

    def constant(self, name: str, number: int) -> str:
        return self.add("Const", name, value=np.array(number, np.int32), dtype=dtypes.int32)

    def entered(self, name: str, source: str, dtype: Any, is_constant: bool) -> str:
        how = {"T": dtype, "frame_name": self.scope, "is_constant": is_constant}
        return self.add("Enter", f"{name}/Enter", source, **how)

    def add_body(self, body: Frozen, given: Sequence[str]) -> list[str]:
        """Add a graph's nodes on these inputs, and return its outputs."""
        names = dict(zip(body.input_names, given, strict=True))
        for node in graph_def_of(body).node:
            if node.op != "Placeholder":
                inputs = [names.get(x, f"{self.scope}/body/{x}") for x in node.input]
                # A constant belongs to the loop only by waiting for something in it.
                self.add(node.op, f"body/{node.name}", *inputs or [f"^{given[0]}"])
                for key, value in node.attr.items():
                    self.graph_def.node[-1].attr[key].CopyFrom(value)
        return [f"{self.scope}/body/{name}" for name in body.output_names]


def write_as_loop(
    graph_def: Any, node: Any, op: Operation, lower: Callable[[Frozen], Frozen]
) -> None:
    """Replace the node of a time-major layer. `lower` brings a graph into TensorFlow's ops."""
    nodes, int32, floats = _Nodes(graph_def, f"{node.name}/loop"), dtypes.int32, op.inputs[0].dtype
    zero, unknown = nodes.constant("zero", 0), nodes.constant("unknown", -1)
    sizes = nodes.add("Shape", "shape", node.input[0], T=floats)
    n_steps = nodes.add(
        "GatherV2", "steps", sizes, zero, zero, Tparams=int32, Tindices=int32, Taxis=int32
    )
    how = {"element_dtype": floats, "shape_type": int32}
    empty = nodes.add("TensorListReserve", "list", unknown, n_steps, **how)

    # What changes from step to step: the count, the states, and the list of results.
    n_states = len(op.outputs) - 1
    types = [int32, *[floats] * n_states, None]
    merged = []
    for at, first in enumerate([zero, *node.input[1 : 1 + n_states], empty]):
        ways = nodes.entered(str(at), first, types[at], False), f"{nodes.scope}/{at}/Next"
        merged.append(nodes.add("Merge", f"{at}/Merge", *ways, T=types[at], N=2))
    is_more = nodes.add(
        "Less", "Less", merged[0], nodes.entered("steps", n_steps, int32, True), T=int32
    )
    goes_on, current, last = nodes.add("LoopCond", "LoopCond", is_more), [], []
    for at, dtype in enumerate(types):
        switch = nodes.add("Switch", f"{at}/Switch", merged[at], goes_on, T=dtype)
        current.append(nodes.add("Identity", f"{at}/Identity", f"{switch}:1", T=dtype))
        last.append(nodes.add("Exit", f"{at}/Exit", switch, T=dtype))

    given = [
        current[at] if 0 < at <= n_states else nodes.entered(f"input_{at}", name, x.dtype, True)
        for at, (name, x) in enumerate(zip(node.input, op.inputs, strict=True))
    ]
    step, y, *following = nodes.add_body(lower(_step(op)), [current[0], *given])
    following.append(
        nodes.add("TensorListSetItem", "set", current[-1], step, y, element_dtype=floats)
    )
    for at, name in enumerate(following):
        nodes.add("NextIteration", f"{at}/Next", name, T=types[at])
    stacked = nodes.add("TensorListStack", "stack", last[-1], unknown, element_dtype=floats)

    layer = node.SerializeToString(deterministic=True)
    node.op, node.input[:] = "IdentityN", [stacked, *last[1:-1]]
    node.ClearField("attr")
    write_attr(node.attr["T"], (floats,) * len(op.outputs))
    node.attr[_LAYER_ATTR].s = layer


def restore_layers(graph_def: Any) -> None:
    """Undo `write_as_loop`. The loops are then needed by nothing."""
    for node in graph_def.node:
        if _LAYER_ATTR in node.attr:
            with decoding("a recurrent layer in it is damaged"):
                node.ParseFromString(node.attr[_LAYER_ATTR].s)
