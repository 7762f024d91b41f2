"""Follows a file's nodes from its input to its output."""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

from slimnet._base import dtypes, shapes
from slimnet._deploy.imported import Imported, Selection
from slimnet._deploy.onnx.importing import (  # noqa: F401
    elementwise,
    layers,
    layout,
    recurrent,
    resizing,
    windows,
)
from slimnet._deploy.onnx.importing.folding import FOLDS, folded
from slimnet._deploy.onnx.importing.translation import TRANSLATIONS, Translation
from slimnet._deploy.onnx.importing.values import OPEN_BATCH, Constant, Operand, Value
from slimnet._formats.atomic import PathLike
from slimnet._formats.onnx_file import Declared, Node, OnnxFile, read_onnx_file
from slimnet._graph.graph import Graph
from slimnet._ops import sources
from slimnet._rewrites.network import Network

OPSETS = range(11, 30)
"""The opsets whose definitions the translations follow."""

# What NumPy and Python raise when a node has an input or an attribute of the wrong kind or length.
_MISFITS = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError)


def _only(names: Sequence[str], chosen: str | None, kind: str) -> str:
    if chosen is None and len(names) != 1:
        raise ValueError(
            f"it has the {kind}s {list(names)!s:.400}, but a model has one; give `{kind}s=`"
        )
    return names[0] if chosen is None else chosen


def _needed(file: OnnxFile, output: str, given: str | None) -> tuple[list[Node], set[str]]:
    """Return the nodes that lead to the output, in order, and the tensors that none computes."""
    wanted, nodes = {output}, []
    for node in reversed(file.nodes):
        if made := wanted.intersection(node.outputs) - {given, ""}:
            nodes.append(node)
            wanted -= made
            wanted.update(node.inputs)
    return nodes[::-1], wanted - {""} - file.weights.keys()


def _check_types(nodes: Sequence[Node]) -> None:
    counts = Counter(n.type for n in nodes if n.type not in TRANSLATIONS and n.type not in FOLDS)
    if counts:
        listed = ", ".join(f"{kind:.80} ({n})" for kind, n in sorted(counts.items())[:100])
        raise ValueError(f"it has ops that are not supported: {listed}")


def _input(name: str, declared: Declared, example: tuple[int, ...] | None) -> Value:
    dtype, sizes = declared
    if dtype is None or dtype.name not in ("float32", "float64"):
        raise ValueError(
            f"its input {name!r} must be float32 or float64, not {dtype or 'this type'}"
        )
    if example is not None:
        if not shapes.compatible(sizes, (None, *example)):
            raise ValueError(
                f"`input_shape` {example} does not fit one example of {shapes.describe(sizes)}"
            )
        sizes = (sizes[0] if sizes else None, *example)
    if not sizes or None in sizes[1:]:
        raise ValueError(
            f"its input {name!r} has the shape {shapes.describe(sizes)}; give `input_shape`, "
            "the shape of one example"
        )
    tensor = sources.placeholder(dtypes.as_dtype(dtype), (None, *sizes[1:]), "input")
    return Value(tensor, tuple(range(len(sizes))), 0, sizes[0] or OPEN_BATCH)


@cache
def _attributes(kind: str) -> set[str]:
    parameters = inspect.signature(TRANSLATIONS[kind]).parameters.values()
    return {item.name for item in parameters if item.kind is item.KEYWORD_ONLY}


def _outputs(t: Translation, inputs: list[Any]) -> Sequence[Operand]:
    kind = t.node.type
    if kind in FOLDS and not any(isinstance(x, Value) for x in inputs):
        return folded(t, inputs)
    if kind not in TRANSLATIONS:
        raise ValueError("it is supported only on constants and shapes")
    if unknown := t.node.attrs.keys() - _attributes(kind):
        raise ValueError(f"the attribute {min(unknown)!r} is not supported")
    result = TRANSLATIONS[kind](t, *inputs, **t.node.attrs)
    return result if isinstance(result, list) else [result]


def _follow(t: Translation, nodes: Sequence[Node], known: dict[str, Any], output: str) -> None:
    used = {output, *(name for node in nodes for name in node.inputs)} - {""}
    for t.node in nodes:
        node = t.node
        try:
            outputs = _outputs(t, [known[name] if name else None for name in node.inputs])
            if unmade := used.intersection(node.outputs[len(outputs) :]):
                raise ValueError(f"its further output {min(unmade)!r} is not supported")
        except _MISFITS as error:
            cause = error if isinstance(error, ValueError) else f"it is malformed ({error})"
            label = node.name or node.outputs[0]
            raise ValueError(f"the {node.type} node {label!r:.200}: {cause}") from None
        for name, value in zip(node.outputs, outputs, strict=False):
            known.setdefault(name, value)


def translated(file: OnnxFile, selection: Selection) -> Imported:
    """Make a network for any batch size out of the chosen part of a file."""
    if file.opset not in OPSETS:
        raise ValueError(
            f"it uses opset {file.opset}; those from {OPSETS[0]} to {OPSETS[-1]} are read"
        )
    output = _only(list(file.outputs), selection.output, "output")
    nodes, roots = _needed(file, output, selection.input)
    _check_types(nodes)
    if absent := roots - file.inputs.keys() - {selection.input}:
        raise ValueError(f"it has no tensor {min(absent)!r:.200} where one is needed")
    name = _only(sorted(roots), selection.input, "input")
    if roots != {name}:
        raise ValueError(
            f"{output!r} must depend on {name!r} alone, but reads {sorted(roots)!s:.400}"
        )
    whole = next(iter(file.inputs.values()), Declared(None, None))
    declared = {**file.inner, **file.outputs, **file.inputs}.get(name)
    n_weights = sum(array.size for array in file.weights.values()) + sum(
        getattr(node.attrs.get("value"), "size", 0) for node in nodes
    )
    known: dict[str, Any] = {key: Constant(array, key) for key, array in file.weights.items()}
    with Graph().as_default():
        if declared is None and whole.sizes and selection.input_shape:
            declared = Declared(whole.dtype, (whole.sizes[0], *selection.input_shape))
        x = known[name] = _input(
            name, declared or Declared(whole.dtype, None), selection.input_shape
        )
        t = Translation(file.opset, x, (1 << 25) + 16 * n_weights)
        _follow(t, nodes, known, output)
        y = known[output]
        if not isinstance(y, Value) or (y.batch, y.n_rows) != (0, x.n_rows):
            raise ValueError(f"its output {output!r} must have the examples on its first axis")
        whole_network = Network(x.tensor, y.arranged().tensor, frozenset(t.trainable))
    # The copy leaves out the transposes that turned out not to be needed.
    network = whole_network.copied()
    return Imported(network, {key: t.values[key] for key in network.variables}, (name, output))


def read(path: PathLike, selection: Selection) -> Imported:
    """Load a file, or raise a ValueError that says why it cannot be loaded."""
    return translated(read_onnx_file(path), selection)
