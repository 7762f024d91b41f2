"""Builds a file's operators in the default graph, at known input shapes. Loops are unrolled."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from slimnet._base import dtypes
from slimnet._deploy.constants import valid_name
from slimnet._deploy.importing.limits import MAX_UNROLLED, Limits
from slimnet._deploy.importing.variables import as_value_errors
from slimnet._deploy.tflite.read import quantized
from slimnet._deploy.tflite.read.operands import Constants, Operands, Value
from slimnet._deploy.tflite.read.operators import BUILDERS, activated
from slimnet._formats.tflite import LiteModel, LiteTensor, Subgraph, item
from slimnet._graph.op_def import constant_value
from slimnet._graph.operation import Tensor
from slimnet._graph.traversal import ancestors

SUPPORTED = frozenset([*BUILDERS, "QUANTIZE", "WHILE"])
_BUILDERS = BUILDERS | quantized.BUILDERS


def check_supported(model: LiteModel, main: Subgraph) -> None:
    """Name in one error every operator that we lack."""
    has_loops = any(operator.type == "WHILE" for operator in main.operators)
    subgraphs = [main, *model.subgraphs[1:]] if has_loops else [main]
    if lacking := {operator.type for x in subgraphs for operator in x.operators} - SUPPORTED:
        raise ValueError(f"it has operators that are not supported: {', '.join(sorted(lacking))}")


def _has_trained_biases(main: Subgraph) -> bool:
    stored = {
        op.outputs[0]: op.inputs[0]
        for op in main.operators
        if op.type == "DEQUANTIZE" and op.inputs and op.outputs
    }
    layers = [op for op in main.operators if op.type.endswith(("CONV_2D", "FULLY_CONNECTED"))]
    biases = [stored.get(index, index) for op in layers for index in op.inputs[2:3] if index >= 0]
    return any(np.any(main.tensors[index].value) for index in biases)


def carried_state(main: Subgraph) -> list[int]:
    """Return the variables that one call hands to the next, since no operator overwrites them."""
    written = {index for operator in main.operators for index in operator.outputs}
    return [
        at for at, tensor in enumerate(main.tensors) if tensor.is_variable and at not in written
    ]


class Translation:
    """One pass over a file.

    With `as_declared`, the inputs have the file's own shapes, and so every tensor must.
    """

    def __init__(self, model: LiteModel, as_declared: bool) -> None:
        self._model, self._as_declared = model, as_declared
        self.limits = Limits(model.n_bytes)
        self._constants = Constants(self.limits, _has_trained_biases(model.subgraphs[0]))
        self._checked: set[Tensor] = set()
        self._n_unrolled = 0

    def tensor(self, values: dict[int, Value], index: int) -> Tensor:
        """Return one of the values that `build` gave as a tensor of the graph."""
        if index not in values:
            raise ValueError(f"nothing computes its tensor {index}")
        value = values[index]
        if isinstance(value, Tensor):
            return value
        return self._constants.tensor(
            id(value), valid_name(value.name), lambda: self._constants.array(value), value
        )

    def build(
        self, subgraph: Subgraph, given: dict[int, Value], in_loop: bool = False
    ) -> dict[int, Value]:
        """Return what each tensor stands for. A variable's entry is its value at the end."""
        values: dict[int, Value] = {
            index: tensor
            for index, tensor in enumerate(subgraph.tensors)
            if tensor.value is not None
        }
        values |= given
        self._check_sizes(given.values())
        for number, operator in enumerate(subgraph.operators):
            try:
                with as_value_errors():
                    operands = Operands(operator, subgraph, values, self._constants)
                    outputs = self._outputs(operands, in_loop)
                    self._check_sizes(outputs)
                    for index, y in zip(operator.outputs, outputs, strict=True):
                        self._check_declared(y, subgraph.tensors[index], in_loop)
                        values.setdefault(index, y)
            except ValueError as error:
                raise ValueError(f"operator {number} ({operator.type}): {error}") from None
        return values

    def _outputs(self, given: Operands, in_loop: bool) -> Sequence[Value]:
        if given.operator.type == "WHILE":
            if in_loop:
                raise ValueError("a loop inside a loop is not supported")
            return self._unrolled(given)
        result = _BUILDERS[given.operator.type](given)
        if isinstance(result, Tensor):
            return [activated(given, result)]
        return [result] if isinstance(result, LiteTensor) else result

    def _unrolled(self, given: Operands) -> Sequence[Value]:
        cond, body = (
            item(self._model.subgraphs, given.options[k], "subgraph") for k in ("cond", "body")
        )
        state = [given.value(slot) for slot in range(len(given.operator.inputs))]
        while True:
            self._n_unrolled += sum(
                len(part.operators) + len(part.tensors) // 16 + 1 for part in (cond, body)
            )
            if self._n_unrolled > MAX_UNROLLED:
                raise ValueError(f"its loops unroll to more than {MAX_UNROLLED:,} operators")
            values = self.build(cond, dict(zip(cond.inputs, state, strict=True)), in_loop=True)
            goes_on = constant_value(self.tensor(values, cond.outputs[0]))
            if goes_on is None:
                raise ValueError("only a loop of a fixed number of steps is supported")
            if not goes_on.item():
                return state
            values = self.build(body, dict(zip(body.inputs, state, strict=True)), in_loop=True)
            state = [values[index] for index in body.outputs]

    def _check_sizes(self, values: Iterable[Value]) -> None:
        new = [y.op for y in values if isinstance(y, Tensor) and y not in self._checked]
        for op in ancestors(new, stop_at=self._checked):
            if any(y.sizes is None or None in y.sizes for y in op.outputs):
                raise ValueError("a shape that depends on the input's values is not supported")
            self.limits.check(op)
            self._checked.update(op.outputs)

    def _check_declared(self, y: Value, declared: LiteTensor, in_loop: bool) -> None:
        if isinstance(y, Tensor) and y.dtype is not dtypes.as_dtype(declared.type):
            raise ValueError(f"it gives {y.dtype.name}, but {declared.name!r} is {declared.type}")
        # Converters leave a shape empty where they do not know it.
        if self._as_declared and declared.shape and not in_loop:
            sizes = declared.signature or declared.shape
            pairs = zip(sizes, y.shape, strict=False)
            if len(sizes) != len(y.shape) or any(size not in (-1, found) for size, found in pairs):
                raise ValueError(f"it gives the shape {y.shape}, but {declared.name!r} has {sizes}")
