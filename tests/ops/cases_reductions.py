"""Rows for reductions, softmax and the cross-entropies."""

import numpy as np

import slimnet as sn
from slimnet._ops.reductions import GlobalNorm
from tests.ops.oracles import log_softmax, sigmoid
from tests.ops.table import Case


def wide(d, n, c):
    return [d.distinct(n, 2, 3, c)]


def narrow(d, n, c):
    return [d.distinct(n, 2, 3, 4)]


def logits(d, n, c):
    return [d.distinct(n, c)]


def reduction(ops, build, oracle, axis, inputs, keepdims=False):
    return Case(
        ops,
        lambda x: build(x, axis, keepdims),
        lambda x: oracle(x, tuple(axis) if isinstance(axis, list) else axis, keepdims=keepdims),
        inputs,
    )


def greatest(x, axis, keepdims):
    return np.max(x, axis, keepdims=keepdims, initial=-np.inf if x.dtype.kind == "f" else -(2**31))


def least(x, axis, keepdims):
    return np.min(x, axis, keepdims=keepdims, initial=np.inf)


def over_axes(name, build, oracle):
    return [
        reduction(f"{name} ReducedShape/pixels", build, oracle, [1, 2], wide),
        reduction(f"{name}/channels", build, oracle, -1, wide, keepdims=True),
        reduction(f"{name}/everything", build, oracle, None, narrow),
        reduction(f"{name}/apart", build, oracle, [0, -2], narrow),
        reduction(f"{name}/no axes", build, oracle, [], narrow),
    ]


def with_zeros(d, n, c):
    x = d.nonzero(n, 3, 4)
    x[:, 1, 0] = x[:, 2, 1:3] = 0
    return [x]


def integers(d, n, c):
    return [d.integers(-9, 9, n, 4)]


def flags(d, n, c):
    return [d.booleans(n, 4, 2)]


def cross_entropy(labels, x, axis=-1):
    return -(labels * log_softmax(x, axis)).sum(axis)


def sparse(labels, x):
    return sn.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=x)


def sparse_oracle(labels, x):
    return cross_entropy(np.eye(x.shape[-1])[labels], x)


CASES = [
    *over_axes("Sum", sn.reduce_sum, np.sum),
    *over_axes("Mean", sn.reduce_mean, np.mean),
    *over_axes("Max", sn.reduce_max, greatest),
    reduction("Min/pixels", sn.reduce_min, least, [1, 2], wide),
    reduction("Min/everything", sn.reduce_min, least, None, narrow),
    reduction("Prod", sn.reduce_prod, np.prod, [0, 2], lambda d, n, c: [d.nonzero(n, 2, 2)]),
    reduction("Prod/zeros", sn.reduce_prod, np.prod, 2, with_zeros),
    reduction("Sum/integers", sn.reduce_sum, np.sum, 0, integers),
    reduction("Max/integers", sn.reduce_max, greatest, 0, integers),
    reduction("Prod/integers", sn.reduce_prod, np.prod, 1, integers),
    Case(
        "Mean/integers",
        lambda x: sn.reduce_mean(x, 1),
        lambda x: np.trunc(x.mean(1)).astype(int),
        integers,
    ),
    Case(
        "Mean/fed axes",
        sn.reduce_mean,
        lambda x, axes: x.mean(tuple(axes)),
        lambda d, n, c: [d.normal(2, n, 4), np.int64([-1, 0])],
        infers_sizes=False,
    ),
    reduction("All", sn.reduce_all, np.all, -1, flags),
    reduction("Any", sn.reduce_any, np.any, [0, 2], flags),
    Case("ArgMax", lambda x: sn.argmax(x, -1), lambda x: np.argsort(-x)[:, 0], logits),
    Case(
        "ArgMin/ties",
        lambda x: sn.argmin(x, 1, output_type=sn.int32),
        lambda x: np.argsort(x, 1, kind="stable")[:, 0],
        lambda d, n, c: [d.exactly(d.integers(0, 2, n, 9, 2))],
    ),
    Case(
        "GlobalNorm",
        GlobalNorm.apply,
        lambda x, y: np.sqrt((x**2).sum() + y**2),
        lambda d, n, c: [d.normal(n, c), d.nonzero()],
    ),
    Case("Softmax", sn.nn.softmax, lambda x: np.exp(log_softmax(x)), logits),
    Case(
        "Softmax/inner axis",
        lambda x: sn.nn.softmax(x, 1),
        lambda x: np.exp(log_softmax(x, 1)),
        narrow,
        needs="rank",
    ),
    Case("LogSoftmax", sn.nn.log_softmax, log_softmax, logits),
    Case("LogSoftmax/vector", sn.nn.log_softmax, log_softmax, lambda d, n, c: [d.normal(4)]),
    Case(
        "SoftmaxCrossEntropyWithLogits",
        sn.nn.softmax_cross_entropy_with_logits_v2,
        cross_entropy,
        lambda d, n, c: [d.fraction(n, c), d.distinct(n, c)],
    ),
    Case(
        "SoftmaxCrossEntropyWithLogits/inner axis",
        lambda labels, x: sn.nn.softmax_cross_entropy_with_logits_v2(labels, x, 1),
        lambda labels, x: cross_entropy(labels, x, 1),
        lambda d, n, c: [d.fraction(n, 4, 2), d.normal(n, 4, 2)],
        needs="rank",
    ),
    Case(
        "SparseSoftmaxCrossEntropyWithLogits",
        sparse,
        sparse_oracle,
        lambda d, n, c: [d.integers(0, c, n), d.distinct(n, c)],
    ),
    Case(
        "SparseSoftmaxCrossEntropyWithLogits/pixels",
        sparse,
        sparse_oracle,
        lambda d, n, c: [d.integers(0, 4, n, 2, 3, dtype=np.int64), d.normal(n, 2, 3, 4)],
    ),
    Case(
        "SparseSoftmaxCrossEntropyWithLogits/bytes",
        sparse,
        sparse_oracle,
        lambda d, n, c: [d.integers(0, 4, n, dtype=np.uint8), d.normal(n, 4)],
    ),
    Case(
        "Softplus/logistic loss",
        lambda labels, x: sn.nn.sigmoid_cross_entropy_with_logits(labels=labels, logits=x),
        lambda p, x: -p * np.log(sigmoid(x)) - (1 - p) * np.log(sigmoid(-x)),
        lambda d, n, c: [d.fraction(n, 4), d.distinct(n, 4)],
    ),
]
