"""The files that a command names: opens its data and its model, and checks where it will write."""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from slimnet._cli.array_data import ArrayData, NamedArrays, read_arrays
from slimnet._cli.image_data import ImageData, read_images
from slimnet._cli.outcome import listed
from slimnet._cli.tables.table_data import TableData
from slimnet._data.schema import Columns
from slimnet._formats.atomic import check_writable
from slimnet._model.files.exchange import EXPORTED, ending_of, is_foreign
from slimnet._model.files.loading import load
from slimnet._model.model import Model

Data = TableData | ArrayData | NamedArrays | ImageData
MODEL_ENDINGS = (*EXPORTED, ".slimnet")

_WORKBOOKS = (".xlsx", ".xls", ".xlsm", ".ods", ".numbers")
_FOR_TABLES = ("ignore", "categorical", "copy", "delimiter", "decimal", "no_header")
_FOR_IMAGES = ("image_size", "pixels")


def holds_arrays(path: str) -> bool:
    """Tell data that is no table."""
    return ending_of(path) in (".npy", ".npz") or os.path.isdir(path)


def _refuse(args: Namespace, options: Sequence[str], what: str) -> None:
    for option in options:
        if getattr(args, option, None):
            raise ValueError(f"--{option.replace('_', '-')} is for {what}, not for {args.data}")


def open_data(
    path: str, args: Namespace, targets: Columns, columns: Columns,
    inputs: Sequence[str] = (), outputs: Sequence[str] = (),
) -> Data:  # fmt: skip
    """Read examples with these targets: in a table from these columns, or by a model's ends."""
    ending, given = ending_of(path), getattr(args, "target", [])
    is_images = os.path.isdir(path) and not any("-ubyte" in name for name in os.listdir(path))
    if path == args.data:
        _refuse(args, _FOR_TABLES if holds_arrays(path) else (), "a CSV file")
        _refuse(args, () if is_images else _FOR_IMAGES, "a folder of images")
    else:
        # Validation data may use the same key, but not the same file of targets.
        given = [key for key in given if ending_of(key) != ".npy"]
    if is_images:
        if given and len(outputs) <= 1:
            raise ValueError(f"the folder {path} has its own labels, so leave --target out")
        return read_images(path, args)
    if holds_arrays(path):
        return read_arrays(path, ending, given, inputs, outputs)
    if ending in _WORKBOOKS:
        raise ValueError(f"{path} is a workbook; save its sheet as CSV UTF-8")
    if ending in MODEL_ENDINGS:
        raise ValueError(f"{path} is a model, where the data should be")
    return TableData(path, args, targets, columns)


def _loaded(args: Namespace, loss: Any = None) -> Model:
    shapes = dict(args.input_shape)
    if len(shapes) < len(args.input_shape) or (len(shapes) > 1 and "" in shapes):
        raise ValueError("give --input-shape once, or once for each input as NAME=N,N")
    return load(
        args.model, device=getattr(args, "device", "cpu"), loss=loss,
        inputs=args.input_tensor or None, outputs=args.output_tensor or None,
        input_shape=shapes.get("") or shapes or None,
    )  # fmt: skip


def is_binary(output: Any) -> bool:
    """Tell whether each number of an output would be a yes or a no, if it were a classifier's."""
    has_one = not output.shape or output.shape[output.class_axis] == 1
    return bool(has_one or output.loss_name == "binary_cross_entropy")


def open_model(args: Namespace) -> Model:
    """Read the model that a command works on, with the loss that ``--task`` asks for."""
    if ending_of(args.model) in (".csv", ".npy", ".npz"):
        raise ValueError(f"{args.model} is data, where the model should be")
    model = _loaded(args)
    if not (task := getattr(args, "task", None)):
        return model
    if not is_foreign(args.model):
        raise ValueError(f"--task is for another runtime's file; {args.model} has its own loss")
    if len(model.outputs) > 1:
        raise ValueError(f"--task is for one output, and the model has {listed(model.outputs)}")
    classes = "binary_cross_entropy" if is_binary(*model.outputs.values()) else "cross_entropy"
    return _loaded(args, "mse" if task == "regress" else classes)


def open_named_model(args: Namespace) -> Model:
    """Read that model, and give it what its source, ``--names``, knows of columns and classes."""
    model = open_model(args)
    if not args.names:
        return model
    source = load(args.names)
    ours, theirs = (
        [x.shape for x in each.inputs.values()] + [y.shape for y in each.outputs.values()]
        for each in (model, source)
    )
    if ours != theirs:
        raise ValueError(
            f"{args.names} is not the source of {args.model}: the shapes of its inputs and outputs "
            f"are {theirs}, not {ours}"
        )
    if getattr(args, "task", None):
        raise ValueError(f"{args.names} has its own loss, so leave --task out")
    outputs = dict(zip(source.outputs, model.outputs, strict=True))
    losses = {outputs[name]: each.loss_name for name, each in source.outputs.items()}
    model = _loaded(args, {name: x for name, x in losses.items() if x not in (None, "custom")})
    model.schema = source.schema
    renamed = dict(zip(source.inputs, model.inputs, strict=True))
    model.columns = {
        "inputs": {renamed[name]: own for name, own in source.columns["inputs"].items()},
        "targets": {outputs[name]: own for name, own in source.columns["targets"].items()},
    }
    return model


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
