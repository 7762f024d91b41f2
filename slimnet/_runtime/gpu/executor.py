"""Runs plans on GPUs. On one, a warm run is one copy in, one CUDA graph and one copy out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Any, NoReturn

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._cuda.kernels import CudaKernels
from slimnet._cuda.launch import Handover, Launch, Step
from slimnet._runtime._executor import Executable
from slimnet._runtime.gpu.mailbox import Inbox, Outbox, blank
from slimnet._runtime.gpu.stages import Part, Stage, recorded, start_in_turns
from slimnet._runtime.store import finding_room


class KnowsFeeds(Executable):
    """Gives `Executable` only arrays of the feeds' shapes, by which a warm run is recognized."""

    def __init__(self, feeds: list[Array]) -> None:
        scratch = np.empty(0, np.uint8)
        super().__init__(
            [], [], [], scratch=scratch, feeds=feeds, fetches=[], watched=[], written=[]
        )


class GpuExecutable(KnowsFeeds):
    """The steps of a plan on one GPU."""

    # These hide the base's lists of CPU steps.
    prologue: Any = None
    body: Any = None
    commit: Any = None

    def __init__(
        self, kernels: CudaKernels, prologue: list[Step], body: list[Step], commit: list[Step], *,
        feeds: list[Any], fetches: list[Any], watched: list[Array], written: list[Array],
    ) -> None:  # fmt: skip
        super().__init__([blank(feed.shape, feed.dtype) for feed in feeds])
        self.gpu = gpu = kernels.gpu
        self.inbox, self.outbox = Inbox(kernels, feeds), Outbox(kernels, fetches)
        self.prologue, self.body = Part(gpu, prologue), Part(gpu, body)
        self.commit = Part(gpu, commit, guarded=True)
        self.reading = (Part(gpu, self.inbox.steps), self.body, Part(gpu, self.outbox.steps))
        self._recordings: dict[tuple[Part, ...], list[Stage]] = {}
        # Without a prologue nothing depends on versions. A memoryview is quicker than an array.
        self._watched = [version.data for version in watched if prologue]
        self._written = [version.data for version in written]
        self._versions_seen = -1

    def __str__(self) -> str:
        work = [item for part in (*self.reading, self.commit) for item in part.work]
        n_launches = sum(isinstance(item, Launch) for item in work)
        n_graphs = sum(is_launch for is_launch, _ in groupby(isinstance(x, Launch) for x in work))
        graphs = "graphs" if n_graphs > 1 else "graph"
        return f"a warm run is {n_launches} launches in {n_graphs} CUDA {graphs}"

    def execute(self, values: list[Any], commits: bool) -> list[Any]:
        """Run on values of the feeds' shapes, and return the fetches."""
        return run_together([self], [values], commits)[0]

    @property
    def is_one_graph(self) -> bool:
        """Whether a run needs nothing of the host between its start and its end."""
        parts = (*self.reading, self.commit)
        return all(isinstance(item, Launch) for part in parts for item in part.work)

    def start(self, values: list[Any]) -> None:
        """Start a run of one graph, and wait for nothing. `start_next` or `finish` must follow."""
        with _stopping_on_error([self]):
            self._launch(values)
            self.outbox.request()

    def start_next(self, values: list[Any]) -> list[Any]:
        """Start another run, and then return the fetches of the one before."""
        with _stopping_on_error([self]):
            self.inbox.swap()
            self._launch(values)
            if (results := self.outbox.collect()) is None:
                # The failure flag has stayed set, so neither run has committed.
                self.inbox.swap()
                self._fail()
            self.outbox.request()
            return results

    def finish(self) -> list[Any]:
        """Return the fetches of the run that was last started."""
        with _stopping_on_error([self]):
            if (results := self.outbox.collect()) is None:
                self._fail()
            return results

    def _launch(self, values: list[Any]) -> None:
        self.prepare(values)
        self.count_write()
        start_in_turns({self.gpu: self.stages(*self.reading, self.commit)})

    def _fail(self) -> NoReturn:
        self.inbox.send_again()
        _raise_failure({self: self.reading})

    def stages(self, *parts: Part) -> list[Stage]:
        """Return what the host must start to run some of the parts."""
        if self.body.times is not None:
            return [stage for part in parts for stage in part.one_by_one()]
        if parts not in self._recordings:
            self._recordings[parts] = recorded(self.gpu, parts)
        return self._recordings[parts]

    def prepare(self, values: list[Any]) -> None:
        """Run the prologue if it is out of date, and start to send the feeds."""
        # Versions only grow, so their sum changes whenever one of them does.
        versions = sum(version[0] for version in self._watched)
        if versions != self._versions_seen and self.prologue.work:
            # The prologue works in the arena, so it comes before the feeds.
            self._versions_seen = -1
            if not start_in_turns({self.gpu: self.stages(self.prologue)}) or self.gpu.has_failed():
                _raise_failure({self: [self.prologue]})
            self._versions_seen = versions
        self.inbox.send(values)

    def count_write(self) -> bool:
        """Note that the commit is about to run, and tell whether there is one."""
        for version in self._written:
            version[0] += 1
        return bool(self._written)

    def stop(self) -> None:
        """Wait for what a broken run has started, and undo what it would leave to the next."""
        for step in self.body.work:
            if isinstance(step, Handover):
                step.reset()
        self.gpu.clear_failure()


def run_together(
    executables: Sequence[GpuExecutable], values: Sequence[list[Any]], commits: bool
) -> list[list[Any]]:
    """Run plans of different stores at the same time. If one fails, none commits."""
    with _stopping_on_error(executables):
        return _run(executables, values, commits)


@contextmanager
def _stopping_on_error(executables: Sequence[GpuExecutable]) -> Iterator[None]:
    for executable in executables:
        executable.gpu.require_own_process()
    try:
        with finding_room("a run"):
            yield
    except BaseException:
        for executable in executables:
            executable.stop()
        raise
    finally:
        for executable in executables:
            executable.inbox.release()


def _run(
    executables: Sequence[GpuExecutable], values: Sequence[list[Any]], commits: bool
) -> list[list[Any]]:
    for executable, own in zip(executables, values, strict=True):
        executable.prepare(own)
    writers = [x for x in executables if commits and x.count_write()]
    # Alone, a GPU knows of every failure, so its guarded commit need not wait for the host.
    at_once = [writers.pop().commit] if writers and len(executables) == 1 else []
    has_started = start_in_turns({x.gpu: x.stages(*x.reading, *at_once) for x in executables})
    for executable in executables if has_started else ():
        executable.outbox.request()
    results = [x.outbox.collect() for x in executables] if has_started else []
    sound = [fetches for fetches in results if fetches is not None]
    if len(sound) < len(executables):
        _raise_failure({x: x.reading for x in executables})
    start_in_turns({x.gpu: x.stages(x.commit) for x in writers})
    for executable in writers:
        executable.gpu.synchronize()
    return sound


def _raise_failure(parts: dict[GpuExecutable, Sequence[Part]]) -> NoReturn:
    # Later kernels have overwritten the bad values. Nothing was committed, so the same steps make
    # them again.
    for executable in parts:
        executable.stop()
    start_in_turns({
        x.gpu: [stage for part in own for stage in part.one_by_one(is_repeat=True)]
        for x, own in parts.items()
    })  # fmt: skip
    raise RuntimeError("a kernel met a bad value, but did not when the run was repeated")
