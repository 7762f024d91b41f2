"""The checking launcher, through which every kernel gets its arguments, and the steps of a plan."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from slimnet._base import errors
from slimnet._base.epilogue import Epilogue
from slimnet._base.shapes import ceil_div
from slimnet._cuda import sources
from slimnet._cuda.driver import THREADS
from slimnet._cuda.sources import Field

MAX_ELEMENTS = 2**30
_MAX_BLOCKS = 4096

Extent = tuple[int, int]
"""The first address of some bytes, and the one after the last."""


class Strided(NamedTuple):
    """Passes an array that need not be contiguous, since the kernel is given its strides too."""

    array: Any


@dataclass
class Launch:
    """A kernel and its jobs, each a packed struct and a number of blocks. Jobs are independent."""

    file: str
    name: str
    jobs: list[tuple[Any, int]] = field(default_factory=list)
    reads: list[Extent] = field(default_factory=list)
    writes: list[Extent] = field(default_factory=list)
    # The structs hold only addresses, so the arrays are kept alive here.
    arrays: list[Any] = field(default_factory=list)

    def absorb(self, other: Launch) -> None:
        """Take on the jobs of another launch of the same kernel."""
        self.jobs += other.jobs
        self.reads += other.reads
        self.writes += other.writes
        self.arrays += other.arrays


def together(launches: Iterable[Launch]) -> Launch:
    """Join launches of one kernel that write to different elements of the same array.

    Their addresses do not show that they are independent, so they would not be merged.
    """
    first, *others = launches
    for other in others:
        first.absorb(other)
    return first


class Step:
    """The launches that do one op's work, in order.

    `on_failure` is called if one of them meets a bad value, to raise the error that says why.
    """

    def __init__(self, *launches: Launch, scratch_bytes: int = 0) -> None:
        self.launches, self.scratch_bytes = launches, scratch_bytes
        self.on_failure: Callable[[], None] | None = None
        self.label = launches[0].name.lower() if launches else "nothing"


class HostStep(Step):
    """Calls a Python function, for an op that has no kernel. It cannot be part of a CUDA graph.

    Given the arrays that are `kept`, `repeat` brings back what `run` left in them, with no call.
    """

    def __init__(self, function: Callable[[], None], kept: Sequence[Any] = ()) -> None:
        super().__init__()
        self._function, self._outputs = function, kept
        self._copies: list[Any] = []

    def run(self) -> None:
        self._function()
        self._copies = [output.copy() for output in self._outputs]

    def repeat(self) -> None:
        """Give the outputs of the last `run` again, from the same inputs."""
        if not self._outputs:
            self._function()
        for output, copy in zip(self._outputs, self._copies, strict=True):
            output[...] = copy


class Handover(Step):
    """One end of a copy between GPUs. It waits for nothing, but cannot be part of a CUDA graph.

    `start` returns False if the other end must come first. `reset` follows a broken run.
    """

    def __init__(self, label: str, start: Callable[[], bool], reset: Callable[[], None]) -> None:
        super().__init__()
        self.label, self.start, self.reset = label, start, reset


def power_of_two(n: int) -> int:
    """Return the least power of two that is not below `n`."""
    return 1 << max(n - 1, 0).bit_length()


def blocks_for(n_elements: int) -> int:
    """Return the blocks of a kernel whose threads loop over the elements."""
    return min(max(ceil_div(n_elements, THREADS), 1), _MAX_BLOCKS)


def epilogue_fields(epilogue: Epilogue) -> dict[str, Any]:
    """Return the fields of the struct ``Epilogue``."""
    return {name: getattr(epilogue, name) for name in ("bias", "addend", "gate", "low", "high")}


def extent(array: Any) -> Extent:
    """Return the stretch of device memory in which an array's elements lie."""
    start = array.data.ptr
    if array.flags.c_contiguous:
        return start, start + array.nbytes
    spans = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
    before, after = sum(min(span, 0) for span in spans), sum(max(span, 0) for span in spans)
    return start + before, start + after + array.itemsize


def _divisor(value: int) -> tuple[int, int, int]:
    if not 0 < value <= MAX_ELEMENTS:
        raise ValueError(f"cannot divide by {value}")
    shift = (value - 1).bit_length()
    return value, (1 << 32) * ((1 << shift) - value) // value + 1, shift


class _Packer:
    """Turns Python values into the fields of a struct, and notes the memory that they name."""

    def __init__(self, launch: Launch, element: str) -> None:
        self.launch, self.element = launch, element

    def struct(self, name: str, values: Mapping[str, Any]) -> tuple[Any, ...]:
        fields = sources.struct(name).fields
        if odd := values.keys() ^ {field.name for field in fields}:
            raise TypeError(f"{self.launch.name}: {name} is missing or has no {sorted(odd)}")
        return tuple(self.field(field, values[field.name]) for field in fields)

    def field(self, field: Field, value: Any) -> Any:
        if not field.length:
            return self.item(field, value)
        if len(value) > field.length:
            raise ValueError(f"{self.launch.name}: {field.name} holds only {field.length} items")
        filler = None if field.is_pointer else 1 if field.type == "Divisor" else 0
        return [
            self.item(field, item) for item in (*value, *[filler] * (field.length - len(value)))
        ]

    def item(self, field: Field, value: Any) -> Any:
        if field.is_pointer:
            return 0 if value is None else self.address(field, value)
        if field.type == "T" or field.type in sources.NUMBERS:
            return value
        if field.type == "Divisor":
            return _divisor(value)
        members = sources.enum(field.type)
        return members.index(value) if members else self.struct(field.type, value)

    def address(self, field: Field, value: Any) -> int:
        array = value.array if isinstance(value, Strided) else value
        what = f"{self.launch.name}: {field.name}"
        if isinstance(array, np.ndarray | np.generic):
            raise TypeError(f"{what} is on the host")
        if field.type != "void" and array.dtype != sources.layout(field.type, self.element):
            expected = sources.layout(field.type, self.element)
            raise TypeError(f"{what} must be {expected}, not {array.dtype}")
        if array is value and not array.flags.c_contiguous:
            raise ValueError(f"{what} must be contiguous, but has strides {array.strides}")
        start, end = extent(array)
        if max(math.prod(array.shape), (end - start) // array.itemsize) > MAX_ELEMENTS:
            message = (
                f"a tensor of shape {array.shape} is too large: on a GPU the limit is "
                f"{MAX_ELEMENTS:,} elements. Use a smaller batch"
            )
            raise errors.ResourceExhaustedError(None, None, message)
        (self.launch.reads if field.is_const else self.launch.writes).append((start, end))
        self.launch.arrays.append(array)
        return int(array.data.ptr)


def launch(struct: str, dtype: Any, n_blocks: int, tile: int = 0, /, **fields: Any) -> Launch:
    """Bind the kernel of a struct to its fields, checking each against its declaration.

    Parameters
    ----------
    struct : str
        Its name in a ``.cu`` file.
    dtype : numpy.dtype
        What ``T`` is.
    n_blocks : int
    tile : int, optional
        Chooses among the kernels of a struct that has several for one type.
    **fields
        A device array or None for a pointer, a member's name for an enumeration, an int for a
        ``Divisor``, a dict for any other struct, and a sequence for an array.
    """
    element = dtype.name
    name = f"{struct}_{element}_{tile}" if tile else f"{struct}_{element}"
    bound = Launch(sources.struct(struct).file, name)
    if not 0 < n_blocks < 2**31:
        raise ValueError(f"{name} cannot be launched with {n_blocks} blocks")
    values = _Packer(bound, element).struct(struct, fields)
    with np.errstate(over="ignore"):
        bound.jobs.append((np.array([values], sources.layout(struct, element)), n_blocks))
    return bound
