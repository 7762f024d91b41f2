"""Chooses each tensor's range by what its rounding and its clipping do to the network's outputs.

Errors are estimated from one gradient for each example, of a random mix of the outputs. They are
in units of the outputs' variance, so that no scale of data, weights or targets changes a choice.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._graph.autodiff import gradients
from slimnet._graph.operation import Tensor
from slimnet._ops import sources
from slimnet._quantization import patterns
from slimnet._quantization.placing import Placement
from slimnet._runtime.session import Session

Batches = Sequence[Sequence[Array]]
"""Each has an array for each input."""

_N_BOUNDS, _N_FARTHEST = 64, 8
# A clipped example may count for so many times the error of rounding an ordinary one.
_BESIDE_ROUNDING = 100


class Extent:
    """What a tensor holds, by example and by channel.

    Where the examples are not on its first axis, equal shares of it stand in for them.
    """

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor
        self._peaks: list[Array] = []
        self.lows: Any = np.inf
        self.highs: Any = -np.inf

    def add(self, x: Array, n_examples: int) -> None:
        rows, channels = _by_example(x, n_examples), _by_channel(x, self.tensor)
        self._peaks.append(np.stack([-rows.min(1, initial=0), rows.max(1, initial=0)]))
        self.lows = np.minimum(self.lows, _down_columns(np.minimum, channels))
        self.highs = np.maximum(self.highs, _down_columns(np.maximum, channels))

    @property
    def peaks(self) -> Array:
        """How far each example reaches below 0, and above."""
        return np.concatenate(self._peaks, 1, dtype=np.float64)

    def tails(self) -> list[tuple[float, float]]:
        """Return for each side a reach that only a few examples pass, and their mean excess."""
        peaks = np.sort(self.peaks)
        start, *farthest = peaks[:, -1 - min(_N_FARTHEST, peaks.shape[1] // 2) :].T
        return list(zip(start, np.mean(farthest or [start], 0) - start, strict=True))

    def bounds(self) -> Array:
        """Return the reaches to choose among, for each side."""
        sides = np.zeros((2, _N_BOUNDS))
        for side, peaks, (_, excess) in zip(sides, self.peaks, self.tails(), strict=True):
            if peaks.any():
                most = peaks.max() + min(8 * excess, peaks.max())
                side[:] = np.geomspace(np.median(peaks[peaks > 0]) / 2, most, _N_BOUNDS)
        return sides


def _by_example(x: Array, n_examples: int) -> Array:
    return x.reshape(math.gcd(x.size, n_examples) or 1, -1)


def _by_channel(x: Array, tensor: Tensor) -> Array:
    """Return a tensor's value with a column for each channel. An open axis has no channels."""
    is_fixed = x.ndim > 1 and (tensor.sizes or ())[-1:] != (None,)
    return x.reshape(-1, x.shape[-1] if is_fixed else 1)


def _down_columns(function: np.ufunc, rows: Array) -> Array:
    """Reduce over the first axis. NumPy is slow on narrow rows, so several are taken as one."""
    n_joined, width = math.gcd(len(rows), 64), rows.shape[1]
    partial = function.reduce(rows.reshape(-1, n_joined * width))
    return np.asarray(function.reduce(partial.reshape(n_joined, width)))


class Sensitivity:
    """The error at the outputs that one tensor's range causes.

    Attributes
    ----------
    gains : array
        For each channel, the outputs' mean squared error from noise of variance 1 in it.
    """

    def __init__(self, extent: Extent) -> None:
        self.extent, self.bounds = extent, extent.bounds()
        self._gains: Any = 0.0
        self._clipping, self._n_examples = np.zeros(self.bounds.shape), 0
        self._usual_span = np.quantile(extent.peaks, 0.9, 1).sum()

    @property
    def gains(self) -> Array:
        return np.asarray(self._gains / self._n_examples)

    def add(self, x: Array, grad: Array, n_examples: int) -> None:
        # In units of the greatest, so that the squares neither vanish nor overflow.
        unit = float(max(grad.max(), -grad.min())) or 1.0
        squares = np.square(_by_channel(grad, self.extent.tensor) / unit)
        mean_square = float(squares.mean()) * unit**2
        # Zero is on every grid.
        squares *= _by_channel(x, self.extent.tensor) != 0
        self._gains += _down_columns(np.add, squares).astype(np.float64) * unit**2
        self._n_examples += n_examples
        x, grad = _by_example(x, n_examples), _by_example(grad, n_examples)
        # An example can be no more than wholly wrong, so a few wild ones set no range. Where
        # rounding alone seems to do as much, that limit would make it best to clip everything.
        most = max(1, _BESIDE_ROUNDING * rounding_error(self.gains.sum(), self._usual_span))
        for side, bounds in enumerate(self.bounds):
            if bounds[-1]:
                errors = _clipping_errors(x if side else -x, grad, bounds, mean_square)
                self._clipping[side] += np.minimum(errors, most).mean(0) * n_examples

    def best(self, has_tails: bool = True, most: float = math.inf) -> tuple[float, float, float]:
        """Return the least value to keep, the greatest, and the error of that range.

        No range needs to reach past `most`.
        """
        (below, above), clipping = np.minimum(self.bounds, most), self._clipping / self._n_examples
        sides = zip(clipping, self.bounds, self.extent.tails(), strict=True)
        for side, bounds, (start, excess) in sides:
            # New examples go farther than any that were seen. Their tail is taken as exponential.
            if excess and has_tails:
                start = max(start, bounds[0])
                decay = np.exp(np.minimum(start - bounds, 0) / excess)
                np.maximum(side, np.interp(start, bounds, side) * decay, out=side)
        errors = rounding_error(self.gains.sum(), below[:, None] + above)
        errors += clipping[0, :, None] + clipping[1]
        # Of equal ones, the widest.
        row, column = np.unravel_index(errors[::-1, ::-1].argmin(), errors.shape)
        return -below[~row], above[~column], errors[~row, ~column]


def rounding_error(gain: Any, span: Any) -> Any:
    return gain * np.square(span / 255) / 12


def _clipping_errors(x: Array, grad: Array, bounds: Array, mean_square: float) -> Array:
    """Return each example's squared error for each bound.

    The gradient tells how clipped values add up. It misses what they would do once they had moved,
    as behind a saturated function, so each also counts as if its gradient were the usual one.
    """
    places = np.flatnonzero(x > bounds[0])
    values, slopes = x.ravel()[places].astype(np.float64), grad.ravel()[places]
    bins = places // x.shape[1] * len(bounds) + np.searchsorted(bounds[:-1], values) - 1

    def beyond(weights: Any) -> Any:
        sums = np.bincount(bins, weights, len(x) * len(bounds)).reshape(len(x), -1)
        return sums[:, ::-1].cumsum(1)[:, ::-1]

    together = beyond(slopes * values) - bounds * beyond(slopes)
    apart = beyond(values * values) - 2 * bounds * beyond(values) + bounds**2 * beyond(None)
    return np.asarray(np.square(together) + mean_square * np.maximum(apart, 0))


def logits_of(y: Tensor) -> Tensor:
    """Return what an output is judged by: its logits, if it is a probability or a class."""
    x = y
    while x.op.type in ("Reshape", "Transpose", *patterns.RANKINGS):
        x = x.op.inputs[0]
    is_squashed = x.op.type in ("Softmax", "LogSoftmax", "Sigmoid")
    return x.op.inputs[0] if is_squashed else y if y.dtype.is_floating else x


def _as_made(y: Tensor) -> Tensor:
    """Return an output before it is laid out anew, while its channels are still the last axis."""
    return _as_made(y.op.inputs[0]) if y.op.type in ("Transpose", "Reshape") else y


def _spreads(y: Tensor, parts: Sequence[Array], is_pooled: bool) -> Array:
    """Return the spread of each channel of an output, which a few wild examples do not move."""
    rows = [x.reshape(len(x) if x.ndim else 1, -1, _by_channel(x, y).shape[1]) for x in parts]
    centre = np.median(np.concatenate([x.mean(1, dtype=np.float64) for x in rows]), 0)
    squares = np.concatenate([np.square(x - centre).mean(1) for x in rows])
    tamed = np.minimum(squares, np.quantile(squares, 0.9, 0) * 10).mean(0)
    variances = np.where(tamed > 0, tamed, squares.mean(0))
    if is_pooled or not variances.any() or len(squares) < 8:
        # From a few examples, the mean square of all the channels is all that can be told.
        variances = np.full(len(centre), variances.mean() or np.mean(centre**2))
    return np.asarray(np.sqrt(variances))


def _feeds(placement: Placement, batches: Batches) -> Iterator[tuple[dict[Tensor, Array], int]]:
    return ((dict(zip(placement.inputs, x, strict=True)), len(x[0])) for x in batches)


def measure_extents(
    placement: Placement, batches: Batches, tensors: Sequence[Tensor], kept: Sequence[Tensor] = ()
) -> tuple[dict[Tensor, Extent], Batches]:
    """Return what some tensors hold, and the values of the `kept` ones."""
    extents, results = {x: Extent(x) for x in tensors}, []
    with Session(graph=placement.inputs[0].graph) as session:
        for fed, n_examples in _feeds(placement, batches):
            values, found = session.run([list(tensors), list(kept)], fed)
            results.append(found)
            for x, value in zip(tensors, values, strict=True):
                extents[x].add(value, n_examples)
    for x, extent in extents.items():
        if not np.isfinite(extent.peaks).all():
            raise ValueError(f"{x.op.name} is not finite on some of the examples")
    return extents, results


def measure(
    placement: Placement, batches: Batches, tensors: Sequence[Tensor], classifies: Sequence[bool]
) -> dict[Tensor, Sensitivity]:
    """Run the examples twice: for the tensors' extents, and then for their gradients."""
    judged = {
        x: is_pooled or x is not y
        for y, is_pooled in zip(placement.outputs, classifies, strict=True)
        if (x := logits_of(y)).dtype.is_floating
    }
    graph, rng = placement.inputs[0].graph, np.random.default_rng(0)
    made = [y if is_pooled else _as_made(y) for y, is_pooled in judged.items()]
    extents, results = measure_extents(placement, batches, tensors, made)
    with graph.as_default(), Session() as session:
        spreads = list(map(_spreads, made, zip(*results, strict=True), judged.values()))
        mixes = [sources.placeholder(y.dtype, y.sizes) for y in judged]
        grads = gradients(list(judged), list(tensors), mixes, unconnected_gradients="zero")
        sensitivities = {x: Sensitivity(extent) for x, extent in extents.items()}
        for (fed, n_examples), found in zip(_feeds(placement, batches), results, strict=True):
            for mix, end, x, y, spread in zip(mixes, judged, made, found, spreads, strict=True):
                size = spread * math.sqrt(len(mixes) * y.size / n_examples)
                factors = np.divide(1, size, out=np.zeros(len(size)), where=size > 1e-30)
                noise = (rng.choice([-1, 1], y.shape) * factors.squeeze()).astype(y.dtype)
                fed[mix] = noise if x is end else session.run(end, fed | {x: noise})
            for x, value, grad in zip(
                tensors, *session.run([list(tensors), grads], fed), strict=True
            ):
                sensitivities[x].add(value, np.nan_to_num(grad, posinf=0, neginf=0), n_examples)
    return sensitivities
