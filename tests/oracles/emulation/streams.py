"""CUDA's devices, streams, events and graphs.

Work is put off until something waits for it, as on a GPU. Vector clocks say what each stream is
known to come after, so a missing wait fails even where the order happens to come out right. No
device reaches another's memory but by a copy, and no stream waits for the default one by itself.
"""

import ctypes
import threading
from collections import Counter, deque

from tests.oracles.emulation import memory

counts = Counter()
"""How many ``"kernels"`` and ``"graphs"`` were launched, and ``"copies"`` and ``"bytes"``.

``"graphs in time"`` were launched before the host had waited for the end of the one before.
"""
kernels_run = Counter()
"""How often each (device, kernel) has been started."""

# A clock's entry for the longest chain of kernels that had to run one after another.
_CHAIN = "chain"
_lock = threading.RLock()
_host_clock = {}
_default_streams = []


def _join(clock, other):
    for key, tick in other.items():
        clock[key] = max(clock.get(key, 0), tick)


def longest_chain():
    """Return the time that the host has waited, if each kernel takes one unit."""
    return _host_clock.get(_CHAIN, 0)


def start(n_devices):
    """Forget all that has happened, and have so many devices."""
    global _local
    _local = _Local()
    _host_clock.clear()
    kernels_run.clear()
    _default_streams[:] = [Stream(null=True) for _ in range(n_devices)]
    for device, stream in enumerate(_default_streams):
        stream.device_id = device


class _Local(threading.local):
    def __init__(self):
        self.device, self.entered = 0, []


_local = _Local()


def get_device():
    return _local.device


def set_device(device):
    assert 0 <= device < len(_default_streams), f"invalid device ordinal {device}"
    _local.device = device


def current():
    """Return the current stream, of which each device has its own."""
    own = [stream for stream in _local.entered if stream.device_id == _local.device]
    return own[-1] if own else _default_streams[_local.device]


class Device:
    def __init__(self, device):
        self.id = device

    def __enter__(self):
        self._earlier = get_device()
        set_device(self.id)
        return self

    def __exit__(self, *exception):
        set_device(self._earlier)

    def use(self):
        set_device(self.id)


class Event:
    def __init__(self, disable_timing=False):
        self._device, self._recorded = get_device(), None

    def synchronize(self):
        if self._recorded:
            stream, n_due, clock = self._recorded
            with _lock:
                stream._drain(n_due)
                _join(_host_clock, clock)


class Graph:
    def __init__(self, device, kernels):
        self._device = device
        self._work, self._names = ([kernel[n] for kernel in kernels] for n in (0, 1))
        self._reads, self._writes = (
            set().union(*(kernel[n] for kernel in kernels)) for n in (2, 3)
        )

    def launch(self):
        assert get_device() == self._device, "a graph is launched on another device than its own"
        counts["graphs"] += 1
        counts["graphs in time"] += current()._n_done < current()._end_of_graph
        current()._enqueue(self._work, self._names, self._reads, self._writes)
        current()._end_of_graph = current()._n_done + len(current()._pending)


class Stream:
    def __init__(self, null=False, non_blocking=False):
        self.device_id, self._is_null = get_device(), null
        self._captured, self._pending, self._n_done, self._clock = None, deque(), 0, {}
        self._end_of_graph = 0

    def __repr__(self):
        return f"{'the default' if self._is_null else 'a'} stream of device {self.device_id}"

    def __enter__(self):
        self._require_current()
        _local.entered.append(self)
        return self

    def __exit__(self, *exception):
        _local.entered.pop()

    def _require_current(self):
        assert self.device_id == get_device(), f"{self} is used while {get_device()} is current"

    def _require_usable(self):
        if self._captured is not None:
            raise RuntimeError("the current stream is capturing, so only kernels may be launched")
        # To CUDA it is only a null pointer, which would stand for the current device's.
        if self._is_null:
            self._require_current()

    def _enqueue(self, work, kernel_names=(), reads=(), writes=()):
        self._require_usable()
        with _lock:
            clock = self._clock
            _join(clock, _host_clock)
            clock[self] = clock.get(self, 0) + 1
            clock[_CHAIN] = clock.get(_CHAIN, 0) + len(kernel_names)
            kernels_run.update((self.device_id, name) for name in kernel_names)
            for allocations, is_write in ((reads, False), (writes, True)):
                for allocation in allocations:
                    allocation.touch(self, clock, is_write)
            self._pending.extend(work)

    def _launch(self, work, name, reads, writes):
        if self._captured is None:
            counts["kernels"] += 1
            self._enqueue([work], [name], reads, writes)
        else:
            self._captured.append((work, name, reads, writes))

    def _copy(self, target, source, size, devices):
        """Copy between the memories of two `devices`, of which None is the host's pinned one."""
        ends = [memory.on(*end, "a copy") for end in zip(devices, (target, source), strict=True)]
        assert target + size <= ends[0].end and source + size <= ends[1].end, "a copy is too long"
        assert self.device_id in devices, f"{self} copies between {devices}"
        is_between_gpus = None not in devices and devices[0] != devices[1]
        assert not (is_between_gpus and self._is_null), "on a default stream it holds up both GPUs"
        counts.update(copies=1, bytes=size)
        self._enqueue([lambda: ctypes.memmove(target, source, size)], (), ends[1:], ends[:1])

    def _drain(self, n_due=None):
        with _lock:
            while self._pending and (n_due is None or self._n_done < n_due):
                self._n_done += 1
                self._pending.popleft()()

    def synchronize(self):
        self._require_usable()
        with _lock:
            self._drain()
            _join(_host_clock, self._clock)

    def record(self, event):
        assert event._device == self.device_id, "an event is recorded on another device's stream"
        self._enqueue([])
        event._recorded = self, self._n_done + len(self._pending), dict(self._clock)

    def wait_event(self, event):
        # As in CUDA, an event that has not been recorded holds nothing back.
        if event._recorded:
            stream, n_due, clock = event._recorded
            _join(self._clock, clock)
            self._enqueue([lambda: stream._drain(n_due)])

    def begin_capture(self):
        if self._is_null:
            raise RuntimeError("cannot capture on the default (legacy) stream")
        self._captured = []

    def end_capture(self):
        kernels, self._captured = self._captured, None
        return Graph(self.device_id, kernels)
