"""Names of ops and tensors, as files and graphs can hold them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from slimnet._graph.operation import Tensor


def distinct(names: Iterable[str]) -> list[str]:
    """Return names, with underscores after each that has come before."""
    found: dict[str, None] = {}
    for name in names:
        while name in found:
            name += "_"
        found[name] = None
    return list(found)


def plain_name(tensor: Tensor) -> str:
    """Return a tensor's name without ``":0"``."""
    return tensor.name.removesuffix(":0")


def numbered(base: str, uses: Counter[str]) -> str:
    """Return a name that is not among `uses`, with a number after it if need be, and enter it."""
    name = base
    while uses[name]:
        name = f"{base}_{uses[base]}"
        uses[base] += 1
    uses[name] += 1
    return name
