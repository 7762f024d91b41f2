"""What a call of `gradients` did, so that a plan can take a shorter way to the same values."""

from __future__ import annotations

from typing import NamedTuple

from slimnet._graph.operation import Operation, Tensor


class BackwardPass(NamedTuple):
    """One walk backwards.

    Attributes
    ----------
    terms : dict
        For each tensor, the terms of its gradient, each with the op that gave it; None for a seed.
    totals : dict
        Their sum.
    stops : set of Tensor
        Those that passed nothing on.
    made : range
        The positions of the ops that it added.
    """

    terms: dict[Tensor, list[tuple[Operation | None, Tensor]]]
    totals: dict[Tensor, Tensor]
    stops: set[Tensor]
    made: range
