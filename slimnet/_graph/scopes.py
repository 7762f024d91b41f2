"""The default graph, and the functions that act on it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from slimnet._base.nest import deeper
from slimnet._graph.defaults import STACKS
from slimnet._graph.graph import Graph
from slimnet._graph.operand import Operand
from slimnet._graph.operation import Operation

_global_graph = Graph()


def get_default_graph() -> Graph:
    """Return the graph that new ops go to.

    Examples
    --------
    >>> sn.constant(1.0).graph is sn.get_default_graph()
    True
    """
    graph: Graph = STACKS.graphs[-1] if STACKS.graphs else _global_graph
    return graph


def reset_default_graph() -> None:
    """Replace the global default graph with an empty one.

    Examples
    --------
    >>> one = sn.constant(1.0)
    >>> sn.reset_default_graph()
    >>> sn.get_default_graph().get_operations()
    []
    """
    global _global_graph
    if STACKS.graphs:
        raise AssertionError(
            "reset_default_graph cannot clear a graph that a `with` block made the default; "
            "leave the block and create a new Graph"
        )
    _global_graph = Graph()


def graph_of(values: Iterable[Any]) -> Graph:
    """Return the graph of the first tensor, variable or op in nested `values`, or the default."""
    return _first_graph(values) or get_default_graph()


def _first_graph(values: Iterable[Any], depth: int = 0) -> Graph | None:
    for value in values:
        if isinstance(value, Operation):
            return value.graph
        if isinstance(value, Operand):
            return value._as_graph_element().graph
        if isinstance(value, list | tuple) and (graph := _first_graph(value, deeper(depth))):
            return graph
    return None


@contextmanager
def name_scope(
    name: str | None, default_name: str | None = None, values: Iterable[Any] | None = None
) -> Iterator[str]:
    """Prefix the names of the ops created in a `with` block.

    Parameters
    ----------
    name : str or None
        The scope. It gets a suffix if it was used before, unless it ends in a slash.
    default_name : str, optional
        Used if `name` is None.
    values : sequence, optional
        Tensors whose graph becomes the default within the block.

    Yields
    ------
    str
        The full scope with a closing slash. As an op's name it means the scope's own name.

    Examples
    --------
    >>> with sn.name_scope("layer"):
    ...     sn.constant(1.0, name="one").name
    'layer/one:0'
    """
    graph = graph_of(() if values is None else values)
    with graph.as_default(), graph.name_scope(default_name if name is None else name) as scope:
        yield scope


def control_dependencies(control_inputs: Iterable[Any] | None) -> AbstractContextManager[None]:
    """Make the ops created in a `with` block run after others.

    A variable read within the block sees what those ops wrote to it.

    Parameters
    ----------
    control_inputs : sequence of Operation or Tensor, or None
        None clears the dependencies of the enclosing blocks.

    Examples
    --------
    >>> count = sn.Variable(0)
    >>> with sn.control_dependencies([count.assign_add(1)]):
    ...     doubled = 2 * count
    >>> with sn.Session() as session:
    ...     session.run(count.initializer)
    ...     print(session.run(doubled))
    2
    """
    return get_default_graph().control_dependencies(control_inputs)


def device(
    device_name: str | None = None, *, device_name_or_function: str | None = None
) -> AbstractContextManager[None]:
    """Ask for the ops created in a `with` block to run on a device.

    Parameters
    ----------
    device_name, device_name_or_function : str or None
        ``"/cpu:0"`` or ``"/gpu:0"``. An op that asks for the GPU takes its `Session` there.

    Examples
    --------
    >>> with sn.device("/cpu:0"):
    ...     sn.constant(1.0).device
    '/cpu:0'
    """
    return get_default_graph().device(device_name, device_name_or_function=device_name_or_function)


def add_to_collection(name: Any, value: Any) -> None:
    """Append a value to a collection of the default graph.

    Parameters
    ----------
    name : str
        The collection; `GraphKeys` has the standard ones.
    value : object

    Examples
    --------
    >>> sn.add_to_collection("widths", 32)
    >>> sn.get_collection("widths")
    [32]
    """
    get_default_graph().add_to_collection(name, value)


def add_to_collections(names: Any, value: Any) -> None:
    """Append a value to several collections of the default graph.

    Parameters
    ----------
    names : sequence of str
    value : object

    Examples
    --------
    >>> sn.add_to_collections(["a", "b"], 1)
    >>> sn.get_collection("b")
    [1]
    """
    get_default_graph().add_to_collections(names, value)


def get_collection(key: Any, scope: str | None = None) -> list[Any]:
    """Return a copy of a collection of the default graph.

    Parameters
    ----------
    key : str
    scope : str, optional
        A regular expression that the start of an item's ``name`` must match.

    Returns
    -------
    list

    Examples
    --------
    >>> sn.get_collection("nothing")
    []
    """
    return get_default_graph().get_collection(key, scope)


def get_collection_ref(key: Any) -> list[Any]:
    """Return a collection of the default graph itself, for changing in place.

    Parameters
    ----------
    key : str

    Returns
    -------
    list

    Examples
    --------
    >>> sn.get_collection_ref("widths").append(8)
    >>> sn.get_collection("widths")
    [8]
    """
    return get_default_graph().get_collection_ref(key)
