"""Integer models give the bits of the real TensorFlow Lite Micro, and LiteRT runs their files."""

import numpy as np
import pytest

import slimnet as sn
from tests.quantization.networks import (
    IMAGE,
    NETWORKS,
    decibels,
    examples,
    quantized,
    random_network,
)
from tests.quantization.table import ROWS, drawn

runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
litert = pytest.importorskip("ai_edge_litert.interpreter")


def on_micro(content, inputs):
    interpreter, results = runtime.Interpreter.from_bytes(content, arena_size=1 << 22), []
    for example in inputs:
        interpreter.set_input(example[None], 0)
        interpreter.invoke()
        results.append(interpreter.get_output(0)[0].copy())
    return np.array(results)


def interpreted(module, content, inputs):
    interpreter, results = module.Interpreter(model_content=content), []
    interpreter.allocate_tensors()
    (x,), (y,) = interpreter.get_input_details(), interpreter.get_output_details()
    for example in inputs:
        interpreter.set_tensor(x["index"], example[None])
        interpreter.invoke()
        results.append(interpreter.get_tensor(y["index"])[0])
    return np.array(results)


def ends_of(content):
    interpreter = sn.lite.Interpreter(model_content=content)
    return interpreter.get_input_details()[0], interpreter.get_output_details()[0]


def check_bits(model, x, path):
    """Compare the model, its file in our interpreter and its file loaded. Return the output."""
    model.export(path)
    content = path.read_bytes()
    first, last = ends_of(content)
    if first["dtype"] is not np.float32:
        scale, zero_point = first["quantization"]
        given = np.clip(np.rint(x / (scale or 1)) + zero_point, -128, 127).astype(first["dtype"])
        x = (given.astype("f") - zero_point) * np.float32(scale) if scale else given
    else:
        given = x
    wanted = on_micro(content, given)
    np.testing.assert_array_equal(interpreted(sn.lite, content, given), wanted)
    scale, zero_point = last["quantization"]
    floats = (wanted.astype("f") - zero_point) * np.float32(scale or 1)
    np.testing.assert_array_equal(model.predict(x), floats)
    np.testing.assert_array_equal(sn.load(path).predict(x), floats)
    return wanted, interpreted(litert, content, given)


@pytest.mark.parametrize("name", ROWS)
def test_a_layer_gives_the_bits_of_tflite_micro(name, tmp_path):
    for seed in range(8):
        model, x, _ = drawn(name, seed)
        wanted, from_litert = check_bits(model, x, tmp_path / "layer.tflite")
        assert wanted.dtype == np.int8
        # LiteRT rounds in other ways.
        assert np.abs(from_litert.astype(int) - wanted).mean() < 0.6, seed


@pytest.mark.parametrize("name", NETWORKS)
def test_a_quantized_network_gives_the_bits_of_tflite_micro(name, tmp_path):
    _, tiny, x = quantized(name)
    wanted, from_litert = check_bits(tiny, x, tmp_path / "net.tflite")
    assert np.std(from_litert.astype(int) - wanted) < 0.06 * wanted.std()


@pytest.mark.parametrize("seed", range(40))
def test_a_random_network_gives_the_bits_of_tflite_micro(seed, tmp_path):
    model, x = sn.Model(random_network(seed), IMAGE, seed=seed), examples(IMAGE, 72, seed)
    tiny = model.quantize(x[8:])
    check_bits(tiny, x[:8], tmp_path / "net.tflite")
    floats = model.predict(x[:8])
    assert np.std(tiny.predict(x[:8]) - floats) < 0.1 * floats.std() + 0.002


def test_litert_runs_a_layer_that_is_all_but_dead(tmp_path):
    def network(x):
        faint = sn.clip_by_value(sn.slim.conv2d(x, 3, 3, activation_fn=None), 0, 1e-6)
        return sn.slim.conv2d(x, 3, 3) + faint

    model, x = sn.Model(network, IMAGE, seed=0), examples(IMAGE, 32)
    check_bits(tiny := model.quantize(x), x, tmp_path / "net.tflite")
    assert decibels(tiny.predict(x), model.predict(x)) > 30


@pytest.mark.parametrize("name", ["dense", "residual", "mobile", "unet", "series"])
def test_a_file_is_no_larger_than_the_converters_and_that_one_gives_the_same_bits(name, tmp_path):
    tf = pytest.importorskip("tensorflow.compat.v1")
    (network, shape), rng = NETWORKS[name], np.random.default_rng(0)
    model, x = sn.Model(network, shape, seed=0), examples(shape, 32)
    # The converter leaves out a bias of zeros, which no trained network has.
    model.set_weights({k: w + rng.uniform(0, 0.1, w.shape) for k, w in model.get_weights().items()})
    model.export(path := tmp_path / "net.pb")
    last = tf.GraphDef.FromString(path.read_bytes()).node[0].attr["_slimnet_output"].s.decode()
    converter = tf.lite.TFLiteConverter.from_frozen_graph(
        str(path), ["input"], [last], {"input": x[:1].shape}
    )
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([example[None]] for example in x)
    converter.inference_input_type = converter.inference_output_type = tf.int8
    theirs = converter.convert()
    model.quantize(x).export(tmp_path / "net.tflite")
    assert (tmp_path / "net.tflite").stat().st_size <= len(theirs)

    given = rng.integers(-60, 60, x.shape, dtype=np.int8)
    np.testing.assert_array_equal(interpreted(sn.lite, theirs, given), on_micro(theirs, given))


def test_a_file_of_the_older_uint8_runs_shrinks_and_keeps_its_input(tmp_path):
    tf, rng = pytest.importorskip("tensorflow.compat.v1"), np.random.default_rng(0)
    rounded = tf.quantization.fake_quant_with_min_max_args

    def weights(*shape):
        return rounded(np.float32(rng.normal(0.03, 0.2, shape)), -0.5, 0.7, narrow_range=True)

    with tf.Graph().as_default(), tf.Session() as session:
        x = tf.placeholder("float32", [1, *IMAGE], "x")
        sums = tf.nn.conv2d(x, weights(3, 3, 3, 16), 2, "SAME") + np.float32(rng.normal(size=16))
        rows = tf.reshape(rounded(tf.nn.relu6(sums), 0, 6), [1, -1])
        y = rounded(tf.matmul(rows, weights(256, 5)), -20, 30)
        converter = tf.lite.TFLiteConverter.from_session(session, [x], [y])
    converter.inference_type, converter.quantized_input_stats = tf.uint8, {"x": (128, 64)}
    (path := tmp_path / "net.tflite").write_bytes(content := converter.convert())
    given = rng.integers(0, 256, (300, *IMAGE), dtype=np.uint8)
    wanted = interpreted(litert, content, given[:20]).astype(int)
    assert np.abs(interpreted(sn.lite, content, given[:20]) - wanted).max() <= 2 < wanted.std()

    floats, budget = (given - 128.0) / 64, sn.Budget(flops=0.8)
    sn.load(path).shrink(floats, None, budget, epochs=2, verbose=0).export(path)
    first, last = ends_of(path.read_bytes())
    assert (first["quantization"], last["dtype"]) == ((1 / 64, 128), np.uint8)
    found = interpreted(litert, path.read_bytes(), given[:20])
    assert np.corrcoef(found.ravel(), wanted.ravel())[0, 1] > 0.9
