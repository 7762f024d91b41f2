"""Finds the name that a layer had in the program that wrote the file."""

from __future__ import annotations

import re

from slimnet._deploy.constants import unmarked_name, valid_name
from slimnet._formats.onnx_file import Node

_STORED = re.compile(
    r"(.+?)[./](?:weights?|kernel|gamma|embeddings|(?:depthwise|pointwise)_\w+|weight_ih_l0)"
)
# What TensorFlow adds to a layer's name for one of its ops.
_TENSORFLOW_OP = re.compile(
    r"(?:/(?:Conv[12]D|convolution|Tensordot|MatMul|BiasAdd|Cast|batchnorm|einsum)(?:_\d+)?)*/[^/]*$"
)


def _from_weights(name: str) -> str:
    match = _STORED.fullmatch(re.sub(r"(/scaled)?(:\d+)?(_\d+)?$", "", name))
    return match[1] if match and not name.endswith("_fused_bn") else ""


def _from_tensorflow(name: str) -> str:
    name = re.sub(r"^StatefulPartitionedCall/|(?<=/)while/", "", name)
    return _TENSORFLOW_OP.sub("", name) if "/" in name else ""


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
    return _from_tensorflow(node.name[:500])


def scope_of(node: Node, weights: str) -> str:
    """Return a scope such as ``"layer1/0/conv1"`` for a node whose weights have this name."""
    name = _from_weights(weights[:500]) or _from_node(node) or _from_tensorflow(weights[:500])
    parts = [re.sub(r"[^A-Za-z0-9_]+", "_", part) for part in re.split(r"[./]", name[:500])]
    return "/".join(filter(None, parts)) or node.type.lower()


def own_name(weights: str) -> str:
    """Return a name such as ``"embeddings/cls_token"`` for stored weights that have no layer."""
    return valid_name(unmarked_name(weights)[0].replace(".", "/"))
