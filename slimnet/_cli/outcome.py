"""What a command has to say, to people and to scripts."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

_MOST_LISTED = 12


class Outcome(NamedTuple):
    """Standard output gets `text`, or with ``--json`` the `fields`."""

    text: str
    fields: dict[str, Any]


def note(message: str) -> None:
    """Say on standard error, in one line, what does not belong in the result."""
    print("slimnet:", *message.split(), file=sys.stderr)


def counted(number: int, noun: str) -> str:
    """Return a number with its noun."""
    return f"{number:,} {noun}{'s' * (number != 1)}"


def listed(items: Iterable[Any]) -> str:
    """Return the first few of a user's names or labels, with any control characters spelled out."""
    texts = [f"{item!r:.60}" for item in items]
    rest = f" and {len(texts) - _MOST_LISTED:,} more" if len(texts) > _MOST_LISTED else ""
    return ", ".join(texts[:_MOST_LISTED]) + rest
