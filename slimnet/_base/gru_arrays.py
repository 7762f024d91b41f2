"""The arrays that a GRU's kernels work on, on any device.

All are contiguous and time comes first. The shapes are in terms of T steps, B examples and U units.
The two gates lie in the order z, r.
"""

from __future__ import annotations

from typing import Any, NamedTuple


class GruCell(NamedTuple):
    """What both passes over a sequence share."""

    to_gates: Any  # [U, 2U]
    to_candidate: Any  # [U, U]
    inner_bias: Any  # [U] if the reset gate comes after the candidate's product, else None
    lengths: Any  # int32 [B] or None. Step t of example b is skipped unless t < lengths[b].
    reverse: bool


class GruSteps(NamedTuple):
    """What the forward pass writes. But for the states, it is zero at a skipped step."""

    gates: Any  # [T, B, 2U], after the sigmoid
    candidate: Any  # [T, B, U], after tanh
    recalled: Any  # [T, B, U]: r * h, or with an inner bias, h @ to_candidate + inner_bias
    earlier_h: Any  # [T, B, U], the state that each step starts from
    y: Any = None  # [T, B, U]. The backward pass needs neither this nor the next.
    last_h: Any = None  # [B, U]


class GruGradients(NamedTuple):
    """The gradients that the backward pass writes. They are zero at a skipped step."""

    by_gates: Any  # [T, B, 2U], before the sigmoid
    by_candidate: Any  # [T, B, U], before tanh
    by_recalled: Any  # [T, B, U]; [T, B, 0] without an inner bias
    by_h: Any  # [B, U], by the first state
