"""A trained model keeps what it knows on few examples, one operating point or its mistakes."""

import copy
import functools

import numpy as np
import pytest

import slimnet as sn
from slimnet import slim
from slimnet._model.fitting import training
from slimnet._model.fitting.trials import with_best_rate
from tests.model.networks import digits, mlp

RNG = np.random.default_rng(0)
X = RNG.normal(size=(4000, 3)).astype(np.float32)
NOISE = RNG.normal(size=(4000, 1)).astype(np.float32)


def law(x):
    return np.sin(x[:, :1]) + x[:, 1:2] * x[:, 2:] / 2 + 3


def r_squared(model, x=X[:1000], y=None):
    y = law(x) if y is None else y
    return 1 - np.square(model.predict(x) - y).mean() / y.var(0).mean()


@functools.cache
def _trained(standardize):
    model = sn.Model(mlp((64, 64), 1), (3,), loss="mse", seed=0, standardize=standardize)
    model.fit(X, law(X), epochs=20)
    return model


@pytest.fixture(params=["own", "standardized", ".onnx"])
def model(request, tmp_path):
    own = copy.deepcopy(_trained(request.param == "standardized"))
    if request.param != ".onnx":
        return own
    own.export(path := tmp_path / "m.onnx")
    return sn.load(path)


def one_point(row, n_examples, spread):
    return X[row] + spread * X[-n_examples:]


@pytest.mark.parametrize("n_examples", [1, 2, 3, 5])
def test_a_handful_of_noisy_examples_wrecks_nothing(model, n_examples):
    for first in range(0, 40, 5):
        tuned, rows = copy.deepcopy(model), slice(first, first + n_examples)
        tuned.fit(X[rows], law(X[rows]) + 0.1 * NOISE[rows], epochs=10)
        assert r_squared(tuned) > 0.97


@pytest.mark.parametrize("spread", [0, 0.003, 0.1])
def test_one_operating_point_wrecks_no_other(model, spread):
    for row in range(4):
        tuned, x = copy.deepcopy(model), one_point(row, 40, spread)
        tuned.fit(x, law(x) + 0.1 * NOISE[:40], epochs=10)
        assert r_squared(tuned) > 0.97


def test_one_operating_point_wrecks_no_model_with_a_loss_function():
    def likelihood(y, outputs):
        return sn.square(y[:, 0] - outputs[:, 0]) * sn.exp(-outputs[:, 1]) + outputs[:, 1]

    trained = sn.Model(mlp((64, 64), 2), (3,), loss=likelihood, seed=0)
    trained.fit(X, law(X) + 0.1 * NOISE, epochs=20)
    for row in range(4):
        model, x = copy.deepcopy(trained), one_point(row, 40, 0.01)
        model.fit(x, law(x) + 0.3 * NOISE[:40], epochs=10)
        assert np.square(model.predict(X)[:, :1] - law(X)).mean() < 0.05 * law(X).var()


def test_examples_of_one_target_wreck_no_other(model):
    rows = np.argsort(abs(law(X) - 3.5).ravel())[:60]
    model.fit(X[rows], law(X[rows]), epochs=10)
    assert r_squared(model) > 0.97


@pytest.mark.parametrize("noise", [1, 3])
def test_noisy_targets_wreck_nothing(model, noise):
    for first in range(0, 160, 40):
        tuned, rows = copy.deepcopy(model), slice(first, first + 40)
        tuned.fit(X[rows], law(X[rows]) + noise * NOISE[rows], epochs=10)
        # No more is lost than by fitting the noise's mean.
        assert r_squared(tuned) > 0.99 - noise**2 / 40 / law(X).var()


def test_noisy_targets_do_not_cost_a_shrunk_model_its_teacher():
    y = law(X[:400]) + 3 * NOISE[:400]
    assert r_squared(_trained(False).shrink(X[:400], y, sn.Budget(flops=0.5), epochs=5)) > 0.95


def test_two_swapped_targets_among_few_do_not_cost_it_either():
    y = law(X[:16])
    y[[y.argmin(), y.argmax()], 0] = y.max(), y.min()
    assert r_squared(_trained(False).shrink(X[:16], y, sn.Budget(flops=0.9), epochs=30)) > 0.99


@pytest.mark.parametrize("shrinks", [False, True])
def test_one_slip_among_the_targets_is_left_out(shrinks):
    model, y = copy.deepcopy(_trained(False)), law(X[:100])
    y[7] *= 20
    with pytest.warns(UserWarning, match="1 of the 100 examples, such as row 7"):
        if shrinks:
            model = model.shrink(X[:100], y, sn.Budget(flops=0.7), epochs=10)
        else:
            model.fit(X[:100], y, epochs=10)
    assert r_squared(model) > 0.97


@pytest.mark.filterwarnings("error")
def test_a_number_that_is_ordinary_in_another_channel_is_no_slip():
    y = np.hstack([np.clip(X[:200, :1], -1, 1), 0.01 * X[:200, 1:2]])
    model = sn.Model(mlp((16,), 2), (3,), loss="mse", seed=0)
    model.fit(X[:200], y, epochs=20)
    y[7, 1] = 1
    model.fit(X[:200], y, epochs=1)


def test_an_offset_at_one_point_is_learned_for_all():
    model, x = copy.deepcopy(_trained(False)), one_point(0, 40, 0.003)
    model.fit(x, law(x) + 0.5 + 0.02 * NOISE[:40], epochs=10)
    assert r_squared(model, X, law(X) + 0.5) > 0.97


@pytest.mark.parametrize(("factor", "offset"), [(1e3, -3e3), (0.03, 0), (1, 20), (-1, 0)])
def test_other_units_are_learned_from_few_examples(factor, offset):
    model = copy.deepcopy(_trained(False))
    model.fit(X[:100], law(X[:100]) * factor + offset, epochs=30)
    assert r_squared(model, X, law(X) * factor + offset) > 0.85


@pytest.mark.parametrize("factor", [1e-4, 0.1, 1, 10])
def test_another_quantity_is_learned_in_any_units(factor):
    model, y = copy.deepcopy(_trained(False)), factor * np.tanh(X[:, 1:2] - X[:, 2:])
    model.fit(X[:500], y[:500], epochs=15)
    assert r_squared(model, X, y) > 0.95


def test_two_large_images_are_enough_to_learn_another_filter():
    def network(x):
        return slim.conv2d(slim.conv2d(x, 16, 3), 1, 3, activation_fn=None)

    x = np.random.default_rng(0).normal(size=(40, 48, 48, 1)).astype(np.float32)
    model = sn.Model(network, x.shape[1:], loss="mse", seed=0)
    model.fit(x, x, epochs=100)
    model.fit(x[:2], (y := np.roll(x, 1, 1))[:2], epochs=200)
    assert r_squared(model, x, y) > 0.9


def test_a_precise_model_gets_lower_rates_only_on_few_examples(monkeypatch):
    def recorded(*given):
        rates.append((recipe := with_best_rate(*given)).peak_rate / given[-1].peak_rate)
        return recipe

    model, rates = sn.Model(mlp((16,), 1), (3,), loss="mse", seed=0), []
    y = np.maximum(X[:, :1], 0) - np.abs(X[:, 1:2]) + 1e-3 * NOISE
    model.fit(X, y, epochs=300, optimizer="lbfgs")
    monkeypatch.setattr(training, "with_best_rate", recorded)
    copy.deepcopy(model).fit(X, y, epochs=1)
    model.fit(X[:30], y[:30], epochs=10)
    assert rates[1] < 4**-4 <= rates[0] and r_squared(model, X, y) > 0.9999


@functools.cache
def _autoencoder():
    x = digits()[0][0].reshape(-1, 64)
    model = sn.Model(mlp((48, 8, 48), 64), (64,), loss="mse", seed=0)
    model.fit(x, x, epochs=40)
    return model, x


@pytest.mark.parametrize("n_examples", [2, 4, 10, 30])
def test_pixels_that_a_few_images_leave_dark_wreck_no_autoencoder(n_examples):
    trained, x = _autoencoder()
    model, alike = copy.deepcopy(trained), x[np.argsort(np.square(x - x[0]).sum(1))[:n_examples]]
    model.fit(alike, alike, epochs=10)
    assert r_squared(model, x, x) > r_squared(trained, x, x) - 0.05


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_one_example_moves_each_unit_by_its_own_scale(scale):
    def loss_after(factor):
        model, weights = copy.deepcopy(_trained(False)), _trained(False).get_weights()
        first, second = (name.removesuffix("weights") for name in [*weights][:4:2])
        scaled = {first + x: weights[first + x] * factor for x in ("weights", "biases")}
        model.set_weights(scaled | {second + "weights": weights[second + "weights"] / factor})
        model.fit(X[:1], law(X[:1]) + 0.2, epochs=10, learning_rate=1e-3)
        return 1 - r_squared(model)

    assert loss_after(scale) == pytest.approx(loss_after(1), rel=0.02)


@functools.cache
def _classifier():
    """Six classes around a circle, which overlap with their neighbours."""
    y = np.arange(len(X)) % 6
    x = X + 3 * np.stack([np.cos(y * np.pi / 3), np.sin(y * np.pi / 3), 0 * y], 1).astype("f4")
    model = sn.Model(mlp((32, 32), 6), (3,), seed=0)
    model.fit(x, y, epochs=10)
    return model, x, y


@pytest.mark.parametrize("n_examples", [2, 4, 10, 100])
def test_a_classifiers_own_mistakes_do_not_wreck_it(n_examples):
    trained, x, y = _classifier()
    mistakes = np.flatnonzero(trained.predict(x).argmax(1) != y)
    for first in range(0, 200, 50):
        model, rows = copy.deepcopy(trained), mistakes[first : first + n_examples]
        model.fit(x[rows], y[rows], epochs=10)
        assert model.evaluate(x, y)["accuracy"] > trained.evaluate(x, y)["accuracy"] - 0.03


def test_one_example_of_each_class_teaches_other_numbers():
    trained, x, y = _classifier()
    model, rows = copy.deepcopy(trained), np.argsort(np.abs(X).max(1))
    rows = rows[np.unique(y[rows], return_index=True)[1]]
    model.fit(x[rows], (y[rows] + 3) % 6, epochs=30)
    assert model.evaluate(x, (y + 3) % 6)["accuracy"] > 0.6


@pytest.mark.parametrize("n_outputs", [1, 2])
def test_a_detectors_mistakes_do_not_turn_it_round_but_flipped_labels_do(n_outputs):
    y = (X[:, 0] * X[:, 1] + 0.03 * NOISE[:, 0] > 0).astype(int)
    loss = "binary_cross_entropy" if n_outputs == 1 else "cross_entropy"
    trained = sn.Model(mlp((32, 32), n_outputs), (3,), loss=loss, seed=0)
    trained.fit(X, y, epochs=15)
    answers = trained.predict(X)
    is_wrong = (answers[:, 0] > 0 if n_outputs == 1 else answers.argmax(1)) != y
    for x, labels, wanted in (X[is_wrong][:40], y[is_wrong][:40], y), (X[:100], 1 - y[:100], 1 - y):
        (model := copy.deepcopy(trained)).fit(x, labels, epochs=20)
        assert model.evaluate(X, wanted)["accuracy"] > 0.85
