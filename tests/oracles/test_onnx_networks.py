"""Networks from PyTorch's two exporters, against PyTorch and ONNX Runtime."""

import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import slimnet as sn
from slimnet._rewrites.inference import for_inference
from tests.oracles.torch_networks import NETWORKS, build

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


@pytest.fixture(scope="module", params=FILES, ids=lambda item: "-".join(map(str, item)))
def case(request, tmp_path_factory):
    name, exporter, opset, batch = request.param
    network, shape = build(name)
    path = tmp_path_factory.mktemp("onnx") / "network.onnx"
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
    x = np.random.default_rng(0).normal(size=(3, *shape)).astype(np.float32)
    return network, sn.load(path), x


def test_outputs_and_gradients_are_pytorchs(case):
    network, model, x = case
    fed = torch.tensor(x, requires_grad=True)
    y = network(fed)
    weights = torch.randn(y.shape)
    (y * weights).sum().backward()
    np.testing.assert_allclose(model.predict(x), y.detach(), atol=1e-5)

    ours = for_inference(model._state.network)
    with ours.graph.as_default():
        (gradient,) = sn.gradients(ours.output, ours.input, weights.numpy())
        feeds = {ours.variables[name]: value for name, value in model.get_weights().items()}
        slopes = sn.Session().run(gradient, {ours.input: x, **feeds})
    np.testing.assert_allclose(slopes, fed.grad, atol=1e-4 * fed.grad.abs().max().item())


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


def test_a_loaded_model_shrinks_without_labels(case):
    _, model, x = case
    small = model.shrink(x, None, sn.Budget(flops=0.8), epochs=2, verbose=0)
    assert small.cost.flops <= 0.8 * model.cost.flops
    assert np.isfinite(small.predict(x)).all()


@pytest.mark.parametrize("case", [item for item in FILES if item[0] == "resnet"], indirect=True)
def test_layers_are_named_after_pytorchs_modules(case):
    expected = {"0/0": 8, "2/body/0/0": 6, "2/body/1/0": 8, "4/0": 12, "5/2": 5}
    assert case[1].widths == expected
