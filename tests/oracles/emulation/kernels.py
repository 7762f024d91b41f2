"""Launches of compiled kernels, each checked for the memory that its arguments name."""

import ctypes
from functools import cache

import numpy as np

from slimnet._cuda import structs
from slimnet._cuda.declarations import KERNELS
from tests.oracles.emulation import compiler, memory, streams

_MAX_THREADS, _MAX_ARGUMENT_BYTES, _MAX_SHARED_BYTES = 1024, 4096, 48 * 1024


class RawModule:
    def __init__(self, *, code):
        self._code = code

    def get_function(self, name):
        library = compiler.library(self._code, name.removesuffix("_many"))
        run = getattr(library, f"{name}_launch")
        n_bytes = ctypes.c_int.in_dll(library, f"{name}_argument_bytes").value

        def kernel(grid, block, args, *, shared_mem=0):
            ((n_blocks,), (n_threads,)), values = (grid, block), list(map(_by_value, args))
            assert type(grid) is type(block) is tuple
            assert 0 < n_blocks < 2**31 and 0 < n_threads <= _MAX_THREADS
            assert 0 <= shared_mem <= _MAX_SHARED_BYTES
            assert sum(value.nbytes for value in values) == n_bytes <= _MAX_ARGUMENT_BYTES, name
            addresses = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
            device, (read, written, tables) = streams.get_device(), _named(name, args)

            # Like the driver, this keeps the arguments' bytes, and not the arrays that they name.
            def work(values=values):
                for table in tables:
                    for address in filter(None, (ctypes.c_uint64 * 2).from_address(table)):
                        memory.on(device, address, name)
                line = run(addresses, n_blocks, n_threads, shared_mem)
                assert line >= 0, f"{name} writes past its {shared_mem} shared bytes"
                assert not line, f"{name}: only some threads reach the barrier on line {line}"

            reads, writes = (
                {memory.on(device, address, name) for address in group if address}
                for group in (read, written)
            )
            streams.current()._launch(work, name, reads, writes)

        return kernel


def _by_value(argument):
    """Return a kernel's argument as CuPy passes it on."""
    if isinstance(argument, np.ndarray):
        assert argument.size == 1, "only an array of size one can be passed by value"
        return argument.copy()
    return np.array([0 if argument is None else argument.data.ptr], np.uint64)


def _named(name, args):
    """Return the addresses that a launch reads, writes, and finds two more addresses at."""
    arrays = [x.data.ptr for x in args if x is not None and not isinstance(x, np.ndarray)]
    if "_" not in name:
        # A test's own kernel, which takes plain pointers.
        return [], arrays, []
    struct, element = name.split("_")[:2]
    arguments = KERNELS[struct].arguments
    jobs = args[0].host if name.endswith("_many") else args[0]
    words = np.frombuffer(jobs.tobytes(), np.uint64)
    words = words.reshape(-1, arguments.layout(element).itemsize // 8)
    read, written = (
        words[:, [at // 8 for at, flag in _pointers(arguments, element) if flag == is_const]]
        .ravel()
        .tolist()
        for is_const in (True, False)
    )
    return {*arrays, *read}, set(written), read if struct == "Receive" else []


@cache
def _pointers(kind, element):
    """Return the offset of each pointer in a type, and whether it points to const."""
    if isinstance(kind, structs.Pointer):
        return [(0, kind.is_const)]
    parts = []
    if isinstance(kind, structs.Array):
        parts = [(kind.item, n * kind.item.layout(element).itemsize) for n in range(kind.length)]
    elif isinstance(kind, structs.Struct):
        parts = [(x, kind.layout(element).fields[name][1]) for name, x in kind.fields.items()]
    return [(start + at, flag) for x, start in parts for at, flag in _pointers(x, element)]
