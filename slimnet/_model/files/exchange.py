"""Models to and from other runtimes' files, whose format goes by their ending."""

from __future__ import annotations

import os
from importlib import import_module
from typing import Any

import numpy as np

from slimnet._data.examples import Column
from slimnet._deploy.exporting.integers import ENDS
from slimnet._deploy.frozen import freeze_network
from slimnet._deploy.importing.imported import Imported, Selection
from slimnet._formats.atomic import PathLike, atomic_write
from slimnet._formats.checkpoint_state import load_checkpoint
from slimnet._model import standardize
from slimnet._model.signature import as_shape, outputs_of
from slimnet._model.state import State
from slimnet._network.layers import is_within

FORMATS: dict[str, str] = {
    ".pb": "slimnet._deploy.graphdef",
    ".tflite": "slimnet._deploy.tflite",
    ".onnx": "slimnet._deploy.onnx.format",
}
"""The module for each ending, which loads on first use. It has three names:

``BATCH_SIZE``
    The batch size of its exports, or None to leave that open.
``encode(frozen: Frozen) -> bytes``
``load(path: str, selection: Selection) -> Imported``
    Raises ValueError for a file that is bad or not supported; the caller adds the file's name.
"""


def _format_of(path: PathLike) -> Any:
    name = FORMATS.get(os.path.splitext(os.fspath(path))[1].lower())
    return name and import_module(name)


def is_foreign(path: PathLike) -> bool:
    """Tell whether a path has the ending of another runtime's file."""
    return _format_of(path) is not None


def export(state: State, path: PathLike, stateful: bool = False, ends: Any = None) -> None:
    """Write a model's inference graph, or raise ValueError and write nothing."""
    module = _format_of(path)
    if module is None:
        raise ValueError(
            f"cannot export to {os.fspath(path)}: its ending must be one of {', '.join(FORMATS)}"
        )
    try:
        frozen = freeze_network(state.network, state.values, module.BATCH_SIZE)
        if stateful and module is not import_module(FORMATS[".tflite"]):
            raise ValueError("only a .tflite file can be `stateful`")
        options: dict[str, Any] = {"stateful": True} if stateful else {}
        if ends not in (None, *ENDS) or (ends == "int8" and not state.is_quantized):
            raise ValueError(
                f"`ends` is 'float', or 'int8' for a quantized model; got {ends!r:.80}"
            )
        if state.is_quantized and module is import_module(FORMATS[".pb"]):
            raise ValueError("a .pb file cannot hold a quantized model")
        options |= {"ends": ENDS[ends]} if ends and state.is_quantized else {}
        data = module.encode(frozen, **options)
    except ValueError as error:
        raise ValueError(f"cannot export to {os.fspath(path)}: {error}") from None
    with atomic_write(path) as file:
        file.write(data)


def _one_name(names: Any, argument: str) -> str | None:
    if isinstance(names, list | tuple) and len(names) == 1:
        (names,) = names
    if not isinstance(names, str | None):
        raise ValueError(f"`{argument}` names a model's one {argument[:-1]}, not {names!r:.80}")
    return names


def selection_of(inputs: Any, outputs: Any, input_shape: Any) -> Selection:
    """Check the arguments of `load`."""
    shape = None if input_shape is None else as_shape(input_shape)
    return Selection(_one_name(inputs, "inputs"), _one_name(outputs, "outputs"), shape)


def state_of(imported: Imported) -> State:
    """Make a trained model of an imported network."""
    network = imported.network
    values = {name: np.array(imported.values[name], order="C") for name in network.variables}
    outputs = outputs_of(network, follows_channels=True)
    return State(network, values, outputs, seed=0, is_trained=True)


def read(path: PathLike, selection: Selection) -> State:
    """Read a model, or raise ValueError with the file's name and what is wrong with it."""
    try:
        return state_of(_format_of(path).load(os.fspath(path), selection))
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
