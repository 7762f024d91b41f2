"""From other frameworks' files, just their parameters are trained, and at their cost."""

import keras as keras_3
import numpy as np
import pytest
import tensorflow as tf
import tf2onnx
import tf_keras as keras_2
import torch
from ai_edge_litert.interpreter import Interpreter
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from torch import nn

import slimnet as sn
from tests.deploy.networks import assert_close, invoked
from tests.oracles.keras_networks import through
from tests.oracles.runtimes import assert_runs_as_predict
from tests.oracles.test_onnx_networks import examples, exported

v1 = tf.compat.v1


class Module(nn.Module):
    """Runs a function of itself and its input. Tensors among its parts are buffers."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            is_buffer = type(part) is torch.Tensor
            (self.register_buffer if is_buffer else self.__setattr__)(name, part)

    def forward(self, x):
        return self.function(self, x)


def parameter(*shape):
    return nn.Parameter(torch.randn(shape))


def detector():
    def decoded(m, x):
        y = m.head(m.body((x - m.mean) / m.spread))
        box = m.expectation(y[:, :8].softmax(1))
        centres = (y[:, 8:10].sigmoid() * 2 + m.grid) * m.stride
        return torch.cat([box, centres, y[:, 10:].exp() * m.anchors], 1).flatten(1)

    expectation = nn.Conv2d(8, 1, 1, bias=False).requires_grad_(False)
    expectation.weight.data[:] = torch.arange(8.0)[:, None, None]
    return Module(
        decoded, body=nn.Sequential(nn.Conv2d(3, 5, 3), nn.PReLU()), head=nn.Conv2d(5, 12, 1),
        mean=torch.rand(3, 1, 1), spread=1 + torch.rand(3, 1, 1), expectation=expectation,
        grid=torch.tensor(np.mgrid[:4, :4]).float(), stride=torch.tensor([8.0, 16])[:, None, None],
        anchors=torch.rand(2, 1, 1),
    )  # fmt: skip


def language_model():
    def logits(m, x):
        y = m.words((x.abs() * 3).long().clamp(max=10)) + m.sines
        y = m.norm(y + m.gain * m.hidden(y).tanh())
        return y[:, -1] @ m.words.weight.T

    sines = torch.sin(torch.arange(6.0)[:, None] * torch.tensor([1, 0.3, 0.1, 0.03]))
    parts = {"words": nn.Embedding(11, 4), "norm": nn.LayerNorm(4), "hidden": nn.Linear(4, 4)}
    return Module(logits, sines=sines, gain=parameter(4), **parts)


def vision_transformer():
    def logits(m, x):
        y = m.patches(x).flatten(2).transpose(1, 2)
        y = torch.cat([m.token.expand(x.shape[0], -1, -1), y], 1) + m.places
        return m.out(m.mix @ m.norm(y).tanh())[:, 0]

    parts = {"patches": nn.Conv2d(3, 4, 3, 3), "norm": nn.LayerNorm(4), "out": nn.Linear(4, 2)}
    return Module(
        logits, token=parameter(1, 1, 4), places=parameter(1, 5, 4), mix=parameter(3, 5), **parts
    )


def twins():
    branch = nn.Sequential(nn.LayerNorm(3), nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 4))
    return Module(lambda m, x: m.branch(x[:, :2]) - m.branch(x[:, 2:]), branch=branch)


def upscaler():
    return nn.Sequential(nn.Conv2d(3, 12, 3), nn.PixelShuffle(2), nn.ReLU(), nn.Conv2d(3, 2, 3))


def decoder():
    image = Module(lambda m, x: x.view(-1, 3, 2, 2))
    return nn.Sequential(nn.Linear(6, 12), nn.ReLU(), image, nn.ConvTranspose2d(3, 2, 3, 2))


TORCH = {
    detector: (3, 6, 6), language_model: (6,), vision_transformer: (3, 6, 6), twins: (4, 3),
    upscaler: (3, 6, 6), decoder: (6,),
}  # fmt: skip


@pytest.mark.parametrize(
    "how", [("script", 9, 1), ("script", 17, None), ("dynamo", None, None)], ids=str
)
@pytest.mark.parametrize("make", TORCH)
def test_a_pytorch_network_has_its_parameters_in_every_format(make, how, tmp_path):
    torch.manual_seed(0)
    network, x = make().eval(), examples(TORCH[make])
    with torch.no_grad():
        for weights in (p for p in network.parameters() if p.requires_grad):
            weights += 0.1 * torch.randn_like(weights)
        expected = network(torch.tensor(x)).numpy()
    model = sn.load(exported(network, x.shape[1:], tmp_path, *how))
    assert_close(model.predict(x), expected)
    assert model.cost.params == sum(p.numel() for p in network.parameters() if p.requires_grad)
    if make in (upscaler, decoder):
        model = model.prune({"0": [5]})
        assert model.widths["0"] == 8
    for ending in (".onnx", ".tflite", ".pb"):
        assert_runs_as_predict(model, x, tmp_path / f"again{ending}")
        assert sn.load(tmp_path / f"again{ending}").cost == model.cost


def embedding(L, x):
    ids = L.Lambda(lambda x: tf.minimum(tf.abs(x) * 3, 10))(x)
    return through(ids, L.Embedding(11, 4), L.Dense(5, "relu"), L.Flatten(), L.Dense(2))


def leading_norm(L, x):
    return through(
        x, L.LayerNormalization(), L.Dense(5, "selu"), L.Dense(4), L.LayerNormalization()
    )


def dilated(L, x):
    return through(
        x, L.Conv1D(4, 3, padding="same", dilation_rate=2, activation="relu"),
        L.Conv1D(5, 2, padding="causal", dilation_rate=4), L.Conv1D(3, 2, dilation_rate=3),
        L.Flatten(), L.Dense(2),
    )  # fmt: skip


def atrous(L, x):
    return through(
        x, L.Lambda(lambda x: (x - [1, 2, 3]) * [2, 3, 4]), L.Conv2D(8, 3, dilation_rate=2),
        L.DepthwiseConv2D(3, padding="same", dilation_rate=3), L.PReLU(),
        L.Lambda(lambda y: tf.nn.depth_to_space(y, 2)), L.Conv2D(2, 1, activation="sigmoid"),
        L.Lambda(lambda y: y + np.stack(np.mgrid[:6, :6], -1).astype("f")),
    )  # fmt: skip


def gru(L, x):
    return through(x, L.GRU(4, unroll=True), L.Dense(3))


# The shape of an example, and the multiply-adds for one.
KERAS = {
    embedding: ((6,), 6 * 20 + 60), leading_norm: ((4, 3), 4 * 35), gru: ((5, 3), 5 * 84 + 12),
    dilated: ((9, 3), 9 * 36 + 9 * 40 + 6 * 30 + 36), atrous: ((7, 7, 3), 9 * 216 + 9 * 72 + 144),
}  # fmt: skip


def write_frozen(function, path):
    path.write_bytes(
        convert_variables_to_constants_v2(function).graph.as_graph_def().SerializeToString()
    )


@pytest.mark.parametrize("ending", [".tflite", ".pb", ".onnx"])
@pytest.mark.parametrize("keras", [keras_2, keras_3], ids=["keras2", "keras3"])
@pytest.mark.parametrize("network", KERAS)
def test_a_keras_network_has_its_parameters_and_its_flops(network, keras, ending, tmp_path):
    (shape, n_products), rng = KERAS[network], np.random.default_rng(0)
    source = keras.Model(x := keras.Input(shape), network(keras.layers, x))
    for weights in source.trainable_weights:
        weights.assign(rng.normal(0, 0.3, weights.shape))
    function, signature = (
        tf.function(lambda x: source(x)),
        [tf.TensorSpec((None, *shape), name="x")],
    )
    path, x = tmp_path / f"net{ending}", examples(shape)
    if ending == ".onnx":
        tf2onnx.convert.from_function(function, signature, output_path=path)
    elif ending == ".pb":
        write_frozen(function.get_concrete_function(*signature), path)
    else:
        path.write_bytes(tf.lite.TFLiteConverter.from_keras_model(source).convert())
    model = sn.load(path)
    assert_close(model.predict(x), source(x).numpy())
    assert model.cost == (2 * n_products, sum(np.prod(w.shape) for w in source.trainable_weights))
    assert_runs_as_predict(model, x, tmp_path / "again.onnx")


@pytest.mark.parametrize("in_blocks", [False, True])
def test_sparse_weights_are_those_that_litert_reads(in_blocks, tmp_path):
    L, rng = keras_2.layers, np.random.default_rng(0)
    source = keras_2.Sequential([L.Input((2, 2, 16)), L.Conv2D(16, 1), L.Flatten(), L.Dense(8)])
    for weights in (w for w in source.weights if len(w.shape) > 1):
        *outer, n_inputs, n_outputs = weights.shape
        run = 4 if in_blocks else 1
        kept = (rng.random((*outer, n_inputs // run, n_outputs)) < 0.15).repeat(run, -2)
        weights.assign(weights * kept)
    converter = tf.lite.TFLiteConverter.from_keras_model(source)
    converter.optimizations = [tf.lite.Optimize.EXPERIMENTAL_SPARSITY]
    path, x = tmp_path / "sparse.tflite", examples((2, 2, 16))
    path.write_bytes(converter.convert())
    assert any(t["sparsity_parameters"] for t in Interpreter(str(path)).get_tensor_details())
    for found in (sn.load(path).predict(x), invoked(sn.lite.Interpreter(path), x)):
        assert_close(found, source(x).numpy())


def dropout_of_2017(x, keep):
    return x / keep * tf.floor(keep + v1.random_uniform(tf.shape(x)))


def switch(x):
    return v1.placeholder_with_default(False, [])


FROZEN = {
    "rate": lambda x: tf.nn.dropout(x, v1.placeholder_with_default(0.0, [])),
    "keep_prob": lambda x: v1.nn.dropout(x, keep_prob=v1.placeholder_with_default(1.0, None)),
    "old dropout": lambda x: dropout_of_2017(x, v1.placeholder_with_default(1.0, [])),
    "cond": lambda x: tf.cond(switch(x), lambda: tf.nn.dropout(x, 0.5), lambda: x),
    "cond of rates": lambda x: tf.nn.dropout(x, tf.cond(switch(x), lambda: 0.5, lambda: 0.0)),
    "depth to space": lambda x: tf.nn.depth_to_space(x, 2),
    "space to depth": lambda x: tf.nn.space_to_depth(x, 2),
    "mirror": lambda x: tf.reverse(tf.pad(x, [[0, 0], [1, 2], [0, 1], [0, 0]], "REFLECT"), [2]),
    "softsign": tf.nn.softsign,
    "local response": lambda x: tf.nn.local_response_normalization(x, 1, 2, 0.3, 0.75),
    "einsum": lambda x: tf.einsum("nhwc,cd->nhwd", x, np.arange(8, dtype="f").reshape(4, 2)),
    "groups": lambda x: tf.nn.conv2d(x, np.arange(12, dtype="f").reshape(1, 1, 2, 6), 1, "SAME"),
    "function": lambda x: tf.function(lambda x: (x + 1, tf.split(x, 2, 3)[1] * 2))(x)[1],
    "floor division": lambda x: tf.ones_like(x) // 0.1 + x,
}


@pytest.mark.parametrize("has_functions", [False, True])
@pytest.mark.parametrize("name", FROZEN)
def test_a_frozen_graph_gives_what_tensorflow_gives(name, has_functions, tmp_path):
    x = examples((4, 4, 4))
    (v1.enable_control_flow_v2 if has_functions else v1.disable_control_flow_v2)()
    try:
        with v1.Session(graph=tf.Graph()) as session:
            y = tf.identity(FROZEN[name](v1.placeholder(tf.float32, (None, 4, 4, 4), "x")), "y")
            expected = session.run(y, {"x:0": x})
            frozen = v1.graph_util.extract_sub_graph(session.graph_def, ["y"])
    finally:
        v1.enable_control_flow_v2()
    (tmp_path / "net.pb").write_bytes(frozen.SerializeToString())
    assert_close(sn.load(tmp_path / "net.pb").predict(x), expected)


def test_a_file_that_must_be_converted_first_is_named_with_the_way(tmp_path):
    layer, source = (
        nn.Linear(2, 2),
        keras_3.Sequential([keras_3.Input((2,)), keras_3.layers.Dense(2)]),
    )
    torch.save(layer.state_dict(), tmp_path / "weights.bin")
    torch.save(layer, tmp_path / "net.pt")
    torch.save(layer, tmp_path / "misnamed.onnx", _use_new_zipfile_serialization=False)
    source.save(tmp_path / "net.keras")
    source.save(tmp_path / "net.h5")
    source.export(tmp_path / "saved", verbose=False)
    for names, advice in (
        (["weights.bin", "net.pt", "misnamed.onnx"], r"PyTorch file.*torch\.onnx\.export"),
        (["net.keras", "net.h5"], 'Keras model.*format="onnx"'),
        (["saved", "saved/saved_model.pb"], "SavedModel.*tf2onnx"),
        (["saved/variables/variables"], "checkpoint.*restore"),
    ):
        for name in names:
            with pytest.raises(ValueError, match=advice):
                sn.load(tmp_path / name)
