"""Reads a frozen TensorFlow graph, a ``.pb`` file, as a network."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from slimnet._base import dtypes
from slimnet._base.limits import MAX_MESSAGE_BYTES
from slimnet._base.shapes import TensorShape
from slimnet._deploy.constants import VARIABLE_ATTR, valid_name
from slimnet._deploy.frozen import freeze
from slimnet._deploy.graphdef.builders import BUILDERS
from slimnet._deploy.graphdef.functions import inline_calls
from slimnet._deploy.graphdef.graph_util import become, needed_part, node_name
from slimnet._deploy.graphdef.write import OUTPUT_ATTR
from slimnet._deploy.importing.imported import Imported, Selection, only
from slimnet._deploy.importing.limits import Limits
from slimnet._deploy.importing.variables import as_value_errors, imported_network
from slimnet._formats.bounded import read_bounded
from slimnet._formats.graph_messages import read_attr, read_shape
from slimnet._graph.graph_def import GraphDef, graph_with

# Older graphs end with their library of functions, which is empty, instead of their versions.
_EMPTY_LIBRARY = b"\x12\x00"
_NEWER_NAMES = dict.fromkeys(("FusedBatchNorm", "FusedBatchNormV2"), "FusedBatchNormV3")
_VARIABLES = ("Variable", "VariableV2", "VarHandleOp")


def parsed(data: bytes) -> Any:
    """Return the GraphDef that some bytes hold, or raise ValueError."""
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]

    graph_def = GraphDef()
    try:
        graph_def.ParseFromString(data)
    except DecodeError:
        raise ValueError("it is cut short, damaged or no binary GraphDef") from None
    if not graph_def.node:
        raise ValueError("it has no nodes, so it is no frozen GraphDef")
    return graph_def


def _output_name(graph_def: Any, data: bytes, selection: Selection) -> str:
    is_ours = OUTPUT_ATTR in graph_def.node[0].attr
    # A message that is cut between two nodes still parses.
    is_whole = graph_def.HasField("versions") or data.endswith(_EMPTY_LIBRARY)
    if not is_whole and (is_ours or selection.output is None):
        advice = "" if is_ours else "; if it is whole, name its `outputs`"
        raise ValueError(f"it seems cut short, as no versions follow its nodes{advice}")
    if selection.output is not None:
        return selection.output
    if is_ours:
        return str(read_attr(graph_def.node[0].attr[OUTPUT_ATTR]))
    read = {node_name(text) for node in graph_def.node for text in node.input}
    sources = ("Const", "NoOp", "Placeholder", "Assert")
    return only(
        [n.name for n in graph_def.node if n.name not in read and n.op not in sources], "outputs"
    )


def _make_input(node: Any, selection: Selection) -> None:
    is_fed = node.op.startswith("Placeholder")
    dtype = read_attr(node.attr["dtype"]) if is_fed else dtypes.float32
    # Old graphs give the shape of a scalar where they know none.
    sizes = (read_shape(node.attr["shape"].shape) or None) if is_fed else None
    become(
        node, "Placeholder", dtype=dtype, shape=TensorShape(selection.input_sizes(node.name, sizes))
    )


def check_nodes(graph_def: Any, limits: Limits) -> None:
    """Refuse variables, and constants that would take too much memory to read."""
    for node in graph_def.node:
        if node.op in _VARIABLES:
            raise ValueError(f"it is not frozen: {node.name!r} is a variable, with no value here")
        for key, value in node.attr.items():
            if value.HasField("tensor") or value.list.tensor:
                for tensor in (value.tensor, *value.list.tensor):
                    limits.charge_constant(read_shape(tensor.tensor_shape), node.name)
            elif key in ("num", "num_split"):
                # Each part becomes an object, which costs as much as many numbers.
                limits.charge_constant([abs(value.i), 64], node.name)


def load(path: str, selection: Selection) -> Imported:
    """Read the network that `selection` picks, or raise ValueError."""
    data = read_bounded(path, MAX_MESSAGE_BYTES)
    with as_value_errors():
        graph_def, limits = parsed(data), Limits(len(data))
        last = _output_name(graph_def, data, selection)
        inline_calls(graph_def, data)
        switches = {node.name for node in graph_def.node if node.op == "Switch"}
        pivots = {
            f"^{node.name}"
            for node in graph_def.node
            if node.op == "Identity" and node.input and node_name(node.input[0]) in switches
        }
        for node in graph_def.node:
            # Checks and savers hang on control inputs, and change no value.
            node.input[:] = [text for text in node.input if text[:1] != "^" or text in pivots]
            node.op = _NEWER_NAMES.get(node.op, node.op)
            node.ClearField("device")
        chosen = [] if selection.input is None else [node_name(selection.input)]
        part = needed_part(graph_def, [node_name(last), *chosen], stop_at=chosen)
        first = only(chosen or [n.name for n in part.node if n.op == "Placeholder"], "inputs")
        _make_input(next(node for node in part.node if node.name == first), selection)
        check_nodes(part, limits)
        graph = graph_with(needed_part(part, [node_name(last), first]), BUILDERS)
        for op in graph.get_operations():
            limits.check(op)
        for node in part.node:
            if node.op == "Const" and VARIABLE_ATTR in node.attr and node.name != first:
                variable = str(read_attr(node.attr[VARIABLE_ATTR]))
                graph.get_operation_by_name(node.name).attrs[VARIABLE_ATTR] = (
                    variable and valid_name(variable)
                )
        x, y = (graph.get_tensor_by_name(n if ":" in n else f"{n}:0") for n in (first, last))
        frozen = freeze([x], [y], {})
        return imported_network(replace(frozen, input_names=(first,)))
