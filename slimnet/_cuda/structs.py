"""The C++ types of a kernel's arguments, as Python packs them.

Each type also writes assertions, which every compilation includes. So a declaration that differs
from its ``.cu`` file in a name, a type, a ``const`` or a place does not compile.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

MAX_ELEMENTS = 2**30

C_TYPES = {
    "bool": "bool", "int32": "int", "int64": "int64", "uint8": "unsigned char",
    "uint16": "unsigned short", "uint32": "unsigned", "uint64": "uint64", "float32": "float",
    "float64": "double",
}  # fmt: skip

Locate = Callable[[str, "Pointer", Any], int]
"""Given a field's name, its type and an array, checks the array and returns its address."""


class Type:
    """A type whose `spelling` in C++ may name ``T``. An `element` is what NumPy calls ``T``."""

    spelling: str
    # What fills the rest of an array.
    filler: Any = 0

    def layout(self, element: str) -> np.dtype[Any]:
        """Return how it lies in memory."""
        raise NotImplementedError

    def pack(self, name: str, value: Any, locate: Locate) -> Any:
        """Return a value as NumPy takes it for that layout."""
        return value

    def assertions(self, element: str) -> Iterator[str]:
        """Yield lines of C++ that compile only if it is declared as it is defined."""
        yield from ()


class Number(Type):
    """A number of a NumPy type, or without one ``T``."""

    def __init__(self, dtype: str | None = None) -> None:
        self._dtype, self.spelling = dtype, C_TYPES[dtype] if dtype else "T"

    def layout(self, element: str) -> np.dtype[Any]:
        return np.dtype(self._dtype or element)


class Pointer(Type):
    """Takes a device array or None. With no `target` it points to void."""

    filler = None

    def __init__(self, target: Number | None, is_const: bool) -> None:
        self.target, self.is_const = target, is_const
        self.spelling = f"{'const ' * is_const}{target.spelling if target else 'void'}*"

    def layout(self, element: str) -> np.dtype[Any]:
        return np.dtype(np.uint64)

    def pack(self, name: str, value: Any, locate: Locate) -> Any:
        return 0 if value is None else locate(name, self, value)


class Enum(Type):
    """Takes the name of one of its `members`."""

    def __init__(self, spelling: str, members: str) -> None:
        self.spelling, self.members = spelling, members.split()

    def layout(self, element: str) -> np.dtype[Any]:
        return np.dtype(np.int32)

    def pack(self, name: str, value: Any, locate: Locate) -> Any:
        return self.members.index(value)

    def assertions(self, element: str) -> Iterator[str]:
        for number, member in enumerate(self.members):
            yield f"DECLARED_MEMBER({self.spelling}::{member}, {number})"


class Array(Type):
    """Takes a sequence of up to `length` items."""

    def __init__(self, item: Type, length: int) -> None:
        self.item, self.length, self.spelling = item, length, f"{item.spelling}[{length}]"

    def layout(self, element: str) -> np.dtype[Any]:
        return np.dtype((self.item.layout(element), (self.length,)))

    def pack(self, name: str, value: Sequence[Any], locate: Locate) -> Any:
        if len(value) > self.length:
            raise ValueError(f"{name} holds only {self.length} items")
        filled = (*value, *[self.item.filler] * (self.length - len(value)))
        return [self.item.pack(name, item, locate) for item in filled]

    def assertions(self, element: str) -> Iterator[str]:
        return self.item.assertions(element)


class Struct(Type):
    """Takes a dict with a value for each of its `fields`."""

    def __init__(self, spelling: str, /, **fields: Type) -> None:
        self.spelling, self.fields = spelling, fields
        self._layouts: dict[str, np.dtype[Any]] = {}

    def layout(self, element: str) -> np.dtype[Any]:
        if element not in self._layouts:
            parts = [(name, kind.layout(element)) for name, kind in self.fields.items()]
            self._layouts[element] = np.dtype(parts, align=True)
        return self._layouts[element]

    def pack(self, name: str, value: Mapping[str, Any], locate: Locate) -> Any:
        if odd := value.keys() ^ self.fields.keys():
            raise TypeError(f"{name} is missing or has no {sorted(odd)}")
        return tuple(kind.pack(own, value[own], locate) for own, kind in self.fields.items())

    def assertions(self, element: str) -> Iterator[str]:
        layout: Any = self.layout(element)
        yield f"DECLARED_STRUCT({self.spelling}, {layout.itemsize}, {', '.join(self.fields)})"
        for name, kind in self.fields.items():
            offset = layout.fields[name][1]
            yield f"DECLARED_FIELD({self.spelling}, {name}, {kind.spelling}, {offset})"
            yield from kind.assertions(element)


class Divisor(Struct):
    """Takes a positive int, by which the kernel divides with a multiplication and a shift."""

    filler = 1

    def __init__(self) -> None:
        signed = Number("int32")
        super().__init__("Divisor", value=signed, multiplier=Number("uint32"), shift=signed)

    def pack(self, name: str, value: Any, locate: Locate) -> Any:
        if not 0 < value <= MAX_ELEMENTS:
            raise ValueError(f"{name}: cannot divide by {value}")
        shift = (value - 1).bit_length()
        return value, (1 << 32) * ((1 << shift) - value) // value + 1, shift


class Kernel(NamedTuple):
    """A struct template: its file, what ``T`` may be, and the fields of an instance, ``Job``."""

    file: str
    elements: Sequence[str]
    arguments: Struct
