"""Makes a file's bytes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from slimnet._deploy.exporting.integers import integer_form
from slimnet._deploy.exporting.lowering import check_supported, lowered
from slimnet._deploy.frozen import Frozen
from slimnet._deploy.onnx.write import (
    elementwise,  # noqa: F401
    layers,  # noqa: F401
    layout,  # noqa: F401
)
from slimnet._deploy.onnx.write.lowering import RETYPING, RULES, lacks_float64
from slimnet._deploy.onnx.write.quantized import QdqWriter, with_float32_layers
from slimnet._deploy.onnx.write.writer import WRITERS, Writer
from slimnet._deploy.open_sizes import Size
from slimnet._deploy.precision import check_precision
from slimnet._formats.onnx_file import Declared, Node, OnnxFile, serialized
from slimnet._ops.int8.grid import Grid
from slimnet._quantization.integer import is_quantized

OPSET = 17
SUPPORTED = frozenset([*WRITERS, *RULES, "Const", "Placeholder"])


def _declared(frozen: Frozen, grids: Sequence[Grid | None]) -> list[Declared]:
    """Describe the ends. An open size has the name from the model's file, or that of its equal."""
    interface, tracker = frozen.interface, frozen.tracker
    ends = [*map(interface.input, frozen.input_names), *map(interface.output, frozen.output_names)]
    names = *frozen.input_names, *frozen.distinct_output_names
    known: dict[Size, str] = {}
    found = []
    for x, end, name, grid in zip(frozen.inputs + frozen.outputs, ends, names, grids, strict=True):
        labels = []
        for axis, size in enumerate(tracker.sizes(x)):
            label = end.labels[axis] if len(end.labels) == len(x.sizes or ()) else ""
            is_batch = axis == end.batch_axis and not end.is_merged
            own = label or ("batch" if is_batch else f"{name}_{axis}")
            labels.append(label or known.setdefault(tracker.batch if is_batch else size, own))
            known.setdefault(size, own)
        found.append(
            Declared(np.dtype(grid.dtype if grid else x.dtype.numpy), x.sizes, tuple(labels))
        )
    return found


def encode(frozen: Frozen, ends: str | None = None) -> bytes:
    """Return an ONNX file, or raise a ValueError that names the ops that it cannot hold.

    `ends` is as for `integer_form`.
    """
    grids: Sequence[Grid | None] = [None] * len(frozen.inputs + frozen.outputs)
    if is_qdq := is_quantized(frozen.operations):
        grids, frozen = integer_form(frozen, ends, "float32").end_grids, with_float32_layers(frozen)
    frozen = lowered(frozen, RULES)
    check_precision(frozen, lacks_float64, "ONNX Runtime has an op before it only in float32")
    frozen = lowered(frozen, RULES, RETYPING)
    check_supported(frozen, {*WRITERS, "Const", "Placeholder"}, "ONNX")
    names = frozen.distinct_output_names
    w: Any = QdqWriter(frozen) if is_qdq else Writer(frozen)
    for x, name, grid in zip(frozen.inputs, frozen.input_names, grids, strict=False):
        w.take_integers(x, name, grid) if grid else w.put(x, name)
    w.write(frozen.operations)
    for y, name, grid in zip(frozen.outputs, names, grids[len(frozen.inputs) :], strict=True):
        w.nodes.append(
            Node("Identity", [w.give_integers(y, grid) if grid else w.get(y)], [name], {})
        )

    # Sizes that were computed for an op that states them as attributes are not read.
    needed, nodes = set(names), []
    for node in reversed(w.nodes):
        if not needed.isdisjoint(node.outputs):
            nodes.append(node)
            needed.update(node.inputs)
    weights = {name: array for name, array in w.weights.items() if name in needed}
    declared, interface = iter(_declared(frozen, grids)), frozen.interface
    inputs, outputs = (
        {name: next(declared) for name in each} for each in (frozen.input_names, names)
    )
    notes = interface.metadata, interface.descriptions
    return serialized(OnnxFile(OPSET, nodes[::-1], weights, inputs, outputs, {}, *notes))
