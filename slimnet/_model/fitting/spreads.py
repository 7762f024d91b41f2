"""The spread against which each channel of a regression's errors counts."""

from __future__ import annotations

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._data.moments import Moments, MomentSums

# So many channels, of which most spread within this factor of the next, sample one quantity.
LEAST_IN_PROFILE, _NEIGHBOURS = 16, 1.25
# They may yet be in different units, so none counts by more than so many of its own spreads.
_MOST_LIFT = 5


def std_of(rows: Array) -> Array:
    """Return each column's standard deviation, which is exactly 0 for a constant."""
    (sums := MomentSums(2)).add(rows)
    return sums.moments().std


def spread_of(targets: Moments) -> Array:
    """Return the size of an error that counts as 1, for each target."""
    return np.where(targets.std > 0, targets.std, np.where(targets.mean, np.abs(targets.mean), 1))


def pooled(spreads: Array, like: Array | None = None) -> Array:
    """Lift the quieter points of an image, a spectrum or a field towards its typical spread.

    By its own spread, a pixel that is nearly always dark would count as much as any other. The
    spreads of `like`, if it is given, say whether the channels are such points.
    """
    like = spreads if like is None else like
    logs = np.log(like[like > 0])
    if len(logs) < LEAST_IN_PROFILE or np.median(np.abs(np.diff(logs))) > np.log(_NEIGHBOURS):
        return spreads
    typical = np.quantile(spreads[like > 0], 0.75)
    lifted: Array = np.where(spreads > 0, np.clip(typical, spreads, _MOST_LIFT * spreads), typical)
    return lifted


def with_pooled(targets: Moments) -> Moments:
    """Return some targets' moments with their spreads `pooled`."""
    return targets._replace(std=pooled(targets.std))
