"""What a C file does, before anything has an address: steps that read and write values."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops.families import known_sizes

Sizes = tuple[int, ...]
# Sizes and offsets are int32_t in the file.
MOST_BYTES = 2**31 - 1


class Overlap(NamedTuple):
    """How a step's output may lie over an input that nothing reads afterwards.

    It may start `lead` bytes or more before the input does, if the step runs forwards. If the step
    can run backwards too, it may start `lag` bytes or more after that.
    """

    lead: int
    lag: int | None = None


@dataclass(eq=False)
class Block:
    """Bytes of the arena that are needed from one step to another, both included.

    Attributes
    ----------
    name : str
        That of the weights from which its channels come, or else of an input.
    overlaps : dict
        The inputs of its first step that it may lie over, if that step is their last.
    """

    n_bytes: int
    name: str
    first: int = -1
    last: int = -1
    overlaps: dict[Block, Overlap] = field(default_factory=dict)


@dataclass(eq=False)
class Constant:
    """An array in flash. With `fields`, it is the int32 members of a struct of the library."""

    name: str
    role: str
    array: Array
    fields: Sequence[str] = ()

    @property
    def alignment(self) -> int:
        # Kernels read int8 weights a word at a time.
        return max(self.array.itemsize, 4 if self.role == "weights" else 1)

    @property
    def n_bytes(self) -> int:
        return self.array.nbytes + -self.array.nbytes % self.alignment


class Value(NamedTuple):
    """A dense array, which starts `offset` elements into its home."""

    home: Block | Constant
    dtype: np.dtype[Any]
    sizes: Sizes
    offset: int = 0

    @property
    def size(self) -> int:
        return math.prod(self.sizes)

    @property
    def n_bytes(self) -> int:
        return self.size * self.dtype.itemsize

    def slice(self, index: int) -> Value:
        """Return one entry of its first axis."""
        offset = self.offset + index * math.prod(self.sizes[1:])
        return self._replace(sizes=self.sizes[1:], offset=offset)


class Step(NamedTuple):
    """Statements on pointers, which have the names of what they read and write."""

    title: str
    code: str
    reads: Mapping[str, Value]
    writes: Mapping[str, Value]


Operands = Mapping[str, Tensor | Value]


class Program:
    """The steps so far. A plain string among them starts a loop, and an empty one ends it."""

    def __init__(self) -> None:
        self.steps: list[Step | str] = []
        self.blocks: list[Block] = []
        self.constants: list[Constant] = []
        self.values: dict[Tensor, Value] = {}
        self.depth = 0
        self._shared: dict[tuple[str, str], list[Value]] = {}

    def block(self, dtype: Any, sizes: Sequence[int], name: str = "") -> Value:
        """Return a new value in the arena, which the next step is the first to use."""
        dtype, now = np.dtype(dtype), len(self.steps)
        self.blocks.append(Block(math.prod(sizes) * dtype.itemsize, name, now, now))
        return Value(self.blocks[-1], dtype, tuple(sizes))

    def constant(self, name: str, role: str, array: Array) -> Value:
        """Store an array. Its layer's name and its role there make its name in the file."""
        if not array.size:
            return self.block(array.dtype, array.shape)
        self.constants.append(Constant(name, role, array))
        return Value(self.constants[-1], array.dtype, array.shape)

    def shared(self, name: str, role: str, array: Array) -> Value:
        """As `constant`, but only once for all the layers that share it."""
        earlier = self._shared.setdefault((name, role), [])
        for value in earlier:
            is_alike = (value.dtype, value.sizes) == (array.dtype, array.shape)
            if is_alike and isinstance(value.home, Constant) and (value.home.array == array).all():
                return value
        earlier.append(self.constant(name, role, array))
        return earlier[-1]

    def struct(self, name: str, kind: str, **fields: int) -> Value:
        """Store one of the library's structs."""
        array = np.array([*fields.values()], np.int32)
        self.constants.append(Constant(name, kind, array, [*fields]))
        return Value(self.constants[-1], array.dtype, array.shape)

    def value(self, x: Tensor | Value) -> Value:
        """Return where a tensor lives. One that has no place yet gets one."""
        if isinstance(x, Value):
            return x
        if x not in self.values:
            if x.op.type == "Const":
                array = np.asarray(x.op.attrs["value"], x.dtype.numpy)
                self.values[x] = self.shared(x.op.name, "values", array)
            else:
                self.values[x] = self.block(x.dtype.numpy, known_sizes(x))
        return self.values[x]

    def alias(self, y: Tensor, x: Tensor | Value) -> None:
        """Let a tensor be another's numbers, in its own shape."""
        self.values[y] = self.value(x)._replace(sizes=known_sizes(y))

    def keep(self, *values: Value) -> None:
        """Keep values until the next step has ended."""
        for home in (value.home for value in values):
            if isinstance(home, Block):
                home.last = len(self.steps)

    def add(
        self, op: Operation, code: str, reads: Operands, writes: Operands,
        overlaps: Mapping[str, Overlap] = {}, name: str | None = None,
    ) -> None:  # fmt: skip
        """Add a step. What it writes as ``y`` may lie over the `overlaps` among what it reads.

        `name` is that of the step's weights, if it has any.
        """
        read, written = ({k: self.value(x) for k, x in each.items()} for each in (reads, writes))
        self.keep(*read.values(), *written.values())
        sources = [x.home for x in read.values() if isinstance(x.home, Block)]
        source = max(sources, key=lambda block: (block.n_bytes, block.first), default=None)
        for key, value in written.items():
            if isinstance(block := value.home, Block) and not block.name:
                block.name = name or (source.name if source else op.name)
                for each, overlap in overlaps.items() if key == "y" else ():
                    home = read[each].home
                    uses = (overlaps.get(k) for k, x in read.items() if x.home is home)
                    is_whole = isinstance(home, Block) and home.n_bytes == read[each].n_bytes
                    if isinstance(home, Block) and is_whole and {*uses} == {overlap}:
                        block.overlaps[home] = overlap
        kind = "".join(op.definition.fused_stages(op)[:1]) if op.type[0] == "_" else op.type
        result = written.get("y") or next(iter(written.values()))
        title = f"{name or op.name}: {kind}, giving {list(result.sizes)}"
        self.steps.append(Step(title, code, read, written))

    @contextmanager
    def loop(self, n_turns: int, is_reversed: bool) -> Iterator[str]:
        """Repeat the steps that are added meanwhile. It gives the counter's name."""
        start, t = len(self.steps), f"t{self.depth or ''}"
        self.steps.append(
            f"for (int32_t {t} = {n_turns - 1}; {t} >= 0; {t}--)"
            if is_reversed
            else f"for (int32_t {t} = 0; {t} < {n_turns}; {t}++)"
        )
        self.depth += 1
        yield t
        self.depth -= 1
        # What was there before the loop is needed again in its next turn.
        for block in self.blocks:
            if block.first <= start < block.last:
                block.last = len(self.steps)
        self.steps.append("")

    @property
    def flash(self) -> int:
        """The bytes of the one struct that holds the constants, the most aligned first."""
        total = sum(constant.n_bytes for constant in self.constants)
        return total + -total % max((x.alignment for x in self.constants), default=1)


def in_step(x: Value, y: Value) -> Overlap | None:
    """Return the overlap of a loop that reads each element and then writes the one at its place."""
    # A compiler may reorder accesses of two different types, unless one is a byte.
    if x.size != y.size or not (x.dtype == y.dtype or 1 in (x.dtype.itemsize, y.dtype.itemsize)):
        return None
    return Overlap(max(y.n_bytes - x.n_bytes, 0))
