"""An output that joins boxes in pixels with scores, as a YOLO's does, keeps both."""

import numpy as np
import pytest

import slimnet as sn
from slimnet import slim

GRID = np.stack(np.meshgrid(range(6), range(6))).reshape(2, 36).astype(np.float32)


def heads(x):
    """Return two coordinates and two logits for each of 36 cells, with the cells last."""
    for _ in range(2):
        x = slim.conv2d(x, 24, 3)
    y = sn.transpose(slim.conv2d(x, 4, 1, activation_fn=None), [0, 3, 1, 2])
    return sn.split(sn.reshape(y, [-1, 4, 36]), 2, 1)


def cells_last(x):
    offsets, logits = heads(x)
    return sn.concat([(sn.sigmoid(offsets) + GRID) * 100, sn.sigmoid(logits)], 1)


LAYOUTS = {"cells last": (cells_last, 1), "cells first": (lambda x: cells_last(x).mT, 2)}


def images(n, seed=0):
    return np.random.default_rng(seed).normal(size=(n, 6, 6, 2)).astype(np.float32)


@pytest.fixture(scope="module")
def weights():
    model = sn.Model(lambda x: sn.concat(heads(x), 1), (6, 6, 2), loss="mse", seed=0)
    x = images(1000)
    wanted = np.concatenate([x, 2 * np.abs(x - np.roll(x, 1, 3) / 2) - 4], 3)
    model.fit(x, wanted.reshape(-1, 36, 4).swapaxes(1, 2), epochs=6, verbose=False)
    return model.get_weights()


def explained(small, model, axis):
    """Return the R² of each channel, about the mean of each cell."""
    ours, theirs = (np.moveaxis(x.predict(images(200, 1)), axis, 2) for x in (small, model))
    return 1 - np.square(ours - theirs).mean((0, 1)) / theirs.var(0).mean(0)


@pytest.mark.parametrize(
    "name", ["cells last", pytest.param("cells first", marks=pytest.mark.slow)]
)
def test_shrink_and_quantize_keep_the_scores_beside_the_boxes(name, weights, tmp_path):
    network, axis = LAYOUTS[name]
    model, x = sn.Model(network, (6, 6, 2), loss="mse", seed=0), images(500, 2)
    model.set_weights(weights)
    small = model.shrink(x, None, sn.Budget(flops=0.25), epochs=4, verbose=False)
    found = explained(small, model, axis)
    assert found[:2].min() > 0.8 and found[2:].min() > 0.93
    assert small.report.agreement < (1 + found[2:].mean()) / 2 + 0.01

    tiny = model.quantize(x)
    assert explained(tiny, model, axis).min() > 0.99
    for ending in ("tflite", "onnx", "slimnet"):
        (tiny.save if ending == "slimnet" else tiny.export)(path := tmp_path / f"net.{ending}")
        np.testing.assert_allclose(sn.load(path).predict(x), tiny.predict(x), 1e-5, 1e-6)
    tiny.export(tmp_path / "net.c")
    smaller = tiny.shrink(x, None, sn.Budget(flops=0.5), epochs=1, verbose=False)
    assert smaller.is_quantized and explained(smaller, model, axis).min() > 0.8


def test_heads_in_other_units_are_joined_in_floats_but_like_ones_in_integers(tmp_path):
    def joined(factor):
        def network(x):
            x = slim.fully_connected(x, 16)
            return sn.concat([slim.linear(x, 1) * factor, slim.linear(x, 2)], 1)

        return sn.Model(network, (5,), loss="mse", seed=0)

    x = np.random.default_rng(0).normal(size=(500, 5)).astype(np.float32)
    joined(1).quantize(x).export(tmp_path / "net.tflite", ends="int8")
    sparse = sn.Model(
        lambda x: sn.concat([sn.sigmoid(slim.linear(x, 2) - n) for n in (0, 9)], 1), (5,), seed=0
    )
    sparse.quantize(x).export(tmp_path / "net.tflite", ends="int8")
    exact = joined(1e4).predict(x)
    assert ((joined(1e4).quantize(x).predict(x) - exact).std(0) < 0.05 * exact.std(0)).all()


@pytest.mark.parametrize(("tail", "wanted"), [
    (lambda x, y: 2 * sn.tanh(y) + 1, -2),
    (lambda x, y: x + y, -2),
    (lambda x, y: sn.concat([x, y], 1)[:, 1:].mT, -1),
    (lambda x, y: (x.mT + y.mT).mT, -2),
    (lambda x, y: sn.nn.softmax(y), -1),
])  # fmt: skip
def test_channels_are_followed_through_what_keeps_the_axes_apart(tail, wanted):
    model = sn.Model(lambda x: tail(x, slim.conv1d(x.mT, 3, 3).mT), (3, 7), loss="mse", seed=0)
    assert model._state.output.channel_axis == wanted
