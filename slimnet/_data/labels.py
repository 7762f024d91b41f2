"""Users' own labels: when a target has them, their order, and how they are recognized again."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._data.schema import Label

MOST_NUMBERED_CLASSES = 20

# Three digits after a comma may be thousands.
_NUMBER = re.compile(r"[-+]?[0-9]+(?:\.[0-9]+|,(?![0-9]{3}$)[0-9]+)?")
_WHOLE = re.compile(r"([-+]?[0-9]+)(?:\.0+|,00?)")


def folded(text: str) -> str:
    """Return what is left of a name when case, spacing and Unicode's variants do not count."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("_", " ").split())


def _loosely(label: Label) -> Decimal | str:
    """Return what is left of a label after a spreadsheet has saved it, or `predict` guarded it."""
    text = folded(str(label)).removeprefix("'")
    return Decimal(text.replace(",", ".")) if _NUMBER.fullmatch(text) else text


def _as_seen(label: Label) -> str:
    """Return the same text for spellings that look the same."""
    return " ".join(unicodedata.normalize("NFC", str(label)).split())


def labels_among(texts: Iterable[str]) -> list[Label]:
    """Return the distinct labels: numbers by value, then texts. Beside 1, 1.0 is no other."""
    distinct = set({_as_seen(text): text for text in sorted(texts, reverse=True)}.values())
    distinct -= {text for text in distinct if (m := _WHOLE.fullmatch(text)) and m[1] in distinct}

    def order(label: Label) -> tuple[Any, ...]:
        key = _loosely(label)
        return isinstance(key, str), key, label

    return sorted(distinct, key=order)


def near_twins(labels: Iterable[Label]) -> tuple[Label, Label] | None:
    """Return two labels that may be one, typed in two ways."""
    seen: dict[str, Label] = {}
    for label in labels:
        if (first := seen.setdefault(folded(str(label)).rstrip("."), label)) != label:
            return first, label
    return None


def codes_of(values: Sequence[Label], labels: Sequence[Label]) -> Array:
    """Return the index of each value's label, or -1 if it has none or several."""
    codes = np.full(len(values), -1)
    for key in (_loosely, _as_seen, str):
        indices: dict[Any, int] = {}
        for index, label in enumerate(labels):
            indices[key(label)] = -1 if key(label) in indices else index
        found = np.array([indices.get(key(value), -1) for value in values], int)
        # A stricter match overrules a looser one.
        codes = np.where(found < 0, codes, found)
    return codes


def are_class_numbers(distinct: Array, n_examples: int) -> bool:
    """Tell whether a target's distinct numbers are few enough, and whole, to be its classes."""
    is_whole = bool(np.all(distinct == np.floor(distinct)))
    return is_whole and len(distinct) <= min(MOST_NUMBERED_CLASSES, max(n_examples // 2, 2))
