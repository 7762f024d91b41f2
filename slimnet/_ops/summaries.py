"""The ops that turn tensors into serialized summaries."""

from __future__ import annotations

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

from slimnet._base import dtypes
from slimnet._base.dtypes import Array, DType
from slimnet._formats import events
from slimnet._graph.op_def import Gradients, OpDef, Shapes, ranked
from slimnet._graph.operation import Operation


class SummaryOp(OpDef, abstract=True):
    """Its output is one serialized Summary message."""

    accepts = dtypes.NUMBERS

    def values(self, *arrays: Any) -> list[Any]:
        """Return the entries of the summary."""
        raise NotImplementedError

    def output_dtypes(self, op: Operation) -> Sequence[DType]:
        return [dtypes.string]

    def infer(self, op: Operation) -> Shapes:
        return [()]

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        summary = events.messages().Summary(value=self.values(*arrays))
        return np.array(summary.SerializeToString(), object)

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        return []

    def known_value(self, op: Operation) -> Array | None:
        return None


class ScalarSummary(SummaryOp):
    inputs = "tags:string values:T"

    def infer(self, op: Operation) -> Shapes:
        return [ranked(tensor, 0) for tensor in op.inputs][:1]

    def values(self, *arrays: Any) -> list[Any]:
        tag, value = arrays
        return [{"tag": tag.item(), "simple_value": float(value)}]


class HistogramSummary(SummaryOp):
    inputs = "tag:string values:T"

    def infer(self, op: Operation) -> Shapes:
        return [ranked(op.inputs[0], 0)]

    def values(self, *arrays: Any) -> list[Any]:
        tag, values = arrays[0].item(), arrays[1]
        for kind, test in (("Nan", np.isnan), ("Infinity", np.isinf)):
            if test(values).any():
                raise ValueError(f"{kind} in summary histogram for: {tag.decode()}")
        return [{"tag": tag, "histo": events.histogram_of(values)}]


class MergeSummary(SummaryOp):
    inputs = "inputs:string*"

    def values(self, *arrays: Any) -> list[Any]:
        by_tag: dict[str, Any] = {}
        for serialized in (item for array in arrays for item in array.ravel()):
            for value in events.parse_summary(serialized).value:
                if value.tag in by_tag:
                    raise ValueError(f"Duplicate tag {value.tag} found in summary inputs")
                by_tag[value.tag] = value
        return list(by_tag.values())
