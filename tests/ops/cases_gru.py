"""Rows for the GRU layer that ONNX files bring."""

import numpy as np

from slimnet._ops.gru import SequenceGRU
from tests.ops.table import Case


def oracle(reverse, x, h, kernel, bias, inner_bias=None):
    y = np.zeros((len(x), *h.shape))
    own = np.split(kernel[x.shape[2] :], 3, 1)
    for t in sorted(range(len(x)), reverse=reverse):
        driven = np.split(x[t] @ kernel[: x.shape[2]] + bias, 3, 1)
        z, r = (1 / (1 + np.exp(-driven[k] - h @ own[k])) for k in (0, 1))
        recalled = (r * h) @ own[2] if inner_bias is None else r * (h @ own[2] + inner_bias)
        y[t] = h = z * h + (1 - z) * np.tanh(driven[2] + recalled)
    return y, h


def gru_case(label, reverse, has_inner_bias):
    def inputs(d, n, c):
        kernel = d.exactly(d.normal(2 + c, 3 * c) / c**0.5)
        biases = [d.normal(3 * c), d.normal(c)][: 1 + has_inner_bias]
        return [d.normal(2, n, 2), d.normal(n, c), kernel, *biases]

    return Case(
        f"SequenceGRU/{label}",
        lambda *tensors: SequenceGRU.create(*tensors, reverse=reverse).outputs,
        lambda *arrays: oracle(reverse, *arrays),
        inputs,
        order=1,
        needs="sizes",
    )


CASES = [gru_case("reset first", False, False), gru_case("reset last, reversed", True, True)]
