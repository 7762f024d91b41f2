"""Tables for people, as text for a terminal and as HTML for a notebook."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape
from typing import NamedTuple

Row = Sequence[str]


class Table(NamedTuple):
    """Its first column is aligned to the left, and the others to the right."""

    header: Row
    sections: Sequence[Sequence[Row]]
    notes: Sequence[str] = ()

    def text(self) -> str:
        """Return the rows, with rules between the sections."""
        sections = [[self.header], *filter(None, self.sections)]
        rows = [row for section in sections for row in section]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]

        def line(row: Row) -> str:
            cells = map(str.rjust, row[1:], widths[1:])
            return "  ".join([row[0].ljust(widths[0]), *cells]).rstrip()

        rule = "\n" + "-" * (sum(widths) + 2 * len(widths) - 2) + "\n"
        body = rule.join("\n".join(map(line, section)) for section in sections)
        return "\n".join([body, *self.notes])

    def html(self) -> str:
        """Return markup in which every cell and note is text, whatever it holds."""

        def line(row: Row, tag: str) -> str:
            cells = (
                f'<{tag} style="text-align: {"right" if index else "left"}">{escape(cell)}</{tag}>'
                for index, cell in enumerate(row)
            )
            return f"<tr>{''.join(cells)}</tr>"

        head = f"<thead>{line(self.header, 'th')}</thead>"
        bodies = "".join(
            f"<tbody>{''.join(line(row, 'td') for row in section)}</tbody>"
            for section in self.sections
        )
        notes = "".join(f"<p>{escape(note)}</p>" for note in self.notes)
        # These classes keep a notebook from typesetting what stands between dollar signs.
        table = f"<table>{head}{bodies}</table>"
        return f'<div class="tex2jax_ignore mathjax_ignore">{table}{notes}</div>'
