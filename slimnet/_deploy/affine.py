"""Folds the scales and shifts that follow a layer into its weights and its bias."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._deploy.constants import FIXED, constant, is_uniform, variable_among, variable_of
from slimnet._deploy.precision import far_shifts
from slimnet._graph.graph import Graph
from slimnet._graph.layer_form import LayerForm
from slimnet._graph.op_def import OpDef, constant_value
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.traversal import ancestors
from slimnet._ops import arithmetic, shaping

if TYPE_CHECKING:
    from slimnet._deploy.frozen import Frozen

AFFINE_OPS = "AddV2", "Sub", "Mul", "RealDiv"
_PRODUCTS = ("dense", "convolution", "depthwise", "grouped")


class _Map(NamedTuple):
    """An op that multiplies each channel by `scale` and adds `shift`, of which one is `operand`."""

    op: Operation
    operand: Tensor
    scale: Array
    shift: Array

    @property
    def shifts(self) -> bool:
        return self.op.type in ("AddV2", "Sub")


def scale_and_shift(op: Operation, x: Tensor) -> tuple[Array, Array] | None:
    """Read an op as ``x * scale + shift``, each with one number or one for each channel."""
    if op.type not in AFFINE_OPS or op.outputs[0].sizes != x.sizes:
        return None
    is_first = op.inputs[0] is x
    value = constant_value(op.inputs[is_first])
    if value is None or set(value.shape[:-1]) - {1} or not np.isfinite(value).all():
        return None
    value = value.astype(np.float64).reshape(() if value.size == 1 else value.shape[-1:])
    one, zero = np.ones(()), np.zeros(())
    if op.type == "RealDiv":
        return (1 / value, zero) if is_first and value.all() else None
    if op.type == "Sub":
        return (one, -value) if is_first else (-one, value)
    return (value, zero) if op.type == "Mul" else (one, value)


def _affine_map(op: Operation, y: Tensor) -> _Map | None:
    if y.sizes is None or (found := scale_and_shift(op, y)) is None:
        return None
    operand = op.inputs[op.inputs[0] is y]
    if variable_of(operand) and operand.shape.num_elements() != y.sizes[-1]:
        # One trained number would become many.
        return None
    return _Map(op, operand, *found)


def _is_learned(x: Tensor) -> bool:
    """Tell a shift that may be trained. Converters give many layers the same zeros."""
    variable = variable_of(x)
    return not is_uniform(constant_value(x)) if variable is None else variable != FIXED


def _keeps_channels(op: Operation) -> bool:
    x, y = op.inputs[0], op.outputs[0]
    is_known = bool(x.sizes and y.sizes and y.sizes[-1])
    return (
        isinstance(op.definition, shaping.Reshaping) and is_known and x.shape[-1:] == y.shape[-1:]
    )


def copy_op(op: Operation, inputs: Sequence[Tensor], definition: OpDef | None = None) -> Operation:
    """Add an op like this one, or one of another `definition` in its place."""
    attrs = {} if definition else op.attrs
    copy = (definition or op.definition).create(*inputs, name=op.name, **attrs)
    copy.origin = op.origin
    return copy


class _Folding:
    def __init__(self, frozen: Frozen) -> None:
        self.frozen = frozen
        self.copies: dict[Tensor, Tensor] = {}
        self.taken_in: set[Operation] = set()
        self.far = far_shifts(frozen)
        self.n_forms = Counter(variable_of(y) for op in frozen.operations for y in op.outputs)

    def is_shared(self, x: Tensor) -> bool:
        """Tell whether other layers use these weights too, which folding would part them from."""
        variable = variable_of(x)
        if variable and self.n_forms[variable] > 1:
            return True
        return self.frozen.only_reader(x) is None

    def copy(self, x: Tensor) -> Tensor:
        """Return the copy of a tensor, which for a constant may not have had its turn."""
        for op in () if x in self.copies else ancestors([x.op], self.copies):
            if op not in self.taken_in:
                self.add(op)
        return self.copies[x]

    def add(self, op: Operation) -> None:
        self.taken_in.add(op)
        outputs = op.outputs
        forms = [form for form in op.definition.layer_forms(op) if form.kind in _PRODUCTS]
        if forms and outputs[0].dtype.is_floating and constant_value(op.inputs[1]) is not None:
            pairs = [self.with_epilogue(op, forms[0])]
        else:
            copy = copy_op(op, [self.copy(x) for x in op.inputs])
            pairs = list(zip(outputs, copy.outputs, strict=True))
        for old, new in pairs:
            if old.sizes != new.sizes:
                new.set_shape(old.sizes)
            self.copies[old] = new

    def can_take(self, step: _Map, earlier: list[_Map], weights: Tensor) -> bool:
        # A writer must still see a shift for which float32 has too few digits.
        if step.op in self.far or self.frozen.only_reader(step.op.outputs[0]) in self.far:
            return False
        shifts = [item.operand for item in (*earlier, step) if item.shifts]
        if self.is_shared(weights) or any(self.is_shared(x) for x in shifts if _is_learned(x)):
            return not earlier and step.op.type == "AddV2"
        return True

    def epilogue_of(self, op: Operation) -> tuple[list[_Map], Operation | None, Tensor]:
        """Return the maps after a product, its ReLU if a reshape parts them, and where they end.

        A dense layer on sequences and a 1-D convolution are reshaped before their bias.
        """
        maps: list[_Map] = []
        end, passed = op.outputs[0], []
        y = end
        while reader := self.frozen.only_reader(y):
            passed.append(reader)
            if _keeps_channels(reader):
                y = reader.outputs[0]
                continue
            is_activation = reader.type in ("Relu", "Relu6") and y.sizes != op.outputs[0].sizes
            step = _affine_map(reader, y)
            if not is_activation and not (step and self.can_take(step, maps, op.inputs[1])):
                break
            end = y = reader.outputs[0]
            self.taken_in.update(passed)
            if step is None:
                return maps, reader, end
            maps.append(step)
        return maps, None, end

    def reshaped_alike(self, y: Tensor, start: Tensor, end: Tensor) -> Tensor:
        """Apply the changes of shape that lead from one tensor to another, with open sizes."""
        while start is not end and (reader := self.frozen.only_reader(start)):
            if _keeps_channels(reader):
                y = copy_op(reader, [y, *map(self.copy, reader.inputs[1:])]).outputs[0]
            start = reader.outputs[0]
        return y

    def with_epilogue(self, op: Operation, form: LayerForm) -> tuple[Tensor, Tensor]:
        """Build a product with what follows it; return the end of that, and its copy."""
        maps, activation, end = self.epilogue_of(op)
        weights, inputs = op.inputs[1], [self.copy(x) for x in op.inputs]
        width = (end.sizes or (0,))[-1] or 0
        scale, shift = np.ones(width), np.zeros(width)
        for step in maps:
            scale, shift = scale * step.scale, shift * step.scale + step.shift
        if np.any(scale != 1):
            value: Any = constant_value(weights)
            along = (-1, *[1] * (value.ndim - 1 - form.writes))
            factor = scale.reshape(value.shape[2:] if form.kind == "depthwise" else along)
            name = weights.op.name + "/scaled"
            inputs[1] = constant(value * factor, end.dtype, name, variable_of(weights))
        y = copy_op(op, inputs).outputs[0]
        is_reshaped = end.sizes != op.outputs[0].sizes
        name = op.name + "/BiasAdd" if is_reshaped else end.op.name
        shifts = [step.operand for step in maps if step.shifts]
        if [step.op.type for step in maps] == ["AddV2"] and shifts[0].sizes == (width,):
            # The steps of an unrolled loop must go on sharing their bias.
            y = arithmetic.bias_add(y, self.copy(shifts[0]), name=name)
        elif shifts:
            bias = constant(shift, y.dtype, op.name + "/bias", variable_among(shifts))
            y = arithmetic.bias_add(y, bias, name=name)
        if activation:
            y = activation.definition.apply(y, name=f"{op.name}/{activation.type}")
        if is_reshaped and (end.sizes or ()).count(None) < 2:
            y = shaping.reshape(y, [size or -1 for size in end.sizes or ()], end.op.name)
        elif is_reshaped:
            y = self.reshaped_alike(y, op.outputs[0], end)
        return end, y


def with_affine_maps_folded(frozen: Frozen) -> Frozen:
    """Return the graph with a bias, at most, after each product that has constant weights."""
    folding = _Folding(frozen)
    with Graph().as_default():
        for op in frozen.operations:
            if op not in folding.taken_in:
                folding.add(op)
    return frozen.with_ends(map(folding.copy, frozen.inputs), map(folding.copy, frozen.outputs))
