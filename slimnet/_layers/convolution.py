"""Convolutional layers: plain, transposed and separable."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from slimnet._graph.operation import Tensor
from slimnet._graph.scopes import name_scope
from slimnet._layers.arg_scope import add_arg_scope
from slimnet._layers.parts import (
    XAVIER,
    ZEROS,
    Activation,
    Normalizer,
    check_data_format,
    open_layer,
    size_along,
    spatial_rank,
    window_padding,
)
from slimnet._layers.utils import n_positive_integers, two_element_tuple
from slimnet._ops import activations, conv, shaping
from slimnet._ops.families import either_name


@add_arg_scope
def convolution(
    inputs: Any,
    num_outputs: int,
    kernel_size: Any,
    stride: Any = 1,
    padding: str = "SAME",
    data_format: str | None = None,
    rate: Any = 1,
    activation_fn: Activation = activations.relu,
    normalizer_fn: Normalizer = None,
    normalizer_params: dict[str, Any] | None = None,
    weights_initializer: Any = XAVIER,
    weights_regularizer: Any = None,
    biases_initializer: Any = ZEROS,
    biases_regularizer: Any = None,
    reuse: Any = None,
    variables_collections: Any = None,
    outputs_collections: Any = None,
    trainable: bool = True,
    scope: Any = None,
    conv_dims: int | None = None,
) -> Tensor:
    """Convolve with learned filters, then normalize or add biases, then activate.

    `conv2d` takes images, `conv1d` sequences, and `convolution` either.

    Parameters
    ----------
    inputs : Tensor
        ``[batch, height, width, channels]``, or ``[batch, length, channels]``.
    num_outputs : int
        The number of filters.
    kernel_size, stride, rate : int, or one for each spatial axis
        The window's size, its step, and the distance between its taps.
    padding : {"SAME", "VALID"}
    data_format : {"NHWC", "NWC"}, optional
    activation_fn, normalizer_fn, normalizer_params, weights_initializer, weights_regularizer
        As for `fully_connected`, like the arguments that follow them.

    Returns
    -------
    Tensor
        With `num_outputs` channels.

    Examples
    --------
    >>> sn.slim.conv2d(sn.ones([1, 8, 8, 3]), 16, 3, stride=2, scope="conv1")
    <Tensor 'conv1/Relu:0' shape=(1, 4, 4, 16) dtype=float32>
    """
    check_data_format(data_format)
    with open_layer(
        inputs, scope, "Conv", reuse, variables_collections, outputs_collections, trainable
    ) as layer:
        rank = spatial_rank(layer.x, f"{layer.name}: Convolution", conv_dims)
        taps, stride, rate = (n_positive_integers(rank, n) for n in (kernel_size, stride, rate))
        shape = [*taps, layer.n_inputs(), layer.width(num_outputs)]
        weights = layer.variable("weights", shape, weights_initializer, weights_regularizer)
        if rank == 1:
            y = conv1d(layer.x, weights, stride, window_padding(padding), dilations=rate)
        else:
            y = conv.conv2d(layer.x, weights, stride, window_padding(padding), dilations=rate)
        y = layer.shifted(
            y, normalizer_fn, normalizer_params, biases_initializer, biases_regularizer
        )
        return layer.output(y, activation_fn)


def _with_rank(conv_dims: int) -> Callable[..., Tensor]:
    """Return `convolution` for one rank, under a name and with `arg_scope` defaults of its own."""
    signature = inspect.signature(convolution)
    signature = signature.replace(parameters=list(signature.parameters.values())[:-1])

    def layer(*args: Any, **kwargs: Any) -> Tensor:
        arguments = signature.bind(*args, **kwargs)
        arguments.apply_defaults()
        return inspect.unwrap(convolution)(*arguments.args, conv_dims)  # type: ignore[no-any-return]

    functools.update_wrapper(layer, convolution, ["__doc__"], [])
    layer.__name__ = layer.__qualname__ = f"convolution{conv_dims}d"
    vars(layer)["__signature__"] = signature
    return add_arg_scope(layer)


convolution1d = _with_rank(1)
convolution2d = _with_rank(2)


def conv1d(
    value: Any = None,
    filters: Any = None,
    stride: Any = None,
    padding: str | None = None,
    use_cudnn_on_gpu: bool | None = None,
    data_format: str | None = None,
    name: str | None = None,
    input: Any = None,
    dilations: Any = None,
) -> Tensor:
    """Slide a filter along a batch of sequences.

    Parameters
    ----------
    value, input : Tensor
        ``[batch, length, channels]``, under either name.
    filters : Tensor
        ``[taps, channels, outputs]``.
    stride, dilations : int, or 1 or 3 ints
    padding, use_cudnn_on_gpu, data_format, name
        As for `conv2d`.

    Examples
    --------
    >>> sn.nn.conv1d(sn.ones([1, 8, 3]), sn.ones([3, 3, 5]), 2, "SAME").shape
    TensorShape([1, 4, 5])
    """
    check_data_format(data_format)
    value = either_name("value", value, "input", input)
    dilations = 1 if dilations is None else dilations
    if any(argument is None for argument in (value, filters, stride, padding)):
        raise TypeError("conv1d needs an input, filters, a stride and a padding")
    # A height of 1 goes before the length, whether or not the batch and the channels are listed.
    stride, dilations = ([1, *np.ravel(numbers).tolist()] for numbers in (stride, dilations))
    with name_scope(name, "conv1d", [value, filters]) as scope:
        image, filters = shaping.expand_dims(value, 1), shaping.expand_dims(filters, 0)
        y = conv.conv2d(image, filters, stride, padding, dilations=dilations, name=scope)
        return shaping.squeeze(y, [1])


@add_arg_scope
def convolution2d_transpose(
    inputs: Any,
    num_outputs: int,
    kernel_size: Any,
    stride: Any = 1,
    padding: str = "SAME",
    data_format: str = "NHWC",
    activation_fn: Activation = activations.relu,
    normalizer_fn: Normalizer = None,
    normalizer_params: dict[str, Any] | None = None,
    weights_initializer: Any = XAVIER,
    weights_regularizer: Any = None,
    biases_initializer: Any = ZEROS,
    biases_regularizer: Any = None,
    reuse: Any = None,
    variables_collections: Any = None,
    outputs_collections: Any = None,
    trainable: bool = True,
    scope: Any = None,
) -> Tensor:
    """Enlarge images by the transpose of `conv2d`, whose arguments it takes.

    With ``"SAME"`` padding the height and width grow `stride` times.

    Examples
    --------
    >>> sn.slim.conv2d_transpose(sn.ones([1, 4, 4, 8]), 3, 3, stride=2).shape
    TensorShape([1, 8, 8, 3])
    """
    check_data_format(data_format)
    with open_layer(
        inputs,
        scope,
        "Conv2d_transpose",
        reuse,
        variables_collections,
        outputs_collections,
        trainable,
    ) as layer:
        spatial_rank(layer.x, layer.name, 2)
        taps, stride = two_element_tuple(kernel_size), two_element_tuple(stride)
        padding, width = window_padding(padding), layer.width(num_outputs)
        shape = [*taps, width, layer.n_inputs()]
        weights = layer.variable("weights", shape, weights_initializer, weights_regularizer)
        batch, *pixels = (size_along(layer.x, axis) for axis in range(3))
        pixels = [
            size * step + (max(n_taps - step, 0) if padding == "VALID" else 0)
            for size, step, n_taps in zip(pixels, stride, taps, strict=True)
        ]
        y = conv.conv2d_transpose(layer.x, weights, [batch, *pixels, width], stride, padding)
        y = layer.shifted(
            y, normalizer_fn, normalizer_params, biases_initializer, biases_regularizer
        )
        return layer.output(y, activation_fn)


@add_arg_scope
def separable_convolution2d(
    inputs: Any,
    num_outputs: int | None,
    kernel_size: Any,
    depth_multiplier: int = 1,
    stride: Any = 1,
    padding: str = "SAME",
    data_format: str = "NHWC",
    rate: Any = 1,
    activation_fn: Activation = activations.relu,
    normalizer_fn: Normalizer = None,
    normalizer_params: dict[str, Any] | None = None,
    weights_initializer: Any = XAVIER,
    pointwise_initializer: Any = None,
    weights_regularizer: Any = None,
    biases_initializer: Any = ZEROS,
    biases_regularizer: Any = None,
    reuse: Any = None,
    variables_collections: Any = None,
    outputs_collections: Any = None,
    trainable: bool = True,
    scope: Any = None,
) -> Tensor:
    """Convolve each channel on its own, then mix the channels with a 1×1 convolution.

    Parameters
    ----------
    num_outputs : int or None
        None leaves out the mixing, which makes this a depthwise layer.
    depth_multiplier : int
        The number of filters for each channel.
    pointwise_initializer : function, optional
        For the mixing weights. The default is `weights_initializer`.
    inputs, kernel_size, stride, padding, data_format, rate
        As for `conv2d`, like the other arguments.

    Examples
    --------
    >>> sn.slim.separable_conv2d(sn.ones([1, 8, 8, 3]), None, 3, depth_multiplier=2).shape
    TensorShape([1, 8, 8, 6])
    """
    check_data_format(data_format)
    with open_layer(
        inputs,
        scope,
        "SeparableConv2d",
        reuse,
        variables_collections,
        outputs_collections,
        trainable,
    ) as layer:
        spatial_rank(layer.x, layer.name, 2)
        n_inputs, multiplier = layer.n_inputs(), layer.width(depth_multiplier, "depth_multiplier")
        shape = [*two_element_tuple(kernel_size), n_inputs, multiplier]
        depthwise = layer.variable(
            "depthwise_weights", shape, weights_initializer, weights_regularizer
        )
        window = two_element_tuple(stride), window_padding(padding), two_element_tuple(rate)
        if num_outputs is None:
            y = conv.depthwise_conv2d(layer.x, depthwise, *window)
        else:
            shape = [1, 1, n_inputs * multiplier, layer.width(num_outputs)]
            if pointwise_initializer is None:
                pointwise_initializer = weights_initializer
            pointwise = layer.variable(
                "pointwise_weights", shape, pointwise_initializer, weights_regularizer
            )
            y = conv.separable_conv2d(layer.x, depthwise, pointwise, *window)
        y = layer.shifted(
            y, normalizer_fn, normalizer_params, biases_initializer, biases_regularizer
        )
        return layer.output(y, activation_fn)
