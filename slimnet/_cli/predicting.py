"""``slimnet predict``."""

from __future__ import annotations

import csv
import io
import os
import zipfile
from argparse import Namespace
from typing import Any, NamedTuple

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._cli.ends import Ends, first_of, part_of, schema_of
from slimnet._cli.files import Data, check_output, is_binary, open_named_model
from slimnet._cli.image_data import ImageData
from slimnet._cli.outcome import Outcome, counted, listed
from slimnet._cli.tables.numerals import is_plain_number
from slimnet._cli.tables.table_data import TableData
from slimnet._data.schema import Schema
from slimnet._formats.atomic import atomic_write
from slimnet._model.files.exchange import ending_of
from slimnet._model.model import Model

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class _Block(NamedTuple):
    """An array of results, and a name for each number or label that it has for one example."""

    names: list[str]
    values: Array


def _numbered(stem: str, values: Array) -> _Block:
    size = values[0].size
    return _Block([stem] if size == 1 else [f"{stem}_{index}" for index in range(size)], values)


def _named_classes(output: Any, schema: Schema, outputs: Array) -> tuple[_Block, _Block]:
    """Return the user's labels, and the probability of each."""
    by_target = outputs.reshape(len(outputs), len(schema.targets), -1).swapaxes(0, 1)
    chosen, parts = [], []
    for logits, labels in zip(by_target, schema.classes, strict=True):
        part = output.probabilities(logits[:, : len(labels)])
        parts.append(part if part.shape[1] > 1 else np.hstack([1 - part, part]))
        chosen.append(np.array(labels)[parts[-1].argmax(1)])
    pairs = zip(schema.targets, schema.classes, strict=True)
    names = [f"P({name}={label})" for name, labels in pairs for label in labels]
    values = chosen[0] if len(chosen) == 1 else np.column_stack(chosen)
    return _Block(list(schema.targets), values), _Block(names, np.hstack(parts))


def _numbered_classes(output: Any, outputs: Array, name: str) -> tuple[_Block, _Block]:
    probabilities = output.probabilities(outputs)
    if is_binary(output):
        chosen = (probabilities > 0.5).astype(np.int64)
    else:
        chosen = probabilities.argmax(output.class_axis)
    stem = f"{name}_probability" if name else "probability"
    return _numbered(name or "prediction", chosen), _numbered(stem, probabilities)


def _classifies(model: Model, output: Any, args: Namespace) -> bool:
    # Without a softmax or a sigmoid at its end, another runtime's file may as well be a regression.
    is_presumed = args.probabilities and len(model.outputs) == 1 and output.dtype.kind == "f"
    return bool(output.classifies if output.loss_name else is_presumed)


def _results(model: Model, name: str, outputs: Array, args: Namespace) -> list[_Block]:
    """Return what one output's values mean, as far as the model says."""
    schema, output, own = schema_of(model), model.outputs[name], name * (len(model.outputs) > 1)
    if args.raw or not _classifies(model, output, args):
        names = list(schema.targets) if schema else model.columns["targets"].get(name, [])
        if args.raw or len(names) != outputs[0].size or (schema and schema.classes):
            return [_numbered(own or "output", outputs)]
        values = outputs.reshape(len(outputs), -1)
        return [_Block(names, values[:, 0] if values.shape[1] == 1 else values)]
    if schema is not None and schema.classes:
        labels, probabilities = _named_classes(output, schema, outputs)
    else:
        labels, probabilities = _numbered_classes(output, outputs, own)
    return [labels, probabilities] if args.probabilities else [labels]


def _check_finite(data: Data, outputs: Array) -> None:
    if not np.isfinite(outputs).all():
        index = np.argwhere(~np.isfinite(outputs))[0, 0]
        is_table = isinstance(data, TableData)
        where = f"row {data.sheet.row_numbers[index]}" if is_table else f"example {index}"  # type: ignore[union-attr]
        raise ValueError(f"{data.path}, {where}: the model's output is not finite")


def _as_text(cell: Any) -> Any:
    """Keep a spreadsheet from running a label as a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS)
    return f"'{cell}" if is_formula and not is_plain_number(cell) else cell


def _cells(values: Array) -> list[Any]:
    # By way of text, a float32 keeps its shortest digits.
    return (values.astype(str).astype(float) if values.dtype.kind == "f" else values).tolist()  # type: ignore[no-any-return]


def _table(data: Data, copied: list[str], blocks: list[_Block]) -> dict[str, list[Any]]:
    table: dict[str, list[Any]] = {}
    if isinstance(data, TableData):
        for column in map(data.sheet.find, copied):
            table[column.name] = [column.texts[code] for code in column.codes.tolist()]
    if isinstance(data, ImageData):
        table["file"] = [os.path.relpath(path, data.path) for path in data.paths]
    for names, values in blocks:
        for name, cells in zip(names, values.reshape(len(values), -1).T, strict=True):
            while name in table:
                name = f"predicted {name}"
            table[name] = _cells(cells)
    return table


def _as_csv(table: dict[str, list[Any]]) -> str:
    stream = io.StringIO()
    rows = zip(*(map(_as_text, [name, *cells]) for name, cells in table.items()), strict=True)
    csv.writer(stream, lineterminator="\n").writerows(rows)
    return stream.getvalue()


def _as_arrays(arrays: dict[str, Array], ending: str) -> bytes:
    # NumPy writes to a file's descriptor, which a pipe cannot seek in.
    stream = io.BytesIO()
    if ending == ".npy":
        np.save(stream, first_of(arrays))
        return stream.getvalue()
    # `np.savez` would take an output called "file" for its own argument.
    with zipfile.ZipFile(stream, "w") as archive:
        for name, array in arrays.items():
            archive.writestr(f"{name}.npy", _as_arrays({name: array}, ".npy"))
    return stream.getvalue()


def predict(args: Namespace) -> Outcome:
    """Write a row of results for each example."""
    ending = ending_of(args.output or "")
    if args.output:
        check_output(args, [".csv", ".npy", ".npz", ".txt"])
    if (is_array := ending in (".npy", ".npz")) and args.copy:
        raise ValueError("--copy needs a table to write to, and --output is an array")
    model = open_named_model(args)
    if ending == ".npy" and len(model.outputs) > 1:
        raise ValueError(f"the model has the outputs {listed(model.outputs)}, so write a .npz file")
    if args.probabilities and not any(_classifies(model, x, args) for x in model.outputs.values()):
        raise ValueError(
            f"--probabilities needs a classifier, and {args.model} is not known as one"
        )
    ends = Ends(model, args, has_targets=False)
    data = part_of(ends.open(args.data), args, "predicting")
    found = model.predict(ends.inputs(data))
    outputs = found if isinstance(found, dict) else dict.fromkeys(model.outputs, found)
    for values in outputs.values():
        _check_finite(data, values)
    blocks = {name: _results(model, name, values, args) for name, values in outputs.items()}
    fields: dict[str, Any] = {"output": args.output, "rows": len(first_of(outputs))}
    if is_array:
        contents = _as_arrays({name: own[-1].values for name, own in blocks.items()}, ending)
    else:
        table = _table(data, args.copy, [block for own in blocks.values() for block in own])
        if not args.output:
            return Outcome(_as_csv(table).removesuffix("\n"), fields | {"predictions": table})
        contents = _as_csv(table).encode(errors="backslashreplace")
    with atomic_write(args.output) as file:
        file.write(contents)
    return Outcome(f"Wrote {counted(fields['rows'], 'prediction')} to {args.output}.", fields)
