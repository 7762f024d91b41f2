"""The convolution whose channels fall into groups that do not see one another."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from slimnet._graph.channel_flow import Flow
from slimnet._graph.layer_form import LayerForm
from slimnet._graph.op_def import REQUIRED, Gradients, OpDef, Shapes, ranked
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops import joining, shaping, sliding
from slimnet._ops.conv import Conv2D, Conv2DBackpropFilter, Conv2DBackpropInput, Convolution
from slimnet._ops.families import known_sizes, layout_is_known


def _parts(op: Operation, *tensors: Tensor) -> Any:
    return zip(*(joining.split(x, op.attrs["groups"], 3) for x in tensors), strict=True)


def _window_attrs(op: Operation) -> dict[str, Any]:
    return {name: op.attrs[name] for name in Convolution.attrs}


class GroupedConv2D(OpDef):
    """The filter is ``[height, width, channels / groups, outputs]``."""

    inputs = "input:T filter:T"
    attrs = Convolution.attrs | {"groups": REQUIRED}

    def infer(self, op: Operation) -> Shapes:
        (image, filters), groups = (ranked(x, 4) for x in op.inputs), op.attrs["groups"]
        if groups < 1 or (filters[3] or 0) % groups:
            raise ValueError(f"{filters[3]} outputs cannot be divided into {groups} groups")
        if image[3] is not None and filters[2] is not None and image[3] != groups * filters[2]:
            raise ValueError(
                f"the input has {image[3]} channels but the filter expects {groups * filters[2]}"
            )
        return [(*sliding.output_pixels(op.attrs, image, filters), filters[3])]

    def lower(self, op: Operation) -> Sequence[Tensor] | None:
        outputs = [Conv2D.apply(*pair, **_window_attrs(op)) for pair in _parts(op, *op.inputs)]
        return [joining.concat(outputs, 3)]

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        by_image, by_filter, attrs = [], [], _window_attrs(op)
        for image, filters, grad in _parts(op, *op.inputs, grads[0]):
            by_filter.append(
                Conv2DBackpropFilter.apply(image, shaping.shape(filters), grad, **attrs)
            )
            by_image.append(Conv2DBackpropInput.apply(shaping.shape(image), filters, grad, **attrs))
        return [joining.concat(by_image, 3), joining.concat(by_filter, 3)]

    def channels(self, op: Operation, flow: Flow) -> None:
        (image, filters), y, groups = op.inputs, op.outputs[0], op.attrs["groups"]
        if not layout_is_known(op):
            return super().channels(op, flow)
        flow.pin(image, 0, 1, 2)
        flow.pin(y, 0, 1, 2)
        flow.pin(filters, 0, 1)
        # The groups must stay equal, so a channel goes with those at its place in the others.
        flow.tie(np.tile(flow.elements(filters, 2), groups), flow.elements(image, 3))
        made = flow.elements(filters, 3)
        flow.tie(np.tile(made[: len(made) // groups], groups), made)
        return flow.tie_axes(filters, 3, y, 3)

    def layer_forms(self, op: Operation) -> Sequence[LayerForm]:
        return [LayerForm("grouped", 0, 1, reads=2, writes=3)]

    def flops(self, op: Operation) -> int:
        return 2 * math.prod(known_sizes(op.outputs[0])[:3]) * math.prod(known_sizes(op.inputs[1]))


def grouped_conv2d(
    input: Any,
    filters: Any,
    groups: int,
    strides: Any,
    padding: Any,
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """Divide the channels into equal groups, and convolve each with its share of the filters.

    Parameters
    ----------
    input : Tensor
        ``[batch, height, width, channels]``.
    filters : Tensor
        ``[height, width, channels / groups, outputs]``.
    groups : int
    strides, padding, dilations, name
        As for `conv2d`.

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.nn.grouped_conv2d(sn.ones([1, 8, 8, 6]), sn.ones([3, 3, 2, 9]), 3, 1, "SAME").shape
    TensorShape([1, 8, 8, 9])
    """
    attrs = sliding.window_attrs(strides, padding, None)
    attrs["dilations"] = sliding.per_axis(dilations, "dilations")
    return GroupedConv2D.apply(input, filters, name=name, groups=groups, **attrs)
