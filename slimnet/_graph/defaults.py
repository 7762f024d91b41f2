"""The graphs and sessions that each thread has made its default."""

from __future__ import annotations

import threading
from typing import Any, Protocol


class Runs(Protocol):
    """What `Tensor.eval` needs of a session."""

    @property
    def graph(self) -> Any: ...

    def run(self, fetches: Any, feed_dict: Any = None) -> Any: ...


class _Stacks(threading.local):
    def __init__(self) -> None:
        self.graphs: list[Any] = []
        self.sessions: list[Runs] = []


STACKS = _Stacks()


def get_default_session() -> Any:
    """Return the innermost session that this thread has entered, or None.

    Examples
    --------
    >>> with sn.Session() as session:
    ...     sn.get_default_session() is session
    True
    """
    return STACKS.sessions[-1] if STACKS.sessions else None


def session_for(element: Any, session: Runs | None) -> Runs:
    """Return the session in which to run a tensor or an op."""
    session = get_default_session() if session is None else session
    if session is None:
        raise ValueError(
            f"cannot run {element.name!r}: there is no default session; "
            "use `with session:` or pass `session=`"
        )
    if session.graph is not element.graph:
        raise ValueError(f"cannot run {element.name!r}: it belongs to another session's graph")
    return session
