"""`Model.quantize` with no training."""

import pickle

import numpy as np
import pytest

import slimnet as sn
from slimnet import slim
from slimnet._formats import tflite
from slimnet._ops.int8 import layers
from tests.model.networks import assert_same_weights, blobs, mlp
from tests.quantization.networks import IMAGE, decibels, examples, quantized, residual


# The oracles have all of them.
@pytest.mark.parametrize("name", ["dense", "grouped", "lstm", "mobile", "series", "unet", "words"])
def test_a_network_is_all_integers_and_stays_near_its_floats(name, tmp_path):
    model, tiny, x = quantized(name)
    assert tiny.is_quantized and not model.is_quantized
    assert 22 < decibels(tiny.predict(x), model.predict(x)) < 60
    assert tiny.widths == model.widths

    tiny.export(tmp_path / "net.tflite")
    operators = tflite.read(tmp_path / "net.tflite").subgraphs[0].operators
    assert "DEQUANTIZE" not in [operator.type for operator in operators]
    np.testing.assert_array_equal(sn.load(tmp_path / "net.tflite").predict(x), tiny.predict(x))


@pytest.mark.parametrize("name", ["mobile", "lstm", "words"])
def test_a_saved_or_pickled_model_gives_the_same_bits(name, tmp_path):
    _, tiny, x = quantized(name)
    tiny.save(tmp_path / "net.slimnet")
    for copy in sn.load(tmp_path / "net.slimnet"), pickle.loads(pickle.dumps(tiny)):
        assert copy.is_quantized and str(copy.report) == str(tiny.report)
        np.testing.assert_array_equal(copy.predict(x), tiny.predict(x))
        assert_same_weights(copy, tiny)


def test_ops_with_no_integer_form_are_named_before_the_examples_are_read():
    def network(x):
        x = sn.cumsum(slim.fully_connected(x, 4), 1, name="running")
        return slim.fully_connected(sn.reduce_prod(x, 1, True), 2)

    with pytest.raises(ValueError, match=r"no integer form: Cumsum \(at running\), Prod"):
        sn.Model(network, (3,)).quantize("not examples")


@pytest.mark.parametrize("argument", [{"learning_rate": 0.1}, {"optimizer": "lbfgs"}])
def test_an_argument_for_training_needs_epochs(argument):
    with pytest.raises(ValueError, match=f"only with `epochs`, so `{next(iter(argument))}`"):
        sn.Model(mlp(), (4,)).quantize(blobs()[0], **argument)


def test_ids_may_be_padded_with_a_start_token():
    def network(ids):
        ids = sn.pad(ids, [(0, 0), (1, 0)], constant_values=1)
        return slim.fully_connected(slim.flatten(slim.embedding(ids, 20, 8)), 3, None)

    shape = sn.Input((7,), "int32")
    model = sn.Model(network, shape, loss="mse", seed=0)
    assert ratio(model, examples(shape, 128), examples(shape, 32, seed=1)) > 30


def test_blank_examples_are_refused():
    with pytest.raises(ValueError, match=r"the examples are all 0\.0"):
        sn.Model(mlp(), (4,)).quantize(np.zeros((50, 4)))


def ratio(model, x, x_test):
    return decibels(model.quantize(x).predict(x_test), model.predict(x_test))


def layers_of(model):
    return [type(x) for op in model._predictor.network.operations if (x := layers.layer_of(op))]


def test_a_prelu_is_one_layer():
    assert layers_of(quantized("slopes")[1])[:3] == [
        layers.Quantize,
        layers.Convolution,
        layers.Prelu,
    ]


def test_channels_a_hundredfold_apart_do_better_than_one_grid_allows():
    def network(factors):
        return lambda x: slim.linear(slim.max_pool2d(slim.conv2d(x, 8, 3), 2) / factors, 4)

    factors, x = np.geomspace(1, 100, 8, dtype="f"), examples(IMAGE, 256)
    model = sn.Model(network(factors), IMAGE, seed=0)
    model.set_weights({"Conv/weights": model.get_weights()["Conv/weights"] * factors})
    # On the grid of the largest channel, the smallest would have two steps, and the output 16 dB.
    assert ratio(model, x[:128], x[128:]) > 24


def test_ranges_leave_room_for_examples_that_go_farther_than_those_seen():
    model, x = sn.Model(residual, IMAGE, seed=0), examples(IMAGE, 2000)
    assert ratio(model, x[:64], x[64:]) > 29


def test_a_few_wild_examples_set_no_range():
    model, x = sn.Model(mlp(), (4,), seed=0), examples((4,), 3000)
    x[:2000:999] *= 1000
    assert ratio(model, x[:2000], x[2000:]) > 28


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_units_change_nothing(scale):
    x = examples((4,), 600)
    plain, scaled = (sn.Model(lambda x, k=k: mlp()(x / k) * k, (4,), seed=0) for k in (1, scale))
    wanted = ratio(plain, x[:300], x[300:])
    found = scaled.quantize(x[:300] * scale).predict(x[300:] * scale) / scale
    assert decibels(found, plain.predict(x[300:])) == pytest.approx(wanted, abs=0.5)


def test_features_in_different_units_keep_their_floats(tmp_path):
    x, y = blobs(400)
    x = x * np.float32([1e-3, 1, 1e3, 10]) + np.float32([0, 500, 0, 0])
    model = sn.Model(mlp(), (4,), standardize=True, seed=0)
    model.fit(x, y, epochs=20, verbose=0)
    tiny = model.quantize(x, y)
    assert decibels(tiny.predict(x), model.predict(x)) > 30
    assert tiny.report.accuracy_after == tiny.report.accuracy_before > 0.9
    with pytest.raises(ValueError, match="cannot be int8, since floats are computed next to it"):
        tiny.export(tmp_path / "net.tflite", ends="int8")


def test_ends_in_floats_keep_their_open_sizes():
    units = np.float32([1e-3, 1, 1e3])

    def network(x):
        return slim.linear(slim.fully_connected(x / units, 16), 3) * units

    model = sn.Model(network, (None, 3), loss="mse", seed=0)
    x, longer = (examples((length, 3), 200) * units for length in (5, 9))
    found = model.quantize(x).predict(longer)
    assert decibels(found / units, model.predict(longer) / units) > 25


@pytest.mark.parametrize("enlarged", [
    lambda x: slim.conv2d_transpose(x, 4, 3, stride=2),
    lambda x: sn.image.resize_bilinear(x, 2 * sn.shape(x)[1:3]),
])  # fmt: skip
def test_an_image_of_any_size_is_enlarged_in_integers(enlarged, tmp_path):
    def network(x):
        return slim.conv2d(enlarged(slim.conv2d(x, 6, 3)), 2, 3, activation_fn=None)

    model = sn.Model(network, (None, None, 3), loss="mse", seed=0)
    x, other = examples((6, 6, 3), 100), examples((5, 9, 3), 20)
    tiny = model.quantize(x)
    assert decibels(tiny.predict(other), model.predict(other)) > 25
    for ending in ("tflite", "c", "onnx"):
        tiny.export(tmp_path / f"net.{ending}")
    np.testing.assert_equal(sn.load(tmp_path / "net.tflite").predict(x), tiny.predict(x))
    np.testing.assert_equal(sn.load(tmp_path / "net.onnx").predict(other), tiny.predict(other))


def test_a_layer_norm_keeps_its_variance_beside_a_few_large_values():
    model = sn.Model(lambda x: slim.layer_norm(x, begin_norm_axis=-1), (4, 64), seed=0)
    x = np.random.default_rng(0).standard_t(4, (400, 4, 64)).clip(-20, 20)
    assert ratio(model, x[:200], x[200:]) > 22


@pytest.mark.parametrize("name", ["hard_swish", "gelu", "selu", "softsign", "softplus", "swish"])
def test_any_activation_can_be_part_of_a_table(name):
    model = sn.Model(lambda x: sn.tanh(getattr(sn.nn, name)(2 * x) - 1), (4,))
    x = examples((4,), 400)
    assert ratio(model, x[:200], x[200:]) > 25


def test_pixels_are_held_exactly():
    x = np.random.default_rng(0).integers(0, 256, (64, *IMAGE)) / 255
    assert sn.Model(residual, IMAGE, seed=0).quantize(x).report.signal_to_noise["input"] == 99


def test_the_report_shows_the_layer_that_hurts():
    def network(x):
        x = slim.fully_connected(x, 32, scope="first")
        x = slim.fully_connected(x, 32, lambda x: sn.tanh(x / 30) + 5, scope="offset")
        return slim.fully_connected(x, 3, None, scope="last")

    report = sn.Model(network, (4,), seed=0).quantize(examples((4,), 300)).report
    ratios = report.signal_to_noise
    assert ratios["first"] > 30 and ratios["last"] < 15 and "SNR (dB)" in str(report)
    assert report.bytes_before >= 4 * report.cost_before.params > 2 * report.bytes_after


@pytest.mark.parametrize(("drowning", "is_ruined"), [(5, False), (130, True), (5000, True)])
@pytest.mark.parametrize("n_examples", [2000, 100])
def test_a_result_with_more_noise_than_signal_is_refused(drowning, is_ruined, n_examples):
    """The output is the small difference of two units, which a large common term drowns."""

    def network(x):
        return slim.linear(slim.fully_connected(x, 2, scope="hidden"), 1, scope="out")

    model, x = sn.Model(network, (2,), loss="mse"), np.random.default_rng(0).random((n_examples, 2))
    model.set_weights({"hidden/weights": [[drowning] * 2, [1, 0]], "out/weights": [[1], [-1]]})
    if is_ruined:
        with pytest.raises(ValueError, match=r"more noise than signal .* lost at 'out'"):
            model.quantize(x)
    else:
        assert model.quantize(x).report.agreement > 0.99


def test_a_backbones_faint_feature_does_not_get_every_activation_clipped():
    """In units of that feature's spread, rounding alone seems worse than any clipping."""

    def network(x):
        return slim.linear(slim.fully_connected(x, 32, scope="hidden"), 24, scope="out")

    model, x = sn.Model(network, (6,), loss="mse", seed=0), examples((6,), 1000)
    hidden, out = (model.get_weights()[f"{name}/weights"] for name in ("hidden", "out"))
    hidden[:, 1], out[:, 0] = hidden[:, 0] + 1e-4 * hidden[:, 1], [1, -1, *[0] * 30]
    model.set_weights({"hidden/weights": hidden, "out/weights": out})
    assert decibels(model.quantize(x).predict(x)[:, 1:], model.predict(x)[:, 1:]) > 25


@pytest.mark.parametrize("fill", [-np.inf, -3e38])
@pytest.mark.parametrize("has_bias", [False, True])
def test_a_mask_may_be_moved_or_added_to_a_bias_before_attention_reads_it(fill, has_bias):
    def network(x):
        def heads():
            return sn.transpose(sn.reshape(slim.linear(x, 8), [-1, 6, 2, 4]), [0, 2, 1, 3])

        mask = sn.transpose(sn.where(x[:, :, None, :1] > -3, 0.0, fill), [0, 2, 3, 1])
        scores = heads() @ heads().mT / 2 + mask
        scores += 3 * x[:, None, None, :, 1] if has_bias else 0
        return sn.reduce_mean(sn.nn.softmax(scores) @ heads(), 1)

    x = np.random.default_rng(0).normal(size=(500, 6, 4)).astype(np.float32).clip(-2, 2)
    x[::2, 4:, 0] = -4
    model = sn.Model(network, (6, 4), loss="mse", seed=0)
    assert decibels(model.quantize(x).predict(x), model.predict(x)) > 18
