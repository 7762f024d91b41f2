"""Numbers as spreadsheets write them: with a decimal point or comma, and perhaps in groups."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np

from slimnet._base.dtypes import Array

_OTHER_MARK = {".": ",", ",": "."}
_SPACERS = " '’\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
_NUMBER = {
    mark: re.compile(
        rf"[-+−]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{other}{_SPACERS}][0-9]{{3}})+)"
        rf"(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?"
    )
    for mark, other in _OTHER_MARK.items()
}
_TO_PLAIN = {
    mark: str.maketrans(f"{mark}−", ".-", other + _SPACERS) for mark, other in _OTHER_MARK.items()
}
_WITHOUT_PLAIN = {mark: str.maketrans("", "", f"-+0123456789eE{mark}") for mark in _OTHER_MARK}
# A number with a currency, a percent sign, brackets or a unit.
_DECORATED = re.compile(r"\W{0,3}\d[\d.,'’\s]{0,40}(?:[eE][-+]?\d+)?(?:\W{1,2}|\s[^\d\s]{1,4})?")
_MOST_VOTES = 9


def looks_numeric(text: str) -> bool:
    """Tell whether a text is meant as an amount, even if it cannot be read as it stands."""
    return _DECORATED.fullmatch(text) is not None or is_plain_number(text)


def is_plain_number(text: str) -> bool:
    """Tell whether a spreadsheet takes a text for a number, and so for no formula."""
    return any(pattern.fullmatch(text) for pattern in _NUMBER.values())


def _marks(text: str) -> list[str]:
    return [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(text)]


def is_ambiguous(text: str) -> bool:
    """Tell whether a number depends on the decimal mark, as 1,234 does."""
    return ("." in text or "," in text) and len(_marks(text)) == 2


def decimal_mark(texts: Iterable[str]) -> str | None:
    """Return the mark that most of these numbers can only be read with, if any has to be."""
    options = (_marks(text) for text in texts if "." in text or "," in text)
    votes = Counter(islice((marks[0] for marks in options if len(marks) == 1), _MOST_VOTES))
    return max(votes, key=votes.__getitem__, default=None)


def parsed(texts: Sequence[str], mark: str) -> Array:
    """Return the value of each text, or NaN."""
    # Python also takes "inf", "1_0" and the digits of other scripts, which this rules out.
    if not "".join(texts).translate(_WITHOUT_PLAIN[mark]):
        with suppress(ValueError):
            return np.array(texts if mark == "." else [t.replace(",", ".") for t in texts], float)
    is_number, to_plain = _NUMBER[mark].fullmatch, _TO_PLAIN[mark]
    return np.array(
        [text.translate(to_plain) if is_number(text) else "nan" for text in texts], float
    )
