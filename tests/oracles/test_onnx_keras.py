"""Networks from Keras 2 and Keras 3, as tf2onnx writes them, against Keras and ONNX Runtime."""

import keras
import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf
import tf2onnx
import tf_keras

import slimnet as sn
from slimnet._formats import tflite
from tests.oracles.keras_networks import NETWORKS, build, cnn_1d, efficientnet, gru, mlp

# The version of Keras, and the batch size in the file.
FILES = [
    *((network, version, None) for network in NETWORKS for version in (2, 3)),
    *((mlp, 2, 1), (cnn_1d, 2, 1), (gru, 3, 1)),
]


def in_runtime(path, x):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    file = onnx.load(path)
    # tf2onnx lists the constants of a Normalization layer as further inputs, which nothing reads.
    del file.graph.input[1:]
    return onnxruntime.InferenceSession(file.SerializeToString(), options).run(None, {"x": x})[0]


def name_of(item):
    return f"{item[0].__name__}-keras{item[1]}-{item[2]}"


@pytest.fixture(scope="module", params=FILES, ids=name_of)
def case(request, tmp_path_factory):
    network, version, batch = request.param
    source, shape = build(keras if version == 3 else tf_keras, network), NETWORKS[network]
    path = tmp_path_factory.mktemp("onnx") / "network.onnx"
    signature = [tf.TensorSpec((batch, *shape), name="x")]
    tf2onnx.convert.from_function(tf.function(lambda x: source(x)), signature, output_path=path)
    x = np.random.default_rng(0).normal(size=(3, *shape)).astype(np.float32)
    return request.param, source, path, sn.load(path), x


def test_outputs_are_those_of_keras_and_of_onnx_runtime(case):
    (network, _, batch), source, path, model, x = case
    np.testing.assert_allclose(model.predict(x), source(x), atol=1e-5)
    # GELU comes out with an Erfc node, which ONNX does not define and its runtime refuses.
    if network is not mlp:
        np.testing.assert_allclose(model.predict(x)[:batch], in_runtime(path, x[:batch]), atol=1e-5)


def test_a_pruned_model_runs_in_onnx_runtime_and_is_keras_with_that_channel_zeroed(case, tmp_path):
    (network, *_), source, _, model, x = case
    # tf2onnx gives its LSTM and GRU nodes no names.
    scope = next((key for key in model.widths if "/first" in key), next(iter(model.widths)))
    small = model.prune({scope: [1]})
    assert small.cost.flops < model.cost.flops
    small.export(tmp_path / "small.onnx")
    onnx.checker.check_model(tmp_path / "small.onnx", full_check=True)
    np.testing.assert_allclose(in_runtime(tmp_path / "small.onnx", x), small.predict(x), atol=1e-5)
    # In these a batch norm shifts the zeros.
    if network not in (mlp, efficientnet):
        layer = source.get_layer("first")
        weights, width = layer.get_weights(), layer.output.shape[-1]
        layer.set_weights([w * (np.arange(w.shape[-1]) % width != 1) for w in weights])
        expected = source(x)
        layer.set_weights(weights)
        np.testing.assert_allclose(small.predict(x), expected, atol=1e-5)


def test_training_lowers_the_loss_and_the_steps_of_a_loop_share_their_weights(case):
    _, source, path, _, x = case
    model = sn.load(path, loss="mse")
    losses = model.fit(x, np.zeros_like(source(x)), epochs=8, learning_rate=1e-3)["loss"]
    assert losses[-1] < losses[0]
    assert 0.8 * source.count_params() < model.cost.params <= source.count_params()


def test_gelu_from_the_export_of_keras_3_becomes_one_operator_of_tensorflow_lite(tmp_path):
    source = keras.Sequential([keras.Input((7,)), keras.layers.Dense(4, "gelu")])
    x = np.random.default_rng(0).normal(size=(3, 7)).astype(np.float32)
    expected = source(x)
    source.export(tmp_path / "net.onnx", format="onnx", verbose=False)
    sn.load(tmp_path / "net.onnx").export(tmp_path / "net.tflite")
    operators = tflite.decode((tmp_path / "net.tflite").read_bytes()).subgraphs[0].operators
    assert [operator.type for operator in operators] == ["FULLY_CONNECTED", "GELU"]
    np.testing.assert_allclose(sn.load(tmp_path / "net.tflite").predict(x), expected, atol=1e-5)
