"""The arrays that an LSTM's kernels work on, on any device.

All are contiguous and time comes first. The shapes are in terms of T steps, B examples, U units
and P outputs, where P is U unless there is a projection. The gates lie in the order i, j, f, o.
"""

from __future__ import annotations

from typing import Any, NamedTuple


class Cell(NamedTuple):
    """What both passes over a sequence share. A clip that is absent is infinite."""

    recurrent: Any  # [P, 4U]
    peepholes: tuple[Any, ...]  # Those of i, f and o, each [U]; or none.
    projection: Any  # [U, P] or None
    projection_bias: Any  # [P] or None
    lengths: Any  # int32 [B] or None. Step t of example b is skipped unless t < lengths[b].
    forget_bias: float
    cell_clip: float
    proj_clip: float
    reverse: bool


class Forward(NamedTuple):
    """What the forward pass writes. `gates`, `y` and `unprojected` are zero at a skipped step."""

    gates: Any  # [T, B, 4U], after their activations
    y: Any  # [T, B, P]
    last_h: Any  # [B, P]
    last_c: Any  # [B, U]
    earlier_h: Any  # [T, B, P], the state that each step starts from
    earlier_c: Any  # [T, B, U]
    unprojected: Any  # [T, B, U], o * tanh(c); [T, B, 0] without a projection


class Backward(NamedTuple):
    """The gradients that the backward pass writes. They are zero at a skipped step."""

    by_gates: Any  # [T, B, 4U], before their activations
    by_h: Any  # [B, P], by the first state
    by_c: Any  # [B, U]
    by_projected: Any  # [T, B, P], before the clip; [T, B, 0] without a projection
    by_vectors: Any  # [B, 4U] or [B, 7U]: each example's share of the bias's and the peepholes'
