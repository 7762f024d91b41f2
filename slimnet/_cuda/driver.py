"""GPUs, through CuPy: memory, compiled kernels, captured graphs and copies between them."""

from __future__ import annotations

import importlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from itertools import cycle
from typing import Any

import numpy as np

from slimnet._base import mpi
from slimnet._base.dtypes import Array
from slimnet._cuda import sources
from slimnet._cuda.errors import GpuUnavailableError

_OUT_OF_MEMORY = 2  # cudaErrorMemoryAllocation
_EXTRA = "cupy-cuda13x[ctk]"
_OLDEST_OF_CUDA_12 = 5
_NO_DEVICE = 100  # cudaErrorNoDevice
_N_SMALL_SCRATCHES, _SMALL_SCRATCH_BYTES = 32, 2**22

_this_thread = threading.local()


def require_gpu(number: int = 0) -> Any:
    """Return CuPy, or raise `GpuUnavailableError` with what GPU `number` lacks."""
    try:
        cupy = importlib.import_module("cupy")
    except ImportError as error:
        state = "is not installed" if error.name == "cupy" else "cannot be imported"
        raise GpuUnavailableError(
            f"the GPU needs CuPy, which {state}: pip install '{_EXTRA}' "
            "(cupy-cuda12x for a driver of CUDA 12)"
        ) from error
    runtime = cupy.cuda.runtime
    if not runtime.driverGetVersion():
        raise GpuUnavailableError(
            "the GPU needs NVIDIA's driver, and none is loaded: install it from nvidia.com/drivers"
        )
    try:
        count = runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        if error.status == _NO_DEVICE:
            raise GpuUnavailableError(
                "NVIDIA's driver finds no GPU: see that nvidia-smi lists one, and that "
                "CUDA_VISIBLE_DEVICES does not hide it"
            ) from None
        raise GpuUnavailableError(
            f"NVIDIA's driver cannot serve this CuPy ({error}): update the driver, or install the "
            "CuPy for its version of CUDA, such as 'cupy-cuda12x[ctk]'"
        ) from None
    if number >= count:
        raise GpuUnavailableError(
            f"GPU:{number} needs {number + 1} GPUs, and NVIDIA's driver finds {count}: see that "
            "CUDA_VISIBLE_DEVICES hides none"
        )
    _require_compiler_for(cupy, _index_of(cupy, number))
    return cupy


@cache
def _require_compiler_for(cupy: Any, index: int) -> None:
    """Refuse a card that NVRTC no longer compiles for, though its driver may still serve it."""
    nvrtc, card = cupy.cuda.nvrtc, cupy.cuda.runtime.getDeviceProperties(index)
    try:
        oldest, version = divmod(min(nvrtc.getSupportedArchs()), 10), nvrtc.getVersion()[0]
    except (OSError, RuntimeError) as error:
        raise GpuUnavailableError(
            f"CuPy cannot load NVIDIA's compiler, NVRTC: pip install '{_EXTRA}' "
            "(cupy-cuda12x[ctk] for a driver of CUDA 12)"
        ) from error
    if (card["major"], card["minor"]) < oldest:
        cure = ": install 'cupy-cuda12x[ctk]' in place of this CuPy" * (
            version > 12 and card["major"] >= _OLDEST_OF_CUDA_12
        )
        raise GpuUnavailableError(
            f"the {card['name'].decode()} has compute capability {card['major']}.{card['minor']}, "
            f"and CUDA {version} compiles only for {oldest[0]}.{oldest[1]} and later{cure}"
        )


@cache
def _gpu_of_rank(cupy: Any, world: mpi.World) -> int:
    """Spread the ranks of a machine over its GPUs, unless the program has made its choice."""
    runtime = cupy.cuda.runtime
    return int(runtime.getDevice() or world.rank_on_machine % runtime.getDeviceCount())


def _index_of(cupy: Any, number: int) -> int:
    """Return what CUDA calls GPU `number`."""
    runtime, world = cupy.cuda.runtime, mpi.joined()
    # The current device belongs to a thread, and each new thread starts on the first.
    if world and getattr(_this_thread, "placed_by", None) is not cupy:
        own, _this_thread.placed_by = _gpu_of_rank(cupy, world), cupy
        runtime.setDevice(runtime.getDevice() or own)
    return int((runtime.getDevice() + number) % runtime.getDeviceCount())


@cache
def _compiled(cupy: Any, device: int, variant: sources.Variant, many: bool) -> Any:
    # CuPy compiles a text once, and keeps the result in memory and on disk.
    module = cupy.RawModule(code=sources.source(variant))
    return module.get_function(variant.name + "_many" * many)


class Gpu:
    """One GPU. Number 0 is CuPy's current device, and the others follow it, wrapping around.

    The methods work whichever device is current. Kernels and CuPy's array functions must be called
    within `current`. All work goes to the calling thread's current stream on this device.

    Attributes
    ----------
    xp : module
        CuPy.
    index : int
        What CUDA calls it.
    n_multiprocessors : int
    failed : device array
        One int32, which a kernel sets when it meets a bad value.
    """

    def __init__(self, number: int = 0) -> None:
        self.xp = require_gpu(number)
        self._runtime = runtime = self.xp.cuda.runtime
        self.index = _index_of(self.xp, number)
        self._process = os.getpid()
        properties = runtime.getDeviceProperties(self.index)
        self.name: str = properties["name"].decode()
        self.n_multiprocessors: int = properties["multiProcessorCount"]
        self.failed = self.upload(np.zeros(1, np.int32))
        self._blocks: dict[str, Any] = {}
        self._turns = cycle(range(_N_SMALL_SCRATCHES))
        with self.current():
            self._fetched = self.xp.cuda.Event(disable_timing=True)

    def require_own_process(self) -> None:
        """Refuse to go on where this device's addresses mean nothing."""
        if os.getpid() != self._process:
            raise RuntimeError("CUDA does not survive a fork: start the process with 'spawn'")

    def current(self) -> AbstractContextManager[Any]:
        """Make this the calling thread's device within a `with` block."""
        self.require_own_process()
        device: AbstractContextManager[Any] = self.xp.cuda.Device(self.index)
        return device

    def empty(self, sizes: tuple[int, ...], dtype: Any) -> Any:
        """Return an uninitialized device array, or raise MemoryError."""
        with self.current():
            return self.xp.empty(sizes, dtype)

    def free_bytes(self) -> int:
        """Return how much memory is free, on the device or in CuPy's pool."""
        with self.current():
            pooled = self.xp.get_default_memory_pool().free_bytes()
            return int(self._runtime.memGetInfo()[0] + pooled)

    def fill(self, target: Any, array: Array) -> None:
        """Copy a host array to a contiguous one, which is then complete for every stream."""
        # `set` and `get` take the stream of the current device, even for an array on another.
        with self.current():
            target.set(np.asarray(array, target.dtype, order="C"))
            self.synchronize()

    def upload(self, array: Array) -> Any:
        """Return a contiguous copy of a host array."""
        copy = self.empty(array.shape, array.dtype.newbyteorder("="))
        self.fill(copy, array)
        return copy

    def has_failed(self) -> bool:
        """Wait for all that was started, and tell whether a kernel has met a bad value."""
        return bool(download(self.failed)[0])

    def clear_failure(self) -> None:
        """Wait for all that was started, and forget any failure."""
        self.fill(self.failed, np.zeros(1, np.int32))

    @contextmanager
    def _allocating(self, what: str) -> Iterator[None]:
        try:
            yield
        except self._runtime.CUDARuntimeError as error:
            if error.status != _OUT_OF_MEMORY:
                raise
            raise MemoryError(f"no room for {what}") from None

    def _pinned(self, nbytes: int) -> Array:
        with self._allocating(f"{nbytes:,} bytes of page-locked host memory"), self.current():
            return np.frombuffer(self.xp.cuda.alloc_pinned_memory(nbytes), np.uint8, nbytes)

    def shared(self, purpose: str, nbytes: int, *, pinned: bool = False) -> Any:
        """Return bytes that serve one user at a time, on the device or `pinned` on the host."""
        block = self._blocks.get(purpose)
        if block is None or len(block) < nbytes:
            # Earlier users keep the block that they were given. Doubling bounds the sum of those.
            size = 1 << max(nbytes - 1, 1).bit_length()
            block = self._pinned(size) if pinned else self.empty((size,), np.uint8)
            self._blocks[purpose] = block
        return block[:nbytes]

    def scratch(self, nbytes: int) -> Any:
        """Return bytes for one step. Small ones take turns, so that their launches can merge."""
        turn = next(self._turns) if nbytes <= _SMALL_SCRATCH_BYTES else "large"
        return self.shared(f"scratch {turn}", nbytes)

    def function(self, variant: sources.Variant, many: bool) -> Any:
        """Return CuPy's kernel for one job of a variant, or for a table of `many`."""
        # It is loaded onto the current device, which is better done before a capture than within.
        with self.current():
            return _compiled(self.xp, self.index, variant, many)

    def capture(self, launches: Sequence[Callable[[], None]]) -> Callable[[], None]:
        """Record the kernels that functions launch, and return what launches them as a graph."""
        # Non-blocking, or other threads' work on the default stream would spoil the capture.
        with (
            self._allocating("a CUDA graph"),
            self.current(),
            self.xp.cuda.Stream(non_blocking=True) as stream,
        ):
            stream.begin_capture()
            try:
                for launch in launches:
                    launch()
            finally:
                graph = stream.end_capture()
        launch_graph: Callable[[], None] = graph.launch
        return launch_graph

    def send(self, target: Any, address: int, nbytes: int) -> None:
        """Start to copy pinned bytes to the start of a device array."""
        with self.current():
            target.data.copy_from_host_async(address, nbytes)

    def fetch(self, address: int, source: Any) -> Callable[[], None]:
        """Start to copy a contiguous array to pinned memory, and return what waits for that."""
        with self.current():
            source.data.copy_to_host_async(address, source.nbytes)
            self.xp.cuda.get_current_stream().record(self._fetched)
        wait: Callable[[], None] = self._fetched.synchronize
        return wait

    def synchronize(self) -> None:
        """Wait until everything that was started is done."""
        # The default stream stands for that of whichever device is current.
        with self.current():
            self.xp.cuda.get_current_stream().synchronize()


def download(array: Any) -> Array:
    """Return a host copy of an array on any GPU, once the work started there is done."""
    with array.device:
        return np.asarray(array.get())


class Link:
    """Copies the same bytes from one GPU to another in each run, while both go on computing.

    It has a stream of its own: on a default stream, such a copy would hold up both GPUs.
    """

    def __init__(self, sender: Gpu, source: Any, receiver: Gpu, target: Any) -> None:
        self._cuda, self._source, self._target = sender.xp.cuda, source, target
        self._is_under_way = False
        with sender.current():
            self._stream = self._cuda.Stream(non_blocking=True)
            self._packed, self._arrived = (self._cuda.Event(disable_timing=True) for _ in range(2))
        # CuPy's pool hands out memory that earlier work on the receiver's stream may still use.
        receiver.synchronize()

    def send(self) -> bool:
        """Start the copy after what the sender has started so far. The sender must be current."""
        self._cuda.get_current_stream().record(self._packed)
        self._stream.wait_event(self._packed)
        source = self._source
        self._target.data.copy_from_device_async(source.data, source.nbytes, self._stream)
        self._stream.record(self._arrived)
        self._is_under_way = True
        return True

    def receive(self) -> bool:
        """Make the current device wait for the copy, or return False if it has not been started."""
        # An event that has not been recorded yet would hold nothing back.
        if not self._is_under_way:
            return False
        self._cuda.get_current_stream().wait_event(self._arrived)
        self._is_under_way = False
        return True

    def reset(self) -> None:
        """Let a copy end that nothing will receive."""
        self._stream.synchronize()
        self._is_under_way = False
