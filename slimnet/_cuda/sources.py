"""Reads the ``.cu`` files: their text for the compiler, and their structs for the launcher."""

from __future__ import annotations

import re
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

_FOLDER = Path(__file__).parent
_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)
_STRUCT = re.compile(r"struct (\w+) \{\n((?:    .*;\n)+)")
_FIELD = re.compile(r"    (const )?(\w+)(?:<T>)?(\*)? (\w+)(?:\[(\d+)\])?;")
_ENUM = re.compile(r"enum class (\w+) \{(.*?)\}", re.DOTALL)

NUMBERS = {
    "bool": "bool", "int": "int32", "unsigned": "uint32", "int64": "int64", "uint64": "uint64",
    "float": "float32", "double": "float64",
}  # fmt: skip


class Field(NamedTuple):
    """One line of a struct. `length` is 0 unless it is an array."""

    name: str
    type: str
    is_const: bool
    is_pointer: bool
    length: int


class Struct(NamedTuple):
    file: str
    fields: tuple[Field, ...]


def files() -> list[Path]:
    """Return the files that hold kernels."""
    return sorted(_FOLDER.glob("*.cu"))


def text(file: str) -> str:
    """Return a file with its headers written out, since CuPy's cache is keyed on this text."""
    return _INCLUDE.sub(lambda match: text(match[1]), (_FOLDER / file).read_text("utf-8"))


def _field(line: str) -> Field:
    match = _FIELD.fullmatch(line)
    if match is None:
        raise ValueError(f"the launcher cannot read the field {line.strip()!r}")
    const, kind, star, name, length = match.groups()
    return Field(name, kind, bool(const), bool(star), int(length or 0))


@cache
def _declarations(pattern: re.Pattern[str]) -> dict[str, tuple[str, str]]:
    return {
        name: (path.name, body)
        for path in files()
        for name, body in pattern.findall(text(path.name))
    }


@cache
def struct(name: str) -> Struct:
    """Return a struct's fields, and a file that has it."""
    file, body = _declarations(_STRUCT)[name]
    return Struct(file, tuple(map(_field, body.splitlines())))


@cache
def enum(name: str) -> tuple[str, ...]:
    """Return the members of an enumeration, or nothing if there is none of this name."""
    return tuple(re.findall(r"\w+", _declarations(_ENUM).get(name, ("", ""))[1]))


@cache
def layout(name: str, element: str) -> np.dtype[Any]:
    """Return how a type lies in memory, where ``T`` is the NumPy type named `element`."""
    if name == "T" or name in NUMBERS:
        return np.dtype(NUMBERS.get(name, element))
    if enum(name):
        return np.dtype("int32")
    parts = [
        (
            field.name,
            np.dtype("uint64") if field.is_pointer else layout(field.type, element),
            (field.length,) if field.length else (),
        )
        for field in struct(name).fields
    ]
    return np.dtype(parts, align=True)
