"""Batches may differ in their last axis, as those of audio and of PyTorch's convolutions do."""

import copy

import numpy as np
import pytest

import slimnet as sn
from slimnet import slim

HALF = sn.Budget(flops=0.5)


def features(x):
    x = sn.transpose(x, [0, 2, 1])
    return slim.conv1d(slim.conv1d(x, 24, 5), 24, 3)


def per_step(x, n_channels):
    return sn.transpose(slim.conv1d(features(x), n_channels, 1, activation_fn=None), [0, 2, 1])


# The network, its loss, and its targets, given the series, their spikes and each spike's channel.
TASKS = {
    "class": (lambda x: slim.linear(sn.reduce_max(features(x), 1), 2), None, lambda x, at, k: k),
    "amounts": (lambda x: per_step(x, 2), "mse", lambda x, at, k: np.abs(x)),
    "flat amounts": (lambda x: per_step(x, 1)[:, 0], "mse", lambda x, at, k: 900 * x.max(1)),
    "mask": (
        lambda x: sn.sigmoid(per_step(x, 1)[:, 0]), "binary_cross_entropy",
        lambda x, at, k: (x.max(1) > 2).astype(np.float32),
    ),
    "place": (lambda x: per_step(x, 1)[:, 0], "cross_entropy", lambda x, at, k: at),
}  # fmt: skip


def batches(task, seed):
    rng, found = np.random.default_rng(seed), []
    for length in [20, 26, 33] * 6:
        x = 0.4 * rng.normal(size=(16, 2, length)).astype(np.float32)
        at, channels = rng.integers(length, size=16), rng.integers(2, size=16)
        x[np.arange(16), channels, at] = 3
        found.append((x, TASKS[task][2](x, at, channels)))
    return found


def share_missed(model, task):
    """Return the share of wrong classes, or of the variance that is left."""
    pairs = [(model.predict(x), y) for x, y in batches(task, 1)]
    if task in ("class", "place"):
        return np.mean([(ours.argmax(1) != y).mean() for ours, y in pairs])
    return np.mean([np.square(ours - y).mean() / y.var() for ours, y in pairs])


@pytest.fixture(scope="module", params=TASKS)
def trained(request):
    network, loss, _ = TASKS[request.param]
    model = sn.Model(network, (2, None), loss=loss, seed=0)
    model.fit(batches(request.param, 0), epochs=12, verbose=False)
    return request.param, model


def test_a_model_learns_and_is_tuned(trained):
    task, model = trained
    assert share_missed(model, task) < 0.1
    (tuned := copy.deepcopy(model)).fit(batches(task, 2), epochs=1, verbose=False)
    assert share_missed(tuned, task) < 0.1


@pytest.mark.parametrize("has_labels", [True, False])
def test_it_is_shrunk(trained, has_labels):
    task, model = trained
    data = [pair[: 1 + has_labels] for pair in batches(task, 0)]
    small = model.shrink(data, None, HALF, epochs=4, verbose=False)
    assert share_missed(small, task) < share_missed(model, task) + 0.04
    assert small.report.agreement > 0.8


def test_it_is_quantized(trained):
    task, model = trained
    small = model.quantize([(x,) for x, _ in batches(task, 0)])
    assert share_missed(small, task) < share_missed(model, task) + 0.02


def test_what_needs_fixed_classes_refuses_a_softmax_over_places():
    model = sn.Model(TASKS["place"][0], (2, None), loss="cross_entropy", seed=0)
    with pytest.raises(ValueError, match="`class_weight` needs fixed classes"):
        model.fit(batches("place", 0), epochs=1, class_weight="balanced")
    with pytest.raises(ValueError, match="`details` needs fixed classes"):
        model.evaluate(batches("place", 0), details=True)


def test_an_open_axis_is_standardized_as_a_whole_and_stays_open():
    def network(x):
        return slim.linear(sn.reduce_mean(slim.conv1d(x[:, :, None], 8, 3), 1), 1)

    x = 1e6 + np.linspace(0, 50, 30) * np.random.default_rng(0).normal(size=(200, 30))
    model = sn.Model(network, (None,), loss="mse", standardize=True, seed=0)
    model.fit(x, x.std(1), epochs=1, verbose=False)
    assert model.get_weights()["standardize/input_scale"] == pytest.approx(x.std(), rel=1e-3)
    assert model.predict(x[:, :17]).shape == (200, 1)


def test_a_run_resumes_and_counts_its_cost_whichever_batch_comes_first(tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    model, data = sn.Model(TASKS["class"][0], (2, None), seed=0), batches("class", 0)
    with pytest.raises(KeyboardInterrupt):
        model.shrink(data, None, HALF, epochs=3, logdir=tmp_path, callback=interrupt)
    small = model.shrink(data[::-1], None, HALF, epochs=3, logdir=tmp_path, resume=True)
    assert small.report.cost_before == sn.Model(TASKS["class"][0], (2, 33)).cost


def test_batches_of_three_parts_are_refused_as_such():
    model = sn.Model(TASKS["class"][0], (2, None), seed=0)
    triples = [({"input": x}, {"output": y}, {"output": y}) for x, y in batches("class", 0)]
    with pytest.raises(ValueError, match="yields 3 parts"):
        model.fit(triples, epochs=1)
