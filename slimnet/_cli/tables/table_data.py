"""A sheet's columns as a network's inputs and targets."""

from __future__ import annotations

import re
from argparse import Namespace
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._cli.outcome import counted, listed, note
from slimnet._cli.tables import numerals
from slimnet._cli.tables.columns import Column
from slimnet._cli.tables.sheets import Sheet, read_sheet
from slimnet._data.labels import (
    MOST_NUMBERED_CLASSES,
    are_class_numbers,
    codes_of,
    labels_among,
    near_twins,
)
from slimnet._data.schema import MISSING, Columns, Label, Schema

_PADDED = re.compile(r"0[0-9]+")
_MOST_GUESSED_CATEGORIES, _MOST_CATEGORIES = 100, 1000
_INPUT_ADVICE = "; if the column holds no amounts, name it in --categorical or in --ignore"
_UNFILLED = "stands for a missing value, and the model learned from no table with those; fill it in"


class TableData:
    """The examples in a CSV file. Each cell that is read is checked, and the others decide nothing.

    Parameters
    ----------
    targets : dict
        The columns to read as targets, with their labels if those are known. A row that lacks a
        target is left out.
    inputs : dict
        The same of the inputs. If it is empty, they are all columns that no option names.
    """

    test = None

    def __init__(self, path: str, args: Namespace, targets: Columns, inputs: Columns) -> None:
        self.path, self._args = path, args
        self._declared = getattr(args, "categorical", [])
        others = [*(targets or getattr(args, "target", [])), *getattr(args, "copy", [])]
        self.sheet: Sheet = read_sheet(
            path, args, [*others, *inputs, *args.ignore, *self._declared]
        )
        ignored = set(map(self.sheet.find, args.ignore))
        unused = ignored.union(map(self.sheet.find, () if inputs else others))
        names = list(inputs) or [each.name for each in self.sheet.columns if each not in unused]
        if not names:
            raise ValueError(f"{path} has no column left to take inputs from")
        self._inputs, self._targets = self._found(names), self._found(targets)
        if needed := [column.name for column in self._inputs if column in ignored]:
            raise ValueError(f"--ignore names {listed(needed)}, which the model reads")
        self._categorical = {self.sheet.find(name).name for name in self._declared} | {
            self.sheet.find(name).name for name, labels in inputs.items() if labels
        }
        read = {*self._inputs, *self._targets}
        for column in self.sheet.columns:
            # Which cell such a row lacks is not known, unless all that it can lack is a remark.
            if column.short_row and (column in read or column.holds_amounts):
                raise ValueError(
                    f"{path}, row {column.short_row} has fewer cells than the header; "
                    f"an empty cell needs its {self.sheet.delimiter!r} too"
                )
        # Also a row that is left out will come to `predict`.
        self._gappy = {each.name for each in self._inputs if self._gaps(each).any()}
        lacking = [self._lacks(*pair) for pair in zip(self._targets, targets.values(), strict=True)]
        if np.any(lacking):
            self._leave_out(np.any(lacking, 0))

    def _found(self, names: Iterable[str]) -> list[Column]:
        seen: dict[Column, str] = {}
        for name in names:
            if (column := self.sheet.find(name)) in seen:
                both = f"cannot be both {seen[column]!r} and {name!r}"
                raise ValueError(f"{self.path}: the one column {column.name!r} {both}")
            seen[column] = name
        return list(seen)

    def _gaps(self, column: Column) -> Array:
        """Mark the texts of an input that are missing. Among declared labels, NA is one of them."""
        is_declared = column.name in self._categorical
        return np.array([not text for text in column.texts]) if is_declared else column.gaps

    def _lacks(self, target: Column, labels: Sequence[Label] | None) -> Array:
        """Tell for each row whether it has no target. Among texts, NA may be North America."""
        gaps = target.gaps.copy()
        for code in np.flatnonzero(gaps) if not (target.holds_amounts or gaps.all()) else ():
            text, counts = target.texts[code], target.counts
            if labels is not None or self._args.task == "classify" or text == "?":
                gaps[code] = not text or (labels is not None and text not in labels)
            elif text.isalpha() and 2 * counts[code] >= counts[~target.gaps].mean():
                amounts = (each for each in self._inputs if each.holds_amounts)
                if not any(text in each.texts for each in amounts):
                    what = "is as common as a label; if it is one pass --task classify, or else "
                    is_bad = np.arange(len(gaps)) == code
                    raise self.sheet.fault(target, is_bad, f"{what}empty those cells")
        return gaps[target.codes]

    def _leave_out(self, is_lacking: Array) -> None:
        names = listed(column.name for column in self._targets)
        if is_lacking.all():
            raise ValueError(f"{self.path} has no row with a value for {names}")
        rows = self.sheet.row_numbers[is_lacking].tolist()
        note(f"{self.path}: left out {counted(len(rows), 'row')} missing {names}: {listed(rows)}")
        self.sheet = self.sheet.at(~is_lacking)
        self._inputs, self._targets = (
            self._found(each.name for each in columns) for columns in (self._inputs, self._targets)
        )

    @cached_property
    def _shared_mark(self) -> str | None:
        """The mark on which the inputs agree. Targets have no say, since `predict` reads none."""
        amounts = (c for c in self._inputs if c.name not in self._categorical and c.holds_amounts)
        marks = {column.decimal_mark for column in amounts} - {None}
        return marks.pop() if len(marks) == 1 else None

    def _decimal_mark(self, column: Column) -> str:
        if "." not in (joined := "".join(column.texts)) and "," not in joined:
            return "."
        if mark := self._args.decimal or column.decimal_mark or self._shared_mark:
            return str(mark)
        # Where commas part the cells, a point is a decimal point.
        is_usual = self.sheet.delimiter == "," or len(self.sheet.columns) == 1
        is_open = [numerals.is_ambiguous(t) and not (is_usual and "." in t) for t in column.texts]
        if any(is_open):
            advice = "may have decimals or thousands; pass --decimal . or --decimal ,"
            raise self.sheet.fault(column, is_open, advice)
        return "."

    def _values(self, column: Column, dtype: Any = float, advice: str = "") -> Array:
        """Return each row's number in float64, or NaN for a gap. `dtype` must have room for it."""
        mark, values = self._decimal_mark(column), np.full(len(column.texts), np.nan)
        values[~column.gaps] = numerals.parsed(list(compress(column.texts, ~column.gaps)), mark)
        if (is_bad := np.isnan(values) & ~column.gaps).any():
            if numerals.is_plain_number(column.texts[is_bad.argmax()]):
                advice = f" where the decimal mark is {mark!r}"
            raise self.sheet.fault(column, is_bad, f"is not a number{advice}")
        if (is_large := np.abs(values) > float(np.finfo(dtype).max)).any():
            raise self.sheet.fault(column, is_large, f"is too large for {np.dtype(dtype).name}")
        return values[column.codes]

    def _codes(self, column: Column, labels: list[Label], fill: Label | None = None) -> Array:
        codes = codes_of(column.texts, labels)
        if (is_gap := (codes < 0) & column.gaps).any():
            if fill is None:
                raise self.sheet.fault(column, is_gap, _UNFILLED)
            codes[is_gap] = labels.index(fill)
        if (codes < 0).any():
            raise self.sheet.fault(column, codes < 0, f"is none of the model's {listed(labels)}")
        return codes[column.codes]

    def _labels(self, column: Column, texts: list[str], option: str | None) -> list[Label]:
        """Return the labels among these texts. If there is an `option` to confirm them, check."""
        labels = labels_among(texts)
        if option and (twins := near_twins(labels)):
            rare, usual = sorted(twins, key=lambda t: column.counts[column.texts.index(str(t))])
            advice = f"is nearly {usual!r}; spell them alike or, if they differ, pass {option}"
            raise self.sheet.fault(column, [text == rare for text in column.texts], advice)
        return labels

    def _categories(self, column: Column) -> list[Label] | None:
        is_declared = column.name in self._categorical
        if not is_declared and column.holds_amounts:
            return None
        most = min(max(len(column.codes) // 2, 10), _MOST_GUESSED_CATEGORIES)
        texts = list(compress(column.texts, ~self._gaps(column)))
        if len(texts) > (_MOST_CATEGORIES if is_declared else most):
            advice = f"at most {_MOST_CATEGORIES:,} can be categories"
            raise ValueError(
                f"{self.path}, column {column.name!r}: it holds {len(texts):,} different "
                f"texts, such as {listed(texts[:2])}; "
                + (advice if is_declared else "name it in --ignore or in --categorical")
            )
        option = None if is_declared else f"--categorical {column.name!r}"
        return self._labels(column, texts, option) + [MISSING] * (len(texts) < len(column.texts))

    def _holds_classes(self, column: Column) -> bool:
        """Guess what a target is. Text that is rare among numbers is a mistake, and no class."""
        if not column.holds_amounts:
            if len(column.texts) > max(len(column.codes) // 2, MOST_NUMBERED_CLASSES):
                raise ValueError(
                    f"{self.path}, column {column.name!r}: most rows have a text of their own, "
                    f"such as {listed(column.texts[:2])}; if so many classes are meant, "
                    "pass --task classify"
                )
            return True
        if len(column.texts) <= MOST_NUMBERED_CLASSES:
            is_text = ~np.array([numerals.is_plain_number(text) for text in column.texts])
            if is_text.any() and column.counts[is_text].min() > 1:
                return True
        values = self._values(column, advice="; if it is a class, pass --task classify")
        is_padded = any(map(_PADDED.fullmatch, column.texts))
        return is_padded or are_class_numbers(np.unique(values), len(values))

    def task(self) -> str:
        """Return what the targets call for."""
        if all(map(self._holds_classes, self._targets)):
            return "classify"
        if not all(column.holds_amounts for column in self._targets):
            names = listed(column.name for column in self._targets)
            raise ValueError(f"the targets {names} mix classes and amounts; train a model for each")
        return "regress"

    def _fill(self, column: Column, labels: list[Label] | None) -> Label:
        if labels is None:
            return float(np.nanmedian(self._values(column, advice=_INPUT_ADVICE)))
        commonest = np.bincount(self._codes(column, labels, labels[-1])).argmax()
        return MISSING if MISSING in labels else labels[commonest]

    def schema(self, task: str) -> Schema:
        """Learn the names, the categories, the classes and what fills a gap, for a new model."""
        self._check_has_targets()
        option = None if self._args.task else "--task classify"
        classes: Columns = {
            column.name: self._labels(column, column.texts, option) if task == "classify" else None
            for column in self._targets
        }
        if unused := self._categorical - {column.name for column in self._inputs}:
            raise ValueError(
                f"--categorical is for inputs, which {listed(sorted(unused))} is not; "
                "for a target, pass --task classify"
            )
        inputs = {column.name: self._categories(column) for column in self._inputs}
        if empty := [name for name, labels in inputs.items() if labels == [MISSING]]:
            if len(empty) == len(inputs):
                raise ValueError(f"{self.path} has no value in any of the inputs {listed(empty)}")
            note(f"{self.path}: left out {listed(empty)}, where every cell is missing")
            inputs = {name: labels for name, labels in inputs.items() if labels != [MISSING]}
            self._inputs = self._found(inputs)
        if self._gappy.isdisjoint(inputs):
            return Schema(inputs, classes)
        fills = {column.name: self._fill(column, inputs[column.name]) for column in self._inputs}
        flagged = [c.name for c in self._inputs if c.gaps.any() and inputs[c.name] is None]
        return Schema(inputs, classes, fills, flagged)

    def inputs(self, schema: Schema | None, dtype: Any) -> Array:
        """Return the inputs in float64, since a model centres them before it casts them."""
        if schema is None or not schema.inputs:
            schema = Schema(dict.fromkeys(column.name for column in self._inputs), {})
        advice = _INPUT_ADVICE if self._args.command == "train" else ""
        n_rows, flagged, n_filled = len(self.sheet.row_numbers), set(schema.flagged), {}
        x, start = np.zeros((n_rows, len(schema.input_names))), 0
        for column, (name, labels) in zip(self._inputs, schema.inputs.items(), strict=True):
            fill, gaps = schema.fills.get(name), column.gaps
            if labels is not None:
                x[np.arange(n_rows), start + self._codes(column, labels, fill)] = 1
                gaps = gaps & [not text or text not in labels for text in column.texts]
            elif fill is None and gaps.any():
                raise self.sheet.fault(column, gaps, _UNFILLED)
            else:
                x[:, start] = self._values(column, dtype, advice)
                x[gaps[column.codes], start] = fill
            start += len(labels or [None])
            if name in flagged:
                x[:, start], start = gaps[column.codes], start + 1
            if gaps.any():
                n_filled[name] = int(column.counts[gaps].sum())
        if n_filled:
            cells = counted(sum(n_filled.values()), "missing cell")
            note(f"{self.path}: filled in {cells} of {listed(n_filled)}")
        return x

    def _check_has_targets(self) -> None:
        if not self._targets:
            names = listed(column.name for column in self.sheet.columns)
            raise ValueError(f"say with --target which column of {self.path} to learn: {names}")

    def targets(self, named: Columns, dtype: Any) -> Array:
        """Return a column for each target: its numbers, or the indices of its labels."""
        self._check_has_targets()
        return np.column_stack([
            self._values(column, dtype) if labels is None else self._codes(column, labels)
            for column, labels in zip(self._targets, named.values(), strict=True)
        ])  # fmt: skip
