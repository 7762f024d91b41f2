"""A CSV file as named columns of text, whichever way a spreadsheet has laid it out."""

from __future__ import annotations

import csv
import re
from argparse import Namespace
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count, islice
from pathlib import Path
from statistics import median_low
from typing import Any, NamedTuple

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._cli.outcome import listed
from slimnet._cli.tables.columns import Column
from slimnet._cli.tables.numerals import looks_numeric
from slimnet._data.labels import folded

# Among equals the first wins: commas also stand in numbers and in titles.
_DELIMITERS = "\t;|,"
_SAMPLED_ROWS, _MOST_TITLE_ROWS, _BLOCK_ROWS = 60, 30, 256
_TOTALS = {"total", "totals", "grand total", "sum"}

Records = Iterator[tuple[int, list[str]]]


class Sheet:
    """The named columns of a file, without its blank rows.

    Attributes
    ----------
    row_numbers : array
        The number that a spreadsheet shows beside each row.
    """

    def __init__(self, path: str, columns: list[Column], rows: Array, delimiter: str) -> None:
        self.path, self.columns, self.row_numbers, self.delimiter = path, columns, rows, delimiter
        self._by_folded_name: dict[str, list[Column]] = {}
        for column in columns:
            self._by_folded_name.setdefault(folded(column.name), []).append(column)

    def find(self, name: str) -> Column:
        """Return the one column of this name, or else of a name that differs only in its form."""
        alike = self._by_folded_name.get(folded(name), [])
        found = [column for column in alike if column.name == name] or alike
        if len(found) > 1:
            raise ValueError(f"{self.path} has {len(found)} columns named {name!r}; rename them")
        if not found:
            names = listed(column.name for column in self.columns)
            raise ValueError(f"{self.path} has no column {name!r}; it has {names}")
        return found[0]

    def at(self, is_kept: Array) -> Sheet:
        """Return the sheet with only these rows."""
        columns = [column.at(is_kept) for column in self.columns]
        return Sheet(self.path, columns, self.row_numbers[is_kept], self.delimiter)

    def fault(self, column: Column, is_bad: Any, what: str) -> ValueError:
        """Return the error for the first cell whose text is marked. `what` follows that text."""
        index = np.asarray(is_bad)[column.codes].argmax()
        text = column.texts[column.codes[index]]
        cell = f"{text!r:.60}" if text else "the cell is empty, which"
        return ValueError(
            f"{self.path}, row {self.row_numbers[index]}, column {column.name!r}: {cell} {what}"
        )


class _Layout(NamedTuple):
    """One way to read a file. The likeliest has the greatest `merit`."""

    merit: tuple[int, ...]
    delimiter: str
    header: list[str]
    header_row: int


def _records(lines: list[str], delimiter: str, checks_quotes: bool = False) -> Records:
    """Yield each row that is not blank, with its number."""
    dialect: dict[str, Any] = {"delimiter": delimiter, "skipinitialspace": True}
    reader, start = csv.reader(lines, **dialect), 0
    for row, cells in enumerate(reader, start=1):
        # A stray quote swallows the rows up to the next. Within one line it can do no such harm.
        if checks_quotes and reader.line_num > start + 1:
            try:
                next(csv.reader(lines[start : reader.line_num], strict=True, **dialect))
            except csv.Error:
                raise csv.Error(f"row {row} opens a quote that is never closed") from None
        start = reader.line_num
        if "".join(cells).strip():
            yield row, cells


def _layout(lines: list[str], delimiter: str, wanted: set[str], has_header: bool) -> _Layout:
    """Find the header: the first row with the most wanted names that is too full for a title."""
    records = islice(_records(lines, delimiter), _SAMPLED_ROWS)
    sample = {row: [cell.strip() for cell in cells] for row, cells in records}
    if not sample:
        raise csv.Error("it is empty")
    n_filled = {row: sum(map(bool, cells)) for row, cells in sample.items()}
    usual = median_low(list(n_filled.values())[len(sample) // 2 :])

    def merit(row: int) -> tuple[int, bool]:
        # pandas and R leave the column of row names without a name.
        n_cells = n_filled[row] + (not sample[row][0] and n_filled[row] > 1)
        return len(wanted.intersection(map(folded, sample[row]))), n_cells >= usual

    if has_header:
        row = max(islice(sample, _MOST_TITLE_ROWS + 1), key=merit)
        header, n_wanted = sample[row], merit(row)[0]
    else:
        # With no header below it, a title could not be told from a row that lacks cells.
        width = median_low(map(len, sample.values()))
        row, header, n_wanted = 0, [f"column{n + 1}" for n in range(width)], 0
    n_fitting = sum(
        len(cells) > 1 and not any(cells[len(header) :]) for n, cells in sample.items() if n >= row
    )
    return _Layout((n_wanted, len(header) > 1 and n_fitting), delimiter, header, row)


def _lines_of(path: str, encoding: str) -> list[str]:
    advice = "save it as CSV UTF-8, or give its --encoding, such as cp1252 or utf-16"
    try:
        text = Path(path).read_text(encoding)
    except LookupError:
        raise ValueError(f"--encoding: there is no encoding {encoding!r}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}, line {line}: this is not {encoding} text; {advice}") from None
    if "\0" in text:
        raise ValueError(f"{path} has null bytes, so it is not {encoding} text; {advice}")
    # With a blank line after the last, a quote that is left open there spans lines too.
    return re.findall(".*\n", text.removeprefix("\ufeff") + "\n\n")


def _too_long(row: int, delimiter: str) -> csv.Error:
    advice = f"a {delimiter!r} within a cell needs quotes"
    return csv.Error(f"row {row} has more cells than the header; {advice}")


def _columns(lines: list[str], layout: _Layout) -> tuple[list[Column], Array]:
    """Return what is below the header, and the number of each row."""
    records = (
        each for each in _records(lines, layout.delimiter, True) if each[0] > layout.header_row
    )
    width = max(index for index, name in enumerate(layout.header, start=1) if name)
    texts = [defaultdict[str, int](count().__next__) for _ in range(width)]
    codes, numbers, sizes = [array("i") for _ in texts], array("q"), array("q")
    while block := list(islice(records, _BLOCK_ROWS)):
        for row, cells in block:
            numbers.append(row)
            sizes.append(len(cells))
            if len(cells) != width:
                if "".join(cells[width:]).strip():
                    raise _too_long(row, layout.delimiter)
                cells[width:] = [""] * (width - len(cells))
        by_column = zip(*(cells for _, cells in block), strict=True)
        for known, found, its_cells in zip(texts, codes, by_column, strict=True):
            found.extend(map(known.__getitem__, map(str.strip, its_cells)))
    if not numbers:
        raise csv.Error("it has no rows below its header")
    rows, lengths = np.asarray(numbers), np.asarray(sizes)
    least = np.minimum.accumulate(lengths)
    columns = [
        Column(
            name,
            list(known),
            np.asarray(found),
            int(rows[(least <= n).argmax()]) if least[-1] <= n else None,
        )
        for n, (name, known, found) in enumerate(zip(layout.header, texts, codes, strict=False))
    ]
    # Where the last cell may be empty, one too many can push it out and leave no other trace.
    is_long = lengths > max(len(layout.header), np.median(lengths))
    if is_long.any() and not columns[-1].is_filled[~is_long].all():
        raise _too_long(rows[is_long.argmax()], layout.delimiter)
    return columns, rows


def _is_data(header: list[str], wanted: set[str]) -> bool:
    """Tell whether the first row is an example. pandas numbers its columns from 0 by default."""
    is_numbered = header == [str(index) for index in range(len(header))]
    is_named = is_numbered or not wanted.isdisjoint(map(folded, header))
    return not is_named and 2 * sum(map(looks_numeric, header)) >= len(header)


def _sheet(path: str, args: Namespace, wanted: set[str]) -> Sheet:
    lines, delimiters = _lines_of(path, args.encoding), args.delimiter or _DELIMITERS
    layouts = (_layout(lines, each, wanted, not args.no_header) for each in delimiters)
    layout = max(layouts, key=lambda layout: layout.merit)
    if _is_data(layout.header, wanted):
        raise csv.Error(
            f"row {layout.header_row} has numbers where the columns' names should be; "
            "add a header, or pass --no-header"
        )
    columns, rows = _columns(lines, layout)
    for index, column in enumerate(columns):
        # pandas and R write the names of the rows first.
        if index and not column.name and any(column.texts):
            row = rows[column.is_filled.argmax()]
            raise csv.Error(f"column {index + 1} has no name, but row {row} has a cell in it")
        last = column.texts[column.codes[-1]]
        is_total = folded(last).rstrip(":") in _TOTALS and column.counts[column.codes[-1]] == 1
        if is_total and len(rows) > 2:
            raise csv.Error(f"row {rows[-1]} is marked {last!r}, so it is no example; remove it")
    if args.no_header:
        columns = [each for each in columns if any(each.texts) or each.name in wanted]
    return Sheet(path, [each for each in columns if each.name], rows, layout.delimiter)


def read_sheet(path: str, args: Namespace, names: Sequence[str]) -> Sheet:
    """Read a file whose header is expected to have these names."""
    # Under a wrong delimiter a whole row is one field.
    limit = csv.field_size_limit(2**31 - 1)
    try:
        return _sheet(path, args, set(map(folded, names)))
    except csv.Error as error:
        raise ValueError(f"cannot read {path}: {error}") from None
    finally:
        csv.field_size_limit(limit)
