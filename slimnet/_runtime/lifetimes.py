"""Which tensors of a plan share a buffer, and during which steps each is needed.

It allocates nothing, and knows no device.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import accumulate

from slimnet._base import dtypes
from slimnet._graph.operation import Operation, Tensor
from slimnet._runtime.arena import Buffer
from slimnet._runtime.phases import underlying
from slimnet._runtime.pipelines import Pipeline, n_bytes


class Lifetimes:
    """The buffers of some ops that run in order: a prologue, at times, and a body each time.

    Parameters
    ----------
    prologue : list of Operation
    body : list of Operation or Pipeline
    feeds : list of Tensor
        What is written before the body starts.
    kept : list of Tensor
        What is read after it ends.
    unshared_bytes : int
        The smallest tensors, up to so many bytes in all, share no byte with any other.

    Attributes
    ----------
    buffers : dict of Buffer
        By tensor. An op that can work in place shares the buffer of an input that dies with it.
    held : list of Tensor
        What can share no bytes: strings, and what the prologue hands to the body.
    local : dict
        The chunking of each tensor that never exists whole, whose buffer has room for one chunk.
    n_steps : int
    """

    def __init__(
        self, prologue: Sequence[Operation], body: Sequence[Operation | Pipeline],
        feeds: Iterable[Tensor], kept: Iterable[Tensor], unshared_bytes: int = 0,
    ) -> None:  # fmt: skip
        self.buffers: dict[Tensor, Buffer] = {}
        self.held: list[Tensor] = []
        order, spans = list(prologue), {}
        for item in body:
            if isinstance(item, Pipeline):
                spans[item] = range(len(order), len(order) + len(item.stages))
            order += item.stages if isinstance(item, Pipeline) else [item]
        self.n_steps = len(order)
        self._home = {op: pipeline for pipeline in spans for op in pipeline.stages}
        self.local = {y: pipeline.chunking for pipeline in spans for y in pipeline.local}
        self._last_use: dict[Tensor, int] = {}
        for step, op in enumerate(order):
            pipeline = self._home.get(op)
            for x in op.inputs:
                # Every chunk needs the whole of a filter, say, so no stage may overwrite that.
                use = spans[pipeline].stop if pipeline and x not in pipeline.stages[op] else step
                self._last_use[underlying(x)] = max(self._last_use.get(underlying(x), 0), use)
        self._last_use |= dict.fromkeys(map(underlying, kept), len(order))

        feeds = list(feeds)
        made = [y for op in order if not op.definition.view for y in op.outputs]
        by_size = sorted((*feeds, *made), key=n_bytes) if unshared_bytes else []
        totals = zip(by_size, accumulate(map(n_bytes, by_size)), strict=True)
        self._unshared = {tensor for tensor, total in totals if total <= unshared_bytes}

        for tensor in feeds:
            self._add(tensor, len(prologue))
        for step, op in enumerate(order):
            if not op.definition.view:
                self._add_outputs(op, step, len(prologue))
        for pipeline, span in spans.items():
            self._keep_throughout(pipeline, span)

    def _keep_throughout(self, pipeline: Pipeline, span: range) -> None:
        """Keep a pipeline's whole tensors alive for all of it, since its stages take turns."""
        for op in pipeline.stages:
            for x in map(underlying, (*op.inputs, *op.outputs)):
                if x in self.buffers and x not in self.local:
                    buffer = self.buffers[x]
                    buffer.first = min(buffer.first, span[0])
                    buffer.last = max(buffer.last, span[-1])

    def _add(self, tensor: Tensor, step: int) -> None:
        if tensor.dtype is dtypes.string:
            self.held.append(tensor)
            return
        size, chunking = n_bytes(tensor), self.local.get(tensor)
        if chunking:
            size = size // chunking.n_images * chunking.images
        life = step, self._last_use.get(tensor, step)
        self.buffers[tensor] = Buffer(
            size, *((0, self.n_steps) if tensor in self._unshared else life)
        )

    def _add_outputs(self, op: Operation, step: int, n_prologue: int) -> None:
        for y in op.outputs:
            last_use = self._last_use.get(y, step)
            donor = None if y.value_index else self._dying_input(op, step) or self._spent(op, step)
            if y.steady and last_use >= n_prologue:
                self.held.append(y)
            elif donor is not None and y not in self._unshared:
                donor.last = last_use
                self.buffers[y] = donor
            else:
                self._add(y, step)

    def _dying_input(self, op: Operation, step: int) -> Buffer | None:
        """Return the buffer of an input that the op's first output can overwrite."""
        y, reusable = op.outputs[0], op.definition.reusable_inputs(op)
        buffers = [self.buffers.get(underlying(x)) for x in op.inputs]
        fits = [
            index in reusable
            and (x.sizes, x.dtype, x in self.local) == (y.sizes, y.dtype, y in self.local)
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

    def _spent(self, op: Operation, step: int) -> Buffer | None:
        """Return the buffer of a tensor that earlier stages are done with, so is in the cache."""
        y, pipeline = op.outputs[0], self._home.get(op)
        if pipeline is None or y in self.local or y not in pipeline.stages[op]:
            return None
        for images in pipeline.stages.values():
            for x in images:
                buffer = None if x in self.local else self.buffers.get(underlying(x))
                if buffer and buffer.last < step and buffer.nbytes == n_bytes(y):
                    return buffer
        return None
