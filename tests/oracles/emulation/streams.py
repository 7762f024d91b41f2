"""CUDA's streams and graphs. Work is put off until something waits for it, as on a GPU."""

import ctypes
import threading
from collections import Counter, deque

counts = Counter()
"""How many ``"kernels"`` and ``"graphs"`` were launched, and ``"copies"`` and ``"bytes"``."""


class Graph:
    def __init__(self, work):
        self._work = work

    def launch(self):
        counts["graphs"] += 1
        current().pending.extend(self._work)


class Stream:
    def __init__(self, null=False, non_blocking=False):
        self._is_null, self._captured, self.pending = null, None, deque()

    def __enter__(self):
        _local.stack.append(self)
        return self

    def __exit__(self, *exception):
        _local.stack.pop()

    def _refuse_if_capturing(self):
        if self._captured is not None:
            raise RuntimeError("the current stream is capturing, so only kernels may be launched")

    def launch(self, kernel):
        counts["kernels"] += self._captured is None
        (self.pending if self._captured is None else self._captured).append(kernel)

    def copy(self, target, source, size):
        self._refuse_if_capturing()
        counts.update(copies=1, bytes=size)
        self.pending.append(lambda: ctypes.memmove(target, source, size))

    def drain(self):
        self._refuse_if_capturing()
        while self.pending:
            self.pending.popleft()()

    def synchronize(self):
        self.drain()

    def begin_capture(self):
        if self._is_null:
            raise RuntimeError("cannot capture on the default (legacy) stream")
        self._captured = []

    def end_capture(self):
        work, self._captured = self._captured, None
        return Graph(work)


class _Local(threading.local):
    def __init__(self):
        self.stack = [Stream(null=True)]


_local = _Local()


def current():
    return _local.stack[-1]
