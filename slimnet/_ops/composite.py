"""Ops that have kernels of their own, and that ordinary ops can also spell out.

The spelling serves second derivatives, and file formats without the op.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from slimnet._base.dtypes import DType
from slimnet._graph.autodiff import gradients
from slimnet._graph.op_def import Gradients, OpDef, Shapes
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops import sources


def gradients_through(
    function: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor], grads: Sequence[Any]
) -> list[Any]:
    """Differentiate an op by way of the same function written in ordinary ops."""
    copies = [sources.identity(x) for x in inputs]
    pairs = [pair for pair in zip(function(*copies), grads, strict=False) if pair[1] is not None]
    ys, weights = zip(*pairs, strict=True) if pairs else ((), ())
    return gradients(ys, copies, weights, stop_gradients=copies)


class Composite(OpDef, abstract=True):
    """An op that stands for several ordinary ones."""

    def spelled_out(self, op: Operation, *inputs: Tensor) -> Sequence[Tensor]:
        """Build the outputs on `inputs` from ordinary ops. Only the attributes are `op`'s."""
        raise NotImplementedError


class CompositeGrad(Composite, abstract=True):
    """From the gradients of the outputs of `forward`, and its inputs, to those of the inputs."""

    forward: ClassVar[Composite]
    n_grads: ClassVar[int] = 1

    def n_sources(self, op: Operation) -> int:
        """Return how many of the leading inputs of `forward` get a gradient."""
        raise NotImplementedError

    def output_dtypes(self, op: Operation) -> Sequence[DType]:
        return [op.inputs[0].dtype] * self.n_sources(op)

    def infer(self, op: Operation) -> Shapes:
        # The kernels trust the shapes, so those of the forward op and of its gradients must fit.
        given = op.inputs[self.n_grads :]
        twin = Operation(op.graph, self.forward, op.name, given, op.attrs)
        for grad, sizes in zip(op.inputs, self.forward.infer(twin), strict=False):
            grad.shape.assert_is_compatible_with(sizes)
        return [x.sizes for x in given[: self.n_sources(op)]]

    def spelled_out(self, op: Operation, *inputs: Tensor) -> Sequence[Tensor]:
        grads, given = inputs[: self.n_grads], inputs[self.n_grads :]
        found = gradients_through(lambda *x: self.forward.spelled_out(op, *x), given, grads)
        return found[: self.n_sources(op)]

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        return gradients_through(lambda *x: self.spelled_out(op, *x), op.inputs, grads)
