"""From a Python function that builds one step to a `Scan`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from slimnet._graph.graph import Graph
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.traversal import ancestors
from slimnet._ops import loop_body, shaping, sources
from slimnet._ops.random import DropoutMask
from slimnet._ops.scan import Scan

Tensors = list[Tensor]
Step = Callable[[Tensors, Tensors], tuple[Tensors, Tensors]]
"""From a slice of each sequence, and the carries, to the step's outputs and the next carries."""


def scan(
    step: Step, sequences: Tensors, carries: Tensors, reverse: bool = False
) -> tuple[Tensors, Tensors]:
    """Return the sequence of each of a step's outputs, and the last carries.

    The sequences are [T, B, ...]. `step` is called once, on placeholders in their graph, so that
    it can make variables there. The ops that depend on those placeholders become the body.
    """
    graph = sequences[0].graph
    first_position = graph.version
    slices = [sources.placeholder(x.dtype, x.sizes and x.sizes[1:], "step") for x in sequences]
    states = [sources.placeholder(x.dtype, x.sizes, "state") for x in carries]
    outputs, following = step(slices, states)
    results = [*following, *outputs]

    varying = {tensor.op for tensor in (*slices, *states)}
    operations = []
    for op in ancestors(y.op for y in results):
        is_drawn = op.definition.random and op.position >= first_position
        if is_drawn or any(x.op in varying for x in op.inputs):
            varying.add(op)
            operations.append(op)
        if not varying.isdisjoint(op.control_inputs):
            raise ValueError(
                f"{op.name} cannot be part of a cell in dynamic_rnn, which allows no `cond` or "
                "control dependency on a step's values; static_rnn allows them"
            )
    draws = {
        op: _drawn_ahead(op, sequences[0], varying) for op in operations if op.definition.random
    }
    read = [x for op in operations for x in op.inputs[: 1 if op in draws else None]] + results
    outside = list(dict.fromkeys(x for x in read if x.op not in varying))
    constants = [x for x in outside if x.op.type == "Const" and not x.dtype.is_floating]
    others = [x for x in outside if x not in constants]

    noise = [op.outputs[0] for op in draws]
    with Graph().as_default():
        originals = [*slices, *noise, *states, *others]
        parameters = [loop_body.parameter(index, x) for index, x in enumerate(originals)]
        copies = dict(zip(originals, parameters, strict=True))
        copies |= {x: sources.constant(x.op.attrs["value"]) for x in constants}
        for op in operations:
            copies.update(zip(op.outputs, _copied(op, copies), strict=True))
        body = loop_body.encode(parameters, [copies[y] for y in results])
    loop = Scan.create(
        *sequences, *draws.values(), *carries, *others, body=body, reverse=bool(reverse),
        n_sequences=len(sequences) + len(draws), n_carries=len(carries),
    )  # fmt: skip
    stacks = loop.outputs[len(carries) : len(results)]
    for stack, y in zip(stacks, outputs, strict=True):
        stack.set_shape(None if y.sizes is None else (None, *y.sizes))
    return stacks, loop.outputs[: len(carries)]


def _drawn_ahead(op: Operation, sequence: Tensor, varying: set[Operation]) -> Tensor:
    """Draw a random op's numbers for all steps at once, so that the gradient sees the same ones."""
    sizes = op.outputs[0].sizes
    if sizes is None or None in sizes[1:] or any(x.op in varying for x in op.inputs[1:]):
        raise ValueError(
            f"{op.name}: in dynamic_rnn, random numbers need a shape that is known but for the "
            "batch size, and a rate of dropout that is the same at each step"
        )
    outer = shaping.shape(sequence)
    whole = [outer[0], *(outer[1] if size is None else size for size in sizes)]
    first = sources.zeros(whole, op.outputs[0].dtype) if op.type == DropoutMask.type else whole
    return op.definition.apply(first, *op.inputs[1:], **op.attrs)


def _copied(op: Operation, copies: dict[Tensor, Tensor]) -> Sequence[Tensor]:
    if op.definition.random:
        # This fails if the size that was taken for the batch's is some other.
        first = copies[op.inputs[0]]
        sizes = shaping.shape(first) if op.type == DropoutMask.type else first
        return [shaping.reshape(copies[op.outputs[0]], sizes)]
    loop_body.check_is_pure(op)
    return op.definition.create(*(copies[x] for x in op.inputs), **op.attrs).outputs
