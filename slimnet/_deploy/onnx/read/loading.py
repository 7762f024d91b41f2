"""Chooses the part of a file that makes a model, and translates it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from slimnet._base.shapes import Sizes
from slimnet._deploy.frozen import Frozen
from slimnet._deploy.importing.examples_first import with_examples_first
from slimnet._deploy.importing.imported import (
    Batching,
    Imported,
    Selection,
    batchings,
    first_that_works,
)
from slimnet._deploy.importing.variables import with_variables
from slimnet._deploy.interface import End, Interface
from slimnet._deploy.onnx.read import (  # noqa: F401
    attention,
    control,
    elementwise,
    gathering,
    layers,
    layout,
    quantized,
    recurrent,
    reducing,
    repeating,
    resizing,
    scattering,
    windows,
)
from slimnet._deploy.onnx.read.constants import FOLDS
from slimnet._deploy.onnx.read.following import blocks, follow, names_read
from slimnet._deploy.onnx.read.legacy import RENAMED
from slimnet._deploy.onnx.read.translation import TRANSLATIONS, Translation
from slimnet._deploy.onnx.read.values import NO_AXIS, OPEN_BATCH, Constant, Operand, Value
from slimnet._deploy.open_sizes import SizeTracker
from slimnet._formats.atomic import PathLike
from slimnet._formats.onnx_file import Declared, Node, OnnxFile, read_onnx_file
from slimnet._graph.graph import Graph
from slimnet._ops import sources

OPSETS = range(7, 30)
"""The opsets whose definitions the translations follow."""


def _needed(
    file: OnnxFile, outputs: Collection[str], given: Collection[str]
) -> tuple[list[Node], set[str]]:
    """Return the nodes that lead to the outputs, in order, and the tensors that none computes."""
    wanted, nodes = set(outputs), []
    for node in reversed(file.nodes):
        if made := wanted.intersection(node.outputs) - {*given, ""}:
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


def _declared(file: OnnxFile, name: str, selection: Selection) -> Declared:
    """Return what is known of an input. An inner tensor is taken to be like the file's first."""
    whole = next(iter(file.inputs.values()), Declared(None, None))
    declared = {**file.inner, **file.outputs, **file.inputs}.get(name, Declared(whole.dtype, None))
    if declared.dtype is None or declared.dtype.name == "float16":
        kind = declared.dtype or "a type that NumPy lacks"
        raise ValueError(f"its input {name!r:.200} holds {kind}, in which a model does not compute")
    if declared.sizes is None and whole.sizes:
        given = selection.input_shape
        example = given.get(name) if isinstance(given, Mapping) else given
        return declared._replace(sizes=example and (whole.sizes[0], *example))
    return declared


def _output(t: Translation, name: str, y: Operand) -> tuple[Value, End]:
    """Return an output in the file's layout, and how it holds the examples."""
    t.inputs = (y,)
    y = t.in_graph(y)
    y = (y.with_example_on(0) if t.n_examples == 1 else y).arranged()
    if y.outer != 1:
        raise ValueError(f"its output {name!r:.200} does not keep the examples apart")
    return y, End(y.batch if y.has_examples else None, y.has_examples and y.n_rows != t.n_examples)


class _Part(NamedTuple):
    """The nodes between some inputs and outputs."""

    file: OnnxFile
    nodes: Sequence[Node]
    inputs: Mapping[str, Declared]
    outputs: Sequence[str]

    def _fed(self, batching: Batching, shapes: Mapping[str, Sizes]) -> dict[str, Value]:
        tensors, n_examples = {}, batching.size or OPEN_BATCH
        for name, axis in batching.axes.items():
            sizes = [None if at == axis else size for at, size in enumerate(shapes[name])]
            tensors[name] = sources.placeholder(self.inputs[name].dtype, sizes, "input")
        is_open = any(None in (sizes or ()) for sizes in batching.examples(shapes).values())
        tracker = SizeTracker(zip(tensors.values(), batching.axes.values(), strict=True))
        return {
            name: Value(
                tensors[name], tuple(range(len(shapes[name]))), NO_AXIS if axis is None else axis,
                1 if axis is None else n_examples, tracker if is_open else None,
            )
            for name, axis in batching.axes.items()
        }  # fmt: skip

    def _translation(self, inputs: Mapping[str, Value]) -> Translation:
        file = self.file
        ends = [*self.inputs.values(), *filter(None, map(file.outputs.get, self.outputs))]
        floats = {end.dtype.name for end in ends if end.dtype is not None and end.dtype.kind == "f"}
        examples = next(x for x in inputs.values() if x.has_examples)
        allowance = (1 << 25) + 16 * _count_weights(file, list(_with_inner(self.nodes)))
        t = Translation(file.opset, examples, floats == {"float64"}, allowance)
        t.known.update({key: Constant.named(array, key) for key, array in file.weights.items()})
        t.known.update(inputs)
        return t

    def built(self, batching: Batching, shapes: Mapping[str, Sizes]) -> Imported:
        file, values, ends = self.file, {}, {}
        with Graph().as_default():
            inputs = self._fed(batching, shapes)
            t = self._translation(inputs)
            results = follow(t, self.nodes, self.outputs)
            if all(isinstance(y, Constant) and y.open is None and not y.repeats for y in results):
                raise ValueError("its output does not depend on its input")
            for name, y in zip(self.outputs, results, strict=True):
                values[name], end = _output(t, name, y)
                declared = file.outputs.get(name)
                ends[name] = end._replace(labels=declared.labels) if declared else end
        starts = {x: End(axis, labels=self.inputs[x].labels) for x, axis in batching.axes.items()}
        frozen = Frozen(
            tuple(x.tensor for x in inputs.values()), tuple(y.tensor for y in values.values()),
            tuple(inputs), tuple(values),
            interface=Interface(starts, ends, "", file.metadata, file.descriptions),
        )  # fmt: skip
        n_rows = {x: y.n_rows // t.n_examples for x, y in values.items() if type(y.n_rows) is int}
        frozen = with_examples_first(frozen, n_rows)
        return with_variables(quantized.with_layers_stored(frozen, t.scales))


def translated(file: OnnxFile, selection: Selection) -> Imported:
    """Make a network for any batch size out of the chosen part of a file."""
    if file.opset not in OPSETS:
        raise ValueError(
            f"it uses opset {file.opset}; those from {OPSETS[0]} to {OPSETS[-1]} are read"
        )
    outputs = selection.outputs or tuple(file.outputs)
    nodes, roots = _needed(file, outputs, selection.inputs or ())
    all_nodes = list(_with_inner(nodes))
    _check_types(all_nodes, file.opset)
    if absent := roots - file.inputs.keys() - set(selection.inputs or ()):
        raise ValueError(f"it has no tensor {min(absent)!r:.200} where one is needed")
    # tf2onnx lists constants as inputs that nothing reads. A plain model goes without them.
    keeps_unread = selection.is_whole and len(roots) + len(outputs) > 2
    names = selection.inputs or [x for x in file.inputs if x in roots or keeps_unread]
    if roots - set(names) or set(names) - roots - file.inputs.keys():
        raise ValueError(
            f"{list(outputs)!s:.400} must depend on {list(names)!s:.400} alone, but reads "
            f"{sorted(roots)!s:.400}"
        )
    inputs = {name: _declared(file, name, selection) for name in names}
    part = _Part(file, *quantized.with_float_ends(nodes, inputs, outputs), outputs)
    shapes = {name: declared.sizes for name, declared in part.inputs.items()}
    labels = {name: declared.labels for name, declared in part.inputs.items()}
    is_recurrent = any(node.type in ("GRU", "LSTM", "RNN") for node in all_nodes)
    return first_that_works(
        partial(batching.built, part.built, shapes, selection, may_be_open=True)
        for batching in batchings(shapes, labels, is_recurrent)
    )


def load(path: PathLike, selection: Selection) -> Imported:
    """Load a file, or raise a ValueError that says why it cannot be loaded."""
    return translated(read_onnx_file(path), selection)
