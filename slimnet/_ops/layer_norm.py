"""Layer norm and RMS norm, each as one op."""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any, ClassVar

from slimnet._base import shapes
from slimnet._base.kernels import Kernels
from slimnet._graph.channel_flow import Flow
from slimnet._graph.op_def import Gradients, Shapes, ranked, static
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops import reductions, shaping, unary
from slimnet._ops.composite import Composite, CompositeGrad
from slimnet._ops.families import known_sizes, tie_broadcast, tie_other_axes


def _axes(op: Operation) -> tuple[int, ...]:
    return tuple(range(op.attrs["axis"], 0))


def _standardized(xp: ModuleType, x: Any, epsilon: Any, centres: bool) -> tuple[Any, Any]:
    """Return the rows of a matrix in units of their spread, and the inverse of that."""
    x, width = x.astype("float64"), max(x.shape[1], 1)
    x = x - x.sum(1, keepdims=True) / width if centres else x
    inverse = 1 / xp.sqrt(xp.square(x).sum(1, keepdims=True) / width + float(epsilon))
    return x * inverse, inverse


def _as_rows(op: Operation, like_x: Sequence[Tensor], vectors: Sequence[Tensor]) -> list[Tensor]:
    """Return matrices with a row for each statistic, and vectors with a value for each column."""
    sizes, axis = known_sizes(like_x[0]), op.attrs["axis"]
    n_rows, width = math.prod(sizes[:axis]), math.prod(sizes[axis:])
    matrices = [shaping.reshape(x, [n_rows, width]) for x in like_x]
    return matrices + [
        shaping.reshape(shaping.broadcast_to(x, list(sizes[axis:])), [width]) for x in vectors
    ]


def _has_rows(op: Operation, x: Tensor, vectors: Sequence[Tensor]) -> bool:
    is_matrix = op.attrs["axis"] == -1 and x.shape.rank == 2
    return is_matrix and all(vector.sizes == known_sizes(x)[1:] for vector in vectors)


class LayerNorm(Composite):
    """``(x - mean) / sqrt(variance + epsilon) * scale + offset``.

    The moments are taken over the axes from `axis` on, which counts from the end. `scale` and
    `offset` broadcast to those axes. Like batch norm it is no product, and counts no FLOPs.
    """

    inputs = "x:T scale:T offset:T epsilon:T!"
    attrs = {"axis": -1}
    overwrites = (0,)
    centres: ClassVar[bool] = True

    def infer(self, op: Operation) -> Shapes:
        (x, *vectors, epsilon), axis = op.inputs, op.attrs["axis"]
        ranked(epsilon, 0)
        if not -len(ranked(x)) <= axis < 0:
            raise ValueError(f"`axis` counts from the end of {len(ranked(x))} axes, so not {axis}")
        normalized = ranked(x)[axis:]
        for vector in vectors:
            if not shapes.compatible(normalized, shapes.broadcast(normalized, vector.sizes)):
                raise ValueError(f"{vector.name} must broadcast to {shapes.describe(normalized)}")
        return [x.sizes]

    def spelled_out(self, op: Operation, *inputs: Tensor) -> Sequence[Tensor]:
        x, scale, *offset, epsilon = inputs
        x = x - reductions.reduce_mean(x, _axes(op), True) if self.centres else x
        y = x * unary.rsqrt(reductions.reduce_mean(unary.square(x), _axes(op), True) + epsilon)
        return [y * scale + offset[0] if offset else y * scale]

    def lower(self, op: Operation) -> Sequence[Tensor] | None:
        x, *vectors, epsilon = op.inputs
        if _has_rows(op, x, vectors):
            return None
        return [shaping.reshape(self.apply(*_as_rows(op, [x], vectors), epsilon), x.sizes)]

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        x, scale, *offset, epsilon = arrays
        width = math.prod(x.shape[op.attrs["axis"] :])
        rows = x.reshape(math.prod(x.shape[: op.attrs["axis"]]), width)
        normal = _standardized(xp, rows, epsilon, self.centres)[0].reshape(x.shape)
        return sum(offset, normal * scale)

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        backward = LayerNormGrad if self.centres else RMSNormGrad
        return backward.create(*grads, *op.inputs, **op.attrs).outputs

    def channels(self, op: Operation, flow: Flow) -> None:
        x, y = op.inputs[0], op.outputs[0]
        if x.sizes is None:
            return super().channels(op, flow)
        tie_other_axes(flow, x, y)
        for vector in op.inputs[1:]:
            tie_broadcast(flow, vector, y)
        return flow.mix(x, *_axes(op))

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        offset = inputs[2] if self.centres else None
        return kernels.layer_norm(outputs[0], inputs[0], inputs[1], offset, static(op.inputs[-1]))


class RMSNorm(LayerNorm):
    """``x / sqrt(mean(x ** 2) + epsilon) * scale``, over the axes from `axis` on."""

    inputs = "x:T scale:T epsilon:T!"
    centres = False


class LayerNormGrad(CompositeGrad):
    """The gradients by the input, the scale and the offset."""

    inputs = "grad:T " + LayerNorm.inputs
    attrs = LayerNorm.attrs
    overwrites = (0, 1)
    forward: ClassVar[LayerNorm] = LayerNorm()

    def n_sources(self, op: Operation) -> int:
        return 2 + self.forward.centres

    def lower(self, op: Operation) -> Sequence[Tensor] | None:
        grad, x, *vectors, epsilon = op.inputs
        if _has_rows(op, x, vectors):
            return None
        by_x, *sums = self.create(*_as_rows(op, [grad, x], vectors), epsilon).outputs
        normalized = list(known_sizes(x)[op.attrs["axis"] :])
        return [shaping.reshape(by_x, x.sizes)] + [
            shaping.sum_to_shape_of(shaping.reshape(total, normalized), vector)
            for total, vector in zip(sums, vectors, strict=True)
        ]

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        (grad, x, scale), centres = arrays[:3], self.forward.centres
        normal, inverse = _standardized(xp, x, arrays[-1], centres)
        by_normal, width = grad.astype("float64") * scale, max(x.shape[1], 1)
        level = by_normal.sum(1, keepdims=True) / width if centres else 0
        tilt = (by_normal * normal).sum(1, keepdims=True) / width
        sums = [(grad * normal).sum(0), grad.sum(0, "float64")][: 1 + centres]
        return [(by_normal - level - normal * tilt) * inverse, *sums]

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        by_offset, epsilon = outputs[2] if self.forward.centres else None, static(op.inputs[-1])
        (by_x, by_scale), (grad, x, scale) = outputs[:2], inputs[:3]
        return kernels.layer_norm_gradient(by_x, by_scale, by_offset, grad, x, scale, epsilon)


class RMSNormGrad(LayerNormGrad):
    """The gradients by the input and the scale."""

    inputs = "grad:T " + RMSNorm.inputs
    forward = RMSNorm()
