"""CuPy's arrays and array functions, over host memory.

NumPy does the arithmetic. What is kept of CuPy is its strictness: host and device arrays do not
mix, nothing converts by itself, and a name or an argument exists only if CuPy has it.
"""

import inspect
import operator
from types import SimpleNamespace

import cupy
import numpy as np

from tests.oracles.emulation import streams


def _unwrapped(value):
    if isinstance(value, ndarray):
        return value.host
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if type(value) in (list, tuple):
        return type(value)(map(_unwrapped, value))
    return value


def _wrapped(value):
    if isinstance(value, np.ndarray | np.generic):
        array = np.asarray(value)
        if array.dtype.kind not in "fiubc":
            raise ValueError(f"Unsupported dtype {array.dtype}")
        return ndarray(array)
    return type(value)(map(_wrapped, value)) if type(value) in (list, tuple) else value


def _signature(function):
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        return None


def on_device(function, real=None):
    """Return a NumPy function as one of device arrays, with the parameters of `real`."""
    signature = _signature(real)

    def call(*arguments, **options):
        if signature:
            signature.bind(*arguments, **options)
        streams.current().drain()
        options = {name: _unwrapped(value) for name, value in options.items()}
        return _wrapped(function(*_unwrapped(arguments), **options))

    return call


class MemoryPointer:
    def __init__(self, host):
        self.ptr = host.ctypes.data

    def copy_from_host_async(self, mem, size):
        streams.current().copy(self.ptr, mem, size)

    def copy_to_host_async(self, mem, size):
        streams.current().copy(mem, self.ptr, size)


class ndarray:
    __array_ufunc__ = None
    __hash__ = None
    device = SimpleNamespace(id=0)

    def __init__(self, host):
        self.host = host
        self.shape, self.dtype, self.size, self.ndim = host.shape, host.dtype, host.size, host.ndim
        self.strides, self.itemsize, self.nbytes = host.strides, host.itemsize, host.nbytes
        self.flags = host.flags

    @property
    def data(self):
        return MemoryPointer(self.host)

    @property
    def T(self):
        return ndarray(self.host.T)

    def __array__(self, *arguments, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`")

    def __len__(self):
        return len(self.host)

    def __iter__(self):
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index):
        # An element is a view with no axes, never a scalar.
        index = index if isinstance(index, tuple) else (index,)
        whole = index if any(item is ... for item in index) else (*index, ...)
        return on_device(operator.getitem)(self, whole)

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        method = on_device(getattr(np.ndarray, name), getattr(cupy.ndarray, name))
        return lambda *arguments, **options: method(self, *arguments, **options)

    def __format__(self, spec):
        return format(self.get(), spec)

    def get(self):
        streams.current().drain()
        return self.host.copy()

    def set(self, arr):
        if not isinstance(arr, np.ndarray) or self.dtype != arr.dtype:
            raise TypeError(f"{arr!r} cannot be set to {self.dtype} array")
        if self.shape != arr.shape or not self.flags.c_contiguous:
            raise ValueError(f"cannot set {arr.shape} to {self.shape} with strides {self.strides}")
        streams.current().drain()
        self.host[...] = arr


_BINARY = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor"]
_BINARY += ["lshift", "rshift"]
_OTHERS = ["eq", "ne", "lt", "le", "gt", "ge", "neg", "abs", "invert", "bool", "int", "float"]
for _name in [*(side + name for name in _BINARY for side in ("", "r", "i")), *_OTHERS, "setitem"]:
    setattr(ndarray, f"__{_name}__", on_device(getattr(np.ndarray, f"__{_name}__")))


def asarray(a, dtype=None):
    return a.astype(dtype or a.dtype, copy=False) if isinstance(a, ndarray) else array(a, dtype)


def array(obj, dtype=None):
    return _wrapped(np.array(obj.get() if isinstance(obj, ndarray) else obj, dtype))


def namespace_item(name):
    """Return what stands for ``cupy.<name>``, or raise AttributeError as CuPy does."""
    real, own = getattr(cupy, name), getattr(np, name)
    if isinstance(own, type) or not callable(own):
        return own
    function = on_device(own, real)
    if name == "add":
        function.at = on_device(own.at, real.at)
    return function
