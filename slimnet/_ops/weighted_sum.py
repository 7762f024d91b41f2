"""The sum of a tensor's elements, each times a weight, in one pass."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from slimnet._base import shapes
from slimnet._base.kernels import Kernels
from slimnet._graph.op_def import Gradients, OpDef, Shapes
from slimnet._graph.operation import Operation
from slimnet._ops import shaping


class WeightedSum(OpDef):
    """The weights are broadcast to the values, and never the other way."""

    inputs = "values:T weights:T"

    def infer(self, op: Operation) -> Shapes:
        values, weights = (tensor.sizes for tensor in op.inputs)
        if not shapes.compatible(values, shapes.broadcast(values, weights)):
            sizes = " vs. ".join(map(shapes.describe, (values, weights)))
            raise ValueError(f"Incompatible shapes: {sizes}; there are more weights than values")
        return [()]

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        return (arrays[0].astype("float64") * arrays[1]).sum()

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        (values, weights), (grad,) = op.inputs, grads
        return [
            shaping.broadcast_to(grad * weights, shaping.shape(values)),
            shaping.sum_to_shape_of(grad * values, weights),
        ]

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        return kernels.weighted_sum(outputs[0], *inputs)
