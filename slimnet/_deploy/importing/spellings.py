"""Ops that several formats have, and that we build from others."""

from __future__ import annotations

from typing import Any

from slimnet._graph.operation import Tensor
from slimnet._ops import arithmetic, joining, unary
from slimnet._ops.families import known_sizes

_MAX_REACH = 64


def local_response_norm(
    x: Tensor, reach: tuple[int, int], bias: float, alpha: float, beta: float
) -> Any:
    """Divide each channel by a power of the summed squares of those before and after it."""
    *others, depth = known_sizes(x)
    before, after = (min(n, depth - 1) for n in reach)
    if not 0 <= min(before, after) <= max(before, after) <= _MAX_REACH:
        raise ValueError(f"it must reach from 0 to {_MAX_REACH} channels each way, not {reach}")
    squares = joining.pad(unary.square(x), [*[[0, 0]] * len(others), [before, after]])
    total = arithmetic.add_n([squares[..., at : at + depth] for at in range(before + after + 1)])
    return x * (bias + alpha * total) ** -beta
