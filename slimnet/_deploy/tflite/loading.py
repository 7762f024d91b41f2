"""Reads a ``.tflite`` file as a network."""

from __future__ import annotations

from dataclasses import replace

from slimnet._base import dtypes
from slimnet._deploy.frozen import freeze
from slimnet._deploy.imported import Imported, Selection
from slimnet._deploy.tflite.operands import Value
from slimnet._deploy.tflite.translation import Translation, check_supported, needed
from slimnet._deploy.thawing import as_value_errors, thawed, valid_name
from slimnet._formats import tflite
from slimnet._formats.tflite import LiteModel, LiteTensor
from slimnet._graph.graph import Graph
from slimnet._ops import sources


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


def _input_sizes(tensor: LiteTensor, input_shape: tuple[int, ...] | None) -> tuple[int, ...]:
    declared = (tensor.signature or tensor.shape)[1:]
    if input_shape is None:
        if -1 in declared:
            raise ValueError(
                f"its input is {tensor.signature}, with open sizes; give `input_shape`"
            )
        return tensor.shape
    pairs = zip(declared, input_shape, strict=False)
    if len(declared) != len(input_shape) or any(size not in (-1, given) for size, given in pairs):
        raise ValueError(f"`input_shape` {input_shape} does not fit its input's {declared}")
    return (*tensor.shape[:1], *input_shape)


def read(path: str, selection: Selection) -> Imported:
    """Read the network that `selection` picks, or raise ValueError."""
    with open(path, "rb") as file:
        model = tflite.decode(file.read())
    first, last = (
        _chosen(model, selection.input, "inputs"),
        _chosen(model, selection.output, "outputs"),
    )
    main = needed(model.subgraphs[0], [last], [first])
    check_supported(model, main)
    source = main.tensors[first]
    sizes = _input_sizes(source, selection.input_shape)
    with as_value_errors(), Graph().as_default():
        x = sources.placeholder(dtypes.as_dtype(source.type), sizes, valid_name(source.name))
        given: dict[int, Value] = {
            index: sources.zeros(list(tensor.shape), tensor.type, "state")
            for index, tensor in enumerate(main.tensors)
            if tensor.is_variable
        }
        translation = Translation(model, as_declared=sizes == source.shape)
        y = translation.tensor(translation.build(main, given | {first: x}), last)
        names = (source.name or "input",), (main.tensors[last].name or "output",)
        return thawed(replace(freeze([x], [y], {}), input_names=names[0], output_names=names[1]))
