"""Rewrites the ops that a format lacks into ops that it has. Each format picks its rules."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

import numpy as np

from slimnet._base.shapes import Sizes
from slimnet._deploy.constants import constant, variable_of
from slimnet._deploy.frozen import Frozen
from slimnet._deploy.open_sizes import OpenSizeError
from slimnet._graph.graph import Graph
from slimnet._graph.op_def import constant_value, ranked
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.scopes import name_scope
from slimnet._network.copying import GraphCopy, Rebuild
from slimnet._ops import arithmetic, joining, lstm, reductions, shaping, slicing, sliding
from slimnet._ops.composite import Composite
from slimnet._ops.families import known_sizes

Built = Sequence[Tensor] | None
Rule = Callable[[Operation, list[Tensor], Frozen], Built]
"""Builds the outputs of an op of a frozen graph on new inputs, or gives None to keep the op."""


# Sizes that are the same at all of these do not depend on the batch.
_BATCH_SIZES = (1009, 2, 1)
_LOWERED_AT_ANY_SIZE = ("GroupedConv2D", "HardSwish")


class _LoweringCopy(GraphCopy):
    def __init__(self, frozen: Frozen, tables: Sequence[Mapping[str, Rule]]) -> None:
        super().__init__(Graph())
        self.frozen, self.tables, self.has_changed = frozen, tables, False
        self.sizes = _settled_sizes(frozen)

    def rebuild(self, op: Operation, inputs: list[Tensor]) -> Sequence[Tensor] | None:
        if self.sizes:
            # Rules get their turn in the next pass, when they can see these sizes.
            return None
        rule = first_of(*(table[op.type] for table in self.tables if op.type in table))
        outputs = rule(op, inputs, self.frozen)
        self.has_changed |= outputs is not None
        return outputs

    def restate_shape(self, old: Tensor, new: Tensor) -> None:
        super().restate_shape(old, new)
        if old in self.sizes:
            new.set_shape(self.sizes[old])
            self.has_changed = True


def _settled_sizes(frozen: Frozen) -> dict[Tensor, Sizes]:
    """Return shapes that inference cannot tell, as after a reshape to ``[shape(x)[0], -1]``."""
    tensors = [y for op in frozen.operations for y in op.outputs]
    if all(y.sizes is not None and y.sizes.count(None) <= 1 for y in tensors):
        return {}
    probes = []
    for batch_size in _BATCH_SIZES:
        # A graph need not work for every number of examples.
        with suppress(ValueError):
            probes.append(frozen.at_batch_size(batch_size))
    settled = {}
    for y in tensors:
        found = [probe[y].sizes for probe in probes]
        # A squeeze of all axes takes that of a single example too.
        alike = [x for x in found if x is not None and len(x) == len(found[0] or ())]
        if len(alike) > 1:
            sizes = tuple(n[0] if len(set(n)) == 1 else None for n in zip(*alike, strict=True))
            if y.sizes is None or sizes.count(None) < y.sizes.count(None):
                settled[y] = sizes
    return settled


def _copied(frozen: Frozen, copy: GraphCopy) -> Frozen:
    ends = ([copy.tensors[x] for x in tensors] for tensors in (frozen.inputs, frozen.outputs))
    return frozen.refrozen(next(ends), next(ends))


def lowered(frozen: Frozen, *tables: Mapping[str, Rule]) -> Frozen:
    """Apply rules, by op type and the earlier table first, until none applies."""
    while True:
        copy = _LoweringCopy(frozen, tables)
        copy.add(frozen.operations, copy.rebuild)
        if not copy.has_changed:
            return frozen
        frozen = _copied(frozen, copy)


def rewritten(frozen: Frozen, rebuild: Rebuild | None = None) -> Frozen:
    """Return a copy, in the form that `Frozen` describes, in which each op is rebuilt once."""
    copy = GraphCopy(Graph())
    copy.add(frozen.operations, rebuild)
    return _copied(frozen, copy)


def for_types(rule: Rule, *types: str) -> Rule:
    """Return a rule that applies only if an op's first input has one of these types."""
    return lambda op, inputs, frozen: (
        rule(op, inputs, frozen) if inputs[0].dtype.name in types else None
    )


def formula(function: Callable[..., Tensor], *types: str) -> Rule:
    """Return a rule that applies a function to the inputs, at some types or at all."""

    def rule(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
        with name_scope(op.name + "/"):
            return [function(*inputs)]

    return for_types(rule, *types) if types else rule


def first_of(*rules: Rule) -> Rule:
    """Return a rule that tries these in turn."""
    return lambda op, inputs, frozen: next(
        filter(None, (rule(op, inputs[:], frozen) for rule in rules)), None
    )


def check_supported(frozen: Frozen, types: Container[str], what: str) -> None:
    """Raise one ValueError that names every type of op that a format lacks."""
    lacking = {op.type: op.name for op in reversed(frozen.operations) if op.type not in types}
    if lacking:
        listed = ", ".join(f"{kind} (at {name})" for kind, name in sorted(lacking.items()))
        raise ValueError(f"these ops cannot be written as {what}: {listed}")


def _check_fixed(op: Operation) -> None:
    if any(ranked(x).count(None) > 1 for x in (*op.inputs, *op.outputs) if x.sizes):
        raise OpenSizeError(op.explain("it can only be written for fixed sizes"))


def by_definition(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    """Lower an op as a plan would."""
    if op.type not in _LOWERED_AT_ANY_SIZE:
        _check_fixed(op)
    return op.definition.lower(op.definition.create(*inputs, name=op.name, **op.attrs))


def spelled_out(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Sequence[Tensor]:
    """Lower a composite op to the ordinary ones that it stands for."""
    assert isinstance(op.definition, Composite)
    if op.type == "SequenceGRU":
        _check_fixed(op)
    with name_scope(op.name + "/"):
        return op.definition.spelled_out(op, *inputs)


def size_from_shape(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Sequence[Tensor]:
    return [reductions.reduce_prod(shaping.shape(inputs[0], out_type=op.outputs[0].dtype), 0)]


def padded_max_pool(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Sequence[Tensor]:
    definition: Any = op.definition
    return [definition.in_ordinary_ops(op, inputs[0])]


def unrolled_lstm(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Sequence[Tensor]:
    if op.inputs[0].shape[int(not op.attrs["time_major"])] is None:
        raise ValueError(op.explain("it can only be exported for a known number of steps"))
    return lstm.unrolled_lstm(op, inputs)


def forward_lstm(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    """Make an LSTM run forwards, and take its last `h` from its sequence."""
    given, h = lstm.LstmInputs.of(op, inputs), op.outputs[1]
    if not op.attrs["reverse"] and not frozen.is_read(h):
        return None
    before = [slice(None)] * (not op.attrs["time_major"])

    def in_order(x: Tensor) -> Tensor:
        return slicing.getitem(x, (*before, slice(None, None, -1))) if op.attrs["reverse"] else x

    attrs = op.attrs | {"reverse": False}
    y, _, c = op.definition.create(in_order(given.x), *inputs[1:], name=op.name, **attrs).outputs
    return [in_order(y), slicing.getitem(y, (*before, -1)), c]


def restacked(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    """Turn the stack of all that an ``Unpack`` gives, in either order, into a transpose."""
    whole = joining.restacked(inputs, op.attrs["axis"], op.name)
    return None if whole is None else [whole]


def one_slice(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    """Turn an ``Unpack`` of which one part is read, such as the last step, into a slice."""
    read = [index for index, y in enumerate(op.outputs) if frozen.is_read(y)]
    if len(read) != 1 or inputs[0].sizes is None:
        return None
    before = [slice(None)] * (op.attrs["axis"] % len(inputs[0].sizes))
    index = -1 if read[0] == len(op.outputs) - 1 else read[0]
    return [slicing.getitem(inputs[0], (*before, index), op.name)] * len(op.outputs)


def undilated(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    """Put a convolution's dilation into its filter, as zeros between the taps."""
    (_, rows, columns, _), taps = op.attrs["dilations"], constant_value(inputs[1])
    if rows == columns == 1:
        return None
    if taps is None:
        raise ValueError(op.explain("with a dilation, it needs a constant filter to be exported"))
    spans = (taps.shape[0] - 1) * rows + 1, (taps.shape[1] - 1) * columns + 1
    spread = np.zeros(spans + taps.shape[2:], taps.dtype)
    spread[::rows, ::columns] = taps
    filters = constant(spread, inputs[1].dtype, inputs[1].op.name, variable_of(inputs[1]))
    attrs = op.attrs | {"dilations": (1, 1, 1, 1)}
    return [op.definition.apply(inputs[0], filters, *inputs[2:], name=op.name, **attrs)]


def paddings_of(op: Operation) -> list[tuple[int, int]]:
    """Return what a convolution adds before and after each axis of its image."""
    if op.attrs["padding"] == "EXPLICIT":
        sizes = op.attrs["explicit_paddings"]
        return list(zip(sizes[::2], sizes[1::2], strict=True))
    window = sliding.window(op.attrs, op.inputs[0].sizes, op.inputs[1].sizes)
    if not all(window):
        raise OpenSizeError(op.explain("its padding depends on an open size"))
    return [(0, 0), *((slide.pad, slide.pad_after) for slide in window), (0, 0)]


def padded_first(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    """Turn a convolution's explicit padding into ``SAME`` if it is that, or else into a pad."""
    if op.attrs["padding"] != "EXPLICIT":
        return None
    attrs = op.attrs | {"explicit_paddings": (), "padding": "VALID"}
    if op.type != "Conv2DBackpropInput":
        same = op.definition.create(*inputs, name=op.name, **attrs | {"padding": "SAME"})
        if paddings_of(same) == paddings_of(op):
            return same.outputs
        padded = joining.pad(inputs[0], paddings_of(op), name=op.name + "/pad")
        return [op.definition.apply(padded, inputs[1], name=op.name, **attrs)]
    pairs = list(zip(known_sizes(op.outputs[0]), paddings_of(op), strict=True))[1:]
    sizes = [shaping.shape(inputs[2])[0], *(size + sum(padding) for size, padding in pairs)]
    whole = op.definition.apply(joining.stack(sizes), *inputs[1:], name=op.name, **attrs)
    middle = (slice(before, before + size) for size, (before, _) in pairs)
    return [slicing.getitem(whole, (slice(None), *middle), op.name)]


pairwise_sums = formula(lambda *terms: reduce(arithmetic.add, terms))
BLOCK_MOVES: dict[str, Rule] = dict.fromkeys(("BatchToSpaceND", "SpaceToBatchND"), by_definition)
COMPOSITES: dict[str, Rule] = dict.fromkeys(
    ("Attention", "LayerNorm", "RMSNorm", "SequenceGRU"), spelled_out
)
