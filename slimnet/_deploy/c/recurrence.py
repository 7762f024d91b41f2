"""Loops over steps: those of a ``Scan``, and those that were unrolled."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from slimnet._deploy.c.loops import scaled, total
from slimnet._deploy.c.lowering import lowered
from slimnet._deploy.c.program import Program, Value
from slimnet._deploy.frozen import Frozen, freeze
from slimnet._graph.graph import Graph
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops import loop_body, sources
from slimnet._ops.families import known_sizes
from slimnet._ops.int8.layers import layer_of
from slimnet._ops.int8.lstm import Lstm
from slimnet._quantization.unrolled import Turn


def _copy(
    program: Program, op: Operation, y: Value, x: Value, to: str = "0", at: str = "0"
) -> None:
    """Add a step that copies a whole value, or one of its slices along the first axis."""
    size = min(x.size, y.size)
    y_text, x_text = total("y", scaled(to, size)), total("x", scaled(at, size))
    program.add(op, f"memcpy({y_text}, {x_text}, {size} * sizeof *y);", {"x": x}, {"y": y})


def copied(program: Program, op: Operation, x: Value) -> Value:
    """Return a new copy of a value in the arena."""
    _copy(program, op, y := program.block(x.dtype, x.sizes), x)
    return y


def _add_loop(
    program: Program, op: Operation, steps: range, sequences: Mapping[Tensor, Value],
    carries: Mapping[Tensor, tuple[Value, Tensor]], stacked: Sequence[Tensor],
    add_body: Callable[[], None],
) -> tuple[list[Value], list[Value]]:  # fmt: skip
    """Add a loop, and return the last value of each carry and the stack of each of `stacked`.

    The tensors are the body's. A carry has its first value, and the tensor that is its next.
    """
    states = [copied(program, op, first) for first, _ in carries.values()]
    stacks = [program.block(y.dtype.numpy, (len(steps), *known_sizes(y))) for y in stacked]
    with program.loop(len(steps), steps.step < 0) as t:
        program.values |= zip(carries, states, strict=True)
        for x, sequence in sequences.items():
            program.values[x] = program.block(x.dtype.numpy, known_sizes(x))
            _copy(program, op, program.values[x], sequence, at=t)
        add_body()
        for stack, y in zip(stacks, stacked, strict=True):
            _copy(program, op, stack, program.value(y), to=t)
        # One carry may take the value that another had.
        homes = [state.home for state in states]
        nexts = [program.value(y) for _, y in carries.values()]
        nexts = [copied(program, op, x) if x.home in homes else x for x in nexts]
        for state, value in zip(states, nexts, strict=True):
            _copy(program, op, state, value)
    return states, stacks


def _body(op: Operation, kept: list[int]) -> tuple[Frozen, list[int]]:
    """Return the graph of one turn with some of its results, and the op's inputs that it is fed."""
    n_sequences, n_carries = op.attrs["n_sequences"], op.attrs["n_carries"]
    fed = [
        k for k, x in enumerate(op.inputs) if k < n_sequences + n_carries or x.op.type != "Const"
    ]
    with Graph().as_default():
        arguments = [
            loop_body.parameter(at, x, at < n_sequences)
            if at in fed
            else sources.constant(x.op.attrs["value"], x.dtype, name=x.op.name)
            for at, x in enumerate(op.inputs)
        ]
        results = loop_body.decode(op.attrs["body"])(arguments)
    return lowered(freeze([arguments[at] for at in fed], [results[at] for at in kept], {})), fed


def add_scan(
    program: Program, op: Operation, frozen: Frozen, add_graph: Callable[[Frozen], None]
) -> None:
    n_sequences, n_carries = op.attrs["n_sequences"], op.attrs["n_carries"]
    n_results = len(op.outputs) - n_carries
    read = [at for at in range(n_carries, len(op.outputs)) if frozen.is_read(op.outputs[at])]
    kept = [*range(n_carries), *(at for at in read if at < n_results)]
    body, fed = _body(op, kept)
    given = [(x, program.value(op.inputs[at])) for x, at in zip(body.inputs, fed, strict=True)]
    states = given[n_sequences : n_sequences + n_carries]
    carries = {x: (first, y) for (x, first), y in zip(states, body.outputs, strict=False)}
    program.values |= given[n_sequences + n_carries :]
    each_step = dict(zip(kept, body.outputs, strict=True)) | dict(enumerate(carries, n_results))
    steps = range(known_sizes(op.inputs[0])[0])[:: -1 if op.attrs["reverse"] else 1]
    last, stacks = _add_loop(
        program, op, steps, dict(given[:n_sequences]), carries, [each_step[at] for at in read],
        lambda: add_graph(body),
    )  # fmt: skip
    program.values |= zip(op.outputs, last, strict=False)
    program.values |= zip((op.outputs[at] for at in read), stacks, strict=True)


def can_roll(turns: Sequence[Turn]) -> bool:
    """Tell whether slices lie one after another, and no op depends on who reads its results."""
    unpacks = (x.op for x in turns[0].slices)
    leading = (known_sizes(op.inputs[0])[: op.attrs["axis"]] for op in unpacks)
    is_nested = any(op.type == "Scan" or isinstance(layer_of(op), Lstm) for op in turns[0].ops)
    return not is_nested and all(size == 1 for sizes in leading for size in sizes)


def add_rolled(
    program: Program, turns: Sequence[Turn], frozen: Frozen,
    add_ops: Callable[[Sequence[Operation], set[Tensor]], None],
) -> None:  # fmt: skip
    """Add unrolled steps as a loop over the ops of the first.

    `add_ops` also takes the tensors that it must not fuse away.
    """
    first, op = turns[0], turns[0].slices[0].op
    inside = {each for turn in turns for each in turn.ops}
    # A column has the tensor of each turn at one place in the body.
    columns = {
        y: column for column in zip(*(x.tensors for x in turns), strict=True) for y in column[:1]
    }
    is_read = {y: [not inside >= {*frozen.readers_of(x)} for x in columns[y]] for y in columns}
    stacked = [y for y in columns if any(is_read[y][:-1])]
    kept = [y for y in columns if is_read[y][-1] and y not in stacked]
    firsts = {x: program.value(x) for x in (*first.slices, *first.carries)}
    lowest = min(first.place, turns[-1].place)
    sequences = {
        x: program.value(x.op.outputs[lowest])._replace(sizes=(len(turns), *known_sizes(x)))
        for x in first.slices
    }
    carries = {x: (firsts[x], y) for x, y in zip(first.carries, turns[1].carries, strict=True)}

    def add_body() -> None:
        add_ops(first.ops, {*stacked, *kept})
        homes = [program.value(x).home for x in carries]
        for y in kept:
            value = program.value(y)
            last = copied(program, op, value) if value.home in homes else value
            program.values[columns[y][-1]] = last

    steps = range(len(turns))[:: 1 if first.place == lowest else -1]
    _, stacks = _add_loop(program, op, steps, sequences, carries, stacked, add_body)
    program.values |= firsts
    for y, stack in zip(stacked, stacks, strict=True):
        program.values |= zip(columns[y], map(stack.slice, steps), strict=True)
