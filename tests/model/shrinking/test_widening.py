"""`Model.widen` keeps the function, on any topology."""

import numpy as np
import pytest

import slimnet as sn
from slimnet import slim
from tests.pruning.surgery_check import IMAGE, conv, head, random_model
from tests.pruning.test_random_topologies import random_network

X = np.random.default_rng(0).normal(size=(5, *IMAGE))


def partitioned(x, n):
    with sn.variable_scope("", partitioner=sn.fixed_size_partitioner(2, axis=-1)):
        return conv(conv(x, n, "a"), n, "b")


def shared(x, n):
    x = conv(x, n, "a")
    with sn.variable_scope("twice", reuse=sn.AUTO_REUSE):
        return conv(conv(x, n, "b"), n, "b")


def excited(x, n):
    x = conv(x, n, "a")
    squeezed = slim.fully_connected(sn.reduce_mean(x, [1, 2]), n // 2, scope="squeeze")
    return x * slim.fully_connected(squeezed, n, sn.sigmoid, scope="excite")[:, None, None]


def grouped(x, n):
    filters = sn.get_variable("b/weights", [3, 3, n // 2, n], x.dtype)
    return sn.nn.grouped_conv2d(conv(x, n, "a"), filters, 2, 1, "SAME")


def recurrent(x, n, **options):
    rows = sn.reshape(conv(x, n, "a"), [-1, 16, n])
    return sn.nn.dynamic_rnn(sn.nn.rnn_cell.LSTMCell(n, **options), rows, dtype=x.dtype)[0]


BODIES = {
    "grouped": grouped,
    "lstm": recurrent,
    "projected lstm": lambda x, n: recurrent(x, n, num_proj=n // 2, use_peepholes=True),
    "plain": lambda x, n: conv(conv(x, n, "a", 3), 2 * n, "b"),
    "batch norm": lambda x, n: conv(x, n, "a", normalizer_fn=slim.batch_norm),
    "residual": lambda x, n: (lambda a: a + conv(a, n, "b"))(conv(x, n, "a")),
    "concatenation": lambda x, n: sn.concat([conv(x, n, "a"), x, conv(x, n // 2, "b")], 3),
    "depthwise": lambda x, n: slim.separable_conv2d(conv(x, n, "a"), None, 3, 3, scope="b"),
    "separable": lambda x, n: slim.separable_conv2d(conv(x, n, "a"), n, 3, 2, scope="b"),
    "transposed": lambda x, n: slim.conv2d_transpose(conv(x, n, "a"), n, 2, 2, scope="up"),
    "split": lambda x, n: sn.multiply(*sn.split(conv(x, 2 * n, "a"), 2, 3)),
    "slices": lambda x, n: (lambda a: a[..., :n] - a[..., n:])(conv(x, 2 * n, "a")),
    "gather": lambda x, n: sn.gather(conv(x, n, "a"), np.arange(n)[::-1], axis=3),
    "padding": lambda x, n: sn.pad(conv(x, n, "a"), [[0, 0]] * 3 + [[0, n]]) + conv(x, 2 * n, "b"),
    "gains": lambda x, n: conv(x, n, "a") * np.linspace(1, 2, n),
    "literal sizes": lambda x, n: slim.conv1d(sn.reshape(conv(x, n, "a"), [-1, 16, n]), n, 3),
    "partitioned": partitioned,
    "shared": shared,
    "squeeze and excite": excited,
}


@pytest.mark.parametrize("body", BODIES)
def test_a_wider_model_predicts_the_same_and_costs_what_a_wider_network_does(body):
    model = random_model(lambda x: head(BODIES[body](x, 8)))
    wide, written = model.widen(1.5), sn.Model(lambda x: head(BODIES[body](x, 12)), IMAGE)
    np.testing.assert_allclose(wide.predict(X), model.predict(X), atol=1e-12)
    assert (wide.widths, wide.cost) == (written.widths, written.cost)


def test_new_channels_come_last_and_learn_apart():
    model = random_model(lambda x: head(conv(conv(x, 2, "a"), 2, "b")))
    wide = model.widen(3)
    old, new = model.get_weights()["b/weights"], wide.get_weights()["b/weights"]
    np.testing.assert_array_equal(new[..., :2, :2], old)
    assert not new[..., 2:, :2].any()
    wide.fit(X, [0, 1, 2, 0, 1], epochs=3)
    for name in ("b/weights", "logits/weights"):
        learned = wide.get_weights()[name]
        assert len(np.unique(learned)) == learned.size


def test_a_shrunk_model_widens_saves_and_shrinks_again(tmp_path):
    y = [0, 1, 2, 0, 1]
    small = random_model(lambda x: head(conv(x, 8, "a"))).shrink(X, y, sn.Budget(0.5), epochs=2)
    small.widen(2).save(tmp_path / "wide.slimnet")
    wide = sn.load(tmp_path / "wide.slimnet")
    np.testing.assert_allclose(wide.predict(X), small.predict(X), atol=1e-12)
    assert [wide.widths["a"], wide.shrink(X, y, sn.Budget(0.25), epochs=2).widths["a"]] == [8, 2]


@pytest.mark.parametrize("factor", [0.5, 0, float("nan"), float("inf"), 1e12, "2", True])
def test_a_bad_factor_is_refused(factor):
    with pytest.raises((TypeError, ValueError), match="widen"):
        random_model(lambda x: head(conv(x, 4, "a"))).widen(factor)


def test_a_network_that_cannot_widen_says_why():
    with pytest.raises(ValueError, match="logits: it is tied to the outputs"):
        random_model(head).widen(2)
    with pytest.raises(ValueError, match="cannot keep this network's function"):
        random_model(
            lambda x: sn.nn.conv2d(conv(x, 4, "a"), np.ones((1, 1, 4, 2)), 1, "SAME")
        ).widen(2)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_a_random_network_widens_and_is_cut_back(seed):
    model = random_model(random_network(seed))
    wide = model.widen(2)
    assert wide.cost.params > model.cost.params
    np.testing.assert_allclose(wide.predict(X), model.predict(X), atol=1e-12)
    budget = sn.Budget(flops=model.cost.flops)
    small = wide.shrink(X, [0, 1, 2, 0, 1], budget, epochs=3, method="morphnet")
    assert small.cost.flops <= model.cost.flops


@pytest.mark.parametrize("body", ["grouped", "projected lstm"])
def test_morphnet_takes_a_wider_model_back_to_its_cost(body):
    model = random_model(lambda x: head(BODIES[body](x, 8)))
    budget = sn.Budget(flops=model.cost.flops)
    small = model.widen(2).shrink(X, [0, 1, 2, 0, 1], budget, epochs=3, method="morphnet")
    assert 0.8 < small.cost.flops / model.cost.flops <= 1
