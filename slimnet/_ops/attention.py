"""Scaled dot-product attention with all of its heads, as one op."""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

from slimnet._base import shapes
from slimnet._base.heads import Heads
from slimnet._base.kernels import Kernels
from slimnet._graph.channel_flow import Cut, Flow
from slimnet._graph.op_def import Gradients, Shapes, ranked, static
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops import logic, reductions, shaping, slicing, sources
from slimnet._ops.composite import Composite, CompositeGrad, gradients_through
from slimnet._ops.families import known_sizes
from slimnet._ops.matmul import matmul
from slimnet._ops.shaping import sizes_of
from slimnet._ops.softmax import softmax

_HEAD_AXIS = -3
"""Of the scores, and so of a mask."""


def as_terms(mask: Tensor, like: Tensor) -> Tensor:
    """Return a mask as what it adds to the scores."""
    if not mask.dtype.is_bool:
        return mask
    return logic.where_v2(mask, sources.constant(0, like.dtype), -math.inf)


def _swapped(x: Tensor) -> Tensor:
    """Exchange the axes of the heads and of time, which are the two before the last."""
    *others, first, second, last = range(len(ranked(x)))
    return shaping.transpose(x, [*others, second, first, last])


def _masked(
    op: Operation, scores: Tensor, mask: Tensor | None, lengths: list[Any]
) -> tuple[Tensor, Tensor | None]:
    """Apply an attention's masks. Also return which queries see a key, if that matters.

    Runtimes do not all add or compare infinities as they should, so booleans tell who sees what.
    """
    fill, order, sees = op.attrs["fill"], None, None
    if op.attrs["causal"]:
        rows, columns = map(sources.arange, lengths)
        order = shaping.expand_dims(rows, 1) >= columns
    if mask is not None and (fill > -math.inf or op.attrs["empty_is_zero"]):
        is_open = mask if mask.dtype.is_bool else mask > -math.inf
        if fill > -math.inf:
            scores = logic.where_v2(is_open, scores if mask is is_open else scores + mask, fill)
            mask = None
        else:
            is_open = is_open if order is None else is_open & order
            while len(ranked(is_open)) < -_HEAD_AXIS:
                is_open = shaping.expand_dims(is_open, 0)
            sees = reductions.reduce_max(logic.cast(is_open, scores.dtype), -1, True)
            mask = logic.where_v2(sees > 0, as_terms(mask, scores), 0)
    terms = [as_terms(x, scores) for x in (mask, order) if x is not None]
    return (scores + sum(terms[1:], terms[0]) if terms else scores), sees


def _heads(op: Operation, tensors: Sequence[Tensor], arrays: Sequence[Any]) -> Heads:
    """Return the arrays of an attention's inputs as its kernels take them."""
    *leading, n_heads = *known_sizes(tensors[0])[:-2], op.attrs["num_heads"]
    masks = mask_of = None
    if len(arrays) > 4:
        *stack, rows, columns = (1, 1, 1)[arrays[4].ndim :] + arrays[4].shape
        masks = arrays[4].reshape(math.prod(stack), rows, columns)
        numbers = np.arange(len(masks), dtype=np.int64).reshape(stack)
        mask_of = np.broadcast_to(numbers, (*leading, n_heads))
        mask_of = mask_of.reshape(math.prod(leading), n_heads).copy()
    settings = (op.attrs[name] for name in ("fill", "causal", "empty_is_zero"))
    operands = (_by_head(op, x) for x in arrays[:3])
    return Heads(*operands, masks, mask_of, static(tensors[3]), *settings)  # type: ignore[call-arg]


def _by_head(op: Operation, x: Any) -> Any:
    n_heads = op.attrs["num_heads"]
    return x.reshape(math.prod(x.shape[:-2]), x.shape[-2], n_heads, x.shape[-1] // n_heads)


def _weights(xp: ModuleType, heads: Heads) -> tuple[Any, Any]:
    """Return the weights as [B, H, T, S], and which of their scores no mask has replaced."""
    queries, keys = (x.astype("float64").swapaxes(1, 2) for x in heads[:2])
    scores, is_open = queries @ keys.swapaxes(2, 3) * heads.scale, True
    if heads.masks is not None:
        terms = heads.masks[xp.asarray(heads.mask_of)]
        is_open = terms != -math.inf
        scores = xp.where(is_open, scores + terms, heads.fill)
    if heads.is_causal:
        scores = xp.where(xp.tri(*scores.shape[2:], dtype=bool), scores, -math.inf)
    if not scores.size:
        return scores, is_open
    most = scores.max(3, keepdims=True)
    powers = xp.exp(scores - most)
    weights = powers / powers.sum(3, keepdims=True)
    return xp.where((most == -math.inf) & heads.empty_is_zero, 0, weights), is_open


def _with_terms(op: Operation) -> Sequence[Tensor] | None:
    """Lower an op whose last input is a boolean mask, since kernels take floats."""
    *others, mask = op.inputs
    if not mask.dtype.is_bool:
        return None
    return op.definition.create(*others, as_terms(mask, others[0]), **op.attrs).outputs


class Attention(Composite):
    """For each of H heads, ``softmax(queries @ keys.T * scale + mask) @ values``.

    `queries` is [..., T, H * D], `keys` is [..., S, H * D] and `values` is [..., S, H * V], each
    with the columns of a head side by side. The result is [..., T, H * V].

    ==============  =============================================================================
    mask            Optional; broadcasts to [..., H, T, S]. Floats are added to the scores. Where
                    it is False or minus infinity, the score is ``fill``.
    causal          Query t sees only the keys up to t.
    empty_is_zero   A query that the mask lets see nothing gives zeros, and not NaN.
    ==============  =============================================================================
    """

    inputs = "queries:T keys:T values:T scale:T! mask:any*"
    attrs = {"num_heads": 1, "causal": False, "fill": -math.inf, "empty_is_zero": False}

    def infer(self, op: Operation) -> Shapes:
        (queries, keys, values, scale, *masks), n_heads = op.inputs, op.attrs["num_heads"]
        rank = len(ranked(queries))
        ranked(scale, 0)
        if rank < 2 or n_heads < 1 or len(masks) > 1 or not op.attrs["fill"] < math.inf:
            raise ValueError(
                "it takes sequences of vectors, at least one head and one mask at most"
            )
        q, k, v = (ranked(x, rank) for x in (queries, keys, values))
        leading: Any = shapes.merge(shapes.merge(q[:-2], k[:-2]), v[:-2])
        n_keys: Any = shapes.merge(k[-2:-1], v[-2:-1])
        shapes.merge(q[-1:], k[-1:])
        if odd := [x[-1] for x in (q, k, v) if (x[-1] or 0) % n_heads]:
            raise ValueError(f"{n_heads} heads cannot share {odd[0]} columns")
        scores = (*leading, n_heads, q[-2], *n_keys)
        for mask in masks:
            if not mask.dtype.is_bool and mask.dtype is not queries.dtype:
                raise TypeError(f"the mask must be bool or {queries.dtype.name}")
            pairs = zip(reversed(mask.sizes or ()), reversed(scores), strict=False)
            if len(mask.sizes or ()) > len(scores) or any(
                own not in (1, None) and size not in (own, None) for own, size in pairs
            ):
                raise ValueError(f"the mask must broadcast to {shapes.describe(scores)}")
        return [(*leading, q[-2], v[-1])]

    def spelled_out(self, op: Operation, *inputs: Tensor) -> Sequence[Tensor]:
        (queries, keys, values, scale, *mask), n_heads = inputs, op.attrs["num_heads"]

        def by_head(x: Tensor) -> Tensor:
            *leading, width = sizes_of(x)
            return _swapped(shaping.reshape(x, [*leading, n_heads, width // n_heads]))

        scores = matmul(by_head(queries), by_head(keys), transpose_b=True) * scale
        lengths = [sizes_of(x)[-2] for x in (queries, keys)]
        scores, sees = _masked(op, scores, mask[0] if mask else None, lengths)
        y = _swapped(matmul(softmax(scores), by_head(values)))
        y = y if sees is None else y * _swapped(sees)
        return [shaping.reshape(y, [*sizes_of(queries)[:-1], sizes_of(values)[-1]])]

    def lower(self, op: Operation) -> Sequence[Tensor] | None:
        return _with_terms(op)

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        if arrays[-1].dtype == bool:
            arrays = (*arrays[:-1], xp.where(arrays[-1], 0, -math.inf))
        heads = _heads(op, op.inputs, arrays)
        y = _weights(xp, heads)[0] @ heads.values.swapaxes(1, 2)
        return y.swapaxes(1, 2).reshape(op.outputs[0].sizes)

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        by_operands = AttentionGrad.create(*grads, *op.inputs, **op.attrs).outputs
        *others, mask = op.inputs
        if len(others) < 4 or mask.dtype.is_bool:
            return by_operands
        # A plan has these ops only if something in the mask is learned.
        by_mask = gradients_through(lambda x: self.spelled_out(op, *others, x), [mask], grads)
        return [*by_operands, None, *by_mask]

    def channels(self, op: Operation, flow: Flow) -> None:
        operands, n_heads = [*op.inputs[:3], op.outputs[0]], op.attrs["num_heads"]
        if any(x.sizes is None for x in op.inputs) or not all(x.shape[-1] for x in operands):
            return super().channels(op, flow)
        for x in op.inputs[3:]:
            flow.pin(x)
        flow.tie_heads(n_heads, operands[:2], operands[2:])
        for x in operands:
            flow.pin(x, -2)
            # Heads that were laid along a leading axis can be cut there.
            for axis in range(len(ranked(x)) - 2):
                flow.tie_axes(operands[0], axis, x, axis)
        return None

    def mend(self, op: Operation, inputs: list[Tensor], cut: Cut) -> Sequence[Tensor] | None:
        y, n_heads = op.outputs[0], op.attrs["num_heads"]
        if y.sizes is None or cut.sizes(y) == y.sizes:
            return None
        kept = {axis - 1: cut.kept(y, axis) for axis in range(-len(y.sizes), -2)}
        if (columns := cut.kept(y, -1)) is not None:
            heads = kept[_HEAD_AXIS] = columns.reshape(n_heads, -1).max(1)
            n_heads = int(heads.sum())
        # Whatever a mask is made of stays whole, and each head that is left takes its part.
        for axis, counts in kept.items() if len(inputs) > 4 else ():
            if (
                counts is not None
                and -axis <= len(ranked(inputs[4]))
                and inputs[4].shape[axis] != 1
            ):
                parts: Any = np.arange(len(counts)).repeat(counts)
                if inputs[4].shape[axis] is None:
                    parts = parts % shaping.shape(inputs[4], out_type="int64")[axis]
                inputs[4] = slicing.gather(inputs[4], parts, axis=axis)
        return self.create(*inputs, name=op.name + "/", **op.attrs | {"num_heads": n_heads}).outputs

    def flops(self, op: Operation) -> int:
        # Masked scores count too: they cost as much in every other runtime.
        queries, keys, values = map(known_sizes, op.inputs[:3])
        return 2 * math.prod(queries[:-1]) * keys[-2] * (keys[-1] + values[-1])

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        return kernels.attention(_by_head(op, outputs[0]), _heads(op, op.inputs, inputs))


class AttentionGrad(CompositeGrad):
    """The gradients by the queries, the keys and the values."""

    inputs = "grad:T " + Attention.inputs
    attrs = Attention.attrs
    forward = Attention()

    def n_sources(self, op: Operation) -> int:
        return 3

    def lower(self, op: Operation) -> Sequence[Tensor] | None:
        return _with_terms(op)

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        heads = _heads(op, op.inputs[1:], arrays[1:])
        grad, queries, keys, values = (
            x.swapaxes(1, 2) for x in (_by_head(op, arrays[0]), *heads[:3])
        )
        (weights, is_open), by_weights = _weights(xp, heads), grad @ values.swapaxes(2, 3)
        by_scores = (by_weights - (weights * by_weights).sum(3, keepdims=True)) * weights
        by_scores = by_scores * is_open * heads.scale
        sums = by_scores @ keys, by_scores.swapaxes(2, 3) @ queries, weights.swapaxes(2, 3) @ grad
        return [x.swapaxes(1, 2).reshape(y.sizes) for x, y in zip(sums, op.outputs, strict=True)]

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        by_queries, by_keys, by_values, grad = (_by_head(op, x) for x in (*outputs, inputs[0]))
        heads = _heads(op, op.inputs[1:], inputs[1:])
        return kernels.attention_gradient(by_queries, by_keys, by_values, grad, heads)
