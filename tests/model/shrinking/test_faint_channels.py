"""A channel that hardly varies in the examples upsets neither the weights nor the loss."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import slimnet as sn
from slimnet import slim
from slimnet._model.fitting.faint_channels import damping
from slimnet._model.shrinking.least_squares import ridge_regression
from tests.model.networks import mlp

USUAL, UNSEEN, NOISE = np.random.default_rng(0).normal(size=(3, 400, 6)).astype(np.float32)
USUAL[:, 0] = UNSEEN[:, 0] = 0
RARE = UNSEEN + np.eye(6, dtype=np.float32)[0]
ACTIVATIONS = {
    "leaky": lambda x: sn.nn.leaky_relu(x, 1e-4),
    "swish": lambda x: x * sn.sigmoid(x),
    "softplus": sn.nn.softplus,
}


def with_rare_units(activation, tmp_path):
    """Return a network from a file. Only the first input turns on eight of its last units."""

    def network(x):
        first = slim.fully_connected(x[:, 1:], 96, scope="first")
        last = slim.fully_connected(sn.concat([x[:, :1], first], 1), 32, activation, scope="last")
        return slim.fully_connected(last, 3, None)

    model = sn.Model(network, (6,), seed=0)
    weights = model.get_weights()
    weights["last/weights"][0, :8], weights["last/biases"][:8] = 12, -11
    model.set_weights(weights)
    model.export(tmp_path / "rare.onnx")
    return sn.load(tmp_path / "rare.onnx")


def error(changed, model, x):
    return np.std(changed.predict(x) - model.predict(x)) / np.std(model.predict(x))


@pytest.mark.parametrize("epochs", [2, 30], ids=["refitted", "trained"])
@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.slow
def test_shrinking_keeps_what_rare_units_give(activation, epochs, tmp_path):
    model = with_rare_units(ACTIVATIONS[activation], tmp_path)
    small = model.shrink(USUAL, None, sn.Budget(flops=0.3), epochs=epochs, keep="last")
    assert error(small, model, UNSEEN) < 0.18
    assert error(small, model, RARE) < 0.2


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_so_does_tuning(activation, tmp_path):
    model, tuned = (with_rare_units(ACTIVATIONS[activation], tmp_path) for _ in range(2))
    y = model.predict(USUAL)
    tuned.fit(USUAL, y + y.std() * (USUAL[:, 1:4] + NOISE[:, :3]) / 5, epochs=5)
    assert 0.1 < error(tuned, model, UNSEEN) < 0.3
    assert error(tuned, model, RARE) < 0.3


def test_an_input_that_is_steady_while_a_model_is_tuned_may_move_later():
    def shifted(x):
        return 1.3 * x[:, 1:2] + x[:, 2:3] * x[:, 3:4] + x[:, 4:5]

    model = sn.Model(mlp((64,), 1), (6,), loss="mse", seed=0)
    model.fit(USUAL, shifted(USUAL) - 0.3 * USUAL[:, 1:2], epochs=40)
    steady = USUAL * np.float32([1, 1, 1, 1, 1e-4, 1])
    model.fit(steady, shifted(steady) + NOISE[:, :1] / 10, epochs=10)
    assert np.std(model.predict(UNSEEN) - shifted(UNSEEN)) < 0.2 * np.std(shifted(UNSEEN))


@pytest.mark.parametrize("has_labels", [False, True])
def test_an_output_that_is_nearly_steady_does_not_drown_the_others(has_labels):
    def targets(x):
        return np.column_stack([x[:, 1] * x[:, 2], np.abs(x[:, 3]), x[:, 4] + x[:, 5]])

    model = sn.Model(mlp((48, 48), 3), (6,), loss="mse", seed=0)
    model.fit(USUAL, targets(USUAL), epochs=100)
    steady, unseen = (
        np.column_stack([x[:, :5], x[:, 5] / 1000 - x[:, 4]]) for x in (USUAL, UNSEEN)
    )
    y = targets(steady) if has_labels else None
    small = model.shrink(steady, y, sn.Budget(flops=0.25), epochs=10)
    errors = np.std(small.predict(unseen) - model.predict(unseen), axis=0)
    assert errors.max() < 0.12
    assert small.report.agreement > 0.6


def test_a_faint_column_stands_in_for_nothing():
    x, weights = USUAL[:, 1:] * [1, 1, 1, 1, 1e-4], np.ones((5, 1))
    found = ridge_regression(x, USUAL[:, [1, 5]], weights)
    np.testing.assert_allclose(found[0, 0], 1, 0.02)
    assert abs(found[4, 1]) < 1


@given(st.integers(0, 1000))
def test_no_scale_of_an_input_or_an_output_matters(seed):
    rng = np.random.default_rng(seed)
    weights, spreads = rng.normal(size=(9, 5, 4)), 10 ** rng.uniform(-2, 0, (5, 1))
    by_input, by_output = 10 ** rng.uniform(-15, 15, (5, 1)), 10 ** rng.uniform(-15, 15, 4)
    scaled = damping(weights / by_input * by_output, spreads * by_input, (0, 1))
    np.testing.assert_allclose(scaled, damping(weights, spreads, (0, 1)))


def test_a_channel_with_no_weights_yet_is_not_held_back():
    found = damping(np.array([[1.0], [1], [0]]), np.array([[1], [1e-3], [1e-3]]))
    np.testing.assert_allclose(found.ravel(), [1, 0, 1], atol=0.02)
