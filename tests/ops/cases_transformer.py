"""Rows for layer norm, RMS norm and attention."""

import numpy as np

from slimnet._ops.attention import Attention
from slimnet._ops.layer_norm import LayerNorm, RMSNorm
from tests.ops.table import Case


def layer_norm_oracle(x, scale, offset, axes=-1, epsilon=0.125):
    deviation = x - x.mean(axes, keepdims=True)
    return deviation / np.sqrt(x.var(axes, keepdims=True) + epsilon) * scale + offset


def attention_oracle(
    queries, keys, values, mask=0.0, *, scale, num_heads, causal=False, fill=-np.inf,
    empty_is_zero=False,
):  # fmt: skip
    q, k, v = (
        x.reshape(*x.shape[:-1], num_heads, x.shape[-1] // num_heads)
        for x in (queries, keys, values)
    )
    scores = np.einsum("...thd,...shd->...hts", q, k) * scale
    scores = np.where(mask, scores, fill) if np.asarray(mask).dtype == bool else scores + mask
    if causal:
        scores = np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    if empty_is_zero:
        weights[np.isneginf(scores).all(-1)] = 0
    y = np.einsum("...hts,...shd->...thd", weights, v)
    return y.reshape(*queries.shape[:-1], values.shape[-1])


def attention_case(label, inputs, **attrs):
    return Case(
        f"Attention AttentionGrad/{label}",
        lambda q, k, v, *mask: Attention.apply(q, k, v, 0.375, *mask, **attrs),
        lambda *arrays: attention_oracle(*arrays, scale=0.375, **attrs),
        inputs,
        needs="rank",
    )


def padding(n, length):
    """The first example sees nothing."""
    return (np.arange(length) < np.arange(n)[:, None] * 2)[:, None, None]


CASES = [
    Case(
        "LayerNorm LayerNormGrad",
        lambda *tensors: LayerNorm.apply(*tensors, 0.125),
        layer_norm_oracle,
        lambda d, n, c: [d.normal(n, 2, c), d.normal(c), d.normal(c)],
    ),
    Case(
        "LayerNorm LayerNormGrad/two axes",
        lambda x, scale: LayerNorm.apply(x, scale, 0, 0.125, axis=-2),
        lambda x, scale: layer_norm_oracle(x, scale, 0, (-2, -1)),
        lambda d, n, c: [d.normal(n, 2, 3), d.normal(3)],
    ),
    Case(
        "RMSNorm RMSNormGrad",
        lambda *tensors: RMSNorm.apply(*tensors, 0.125),
        lambda x, scale: x / np.sqrt(np.mean(x * x, -1, keepdims=True) + 0.125) * scale,
        lambda d, n, c: [d.normal(n, c), d.normal(c)],
    ),
    attention_case(
        "across, with a learned mask",
        lambda d, n, c: [
            d.normal(n, 3, 2 * c),
            d.normal(n, 4, 2 * c),
            d.normal(n, 4, 6),
            d.normal(2, 3, 4),
        ],
        num_heads=2,
    ),
    attention_case(
        "causal and padded",
        lambda d, n, c: [*d.normal(3, n, c, 6), padding(n, c)],
        num_heads=3,
        causal=True,
        empty_is_zero=True,
    ),
    attention_case(
        "filled, with two leading axes",
        lambda d, n, c: [*d.normal(3, n, 2, 3, 2), padding(n, 3)[:, None]],
        num_heads=1,
        fill=-2.0,
    ),
]
