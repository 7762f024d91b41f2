"""The units of a model's features and targets change no result."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import slimnet as sn
from slimnet import slim
from tests.model.networks import digits, linear, mlp

RNG = np.random.default_rng(0)
Z = RNG.normal(size=(512, 3))
T = np.column_stack([Z[:, 0] * Z[:, 1], np.sin(Z[:, 2])])


def r2(predicted, wanted):
    return 1 - np.square(predicted - wanted).mean(0) / wanted.var(0)


def regressor(n_inputs, n_outputs=2, **options):
    return sn.Model(mlp((32, 32), n_outputs), (n_inputs,), seed=0, **{"loss": "mse"} | options)


@st.composite
def units(draw, n_columns):
    """Draw a scale and a shift for each column, whose values float64 can still tell apart."""
    scales = 10.0 ** np.array([draw(st.integers(-9, 9)) for _ in range(n_columns)])
    return scales, scales * [draw(st.sampled_from([0, 10, -1e3, 1e6, 1e9])) for _ in scales]


@pytest.mark.parametrize("standardize", [False, True])
@settings(max_examples=12)
@given(inputs=units(3), targets=units(2), constant=st.sampled_from([0, 0.3, 5e4]))
def test_a_regressor_scores_the_same_in_any_units(standardize, inputs, targets, constant):
    x = pd.DataFrame(Z * inputs[0] + inputs[1], columns=list("abc")).assign(d=constant)
    y, model = T * targets[0] + targets[1], regressor(4, standardize=standardize)
    model.fit(x, y, epochs=25)
    assert r2(model.predict(x[list("dcba")].assign(d=1.1 * constant + 1)), y).min() > 0.97


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(("scale", "shift"), [(255, 0), (1e-9, 0), (1, 300), (1e6, 1e12)])
@pytest.mark.parametrize("kind", ["convolution", "recurrent", "flatten"])
def test_a_classifier_of_images_scores_the_same_in_any_units(kind, scale, shift, standardize):
    def network(x):
        if kind == "convolution":
            x = slim.conv2d(x, 8, 3, 2)
        elif kind == "recurrent":
            x = sn.nn.dynamic_rnn(sn.nn.rnn_cell.LSTMCell(24), x[..., 0], dtype=sn.float32)[0]
        return mlp((32,), 10)(x)

    (x, y), (x_test, y_test) = digits()
    model = sn.Model(network, (8, 8, 1), seed=0, standardize=standardize)
    model.fit(x.astype(float) * scale + shift, y, epochs=6)
    assert model.evaluate(x_test.astype(float) * scale + shift, y_test)["accuracy"] > 0.93


def test_the_weights_of_a_line_stay_in_the_users_units():
    x = RNG.normal([300, 0], [20, 1e-6], (200, 2))
    model = sn.Model(linear(), (2,), loss="mse", seed=0)
    model.fit(x, x @ [1e6, -3e13] + 5e8, epochs=150)
    weights = model.get_weights()
    assert list(weights) == ["out/weights", "out/biases"]
    np.testing.assert_allclose(
        [*weights["out/weights"][:, 0], *weights["out/biases"]], [1e6, -3e13, 5e8], 1e-2
    )


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.slow
def test_a_minute_of_timestamps_keeps_its_digits_through_a_file(standardize, tmp_path):
    seconds = 1.7e9 + np.linspace(0, 60, 300)[:, None]
    y, model = np.sin((seconds - 1.7e9) / 20), regressor(1, 1, standardize=standardize)
    model.fit(seconds, y, epochs=60, logdir=tmp_path)
    model.save(tmp_path / "m.slimnet")
    restored = regressor(1, 1, standardize=standardize)
    restored.restore(tmp_path)
    small = model.shrink(seconds, None, sn.Budget(flops=0.5), epochs=5)
    for each in (sn.load(tmp_path / "m.slimnet"), restored, small):
        assert r2(each.predict(seconds), y) > 0.99
    with pytest.raises(ValueError, match="float32"):
        model.export(tmp_path / "m.tflite")


def test_a_formula_that_must_lose_digits_is_refused():
    seconds = 1.7e9 + np.arange(60.0)
    with pytest.raises(ValueError, match=r"varies by 17.3 about 1.7e\+09, which float32 rounds"):
        sn.Model(lambda x: linear()(sn.sin(x)), (1,), loss="mse").fit(seconds, Z[:60, 0], epochs=1)
    model = sn.Model(lambda x: sn.cast(sn.cast(x, sn.int64) % 7, sn.float32), (1,))
    with pytest.raises(ValueError, match="no room for those past 16,777,216"):
        model.predict(np.array([2**24 + 1]))


@pytest.mark.parametrize("standardize", [False, True])
def test_what_was_constant_up_to_rounding_has_no_effect_until_it_varies(standardize):
    x = np.column_stack([Z, np.resize([0.3, 0.1 + 0.2], len(Z))])
    model = regressor(4, dtype="float64", standardize=standardize)
    model.fit(x, T, epochs=5)
    np.testing.assert_allclose(model.predict(x.astype(np.float32)), model.predict(x), atol=1e-5)
    x[:, 3] = RNG.normal(size=len(Z))
    model.fit(x, wanted := x[:, [3, 3]], epochs=20)
    assert r2(model.predict(x), wanted).min() > 0.95


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_a_loss_function_keeps_the_scaling_of_targets(scale, standardize):
    model = regressor(3, loss=lambda y, found: sn.square(y - found), standardize=standardize)
    model.fit(Z, y := (T + 5) * scale, epochs=25)
    assert r2(model.predict(Z), y).min() > 0.97


def test_a_loss_function_of_logarithms_is_not_taken_for_one_of_amounts():
    counts = RNG.poisson(np.exp(3 + Z[:, :1]))
    model = regressor(3, 1, loss=lambda y, logs: sn.exp(logs) - y * logs)
    model.fit(Z, counts, epochs=40)
    assert r2(model.predict(Z), 3 + Z[:, :1]) > 0.9


def test_patience_does_not_depend_on_the_targets_units():
    noisy, lengths = np.column_stack([T[:, 0], RNG.normal(size=len(T))]), []
    for scales in ([1, 1], [1 / 1024, 1024]):
        model, y = regressor(3, standardize=True), noisy * scales
        history = model.fit(
            Z[:100], y[:100], epochs=200, validation_data=(Z[100:], y[100:]), patience=5
        )
        lengths.append(len(history["loss"]))
    assert lengths[0] == lengths[1] < 200


def test_a_derivative_inside_a_standardized_network_is_in_the_users_units():
    def network(x):
        u = linear()(slim.fully_connected(x, 16, sn.tanh))
        return {"u": u, "slope": sn.gradients(u, x)[0]}

    x = np.linspace(0, 100, 200)[:, None]
    model = sn.Model(network, (1,), loss="mse", standardize=True, seed=0, dtype="float64")
    model.fit(x, {"u": 50 * np.sin(x / 30)}, epochs=200)
    found, ahead = model.predict(x), model.predict(x + 1e-5)
    assert r2(found["u"], 50 * np.sin(x / 30)) > 0.99
    np.testing.assert_allclose(found["slope"], (ahead["u"] - found["u"]) / 1e-5, atol=1e-4)


def test_a_frames_columns_are_matched_by_name_also_after_saving(tmp_path):
    x, y = pd.DataFrame(Z, columns=list("abc")), pd.DataFrame(T, columns=["p", "q"])
    regressor(3).save(tmp_path / "m.slimnet")
    model = sn.load(tmp_path / "m.slimnet")
    model.fit(x, y, epochs=1)
    model.save(tmp_path / "m.slimnet")
    loaded, shuffled = sn.load(tmp_path / "m.slimnet"), x.assign(z="text")[list("czba")]
    np.testing.assert_array_equal(loaded.predict(shuffled), model.predict(Z))
    assert loaded.evaluate(shuffled, y[["q", "p"]]) == model.evaluate(Z, T)
    with pytest.raises(ValueError, match="no column called 'b'"):
        loaded.predict(x.rename(columns={"b": "B"}))
