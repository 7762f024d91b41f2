"""What `export` writes, `load` and the interpreter read."""

import numpy as np
import pytest

import slimnet as sn
from slimnet import slim
from slimnet._deploy.graphdef import write
from slimnet._deploy.onnx.write import encoding as onnx_writing
from slimnet._deploy.tflite.write import encoding as tflite_writing
from slimnet._formats import tflite
from tests.deploy.networks import NETWORKS, assert_close, invoked, model_and_examples, resnet

ENDINGS = [".tflite", ".pb", ".onnx"]


def exported(model, folder, ending=".tflite"):
    model.export(folder / f"net{ending}")
    return folder / f"net{ending}"


def operators(path):
    return [operator.type for operator in tflite.decode(path.read_bytes()).subgraphs[0].operators]


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("name", NETWORKS)
def test_a_loaded_export_predicts_the_same_and_costs_the_same(name, ending, tmp_path):
    model, x = model_and_examples(name)
    path = exported(model, tmp_path, ending)
    loaded = sn.load(path)
    assert_close(loaded.predict(x), model.predict(x))
    assert loaded.cost == model.cost
    if ending == ".tflite":
        assert_close(invoked(sn.lite.Interpreter(path), x), model.predict(x))


@pytest.mark.slow
@pytest.mark.parametrize("source", ENDINGS)
@pytest.mark.parametrize(
    "name",
    ["resnet", "unet", "activations", "reductions", "layout", "lstm", "language model", "gru"],
)
def test_each_format_converts_to_each(name, source, tmp_path):
    model, x = model_and_examples(name)
    loaded = sn.load(exported(model, tmp_path, source))
    for target in ENDINGS:
        again = sn.load(exported(loaded, tmp_path, target))
        assert_close(again.predict(x), model.predict(x))
        assert again.cost == model.cost


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.slow
def test_the_heads_of_a_loaded_export_are_cut_as_those_of_its_source(ending, tmp_path):
    model, x = model_and_examples("transformer")
    loaded = sn.load(exported(model, tmp_path, ending))
    first = next(scope for scope in loaded.widths if scope.startswith("across"))
    small, expected = loaded.prune({first: [0]}), model.prune({"across": [0]})
    assert_close(small.predict(x), expected.predict(x))
    assert small.cost == expected.cost


def test_onnx_and_graph_def_can_hold_every_op_that_tensorflow_lite_can():
    assert not tflite_writing.SUPPORTED - onnx_writing.SUPPORTED
    assert not tflite_writing.SUPPORTED - write.SUPPORTED


@pytest.mark.parametrize(
    ("formula", "is_gelu"),
    [
        (lambda x: x * (sn.erf(x / 2**0.5) + 1) * 0.5, True),
        (lambda x: x * (0.5 * (1 + sn.erf(x * 0.5**0.5))), True),
        (lambda x: 0.5 * x * sn.erfc(-x * 0.5**0.5), True),
        (lambda x: 0.5 * x * sn.erfc(x * 0.5**0.5), False),
        (lambda x: 0.5 * x * (1 + sn.erf(x * 0.7)), False),
        (lambda x: 0.5 * x * (2 + sn.erf(x * 0.5**0.5)), False),
        (lambda x: 0.5 * abs(x) * (1 + sn.erf(x * 0.5**0.5)), False),
    ],
)
def test_a_gelu_that_is_spelled_out_becomes_one_operator(formula, is_gelu, tmp_path):
    model, x = sn.Model(formula, (41,), loss="mse"), np.linspace(-6, 6, 41)[None]
    path = exported(model, tmp_path)
    assert (operators(path) == ["GELU"]) == is_gelu
    np.testing.assert_allclose(sn.load(path).predict(x), model.predict(x), atol=2e-6)


def test_batch_norm_is_folded_and_activations_are_fused(tmp_path):
    path = exported(model_and_examples("resnet")[0], tmp_path)
    assert operators(path) == ["CONV_2D"] * 4 + ["ADD", "MEAN", "FULLY_CONNECTED"]


def test_each_lstm_layer_is_one_operator(tmp_path):
    path = exported(model_and_examples("static lstms")[0], tmp_path)
    assert operators(path).count("UNIDIRECTIONAL_SEQUENCE_LSTM") == 2
    assert "LOGISTIC" not in operators(path)


def test_batch_norm_and_relu_join_a_layer_on_sequences(tmp_path):
    found = operators(exported(model_and_examples("sequence cnn")[0], tmp_path))
    assert [kind for kind in found if kind != "RESHAPE"] == [
        "CONV_2D", "FULLY_CONNECTED", "BATCH_MATMUL"
    ]  # fmt: skip


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize(
    "name", ["gru", "bidirectional", "siamese", "language model", "mobile", "gated pixels"]
)
def test_weights_that_are_equal_before_training_are_neither_merged_nor_parted(
    name, ending, tmp_path
):
    model = sn.Model(*NETWORKS[name], loss="mse", seed=0)
    assert sn.load(exported(model, tmp_path, ending)).cost == model.cost


@pytest.mark.parametrize("name", ["resnet", "mobile", "static lstms"])
def test_a_file_is_hardly_larger_than_its_weights(name, tmp_path):
    model = model_and_examples(name)[0]
    assert exported(model, tmp_path).stat().st_size <= 1.1 * 4 * model.cost.params + 8192


def test_shared_weights_are_written_once_and_stay_shared(tmp_path):
    def network(x):
        for _ in range(3):
            x = slim.fully_connected(x, 64, scope="same", reuse=sn.AUTO_REUSE) * 2
            x = slim.batch_norm(slim.fully_connected(x, 64, None, scope="same", reuse=True))
        return x

    path = exported(sn.Model(network, (64,), seed=0), tmp_path)
    assert path.stat().st_size < 2 * 4 * 64 * 64
    assert sn.load(path).cost.params < 2 * 64 * 64


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("name", ["resnet", "lstm"])
def test_a_loaded_model_keeps_its_layers_and_prunes_as_the_original(name, ending, tmp_path):
    model, x = model_and_examples(name)
    loaded = sn.load(exported(model, tmp_path, ending))
    assert loaded.cost.flops == model.cost.flops
    if name != "lstm" or ending == ".tflite":
        assert loaded.widths == model.widths
        cut = {next(iter(model.widths)): [1]}
        again = sn.load(exported(loaded.prune(cut), tmp_path, ending))
        assert_close(again.predict(x), model.prune(cut).predict(x))


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_loaded_softmax_model_trains_its_logits_and_shrinks(ending, tmp_path):
    def network(x):
        hidden = slim.fully_connected(slim.flatten(x), 48, scope="hidden")
        return sn.nn.softmax(slim.fully_connected(hidden, 10, None, scope="logits"))

    (x, y), test = sn.datasets.digits()
    loaded = sn.load(exported(sn.Model(network, (8, 8, 1), seed=0), tmp_path, ending))
    small = loaded.shrink(x, y, sn.Budget(flops=0.5), epochs=12, learning_rate=0.01)
    assert small.cost.flops <= loaded.cost.flops / 2
    assert small.evaluate(*test)["accuracy"] > 0.85
    small.save(tmp_path / "small.slimnet")
    for model in (small, sn.load(tmp_path / "small.slimnet")):
        np.testing.assert_allclose(model.predict(x[:9]).sum(1), 1, rtol=1e-5)
        assert_close(model.predict_proba(x[:9]), small.predict(x[:9]))


@pytest.mark.parametrize("ending", ENDINGS)
def test_load_can_begin_and_end_inside_a_file(ending, tmp_path):
    model, x = model_and_examples("resnet")
    path = exported(model, tmp_path, ending)
    front = sn.load(path, outputs="stem/Relu")
    back = sn.load(path, inputs=["stem/Relu"], input_shape=front.predict(x).shape[1:])
    assert_close(back.predict(front.predict(x)), model.predict(x))
    for arguments in ({"outputs": "nowhere"}, {"input_shape": (7, 6, 5)}):
        with pytest.raises(ValueError, match=f"net{ending}"):
            sn.load(path, **arguments)


@pytest.mark.parametrize("ending", ENDINGS)
def test_float64_and_standardized_models_export(ending, tmp_path):
    x = np.random.default_rng(0).normal(50, 3, (20, 7, 6, 4))
    model = sn.Model(resnet, (7, 6, 4), dtype="float64", standardize=True, seed=0)
    model.fit(x, np.arange(20) % 3, epochs=1)
    assert_close(sn.load(exported(model, tmp_path, ending)).predict(x), model.predict(x))


def test_a_mean_far_from_zero_is_subtracted_before_scaling(tmp_path):
    model = sn.Model(lambda x: slim.batch_norm(x, scope="norm"), (2,))
    model.set_weights({"norm/moving_mean": [5000, -5000]})
    x = np.float32([[5000.25, -5000.5]])
    assert_close(invoked(sn.lite.Interpreter(exported(model, tmp_path)), x), model.predict(x))


@pytest.mark.parametrize("ending", ENDINGS)
def test_an_op_that_cannot_be_exported_is_named_and_no_file_is_written(ending, tmp_path):
    model = sn.Model(lambda x: x + sn.random_normal(sn.shape(x)), (2,))
    with pytest.raises(ValueError, match="RandomStandardNormal"):
        exported(model, tmp_path, ending)
    with pytest.raises(ValueError, match="ending"):
        exported(model, tmp_path, ".h5")
    assert list(tmp_path.iterdir()) == []


mixing = pytest.mark.parametrize(
    "mix",
    [
        lambda x: x - sn.reduce_mean(x, 0),
        lambda x: sn.cumsum(x, 0),
        lambda x: x[::-1],
        lambda x: sn.concat([x, sn.cast(sn.range(sn.shape(x)[0])[:, None], x.dtype)], 1),
        lambda x: sn.nn.softmax(sn.reduce_sum(x, 1))[:, None],
    ],
)


@mixing
def test_a_graph_for_any_batch_mixes_the_examples_as_it_is_written(mix, tmp_path):
    x, batch = sn.placeholder(sn.float32, [None, 3]), np.arange(12, dtype="f4").reshape(4, 3) / 9
    y, path = sn.identity(mix(x), "y"), tmp_path / "mixed.pb"
    path.write_bytes(x.graph.as_graph_def().SerializeToString())
    assert_close(sn.load(path, outputs="y").predict(batch), sn.Session().run(y, {x: batch}))


@mixing
@pytest.mark.parametrize("ending", [".tflite", ".pb"])
def test_a_file_for_one_batch_size_that_mixes_the_examples_is_no_model(mix, ending, tmp_path):
    x = sn.placeholder(sn.float32, [2, 3])
    y, path = sn.identity(mix(x), "y"), tmp_path / f"mixed{ending}"
    graph_def = x.graph.as_graph_def()
    is_lite = ending == ".tflite"
    path.write_bytes(
        sn.lite.toco_convert(graph_def, [x], [y]) if is_lite else graph_def.SerializeToString()
    )
    with pytest.raises(ValueError, match="mixes the examples"):
        sn.load(path, outputs="y")


def test_a_reduction_over_a_batch_of_one_is_done_for_each_example(tmp_path):
    x = sn.placeholder(sn.float32, [1, 3, 2])
    y = x - sn.reduce_mean(x, [0, 1]) * [1.0, 2.0]
    (tmp_path / "one.tflite").write_bytes(sn.lite.toco_convert(y.graph.as_graph_def(), [x], [y]))
    batch = np.arange(24, dtype=np.float32).reshape(4, 3, 2) ** 2
    expected = batch - batch.mean(1, keepdims=True) * [1, 2]
    assert_close(sn.load(tmp_path / "one.tflite").predict(batch), expected)
