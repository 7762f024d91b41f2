"""Quantized ONNX files, in ONNX Runtime and from its quantizer."""

from collections import Counter

import numpy as np
import pytest

import slimnet as sn
from slimnet._formats import tflite
from tests.quantization import networks
from tests.quantization.networks import NETWORKS, decibels, examples, quantized
from tests.quantization.table import ROWS, drawn

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
quantization = pytest.importorskip("onnxruntime.quantization")

OF_TWO_LAYERS = "add", "subtract", "multiply", "squared difference", "matrix product"


def run(path, x, fuses=True):
    """Return a file's output, and the types of the nodes that the runtime has made of it."""
    onnx.checker.check_model(path, full_check=True)
    options, levels = onnxruntime.SessionOptions(), onnxruntime.GraphOptimizationLevel
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = levels.ORT_ENABLE_ALL if fuses else levels.ORT_DISABLE_ALL
    options.optimized_model_filepath = f"{path}.optimized"
    session = onnxruntime.InferenceSession(path, options)
    (y,) = session.run(None, {session.get_inputs()[0].name: x})
    nodes = onnx.load(f"{path}.optimized", "protobuf").graph.node
    return y, Counter(node.op_type for node in nodes)


def assert_all_integers(model, tmp_path):
    model.export(tmp_path / "again.tflite", ends="int8")
    operators = tflite.read(tmp_path / "again.tflite").subgraphs[0].operators
    assert "DEQUANTIZE" not in [operator.type for operator in operators]


@pytest.mark.parametrize("name", ROWS)
def test_a_layer_is_within_a_step_in_onnx_runtime_and_loads_again(name, tmp_path):
    """The weights span all of int8, with which a product that saturates is many steps off."""
    for seed in range(4):
        model, x, _ = drawn(name, seed)
        model.export(path := tmp_path / "layer.onnx")
        wanted, (found, nodes) = model.predict(x), run(path, x)
        assert not {"Conv", "FusedConv", "Gemm", "FusedGemm"} & set(nodes) or name == "lstm"
        step = model._predictor.outputs[0].op.attrs["layer"].output.scale
        for each in found, run(path, x, fuses=False)[0], sn.load(path).predict(x):
            errors = np.rint(np.abs(each - wanted) / step)
            # A tie in one layer can be two steps after the next. An LSTM runs in floats.
            assert errors.max() <= (8 if name == "lstm" else 1 + (name in OF_TWO_LAYERS)), seed


@pytest.mark.parametrize("name", NETWORKS)
def test_every_product_of_a_network_is_fused_and_comes_back_in_integers(name, tmp_path):
    model, tiny, x = quantized(name)
    tiny.export(path := tmp_path / "net.onnx")
    found, nodes = run(path, x)
    assert not {"Conv", "FusedConv", "Gemm", "FusedGemm", "MatMul"} & set(nodes)
    assert (
        decibels(found, model.predict(x)) > decibels(tiny.predict(x), model.predict(x)) - 1.5 > 20
    )

    loaded = sn.load(path)
    assert loaded.is_quantized and loaded.cost.flops == tiny.cost.flops
    assert_all_integers(loaded, tmp_path)
    if name in ("lstm", "bidirectional"):
        assert decibels(loaded.predict(x), tiny.predict(x)) > 35
    else:
        np.testing.assert_array_equal(loaded.predict(x), tiny.predict(x))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_ends_of_int8_are_written_and_kept(dtype, tmp_path):
    x = examples(networks.IMAGE, 64).astype(dtype)
    tiny = sn.Model(networks.residual, networks.IMAGE, dtype=dtype, seed=0).quantize(x)
    tiny.export(tmp_path / "floats.onnx")
    wanted, nodes = run(tmp_path / "floats.onnx", x)
    assert wanted.dtype == dtype and nodes["QLinearConv"] == 2

    tiny.export(tmp_path / "net.tflite")
    interpreter = sn.lite.Interpreter(tmp_path / "net.tflite")
    first, last = interpreter.get_input_details()[0], interpreter.get_output_details()[0]
    given = np.clip(np.rint(x / first["quantization"][0]) + first["quantization"][1], -128, 127)
    tiny.export(tmp_path / "net.onnx", ends="int8")
    sn.load(tmp_path / "net.onnx").export(tmp_path / "again.onnx")
    for path in tmp_path / "net.onnx", tmp_path / "again.onnx":
        found, nodes = run(path, given.astype(np.int8))
        assert found.dtype == np.int8 and nodes["QLinearConv"] == 2
        steps = wanted / last["quantization"][0] + last["quantization"][1]
        np.testing.assert_allclose(found, steps, atol=1.01)


class Reader(quantization.CalibrationDataReader):
    def __init__(self, name, x):
        self.feeds = iter([{name: x}])

    def get_next(self):
        return next(self.feeds, None)


SETTINGS = {
    "int8": {"per_channel": True},
    "uint8": {
        "activation_type": quantization.QuantType.QUInt8,
        "weight_type": quantization.QuantType.QUInt8,
    },
    "seven bits": {"per_channel": True, "reduce_range": True},
    "weights as floats": {"extra_options": {"AddQDQPairToWeight": True, "QuantizeBias": False}},
}


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("name", ["dense", "residual", "mobile", "unet", "series", "lstm", "words"])
def test_a_file_of_onnx_runtimes_quantizer_loads_and_shrinks(name, settings, tmp_path):
    (model, _, x), path = quantized(name), tmp_path / "theirs.onnx"
    model.export(tmp_path / "floats.onnx")
    reader = Reader(next(iter(model.inputs)), x)
    quantization.quantize_static(tmp_path / "floats.onnx", path, reader, **SETTINGS[settings])
    loaded, (wanted, _) = sn.load(path), run(path, x, fuses=False)
    assert loaded.is_quantized and loaded.cost.flops == model.cost.flops
    assert np.std(loaded.predict(x) - wanted) < 1.1 * np.std(wanted - model.predict(x))
    if settings == "int8":
        small = loaded.shrink(
            examples(NETWORKS[name][1], 256), None, sn.Budget(flops=0.8), epochs=2, verbose=0
        )
        assert small.is_quantized and small.cost.flops <= 0.8 * model.cost.flops
        assert_all_integers(small, tmp_path)
