"""Groups a plan's steps into pipelines, which take a batch of images a few at a time.

Step by step, each large tensor travels to main memory and back. Most steps treat every image on its
own, though, and need to wait for the whole batch only where something is summed over it.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain

from slimnet._cpu import isa
from slimnet._cpu.chunking import Chunking, chunking
from slimnet._cpu.pipeline import LONGEST
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops import norm
from slimnet._ops.families import known_sizes
from slimnet._rewrites.plan_graph import PlanGraph


def n_bytes(tensor: Tensor) -> int:
    """Return the size of a plan's tensor."""
    return math.prod(known_sizes(tensor)) * tensor.dtype.size


def _images(op: Operation) -> list[Tensor]:
    """Return the tensors that an op's kernel can go through image by image, if it has any."""
    tensors = [*op.inputs, *op.outputs]
    if not op.outputs or not op.outputs[0].dtype.is_floating or not all(map(n_bytes, tensors)):
        return []
    sizes = known_sizes(op.outputs[0])
    if op.type.lstrip("_") in isa.MAPS and len(sizes) == 4 and not op.definition.view:
        return [x for x in tensors if len(known_sizes(x)) == 4 and known_sizes(x)[0] == sizes[0]]
    return op.definition.image_wise(op)


@dataclass(eq=False)
class Pipeline:
    """Ops that run together, chunk after chunk.

    Attributes
    ----------
    stages : dict
        For each op, in order, its tensors with an entry for each image. Its other inputs are ready
        before the pipeline starts, and its other outputs when that ends.
    local : set of Tensor
        Those that nothing outside reads, and that never exist whole.
    """

    chunking: Chunking
    stages: dict[Operation, list[Tensor]]
    local: set[Tensor] = field(default_factory=set)


class _Scheduler:
    """Takes ops in order. While a pipeline is open, those that need it to end wait."""

    def __init__(self, body: list[Operation], threads: int) -> None:
        self._threads, self._unscheduled = threads, set(body)
        self._images = {op: _images(op) for op in body}
        self._open: Pipeline | None = None
        self._waiting: list[Operation] = []
        # What the open pipeline makes chunk by chunk, and what exists only once it has ended.
        self._piped: set[Tensor] = set()
        self._late: set[Tensor] = set()
        self.order: list[Operation | Pipeline] = []
        for op in body:
            if op in self._unscheduled:
                self._take(op)
        self._close()

    def _chunking(self, ops: Iterable[Operation]) -> Chunking | None:
        batches, loads = set(), []
        for op in ops:
            images = set(self._images[op])
            if not images:
                return None
            batches |= {known_sizes(x)[0] for x in images}
            others = {*op.inputs, *op.outputs} - images
            loads.append((sum(map(n_bytes, images)) // max(batches), sum(map(n_bytes, others))))
        return chunking(max(batches), loads, self._threads) if len(batches) == 1 else None

    def _join(self, op: Operation) -> bool:
        """Add an op to the open pipeline, or open one, if that can be done."""
        images, stages = self._images[op], self._open.stages if self._open else {}
        if any(x in self._late or (x in self._piped and x not in images) for x in op.inputs):
            return False
        chunks = self._chunking([op, *stages])
        if chunks is None:
            return False
        self._open = Pipeline(chunks, stages | {op: images})
        for y in op.outputs:
            (self._piped if y in images else self._late).add(y)
        self._unscheduled.remove(op)
        return True

    def _take(self, op: Operation) -> None:
        if self._join(op):
            return
        if self._open and self._chunking([op]):
            self._close()
            if op not in self._unscheduled or self._join(op):
                return
        self._unscheduled.remove(op)
        needs_it = any(x in self._piped or x in self._late for x in op.inputs)
        if self._open and (needs_it or op.definition.has_effects):
            self._waiting.append(op)
            self._late.update(op.outputs)
        else:
            self.order.append(op)

    def _close(self) -> None:
        """End the open pipeline, once it has drawn in the later readers of what it makes."""
        made = [y for op in self._open.stages for y in op.outputs] if self._open else []
        for y in made:
            for op in y.readers if y in self._piped else ():
                is_ready = all(x.op not in self._unscheduled for x in op.inputs)
                if op in self._unscheduled and is_ready and self._join(op):
                    made += op.outputs
        if self._open:
            stages = self._open.stages
            self.order += [self._open] if len(stages) > 1 else stages
        self.order += self._waiting
        self._open, self._waiting, self._piped, self._late = None, [], set(), set()


def _repeat_for_later_readers(
    op: Operation, graph: PlanGraph, home: dict[Operation, Pipeline]
) -> None:
    """Normalize again in each pipeline that reads both the result and the input.

    That is the backward pass, for which the result then need not be kept.
    """
    (y,), x = op.outputs, op.inputs[0]
    if any(reader not in home or y not in home[reader].stages[reader] for reader in y.readers):
        return
    later = dict.fromkeys(home[reader] for reader in y.readers if home[reader] is not home[op])
    for pipeline in later:
        if len(pipeline.stages) == LONGEST or x not in chain(*pipeline.stages.values()):
            return
    for pipeline in later:
        graph.source = op
        again = graph.add_as_is(op.definition, list(op.inputs), op.attrs)
        (copy,) = again.outputs
        for tensor in again.inputs:
            tensor.readers.append(again)
        copy.readers = [reader for reader in y.readers if home[reader] is pipeline]
        y.readers = [reader for reader in y.readers if home[reader] is not pipeline]
        stages = {}
        for stage, images in pipeline.stages.items():
            if stage in copy.readers:
                stages[again] = [x, copy]
                stage.inputs = [copy if tensor is y else tensor for tensor in stage.inputs]
            stages[stage] = [copy if tensor is y else tensor for tensor in images]
        pipeline.stages, home[again] = stages, pipeline


def gather_pipelines(
    body: list[Operation], graph: PlanGraph, threads: int
) -> list[Operation | Pipeline]:
    """Return a plan's body in the order in which it should run, with some ops in pipelines."""
    if not any(len(known_sizes(x)) == 4 for op in body for x in op.inputs):
        return [*body]
    order = _Scheduler(body, threads).order
    pipelines = [item for item in order if isinstance(item, Pipeline)]
    home = {op: pipeline for pipeline in pipelines for op in pipeline.stages}
    for op in list(home):
        if op.type == norm.Normalize.type and len(home[op].stages[op]) == 2:
            _repeat_for_later_readers(op, graph, home)
    for pipeline in pipelines:
        for op, images in pipeline.stages.items():
            for y in op.outputs:
                if y in images and all(home.get(reader) is pipeline for reader in y.readers):
                    pipeline.local.add(y)
    return order
