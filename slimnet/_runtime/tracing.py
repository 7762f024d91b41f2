"""The measured time of each step of a run, and its display as a Chrome trace."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

from slimnet._base.dtypes import Array
from slimnet._formats import events
from slimnet._runtime.plan import Plan, describe


@dataclass(kw_only=True, slots=True)
class RunOptions:
    """What `Session.run` records.

    Parameters
    ----------
    trace_level : int
        Any level but ``NO_TRACE`` times each step of the plan.
    report_tensor_allocations_upon_oom : bool
        A hint that is ignored; `Session.explain` gives a plan's memory.

    Examples
    --------
    >>> sn.RunOptions(trace_level=sn.RunOptions.FULL_TRACE).trace_level
    3
    """

    NO_TRACE: ClassVar[int] = 0
    SOFTWARE_TRACE: ClassVar[int] = 1
    HARDWARE_TRACE: ClassVar[int] = 2
    FULL_TRACE: ClassVar[int] = 3

    trace_level: int = 0
    report_tensor_allocations_upon_oom: bool = False


class RunMetadata:
    """Receives the times of a traced run.

    Attributes
    ----------
    step_stats : object
        As in TensorFlow: each item of ``step_stats.dev_stats[0].node_stats`` is one step of the
        plan, with ``node_name``, ``all_start_nanos``, ``all_end_rel_nanos`` and the same in micros.

    Examples
    --------
    >>> x = sn.placeholder(sn.float32, [2])
    >>> options, metadata = sn.RunOptions(trace_level=sn.RunOptions.FULL_TRACE), sn.RunMetadata()
    >>> _ = sn.Session().run(sn.exp(x), {x: [0, 1]}, options, metadata)
    >>> [step.node_name for step in metadata.step_stats.dev_stats[0].node_stats]
    ['Exp']
    """

    def __init__(self) -> None:
        self._message = events.messages().RunMetadata()

    @property
    def step_stats(self) -> Any:
        """The times of the last traced run."""
        return self._message.step_stats

    def SerializeToString(self) -> bytes:
        """Return it in TensorFlow's wire format."""
        serialized: bytes = self._message.SerializeToString()
        return serialized


@contextmanager
def traced(
    plans: Sequence[Plan], options: RunOptions | None, metadata: RunMetadata | None
) -> Iterator[None]:
    """Time the run of each device's plan within the block, if the options ask for that."""
    if not isinstance(options, RunOptions | None) or not isinstance(metadata, RunMetadata | None):
        raise TypeError("Session.run takes a slimnet.RunOptions and a slimnet.RunMetadata")
    if options is None or metadata is None or options.trace_level == RunOptions.NO_TRACE:
        yield
        return
    times = {
        plan: {part: getattr(plan.executable, part).start_timing() for part in plan.parts}
        for plan in plans
    }
    try:
        yield
    finally:
        for plan in plans:
            for part in plan.parts:
                getattr(plan.executable, part).stop_timing()
    metadata.step_stats.Clear()
    for plan in plans:
        _record(plan, times[plan], metadata.step_stats.dev_stats.add(device=plan.device))


def _record(plan: Plan, times: Mapping[str, Array], device: Any) -> None:
    boot_nanos = time.time_ns() - time.clock_gettime_ns(time.CLOCK_MONOTONIC)
    for part, entries in plan.parts.items():
        for entry, (start, end) in zip(entries, times[part].tolist(), strict=True):
            # The prologue runs only after a variable has changed.
            if end:
                began, took = boot_nanos + round(1e9 * start), round(1e9 * (end - start))
                device.node_stats.add(
                    node_name=entry.op.name,
                    timeline_label=f"{entry.op.name} = {describe(entry).split()[0]}({part})",
                    all_start_nanos=began,
                    op_end_rel_nanos=took,
                    all_end_rel_nanos=took,
                    all_start_micros=began // 1000,
                    op_end_rel_micros=took // 1000,
                    all_end_rel_micros=took // 1000,
                )


class Timeline:
    """Shows a traced run in Perfetto or ``chrome://tracing``.

    Parameters
    ----------
    step_stats : object
        `RunMetadata.step_stats`.

    Examples
    --------
    >>> x = sn.placeholder(sn.float32, [2])
    >>> options, metadata = sn.RunOptions(trace_level=sn.RunOptions.FULL_TRACE), sn.RunMetadata()
    >>> _ = sn.Session().run(sn.exp(x), {x: [0, 1]}, options, metadata)
    >>> "Exp" in sn.debug.Timeline(metadata.step_stats).generate_chrome_trace_format()
    True
    """

    def __init__(self, step_stats: Any) -> None:
        self._step_stats = step_stats

    def generate_chrome_trace_format(self) -> str:
        """Return the trace as JSON. Times are in microseconds from the start of the first step."""
        devices = self._step_stats.dev_stats
        origin = min(
            (x.all_start_nanos for device in devices for x in device.node_stats), default=0
        )
        trace = []
        for pid, device in enumerate(devices):
            trace.append(
                {"name": "process_name", "ph": "M", "pid": pid, "args": {"name": device.device}}
            )
            for step in device.node_stats:
                kind, _, part = step.timeline_label.partition(" = ")[2][:-1].rpartition("(")
                trace.append({
                    "name": kind, "cat": "Op", "ph": "X", "pid": pid, "tid": 0,
                    "ts": (step.all_start_nanos - origin) / 1000,
                    "dur": step.all_end_rel_nanos / 1000,
                    "args": {"name": step.node_name, "op": kind, "part": part},
                })  # fmt: skip
        return json.dumps({"traceEvents": trace}, indent=1)
