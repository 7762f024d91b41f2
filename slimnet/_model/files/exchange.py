"""Models to and from other runtimes' files, whose format goes by their ending."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np

from slimnet._data.examples import Column
from slimnet._deploy.exporting.file_layout import in_file_layout
from slimnet._deploy.exporting.integers import ENDS
from slimnet._deploy.frozen import freeze_network
from slimnet._deploy.importing.imported import Imported, Selection
from slimnet._formats.atomic import PathLike, atomic_write
from slimnet._formats.checkpoint_state import load_checkpoint
from slimnet._model import standardize
from slimnet._model.files import c_files
from slimnet._model.signature import as_shape, outputs_of
from slimnet._model.state import State
from slimnet._network.naming import is_within
from slimnet._network.network import Network

FORMATS: dict[str, str] = {
    ".pb": "slimnet._deploy.graphdef",
    ".tflite": "slimnet._deploy.tflite",
    ".onnx": "slimnet._deploy.onnx.format",
}
"""The module for each ending, which loads on first use. It has three names:

``KEEPS_OPEN_SIZES``
    Whether its files can leave sizes open, besides the number of examples.
``encode(frozen: Frozen) -> bytes``
``load(path: str, selection: Selection) -> Imported``
    Raises ValueError for a file that is bad or not supported; the caller adds the file's name.
"""
EXPORTED = (*FORMATS, ".c")
"""The endings that `export` takes."""


def ending_of(path: PathLike) -> str:
    """Return a file's ending in lower case, with its dot."""
    return os.path.splitext(os.fspath(path))[1].lower()


def is_foreign(path: PathLike) -> bool:
    """Tell whether a path has an ending that `export` writes."""
    return ending_of(path) in EXPORTED


def _encoded(state: State, module: Any, options: dict[str, Any]) -> bytes:
    """Keep sizes open if the format can, and else write those that costs are counted at."""
    network = state.network

    def encoded(keeps_open: bool) -> bytes:
        frozen = freeze_network(network, state.values, keeps_open)
        data: bytes = module.encode(in_file_layout(frozen, state.interface), **options)
        return data

    if not any(None in x.shape for x in state.inputs.values()):
        return encoded(keeps_open=True)
    cause = "the format needs fixed sizes"
    if module.KEEPS_OPEN_SIZES:
        try:
            return encoded(keeps_open=True)
        except ValueError as error:
            cause = str(error)
    if not network.has_known_sizes:
        raise ValueError(
            "its sizes cannot stay open, so fit the model first, or load it with an `input_shape`: "
            + cause
        )
    return encoded(keeps_open=False)


def export(state: State, path: PathLike, stateful: bool = False, ends: Any = None) -> None:
    """Write a model's inference graph, or raise ValueError and write nothing."""
    if (ending := ending_of(path)) not in EXPORTED:
        raise ValueError(
            f"cannot export to {os.fspath(path)}: its ending must be one of {', '.join(EXPORTED)}"
        )
    try:
        if stateful and ending != ".tflite":
            raise ValueError("only a .tflite file can be `stateful`")
        options: dict[str, Any] = {"stateful": True} if stateful else {}
        if ends not in (None, *ENDS) or (ends == "int8" and not state.is_quantized):
            raise ValueError(
                f"`ends` is 'float', or 'int8' for a quantized model; got {ends!r:.80}"
            )
        if state.is_quantized and ending == ".pb":
            raise ValueError("a .pb file cannot hold a quantized model")
        options |= {"ends": ENDS[ends]} if ends and state.is_quantized else {}
        if ending == ".c":
            c_files.write(c_files.encode(state, path, **options), path)
            return
        data = _encoded(state, import_module(FORMATS[ending]), options)
    except ValueError as error:
        raise ValueError(f"cannot export to {os.fspath(path)}: {error}") from None
    with atomic_write(path) as file:
        file.write(data)


def _names(given: Any, argument: str) -> tuple[str, ...] | None:
    if given is None:
        return None
    names = tuple(given) if isinstance(given, list | tuple) else (given,)
    if not names or not all(isinstance(x, str) for x in names) or len(set(names)) < len(names):
        raise ValueError(f"`{argument}` is a name or a list of different ones, not {given!r:.80}")
    return names


def selection_of(inputs: Any, outputs: Any, input_shape: Any) -> Selection:
    """Check the arguments of `load`."""
    if isinstance(input_shape, Mapping):
        input_shape = {name: as_shape(shape) for name, shape in input_shape.items()}
    elif input_shape is not None:
        input_shape = as_shape(input_shape)
    return Selection(_names(inputs, "inputs"), _names(outputs, "outputs"), input_shape)


def _with_sizes(network: Network, selection: Selection) -> Network:
    """Count costs at `input_shape`, where the sizes that it gives have stayed open."""
    examples = {name: (x.sizes or ())[1:] for name, x in network.inputs.items()}
    if not any(None in shape for shape in examples.values()):
        return network
    given: Any = selection.shapes_for(examples)
    sizes = {x: shape for x, shape in given.items() if None in examples[x] and None not in shape}
    try:
        network.at_batch_size(1, sizes)
    except ValueError as error:
        raise ValueError(f"it cannot take examples of {sizes}: {error}") from None
    return replace(network, sizes=sizes)


def _state_of(imported: Imported, selection: Selection) -> State:
    """Make a trained model of an imported network."""
    network = _with_sizes(imported.network, selection)
    values = {name: np.array(imported.values[name], order="C") for name in network.variables}
    outputs = outputs_of(network, follows_channels=True)
    return State(network, values, outputs, seed=0, is_trained=True, interface=imported.interface)


def read(path: PathLike, selection: Selection) -> State:
    """Read a model, or raise ValueError with the file's name and what is wrong with it."""
    try:
        if (ending := ending_of(path)) == ".c":
            raise ValueError("C is only written; keep the model itself with `save`")
        return _state_of(import_module(FORMATS[ending]).load(os.fspath(path), selection), selection)
    except ValueError as error:
        raise ValueError(f"cannot load {os.fspath(path)}: {error}") from None


def restored(state: State, checkpoint: PathLike) -> State:
    """Return the state with the values of a TensorFlow checkpoint."""
    reader = load_checkpoint(checkpoint)
    ends = [Column("input", x) for x in state.inputs] + [Column("target", x) for x in state.outputs]
    for end in ends:
        name = standardize.name_in(state, end, "origin")
        if name not in state.values and (key := reader.key_of(name)):
            state = standardize.with_origin(state, end, np.asarray(reader.get_tensor(key)))
    keys = {name: key for name in state.values if (key := reader.key_of(name))}
    missing = [x for x in state.values if x not in keys and not is_within(x, [standardize.SCOPE])]
    try:
        if missing:
            raise ValueError(f"it lacks {', '.join(sorted(missing)):.600}")
        return state.with_weights({name: reader.get_tensor(key) for name, key in keys.items()})
    except ValueError as error:
        raise ValueError(f"cannot restore from {os.fspath(checkpoint)}: {error}") from None
