"""Translations of convolutions and pools, in one or two dimensions."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._base.windows import slide
from slimnet._deploy.onnx.read.translation import (
    Translation,
    computed,
    integers,
    stored,
    translates,
)
from slimnet._deploy.onnx.read.values import (
    NO_AXIS,
    MixesExamplesError,
    Operand,
    Value,
    check_sizes,
)
from slimnet._deploy.open_sizes import OpenSize, OpenSizeError, as_operand, is_open
from slimnet._graph.op_def import ranked
from slimnet._graph.operation import Tensor
from slimnet._ops import arithmetic, conv, grouped, joining, pool, shaping, sources
from slimnet._ops.padded_pool import padded_max_pool

Pairs = list[tuple[int, int]]

_MAX_OPEN_STRIDE = 4096


def channels_last(x: Operand) -> Value:
    """Return a batch of images or of sequences, held with the channels last."""
    value = computed(x)
    if value.rank not in (3, 4):
        raise ValueError(f"only 1 and 2 spatial axes are supported, not {value.rank - 2}")
    if value.batch not in (0, NO_AXIS):
        raise MixesExamplesError
    return value.arranged([0, *range(2, value.rank), 1])


class _Walk:
    """A node's windows. A sequence is treated as an image of one row."""

    def __init__(self, x: Operand, taps: Any, strides: Any, dilations: Any) -> None:
        self.value = channels_last(x)
        if not self.value.tensor.dtype.is_floating:
            raise ValueError("only floats are supported")
        self.is_row = self.value.rank == 3
        self.image = shaping.expand_dims(self.value.tensor, 1) if self.is_row else self.value.tensor
        self.sizes: list[Any] = [*[1] * self.is_row, *x.shape[2:]]
        self.taps = self.pair(taps)
        self.strides, self.dilations = self.pair(strides), self.pair(dilations)
        for numbers in (self.taps, self.strides, self.dilations):
            check_sizes(numbers)
        self.spans = [(n - 1) * gap + 1 for n, gap in zip(self.taps, self.dilations, strict=True)]

    def pair(self, numbers: Any, default: int = 1) -> list[int]:
        given = [default] * (2 - self.is_row) if numbers is None else integers(numbers)
        if len(given) != 2 - self.is_row:
            raise ValueError(f"{given} must have one number for each spatial axis")
        return [default] * self.is_row + given

    def samples(self, axis: int) -> range:
        """Return the size along an axis or, if that is open, enough of them to show every case."""
        size, step = self.sizes[axis], self.strides[axis]
        if not isinstance(size, OpenSize):
            return range(size, size + 1)
        if step > _MAX_OPEN_STRIDE:
            raise OpenSizeError
        return range(4 * self.spans[axis], 4 * self.spans[axis] + step)

    def same_totals(self, axis: int) -> list[int]:
        """Return how far the last window of ``SAME`` overhangs, or falls short if negative."""
        step, span = self.strides[axis], self.spans[axis]
        return [(-(-size // step) - 1) * step + span - size for size in self.samples(axis)]

    def is_same(self, auto_pad: str) -> bool:
        """Tell whether the padding is ``SAME`` on open sizes, where no amounts can stand for it."""
        return auto_pad == "SAME_UPPER" and is_open(self.sizes)

    def _same_total(self, axis: int) -> int:
        totals = {max(total, 0) for total in self.same_totals(axis)}
        if len(totals) > 1:
            raise OpenSizeError("its padding depends on an open size")
        return totals.pop()

    def pads(self, auto_pad: str, pads: Any, totals: Sequence[int] | None = None) -> Pairs:
        if auto_pad in ("SAME_UPPER", "SAME_LOWER"):
            order = 1 if auto_pad == "SAME_UPPER" else -1
            totals = totals or [self._same_total(axis) for axis in (0, 1)]
            found = [(n // 2, n - n // 2)[::order] for n in totals]
        elif auto_pad not in ("NOTSET", "VALID", ""):
            raise ValueError(f"there is no auto_pad {auto_pad!r}")
        elif pads is None or auto_pad == "VALID":
            found = [(0, 0)] * 2
        else:
            half = len(pads) // 2
            found = list(zip(self.pair(pads[:half], 0), self.pair(pads[half:], 0), strict=True))
        if np.min(found) < 0:
            raise ValueError("negative padding is not supported")
        check_sizes([self.samples(axis)[0] + sum(pair) for axis, pair in enumerate(found)])
        return [(before, after) for before, after in found]

    def padding(self, pads: Pairs) -> Any:
        """Return pads as a builder takes them: by name where they have one, as all formats do."""
        if not np.any(pads):
            return "VALID"
        is_same = all(
            slide(size, *walk, "SAME") == slide(size, *walk, pads[axis])
            for axis, walk in enumerate(zip(self.taps, self.strides, self.dilations, strict=True))
            for size in self.samples(axis)
        )
        return "SAME" if is_same else [(0, 0), *pads, (0, 0)]

    def filters(self, weights: Array) -> Array:
        """Return ``[a, b, *taps]`` as ``[rows, columns, b, a]``."""
        return weights.reshape(*weights.shape[:2], *self.taps).transpose(2, 3, 1, 0)

    def result(self, y: Tensor, **changes: Any) -> Value:
        return self.value.holding(shaping.squeeze(y, [1]) if self.is_row else y, **changes)


def _layer(t: Translation, walk: _Walk, y: Tensor, bias: Operand | None, scope: str) -> Value:
    if bias is not None:
        if bias.shape != ranked(y)[3:]:
            raise ValueError(f"a bias of shape {bias.shape} does not fit {ranked(y)[3]} channels")
        y = arithmetic.bias_add(y, t.weights(f"{scope}/biases", stored(bias).data, stored(bias)))
    return walk.result(y, layer=scope)


@translates("Conv")
def _conv(
    t: Translation, x: Operand, w: Operand, bias: Operand | None = None, *,
    auto_pad: str = "NOTSET", dilations: Any = None, group: int = 1, kernel_shape: Any = None,
    pads: Any = None, strides: Any = None,
) -> Value:  # fmt: skip
    walk, scope = _Walk(x, w.shape[2:], strides, dilations), t.scope(stored(w))
    filters = walk.filters(stored(w).data)
    padding = "SAME" if walk.is_same(auto_pad) else walk.padding(walk.pads(auto_pad, pads))
    how: dict[str, Any] = {
        "strides": walk.strides, "padding": padding,
        "dilations": walk.dilations, "name": f"{scope}/Conv",
    }  # fmt: skip
    if group > 1 and is_open(x.shape[1:2]):
        raise OpenSizeError("its input has an open number of channels")
    is_depthwise = 1 < group == x.shape[1] and w.shape[1] == 1
    filters = filters.reshape(*walk.taps, group, -1) if is_depthwise else filters
    weights = t.weights(f"{scope}/weights", filters, stored(w))
    if group == 1:
        y = conv.conv2d(walk.image, weights, **how)
    elif is_depthwise:
        y = conv.depthwise_conv2d(walk.image, weights, **how)
    else:
        y = grouped.grouped_conv2d(walk.image, weights, group, **how)
    return _layer(t, walk, y, bias, scope)


@translates("ConvTranspose")
def _conv_transpose(
    t: Translation, x: Operand, w: Operand, bias: Operand | None = None, *,
    auto_pad: str = "NOTSET", dilations: Any = None, group: int = 1, kernel_shape: Any = None,
    pads: Any = None, strides: Any = None, output_padding: Any = None, output_shape: Any = None,
) -> Value:  # fmt: skip
    if group != 1:
        raise ValueError("groups are not supported")
    walk, scope = _Walk(x, w.shape[2:], strides, dilations), t.scope(stored(w))
    extra = np.array(walk.pair(output_padding, 0))
    # By this much the windows reach past the input's size times the stride.
    excess = totals = (extra + walk.spans - walk.strides).tolist()
    if output_shape is not None:
        wanted = walk.pair(output_shape[2 - len(x.shape) :])
        spread = np.multiply(list(map(operator.index, walk.sizes)), walk.strides)
        totals = (spread + excess - wanted).tolist()
        auto_pad = "SAME_UPPER" if auto_pad == "SAME_UPPER" else "SAME_LOWER"
    cropped = walk.pads(auto_pad, pads, totals)
    if extra.min() < 0 or np.any(extra >= walk.strides):
        raise ValueError("output_padding must be less than the stride")
    growth = zip(walk.sizes, walk.strides, excess, cropped, strict=True)
    walk.sizes = [size * step + (more - sum(pair)) for size, step, more, pair in growth]
    check_sizes(walk.sizes)
    y = conv.conv2d_transpose(
        walk.image, t.weights(f"{scope}/weights", walk.filters(stored(w).data), stored(w)),
        [shaping.shape(walk.image)[0], *map(as_operand, walk.sizes), w.shape[1]], walk.strides,
        walk.padding(cropped),
        name=f"{scope}/ConvTranspose", dilations=walk.dilations,
    )  # fmt: skip
    return _layer(t, walk, y, bias, scope)


def _pool_walk(x: Operand, taps: Any, strides: Any, dilations: Any, auto_pad: str) -> _Walk:
    walk = _Walk(x, taps, strides, dilations)
    if auto_pad.startswith("SAME") and min(*walk.same_totals(0), *walk.same_totals(1)) < -1:
        raise ValueError("runtimes disagree on where SAME puts windows that leave pixels out")
    if walk.dilations != [1, 1]:
        raise ValueError("dilations are not supported")
    return walk


def _pool_pads(walk: _Walk, auto_pad: str, pads: Any, ceil_mode: int) -> Pairs:
    """Return the pads that the windows really reach."""
    stated, ceil_mode = walk.pads(auto_pad, pads), ceil_mode and auto_pad in ("NOTSET", "")
    reached = []
    for size, taps, step, (before, after) in zip(
        walk.sizes, walk.taps, walk.strides, stated, strict=True
    ):
        if max(before, after) >= taps:
            raise ValueError("the padding must be smaller than the window")
        if isinstance(size, OpenSize):
            # With less than a window of padding, none begins beyond the image.
            reached.append((before, min(after + (step - 1) * bool(ceil_mode), taps - 1)))
            continue
        n_more = (size + before + after - taps + (step - 1) * bool(ceil_mode)) // step
        # A last window that would begin beyond the image is dropped.
        n_more -= n_more * step >= size + before
        if n_more < 0:
            raise ValueError(f"a window of {taps} does not fit in {size + before + after}")
        reached.append((before, max(n_more * step + taps - size - before, 0)))
    return reached


@translates("MaxPool")
def _max_pool(
    t: Translation, x: Operand, *, kernel_shape: Any, auto_pad: str = "NOTSET", ceil_mode: int = 0,
    dilations: Any = None, pads: Any = None, storage_order: int = 0, strides: Any = None,
) -> Value:  # fmt: skip
    walk = _pool_walk(x, kernel_shape, strides, dilations, auto_pad)
    if walk.is_same(auto_pad):
        return walk.result(pool.max_pool(walk.image, walk.taps, walk.strides, "SAME"))
    reached = _pool_pads(walk, auto_pad, pads, ceil_mode)
    if isinstance(padding := walk.padding(reached), str):
        return walk.result(pool.max_pool(walk.image, walk.taps, walk.strides, padding))
    return walk.result(padded_max_pool(walk.image, walk.taps, walk.strides, reached))


@translates("AveragePool")
def _average_pool(
    t: Translation, x: Operand, *, kernel_shape: Any, auto_pad: str = "NOTSET", ceil_mode: int = 0,
    count_include_pad: int = 0, dilations: Any = None, pads: Any = None, strides: Any = None,
) -> Value:  # fmt: skip
    walk = _pool_walk(x, kernel_shape, strides, dilations, auto_pad)
    if walk.is_same(auto_pad) and not count_include_pad:
        return walk.result(pool.avg_pool(walk.image, walk.taps, walk.strides, "SAME"))
    reached = _pool_pads(walk, auto_pad, pads, ceil_mode)
    counted = walk.pads(auto_pad, pads) if count_include_pad else [(0, 0)] * 2
    padding = walk.padding(reached)
    if padding == "VALID" or (padding == "SAME" and not np.any(counted)):
        return walk.result(pool.avg_pool(walk.image, walk.taps, walk.strides, padding))

    def averaged(image: Tensor, pads: Any) -> Tensor:
        padded = joining.pad(image, np.pad(pads, [(1, 1), (0, 0)]).tolist())
        return pool.avg_pool(padded, walk.taps, walk.strides)

    y = averaged(walk.image, reached)
    if is_open(walk.sizes) and np.any(uncounted := np.maximum(np.subtract(reached, counted), 0)):
        extents = np.subtract(reached, uncounted).sum(1).tolist()
        sizes = (as_operand(size + more) for size, more in zip(walk.sizes, extents, strict=True))
        y /= averaged(sources.ones([1, *sizes, 1], y.dtype), uncounted)
    # That has counted all the padding, so the windows at the edges are put right, axis by axis.
    for axis, (before, after) in enumerate(() if is_open(walk.sizes) else counted):
        starts = np.arange(ranked(y)[1 + axis] or 0) * walk.strides[axis] - reached[axis][0]
        ends = np.minimum(starts + walk.taps[axis], walk.sizes[axis] + after)
        factors = walk.taps[axis] / (ends - np.maximum(starts, -before))
        if np.any(factors != 1):
            y *= t.constant(factors.reshape(-1, *[1] * (2 - axis)))
    return walk.result(y)
