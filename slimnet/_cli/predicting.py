"""``slimnet predict``."""

from __future__ import annotations

import csv
import io
from argparse import Namespace
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._cli.files import (
    Data,
    check_output,
    ending_of,
    inputs_for,
    open_data,
    open_model,
)
from slimnet._cli.outcome import Outcome, counted, note
from slimnet._cli.tables.numerals import is_plain_number
from slimnet._cli.tables.table_data import TableData
from slimnet._data.schema import Schema
from slimnet._formats.atomic import atomic_write
from slimnet._model.files.loading import load
from slimnet._model.model import Model
from slimnet._model.state import State

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class _Block(NamedTuple):
    """An array of results, and a name for each number or label that it has for one example."""

    names: list[str]
    values: Array


def _numbered(stem: str, values: Array) -> _Block:
    size = values[0].size
    return _Block([stem] if size == 1 else [f"{stem}_{index}" for index in range(size)], values)


def _named_classes(state: State, schema: Schema, outputs: Array) -> tuple[_Block, _Block]:
    """Return the user's labels, and the probability of each."""
    by_target = outputs.reshape(len(outputs), len(schema.targets), -1).swapaxes(0, 1)
    chosen, parts = [], []
    for logits, labels in zip(by_target, schema.classes, strict=True):
        part = state.output.probabilities(logits[:, : len(labels)])
        parts.append(part if part.shape[1] > 1 else np.hstack([1 - part, part]))
        chosen.append(np.array(labels)[parts[-1].argmax(1)])
    pairs = zip(schema.targets, schema.classes, strict=True)
    names = [f"P({name}={label})" for name, labels in pairs for label in labels]
    values = chosen[0] if len(chosen) == 1 else np.column_stack(chosen)
    return _Block(list(schema.targets), values), _Block(names, np.hstack(parts))


def _numbered_classes(state: State, outputs: Array) -> tuple[_Block, _Block]:
    probabilities = state.output.probabilities(outputs)
    if state.output.presumed_loss.squashing == "Sigmoid":
        chosen = (probabilities > 0.5).astype(np.int64)
    else:
        chosen = probabilities.argmax(state.output.class_axis)
    return _numbered("prediction", chosen), _numbered("probability", probabilities)


def _results(state: State, outputs: Array, args: Namespace) -> list[_Block]:
    """Return what the outputs mean, as far as the model says."""
    schema, output = state.schema, state.output
    # Without a softmax or a sigmoid at its end, another runtime's file may as well be a regression.
    classifies = output.classifies or (args.probabilities and output.loss is None)
    if args.probabilities and not classifies:
        raise ValueError(f"--probabilities needs a classifier, and {args.model} is none")
    if args.raw or not classifies:
        if args.raw or schema is None or schema.classes:
            return [_numbered("output", outputs)]
        values = outputs.reshape(len(outputs), -1)
        return [_Block(list(schema.targets), values[:, 0] if values.shape[1] == 1 else values)]
    if schema is not None and schema.classes:
        labels, probabilities = _named_classes(state, schema, outputs)
    else:
        labels, probabilities = _numbered_classes(state, outputs)
    return [labels, probabilities] if args.probabilities else [labels]


def _with_names(model: Model, args: Namespace) -> Model:
    """Give an exported model what its source knows of columns and classes."""
    ours, theirs = model._state, load(args.names)._state
    if (ours.input.shape, ours.output.shape) != (theirs.input.shape, theirs.output.shape):
        raise ValueError(
            f"{args.names} is not the source of {args.model}: it maps {theirs.input.shape} to "
            f"{theirs.output.shape}, not {ours.input.shape} to {ours.output.shape}"
        )
    return Model._of(
        replace(
            ours,
            schema=theirs.schema,
            outputs={
                name: replace(each, loss=theirs.output.loss) for name, each in ours.outputs.items()
            },
        )
    )


def _part(data: Data, part: str | None) -> Data:
    if data.test is None:
        if part:
            raise ValueError(f"{data.path} has no test part, so leave --part out")
        return data
    if part is None:
        note(f"predicting the test part of {data.path}; --part train takes the other")
    return data if part == "train" else data.test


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


def predict(args: Namespace) -> Outcome:
    """Write a row of results for each example."""
    is_array = bool(args.output) and ending_of(args.output) == ".npy"
    if args.output:
        check_output(args, [".csv", ".npy", ".txt"])
    if is_array and args.copy:
        raise ValueError("--copy needs a table to write to, and --output is an array")
    model = _with_names(open_model(args), args) if args.names else open_model(args)
    state = model._state
    data = _part(open_data(args.data, args, {}, state.schema), args.part)
    outputs = model.predict(inputs_for(state, data))
    if not np.isfinite(outputs).all():
        index = np.argwhere(~np.isfinite(outputs))[0, 0]
        where = (
            f"row {data.sheet.row_numbers[index]}"
            if isinstance(data, TableData)
            else f"example {index}"
        )
        raise ValueError(f"{data.path}, {where}: the model's output is not finite")
    blocks = _results(state, outputs, args)
    fields: dict[str, Any] = {"output": args.output, "rows": len(outputs)}
    if is_array:
        # NumPy writes to a file's descriptor, which a pipe cannot seek in.
        stream = io.BytesIO()
        np.save(stream, blocks[-1].values)
        contents = stream.getvalue()
    else:
        table = _table(data, args.copy, blocks)
        if not args.output:
            return Outcome(_as_csv(table).removesuffix("\n"), fields | {"predictions": table})
        contents = _as_csv(table).encode()
    with atomic_write(args.output) as file:
        file.write(contents)
    return Outcome(f"Wrote {counted(len(outputs), 'prediction')} to {args.output}.", fields)
