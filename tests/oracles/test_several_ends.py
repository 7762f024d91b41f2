"""A file with several ends or open sizes is shrunk, and the result drops into its serving code."""

import re
import warnings

import keras
import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf
import tf2onnx
import torch
from ai_edge_litert.interpreter import Interpreter
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import slimnet as sn
from tests.deploy.layouts import as_examples, predict_as_file
from tests.deploy.test_open_sizes import FILES as OWN_FILES
from tests.deploy.test_open_sizes import NETWORKS as OWN_NETWORKS
from tests.deploy.test_open_sizes import examples_of
from tests.oracles.networks_with_ends import NETWORKS, BestBoxes, Detector, Text, UNet
from tests.oracles.random_onnx import Chain
from tests.oracles.runtimes import RUNTIMES

SIZE = 6
# The network, whether it comes from the newer exporter, and the batch size if all sizes are fixed.
FILES = [
    *((network, False, None) for network in NETWORKS if network is not BestBoxes),
    *((network, False, 1) for network in NETWORKS),
    *((network, False, 2) for network in NETWORKS[3:5]),
    *((network, True, None) for network in (Detector, UNet, Text)),
]


def assert_same(found, expected):
    for y, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(y, wanted, 1e-3, 1e-4, strict=True)


def run(path, feeds):
    """Return the outputs of a file in its own runtime, which takes the inputs in their order."""
    *_, (_, outputs) = RUNTIMES[path.suffix](path.read_bytes(), [list(feeds.values())])
    return outputs


def feeds_of(network, n, size):
    return {name: x.numpy() for name, x in network.inputs(n, size).items()}


def exported(network, path, dynamo, batch):
    inputs = network.inputs(batch or 3, SIZE)
    options = {"input_names": list(inputs), "output_names": list(network.axes)[len(inputs) :]}
    if dynamo:
        options["dynamic_shapes"] = [network.axes[name] for name in inputs]
    elif batch is None:
        options["dynamic_axes"] = network.axes
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network, tuple(inputs.values()), path, dynamo=dynamo, verbose=False, **options
        )
    file = onnx.load(path)
    onnx.helper.set_model_props(file, {"names": "{0: 'café'}"})
    file.doc_string, file.model_version = "For tests.", 7
    onnx.save(file, path)
    return path


@pytest.fixture(scope="module", params=FILES, ids=lambda x: f"{x[0].__name__}-{x[1]}-{x[2]}")
def case(request, tmp_path_factory):
    kind, dynamo, batch = request.param
    torch.manual_seed(0)
    network, folder = kind().eval(), tmp_path_factory.mktemp("ends")
    path = exported(network, folder / "net.onnx", dynamo, batch)
    model = sn.load(path)
    x = [as_examples(model, feeds_of(network, batch or 4, SIZE)) for _ in range(4)]
    x = {name: np.concatenate([part[name] for part in x]) for name in x[0]}
    model.shrink(x, None, sn.Budget(flops=0.9), epochs=1).save(folder / "small.slimnet")
    sizes = [(batch, SIZE)] if batch else [(1, 3), (2, SIZE), (5, 11)]
    return path, model, sn.load(folder / "small.slimnet"), [feeds_of(network, *n) for n in sizes]


def test_every_output_is_the_files_at_every_size(case):
    path, model, _, runs = case
    for feeds in runs:
        assert_same(predict_as_file(model, feeds), run(path, feeds))


def test_the_small_file_has_the_same_ends_names_and_metadata(case, tmp_path):
    path, _, small, runs = case
    small.export(again := tmp_path / "small.onnx")
    for feeds in runs:
        assert_same(run(again, feeds), predict_as_file(small, feeds))
        assert [y.shape for y in run(again, feeds)] == [y.shape for y in run(path, feeds)]
    graphs = [onnx.load(each).graph for each in (path, again)]
    for old, new in zip(*([*graph.input, *graph.output] for graph in graphs), strict=True):
        old_type, new_type = old.type.tensor_type, new.type.tensor_type
        assert (old.name, old_type.elem_type) == (new.name, new_type.elem_type)
        for old_size, new_size in zip(old_type.shape.dim, new_type.shape.dim, strict=True):
            assert old_size.dim_param in ("", new_size.dim_param) or new_size.dim_value
    notes = onnxruntime.InferenceSession(again).get_modelmeta()
    assert notes.custom_metadata_map == {"names": "{0: 'café'}"}
    assert (notes.description, notes.version) == ("For tests.", 7)


@pytest.mark.parametrize("ending", RUNTIMES)
def test_each_format_runs_the_small_model_and_loads_again(case, ending, tmp_path):
    _, model, small, runs = case
    feeds = runs[len(runs) // 2]
    small.export(path := tmp_path / f"small{ending}")
    expected = predict_as_file(small, feeds)
    assert_same(run(path, feeds), expected)
    if "indices" in model.outputs and ending != ".tflite":
        # With an open batch size, these files number the examples in order to pick for each.
        return
    again = sn.load(path)
    assert (list(again.inputs), list(again.outputs)) == (list(model.inputs), list(model.outputs))
    assert_same(predict_as_file(again, feeds), expected)


@pytest.mark.parametrize(("name", "ending"), OWN_FILES)
def test_our_own_open_sizes_stay_open_in_the_runtimes(name, ending, tmp_path):
    model = sn.Model(*OWN_NETWORKS[name], loss="mse", seed=0)
    model.export(path := tmp_path / f"net{ending}")
    for size in (8, 9, 13):
        feeds = examples_of(model, size)
        assert_same(run(path, feeds), predict_as_file(model, feeds))


def keras_network():
    image, age = keras.Input((8, 8, 3), name="image"), keras.Input((1,), name="age")
    words = keras.Input((5,), dtype="int32", name="words")
    parts = [
        keras.layers.GlobalAveragePooling2D()(keras.layers.Conv2D(8, 3, activation="relu")(image)),
        keras.layers.Flatten()(keras.layers.Embedding(10, 4)(words)),
        age,
    ]
    x = keras.layers.Dense(12, activation="relu")(keras.layers.Concatenate()(parts))
    outputs = {"kind": keras.layers.Dense(3, "softmax")(x), "score": keras.layers.Dense(1)(x)}
    return keras.Model([image, age, words], outputs)


@pytest.fixture(scope="module")
def keras_files(tmp_path_factory):
    keras.utils.set_random_seed(0)
    network, folder, rng = (
        keras_network(),
        tmp_path_factory.mktemp("keras"),
        np.random.default_rng(0),
    )
    x = {"image": rng.random((16, 8, 8, 3), "float32"), "age": rng.random((16, 1), "float32")}
    x["words"] = rng.integers(10, size=(16, 5), dtype="int32")
    specs = [
        tf.TensorSpec((None, *array.shape[1:]), array.dtype, name) for name, array in x.items()
    ]
    function = tf.function(lambda *arrays: network(arrays))
    tf2onnx.convert.from_function(function, specs, output_path=folder / "net.onnx")
    frozen = convert_variables_to_constants_v2(function.get_concrete_function(*specs))
    (folder / "net.pb").write_bytes(frozen.graph.as_graph_def().SerializeToString())
    (folder / "net.tflite").write_bytes(tf.lite.TFLiteConverter.from_keras_model(network).convert())
    return folder, x, {y.shape[1]: y.numpy() for y in network([*x.values()]).values()}


@pytest.mark.parametrize("ending", RUNTIMES)
def test_a_keras_model_with_three_inputs_loads_whole_and_shrinks(keras_files, ending):
    folder, x, expected = keras_files
    model = sn.load(folder / f"net{ending}")
    feeds = {name: x[next(key for key in x if key in name)] for name in model.inputs}
    found = list(model.predict(feeds).values())
    assert len(feeds) == 3 and len(found) == 2
    assert_same(found, [expected[y.shape[1]] for y in found])
    small = model.shrink(feeds, None, sn.Budget(flops=0.6), epochs=1)
    small.export(path := folder / f"small{ending}")
    assert_same(run(path, feeds), small.predict(feeds).values())


def test_a_lite_file_keeps_its_signature(keras_files):
    folder, x, _ = keras_files
    sn.load(folder / "net.tflite").export(folder / "again.tflite")
    old, new = (Interpreter(str(folder / name)) for name in ("net.tflite", "again.tflite"))
    found, expected = (each.get_signature_runner("serving_default")(**x) for each in (new, old))
    assert_same([found[name] for name in expected], expected.values())


@pytest.mark.parametrize("first_seed", [0, 100])
def test_a_chain_with_open_sizes_is_refused_or_right_at_each_size(first_seed, tmp_path):
    path, again, n_passed = tmp_path / "chain.onnx", tmp_path / "again.onnx", 0
    for seed in range(first_seed, first_seed + 100):
        chain = Chain(seed)
        file = chain.model("N" if seed % 2 else None)
        # The last node only flattens to a fixed size.
        file.graph.output[0].name = file.graph.node.pop().input[0]
        for axis, size in enumerate(file.graph.input[0].type.tensor_type.shape.dim[2:]):
            size.dim_param = f"size{axis}"
        onnx.save(file, path)
        try:
            model = sn.load(path)
        except ValueError as error:
            assert "malformed" not in str(error), seed
            continue
        for more in range(4):
            sizes = (size + more * (axis + 1) for axis, size in enumerate(chain.example[1:]))
            feeds = {"x": chain.normal(chain.batch, chain.example[0], *sizes)}
            if (expected := in_plain_runtime(path, feeds)) is None:
                continue
            try:
                (predicted,) = predict_as_file(model, feeds)
            except ValueError as error:
                # The runtime lets a window overhang, and a reshape part one example.
                assert re.search("does not fit|cannot reshape", str(error)), seed
                continue
            model.export(again)
            for found in (predicted, in_plain_runtime(again, feeds)):
                np.testing.assert_allclose(found, expected, 1e-3, 1e-3, err_msg=seed, strict=True)
            n_passed += more > 0
    assert n_passed > 100


def in_plain_runtime(path, feeds):
    """Return the only output, or None if the file does not work at these sizes."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    errors = onnxruntime.capi.onnxruntime_pybind11_state
    try:
        (y,) = onnxruntime.InferenceSession(path, options).run(None, feeds)
    except (errors.Fail, errors.InvalidArgument, errors.RuntimeException):
        return None
    return y if y.size else None
