"""Nested lists, tuples, named tuples and dicts, taken apart and put together again."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from slimnet._base.limits import MAX_NESTING


def deeper(depth: int) -> int:
    """Count one more level of a structure; raise ValueError past the limit."""
    if depth >= MAX_NESTING:
        raise ValueError(
            f"lists or dicts are nested past the limit of {MAX_NESTING}, or one contains itself"
        )
    return depth + 1


def flatten(structure: Any) -> list[Any]:
    """Return the leaves, in the order that `map_leaves` visits them."""
    leaves: list[Any] = []
    map_leaves(leaves.append, structure)
    return leaves


def map_leaves(function: Callable[[Any], Any], structure: Any, depth: int = 0) -> Any:
    """Return the same structure with `function` applied to each leaf."""
    if isinstance(structure, Mapping):
        mapped = {key: map_leaves(function, item, deeper(depth)) for key, item in structure.items()}
        if not isinstance(structure, dict) or type(structure) is dict:
            return mapped
        # A subclass's constructor may need more than the items, as a defaultdict's does.
        same_kind = structure.copy()
        same_kind.update(mapped)
        return same_kind
    if isinstance(structure, list | tuple):
        items = [map_leaves(function, item, deeper(depth)) for item in structure]
        kind: Any = type(structure)
        return kind(*items) if hasattr(structure, "_fields") else kind(items)
    return function(structure)


def pack_like(structure: Any, leaves: Iterable[Any]) -> Any:
    """Return `structure` with its leaves replaced, in order, by `leaves`."""
    remaining = iter(leaves)
    return map_leaves(lambda _: next(remaining), structure)
