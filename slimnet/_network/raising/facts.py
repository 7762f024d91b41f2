"""What the finders know of a graph, and what they give back."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Protocol, TypeVar

import numpy as np

from slimnet._base import shapes
from slimnet._base.dtypes import Array
from slimnet._graph.op_def import OpDef, constant_value
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.traversal import ancestors
from slimnet._ops.shaping import Shape

Known = TypeVar("Known")
Copies = Mapping[Tensor, Tensor]
Lookup = Callable[[Tensor], Tensor]
Extent = tuple[int, ...]
"""A size in each probe. It is open if those differ."""

# No spelling has more ops than this, and no constant that matters to one is larger.
_MOST_OPS, _MOST_ELEMENTS = 128, 1 << 22
_SUMS = ("Add", "BiasAdd")


class NoMatchError(Exception):
    """The ops are not what a finder looks for."""


def require(condition: object) -> None:
    """Give up on a match unless something is true."""
    if not condition:
        raise NoMatchError


class Match(Protocol):
    """Some ops that one can stand for. Two are equal if they say the same."""

    @property
    def inputs(self) -> Sequence[Tensor]:
        """What the ops read, besides constants and shapes."""

    @property
    def outputs(self) -> Sequence[Tensor]:
        """What they give."""

    @property
    def core(self) -> Sequence[Tensor]:
        """The tensors that must go, or the work would be done twice."""

    def build(self, facts: Facts, lookup: Lookup) -> Sequence[Tensor]:
        """Build the outputs with a single op, on what `lookup` gives for the graph's tensors."""


def kind(tensor: Tensor) -> str:
    """Return the type of a tensor's op, with one name for all additions."""
    return "AddV2" if tensor.op.type in _SUMS else tensor.op.type


class Facts:
    """A graph's ops, with the shapes that they have in some *probes*.

    A probe is a copy of the graph in which all sizes are known. A plan has only itself. A network
    gets two, so that what is true of one by chance does not count.

    Parameters
    ----------
    operations : sequence of Operation
        Each comes after those that it reads.
    ends : iterable of Tensor
        What is read from outside.
    make_probes : callable
        Is called when a size is first needed.
    is_plan : bool
        Whether the only probe is what will run, so that shapes are constants.
    given : dict, optional
        The values of placeholders that stand for constants.
    """

    def __init__(
        self,
        operations: Sequence[Operation],
        ends: Iterable[Tensor],
        make_probes: Callable[[], Sequence[Copies]] = tuple,
        is_plan: bool = False,
        given: Mapping[Tensor, Array | None] | None = None,
    ) -> None:
        self.operations, self._ends = operations, set(ends)
        self._make_probes, self._is_plan = make_probes, is_plan
        self.probe = 0
        self._probes: Sequence[Copies] | None = None
        self._values: dict[Tensor, Array | None] = dict(given or {})

    @property
    def probes(self) -> Sequence[Copies]:
        if self._probes is None:
            self._probes = self._make_probes()
        return self._probes

    @property
    def has_second_probe(self) -> bool:
        """Whether sizes have been asked for that another probe could contradict."""
        return len(self._probes or ()) > 1

    @cached_property
    def order(self) -> dict[Operation, int]:
        return {op: index for index, op in enumerate(self.operations)}

    @cached_property
    def _readers(self) -> dict[Tensor, list[Operation]]:
        readers: dict[Tensor, list[Operation]] = {}
        for op in self.operations:
            for tensor in () if self._is_plan and isinstance(op.definition, Shape) else op.inputs:
                readers.setdefault(tensor, []).append(op)
        return readers

    def readers(self, tensor: Tensor) -> list[Operation]:
        """Return the ops that read a tensor's values."""
        found = dict.fromkeys(self._readers.get(tensor, ()))
        return [op for op in found if not isinstance(op.definition, Shape)]

    def shapes_taken(self, tensor: Tensor) -> list[Tensor]:
        """Return the results of the ops that read a tensor's shape while it runs."""
        readers = self._readers.get(tensor, ())
        return [op.outputs[0] for op in readers if op.type == Shape.type]

    def sizes(self, tensor: Tensor, probe: int | None = None) -> tuple[int, ...]:
        """Return a tensor's shape in a probe; by default, in the present one."""
        if shapes.count(tensor.sizes) is None:
            require(self.probes)
            tensor = self.probes[self.probe if probe is None else probe].get(tensor, tensor)
        require(shapes.count(tensor.sizes))
        return tensor.sizes  # type: ignore[return-value]

    def extents(self, tensor: Tensor) -> list[Extent]:
        """Return each of a tensor's sizes in all the probes."""
        each = (self.sizes(tensor, probe) for probe in range(len(self.probes) or 1))
        return list(zip(*each, strict=True))

    @cached_property
    def _constant_ops(self) -> set[Operation]:
        found: set[Operation] = set()
        for op in self.operations:
            is_pure = type(op.definition).compute is not OpDef.compute
            is_pure &= not op.definition.has_effects and op.type != "PlaceholderWithDefault"
            if all(constant_value(y) is not None for y in op.outputs) or (
                is_pure
                and op.inputs
                and all(x.op in found for x in op.inputs)
                and all((shapes.count(y.sizes) or np.inf) <= _MOST_ELEMENTS for y in op.outputs)
            ):
                found.add(op)
        return found

    def value(self, tensor: Tensor) -> Array | None:
        """Return a tensor's value if it is the same in every run."""
        copy = self.probes[0].get(tensor, tensor) if self._is_plan else tensor
        if (value := constant_value(copy)) is not None or tensor.op not in self._constant_ops:
            return self._values.get(tensor, value)
        for op in () if tensor in self._values else ancestors([tensor.op], self._values, False):
            self._values.update(zip(op.outputs, self._computed(op), strict=True))
        return self._values[tensor]

    def _computed(self, op: Operation) -> list[Any]:
        known = [constant_value(y) for y in op.outputs]
        arrays = [self._values[x] for x in op.inputs]
        if op not in self._constant_ops or any(x is not None for x in known):
            return known
        try:
            with np.errstate(all="ignore"):
                results = op.definition.compute(np, op, *arrays)
        except ValueError:
            # A bad value is an error of the run.
            raise NoMatchError from None
        pairs = zip(results if isinstance(results, list) else [results], op.outputs, strict=True)
        return [np.asarray(result, y.dtype.numpy).reshape(y.shape.as_list()) for result, y in pairs]

    def number(self, tensor: Tensor) -> float | None:
        """Return the one value that a constant of floats has throughout, or None."""
        value = self.value(tensor) if tensor.dtype.is_floating else None
        is_uniform = value is not None and value.size and value.min() == value.max()
        return float(value.flat[0]) if value is not None and is_uniform else None

    def follow(
        self,
        start: Tensor,
        first: Known,
        step: Callable[[Tensor, dict[Tensor, Known]], Known],
    ) -> dict[Tensor, Known]:
        """Go forwards from a tensor, in order, as far as `step` can tell what each result is."""
        known, seen = {start: first}, set(self.readers(start))
        waiting = sorted(self.order[op] for op in seen)
        for _ in range(_MOST_OPS):
            if not waiting:
                break
            op = self.operations[heapq.heappop(waiting)]
            try:
                require(len(op.outputs) == 1 and not op.control_inputs)
                known[op.outputs[0]] = step(op.outputs[0], known)
            except NoMatchError:
                continue
            for reader in set(self.readers(op.outputs[0])) - seen:
                seen.add(reader)
                heapq.heappush(waiting, self.order[reader])
        return known

    def interior(self, match: Match) -> set[Operation]:
        """Return the ops that lead from a match's inputs to its outputs."""
        found: set[Operation] = set()
        inputs, waiting = set(match.inputs), list(match.outputs)
        while waiting:
            y = waiting.pop()
            is_made = y.dtype.is_floating and y.op.type != "Fill" and y not in inputs
            if is_made and y.op not in found and self.value(y) is None:
                found.add(y.op)
                waiting += y.op.inputs
        return found

    def serves_only(
        self, core: Iterable[Tensor], outputs: Collection[Tensor], inputs: Collection[Tensor] = ()
    ) -> bool:
        """Tell whether some tensors are needed for nothing but these outputs."""
        last, seen, waiting = max(self.order[y.op] for y in outputs), set(outputs), list(core)
        while waiting:
            if (y := waiting.pop()) in seen:
                continue
            seen.add(y)
            readers = self._readers.get(y, ())
            if y in self._ends or y in inputs or any(self.order[op] > last for op in readers):
                return False
            waiting += [result for op in readers for result in op.outputs]
        return True
