"""Decides where each tensor of a plan lives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from slimnet._base import dtypes
from slimnet._base.shapes import ceil_div
from slimnet._graph.op_def import constant_value
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops.families import known_sizes
from slimnet._rewrites.specialize import Program
from slimnet._runtime import arena
from slimnet._runtime.phases import Phases, underlying
from slimnet._runtime.pipelines import Pipeline, n_bytes
from slimnet._runtime.store import Store

# No two threads' slabs share a page, within which the processor prefetches on its own.
_PAGE_BYTES = 4096


class Memory:
    """The array of each tensor.

    Variables live in the store. What the prologue hands to the body has memory of its own, since
    it outlasts a run. Everything else shares the arena, by the steps during which it is alive.

    The arena ends in `slabs`, a row for each thread, where the pipelines' local tensors have room
    for one chunk. The array of such a tensor tells its shape and where it starts, no more.
    """

    def __init__(
        self, program: Program, phases: Phases, body: Sequence[Operation | Pipeline], store: Store
    ) -> None:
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

        order, spans = list(phases.prologue), {}
        for item in body:
            if isinstance(item, Pipeline):
                spans[item] = range(len(order), len(order) + len(item.stages))
            order += item.stages if isinstance(item, Pipeline) else [item]
        self._home = {op: pipeline for pipeline in spans for op in pipeline.stages}
        self._local = {y: pipeline.chunking for pipeline in spans for y in pipeline.local}
        self._last_use: dict[Tensor, int] = {}
        for step, op in enumerate(order):
            pipeline = self._home.get(op)
            for x in op.inputs:
                # Every chunk needs the whole of a filter, say, so no stage may overwrite that.
                use = spans[pipeline].stop if pipeline and x not in pipeline.stages[op] else step
                self._last_use[underlying(x)] = max(self._last_use.get(underlying(x), 0), use)
        late = [x for op in phases.commit for x in op.inputs]
        for x in (*late, *program.fetches, *phases.variable_of):
            self._last_use[underlying(x)] = len(order)

        for tensor in program.feeds:
            self._add(tensor, len(phases.prologue))
        for step, op in enumerate(order):
            if not op.definition.view:
                self._add_outputs(op, step, len(phases.prologue))
        for pipeline, span in spans.items():
            self._keep_throughout(pipeline, span)
        for buffer in self._buffers.values():
            if buffer.nbytes <= store.unshared_bytes:
                buffer.first, buffer.last = 0, len(order)
        self._place(store, max((pipeline.chunking.threads for pipeline in spans), default=0))

    def _place(self, store: Store, n_slabs: int) -> None:
        whole, local = (
            dict.fromkeys(b for x, b in self._buffers.items() if (x in self._local) == is_local)
            for is_local in (False, True)
        )
        start = arena.place(whole)
        # A kernel may read a vector past the end of a chunk.
        slab_bytes = ceil_div(arena.place(local) + arena.ALIGNMENT, _PAGE_BYTES) * _PAGE_BYTES
        for buffer in local:
            buffer.offset += start
        self.arena_bytes = start + n_slabs * slab_bytes
        # The arrays of local tensors reach into pages that nothing touches.
        self._arena = store.arena(self.arena_bytes + max(map(n_bytes, self._local), default=0))
        if n_slabs:
            self.slabs = self._arena[start : self.arena_bytes].reshape(n_slabs, slab_bytes)

    def _keep_throughout(self, pipeline: Pipeline, span: range) -> None:
        """Keep a pipeline's whole tensors alive for all of it, since its stages take turns."""
        for op in pipeline.stages:
            for x in map(underlying, (*op.inputs, *op.outputs)):
                if x in self._buffers and x not in self._local:
                    buffer = self._buffers[x]
                    buffer.first, buffer.last = (
                        min(buffer.first, span[0]),
                        max(buffer.last, span[-1]),
                    )

    def _add(self, tensor: Tensor, step: int) -> None:
        if tensor.dtype is dtypes.string:
            self._hold(tensor)
            return
        size, chunking = n_bytes(tensor), self._local.get(tensor)
        if chunking:
            size = size // chunking.n_images * chunking.images
        self._buffers[tensor] = arena.Buffer(size, step, self._last_use.get(tensor, step))

    def _hold(self, tensor: Tensor) -> None:
        self._arrays[tensor] = self._kernels.empty(known_sizes(tensor), tensor.dtype.numpy)
        self.held_bytes += n_bytes(tensor)

    def _add_outputs(self, op: Operation, step: int, n_prologue: int) -> None:
        for y in op.outputs:
            last_use = self._last_use.get(y, step)
            donor = None if y.value_index else self._dying_input(op, step) or self._spent(op, step)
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
            index in reusable
            and (x.sizes, x.dtype, x in self._local) == (y.sizes, y.dtype, y in self._local)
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

    def _spent(self, op: Operation, step: int) -> arena.Buffer | None:
        """Return the buffer of a tensor that earlier stages are done with, so is in the cache."""
        y, pipeline = op.outputs[0], self._home.get(op)
        if pipeline is None or y in self._local or y not in pipeline.stages[op]:
            return None
        for images in pipeline.stages.values():
            for x in images:
                buffer = None if x in self._local else self._buffers.get(underlying(x))
                if buffer and buffer.last < step and buffer.nbytes == n_bytes(y):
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
                start = self._buffers[tensor].offset
                array = self._arena[start : start + n_bytes(tensor)].view(tensor.dtype.numpy)
            self._arrays[tensor] = array.reshape(tensor.sizes)
        return self._arrays[tensor]
