"""Graphs to and from GraphDef, TensorFlow's wire format."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

from slimnet._formats.graph_messages import messages, read_attr, write_attr
from slimnet._graph.graph import Graph
from slimnet._graph.op_def import REGISTRY, REQUIRED, convert_to_tensor
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.scopes import get_default_graph

# The GraphDef version of TensorFlow 1.15. Below 22, an empty shape meant an unknown one.
_PRODUCER = 134


def GraphDef(**fields: Any) -> Any:  # noqa: N802
    """Create a GraphDef message, which reads and writes the same bytes as TensorFlow's.

    Parameters
    ----------
    **fields
        Initial values of the fields ``node`` and ``versions``.

    Examples
    --------
    >>> one = sn.constant(1.0, name="one")
    >>> graph_def = sn.GraphDef()
    >>> _ = graph_def.ParseFromString(one.graph.as_graph_def().SerializeToString())
    >>> [(node.name, node.op) for node in graph_def.node]
    [('one', 'Const')]
    """
    return messages().GraphDef(**fields)


def to_graph_def(operations: Iterable[Operation], add_shapes: bool = False) -> Any:
    """Write ops as a GraphDef."""
    graph_def = GraphDef()
    graph_def.versions.producer = _PRODUCER
    for op in operations:
        node = graph_def.node.add(name=op.name, op=op.type, device=op.device)
        node.input.extend(x.name if x.value_index else x.op.name for x in op.inputs)
        node.input.extend(f"^{before.name}" for before in op.control_inputs)
        for name, value in op.definition.all_attrs(op).items():
            write_attr(node.attr[name], value)
        if add_shapes and op.outputs:
            write_attr(node.attr["_output_shapes"], tuple(y.shape for y in op.outputs))
    return graph_def


def import_graph_def(
    graph_def: Any,
    input_map: Mapping[str, Any] | None = None,
    return_elements: Iterable[str] | None = None,
    name: str | None = None,
) -> list[Any] | None:
    """Add the ops of a GraphDef to the default graph.

    Parameters
    ----------
    graph_def : GraphDef
        One of slimnet's, or of TensorFlow's.
    input_map : dict, optional
        Tensors of the default graph to read in place of the named tensors of `graph_def`.
    return_elements : list of str, optional
        Names in `graph_def`: ``"op"`` for an op, ``"op:0"`` for a tensor.
    name : str, optional
        The name scope of the new ops. The default is ``"import"``; ``""`` adds none.

    Returns
    -------
    list of Operation or Tensor, or None
        What `return_elements` names.

    Raises
    ------
    ValueError
        If the GraphDef is malformed. One error lists all the op types that slimnet lacks.

    Examples
    --------
    >>> with sn.Graph().as_default() as source:
    ...     y = sn.square(sn.placeholder(sn.float32, name="x"), name="y")
    >>> (y,) = sn.import_graph_def(source.as_graph_def(), {"x": sn.constant(3.0)}, ["y:0"])
    >>> print(y.name, sn.Session().run(y))
    import/y:0 9.0
    """
    if not hasattr(graph_def, "node"):
        raise TypeError(f"expected a GraphDef, but got {type(graph_def).__name__}")
    graph = get_default_graph()
    nodes = _ordered_nodes(graph_def)
    replacements = {
        _tensor_name(key): convert_to_tensor(value) for key, value in (input_map or {}).items()
    }
    missing = [key for key in replacements if key[0] not in nodes]
    if missing:
        raise ValueError(f"input_map names tensors that are not in the GraphDef: {missing}")
    imported: dict[str, Operation] = {}
    with graph.name_scope("import" if name is None else name):
        for node in nodes.values():
            imported[node.name] = _import_node(graph, node, imported, replacements)
    if return_elements is None:
        return None
    elements: list[Any] = []
    for wanted in return_elements:
        key = _tensor_name(wanted)
        if key[0] not in imported:
            raise ValueError(f"return_elements names {wanted!r}, which is not in the GraphDef")
        elements.append(_tensor(key, imported, replacements) if ":" in wanted else imported[wanted])
    return elements


def _tensor_name(text: str) -> tuple[str, int]:
    name, colon, index = text.lstrip("^").partition(":")
    if colon and not index.isdecimal():
        raise ValueError(f"{text!r} is not the name of a tensor")
    return name, int(index or 0)


def _tensor(
    key: tuple[str, int],
    imported: dict[str, Operation],
    replacements: dict[tuple[str, int], Tensor],
) -> Tensor:
    outputs = imported[key[0]].outputs
    if key[1] >= len(outputs):
        raise ValueError(f"the GraphDef refers to output {key[1]} of {key[0]!r}, which has none")
    return replacements.get(key, outputs[key[1]])


def _ordered_nodes(graph_def: Any) -> dict[str, Any]:
    nodes = {node.name: node for node in graph_def.node}
    if len(nodes) != len(graph_def.node):
        raise ValueError("two nodes of the GraphDef have the same name")
    # Types that start with an underscore exist only inside plans, which trust their attributes.
    unknown = {n.op for n in nodes.values() if n.op not in REGISTRY or n.op.startswith("_")}
    if unknown:
        raise ValueError(
            f"the GraphDef has ops that are not supported: {', '.join(sorted(unknown))}"
        )
    needs = {name: [_tensor_name(text)[0] for text in node.input] for name, node in nodes.items()}
    seen: set[str] = set()
    in_order = True
    for name, sources in needs.items():
        for source in sources:
            if source not in nodes:
                raise ValueError(
                    f"the node {name!r} reads {source!r}, which is not in the GraphDef"
                )
            in_order &= source in seen
        seen.add(name)
    if in_order:
        return nodes
    try:
        return {name: nodes[name] for name in TopologicalSorter(needs).static_order()}
    except CycleError as error:
        raise ValueError(f"the GraphDef has a cycle through {error.args[1][0]!r}") from None


def _import_node(
    graph: Graph,
    node: Any,
    imported: dict[str, Operation],
    replacements: dict[tuple[str, int], Tensor],
) -> Operation:
    definition = REGISTRY[node.op]
    inputs = [
        _tensor(_tensor_name(text), imported, replacements)
        for text in node.input
        if not text.startswith("^")
    ]
    if any(tensor.graph is not graph for tensor in inputs):
        raise ValueError(f"input_map gives {node.name!r} a tensor of another graph")
    before = [imported[_tensor_name(text)[0]] for text in node.input if text.startswith("^")]
    try:
        attrs = dict(definition.attrs)
        for key, default in definition.attrs.items():
            if key in node.attr:
                attrs[key] = read_attr(node.attr[key])
                if default is not REQUIRED and type(attrs[key]) is not type(default):
                    raise ValueError(f"the attribute {key!r} cannot be {attrs[key]!r}")
        with graph.control_dependencies(before), graph.device(node.device or graph.scopes.device):
            op = graph.add_op(definition, graph.unique_name(node.name), inputs, attrs)
        if "_output_shapes" in node.attr and not replacements:
            for tensor, shape in zip(
                op.outputs, read_attr(node.attr["_output_shapes"]), strict=False
            ):
                tensor.set_shape(shape)
    except (TypeError, ValueError, AttributeError, IndexError) as error:
        raise ValueError(f"cannot import the node {node.name!r} ({node.op}): {error}") from None
    return op
