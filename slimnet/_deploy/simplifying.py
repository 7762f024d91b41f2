"""Simplifies each op as a graph is frozen: folds constants, and drops what changes nothing."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np

from slimnet._base import dtypes
from slimnet._base.dtypes import Array
from slimnet._deploy.affine import copy_op
from slimnet._deploy.constants import FIXED, constant, variable_among, variable_of
from slimnet._graph.op_def import OpDef, constant_value
from slimnet._graph.operation import Operation, Tensor
from slimnet._network.inference import BATCH_NORM, DROPOUT
from slimnet._ops import arithmetic, shaping, sources
from slimnet._ops.control import is_pivot
from slimnet._ops.families import is_filled_with
from slimnet._rewrites.plan_graph import evaluate

# Up to this many spreads from zero, a mean can be folded into the shift at a cost of one digit.
_HARMLESS_MEAN = 10


class Simplifier:
    """Builds simpler ops in the default graph. Its caller keeps `copies` up to date."""

    def __init__(self, values: Mapping[str, Array], trainable: Container[str] | None) -> None:
        self.values, self.trainable = values, trainable
        self.copies: dict[Tensor, Tensor] = {}
        self._folds: dict[Any, Sequence[Tensor]] = {}

    def simplified(self, op: Operation) -> dict[Tensor, Tensor]:
        """Return the copy of each output that has a value, which those in a dead branch do not."""
        copies = self.copies
        inputs = [copies[x] for x in op.inputs if x in copies]
        if any(is_pivot(x) and x.outputs[0] not in copies for x in op.control_inputs):
            return {}
        if op.type == "Merge" and len(inputs) == 1:
            index = constant([x in copies for x in op.inputs].index(True), dtypes.int32, op.name)
            return {op.outputs[0]: inputs[0], op.outputs[1]: index}
        if len(inputs) < len(op.inputs):
            return {}
        if op.type == "Switch":
            taken = constant_value(inputs[1])
            if taken is None:
                raise ValueError(op.explain("a cond on a value that is fed cannot be exported"))
            return {op.outputs[bool(taken)]: inputs[0]}
        is_variable = op.type == "VariableV2" and op.name in self.values
        if is_variable or op.type == "Const":
            y, value = op.outputs[0], self.values[op.name] if is_variable else op.attrs["value"]
            variable = variable_of(y)
            if self.trainable is not None:
                variable = op.name if op.name in self.trainable else FIXED
            return {y: constant(value, y.dtype, op.name, variable)}
        return dict(zip(op.outputs, self.outputs(op, inputs), strict=False))

    def outputs(self, op: Operation, inputs: list[Tensor]) -> Sequence[Tensor]:
        if isinstance(op.definition, sources.Identity) or op.type == "CheckNumerics":
            return inputs
        if op.type == DROPOUT and (not op.attrs["is_training"] or is_filled_with(inputs[1], 1)):
            return [constant(1, inputs[0].dtype, op.name)]
        if op.type == "Placeholder":
            raise ValueError(
                f"the outputs depend on the placeholder {op.name!r}, which is no input"
            )
        if op.type == "VariableV2":
            raise ValueError(
                f"the variable {op.name!r} has no value; freeze the graph with "
                "graph_util.convert_variables_to_constants"
            )
        if op.type == BATCH_NORM and not op.attrs["is_training"]:
            return [_normalized(op, *inputs), *inputs[3:], *inputs[3:], inputs[4]]
        if (plain := _without_effect(op, inputs)) is not None:
            return [plain]
        is_addition = op.type in ("Add", "BiasAdd")
        return self.folded(copy_op(op, inputs, arithmetic.AddV2() if is_addition else None))

    def folded(self, op: Operation) -> Sequence[Tensor]:
        y = op.outputs[0]
        if op.definition.has_effects:
            return op.outputs
        if len(op.outputs) == 1 and (known := constant_value(y)) is not None:
            return [constant(known, y.dtype, op.name)]
        arrays: list[Any] = [constant_value(x) for x in op.inputs]
        has_formula = type(op.definition).compute is not OpDef.compute
        if has_formula and all(array is not None for array in arrays):
            if _is_first_step(op, arrays):
                return op.outputs
            # Layers that rearrange the same weights in the same way go on sharing them.
            pairs = zip(op.inputs, arrays, strict=True)
            read = [x if x.dtype.is_floating else (a.shape, a.tobytes()) for x, a in pairs]
            key = op.type, repr(op.attrs), *read
            if key not in self._folds:
                variable = variable_among(op.inputs)
                if op.type in ("Fill", "OnesLike", "ZerosLike"):
                    variable = variable if variable and op.type == "Fill" else FIXED
                self._folds[key] = [
                    constant(np.reshape(value, y.shape.as_list()), y.dtype, op.name, variable)
                    for value, y in zip(evaluate(np, op, arrays), op.outputs, strict=True)
                ]
            return self._folds[key]
        if op.type == "Transpose" == op.inputs[0].op.type and (joined := _one_transpose(op)):
            return joined
        is_plain = y.sizes is not None and y.sizes.count(None) <= 1 and 0 not in y.sizes
        if isinstance(op.definition, shaping.Reshaping) and is_plain:
            x = op.inputs[0].op.inputs[0] if op.inputs[0].op.type == "Reshape" else op.inputs[0]
            if x.sizes == y.sizes:
                return [x]
            sizes = [size or -1 for size in y.sizes or ()]
            shape = constant(sizes, dtypes.int32, op.name + "/shape")
            return copy_op(op, [x, shape], shaping.Reshape()).outputs
        return op.outputs


def _one_transpose(op: Operation) -> list[Tensor]:
    """Join a transpose with the one before it, as at an end that has the examples elsewhere."""
    x, inner = op.inputs[0].op.inputs
    first, second = constant_value(inner), constant_value(op.inputs[1])
    if first is None or second is None:
        return []
    order = (first[second] % len(first)).tolist()
    return [x if order == sorted(order) else shaping.transpose(x, order, op.name)]


def _is_first_step(op: Operation, arrays: Sequence[Array]) -> bool:
    """Tell the product of a loop's first state, which must stay for its bias to stay shared."""
    return op.type == "MatMul" and op.outputs[0].dtype.is_floating and not arrays[0].any()


def _is_number(x: Tensor, number: float) -> bool:
    return x.sizes == () and not variable_of(x) and is_filled_with(x, number)


def _is_drawn(x: Tensor) -> bool:
    """Tell whether a tensor is random numbers from 0 up to 1."""
    while x.op.type == "AddV2" and _is_number(x.op.inputs[1], 0):
        x = x.op.inputs[0]
    return x.op.type == "RandomUniform"


def _without_effect(op: Operation, inputs: list[Tensor]) -> Tensor | None:
    """Return the output of an op that changes nothing, as in dropout at a rate of 0."""
    y, first = op.outputs[0], inputs[0] if inputs else op.outputs[0]
    if op.type in ("Mul", "RealDiv"):
        for x, factor in (inputs, inputs[::-1])[: 1 + (op.type == "Mul")]:
            if _is_number(factor, 1):
                return x
    if op.type in ("GreaterEqual", "Less") and _is_drawn(first):
        return (
            constant(True, y.dtype, op.name) if _is_number(inputs[1], op.type == "Less") else None
        )
    if op.type == "Floor" and first.op.type == "AddV2":
        for x, other in (first.op.inputs, first.op.inputs[::-1]):
            if _is_drawn(x) and _is_number(other, 1):
                return constant(1, y.dtype, op.name)
    if op.type == "SelectV2" and first.sizes == () and constant_value(first) is not None:
        chosen, other = inputs[1:] if constant_value(first) else inputs[:0:-1]
        return chosen if other.sizes == () else None
    if op.type == "Cast":
        source = first.op.inputs[0] if first.op.type == "Cast" else first
        is_kept = np.can_cast(source.dtype.numpy, first.dtype.numpy) and first.dtype.is_floating
        for x in (first, source)[: 1 + (is_kept and source.dtype.is_floating)]:
            if x.dtype is y.dtype:
                return x
    return None


def _normalized(op: Operation, x: Tensor, *vectors: Tensor) -> Tensor:
    arrays = [constant_value(vector) for vector in vectors]
    if any(array is None for array in arrays):
        raise ValueError(op.explain("its scale, offset and statistics must be constant"))
    scale, offset, mean, variance = (np.asarray(array, np.float64) for array in arrays)
    spread = np.sqrt(variance + op.attrs["epsilon"])
    if np.all(np.abs(mean) <= _HARMLESS_MEAN * spread):
        offset = offset - mean * scale / spread
    else:
        x = arithmetic.subtract(
            x, constant(mean, x.dtype, op.name + "/mean", variable_of(vectors[2])), op.name
        )
    factor = constant(scale / spread, x.dtype, op.name + "/scale", variable_of(vectors[0]))
    shift = constant(offset, x.dtype, op.name + "/shift", variable_of(vectors[1]))
    return arithmetic.AddV2.apply(arithmetic.multiply(x, factor, op.name), shift, name=op.name)
