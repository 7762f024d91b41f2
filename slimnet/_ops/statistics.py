"""Running sums, norms, counts and ranks along axes."""

from __future__ import annotations

import math
from types import ModuleType
from typing import Any

from slimnet._base import dtypes, shapes
from slimnet._base.kernels import Kernels
from slimnet._graph.channel_flow import Flow
from slimnet._graph.op_def import (
    Gradients,
    OpDef,
    Shapes,
    constant_value,
    convert_to_tensor,
    ranked,
    static,
)
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.scopes import name_scope
from slimnet._ops import arithmetic, logic, shaping, slicing, sources, unary
from slimnet._ops.families import either_name, layout_is_known, tie_other_axes
from slimnet._ops.reductions import reduce_all, reduce_max, reduce_mean, reduce_sum


class Cumsum(OpDef):
    inputs = "x:T axis:Tidx!"
    attrs = {"exclusive": False, "reverse": False}
    accepts = dtypes.NUMBERS

    def infer(self, op: Operation) -> Shapes:
        ranked(op.inputs[1], 0)
        if constant_value(op.inputs[1]) is not None:
            shapes.positive_axis(static(op.inputs[1]), len(ranked(op.inputs[0])))
        return [op.inputs[0].sizes]

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        axis, step = static(op.inputs[1]), -1 if op.attrs["reverse"] else 1
        terms = arrays[0].swapaxes(0, axis)[::step]
        if op.attrs["exclusive"]:
            terms = xp.concatenate([xp.zeros_like(terms[:1]), terms[:-1]])
        sums = terms.cumsum(0, "float64" if terms.dtype.kind == "f" else terms.dtype)
        return sums[::step].swapaxes(0, axis)

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        return [cumsum(grads[0], op.inputs[1], op.attrs["exclusive"], not op.attrs["reverse"])]

    def channels(self, op: Operation, flow: Flow) -> None:
        if not layout_is_known(op):
            return super().channels(op, flow)
        tie_other_axes(flow, op.inputs[0], op.outputs[0])
        return flow.pin(op.inputs[0], static(op.inputs[1]))

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        sizes, step = outputs[0].shape, -1 if op.attrs["reverse"] else 1
        axis = static(op.inputs[1]) % len(sizes)
        folded = math.prod(sizes[:axis]), sizes[axis], math.prod(sizes[axis + 1 :])
        out, x = (array.reshape(folded)[:, ::step] for array in (outputs[0], inputs[0]))
        return kernels.cumsum(out, x, op.attrs["exclusive"])


def cumsum(
    x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False, name: str | None = None
) -> Tensor:
    """Return the running sum along an axis.

    Parameters
    ----------
    x : Tensor
    axis : int
    exclusive : bool
        Whether each sum leaves out its own element.
    reverse : bool
        Whether the sums run from the end.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.cumsum([1, 2, 3], exclusive=True))
    array([0, 1, 3], dtype=int32)
    """
    return Cumsum.apply(x, axis, name=name, exclusive=bool(exclusive), reverse=bool(reverse))


def _peak(x: Tensor, axis: Any, otherwise: float) -> Tensor:
    """Return the maximum, as a constant to take out of a sum; `otherwise` if it is not finite."""
    peak = sources.stop_gradient(reduce_max(x, axis, keepdims=True))
    return logic.where_v2(logic.is_finite(peak), peak, otherwise)


def reduce_logsumexp(
    input_tensor: Any,
    axis: Any = None,
    keepdims: bool | None = None,
    name: str | None = None,
    reduction_indices: Any = None,
    keep_dims: bool | None = None,
) -> Tensor:
    """Return ``log(sum(exp(x)))`` along axes, without overflow.

    Parameters
    ----------
    input_tensor : Tensor
    axis, reduction_indices : int or list of int, optional
        Under either name. The default is all axes.
    keepdims, keep_dims : bool
        Whether the axes stay, with size 1.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> print(sn.Session().run(sn.reduce_logsumexp([1000.0, 0.0])))
    1000.0
    """
    axis = either_name("axis", axis, "reduction_indices", reduction_indices)
    with name_scope(name, "ReduceLogSumExp", [input_tensor]) as scope:
        x = convert_to_tensor(input_tensor)
        shift = _peak(x, axis, 0)
        kept = unary.log(reduce_sum(unary.exp(x - shift), axis, keepdims=True)) + shift
        return reduce_sum(kept, axis, keepdims or keep_dims, scope)


def reduce_variance(
    input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """Return the mean squared distance from the mean, along axes or of all elements.

    Examples
    --------
    >>> print(sn.Session().run(sn.math.reduce_variance([1.0, 5.0])))
    4.0
    """
    with name_scope(name, "reduce_variance", [input_tensor]) as scope:
        x = convert_to_tensor(input_tensor)
        if not x.dtype.is_floating:
            raise TypeError(f"a variance is taken of float32 or float64, not of {x!r}")
        return reduce_mean(unary.square(x - reduce_mean(x, axis, True)), axis, keepdims, scope)


def reduce_std(
    input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """Return the root of `reduce_variance`.

    Examples
    --------
    >>> print(sn.Session().run(sn.math.reduce_std([1.0, 5.0])))
    2.0
    """
    with name_scope(name, "reduce_std", [input_tensor]) as scope:
        return unary.sqrt(reduce_variance(input_tensor, axis, keepdims), scope)


def norm(
    tensor: Any,
    ord: Any = "euclidean",
    axis: Any = None,
    keepdims: bool | None = None,
    name: str | None = None,
    keep_dims: bool | None = None,
) -> Tensor:
    """Return the length of the vectors along an axis, without overflow or underflow.

    Parameters
    ----------
    tensor : Tensor
    ord : {"euclidean", "fro", 1, 2, numpy.inf}
    axis : int or pair of int, optional
        By default the whole tensor is one vector. A pair gives the Frobenius norm of matrices.
    keepdims, keep_dims : bool
        Whether the axes stay, with size 1.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.norm([[3.0, 4.0], [0.0, 1e30]], axis=1))
    array([5.e+00, 1.e+30], dtype=float32)
    """
    if ord not in ("euclidean", "fro", 1, 2, math.inf):
        raise ValueError(f"norm: ord is 'euclidean', 'fro', 1, 2 or infinity, not {ord!r}")
    if isinstance(axis, list | tuple) and not isinstance(ord, str):
        raise ValueError("norm: of the norms of a matrix, only 'fro' and 'euclidean' are supported")
    keep = keepdims or keep_dims
    with name_scope(name, "norm", [tensor]) as scope:
        x = convert_to_tensor(tensor)
        if ord in (1, math.inf):
            return (reduce_sum if ord == 1 else reduce_max)(abs(x), axis, keep, scope)
        largest = _peak(abs(x), axis, 1)
        unit = logic.where_v2(largest > 0, largest, 1)
        kept = unit * unary.sqrt(reduce_sum(unary.square(x / unit), axis, keepdims=True))
        return reduce_sum(kept, axis, keep, scope)


def count_nonzero(
    input_tensor: Any = None,
    axis: Any = None,
    keepdims: bool | None = None,
    dtype: Any = dtypes.int64,
    name: str | None = None,
    reduction_indices: Any = None,
    keep_dims: bool | None = None,
    input: Any = None,
) -> Tensor:
    """Count the elements that are not zero, along axes or in all.

    Parameters
    ----------
    input_tensor, input : Tensor
        Under either name.
    axis, reduction_indices : int or list of int, optional
    keepdims, keep_dims : bool
        Whether the axes stay, with size 1.
    dtype : DType
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.count_nonzero([[0, 7], [1, 2]], axis=1))
    array([1, 2])
    """
    x = either_name("input_tensor", input_tensor, "input", input)
    with name_scope(name, "count_nonzero", [x]) as scope:
        ones = logic.cast(logic.cast(x, dtypes.bool_), dtypes.int64)
        counts = reduce_sum(ones, axis, keepdims, None, reduction_indices, keep_dims)
        return sources.identity(logic.cast(counts, dtype), scope)


def zero_fraction(value: Any, name: str | None = None) -> Tensor:
    """Return the share of the elements that are zero, as float32.

    Parameters
    ----------
    value : Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> print(sn.Session().run(sn.nn.zero_fraction([0, 1, 2, 3])))
    0.25
    """
    with name_scope(name, "zero_fraction", [value]):
        return reduce_mean(logic.cast(logic.equal(value, 0), dtypes.float32), name="fraction")


def in_top_k(predictions: Any, targets: Any, k: Any, name: str | None = None) -> Tensor:
    """Tell for each row whether its target is among the `k` greatest scores.

    Parameters
    ----------
    predictions : Tensor
        ``[batch, classes]``. A row with a score that is not finite gives false.
    targets : Tensor
        ``[batch]``, the index of a class. One out of range gives false.
    k : int
        Scores that tie for the last place all count.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.nn.in_top_k([[0.1, 0.3, 0.6], [0.1, 0.3, 0.6]], [1, 0], 2))
    array([ True, False])
    """
    with name_scope(name, "in_top_k", [predictions, targets]) as scope:
        scores = convert_to_tensor(predictions, name="predictions")
        is_target = slicing.one_hot(targets, shaping.shape(scores)[-1], True, False)
        # AddN refuses to broadcast, so there must be one target for each row.
        chosen = arithmetic.add_n(
            [logic.where_v2(is_target, scores, 0), sources.zeros_like(scores)]
        )
        n_ahead = count_nonzero(scores > reduce_sum(chosen, -1, keepdims=True), -1)
        is_valid = reduce_all(logic.is_finite(scores), -1) & (count_nonzero(is_target, -1) > 0)
        return logic.logical_and(is_valid, n_ahead < logic.cast(k, dtypes.int64), scope)
