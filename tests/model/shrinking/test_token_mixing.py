"""A dense layer along the steps takes the channels as its rows, and they can still be cut."""

import numpy as np
import pytest

import slimnet as sn
from slimnet import slim
from slimnet._pruning.channels import FIXED, Channels
from slimnet._pruning.costs import cost_of
from slimnet._pruning.pricing import Pricing
from slimnet._pruning.surgery import Surgery

STEPS, WIDTH = 5, 12
X = np.random.default_rng(0).normal(size=(512, STEPS, 2)).astype(np.float32)


def dense(x, width, scope, activation=None):
    return slim.fully_connected(x, width, activation, scope=scope)


def mlp(x):
    return dense(dense(x, 7, "mix/in", sn.tanh), STEPS, "mix/out")


def by_rows(x, inner=mlp):
    return sn.reshape(inner(sn.reshape(x, [-1, STEPS])), [-1, WIDTH, STEPS])


def by_stack(x):
    return sn.matmul(x, sn.get_variable("mix/weights", [STEPS, STEPS]))


def gated(x):
    return by_rows(x, lambda rows: mlp(rows) * sn.sigmoid(dense(rows, STEPS, "gate")) + rows)


def mixer(mix):
    def network(x):
        x = dense(dense(x, 24, "stem", sn.tanh), WIDTH, "first")
        x = sn.transpose(mix(sn.transpose(x, [0, 2, 1])), [0, 2, 1])
        return dense(sn.reduce_mean(dense(x, 9, "second", sn.tanh), 1), 3, "last")

    return sn.Model(network, (STEPS, 2), seed=0, loss="mse")


mixes = pytest.mark.parametrize("mix", [by_rows, by_stack, gated])


@mixes
def test_a_cut_equals_zeros_in_the_weights_that_read_it_and_costs_what_was_foretold(mix):
    model = mixer(mix)
    channels = Channels(model._state.network, is_exact=False)
    alive, gone = np.ones(channels.n_groups, bool), [0, 4, 5]
    alive[channels.of_layer("first")[gone]] = False
    small = sn.Model._of(model._state.after(Surgery(channels, alive)))
    assert (model.widths["first"], small.widths["first"]) == (WIDTH, WIDTH - 3)
    weights = model.get_weights()["second/weights"]
    weights[gone] = 0
    model.set_weights({"second/weights": weights})
    np.testing.assert_allclose(small.predict(X[:7]), model.predict(X[:7]), atol=1e-6)
    pricing = Pricing(channels)
    assert pricing.cost(pricing.counts(alive)) == cost_of(small._state.network)


@mixes
@pytest.mark.parametrize("ending", [".slimnet", ".onnx", ".tflite"])
def test_a_budget_of_ram_narrows_the_channels(mix, ending, tmp_path):
    original, path = mixer(mix), tmp_path / f"mixer{ending}"
    (original.save if ending == ".slimnet" else original.export)(path)
    model = sn.load(path)
    small = model.shrink(X, None, sn.Budget(ram=0.6), epochs=4)
    assert small.widths["first"] < WIDTH and not small.report.removed
    small.export(tmp_path / "small.onnx")
    error = sn.load(tmp_path / "small.onnx").predict(X) - original.predict(X)
    assert np.square(error).mean() < 0.1 * original.predict(X).var(0).mean()


def counted(x):
    rows = sn.reshape(x, [sn.shape(x)[0] * WIDTH, STEPS])
    return sn.reshape(mlp(rows), [-1, WIDTH, STEPS])


@pytest.mark.parametrize(
    "mix",
    [
        counted,
        lambda x: by_rows(x, lambda rows: mlp(rows) * sn.cast(sn.size(rows) > 0, sn.float32)),
        lambda x: by_rows(x, lambda rows: mlp(rows) + sn.reshape(x[:, ::-1], [-1, STEPS])),
    ],
)
def test_rows_that_are_counted_or_paired_otherwise_stay(mix):
    channels = Channels(mixer(mix)._state.network, is_exact=False)
    assert np.all(channels.of_layer("first") == FIXED)
