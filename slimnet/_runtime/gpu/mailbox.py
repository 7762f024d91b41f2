"""How a run's values reach the GPU and come back: in one copy each way, through pinned memory."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._base.shapes import ceil_div
from slimnet._cuda.driver import download
from slimnet._cuda.kernels import CudaKernels, as_bits
from slimnet._cuda.launch import HostStep, Step, blocks_for, launch
from slimnet._runtime._executor import Rows

_ALIGNMENT = 16


def blank(shape: Sequence[int], dtype: Any) -> Array:
    """Return a host array that has a shape and a type, and takes no memory."""
    return np.broadcast_to(np.empty((), dtype), tuple(shape))


def edges_of(likes: Sequence[Any]) -> list[int]:
    """Return where arrays like these start if they lie one after another, and where they end."""
    spans = (ceil_div(like.nbytes, _ALIGNMENT) * _ALIGNMENT for like in likes)
    return list(accumulate(spans, initial=0))


def laid_out(block: Any, likes: Sequence[Any]) -> list[Any]:
    """Return arrays like these, one after another in a block of bytes."""
    return [
        block[start : start + like.nbytes].view(like.dtype).reshape(like.shape)
        for start, like in zip(edges_of(likes), likes, strict=False)
    ]


class _Block:
    """Arrays that lie one after another, alike in pinned memory and on the device."""

    def __init__(self, kernels: CudaKernels, purpose: str, likes: Sequence[Any]) -> None:
        self.edges = edges_of(likes)
        # One plan runs at a time, so all can share the bytes.
        self.device = kernels.gpu.shared(purpose, self.edges[-1])
        self.on_device = laid_out(self.device, likes)
        self.pin(kernels, f"pinned {purpose}")

    def pin(self, kernels: CudaKernels, purpose: str) -> None:
        """Take the host's side from the bytes of this purpose."""
        host = kernels.gpu.shared(purpose, self.edges[-1], pinned=True)
        self.host_address: int = host.ctypes.data
        self.on_host = laid_out(host, self.on_device)


class Inbox:
    """Brings the feeds to their arrays. Its `steps` are the first of a run."""

    def __init__(self, kernels: CudaKernels, feeds: Sequence[Any]) -> None:
        self._kernels, self._feeds = kernels, feeds
        self._on_host = [index for index, feed in enumerate(feeds) if feed.dtype.hasobject]
        # Small feeds come first, since only the bytes up to the last that is used are sent.
        self._sent = sorted(
            (index for index, feed in enumerate(feeds) if feed.size and not feed.dtype.hasobject),
            key=lambda index: feeds[index].nbytes,
        )
        sent = [feeds[index] for index in self._sent]
        # For each feed: the two addresses that `Receive` reads, row numbers, and values.
        row_numbers = [blank(feed.shape[:1], np.int64) for feed in sent]
        likes = [blank((len(sent), 2), np.uint64), *row_numbers, *sent]
        self._block = block = _Block(kernels, "inbox", likes)
        self._addresses = [block.device.data.ptr + edge for edge in block.edges]
        self._spare: _Block | None = None
        self._in_use: list[Any] = []
        self.steps = [
            Step(launch(
                "Receive", feed.dtype, blocks_for(feed.size), out=feed,
                addresses=block.on_device[0][place], size=feed.size,
                row_size=feed.size // (feed.shape or (1,))[0],
            ))
            for place, feed in enumerate(map(as_bits, sent))
        ]  # fmt: skip

    def send(self, values: Sequence[Any]) -> None:
        """Start to send values of the feeds' shapes."""
        for index in self._on_host:
            self._feeds[index][...] = values[index]
        block, n_sent = self._block, len(self._sent)
        addresses, end = block.on_host[0], block.edges[1 + n_sent]
        for place, index in enumerate(self._sent):
            value, rows_at, values_at = values[index], 1 + place, 1 + n_sent + place
            if type(value) is Rows:
                data = self._resident(value, self._feeds[index])
                if data is not None:
                    block.on_host[rows_at][...] = value.indices
                    addresses[place] = data.data.ptr, self._addresses[rows_at]
                    continue
                value = value.array[value.indices]
            elif not isinstance(value, np.ndarray) and value.device.id != self._kernels.gpu.index:
                value = download(value)
            if isinstance(value, np.ndarray):
                block.on_host[values_at][...] = value
                addresses[place], end = (self._addresses[values_at], 0), block.edges[values_at + 1]
            else:
                addresses[place] = self._contiguous(value).data.ptr, 0
        if n_sent:
            self._kernels.gpu.send(block.device, block.host_address, end)

    def swap(self) -> None:
        """Use other pinned memory, and so keep what was last sent until the next swap."""
        if self._spare is None:
            self._spare = copy.copy(self._block)
            self._spare.pin(self._kernels, "spare pinned inbox")
        self._block, self._spare = self._spare, self._block

    def send_again(self) -> None:
        """Start to send what the pinned memory holds."""
        if self._sent:
            block = self._block
            self._kernels.gpu.send(block.device, block.host_address, block.edges[-1])

    def release(self) -> None:
        """Let go of the device arrays that were fed, once the run is over."""
        self._in_use.clear()

    def _resident(self, rows: Rows, feed: Any) -> Any:
        """Check the rows, and return the device's copy of their array if it has one."""
        # Seen as unsigned, a negative number is too great as well.
        if rows.indices.view(np.uintp).max() >= len(rows.array):
            raise IndexError(f"a row that is fed is not in an array of {len(rows.array)}")
        copies = getattr(rows.array, "copies", None)
        return copies.on(self._kernels.gpu) if copies and copies.dtype == feed.dtype else None

    def _contiguous(self, value: Any) -> Any:
        with self._kernels.gpu.current():
            self._in_use.append(self._kernels.xp.ascontiguousarray(value))
        return self._in_use[-1]


class Outbox:
    """Takes the fetches and the failure flag to the host. Its `steps` come before the commit."""

    def __init__(self, kernels: CudaKernels, fetches: Sequence[Any]) -> None:
        self._gpu = kernels.gpu
        sources = [self._gpu.failed, *(x for x in fetches if not x.dtype.hasobject)]
        self._block = _Block(kernels, "outbox", sources)
        copies = map(kernels.copy, self._block.on_device, sources)
        self.steps = [step for step in copies if step is not None]
        self._failed, *numbers = self._block.on_host
        arrived = iter(numbers)
        self._results = [np.empty_like(x) if x.dtype.hasobject else next(arrived) for x in fetches]
        strings = [
            pair for pair in zip(self._results, fetches, strict=True) if pair[0].dtype.hasobject
        ]

        def copy_strings() -> None:
            for result, fetch in strings:
                result[...] = fetch

        self.steps += [HostStep(copy_strings)] * bool(strings)

    def request(self) -> None:
        """Start to fetch the results of the run that was last started."""
        self._wait = self._gpu.fetch(self._block.host_address, self._block.device)

    def collect(self) -> list[Any] | None:
        """Wait for that run, and return copies of the fetches, or None if a kernel failed."""
        self._wait()
        return None if self._failed[0] else [x.copy() if x.ndim else x[()] for x in self._results]
