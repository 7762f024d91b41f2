"""What a session keeps between runs: variables, random streams, and the memory its plans share."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from slimnet._base import dtypes, errors
from slimnet._base.dtypes import Array, DType
from slimnet._base.kernels import Kernels
from slimnet._cpu.loop import scratch_size
from slimnet._graph.operation import Operation
from slimnet._runtime._executor import Executable


@contextmanager
def finding_room(what: str) -> Iterator[None]:
    """Turn running out of memory within a `with` block into ResourceExhaustedError."""
    try:
        yield
    except MemoryError as error:
        message = f"out of memory for {what}: {error}"
        raise errors.ResourceExhaustedError(None, None, message) from None


@dataclass
class Slot:
    """A variable's memory, which never moves, and a count of the times it was written."""

    array: Any
    version: Array = field(default_factory=lambda: np.zeros(1, np.int64))


class Store:
    """Values by the name of their op, on the CPU. It answers a plan's questions on the device."""

    device = "/device:CPU:0"
    # A tensor of at most so many bytes shares them with no other.
    unshared_bytes = 0
    _growth = 2

    def __init__(self, kernels: Kernels) -> None:
        self.kernels = kernels
        self.slots: dict[str, Slot] = {}
        self.initialized: set[str] = set()
        self._blocks: dict[str, Any] = {}

    def fallback(self, op: Operation, compute: Callable[[], None], outputs: Sequence[Any]) -> Any:
        """Return the step of an op that has no kernel."""
        return self.kernels.call(compute)

    def scratch_size(self, steps: Sequence[Any]) -> int:
        """Return the bytes that some steps need while they run."""
        return scratch_size(steps)

    def executable(self, parts: Sequence[list[Any]], scratch_bytes: int, **ends: Any) -> Executable:
        """Return what runs the steps of a prologue, a body and a commit."""
        return Executable(*parts, scratch=self.scratch(scratch_bytes), **ends)

    def notes_on(self, executable: Executable) -> list[str]:
        """Return the lines that this device adds to a plan's description."""
        return []

    def slot(self, name: str, dtype: DType, sizes: tuple[int, ...]) -> Slot:
        """Return a variable's slot, making it if need be."""
        if name not in self.slots:
            self.slots[name] = Slot(self.kernels.empty(sizes, dtype.numpy))
        return self.slots[name]

    def write(self, name: str, value: Array) -> None:
        """Set a variable to an array of its own type and shape."""
        with finding_room(f"the variable {name}"):
            slot = self.slot(name, dtypes.as_dtype(value.dtype), value.shape)
            slot.array[...] = self.kernels.asarray(value)
        slot.version += 1
        self.initialized.add(name)

    def start_stream(self, op: Operation, n_draws: int = 0) -> None:
        """Put a random op's stream where it is after so many draws."""
        seeds = op.attrs["seed"], op.attrs["seed2"]
        if any(seeds):
            key = (seeds[0] << 32 ^ seeds[1]) % 2**63
        else:
            key = int.from_bytes(os.urandom(8)) % 2**63
        # A truncated normal draws again with the key plus one, so neighbouring seeds must lead to
        # keys that are far apart. Multiplying by an odd number loses no key.
        self.write(op.name, np.array([key * 0x9E3779B97F4A7C15 % 2**63, n_draws], np.int64))

    def _shared(self, purpose: str, nbytes: int) -> Any:
        # Older plans keep the block that they were bound to. Doubling bounds the sum of those, and
        # on the host, pages that are never touched cost nothing.
        block = self._blocks.get(purpose)
        if block is None or len(block) < nbytes:
            size = nbytes if block is None else max(nbytes, self._growth * len(block))
            block = self._blocks[purpose] = self.kernels.empty((size,), np.uint8)
        return block

    def arena(self, nbytes: int) -> Any:
        """Return bytes for a plan's tensors. One plan runs at a time, so all can share them."""
        return self._shared("arena", nbytes)

    def scratch(self, nbytes: int) -> Any:
        """Return bytes that a kernel may use while it runs."""
        return self._shared("scratch", nbytes)
