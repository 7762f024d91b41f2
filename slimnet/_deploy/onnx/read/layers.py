"""Translations of dense layers and normalizations."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from slimnet._base import shapes
from slimnet._deploy.onnx.read.elementwise import aligned, combined, spread_like
from slimnet._deploy.onnx.read.translation import Translation, computed, stored, translates
from slimnet._deploy.onnx.read.values import Constant, MixesExamplesError, Operand, Value
from slimnet._graph.op_def import ranked
from slimnet._graph.operation import Tensor
from slimnet._ops import arithmetic, norm, reductions, shaping, unary
from slimnet._ops.matmul import matmul


def _open_sizes(sizes: Sequence[int | None]) -> list[int]:
    return [size or -1 for size in sizes]


def _dense(t: Translation, x: Value, weights: Constant, bias: Operand | None = None) -> Value:
    matrix, scope = weights.data, t.scope(weights)
    if matrix.ndim != 2 or x.shape[-1] != len(matrix):
        raise ValueError(f"weights of shape {matrix.shape} do not fit an input of shape {x.shape}")
    x = x.with_last(-1)
    rows = x.tensor
    if x.unshuffled is not None:
        rows, matrix = x.unshuffled[0], matrix[x.unshuffled[1]]
    elif x.rank > 2:
        rows = shaping.reshape(rows, [-1, len(matrix)])
    y = matmul(rows, t.variable(f"{scope}/weights", matrix), name=f"{scope}/MatMul")
    if isinstance(bias, Constant):
        vector = spread_like(bias, x.holding(y))
        if vector.shape not in ((), matrix.shape[1:]):
            raise ValueError(f"a bias of shape {bias.shape} does not fit {matrix.shape[1]} outputs")
        y = arithmetic.bias_add(y, t.variable(f"{scope}/biases", vector + 0 * matrix[0]))
    elif bias is not None:
        y += computed(aligned([x.holding(y), bias])[1][1]).arranged().tensor
    if x.rank > 2:
        y = shaping.reshape(y, _open_sizes([*ranked(x.tensor)[:-1], matrix.shape[1]]))
    return x.holding(y, layer=scope)


@translates("Gemm")
def _gemm(
    t: Translation, a: Operand, b: Operand, c: Operand | None = None, *, alpha: float = 1.0,
    beta: float = 1.0, transA: int = 0, transB: int = 0,
) -> Value:  # fmt: skip
    x, weights = computed(a).transposed([1, 0]) if transA else t.as_value(a), stored(b)
    if x.rank != 2:
        raise ValueError(f"its input must be a matrix, but has shape {x.shape}")
    matrix = weights.data.T if transB else weights.data
    if c is not None and beta != 1:
        c = Constant(stored(c).data * beta)
    return _dense(t, x, Constant(matrix if alpha == 1 else matrix * alpha, weights.source), c)


@translates("MatMul")
def _matmul(t: Translation, a: Operand, b: Operand) -> Value:
    if isinstance(b, Constant):
        return _dense(t, t.as_value(a), b)
    x = computed(a)
    if x.rank != b.rank or x.batch >= x.rank - 2 or x.examples != b.examples:
        raise MixesExamplesError
    return x.arranged().holding(matmul(x.arranged().tensor, b.arranged().tensor))


def _per_channel(vector: Operand, rank: int) -> Constant:
    found = stored(vector)
    return Constant(found.data.reshape(-1, *[1] * (rank - 2)), found.source)


def _along_channels(t: Translation, vector: Operand, rank: int) -> Operand:
    if isinstance(vector, Constant):
        return _per_channel(vector, rank)
    return vector.reshaped([1, math.prod(vector.shape), *[1] * (rank - 2)], t.n_examples)


@translates("BatchNormalization")
def _batch_norm(
    t: Translation, x: Operand, scale: Operand, offset: Operand, mean: Operand, variance: Operand,
    *, epsilon: float = 1e-5, momentum: float = 0.9, training_mode: int = 0,
) -> Value:  # fmt: skip
    if training_mode or any(t.node.outputs[1:]):
        raise ValueError("it is in training mode; export the model for inference")
    if isinstance(mean, Value) or isinstance(variance, Value):
        # Keras 2 computes a layer norm so, with each row to be normalized as a channel.
        given = [_along_channels(t, part, len(x.shape)) for part in (mean, variance, offset, scale)]
        return combined(t, [x, *given], partial(norm.batch_normalization, variance_epsilon=epsilon))
    value, scope = computed(x).with_last(1), t.scope(stored(scale), shares=False)
    if not (stored(variance).data + epsilon > 0).all():
        raise ValueError("its variances must be positive")
    parts = {"gamma": scale, "beta": offset, "moving_mean": mean, "moving_variance": variance}
    vectors = [
        t.variable(f"{scope}/{name}", stored(part).data, trainable=name in ("gamma", "beta"))
        for name, part in parts.items()
    ]
    y = norm.FusedBatchNormV3.apply(
        value.tensor, *vectors, name=f"{scope}/BatchNorm", epsilon=epsilon
    )
    return value.holding(y, layer=value.layer or scope)


def _standardized(x: Value, axes: Sequence[int], epsilon: float) -> Tensor:
    places = [x.place(axis) for axis in axes]
    centred = x.tensor - reductions.reduce_mean(x.tensor, places, True)
    variance = reductions.reduce_mean(unary.square(centred), places, True)
    y: Tensor = centred * unary.rsqrt(variance + epsilon)
    return y


def _scaled(t: Translation, x: Value, y: Tensor, scale: Constant, offset: Any) -> Value:
    scope = t.scope(scale, shares=False)
    y *= t.variable(f"{scope}/gamma", spread_like(scale, x))
    if offset is not None:
        y += t.variable(f"{scope}/beta", spread_like(stored(offset), x))
    return x.holding(y, layer=x.layer or scope)


@translates("LayerNormalization")
def _layer_norm(
    t: Translation, x: Operand, scale: Operand, offset: Operand | None = None, *, axis: int = -1,
    epsilon: float = 1e-5, stash_type: int = 1,
) -> Value:  # fmt: skip
    value = computed(x)
    y = _standardized(value, range(shapes.positive_axis(axis, value.rank), value.rank), epsilon)
    return _scaled(t, value, y, stored(scale), offset)


@translates("InstanceNormalization")
def _instance_norm(
    t: Translation, x: Operand, scale: Operand, offset: Operand, *, epsilon: float = 1e-5
) -> Value:
    value = computed(x)
    y = _standardized(value, range(2, value.rank), epsilon)
    return _scaled(t, value, y, _per_channel(scale, value.rank), _per_channel(offset, value.rank))


@translates("GroupNormalization")
def _group_norm(
    t: Translation, x: Operand, scale: Operand, offset: Operand, *, num_groups: int,
    epsilon: float = 1e-5, stash_type: int = 1,
) -> Value:  # fmt: skip
    if num_groups < 1 or x.shape[1] % num_groups or scale.shape != x.shape[1:2]:
        raise ValueError("it needs equal groups, and a scale for each channel")
    sizes = x.shape[0], num_groups, math.prod(x.shape[1:]) // num_groups
    groups = computed(x).reshaped(sizes, t.n_examples)
    y = groups.holding(_standardized(groups, [2], epsilon)).reshaped(x.shape, t.n_examples)
    return _scaled(t, y, y.tensor, _per_channel(scale, y.rank), _per_channel(offset, y.rank))
