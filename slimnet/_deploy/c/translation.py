"""From a frozen graph to the program that runs it on one example, with its arena planned."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from slimnet._base import dtypes, shapes
from slimnet._deploy.c import elementwise, int8, int8_products, layers, moves, reductions
from slimnet._deploy.c.arena import Arena, plan_arena
from slimnet._deploy.c.loops import scaled, total
from slimnet._deploy.c.lowering import FIRST_RULES, RULES
from slimnet._deploy.c.program import MOST_BYTES, Block, Program, Step, Value
from slimnet._deploy.exporting import lowering
from slimnet._deploy.exporting.fused_layers import fused_layers
from slimnet._deploy.exporting.integers import integer_form
from slimnet._deploy.frozen import Frozen, freeze
from slimnet._graph.graph import Graph
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops import loop_body, sources
from slimnet._ops.families import known_sizes
from slimnet._ops.int8.grid import Grid
from slimnet._ops.int8.layers import Int8, layer_of
from slimnet._ops.int8.lstm import Lstm
from slimnet._quantization.integer import is_quantized

_TRANSLATIONS: dict[str, Callable[[Program, Operation], None]] = {
    **dict.fromkeys(("Const", "Placeholder"), lambda program, op: None),
    **dict.fromkeys(elementwise.OPS, elementwise.translate),
    **dict.fromkeys(layers.POOLS, layers.pool),
    **moves.TRANSLATIONS,
    **reductions.TRANSLATIONS,
    Int8.type: lambda program, op: int8.TRANSLATIONS[type(layer_of(op))](program, op, layer_of(op)),
}
# At fixed sizes, the last three are constants.
SUPPORTED = frozenset([*_TRANSLATIONS, *layers.PRODUCTS, *RULES, "Scan", "Range", "Shape", "Size"])


class End(NamedTuple):
    """An input or an output. It has a grid if its integers stand for floats."""

    name: str
    value: Value
    grid: Grid | None


class Translated(NamedTuple):
    program: Program
    arena: Arena
    inputs: list[End]
    outputs: list[End]


def _check(frozen: Frozen) -> None:
    lowering.check_supported(frozen, SUPPORTED, "C")
    for op in frozen.operations:
        fixed = (op.inputs[at] for at in op.definition.signature.static_indices(len(op.inputs)))
        counts = [shapes.count(y.sizes) for y in op.outputs]
        if None in counts or any(x.op.type != "Const" for x in fixed):
            raise ValueError(op.explain("C needs shapes that no value decides"))
        if any(y.dtype is dtypes.string for y in op.outputs):
            raise ValueError(op.explain("C cannot compute with strings"))


def _lowered(frozen: Frozen) -> Frozen:
    _check(frozen)
    for rules in (FIRST_RULES, RULES):
        if any(op.type in rules for op in frozen.operations):
            frozen = lowering.lowered(frozen, rules)
    lowering.check_supported(frozen, {*_TRANSLATIONS, *layers.PRODUCTS, "Scan"}, "C")
    return frozen


def _add_graph(program: Program, frozen: Frozen) -> None:
    fusions, taken = fused_layers(frozen), set()
    for op in frozen.operations:
        if op in taken or all(0 in known_sizes(y) for y in op.outputs):
            continue
        if layers.is_layer(op):
            layers.PRODUCTS[op.type](program, op, fusions[op])
            taken |= {fusions[op].sums.op, fusions[op].end.op}
        elif isinstance(layer := layer_of(op), Lstm):
            int8_products.lstm(program, op, layer, frozen.is_read(op.outputs[0]))
        elif op.type == "Scan":
            _add_loop(program, op, frozen)
        elif op.type in _TRANSLATIONS:
            _TRANSLATIONS[op.type](program, op)
        else:
            raise ValueError(op.explain("C has it only for floats, in arrays that are not empty"))


def _copy(
    program: Program, op: Operation, y: Value, x: Value, to: str = "0", at: str = "0"
) -> None:
    """Add a step that copies a whole value, or one of its slices along the first axis."""
    size = min(x.size, y.size)
    y_text, x_text = total("y", scaled(to, size)), total("x", scaled(at, size))
    program.add(op, f"memcpy({y_text}, {x_text}, {size} * sizeof *y);", {"x": x}, {"y": y})


def _fresh(program: Program, op: Operation, x: Value) -> Value:
    _copy(program, op, y := program.block(x.dtype, x.sizes), x)
    return y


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
    return _lowered(freeze([arguments[at] for at in fed], [results[at] for at in kept], {})), fed


def _add_loop(program: Program, op: Operation, frozen: Frozen) -> None:
    n_sequences, n_carries = op.attrs["n_sequences"], op.attrs["n_carries"]
    n_results = len(op.outputs) - n_carries
    stacked = [at for at in range(n_carries, len(op.outputs)) if frozen.is_read(op.outputs[at])]
    kept = [*range(n_carries), *(at for at in stacked if at < n_results)]
    body, fed = _body(op, kept)
    given = [program.value(op.inputs[at]) for at in fed]
    carried = slice(n_sequences, n_sequences + n_carries)
    carries = given[carried] = [_fresh(program, op, x) for x in given[carried]]
    program.values |= zip(op.outputs, carries, strict=False)
    stacks = {at: program.value(op.outputs[at]) for at in stacked}
    with program.loop(known_sizes(op.inputs[0])[0], op.attrs["reverse"]) as t:
        for at, (x, value) in enumerate(zip(body.inputs, given, strict=True)):
            if at < n_sequences:
                _copy(program, op, program.value(x), value, at=t)
            else:
                program.alias(x, value)
        _add_graph(program, body)
        results = dict(zip(kept, map(program.value, body.outputs), strict=True))
        for at, stack in stacks.items():
            _copy(program, op, stack, results.get(at) or carries[at - n_results], to=t)
        # One carry may take the value that another had.
        homes = [carry.home for carry in carries]
        nexts = [results[at] for at in range(n_carries)]
        nexts = [_fresh(program, op, x) if x.home in homes else x for x in nexts]
        for carry, value in zip(carries, nexts, strict=True):
            _copy(program, op, carry, value)


def _in_arena(program: Program, y: Tensor) -> Value:
    value = program.value(y)
    return value if isinstance(value.home, Block) else _fresh(program, y.op, value)


def translated(frozen: Frozen, ends: str | None = None) -> Translated:
    """Translate a graph, or raise ValueError. `ends` is as for `integer_form`."""
    grids: list[Grid | None] = [None] * (len(frozen.inputs) + len(frozen.outputs))
    if is_quantized(frozen.operations):
        frozen, (*grids,) = integer_form(frozen, ends)
    frozen, program = _lowered(frozen.for_one_example()), Program()
    for name, x in zip(frozen.input_names, frozen.inputs, strict=True):
        program.values[x] = program.block(x.dtype.numpy, known_sizes(x), name)
    _add_graph(program, frozen)
    outputs = [_in_arena(program, y) for y in frozen.outputs]
    program.keep(*outputs)
    values = [*map(program.value, frozen.inputs), *outputs]
    written = [x for step in program.steps if isinstance(step, Step) for x in step.writes.values()]
    arena = plan_arena(program.blocks, max(4, *(x.dtype.itemsize for x in values + written)))
    if max(arena.n_bytes, program.flash) > MOST_BYTES:
        raise ValueError("its constants or its arena would take 2 GiB or more")
    found = list(map(End, (*frozen.input_names, *frozen.output_names), values, grids))
    return Translated(program, arena, found[: len(frozen.inputs)], found[len(frozen.inputs) :])
