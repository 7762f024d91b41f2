"""A sheet's columns as a network's inputs and targets."""

from __future__ import annotations

import re
from argparse import Namespace
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._cli.labels import (
    MOST_NUMBERED_CLASSES,
    are_class_numbers,
    codes_of,
    labels_among,
    near_twins,
)
from slimnet._cli.outcome import listed, note
from slimnet._cli.tables import numerals
from slimnet._cli.tables.sheets import Column, Sheet
from slimnet._data.schema import Columns, Label, Schema

# What R, NumPy, databases and spreadsheets write for a value that they lack.
_MISSING = re.compile(r"|n/?a|nan|null|<na>|#n/a|#[a-z/0]+[!?]", re.IGNORECASE)
_PADDED = re.compile(r"0[0-9]+")
_SAMPLED_CELLS = 25
_MOST_GUESSED_CATEGORIES, _MOST_CATEGORIES = 100, 1000
_INPUT_ADVICE = "; if the column holds no amounts, name it in --categorical or in --ignore"


def _holds_amounts(column: Column) -> bool:
    """Tell whether most cells are numbers, in which case the others are mistakes."""
    # Steps of the golden ratio spread over the rows, and fall in with no period of theirs.
    rows = (np.arange(_SAMPLED_CELLS) * (5**0.5 - 1) / 2 % 1 * len(column.codes)).astype(int)
    cells = (column.texts[code] for code in column.codes[rows].tolist())
    texts = [text for text in cells if not _MISSING.fullmatch(text)]
    return 2 * sum(map(numerals.looks_numeric, texts)) >= len(texts)


def _is_blurred(values: Array) -> bool:
    """Tell whether float32 has under a hundred steps for these, as for a minute of timestamps."""
    return bool(0 < np.ptp(values) < 100 * np.finfo(np.float32).eps * np.abs(values).max())


class TableData:
    """Examples in a CSV file. Each cell that is used is checked, and the others are not."""

    test = None

    def __init__(self, sheet: Sheet, args: Namespace) -> None:
        self.sheet, self.path = sheet, sheet.path
        self._args = args

    def _others(self, names: Sequence[str]) -> list[Column]:
        named = {id(self.sheet.find(name)) for name in (*names, *self._args.ignore)}
        others = [column for column in self.sheet.columns if id(column) not in named]
        if not others:
            raise ValueError(f"{self.path} has no column left to take inputs from")
        return others

    def _found(self, names: Sequence[str]) -> list[Column]:
        columns = [self.sheet.find(name) for name in names]
        seen: dict[int, str] = {}
        for name, column in zip(names, columns, strict=True):
            if id(column) in seen:
                raise ValueError(
                    f"{self.path}: the one column {column.name!r} cannot be both "
                    f"{seen[id(column)]!r} and {name!r}"
                )
            seen[id(column)] = name
        return columns

    @cached_property
    def _files_mark(self) -> str | None:
        numeric = filter(_holds_amounts, self.sheet.columns)
        return numerals.decimal_mark(text for column in numeric for text in column.texts)

    def _decimal_mark(self, column: Column) -> str:
        """Return the mark that the column's numbers show, or else the file's other numbers."""
        if "." not in (joined := "".join(column.texts)) and "," not in joined:
            return "."
        if mark := self._args.decimal or numerals.decimal_mark(column.texts) or self._files_mark:
            return str(mark)
        # Where commas part the cells, a point is a decimal point.
        is_usual = self.sheet.delimiter == "," or len(self.sheet.columns) == 1
        is_open = [numerals.is_ambiguous(t) and not (is_usual and "." in t) for t in column.texts]
        if any(is_open):
            advice = "may have decimals or thousands; pass --decimal . or --decimal ,"
            raise self.sheet.fault(column, is_open, advice)
        return "."

    def _values(self, column: Column, dtype: Any, advice: str = "") -> Array:
        """Return the number that each distinct text stands for."""
        mark = self._decimal_mark(column)
        values = numerals.parsed(column.texts, mark)
        if (is_bad := np.isnan(values)).any():
            text = column.texts[is_bad.argmax()]
            if _MISSING.fullmatch(text):
                advice = ", but a missing value; fill it in, or remove the row"
            elif numerals.is_plain_number(text):
                advice = f" where the decimal mark is {mark!r}"
            raise self.sheet.fault(column, is_bad, f"is not a number{advice}")
        if (is_large := np.abs(values) > float(np.finfo(dtype).max)).any():
            raise self.sheet.fault(column, is_large, f"is too large for {np.dtype(dtype).name}")
        return values

    def _codes(self, column: Column, labels: Sequence[Label]) -> Array:
        codes = codes_of(column.texts, labels)
        if (codes < 0).any():
            raise self.sheet.fault(column, codes < 0, f"is none of the model's {listed(labels)}")
        return codes[column.codes]

    def _labels(self, column: Column, is_declared: bool, option: str) -> list[Label]:
        is_missing = [not t or (not is_declared and _MISSING.fullmatch(t)) for t in column.texts]
        if any(is_missing):
            advice = f"stands for a missing value; if it is a label, pass {option}"
            raise self.sheet.fault(column, list(map(bool, is_missing)), advice)
        labels = labels_among(column.texts)
        if not is_declared and (twins := near_twins(labels)):
            rare, usual = sorted(twins, key=lambda t: column.counts[column.texts.index(str(t))])
            advice = f"is nearly {usual!r}; spell them alike or, if they differ, pass {option}"
            raise self.sheet.fault(column, [text == rare for text in column.texts], advice)
        return labels

    def _categories(self, column: Column, is_declared: bool) -> list[Label] | None:
        if not is_declared and _holds_amounts(column):
            return None
        most = min(max(len(column.codes) // 2, 10), _MOST_GUESSED_CATEGORIES)
        if len(column.texts) > (_MOST_CATEGORIES if is_declared else most):
            advice = f"at most {_MOST_CATEGORIES:,} can be categories"
            raise ValueError(
                f"{self.path}, column {column.name!r}: it holds {len(column.texts):,} different "
                f"texts, such as {listed(column.texts[:2])}; "
                + (advice if is_declared else "name it in --ignore or in --categorical")
            )
        return self._labels(column, is_declared, f"--categorical {column.name!r}")

    def _holds_classes(self, column: Column) -> bool:
        """Guess what a target is. Text that is rare among numbers is a mistake, and no class."""
        if not _holds_amounts(column):
            if len(column.texts) > max(len(column.codes) // 2, MOST_NUMBERED_CLASSES):
                raise ValueError(
                    f"{self.path}, column {column.name!r}: most rows have a text of their own, "
                    f"such as {listed(column.texts[:2])}; if so many classes are meant, "
                    "pass --task classify"
                )
            return True
        is_text = ~np.array([numerals.is_plain_number(text) for text in column.texts])
        is_few = len(column.texts) <= MOST_NUMBERED_CLASSES
        if is_text.any() and is_few and column.counts[is_text].min() > 1:
            return True
        values = self._values(column, float, "; if it is a class, pass --task classify")
        is_padded = any(map(_PADDED.fullmatch, column.texts))
        return is_padded or are_class_numbers(np.unique(values), len(column.codes))

    def task(self, targets: Sequence[str]) -> str:
        """Return what these targets call for."""
        columns = self._found(targets)
        if all(map(self._holds_classes, columns)):
            return "classify"
        if not all(map(_holds_amounts, columns)):
            raise ValueError(
                f"the targets {listed(targets)} mix classes and amounts; train a model for each"
            )
        return "regress"

    def schema(self, targets: Sequence[str], task: str | None) -> Schema:
        """Learn the names, the categories and the classes, for a new model."""
        if not targets:
            names = listed(column.name for column in self.sheet.columns)
            raise ValueError(f"say with --target which column of {self.path} to learn: {names}")
        classifies = (task or self.task(targets)) == "classify"
        classes: Columns = {
            column.name: self._labels(column, bool(task), "--task classify") if classifies else None
            for column in self._found(targets)
        }
        declared = {self.sheet.find(name).name for name in self._args.categorical}
        # Finding each by its name refuses a name that two columns have.
        inputs = self._found([column.name for column in self._others(targets)])
        if unused := declared - {column.name for column in inputs}:
            raise ValueError(
                f"--categorical is for inputs, which {listed(sorted(unused))} is not; "
                "for a target, pass --task classify"
            )
        return Schema({c.name: self._categories(c, c.name in declared) for c in inputs}, classes)

    def inputs(self, named: Columns, dtype: Any, unused: Sequence[str]) -> Array:
        """Return the named columns; with no names, all that are not `unused`, in their order."""
        columns = self._found(list(named)) if named else self._others(unused)
        ignored = {self.sheet.find(name).name for name in self._args.ignore}
        if needed := ignored & {column.name for column in columns}:
            raise ValueError(f"--ignore names {listed(sorted(needed))}, which the model reads")
        categories = list(named.values()) or [None] * len(columns)
        widths = [1 if labels is None else len(labels) for labels in categories]
        is_new = self._args.command == "train"
        n_rows, start = len(self.sheet.row_numbers), 0
        x = np.zeros((n_rows, sum(widths)), dtype)
        for column, labels, width in zip(columns, categories, widths, strict=True):
            if labels is None:
                values = self._values(column, dtype, _INPUT_ADVICE if is_new else "")
                x[:, start] = values[column.codes]
                if is_new and x.dtype == np.float32 and _is_blurred(values):
                    note(f"warning: {column.name!r} varies too little for float32; see --dtype")
            else:
                x[np.arange(n_rows), start + self._codes(column, labels)] = 1
            start += width
        return x

    def targets(self, named: Columns, dtype: Any) -> Array:
        """Return a column for each target: its numbers, or the indices of its labels."""
        if not named:
            raise ValueError(f"say with --target which column of {self.path} the model predicts")
        return np.column_stack([
            self._values(column, dtype)[column.codes] if labels is None
            else self._codes(column, labels)
            for column, labels in zip(self._found(list(named)), named.values(), strict=True)
        ])  # fmt: skip
