"""Plain float64 definitions of the ops that NumPy lacks. They share no code with slimnet."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def pair(value):
    return tuple(np.broadcast_to(value, 2).tolist())


def windows(x, taps, strides, padding, dilations=1, fill=0.0):
    """Return ``[batch, rows, columns, channels, window rows, window columns]``."""
    strides, dilations = pair(strides), pair(dilations)
    spans = [(n - 1) * gap + 1 for n, gap in zip(pair(taps), dilations, strict=True)]
    if padding == "SAME":
        totals = [
            max((math.ceil(size / stride) - 1) * stride + span - size, 0)
            for size, stride, span in zip(x.shape[1:3], strides, spans, strict=True)
        ]
        padding = [(0, 0), *[(total // 2, total - total // 2) for total in totals], (0, 0)]
    padded = x if padding == "VALID" else np.pad(x, padding, constant_values=fill)
    views = sliding_window_view(padded, spans, (1, 2))
    return views[:, :: strides[0], :: strides[1], :, :: dilations[0], :: dilations[1]]


def conv2d(x, filters, strides=1, padding="SAME", dilations=1):
    patches = windows(x, filters.shape[:2], strides, padding, dilations)
    return np.tensordot(patches, filters, [(4, 5, 3), (0, 1, 2)])


def depthwise_conv2d(x, filters, strides=1, padding="SAME", dilations=1):
    patches = windows(x, filters.shape[:2], strides, padding, dilations)
    y = np.einsum("nhwcij,ijcm->nhwcm", patches, filters)
    return y.reshape(*y.shape[:3], y.shape[3] * y.shape[4])


def conv2d_transpose(x, filters, pixels, strides=1, padding="SAME", dilations=1):
    """Send each product to the pixel that a convolution would have read it from."""
    count = math.prod(pixels)
    numbered = np.arange(count).reshape(1, *pixels, 1)
    sources = windows(numbered, filters.shape[:2], strides, padding, dilations, fill=count)
    total = np.zeros((count + 1, len(x), filters.shape[2]))
    np.add.at(total, sources[0, :, :, 0], np.einsum("nhwo,ijco->hwijnc", x, filters))
    return total[:count].swapaxes(0, 1).reshape(len(x), *pixels, filters.shape[2])


def max_pool(x, taps, strides, padding):
    return windows(x, taps, strides, padding, fill=-np.inf).max((4, 5))


def avg_pool(x, taps, strides, padding):
    sums, counts = (windows(a, taps, strides, padding).sum((4, 5)) for a in (x, np.ones_like(x)))
    return sums / counts


def batch_norm(x, scale, offset, mean=None, variance=None, epsilon=2**-10):
    if mean is None:
        axes = tuple(range(x.ndim - 1))
        mean, variance = x.mean(axes), x.var(axes)
    return (x - mean) / np.sqrt(variance + epsilon) * scale + offset


def log_softmax(x, axis=-1):
    return x - np.logaddexp.reduce(x, axis, keepdims=True)


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def philox(counter, key):
    """Philox 4x32-10 (Salmon et al., 2011) on Python's integers."""
    (c0, c1, c2, c3), (k0, k1) = counter, key
    for _ in range(10):
        high0, low0 = divmod(0xD2511F53 * c0, 2**32)
        high1, low1 = divmod(0xCD9E8D57 * c2, 2**32)
        c0, c1, c2, c3 = high1 ^ c1 ^ k0, low1, high0 ^ c3 ^ k1, low0
        k0, k1 = (k0 + 0x9E3779B9) % 2**32, (k1 + 0xBB67AE85) % 2**32
    return c0, c1, c2, c3


def stream_key(seed, graph_seed=87654321):
    return (graph_seed * 2**32 + seed) * 0x9E3779B97F4A7C15 % 2**63


def _block(key, index, draw):
    return philox((index, 0, draw, 0), (key % 2**32, key // 2**32))


def _doubles(block):
    return [(block[at] * 2**32 + block[at + 1]) // 2**11 / 2**53 for at in (0, 2)]


def uniform(seed, shape, dtype, draw=0):
    count, numbers, index = math.prod(shape), [], 0
    while len(numbers) < count:
        block = _block(stream_key(seed), index, draw)
        numbers += (
            [word // 2**8 / 2**24 for word in block] if dtype == "float32" else _doubles(block)
        )
        index += 1
    return np.array(numbers[:count], float).reshape(shape)


def normal(seed, shape, bound=math.inf):
    def number(index, key):
        first, second = _doubles(_block(key, index, 0))
        value = math.sqrt(-2 * math.log(1 - first)) * math.cos(2 * math.pi * second)
        return value if abs(value) < bound else number(index, key + 1)

    numbers = [number(index, stream_key(seed)) for index in range(math.prod(shape))]
    return np.array(numbers, float).reshape(shape)
