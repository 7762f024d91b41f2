"""Bringing scalars to float64, for sums and factors that float32 would get wrong."""

from __future__ import annotations

from typing import Any

from slimnet._base import dtypes
from slimnet._graph.op_def import contains_operand, convert_to_tensor
from slimnet._graph.operation import Tensor
from slimnet._ops import logic


def as_float64(value: Any) -> Tensor:
    """Cast a tensor, or convert a number without first rounding it to float32."""
    if contains_operand(value):
        return logic.cast(value, dtypes.float64)
    return convert_to_tensor(value, dtypes.float64)
