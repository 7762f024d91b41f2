"""What published transformers do around their layers, as PyTorch's two exporters write it."""

import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import slimnet as sn
from tests.oracles.runtimes import assert_runs_as_predict

STEPS, WIDTH = 6, 8


def own(x):
    return torch.arange(x.shape[0])


def places(x):
    return torch.arange(x.shape[1])


class Network(nn.Module):
    """A dense layer, a `function` of the network and its result, and another dense layer."""

    def __init__(self, function):
        super().__init__()
        torch.manual_seed(0)
        self.function, self.norm = function, nn.LayerNorm(WIDTH)
        self.first, self.inner = nn.Linear(3, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.keys, self.values = nn.Linear(WIDTH, 4), nn.Linear(WIDTH, 4)
        self.last = nn.Linear(WIDTH, 2)
        self.table = nn.Parameter(torch.randn(1, 4, WIDTH))

    def forward(self, x):
        return self.last(self.function(self, self.first(x), x))


def mask_by_indices(m, y, x):
    allowed = (x[..., 0] > -1)[own(x)[:, None, None], places(x)[None, None, :]]
    return (allowed & (places(x)[:, None] >= places(x))).float() @ y


def shared_keys(m, y, x):
    batch, steps, _ = y.shape
    q, k, v = (f(y).view(batch, steps, -1, 2).transpose(1, 2) for f in (m.inner, m.keys, m.values))
    k, v = (t[:, :, None].expand(batch, 2, 2, steps, 2).reshape(batch, 4, steps, 2) for t in (k, v))
    return functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)


def chosen_step(m, y, x):
    return y[own(x), x[..., 0].argmax(1)]


def assigned(m, y, x):
    result = torch.zeros_like(y)
    result[:, 1:] = y[:, :-1]
    y = y.tanh()
    y[:, :, 2:5] = result[:, :, :3]
    return y


def masks_of_windows(m, y, x):
    masks = torch.zeros(2, 3, 1)
    masks[1, 1:] = -3
    windows = y.reshape(-1, 3, WIDTH)
    return (windows + masks.repeat(x.shape[0], 1, 1)).tanh().reshape(y.shape)


def matrices_of_heads(m, y, x):
    heads = y.view(-1, STEPS, 2, 4).transpose(1, 2).reshape(-1, STEPS, 4)
    mixed = torch.bmm(heads, m.table.view(2, 4, 4).repeat(x.shape[0], 1, 1))
    return mixed.view(-1, 2, STEPS, 4).transpose(1, 2).flatten(2)


def learned_queries(m, y, x):
    queries = functional.gelu(m.inner(m.norm(m.table.expand(x.shape[0], -1, -1))))
    return (queries @ y.transpose(1, 2)).softmax(-1) @ y


def resized_positions(m, y, x):
    table = functional.interpolate(m.table.transpose(1, 2)[..., None], (STEPS, 1), mode="bicubic")
    return y + table[..., 0].transpose(1, 2)


def standardized_weights(m, y, x):
    rows = functional.batch_norm(m.inner.weight[None], None, None, m.inner.bias, training=True)
    return y @ rows[0]


def pairs(m, y, x):
    return y[:, None].expand(-1, 2, -1, -1).tanh()[:, [0, 1, 1], [4, -1, 0]]


def weighted_steps(m, y, x):
    return (x[:, None, :, 0].softmax(-1) @ y)[:, 0]


def classes(m, y, x):
    return y * functional.one_hot(x.argmax(-1), WIDTH)


def exported(function, path, exporter, axes):
    network, sizes = Network(function).eval(), {axis: f"size{axis}" for axis in axes}
    options = (
        {"dynamic_shapes": [sizes]} if exporter == "dynamo" else {"dynamic_axes": {"x": sizes}}
    )
    with warnings.catch_warnings(action="ignore"):
        x = torch.randn(STEPS + 1 if 0 in axes else 1, STEPS, 3)
        torch.onnx.export(
            network, (x,), path, input_names=["x"],
            dynamo=exporter == "dynamo", verbose=False, **options,
        )  # fmt: skip
    return network


def examples(steps=STEPS):
    return np.random.default_rng(0).normal(size=(5, steps, 3)).astype(np.float32)


OF_ANY_LENGTH = mask_by_indices, shared_keys, chosen_step
OF_ONE_LENGTH = (
    assigned, masks_of_windows, matrices_of_heads, learned_queries, resized_positions,
    standardized_weights, pairs, classes, chosen_step,
)  # fmt: skip


@pytest.mark.parametrize(
    ("function", "exporter", "axes"),
    [
        *((f, exporter, (0, 1)) for f in OF_ANY_LENGTH for exporter in ("script", "dynamo")),
        *((f, exporter, (0,)) for f in OF_ONE_LENGTH for exporter in ("script", "dynamo")),
        *((f, "script", (1,)) for f in OF_ANY_LENGTH),
        *((f, "script", ()) for f in OF_ONE_LENGTH),
        *((f, "dynamo", ()) for f in (chosen_step, pairs)),
    ],
)
def test_an_idiom_gives_pytorchs_outputs_and_exports_again(function, exporter, axes, tmp_path):
    network = exported(function, tmp_path / "in.onnx", exporter, axes)
    model, x = sn.load(tmp_path / "in.onnx"), examples(STEPS + 3 * (1 in axes))
    np.testing.assert_allclose(model.predict(x), network(torch.tensor(x)).detach(), atol=1e-5)
    assert_runs_as_predict(model, x, tmp_path / "out.onnx")


@pytest.mark.parametrize("exporter", ["script", "dynamo"])
@pytest.mark.parametrize(
    ("function", "layer", "lost"),
    [
        (shared_keys, "inner", [0, 1, 2, 3]),
        (chosen_step, "first", [0]),
        (weighted_steps, "first", [0]),
    ],
)
def test_channels_are_cut_through_an_idiom_of_any_length(function, layer, lost, exporter, tmp_path):
    network = exported(function, tmp_path / "in.onnx", exporter, (0, 1))
    small = sn.load(tmp_path / "in.onnx", input_shape=(STEPS, 3)).prune({layer: [0]})
    network.last.weight.data[:, lost] = 0
    x = examples(9)
    np.testing.assert_allclose(small.predict(x), network(torch.tensor(x)).detach(), atol=1e-5)
    assert small.widths[layer] == WIDTH - len(lost)


@pytest.mark.parametrize(
    "function",
    [
        lambda m, y, x: y + (own(x)[:, None] + places(x))[..., None],
        lambda m, y, x: y[(own(x) // 2)[:, None], places(x)],
        lambda m, y, x: y[(-1 * own(x))[:, None], places(x)],
        lambda m, y, x: y[(own(x) - 1)[:, None], places(x)],
        lambda m, y, x: y[places(x), own(x)[:, None] % 2],
        lambda m, y, x: y.flatten(0, 1)[own(x)[:, None] + places(x)],
        lambda m, y, x: y[torch.maximum(own(x)[:, None], places(x)), places(x)],
    ],
)
@pytest.mark.parametrize(
    ("exporter", "axes"), [("script", (0, 1)), ("dynamo", (0, 1)), ("script", (0,))]
)
def test_indices_that_lead_to_another_example_are_refused(function, exporter, axes, tmp_path):
    exported(function, tmp_path / "in.onnx", exporter, axes)
    with pytest.raises(ValueError, match=r"batch size as a number|the examples"):
        sn.load(tmp_path / "in.onnx")
