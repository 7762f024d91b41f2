"""From a frozen graph to the program that runs it on one example, with its arena planned."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from slimnet._deploy.c import (
    elementwise,
    int8,
    int8_products,
    layers,
    moves,
    recurrence,
    reductions,
)
from slimnet._deploy.c.arena import Arena, plan_arena
from slimnet._deploy.c.lowering import RULES, lowered
from slimnet._deploy.c.program import MOST_BYTES, Block, Program, Step, Value
from slimnet._deploy.exporting import lowering
from slimnet._deploy.exporting.fused_layers import FusedLayer, fused_layers
from slimnet._deploy.exporting.integers import integer_form
from slimnet._deploy.frozen import Frozen
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops.families import known_sizes
from slimnet._ops.int8.grid import Grid
from slimnet._ops.int8.layers import Int8, layer_of
from slimnet._ops.int8.lstm import Lstm
from slimnet._quantization.integer import is_quantized
from slimnet._quantization.unrolled import Loop, loops_in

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


class _Translator:
    def __init__(self, program: Program, frozen: Frozen) -> None:
        self.program, self.frozen, self.fusions = program, frozen, fused_layers(frozen)
        lowering.check_supported(frozen, {*_TRANSLATIONS, *layers.PRODUCTS, "Scan"}, "C")

    def add_all(self) -> None:
        """Add the ops in order, and as a loop where they are one that was unrolled."""
        rest: list[Sequence[Operation] | Loop] = [self.frozen.operations]
        while rest:
            if isinstance(part := rest.pop(), Loop):
                recurrence.add_rolled(self.program, part.turns, self.frozen, self._add)
            elif loop := next((x for x in loops_in(part) if recurrence.can_roll(x.turns)), None):
                rest += [loop.after, loop, loop.before]
            else:
                self._add(part, set())

    def _add(self, operations: Sequence[Operation], unfused: set[Tensor]) -> None:
        program, taken = self.program, set[Operation]()
        for op in operations:
            if op in taken or all(0 in known_sizes(y) for y in op.outputs):
                continue
            if layers.is_layer(op):
                y, fused = op.outputs[0], self.fusions[op]
                if unfused & {y, fused.sums} - {fused.end}:
                    fused = FusedLayer(None, y, None, y)
                layers.PRODUCTS[op.type](program, op, fused)
                taken |= {fused.sums.op, fused.end.op}
            elif isinstance(layer := layer_of(op), Lstm):
                int8_products.lstm(program, op, layer, self.frozen.is_read(op.outputs[0]))
            elif op.type == "Scan":
                recurrence.add_scan(
                    program, op, self.frozen, lambda body: _Translator(program, body).add_all()
                )
            elif op.type in _TRANSLATIONS:
                _TRANSLATIONS[op.type](program, op)
            else:
                raise ValueError(op.explain("C has it only for floats, with at least one channel"))


def _in_arena(program: Program, y: Tensor) -> Value:
    value = program.value(y)
    return value if isinstance(value.home, Block) else recurrence.copied(program, y.op, value)


def translated(frozen: Frozen, ends: str | None = None) -> Translated:
    """Translate a graph, or raise ValueError. `ends` is as for `integer_form`."""
    grids: list[Grid | None] = [None] * (len(frozen.inputs) + len(frozen.outputs))
    if is_quantized(frozen.operations):
        frozen, (*grids,) = integer_form(frozen, ends)
    frozen, program = frozen.for_one_example(), Program()
    lowering.check_supported(frozen, SUPPORTED, "C")
    frozen = lowered(frozen)
    for name, x in zip(frozen.input_names, frozen.inputs, strict=True):
        program.values[x] = program.block(x.dtype.numpy, known_sizes(x), name)
    _Translator(program, frozen).add_all()
    outputs = [_in_arena(program, y) for y in frozen.outputs]
    program.keep(*outputs)
    values = [*map(program.value, frozen.inputs), *outputs]
    written = [x for step in program.steps if isinstance(step, Step) for x in step.writes.values()]
    arena = plan_arena(program.blocks, max(4, *(x.dtype.itemsize for x in values + written)))
    if max(arena.n_bytes, program.flash) > MOST_BYTES:
        raise ValueError("its constants or its arena would take 2 GiB or more")
    found = list(map(End, (*frozen.input_names, *frozen.output_names), values, grids))
    return Translated(program, arena, found[: len(frozen.inputs)], found[len(frozen.inputs) :])
