"""Rows for choosing the greatest elements, and for drawing classes."""

import numpy as np

import slimnet as sn
from tests.ops import oracles
from tests.ops.table import Case


def greatest(x, k):
    order = np.argsort(-x, -1, "stable")[..., :k]
    return np.take_along_axis(x, order, -1), order


def classes(logits):
    shares = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    drawn = oracles.uniform(3, (len(logits), 6), "float64")
    return (drawn[:, :, None] >= shares.cumsum(1)[:, None]).sum(2)


CASES = [
    Case(
        "TopKV2",
        lambda x: sn.nn.top_k(x, 3),
        lambda x: greatest(x, 3),
        lambda d, n, c: [d.distinct(n, 2, 7)],
    ),
    Case(
        "TopKV2/ties",
        lambda x: sn.nn.top_k(x, 11),
        lambda x: greatest(x, 11),
        lambda d, n, c: [d.integers(-2, 3, n, 30)],
    ),
    Case(
        "TopKV2/ascending",
        lambda x: [sn.sort(x, 0), sn.argsort(x, 0)],
        lambda x: [np.sort(x, 0), np.argsort(x, 0)],
        lambda d, n, c: [d.distinct(n, 4)],
        needs="rank",
    ),
    Case(
        "ClassAtQuantile",
        lambda x: sn.random.categorical(x, 6, seed=3),
        classes,
        lambda d, n, c: [d.normal(n, 4)],
        order=0,
    ),
]
