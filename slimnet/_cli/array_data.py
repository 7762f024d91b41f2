"""Examples in NumPy's files, or in a folder in MNIST's format."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from tokenize import TokenError
from typing import Any, BinaryIO

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._cli.outcome import listed
from slimnet._data.arrays import as_numbers, check_finite, chunks, first_fraction
from slimnet._data.datasets import read_idx
from slimnet._data.labels import are_class_numbers, codes_of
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


class _Archive:
    """A ``.npz`` file, whose keys count in any letter case."""

    def __init__(self, file: BinaryIO) -> None:
        self._arrays = np.lib.npyio.NpzFile(file)
        self.keys: list[str] = self._arrays.files
        self._by_lower = {key.lower(): key for key in self.keys}

    def find(self, names: Iterable[str]) -> str | None:
        """Return the key of the first of these arrays that it has."""
        found = (name if name in self.keys else self._by_lower.get(name.lower()) for name in names)
        return next(filter(None, found), None)

    def test_key(self, key: str | None) -> str | None:
        name = (key or "").lower()
        return self.find([name.replace("train", "test") if "train" in name else f"{name}_test"])

    def read(self, key: str | None) -> Any:
        return None if key is None else np.asarray(self._arrays[key])

    def lack_of(self, name: str) -> ValueError:
        return ValueError(f"it has no array {name!r}, only {listed(self.keys)}")


def _spellings(*names: str) -> list[str]:
    return [each for name in names for each in (name, f"{name}_train", f"train_{name}")]


class NamedArrays:
    """An array for each of a model's inputs, and for some of its outputs."""

    def __init__(
        self, path: str, x: dict[str, Array], y: dict[str, Any], test: NamedArrays | None = None
    ) -> None:
        self.path, self.test, self._y = path, test, y
        self.x = {name: as_numbers(array, f"{name!r} of {path}") for name, array in x.items()}
        given = {**self.x, **{f"{name} (target)": y[name] for name in y if y[name] is not None}}
        counts = {name: array.shape[:1] for name, array in given.items()}
        if len(set(counts.values())) > 1 or not all(each.size and each.ndim for each in x.values()):
            shapes = {name: array.shape for name, array in given.items()}
            raise ValueError(f"{path} needs as many examples in each array, but has {shapes}")
        for name, array in self.x.items():
            with _reading(path):
                check_finite(array, np.float64, name)

    def targets(self) -> dict[str, Array]:
        """Return the targets that there are, by output."""
        if not (found := {name: y for name, y in self._y.items() if y is not None}):
            raise ValueError(f"{self.path} has no targets: no array is called {listed(self._y)}")
        return found


def _target_keys(
    archive: _Archive, outputs: Sequence[str], targets: Sequence[str]
) -> dict[str, str | None]:
    """Find each output's array. `targets` picks among several outputs, or names a lone one's."""
    if len(outputs) == 1 and not targets:
        return {outputs[0]: archive.find([*_spellings(*outputs), *_TARGET_KEYS])}
    keys = {name: archive.find(_spellings(name)) for name in targets or outputs}
    if lacking := [name for name in targets if keys[name] is None]:
        raise archive.lack_of(lacking[0])
    return keys if len(outputs) > 1 else {outputs[0]: keys[targets[0]]}


def _read_named(
    path: str, inputs: Sequence[str], outputs: Sequence[str], targets: Sequence[str]
) -> NamedArrays:
    with open(path, "rb") as file, _reading(path):
        archive, usual = _Archive(file), _INPUT_KEYS * (len(inputs) == 1)
        x_keys = {name: archive.find([*_spellings(name), *usual]) for name in inputs}
        if lacking := [name for name, key in x_keys.items() if key is None]:
            raise archive.lack_of(lacking[0])
        # A state may have one name on its way in and out, but is no target of itself.
        found = _target_keys(archive, outputs, targets)
        y_keys = {name: None if key in x_keys.values() else key for name, key in found.items()}
        x, y = ({name: archive.read(key) for name, key in k.items()} for k in (x_keys, y_keys))
        x_test, y_test = (
            {name: archive.read(archive.test_key(key)) for name, key in keys.items()}
            for keys in (x_keys, y_keys)
        )
    has_test = all(array is not None for array in x_test.values())
    test = NamedArrays(f"{path} (test part)", x_test, y_test) if has_test else None
    return NamedArrays(path, x, y, test)


def _read_npz(
    path: str, target: str | None, y: Array | None, inputs: Sequence[str], outputs: Sequence[str]
) -> ArrayData:
    with open(path, "rb") as file, _reading(path):
        archive = _Archive(file)
        y_key = archive.find([target] if target else [*_TARGET_KEYS, *_spellings(*outputs)])
        rest = [key for key in archive.keys if key != y_key]
        x_key = archive.find([*_INPUT_KEYS, *_spellings(*inputs), *rest * (len(rest) == 1)])
        if x_key is None or (target and y_key is None):
            raise archive.lack_of("x" if x_key is None else target or "")
        x, y = archive.read(x_key), archive.read(y_key) if y is None else y
        x_test, y_test = (archive.read(archive.test_key(key)) for key in (x_key, y_key))
    test = None if x_test is None else ArrayData(f"{path} (test part)", x_test, y_test)
    return ArrayData(path, x, y, test)


def read_arrays(
    path: str, ending: str, targets: Sequence[str], inputs: Sequence[str], outputs: Sequence[str]
) -> ArrayData | NamedArrays:
    """Read a ``.npy`` or a ``.npz`` file, or else a folder, for a model with these ends."""
    if len(targets) > 1 >= len(outputs):
        raise ValueError(f"{path} takes one --target: an array with a column for each")
    if ending == ".npz" and max(len(inputs), len(outputs)) > 1:
        return _read_named(path, inputs, outputs, targets)
    target = targets[0] if targets else None
    is_file = target is not None and target.lower().endswith(".npy")
    y = _read_npy(target) if target and is_file else None
    if ending == ".npz":
        return _read_npz(path, None if is_file else target, y, inputs, outputs)
    if ending == ".npy":
        if target and not is_file:
            raise ValueError(f"the --target of {path} is another .npy file, not {target!r}")
        return ArrayData(path, _read_npy(path), y)
    if target:
        raise ValueError(f"the folder {path} has its own labels, so leave --target out")
    training, test = read_idx(path)
    return ArrayData(path, *training, ArrayData(f"{path} (test part)", *test))
