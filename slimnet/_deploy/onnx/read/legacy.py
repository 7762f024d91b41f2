"""Gives a node of opsets 7 to 10 the form that it has had since."""

from __future__ import annotations

from typing import Any

import numpy as np

from slimnet._deploy.onnx.read.values import Constant
from slimnet._formats.onnx_file import Node

RENAMED = {"Upsample": "Resize"}
# The attributes that have become inputs, in their order.
_MOVED = {
    "Clip": ("min", "max"),
    "Pad": ("pads", "value"),
    "Slice": ("starts", "ends", "axes"),
    "TopK": ("k",),
    "Upsample": ("scales",),
}


def modernized(node: Node, inputs: tuple[Any, ...], opset: int) -> tuple[Node, tuple[Any, ...]]:
    """Return a node and its inputs as the translations take them."""
    if opset > 10:
        return node, inputs
    kind, attrs = RENAMED.get(node.type, node.type), dict(node.attrs)
    if node.type in _MOVED and len(inputs) == 1:
        values = [attrs.pop(name, None) for name in _MOVED[node.type]]
        inputs += tuple(None if value is None else Constant(np.array(value)) for value in values)
    if kind == "Resize":
        inputs = inputs[0], None, *inputs[1:]
        attrs["coordinate_transformation_mode"] = "asymmetric"
        if attrs.get("mode") == "bilinear":
            attrs["mode"] = "linear"
    is_same = node.type not in (*_MOVED, "Resize")
    return node if is_same else node._replace(type=kind, attrs=attrs), inputs
