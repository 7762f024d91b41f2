"""Types, numbers and names as C spells them. Whatever a name holds, it stays text."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np

_FLOATS = {"float32": "float", "float64": "double"}
_LONGEST_IDENTIFIER = 48


def c_type(dtype: np.dtype[Any]) -> str:
    return _FLOATS.get(dtype.name) or ("uint8_t" if dtype.kind == "b" else f"{dtype.name}_t")


def suffix(dtype: np.dtype[Any]) -> str:
    """Return what ends the names of a type's kernels, such as ``f32``."""
    return f"{dtype.kind.replace('b', 'u')}{8 * dtype.itemsize}"


def literal(value: Any, dtype: Any) -> str:
    """Return the shortest text that gives a number exactly."""
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        number = dtype.type(value)
        if math.isfinite(number):
            return str(number) + ("f" if dtype.itemsize == 4 else "")
        return "NAN" if math.isnan(number) else "-" * bool(number < 0) + "INFINITY"
    if dtype.kind == "i" and dtype.itemsize > 2 and value == np.iinfo(dtype).min:
        # Its magnitude is no number of the type.
        return f"INT{8 * dtype.itemsize}_MIN"
    return str(int(value)) + "u" * (int(value) >= 2**63)


def extremes(dtype: np.dtype[Any]) -> tuple[str, str]:
    """Return the least of a type's values, and the greatest."""
    if dtype.kind in "fb":
        return ("-INFINITY", "INFINITY") if dtype.kind == "f" else ("0", "1")
    return literal(np.iinfo(dtype).min, dtype), literal(np.iinfo(dtype).max, dtype)


def identifier(name: str, stand_in: str) -> str:
    """Return the words of a name in lower case, joined by underscores. A letter comes first."""
    letters = (
        c if c.isascii() else f"u{ord(c):04x}" if c.isalnum() else "_"
        for c in unicodedata.normalize("NFKD", name)
        if not unicodedata.combining(c)
    )
    joined = "_".join(re.findall(r"[a-z0-9]+", "".join(letters).lower()))
    return joined if joined[:1].isalpha() else f"{stand_in}_{joined}".rstrip("_")


def short_identifier(name: str, stand_in: str) -> str:
    return identifier(name, stand_in)[:_LONGEST_IDENTIFIER].rstrip("_")


def numbered(names: Iterable[str]) -> list[str]:
    """Return identifiers, with a number after each that has come before."""
    found: dict[str, None] = {}
    counts: dict[str, int] = {}
    for base in names:
        name = base
        while name in found:
            counts[base] = counts.get(base, 1) + 1
            name = f"{base}_{counts[base]}"
        found[name] = None
    return list(found)


def in_comment(text: str) -> str:
    """Return text with nothing that could end a comment, join two lines or be a trigraph."""
    return re.sub(r"[^ -~]|[*?\\]", "_", text)


def string(text: str) -> str:
    """Return a literal of a text's bytes in UTF-8."""
    characters = map(chr, text.encode("utf-8", "replace"))
    escaped = (c if " " <= c <= "~" and c not in '"\\?' else f"\\{ord(c):03o}" for c in characters)
    return f'"{"".join(escaped)}"'
