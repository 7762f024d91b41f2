"""Makes a file's bytes."""

from __future__ import annotations

from collections import Counter

from slimnet._deploy.digits import check_digits
from slimnet._deploy.exporting.lowering import check_supported, lowered
from slimnet._deploy.frozen import Frozen
from slimnet._deploy.onnx.write import (
    elementwise,  # noqa: F401
    layers,  # noqa: F401
    layout,  # noqa: F401
)
from slimnet._deploy.onnx.write.lowering import RETYPING, RULES, lacks_float64
from slimnet._deploy.onnx.write.writer import WRITERS, Writer
from slimnet._formats.onnx_file import Declared, Node, OnnxFile, serialized
from slimnet._graph.operation import Tensor

OPSET = 17
SUPPORTED = frozenset([*WRITERS, *RULES, "Const", "Placeholder"])


def _declared(names: tuple[str, ...], tensors: tuple[Tensor, ...]) -> dict[str, Declared]:
    pairs = zip(names, tensors, strict=True)
    return {name: Declared(x.dtype.numpy, x.sizes) for name, x in pairs}


def encode(frozen: Frozen) -> bytes:
    """Return an ONNX file, or raise a ValueError that names the ops that it cannot hold."""
    frozen = lowered(frozen, RULES)
    check_digits(frozen, lacks_float64, "ONNX Runtime has an op before it only in float32")
    frozen = lowered(frozen, RULES, RETYPING)
    check_supported(frozen, {*WRITERS, "Const", "Placeholder"}, "ONNX")
    if max(Counter(frozen.input_names + frozen.output_names).values()) > 1:
        raise ValueError("its input and its output have the same name")
    w = Writer(frozen)
    for x, name in zip(frozen.inputs, frozen.input_names, strict=True):
        w.put(x, name)
    w.write(frozen.operations)
    for y, name in zip(frozen.outputs, frozen.output_names, strict=True):
        w.nodes.append(Node("Identity", [w.get(y)], [name], {}))

    # Sizes that were computed for an op that states them as attributes are not read.
    needed, nodes = set(frozen.output_names), []
    for node in reversed(w.nodes):
        if not needed.isdisjoint(node.outputs):
            nodes.append(node)
            needed.update(node.inputs)
    weights = {name: array for name, array in w.weights.items() if name in needed}
    inputs = _declared(frozen.input_names, frozen.inputs)
    outputs = _declared(frozen.output_names, frozen.outputs)
    return serialized(OnnxFile(OPSET, nodes[::-1], weights, inputs, outputs))
