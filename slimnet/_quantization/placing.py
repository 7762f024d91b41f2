"""Which tensors of a float network get a grid, and the network with a `FakeQuant` on each."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._graph.graph import Graph
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.traversal import ancestors
from slimnet._network.layers import holds_integers, readers_of
from slimnet._ops.fake_quant import Stored, fake_quant
from slimnet._ops.int8.grid import Grid
from slimnet._ops.int8.layers import Int8, OpenInt8, layer_of
from slimnet._quantization import patterns
from slimnet._quantization.integer import in_integers
from slimnet._quantization.patterns import floats_of, is_constant, is_pick
from slimnet._quantization.unrolled import Loop, loops_in

_BINARY = *patterns.SUMS, "BiasAdd", "Mul"


class Choices(NamedTuple):
    """What quantizes a network.

    Attributes
    ----------
    grids, stored : dict
        For the tensors that are rounded.
    values : dict
        New values for some constants.
    end_types : dict
        For the tensors at which a file had its ends.
    """

    grids: Mapping[Tensor, Grid]
    stored: Mapping[Tensor, Stored]
    values: Mapping[Tensor, Array]
    end_types: Mapping[Tensor, str] = {}


class Placement:
    """A graph of constants, divided into integer layers.

    Attributes
    ----------
    rounded : list of Tensor
        The inputs and the layers' results, in order. What only picks from one of them is not here.
    """

    def __init__(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        self.inputs, self.outputs = inputs, outputs
        self.operations = ancestors([x.op for x in (*inputs, *outputs)], control=False)
        self.readers = readers_of(outputs)
        computed = self._computed()
        inner: set[Tensor] = set()
        rounded: set[Tensor] = set()
        for y in reversed(computed):
            if y not in inner and (parts := self._fused_into(y)):
                inner.update(parts)
                rounded.add(y)
        fused = inner | rounded
        rest = [y for y in computed if y not in fused]
        rounded.update(y for y in rest if self._is_rounded(y, fused))
        while more := set(self._meetings(rest, rounded)) - rounded:
            rounded |= more
        self.rounded = [y for y in computed if y in rounded and not self._keeps_grid(y)]

    def _computed(self) -> list[Tensor]:
        """Return the floats that layers read or make. Indices that come as floats are not such."""
        needed = {y for y in self.outputs if not holds_integers(y)}
        for op in reversed(self.operations):
            if op.type in patterns.RANKINGS or not needed.isdisjoint(op.outputs):
                is_pointwise = patterns.pointwise_operands(op) is not None
                operands = op.inputs[: 1 if op.type == "SequenceLSTM" else None]
                needed.update(
                    x for x in operands if x.dtype.is_floating or (is_pointwise and _is_mask(x))
                )
        return [
            y for op in self.operations for y in op.outputs if y in needed and not is_constant(y)
        ]

    @cached_property
    def loops(self) -> list[Loop]:
        """The unrolled loops that have a state. Other slices may be in units of their own."""
        return [loop for loop in loops_in(self.operations) if loop.turns[0].carries]

    def only_reader(self, x: Tensor) -> Operation | None:
        readers = self.readers.get(x, ())
        return readers[0] if len(readers) == 1 else None

    def _fused_into(self, y: Tensor) -> list[Tensor]:
        """Return the tensors within a layer of several ops, if `y` is the result of one."""
        core = patterns.unclamped(y).core
        op, varying = core.op, [x for x in core.op.inputs if not is_constant(x)]
        if linear := patterns.linear_of(core):
            operands = linear.op.inputs
        elif pair := patterns.prelu_of(y) or patterns.softmax_of(y):
            operands = [pair[0]]
        elif op.type in _BINARY and (len(varying) > 1 or not patterns.pointwise_operands(op)):
            operands = op.inputs
        else:
            return []
        ops = ancestors([y.op], operands)
        parts = [op.outputs[0] for op in ops[:-1] if op.type != "Const"]
        return parts if all(map(self.only_reader, parts)) else []

    def _is_rounded(self, y: Tensor, fused: set[Tensor]) -> bool:
        """Tell whether a tensor is more than a step within a function of one other tensor."""
        readers = self.readers[y]
        is_swish = y.op.type == "Sigmoid" and any(
            op and op.type == "Mul" and {*op.inputs} == {y, *y.op.inputs} for op in readers
        )
        # Swish is left as two layers, for which every runtime has an operator.
        return is_swish or not all(
            op and patterns.pointwise_operands(op) and op.outputs[0] not in fused
            for op in (y.op, *readers)
        )

    def _meetings(self, tensors: Sequence[Tensor], rounded: set[Tensor]) -> Iterator[Tensor]:
        """Yield the operands and the results of the ops at which two sources meet."""
        sources: dict[Tensor, Tensor] = {}
        for y in tensors:
            operands = patterns.pointwise_operands(y.op) or []
            found = {sources.get(x, x) for x in operands}
            if len(found) > 1:
                yield from (y, *operands)
            elif found and y not in rounded:
                (sources[y],) = found

    def _keeps_grid(self, y: Tensor) -> bool:
        if not y.dtype.is_floating:
            return True
        operands = floats_of(y.op)
        is_alone = len(operands) == 1 and not is_constant(operands[0])
        return is_pick(y.op) and is_alone and y.op.type != "PadV2"

    def source_of(self, x: Tensor) -> Tensor:
        """Return the rounded tensor whose grid a layer's operand is on."""
        while x.dtype.is_floating and self._keeps_grid(x):
            (x,) = floats_of(x.op)
        return x

    def quantized(self, choices: Choices) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
        """Return the ends of a copy with a `FakeQuant` after each tensor that has a grid."""
        copies: dict[Tensor, Tensor] = {}
        unrounded: dict[Tensor, Tensor] = {}
        with Graph().as_default() as graph:
            for op in self.operations:
                graph.unique_name(op.name)
            for op in self.operations:
                attrs = dict(op.attrs)
                if op.outputs[0] in choices.values:
                    attrs["value"] = choices.values[op.outputs[0]].astype(attrs["value"].dtype)
                new = graph.add_op(op.definition, op.name, [copies[x] for x in op.inputs], attrs)
                new.origin = op.origin
                for old, y in zip(op.outputs, new.outputs, strict=True):
                    y.set_shape(old.sizes)
                    unrounded[old] = y
                    if old in choices.grids:
                        stored, end_type = choices.stored.get(old), choices.end_types.get(old, "")
                        y = fake_quant(y, choices.grids[old], stored, end_type)
                    copies[old] = y
        return tuple(unrounded[x] for x in self.inputs), tuple(copies[y] for y in self.outputs)

    def outlined(self, grids: Mapping[Tensor, Grid]) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        """Return what `quantized` does, with as many scales as calibration gives, all 1."""
        stored = {}
        for y in self.rounded:
            linear = patterns.linear_of(patterns.unclamped(y).core)
            n_scales = (linear and linear.op.outputs[0].shape[-1]) or 1
            shape = (9, 1) if y.op.type == "SequenceLSTM" else (n_scales,)
            stored[y] = Stored(np.ones(shape, np.float32))
        return self.quantized(Choices(grids, stored, {}))

    def check(self) -> None:
        """Raise one ValueError that names every type of op that would be left in floats."""
        grids = dict.fromkeys(self.rounded, Grid(1.0, 0))
        _, outputs = in_integers(*self.outlined(grids), Graph())
        after_layers: set[Operation] = set()
        lacking: dict[str, str] = {}
        for op in ancestors([y.op for y in outputs]):
            is_late = any(x.op in after_layers for x in op.inputs)
            if op.type in (Int8.type, OpenInt8.type) or (is_late and op.type != "Shape"):
                after_layers.add(op)
            computes = any(x.dtype.is_floating for x in op.inputs) and op.type != "Cast"
            computes &= not (op.outputs[0].dtype.is_floating and holds_integers(op.outputs[0]))
            if is_late and computes and not layer_of(op):
                lacking.setdefault(op.type, op.name)
        if lacking:
            listed = ", ".join(f"{kind} (at {name})" for kind, name in sorted(lacking.items()))
            raise ValueError(f"these ops have no integer form: {listed}")


def _is_mask(x: Tensor) -> bool:
    """Tell a comparison of floats, or a whole part of them, within an elementwise function."""
    return bool(patterns.pointwise_operands(x.op))
