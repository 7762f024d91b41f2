"""Units change no result, whatever stands between the data and the first or the last layers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import slimnet as sn
from slimnet import slim
from slimnet._model.fitting.heads import _root
from slimnet._model.fitting.spreads import pooled
from tests.model.networks import digits

RNG = np.random.default_rng(0)
Z = RNG.normal(size=(640, 4, 3))
F = np.tanh(Z @ RNG.normal(size=(3, 3)) / 2)
MIXED = np.array([1e-4, 1, 1e3]), np.array([1e-3, 300, -1e5])
BASIS = np.linalg.qr(RNG.normal(size=(8, 3)))[0].T.astype(np.float32)


def branch(x, width=3):
    return slim.linear(slim.fully_connected(x, 32), width)


def error(network, x, y, spread=None, **options):
    """Return the largest share of a target's variance that a short run leaves."""
    model = sn.Model(network, x.shape[1:], loss="mse", seed=0, **options)
    model.fit(x, y, epochs=16)
    spread = y.std(0) if spread is None else spread
    return np.square((model.predict(x) - y) / spread).mean(0).max()


def same(y):
    return y


# Each has a network, and what makes its targets from numbers with the channels last.
LAYOUTS = {
    "reshaped": (lambda x: sn.reshape(branch(slim.flatten(x), 12), [-1, 4, 3]), same),
    "channels first": (lambda x: sn.transpose(branch(x), [0, 2, 1]), lambda y: y.swapaxes(1, 2)),
    "flattened": (lambda x: slim.flatten(branch(x)), lambda y: y.reshape(-1, 12)),
    "joined": (lambda x: sn.concat([branch(x, 1), branch(x, 2)], 2), same),
    "added": (lambda x: branch(x) + slim.linear(x, 3), same),
    "averaged": (lambda x: sn.reduce_mean(branch(x), 1), lambda y: y.mean(1)),
    "summed": (lambda x: sn.reduce_sum(branch(x), 1), lambda y: y.sum(1)),
    "negated": (lambda x: -branch(x), same),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_targets_in_mixed_units_are_learned_in_any_layout(layout):
    network, laid_out = LAYOUTS[layout]
    assert error(network, Z, laid_out(F * MIXED[0] + MIXED[1])) < 0.1


@pytest.mark.parametrize("layout", ["reshaped", "channels first", "flattened"])
def test_timestamps_are_learned_in_any_layout(layout):
    network, laid_out = LAYOUTS[layout]
    assert error(network, Z, laid_out(F + np.array([1.7e9, 0, 4e6]))) < 0.1


def test_standardized_targets_may_have_their_channels_first():
    network, laid_out = LAYOUTS["channels first"]
    assert error(network, Z, laid_out(F * MIXED[0] + MIXED[1]), standardize=True) < 0.1


@pytest.mark.parametrize("scale", [1e-4, 1e4])
@pytest.mark.parametrize("function", [sn.exp, sn.nn.softplus, sn.nn.relu])
def test_positive_targets_are_learned_through_a_last_function(function, scale):
    assert error(lambda x: function(branch(x)), Z, scale * np.exp(F)) < 0.1


@pytest.mark.parametrize("scale", [1e-4, 1, 1e4])
def test_a_small_step_from_the_input_is_learned(scale):
    assert (
        error(lambda x: x + branch(x), scale * Z, scale * (Z + F / 100), scale * F.std() / 100)
        < 0.1
    )


def test_a_network_that_makes_its_own_units_starts_as_it_was_written():
    model = sn.Model(lambda x: 1e3 * branch(x) + 5e4, (4, 3), loss="mse", seed=0)
    before = model.get_weights()
    model.fit(Z, 1e3 * F + 5e4, epochs=1, learning_rate=0)
    np.testing.assert_equal(model.get_weights(), before)


def test_a_gate_is_not_shut_by_the_mean_of_the_targets():
    assert error(lambda x: sn.sigmoid(branch(x)) * branch(x), Z, 1e3 * (F + 20)) < 0.1


@pytest.mark.parametrize("scale", [1e-4, 1e4])
@pytest.mark.parametrize(
    ("network", "y"),
    [
        (lambda x: sn.matmul(branch(x), BASIS), F[:, 0] @ BASIS),
        (lambda x: sn.reduce_sum(branch(x, 8) * branch(x, 8), 1, True), F[:, 0, :1]),
        (lambda x: slim.batch_norm(branch(x), scale=True), F[:, 0]),
    ],
)
def test_a_last_layer_whose_channels_are_mixed_is_scaled_as_a_whole(network, y, scale):
    assert error(network, Z[:, 0], scale * y) < 0.2


def test_an_origin_is_not_put_behind_a_relu():
    assert error(lambda x: sn.nn.relu(branch(x)), Z, F + 5e3) < 0.1


def test_a_trained_network_learns_a_task_in_other_units_in_any_layout():
    model = sn.Model(LAYOUTS["averaged"][0], (4, 3), loss="mse", seed=0)
    model.fit(Z, F.mean(1), epochs=4)
    model.fit(Z, y := F.mean(1)[:, ::-1] * MIXED[0] + MIXED[1], epochs=16)
    assert np.square((model.predict(Z) - y) / y.std(0)).mean(0).max() < 0.1


@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_a_loss_function_of_amounts_needs_no_mean_to_be_told_from_one_of_logarithms(scale):
    model = sn.Model(branch, (4, 3), loss=lambda y, found: sn.abs(y - found), seed=0)
    model.fit(Z, scale * F, epochs=16)
    assert np.std(model.predict(Z) / scale - F) < 0.2 * F.std()


def recurrent(cell):
    return lambda x: sn.nn.dynamic_rnn(cell(16), x, dtype=x.dtype)[0]


@pytest.mark.parametrize(
    "features",
    [
        lambda x: sn.concat([slim.fully_connected(x, 8), x], 2),
        lambda x: x + branch(x),
        recurrent(sn.nn.rnn_cell.GRUCell),
    ],
)
def test_inputs_in_mixed_units_may_reach_a_layer_by_any_way(features):
    assert error(lambda x: branch(features(x)), Z * MIXED[0] + MIXED[1], F) < 0.1


def test_inputs_in_mixed_units_may_be_joined_to_an_embedding():
    def network(amounts, ids):
        return branch(sn.concat([slim.embedding(ids, 3, 4)[:, 0], amounts], 1))

    x = {"amounts": Z[:, 0] * MIXED[0] + MIXED[1], "ids": RNG.integers(3, size=(len(Z), 1))}
    model = sn.Model(network, {"amounts": (3,), "ids": sn.Input((1,), "int32")}, loss="mse", seed=0)
    model.fit(x, y := F[:, 0] + x["ids"] / 2, epochs=16)
    assert np.std(model.predict(x) - y) < 0.2 * y.std()


@given(st.floats(width=32, allow_nan=False, allow_infinity=False, allow_subnormal=False))
def test_a_root_is_found_to_the_last_bit(root):
    (found,) = _root(lambda x: x.astype(float) - root, np.zeros(1, np.float32))
    assert found in (root, np.nextafter(np.float32(root), np.float32(0)))


def test_the_points_of_a_profile_share_a_spread_but_other_units_do_not():
    found = pooled(np.r_[0, np.linspace(0.2, 1, 10), np.ones(30), 1e6, 1e-9])
    np.testing.assert_allclose(found, [*[1] * 41, 1e6, 5e-9])
    for apart in (10 ** RNG.uniform(-3, 3, 100), np.tile([1.0, 2, 4], 20), np.linspace(1, 2, 10)):
        np.testing.assert_array_equal(pooled(apart), apart)


def test_many_targets_whose_units_rise_slowly_are_all_learned():
    y = np.tile(F[:, 0], 40) * np.geomspace(1e-3, 1e3, 120) / np.tile(F[:, 0].std(0), 40)
    assert error(lambda x: branch(x, 120), Z[:, 0], y) < 0.2


def test_batches_of_several_lengths_reach_a_last_layer_that_is_scaled_as_a_whole():
    batches = [(Z[at::10, : 2 + at % 3], 1e4 * F[at::10, : 2 + at % 3] @ BASIS) for at in range(10)]
    model = sn.Model(lambda x: sn.matmul(branch(x), BASIS), (None, 3), loss="mse", seed=0)
    model.fit([(x[:32], y[:32]) for x, y in batches], epochs=16)
    assert np.std(model.predict(Z) / 1e4 - F @ BASIS) < 0.3 * np.std(F @ BASIS)


@pytest.mark.parametrize("scale", [1e-3, 1, 255])
def test_an_autoencoder_spends_itself_on_the_pixels_that_vary(scale):
    images = digits()[0][0][:800, ..., 0].repeat(2, 1).repeat(2, 2).reshape(800, -1)
    images = scale * (images + RNG.normal(0, 0.002, images.shape))
    model = sn.Model(lambda x: slim.linear(slim.linear(x, 6), 256), (256,), loss="mse", seed=0)
    model.fit(images, images, epochs=25)
    least = np.sum(np.linalg.svd(images - images.mean(0), compute_uv=False)[6:] ** 2) / images.size
    assert model.evaluate(images, images)["loss"] < 1.05 * least
