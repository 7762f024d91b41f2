"""Reads a frozen TensorFlow graph, a ``.pb`` file, as a network."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from slimnet._base import dtypes
from slimnet._base.limits import MAX_MESSAGE_BYTES
from slimnet._base.shapes import Sizes, TensorShape
from slimnet._deploy.constants import VARIABLE_ATTR, valid_name
from slimnet._deploy.frozen import freeze
from slimnet._deploy.graphdef.builders import BUILDERS
from slimnet._deploy.graphdef.functions import inline_calls
from slimnet._deploy.graphdef.loops import restore_layers
from slimnet._deploy.graphdef.nodes import become, needed_part, node_name
from slimnet._deploy.graphdef.write import INTERFACE_ATTR, OUTPUT_ATTR
from slimnet._deploy.importing.imported import (
    Batching,
    Imported,
    Selection,
    batchings,
    first_that_works,
)
from slimnet._deploy.importing.limits import Limits
from slimnet._deploy.importing.variables import as_value_errors, imported_network
from slimnet._deploy.interface import Interface, interface_from_json
from slimnet._deploy.naming import distinct
from slimnet._formats.bounded import read_bounded
from slimnet._formats.graph_messages import read_attr, read_shape
from slimnet._formats.protobuf import decoding
from slimnet._graph.graph_def import GraphDef, graph_with

# Older graphs end with their library of functions, which is empty, instead of their versions.
_EMPTY_LIBRARY = b"\x12\x00"
_NEWER_NAMES = dict.fromkeys(("FusedBatchNorm", "FusedBatchNormV2"), "FusedBatchNormV3")
_VARIABLES = ("Variable", "VariableV2", "VarHandleOp")


def parsed(data: bytes) -> Any:
    """Return the GraphDef that some bytes hold, or raise ValueError."""
    graph_def = GraphDef()
    with decoding("it is cut short, damaged or no binary GraphDef"):
        graph_def.ParseFromString(data)
    if not graph_def.node:
        raise ValueError("it has no nodes, so it is no frozen GraphDef")
    return graph_def


def _output_names(graph_def: Any, data: bytes, selection: Selection) -> list[str]:
    is_ours = OUTPUT_ATTR in graph_def.node[0].attr
    # A message that is cut between two nodes still parses.
    is_whole = graph_def.HasField("versions") or data.endswith(_EMPTY_LIBRARY)
    if not is_whole and (is_ours or selection.outputs is None):
        advice = "" if is_ours else "; if it is whole, name its `outputs`"
        raise ValueError(f"it seems cut short, as no versions follow its nodes{advice}")
    if selection.outputs is not None:
        return list(selection.outputs)
    if is_ours:
        return list(map(str, np.ravel(read_attr(graph_def.node[0].attr[OUTPUT_ATTR]))))
    read = {node_name(text) for node in graph_def.node for text in node.input}
    sources = ("Const", "NoOp", "Placeholder", "Assert")
    return [
        node.name for node in graph_def.node if node.name not in read and node.op not in sources
    ]


def _declared(node: Any, is_alone: bool) -> Sizes | None:
    if not node.op.startswith("Placeholder") or "shape" not in node.attr:
        return None
    sizes = read_shape(node.attr["shape"].shape)
    # Old graphs give the shape of a scalar where they know none.
    return None if sizes == () and is_alone else sizes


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


@as_value_errors()
def _built(
    part: Any, n_bytes: int, outputs: list[str], interface: Interface, batching: Batching,
    sizes: Mapping[str, Sizes]
) -> Imported:  # fmt: skip
    limits = Limits(n_bytes)
    for node in part.node:
        if node.name in sizes:
            is_fed = node.op.startswith("Placeholder")
            dtype = read_attr(node.attr["dtype"]) if is_fed else dtypes.float32
            become(node, "Placeholder", dtype=dtype, shape=TensorShape(sizes[node.name]))
    check_nodes(part, limits)
    ops = graph_with(needed_part(part, [*map(node_name, outputs), *sizes]), BUILDERS)
    for op in next(iter(ops.values())).graph.get_operations():
        limits.check(op)
    for node in part.node:
        if node.op == "Const" and VARIABLE_ATTR in node.attr:
            variable = str(read_attr(node.attr[VARIABLE_ATTR]))
            ops[node.name].attrs[VARIABLE_ATTR] = variable and valid_name(variable)
    inputs = [ops[name].outputs[0] for name in sizes]
    ends = [ops[node_name(name)].outputs[int(name.partition(":")[2] or 0)] for name in outputs]
    names = tuple(distinct(name.removesuffix(":0") for name in outputs))
    frozen = replace(freeze(inputs, ends, {}), input_names=tuple(sizes), output_names=names)
    return imported_network(replace(frozen, interface=interface), batching)


def load(path: str, selection: Selection) -> Imported:
    """Read the network that `selection` picks, or raise ValueError."""
    data = read_bounded(path, MAX_MESSAGE_BYTES)
    with as_value_errors():
        graph_def = parsed(data)
        outputs = _output_names(graph_def, data, selection)
        notes = graph_def.node[0].attr.get(INTERFACE_ATTR)
        interface = interface_from_json(json.loads(notes.s)) if notes else Interface()
        chosen = list(map(node_name, selection.inputs or ()))
        if selection.is_whole and OUTPUT_ATTR in graph_def.node[0].attr:
            chosen = [node.name for node in graph_def.node if node.op == "Placeholder"]
        restore_layers(graph_def)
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
        part = needed_part(graph_def, [*map(node_name, outputs), *chosen], stop_at=chosen)
        nodes = {node.name: node for node in part.node}
        inputs = chosen or [node.name for node in part.node if node.op == "Placeholder"]
        declared = {name: _declared(nodes[name], len(inputs) == 1) for name in inputs}
        build = partial(_built, part, len(data), outputs, interface)
        known = {name: end.batch_axis for name, end in interface.inputs.items()}
        found = (
            [Batching(None, {x: known[x] for x in inputs})]
            if known.keys() >= set(inputs)
            else batchings(declared)
        )
        return first_that_works(
            partial(batching.built, build, declared, selection, may_be_open=batching.size is None)
            for batching in found
        )
