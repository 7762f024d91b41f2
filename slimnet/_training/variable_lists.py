"""Reading the lists of variables that users pass."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from slimnet._variables.variable import Variable


def flat_variables(items: Any) -> list[Any]:
    """Return the leaves of nested collections, once each, and partitioned variables' parts."""
    if isinstance(items, Mapping):
        items = items.values()
    # Tensors and plain variables have an `op`; they could be iterated too, over their rows.
    if hasattr(items, "op") or isinstance(items, str) or not isinstance(items, Iterable):
        return [items]
    return list(dict.fromkeys(leaf for item in items for leaf in flat_variables(item)))


def stored_name(variable: Variable) -> str:
    """Return a variable's name in checkpoints. The parts of a partitioned one share theirs."""
    place = variable._save_slice_info
    return variable.op.name if place is None else place.full_name
