"""Networks whose loss or outputs hold their own derivatives."""

from itertools import product

import numpy as np
import pytest

import slimnet as sn
from slimnet import slim
from tests.model.derivative_networks import (
    SHAPES,
    field,
    laplacian,
    model_and_inputs,
    poisson,
    saliency,
)

POINTS = np.random.default_rng(0).uniform(-1, 1, (256, 2))


@pytest.mark.parametrize("network", SHAPES)
def test_a_cut_gives_what_silencing_those_channels_does(network):
    model, x = model_and_inputs(network)
    assert model.widths == {"h1": 12, "h2": 8, "u": 1}
    small = model.prune({"h1": [0, 5], "h2": [3]})
    assert small.widths == {"h1": 10, "h2": 7, "u": 1}
    weights = model.get_weights()
    weights["h2/weights"][..., [0, 5], :] = weights["u/weights"][3] = 0
    model.set_weights(weights)
    assert np.abs(model.predict(x)).max() > 1e-3
    np.testing.assert_allclose(small.predict(x), model.predict(x), 1e-4, 1e-6)


@pytest.mark.parametrize(
    ("network", "ending"),
    [*product(SHAPES, ["tflite", "pb"]), (poisson, "onnx"), (saliency, "onnx")],
)
@pytest.mark.slow
def test_a_file_gives_the_derivatives(network, ending, tmp_path):
    model, x = model_and_inputs(network)
    model.export(tmp_path / f"net.{ending}")
    found = sn.load(tmp_path / f"net.{ending}").predict(x)
    np.testing.assert_allclose(found, model.predict(x), 1e-4, 1e-6)


def test_a_loss_of_derivatives_goes_on_holding_while_the_network_shrinks():
    def network(x):
        u = field(x)
        sn.losses.add_loss(sn.reduce_mean(sn.square(laplacian(u, x))))
        return u

    def harmonic(x):
        return x[:, :1] * x[:, 1:]

    edge = POINTS / np.abs(POINTS).max(1, keepdims=True)
    x, weights = np.vstack([edge, POINTS]), np.repeat([2.0, 0], len(POINTS))
    model = sn.Model(network, (2,), loss="mse", seed=0)
    options = {"epochs": 80, "sample_weight": weights}
    model.fit(x, harmonic(x), **options)
    small = model.shrink(x, harmonic(x), sn.Budget(flops=0.6), **options)
    assert small.cost.flops <= 0.6 * model.cost.flops
    np.testing.assert_allclose(small.predict(POINTS), harmonic(POINTS), atol=0.15)


def test_a_derivative_through_batch_norm_is_refused():
    def network(x):
        return sn.gradients(field(slim.batch_norm(x)), x)[0]

    with pytest.raises(ValueError, match="derivative through batch norm"):
        sn.Model(network, (2,), loss="mse")


@pytest.mark.parametrize("optimizer", [None, "lbfgs"])
def test_a_residual_is_neither_imitated_nor_counted_in_the_agreement(optimizer):
    def network(x):
        u = field(x)
        return {"u": u, "residual": sn.gradients(u, x)[0] - sn.concat([u, -u], 1)}

    exact, is_known = np.exp(POINTS[:, :1] - POINTS[:, 1:]), np.abs(POINTS).max(1) > 0.9
    y = {"u": np.where(is_known[:, None], exact, np.nan), "residual": 0 * POINTS}
    options = {"epochs": 100, "sample_weight": {"u": 5.0 * is_known}, "optimizer": optimizer}
    model = sn.Model(network, (2,), loss="mse", seed=0)
    model.fit(POINTS, y, **options)
    small = model.shrink(POINTS, y, sn.Budget(flops=0.4), **options)
    assert small.report.agreement > 0.99
    assert np.square(small.predict(POINTS)["u"] - exact).mean() < 2e-3 * exact.var()


@pytest.mark.parametrize(("length", "energy"), [(1e-10, 1e-19), (1e3, 1e9)])
def test_forces_alone_are_learned_in_any_units(length, energy):
    x, forces = length * POINTS, -energy / length * np.sin(2 * POINTS)
    model = sn.Model(lambda x: -sn.gradients(field(x), x)[0], (2,), loss="mse", seed=0)
    model.fit(x, forces, epochs=60)
    assert np.std((model.predict(x) - forces) / forces.std()) < 0.1
