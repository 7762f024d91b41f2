"""The sizes of a graph's variables and tensors."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from slimnet._graph.graph import Graph


def tensor_description(var: Any) -> str:
    """Describe the type and the shape of a tensor or a variable.

    Examples
    --------
    >>> sn.slim.model_analyzer.tensor_description(sn.ones([3, 4]))
    '(float32 3x4)'
    """
    return f"({var.dtype.name} {'x'.join(map(str, var.shape))})"


def _heading(title: str) -> list[str]:
    return ["-" * 9, title, "-" * 9]


def analyze_ops(graph: Graph, print_info: bool = False) -> int:
    """Count the elements of all tensors whose shapes are known, and list the ops if asked to.

    Examples
    --------
    >>> y = sn.constant([1.0, 2.0]) + sn.constant(1.0)
    >>> sn.slim.model_analyzer.analyze_ops(sn.get_default_graph())
    5
    """
    lines, total = _heading("Operations: name -> (type shapes) [size]"), 0
    for op in graph.get_operations():
        size = sum(y.shape.num_elements() or 0 for y in op.outputs)
        shapes = ", ".join(tensor_description(y) for y in op.outputs if y.shape)
        lines.append(f"{op.name} \t-> {shapes} [{size}]")
        total += size
    if print_info:
        print(*lines, sep="\n")
    return total


def analyze_vars(variables: Iterable[Any], print_info: bool = False) -> tuple[int, int]:
    """Return the number of elements and of bytes in variables, and list them if asked to.

    Examples
    --------
    >>> y = sn.slim.fully_connected(sn.ones([1, 3]), 2)
    >>> sn.slim.model_analyzer.analyze_vars(sn.trainable_variables())
    (8, 32)
    """
    lines, total_size, total_bytes = _heading("Variables: name (type shape) [size]"), 0, 0
    for var in variables:
        size = var.shape.num_elements() or 0
        n_bytes = size * var.dtype.size
        lines.append(f"{var.name} {tensor_description(var)} [{size}, bytes: {n_bytes}]")
        total_size, total_bytes = total_size + size, total_bytes + n_bytes
    if print_info:
        print(*lines, sep="\n")
        print(f"Total size of variables: {total_size}\nTotal bytes of variables: {total_bytes}")
    return total_size, total_bytes
