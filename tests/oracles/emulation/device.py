"""A module that stands in for CuPy, so that all of slimnet's own GPU code runs on the CPU."""

import ctypes
import math
import sys
import weakref
from contextlib import contextmanager
from types import ModuleType, SimpleNamespace

import cupy
import numpy as np

from tests.oracles.emulation import arrays, compiler, streams

# Fresh memory holds NaNs, and so do the margins around it, which no kernel may write to.
_POISON, _MARGIN = 0xFF, 256
_MAX_THREADS, _MAX_ARGUMENT_BYTES, _MEMORY_BYTES = 1024, 4096, 2**33


class RawModule:
    def __init__(self, *, code):
        self._library = compiler.library(code)

    def get_function(self, name):
        run = getattr(self._library, f"{name}_launch")
        n_bytes = ctypes.c_int.in_dll(self._library, f"{name}_argument_bytes").value

        def kernel(grid, block, args):
            ((n_blocks,), (n_threads,)), values = (grid, block), list(map(_by_value, args))
            assert type(grid) is type(block) is tuple
            assert 0 < n_blocks < 2**31 and 0 < n_threads <= _MAX_THREADS
            assert sum(value.nbytes for value in values) == n_bytes <= _MAX_ARGUMENT_BYTES, name
            addresses = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))

            # Like the driver, this keeps the arguments' bytes, and not the arrays that they name.
            def work(values=values):
                line = run(addresses, n_blocks, n_threads)
                assert not line, f"{name}: only some threads reach the barrier on line {line}"

            streams.current().launch(work)

        return kernel


def _by_value(argument):
    """Return a kernel's argument as CuPy passes it on."""
    if isinstance(argument, np.ndarray):
        assert argument.size == 1, "only an array of size one can be passed by value"
        return argument.copy()
    return np.array([0 if argument is None else argument.data.ptr], np.uint64)


class Emulated(ModuleType):
    """The module."""

    ndarray = arrays.ndarray
    array, asarray = staticmethod(arrays.array), staticmethod(arrays.asarray)
    asnumpy = staticmethod(arrays.ndarray.get)
    RawModule = RawModule

    def __init__(self, n_multiprocessors):
        super().__init__("cupy")
        self.memory_bytes, self.used_bytes, self.overruns = _MEMORY_BYTES, 0, []
        properties = {"name": b"emulated", "multiProcessorCount": n_multiprocessors}
        runtime = SimpleNamespace(
            CUDARuntimeError=cupy.cuda.runtime.CUDARuntimeError,
            driverGetVersion=lambda: 13000,
            getDeviceCount=lambda: 1,
            getDevice=lambda: 0,
            getDeviceProperties=lambda device: properties,
            memGetInfo=lambda: (self.memory_bytes - self.used_bytes, self.memory_bytes),
        )
        self.cuda = SimpleNamespace(
            runtime=runtime,
            Stream=streams.Stream,
            get_current_stream=streams.current,
            alloc_pinned_memory=lambda size: bytearray([_POISON]) * size,
        )

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        setattr(self, name, item := arrays.namespace_item(name))
        return item

    def get_default_memory_pool(self):
        def set_limit(size):
            self.memory_bytes = size or _MEMORY_BYTES

        return SimpleNamespace(
            free_bytes=lambda: 0,
            free_all_blocks=lambda: None,
            total_bytes=lambda: self.used_bytes,
            used_bytes=lambda: self.used_bytes,
            set_limit=set_limit,
        )

    def empty(self, shape, dtype=float):
        nbytes = math.prod(shape) * np.dtype(dtype).itemsize
        if self.used_bytes + nbytes > self.memory_bytes:
            raise cupy.cuda.memory.OutOfMemoryError(nbytes, self.used_bytes)
        memory = bytearray([_POISON]) * (nbytes + 2 * _MARGIN)
        block = np.frombuffer(memory, np.uint8, nbytes, _MARGIN)
        self.used_bytes += nbytes
        weakref.finalize(block, self._free, memory)
        return arrays.ndarray(block.view(dtype).reshape(shape))

    def _free(self, memory):
        self.used_bytes -= len(memory) - 2 * _MARGIN
        if set(memory[:_MARGIN] + memory[-_MARGIN:]) != {_POISON}:
            self.overruns.append(len(memory) - 2 * _MARGIN)
        # Whatever still reads it gets NaNs.
        np.frombuffer(memory, np.uint8)[:] = _POISON


@contextmanager
def emulated(n_multiprocessors=4):
    """Make ``import cupy`` give the stand-in within a block."""
    sys.modules["cupy"] = module = Emulated(n_multiprocessors)
    try:
        yield module
    finally:
        sys.modules["cupy"] = cupy
    assert not module.overruns, f"kernels wrote outside arrays of {module.overruns} bytes"
