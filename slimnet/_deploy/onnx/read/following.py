"""Translates nodes one after another."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial

from slimnet._deploy.importing.imported import GIVE_SHAPE
from slimnet._deploy.onnx.read.constants import FOLDS, folded
from slimnet._deploy.onnx.read.legacy import modernized
from slimnet._deploy.onnx.read.numbering import is_numbered, numbered
from slimnet._deploy.onnx.read.size_arithmetic import folded_with_open_sizes
from slimnet._deploy.onnx.read.translation import TRANSLATIONS, Translation
from slimnet._deploy.onnx.read.values import (
    OPEN_BATCH,
    BatchSizeError,
    Constant,
    ConstantDataError,
    MixesExamplesError,
    Operand,
    Value,
)
from slimnet._deploy.open_sizes import OpenSizeError, is_open
from slimnet._formats.onnx_file import Block, Node

# What NumPy and Python raise when a node has an input or an attribute of the wrong kind or length.
_MISFITS = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError)
# How many inputs come before those that may be sizes.
_N_DATA = {
    **dict.fromkeys(("ConstantOfShape", "If", "Loop", "Range", "Shape", "Size"), 0),
    **dict.fromkeys(("Expand", "Pad", "Reshape", "Resize", "ReverseSequence", "Slice", "Tile"), 1),
    **dict.fromkeys(("GRU", "LSTM", "RNN", "Trilu"), 1),
}


def blocks(node: Node) -> list[Block]:
    """Return a node's body, or its branches."""
    return [value for value in node.attrs.values() if isinstance(value, Block)]


def names_read(node: Node) -> set[str]:
    """Return a node's inputs, and the tensors that its blocks take from outside."""
    names = set(node.inputs)
    for block in blocks(node):
        made = (name for inner in block.nodes for name in inner.outputs)
        read = set(block.outputs).union(*map(names_read, block.nodes))
        names |= read.difference(block.inputs, block.weights, made)
    return names


@cache
def _attributes(kind: str) -> set[str]:
    parameters = inspect.signature(TRANSLATIONS[kind]).parameters.values()
    return {item.name for item in parameters if item.kind is item.KEYWORD_ONLY}


def _batch_like_sizes(operands: Sequence[Operand | None]) -> set[int]:
    """Return the fixed sizes that could be the stand-in for an open batch size."""
    sizes = (size for x in operands if isinstance(x, Value) for size in x.tensor.sizes or ())
    return {size for size in sizes if size and size % OPEN_BATCH == 0}


def _has_rows(t: Translation, x: Operand) -> bool:
    return isinstance(x, Constant) and x.repeats and x.shape[:1] == (t.n_examples,)


def _as_translated(t: Translation) -> tuple[Operand | None, ...]:
    """Make values of the constants that a node computes with, if sizes decide them."""
    values = [x for x in t.inputs if isinstance(x, Value)]
    # What is the same for all the examples has no axis to meet a constant's rows with.
    needs_rows = bool(values) and not any(x.has_examples for x in values)
    needs_rows |= not values and any(getattr(x, "open", None) is not None for x in t.inputs)
    n_data = _N_DATA.get(t.node.type, len(t.inputs))
    return tuple(
        t.once((x, "in graph"), partial(t.in_graph, x))
        if isinstance(x, Constant)
        and at < n_data
        and (x.open is not None or (x.repeats and needs_rows))
        else x
        for at, x in enumerate(t.inputs)
    )


def _outputs(t: Translation) -> Sequence[Operand]:
    kind = t.node.type
    if kind in ("Add", "Sub", "Mul") and any(getattr(x, "variable", None) for x in t.inputs):
        # What the first step of a loop does to its state of zeros must not make new weights.
        t.inputs = tuple(t.as_value(x) if _has_rows(t, x) else x for x in t.inputs)
    may_fold = kind in FOLDS and not any(isinstance(x, Value) for x in t.inputs)
    if may_fold and all(x is None or x.open is None for x in t.inputs):
        return folded(t)
    if is_numbered(t):
        return [numbered(t)]
    if may_fold and (results := folded_with_open_sizes(t)):
        return results
    t.inputs = _as_translated(t)
    if kind not in TRANSLATIONS:
        raise ValueError("it is supported only on constants and shapes")
    if unknown := t.node.attrs.keys() - _attributes(kind):
        raise ValueError(f"the attribute {min(unknown)!r} is not supported")
    try:
        result = TRANSLATIONS[kind](t, *t.inputs, **t.node.attrs)
    except ConstantDataError:
        # Such as learned queries, or a table of positions, which pass through layers of their own.
        data, *others = t.inputs
        if not isinstance(data, Constant):
            raise
        result = TRANSLATIONS[kind](t, t.in_graph(data), *others, **t.node.attrs)
    outputs = result if isinstance(result, list) else [result]
    is_counted = any(isinstance(x, Constant) and (x.repeats or x.counts_examples) for x in t.inputs)
    if is_counted and _batch_like_sizes(outputs) - _batch_like_sizes(t.inputs):
        raise BatchSizeError
    return outputs


def _outputs_for_any_place(t: Translation) -> Sequence[Operand]:
    """Any axis of size 1 can stand for the examples if there is one, so find one that suits."""
    node, given = t.node, t.inputs
    try:
        return _outputs(t)
    except MixesExamplesError:
        if t.n_examples != 1 or blocks(node):
            raise
    for axis in range(-max(len(x.shape) for x in given if x is not None), 0):
        t.inputs = tuple(
            t.once((x, "on", axis), partial(x.with_example_on, axis)) if isinstance(x, Value) else x
            for x in given
        )
        if t.inputs != given:
            with suppress(MixesExamplesError):
                return _outputs(t)
    raise MixesExamplesError


def _cause(t: Translation, error: Exception) -> str:
    if not isinstance(error, ValueError):
        if not any(is_open(x.shape) for x in getattr(t, "inputs", ()) if x is not None):
            return f"it is malformed ({error})"
        error = OpenSizeError()
    return f"{error}; {GIVE_SHAPE}" if isinstance(error, OpenSizeError) else str(error)


def follow(t: Translation, nodes: Sequence[Node], wanted: Sequence[str]) -> list[Operand]:
    """Add the outputs of nodes to what is known, and return the wanted tensors."""
    used = {*wanted, *(name for node in nodes for name in node.inputs)} - {""}
    for node in nodes:
        try:
            t.node, t.inputs = node, tuple(t.known[name] if name else None for name in node.inputs)
            t.node, t.inputs = modernized(node, t.inputs, t.opset)
            # What is the same at each step of a loop, such as a slice of weights, is made once.
            key = id(node), t.inputs
            translate = partial(_outputs_for_any_place, t)
            outputs = translate() if blocks(node) else t.once(key, translate)
            if unmade := used.intersection(node.outputs[len(outputs) :]):
                raise ValueError(f"its further output {min(unmade)!r} is not supported")
        except _MISFITS as error:
            label = node.name or "".join(node.outputs[:1])
            raise ValueError(f"the {node.type} node {label!r:.200}: {_cause(t, error)}") from None
        for name, value in zip(node.outputs, outputs, strict=False):
            t.known.maps[0].setdefault(name, value)
    results = [t.known[name] for name in wanted]
    if any(y in t.steps for y in results):
        raise BatchSizeError
    return results
