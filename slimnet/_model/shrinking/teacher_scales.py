"""Measures the sizes against which a student's distance from its teacher counts."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import NamedTuple

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._data.examples import Columns, with_role
from slimnet._data.moments import Moments, MomentSums, as_columns
from slimnet._graph.autodiff import gradients
from slimnet._graph.operation import Tensor
from slimnet._model.fitting.faint_channels import damping
from slimnet._model.fitting.spreads import pooled, spread_of, with_pooled
from slimnet._model.losses.foreground import Background, BackgroundSums
from slimnet._model.losses.objective import Hint
from slimnet._model.predictor import Predictor
from slimnet._ops import random, shaping

# The features' squared error over their variance counts so much: ten times the distance of a
# constant from logits, and from anything else.
_BESIDE_LOGITS, _BESIDE_OTHERS = 30, 10
# Where its features are shuffled, an ordinary output keeps a third of its spread to all of it, and
# changes by one to one and a half times that spread. These factors leave it alone.
_OF_SHUFFLED, _OF_CHANGE = 0.5, 1.5

Bounds = tuple[Array, Array]


class Scales(NamedTuple):
    """What errors are measured in.

    Attributes
    ----------
    outputs : dict
        By output, what an error of 1 is in each channel.
    bounds : dict
        The least and the most that it may be, where a channel's spread would mislead.
    hints : dict of Hint
    backgrounds : dict of Background
    """

    outputs: dict[str, Array]
    bounds: dict[str, Bounds]
    hints: dict[str, Hint]
    backgrounds: dict[str, Background]


def _shuffled(x: Array, rng: np.random.Generator) -> Array:
    """Move each channel by a number of examples and pixels of its own."""
    columns = as_columns(x).T
    shifts = rng.integers(1, max(columns.shape[1], 2), len(columns))
    return np.stack([*map(np.roll, columns, shifts)], -1).reshape(x.shape)


def _bounds(own: Array, shuffled: Array, change: Array, coherence: float) -> Bounds:
    """Bound an output's scales by what its features do to it, given three of its spreads.

    A channel may be steady only because its terms cancel, which no smaller network could copy. Or
    it may be mostly an input that is passed on, beside which all that was learned seems slight.
    """
    least, most = _OF_SHUFFLED * min(coherence, 1) * shuffled, _OF_CHANGE * change
    return np.where(least > own, least, 0), np.where((most < own) & (most > 0), most, np.inf)


def _slopes(
    teacher: Predictor, features: Mapping[str, Tensor], scales: Mapping[str, Array], batch: Columns
) -> dict[str, Array]:
    """Return how far each channel of the features moves the outputs, in their scales."""
    with teacher.network.graph.as_default():
        changes = [
            random.random_normal(shaping.shape(y), dtype=y.dtype, seed=seed)
            * (1 / scales[name]).astype(y.dtype.numpy)
            for seed, (name, y) in enumerate(teacher.scored.items(), 1)
        ]
        grads = gradients([*teacher.scored.values()], [*features.values()], changes)
    fetches = {name: x for name, x in zip(features, grads, strict=True) if x is not None}
    found = teacher.session.run(fetches, teacher.feeds(batch))
    return {name: np.abs(as_columns(x)).mean(0) for name, x in found.items()}


def _hint(moments: Moments, slopes: Array | None, weight: float) -> Hint:
    spreads = np.hypot(moments.reach, moments.mean / 4)
    trust = 1 if slopes is None else damping(slopes, spreads)
    factors = np.divide(trust, spreads, out=0 * spreads, where=spreads > 0)
    return Hint(np.ones(len(factors), bool), weight * factors**2)


def measure_scales(
    teacher: Predictor, features: Mapping[str, Tensor], batches: Iterator[Columns]
) -> Scales:
    """Measure batches that have the teacher's outputs and features."""
    outputs, rng, first = teacher.state.outputs, np.random.default_rng(0), next(batches)
    inner = {name: MomentSums() for name in features}
    sums = {name: [MomentSums() for _ in range(3)] for name in teacher.scored}
    usual = {x: BackgroundSums(outputs[x]) for x in teacher.scored if outputs[x].classifies}
    for columns in chain([first], batches):
        feeds, taught = teacher.feeds(columns), with_role(columns, "taught")
        for name, answers in usual.items():
            answers.add(taught[name])
        for name, x in with_role(columns, "hint").items():
            inner[name].add(x)
            feeds[features[name]] = _shuffled(x, rng)
        for name, y in (teacher.session.run(teacher.scored, feeds) if features else taught).items():
            for each, part in zip(sums[name], (taught[name], y, y - taught[name]), strict=True):
                each.add(outputs[name].rows([part]))
    found = {name: [each.moments() for each in three] for name, three in sums.items()}
    # In a precise network all outputs may cancel alike, and then none is to count for less.
    coherence = max(
        np.max(own.std[other.std > 0] / other.std[other.std > 0], initial=0)
        for own, other, _ in found.values()
    )
    scales, bounds = {}, {}
    for name, three in found.items():
        laid_out = outputs[name].along_channels
        own, shuffled, change = (laid_out(pooled(each.std, three[0].std)) for each in three)
        bounds[name] = _bounds(own, shuffled, change, coherence)
        scales[name] = np.clip(laid_out(spread_of(with_pooled(three[0]))), *bounds[name])
    slopes = _slopes(teacher, features, scales, first) if features else {}
    weight = _BESIDE_LOGITS if any(x.classifies for x in outputs.values()) else _BESIDE_OTHERS
    hints = {x: _hint(inner[x].moments(), slopes.get(x), weight / len(inner)) for x in inner}
    return Scales(scales, bounds, hints, {x: each.background() for x, each in usual.items()})
