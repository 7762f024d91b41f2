"""Examples in NumPy's files, or in a folder in MNIST's format."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from tokenize import TokenError
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._cli.labels import are_class_numbers, codes_of
from slimnet._cli.outcome import listed
from slimnet._data.arrays import as_numbers, check_finite, chunks, first_fraction
from slimnet._data.datasets import read_idx
from slimnet._data.schema import Columns, Schema

_INPUT_KEYS = ("x", "x_train", "train_x", "images", "train_images", "inputs", "data", "arr_0")
_TARGET_KEYS = ("y", "y_train", "train_y", "labels", "train_labels", "targets", "target", "arr_1")


def _is_one_hot(y: Array) -> bool:
    return (y.ndim == 2 and y.shape[1] > 1 and y.dtype.kind in "fiub") and all(
        np.isin(chunk, (0, 1)).all() and (chunk.sum(1) == 1).all() for _, chunk in chunks(y)
    )


def _holds_classes(values: Array) -> bool:
    if values.dtype.kind in "Ub":
        return True
    if first_fraction(values) is not None:
        return False
    distinct = np.unique(np.concatenate([np.unique(chunk) for _, chunk in chunks(values)]))
    is_counted = np.array_equal(distinct, range(len(distinct))) and 2 * len(distinct) <= values.size
    return is_counted or are_class_numbers(distinct, values.size)


class ArrayData:
    """Inputs, and perhaps their targets.

    Attributes
    ----------
    test : ArrayData or None
        The part that the data itself sets aside.
    """

    def __init__(self, path: str, x: Array, y: Array | None, test: ArrayData | None = None) -> None:
        self.path, self.test = path, test
        self._x, self._given = as_numbers(x, path), y
        if not x.ndim or not x.size:
            raise ValueError(f"{path} holds no examples: its array has shape {x.shape}")

    @property
    def _y(self) -> Array:
        y, name = self._given, f"the targets of {self.path}"
        if y is None:
            raise ValueError(
                f"{self.path} has no targets; name their array or their .npy file with --target"
            )
        if y.shape[:1] != self._x.shape[:1] or not y.size:
            raise ValueError(
                f"there are {len(self._x):,} examples, but {name} have shape {y.shape}"
            )
        if y.dtype.kind in "SU":
            return np.char.decode(y) if y.dtype.kind == "S" else y
        check_finite(as_numbers(y, name), np.float64, "y")
        return y

    def _columns(self, has_classes: bool) -> Array:
        y = self._y
        return (y.argmax(1) if has_classes and _is_one_hot(y) else y).reshape(len(y), -1)

    def task(self) -> str:
        """Return what the targets call for."""
        y = self._y
        parts = [y] if y.ndim > 2 else self._columns(True).T
        return "classify" if all(map(_holds_classes, parts)) else "regress"

    def schema(self, task: str) -> Schema | None:
        """Learn the classes, for a new model. Targets for each pixel or step have no names."""
        if self._y.ndim > 2:
            return None
        classifies = task == "classify"
        columns = self._columns(classifies).T
        names = ["y"] if len(columns) == 1 else [f"y{index}" for index in range(len(columns))]
        classes = [np.unique(column).tolist() if classifies else None for column in columns]
        return Schema({}, dict(zip(names, classes, strict=True)))

    def inputs(self, schema: Schema | None, dtype: Any) -> Array:
        """Return the inputs as they are, once they are seen to be finite."""
        try:
            check_finite(self._x, dtype, "x")
        except ValueError as error:
            raise ValueError(f"{self.path}: {error}") from None
        return self._x

    def targets(self, named: Columns, dtype: Any) -> Array:
        """Return the targets: as they are, or as a column of indices for each list of labels."""
        classes = [labels for labels in named.values() if labels is not None]
        if not classes:
            return as_numbers(self._y, f"the target of {self.path}")
        columns = self._columns(len(classes) == 1).T
        if len(columns) != len(classes):
            raise ValueError(
                f"{self.path} has {len(columns)} targets, and the model has {len(classes)}"
            )
        found = []
        for column, labels in zip(columns, classes, strict=True):
            distinct, inverse = np.unique(column, return_inverse=True)
            codes = codes_of(distinct.tolist(), labels)[inverse]
            if codes.min() < 0:
                raise ValueError(
                    f"{self.path}: example {codes.argmin()} has the label "
                    f"{column[codes.argmin()].item()!r}, which is none of {listed(labels)}"
                )
            found.append(codes)
        return np.column_stack(found)


@contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except (
        ValueError, EOFError, NotImplementedError, TokenError, zipfile.BadZipFile, zlib.error,
    ) as error:  # fmt: skip
        cause = str(error)
        if "pickle" in cause or "Python objects" in cause:
            cause = "it is not an array of numbers or strings, and Python objects are never loaded"
        raise ValueError(f"cannot read {path}: {cause}") from None


def _read_npy(path: str) -> Array:
    with _reading(path):
        return np.lib.format.open_memmap(path, "r")  # type: ignore[no-untyped-call,no-any-return,unused-ignore]


def _read_npz(path: str, target: str | None, y: Array | None) -> ArrayData:
    with open(path, "rb") as file, _reading(path):
        archive = np.lib.npyio.NpzFile(file)
        keys = {key.lower(): key for key in archive.files}

        def first_of(names: Sequence[str]) -> str | None:
            return next((keys[name] for name in names if name in keys), None)

        def test_part(key: str | None) -> Array | None:
            name = (key or "").lower()
            other = first_of([name.replace("train", "test") if "train" in name else f"{name}_test"])
            return None if other is None else np.asarray(archive[other])

        y_key = (
            target
            if target in archive.files
            else first_of([target.lower()] if target else _TARGET_KEYS)
        )
        rest = [key for key in archive.files if key != y_key]
        x_key = first_of(_INPUT_KEYS) or (rest[0] if len(rest) == 1 else None)
        if x_key is None or (target and y_key is None):
            missing = "x" if x_key is None else target
            raise ValueError(f"it has no array {missing!r}, only {listed(archive.files)}")
        x, x_test, y_test = np.asarray(archive[x_key]), test_part(x_key), test_part(y_key)
        y = np.asarray(archive[y_key]) if y is None and y_key else y
    test = None if x_test is None else ArrayData(f"{path} (test part)", x_test, y_test)
    return ArrayData(path, x, y, test)


def read_arrays(path: str, ending: str, targets: Sequence[str]) -> ArrayData:
    """Read a ``.npy`` or a ``.npz`` file, or else a folder."""
    if len(targets) > 1:
        raise ValueError(f"{path} takes one --target: an array with a column for each")
    target = targets[0] if targets else None
    is_file = target is not None and target.lower().endswith(".npy")
    y = _read_npy(target) if target and is_file else None
    if ending == ".npz":
        return _read_npz(path, None if is_file else target, y)
    if ending == ".npy":
        if target and not is_file:
            raise ValueError(f"the --target of {path} is another .npy file, not {target!r}")
        return ArrayData(path, _read_npy(path), y)
    if target:
        raise ValueError(f"the folder {path} has its own labels, so leave --target out")
    training, test = read_idx(path)
    return ArrayData(path, *training, ArrayData(f"{path} (test part)", *test))
