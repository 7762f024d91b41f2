"""Two-dimensional convolutions, full and depthwise, with their gradients.

An image, a filter and an output are tied by one trilinear form. Each of a family's three ops
computes one of them from the other two, so its gradients are the other two ops.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any, ClassVar

from slimnet._base import shapes
from slimnet._base.dtypes import DType
from slimnet._base.epilogue import Epilogue
from slimnet._base.kernels import Kernels
from slimnet._base.shapes import Sizes
from slimnet._base.windows import Window
from slimnet._graph.channel_flow import Cut, Flow
from slimnet._graph.layer_form import LayerForm
from slimnet._graph.op_def import REGISTRY, REQUIRED, Gradients, OpDef, Shapes, ranked
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.scopes import name_scope
from slimnet._ops import joining, reductions, shaping, sliding, sources
from slimnet._ops.families import Product, either_name, images_among, known_sizes


class Convolution(OpDef, abstract=True):
    attrs = {
        "strides": REQUIRED,
        "padding": REQUIRED,
        "explicit_paddings": (),
        "dilations": sliding.ONES,
        "data_format": "NHWC",
    }
    depthwise: ClassVar[bool] = False

    def parts(self, op: Operation) -> tuple[Tensor, Tensor, Tensor]:
        """Return the image, the filter and the output, whichever of them the op computes."""
        raise NotImplementedError

    def sibling(self, suffix: str = "") -> OpDef:
        """Return another op of the same family."""
        return REGISTRY[("DepthwiseConv2dNative" if self.depthwise else "Conv2D") + suffix]

    def output_sizes(self, op: Operation, image: Sizes | None, filters: Sizes | None) -> Sizes:
        """Check an image against a filter, and return the shape of their convolution."""
        image, filters = ((None,) * 4 if sizes is None else sizes for sizes in (image, filters))
        if len(image) != 4 or len(filters) != 4:
            raise ValueError("the input and the filter must both have rank 4")
        if not shapes.compatible(image[3:], filters[2:3]):
            raise ValueError(
                f"the input has {image[3]} channels but the filter expects {filters[2]}"
            )
        width = shapes.count(filters[2:]) if self.depthwise else filters[3]
        return (*sliding.output_pixels(op.attrs, image, filters), width)

    def window(self, op: Operation) -> Window:
        image, filters, _ = self.parts(op)
        return sliding.window(op.attrs, image.sizes, filters.sizes)

    def by_image(self, op: Operation, image: Tensor, filters: Tensor, grad: Tensor) -> Tensor:
        return self.sibling("BackpropInput").apply(shaping.shape(image), filters, grad, **op.attrs)

    def by_filter(self, op: Operation, image: Tensor, filters: Tensor, grad: Tensor) -> Tensor:
        return self.sibling("BackpropFilter").apply(image, shaping.shape(filters), grad, **op.attrs)

    def flops(self, op: Operation) -> int:
        _, filters, output = self.parts(op)
        return 2 * math.prod(known_sizes(output)[:3]) * math.prod(known_sizes(filters))

    def tie_image_and_output(self, op: Operation, flow: Flow) -> None:
        image, filters, output = self.parts(op)
        flow.pin(image, 0, 1, 2)
        flow.pin(output, 0, 1, 2)
        flow.pin(filters, 0, 1)
        flow.tie_axes(image, 3, filters, 2)
        if not self.depthwise:
            flow.tie_axes(filters, 3, output, 3)
            return
        flow.pin(filters, 3)
        if ranked(output)[3] is None:
            flow.pin(filters)
        else:
            flow.tie(
                flow.elements(filters, 2).repeat(ranked(filters)[3] or 0), flow.elements(output, 3)
            )

    def multiplier(self, op: Operation) -> int:
        """Return how many outputs each channel of a depthwise convolution has."""
        return known_sizes(self.parts(op)[1])[3] if self.depthwise else 1

    def single_filter_sizes(self, op: Operation) -> list[int]:
        """Return the filter's shape once each channel is repeated, so that the multiplier is 1."""
        rows, columns, n_channels, multiplier = known_sizes(self.parts(op)[1])
        return [rows, columns, n_channels * multiplier, 1]

    def repeated_image(self, op: Operation) -> Tensor:
        *pixels, n_channels = known_sizes(op.inputs[0])
        copies = joining.tile(
            shaping.expand_dims(op.inputs[0], 4), [1, 1, 1, 1, self.multiplier(op)]
        )
        return shaping.reshape(copies, [*pixels, n_channels * self.multiplier(op)])

    def image_wise(self, op: Operation) -> list[Tensor]:
        tensors = [*op.inputs, *op.outputs]
        filters = tensors.pop(-1 if isinstance(self, Conv2DBackpropFilter) else 1)
        return [] if filters in tensors else images_among(tensors)


def _by_channel(grad: Any, filters: Sizes) -> Any:
    return grad.reshape(*grad.shape[:3], *filters[2:])


class Conv2D(Convolution, Product):
    inputs = "input:T filter:T"

    def parts(self, op: Operation) -> tuple[Tensor, Tensor, Tensor]:
        return op.inputs[0], op.inputs[1], op.outputs[0]

    def infer(self, op: Operation) -> Shapes:
        return [self.output_sizes(op, op.inputs[0].sizes, op.inputs[1].sizes)]

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        image, filters = arrays
        output = xp.zeros(op.outputs[0].sizes, image.dtype)
        for tap, outputs, pixels in sliding.taps(self.window(op)):
            if self.depthwise:
                _by_channel(output, filters.shape)[outputs] += (
                    image[pixels][..., None] * filters[tap]
                )
            else:
                output[outputs] += image[pixels] @ filters[tap]
        return output

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        # The filter's gradient comes first, so that the other is the last to need its buffers.
        by_filter = self.by_filter(op, op.inputs[0], op.inputs[1], grads[0])
        return [self.by_image(op, op.inputs[0], op.inputs[1], grads[0]), by_filter]

    def channels(self, op: Operation, flow: Flow) -> None:
        if any(tensor.sizes is None for tensor in op.inputs):
            return super().channels(op, flow)
        return self.tie_image_and_output(op, flow)

    def layer_forms(self, op: Operation) -> Sequence[LayerForm]:
        if self.depthwise:
            return [LayerForm("depthwise", 0, 1, reads=None, writes=2)]
        return [LayerForm("convolution", 0, 1, reads=2, writes=3)]

    def lower(self, op: Operation) -> Sequence[Tensor] | None:
        if self.multiplier(op) == 1:
            return None
        filters = shaping.reshape(op.inputs[1], self.single_filter_sizes(op))
        return [self.apply(self.repeated_image(op), filters, name=op.name, **op.attrs)]

    def per_output_channel(self, op: Operation) -> tuple[int, ...]:
        return (-1, 1) if self.depthwise else (-1,)

    def bind_product(
        self,
        kernels: Kernels,
        op: Operation,
        inputs: list[Any],
        out: Any,
        tail: Epilogue,
        steady: bool,
    ) -> Any:
        return kernels.convolve(
            out, inputs[0], inputs[1], self.window(op), tail,
            depthwise=self.depthwise, transposed=False, steady=steady,
        )  # fmt: skip


class Conv2DBackpropInput(Convolution, Product):
    """The gradient by the image, which is also the transposed convolution."""

    inputs = "input_sizes:int32! filter:T out_backprop:T"

    def parts(self, op: Operation) -> tuple[Tensor, Tensor, Tensor]:
        return op.outputs[0], op.inputs[1], op.inputs[2]

    def output_dtypes(self, op: Operation) -> Sequence[DType]:
        return [op.inputs[1].dtype]

    def infer(self, op: Operation) -> Shapes:
        image = sources.sizes_from(op.inputs[0]) or ()
        filters = ranked(op.inputs[1], 4)
        output = shapes.merge(self.output_sizes(op, image, filters), ranked(op.inputs[2], 4)) or ()
        return [shapes.merge(image, (output[0], None, None, filters[2]))]

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        _, filters, grad = arrays
        image = xp.zeros(op.outputs[0].sizes, grad.dtype)
        for tap, outputs, pixels in sliding.taps(self.window(op)):
            if self.depthwise:
                image[pixels] += (_by_channel(grad, filters.shape)[outputs] * filters[tap]).sum(-1)
            else:
                image[pixels] += grad[outputs] @ filters[tap].T
        return image

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        _, filters, x = op.inputs
        by_filter = self.by_filter(op, grads[0], filters, x)
        return [None, by_filter, self.sibling().apply(grads[0], filters, **op.attrs)]

    def channels(self, op: Operation, flow: Flow) -> None:
        if self.depthwise or any(tensor.sizes is None for tensor in self.parts(op)):
            return super().channels(op, flow)
        return self.tie_image_and_output(op, flow)

    def layer_forms(self, op: Operation) -> Sequence[LayerForm]:
        return [] if self.depthwise else [LayerForm("convolution", 2, 1, reads=3, writes=2)]

    def mend(self, op: Operation, inputs: list[Tensor], cut: Cut) -> Sequence[Tensor] | None:
        return sources.with_sizes_cut(op, inputs, cut, 0)

    def lower(self, op: Operation) -> Sequence[Tensor] | None:
        if self.multiplier(op) == 1:
            return None
        sizes, single = known_sizes(op.outputs[0]), self.single_filter_sizes(op)
        filters = shaping.reshape(op.inputs[1], single)
        copies = self.apply(
            [*sizes[:3], single[2]], filters, op.inputs[2], name=op.name, **op.attrs
        )
        return [reductions.reduce_sum(shaping.reshape(copies, [*sizes, self.multiplier(op)]), 4)]

    def per_output_channel(self, op: Operation) -> tuple[int, ...]:
        return (-1, 1)

    def bind_product(
        self,
        kernels: Kernels,
        op: Operation,
        inputs: list[Any],
        out: Any,
        tail: Epilogue,
        steady: bool,
    ) -> Any:
        return kernels.convolve(
            out, inputs[2], inputs[1], self.window(op), tail,
            depthwise=self.depthwise, transposed=True, steady=steady,
        )  # fmt: skip


class Conv2DBackpropFilter(Convolution):
    inputs = "input:T filter_sizes:int32! out_backprop:T"

    def parts(self, op: Operation) -> tuple[Tensor, Tensor, Tensor]:
        return op.inputs[0], op.outputs[0], op.inputs[2]

    def infer(self, op: Operation) -> Shapes:
        filters = sources.sizes_from(op.inputs[1])
        shapes.merge(self.output_sizes(op, op.inputs[0].sizes, filters), op.inputs[2].sizes)
        return [filters]

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        image, grad = arrays[0].astype("float64"), arrays[2].astype("float64")
        filters = xp.zeros(op.outputs[0].sizes, image.dtype)
        for tap, outputs, pixels in sliding.taps(self.window(op)):
            if self.depthwise:
                products = image[pixels][..., None] * _by_channel(grad, filters.shape)[outputs]
                filters[tap] = products.sum((0, 1, 2))
            else:
                filters[tap] = xp.tensordot(image[pixels], grad[outputs], [(0, 1, 2)] * 2)
        return filters

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        image, _, x = op.inputs
        by_image = self.by_image(op, image, grads[0], x)
        return [by_image, None, self.sibling().apply(image, grads[0], **op.attrs)]

    def lower(self, op: Operation) -> Sequence[Tensor] | None:
        if self.multiplier(op) == 1:
            return None
        single = self.apply(
            self.repeated_image(op), self.single_filter_sizes(op), op.inputs[2],
            name=op.name, **op.attrs,
        )  # fmt: skip
        return [shaping.reshape(single, op.outputs[0].sizes)]

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        return kernels.filter_gradient(
            outputs[0], inputs[0], inputs[2], self.window(op), depthwise=self.depthwise
        )


class DepthwiseConv2dNative(Conv2D):
    depthwise = True


class DepthwiseConv2dNativeBackpropInput(Conv2DBackpropInput):
    depthwise = True


class DepthwiseConv2dNativeBackpropFilter(Conv2DBackpropFilter):
    depthwise = True


def _attrs(strides: Any, padding: Any, data_format: str | None, dilations: Any) -> dict[str, Any]:
    attrs = sliding.window_attrs(strides, padding, data_format)
    return attrs | {"dilations": sliding.per_axis(dilations, "dilations")}


def conv2d(
    input: Any,
    filter: Any = None,
    strides: Any = None,
    padding: Any = None,
    use_cudnn_on_gpu: bool = True,
    data_format: str = "NHWC",
    dilations: Any = None,
    name: str | None = None,
    filters: Any = None,
) -> Tensor:
    """Slide a filter over a batch of images.

    Parameters
    ----------
    input : Tensor
        ``[batch, height, width, channels]``.
    filter, filters : Tensor
        ``[height, width, channels, outputs]``, under either name.
    strides, dilations : int, or 2 or 4 ints
        The step of the window, and the distance between its taps.
    padding : {"SAME", "VALID"} or four pairs of int
        SAME gives ``ceil(size / stride)`` outputs, and pads the far side more.
    use_cudnn_on_gpu : bool
        A hint that is ignored.
    data_format : {"NHWC"}
    name : str, optional

    Returns
    -------
    Tensor
        ``[batch, new height, new width, outputs]``.

    Examples
    --------
    >>> y = sn.nn.conv2d(sn.ones([1, 3, 3, 1]), sn.ones([3, 3, 1, 1]), 1, "SAME")
    >>> sn.Session().run(y)[0, :, :, 0]
    array([[4., 6., 4.],
           [6., 9., 6.],
           [4., 6., 4.]], dtype=float32)
    """
    attrs = _attrs(strides, padding, data_format, dilations)
    return Conv2D.apply(
        input, either_name("filter", filter, "filters", filters), name=name, **attrs
    )


def conv2d_transpose(
    value: Any = None,
    filter: Any = None,
    output_shape: Any = None,
    strides: Any = None,
    padding: Any = "SAME",
    data_format: str = "NHWC",
    name: str | None = None,
    input: Any = None,
    filters: Any = None,
    dilations: Any = None,
) -> Tensor:
    """Spread each pixel over a window: the transpose of `conv2d`, which enlarges images.

    Parameters
    ----------
    value, input : Tensor
        ``[batch, height, width, channels]``, under either name.
    filter, filters : Tensor
        ``[height, width, outputs, channels]``, under either name.
    output_shape : four ints or Tensor
        A shape that `conv2d` with the same arguments would turn into that of `value`.
    strides, padding, data_format, dilations, name
        As for `conv2d`.

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.nn.conv2d_transpose(sn.ones([1, 4, 4, 8]), sn.ones([3, 3, 2, 8]), [1, 8, 8, 2], 2).shape
    TensorShape([1, 8, 8, 2])
    """
    return Conv2DBackpropInput.apply(
        output_shape,
        either_name("filter", filter, "filters", filters),
        either_name("value", value, "input", input),
        name=name or "conv2d_transpose",
        **_attrs(strides, padding, data_format, dilations),
    )


def depthwise_conv2d(
    input: Any,
    filter: Any,
    strides: Any,
    padding: Any,
    rate: Any = None,
    name: str | None = None,
    data_format: str | None = None,
    dilations: Any = None,
) -> Tensor:
    """Convolve each channel with filters of its own.

    Parameters
    ----------
    input : Tensor
        ``[batch, height, width, channels]``.
    filter : Tensor
        ``[height, width, channels, multiplier]``.
    rate, dilations : int, or 2 or 4 ints
        The distance between the window's taps, under either name.
    strides, padding, name, data_format
        As for `conv2d`.

    Returns
    -------
    Tensor
        Channel ``c * multiplier + m`` is channel `c` under its filter `m`.

    Examples
    --------
    >>> sn.nn.depthwise_conv2d(sn.ones([1, 8, 8, 3]), sn.ones([3, 3, 3, 2]), 2, "SAME").shape
    TensorShape([1, 4, 4, 6])
    """
    attrs = _attrs(strides, padding, data_format, either_name("rate", rate, "dilations", dilations))
    return DepthwiseConv2dNative.apply(input, filter, name=name or "depthwise", **attrs)


def separable_conv2d(
    input: Any,
    depthwise_filter: Any,
    pointwise_filter: Any,
    strides: Any,
    padding: Any,
    rate: Any = None,
    name: str | None = None,
    data_format: str | None = None,
    dilations: Any = None,
) -> Tensor:
    """Apply `depthwise_conv2d`, then mix its channels with a 1×1 convolution.

    Parameters
    ----------
    pointwise_filter : Tensor
        ``[1, 1, channels * multiplier, outputs]``.
    input, depthwise_filter, strides, padding, rate, name, data_format, dilations
        As for `depthwise_conv2d`.

    Returns
    -------
    Tensor

    Examples
    --------
    >>> filters = sn.ones([3, 3, 3, 2]), sn.ones([1, 1, 6, 5])
    >>> sn.nn.separable_conv2d(sn.ones([1, 8, 8, 3]), *filters, 1, "VALID").shape
    TensorShape([1, 6, 6, 5])
    """
    with name_scope(name, "separable_conv2d", [input, depthwise_filter]) as scope:
        spread = depthwise_conv2d(
            input, depthwise_filter, strides, padding, rate, None, data_format, dilations
        )
        return conv2d(spread, pointwise_filter, 1, "VALID", name=scope)
