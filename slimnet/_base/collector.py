"""Keeps Python's cycle collector out of work that is linear without it."""

from __future__ import annotations

import gc
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# The threads that have turned the collector off, and owe it to the program to turn it on again.
_pausing: set[int] = set()


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pause the collector while making many objects that all stay alive.

    It would walk them again and again, and the time would grow faster than the graph.
    """
    thread = threading.get_ident()
    if thread in _pausing or not gc.isenabled():
        # To turn it off once more could undo the end of another thread's pause, and for good.
        yield
        return
    try:
        _pausing.add(thread)
        gc.disable()
        yield
    finally:
        gc.enable()
        _pausing.discard(thread)


def _end_pauses_of_lost_threads() -> None:
    """Only the thread that forks lives on in the child."""
    if lost := _pausing - {threading.get_ident()}:
        _pausing.difference_update(lost)
        gc.enable()


os.register_at_fork(after_in_child=_end_pauses_of_lost_threads)
