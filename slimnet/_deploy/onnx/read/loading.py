"""Chooses the part of a file that makes a model, and translates it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from slimnet._base import dtypes
from slimnet._deploy.frozen import Frozen
from slimnet._deploy.importing.imported import Imported, Selection, only
from slimnet._deploy.importing.variables import with_variables
from slimnet._deploy.onnx.read import (  # noqa: F401
    control,
    elementwise,
    layers,
    layout,
    recurrent,
    reducing,
    resizing,
    windows,
)
from slimnet._deploy.onnx.read.constants import FOLDS
from slimnet._deploy.onnx.read.following import blocks, follow, names_read
from slimnet._deploy.onnx.read.legacy import RENAMED
from slimnet._deploy.onnx.read.translation import TRANSLATIONS, Translation
from slimnet._deploy.onnx.read.values import OPEN_BATCH, Constant, Value
from slimnet._formats.atomic import PathLike
from slimnet._formats.onnx_file import Declared, Node, OnnxFile, read_onnx_file
from slimnet._graph.graph import Graph
from slimnet._ops import sources

OPSETS = range(7, 30)
"""The opsets whose definitions the translations follow."""


def _needed(file: OnnxFile, output: str, given: str | None) -> tuple[list[Node], set[str]]:
    """Return the nodes that lead to the output, in order, and the tensors that none computes."""
    wanted, nodes = {output}, []
    for node in reversed(file.nodes):
        if made := wanted.intersection(node.outputs) - {given, ""}:
            nodes.append(node)
            wanted -= made
            wanted.update(names_read(node))
    return nodes[::-1], wanted - {""} - file.weights.keys()


def _with_inner(nodes: Sequence[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        for block in blocks(node):
            yield from _with_inner(block.nodes)


def _check_types(nodes: Sequence[Node], opset: int) -> None:
    known = {*TRANSLATIONS, *FOLDS, *(RENAMED if opset < 11 else ())}
    counts = Counter(node.type for node in nodes if node.type not in known)
    if counts:
        listed = ", ".join(f"{kind:.80} ({n})" for kind, n in sorted(counts.items())[:100])
        raise ValueError(f"it has ops that are not supported: {listed}")


def _count_weights(file: OnnxFile, nodes: Sequence[Node]) -> int:
    inner = [array for node in nodes for block in blocks(node) for array in block.weights.values()]
    stored = [*file.weights.values(), *inner, *(node.attrs.get("value") for node in nodes)]
    return sum(getattr(array, "size", 0) for array in stored)


def _input(file: OnnxFile, name: str, selection: Selection) -> Value:
    whole = next(iter(file.inputs.values()), Declared(None, None))
    declared = {**file.inner, **file.outputs, **file.inputs}.get(name)
    if declared is None:
        has_shape = whole.sizes and selection.input_shape
        sizes = (*(whole.sizes or ())[:1], *(selection.input_shape or ()))
        declared = Declared(whole.dtype, sizes if has_shape else None)
    dtype = declared.dtype
    if dtype is None or dtype.name not in ("float32", "float64"):
        raise ValueError(
            f"its input {name!r} must be float32 or float64, not {dtype or 'this type'}"
        )
    batch_size, *example = selection.input_sizes(name, declared.sizes)
    tensor = sources.placeholder(dtypes.as_dtype(dtype), (None, *example), "input")
    return Value(tensor, tuple(range(1 + len(example))), 0, batch_size or OPEN_BATCH)


def translated(file: OnnxFile, selection: Selection) -> Imported:
    """Make a network for any batch size out of the chosen part of a file."""
    if file.opset not in OPSETS:
        raise ValueError(
            f"it uses opset {file.opset}; those from {OPSETS[0]} to {OPSETS[-1]} are read"
        )
    output = only(list(file.outputs), "outputs") if selection.output is None else selection.output
    nodes, roots = _needed(file, output, selection.input)
    all_nodes = list(_with_inner(nodes))
    _check_types(all_nodes, file.opset)
    if absent := roots - file.inputs.keys() - {selection.input}:
        raise ValueError(f"it has no tensor {min(absent)!r:.200} where one is needed")
    name = only(sorted(roots), "inputs") if selection.input is None else selection.input
    if roots != {name}:
        raise ValueError(
            f"{output!r} must depend on {name!r} alone, but reads {sorted(roots)!s:.400}"
        )
    with Graph().as_default():
        x = _input(file, name, selection)
        t = Translation(file.opset, x, (1 << 25) + 16 * _count_weights(file, all_nodes))
        t.known.update({key: Constant.named(array, key) for key, array in file.weights.items()})
        t.known[name] = x
        (y,) = follow(t, nodes, [output])
        y = t.as_value(y) if isinstance(y, Constant) and y.repeats else y
        if isinstance(y, Value) and x.n_rows == 1:
            y = y.with_example_on(0)
        if not isinstance(y, Value) or (y.batch, y.n_rows) != (0, x.n_rows):
            raise ValueError(f"its output {output!r} must have the examples on its first axis")
        return with_variables(Frozen((x.tensor,), (y.arranged().tensor,), (name,), (output,)))


def load(path: PathLike, selection: Selection) -> Imported:
    """Load a file, or raise a ValueError that says why it cannot be loaded."""
    return translated(read_onnx_file(path), selection)
