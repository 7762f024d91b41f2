"""Finds in a command's data what each input of a model takes, and what each output should give."""

from __future__ import annotations

import math
from argparse import Namespace
from collections.abc import Mapping
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._cli.array_data import NamedArrays
from slimnet._cli.files import Data, holds_arrays, open_data
from slimnet._cli.image_data import ImageData
from slimnet._cli.outcome import counted, listed, note
from slimnet._cli.tables.table_data import TableData
from slimnet._data.arrays import with_example_shape
from slimnet._data.labels import folded
from slimnet._data.schema import Columns, Schema
from slimnet._model.model import Model

_SAMPLED_IMAGES = 64
_ODD_SCALE = 30


def schema_of(model: Model) -> Schema | None:
    """Return the names that ``train`` has given a model."""
    return Schema(**fields) if (fields := model.schema) else None


def first_of(value: Any) -> Any:
    """Return an array, or the first one of a dict."""
    return next(iter(value.values())) if isinstance(value, Mapping) else value


def _in_shape(table: Array, shape: tuple[Any, ...]) -> Array | None:
    """Give the cells of each row an example's shape, of which one size may be open."""
    size = math.prod(filter(None, shape))
    fits = table.shape[1] % size == 0 if shape.count(None) == 1 else table.shape[1] == size
    if not fits or shape.count(None) > 1:
        return None
    return table.reshape(len(table), *(size or -1 for size in shape))


def _checked(x: Array, shape: tuple[Any, ...], path: str, taker: str = "the model") -> Array:
    if (shaped := with_example_shape(x, shape)) is None:
        raise ValueError(
            f"{path} has {counted(len(x), 'example')} of shape {x.shape[1:]}, "
            f"but {taker} takes examples of shape {shape}"
        )
    return shaped


def shaped_inputs(data: Data, schema: Schema | None, shape: tuple[Any, ...], dtype: Any) -> Any:
    """Return the examples for a model's one input."""
    if isinstance(data, ImageData):
        return data.images(shape, dtype, is_known=schema is not None)
    assert not isinstance(data, NamedArrays)
    x = data.inputs(schema, dtype if np.dtype(dtype).kind == "f" else np.float64)
    if not isinstance(data, TableData):
        return _checked(x, shape, data.path)
    if (shaped := _in_shape(x, shape)) is None:
        wanted = f"inputs of shape {shape}" if None in shape else f"{math.prod(shape):,} inputs"
        raise ValueError(
            f"the model has no names for its {wanted}, and {data.path} has {x.shape[1]:,} columns; "
            "name the others in --ignore"
        )
    if not (schema and schema.inputs) and x.shape[1] > 1:
        note(f"the model has no column names, so it reads {data.path} from left to right")
    return shaped


class Ends:
    """Reads data for a model that there is already, with targets or without."""

    def __init__(self, model: Model, args: Namespace, has_targets: bool) -> None:
        self._model, self._args, self._has_targets = model, args, has_targets
        self.schema = schema_of(model)
        self._inputs, self._outputs = model.inputs, model.outputs
        self._given: list[str] = getattr(args, "target", [])
        if len(self._outputs) > 1 and (odd := set(self._given) - self._outputs.keys()):
            raise ValueError(
                f"--target {odd.pop()!r} is none of the outputs {listed(self._outputs)}"
            )

    def _input_columns(self, path: str) -> dict[str, list[str]]:
        """Return by input the columns of its frame. One of several may be a column by itself."""
        known = self._model.columns["inputs"]
        for name, end in self._inputs.items() if len(self._inputs) > 1 else ():
            if name not in known and any(size != 1 for size in end.shape):
                raise ValueError(
                    f"the input {name!r} has no column names, so {path} cannot hold it; save an "
                    f"array for each of {listed(self._inputs)} in a .npz file"
                )
            known.setdefault(name, [name])
        return known

    def _target_columns(self) -> dict[str, list[str]]:
        """Return by output the columns of its targets, for a model with no schema."""
        known = self._model.columns["targets"]
        if len(self._outputs) > 1:
            return {x: known.get(x, [x]) for x in self._given or known or self._outputs}
        is_same = sorted(map(folded, self._given)) == sorted(
            map(folded, first_of(known) if known else ())
        )
        return known if known and (is_same or not self._given) else {"": self._given}

    def _named(self) -> Columns:
        """Return the targets with their labels, under the names that this data has for them."""
        if self.schema is None:
            return dict.fromkeys(x for own in self._target_columns().values() for x in own)
        known = self.schema.targets
        if not self._given or holds_arrays(self._args.data):
            return known
        if len(self._given) != len(known):
            raise ValueError(f"the model's targets are {listed(known)}, so --target names as many")
        if set(map(folded, self._given)) == set(map(folded, known)):
            return known
        return dict(zip(self._given, known.values(), strict=True))

    def _table_schema(self, path: str) -> Schema:
        if self.schema is not None:
            return self.schema
        return Schema(
            dict.fromkeys(x for own in self._input_columns(path).values() for x in own), {}
        )

    def open(self, path: str) -> Data:
        """Open the command's data, or its file to validate on."""
        targets = self._named() if self._has_targets else {}
        columns = {} if holds_arrays(path) else self._table_schema(path).inputs
        return open_data(path, self._args, targets, columns, (*self._inputs,), (*self._outputs,))

    def inputs(self, data: Data) -> Any:
        """Return an array, which may be lazy, or for several inputs a dict of them."""
        inputs, path = self._inputs, data.path
        if isinstance(data, NamedArrays):
            return {x: _checked(data.x[x], end.shape, path, repr(x)) for x, end in inputs.items()}
        if len(inputs) == 1:
            schema = self._table_schema(path) if isinstance(data, TableData) else self.schema
            x = shaped_inputs(data, schema, first_of(inputs).shape, first_of(inputs).dtype)
            self._compare_scale(x, path)
            return x
        if not isinstance(data, TableData):
            raise ValueError(f"the model has the inputs {listed(inputs)}, so it needs a .npz file")
        table = data.inputs(schema := self._table_schema(path), np.float64)
        return _divided(table, schema.inputs, self._input_columns(path))

    def targets(self, data: Data) -> Any:
        """Return an array or, for several outputs, a dict for those that have targets."""
        outputs = self._outputs
        if isinstance(data, NamedArrays):
            return data.targets()
        if isinstance(data, ImageData) and self.schema is None:
            chosen = self._given or [x for x, end in outputs.items() if len(end.shape) <= 1]
            if len(chosen) != 1:
                raise ValueError(
                    f"say with --target which of the outputs {listed(outputs)} has the classes of "
                    f"{data.path}"
                )
            return {chosen[0]: data.numbered(max([*outputs[chosen[0]].shape, 2]))}
        if len(outputs) > 1 and not isinstance(data, TableData):
            raise ValueError(
                f"the model has the outputs {listed(outputs)}, so it needs a .npz file"
            )
        y = data.targets(named := self._named(), self._model.dtype)
        return _divided(y, named, self._target_columns()) if len(outputs) > 1 else y

    def _compare_scale(self, x: Any, path: str) -> None:
        """Warn of pixels up to 255 for a model that learned from those up to 1, or the reverse."""
        scale = self._model.get_weights().get("standardize/input_scale") if x.ndim == 4 else None
        if scale is not None and np.any(scale != 1):
            spreads = np.std(np.asarray(x[:_SAMPLED_IMAGES]), (0, 1, 2), dtype=float)
            # A channel may be constant, as an opaque image's alpha is, or in units of its own.
            ratio = float(np.max(spreads / scale))
            if ratio and not 1 / _ODD_SCALE < ratio < _ODD_SCALE:
                note(
                    f"warning: {path} has {ratio:.3g} times the spread of the model's training data"
                )


def _divided(table: Array, columns: Columns, ends: Mapping[str, list[str]]) -> dict[str, Array]:
    places = {name: index for index, name in enumerate(columns)}
    return {end: table[:, [places[name] for name in names]] for end, names in ends.items()}


def part_of(data: Data, args: Namespace, doing: str) -> Data:
    """Return the part of some data that ``--part`` names, which is by default its test part."""
    if data.test is None:
        if args.part:
            raise ValueError(f"{args.data} has no test part, so leave --part out")
        return data
    if args.part is None:
        note(f"{doing} the test part of {args.data}; --part train takes the other")
    return data if args.part == "train" else data.test
