"""FlatBuffers to and from dicts, by short tables of fields.

The library's own readers trust every offset, so only its builder is used here.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np

_FIELD = re.compile(r"(\d+) (\w+):(\[?)(\w+)\]?(?:=(\d+))?")
_SCALARS = {
    "bool": "<?", "int8": "<b", "uint8": "<B", "int32": "<i", "uint32": "<I", "int64": "<q",
    "uint64": "<Q", "uint16": "<H", "float32": "<f",
}  # fmt: skip
# Runtimes read weights in place, with vector loads.
_BYTES_ALIGNMENT = 16
# Offsets may share what they point to, so a small file can describe a huge tree.
_MAX_READS_OF_A_BYTE = 4


class _Field(NamedTuple):
    slot: int
    type: str
    is_vector: bool
    default: int


@cache
def _fields(declaration: str) -> dict[str, _Field]:
    return {
        name: _Field(int(slot), kind, bool(bracket), int(default or 0))
        for slot, name, bracket, kind, default in _FIELD.findall(declaration)
    }


class Table(NamedTuple):
    """The value of a ``union`` field, to write: its own declaration, and its fields."""

    declaration: str
    values: Mapping[str, Any]


class Reader:
    """Reads tables, and raises ValueError for any offset that leaves the data.

    A schema declares each table like ``"0 name:string 1 sizes:[int32] 2 version:int32=1"``: slot,
    name, type and default. A type is a scalar, ``string``, ``bytes``, another table, or ``union``,
    which is read as a position for `table`. An absent vector or string is empty.
    """

    def __init__(self, data: bytes, schema: Mapping[str, str]) -> None:
        self._data = memoryview(data)
        self._schema = schema
        self._allowance = _MAX_READS_OF_A_BYTE * len(data)

    def span(self, start: int, size: int) -> memoryview:
        """Return some of the bytes, without a copy."""
        if start < 0 or start + size > len(self._data):
            raise ValueError("it is cut short or damaged: an offset points outside the file")
        return self._data[start : start + size]

    def _scalar(self, code: str, at: int) -> Any:
        return struct.unpack(code, self.span(at, struct.calcsize(code)))[0]

    def _followed(self, at: int) -> int:
        return at + int(self._scalar("<I", at))

    def _charge(self, n_bytes: int) -> None:
        self._allowance -= n_bytes
        if self._allowance < 0:
            raise ValueError("it is damaged: it describes more than its size can hold")

    def root(self, name: str) -> dict[str, Any]:
        """Read the root table, which is of this type."""
        return self.table(self._schema[name], self._followed(0))

    def table(self, declaration: str, at: int | None) -> dict[str, Any]:
        """Read the table at a position. None gives every field's default."""
        offsets: list[int] = []
        if at is not None:
            self._charge(8)
            layout = at - self._scalar("<i", at)
            n_slots = min(max(self._scalar("<H", layout) // 2 - 2, 0), 32)
            offsets += struct.unpack(f"<{n_slots}H", self.span(layout + 4, 2 * n_slots))
        return {
            name: self._field(field, (at or 0) + offsets[field.slot])
            if field.slot < len(offsets) and offsets[field.slot]
            else _absent(field)
            for name, field in _fields(declaration).items()
        }

    def _field(self, field: _Field, at: int) -> Any:
        if field.type in _SCALARS and not field.is_vector:
            return self._scalar(_SCALARS[field.type], at)
        at = self._followed(at)
        if field.type == "union":
            return at
        if field.type in self._schema and not field.is_vector:
            return self.table(self._schema[field.type], at)
        length = self._scalar("<I", at)
        item_size = struct.calcsize(_SCALARS.get(field.type, "<I")) if field.is_vector else 1
        items = self.span(at + 4, length * item_size)
        if field.type == "bytes":
            return items
        self._charge(len(items))
        if field.type == "string":
            return str(items, "utf-8", "replace")
        if field.type in _SCALARS:
            return np.frombuffer(items, _SCALARS[field.type]).tolist()
        places = range(at + 4, at + 4 + len(items), 4)
        return [self.table(self._schema[field.type], self._followed(place)) for place in places]


def _absent(field: _Field) -> Any:
    if field.is_vector:
        return []
    if field.type == "bool":
        return False
    return field.default if field.type in _SCALARS else {"string": "", "bytes": b""}.get(field.type)


def encode(
    schema: Mapping[str, str], root: str, values: Mapping[str, Any], identifier: bytes
) -> bytes:
    """Write a tree of dicts. A field that is left out, or None, is absent."""
    import flatbuffers

    builder = flatbuffers.Builder()
    vectors: dict[tuple[Any, ...], int] = {}

    def reference(field: _Field, value: Any) -> Any:
        if field.type == "string":
            return builder.CreateString(value)
        if field.type == "bytes":
            builder.Prep(_BYTES_ALIGNMENT, len(value))
            return builder.CreateByteVector(value)
        if field.type == "union":
            return table(*value)
        if not field.is_vector:
            return table(schema[field.type], value)
        if field.type in _SCALARS:
            key = field.type, *value
            if key not in vectors:
                vectors[key] = builder.CreateNumpyVector(np.array(value, _SCALARS[field.type]))
            return vectors[key]
        items = [table(schema[field.type], item) for item in value]
        builder.StartVector(4, len(items), 4)
        for item in reversed(items):
            builder.PrependUOffsetTRelative(item)
        return builder.EndVector()

    def table(declaration: str, given: Mapping[str, Any]) -> Any:
        fields = _fields(declaration)
        present = [(fields[name], value) for name, value in given.items() if value is not None]
        scalars = [pair for pair in present if pair[0].type in _SCALARS and not pair[0].is_vector]
        inline = {field for field, _ in scalars}
        offsets = [(f.slot, reference(f, value)) for f, value in present if f not in inline]
        builder.StartObject(max((field.slot + 1 for field in fields.values()), default=0))
        for slot, offset in offsets:
            builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        for field, value in scalars:
            getattr(builder, f"Prepend{field.type.title()}Slot")(field.slot, value, field.default)
        return builder.EndObject()

    try:
        builder.Finish(table(schema[root], values), identifier)
    except flatbuffers.builder.BuilderSizeError:
        raise ValueError("a FlatBuffer holds 2 GiB at most") from None
    return bytes(builder.Output())
