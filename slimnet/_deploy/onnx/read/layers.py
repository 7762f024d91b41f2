"""Translations of dense layers and normalizations."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from slimnet._base import shapes
from slimnet._deploy.importing.spellings import local_response_norm
from slimnet._deploy.onnx.read.elementwise import combined, common_examples, spread_like
from slimnet._deploy.onnx.read.translation import Translation, computed, stored, translates
from slimnet._deploy.onnx.read.values import Constant, MixesExamplesError, Operand, Value, reshape
from slimnet._deploy.open_sizes import OpenSize, OpenSizeError
from slimnet._graph.operation import Tensor
from slimnet._ops import arithmetic, norm, reductions, shaping, unary
from slimnet._ops.matmul import matmul


def _examples_first(t: Translation, x: Value) -> Value | None:
    """Return rows that a file lists with time first, as PyTorch's attention does, by example.

    A dense layer takes its rows in any order, so the network need not turn to the file's.
    """
    whole, sizes = x.origin, [x.n_rows // x.outer, x.outer, x.shape[-1]]
    if whole is None or (x.rank, whole.batch, whole.axes[0]) != (2, 1, 1):
        return None
    if not 1 != x.outer == whole.shape[0]:
        return None
    if whole.n_rows == sizes[0]:
        return whole.transposed([1, 0, *range(2, whole.rank)]).reshaped(sizes, t.n_examples)
    return whole.reshaped([*sizes[1::-1], sizes[2]], t.n_examples).transposed([1, 0, 2]).arranged()


def _dense(t: Translation, x: Value, weights: Constant, bias: Operand | None = None) -> Value:
    matrix, scope = weights.data, t.scope(weights)
    if isinstance(x.shape[-1], OpenSize) and x.batch != x.rank - 1:
        if x.origin is None or x.shape[-1].is_positive:
            raise OpenSizeError("its input has an open number of features")
        # A reshape has left the size to be worked out, and the weights tell it.
        x = x.reshaped([*x.shape[:-1], len(matrix)], t.n_examples)
    if matrix.ndim != 2 or x.shape[-1] != len(matrix):
        raise ValueError(f"weights of shape {matrix.shape} do not fit an input of shape {x.shape}")
    is_vector = not isinstance(bias, Value) and math.prod(getattr(bias, "shape", ())[:-1]) == 1
    if is_vector and (steps := _examples_first(t, x)):
        result = _dense(t, steps, weights, bias).transposed([1, 0, 2])
        return result.reshaped([x.n_rows, matrix.shape[1]], t.n_examples)
    x = x.with_last(-1)
    rows = x.tensor
    if x.unshuffled is not None:
        rows, matrix = x.unshuffled[0], matrix[x.unshuffled[1]]
    elif x.rank > 2:
        rows = shaping.reshape(rows, [-1, len(matrix)])
    y = matmul(rows, t.weights(f"{scope}/weights", matrix, weights), name=f"{scope}/MatMul")
    if isinstance(bias, Constant) and math.prod(bias.shape[:-1]) == 1:
        vector = bias.data.ravel() + 0 * matrix[0]
        y, bias = arithmetic.bias_add(y, t.weights(f"{scope}/biases", vector, bias)), None
    if x.rank > 2:
        sizes = [-1 if axis == x.batch else x.shape[axis] for axis in x.axes[:-1]]
        y = reshape(y, [*sizes, matrix.shape[1]])
    product = x.holding(y, layer=scope)
    return product if bias is None else combined(t, [product, bias], arithmetic.add)


@translates("Gemm")
def _gemm(
    t: Translation, a: Operand, b: Operand, c: Operand | None = None, *, alpha: float = 1.0,
    beta: float = 1.0, transA: int = 0, transB: int = 0,
) -> Value:  # fmt: skip
    if isinstance(a, Constant) and isinstance(b, Value):
        # The transpose of the result is an ordinary dense layer.
        addend = c and (
            c.transposed([1, 0]) if isinstance(c, Value) else c.holding(np.atleast_2d(c.data).T)
        )
        turns = {"transA": not transB, "transB": not transA}
        return _turned(_gemm(t, b, a, addend, alpha=alpha, beta=beta, **turns))
    x, weights = computed(a).transposed([1, 0]) if transA else t.as_value(a), stored(b)
    matrix = weights.data.T if transB else weights.data
    if x.rank > 2 and x.shape[-1] != len(matrix):
        # Early exporters left it to the runtime to flatten images.
        x = x.reshaped([x.shape[0], math.prod(x.shape[1:])], t.n_examples)
    if c is not None and beta != 1:
        c = stored(c).holding(stored(c).data * beta)
    return _dense(t, x, weights.holding(matrix if alpha == 1 else matrix * alpha), c)


def _turned(x: Value) -> Value:
    return x.transposed([*range(x.rank - 2), x.rank - 1, x.rank - 2])


def times_weights(t: Translation, x: Value, weights: Constant) -> Value:
    """Multiply as NumPy does, by a vector, a matrix or a stack of matrices."""
    array = weights.data
    if array.ndim == 1:
        return _dense(t, x, weights.holding(array[:, None])).squeezed([-1], t.n_examples)
    x = x.of_rank(array.ndim)
    if math.prod(array.shape[:-2]) == 1:
        return _dense(t, x, weights.holding(array.reshape(array.shape[-2:])))
    stack = Constant(array.reshape((1,) * (x.rank - array.ndim) + array.shape))
    matrices = stack.array if x.batch >= x.rank - 2 else stack.for_one_example(x.batch, x.n_rows)
    x, scope = x.with_last(-1).arranged(), t.scope(weights)
    y = matmul(x.tensor, t.weights(f"{scope}/weights", matrices, weights), name=f"{scope}/MatMul")
    return x.holding(y, layer=scope)


@translates("MatMul")
def _matmul(t: Translation, a: Operand, b: Operand) -> Operand:
    if isinstance(a, Value) and a.batch < a.rank - 2:
        b = t.beside(b, a)
    elif isinstance(b, Value) and b.batch < b.rank - 2:
        a = t.beside(a, b)
    if isinstance(a, Constant) and isinstance(b, Value):
        if len(a.shape) == 1:
            return times_weights(t, _turned(b), a)
        return _turned(times_weights(t, _turned(b), a.holding(a.data.swapaxes(-1, -2))))
    if isinstance(b, Constant):
        has_rows = a.shape[:1] == (t.n_examples,) and len(a.shape) > 1
        if isinstance(a, Value) or (has_rows and (a.repeats or len(a.shape) == 2)):
            return times_weights(t, t.as_value(a), b)
        t.reserve(a.array.size * b.array.size // max(a.shape[-1], 1) ** 2)
        return Constant(np.matmul(a.data, b.data), a.source, a.variable, repeats=a.repeats)
    x = computed(a)
    if min(x.rank, b.rank) < 2:
        raise MixesExamplesError
    pair = [each.of_rank(max(x.rank, b.rank)) for each in (x, b)]
    lead = common_examples(pair)
    if lead.batch >= lead.rank - 2:
        raise MixesExamplesError
    return lead.arranged().holding(matmul(pair[0].arranged().tensor, pair[1].arranged().tensor))


@translates("ai.onnx.ml.LinearRegressor")
def _linear_regressor(
    t: Translation, x: Operand, *, coefficients: Any, intercepts: Any = None,
    post_transform: str = "NONE", targets: int = 1,
) -> Value:  # fmt: skip
    if post_transform != "NONE":
        raise ValueError("a post_transform is not supported")
    bias = None if intercepts is None else Constant(np.array(intercepts))
    return _dense(t, computed(x), Constant(np.reshape(coefficients, (targets, -1)).T), bias)


@translates("LRN")
def _local_response(
    t: Translation,
    x: Operand,
    *,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    bias: float = 1.0,
) -> Value:
    value, reach = computed(x).with_last(1), ((size - 1) // 2, size // 2)
    return value.holding(local_response_norm(value.tensor, reach, bias, alpha / size, beta))


def _per_channel(vector: Operand, rank: int) -> Constant:
    found = stored(vector)
    return found.holding(found.data.reshape(-1, *[1] * (rank - 2)))


def _along_channels(t: Translation, vector: Operand, rank: int) -> Operand:
    if isinstance(vector, Constant):
        return _per_channel(vector, rank)
    return vector.reshaped([1, math.prod(vector.shape), *[1] * (rank - 2)], t.n_examples)


@translates("BatchNormalization")
def _batch_norm(
    t: Translation, x: Operand, scale: Operand, offset: Operand, mean: Operand, variance: Operand,
    *, epsilon: float = 1e-5, momentum: float = 0.9, training_mode: int = 0, spatial: int = 1,
) -> Value:  # fmt: skip
    if training_mode or any(t.node.outputs[1:]):
        raise ValueError("it is in training mode; export the model for inference")
    if not spatial:
        raise ValueError("statistics for each pixel are not supported")
    if isinstance(mean, Value) or isinstance(variance, Value):
        # Keras 2 computes a layer norm so, with each row to be normalized as a channel.
        given = [_along_channels(t, part, len(x.shape)) for part in (mean, variance, offset, scale)]
        return combined(t, [x, *given], partial(norm.batch_normalization, variance_epsilon=epsilon))
    value, scope = computed(x).with_last(1), t.scope(stored(scale), shares=False)
    if not (stored(variance).data + epsilon > 0).all():
        raise ValueError("its variances must be positive")
    parts = {"gamma": scale, "beta": offset, "moving_mean": mean, "moving_variance": variance}
    vectors = [
        t.weights(f"{scope}/{name}", stored(part).data, stored(part))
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
    y *= t.weights(f"{scope}/gamma", spread_like(scale, x), scale)
    if offset is not None:
        y += t.weights(f"{scope}/beta", spread_like(stored(offset), x), offset)
    return x.holding(y, layer=x.layer or scope)


@translates("LayerNormalization")
def _layer_norm(
    t: Translation, x: Operand, scale: Operand, offset: Operand | None = None, *, axis: int = -1,
    epsilon: float = 1e-5, stash_type: int = 1,
) -> Value:  # fmt: skip
    value = computed(x)
    y = _standardized(value, range(shapes.positive_axis(axis, value.rank), value.rank), epsilon)
    return _scaled(t, value, y, stored(scale), offset)


@translates("RMSNormalization")
def _rms_norm(
    t: Translation, x: Operand, scale: Operand, *, axis: int = -1, epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:  # fmt: skip
    value = computed(x)
    places = list(map(value.place, range(shapes.positive_axis(axis, value.rank), value.rank)))
    squares = reductions.reduce_mean(unary.square(value.tensor), places, True)
    return _scaled(t, value, value.tensor * unary.rsqrt(squares + epsilon), stored(scale), None)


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
