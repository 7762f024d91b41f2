"""Transformers and GRUs from PyTorch and Keras become single ops, and go out to each runtime."""

import warnings
from collections import Counter

import keras
import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf
import tf2onnx
import tf_keras
import torch
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import slimnet as sn
from slimnet import slim
from slimnet._pruning.channels import Channels
from slimnet._pruning.pricing import Pricing
from slimnet._pruning.surgery import Surgery
from tests.deploy.networks import model_and_examples
from tests.network.spellings import SINGLE
from tests.oracles.runtimes import RUNTIMES, assert_runs_as_predict
from tests.oracles.transformer_networks import HEADS, KERAS, SIZE, STEPS, WIDTH, from_torch

BLOCK = {"Attention": 1, "LayerNorm": 2}
WANTED = {
    "encoder": BLOCK | {"Gelu": 1},
    "padded": BLOCK,
    "causal": BLOCK,
    "across": {"Attention": 1},
    "packed": {"Attention": 1, "LayerNorm": 1},
    "separate": {"Attention": 1, "RMSNorm": 1, "Gelu": 1},
    "rotary": {"Attention": 1, "RMSNorm": 1},
    "attention": {"Attention": 1, "LayerNorm": 1, "Gelu": 1},
    "causal_attention": {"Attention": 1, "LayerNorm": 1},
    "gru": {"SequenceGRU": 2},
    "unrolled_gru": {"SequenceGRU": 2},
}
# The exporter, the opset, and the axes that are open.
FROM_TORCH = [
    *((name, "script", 14, (0,)) for name in list(WANTED)[:6]),
    *((name, "script", 17, ()) for name in ("encoder", "packed")),
    *((name, "script", 17, (0, 1)) for name in ("packed", "separate")),
    ("encoder", "dynamo", 20, (0, 1)),
    ("padded", "dynamo", 20, (0,)),
    ("causal", "dynamo", 23, (0, 1)),
    ("rotary", "dynamo", 20, ()),
    ("rotary", "dynamo", 23, (0,)),
]


def examples(steps=STEPS):
    return np.random.default_rng(0).normal(size=(3, steps, WIDTH)).astype(np.float32)


def single_ops(model):
    return Counter(op.type for op in model._state.network.operations if op.type in SINGLE)


def write_from_torch(network, path, exporter, opset, axes):
    sizes = {axis: f"size{axis}" for axis in axes}
    options = (
        {"dynamic_shapes": [sizes]} if exporter == "dynamo" else {"dynamic_axes": {"x": sizes}}
    )
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network, (torch.randn(2 if axes else 1, STEPS, WIDTH),), path, input_names=["x"],
            dynamo=exporter == "dynamo", opset_version=opset, verbose=False, **options,
        )  # fmt: skip


@pytest.fixture(scope="module", params=FROM_TORCH, ids=lambda item: "-".join(map(str, item)))
def case(request, tmp_path_factory):
    name, exporter, opset, axes = request.param
    network, path = from_torch(name), tmp_path_factory.mktemp("onnx") / "network.onnx"
    write_from_torch(network, path, exporter, opset, axes)
    return name, network, path, examples(STEPS + 3 * (1 in axes))


def test_a_file_from_pytorch_has_single_ops_and_its_outputs(case):
    name, network, path, x = case
    model = sn.load(path)
    assert single_ops(model) == WANTED[name]
    np.testing.assert_allclose(model.predict(x), network(torch.tensor(x)).detach(), atol=1e-5)


@pytest.mark.parametrize("ending", RUNTIMES)
def test_a_head_is_cut_whole_and_the_rest_runs_in_each_runtime(case, ending, tmp_path):
    name, _, path, x = case
    model = sn.load(path, input_shape=x.shape[1:])
    weights, first = model.get_weights(), next(iter(model.widths))
    small, n_cut = model.prune({first: [SIZE + 1]}), 2 if name == "rotary" else 1
    (attention,) = (op for op in small._state.network.operations if op.type == "Attention")
    assert attention.attrs["num_heads"] == (2 if name == "rotary" else HEADS - 1)
    # The matrix after the attention is the one that has lost rows.
    (key,) = (k for k, w in small.get_weights().items() if w.ndim > 1 and len(w) < len(weights[k]))
    weights[key][(2 - n_cut) * SIZE : 2 * SIZE] = 0
    model.set_weights(weights)
    np.testing.assert_allclose(small.predict(x), model.predict(x), atol=1e-5)
    assert_runs_as_predict(small, x, tmp_path / f"small{ending}")


def test_heads_are_narrowed_as_by_zeros_and_run_in_each_runtime(case, tmp_path):
    name, _, path, x = case
    model = sn.load(path, input_shape=x.shape[1:])
    channels = Channels(model._state.network, is_exact=False)
    (attention,) = (op for op in model._state.network.operations if op.type == "Attention")
    gone = [channels.places(each, -1)[1] for each in attention.inputs[1:3]]
    alive = ~np.isin(np.arange(channels.n_groups), gone)
    small = sn.Model._of(model._state.after(Surgery(channels, alive)), None)
    (narrow,) = (op for op in small._state.network.operations if op.type == "Attention")
    # Positions turn two columns together.
    sizes = [each.shape[-1] // narrow.attrs["num_heads"] for each in narrow.inputs[1:3]]
    assert sizes == [SIZE - 1 - (name == "rotary"), SIZE - 1]
    left = small.get_weights()
    model.set_weights({key: w * np.isin(w, left[key]) for key, w in model.get_weights().items()})
    np.testing.assert_allclose(small.predict(x), model.predict(x), atol=1e-5)
    for ending in RUNTIMES:
        assert_runs_as_predict(small, x, tmp_path / f"small{ending}")


def assert_loses_its_width_and_its_blocks(path, n_blocks):
    model, rng = sn.load(path, input_shape=(STEPS, WIDTH)), np.random.default_rng(0)
    channels = Channels(model._state.network, is_exact=False)
    assert len(channels.blocks) == n_blocks
    alive = Pricing(channels).fewest | (rng.random(channels.n_groups) < 0.5)
    alive[list(channels.blocks)] = np.arange(n_blocks) > 0
    cut = sn.Model._of(model._state.after(Surgery(channels, alive)), None)
    shrunk = model.shrink(rng.normal(size=(16, STEPS, WIDTH)), None, sn.Budget(0.2), epochs=1)
    for small in (cut, shrunk):
        assert next(iter(small.widths.values())) < WIDTH
        for ending in RUNTIMES:
            assert_runs_as_predict(small, examples(), path.with_name(f"small{ending}"))


@pytest.mark.parametrize(
    ("name", "exporter", "opset", "axes", "n_blocks"),
    [
        ("encoder", "script", 14, (0,), 2),
        ("causal", "script", 17, (), 2),
        ("packed", "script", 17, (0, 1), 1),
        ("encoder", "dynamo", 23, (0, 1), 2),
    ],
)
def test_pytorchs_encoder_loses_its_width_and_its_blocks(
    name, exporter, opset, axes, n_blocks, tmp_path
):
    layers = torch.nn.Linear(WIDTH, WIDTH), from_torch(name), torch.nn.Linear(WIDTH, 3)
    write_from_torch(
        torch.nn.Sequential(*layers).eval(), tmp_path / "a.onnx", exporter, opset, axes
    )
    assert_loses_its_width_and_its_blocks(tmp_path / "a.onnx", n_blocks)


def write_from_keras(source, path):
    function, signature = tf.function(lambda x: source(x)), [tf.TensorSpec((None, STEPS, WIDTH))]
    if path.suffix == ".onnx":
        tf2onnx.convert.from_function(function, signature, output_path=path)
        return
    frozen = convert_variables_to_constants_v2(function.get_concrete_function(*signature))
    if path.suffix == ".pb":
        path.write_bytes(frozen.graph.as_graph_def().SerializeToString())
    else:
        path.write_bytes(
            tf.lite.TFLiteConverter.from_concrete_functions([frozen], source).convert()
        )


@pytest.mark.parametrize("library", [tf_keras, keras], ids=["keras2", "keras3"])
@pytest.mark.parametrize(
    "file",
    [
        "attention.onnx", "attention.pb", "attention.tflite", "causal_attention.onnx", "gru.onnx",
        "unrolled_gru.tflite",
    ],
)  # fmt: skip
def test_a_file_from_keras_has_single_ops_and_its_outputs(file, library, tmp_path):
    path, x, rng = tmp_path / file, examples(), np.random.default_rng(0)
    source = library.Model(y := library.Input(x.shape[1:]), KERAS[path.stem](library.layers, y))
    source.set_weights([rng.uniform(-0.5, 0.5, w.shape) for w in source.get_weights()])
    write_from_keras(source, path)
    model = sn.load(path)
    assert single_ops(model) == WANTED[path.stem]
    np.testing.assert_allclose(model.predict(x), source(x), atol=1e-5)


@pytest.mark.parametrize("ending", RUNTIMES)
def test_an_encoder_from_keras_loses_its_width_and_its_block(ending, tmp_path):
    y = KERAS["attention"](
        keras.layers, keras.layers.Dense(WIDTH)(x := keras.Input((STEPS, WIDTH)))
    )
    source, rng = keras.Model(x, y), np.random.default_rng(0)
    source.set_weights([rng.uniform(-0.5, 0.5, w.shape) for w in source.get_weights()])
    write_from_keras(source, path := tmp_path / f"a{ending}")
    assert_loses_its_width_and_its_blocks(path, 1)


def test_onnx_runtime_finds_its_own_fused_ops_in_an_export(tmp_path):
    model_and_examples("transformer")[0].export(tmp_path / "net.onnx")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(tmp_path / "net.onnx", options)
    types = {node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node}
    assert {"LayerNormalization", "SimplifiedLayerNormalization", "FusedMatMul"} <= types
    assert types.isdisjoint({"ReduceMean", "Erf"})


@pytest.mark.parametrize("ending", [".onnx", ".pb"])
def test_an_open_length_stays_open_in_an_export(ending, tmp_path):
    def network(x):
        x += slim.multi_head_attention(slim.layer_norm(x, begin_norm_axis=-1), HEADS, causal=True)
        if ending == ".pb":
            return x
        return sn.nn.dynamic_rnn(sn.nn.rnn_cell.GRUCell(4), x, dtype=x.dtype)[0]

    model, path = sn.Model(network, {"x": sn.Input((None, WIDTH))}, seed=0), tmp_path / f"a{ending}"
    for steps in (1, 9):
        assert_runs_as_predict(model, x := examples(steps), path)
        np.testing.assert_allclose(
            (loaded := sn.load(path)).predict(x), model.predict(x), atol=1e-5
        )
    assert single_ops(loaded) == single_ops(model)
