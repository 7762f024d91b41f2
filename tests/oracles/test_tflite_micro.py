"""Integer models give the bits of the real TensorFlow Lite Micro, and LiteRT runs their files."""

import numpy as np
import pytest

import slimnet as sn
from tests.quantization.networks import (
    IMAGE,
    NETWORKS,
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
