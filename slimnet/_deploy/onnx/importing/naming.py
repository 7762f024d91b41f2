"""Finds the name that a layer had in the program that wrote the file."""

from __future__ import annotations

import re

from slimnet._formats.onnx_file import Node

_STORED = re.compile(r"(.+?)[./](?:weights?|kernel|gamma|(?:depthwise|pointwise)_\w+|weight_ih_l0)")
_TENSORFLOW_NOISE = re.compile(
    r"^StatefulPartitionedCall/|/(?:Conv2D|conv1d|convolution|depthwise|MatMul|BiasAdd|Tensordot"
    r"|FusedBatchNorm|batchnorm|Cast|ReadVariableOp|conv2d_transpose/?$|conv_transpose)(?![a-z_]).*"
)


def _from_weights(name: str) -> str:
    match = _STORED.fullmatch(re.sub(r"(/scaled)?(:\d+)?(_\d+)?$", "", name))
    return match[1] if match and not _TENSORFLOW_NOISE.search(name) else ""


def _from_node(node: Node) -> str:
    # PyTorch's present exporter lists the enclosing modules, and then the op.
    modules = re.findall(r"'([^']*)'", node.notes.get("pkg.torch.onnx.name_scopes", ""))
    if len(modules) > 1:
        return str(modules[-2])
    if node.name.startswith("/"):
        # Its older one writes /layer1/layer1.0/conv1/Conv.
        parts = node.name.split("/")[1:-1]
        pairs = zip(parts, [*parts[1:], ""], strict=False)
        return "/".join(part for part, inner in pairs if not inner.startswith(part + "."))
    return _TENSORFLOW_NOISE.sub("", node.name) if "/" in node.name else ""


def scope_of(node: Node, weights: str) -> str:
    """Return a scope such as ``"layer1/0/conv1"`` for a node whose weights have this name."""
    name = _from_weights(weights[:500]) or _from_node(node)
    name = name or (_TENSORFLOW_NOISE.sub("", weights) if "/" in weights else "")
    parts = [re.sub(r"[^A-Za-z0-9_]+", "_", part) for part in re.split(r"[./]", name[:500])]
    return "/".join(filter(None, parts)) or node.type.lower()
