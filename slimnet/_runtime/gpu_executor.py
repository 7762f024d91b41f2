"""Runs a plan on the GPU. A warm run is one copy in, one CUDA graph and one copy out."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any, NoReturn

import numpy as np

from slimnet._base import errors
from slimnet._base.dtypes import Array
from slimnet._cuda.driver import Gpu
from slimnet._cuda.kernels import CudaKernels
from slimnet._cuda.launch import HostStep, Launch, Step
from slimnet._cuda.merging import callable_for, merged
from slimnet._runtime._executor import Executable
from slimnet._runtime.mailbox import Inbox, Outbox, blank


class Part:
    """Steps that run in order. The kernels of a `guarded` part do nothing after a failure."""

    def __init__(self, gpu: Gpu, steps: Sequence[Step], guarded: bool = False) -> None:
        self._gpu, self._steps, self._guard = gpu, steps, gpu.failed if guarded else None
        self.times: Array | None = None
        self.work: list[HostStep | Launch] = []
        for on_host, run in groupby(steps, lambda step: isinstance(step, HostStep)):
            if on_host:
                self.work += [step for step in run if isinstance(step, HostStep)]
            else:
                self.work += merged(launch for step in run for launch in step.launches)
        self.calls = [
            item if isinstance(item, HostStep) else callable_for(gpu, item, self._guard)
            for item in self.work
        ]

    def start_timing(self) -> Array:
        """Return an array in which each later run leaves each step's start and end, in seconds."""
        self.times = np.zeros((len(self._steps), 2))
        return self.times

    def stop_timing(self) -> None:
        self.times = None

    def run_slowly(self, is_repeat: bool = False) -> None:
        """Run the steps one by one, waiting for each, and raise the error of one that fails."""
        for index, step in enumerate(self._steps):
            calls = [callable_for(self._gpu, launch) for launch in merged(step.launches)]
            start = time.clock_gettime(time.CLOCK_MONOTONIC)
            if isinstance(step, HostStep):
                calls.append(step.repeat if is_repeat else step.run)
            for call in calls:
                call()
            self._gpu.synchronize()
            if self.times is not None:
                self.times[index] = start, time.clock_gettime(time.CLOCK_MONOTONIC)
            if self._gpu.failed.get()[0]:
                if step.on_failure is not None:
                    step.on_failure()
                raise ValueError(f"the kernel {step.label!r} met a value that it cannot work on")


class _Recording:
    """Parts as they run at speed: a CUDA graph for each stretch between steps on the host."""

    def __init__(self, gpu: Gpu, parts: Sequence[Part]) -> None:
        self._gpu = gpu
        self._stages: list[Any] = []
        calls = [call for part in parts for call in part.calls]
        for on_host, run in groupby(calls, lambda call: isinstance(call, HostStep)):
            stretch = list(run)
            self._stages += stretch if on_host else [self._captured(stretch)]

    def _captured(self, calls: list[Any]) -> Callable[[], None]:
        def launch_all() -> None:
            for call in calls:
                call()

        return self._gpu.capture(launch_all)

    def start(self) -> bool:
        """Start everything, and return False if a failure has come to light on the way."""
        for stage in self._stages:
            if not isinstance(stage, HostStep):
                stage()
            elif self._gpu.failed.get()[0]:
                return False
            else:
                stage.run()
        return True


class GpuExecutable(Executable):
    """Stands in for `Executable`, which gets only the feeds' shapes, to recognize a warm run."""

    # These hide the base's lists of CPU steps.
    prologue: Any = None
    body: Any = None
    commit: Any = None

    def __init__(
        self, kernels: CudaKernels, prologue: list[Step], body: list[Step], commit: list[Step], *,
        feeds: list[Any], fetches: list[Any], watched: list[Array], written: list[Array],
    ) -> None:  # fmt: skip
        shapes = [blank(feed.shape, feed.dtype) for feed in feeds]
        super().__init__(
            [],
            [],
            [],
            scratch=np.empty(0, np.uint8),
            feeds=shapes,
            fetches=[],
            watched=[],
            written=[],
        )
        self._gpu = gpu = kernels.gpu
        self._inbox, self._outbox = Inbox(kernels, feeds), Outbox(kernels, fetches)
        self.prologue, self.body = Part(gpu, prologue), Part(gpu, body)
        self.commit = Part(gpu, commit, guarded=True)
        self._reading = [Part(gpu, self._inbox.steps), self.body, Part(gpu, self._outbox.steps)]
        self._recordings: dict[tuple[Part, ...], _Recording] = {}
        # Without a prologue nothing depends on versions. A memoryview is quicker than an array.
        self._watched = [version.data for version in watched if prologue]
        self._written = [version.data for version in written]
        self._versions_seen = -1

    def __str__(self) -> str:
        work = [item for part in (*self._reading, self.commit) for item in part.work]
        n_launches = sum(isinstance(item, Launch) for item in work)
        n_graphs = sum(is_launch for is_launch, _ in groupby(isinstance(x, Launch) for x in work))
        return f"a warm run is {n_launches} launches in {n_graphs} CUDA graph" + "s" * (
            n_graphs > 1
        )

    def execute(self, values: list[Any], commits: bool) -> list[Any]:
        """Run on values of the feeds' shapes, and return the fetches."""
        self._gpu.require_current()
        try:
            return self._execute(values, commits)
        except BaseException as error:
            # Kernels may still be reading what the next run will overwrite, or be setting the flag.
            self._clear_failure()
            if isinstance(error, MemoryError):
                raise errors.ResourceExhaustedError(None, None, f"out of memory: {error}") from None
            raise
        finally:
            self._inbox.release()

    def _execute(self, values: list[Any], commits: bool) -> list[Any]:
        # Versions only grow, so their sum changes whenever one of them does.
        versions = sum(version[0] for version in self._watched)
        if versions != self._versions_seen and self.prologue.work:
            # The prologue works in the arena, so it comes before the feeds.
            self._versions_seen = -1
            if not self._start([self.prologue]) or self._gpu.failed.get()[0]:
                self._raise_failure([self.prologue])
            self._versions_seen = versions

        self._inbox.send(values)
        parts = self._reading
        if commits and self._written:
            parts = [*parts, self.commit]
            for version in self._written:
                version[0] += 1
        results = self._outbox.collect() if self._start(parts) else None
        if results is None:
            self._raise_failure(self._reading)
        return results

    def _start(self, parts: list[Part]) -> bool:
        if self.body.times is not None:
            for part in parts:
                part.run_slowly()
            return True
        key = tuple(parts)
        if key not in self._recordings:
            self._recordings[key] = _Recording(self._gpu, parts)
        return self._recordings[key].start()

    def _clear_failure(self) -> None:
        self._gpu.failed.set(np.zeros(1, np.int32))
        self._gpu.synchronize()

    def _raise_failure(self, parts: list[Part]) -> NoReturn:
        # Later kernels have overwritten the bad values. Nothing was committed, so the same steps
        # make them again.
        self._clear_failure()
        for part in parts:
            part.run_slowly(is_repeat=True)
        raise RuntimeError("a kernel met a bad value, but did not when the run was repeated")
