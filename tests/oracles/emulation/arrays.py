"""CuPy's arrays and array functions, over host memory.

NumPy does the arithmetic. What is kept of CuPy is its strictness: host and device arrays do not
mix, an array is used only while its device is current, nothing converts by itself, and a name
or an argument exists only if CuPy has it.
"""

import inspect
import operator

import cupy
import numpy as np

from tests.oracles.emulation import memory, streams

# These compute nothing if they return a view, and then work whichever device is current.
_VIEWS = {"getitem", "reshape", "view", "ravel", "transpose", "swapaxes", "broadcast_to"}
_BINARY = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor"]
_BINARY += ["lshift", "rshift"]
_WRITE_TO_THE_FIRST = {"__setitem__", "at", "fill", "copyto", *(f"__i{name}__" for name in _BINARY)}


def _unwrapped(value, found):
    if isinstance(value, ndarray):
        found.append(value)
        return value.host
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if type(value) in (list, tuple):
        return type(value)(_unwrapped(item, found) for item in value)
    return value


def _wrapped(value):
    if isinstance(value, np.ndarray | np.generic):
        array = np.asarray(value)
        if array.dtype.kind not in "fiubc":
            raise ValueError(f"Unsupported dtype {array.dtype}")
        if array.size and not memory.find(array.ctypes.data):
            array = array.copy("K")
            memory.register(array, streams.get_device())
        result = ndarray(array, streams.get_device())
        _use([], [result])
        return result
    return type(value)(map(_wrapped, value)) if type(value) in (list, tuple) else value


def _use(read, written):
    """Take the place of a kernel of CuPy's, after whatever its stream has been given before."""
    device = streams.get_device()
    reads, writes = (
        [memory.on(device, x.data.ptr, "an array function") for x in group if x.size]
        for group in (read, written)
    )
    streams.current()._enqueue([], (), reads, writes)
    streams.current()._drain()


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
        used = []
        given = _unwrapped(arguments, used)
        named = {name: _unwrapped(value, used) for name, value in options.items()}
        if function.__name__ in _VIEWS and len(used) == 1:
            view = function(*given, **named)
            if memory.owner(view) is memory.owner(used[0].host):
                return ndarray(view, used[0].device.id)
        written = used[:1] if function.__name__ in _WRITE_TO_THE_FIRST else []
        _use(used, written if options.get("out") is None else [options["out"]])
        result = function(*given, **named)
        if isinstance(result, bool | int | float):
            streams.current().synchronize()
        return _wrapped(result)

    return call


class MemoryPointer:
    def __init__(self, array):
        self.ptr = array.host.ctypes.data if array.size else 0
        self.device_id = array.device.id

    def copy_from_host_async(self, mem, size):
        streams.current()._copy(self.ptr, mem, size, (self.device_id, None))

    def copy_to_host_async(self, mem, size):
        streams.current()._copy(mem, self.ptr, size, (None, self.device_id))

    def copy_from_device_async(self, src, size, stream=None):
        (stream or streams.current())._copy(
            self.ptr, src.ptr, size, (self.device_id, src.device_id)
        )


class ndarray:
    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, host, device_id):
        self.host, self._device_id = host, device_id
        self.shape, self.dtype, self.size, self.ndim = host.shape, host.dtype, host.size, host.ndim
        self.strides, self.itemsize, self.nbytes = host.strides, host.itemsize, host.nbytes
        self.flags = host.flags

    @property
    def device(self):
        return streams.Device(self._device_id)

    @property
    def data(self):
        return MemoryPointer(self)

    @property
    def T(self):
        return ndarray(self.host.T, self._device_id)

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
        _use([self], [])
        streams.current().synchronize()
        return self.host.copy()

    def set(self, arr):
        if not isinstance(arr, np.ndarray) or self.dtype != arr.dtype:
            raise TypeError(f"{arr!r} cannot be set to {self.dtype} array")
        if self.shape != arr.shape or not self.flags.c_contiguous:
            raise ValueError(f"cannot set {arr.shape} to {self.shape} with strides {self.strides}")
        _use([], [self])
        self.host[...] = arr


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
