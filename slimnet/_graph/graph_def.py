"""Graphs to and from GraphDef, TensorFlow's wire format."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from graphlib import CycleError, TopologicalSorter
from typing import Any

from slimnet._base.collector import collector_paused
from slimnet._base.limits import MAX_PADDED_ELEMENTS, MAX_UNLISTED_PARTS
from slimnet._base.shapes import TensorShape
from slimnet._formats.graph_messages import count_omitted, messages, read_attr, write_attr
from slimnet._graph.graph import Graph
from slimnet._graph.op_def import REGISTRY, REQUIRED, convert_to_tensor
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.scopes import get_default_graph

# The GraphDef version of TensorFlow 1.15, and the last in which a placeholder's empty shape meant
# an unknown one.
_PRODUCER = 134
_LAST_WITH_AMBIGUOUS_SCALARS = 21
# Attributes of TensorFlow's ops that change no result here, whatever they are.
_HINTS = frozenset(
    {"use_cudnn_on_gpu", "use_locking", "validate_shape", "incompatible_shape_error", "grad_a",
     "grad_b", "container", "shared_name"}
)  # fmt: skip


def GraphDef(**fields: Any) -> Any:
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
    op_dict: Any = None,
    producer_op_list: Any = None,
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
    op_dict, producer_op_list
        Hints that are ignored.

    Returns
    -------
    list of Operation or Tensor, or None
        What `return_elements` names.

    Raises
    ------
    ValueError
        If the GraphDef is malformed; no op is added then. One error lists all the op types that
        slimnet lacks.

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
    _check_claims(graph_def)
    replacements = {
        _tensor_name(key): convert_to_tensor(value) for key, value in (input_map or {}).items()
    }
    missing = [key for key in replacements if key[0] not in nodes]
    if missing:
        raise ValueError(f"input_map names tensors that are not in the GraphDef: {missing}")
    imported: dict[str, Operation] = {}
    is_old = graph_def.versions.producer <= _LAST_WITH_AMBIGUOUS_SCALARS
    scope = "import" if name is None else name
    with collector_paused(), graph._all_or_nothing(), graph.name_scope(scope):
        for node in nodes.values():
            imported[node.name] = _import_node(graph, node, imported, replacements, is_old)
        if return_elements is None:
            return None
        return [_element(wanted, imported, replacements) for wanted in return_elements]


def graph_with(
    graph_def: Any, builders: Mapping[str, Callable[..., Tensor | None]]
) -> dict[str, Operation]:
    """Read a GraphDef into a new graph, with some types of node spelled in our own ops.

    A builder takes a node and its inputs. It gives the first output, or None for a plain import.
    The result has the op for each node. Its name may differ, since a graph's ignore letter case.
    """
    nodes = _ordered_nodes(graph_def, builders)
    _check_claims(graph_def)
    is_old = graph_def.versions.producer <= _LAST_WITH_AMBIGUOUS_SCALARS
    imported: dict[str, Operation] = {}
    with collector_paused(), Graph().as_default() as graph:
        for name, node in nodes.items():
            y = None
            if node.op in builders:
                keys = [_tensor_name(text) for text in node.input if not text.startswith("^")]
                with _naming(node), graph.name_scope(f"{name}/{node.op}/"):
                    y = builders[node.op](node, *(_tensor(key, imported, {}) for key in keys))
            if y is None:
                imported[name] = _import_node(graph, node, imported, {}, is_old)
            else:
                imported[name] = REGISTRY["Identity"].create(y, name=name)
    return imported


def own_graph(data: bytes) -> Graph:
    """Read the bytes of what `to_graph_def` wrote into a new graph, or raise ValueError."""
    from google.protobuf.message import DecodeError

    try:
        graph_def = GraphDef().FromString(data)
    except DecodeError:
        raise ValueError("its graph is not a GraphDef") from None
    # slimnet writes every element, so none of its files takes more memory than its size suggests.
    for node, n_omitted, _ in _constants(graph_def):
        if n_omitted:
            raise ValueError(f"the constant {node.name!r} lacks {n_omitted:,} of its values")
    with Graph().as_default() as graph:
        import_graph_def(graph_def, name="")
    return graph


def _constants(graph_def: Any) -> Iterator[tuple[Any, int, bool]]:
    for node in graph_def.node:
        if node.op == "Const" and "value" in node.attr:
            with _naming(node):
                yield node, *count_omitted(node.attr["value"].tensor)


def _check_claims(graph_def: Any) -> None:
    """Refuse a small GraphDef that would take much memory to import."""
    n_padded = sum(n_omitted for _, n_omitted, are_stored in _constants(graph_def) if are_stored)
    if n_padded > MAX_PADDED_ELEMENTS:
        raise ValueError(
            f"the GraphDef's constants omit {n_padded:,} values, and the limit is "
            f"{MAX_PADDED_ELEMENTS:,}"
        )
    n_parts = sum(
        max(node.attr[key].i, 0)
        for node in graph_def.node
        for key in ("num", "num_split")
        if key in node.attr
    )
    if n_parts > MAX_UNLISTED_PARTS and n_parts > (
        limit := MAX_UNLISTED_PARTS + graph_def.ByteSize()
    ):
        raise ValueError(
            f"the GraphDef splits tensors into {n_parts:,} parts, and the limit for its size is "
            f"{limit:,}"
        )


@contextmanager
def _naming(node: Any) -> Iterator[None]:
    """Report as ValueError whatever a node's attributes make its op's own checks raise."""
    try:
        yield
    except (TypeError, ValueError, AttributeError, IndexError) as error:
        raise ValueError(f"cannot import the node {node.name!r} ({node.op}): {error}") from None


def _element(
    name: str, imported: dict[str, Operation], replacements: dict[tuple[str, int], Tensor]
) -> Tensor | Operation:
    key = _tensor_name(name)
    if key[0] not in imported:
        raise ValueError(f"return_elements names {name!r}, which is not in the GraphDef")
    return _tensor(key, imported, replacements) if ":" in name else imported[key[0]]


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
    own = outputs[key[1]]
    tensor = replacements.get(key, own)
    if tensor.dtype is not own.dtype or tensor.graph is not own.graph:
        raise ValueError(f"input_map cannot put {tensor!r} for {own!r}: its type or graph differs")
    return tensor


def _ordered_nodes(graph_def: Any, also_known: Iterable[str] = ()) -> dict[str, Any]:
    nodes = {node.name: node for node in graph_def.node}
    if len(nodes) != len(graph_def.node):
        raise ValueError("two nodes of the GraphDef have the same name")
    # Types that start with an underscore exist only inside plans, which trust their attributes.
    unknown = {n.op for n in nodes.values() if n.op not in REGISTRY or n.op.startswith("_")}
    if unknown := unknown.difference(also_known):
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


def _declared_attrs(node: Any) -> dict[str, Any]:
    attrs = dict(REGISTRY[node.op].attrs)
    for key, default in attrs.items():
        if key in node.attr:
            attrs[key] = value = read_attr(node.attr[key])
            is_like_default = default is REQUIRED or type(value) is type(default)
            items = value if isinstance(value, tuple) else ()
            if not is_like_default or any(type(item) is not int for item in items):
                raise ValueError(f"the attribute {key!r} cannot be {value!r}")
    return attrs


def _check_other_attrs(node: Any, op: Operation) -> None:
    """Refuse an option that is switched on but would have no effect, or a type that is not so."""
    implied = op.definition.implied_attrs(op)
    for key, message in node.attr.items():
        if key in op.attrs or key in _HINTS or key.startswith("_"):
            continue
        value = read_attr(message)
        if message.HasField("tensor") or (value != implied[key] if key in implied else value):
            raise ValueError(f"the attribute {key!r} cannot be {value!r}")


def _import_node(
    graph: Graph,
    node: Any,
    imported: dict[str, Operation],
    replacements: dict[tuple[str, int], Tensor],
    is_old: bool,
) -> Operation:
    definition = REGISTRY[node.op]
    inputs = [
        _tensor(_tensor_name(text), imported, replacements)
        for text in node.input
        if not text.startswith("^")
    ]
    before = [imported[_tensor_name(text)[0]] for text in node.input if text.startswith("^")]
    with _naming(node):
        if definition.random and len(inputs) >= len(definition.signature.arguments):
            raise ValueError("it has too many inputs")
        attrs = _declared_attrs(node)
        if is_old and node.op == "Placeholder" and attrs["shape"].sizes == ():
            attrs["shape"] = TensorShape(None)
        with graph.control_dependencies(before), graph.device(node.device or graph.scopes.device):
            op = graph.add_op(definition, graph.unique_name(node.name), inputs, attrs)
        _check_other_attrs(node, op)
        if "_output_shapes" in node.attr and not replacements:
            shapes = read_attr(node.attr["_output_shapes"])
            for tensor, shape in zip(op.outputs, shapes, strict=False):
                tensor.set_shape(shape)
    return op
