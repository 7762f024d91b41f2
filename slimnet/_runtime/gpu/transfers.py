"""How tensors pass from one GPU to another within a run: many together, in one copy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from slimnet._base.dtypes import DType
from slimnet._base.kernels import Kernels
from slimnet._cuda.driver import Link
from slimnet._cuda.kernels import CudaKernels
from slimnet._cuda.launch import Handover, Step
from slimnet._graph.op_def import OpDef, Shapes
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops.families import known_sizes
from slimnet._runtime.gpu.mailbox import blank, edges_of, laid_out


class Transfer:
    """Room on two GPUs for some tensors, and for the failure flag that says they are worthless.

    Each transfer of a plan has a `number` of its own, so nothing else writes to its room in a run.
    """

    def __init__(
        self, sender: CudaKernels, receiver: CudaKernels, tensors: Sequence[Tensor], number: int
    ) -> None:
        self.dtypes, self.shapes = [x.dtype for x in tensors], list(map(known_sizes, tensors))
        likes = [blank((1,), np.int32), *(blank(known_sizes(x), x.dtype.numpy) for x in tensors)]
        outgoing, incoming = (
            kernels.gpu.shared(f"transfer {number}", edges_of(likes)[-1])
            for kernels in (sender, receiver)
        )
        self.outgoing, self.incoming = laid_out(outgoing, likes), laid_out(incoming, likes)
        self.sender, self.receiver = sender.gpu, receiver.gpu
        self.link = Link(sender.gpu, outgoing, receiver.gpu, incoming)


class Send(OpDef, abstract=True):
    """Packs its inputs and starts their copy. Each has its own transfer, so none is registered."""

    type = "_Send"
    inputs = "values:any*"
    checks = stateful = True

    def __init__(self, transfer: Transfer) -> None:
        self._transfer = transfer

    def output_dtypes(self, op: Operation) -> Sequence[DType]:
        return []

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        link = self._transfer.link
        packing = map(
            kernels.copy, self._transfer.outgoing, [self._transfer.sender.failed, *inputs]
        )
        return [_joined(packing), Handover("send", link.send, link.reset)]


class Receive(OpDef, abstract=True):
    """Makes later kernels wait for a transfer, and unpacks it."""

    type = "_Receive"
    stateful = True

    def __init__(self, transfer: Transfer) -> None:
        self._transfer = transfer

    def output_dtypes(self, op: Operation) -> Sequence[DType]:
        return self._transfer.dtypes

    def infer(self, op: Operation) -> Shapes:
        return self._transfer.shapes

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        link, failed = self._transfer.link, self._transfer.receiver.failed
        their_failure, *values = self._transfer.incoming
        unpacking = [
            *map(kernels.copy, outputs, values),
            kernels.elementwise("Maximum", failed, [failed, their_failure]),
        ]
        return [Handover("receive", link.receive, link.reset), _joined(unpacking)]


def _joined(steps: Any) -> Step:
    return Step(*(launch for step in steps for launch in step.launches))
