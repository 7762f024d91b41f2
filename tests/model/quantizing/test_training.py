"""Training with the rounding in place: by `quantize`, `shrink` and `fit`."""

import functools

import numpy as np
import pytest

import slimnet as sn
from slimnet._model.predictor import open_session
from slimnet._ops.fake_quant import fake_quant
from slimnet._ops.int8.grid import Grid
from slimnet._quantization.training import with_rounded_weights
from tests.model.networks import assert_same_weights, cnn, digits
from tests.quantization.networks import NETWORKS, decibels, examples, quantized

(X, Y), TEST = digits()


@functools.cache
def trained():
    model = sn.Model(cnn, X.shape[1:], seed=0)
    model.fit(X, Y, epochs=6, verbose=0)
    return model


def accuracy(model):
    return model.evaluate(*TEST)["accuracy"]


def test_the_gradient_passes_only_within_the_range():
    x = sn.constant([-9.0, -1.0, -0.9, 0.3, 2.98, 3.1])
    (grad,) = sn.gradients(3 * fake_quant(x, Grid(1 / 64, -64)), [x])
    assert sn.Session().run(grad).tolist() == [0, 3, 3, 3, 3, 0]


@pytest.mark.parametrize("name", ["dense", "grouped", "series", "slopes", "lstm"])
def test_training_sees_what_the_integers_compute(name):
    """With weights that lie between their steps, as they do after training."""
    _, tiny, x = quantized(name)
    rng, state = np.random.default_rng(0), tiny._state
    moved = {k: w * np.float32(rng.uniform(0.9, 1, w.shape)) for k, w in state.values.items()}
    state = state.with_values({k: moved[k] for k in state.network.trainable})
    wanted, ratios = sn.Model._of(state).predict(x), []
    for network in with_rounded_weights(state.network), state.network:
        (given,), (y,) = network.inputs.values(), network.outputs.values()
        with open_session(network, state) as session:
            ratios.append(np.abs(session.run(y, {given: x}) - wanted).mean())
    assert ratios[0] < 0.7 * ratios[1]


@pytest.mark.parametrize("name", ["unet", "lstm", "words"])
def test_every_kind_of_weight_is_trained(name):
    model, tiny, _ = quantized(name)
    x, copy = examples(NETWORKS[name][1], 256), sn.Model._of(tiny._state)
    targets = 0.7 * model.predict(x)
    copy.fit(x, targets, epochs=8, verbose=0)
    assert copy.is_quantized
    assert decibels(copy.predict(x), targets) > decibels(tiny.predict(x), targets) + 3
    before = tiny.get_weights()
    assert all(np.any(w != before[k]) for k, w in copy.get_weights().items() if "bias" not in k)


def test_quantize_with_epochs_keeps_the_accuracy_with_no_labels():
    tiny = trained().quantize(X, epochs=2, verbose=0)
    assert tiny.is_quantized and len(tiny.report.history["loss"]) == 2
    assert tiny.report.agreement > 0.97 and accuracy(tiny) > accuracy(trained()) - 0.01


@pytest.mark.parametrize("suffix", [".tflite", ".onnx"])
@pytest.mark.slow
def test_a_quantized_file_shrinks_and_comes_out_quantized(suffix, tmp_path):
    path, again = (tmp_path / f"{name}{suffix}" for name in ("net", "again"))
    trained().shrink(X, Y, sn.Budget(flops=0.8), epochs=2, quantize=True, verbose=0).export(path)
    small = sn.load(path).shrink(X, Y, sn.Budget(flops=0.7), epochs=3, verbose=0)
    small.export(again)
    assert small.cost.flops <= 0.56 * trained().cost.flops and small.report.signal_to_noise
    assert (
        again.stat().st_size < path.stat().st_size and accuracy(small) > accuracy(trained()) - 0.03
    )
    np.testing.assert_array_equal(sn.load(again).predict(TEST[0]), small.predict(TEST[0]))
    if suffix == ".tflite":
        first, second = (sn.lite.Interpreter(x).get_input_details()[0] for x in (path, again))
        assert (first["dtype"], first["quantization"]) == (np.int8, second["quantization"])


def test_a_quantized_model_can_shrink_into_floats():
    small = (
        trained()
        .quantize(X)
        .shrink(X, Y, sn.Budget(flops=0.8), epochs=1, quantize=False, verbose=0)
    )
    assert not small.is_quantized and accuracy(small) > accuracy(trained()) - 0.03


def test_a_run_that_is_resumed_after_its_rounding_began_ends_as_an_unbroken_one(tmp_path):
    def stop(epoch, figures, model):
        if model.is_quantized and len(seen := stops.append(epoch) or stops) == 2:
            raise InterruptedError(seen)

    stops, run = [], functools.partial(trained().quantize, X[:300], Y[:300], epochs=4, verbose=0)
    with pytest.raises(InterruptedError):
        run(logdir=tmp_path, callback=stop)
    assert_same_weights(run(logdir=tmp_path, resume=True), run())


def in_three_units(order):
    def network(x):
        y = sn.slim.conv1d(sn.slim.conv1d(x, 24, 3), 3, 1, activation_fn=None, scope="out")
        return sn.transpose(y, order)

    model = sn.Model(network, (8, 8), loss="mse", seed=0)
    model.set_weights({"out/weights": model.get_weights()["out/weights"] * [1e3, 1, 1e-3]})
    return model


def test_an_output_with_its_channels_first_keeps_those_in_small_units():
    model, x = in_three_units([0, 2, 1]), X[..., 0]
    y = model.predict(x)
    errors = np.std(model.quantize(x).predict(x) - y, axis=(0, 2))
    assert np.all(errors < 0.05 * y.std((0, 2)))


@pytest.mark.parametrize("rate", [0, None])
def test_the_agreement_of_a_shrunk_model_is_that_of_its_integers(rate):
    model, x, held = in_three_units([0, 1, 2]), X[:400, ..., 0], X[400:600, ..., 0]
    y = model.predict(held)
    small = model.shrink(
        x, None, sn.Budget(flops=0.9), epochs=1, quantize=True, round_to=1, learning_rate=rate,
        validation_data=(held, y),
    )  # fmt: skip
    lost = np.square(small.predict(held) - y).mean((0, 1)) / y.var((0, 1))
    assert 1 - small.report.agreement == pytest.approx(lost.mean(), rel=1e-3)
