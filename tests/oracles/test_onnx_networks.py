"""Networks from PyTorch's two exporters, against PyTorch and ONNX Runtime."""

import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import slimnet as sn
from benchmarks import onnx_files
from slimnet._model.predictor import open_session
from slimnet._network.inference import for_inference
from tests.oracles.torch_networks import NETWORKS, build, build_with_distinct_weights, resnet18

# The exporter, the opset, and the batch size in the file.
FILES = [
    *((name, "script", 11, 1) for name in NETWORKS),
    *((name, "script", 17, None) for name in NETWORKS),
    *((name, "script", 13, 2) for name in ("vgg", "lstm", "mlp")),
    *((name, "dynamo", None, 1) for name in ("resnet", "mobilenet_v3", "unet", "mlp", "gru")),
    ("lstm", "dynamo", None, None),
]


def in_runtime(path, x):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    return session.run(["out:0"], {"in.1": x})[0]


def exported(network, shape, folder, exporter="script", opset=17, batch=None):
    path = folder / "network.onnx"
    options = {"dynamo": exporter == "dynamo", "opset_version": opset, "verbose": False}
    if batch is None and exporter == "dynamo":
        options["dynamic_shapes"] = [{0: "n"}]
    elif batch is None:
        options["dynamic_axes"] = {"in.1": {0: "n"}}
    with warnings.catch_warnings(action="ignore"):
        example = (torch.zeros(batch or 2, *shape),)
        torch.onnx.export(
            network, example, path, input_names=["in.1"], output_names=["out:0"], **options
        )
    return path


def examples(shape):
    return np.random.default_rng(0).normal(size=(3, *shape)).astype(np.float32)


@pytest.fixture(scope="module", params=FILES, ids=lambda item: "-".join(map(str, item)))
def case(request, tmp_path_factory):
    name, *how = request.param
    network, shape = build(name)
    path = exported(network, shape, tmp_path_factory.mktemp("onnx"), *how)
    model, x = sn.load(path), examples(shape)
    np.testing.assert_allclose(in_runtime(path, x[: how[2]]), model.predict(x)[: how[2]], atol=1e-5)
    return network, model, x


def both_gradients(network, model, x):
    """Leave PyTorch's in its parameters. Return its slopes by `x`, ours, and ours by weight."""
    fed = torch.tensor(x, requires_grad=True)
    y = network(fed)
    weights = torch.randn(y.shape)
    (y * weights).sum().backward()
    np.testing.assert_allclose(model.predict(x), y.detach(), rtol=1e-4, atol=1e-5)

    ours = for_inference(model._state.network)
    (first,), (last,) = ours.inputs.values(), ours.outputs.values()
    names = sorted(ours.trainable)
    with ours.graph.as_default():
        sources = [first, *(ours.variables[name] for name in names)]
        gradients = sn.gradients(last, sources, weights.numpy())
        feeds = {ours.variables[name]: value for name, value in model.get_weights().items()}
        by_x, *slopes = sn.Session().run(gradients, {first: x, **feeds})
    return fed.grad.numpy(), by_x, dict(zip(names, slopes, strict=True))


def test_outputs_and_gradients_by_the_input_are_pytorchs(case):
    expected, found, _ = both_gradients(*case)
    np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("name", "exporter"),
    [*((name, "script") for name in NETWORKS), ("mobilenet_v3", "dynamo"), ("mlp", "dynamo")],
)
def test_gradients_by_the_weights_are_pytorchs(name, exporter, tmp_path):
    # No two weights are equal, so each is found by its value, wherever loading has moved it.
    network, shape = build_with_distinct_weights(name)
    model = sn.load(exported(network, shape, tmp_path, exporter, 18, 1))
    slopes, weights = both_gradients(network, model, examples(shape))[2], model.get_weights()
    expected = {
        weight: slope
        for parameter in network.parameters()
        for weight, slope in zip(parameter.ravel().tolist(), parameter.grad.ravel(), strict=True)
        if weight
    }
    assert sorted(np.concatenate([weights[key].ravel() for key in slopes])) == sorted(expected)
    for key, found in slopes.items():
        wanted = np.array([expected[weight] for weight in weights[key].ravel().tolist()])
        np.testing.assert_allclose(
            found.ravel(), wanted, 0, 1e-6 + 1e-4 * np.abs(wanted).max(), err_msg=key
        )


@pytest.mark.parametrize(
    ("name", "scope", "prefix", "suffix"),
    [
        ("vgg", "4", "4.", ""),
        ("cnn_1d", "4", "4.", ""),
        ("unet", "up", "up.", ""),
        ("lstm", "rnn", "rnn.", "_l0"),
        ("gru", "rnn/backward", "rnn.", ""),
    ],
)
def test_cutting_a_channel_is_zeroing_it_in_pytorch(name, scope, prefix, suffix, tmp_path):
    network, shape = build(name)
    model, x = sn.load(exported(network, shape, tmp_path)), examples(shape)
    with torch.no_grad():
        for key, parameter in network.named_parameters():
            if key.startswith(prefix) and key.endswith(suffix):
                by_output = parameter.transpose(0, 1) if key == "up.weight" else parameter
                by_output[1 :: model.widths[scope]] = 0
        expected = network(torch.tensor(x))
    assert np.abs(model.predict(x) - expected.numpy()).max() > 1e-4
    np.testing.assert_allclose(model.prune({scope: [1]}).predict(x), expected, atol=1e-5)


def test_a_pruned_model_runs_in_onnx_runtime_under_the_same_names_and_loads_again(case, tmp_path):
    _, model, x = case
    small = model.prune({next(iter(model.widths)): [1]})
    assert small.cost.flops < model.cost.flops
    for each in (model, small):
        each.export(tmp_path / "out.onnx")
        onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
        np.testing.assert_allclose(in_runtime(tmp_path / "out.onnx", x), each.predict(x), atol=1e-5)
    np.testing.assert_allclose(
        sn.load(tmp_path / "out.onnx").predict(x), small.predict(x), atol=1e-5
    )


@pytest.mark.parametrize("name", ["lstm", "gru"])
def test_a_pruned_recurrent_layer_stays_one_node_and_converts_to_each_format(name, tmp_path):
    network, shape = build(name)
    model, x = sn.load(exported(network, shape, tmp_path)), examples(shape)
    small = model.prune({next(iter(model.widths)): [0, 2]})
    for ending in ("onnx", "tflite", "pb", "slimnet"):
        (small.save if ending == "slimnet" else small.export)(tmp_path / f"small.{ending}")
        found = sn.load(tmp_path / f"small.{ending}").predict(x)
        np.testing.assert_allclose(found, small.predict(x), atol=1e-5)
    types = [node.op_type for node in onnx.load(tmp_path / "small.onnx").graph.node]
    assert types.count(name.upper()) == 2 and "Sigmoid" not in types


def test_a_loaded_model_shrinks_without_labels(case):
    _, model, x = case
    small = model.shrink(x, None, sn.Budget(flops=0.8), epochs=2, verbose=0)
    assert small.cost.flops <= 0.8 * model.cost.flops
    assert np.isfinite(small.predict(x)).all()


@pytest.mark.parametrize("case", [item for item in FILES if item[0] == "resnet"], indirect=True)
def test_layers_are_named_after_pytorchs_modules(case):
    expected = {"0/0": 8, "2/body/0/0": 6, "2/body/1/0": 8, "4/0": 12, "5/2": 5}
    assert case[1].widths == expected


def plan_of(path, shape):
    """Return the lines of a file's plan for one example, without the names of the ops."""
    state = sn.load(path)._state
    network = for_inference(state.network)
    feeds = {next(iter(network.inputs.values())): np.zeros((1, *shape), np.float32)}
    text = open_session(network, state).explain(*network.outputs.values(), feeds)
    return [line.rsplit(None, 1)[0] for line in text.splitlines()]


def test_a_resnet_18_from_pytorch_has_the_plan_of_the_benchmarks(tmp_path):
    shape = 3, 224, 224
    sn.Model(onnx_files.resnet18, shape, seed=0).export(tmp_path / "own.onnx")
    plan = plan_of(exported(resnet18(), shape, tmp_path), shape)
    assert plan == plan_of(tmp_path / "own.onnx", shape)
    assert " 0 of them not native" in plan[0]
    assert [line.split()[0] for line in plan if "Transpose" in line or "Pad " in line] == [
        "Transpose"
    ]
