"""Layers on sequences are fused and pipelined as those on images are."""

import numpy as np
import pytest

import slimnet as sn
from slimnet._cpu import chunking
from tests.ops import oracles
from tests.ops.checks import assert_close, assert_slopes, differences
from tests.ops.table import Draw

EPSILON = 2**-10


def blocks(x, filters, scale, offset):
    for activation in (sn.nn.relu, sn.nn.swish):
        y = sn.nn.conv1d(x, filters, 1, "SAME")
        x += activation(sn.nn.fused_batch_norm(y, scale, offset, epsilon=EPSILON)[0])
    return [x]


def blocks_in_numpy(x, filters, scale, offset):
    x = x[:, None]
    for activation in (lambda y: np.maximum(y, 0), lambda y: y * oracles.sigmoid(y)):
        x = x + activation(oracles.batch_norm(oracles.conv2d(x, filters[None]), scale, offset))
    return [x[:, 0]]


@pytest.mark.parametrize("threads", [1, 2])
def test_convolutions_of_sequences_train_in_pipelines(threads, monkeypatch):
    monkeypatch.setattr(chunking, "LEAST_THREAD_BYTES", 0)
    d = Draw(0)
    arrays = [d.normal(8, 101, 13), d.normal(5, 13, 13) / 8, *d.nonzero(2, 13)]
    feeds = {sn.placeholder(sn.float64, array.shape): array for array in arrays}
    outputs, seeds = blocks(*feeds), [d.normal(*arrays[0].shape)]
    fetches = [outputs[0], sn.gradients(outputs, list(feeds), seeds)]
    session = sn.Session(config=sn.ConfigProto(intra_op_parallelism_threads=threads))
    value, slopes = session.run(fetches, feeds)
    assert_close(value, blocks_in_numpy(*arrays)[0], 1e-10, "value")
    measured = differences(lambda arrays: blocks_in_numpy(*arrays), arrays, seeds, d)
    assert_slopes(slopes, measured, 1e-5, "slopes")
    plan = session.explain(fetches, feeds)
    assert all(f"\n    {x}" in plan for x in ("Conv2D+moments", "Normalize+clip", "SwishGrad"))


def test_a_gate_that_is_also_fetched_is_computed_once():
    x = sn.placeholder(sn.float32, [5])
    gate = sn.sigmoid(x)
    assert "Swish" not in sn.Session().explain([gate, x * gate], {x: np.ones(5)})


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_a_run_of_one_tensor_is_stacked_in_one_step(axis):
    a, b = Draw(0).normal(2, 3, 5)
    x, y = sn.placeholder(sn.float64, a.shape), sn.placeholder(sn.float64, a.shape)
    stacked, feeds = sn.stack([x] * 40 + [y, x], axis), {x: a, y: b}
    assert sn.Session().explain(stacked, feeds).startswith("3 steps")
    expected = np.stack([a] * 40 + [b, a], axis)
    np.testing.assert_array_equal(sn.Session().run(stacked, feeds), expected)


def test_the_last_step_of_a_sequence_is_the_only_one_copied():
    x = sn.placeholder(sn.float32, [2, 50, 3])
    last, feeds = sn.unstack(x, axis=1)[-1], {x: Draw(0).normal(2, 50, 3)}
    assert sn.Session().explain(last, feeds).startswith("1 steps")
    np.testing.assert_array_equal(sn.Session().run(last, feeds), feeds[x][:, -1])
