"""Which channels a cut takes, given their scores."""

import numpy as np
import pytest

import slimnet as sn
from slimnet import slim
from slimnet._pruning.pricing import Pricing
from slimnet._pruning.selection import choose


def widths_left(shape, share):
    """Cut two layers of equally good channels, of which the first costs far more."""

    def network(x):
        return slim.stack(x, slim.fully_connected, [64, 256, 2], scope="fc")

    channels = sn.Model(network, shape)._channels
    pricing, everything = Pricing(channels), np.ones(channels.n_groups, bool)
    limits = pricing.cost(pricing.full) * [share, 1]
    alive = choose(pricing, everything, np.ones(channels.n_groups), limits, is_last=True)
    return [int(alive[channels.of_layer(name)].sum()) for name in list(channels.layers)[:2]]


def test_cheap_channels_outlast_costly_ones():
    first, second = widths_left((100, 400), 0.1)
    assert second > 10 * first


@pytest.mark.parametrize("share", [0.05, 0.1])
def test_a_layer_that_passes_on_few_numbers_is_spared_more_than_one_with_many_pixels(share):
    (dense, _), (of_pixels, _) = widths_left((400,), share), widths_left((100, 400), share)
    assert dense > of_pixels
