"""The rate of each family of kernels on one thread, with no graph around them."""

import timeit

import numpy as np

from slimnet._base.epilogue import Epilogue
from slimnet._base.windows import slide
from slimnet._cpu.arrays import aligned_empty
from slimnet._cpu.kernels import CpuKernels
from slimnet._cpu.loop import StepList, scratch_size

KERNELS = CpuKernels(threads=1)
BATCH, SIDE = 32, 14


def filled(*sizes):
    array = aligned_empty(sizes, np.float32)
    array[...] = np.random.default_rng(0).random(sizes, np.float32) + 0.5
    return array


def seconds(step, repeat=30):
    """Return the least time that a step, or a list of them, takes."""
    steps = step if isinstance(step, list) else [step]
    scratch = aligned_empty((scratch_size(steps) + 1,), np.uint8)
    return min(timeit.repeat(StepList(steps, scratch).run, number=1, repeat=repeat))


def convolution(part, channels, width, taps=3, stride=1, depthwise=False):
    """Return the step for "forward", "input gradient" or "filter gradient", and its FLOPs."""
    window = (slide(SIDE, taps, stride, 1, "SAME"),) * 2
    image, result = (
        filled(BATCH, SIDE, SIDE, channels),
        filled(BATCH, *[window[0].steps] * 2, width),
    )
    filters = filled(taps, taps, channels, 1 if depthwise else width)
    flops = 2 * result.size // width * filters.size
    if part == "filter gradient":
        return KERNELS.filter_gradient(filters, image, result, window, depthwise=depthwise), flops
    out, source = (result, image) if part == "forward" else (image, result)
    kind = {"depthwise": depthwise, "transposed": part != "forward", "steady": False}
    return KERNELS.convolve(out, source, filters, window, Epilogue(), **kind), flops


def dense(n_rows, depth, width):
    """Return the step for a matrix product, and its FLOPs."""
    operands = filled(n_rows, width), filled(n_rows, depth), filled(depth, width)
    return KERNELS.matmul(*operands, Epilogue(), steady=False), 2 * n_rows * depth * width


class Convolution:
    """Winograd's products are counted as the direct ones that they replace."""

    params = (
        ["forward", "input gradient", "filter gradient"],
        ["3x3", "3x3 stride 2", "1x1", "5x5", "depthwise"],
        [7, 16, 37, 128],
    )
    param_names = ("part", "kind", "width")
    unit = "GFLOP/s"

    def track_rate(self, part, kind, width):
        taps = 3 if kind == "depthwise" else int(kind[0])
        step, flops = convolution(part, width, width, taps, 1 + ("2" in kind), kind == "depthwise")
        return flops / seconds(step) / 1e9


class MatMul:
    params = ([1, 16, 128], [10, 37, 256])
    param_names = ("rows", "width")
    unit = "GFLOP/s"

    def track_rate(self, n_rows, width):
        step, flops = dense(n_rows, 784, width)
        return flops / seconds(step) / 1e9


def _streaming_steps(width):
    x, other, out = (filled(BATCH, SIDE, SIDE, width) for _ in range(3))
    vectors, scalar = [filled(width) for _ in range(5)], np.array(0.5, np.float32)
    window, pooled = (slide(SIDE, 2, 2, 1, "SAME"),) * 2, filled(BATCH, SIDE // 2, SIDE // 2, width)
    return {
        "add": KERNELS.elementwise("AddV2", out, [x, other]),
        "tanh": KERNELS.elementwise("Tanh", out, [x]),
        "transpose": KERNELS.copy(out.reshape(x.T.shape), x.T),
        "sum": KERNELS.reduce("Sum", vectors[0], x, [0, 1, 2]),
        "moments": KERNELS.moments(*vectors[:2], x),
        "normalize": KERNELS.normalize(out, x, *vectors[:3], 1e-3, Epilogue(vectors[3], low=0)),
        "norm sums": KERNELS.normalize_sums(*vectors[:2], other, x, *vectors[2:4], 1e-3),
        "norm gradient": KERNELS.normalize_gradient(out, other, x, *vectors, 1e-3),
        "max pool": KERNELS.pool("MaxPool", pooled, x, window),
        "softmax": KERNELS.softmax(out, x, log=False),
        "dropout": KERNELS.dropout_mask(out, scalar, np.zeros(2, np.int64)),
        "global norm": KERNELS.global_norm(np.zeros(()), [x]),
        "momentum": KERNELS.update("ApplyMomentum", [out, other], x, None, [scalar] * 2, False),
    }


class Streaming:
    """The kernels that memory limits."""

    params = (list(_streaming_steps(1)), [7, 64])
    param_names = ("kernel", "width")
    unit = "elements/ns"

    def track_rate(self, kernel, width):
        return BATCH * SIDE * SIDE * width / seconds(_streaming_steps(width)[kernel]) / 1e9
