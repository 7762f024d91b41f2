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
from slimnet._model.fitting.raw_units import spread_of
from slimnet._model.losses.objective import Hint
from slimnet._model.predictor import Predictor
from slimnet._ops import random, shaping

# The features' squared error over their variance counts so much: ten times the distance of a
# constant from logits, and from anything else.
_BESIDE_LOGITS, _BESIDE_OTHERS = 30, 10
# An ordinary output spreads one to three times as far as it does on features that are unrelated.
_LEAST_COHERENCE = 0.5


class Scales(NamedTuple):
    """What errors are measured in.

    Attributes
    ----------
    outputs : dict
        By output, what an error of 1 is in each channel.
    floors : dict
        The same where that is more than the channel's spread, and otherwise 0.
    hints : dict of Hint
    """

    outputs: dict[str, Array]
    floors: dict[str, Array]
    hints: dict[str, Hint]


def _shuffled(x: Array, rng: np.random.Generator) -> Array:
    """Give each channel another order of the examples."""
    order = rng.random((len(x), *[1] * (x.ndim - 2), x.shape[-1])).argsort(0)
    return np.take_along_axis(x, order, 0)


def _floors(own: Mapping[str, Moments], shuffled: Mapping[str, Moments]) -> dict[str, Array]:
    """Return a size for each output channel that is steady only because its terms cancel.

    No smaller network can cancel as well. In units of what is left, that would be all of its loss.
    """
    ratios = (own[name].std[x.std > 0] / x.std[x.std > 0] for name, x in shuffled.items())
    share = _LEAST_COHERENCE * min(max(each.max(initial=0) for each in ratios), 1)
    return {name: share * x.std * (share * x.std > own[name].std) for name, x in shuffled.items()}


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
    sums = [{name: MomentSums() for name in x} for x in (features, teacher.scored, teacher.scored)]
    for columns in chain([first], batches):
        feeds = teacher.feeds(columns)
        for name, x in with_role(columns, "hint").items():
            sums[0][name].add(x)
            feeds[features[name]] = _shuffled(x, rng)
        answers = with_role(columns, "taught"), teacher.session.run(teacher.scored, feeds)
        for each, found in zip(sums[1:], answers, strict=True):
            for name, y in found.items():
                each[name].add(outputs[name].rows([y]))
    inner, own, shuffled = ({name: x.moments() for name, x in each.items()} for each in sums)
    floors = {name: outputs[name].along_channels(x) for name, x in _floors(own, shuffled).items()}
    scales = {
        name: np.maximum(outputs[name].along_channels(spread_of(x)), floors[name])
        for name, x in own.items()
    }
    slopes = _slopes(teacher, features, scales, first) if features else {}
    weight = _BESIDE_LOGITS if any(x.classifies for x in outputs.values()) else _BESIDE_OTHERS
    hints = {name: _hint(x, slopes.get(name), weight / len(inner)) for name, x in inner.items()}
    return Scales(scales, floors, hints)
