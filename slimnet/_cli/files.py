"""The files that a command names: opens its data and its model, and checks where it will write."""

from __future__ import annotations

import math
import os
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._cli.array_data import ArrayData, read_arrays
from slimnet._cli.outcome import counted, note
from slimnet._cli.tables.table_data import TableData
from slimnet._data.arrays import with_example_shape
from slimnet._data.schema import Columns, Schema
from slimnet._formats.atomic import check_writable
from slimnet._model.files.exchange import FORMATS
from slimnet._model.files.loading import load
from slimnet._model.model import Model
from slimnet._model.state import State

Data = TableData | ArrayData
MODEL_ENDINGS = (*FORMATS, ".slimnet")

_WORKBOOKS = (".xlsx", ".xls", ".xlsm", ".ods", ".numbers")
_FOR_TABLES = ("ignore", "categorical", "copy", "delimiter", "decimal", "no_header")
_SAMPLED_IMAGES = 64
_ODD_SCALE = 30


def ending_of(path: str) -> str:
    """Return a file's ending in lower case, with its dot."""
    return Path(path).suffix.lower()


def holds_arrays(path: str) -> bool:
    """Tell data that is no table."""
    return ending_of(path) in (".npy", ".npz") or os.path.isdir(path)


def open_data(path: str, args: Namespace, targets: Columns, schema: Schema | None) -> Data:
    """Read examples with these targets, for a model with this schema or for one with none."""
    ending = ending_of(path)
    if holds_arrays(path):
        given = getattr(args, "target", [])
        if path != args.data:
            # Validation data may use the same key, but not the same file of targets.
            return read_arrays(path, ending, [key for key in given if ending_of(key) != ".npy"])
        for option in _FOR_TABLES:
            if getattr(args, option, None):
                raise ValueError(f"--{option.replace('_', '-')} is for a CSV file, not for {path}")
        return read_arrays(path, ending, given)
    if ending in _WORKBOOKS:
        raise ValueError(f"{path} is a workbook; save its sheet as CSV UTF-8")
    if ending in MODEL_ENDINGS:
        raise ValueError(f"{path} is a model, where the data should be")
    return TableData(path, args, targets, schema.inputs if schema else {})


def open_model(args: Namespace, loss: str | None = None) -> Model:
    """Read the model that a command works on."""
    if ending_of(args.model) in (".csv", ".npy", ".npz"):
        raise ValueError(f"{args.model} is data, where the model should be")
    return load(
        args.model, device=getattr(args, "device", "cpu"), loss=loss, inputs=args.input_tensor,
        outputs=args.output_tensor, input_shape=args.input_shape,
    )  # fmt: skip


def shaped_inputs(data: Data, schema: Schema | None, shape: tuple[int, ...], dtype: Any) -> Array:
    """Return the examples in the shape that a model takes."""
    x = data.inputs(schema, dtype)
    if isinstance(data, TableData):
        if x.shape[1] != math.prod(shape):
            raise ValueError(
                f"the model has no names for its {math.prod(shape):,} inputs, and {data.path} has "
                f"{x.shape[1]:,} columns; name the others in --ignore"
            )
        if not (schema and schema.inputs) and x.shape[1] > 1:
            note(f"the model has no column names, so it reads {data.path} from left to right")
        x = x.reshape(len(x), *shape)
    if (shaped := with_example_shape(x, shape)) is None:
        raise ValueError(
            f"{data.path} has {counted(len(x), 'example')} of shape {x.shape[1:]}, "
            f"but the model takes examples of shape {shape}"
        )
    return shaped


def inputs_for(state: State, data: Data) -> Array:
    """Return the examples for a model that there is already."""
    x = shaped_inputs(data, state.schema, state.input.shape, state.dtype)
    _compare_scale(state, x, data.path)
    return x


def _compare_scale(state: State, x: Array, path: str) -> None:
    """Warn of pixels up to 255 for a model that learned from pixels up to 1, and the reverse."""
    if (
        x.ndim == 4
        and state.n_steps
        and (scale := state.values.get("standardize/input_scale")) is not None
    ):
        ratio = float(np.std(x[:_SAMPLED_IMAGES], dtype=float) / scale.mean())
        if ratio and not 1 / _ODD_SCALE < ratio < _ODD_SCALE:
            note(f"warning: {path} has {ratio:.3g} times the spread of the model's training data")


def check_output(args: Namespace, endings: Sequence[str]) -> None:
    """Refuse, before any work is done, an output that cannot be written or is also an input."""
    output = Path(args.output)
    options = ("data", "model", "names", "validation")
    read = [*(getattr(args, option, None) for option in options), *getattr(args, "target", [])]
    for path in (each for each in read if isinstance(each, str)):
        if os.path.exists(path) and output.exists() and output.samefile(path):
            raise ValueError(f"--output would overwrite {path}, which this command reads")
    if output.is_dir():
        raise ValueError(f"--output {output} is a folder; name a file")
    if ending_of(args.output) not in endings:
        raise ValueError(f"--output {output} must end in {' or '.join(endings)}")
    if not output.parent.is_dir():
        raise ValueError(f"--output: there is no folder {output.parent}")
    try:
        check_writable(output)
    except OSError as error:
        raise ValueError(f"--output {output} cannot be written: {error.strerror}") from None
