"""Lets the channels that outlive a cut stand in for those that do not.

A trained layer's channels are correlated, so least squares can predict a channel that goes from
the ones that stay. The next layer then reads that prediction, through its remaining weights.
"""

from __future__ import annotations

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._model.shrinking.least_squares import ridge_regression
from slimnet._model.shrinking.pending_cut import PendingCut
from slimnet._model.shrinking.readings import readings_of, samples_of
from slimnet._ops.families import known_sizes

N_EXAMPLES = 256


def refitted(cut: PendingCut) -> dict[str, Array]:
    """Return new weights, in their present shapes, for the layers that lose inputs by a cut."""
    values, changed = cut.values, dict[str, Array]()
    losing = [each for each in readings_of(cut) if not each.stays.all()]
    for (layer, shift, _, first, own, _, stays), x, means in samples_of(cut, losing):
        places, name = first + own, layer.variable or ""
        weights = changed.setdefault(name, values[name].copy()).reshape(known_sizes(layer.weights))
        by_input = np.moveaxis(weights, (layer.reads or 0, layer.writes), (0, -1))
        lost = by_input[places[:, ~stays].T]
        offsets = np.tensordot(means[~stays], lost, 1)
        if stays.any():
            gained = ridge_regression(x[:, stays], x[:, ~stays], lost.reshape(len(lost), -1))
            gained = gained.reshape(-1, *lost.shape[1:])
            by_input[places[:, stays].T] += gained
            offsets -= np.tensordot(means[stays], gained, 1)
        if shift:
            total = offsets.reshape(-1, offsets.shape[-1]).sum(0)
            changed[shift.name] = shift.added(changed.get(shift.name, values[shift.name]), total)
    return changed
