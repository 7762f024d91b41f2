"""The inputs that an op takes, and the type attributes that follow from them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from slimnet._base import dtypes
from slimnet._base.dtypes import DType

_FIXED_TYPES = {dtype.name: dtype for dtype in dtypes.ALL}


class Argument(NamedTuple):
    name: str
    type: str
    repeated: bool
    static: bool


class Signature:
    """Reads a declaration such as ``"values:T* axis:Tidx!"``.

    After the colon stands a type, or the attribute in which TensorFlow records it; inputs that
    share an attribute must agree. ``T`` may be what the op accepts, ``any`` is unchecked, and
    every other attribute is an integer type. ``*`` marks a list, and ``!`` an input whose value,
    not only its shape, is needed to plan the op.
    """

    def __init__(self, declaration: str) -> None:
        self.arguments = []
        for word in declaration.split():
            name, kind = word.split(":")
            self.arguments.append(Argument(name, kind.rstrip("*!"), "*" in kind, "!" in kind))
        self.has_list = any(argument.repeated for argument in self.arguments)
        self.has_static = any(argument.static for argument in self.arguments)

    def spread(self, n_inputs: int) -> list[Argument]:
        """Return the argument that each of `n_inputs` inputs belongs to."""
        if not self.has_list:
            return self.arguments
        length = n_inputs - len(self.arguments) + 1
        return [a for a in self.arguments for _ in range(length if a.repeated else 1)]

    def names(self, n_inputs: int) -> list[str]:
        """Return the name of each input."""
        return [argument.name for argument in self.spread(n_inputs)]

    def static_indices(self, n_inputs: int) -> list[int]:
        """Return the positions of the inputs whose values a plan needs."""
        if not self.has_static:
            return []
        return [index for index, argument in enumerate(self.spread(n_inputs)) if argument.static]

    def type_attrs(self, types: Sequence[DType | None]) -> dict[str, DType]:
        """Return the type that each declared name has, going by the first input that tells."""
        found = dict(_FIXED_TYPES)
        for argument, dtype in zip(self.spread(len(types)), types, strict=False):
            if dtype is not None and argument.type != "any":
                found.setdefault(argument.type, dtype)
        return found

    def implied_attrs(self, types: Sequence[DType]) -> dict[str, Any]:
        """Return the attributes that TensorFlow stores although the inputs imply them."""
        attrs: dict[str, Any] = {
            name: dtype for name, dtype in self.type_attrs(types).items() if name[0] == "T"
        }
        if self.has_list:
            attrs["N"] = len(types) - len(self.arguments) + 1
        return attrs

    def check(self, types: Sequence[DType], accepts: frozenset[DType]) -> None:
        """Raise TypeError unless the inputs have the declared number and types."""
        arguments = self.spread(len(types))
        if len(arguments) != len(types):
            raise TypeError(f"it takes {len(arguments)} inputs, but got {len(types)}")
        seen: dict[str, DType] = {}
        for argument, dtype in zip(arguments, types, strict=True):
            if argument.type == "any":
                continue
            expected = _FIXED_TYPES.get(argument.type) or seen.setdefault(argument.type, dtype)
            if dtype is not expected:
                raise TypeError(
                    f"{argument.name!r} is {dtype.name} but must be {expected.name}; use `cast`"
                )
            allowed = accepts if argument.type in ("T", "Tparams") else dtypes.INTEGERS
            if argument.type not in _FIXED_TYPES and dtype not in allowed:
                names = ", ".join(sorted(option.name for option in allowed))
                raise TypeError(f"{argument.name!r} is {dtype.name} but must be one of: {names}")
