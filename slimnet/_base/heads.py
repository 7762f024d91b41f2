"""The arrays that attention's kernels work on, on any device.

All are contiguous. The shapes are in terms of B examples, T queries, S keys and H heads. The result
and the gradients are laid out like the queries, the keys and the values.
"""

from __future__ import annotations

from typing import Any, NamedTuple


class Heads(NamedTuple):
    """What both passes share."""

    queries: Any  # [B, T, H, size]
    keys: Any  # [B, S, H, size]
    values: Any  # [B, S, H, size of a value]
    masks: Any  # [any number, T or 1, S or 1], added to the scaled scores; or None
    mask_of: Any  # int64 [B, H], on the host: which of the masks each head has; or None
    scale: float
    fill: float  # The score where a mask is minus infinity.
    is_causal: bool  # Whether query t sees only the keys up to t.
    empty_is_zero: bool  # Whether scores that are all minus infinity give zeros, or NaN.
