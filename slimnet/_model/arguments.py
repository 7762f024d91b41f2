"""Checks of the plain arguments that several methods take."""

from __future__ import annotations

import math
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np


def positive_integer(value: Any, name: str) -> int:
    """Return an argument that counts something."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"`{name}` must be an integer, not {value!r:.80}")
    if int(value) < 1:
        raise ValueError(f"`{name}` must be at least 1, not {value}")
    return int(value)


def non_negative(value: Any, name: str) -> float:
    """Return an argument that is a finite number, zero or more."""
    if isinstance(value, np.ndarray) and not value.ndim:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r:.80}")
    if not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be finite and not negative, but is {value}")
    return float(value)


def as_scopes(scopes: Any, name: str) -> tuple[str, ...]:
    """Return an argument that is one scope or several."""
    items = (
        tuple(scopes) if isinstance(scopes, Iterable) and not isinstance(scopes, str) else (scopes,)
    )
    if not all(isinstance(item, str) for item in items):
        raise TypeError(f"`{name}` is a list of scopes, such as ['conv1'], not {scopes!r:.80}")
    return items
