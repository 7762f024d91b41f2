"""The checkpoints and summaries that the training loop writes on a timer."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from slimnet._base import errors
from slimnet._runtime.session import Session


class Timer:
    """Calls a function when so many seconds have passed since its last call ended."""

    def __init__(self, seconds: float | None, function: Callable[[], object]) -> None:
        self._seconds, self._function = seconds or math.inf, function
        self._due = time.monotonic() + self._seconds

    def call(self) -> None:
        """Call the function now."""
        self._function()
        self._due = time.monotonic() + self._seconds

    def poll(self) -> None:
        """Call the function if that is due."""
        if time.monotonic() >= self._due:
            self.call()


class SummaryService:
    """Writes the summaries, and the pace of training, once for any one step."""

    def __init__(self, session: Session, writer: Any, summary_op: Any, global_step: Any) -> None:
        self._session, self._writer = session, writer
        self._summary_op, self._global_step = summary_op, global_step
        self._last: tuple[int, float] | None = None

    def write(self) -> None:
        """Write them for the present step."""
        step, now = int(self._session.run(self._global_step)), time.perf_counter()
        if self._last is not None:
            if step == self._last[0]:
                return
            pace = (step - self._last[0]) / (now - self._last[1])
            self._writer._add_scalars({f"{self._global_step.op.name}/sec": pace}, step)
        self._last = step, now
        if self._summary_op is not None:
            # A peek uses up no epoch and no random draw, so the clock cannot change the training.
            with suppress(errors.OutOfRangeError):
                self._writer.add_summary(self._session._peek([self._summary_op])[0], step)
