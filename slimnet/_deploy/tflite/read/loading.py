"""Reads a ``.tflite`` file as a network."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from slimnet._base import dtypes
from slimnet._base.shapes import Sizes
from slimnet._deploy.constants import valid_name
from slimnet._deploy.frozen import freeze
from slimnet._deploy.importing.imported import Imported, Selection
from slimnet._deploy.importing.variables import as_value_errors, imported_network
from slimnet._deploy.tflite.read.operands import Value
from slimnet._deploy.tflite.read.quantized import in_floats
from slimnet._deploy.tflite.read.translation import (
    Translation,
    carried_state,
    check_supported,
)
from slimnet._formats import tflite
from slimnet._formats.tflite import LiteModel, LiteTensor, Subgraph
from slimnet._graph.graph import Graph
from slimnet._ops import sources

_PRIMES = 5, 7, 11, 13, 17, 19, 23, 29, 31, 37


def _chosen(model: LiteModel, name: str | None, end: str) -> int:
    """Return the index of the input or the output, by its own name or the signature's for it."""
    main = model.subgraphs[0]
    listed: list[int] = getattr(main, end)
    if name is None and len(listed) == 1:
        return listed[0]
    named = {tensor.name: index for index, tensor in enumerate(main.tensors)}
    for signature in model.signatures.values():
        named = getattr(signature, end) | named
    if name not in named:
        known = ", ".join(repr(main.tensors[index].name) for index in listed)
        problem = f"choose one with `{end}`" if name is None else f"it has no tensor {name!r}"
        raise ValueError(f"its {end} are [{known:.300}]; {problem}")
    return named[name]


def _input_sizes(tensor: LiteTensor, selection: Selection) -> Sizes:
    """The signature tells which sizes are open, and the shape at which batch size to build."""
    example = [None if size == -1 else size for size in (tensor.signature or tensor.shape)[1:]]
    return selection.input_sizes(tensor.name, (*tensor.shape[:1], *example))


def _built(model: LiteModel, main: Subgraph, ends: tuple[int, int], sizes: Sizes) -> Imported:
    (first, last), source = ends, main.tensors[ends[0]]
    with as_value_errors(), Graph().as_default():
        x = sources.placeholder(dtypes.as_dtype(source.type), sizes, valid_name(source.name))
        given: dict[int, Value] = {
            index: sources.zeros(list(main.tensors[index].shape), main.tensors[index].type, "state")
            for index in carried_state(main)
        }
        translation = Translation(model, as_declared=sizes == source.shape)
        y = translation.tensor(translation.build(main, given | {first: x}), last)
        names = (source.name or "input",), (main.tensors[last].name or "output",)
        return imported_network(
            replace(freeze([x], [y], {}), input_names=names[0], output_names=names[1])
        )


def load(path: str, selection: Selection) -> Imported:
    """Read the network that `selection` picks, or raise ValueError."""
    model = tflite.read(path)
    first, last = (
        _chosen(model, selection.input, "inputs"),
        _chosen(model, selection.output, "outputs"),
    )
    main = model.subgraphs[0].part_for([last], [first])
    check_supported(model, main)
    model = in_floats(model, main, [first])
    main = model.subgraphs[0].part_for([last], [first])
    source = main.tensors[first]
    sizes = _input_sizes(source, selection)
    try:
        return _built(model, main, (first, last), sizes)
    except ValueError:
        # With one example, its axis can be mistaken for another of size 1. With a number of them
        # that divides no other size it cannot, but converters leave many a batch open in name only.
        others = {size for tensor in main.tensors for size in tensor.shape if size}
        for batch_size in _PRIMES if source.signature[:1] == (-1,) else ():
            if all(size % batch_size for size in others):
                with suppress(ValueError):
                    return _built(model, main, (first, last), (batch_size, *sizes[1:]))
                break
        raise
