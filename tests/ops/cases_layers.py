"""Rows for matrix products, convolutions, pools and batch norm, alone and fused."""

import numpy as np

import slimnet as sn
from tests.ops import oracles
from tests.ops.table import Case

EPSILON = 2**-10
EXPLICIT = [[0, 0], [2, 0], [1, 3], [0, 0]]


def product(label, inputs, turn_a=False, turn_b=False):
    return Case(
        f"MatMul/{label}",
        lambda a, b: sn.matmul(a, b, turn_a, turn_b),
        lambda a, b: np.einsum("ik,kj", a.T if turn_a else a, b.T if turn_b else b),
        inputs,
    )


def convolution(label, taps, *window, channels=lambda c: (3, 4), depthwise=False):
    strides, padding, dilations = (*window, 1)[:3]
    kind = "DepthwiseConv2dNative" if depthwise else "Conv2D"
    build = sn.nn.depthwise_conv2d if depthwise else sn.nn.conv2d
    oracle = oracles.depthwise_conv2d if depthwise else oracles.conv2d
    return Case(
        f"{kind} {kind}BackpropInput {kind}BackpropFilter/{label}",
        lambda x, filters: build(x, filters, strides, padding, dilations=dilations),
        lambda x, filters: oracle(x, filters, *window),
        lambda d, n, c: [d.normal(n, 6, 7, channels(c)[0]), d.normal(*taps, *channels(c))],
    )


def depthwise(label, taps, *window, channels=lambda c: (3, 1)):
    return convolution(label, taps, *window, channels=channels, depthwise=True)


def transposed(label, taps, pixels, strides, padding, dilations=1):
    def build(x, filters):
        sizes = [sn.shape(x)[0], *pixels, sn.shape(filters)[2]]
        return sn.nn.conv2d_transpose(x, filters, sizes, strides, padding, dilations=dilations)

    return Case(
        f"Conv2DBackpropInput/{label}",
        build,
        lambda x, filters: oracles.conv2d_transpose(
            x, filters, pixels, strides, padding, dilations
        ),
        lambda d, n, c: [d.normal(n, 3, 2, 3), d.normal(*taps, 4, 3)],
    )


def pools(label, *window, channels=lambda c: 3):
    return [
        Case(
            f"{ops}/{label}",
            lambda x, build=build: build(x, *window),
            lambda x, oracle=oracle: oracle(x, *window),
            lambda d, n, c: [d.distinct(n, 6, 5, channels(c))],
        )
        for ops, build, oracle in [
            ("MaxPool MaxPoolGrad MaxPoolGradGrad", sn.nn.max_pool, oracles.max_pool),
            ("AvgPool AvgPoolGrad", sn.nn.avg_pool, oracles.avg_pool),
        ]
    ]


def batch_norm(x, scale, offset, mean=None, variance=None):
    training = mean is None
    return sn.nn.fused_batch_norm(x, scale, offset, mean, variance, EPSILON, "NHWC", training)[0]


def running_statistics(x, scale, offset, mean, variance):
    rows = x.reshape(-1, x.shape[-1])
    return [
        oracles.batch_norm(x, scale, offset),
        0.75 * mean + 0.25 * rows.mean(0),
        0.75 * variance + 0.25 * rows.var(0, ddof=1),
    ]


def norm_inputs(d, *shape):
    c = shape[-1]
    return [d.normal(*shape), d.nonzero(c), d.normal(c), d.normal(c), d.positive(c)]


def conv(x, filters):
    return sn.nn.conv2d(x, filters, 1, "SAME")


def block_inputs(d, n, c):
    return [d.normal(n, 4, 3, 2), d.normal(3, 3, 2, c), *norm_inputs(d, n, 4, 3, c)]


def residual_block(label, n_vectors, ours=conv, theirs=oracles.conv2d, inputs=block_inputs):
    return Case(
        f"_Fused/{label}",
        lambda x, w, skip, *norm: sn.nn.relu(batch_norm(ours(x, w), *norm) + skip),
        lambda x, w, skip, *norm: np.maximum(oracles.batch_norm(theirs(x, w), *norm) + skip, 0),
        lambda d, n, c: inputs(d, n, c)[: 3 + n_vectors],
    )


CASES = [
    product("outputs", lambda d, n, c: [d.normal(n, 7), d.normal(7, c)]),
    product("inner", lambda d, n, c: [d.normal(c, n), d.normal(c, 4)], turn_a=True),
    product("b turned", lambda d, n, c: [d.normal(4, n), d.normal(7, n)], turn_b=True),
    product("both turned", lambda d, n, c: [d.normal(7, n), d.normal(4, 7)], True, True),
    product("integers", lambda d, n, c: [d.integers(-9, 9, n, 4), d.integers(-9, 9, 4, 2)]),
    convolution("outputs", (3, 3), 1, "SAME", channels=lambda c: (2, c)),
    convolution("inputs", (3, 3), 2, "SAME", channels=lambda c: (c, 2)),
    convolution("wide", (3, 3), 1, "SAME", channels=lambda c: (40, 48)),
    convolution("pointwise", (1, 1), 1, "SAME"),
    convolution("pointwise strided", (1, 1), 2, "VALID"),
    convolution("oblong", (2, 5), (3, 1), "VALID"),
    convolution("even", (4, 2), (1, 2), "SAME"),
    convolution("dilated", (3, 2), 1, "SAME", (2, 3)),
    convolution("dilated and strided", (2, 3), (2, 3), "SAME", 2),
    convolution("larger than the image", (9, 8), 2, "SAME"),
    convolution("explicit padding", (2, 2), (1, 2), EXPLICIT),
    depthwise("channels", (3, 3), 1, "SAME", channels=lambda c: (c, 1)),
    depthwise("strided", (3, 3), 2, "SAME", channels=lambda c: (c, 1)),
    depthwise("multiplier", (2, 3), 1, "VALID", channels=lambda c: (2, 3)),
    depthwise("dilated", (5, 2), 1, "SAME", 2),
    depthwise("explicit padding", (2, 2), 3, EXPLICIT),
    transposed("doubling", (3, 3), (6, 4), 2, "SAME"),
    transposed("odd", (4, 1), (5, 3), 2, "SAME"),
    transposed("gaps", (2, 2), (9, 7), 3, "VALID"),
    transposed("dilated", (2, 3), (5, 6), 1, "VALID", 2),
    Case(
        "DepthwiseConv2dNative Conv2D/separable",
        lambda x, first, second: sn.nn.separable_conv2d(x, first, second, 2, "SAME"),
        lambda x, first, second: oracles.depthwise_conv2d(x, first, 2) @ second[0, 0],
        lambda d, n, c: [d.normal(n, 5, 4, 2), d.normal(3, 3, 2, 2), d.normal(1, 1, 4, 3)],
    ),
    *pools("overlapping", 3, 2, "SAME", channels=lambda c: c),
    *pools("halving", 2, 2, "VALID"),
    *pools("oblong", (2, 4), (3, 1), "SAME"),
    *pools("larger than the image", 7, 4, "SAME"),
    Case(
        "FusedBatchNormV3 FusedBatchNormGradV3 _Moments _Normalize "
        "_NormalizeSums _NormalizeGradient/training",
        batch_norm,
        oracles.batch_norm,
        lambda d, n, c: norm_inputs(d, n, 2, 3, c)[:3],
    ),
    Case(
        "FusedBatchNormV3/matrix",
        batch_norm,
        oracles.batch_norm,
        lambda d, n, c: norm_inputs(d, n, 19)[:3],
    ),
    Case(
        "FusedBatchNormV3/inference",
        batch_norm,
        oracles.batch_norm,
        lambda d, n, c: norm_inputs(d, n, 2, 3, 19),
    ),
    Case(
        "FusedBatchNormV3/running statistics",
        lambda *inputs: sn.nn.fused_batch_norm(*inputs, EPSILON, exponential_avg_factor=0.25),
        running_statistics,
        lambda d, n, c: norm_inputs(d, n, 2, 3, 4),
    ),
    Case(
        "Mean SquaredDifference/moments",
        lambda x: sn.nn.moments(x, [0, 1]),
        lambda x: [x.mean((0, 1)), x.var((0, 1))],
        lambda d, n, c: [d.normal(n, 2, 4)],
    ),
    Case(
        "Rsqrt/l2_normalize",
        lambda x: sn.nn.l2_normalize(x, 1),
        lambda x: x / np.linalg.norm(x, axis=1, keepdims=True),
        lambda d, n, c: [d.normal(n, 4)],
    ),
    Case(
        "_Fused/dense layers",
        lambda x, w, b, v: sn.nn.relu(sn.nn.bias_add(x @ w, b)) @ v,
        lambda x, w, b, v: np.maximum(x @ w + b, 0) @ v,
        lambda d, n, c: [d.normal(n, 4), d.normal(4, c), d.normal(c), d.normal(c, 2)],
    ),
    Case(
        "_Fused/bias, addend and relu6",
        lambda x, w, skip, b: sn.nn.relu6(conv(x, w) + b + skip),
        lambda x, w, skip, b: np.clip(oracles.conv2d(x, w) + b + skip, 0, 6),
        lambda d, n, c: block_inputs(d, n, c)[:4],
    ),
    residual_block("training", 2),
    residual_block("inference", 4, inputs=lambda d, n, c: block_inputs(d, n, 19)),
    *[
        residual_block(
            f"depthwise {label}",
            n_vectors,
            lambda x, filters: sn.nn.depthwise_conv2d(x, filters, 1, "SAME"),
            oracles.depthwise_conv2d,
            lambda d, n, c: [
                d.normal(n, 4, 3, 19),
                d.normal(3, 3, 19, 1),
                *norm_inputs(d, n, 4, 3, 19),
            ],
        )
        for label, n_vectors in [("training", 2), ("inference", 4)]
    ],
]
