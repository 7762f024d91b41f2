"""Refuses the sizes in a file that no network of that file's size would have."""

from __future__ import annotations

import math
from collections.abc import Iterable

from slimnet._graph.operation import Operation, Tensor

MAX_UNROLLED = 50_000
"""The ops that a file's loops may come to. The size of the file does not bound them."""

_TENSOR_ELEMENTS = 1 << 26
_CONSTANT_ELEMENTS = 1 << 22
_ELEMENTS_PER_BYTE = 16
# A dilated window may well be larger than a small image, but not by this much.
_WINDOW_EXCESS = 256


def _count(sizes: Iterable[int | None] | None) -> int:
    return math.prod(size or 1 for size in sizes or ())


class Limits:
    """What a file of so many bytes may ask for."""

    def __init__(self, n_bytes: int) -> None:
        self._most = _TENSOR_ELEMENTS + _ELEMENTS_PER_BYTE * n_bytes
        self._constants_left = _CONSTANT_ELEMENTS + _ELEMENTS_PER_BYTE * n_bytes
        self._computed: set[Tensor] = set()

    def charge_constant(self, sizes: Iterable[int | None] | None, name: str) -> None:
        """Count a constant before it is made."""
        self._constants_left -= _count(sizes)
        if self._constants_left < 0:
            raise ValueError(f"with {name!r}, its constants are far larger than the file")

    def check(self, op: Operation) -> None:
        """Check an op, after those that it reads."""
        is_computed = op.type == "Placeholder" or not self._computed.isdisjoint(op.inputs)
        if is_computed and op.type not in ("Shape", "Size"):
            self._computed.update(op.outputs)
        for y in op.outputs:
            if not is_computed and op.type not in ("Const", "Identity"):
                self.charge_constant(y.sizes, op.name)
            if _count(y.sizes) > self._most:
                raise ValueError(
                    f"{op.name} has the shape {y.shape}, but a file of this size may ask for "
                    f"{self._most:,} numbers in a tensor at most"
                )
        if "strides" in op.attrs and "padding" in op.attrs:
            _check_window(op)


def _check_window(op: Operation) -> None:
    image = op.outputs[0] if op.type.endswith("BackpropInput") else op.inputs[0]
    taps = op.attrs["ksize"][1:] if "ksize" in op.attrs else op.inputs[1].sizes or (1, 1)
    for axis in (1, 2):
        span = ((taps[axis - 1] or 1) - 1) * op.attrs.get("dilations", (1,) * 4)[axis] + 1
        padding = op.attrs.get("explicit_paddings", ())[2 * axis : 2 * axis + 2]
        longest = max(span, op.attrs["strides"][axis], *padding)
        if longest > 2 * (image.shape[axis] or 0) + _WINDOW_EXCESS:
            raise ValueError(op.explain(f"its window, stride or padding of {longest} is absurd"))
