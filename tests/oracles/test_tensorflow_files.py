"""TensorFlow runs our ``.pb`` files, and we run the files that it and its converter write."""

import keras as keras_3
import numpy as np
import pytest
import tensorflow as tf
import tf_keras as keras
import tf_slim
from ai_edge_litert.interpreter import Interpreter
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import slimnet as sn
from tests.deploy.networks import NETWORKS, assert_close, invoked, model_and_examples
from tests.oracles import keras_networks

v1, layers = tf.compat.v1, keras.layers


@pytest.mark.parametrize("name", NETWORKS)
def test_tensorflow_gives_what_predict_gives(name, tmp_path):
    model, x = model_and_examples(name)
    model.export(tmp_path / "net.pb")
    with v1.Session(graph=tf.Graph()) as session:
        v1.import_graph_def(v1.GraphDef.FromString((tmp_path / "net.pb").read_bytes()), name="")
        assert_close(session.run("output:0", {"input:0": x}), model.predict(x))


@pytest.mark.parametrize("batch_size", [None, 1, 4])
def test_a_frozen_slim_network_loads_and_prunes(batch_size, tmp_path):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((batch_size or 2, 9, 8, 3), np.float32)
    with v1.Session(graph=tf.Graph()) as session:
        y = v1.placeholder(tf.float32, [batch_size, 9, 8, 3], name="images")
        y = tf_slim.conv2d(y, 6, 3, 2, biases_initializer=None, activation_fn=None, scope="conv")
        vectors = (tf.constant(rng.uniform(0.5, 1, 6), tf.float32) for _ in range(4))
        y = tf.nn.relu(v1.nn.fused_batch_norm(y, *vectors, is_training=False)[0])
        y = tf_slim.max_pool2d(tf_slim.conv2d(y, 5, 3, rate=2, scope="atrous"), 2)
        y = tf.nn.softmax(tf_slim.fully_connected(tf_slim.flatten(y), 4, None, scope="logits"))
        session.run(v1.global_variables_initializer())
        expected = session.run(y, {"images:0": x})
        frozen = v1.graph_util.convert_variables_to_constants(
            session, session.graph_def, [y.op.name]
        )
    (tmp_path / "slim.pb").write_bytes(frozen.SerializeToString())
    model = sn.load(tmp_path / "slim.pb")
    assert_close(model.predict(np.concatenate([x, x[:1]]))[:-1], expected)
    assert model.prune({"conv": [0], "atrous": [1]}).widths == {"conv": 5, "atrous": 4, "logits": 4}


def test_a_frozen_function_of_keras_3_with_swish_loads_and_prunes(tmp_path):
    source = keras_networks.build(keras_3, keras_networks.efficientnet)
    x = np.random.default_rng(0).standard_normal((3, *keras_networks.IMAGE), np.float32)
    function = tf.function(lambda x: source(x)).get_concrete_function(
        tf.TensorSpec((None, *x.shape[1:]))
    )
    graph_def = convert_variables_to_constants_v2(function).graph.as_graph_def()
    (tmp_path / "net.pb").write_bytes(graph_def.SerializeToString())
    model = sn.load(tmp_path / "net.pb")
    assert_close(model.predict(x), source(x).numpy())
    assert model.prune({list(model.widths)[1]: [0]}).cost.flops < model.cost.flops


def mobilenet(x):
    x = layers.Conv2D(16, 3, 2)(
        layers.ZeroPadding2D(((0, 1), (0, 1)))(layers.Rescaling(0.5, -1)(x))
    )
    x = layers.ReLU(6)(layers.BatchNormalization()(x))
    wide = layers.DepthwiseConv2D(3, padding="same")(layers.Conv2D(96, 1, activation="swish")(x))
    gate = layers.GlobalAveragePooling2D(keepdims=True)(wide)
    wide *= layers.Conv2D(96, 1, activation="hard_sigmoid")(gate)
    x = layers.GlobalAveragePooling2D()(x + layers.Conv2D(16, 1)(wide))
    return layers.Dense(5, "softmax")(x)


def keyword_spotter(x):
    x = layers.Conv1D(12, 3, padding="causal", dilation_rate=2, activation="relu")(x)
    x = layers.PReLU("ones")(layers.SeparableConv1D(8, 3)(layers.MaxPool1D()(x)))
    return layers.Dense(4)(
        layers.Flatten()(layers.Dense(6, "tanh")(layers.LayerNormalization()(x)))
    )


def autoencoder(x):
    code = layers.Dense(48, "relu")(layers.Flatten()(layers.AveragePooling2D()(x)))
    x = layers.Conv2DTranspose(4, 3, 2, "same", activation="elu")(layers.Reshape((2, 2, 12))(code))
    return layers.Conv2D(3, 3, padding="same", activation="sigmoid")(layers.UpSampling2D()(x))


def lstms(x):
    x = layers.Bidirectional(layers.LSTM(5))(x)
    return layers.Dense(3, "softmax")(x)


def loops(x):
    x = layers.RNN(layers.LSTMCell(6), return_sequences=True)(x)
    return layers.Dense(3, "softmax")(layers.GRU(4)(x))


def converted(network, shape, batch_size, weights):
    keras.utils.set_random_seed(0)
    model = keras.Model(x := keras.Input(shape, batch_size), network(x))
    rng = np.random.default_rng(0)
    model.set_weights([w + rng.uniform(-0.1, 0.1, w.shape) for w in model.get_weights()])
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [] if weights == "float32" else [tf.lite.Optimize.DEFAULT]
    converter.target_spec.supported_types = [tf.float16] if weights == "float16" else []
    return converter.convert()


@pytest.mark.parametrize(
    ("network", "shape", "batch_size", "weights"),
    [
        (mobilenet, (10, 10, 3), None, "int8"),
        (keyword_spotter, (12, 5), None, "float32"),
        (autoencoder, (8, 8, 3), None, "float16"),
        (lstms, (6, 4), 1, "float32"),
        (loops, (4, 3), 1, "float32"),
    ],
)
def test_a_keras_model_runs_trains_and_exports_again(network, shape, batch_size, weights, tmp_path):
    path, x = tmp_path / "keras.tflite", np.random.default_rng(1).random((3, *shape), np.float32)
    path.write_bytes(converted(network, shape, batch_size, weights))
    expected, model = invoked(Interpreter(str(path)), x, True), sn.load(path, loss="mse")
    # With int8 weights LiteRT rounds the activations too.
    tolerance = 5e-3 if weights == "int8" else 1e-5
    for found in (model.predict(x), invoked(sn.lite.Interpreter(path), x, True)):
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)
    if network is loops:
        assert model.prune({next(iter(model.widths)): [0]}).cost.flops < model.cost.flops
    losses = model.fit(x, np.zeros_like(expected), epochs=10, learning_rate=1e-3)["loss"]
    assert losses[-1] < losses[0]
    model.export(path)
    assert_close(invoked(Interpreter(str(path)), x), model.predict(x))
