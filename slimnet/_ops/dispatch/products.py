"""NumPy's products of vectors, matrices and tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from slimnet._graph.op_def import contains_operand, convert_to_tensor
from slimnet._graph.operand import Operand
from slimnet._graph.operation import Tensor
from slimnet._graph.scopes import graph_of
from slimnet._ops import einsum, joining, matmul, matrices, reductions, shaping
from slimnet._ops.dispatch.layout import diagonal, ravel
from slimnet._ops.dispatch.promotion import implements, promoted, rank_of
from slimnet._ops.families import operator


def _is_vector(x: Any) -> bool:
    if isinstance(x, Operand):
        return x.shape.rank == 1
    return convert_to_tensor(x).shape.rank == 1 if contains_operand(x) else np.ndim(x) == 1


@operator("matmul")
def at(a: Any, b: Any) -> Tensor:
    """Return ``a @ b``, where a vector is a row on the left and a column on the right."""
    is_row, is_column = _is_vector(a), _is_vector(b)
    if not (is_row or is_column):
        return matmul.matmul(a, b)
    with graph_of([a, b]).as_default():
        dtype = convert_to_tensor(a if contains_operand(a) else b).dtype
        a, b = (convert_to_tensor(x, None if contains_operand(x) else dtype) for x in (a, b))
        if is_row and is_column:
            return einsum.einsum("i,i", a, b) if _are_alike(a, b) else _through_matrices(a, b)
        if is_row:
            return shaping.squeeze(matmul.matmul(a[None], b), [-2])
        return shaping.squeeze(matmul.matmul(a, b[:, None]), [-1])


def _are_alike(a: Tensor, b: Tensor) -> bool:
    return a.shape.is_fully_defined() and a.sizes == b.sizes


def _through_matrices(a: Tensor, b: Tensor) -> Tensor:
    """Multiply two vectors with the op that refuses to broadcast a length of 1."""
    return matmul.matmul(a[None], b[:, None])[0, 0]


@implements(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Tensor:
    x, y = promoted(a, b)
    return matrices.tensordot(x, y, axes)


@implements(np.dot)
def dot(a: Any, b: Any) -> Tensor:
    x, y = promoted(a, b)
    if not (rank_of(x) and rank_of(y)):
        return x * y
    return x @ y if rank_of(y) <= 2 else tensordot(x, y, (-1, -2))


@implements(np.inner)
def inner(a: Any, b: Any, /) -> Tensor:
    x, y = promoted(a, b)
    return tensordot(x, y, (-1, -1)) if rank_of(x) and rank_of(y) else x * y


@implements(np.vdot)
def vdot(a: Any, b: Any, /) -> Tensor:
    return at(*map(ravel, promoted(a, b)))


@implements(np.outer)
def outer(a: Any, b: Any) -> Tensor:
    x, y = map(ravel, promoted(a, b))
    return x[:, None] * y


@implements(np.cross)
def cross(a: Any, b: Any) -> Tensor:
    (a0, a1, a2), (b0, b1, b2) = (joining.unstack(x, 3, axis=-1) for x in promoted(a, b))
    return joining.stack([a1 * b2 - a2 * b1, a2 * b0 - a0 * b2, a0 * b1 - a1 * b0], -1)


@implements(np.einsum)
def summation(subscripts: str, /, *operands: Any, optimize: Any = False) -> Tensor:
    """The order of the products is always chosen, so `optimize` changes nothing."""
    if not isinstance(subscripts, str):
        raise TypeError("einsum on tensors takes its equation as a string")
    return einsum.einsum(subscripts, *promoted(*operands))


@implements(np.trace)
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return reductions.reduce_sum(diagonal(a, offset, axis1, axis2), -1)
