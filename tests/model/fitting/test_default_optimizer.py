"""Which networks get the settings for convolutions with batch norm, and what those are."""

from functools import partial

import numpy as np
import pytest

import slimnet as sn
from slimnet import slim
from slimnet._model.fitting.default_optimizer import has_only_normalized_convolutions
from tests.model.networks import assert_same_weights, cnn, digits, linear, mlp, normed_mlp

conv = partial(slim.conv2d, num_outputs=4, kernel_size=3, normalizer_fn=slim.batch_norm)


def head(x):
    return linear(10)(sn.reduce_mean(x, [1, 2]))


def residual(x):
    x = conv(x)
    return head(x + conv(conv(x), activation_fn=None))


def branching_before_the_norm(x):
    x = conv(x, normalizer_fn=None, activation_fn=None)
    return head(slim.batch_norm(x) + x)


def recurrent(x):
    steps = sn.reduce_mean(conv(x), 2)
    outputs, _ = sn.nn.dynamic_rnn(sn.nn.rnn_cell.LSTMCell(4), steps, dtype=sn.float32)
    return linear(10)(outputs[:, -1])


@pytest.mark.parametrize(
    ("network", "expected"),
    [
        (cnn, True),
        (residual, True),
        (lambda x: head(slim.separable_conv2d(x, 4, 3, normalizer_fn=slim.batch_norm)), True),
        (lambda x: head(slim.batch_norm(slim.conv2d(x, 4, 3, activation_fn=None))), True),
        (lambda x: sn.reduce_mean(slim.conv2d(conv(x), 10, 1, activation_fn=None), [1, 2]), True),
        (head, False),
        (mlp(), False),
        (normed_mlp, False),
        (lambda x: head(slim.conv2d(conv(x), 4, 3)), False),
        (lambda x: head(slim.batch_norm(slim.conv2d(x, 4, 3))), False),
        (lambda x: mlp()(conv(x)), False),
        (branching_before_the_norm, False),
        (recurrent, False),
    ],
)
def test_which_networks_count_as_normalized(network, expected):
    model = sn.Model(network, (8, 8, 1))
    assert has_only_normalized_convolutions(model._state.network) is expected


def examples(n=48):
    (x, y), _ = digits()
    return x[:n], y[:n]


@pytest.mark.parametrize(
    ("network", "betas"), [(residual, (0.8, 0.95)), (mlp((8,), 10), (0.9, 0.99))]
)
def test_a_narrow_network_is_trained_by_plain_adam_with_the_stated_betas(network, betas):
    ours, plain = (sn.Model(network, (8, 8, 1), seed=0, dtype="float64") for _ in range(2))
    ours.fit(*examples(), epochs=2, batch_size=16, learning_rate=lambda _: 0.01)
    plain.fit(*examples(), epochs=2, batch_size=16, optimizer=sn.train.AdamOptimizer(0.01, *betas))
    for name, value in plain.get_weights().items():
        np.testing.assert_allclose(ours.get_weights()[name], value, 0, 1e-9, err_msg=name)


@pytest.mark.parametrize(("network", "peak"), [(cnn, 0.025 * 2), (normed_mlp, 0.025)])
def test_the_peak_rate_of_a_cut_to_half(network, peak):
    model = sn.Model(network, (8, 8, 1), seed=0)
    budget = sn.Budget(params=model.cost.params // 2)
    assert model.cost.params % 2 == 0
    shrink = partial(model.shrink, *examples(), budget, epochs=3, batch_size=16)
    assert_same_weights(shrink(), shrink(learning_rate=peak))


def test_fit_peaks_at_the_same_rate_whatever_the_network():
    default, given = (sn.Model(cnn, (8, 8, 1), seed=0) for _ in range(2))
    default.fit(*examples(), epochs=1, batch_size=16)
    given.fit(*examples(), epochs=1, batch_size=16, learning_rate=0.025)
    assert_same_weights(default, given)


@pytest.mark.parametrize("seed", [0, 1])
def test_an_encoder_with_its_norms_last_learns_from_scratch(seed):
    def encoder(x):
        x = slim.fully_connected(x[..., 0], 32, None) + sn.get_variable("positions", [8, 32])
        for _ in range(4):
            x = slim.layer_norm(x + slim.multi_head_attention(x, num_heads=4), begin_norm_axis=2)
            hidden = slim.fully_connected(x, 64)
            x = slim.layer_norm(x + slim.fully_connected(hidden, 32, None), begin_norm_axis=2)
        return slim.fully_connected(sn.reduce_mean(x, 1), 10, None)

    (train, test), model = digits(), sn.Model(encoder, (8, 8, 1), seed=seed)
    model.fit(*train, epochs=5)
    assert model.evaluate(*test)["accuracy"] > 0.9


def recurrent(kind, x):
    cell = getattr(sn.nn.rnn_cell, kind)(32)
    y, _ = sn.nn.dynamic_rnn(cell, sn.reshape(x, [-1, 64, 1]), dtype=x.dtype)
    return linear(10)(y[:, -1])


def test_a_plain_recurrent_network_learns_from_a_pixel_at_a_time():
    (train, test), found = digits(), []
    for seed in range(3):
        model = sn.Model(partial(recurrent, "BasicRNNCell"), (8, 8, 1), seed=seed)
        model.fit(*train, epochs=15)
        found.append(model.evaluate(*test)["accuracy"])
    assert np.mean(found) > 0.55


@pytest.mark.parametrize("kind", ["BasicRNNCell", "LSTMCell", "GRUCell"])
def test_the_size_of_one_gradient_does_not_steer_a_recurrent_network(kind):
    def trained(weight, **options):
        model, (x, y) = sn.Model(partial(recurrent, kind), (8, 8, 1), seed=0), digits()[0]
        weights = np.array([1, 1, weight, 1, 1, 1.0])
        model.fit(x[:6], y[:6], epochs=1, batch_size=1, sample_weight=weights, **options)
        return np.concatenate([each.ravel() for each in model.get_weights().values()])

    def change(**options):
        return np.abs(trained(64, **options) - trained(1, **options)).mean()

    assert change() < 0.02 * change(clip_norm=1e9)


@pytest.mark.parametrize("n_sound", [0, 1])
def test_a_recurrent_gradient_that_overflows_is_passed_over_after_a_sound_one(n_sound):
    def network(x):
        cell = sn.nn.rnn_cell.BasicRNNCell(1, name="cell")
        return sn.nn.dynamic_rnn(cell, x, dtype=x.dtype)[0][:, -1]

    # A state of zeros stays, and its gradient grows a hundredfold in each step.
    model, x = sn.Model(network, (30, 1), loss="mse", seed=0), np.zeros((1, 30, 1))
    model.set_weights({"rnn/cell/kernel": [[1], [100]]})
    batches = [(x + 1, np.ones((1, 1)))] * n_sound + [(x, np.ones((1, 1)))] * 3
    if n_sound:
        model.fit(batches, epochs=1, learning_rate=0.01)
        assert model.get_weights()["rnn/cell/kernel"].tolist() == [[1], [100]]
    else:
        with pytest.raises(FloatingPointError, match="diverged"):
            model.fit(batches, epochs=1, learning_rate=0.01)
