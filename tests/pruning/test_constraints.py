"""The last cut meets a measured limit, however little its price knows of it."""

import numpy as np
import pytest

import slimnet as sn
from slimnet import slim
from slimnet._pruning.constraints import Measured, cut_towards
from slimnet._pruning.pricing import Pricing, Total


@pytest.mark.parametrize("priced", ["fc/fc_1", "fc/fc_2"])
def test_a_limit_on_one_layer_is_met_by_the_price_of_either(priced):
    model = sn.Model(lambda x: slim.stack(x, slim.fully_connected, [40, 60, 2], scope="fc"), (8,))
    channels = model._channels
    pricing, everything = Pricing(channels), np.ones(channels.n_groups, bool)

    def width(alive):
        return alive[channels.of_layer("fc/fc_2")].sum()

    price = Total(pricing, [(pricing.axes_of(channels.output_of(priced)), model.widths[priced])])
    limit = Measured(pricing, price, 30, "channels", width)
    assert 28 <= width(cut_towards([limit], everything, np.ones(len(everything)), 1)) <= 30
