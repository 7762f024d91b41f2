"""Lets the channels that outlive a cut stand in for those that do not.

A trained layer's channels are correlated, so least squares can predict a channel that goes from
the ones that stay. The next layer then reads that prediction, through its remaining weights.
"""

from __future__ import annotations

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._data.examples import Examples, with_role
from slimnet._model.shrinking.least_squares import ridge_regression
from slimnet._model.shrinking.pending_cut import PendingCut
from slimnet._model.shrinking.readings import readings_of, samples_of
from slimnet._network.layers import source_of
from slimnet._ops.families import known_sizes

N_EXAMPLES, _MOST_EXAMPLES = 256, 4096
# A cheap network is run on more examples, up to so much work. Moving an input counts as some.
_FLOPS, _FLOPS_PER_INPUT = 1 << 31, 512


def examples_for(flops: int, examples: Examples) -> int:
    """Return how many examples to refit a network on. A dense layer has one sample of each."""
    n_inputs = sum(x[0].size for x in with_role(examples.first, "input").values())
    work = max(flops, _FLOPS_PER_INPUT * n_inputs, 1)
    return min(max(_FLOPS // work, N_EXAMPLES), _MOST_EXAMPLES)


def refitted(cut: PendingCut) -> dict[str, Array]:
    """Return new weights, in their present shapes, for the layers that lose inputs by a cut."""
    values, changed = cut.state.values, dict[str, Array]()
    losing = [each for each in readings_of(cut) if not each.stays.all()]
    for (layer, shift, _, first, own, _, stays), x, means in samples_of(cut, losing):
        places, name = first + own, source_of(layer.weights) or ""
        weights = changed.setdefault(name, values[name].copy()).reshape(known_sizes(layer.weights))
        by_input = np.moveaxis(weights, (layer.reads or 0, layer.writes), (0, -1))
        lost = by_input[places[:, ~stays].T]
        offsets = np.tensordot(means[~stays], lost, 1)
        if stays.any():
            kept = by_input[places[:, stays].T]
            gained = ridge_regression(x[:, stays], x[:, ~stays], kept, lost.reshape(len(lost), -1))
            gained = gained.reshape(kept.shape)
            by_input[places[:, stays].T] += gained
            offsets -= np.tensordot(means[stays], gained, 1)
        if shift:
            total = offsets.reshape(-1, offsets.shape[-1]).sum(0)
            changed[shift.name] = shift.added(changed.get(shift.name, values[shift.name]), total)
    return changed
