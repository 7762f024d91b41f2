"""Takes from the headers in ``kernels/`` the definitions that some code needs, and no others.

A header is a comment on the whole, and then definitions, each after an empty line and a comment.
One whose name ends in ``_T`` is for any type ``T``: ``dense_f32`` is ``dense_T`` on floats, unless
a header defines that name itself. In such a definition, ``exp_T`` is ``expf`` or ``exp``.
"""

from __future__ import annotations

import re
from functools import cache
from importlib import resources
from typing import Any

import numpy as np

from slimnet._deploy.c.syntax import c_type, suffix

_DEFINED = re.compile(r"^struct (\w+) \{|^(?:static|HOT|APART) [^(]*?(\w+)\(|^#define (\w+)", re.M)
_TYPES = {suffix(np.dtype(code)): np.dtype(code) for code in "fdbhiqBHIQ"}


@cache
def _definitions() -> dict[str, str]:
    found = {}
    for file in resources.files(__package__).joinpath("kernels").iterdir():
        parts = re.split(r"\n\n(?=/\*)", file.read_text("ascii")) if file.name[-2:] == ".h" else []
        for text in parts[1:]:
            match: Any = _DEFINED.search(text)
            found[match[match.lastindex]] = text.rstrip()
    return found


def for_type(code: str, dtype: np.dtype[Any]) -> str:
    """Return code on ``T`` as code on one type."""

    def renamed(match: re.Match[str]) -> str:
        if match[0] in _definitions():
            return f"{match[1]}_{suffix(dtype)}"
        return match[1] + "f" * (dtype.name == "float32")

    code = re.sub(r"isnan_T(\(\w+\))", r"isnan\1" if dtype.kind == "f" else "0", code)
    return re.sub(r"\bT\b", c_type(dtype), re.sub(r"\b(\w+)_T\b", renamed, code))


def _definition(name: str) -> str | None:
    stem, _, ending = name.rpartition("_")
    if name not in _definitions() and ending in _TYPES and f"{stem}_T" in _definitions():
        return for_type(_definitions()[f"{stem}_T"], _TYPES[ending])
    return _definitions().get(name)


def definitions_for(code: str) -> list[str]:
    """Return what code uses, directly or not, each after what it uses itself."""
    seen, found = set[str](), list[str]()

    def visit(text: str) -> None:
        for name in re.findall(r"\b[A-Za-z]\w+", re.sub(r"/\*.*?\*/", "", text, flags=re.S)):
            if name not in seen:
                seen.add(name)
                if definition := _definition(name):
                    visit(definition)
                    found.append(definition)

    visit(code)
    return found
