"""A CSV file as named columns of text, whichever way a spreadsheet has laid it out."""

from __future__ import annotations

import csv
import io
import re
import unicodedata
from argparse import Namespace
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from statistics import median_low
from typing import Any, NamedTuple

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._cli.outcome import listed
from slimnet._cli.tables.numerals import looks_numeric

# Among equals the first wins: commas also stand in numbers and in titles.
_DELIMITERS = "\t;|,"
_SAMPLED_ROWS, _MOST_TITLE_ROWS = 60, 30
_TOTALS = {"total", "totals", "grand total", "sum"}


def folded(text: str) -> str:
    """Return what is left of a name when case, spacing and Unicode's variants do not count."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("_", " ").split())


class Column(NamedTuple):
    """The cell of row ``i`` is ``texts[codes[i]]``, so each distinct text is worked on once."""

    name: str
    texts: list[str]
    codes: Array

    @property
    def counts(self) -> Array:
        """How many cells have each text."""
        return np.bincount(self.codes, minlength=len(self.texts))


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

    def fault(self, column: Column, is_bad: Any, what: str) -> ValueError:
        """Return the error for the first cell whose text is marked. `what` follows that text."""
        index = np.asarray(is_bad)[column.codes].argmax()
        text = column.texts[column.codes[index]]
        cause = f"{text!r:.60} {what}" if text else "the cell is empty"
        return ValueError(
            f"{self.path}, row {self.row_numbers[index]}, column {column.name!r}: {cause}"
        )


class _Layout(NamedTuple):
    """One way to read a file. The likeliest has the greatest `merit`."""

    merit: tuple[int, ...]
    delimiter: str
    header: list[str]
    header_row: int
    width: int


def _records(stream: io.StringIO, delimiter: str) -> Any:
    stream.seek(0)
    return csv.reader(stream, delimiter=delimiter, skipinitialspace=True)


def _layout(stream: io.StringIO, delimiter: str, wanted: set[str], n_titles: int) -> _Layout:
    """Find the header: the first row with the most wanted names that is too full for a title."""
    numbered = enumerate(_records(stream, delimiter), start=1)
    filled = ((row, cells) for row, cells in numbered if "".join(cells).strip())
    sample = {row: [cell.strip() for cell in cells] for row, cells in islice(filled, _SAMPLED_ROWS)}
    n_filled = {row: sum(map(bool, cells)) for row, cells in sample.items()}
    usual = median_low(list(n_filled.values())[len(sample) // 2 :] or [0])

    def merit(row: int) -> tuple[int, bool]:
        # pandas and R leave the column of row names without a name.
        n_cells = n_filled[row] + (not sample[row][0] and n_filled[row] > 1)
        return len(wanted.intersection(map(folded, sample[row]))), n_cells >= usual

    if not sample:
        return _Layout((), delimiter, [], 0, 0)
    row = max(islice(sample, n_titles + 1), key=merit)
    header = sample[row]
    n_fitting = sum(
        len(cells) > 1 and not any(cells[len(header) :]) for n, cells in sample.items() if n >= row
    )
    width = max(len(cells) for n, cells in sample.items() if n >= row)
    return _Layout((merit(row)[0], len(header) > 1 and n_fitting), delimiter, header, row, width)


def _text_of(path: str, encoding: str) -> str:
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
    return text.removeprefix("\ufeff")


def _columns(stream: io.StringIO, layout: _Layout, n_skipped: int) -> list[Column]:
    try:
        import pandas
    except ImportError as error:
        raise ImportError("a CSV file needs pandas, which the `csv` extra installs") from error

    for _ in islice(_records(stream, layout.delimiter), n_skipped):
        pass
    try:
        frame = pandas.read_csv(
            stream, sep=layout.delimiter, names=range(layout.width), dtype=object, na_filter=False,
            skip_blank_lines=False, skipinitialspace=True, index_col=False,
        )  # fmt: skip
    except pandas.errors.ParserError as error:
        if found := re.search(r"fields in line (\d+)", str(error)):
            raise csv.Error(_too_long(n_skipped + int(found[1]), layout.delimiter)) from None
        if found := re.search(r"inside string starting at row (\d+)", str(error)):
            row = n_skipped + int(found[1]) + 1
            raise csv.Error(f"row {row} opens a quote that is never closed") from None
        raise csv.Error(error) from None
    cells, columns = frame.to_numpy(), []
    for index, name in enumerate(layout.header + [""] * (layout.width - len(layout.header))):
        codes, texts = pandas.factorize(cells[:, index])
        distinct = texts.tolist()
        if (stripped := list(map(str.strip, distinct))) != distinct:
            merged, texts = pandas.factorize(np.array(stripped, object))
            codes, distinct = merged[codes], texts.tolist()
        columns.append(Column(name, distinct, codes.astype(np.int32)))
    return columns


def _too_long(row: int, delimiter: str) -> str:
    return f"row {row} has more cells than the header; a {delimiter!r} within a cell needs quotes"


def _is_filled(column: Column) -> Any:
    empty = column.texts.index("") if "" in column.texts else -1
    return np.not_equal(column.codes, empty)


def _without_blank_rows(column: Column, is_kept: Array) -> Column:
    used, codes = np.unique(column.codes[is_kept], return_inverse=True)
    texts = np.array(column.texts, object)[used].tolist()
    return Column(column.name, texts, codes.astype(np.int32))


def _is_data(header: list[str], wanted: set[str]) -> bool:
    """Tell whether the first row is an example. pandas numbers its columns from 0 by default."""
    is_numbered = header == [str(index) for index in range(len(header))]
    is_named = is_numbered or not wanted.isdisjoint(map(folded, header))
    return not is_named and 2 * sum(map(looks_numeric, header)) >= len(header)


def _check_unnamed(columns: list[Column], rows: Array, delimiter: str) -> None:
    """Refuse cells under no name, but for the row names that pandas and R write first."""
    for index, column in enumerate(columns[1:], start=1):
        if not column.name and any(column.texts):
            row = rows[_is_filled(column).argmax()]
            if any(later.name for later in columns[index:]):
                raise csv.Error(f"column {index + 1} has no name, but row {row} has a cell in it")
            raise csv.Error(_too_long(row, delimiter))


def _check_no_totals(columns: list[Column], rows: Array) -> None:
    for _, texts, codes in columns if len(rows) > 2 else ():
        last = texts[codes[-1]]
        if folded(last).rstrip(":") in _TOTALS and np.count_nonzero(codes == codes[-1]) == 1:
            raise csv.Error(f"row {rows[-1]} is marked {last!r}, so it is no example; remove it")


def _sheet(path: str, args: Namespace, wanted: set[str]) -> Sheet:
    stream = io.StringIO(_text_of(path, args.encoding))
    # With no header below it, a title could not be told from a row that lacks cells.
    n_titles = 0 if args.no_header else _MOST_TITLE_ROWS
    layouts = (_layout(stream, each, wanted, n_titles) for each in args.delimiter or _DELIMITERS)
    layout = max(layouts, key=lambda layout: layout.merit)
    if not layout.header:
        raise csv.Error("it is empty")
    n_skipped = layout.header_row
    if args.no_header:
        n_skipped -= 1
        layout = layout._replace(header=[f"column{n + 1}" for n in range(layout.width)])
    elif _is_data(layout.header, wanted):
        raise csv.Error(
            f"row {n_skipped} has numbers where the columns' names should be; "
            "add a header, or pass --no-header"
        )
    columns = _columns(stream, layout, n_skipped)
    is_kept = np.logical_or.reduce([_is_filled(column) for column in columns])
    if not is_kept.any():
        raise csv.Error("it has no rows below its header")
    if not is_kept.all():
        columns = [_without_blank_rows(column, is_kept) for column in columns]
    rows = np.flatnonzero(is_kept) + n_skipped + 1
    _check_unnamed(columns, rows, layout.delimiter)
    _check_no_totals(columns, rows)
    kept = [each for each in columns if (any(each.texts) if args.no_header else each.name)]
    return Sheet(path, kept, rows, layout.delimiter)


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
