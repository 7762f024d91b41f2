"""Keeps a GPU busy: each run is started before the host asks for the results of the one before."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from slimnet._runtime.feeds import read_feeds
from slimnet._runtime.gpu.executor import GpuExecutable
from slimnet._runtime.session import Session


class RunAhead:
    """Runs some fetches again and again, on feeds from the host.

    A run that fails raises one call late, and then neither it nor the next has changed a variable.
    Nothing else may run the session before `finish`.
    """

    def __init__(self, session: Session, fetches: list[Any]) -> None:
        self._session, self._elements = session, session._elements(fetches)
        self._running: GpuExecutable | None = None
        self._shapes: list[Any] = []

    def run(self, feed_dict: Mapping[Any, Any]) -> list[list[Any]]:
        """Start a run, and return the tensors of each that has ended since the last call."""
        feeds = read_feeds(self._session.graph, feed_dict)
        values, shapes = list(feeds.values()), [(x, value.shape) for x, value in feeds.items()]
        if self._running is not None and shapes == self._shapes:
            running, self._running = self._running, None
            results = running.start_next(values)
            self._running = running
            return [results]
        # Plans share their memory, so another one must wait.
        ended = self.finish()
        plan, by_shapes_alone = self._session._plan(self._elements, feeds)
        executable = plan.executable
        if not (
            by_shapes_alone and isinstance(executable, GpuExecutable) and executable.is_one_graph
        ):
            return [*ended, executable.execute(values, True)]
        executable.start(values)
        self._running, self._shapes = executable, shapes
        return ended

    def finish(self) -> list[list[Any]]:
        """Wait for the run that is under way, if there is one, and return its tensors."""
        running, self._running = self._running, None
        return [] if running is None else [running.finish()]

    def abandon(self) -> None:
        """Let that run end, and take no interest in how."""
        running, self._running = self._running, None
        if running is not None:
            running.stop()
