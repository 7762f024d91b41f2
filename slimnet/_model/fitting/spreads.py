"""The spread against which each channel of a regression's errors counts."""

from __future__ import annotations

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._data.moments import Moments

# So many channels, of which most spread within this factor of the next, sample one quantity.
_LEAST_IN_PROFILE, _NEIGHBOURS = 16, 1.25
# A gap of this factor among their spreads is a change of units.
_GAP = 5


def spread_of(targets: Moments) -> Array:
    """Return the size of an error that counts as 1, for each target."""
    return np.where(targets.std > 0, targets.std, np.where(targets.mean, np.abs(targets.mean), 1))


def _quantities(spreads: Array) -> Array:
    """Number the quantities that some channels measure, and return each channel's."""
    varies = spreads > 0
    logs = np.log(spreads[varies])
    if len(logs) < _LEAST_IN_PROFILE or np.median(np.abs(np.diff(logs))) > np.log(_NEIGHBOURS):
        return np.arange(len(spreads))
    ordered = np.sort(logs)
    found = np.searchsorted(ordered[1:][np.diff(ordered) > np.log(_GAP)], logs, "right")
    quantities = np.full(len(spreads), np.bincount(found).argmax())
    quantities[varies] = found
    return quantities


def pooled(spreads: Array, like: Array | None = None) -> Array:
    """Give the points of an image, a spectrum or a field their root mean square.

    By its own spread, a pixel that is nearly always dark would count as much as any other. The
    spreads of `like`, if it is given, say which channels belong together.
    """
    quantities = _quantities(spreads if like is None else like)
    totals = np.zeros(quantities.max(initial=0) + 1)
    np.hypot.at(totals, quantities, spreads)
    means: Array = totals[quantities] / np.sqrt(np.bincount(quantities)[quantities])
    return means


def with_pooled(targets: Moments) -> Moments:
    """Return some targets' moments with their spreads `pooled`."""
    std = pooled(targets.std)
    return targets._replace(std=std, kurtosis=np.where(std == targets.std, targets.kurtosis, 0))
