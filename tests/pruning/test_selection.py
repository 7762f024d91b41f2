"""Which channels a cut takes, given their scores."""

import numpy as np
import pytest

import slimnet as sn
from slimnet import slim
from slimnet._pruning.pricing import Pricing
from slimnet._pruning.selection import Ceiling, choose


def widths_left(shape, share):
    """Cut two layers of equally good channels, of which the first costs far more."""

    def network(x):
        return slim.stack(x, slim.fully_connected, [64, 256, 2], scope="fc")

    channels = sn.Model(network, shape)._channels
    pricing, everything = Pricing(channels), np.ones(channels.n_groups, bool)
    limits = [Ceiling(pricing.flops, share * pricing.flops.full)]
    alive = choose(pricing, everything, np.ones(channels.n_groups), limits, is_last=True)
    return [int(alive[channels.of_layer(name)].sum()) for name in list(channels.layers)[:2]]


def test_cheap_channels_outlast_costly_ones():
    first, second = widths_left((100, 400), 0.1)
    assert second > 10 * first


@pytest.mark.parametrize("share", [0.05, 0.1])
def test_a_layer_that_passes_on_few_numbers_is_spared_more_than_one_with_many_pixels(share):
    (dense, _), (of_pixels, _) = widths_left((400,), share), widths_left((100, 400), share)
    assert dense > of_pixels


def test_a_layer_that_goes_by_whole_steps_is_cut_as_far_as_one_that_goes_by_ones():
    def network(x):
        wide, narrow = slim.conv2d(x, 16, 3, scope="wide"), slim.conv2d(x, 15, 3, scope="narrow")
        return slim.conv2d(sn.concat([wide, narrow], -1), 2, 1)

    channels = sn.Model(network, (16, 16, 8))._channels
    pricing, everything = Pricing(channels, None), np.ones(channels.n_groups, bool)
    limits = [Ceiling(pricing.flops, 0.5 * pricing.flops.full)]
    alive = choose(pricing, everything, np.ones(channels.n_groups), limits, is_last=True)
    assert [alive[channels.of_layer(name)].sum() for name in ("wide", "narrow")] == [8, 7]


@pytest.mark.parametrize("share", [0.8, 0.85, 0.9, 0.95])
def test_no_cheap_layer_is_starved_to_use_up_what_a_costly_layers_step_leaves_over(share):
    def network(x):
        for stride in (1, 2, 2):
            x = slim.separable_conv2d(slim.conv2d(x, 16, 1, stride), None, 3)
        return slim.linear(sn.reduce_mean(x, [1, 2]), 10)

    channels = sn.Model(network, (32, 32, 8))._channels
    pricing, everything = Pricing(channels, None), np.ones(channels.n_groups, bool)
    limits = [Ceiling(pricing.flops, share * pricing.flops.full)]
    alive = choose(pricing, everything, np.ones(channels.n_groups), limits, is_last=True)
    widths = [alive[channels.of_layer(name)].sum() for name in list(channels.layers)[:-1:2]]
    assert widths == [8, 16, 16]


@pytest.mark.parametrize("share", [0.3, 0.4, 0.5, 0.6, 0.7, 0.8])
def test_a_width_that_others_are_padded_from_leaves_them_all_on_whole_vectors(share):
    def network(x):
        x = slim.conv2d(x, 16, 3)
        for width in (16, 32, 64):
            padded = sn.pad(x, [(0, 0)] * 3 + [(0, width - x.shape[-1])])
            x = padded + slim.separable_conv2d(x, width, 3)
        return slim.conv2d(x, 2, 1)

    channels = sn.Model(network, (16, 16, 32))._channels
    pricing, everything = Pricing(channels, None), np.ones(channels.n_groups, bool)
    limits = [Ceiling(pricing.flops, share * pricing.flops.full)]
    alive = choose(pricing, everything, np.ones(channels.n_groups), limits, is_last=True)
    widths = [alive[channels.of_layer(name)].sum() for name in list(channels.layers)[:-1]]
    # A deep cut may leave the first layer less than one vector.
    assert not np.mod(np.subtract(widths, widths[0]), 8).any() and widths[-1] < 64
    assert widths[0] % 8 == 0 or (share <= 0.5 and widths[0] <= 4)
