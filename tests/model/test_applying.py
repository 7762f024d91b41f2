"""A model as a function of tensors."""

import functools

import numpy as np
import pytest
from scipy import optimize

import slimnet as sn
from slimnet import slim
from tests.model.networks import cnn, digits, linear, mlp, normed_mlp

RNG = np.random.default_rng(0)
X = RNG.normal(size=(5, 4)).astype(np.float32)


@functools.cache
def backbone():
    """A classifier of the digits, on pixels from 0 to 255."""
    (x, y), _ = digits()
    model = sn.Model(cnn, (8, 8, 1), seed=0)
    model.fit(255 * x, y, epochs=4)
    return model


def bowl(x):
    return ((x[:, :1] - 3e5) / 1e5) ** 2 * 1e-6 + ((x[:, 1:] - 0.002) / 0.001) ** 2 * 1e-6


@functools.cache
def surrogate():
    def network(x):
        return linear()(slim.fully_connected(x, 24, sn.tanh, scope="hidden"))

    x = RNG.uniform([1e5, 0], [5e5, 0.004], (400, 2))
    model = sn.Model(network, (2,), loss="mse", seed=0, standardize=True)
    model.fit(x, bowl(x), epochs=150)
    return model


def test_it_gives_what_predict_does_in_every_mode():
    model = sn.Model(normed_mlp, (4,), seed=0)
    wanted = model.predict(X)
    with sn.eager():
        eager = model(X).numpy()
    fed = sn.placeholder(sn.float32, [None, 4])
    for found in model(X), sn.function(model)(X), eager, sn.Session().run(model(fed), {fed: X}):
        np.testing.assert_allclose(found, wanted, 1e-5, 1e-6, strict=True)
    assert sn.global_variables() == []


def test_a_layers_result_has_been_through_its_activation():
    model = sn.Model(mlp((6, 5)), (4,), seed=0)
    weights = model.get_weights()
    wanted = np.maximum(X @ weights["fc1/weights"] + weights["fc1/biases"], 0)
    np.testing.assert_allclose(model(X, "fc1"), wanted, 1e-5, 1e-6)
    np.testing.assert_array_equal(model(X, "fc2:input"), model(X, "fc1"))
    both = sn.function(lambda x: model(x, ["fc1", "output"]))(X)
    np.testing.assert_allclose(both["fc1"], wanted, 1e-5, 1e-6)
    np.testing.assert_allclose(both["output"], model.predict(X), 1e-5, 1e-6)


def test_derivatives_are_in_the_users_units_and_keep_float64s_digits():
    model, point, steps = surrogate(), np.array([2e5, 0.003]), np.array([1, 1e-8])
    value = sn.function(lambda p: model(p[None])[0, 0])
    both = sn.value_and_grad(value)
    assert value(point) == pytest.approx(model.predict([point])[0, 0], 1e-5)
    slopes = [(value(point + h) - value(point - h)) / (2 * h.sum()) for h in np.diag(steps)]
    np.testing.assert_allclose(both(point)[1], slopes, 1e-6)
    np.testing.assert_allclose(slopes, [-2e-11, 2e-3], 0.1)
    bends = [(both(point + h)[1] - both(point - h)[1]) / (2 * h.sum()) for h in np.diag(steps)]
    np.testing.assert_allclose(sn.hessian(value)(point), bends, 1e-5)
    np.testing.assert_allclose(sn.jacobian(model)([point]), [[[slopes]]], 1e-6)


def test_scipy_finds_a_surrogates_minimum():
    model, units = surrogate(), np.array([1e5, 1e-3])
    cost = sn.value_and_grad(lambda p: 1e6 * model((p * units)[None]).sum())
    result = optimize.minimize(cost, [2, 1], jac=True)
    assert result.success
    np.testing.assert_allclose(result.x, [3, 2], atol=0.1)


def test_a_traced_function_follows_the_models_weights():
    model = sn.Model(linear(), (1,), loss="mse")
    slope = sn.value_and_grad(lambda x: model(x).sum())
    for weight in (2, 3):
        model.set_weights({"out/weights": [[weight]]})
        assert slope([1.0])[1] == [weight]


def test_eager_mode_differentiates_through_it_and_makes_no_variables():
    model = sn.Model(linear(), (4,), seed=0)
    with sn.eager():
        x = sn.Variable(X[:1])
        (slope,) = sn.gradients(model(x), x)
        assert sn.global_variables() == [x]
    np.testing.assert_allclose(slope.numpy().T, model.get_weights()["out/weights"])


def test_several_ends_go_by_name_and_an_unread_input_may_be_left_out():
    def network(ids, amounts):
        rows = sn.gather(sn.get_variable("table", [7, 2]), ids)
        return {"rows": rows, "sum": rows + linear(2)(amounts)}

    model = sn.Model(network, {"ids": sn.Input((), "int32"), "amounts": (4,)}, seed=0)
    given = {"ids": np.arange(5), "amounts": X}
    np.testing.assert_equal(sn.function(model)(given), model.predict(given))
    rows = sn.function(lambda ids: model({"ids": ids}, "rows"))(np.arange(5))
    np.testing.assert_equal(rows, model.predict(given)["rows"])
    with pytest.raises(ValueError, match="x lacks 'amounts'"):
        sn.function(model)({"ids": np.arange(5)})
    with pytest.raises(TypeError, match="is float64, but the model takes int32"):
        sn.function(model)(given | {"ids": np.ones(5)})


@pytest.mark.parametrize(
    ("x", "outputs", "message"),
    [
        (X[0], None, r"takes examples of shape \(4,\); for one example, pass x\[None\]"),
        (X, "fc9", r"no output or layer 'fc9'.* layers \['fc1', 'out'\]"),
        ({"y": X}, None, "x has 'y'"),
    ],
)
def test_a_call_that_does_not_fit_says_why(x, outputs, message):
    model = sn.Model(mlp(), (4,))
    with pytest.raises(ValueError, match=message):
        sn.function(lambda x: model(x, outputs))(x)


def with_head(x):
    return slim.fully_connected(slim.flatten(backbone()(x, "conv2")), 2, None, scope="head")


def test_a_backbone_is_tuned_gently_while_a_new_head_learns(tmp_path):
    (x, y), (x_test, y_test) = digits()
    old, before = backbone(), backbone().get_weights()
    model = sn.Model(with_head, (8, 8, 1), seed=0)
    assert model.widths == {"conv1": 12, "conv2": 20, "head": 2}
    np.testing.assert_array_equal(model(255 * x[:9], "conv2"), old(255 * x[:9], "conv2"))
    model.fit(255 * x[:100], y[:100] > 4, epochs=10)
    assert model.evaluate(255 * x_test, y_test > 4)["accuracy"] > 0.85
    after = model.get_weights()
    for name in ("conv1/weights", "conv2/weights"):
        assert 0.95 < np.corrcoef(before[name].ravel(), after[name].ravel())[0, 1] < 1
    np.testing.assert_equal(old.get_weights(), before)

    small = model.shrink(255 * x, y > 4, sn.Budget(flops=0.5), epochs=2)
    assert small.widths["conv1"] * small.widths["conv2"] < 0.6 * 12 * 20
    small.save(tmp_path / "small.slimnet")
    assert sn.load(tmp_path / "small.slimnet").evaluate(255 * x_test, y_test > 4)["accuracy"] > 0.9


def test_two_calls_share_their_layers_and_two_models_do_not():
    def network(x):
        return linear(3, weights_regularizer=slim.l2_regularizer(1.0))(x)

    one, other = (sn.Model(network, (4,), seed=seed) for seed in (0, 1))
    model = sn.Model(lambda x: one(x) * one(-x) + other(x), (4,), loss="mse")
    assert model.widths == {"out": 3, "model/out": 3}
    wanted = one.predict(X) * one.predict(-X) + other.predict(X)
    np.testing.assert_allclose(model.predict(X), wanted, 1e-5)
    squares = sum(np.square(each.get_weights()["out/weights"]).sum() for each in (one, other))
    loss = model.fit(X, wanted, epochs=1, optimizer=sn.train.GradientDescentOptimizer(0))["loss"]
    assert loss == [pytest.approx(squares / 2, 1e-5)]


def test_a_scope_names_and_freezes_it_and_default_names_keep_clear_of_it():
    old = sn.Model(lambda x: slim.fully_connected(x, 3), (4,), seed=0)

    def network(x):
        with sn.variable_scope("base"):
            return slim.fully_connected(old(x), 2, None)

    model = sn.Model(network, (4,), loss="mse", seed=0)
    assert list(model.widths) == ["base/fully_connected", "base/fully_connected_1"]
    model.fit(X, X[:, :2], epochs=2, freeze=["base/fully_connected"])
    np.testing.assert_array_equal(model(X, "base/fully_connected"), old.predict(X))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_inner_models_standardizing_is_not_taken_for_the_outer_ones(dtype):
    x = RNG.uniform([1e5, 0], [5e5, 0.004], (200, 2))
    model = sn.Model(lambda x: 1e9 * surrogate()(x), (2,), loss="mse", dtype=dtype, seed=0)
    np.testing.assert_allclose(model.predict(x), 1e9 * surrogate().predict(x), atol=0.01)
    y = 1e9 * bowl(x - [2e4, 0])
    before = model.evaluate(x, y)["loss"]
    model.fit(x, y, epochs=30)
    assert model.evaluate(x, y)["loss"] < before / 10


def test_float64_is_not_narrowed_in_silence():
    fine = sn.Model(linear(), (4,), dtype="float64")
    with pytest.raises(ValueError, match="needs dtype='float64' too"):
        sn.Model(fine, (4,))


def test_in_a_loss_function_it_is_constant(tmp_path):
    judge = sn.Model(mlp(), (4,), seed=0)

    def loss(labels, outputs):
        return sn.square(judge(labels, "fc1") - judge(outputs, "fc1"))

    model = sn.Model(linear(4), (4,), loss=loss, seed=0)
    model.fit(X, X, epochs=100)
    model.save(tmp_path / "model.slimnet")
    assert list(model.get_weights()) == ["out/weights", "out/biases"]
    wanted = np.square(judge(X, "fc1") - judge(model.predict(X), "fc1")).mean()
    assert sn.load(tmp_path / "model.slimnet").evaluate(X, X)["loss"] == pytest.approx(wanted, 1e-3)


@pytest.mark.parametrize("cell", [sn.nn.rnn_cell.LSTMCell, sn.nn.rnn_cell.BasicRNNCell])
def test_a_recurrent_model_of_open_length_has_a_jacobian(cell):
    def network(x):
        return sn.nn.dynamic_rnn(cell(3), x, dtype=x.dtype)[0]

    model, x = sn.Model(network, (None, 1), loss="mse", seed=0), RNG.normal(size=(1, 4, 1))
    moved = x + 0.01 * np.eye(4)[:, None, :, None] * np.array([1, -1])[:, None, None]
    plus, minus = model.predict(moved.reshape(8, 4, 1)).reshape(4, 2, 4, 3).swapaxes(0, 1)
    found = sn.jacobian(model)(x).squeeze()
    np.testing.assert_allclose(found, np.moveaxis(plus - minus, 0, -1) / 0.02, atol=1e-3)
