"""Reads a ``.tflite`` file as a network."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from slimnet._base import dtypes
from slimnet._base.shapes import Sizes
from slimnet._deploy.constants import valid_name
from slimnet._deploy.frozen import freeze
from slimnet._deploy.importing.imported import (
    Batching,
    Imported,
    Selection,
    batchings,
    first_that_works,
)
from slimnet._deploy.importing.variables import as_value_errors, imported_network
from slimnet._deploy.interface import End, Interface
from slimnet._deploy.tflite.read.operands import Value
from slimnet._deploy.tflite.read.quantized import in_floats
from slimnet._deploy.tflite.read.translation import (
    Translation,
    carried_state,
    check_supported,
)
from slimnet._formats import tflite
from slimnet._formats.tflite import LiteModel, LiteTensor, Signature, Subgraph
from slimnet._graph.graph import Graph
from slimnet._ops import sources

_PRIMES = 5, 7, 11, 13, 17, 19, 23, 29, 31, 37


def _ends(model: LiteModel, names: Sequence[str] | None, role: str) -> dict[str, int]:
    """Return the inputs or the outputs, which are chosen by their own names or a signature's."""
    main = model.subgraphs[0]
    listed: list[int] = getattr(main, role)
    known = {tensor.name: index for index, tensor in enumerate(main.tensors)}
    for signature in model.signatures.values():
        known = getattr(signature, role) | known
    if unknown := [name for name in names or () if name not in known]:
        present = ", ".join(repr(main.tensors[index].name) for index in listed)
        raise ValueError(f"its {role} are [{present:.300}]; it has no tensor {unknown[0]!r}")
    ends: dict[str, int] = {}
    for index in listed if names is None else map(known.__getitem__, names):
        name = main.tensors[index].name or role[:-1]
        ends[f"{name}_{len(ends)}" if name in ends else name] = index
    return ends


def _interface(model: LiteModel, *ends: Mapping[str, int]) -> Interface:
    key, signature = next(iter(model.signatures.items()), ("", Signature({}, {})))
    aliases = [{index: alias for alias, index in named.items()} for named in signature]
    inputs, outputs = (
        {name: End(alias=found.get(index, "")) for name, index in named.items()}
        for named, found in zip(ends, aliases, strict=True)
    )
    return Interface(inputs, outputs, key)


class _Part(NamedTuple):
    """The operators between some inputs and outputs, which are given by name."""

    model: LiteModel
    main: Subgraph
    inputs: Mapping[str, int]
    outputs: Mapping[str, int]

    @property
    def sources(self) -> dict[str, LiteTensor]:
        return {name: self.main.tensors[index] for name, index in self.inputs.items()}

    @property
    def declared(self) -> dict[str, Sizes]:
        return {
            name: tuple(None if size == -1 else size for size in x.signature or x.shape)
            for name, x in self.sources.items()
        }

    def built(self, batching: Batching, sizes: Mapping[str, Sizes]) -> Imported:
        main, tensors = self.main, self.sources
        with as_value_errors(), Graph().as_default():
            inputs = [
                sources.placeholder(dtypes.as_dtype(x.type), sizes[name], valid_name(name))
                for name, x in tensors.items()
            ]
            given: dict[int, Value] = {
                at: sources.zeros(list(main.tensors[at].shape), main.tensors[at].type, "state")
                for at in carried_state(main)
            }
            given |= zip(self.inputs.values(), inputs, strict=True)
            as_declared = all(sizes[name] == x.shape for name, x in tensors.items())
            translation = Translation(self.model, as_declared)
            values = translation.build(main, given)
            outputs = [translation.tensor(values, index) for index in self.outputs.values()]
            frozen = replace(
                freeze(inputs, outputs, {}),
                input_names=tuple(self.inputs),
                output_names=tuple(self.outputs),
                interface=_interface(self.model, self.inputs, self.outputs),
            )
            return imported_network(frozen, batching)

    def batchings(self) -> list[Batching]:
        """The signatures tell which sizes are open, and the shapes at which batch size to build."""
        tensors, found = self.sources, []
        may_be_time_major = all(
            sizes[0] not in (None, 1) for sizes in self.declared.values() if sizes
        ) and any(sizes[1:2] == (None,) for sizes in self.declared.values())
        for batching in batchings(self.declared, None, may_be_time_major):
            axes = batching.axes.items()
            counts = [tensors[name].shape[axis] for name, axis in axes if axis is not None]
            found.append(batching._replace(size=batching.size or counts[0]))
            # With one example, its axis can be mistaken for another of size 1. With a number of
            # them that divides no other size it cannot, but converters leave many a batch open in
            # name only.
            others = {size for tensor in self.main.tensors for size in tensor.shape if size}
            primes = [n for n in _PRIMES if not batching.size and all(size % n for size in others)]
            found += [batching._replace(size=n) for n in primes[:1]]
        return found


def load(path: str, selection: Selection) -> Imported:
    """Read the network that `selection` picks, or raise ValueError."""
    model = tflite.read(path)
    inputs = _ends(model, selection.inputs, "inputs")
    outputs = _ends(model, selection.outputs, "outputs")
    if not outputs or len(set(inputs.values())) < len(inputs):
        raise ValueError("it has no outputs, or one input twice")
    main = model.subgraphs[0].part_for(outputs.values(), set(inputs.values()))
    if selection.inputs is None and not selection.is_whole:
        read = set(outputs.values()).union(*(operator.inputs for operator in main.operators))
        inputs = {name: index for name, index in inputs.items() if index in read} or inputs
    check_supported(model, main)
    model = in_floats(model, main, list(inputs.values()))
    main = model.subgraphs[0].part_for(outputs.values(), set(inputs.values()))
    part = _Part(model, main, inputs, outputs)
    return first_that_works(
        partial(batching.built, part.built, part.declared, selection, may_be_open=False)
        for batching in part.batchings()
    )
