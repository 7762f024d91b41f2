"""Surgery and pricing on networks drawn at random from the parts that real ones are made of."""

import copy
import itertools

import numpy as np
import pytest

import slimnet as sn
from slimnet import slim
from slimnet._pruning.channels import Channels
from slimnet._pruning.pricing import Pricing
from slimnet._pruning.surgery import Surgery
from tests.pruning.surgery_check import IMAGE, checked_prune, conv, head, random_model

cells = sn.nn.rnn_cell


def random_network(seed):
    def network(x):
        rng, names = np.random.default_rng(seed), (f"layer{n}" for n in itertools.count())

        def width(x):
            return x.shape.as_list()[-1]

        def fresh(x, n=None):
            normalizer = slim.batch_norm if rng.random() < 0.4 else None
            return conv(x, n or int(rng.integers(1, 8)), next(names), normalizer_fn=normalizer)

        def excite(x):
            inner = slim.fully_connected(sn.reduce_mean(x, [1, 2]), 3, scope=next(names))
            gains = slim.fully_connected(inner, width(x), sn.sigmoid, scope=next(names))
            return x * sn.reshape(gains, [-1, 1, 1, width(x)])

        def swap_halves(x):
            n = width(x) // 2
            return sn.concat(sn.split(x, [n, -1], 3)[::-1], 3) if n else x

        def twice(x):
            scope = next(names)
            return conv(conv(x, width(x), scope), width(x), scope, reuse=True)

        def attend(x):
            steps, memory = (sn.reshape(y, [-1, 16, width(y)]) for y in (x, other()))
            options = {"memory": memory, "causal": rng.random() < 0.5, "scope": next(names)}
            y = slim.multi_head_attention(steps, int(rng.integers(1, 6)), 3, **options)
            return x + sn.reshape(y, [-1, 4, 4, width(x)])

        def block(x):
            scope = next(names)
            inner = conv(slim.layer_norm(x, scope=f"{scope}/norm"), 5, f"{scope}/in")
            decay = slim.l2_regularizer(0.1)
            return x + conv(inner, width(x), f"{scope}/out", weights_regularizer=decay)

        def gate(x):
            pooled = [reduce(x, 3, True) for reduce in (sn.reduce_mean, sn.reduce_max)]
            return fresh(x * fresh(sn.concat(pooled, 3), 1))

        def embed(x):
            with sn.variable_scope(next(names), dtype=x.dtype):
                return x + slim.embedding(signs, 2, width(x), scope="table")

        def recur(x):
            kind = cells.BasicRNNCell if rng.random() < 0.7 else cells.LSTMCell
            y, _ = sn.nn.dynamic_rnn(kind(4), x[:, 0, :2], dtype=x.dtype, scope=next(names))
            return sn.tile(y[:, None], [1, 4, 2, 1])

        def pool(x):
            weights = sn.nn.softmax(sn.reshape(fresh(other(), 1), [-1, 1, 16]))
            pooled = weights @ sn.reshape(x, [-1, 16, width(x)])
            return x + sn.reshape(pooled, [-1, 1, 1, width(x)])

        def mix_pixels(x):
            with sn.variable_scope(next(names), dtype=x.dtype):
                weights = sn.get_variable("weights", [4, 4])
                return sn.transpose(sn.transpose(x, [0, 1, 3, 2]) @ weights, [0, 1, 3, 2])

        def other():
            return tensors[rng.integers(len(tensors))]

        parts = [
            fresh,
            excite,
            swap_halves,
            twice,
            attend,
            block,
            gate,
            embed,
            recur,
            pool,
            mix_pixels,
            lambda x: x + fresh(other(), width(x)),
            lambda x: sn.concat([x, other(), fresh(x)], 3),
            lambda x: x * fresh(x, 1),
            lambda x: x[..., width(x) // 3 :],
            lambda x: x + x[..., ::-1],
            lambda x: sn.gather(x, rng.integers(width(x), size=5), axis=3),
            lambda x: sn.pad(x, [[0, 0]] * 3 + [[1, 2]]) + fresh(x, width(x) + 3),
            lambda x: slim.separable_conv2d(x, None, 3, int(rng.integers(1, 3)), scope=next(names)),
            lambda x: slim.conv2d_transpose(
                slim.avg_pool2d(x, 2), 4, 2, 2, scope="up" + next(names)
            ),
            lambda x: sn.reshape(sn.tanh(sn.reshape(x, [-1, 16 * width(x)])), [-1, 4, 4, width(x)]),
            lambda x: fresh(sn.nn.l2_normalize(x, -1)),
            lambda x: fresh(slim.layer_norm(x, scope=next(names))),
            lambda x: slim.dropout(x, 0.8),
        ]
        tensors, signs = [fresh(x, 6)], sn.cast(x[..., 0] > 0, sn.int32)
        for index in rng.integers(len(parts), size=6):
            tensors.append(parts[index](tensors[-1]))
        return head(fresh(tensors[-1], 5))

    return network


def random_cuts(model, rng):
    cuts = {}
    for scope, width in model.widths.items():
        wider = cuts | {scope: rng.integers(width, size=2).tolist()}
        try:
            model._channels.survivors(wider)
        except ValueError:
            continue
        cuts = wider
    return cuts


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(25))
def test_random_network_prunes_saves_prunes_again_and_shrinks(seed):
    rng = np.random.default_rng(seed)
    model = random_model(random_network(seed))
    cuts = random_cuts(model, rng)
    small = checked_prune(model, cuts)
    assert small.cost.params < model.cost.params

    pricing = Pricing(model._channels)
    assert tuple(pricing.cost(pricing.counts(model._channels.survivors(cuts)))) == small.cost
    loaded = copy.deepcopy(small)
    checked_prune(loaded, random_cuts(loaded, rng))

    if seed % 3 == 0:
        pricing = Pricing(Channels(model._state.network, is_exact=False))
        least = pricing.cost(pricing.least).flops
        x = rng.normal(size=(3, *IMAGE))
        # Without labels the model counts as trained, and so its layers are refitted.
        y = None if seed % 2 else [0, 1, 2]
        assert model.shrink(x, y, sn.Budget(flops=least), epochs=1).cost.flops == least


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.slow
def test_any_cut_that_shrink_may_make_costs_its_price_and_runs(seed):
    rng, model = np.random.default_rng(seed), random_model(random_network(seed))
    channels = Channels(model._state.network, is_exact=False)
    pricing = Pricing(channels)
    alive = pricing.fewest | (rng.random(channels.n_groups) < 0.5)
    surgery = Surgery(channels, alive)
    small = copy.deepcopy(sn.Model._of(model._state.after(surgery), None))
    assert small.cost == pricing.cost(pricing.counts(alive))
    assert small.widths == {name: len(x) for name, x in surgery.kept_channels().items() if x}
    assert np.isfinite(small.predict(rng.normal(size=(2, *IMAGE)))).all()


@pytest.mark.parametrize("seed", range(8))
def test_price_of_a_group_is_about_what_cutting_it_saves(seed):
    model = random_model(random_network(seed))
    channels = model._channels
    pricing = Pricing(channels)
    prices = pricing.flops.slopes(pricing.full)
    for family in np.flatnonzero(pricing.full > pricing.least)[:3]:
        alive = np.arange(channels.n_groups) != np.flatnonzero(pricing.family == family)[0]
        smaller = sn.Model._of(model._state.after(Surgery(channels, alive)), None)
        saved = model.cost.flops - smaller.cost.flops
        # A layer that both reads and writes the group has its shared corner counted twice.
        assert saved - 1e-6 <= prices[family] <= 2 * saved + 1e-6
