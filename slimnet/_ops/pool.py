"""Max and average pooling. Padding is left out of a window: it never wins, and is not counted."""

from __future__ import annotations

from collections.abc import Sequence
from types import ModuleType
from typing import Any

from slimnet._base import shapes
from slimnet._base.dtypes import DType
from slimnet._base.kernels import Kernels
from slimnet._base.shapes import Sizes
from slimnet._base.windows import Window
from slimnet._graph.channel_flow import Cut, Flow
from slimnet._graph.op_def import REQUIRED, Gradients, OpDef, Shapes, ranked
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops import shaping, sliding, sources
from slimnet._ops.families import either_name, images_among, tie_image_channels


class Pooling(OpDef, abstract=True):
    attrs = {"ksize": REQUIRED, "strides": REQUIRED, "padding": REQUIRED, "data_format": "NHWC"}

    def pooled_sizes(self, op: Operation, image: Sizes) -> Sizes:
        return (
            *sliding.output_pixels(op.attrs, image, sliding.spatial(op.attrs, "ksize")),
            image[3],
        )

    def channels(self, op: Operation, flow: Flow) -> None:
        for x in op.inputs:
            if x.dtype is op.outputs[0].dtype:
                tie_image_channels(flow, op, x)

    def window(self, op: Operation, image: Any) -> Window:
        return sliding.window(op.attrs, image.shape, sliding.spatial(op.attrs, "ksize"))

    def image_wise(self, op: Operation) -> list[Tensor]:
        return images_among([*op.inputs, *op.outputs])


class Pool(Pooling, abstract=True):
    inputs = "input:T"

    def infer(self, op: Operation) -> Shapes:
        return [self.pooled_sizes(op, ranked(op.inputs[0], 4))]

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        return kernels.pool(self.type, outputs[0], inputs[0], self.window(op, inputs[0]))


class MaxPool(Pool):
    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        greatest = xp.full(op.outputs[0].sizes, -xp.inf, arrays[0].dtype)
        for _, outputs, pixels in sliding.taps(self.window(op, arrays[0])):
            greatest[outputs] = xp.maximum(greatest[outputs], arrays[0][pixels])
        return greatest

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        return [MaxPoolGrad.apply(op.inputs[0], op.outputs[0], grads[0], **op.attrs)]


class MaxPoolGrad(Pooling):
    """Sends each output's gradient to the first pixel of its window that equals it."""

    inputs = "orig_input:T orig_output:T grad:T"

    def infer(self, op: Operation) -> Shapes:
        image = ranked(op.inputs[0], 4)
        shapes.merge(
            shapes.merge(self.pooled_sizes(op, image), op.inputs[1].sizes), op.inputs[2].sizes
        )
        return [image]

    def winners(self, xp: ModuleType, op: Operation, image: Any, greatest: Any) -> Any:
        """Yield, for each tap, where it is the first to reach the maximum."""
        unclaimed = xp.ones(greatest.shape, bool)
        for _, outputs, pixels in sliding.taps(self.window(op, image)):
            wins = unclaimed[outputs] & (image[pixels] == greatest[outputs])
            unclaimed[outputs] &= ~wins
            yield wins, outputs, pixels

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        result = xp.zeros_like(arrays[0])
        for wins, outputs, pixels in self.winners(xp, op, *arrays[:2]):
            result[pixels] += xp.where(wins, arrays[2][outputs], 0)
        return result

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        return [None, None, MaxPoolGradGrad.apply(*op.inputs[:2], grads[0], **op.attrs)]

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        window = self.window(op, inputs[0])
        return kernels.pool_gradient(outputs[0], inputs[2], window, inputs[0], inputs[1])


class MaxPoolGradGrad(MaxPoolGrad):
    """Picks, from a tensor in the image's shape, the elements where the maxima were."""

    def infer(self, op: Operation) -> Shapes:
        image = shapes.merge(ranked(op.inputs[0], 4), op.inputs[2].sizes) or ()
        return [shapes.merge(self.pooled_sizes(op, image), op.inputs[1].sizes)]

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        result = xp.zeros_like(arrays[1])
        for wins, outputs, pixels in self.winners(xp, op, *arrays[:2]):
            result[outputs] += xp.where(wins, arrays[2][pixels], 0)
        return result

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        return [None, None, MaxPoolGrad.apply(*op.inputs[:2], grads[0], **op.attrs)]

    bind = OpDef.bind

    def image_wise(self, op: Operation) -> list[Tensor]:
        return []


def _counts(xp: ModuleType, window: Window) -> Any:
    counts = xp.zeros((1, window[0].steps, window[1].steps, 1))
    for _, outputs, _ in sliding.taps(window):
        counts[outputs] += 1
    return counts


class AvgPool(Pool):
    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        total, window = xp.zeros(op.outputs[0].sizes), self.window(op, arrays[0])
        for _, outputs, pixels in sliding.taps(window):
            total[outputs] += arrays[0][pixels]
        return total / _counts(xp, window)

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        return [AvgPoolGrad.apply(shaping.shape(op.inputs[0]), grads[0], **op.attrs)]


class AvgPoolGrad(Pooling):
    inputs = "orig_input_shape:int32! grad:T"

    def output_dtypes(self, op: Operation) -> Sequence[DType]:
        return [op.inputs[1].dtype]

    def infer(self, op: Operation) -> Shapes:
        image = shapes.merge(sources.sizes_from(op.inputs[0]), (None,) * 4) or ()
        shapes.merge(self.pooled_sizes(op, image), op.inputs[1].sizes)
        return [image]

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        result = xp.zeros(op.outputs[0].sizes)
        window = self.window(op, result)
        shares = arrays[1] / _counts(xp, window)
        for _, outputs, pixels in sliding.taps(window):
            result[pixels] += shares[outputs]
        return result

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        return [None, AvgPool.apply(grads[0], **op.attrs)]

    def mend(self, op: Operation, inputs: list[Tensor], cut: Cut) -> Sequence[Tensor] | None:
        return sources.with_sizes_cut(op, inputs, cut, 0)

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        return kernels.pool_gradient(outputs[0], inputs[1], self.window(op, outputs[0]))


def _attrs(ksize: Any, strides: Any, padding: str, data_format: str) -> dict[str, Any]:
    if ksize is None:
        raise ValueError("a pool needs `ksize`, the size of its window")
    if not isinstance(padding, str):
        raise ValueError(f"a pool's padding is 'SAME' or 'VALID', not {padding!r}")
    attrs = sliding.window_attrs(strides, padding, data_format)
    return attrs | {"ksize": sliding.per_axis(ksize, "ksize")}


def max_pool(
    value: Any = None,
    ksize: Any = None,
    strides: Any = None,
    padding: str = "VALID",
    data_format: str = "NHWC",
    name: str | None = None,
    input: Any = None,
) -> Tensor:
    """Take the greatest value in each window, channel by channel.

    Parameters
    ----------
    value, input : Tensor
        ``[batch, height, width, channels]``, under either name.
    ksize, strides : int, or 2 or 4 ints
        The size and the step of the window.
    padding : {"SAME", "VALID"}
        SAME gives ``ceil(size / stride)`` outputs, and pads the far side more.
    data_format : {"NHWC"}
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> image = sn.reshape([1.0, 2.0, 3.0], [1, 1, 3, 1])
    >>> sn.Session().run(sn.nn.max_pool(image, 2, 2, "SAME")).ravel()
    array([2., 3.], dtype=float32)
    """
    image = either_name("value", value, "input", input)
    return MaxPool.apply(image, name=name, **_attrs(ksize, strides, padding, data_format))


def avg_pool(
    value: Any = None,
    ksize: Any = None,
    strides: Any = None,
    padding: str = "VALID",
    data_format: str = "NHWC",
    name: str | None = None,
    input: Any = None,
) -> Tensor:
    """Take the mean of each window, channel by channel. Padding is not counted.

    Parameters
    ----------
    value, input : Tensor
        ``[batch, height, width, channels]``, under either name.
    ksize, strides : int, or 2 or 4 ints
        The size and the step of the window.
    padding : {"SAME", "VALID"}
        SAME gives ``ceil(size / stride)`` outputs, and pads the far side more.
    data_format : {"NHWC"}
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> image = sn.reshape([1.0, 2.0, 3.0], [1, 1, 3, 1])
    >>> sn.Session().run(sn.nn.avg_pool(image, 2, 2, "SAME")).ravel()
    array([1.5, 3. ], dtype=float32)
    """
    image = either_name("value", value, "input", input)
    return AvgPool.apply(image, name=name, **_attrs(ksize, strides, padding, data_format))
