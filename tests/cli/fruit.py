"""A made-up table, and the model that ``slimnet train`` made of it."""

import csv
import io
from pathlib import Path

VERSION_2 = Path(__file__).with_name("version_2.slimnet")
KINDS = [["apple", "pear", "pêche"][index % 3] for index in range(120)]
HEADER = ["mass", "sugar content", "skin", "kind"]
ROWS = [
    [
        str(1000 + 37 * index % 1000),
        f"{index % 3 - 0.9 + index % 7 / 20:.2f}",
        ["red", "pale green"][index % 2],
        kind,
    ]
    for index, kind in enumerate(KINDS)
]
SCHEMA = {
    "inputs": {"mass": None, "sugar content": None, "skin": ["pale green", "red"]},
    "targets": {"kind": ["apple", "pear", "pêche"]},
}


def as_text(rows, **dialect):
    stream = io.StringIO()
    csv.writer(stream, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return stream.getvalue()


def with_cell(row, column, text):
    """Return the table with one cell changed. Rows count as in a spreadsheet."""
    rows = [list(cells) for cells in (HEADER, *ROWS)]
    rows[row - 1][HEADER.index(column)] = text
    return as_text(rows)


def write(name, contents):
    text = contents if isinstance(contents, str | bytes) else as_text(contents)
    Path(name).write_bytes(text.encode() if isinstance(text, str) else text)


def read(name):
    with open(name, encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


TEXT = as_text([HEADER, *ROWS])
