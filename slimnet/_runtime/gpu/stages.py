"""A GPU's steps as the stages that the host starts, and the order in which GPUs get theirs."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._cuda.driver import Gpu
from slimnet._cuda.launch import Handover, HostStep, Launch, Step
from slimnet._cuda.merging import callable_for, merged


class Stage(NamedTuple):
    """`start` returns False if it cannot go on: its transfer is not sent, or a kernel failed."""

    start: Callable[[], bool]
    # Whether it keeps the host waiting for the GPU.
    waits: bool = False


class Part:
    """Steps that run in order. The kernels of a `guarded` part do nothing after a failure."""

    def __init__(self, gpu: Gpu, steps: Sequence[Step], guarded: bool = False) -> None:
        self._gpu, self._steps = gpu, steps
        self.times: Array | None = None
        self.work: list[HostStep | Handover | Launch] = []
        for is_apart, run in groupby(steps, lambda step: isinstance(step, HostStep | Handover)):
            if is_apart:
                self.work += [step for step in run if isinstance(step, HostStep | Handover)]
            else:
                self.work += merged(launch for step in run for launch in step.launches)
        guard = gpu.failed if guarded else None
        self.calls = [
            callable_for(gpu, item, guard) if isinstance(item, Launch) else self._stage(item)
            for item in self.work
        ]

    def _stage(self, step: HostStep | Handover) -> Stage:
        if isinstance(step, Handover):
            return Stage(step.start)
        return Stage(partial(_run_unless_failed, self._gpu, step), waits=True)

    def start_timing(self) -> Array:
        """Return an array in which each later run leaves each step's start and end, in seconds."""
        self.times = np.zeros((len(self._steps), 2))
        return self.times

    def stop_timing(self) -> None:
        self.times = None

    def one_by_one(self, is_repeat: bool = False) -> list[Stage]:
        """Return stages that each wait for one step, and raise its error if it fails."""
        return [Stage(partial(self._run, index, is_repeat)) for index in range(len(self._steps))]

    def _run(self, index: int, is_repeat: bool) -> bool:
        step = self._steps[index]
        calls = [callable_for(self._gpu, launch) for launch in merged(step.launches)]
        start = time.clock_gettime(time.CLOCK_MONOTONIC)
        if isinstance(step, HostStep):
            calls.append(step.repeat if is_repeat else step.run)
        elif isinstance(step, Handover) and not step.start():
            return False
        _call_each(calls)
        self._gpu.synchronize()
        if self.times is not None:
            self.times[index] = start, time.clock_gettime(time.CLOCK_MONOTONIC)
        if self._gpu.has_failed():
            if step.on_failure is not None:
                step.on_failure()
            raise ValueError(f"the kernel {step.label!r} met a value that it cannot work on")
        return True


def _run_unless_failed(gpu: Gpu, step: HostStep) -> bool:
    if gpu.has_failed():
        return False
    step.run()
    return True


def _call_each(calls: Iterable[Callable[[], None]]) -> bool:
    for call in calls:
        call()
    return True


def recorded(gpu: Gpu, parts: Sequence[Part]) -> list[Stage]:
    """Return parts as they run at speed: one CUDA graph for each stretch of launches."""
    stages = []
    calls = [call for part in parts for call in part.calls]
    for is_stage, run in groupby(calls, lambda call: isinstance(call, Stage)):
        if is_stage:
            stages += [call for call in run if isinstance(call, Stage)]
        else:
            graph = gpu.capture([call for call in run if not isinstance(call, Stage)])
            stages.append(Stage(partial(_call_each, [graph])))
    return stages


def start_in_turns(stages: Mapping[Gpu, Sequence[Stage]]) -> bool:
    """Start each GPU's stages in order, as far as they go, and tell whether all have started."""
    queues = {gpu: deque(own) for gpu, own in stages.items()}
    while any(queues.values()):
        if not sum(_take_turn(gpu, queue) for gpu, queue in queues.items()):
            return False
    return True


def _take_turn(gpu: Gpu, queue: deque[Stage]) -> int:
    n_started = 0
    with gpu.current():
        # The other GPUs get their work before the host waits for this one.
        while queue and not (n_started and queue[0].waits) and queue[0].start():
            queue.popleft()
            n_started += 1
    return n_started
