"""Builds from our ops the nodes of a frozen graph that we have no op for, or only in part."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from slimnet._deploy.importing.spellings import local_response_norm
from slimnet._formats.graph_messages import read_attr
from slimnet._graph.op_def import constant_value, ranked
from slimnet._graph.operation import Tensor
from slimnet._ops import activations, blocks, joining, norm, shaping, slicing, unary
from slimnet._ops.conv import Convolution
from slimnet._ops.einsum import einsum
from slimnet._ops.families import is_filled_with
from slimnet._ops.grouped import GroupedConv2D
from slimnet._ops.matmul import matmul


def _attr(node: Any, name: str, default: Any = None) -> Any:
    return read_attr(node.attr[name]) if name in node.attr else default


def _image(node: Any, x: Tensor) -> Tensor:
    if _attr(node, "data_format", "NHWC") != "NHWC" or None in ranked(x, 4)[1:]:
        raise ValueError("it needs images of a known shape, with their channels last")
    return x


def _convolution(node: Any, x: Tensor, filters: Tensor) -> Tensor | None:
    """TensorFlow's convolution has groups if its filter has fewer channels than its input."""
    depth, group_depth = ranked(x, 4)[3], ranked(filters, 4)[2]
    if not depth or not group_depth or depth == group_depth:
        return None
    attrs = {name: _attr(node, name, default) for name, default in Convolution.attrs.items()}
    return GroupedConv2D.apply(_image(node, x), filters, groups=depth // group_depth, **attrs)


def _batch_norm(node: Any, x: Tensor, scale: Tensor, offset: Tensor, *statistics: Tensor) -> Any:
    """Keras 2 writes a layer norm as a batch norm in training, with each row as a channel."""
    if _attr(node, "data_format") != "NCHW" or not _attr(node, "is_training", True):
        return None
    mean, variance = norm.moments(x, [0, 2, 3], keepdims=True)
    y = (x - mean) * unary.rsqrt(variance + _attr(node, "epsilon", 1e-4))
    y = y if is_filled_with(scale, 1) else y * shaping.reshape(scale, [-1, 1, 1])
    return y if is_filled_with(offset, 0) else y + shaping.reshape(offset, [-1, 1, 1])


def _floor_divide(node: Any, x: Tensor, y: Tensor) -> Tensor | None:
    """TensorFlow rounds the quotient of floats before it takes the floor."""
    return unary.floor(x / y) if x.dtype.is_floating else None


def _batch_matmul(node: Any, x: Tensor, y: Tensor) -> Tensor:
    return matmul(x, y, _attr(node, "adj_x", False), _attr(node, "adj_y", False))


def _local_response(node: Any, x: Tensor) -> Any:
    radius = _attr(node, "depth_radius", 5)
    numbers = _attr(node, "bias", 1.0), _attr(node, "alpha", 1.0), _attr(node, "beta", 0.5)
    return local_response_norm(_image(node, x), (radius, radius), *numbers)


BUILDERS: dict[str, Callable[..., Tensor | None]] = {
    "BatchMatMul": _batch_matmul,
    "BatchMatMulV3": _batch_matmul,
    "Conv2D": _convolution,
    "DepthToSpace": lambda node, x: blocks.depth_to_space(
        _image(node, x), _attr(node, "block_size")
    ),
    "Einsum": lambda node, *inputs: einsum(_attr(node, "equation"), *inputs),
    "EnsureShape": lambda node, x: x,
    "FloorDiv": _floor_divide,
    "FusedBatchNormV3": _batch_norm,
    "Gather": lambda node, table, indices: slicing.gather(table, indices),
    "LRN": _local_response,
    "MirrorPad": lambda node, x, paddings: joining.pad(x, paddings, _attr(node, "mode")),
    "ReverseV2": lambda node, x, axes: slicing.reverse(x, constant_value(axes)),
    "Selu": lambda node, x: activations.selu(x),
    "Softsign": lambda node, x: activations.softsign(x),
    "SpaceToDepth": lambda node, x: blocks.space_to_depth(
        _image(node, x), _attr(node, "block_size")
    ),
}
"""For each type of node, a function of the node and its inputs, as `graph_with` takes them."""
