"""The product of matrices, and of stacks of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

from slimnet._base import dtypes, shapes
from slimnet._base.epilogue import Epilogue
from slimnet._base.kernels import Kernels
from slimnet._graph.channel_flow import Flow
from slimnet._graph.layer_form import LayerForm
from slimnet._graph.op_def import Gradients, OpDef, Shapes, contains_operand, ranked
from slimnet._graph.operand import Operand
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.scopes import graph_of
from slimnet._ops import logic, reductions, shaping
from slimnet._ops.families import Product, known_sizes, tie_broadcast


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
        return flow.tie_axes(b, 1 - b_inner, y, 1)

    def layer_forms(self, op: Operation) -> Sequence[LayerForm]:
        reads = self._inner_axes(op)[1]
        return [LayerForm("dense", None if op.attrs["transpose_a"] else 0, 1, reads, 1 - reads)]

    def flops(self, op: Operation) -> int:
        rows, columns = known_sizes(op.outputs[0])
        return 2 * rows * columns * known_sizes(op.inputs[0])[self._inner_axes(op)[0]]

    def per_output_channel(self, op: Operation) -> tuple[int, ...]:
        return (-1, 1) if op.attrs["transpose_b"] else (-1,)

    def bind_product(
        self,
        kernels: Kernels,
        op: Operation,
        inputs: list[Any],
        out: Any,
        tail: Epilogue,
        steady: bool,
    ) -> Any:
        return kernels.matmul(out, *self._oriented(op, *inputs), tail, steady)


class BatchMatMulV2(OpDef):
    """Multiplies the matrices in the last two axes. The other axes broadcast."""

    inputs = "x:T y:T"
    attrs = {"adj_x": False, "adj_y": False}
    accepts = dtypes.NUMBERS

    def _oriented(self, op: Operation, arrays: Sequence[Any]) -> list[Any]:
        turns = op.attrs["adj_x"], op.attrs["adj_y"]
        return [x.swapaxes(-1, -2) if turn else x for x, turn in zip(arrays, turns, strict=True)]

    def infer(self, op: Operation) -> Shapes:
        a, b = ranked(op.inputs[0]), ranked(op.inputs[1])
        if min(len(a), len(b)) < 2:
            raise ValueError("both inputs must have at least two axes")
        rows, a_inner = a[:-3:-1] if op.attrs["adj_x"] else a[-2:]
        b_inner, columns = b[:-3:-1] if op.attrs["adj_y"] else b[-2:]
        if None not in (a_inner, b_inner) and a_inner != b_inner:
            raise ValueError(f"the inner sizes {a_inner} and {b_inner} differ")
        return [(*(shapes.broadcast(a[:-2], b[:-2]) or ()), rows, columns)]

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        return xp.matmul(*self._oriented(op, arrays))

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        (a, b), (grad,) = op.inputs, grads
        turn_a, turn_b = op.attrs["adj_x"], op.attrs["adj_y"]

        def product(x: Tensor, y: Tensor, turn_x: bool, turn_y: bool) -> Tensor:
            return self.apply(x, y, adj_x=turn_x, adj_y=turn_y)

        by_a = product(b, grad, turn_b, True) if turn_a else product(grad, b, False, not turn_b)
        if b.shape.rank == 2 and not turn_a:
            # One product over all rows, in place of one for each matrix and their sum.
            a_rows, grad = _as_rows(a), _as_rows(grad)
            by_b = matmul(grad, a_rows, True) if turn_b else matmul(a_rows, grad, True)
        else:
            by_b = product(grad, a, True, turn_a) if turn_b else product(a, grad, not turn_a, False)
        return [shaping.sum_to_shape_of(by_a, a), shaping.sum_to_shape_of(by_b, b)]

    def channels(self, op: Operation, flow: Flow) -> None:
        (a, b), y = op.inputs, op.outputs[0]
        if a.sizes is None or b.sizes is None:
            return super().channels(op, flow)
        a_inner, b_inner = -1 - op.attrs["adj_x"], op.attrs["adj_y"] - 2
        if self.layer_forms(op):
            flow.tie_axes(a, a_inner, b, b_inner)
        else:
            # No weights could silence what the sums run over. All other axes only pass through.
            flow.pin(a, a_inner)
            flow.pin(b, b_inner)
        for x in op.inputs:
            tie_broadcast(flow, x, y, n_skipped=2)
        flow.tie_axes(a, -3 - a_inner, y, -2)
        return flow.tie_axes(b, -3 - b_inner, y, -1)

    def layer_forms(self, op: Operation) -> Sequence[LayerForm]:
        reads, is_dense = int(op.attrs["adj_y"]), op.inputs[1].shape.rank == 2
        return [LayerForm("dense", 0, 1, reads, 1 - reads)] * (is_dense and not op.attrs["adj_x"])

    def flops(self, op: Operation) -> int:
        depth = known_sizes(op.inputs[0])[-2 if op.attrs["adj_x"] else -1]
        return 2 * depth * math.prod(known_sizes(op.outputs[0]))

    def lower(self, op: Operation) -> Sequence[Tensor] | None:
        (a, b), turn_a = op.inputs, op.attrs["adj_x"]
        n_a, n_b = (math.prod(known_sizes(x)[:-2]) for x in (a, b))
        if n_b != 1 or (turn_a and n_a != 1):
            return None
        rows = matmul(_as_rows(a), _as_rows(b), turn_a, op.attrs["adj_y"], name=op.name)
        return [shaping.reshape(rows, op.outputs[0].sizes)]

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        stack = outputs[0].shape[:-2]
        a, b = (
            kernels.xp.broadcast_to(x, stack + x.shape[-2:]) for x in self._oriented(op, inputs)
        )
        return kernels.batch_matmul(outputs[0], a, b)


def _as_rows(x: Tensor) -> Tensor:
    """Return a stack of matrices as one tall matrix."""
    sizes = shaping.shape(x)
    return shaping.reshape(x, [reductions.reduce_prod(sizes[:-1]), sizes[-1]])


def _is_stack(value: Any) -> bool:
    if isinstance(value, Operand):
        return (value.shape.rank or 0) > 2
    return not contains_operand(value) and np.ndim(value) > 2


def matmul(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    output_type: Any = None,
    grad_a: bool = False,
    grad_b: bool = False,
    name: str | None = None,
) -> Tensor:
    """Multiply two matrices, or two stacks of them.

    The operator ``@`` does the same, and also takes vectors as NumPy's does.

    Parameters
    ----------
    a, b : Tensor
        The matrices are the last two axes, and any others broadcast. A tensor of unknown rank is
        taken for a single matrix, unless the other is a stack.
    transpose_a, transpose_b, adjoint_a, adjoint_b : bool
        Transpose the matrices of that input first, which costs no copy. All numbers are real, so
        an adjoint is the same.
    a_is_sparse, b_is_sparse, grad_a, grad_b
        Hints that are ignored.
    output_type : DType, optional
        The type to multiply and add in, such as int32 for int8 inputs.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.matmul([[1.0, 2.0]], [[3.0, 4.0]], transpose_b=True))
    array([[11.]], dtype=float32)
    >>> sn.matmul(sn.ones([5, 1, 2, 3]), sn.ones([7, 3, 4])).shape.as_list()
    [5, 7, 2, 4]
    """
    if (transpose_a and adjoint_a) or (transpose_b and adjoint_b):
        raise ValueError("matmul: only one of transpose and adjoint can be true for an input")
    turn_a, turn_b = bool(transpose_a or adjoint_a), bool(transpose_b or adjoint_b)
    if output_type is not None:
        with graph_of([a, b]).as_default():
            a, b = logic.cast(a, output_type), logic.cast(b, output_type)
    if _is_stack(a) or _is_stack(b):
        return BatchMatMulV2.apply(a, b, name=name or "MatMul", adj_x=turn_a, adj_y=turn_b)
    return MatMul.apply(a, b, name=name, transpose_a=turn_a, transpose_b=turn_b)
