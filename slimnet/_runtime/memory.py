"""Decides where each tensor of a plan lives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from slimnet._base.shapes import ceil_div
from slimnet._graph.op_def import constant_value
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops.families import known_sizes
from slimnet._rewrites.specialize import Program
from slimnet._runtime import arena
from slimnet._runtime.lifetimes import Lifetimes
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
        for name, tensor in program.variables.items():
            if tensor.readers:
                self._arrays[tensor] = store.slot(name, tensor.dtype, known_sizes(tensor)).array
        for op in phases.commit:
            for y in op.outputs:
                self._arrays[y] = self._arrays[phases.variable_of[y]]

        late = [x for op in phases.commit for x in op.inputs]
        kept = (*late, *program.fetches, *phases.variable_of)
        lifetimes = Lifetimes(phases.prologue, body, program.feeds, kept, store.unshared_bytes)
        self._buffers, self._local = lifetimes.buffers, lifetimes.local
        for x in lifetimes.held:
            self._arrays[x] = self._kernels.empty(known_sizes(x), x.dtype.numpy)
        self.held_bytes = sum(map(n_bytes, lifetimes.held))
        threads = (item.chunking.threads for item in body if isinstance(item, Pipeline))
        self._place(store, max(threads, default=0))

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
