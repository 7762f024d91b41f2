"""The size of one step for each weight of a trained network, whatever scales its layers are on.

An exporter folds batch norm into the weights, which leaves layers a thousandfold apart, so that no
one rate suits them. But if each weight moves by the spread of the sum that it goes into, over the
spread of the input that it multiplies, then any two networks that compute the same train the same.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._data.examples import Examples
from slimnet._data.moments import Moments
from slimnet._graph.operation import Tensor
from slimnet._model.fitting.activations import measure_moments
from slimnet._model.fitting.faint_channels import damping
from slimnet._model.predictor import Predictor
from slimnet._network.inference import BATCH_NORM
from slimnet._network.layers import ADDITIONS, Layer, is_derivative, source_of
from slimnet._network.pieces import by_variable
from slimnet._ops.families import known_sizes
from slimnet._ops.layer_norm import LayerNorm
from slimnet._ops.matmul import matmul
from slimnet._ops.shaping import reshape
from slimnet._pruning.surgery import Surgery

# A layer is whitened up to so many input channels for each of its pixels, and so many in all.
_WHITENED, _MOST_WHITENED = 256, 1024
_LARGEST_WINDOW = 49
_DAMPING = 0.1


class Unit(NamedTuple):
    """How a variable moves.

    Attributes
    ----------
    size : array
        What the rate is multiplied by. It broadcasts to the variable's shape, as does `centre`.
    centre : array or None
        For a layer's weights, the mean of the input that each multiplies.
    whitening : array or None
        For weights whose last axis but one runs over the input channels, a symmetric matrix that
        takes the correlation out of those when it is applied twice.
    window : array or None
        Another such matrix, for the positions of a convolution's window.
    """

    size: Array
    centre: Array | None = None
    whitening: Array | None = None
    window: Array | None = None

    def whitened(self, x: Tensor) -> Tensor:
        """Build the product of both matrices with a tensor of the variable's shape."""
        if self.whitening is not None:
            x = matmul(self.whitening, x)
        if self.window is not None:
            x = reshape(matmul(self.window, reshape(x, [len(self.window), -1])), x.shape)
        return x

    def cast(self, dtype: Any) -> Unit:
        arrays: Any = (None if x is None else np.asarray(x, dtype) for x in self)
        return Unit(*arrays)

    def sliced(self, name: str, surgery: Surgery, earlier: Surgery) -> Unit:
        """Return it for what a further cut leaves of the variable of this name."""
        size, centre, whitening, window = self
        if whitening is not None:
            tensor = surgery.channels.network.variables[name]
            stays = surgery.mask(tensor, -2)[earlier.mask(tensor, -2)]
            whitening = whitening[stays][:, stays] if len(stays) == len(whitening) else whitening
        centre = None if centre is None else surgery.sliced(name, centre, earlier)
        return Unit(surgery.sliced(name, size, earlier), centre, whitening, window)


def output_shape_of(layer: Layer, shape: Any) -> list[int]:
    """Return a layer's variable's shape, with 1 on the axes that are summed over."""
    rank = len(layer.weights.sizes or ())
    kept = range(layer.writes - rank, 0 if layer.kind == "depthwise" else layer.writes - rank + 1)
    return [size if axis in kept else 1 for axis, size in enumerate(shape, -len(shape))]


def is_laid_out_plainly(layer: Layer, variable: Array) -> bool:
    """Tell whether a layer's weights are a variable, but for axes of 1 ahead of the last two."""
    return variable.shape[-2:] == known_sizes(layer.weights)[-2:]


def per_weight(layer: Layer, of_inputs: Array, shape: Any, of_state: float) -> Array:
    """Return for each of a layer's weights the entry of the channel that it multiplies."""
    if layer.kind == "recurrent":
        of_inputs = np.pad(of_inputs, (0, shape[0] - len(of_inputs)), constant_values=of_state)
    if layer.kind == "grouped":
        by_group = of_inputs.reshape(layer.op.attrs["groups"], -1).T
        return by_group.repeat(shape[-1] // by_group.shape[1], 1)
    is_last = layer.reads == len(layer.weights.sizes or ()) - 1
    return of_inputs if is_last else of_inputs[:, None]


def _rms(array: Array, axes: Any = None) -> Array:
    rms: Array = np.sqrt(np.mean(np.square(array, dtype=float), axes, keepdims=axes is not None))
    return rms


def _or_typical(spreads: Array) -> Array:
    """Stand in for the spreads of channels that are constant so far."""
    varies = spreads > 0
    return np.where(varies, spreads, np.median(spreads[varies]) if varies.any() else 1)


def layer_units(
    layer: Layer, weights: Array, data: Moments | None, sums: Array, is_centred: bool
) -> Unit:
    """Return the unit of a layer's weights, given its data and the spread of its sums."""
    sums = sums.reshape(output_shape_of(layer, weights.shape))
    if data is None:
        return Unit(sums)
    mean, reach = data.mean, data.reach if is_centred else np.hypot(data.reach, data.mean)
    # A recurrent layer's state lies between -1 and 1.
    mean, reach = (per_weight(layer, x, weights.shape, at) for x, at in ((mean, 0), (reach, 1)))
    # An input that was never on tells nothing of its scale, but its weights do.
    others = tuple(axis for axis, n in enumerate(np.shape(reach), -np.ndim(reach)) if n == 1)
    own = _rms(weights / sums, (*range(weights.ndim - np.ndim(reach)), *others)) * layer.fan_in**0.5
    inverse = np.divide(1, reach, out=np.zeros(np.shape(reach)), where=reach > 0)
    inverse *= damping(weights, reach, tuple(axis for axis, n in enumerate(sums.shape) if n == 1))
    size = sums * np.where((reach == 0) & (mean == 0), own, inverse)
    return Unit(size, mean if is_centred else None)


def pixels_of(layer: Layer) -> int:
    """Return at how many places of one example a layer works, taking an open size to be 16."""
    return math.prod(size or 16 for size in (layer.output.sizes or ())[1:-1])


def _is_worth_whitening(layer: Layer) -> bool:
    """Tell whether two products with a matrix of its inputs add little to a layer's step."""
    n_inputs, rank = known_sizes(layer.weights)[-2], layer.weights.shape.rank or 0
    is_plain = layer.kind in ("dense", "convolution") and layer.reads == rank - 2
    return (
        is_plain
        and layer.data is not None
        and 1 < n_inputs <= min(_WHITENED * pixels_of(layer), _MOST_WHITENED)
    )


def _whitening(correlation: Array) -> Array:
    values, vectors = np.linalg.eigh(correlation)
    matrix: Array = (vectors * (np.maximum(values, 0) + _DAMPING) ** -0.25) @ vectors.T
    return matrix


def _window_whitening(layer: Layer, neighbours: Array) -> Array | None:
    """Whiten a window, taking its inputs' correlation to fall geometrically with their distance."""
    sizes = known_sizes(layer.weights)[:-2]
    if len(sizes) != len(neighbours) or not 1 < math.prod(sizes) <= _LARGEST_WINDOW:
        return None
    steps = neighbours ** np.array(layer.op.attrs["dilations"][1:-1])
    distances = (abs(np.arange(n) - np.arange(n)[:, None]) for n in sizes)
    correlation = reduce(np.kron, map(np.power, steps, distances))
    matrix = _whitening(correlation)
    # The sums move as far as they would without it.
    scaled: Array = matrix / np.sqrt(np.trace(matrix @ correlation @ matrix) / len(matrix))
    return scaled


def measure_units(
    predictor: Predictor,
    examples: Examples,
    least: Mapping[str, Array],
    trained: set[str],
    whitens: bool = False,
) -> dict[str, Unit]:
    """Return a unit for each variable to be trained.

    `least` has, by their names, the spreads that the last layers' sums are to reach.
    """
    network, values = predictor.network, predictor.state.values
    uses = (
        [x for x in each if not is_derivative(x.op) and is_laid_out_plainly(x, values[name])]
        for name, each in by_variable(network).items()
    )
    # A cell's first steps read its empty state, and a tied decoder has the weights transposed.
    layers = [[x for x in each if x.reads == each[0].reads][-1] for each in uses if each]
    shifts = {
        name: op.outputs[0]
        for op in network.per_example
        if op.type in (*ADDITIONS, "Sub", "LayerNorm") and any((op.outputs[0].sizes or ())[-1:])
        for x in op.inputs[2 * (op.type == "LayerNorm") :]
        if (name := source_of(x))
    }
    data = [x.data for x in layers if x.data is not None and x.kind != "embedding"]
    sums = [layer.sums for layer in layers if layer.kind != "recurrent"]
    whitened = [layer.data for layer in layers if whitens and _is_worth_whitening(layer)]
    found = measure_moments(predictor, [*data, *sums, *shifts.values()], examples, whitened)

    def spread(y: Tensor) -> Array:
        # One example has no spread, but still shows each channel's scale.
        reach = found[y].reach if found[y].reach.any() else np.abs(found[y].mean)
        return _or_typical(np.maximum(reach, least.get(y.name, 0)))

    # What is no layer's moves by its own size, and a shift by the spread of what it shifts.
    units = {name: Unit(_or_typical(_rms(values[name]))) for name in trained if name in values}
    for name, y in shifts.items():
        size = spread(y)
        units[name] = Unit(size if values[name].shape[-1:] == size.shape else _rms(size))
    for op in network.per_example:
        if op.type == BATCH_NORM or isinstance(op.definition, LayerNorm):
            gain, offset = (source_of(x) for x in op.inputs[1:3])
            size = (
                _or_typical(np.hypot(values[gain], values.get(offset or "", 0) / 4))
                if gain
                else np.ones(())
            )
            units |= {
                name: Unit(size)
                for name in (gain, offset)
                if name and (gain or op.type == BATCH_NORM)
            }
    for layer in layers:
        name = source_of(layer.weights) or ""
        is_gated = layer.kind == "recurrent"
        spreads = np.ones(values[name].shape[-1]) if is_gated else spread(layer.sums)
        is_centred = layer.bias_variable in trained
        moments = None if layer.kind == "embedding" else found.get(layer.data)  # type: ignore[arg-type]
        units[name] = layer_units(layer, values[name], moments, spreads, is_centred)
        if moments and moments.correlation is not None and _is_worth_whitening(layer):
            units[name] = units[name]._replace(whitening=_whitening(moments.correlation))
            if layer.kind == "convolution" and moments.neighbours is not None:
                window = _window_whitening(layer, moments.neighbours)
                units[name] = units[name]._replace(window=window)
        if layer.bias is not None and (bias := source_of(layer.bias)):
            units[bias] = Unit(spreads.reshape(values[bias].shape))
    return {name: unit.cast(values[name].dtype) for name, unit in units.items() if name in trained}
