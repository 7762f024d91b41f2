"""The checking launcher, through which every kernel gets its arguments, and the steps of a plan."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from slimnet._base import errors
from slimnet._base.epilogue import Epilogue
from slimnet._base.shapes import ceil_div
from slimnet._cuda.declarations import KERNELS
from slimnet._cuda.sources import THREADS, Variant
from slimnet._cuda.structs import MAX_ELEMENTS, Pointer

# Every GPU gives a block 48 KiB without being asked for more. A kernel keeps a little for itself.
MAX_SHARED_BYTES = 47 * 1024
# About as many as the largest GPUs run at once.
_MAX_BLOCKS = 1024

Extent = tuple[int, int]
"""The first address of some bytes, and the one after the last."""


class Strided(NamedTuple):
    """Passes an array that need not be contiguous, since the kernel is given its strides too."""

    array: Any


class Grid(NamedTuple):
    """A job's blocks, their size and dynamic shared memory, and the template's `tile` arguments."""

    n_blocks: int
    threads: int = THREADS
    shared_bytes: int = 0
    tile: tuple[int, ...] = ()


@dataclass
class Launch:
    """A kernel and its jobs, each a packed struct and a number of blocks. Jobs are independent."""

    variant: Variant
    jobs: list[tuple[Any, int]] = field(default_factory=list)
    reads: list[Extent] = field(default_factory=list)
    writes: list[Extent] = field(default_factory=list)
    # The structs hold only addresses, so the arrays are kept alive here.
    arrays: list[Any] = field(default_factory=list)
    shared_bytes: int = 0

    @property
    def name(self) -> str:
        return self.variant.name

    def absorb(self, other: Launch) -> None:
        """Take on the jobs of another launch of the same kernel."""
        self.jobs += other.jobs
        self.reads += other.reads
        self.writes += other.writes
        self.arrays += other.arrays
        self.shared_bytes = max(self.shared_bytes, other.shared_bytes)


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


def _locate(bound: Launch, name: str, pointer: Pointer, value: Any) -> int:
    """Check an array against its field, note the memory that it names, and return its address."""
    array, what = value.array if isinstance(value, Strided) else value, bound.variant.kernel
    if isinstance(array, np.ndarray | np.generic):
        raise TypeError(f"{what}: {name} is on the host")
    if pointer.target and array.dtype != (expected := pointer.target.layout(bound.variant.element)):
        raise TypeError(f"{what}: {name} must be {expected}, not {array.dtype}")
    if array is value and not array.flags.c_contiguous:
        raise ValueError(f"{what}: {name} must be contiguous, but has strides {array.strides}")
    start, end = extent(array)
    if max(math.prod(array.shape), (end - start) // array.itemsize) > MAX_ELEMENTS:
        message = (
            f"a tensor of shape {array.shape} is too large: on a GPU the limit is "
            f"{MAX_ELEMENTS:,} elements. Use a smaller batch"
        )
        raise errors.ResourceExhaustedError(None, None, message)
    (bound.reads if pointer.is_const else bound.writes).append((start, end))
    bound.arrays.append(array)
    return int(array.data.ptr)


def launch(kernel: str, dtype: Any, grid: Grid | int, /, **fields: Any) -> Launch:
    """Bind a kernel to its fields, checking each against its declaration.

    Parameters
    ----------
    kernel : str
        Its name in `declarations`.
    dtype : numpy.dtype
        What ``T`` is.
    grid : Grid or int
        An int is a number of plain blocks.
    **fields
        Each type in `structs` says what it takes.
    """
    grid = grid if isinstance(grid, Grid) else Grid(grid)
    (_, elements, arguments), element = KERNELS[kernel], dtype.name
    if element not in elements:
        raise TypeError(f"{kernel} is not declared for {element}")
    if not (0 < grid.n_blocks < 2**31 and grid.shared_bytes <= MAX_SHARED_BYTES):
        raise ValueError(f"{kernel} cannot be launched with {grid}")
    variant = Variant(kernel, element, grid.threads, grid.tile)
    bound = Launch(variant, shared_bytes=grid.shared_bytes)
    values = arguments.pack(kernel, fields, partial(_locate, bound))
    with np.errstate(over="ignore"):
        bound.jobs.append((np.array([values], arguments.layout(element)), grid.n_blocks))
    return bound
