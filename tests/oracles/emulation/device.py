"""A module that stands in for CuPy, so that all of slimnet's own GPU code runs on the CPU."""

import math
import sys
import weakref
from contextlib import contextmanager
from types import ModuleType, SimpleNamespace

import cupy
import numpy as np

from tests.oracles.emulation import arrays, kernels, memory, streams

# Fresh memory holds NaNs, and so do the margins around it, which no kernel may write to.
_POISON, _MARGIN = 0xFF, 256
_MEMORY_BYTES = 2**33


class _Pool:
    limit, used = _MEMORY_BYTES, 0


def _pinned(size):
    block = np.full(size, _POISON, np.uint8)
    memory.register(block, None)
    return block


class Emulated(ModuleType):
    """The module."""

    ndarray = arrays.ndarray
    array, asarray = staticmethod(arrays.array), staticmethod(arrays.asarray)
    asnumpy = staticmethod(arrays.ndarray.get)
    RawModule = kernels.RawModule
    __version__ = "emulated"

    def __init__(self, n_multiprocessors, n_devices):
        super().__init__("cupy")
        streams.start(n_devices)
        self._pools, self.overruns = [_Pool() for _ in range(n_devices)], []
        properties = {"name": b"emulated", "major": 9, "minor": 0}
        properties["multiProcessorCount"] = n_multiprocessors
        runtime = SimpleNamespace(
            CUDARuntimeError=cupy.cuda.runtime.CUDARuntimeError,
            driverGetVersion=lambda: 13000,
            getDeviceCount=lambda: n_devices,
            getDevice=streams.get_device,
            setDevice=streams.set_device,
            getDeviceProperties=([properties] * n_devices).__getitem__,
            memGetInfo=lambda: (self._pool.limit - self._pool.used, self._pool.limit),
        )
        self.cuda = SimpleNamespace(
            runtime=runtime,
            nvrtc=SimpleNamespace(getSupportedArchs=lambda: (75, 90), getVersion=lambda: (13, 0)),
            Device=streams.Device,
            Event=streams.Event,
            Stream=streams.Stream,
            get_current_stream=streams.current,
            alloc_pinned_memory=_pinned,
        )

    @property
    def _pool(self):
        return self._pools[streams.get_device()]

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        setattr(self, name, item := arrays.namespace_item(name))
        return item

    def get_default_memory_pool(self):
        def set_limit(size):
            self._pool.limit = size or _MEMORY_BYTES

        return SimpleNamespace(
            free_bytes=lambda: 0,
            free_all_blocks=lambda: None,
            total_bytes=lambda: self._pool.used,
            used_bytes=lambda: self._pool.used,
            set_limit=set_limit,
        )

    def empty(self, shape, dtype=float):
        nbytes, pool = math.prod(shape) * np.dtype(dtype).itemsize, self._pool
        if pool.used + nbytes > pool.limit:
            raise cupy.cuda.memory.OutOfMemoryError(nbytes, pool.used)
        padded = bytearray([_POISON]) * (nbytes + 2 * _MARGIN)
        block = np.frombuffer(padded, np.uint8, nbytes, _MARGIN)
        pool.used += nbytes
        weakref.finalize(block, self._free, padded, pool)
        memory.register(block, streams.get_device())
        return arrays.ndarray(block.view(dtype).reshape(shape), streams.get_device())

    def _free(self, padded, pool):
        pool.used -= len(padded) - 2 * _MARGIN
        if set(padded[:_MARGIN] + padded[-_MARGIN:]) != {_POISON}:
            self.overruns.append(len(padded) - 2 * _MARGIN)
        # Whatever still reads it gets NaNs.
        np.frombuffer(padded, np.uint8)[:] = _POISON


@contextmanager
def emulated(n_multiprocessors=4, n_devices=3):
    """Make ``import cupy`` give the stand-in within a block."""
    sys.modules["cupy"] = module = Emulated(n_multiprocessors, n_devices)
    try:
        yield module
    finally:
        sys.modules["cupy"] = cupy
    assert not module.overruns, f"kernels wrote outside arrays of {module.overruns} bytes"
