"""Batch normalization over the last axis, and other normalizations made of ordinary ops."""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

from slimnet._base import shapes
from slimnet._base.dtypes import DType
from slimnet._base.epilogue import Epilogue
from slimnet._base.kernels import Kernels
from slimnet._base.shapes import Sizes
from slimnet._graph.autodiff import gradients
from slimnet._graph.channel_flow import Flow
from slimnet._graph.op_def import Gradients, OpDef, Shapes, convert_to_tensor, ranked
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.scopes import name_scope
from slimnet._ops import arithmetic, logic, reductions, shaping, sources, unary
from slimnet._ops.composite import gradients_through
from slimnet._ops.families import either_name, images_among
from slimnet._ops.fused import is_clipped


def _channel_sizes(x: Tensor, vectors: Sequence[Tensor]) -> Sizes | None:
    """Check vectors with a value for each channel of `x`, and return their shape."""
    if x.sizes is not None and len(x.sizes) < 2:
        raise ValueError("the input must have a batch axis and a channel axis")
    sizes: Sizes | None = x.sizes[-1:] if x.sizes else (None,)
    for vector in vectors:
        sizes = shapes.merge(sizes, vector.sizes)
    return sizes


def _rows(x: Any) -> Any:
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1]).astype("float64")


def _leading_axes(x: Tensor) -> Tensor:
    return sources.arange(shaping.rank(x) - 1)


class ChannelMoments(OpDef, type_name="_Moments"):
    """The mean and the biased variance of each channel."""

    inputs = "x:T"

    def output_dtypes(self, op: Operation) -> Sequence[DType]:
        return [op.inputs[0].dtype] * 2

    def infer(self, op: Operation) -> Shapes:
        return [ranked(op.inputs[0])[-1:]] * 2

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        rows = _rows(arrays[0])
        mean = rows.sum(0) / len(rows)
        return [mean, xp.square(rows - mean).sum(0) / len(rows)]

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        return kernels.moments(outputs[0], outputs[1], inputs[0])


class ChannelPass(OpDef, abstract=True):
    """A part of batch norm that takes its statistics as given, so needs no row for another."""

    def image_wise(self, op: Operation) -> list[Tensor]:
        return images_among([*op.inputs, *op.outputs])


class Normalize(ChannelPass, type_name="_Normalize"):
    """``(x - mean) * scale / sqrt(variance + epsilon) + offset``, and an epilogue."""

    inputs = "x:T mean:T variance:T scale:T offset:T addend:T*"
    attrs = {"epsilon": 0.0, "low": -math.inf, "high": math.inf}
    overwrites = (0, 5)

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        x, mean, variance, scale, offset, *addend = arrays
        y = (x - mean) * (scale / xp.sqrt(variance + op.attrs["epsilon"])) + offset
        return xp.clip(sum(addend, y), op.attrs["low"], op.attrs["high"])

    def fused_stages(self, op: Operation) -> list[str]:
        return ["addend"] * (len(op.inputs) > 5) + ["clip"] * is_clipped(op)

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        epilogue = Epilogue(inputs[4], *inputs[5:], low=op.attrs["low"], high=op.attrs["high"])  # type: ignore[misc]
        (x, mean, variance, scale), epsilon = inputs[:4], op.attrs["epsilon"]
        return kernels.normalize(outputs[0], x, mean, variance, scale, epsilon, epilogue)


def _normal(xp: ModuleType, op: Operation, x: Any, mean: Any, variance: Any) -> tuple[Any, Any]:
    """Return the rows of `x` in units of their deviation, and the inverse of that."""
    inverse = 1 / xp.sqrt(variance.astype("float64") + op.attrs["epsilon"])
    return (_rows(x) - mean) * inverse, inverse


class NormalizeSums(ChannelPass, type_name="_NormalizeSums"):
    """The gradients of batch norm in training, by the scale and the offset."""

    inputs = "grad:T x:T mean:T variance:T"
    attrs = {"epsilon": 0.0}
    output_dtypes = ChannelMoments.output_dtypes
    infer = ChannelMoments.infer

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        grad, (normal, _) = _rows(arrays[0]), _normal(xp, op, *arrays[1:4])
        return [(grad * normal).sum(0), grad.sum(0)]

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        arguments = *outputs, *inputs, op.attrs["epsilon"]
        return kernels.normalize_sums(*arguments)


class NormalizeGradient(ChannelPass, type_name="_NormalizeGradient"):
    """The gradient of batch norm in training by the input, given the other two."""

    inputs = "grad:T x:T mean:T variance:T scale:T by_scale:T by_offset:T"
    attrs = {"epsilon": 0.0}
    overwrites = (0, 1)

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        (normal, inverse), (scale, by_scale, by_offset) = _normal(xp, op, *arrays[1:4]), arrays[4:]
        by_x = scale * inverse * (_rows(arrays[0]) - (by_offset + normal * by_scale) / len(normal))
        return by_x.reshape(arrays[1].shape)

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        arguments = *outputs, *inputs, op.attrs["epsilon"]
        return kernels.normalize_gradient(*arguments)


class FusedBatchNormV3(OpDef):
    """Batch norm of a tensor of any rank from 2 up.

    The outputs are the result, the batch's mean and unbiased variance, and for the gradient the
    mean and variance that were used (twice over, as TensorFlow has six outputs). In training the
    given mean and variance are not read, but inference mode is then one attribute away.
    """

    inputs = "x:T scale:T offset:T mean:T variance:T"
    attrs = {
        "epsilon": 1e-4, "is_training": True, "data_format": "NHWC", "exponential_avg_factor": 1.0,
    }  # fmt: skip

    def implied_attrs(self, op: Operation) -> dict[str, Any]:
        return {"T": op.inputs[0].dtype, "U": op.inputs[0].dtype}

    def output_dtypes(self, op: Operation) -> Sequence[DType]:
        return [op.inputs[0].dtype] * 6

    def _vectors(self, op: Operation) -> list[Tensor]:
        # TensorFlow passes empty statistics in training.
        unused = op.attrs["is_training"] and op.attrs["exponential_avg_factor"] == 1
        return op.inputs[1:3] + [x for x in op.inputs[3:] if not (unused and x.sizes == (0,))]

    def infer(self, op: Operation) -> Shapes:
        arithmetic.check_channels_last(op.attrs["data_format"])
        x = op.inputs[0]
        channels = _channel_sizes(x, self._vectors(op))
        return [x.sizes and x.sizes[:-1] + (channels or ()), *[channels] * 5]

    def _outputs(
        self, op: Operation, inputs: Sequence[Tensor], moments: Any, normalize: Any
    ) -> Any:
        x, scale, offset, mean, variance = inputs
        reported = [mean, variance]
        if op.attrs["is_training"]:
            mean, variance = moments(x)
            count = logic.cast(reductions.reduce_prod(shaping.shape(x)[:-1]), x.dtype)
            batch = [mean, variance * (count / arithmetic.maximum(count - 1, 1))]
            rate = op.attrs["exponential_avg_factor"]
            pairs = zip(reported, batch, strict=True)
            reported = batch if rate == 1 else [old + rate * (new - old) for old, new in pairs]
        return [normalize(x, mean, variance, scale, offset), *reported, mean, variance, variance]

    def lower(self, op: Operation) -> Sequence[Tensor] | None:
        outputs: list[Tensor] = self._outputs(
            op,
            op.inputs,
            lambda x: ChannelMoments.create(x, name=op.name).outputs,
            lambda *parts: Normalize.apply(*parts, name=op.name, epsilon=op.attrs["epsilon"]),
        )
        return outputs

    def _in_ordinary_ops(self, op: Operation, *inputs: Tensor) -> Any:
        def normalize(x: Tensor, mean: Tensor, variance: Tensor, scale: Any, offset: Any) -> Tensor:
            return batch_normalization(x, mean, variance, offset, scale, op.attrs["epsilon"])

        return self._outputs(op, inputs, lambda x: moments(x, _leading_axes(x)), normalize)

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        if not op.attrs["is_training"] or any(grad is not None for grad in grads[1:]):
            return gradients_through(
                lambda *inputs: self._in_ordinary_ops(op, *inputs), op.inputs, grads
            )
        x, scale = op.inputs[:2]
        backward = FusedBatchNormGradV3.create(
            grads[0], x, scale, *op.outputs[3:], epsilon=op.attrs["epsilon"]
        )
        return backward.outputs[:3]

    def channels(self, op: Operation, flow: Flow) -> None:
        x, y = op.inputs[0], op.outputs[0]
        if any(tensor.sizes is None for tensor in op.inputs):
            return super().channels(op, flow)
        for tensor in (x, y):
            flow.pin(tensor, *range(len(ranked(x)) - 1))
        for tensor in (*self._vectors(op), *op.outputs):
            flow.tie_axes(x, -1, tensor, -1)
        return None


class FusedBatchNormGradV3(OpDef):
    """The gradients of batch norm in training, by the input, the scale and the offset."""

    inputs = "y_backprop:T x:T scale:T mean:T variance:T reserve:T"
    attrs = {"epsilon": 1e-4, "is_training": True, "data_format": "NHWC"}
    implied_attrs = FusedBatchNormV3.implied_attrs

    def output_dtypes(self, op: Operation) -> Sequence[DType]:
        return [op.inputs[0].dtype] * 3

    def infer(self, op: Operation) -> Shapes:
        arithmetic.check_channels_last(op.attrs["data_format"])
        if not op.attrs["is_training"]:
            raise ValueError("this op is the gradient in training mode only")
        channels = _channel_sizes(op.inputs[1], op.inputs[2:5])
        return [shapes.merge(op.inputs[0].sizes, op.inputs[1].sizes), channels, channels]

    def lower(self, op: Operation) -> Sequence[Tensor] | None:
        grad, x, scale, mean, variance, _ = op.inputs
        options = {"name": op.name, "epsilon": op.attrs["epsilon"]}
        sums = NormalizeSums.create(grad, x, mean, variance, **options).outputs
        return [NormalizeGradient.apply(grad, x, mean, variance, scale, *sums, **options), *sums]

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        def backward(grad: Tensor, x: Tensor, scale: Tensor) -> list[Tensor]:
            mean, variance = moments(x, _leading_axes(x))
            offset = sources.zeros_like(scale)
            y = batch_normalization(x, mean, variance, offset, scale, op.attrs["epsilon"])
            return gradients(y, [x, scale, offset], grad, stop_gradients=[x, scale, offset])

        return gradients_through(backward, op.inputs[:3], grads)


def fused_batch_norm(
    x: Any,
    scale: Any,
    offset: Any,
    mean: Any = None,
    variance: Any = None,
    epsilon: float = 0.001,
    data_format: str = "NHWC",
    is_training: bool = True,
    name: str | None = None,
    exponential_avg_factor: float = 1.0,
) -> tuple[Tensor, Tensor, Tensor]:
    """Normalize each channel, by the batch's statistics in training and by given ones otherwise.

    Parameters
    ----------
    x : Tensor
        Of rank 2 or more, with the channels last.
    scale, offset : Tensor
        One factor and one shift for each channel.
    mean, variance : Tensor, optional
        Needed unless `is_training` is true and `exponential_avg_factor` is 1.
    epsilon : float
        Added to the variance. As in TensorFlow, it is at least 1.001e-5.
    data_format : {"NHWC"}
    is_training : bool
    name : str, optional
    exponential_avg_factor : float
        How far the returned statistics move from the given ones to the batch's.

    Returns
    -------
    y, mean, variance : Tensor
        The variance of a batch has Bessel's correction.

    Examples
    --------
    >>> y, mean, variance = sn.nn.fused_batch_norm([[1.0], [3.0]], [1.0], [0.0])
    >>> print(*sn.Session().run([mean, variance]))
    [2.] [2.]
    """
    if (mean is None or variance is None) and (not is_training or exponential_avg_factor != 1):
        raise ValueError("fused_batch_norm needs `mean` and `variance` unless it only trains")
    # A GraphDef holds a float attribute in single precision, and a stored graph must not differ.
    op = FusedBatchNormV3.create(
        x, scale, offset, [] if mean is None else mean, [] if variance is None else variance,
        name=name,
        epsilon=float(np.float32(max(epsilon, 1.001e-5))),
        is_training=bool(is_training),
        data_format=data_format,
        exponential_avg_factor=float(np.float32(exponential_avg_factor)),
    )  # fmt: skip
    return op.outputs[0], op.outputs[1], op.outputs[2]


def moments(
    x: Any,
    axes: Any,
    shift: Any = None,
    name: str | None = None,
    keep_dims: bool | None = None,
    keepdims: bool | None = None,
) -> tuple[Tensor, Tensor]:
    """Return the mean and the biased variance along axes.

    Parameters
    ----------
    x : Tensor
    axes : int or list of int
    shift
        A hint that is ignored: the mean is always subtracted before squaring.
    name : str, optional
    keep_dims, keepdims : bool
        Whether the axes stay, with size 1.

    Returns
    -------
    mean, variance : Tensor

    Examples
    --------
    >>> print(*sn.Session().run(sn.nn.moments([1.0, 3.0], [0])))
    2.0 1.0
    """
    keep = keep_dims or keepdims
    with name_scope(name, "moments", [x, axes]):
        x = convert_to_tensor(x)
        squares = arithmetic.squared_difference(x, reductions.reduce_mean(x, axes, True))
        return (
            reductions.reduce_mean(x, axes, keep, "mean"),
            reductions.reduce_mean(squares, axes, keep, "variance"),
        )


def batch_normalization(
    x: Any,
    mean: Any,
    variance: Any,
    offset: Any,
    scale: Any,
    variance_epsilon: Any,
    name: str | None = None,
) -> Tensor:
    """Return ``(x - mean) * scale / sqrt(variance + variance_epsilon) + offset``.

    Parameters
    ----------
    x, mean, variance : Tensor
        Of shapes that broadcast.
    offset, scale : Tensor or None
    variance_epsilon : float
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.nn.batch_normalization([1.0, 5.0], 3.0, 4.0, None, None, 0.0))
    array([-1.,  1.], dtype=float32)
    """
    with name_scope(name, "batchnorm", [x, mean, variance]):
        x = convert_to_tensor(x)
        factor = unary.rsqrt(convert_to_tensor(variance, x.dtype) + variance_epsilon)
        y: Tensor = (x - mean) * (factor if scale is None else factor * scale)
        return y if offset is None else y + offset


def l2_normalize(
    x: Any, axis: Any = None, epsilon: float = 1e-12, name: str | None = None, dim: Any = None
) -> Tensor:
    """Scale to a Euclidean length of 1 along axes.

    Parameters
    ----------
    x : Tensor
    axis, dim : int or list of int, optional
        Under either name. The default is all axes.
    epsilon : float
        The least squared length to divide by.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.nn.l2_normalize([0.0, 4.0]))
    array([0., 1.], dtype=float32)
    """
    with name_scope(name, "l2_normalize", [x]) as scope:
        x = convert_to_tensor(x)
        squares = reductions.reduce_sum(
            unary.square(x), either_name("axis", axis, "dim", dim), True
        )
        return arithmetic.multiply(x, unary.rsqrt(arithmetic.maximum(squares, epsilon)), scope)
