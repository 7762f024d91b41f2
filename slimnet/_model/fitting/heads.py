"""Carries a regression's targets back to its last layers, through whatever follows those.

That may be a reshape, a join, pooling, a skip connection, a softplus or the user's own units. No
list of such ops is needed: the layers' sums are fed as constants, and a bisection finds the
constants that give the targets.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._data.examples import Column, Examples
from slimnet._data.moments import Moments, as_columns
from slimnet._graph.autodiff import gradients
from slimnet._graph.operation import Tensor
from slimnet._graph.traversal import ancestors
from slimnet._model.fitting.spreads import spread_of, std_of
from slimnet._model.fitting.units import is_laid_out_plainly
from slimnet._model.predictor import Predictor
from slimnet._network.layers import Layer, is_derivative, layers_of
from slimnet._network.pieces import by_variable
from slimnet._ops import sources

_SAMPLED_ELEMENTS, _MOST_EXAMPLES = 1 << 15, 256
# Each channel needs so many values, which one image has.
_LEAST_VALUES = 16
# A solution may miss by this share of a spread. A miss of more than the second is only large.
_TOLERANCE, _FAR = 0.1, 1e6
# An output that changes by a smaller share of itself has only been rounded otherwise.
_ROUNDING = 1e-6


class Head(NamedTuple):
    """A last layer, and the moments that its sums should have. A spread is NaN if none will do."""

    layer: Layer
    wanted: Moments


def _last_layers(
    predictor: Predictor, y: Tensor, trained: Container[str]
) -> dict[str, list[Layer]]:
    """Return the layers that reach an output through no other, by the name of their weights."""
    before = set(ancestors([y.op], control=False))
    if any(map(is_derivative, before)):
        return {}
    layers = [layer for layer in layers_of(predictor.network) if layer.op in before]
    inner = set(ancestors([x.op for layer in layers for x in layer.op.inputs], control=False))
    uses = {
        name: [layer for layer in each if layer.op in before]
        for name, each in by_variable(predictor.network).items()
    }

    def is_last(name: str, layer: Layer) -> bool:
        is_plain = layer.kind not in ("recurrent", "embedding") and not layer.norm
        values = predictor.state.values
        return is_plain and layer.op not in inner and is_laid_out_plainly(layer, values[name])

    return {
        name: each
        for name, each in uses.items()
        if each and name in trained and all(is_last(name, layer) for layer in each)
    }


def _root(rising: Callable[[Array], Array], like: Array) -> Array:
    """Return where each of some rising functions crosses 0, by settling a float's bits in turn."""
    sign = np.where(rising(np.zeros_like(like)) < 0, 1, -1).astype(like.dtype)
    bits = np.zeros(like.shape, f"u{like.itemsize}")
    for place in reversed(range(8 * like.itemsize - 1)):
        more = bits | bits.dtype.type(1 << place)
        tried = sign * more.view(like.dtype)
        is_short = np.isfinite(tried) & (sign * rising(np.nan_to_num(tried)) < 0)
        bits = np.where(is_short, more, bits)
    root: Array = sign * bits.view(like.dtype)
    return root


class Tail:
    """What follows the last layers on the ways to an output, on a few examples."""

    def __init__(
        self, predictor: Predictor, name: str, examples: Examples, trained: Container[str]
    ) -> None:
        if predictor.state.device != "cpu":
            # A bisection is many small runs, each of which would wait for a GPU.
            predictor = Predictor(replace(predictor.state, device="cpu"))
        self._session, self._y = predictor.session, predictor.scored[name]
        self._output = predictor.state.outputs[name]
        self._layers = _last_layers(predictor, self._y, trained)
        n_elements = max(int(array[0].size) for array in examples.first.values())
        n_values = len(self._output.rows([examples.first[Column("target", name)][:1]]))
        least = math.ceil(_LEAST_VALUES / n_values)
        size = min(max(_SAMPLED_ELEMENTS // n_elements, least), _MOST_EXAMPLES)
        columns = next(examples.sample(size, 0).chunks(size))
        self._targets, self._feeds = columns[Column("target", name)], predictor.feeds(columns)
        sums = {x: [layer.sums for layer in each] for x, each in self._layers.items()}
        self._sums = self._session.run(sums, self._feeds)
        self._zeros = {x: np.zeros_like(as_columns(each[0])[0]) for x, each in self._sums.items()}
        with predictor.network.graph.as_default():
            self._errors = sources.placeholder(self._y.dtype, self._y.sizes)
            self._grads = {
                x: gradients(self._y, each, self._errors, unconnected_gradients="zero")
                for x, each in sums.items()
            }

    def _fed(self, constants: Mapping[str, Array]) -> dict[Tensor, Array]:
        return self._feeds | {
            layer.sums: np.broadcast_to(constants[name], like.shape)
            for name, layers in self._layers.items()
            for layer, like in zip(layers, self._sums[name], strict=True)
        }

    def _at(self, constants: Mapping[str, Array]) -> Array:
        """Return the output where each channel of each last layer has one value."""
        found: Array = self._session.run(self._y, self._fed(constants))
        return found.astype(float)

    def is_linear(self) -> bool:
        """Tell whether the output is in proportion to the last layers' sums."""
        low, high = (self._at({x: zero + n for x, zero in self._zeros.items()}) for n in (-1, 2))
        return bool(high.all() and np.allclose(high, -2 * low, atol=0))

    def _solved(
        self, name: str, start: Mapping[str, Array], goal: Array, spreads: Array, step: int
    ) -> Array:
        """Return one layer's constants that bring the output to `step` spreads past a goal."""
        # At 0, a ReLU has no slope.
        near, far = ({**start, name: self._zeros[name] + n} for n in (1, 2))
        feeds, here = self._fed(near), self._at(near)
        change = self._at(far) - here
        signs = np.sign(change) * (np.abs(change) > _ROUNDING * np.minimum(np.abs(here), 1))

        def carried_back(errors: Array) -> Array:
            errors = np.nan_to_num(errors).clip(-_FAR, _FAR).astype(self._y.dtype.numpy)
            grads = self._session.run(self._grads[name], feeds | {self._errors: errors})
            total: Array = np.concatenate([*map(as_columns, grads)]).sum(0, dtype=float)
            return total

        def misses(constants: Array) -> Array:
            y = self._at({**start, name: constants})
            return carried_back((y - goal) / spreads - step * signs)

        found = _root(misses, self._zeros[name])
        return np.where(np.abs(misses(found)) < _TOLERANCE * carried_back(signs), found, np.nan)

    def heads(self, targets: Moments) -> Iterator[Head]:
        """Yield the last layers, given the moments of the targets' channels."""
        if not self._layers:
            return
        means, spreads = dict(self._zeros), spread_of(targets)
        laid_out = self._output.along_channels
        with np.errstate(all="ignore"):
            for name in means:
                found = self._solved(name, means, self._targets, laid_out(spreads), 0)
                means[name] = np.nan_to_num(found)
            # A skip connection leaves the layers only a part of the spread to make.
            centre = self._at(means)
            left, whole = (
                std_of(self._output.rows([x])) for x in (self._targets - centre, self._targets)
            )
            spreads = laid_out(spreads * np.where(left * whole > 0, left / whole, 1))
            steps = {x: self._solved(x, means, centre, spreads, 1) - means[x] for x in means}
        for name, (layer, *_) in self._layers.items():
            std = np.where(steps[name] > 0, steps[name], np.nan).astype(float)
            yield Head(layer, Moments(means[name].astype(float), std, np.zeros(len(std))))


def heads_of(
    predictor: Predictor, examples: Examples, targets: Mapping[str, Moments], trained: set[str]
) -> list[Head]:
    """Return the last layers of the outputs whose targets have these moments."""
    tails = {name: Tail(predictor, name, examples, trained) for name in targets}
    return [head for name, tail in tails.items() for head in tail.heads(targets[name])]
