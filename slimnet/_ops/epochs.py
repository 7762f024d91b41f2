"""The op that ends a run when an input is used up."""

from __future__ import annotations

from collections.abc import Sequence
from types import ModuleType
from typing import Any

from slimnet._base import errors
from slimnet._base.dtypes import DType
from slimnet._base.kernels import Kernels
from slimnet._graph.op_def import REQUIRED, OpDef, ranked
from slimnet._graph.operation import Operation


class CheckInRange(OpDef):
    """Raises OutOfRangeError unless its input is true."""

    inputs = "condition:bool"
    attrs = {"message": REQUIRED}
    checks = True

    def output_dtypes(self, op: Operation) -> Sequence[DType]:
        ranked(op.inputs[0], 0)
        return []

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        if not arrays[0]:
            raise errors.OutOfRangeError(None, None, f"{op.name}: {op.attrs['message']}")
        return []

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        return kernels.check_true(inputs[0])
