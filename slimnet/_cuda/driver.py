"""The GPU, through CuPy: memory, compiled kernels and captured graphs."""

from __future__ import annotations

import importlib
import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._cuda import sources
from slimnet._cuda.errors import GpuUnavailableError

THREADS = 256
_OUT_OF_MEMORY = 2  # cudaErrorMemoryAllocation
_NO_DEVICE = 100  # cudaErrorNoDevice


def require_gpu() -> Any:
    """Return CuPy, or raise `GpuUnavailableError` with what is missing and how to get it."""
    try:
        cupy = importlib.import_module("cupy")
    except ImportError as error:
        state = "is not installed" if error.name == "cupy" else "cannot be imported"
        raise GpuUnavailableError(
            f"the GPU needs CuPy, which {state}: pip install 'cupy-cuda13x[ctk]' "
            "(cupy-cuda12x for a driver of CUDA 12)"
        ) from error
    runtime = cupy.cuda.runtime
    if not runtime.driverGetVersion():
        raise GpuUnavailableError(
            "the GPU needs NVIDIA's driver, and none is loaded: install it from nvidia.com/drivers"
        )
    try:
        runtime.getDeviceCount()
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
    return cupy


class Gpu:
    """CuPy's current device. All work goes to the calling thread's current stream.

    Attributes
    ----------
    xp : module
        CuPy.
    n_multiprocessors : int
    failed : device array
        One int32, which a kernel sets when it meets a bad value.
    """

    def __init__(self) -> None:
        self.xp = require_gpu()
        self._runtime = self.xp.cuda.runtime
        self.index, self._process = self._runtime.getDevice(), os.getpid()
        properties = self._runtime.getDeviceProperties(self.index)
        self.name: str = properties["name"].decode()
        self.n_multiprocessors: int = properties["multiProcessorCount"]
        self.failed = self.upload(np.zeros(1, np.int32))
        self._functions: dict[str, Any] = {}
        self._blocks: dict[str, Any] = {}

    def require_current(self) -> None:
        """Refuse to go on where this device's addresses mean nothing."""
        if os.getpid() != self._process:
            raise RuntimeError("CUDA does not survive a fork: start the process with 'spawn'")
        if (current := self._runtime.getDevice()) != self.index:
            raise RuntimeError(
                f"this session is on GPU {self.index}, but CuPy's current device is {current}"
            )

    def empty(self, sizes: tuple[int, ...], dtype: Any) -> Any:
        """Return an uninitialized device array, or raise MemoryError."""
        nbytes = math.prod(sizes) * np.dtype(dtype).itemsize
        if nbytes >= 2**62:
            raise MemoryError(f"an array of shape {sizes} needs {nbytes:,} bytes")
        return self.xp.empty(sizes, dtype)

    def free_bytes(self) -> int:
        """Return how much memory is free, on the device or in CuPy's pool."""
        return int(self._runtime.memGetInfo()[0] + self.xp.get_default_memory_pool().free_bytes())

    def upload(self, array: Array) -> Any:
        """Return a contiguous copy of a host array, which is complete for every stream."""
        copy = self.empty(array.shape, array.dtype.newbyteorder("="))
        copy.set(np.asarray(array, copy.dtype, order="C"))
        self.synchronize()
        return copy

    @contextmanager
    def _allocating(self, what: str) -> Iterator[None]:
        try:
            yield
        except self._runtime.CUDARuntimeError as error:
            if error.status != _OUT_OF_MEMORY:
                raise
            raise MemoryError(f"no room for {what}") from None

    def _pinned(self, nbytes: int) -> Array:
        with self._allocating(f"{nbytes:,} bytes of page-locked host memory"):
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

    def function(self, file: str, name: str) -> Any:
        """Return a kernel, to be called as ``kernel((n_blocks,), (THREADS,), arguments)``."""
        if name not in self._functions:
            # CuPy compiles a text once, and keeps the result in memory and on disk.
            self._functions[name] = self.xp.RawModule(code=sources.text(file)).get_function(name)
        return self._functions[name]

    def capture(self, launch_all: Callable[[], None]) -> Callable[[], None]:
        """Record the kernels that a function launches, and return what launches them as a graph."""
        # Non-blocking, or other threads' work on the default stream would spoil the capture.
        with self._allocating("a CUDA graph"), self.xp.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            try:
                launch_all()
            finally:
                graph = stream.end_capture()
        launch: Callable[[], None] = graph.launch
        return launch

    def send(self, target: Any, address: int, nbytes: int) -> None:
        """Start to copy pinned bytes to the start of a device array."""
        target.data.copy_from_host_async(address, nbytes)

    def fetch(self, address: int, source: Any) -> None:
        """Start to copy a contiguous device array to pinned memory."""
        source.data.copy_to_host_async(address, source.nbytes)

    def synchronize(self) -> None:
        """Wait until everything that was started is done."""
        self.xp.cuda.get_current_stream().synchronize()
