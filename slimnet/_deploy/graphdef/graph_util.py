"""Freezing and trimming of GraphDefs, as in TensorFlow 1."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from slimnet._base import dtypes
from slimnet._base.shapes import TensorShape
from slimnet._deploy.frozen import freeze
from slimnet._deploy.graphdef.nodes import become, graph_def_of, imported, needed_part, node_name
from slimnet._formats.graph_messages import write_attr
from slimnet._graph.operation import Operation
from slimnet._runtime.session import Session


def _as_names(names: Iterable[str], argument: str) -> list[str]:
    if isinstance(names, str | bytes):
        raise TypeError(f"`{argument}` is a list of names, not the text {names!r}")
    return list(names)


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
