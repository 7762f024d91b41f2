"""The variable that counts training steps."""

from __future__ import annotations

from typing import Any

from slimnet._base import dtypes
from slimnet._graph.graph import Graph, GraphKeys
from slimnet._graph.scopes import get_default_graph
from slimnet._variables.initializers import Zeros
from slimnet._variables.scope import get_variable
from slimnet._variables.variable import Variable


def assert_global_step(global_step_tensor: Any) -> None:
    """Raise TypeError unless this is a scalar variable or tensor of an integer type.

    Examples
    --------
    >>> sn.slim.assert_global_step(sn.Variable(0))
    """
    step = global_step_tensor
    if not hasattr(step, "op") or not step.dtype.is_integer or step.shape.rank not in (0, None):
        raise TypeError(f"the global step must be a scalar integer variable, not {step!r}")


def get_global_step(graph: Graph | None = None) -> Any:
    """Return the global step of `graph` or of the default graph, or None if it has none.

    It is the member of ``GraphKeys.GLOBAL_STEP``, or else the variable named ``global_step``.

    Examples
    --------
    >>> print(sn.slim.get_global_step())
    None
    """
    graph = graph or get_default_graph()
    steps = graph.get_collection(GraphKeys.GLOBAL_STEP) or graph.get_collection(
        GraphKeys.GLOBAL_VARIABLES, "global_step:0$"
    )
    if len(steps) > 1:
        raise ValueError(f"the graph has several global steps: {[step.name for step in steps]}")
    if steps:
        assert_global_step(steps[0])
    return steps[0] if steps else None


def create_global_step(graph: Graph | None = None) -> Variable:
    """Create the global step, at zero; raise ValueError if there is one.

    Examples
    --------
    >>> sn.slim.create_global_step()
    <Variable 'global_step:0' shape=() dtype=int64>
    """
    graph = graph or get_default_graph()
    if get_global_step(graph) is not None:
        raise ValueError('"global_step" already exists.')
    keys = [GraphKeys.GLOBAL_VARIABLES, GraphKeys.GLOBAL_STEP]
    with graph.as_default():
        step: Variable = get_variable(
            "global_step", [], dtypes.int64, Zeros(), lambda _: None, False, keys
        )
    return step


def get_or_create_global_step(graph: Graph | None = None) -> Variable:
    """Return the global step, and create it first if there is none.

    Examples
    --------
    >>> sn.slim.get_or_create_global_step() is sn.slim.get_or_create_global_step()
    True
    """
    step = get_global_step(graph)
    return create_global_step(graph) if step is None else step
