"""Picks and changes the nodes of a GraphDef, and goes between those and a graph."""

from __future__ import annotations

from collections.abc import Container, Iterable
from typing import Any

from slimnet._deploy.frozen import Frozen
from slimnet._formats.graph_messages import write_attr
from slimnet._graph.graph import Graph
from slimnet._graph.graph_def import GraphDef, import_graph_def, to_graph_def


def node_name(reference: str) -> str:
    """Return the node that ``"node"``, ``"node:1"`` or ``"^node"`` refers to."""
    return reference.lstrip("^").partition(":")[0]


def needed_part(graph_def: Any, ends: Iterable[str], stop_at: Container[str] = ()) -> Any:
    """Copy the nodes that `ends` need. Those in `stop_at` are copied, but not their inputs."""
    if not hasattr(graph_def, "node"):
        raise TypeError(f"expected a GraphDef, but got {type(graph_def).__name__}")
    nodes = {node.name: node for node in graph_def.node}
    needed: set[str] = set()
    stack = list(ends)
    while stack:
        name = stack.pop()
        if name not in nodes:
            raise ValueError(f"the graph has no node named {name!r:.200}")
        if name not in needed and name not in stop_at:
            stack += map(node_name, nodes[name].input)
        needed.add(name)
    # Going through bytes lets TensorFlow's own messages in too.
    part = GraphDef()
    part.versions.ParseFromString(graph_def.versions.SerializeToString())
    for node in graph_def.node:
        if node.name in needed:
            part.node.add().ParseFromString(node.SerializeToString())
    return part


def become(node: Any, op_type: str, **attrs: Any) -> None:
    """Make a node one that has no inputs, under the same name."""
    for field in ("input", "attr", "device"):
        node.ClearField(field)
    node.op = op_type
    for key, value in attrs.items():
        write_attr(node.attr[key], value)


def imported(graph_def: Any) -> Graph:
    """Return a new graph of these nodes, under their own names."""
    with Graph().as_default() as graph:
        import_graph_def(graph_def, name="")
    return graph


def graph_def_of(frozen: Frozen) -> Any:
    """Write a frozen graph, with nodes of its inputs' and its outputs' names."""
    graph_def = to_graph_def(frozen.operations)
    names = {x.op.name: name for x, name in zip(frozen.inputs, frozen.input_names, strict=True)}
    outputs = dict(zip(frozen.output_names, frozen.outputs, strict=True))
    reserved = {*frozen.input_names, *outputs}
    taken = reserved | {op.name for op in frozen.operations}
    for op in frozen.operations:
        if op.name not in names:
            name = op.name
            if name in reserved and outputs.get(name) is not op.outputs[0]:
                while name in taken:
                    name += "_"
            taken.add(name)
            names[op.name] = name
    for node, op in zip(graph_def.node, frozen.operations, strict=True):
        node.name = names[op.name]
        node.input[:] = [
            f"{names[x.op.name]}:{x.value_index}".removesuffix(":0") for x in op.inputs
        ]
    for name, y in outputs.items():
        if names[y.op.name] != name:
            source = f"{names[y.op.name]}:{y.value_index}".removesuffix(":0")
            node = graph_def.node.add(name=name, op="Identity", input=[source])
            write_attr(node.attr["T"], y.dtype)
    return graph_def
