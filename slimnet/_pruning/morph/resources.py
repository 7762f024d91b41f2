"""What one op costs, in FLOPs, weights, activations or time, given its channels that are alive.

A cost is bilinear in the counts of inputs and outputs. Its regularization term is the cost's
differential, with the sum of the penalties in place of each change of a count.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from slimnet._graph.operation import Operation, Tensor
from slimnet._ops import arithmetic, logic, reductions, shaping

ResourceFunction = Callable[[Operation, bool, Any, Any, Any, Any], Any]

LAYERS = ("Conv2D", "Conv2DBackpropInput", "DepthwiseConv2dNative", "GroupedConv2D", "MatMul")
COUNTED = (
    *LAYERS, "Add", "AddV2", "AddN", "ConcatV2", "FusedBatchNormV3", "Mul", "Relu", "Relu6", "Sum",
)  # fmt: skip

# MorphNet's figures, from the makers' data sheets. The last two devices are limited by one
# resource alone.
PEAK_COMPUTE: dict[str, float] = {
    "K80": 8740, "P4": 5500, "T4": 8100, "P100": 9300, "V100": 125000, "TPUv2": 22500,
    "FLOP_LATENCY": 1, "MEMORY_LATENCY": 1e20,
}  # fmt: skip
"""GFLOP/s, by the name of the hardware."""
MEMORY_BANDWIDTH: dict[str, float] = {
    "K80": 480, "P4": 192, "T4": 300, "P100": 732, "V100": 900, "TPUv2": 300,
    "FLOP_LATENCY": 1e20, "MEMORY_LATENCY": 1,
}  # fmt: skip
"""GB/s, by the name of the hardware."""


def get_input_activation(op: Operation) -> Tensor:
    """Return the input of an op that holds activations, and not weights or sizes.

    Raises
    ------
    ValueError
        For a type of op that has no cost, or a `matmul` that transposes its activations.

    Examples
    --------
    >>> x = sn.ones([1, 4])
    >>> sn.morph.get_input_activation(sn.matmul(x, sn.ones([4, 2])).op) is x
    True
    """
    if op.type not in COUNTED:
        raise ValueError(f"Op type {op.type} is not supported: {op.name} has no cost")
    if op.type == "MatMul" and op.attrs["transpose_a"]:
        raise ValueError(f"{op.name}: a MatMul with transpose_a has no channels on its last axis")
    return op.inputs[2 if op.type == "Conv2DBackpropInput" else 0]


def _product_of_sizes(tensor: Tensor, axes: slice) -> Any:
    """Return a float if the sizes are known, so that a cost needs no feed; else a tensor."""
    sizes: Any = tensor.sizes
    if sizes is not None and None not in sizes[axes]:
        return float(math.prod(sizes[axes]))
    return reductions.reduce_prod(logic.cast(shaping.shape(tensor)[axes], tensor.dtype))


def _n_positions(tensor: Tensor) -> Any:
    return _product_of_sizes(tensor, slice(1, -1))


def num_weights_coeff(op: Operation) -> Any:
    """Return a layer's weights for each pair of an input and an output channel; else 0.

    Examples
    --------
    >>> y = sn.nn.conv2d(sn.ones([1, 8, 8, 2]), sn.ones([3, 5, 2, 4]), 1, "SAME")
    >>> sn.morph.num_weights_coeff(y.op)
    15.0
    """
    if not isinstance(op, Operation):
        raise ValueError(f"expected an Operation, not {op!r:.80}")
    if op.type not in LAYERS:
        return 0.0
    return _product_of_sizes(op.inputs[1], slice(-2)) / op.attrs.get("groups", 1)


def flop_coeff(op: Operation) -> Any:
    """Return a layer's FLOPs for one example and each pair of channels; else 0.

    It is a tensor if the size of the image is known only when the graph runs.

    Examples
    --------
    >>> y = sn.nn.conv2d(sn.ones([1, 8, 8, 2]), sn.ones([3, 5, 2, 4]), 1, "SAME")
    >>> sn.morph.flop_coeff(y.op)
    1920.0
    """
    n_weights = num_weights_coeff(op)
    if op.type not in LAYERS:
        return 0.0
    # A transposed convolution applies its filter once for each pixel of its input.
    image = op.inputs[2] if op.type == "Conv2DBackpropInput" else op.outputs[0]
    return 2.0 * n_weights * _n_positions(image)


def _n_pairs(op: Operation, is_regularization: bool, *amounts: Any) -> Any:
    n_inputs, n_outputs, reg_inputs, reg_outputs = amounts
    if op.type == "DepthwiseConv2dNative":
        return reg_inputs + reg_outputs if is_regularization else n_outputs
    return _bilinear(is_regularization, n_inputs, n_outputs, reg_inputs, reg_outputs)


def _bilinear(is_regularization: bool, *amounts: Any) -> Any:
    n_inputs, n_outputs, reg_inputs, reg_outputs = amounts
    if is_regularization:
        return n_inputs * reg_outputs + n_outputs * reg_inputs
    return n_inputs * n_outputs


def flop_function(
    op: Operation,
    is_regularization: bool,
    num_alive_inputs: Any,
    num_alive_outputs: Any,
    reg_inputs: Any,
    reg_outputs: Any,
    batch_size: int = 1,
) -> Any:
    """Return an op's FLOPs, or their regularization term. `CostCalculator` takes this function.

    Parameters
    ----------
    op : Operation
    is_regularization : bool
    num_alive_inputs, num_alive_outputs : Tensor or float
        The counts of the channels that are alive.
    reg_inputs, reg_outputs : Tensor or float
        The sums of the channels' penalties.
    batch_size : int

    Examples
    --------
    >>> op = sn.matmul(sn.ones([1, 4]), sn.ones([4, 8])).op
    >>> sn.morph.flop_function(op, False, 3, 5, 0, 0), sn.morph.flop_function(op, True, 3, 5, 1, 2)
    (30.0, 22.0)
    """
    if op.type not in LAYERS:
        return 0.0
    amounts = num_alive_inputs, num_alive_outputs, reg_inputs, reg_outputs
    return batch_size * flop_coeff(op) * _n_pairs(op, is_regularization, *amounts)


def model_size_function(op: Operation, is_regularization: bool, *amounts: Any) -> Any:
    """Count a layer's weights, without its biases."""
    if op.type not in LAYERS:
        return 0.0
    return num_weights_coeff(op) * _n_pairs(op, is_regularization, *amounts)


def activation_count_function(op: Operation, is_regularization: bool, *amounts: Any) -> Any:
    """Count a layer's output channels."""
    _, n_outputs, _, reg_outputs = amounts
    if op.type not in LAYERS:
        return 0.0
    return reg_outputs if is_regularization else n_outputs


def _bytes_moved(op: Operation, is_regularization: bool, batch_size: int, *amounts: Any) -> Any:
    """Count the bytes of the activations that an op reads and writes, and of its weights."""
    y = op.outputs[0]
    if op.type == "ConcatV2":
        read = [y]
    elif op.type in (*LAYERS, "FusedBatchNormV3", "Sum"):
        read = [get_input_activation(op)]
    else:
        read = op.inputs
    n_inputs, n_outputs = amounts[2:] if is_regularization else amounts[:2]
    n_elements = batch_size * (
        sum(map(_n_positions, read)) * n_inputs + _n_positions(y) * n_outputs
    )
    if op.type in LAYERS:
        n_elements += num_weights_coeff(op) * _bilinear(is_regularization, *amounts)
    return y.dtype.numpy.itemsize * n_elements


def latency_function_for(hardware: str, batch_size: int) -> ResourceFunction:
    """Return the function of an op's nanoseconds: its arithmetic or its traffic, the slower."""
    if hardware not in PEAK_COMPUTE or hardware not in MEMORY_BANDWIDTH:
        raise ValueError(f"Hardware {hardware!r} must be one of {', '.join(PEAK_COMPUTE)}")
    if batch_size < 1:
        raise ValueError(f"batch_size must be positive, not {batch_size}")
    peak, bandwidth = float(PEAK_COMPUTE[hardware]), float(MEMORY_BANDWIDTH[hardware])

    def latency(op: Operation, is_regularization: bool, *amounts: Any) -> Any:
        def times(as_term: bool) -> tuple[Any, Any]:
            flops = flop_function(op, as_term, *amounts, batch_size=batch_size)  # type: ignore[misc]
            return flops / peak, _bytes_moved(op, as_term, batch_size, *amounts) / bandwidth

        if op.type not in LAYERS:
            return times(is_regularization)[1]
        computing, moving = times(False)
        if is_regularization:
            return logic.where_v2(computing >= moving, *times(True))
        return arithmetic.maximum(computing, moving)

    return latency
