"""Decides where each tensor of a plan lives."""

from __future__ import annotations

import math
from typing import Any

from slimnet._base import dtypes
from slimnet._graph.op_def import constant_value
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops.families import known_sizes
from slimnet._rewrites.specialize import Program
from slimnet._runtime import arena
from slimnet._runtime.phases import Phases, underlying
from slimnet._runtime.store import Store


def _nbytes(tensor: Tensor) -> int:
    return math.prod(known_sizes(tensor)) * tensor.dtype.size


class Memory:
    """The array of each tensor.

    Variables live in the store. What the prologue hands to the body has memory of its own, since
    it outlasts a run. Everything else shares the arena, by the steps during which it is alive.
    """

    def __init__(self, program: Program, phases: Phases, store: Store) -> None:
        self._kernels = store.kernels
        self._arrays: dict[Tensor, Any] = {}
        self._buffers: dict[Tensor, arena.Buffer] = {}
        self.held_bytes = 0
        for name, tensor in program.variables.items():
            if tensor.readers:
                self._arrays[tensor] = store.slot(name, tensor.dtype, known_sizes(tensor)).array
        for op in phases.commit:
            for y in op.outputs:
                self._arrays[y] = self._arrays[phases.variable_of[y]]

        order = [*phases.prologue, *phases.body]
        self._end = len(order)
        self._last_use: dict[Tensor, int] = {}
        for step, op in enumerate(order):
            self._last_use.update((underlying(x), step) for x in op.inputs)
        late = [x for op in phases.commit for x in op.inputs]
        for x in (*late, *program.fetches, *phases.variable_of):
            self._last_use[underlying(x)] = self._end

        for tensor in program.feeds:
            self._add(tensor, len(phases.prologue))
        for step, op in enumerate(order):
            if not op.definition.view:
                self._add_outputs(op, step, len(phases.prologue))
        for buffer in self._buffers.values():
            if buffer.nbytes <= store.unshared_bytes:
                buffer.first, buffer.last = 0, self._end
        self.arena_bytes = arena.place(dict.fromkeys(self._buffers.values()))
        self._arena = store.arena(self.arena_bytes)

    def _add(self, tensor: Tensor, step: int) -> None:
        if tensor.dtype is dtypes.string:
            self._hold(tensor)
        else:
            self._buffers[tensor] = arena.Buffer(
                _nbytes(tensor), step, self._last_use.get(tensor, step)
            )

    def _hold(self, tensor: Tensor) -> None:
        self._arrays[tensor] = self._kernels.empty(known_sizes(tensor), tensor.dtype.numpy)
        self.held_bytes += _nbytes(tensor)

    def _add_outputs(self, op: Operation, step: int, n_prologue: int) -> None:
        for y in op.outputs:
            last_use = self._last_use.get(y, step)
            donor = self._dying_input(op, step) if y.value_index == 0 else None
            if y.steady and last_use >= n_prologue:
                self._hold(y)
            elif donor is not None:
                donor.last = last_use
                self._buffers[y] = donor
            else:
                self._add(y, step)

    def _dying_input(self, op: Operation, step: int) -> arena.Buffer | None:
        """Return the buffer of an input that the op's first output can overwrite."""
        y, reusable = op.outputs[0], op.definition.reusable_inputs(op)
        buffers = [self._buffers.get(underlying(x)) for x in op.inputs]
        fits = [
            index in reusable and x.sizes == y.sizes and x.dtype is y.dtype
            for index, x in enumerate(op.inputs)
        ]
        for index in reusable:
            buffer = buffers[index] if index < len(buffers) else None
            is_dying = buffer is not None and buffer.last == step
            if is_dying and all(
                fit for fit, other in zip(fits, buffers, strict=True) if other is buffer
            ):
                return buffer
        return None

    def inputs(self, op: Operation) -> list[Any]:
        """Return an op's inputs. Those that fix shapes are constants, and stay on the host."""
        static = op.definition.signature.static_indices(len(op.inputs))
        return [
            constant_value(x) if index in static else self[x] for index, x in enumerate(op.inputs)
        ]

    def __getitem__(self, tensor: Tensor) -> Any:
        if tensor not in self._arrays:
            source = underlying(tensor)
            if source is not tensor:
                array = self[source]
            elif tensor.op.type == "Const":
                array = self._kernels.asarray(tensor.op.attrs["value"])
            else:
                buffer = self._buffers[tensor]
                array = self._arena[buffer.offset : buffer.offset + buffer.nbytes].view(
                    tensor.dtype.numpy
                )
            self._arrays[tensor] = array.reshape(tensor.sizes)
        return self._arrays[tensor]
