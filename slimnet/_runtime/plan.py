"""Turns a program into steps that are bound to memory, and describes them."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from slimnet._base import dtypes, errors, shapes
from slimnet._base.kernels import Kernels
from slimnet._cpu.kernels import CpuKernels, PipelineKernels
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops.state import Write
from slimnet._rewrites.fuse import fuse
from slimnet._rewrites.plan_graph import evaluate
from slimnet._rewrites.specialize import Program
from slimnet._runtime.memory import Memory
from slimnet._runtime.phases import sort_into_phases, underlying
from slimnet._runtime.pipelines import Pipeline, gather_pipelines, n_bytes
from slimnet._runtime.store import Store

# Steps keep weights that do not change packed, which for Winograd's transform is so many times
# their size. The rest of a step is its op and its tables of offsets.
_PACKING, _BYTES_PER_STEP = 4, 1 << 13


class Entry(NamedTuple):
    """One step of a plan, and the op that it serves."""

    op: Operation
    step: Any
    is_native: bool
    # The step that runs this one as a stage.
    pipeline: Any = None


class Plan:
    """Everything that one kind of run needs, ready to execute.

    Attributes
    ----------
    parts : dict
        The entries of ``"prologue"``, ``"body"`` and ``"commit"``.
    written : list of str
        The variables that a run writes.
    executable : Executable
    device : str
        Where it runs, as in ``"/device:CPU:0"``.
    own_bytes : int
        About how much memory it shares with no other plan.
    """

    def __init__(self, program: Program, store: Store, user_graph: Any) -> None:
        self._store, self._kernels, self._user_graph = store, store.kernels, user_graph
        self.device = store.device
        fuse(program.graph)
        phases = sort_into_phases(program)
        self._require_values(program)
        for op in program.streams:
            if op.name not in store.initialized:
                store.start_stream(op)
        body: Sequence[Operation | Pipeline] = phases.body
        # A GPU needs the whole batch at once to fill its cores.
        if isinstance(store.kernels, CpuKernels):
            body = gather_pipelines(phases.body, program.graph, store.kernels.threads)
        self.memory = Memory(program, phases, body, store)
        items: dict[str, Sequence[Operation | Pipeline]]
        items = {"prologue": phases.prologue, "body": body, "commit": phases.commit}
        self.parts = {
            name: [entry for item in part for entry in self._bind(item)]
            for name, part in items.items()
        }
        last_values = {variable: value for value, variable in phases.variable_of.items()}
        for variable, value in last_values.items():
            if self.memory[value] is not self.memory[variable]:
                self.parts["commit"].append(self._copy(value.op, variable, value))

        used = {name: x for name, x in program.variables.items() if x.readers}
        self.written = [name for name, x in used.items() if x in last_values]
        steps = [
            list(dict.fromkeys(entry.pipeline or entry.step for entry in entries))
            for entries in self.parts.values()
        ]
        self.scratch_bytes = max(map(store.scratch_size, steps))
        ops = [entry.op for part in self.parts.values() for entry in part]
        fixed = {x for x in used.values() if x.steady}
        fixed.update(x for op in ops for x in map(underlying, op.inputs) if x.op.type == "Const")
        packed = _PACKING * sum(map(n_bytes, fixed))
        self.own_bytes = self.memory.held_bytes + packed + _BYTES_PER_STEP * len(ops)
        ends = {
            "feeds": [self.memory[tensor] for tensor in program.feeds],
            "fetches": [self.memory[tensor] for tensor in program.fetches],
            "watched": [store.slots[name].version for name, x in used.items() if x.steady],
            "written": [store.slots[name].version for name in self.written],
        }
        self.executable = store.executable(steps, self.scratch_bytes, **ends)

    @property
    def shares(self) -> list[Plan]:
        """The plan of each device that takes part: here, only this one."""
        return [self]

    def _require_values(self, program: Program) -> None:
        for name, variable in program.variables.items():
            if variable.op.attrs["initialized"]:
                continue
            for reader in variable.readers:
                is_set = (
                    isinstance(reader.definition, Write) and not reader.definition.reads_old_value
                )
                if not is_set or variable in reader.inputs[1:]:
                    message = (
                        f"Attempting to use uninitialized value {name}; run its initializer first"
                    )
                    op = self._user_graph.get_operation_by_name(name)
                    raise errors.FailedPreconditionError(None, op, message)

    def _copy(self, op: Operation, target: Tensor, source: Tensor) -> Entry:
        arrays = self.memory[target], self.memory[source]
        step = self._kernels.copy(*arrays)
        if step is None:
            assign = partial(operator.setitem, arrays[0], ..., arrays[1])
            return Entry(op, self._kernels.call(assign), False)
        return Entry(op, step, True)

    def _bind(self, item: Operation | Pipeline) -> list[Entry]:
        if isinstance(item, Operation):
            return self._entries(item, self._kernels)
        kernels = PipelineKernels(item.chunking)
        entries = [entry for op in item.stages for entry in self._entries(op, kernels)]
        whole = [x for images in item.stages.values() for x in images if x not in item.local]
        pipeline = kernels.pipeline(
            [entry.step for entry in entries],
            self.memory.slabs,
            [(self.memory[x], x.op in item.stages) for x in whole],
        )
        return [entry._replace(pipeline=pipeline) for entry in entries]

    def _entries(self, op: Operation, kernels: Kernels) -> list[Entry]:
        definition = op.definition
        if definition.view:
            return []
        inputs, outputs = self.memory.inputs(op), [self.memory[y] for y in op.outputs]
        reference = partial(_compute, self._kernels, self._user_graph, op, inputs, outputs)
        bound = definition.bind(kernels, op, inputs, outputs)
        steps = bound if isinstance(bound, list) else [bound]
        if any(step is None for step in steps):
            compute = partial(reference, _needs_the_host(op))
            return [Entry(op, self._store.fallback(op, compute, outputs), False)]
        entries = []
        if isinstance(definition, Write) and definition.reads_old_value:
            for old, new in zip(op.inputs, op.outputs, strict=False):
                if self.memory[old] is not self.memory[new]:
                    entries.append(self._copy(op, new, old))
        for step in steps:
            # A kernel only says that it failed. The reference, run on the same inputs, says why.
            step.on_failure = partial(reference, True)
            entries.append(Entry(op, step, True))
        return entries

    def explain(self) -> str:
        """Return the plan as text."""
        entries = [entry for part in self.parts.values() for entry in part]
        n_fallbacks = sum(not entry.is_native for entry in entries)
        lines = [
            f"{len(entries)} steps, {n_fallbacks} of them not native, on {self._kernels}",
            f"arena {self.memory.arena_bytes:,} bytes, scratch {self.scratch_bytes:,} bytes, "
            f"held for the body {self.memory.held_bytes:,} bytes",
            *self._store.notes_on(self.executable),
        ]
        for name, part in self.parts.items():
            lines += [f"{name}:"] * bool(part)
            for pipeline, stages in groupby(part, lambda entry: entry.pipeline):
                lines += [f"  {pipeline.label}:"] if pipeline else []
                lines += [f"{'    ' if pipeline else '  '}{describe(entry)}" for entry in stages]
        return "\n".join(lines)


def _needs_the_host(op: Operation) -> bool:
    """Tell whether an op works on strings, or on nothing but constants that stay on the host."""
    if any(tensor.dtype is dtypes.string for tensor in (*op.inputs, *op.outputs)):
        return True
    return len(op.definition.signature.static_indices(len(op.inputs))) == len(op.inputs)


def _compute(
    kernels: Kernels, user_graph: Any, op: Operation, inputs: Sequence[Any], outputs: Sequence[Any],
    on_host: bool,
) -> None:  # fmt: skip
    """Run an op's array implementation, on the device's arrays or on host copies of them."""
    travels = on_host and kernels.xp is not np
    arrays = [kernels.to_host(x) for x in inputs] if travels else inputs
    try:
        results = evaluate(np if on_host else kernels.xp, op, arrays)
    except ValueError as error:
        user_op = user_graph.get_operation_by_name(op.name)
        raise errors.InvalidArgumentError(None, user_op, op.explain(error)) from None
    with np.errstate(all="ignore"):
        for output, result in zip(outputs, results, strict=True):
            output[...] = kernels.asarray(np.asarray(result, output.dtype)) if travels else result


def describe(entry: Entry) -> str:
    """Return one line on a step: its op, what was fused into it, and its kernel."""
    op = entry.op
    kind = op.attrs["product"].type if op.type == "_Fused" else op.type.lstrip("_")
    stages = op.definition.fused_stages(op)
    sizes = shapes.describe(op.outputs[0].sizes) if op.outputs else ""
    kernel = entry.step.label if entry.is_native else "fallback"
    return f"{'+'.join([kind, *stages]):38} {sizes:20} {kernel:22} {op.name}"
