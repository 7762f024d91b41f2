"""The matrix product."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from slimnet._base import dtypes
from slimnet._base.epilogue import Epilogue
from slimnet._graph.channel_flow import Flow
from slimnet._graph.op_def import Gradients, Shapes, ranked
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops.families import Product, known_sizes, operator


class MatMul(Product):
    inputs = "a:T b:T"
    attrs = {"transpose_a": False, "transpose_b": False}
    accepts = dtypes.NUMBERS

    def _inner_axes(self, op: Operation) -> tuple[int, int]:
        return int(not op.attrs["transpose_a"]), int(op.attrs["transpose_b"])

    def _oriented(self, op: Operation, a: Any, b: Any) -> tuple[Any, Any]:
        return a.T if op.attrs["transpose_a"] else a, b.T if op.attrs["transpose_b"] else b

    def infer(self, op: Operation) -> Shapes:
        a, b = ranked(op.inputs[0], 2), ranked(op.inputs[1], 2)
        a_inner, b_inner = self._inner_axes(op)
        if None not in (a[a_inner], b[b_inner]) and a[a_inner] != b[b_inner]:
            raise ValueError(f"the inner sizes {a[a_inner]} and {b[b_inner]} differ")
        return [(a[1 - a_inner], b[1 - b_inner])]

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        return xp.matmul(*self._oriented(op, *arrays))

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        (a, b), (grad,) = op.inputs, grads
        turn_a, turn_b = op.attrs["transpose_a"], op.attrs["transpose_b"]
        # The weights' gradient comes first, so that the other is the last to need its buffers.
        by_b = matmul(grad, a, True, turn_a) if turn_b else matmul(a, grad, not turn_a, False)
        by_a = matmul(b, grad, turn_b, True) if turn_a else matmul(grad, b, False, not turn_b)
        return [by_a, by_b]

    def channels(self, op: Operation, flow: Flow) -> None:
        (a, b), y = op.inputs, op.outputs[0]
        if a.sizes is None or b.sizes is None:
            return super().channels(op, flow)
        a_inner, b_inner = self._inner_axes(op)
        flow.tie_axes(a, a_inner, b, b_inner)
        flow.tie_axes(a, 1 - a_inner, y, 0)
        flow.tie_axes(b, 1 - b_inner, y, 1)
        return flow.layer(op, b, reads=b_inner, writes=1 - b_inner)

    def flops(self, op: Operation) -> int:
        rows, columns = known_sizes(op.outputs[0])
        return 2 * rows * columns * known_sizes(op.inputs[0])[self._inner_axes(op)[0]]

    def per_output_channel(self, op: Operation) -> tuple[int, ...]:
        return (-1, 1) if op.attrs["transpose_b"] else (-1,)

    def bind_product(
        self, kernels: Any, op: Operation, inputs: list[Any], out: Any, tail: Epilogue, steady: bool
    ) -> Any:
        return kernels.matmul(out, *self._oriented(op, *inputs), tail, steady)


@operator("matmul")
def matmul(
    a: Any, b: Any, transpose_a: bool = False, transpose_b: bool = False, *, name: str | None = None
) -> Tensor:
    """Multiply two matrices."""
    return MatMul.apply(
        a, b, name=name, transpose_a=bool(transpose_a), transpose_b=bool(transpose_b)
    )
