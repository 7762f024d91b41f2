"""Freezing and trimming of GraphDefs, as in TensorFlow 1."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from typing import Any

from slimnet._base import dtypes
from slimnet._base.shapes import TensorShape
from slimnet._deploy.frozen import Frozen, freeze
from slimnet._formats.graph_messages import write_attr
from slimnet._graph.graph import Graph
from slimnet._graph.graph_def import GraphDef, import_graph_def, to_graph_def
from slimnet._graph.operation import Operation
from slimnet._runtime.session import Session


def node_name(reference: str) -> str:
    """Return the node that ``"node"``, ``"node:1"`` or ``"^node"`` refers to."""
    return reference.lstrip("^").partition(":")[0]


def _as_names(names: Iterable[str], argument: str) -> list[str]:
    if isinstance(names, str | bytes):
        raise TypeError(f"`{argument}` is a list of names, not the text {names!r}")
    return list(names)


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


def extract_sub_graph(graph_def: Any, dest_nodes: Iterable[str]) -> Any:
    """Return a new GraphDef of some nodes and all that they need.

    Parameters
    ----------
    graph_def : GraphDef
    dest_nodes : list of str
        The names of ops.

    Examples
    --------
    >>> x = sn.constant(1.0, name="x")
    >>> y, unused = sn.square(x, name="y"), sn.exp(x)
    >>> [node.name for node in sn.graph_util.extract_sub_graph(x.graph.as_graph_def(), ["y"]).node]
    ['x', 'y']
    """
    return needed_part(graph_def, _as_names(dest_nodes, "dest_nodes"))


def convert_variables_to_constants(
    sess: Session,
    input_graph_def: Any,
    output_node_names: Iterable[str],
    variable_names_whitelist: Iterable[str] | None = None,
    variable_names_blacklist: Iterable[str] | None = None,
) -> Any:
    """Return what some ops need of a GraphDef, with each variable's value as a constant.

    Parameters
    ----------
    sess : Session
        Holds the values.
    input_graph_def : GraphDef
    output_node_names : list of str
    variable_names_whitelist, variable_names_blacklist : list of str, optional
        The only variables to convert, and variables to leave.

    Returns
    -------
    GraphDef

    Examples
    --------
    >>> y = sn.square(sn.Variable(3.0), name="y")
    >>> with sn.Session() as session:
    ...     session.run(sn.global_variables_initializer())
    ...     frozen = sn.graph_util.convert_variables_to_constants(session, session.graph_def, ["y"])
    >>> print(sn.Session().run(*sn.import_graph_def(frozen, return_elements=["y:0"])))
    9.0
    """
    frozen = needed_part(input_graph_def, _as_names(output_node_names, "output_node_names"))
    variables = {node.name: node for node in frozen.node if node.op == "VariableV2"}
    names = variables.keys() - _as_names(variable_names_blacklist or (), "variable_names_blacklist")
    if variable_names_whitelist is not None:
        names &= set(_as_names(variable_names_whitelist, "variable_names_whitelist"))
    for name, value in sess._read_values(sorted(names)).items():
        become(variables[name], "Const", dtype=dtypes.as_dtype(value.dtype), value=value)
    return frozen


def remove_training_nodes(input_graph: Any, protected_nodes: Iterable[str] | None = None) -> Any:
    """Return a GraphDef without the ``Identity`` and ``CheckNumerics`` nodes that others read.

    Parameters
    ----------
    input_graph : GraphDef
    protected_nodes : list of str, optional
        Nodes to keep. Those with a control dependency, to or from them, stay as well.

    Examples
    --------
    >>> y = sn.square(sn.identity(sn.constant(1.0, name="x")), name="y")
    >>> [node.name for node in sn.graph_util.remove_training_nodes(y.graph.as_graph_def()).node]
    ['x', 'y']
    """
    whole = needed_part(input_graph, [node.name for node in input_graph.node])
    references = [text for node in whole.node for text in node.input]
    removable = set(map(node_name, references)).difference(
        _as_names(protected_nodes or (), "protected_nodes"),
        (text[1:] for text in references if text.startswith("^")),
    )
    sources = {
        node.name: node.input[0]
        for node in whole.node
        if node.op in ("Identity", "CheckNumerics") and len(node.input) == 1
        if node.name in removable
    }
    kept = [node for node in whole.node if node.name not in sources]
    for node in kept:
        for index, text in enumerate(node.input):
            for _ in sources:
                if node_name(text) not in sources:
                    break
                text = sources[node_name(text)]
            node.input[index] = text
    return needed_part(whole, [node.name for node in kept])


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


def _depends_on_mode(op: Operation) -> bool:
    is_source = op.type.startswith("Placeholder")
    is_training = op.attrs.get("is_training", op.definition.has_effects and not is_source)
    return bool(is_training) or op.type in ("Switch", "PlaceholderWithDefault")


def optimize_for_inference(
    input_graph_def: Any,
    input_node_names: Iterable[str],
    output_node_names: Iterable[str],
    placeholder_type_enum: Any,
    toco_compatible: bool = False,
) -> Any:
    """Return the part of a frozen GraphDef between some nodes, with less to compute.

    Constants are folded, batch norm goes into the weights before it, and identities are dropped.
    A graph that still has variables, randomness, a `cond`, a placeholder with a default or a layer
    in training mode is only trimmed.

    Parameters
    ----------
    input_graph_def : GraphDef
    input_node_names, output_node_names : list of str
        They keep their names. The inputs become placeholders.
    placeholder_type_enum : int or list of int
        The ``as_datatype_enum`` of all the inputs' type, or of each one's.
    toco_compatible : bool
        A hint that is ignored: nothing is ever fused that the converter cannot read.

    Returns
    -------
    GraphDef

    Examples
    --------
    >>> x = sn.placeholder(sn.float32, [2], name="x")
    >>> y = sn.multiply(sn.identity(x), sn.sqrt(4.0), name="y")
    >>> lean = sn.graph_util.optimize_for_inference(
    ...     y.graph.as_graph_def(), ["x"], ["y"], sn.float32.as_datatype_enum
    ... )
    >>> [node.op for node in lean.node]
    ['Placeholder', 'Const', 'Mul']
    """
    inputs = _as_names(input_node_names, "input_node_names")
    outputs = _as_names(output_node_names, "output_node_names")
    types = placeholder_type_enum
    if not isinstance(types, Sequence):
        types = [types] * len(inputs)
    if len(types) != len(inputs):
        raise ValueError(f"there are {len(inputs)} inputs, but {len(types)} placeholder types")
    part = needed_part(input_graph_def, inputs + outputs, stop_at=set(inputs))
    wanted = dict(zip(inputs, map(dtypes.as_dtype, types), strict=True))
    for node in part.node:
        if node.name in wanted and node.op == "Placeholder":
            write_attr(node.attr["dtype"], wanted[node.name])
        elif node.name in wanted:
            become(node, "Placeholder", dtype=wanted[node.name], shape=TensorShape(None))
    graph = imported(part)
    ops, ends = graph.get_operations(), list(map(graph.get_operation_by_name, outputs))
    if any(map(_depends_on_mode, ops)) or any(len(op.outputs) != 1 for op in ends):
        return remove_training_nodes(part, inputs + outputs)
    fed = [op.outputs[0] for op in ops if op.type == "Placeholder"]
    return graph_def_of(freeze(fed, [op.outputs[0] for op in ends], {}))
