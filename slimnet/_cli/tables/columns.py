"""One column of a table: its texts, which of them stand for no value, and what it holds."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._cli.tables import numerals

# What R, NumPy, databases, spreadsheets and the UCI archive write for a value that they lack.
_MISSING = re.compile(r"|n/?a|nan|null|<na>|#n/a|#[a-z/0]+[!?]|\?", re.IGNORECASE)
_SAMPLED_CELLS = 25


@dataclass(eq=False)
class Column:
    """The cell of row ``i`` is ``texts[codes[i]]``, so each distinct text is worked on once.

    Attributes
    ----------
    short_row : int or None
        The first row that ends before this column. Its cell counts as empty.
    """

    name: str
    texts: list[str]
    codes: Array
    short_row: int | None

    @property
    def counts(self) -> Array:
        """How many cells have each text."""
        return np.bincount(self.codes)

    @property
    def is_filled(self) -> Array:
        """Whether each row has any text."""
        return np.array(list(map(bool, self.texts)))[self.codes]

    @cached_property
    def gaps(self) -> Array:
        """Whether each text stands for a missing value."""
        return np.fromiter(map(bool, map(_MISSING.fullmatch, self.texts)), bool, len(self.texts))

    @cached_property
    def holds_amounts(self) -> bool:
        """Whether most of its values are numbers, in which case the others are mistakes."""
        codes = self.codes[~self.gaps[self.codes]]
        # Steps of the golden ratio spread over the rows, and fall in with no period of theirs.
        places = np.arange(_SAMPLED_CELLS) * (5**0.5 - 1) / 2 % 1 * len(codes)
        sample = codes[places.astype(int)] if len(codes) else ()
        return 2 * sum(numerals.looks_numeric(self.texts[n]) for n in sample) >= _SAMPLED_CELLS

    @cached_property
    def decimal_mark(self) -> str | None:
        """The mark that its numbers show, if they do."""
        return numerals.decimal_mark(self.texts)

    def at(self, is_kept: Array) -> Column:
        """Return the column with only these rows."""
        codes = self.codes[is_kept]
        is_used = np.bincount(codes, minlength=len(self.texts)) > 0
        texts = list(compress(self.texts, is_used))
        return replace(self, texts=texts, codes=(is_used.cumsum(dtype=np.int32) - 1)[codes])
