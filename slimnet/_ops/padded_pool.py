"""Max pooling with a stated amount of padding on each side."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from slimnet._base.kernels import Kernels
from slimnet._base.shapes import Sizes
from slimnet._graph.op_def import REQUIRED, Gradients
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops import joining, sliding
from slimnet._ops.pool import MaxPool, MaxPoolGrad, MaxPoolGradGrad, max_pool

_ATTRS = MaxPool.attrs | {"explicit_paddings": REQUIRED}


class PaddedMaxPool(MaxPool):
    attrs = _ATTRS

    def pooled_sizes(self, op: Operation, image: Sizes) -> Sizes:
        sizes = super().pooled_sizes(op, image)
        if np.any(op.attrs["explicit_paddings"] >= np.repeat(op.attrs["ksize"], 2)):
            raise ValueError("the padding must be smaller than the window")
        return sizes

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        return [PaddedMaxPoolGrad.apply(op.inputs[0], op.outputs[0], grads[0], **op.attrs)]

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        return kernels.pool(MaxPool.type, outputs[0], inputs[0], self.window(op, inputs[0]))

    def in_ordinary_ops(self, op: Operation, x: Tensor) -> Tensor:
        """Build the op on `x` for a format whose pools take no amounts of padding."""
        paddings = np.reshape(op.attrs["explicit_paddings"], (4, 2)).tolist()
        padded = joining.pad(x, paddings, constant_values=-np.inf)
        return max_pool(padded, op.attrs["ksize"], op.attrs["strides"])


class PaddedMaxPoolGrad(MaxPoolGrad):
    attrs = _ATTRS

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        return [None, None, PaddedMaxPoolGradGrad.apply(*op.inputs[:2], grads[0], **op.attrs)]


class PaddedMaxPoolGradGrad(MaxPoolGradGrad):
    attrs = _ATTRS

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        return [None, None, PaddedMaxPoolGrad.apply(*op.inputs[:2], grads[0], **op.attrs)]


def padded_max_pool(
    x: Any, ksize: Any, strides: Any, paddings: Sequence[Sequence[int]], name: str | None = None
) -> Tensor:
    """Take the greatest value in each window. `paddings` is a pair for the rows and the columns."""
    attrs = sliding.window_attrs(strides, [(0, 0), *paddings, (0, 0)], None)
    return PaddedMaxPool.apply(x, name=name, ksize=sliding.per_axis(ksize, "ksize"), **attrs)
