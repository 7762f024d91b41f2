"""Rows for the ops that networks from other frameworks bring with them."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import slimnet as sn
from slimnet._ops.blocks import BatchToSpaceND, SpaceToBatchND
from slimnet._ops.padded_pool import padded_max_pool
from tests.ops.table import Case


def spread(d, n, c):
    return [d.distinct(n, c)]


def image(d, n, c):
    return [d.distinct(n, 4, 5, c)]


def resizing(method, size, position, **flags):
    def matrix(old, new):
        at = position(np.arange(new), old, new)
        if method == "nearest":
            return np.eye(old)[np.floor(at).astype(int)]
        return np.array([np.interp(at, np.arange(old), row) for row in np.eye(old)]).T

    kind = "ResizeBilinear" if method == "bilinear" else "ResizeNearestNeighbor"
    return Case(
        f"{kind} {kind}Grad/{size} {' '.join(flags)}",
        lambda x: sn.nn.resize(x, size, method, **flags),
        lambda x: np.einsum("ih,jw,nhwc->nijc", matrix(4, size[0]), matrix(5, size[1]), x),
        image,
    )


def grouped(x, filters):
    windows = sliding_window_view(np.pad(x, [(0, 0), (1, 0), (0, 1), (0, 0)]), (2, 3), (1, 2))
    pairs = zip(np.split(windows[:, ::2], 3, 3), np.split(filters, 3, 3), strict=True)
    return np.concatenate([np.einsum("nhwcij,ijco->nhwo", *pair) for pair in pairs], 3)


def pooled(x):
    padded = np.pad(x, [(0, 0), (1, 1), (0, 2), (0, 0)], constant_values=-np.inf)
    return sliding_window_view(padded, (3, 3), (1, 2))[:, ::2, ::2].max((4, 5))


def to_batch(x):
    padded = np.pad(x, [(0, 0), (1, 1), (0, 1), (0, 0)])
    return np.concatenate([padded[:, i::2, j::3] for i in range(2) for j in range(3)])


def to_space(x):
    steps = np.stack(np.split(x, 3), 2)
    return steps.reshape(len(steps), 6, x.shape[2])[:, 1:-2]


CASES = [
    Case(
        "SpaceToBatchND",
        lambda x: SpaceToBatchND.apply(x, [2, 3], [[1, 1], [0, 1]]),
        to_batch,
        image,
    ),
    Case(
        "BatchToSpaceND",
        lambda x: BatchToSpaceND.apply(x, [3], [[1, 2]]),
        to_space,
        lambda d, n, c: [d.normal(3 * n, 2, c)],
    ),
    Case(
        "Gelu GeluGrad",
        sn.nn.gelu,
        lambda x: x * (1 + np.vectorize(math.erf, otypes=[float])(x / 2**0.5)) / 2,
        spread,
    ),
    Case(
        "Gelu GeluGrad/approximate",
        lambda x: sn.nn.gelu(x, approximate=True),
        lambda x: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
        spread,
    ),
    Case(
        "HardSwish _HardSwish _HardSwishGrad",
        sn.nn.hard_swish,
        lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
        spread,
    ),
    resizing("nearest", (8, 3), lambda i, old, new: i * old / new),
    resizing("nearest", (6, 9), lambda i, m, n: i * (m - 1) / (n - 1) + 0.5, align_corners=True),
    resizing("bilinear", (7, 3), lambda i, m, n: i * (m - 1) / (n - 1), align_corners=True),
    resizing("bilinear", (8, 2), lambda i, m, n: (i + 0.5) * m / n - 0.5, half_pixel_centers=True),
    Case(
        "GroupedConv2D",
        lambda x, w: sn.nn.grouped_conv2d(x, w, 3, (2, 1), [(0, 0), (1, 0), (0, 1), (0, 0)]),
        grouped,
        lambda d, n, c: [d.normal(n, 4, 5, 3 * c), d.normal(2, 3, c, 6)],
    ),
    Case(
        "PaddedMaxPool PaddedMaxPoolGrad PaddedMaxPoolGradGrad",
        lambda x: padded_max_pool(x, 3, 2, [(1, 1), (0, 2)]),
        pooled,
        image,
    ),
]
