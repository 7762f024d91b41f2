"""From a regularized graph to a smaller model."""

import numpy as np
import pytest

import slimnet as sn
from slimnet import morph, slim
from tests.pruning.test_random_topologies import random_network

X = np.random.default_rng(0).normal(size=(6, 4, 4, 3)).astype(np.float32)


def normalized(x, width, scope, kernel=1, is_training=False):
    settings = {"scale": True, "is_training": is_training}
    return slim.conv2d(
        x, width, kernel, normalizer_fn=slim.batch_norm, normalizer_params=settings, scope=scope
    )


def trained(dead):
    """Give every variable random values, with zeros on the last axis where `dead` says."""
    session, rng = sn.Session(), np.random.default_rng(1)
    for variable in sn.global_variables():
        name = variable.op.name
        value = rng.uniform(0.5, 1, variable.shape.as_list()).astype(np.float32)
        if "weights" in name:
            value -= 0.7
        value[..., dead.get(name, [])] = 0
        session.run(variable.assign(value))
    return session


def examples(batch_size=None):
    return sn.placeholder(sn.float32, [batch_size, 4, 4, 3])


def shared(x):
    with sn.variable_scope("twice", reuse=sn.AUTO_REUSE):
        return slim.conv2d(x[..., :2], 3, 1, scope="b") * slim.conv2d(x[..., 2:], 3, 1, scope="b")


READERS = {
    "bias": lambda x: slim.conv2d(x, 3, 3, padding="VALID"),
    "no bias": lambda x: slim.conv2d(x, 3, 1, biases_initializer=None),
    "batch norm": lambda x: normalized(x, 3, "b"),
    "flatten": lambda x: slim.fully_connected(slim.flatten(slim.max_pool2d(x, 2)), 3),
    "dense on pixels": lambda x: slim.fully_connected(x, 3),
    "separable": lambda x: slim.separable_conv2d(x, 3, 3, depth_multiplier=2, padding="VALID"),
    "transposed": lambda x: slim.conv2d_transpose(x, 3, 1),
    "concatenation": lambda x: slim.conv2d(sn.concat([x, sn.tanh(x)], 3), 3, 1),
    "shared bias": shared,
}


@pytest.mark.parametrize("reader", READERS)
def test_what_dead_channels_add_is_folded_exactly(reader, tmp_path):
    x = examples()
    y = sn.reduce_mean(
        sn.reshape(READERS[reader](normalized(x, 4, "a")), [sn.shape(x)[0], -1, 3]), 1
    )
    flops, session = (
        morph.GammaFlopsRegularizer([y.op], 0.01),
        trained({"a/BatchNorm/gamma": [0, 2]}),
    )
    small = morph.prune_dead_channels(flops, session)
    assert small.report.kept["a"] == [1, 3]
    np.testing.assert_allclose(small.predict(X), session.run(y, {x: X}), atol=1e-5)
    small.save(tmp_path / "small.slimnet")
    assert np.isfinite(sn.load(tmp_path / "small.slimnet").fit(X, [0, 1, 2] * 2, epochs=1)["loss"])


def test_the_model_costs_what_the_regularizer_says():
    x = examples(batch_size=6)
    a = normalized(x, 4, "a", 3)
    total = a + normalized(a, 4, "b")
    y = slim.fully_connected(sn.reduce_mean(total, [1, 2]), 3, None, scope="logits")
    flops = morph.GammaFlopsRegularizer([y.op], 0.01)
    session = trained({"a/BatchNorm/gamma": [0, 1], "b/BatchNorm/gamma": [1, 2]})
    small = morph.prune_dead_channels(flops.op_regularizer_manager, session)
    assert small.report.kept == {"a": [0, 2, 3], "b": [0, 2, 3], "logits": [0, 1, 2]}
    assert small.cost.flops == session.run(flops.get_cost())
    np.testing.assert_allclose(small.predict(X[:5]), session.run(y, {x: X})[:5], atol=1e-5)


def padded_twice(x):
    with sn.variable_scope("twice", reuse=sn.AUTO_REUSE):
        return slim.conv2d(x, 3, 3, scope="b") * slim.conv2d(sn.tanh(x), 3, 3, scope="b")


PADDED = {
    "same": (1, lambda x: slim.conv2d(x, 3, 3, activation_fn=None)),
    "batch norm": (1, lambda x: normalized(x, 3, "b", 3)),
    "pad": (
        1,
        lambda x: slim.conv2d(sn.pad(x, [[0, 0], [1, 2], [0, 1], [0, 0]]), 3, 2, 2, "VALID"),
    ),
    "transposed": (1, lambda x: slim.conv2d_transpose(x, 3, 3, 2)),
    "1-D": (1, lambda x: slim.conv1d(x[:, 0], 3, 3)),
    "two readers": (
        1,
        lambda x: slim.conv2d(x, 3, 3) + slim.conv2d(x, 3, 1) * slim.conv2d(x, 3, 2),
    ),
    # Each channel's own filter gives it a border of its own.
    "separable": (4, lambda x: slim.separable_conv2d(x, 3, 3)),
    "shared weights": (4, padded_twice),
}


@pytest.mark.parametrize("reader", PADDED)
def test_under_zero_padding_a_few_dead_channels_stay_and_the_borders_are_exact(reader):
    x, (n_carriers, read) = examples(), PADDED[reader]
    y = read(normalized(x, 6, "a"))
    flops = morph.GammaFlopsRegularizer([y.op], 0.01)
    session = trained({"a/BatchNorm/gamma": [0, 1, 3, 5]})
    wanted, gamma = session.run(y, {x: X}), slim.get_unique_variable("a/BatchNorm/gamma")
    session.run(gamma.assign(sn.maximum(gamma, 0.009)))
    small = morph.prune_dead_channels(flops, session)
    assert small.widths["a"] == 2 + n_carriers
    np.testing.assert_allclose(small.predict(X), wanted, atol=1e-5)


def test_dead_filters_with_biases_are_exact_through_a_stack_of_padded_layers():
    x = examples()
    y = slim.stack(x, slim.conv2d, [(5, 3), (5, 3), (2, 3)], scope="c")
    lasso = morph.GroupLassoFlopsRegularizer([y.op], 0.01)
    session = trained({"c/c_1/weights": [0, 1, 4], "c/c_2/weights": [1, 2, 3]})
    small = morph.prune_dead_channels(lasso, session)
    assert list(small.widths.values()) == [3, 3, 2]
    np.testing.assert_allclose(small.predict(X), session.run(y, {x: X}), atol=1e-5)


def test_training_that_left_out_the_moving_statistics_is_refused():
    x = examples()
    y = slim.conv2d(normalized(x, 4, "a", is_training=True), 3, 1, activation_fn=None)
    flops = morph.GammaFlopsRegularizer([y.op], 0.01)
    step, session = sn.train.GradientDescentOptimizer(0.01).minimize(y * y), sn.Session()
    session.run(sn.global_variables_initializer())
    assert morph.prune_dead_channels(flops, session).widths["a"] == 4
    session.run(step, {x: X})
    with pytest.raises(ValueError, match=r"a/BatchNorm.*never updated.*UPDATE_OPS"):
        morph.prune_dead_channels(flops, session)


def test_a_layer_keeps_its_last_channel_and_the_outputs_keep_all():
    x = examples()
    y = slim.stack(slim.flatten(x), slim.fully_connected, [4, 5, 3], scope="fc")
    dead = {"fc/fc_1/weights": [0, 1, 2, 3], "fc/fc_2/weights": [4], "fc/fc_3/weights": [0]}
    lasso, session = morph.GroupLassoFlopsRegularizer([y.op], 0.01), trained(dead)
    small = morph.prune_dead_channels(lasso, session)
    assert list(small.widths.values()) == [1, 4, 3]
    np.testing.assert_allclose(small.predict(X), session.run(y, {x: X}), atol=1e-5)


def test_a_channel_that_another_layer_still_fills_is_kept():
    x = examples()
    y = slim.conv2d(normalized(x, 4, "a") + slim.conv2d(x, 4, 1, activation_fn=None), 3, 1)
    flops, session = morph.GammaFlopsRegularizer([y.op], 0.01), trained({"a/BatchNorm/gamma": [0]})
    assert morph.prune_dead_channels(flops, session).widths["a"] == 4


def test_switches_for_training_become_the_models_own():
    x, is_training, keep = (
        examples(),
        sn.placeholder(sn.bool, []),
        sn.placeholder(sn.float32, name="k"),
    )
    hidden = slim.dropout(
        normalized(x, 4, "a", is_training=is_training), keep, is_training=is_training
    )
    y = slim.fully_connected(slim.flatten(hidden), 3, None)
    flops, session = morph.GammaFlopsRegularizer([y.op], 0.01), trained({"a/BatchNorm/gamma": [3]})
    with pytest.raises(ValueError, match="give the placeholder 'k' its value"):
        morph.prune_dead_channels(flops, session)
    small = morph.prune_dead_channels(flops, session, feed_dict={keep: 0.5})
    wanted = session.run(y, {x: X, is_training: False, keep: 1})
    assert small.widths["a"] == 3
    np.testing.assert_allclose(small.predict(X), wanted, atol=1e-5)
    before = small.get_weights()["a/BatchNorm/moving_mean"]
    small.fit(np.tile(3 * X, (50, 1, 1, 1)), [0, 1, 2] * 100, epochs=1)
    assert not np.allclose(small.get_weights()["a/BatchNorm/moving_mean"], before)


def test_the_ends_can_be_named():
    x = examples()
    hidden = normalized(2 * x, 4, "a")
    y, aside = slim.conv2d(hidden, 3, 1), slim.conv2d(hidden, 2, 1)
    flops = morph.GammaFlopsRegularizer([y.op, aside.op], 0.01)
    session = trained({"a/BatchNorm/gamma": [0]})
    with pytest.raises(ValueError, match="2 outputs, so give `outputs`"):
        morph.prune_dead_channels(flops, session)
    with pytest.raises(ValueError, match="another graph"):
        morph.prune_dead_channels(flops, sn.Session(graph=sn.Graph()))
    small = morph.prune_dead_channels(flops, session, inputs="mul:0", outputs=y)
    np.testing.assert_allclose(small.predict(2 * X), session.run(y, {x: X}), atol=1e-5)


def test_training_under_the_regularizer_gives_a_small_and_accurate_model():
    (images, labels), test = sn.datasets.digits()
    sn.set_random_seed(0)
    x = sn.placeholder(sn.float32, [None, 8, 8, 1])
    settings = {"scale": True, "decay": 0.9}
    hidden = slim.fully_connected(slim.flatten(x), 96, None, slim.batch_norm, settings, scope="fc")
    logits = slim.fully_connected(sn.nn.relu(hidden), 10, None)
    flops = morph.GammaFlopsRegularizer([logits.op], gamma_threshold=0.02)
    loss = sn.losses.sparse_softmax_cross_entropy(labels, logits)
    loss += 2e-5 * flops.get_regularization_term()
    step = slim.learning.create_train_op(loss, sn.train.AdamOptimizer(0.02))
    with sn.Session() as session:
        session.run(sn.global_variables_initializer())
        for _ in range(300):
            session.run(step, {x: images})
        small = morph.prune_dead_channels(flops, session)
    assert small.widths["fc"] < 48
    assert small.evaluate(*test)["accuracy"] > 0.9


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.slow
def test_a_random_network_loses_its_silent_channels_and_nothing_else(seed):
    x = examples()
    with slim.arg_scope([slim.batch_norm, slim.dropout], is_training=False):
        y = random_network(seed)(x)
    lasso, session = morph.GroupLassoFlopsRegularizer([y.op], 1e-6), trained({})
    # Filters that read zeros give no more under padding, so the result must be exact.
    for variable in sn.global_variables():
        value, name = session.run(variable), variable.op.name
        if name.startswith("layer") and not name.endswith(("variance", "depthwise_weights")):
            value[..., ::2] = 0
            session.run(variable.assign(value))
    small = morph.prune_dead_channels(lasso, session)
    assert small.cost.params < small.report.cost_before.params
    np.testing.assert_allclose(small.predict(X), session.run(y, {x: X}), atol=1e-5)


def test_channels_that_a_recurrent_layer_reads_are_kept():
    x = examples()
    rows = sn.reshape(normalized(normalized(x, 4, "a"), 4, "b"), [-1, 16, 4])
    states, _ = sn.nn.dynamic_rnn(sn.nn.rnn_cell.LSTMCell(4), rows, dtype=sn.float32)
    y = slim.fully_connected(states[:, -1], 3, None)
    flops = morph.GammaFlopsRegularizer([y.op], 0.01)
    session = trained({"a/BatchNorm/gamma": [0], "b/BatchNorm/gamma": [0]})
    small = morph.prune_dead_channels(flops, session)
    assert list(small.widths.values()) == [3, 4, 4, 3]
    np.testing.assert_allclose(small.predict(X), session.run(y, {x: X}), atol=1e-5)
