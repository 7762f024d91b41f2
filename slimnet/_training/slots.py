"""Variables that go with another variable, such as its momentum or its moving average."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from slimnet._graph.operation import Tensor
from slimnet._ops import sources
from slimnet._variables.variable import Variable


def create_slot(primary: Variable | Tensor, name: str, value: Callable[[], Any]) -> Variable:
    """Create an untrainable variable under the name that a TensorFlow checkpoint has for it."""
    graph = primary.graph
    # TensorFlow puts the enclosing variable scope in front, although the primary's name has it.
    scope = graph.scopes.variable_scope
    prefix = f"{scope.name}/" if scope is not None and scope.name else ""
    with graph.as_default(), graph.name_scope(None), graph.device(primary.device):
        slot = Variable(value, False, name=f"{prefix}{primary.op.name}/{name}", dtype=primary.dtype)
    place = primary._save_slice_info if isinstance(primary, Variable) else None
    if place is not None and slot.shape == primary.shape:
        ending = slot.op.name.removeprefix(prefix + primary.op.name)
        slot._save_slice_info = place._replace(full_name=place.full_name + ending)
    return slot


def create_filled_slot(primary: Variable | Tensor, name: str, number: float) -> Variable:
    """Create a slot of the primary's shape whose elements all start at `number`."""
    if not primary.shape.is_fully_defined():
        raise ValueError(f"{primary!r} cannot have a slot: its shape is not fully known")
    element = np.array(number, primary.dtype.numpy)
    return create_slot(primary, name, lambda: sources.fill(primary.shape.as_list(), element))
