import copy
from contextlib import nullcontext

import numpy as np
import pytest

import slimnet as sn
from slimnet import slim
from tests.pruning.surgery_check import IMAGE, checked_prune, conv, head, random_model


def normed(x, width, scope, **options):
    return conv(x, width, scope, 3, normalizer_fn=slim.batch_norm, **options)


def chain(x, a=6, b=5):
    x = slim.max_pool2d(normed(x, a, "a", normalizer_params={"scale": True}), 2)
    return head(slim.dropout(normed(x, b, "b"), 0.7))


def residual(x, a=6, b=4):
    x = normed(x, a, "a")
    return head(x + normed(conv(x, b, "b"), a, "c"))


def concatenated(x, a=4, b=3):
    first, second = conv(x, a, "a"), conv(x, b, "b")
    return head(conv(sn.concat([second, sn.concat([first, x], 3), first], -1), 4, "c"))


def sum_of_concatenations(x, a=2, b=4, c=3, d=3):
    left = sn.concat([conv(x, a, "a"), conv(x, b, "b")], 3)
    return head(left + sn.concat([conv(x, c, "c"), conv(x, d, "d")], 3))


def multiplied(x, a=4):
    spread = slim.separable_conv2d(conv(x, a, "a"), None, 3, depth_multiplier=3, scope="depthwise")
    return head(spread)


def separable(x, a=4, b=5):
    return head(slim.separable_conv2d(conv(x, a, "a"), b, 3, depth_multiplier=2, scope="b"))


def halved(x, parts=None):
    x = conv(x, sum(parts or [10]), "a")
    first, second = sn.split(x, parts or 2, axis=3)
    return head(conv(first, 3, "b") + conv(second, 3, "c"))


def literal_reshape(x, a=6):
    flat = sn.reshape(conv(x, a, "a"), [-1, 4 * 4 * a])
    return slim.fully_connected(flat, 3, activation_fn=None, scope="logits")


def dynamic_reshape(x, a=6):
    x = conv(x, a, "a")
    rows = sn.reshape(x, [sn.shape(x)[0], 16, sn.shape(x)[3]])
    return head(slim.fully_connected(rows, 4, scope="b"))


def dense_to_image(x, a=3):
    image = sn.reshape(slim.fully_connected(slim.flatten(x), 4 * a, scope="a"), [-1, 2, 2, a])
    return head(conv(image, 2, "b"))


def squeeze_and_excite(x, a=6, b=3):
    x = conv(x, a, "a")
    squeezed = slim.fully_connected(sn.reduce_mean(x, [1, 2]), b, scope="b")
    gains = slim.fully_connected(squeezed, a, sn.sigmoid, scope="c")
    return head(x * gains[:, None, None, :])


def u_net(x, a=4, up=3):
    skip = conv(x, a, "a")
    grown = slim.conv2d_transpose(conv(skip, 5, "b", 3, stride=2), up, 3, 2, scope="up")
    return head(sn.concat([grown, skip], 3))


def shared(x, a=4):
    x = conv(x, a, "a")
    return head(conv(conv(x, a, "b"), a, "b", reuse=True))


def gains_and_mask(x, a=5):
    y = conv(x, a, "a") * sn.get_variable("gains", [a], x.dtype)
    return head(y * conv(x, 1, "mask"))


def padded_shortcut(x, a=4, before=1, after=1):
    x = conv(x, a, "a")
    return head(conv(x, a + before + after, "b") + sn.pad(x, [[0, 0]] * 3 + [[before, after]]))


def channels_first(x, a=5):
    return head(sn.transpose(conv(x, a, "a"), [0, 3, 1, 2]))


def one_dimensional(x, a=5):
    return head(slim.conv1d(slim.conv1d(sn.reshape(x, [-1, 16, 3]), a, 3, scope="a"), 2, 3))


def regularized(x, a=6):
    penalty = slim.l1_l2_regularizer(0.1, 0.1)
    return head(
        conv(conv(x, a, "a", weights_regularizer=penalty), 4, "b", weights_regularizer=penalty)
    )


def partitioned_rows(x, a=5):
    with sn.variable_scope("", partitioner=sn.fixed_size_partitioner(2)):
        x = slim.fully_connected(slim.flatten(x), a, scope="a")
    return head(x)


CASES = [
    (chain, {"a": [0, 3], "b": [4]}, {"a": 4, "b": 4}),
    (chain, {"a": [0, 1, 2, 4, 5], "b": [0, 1, 2, 3]}, {"a": 1, "b": 1}),
    (residual, {"c": [1], "b": [0, 2]}, {"a": 5, "b": 2}),
    (concatenated, {"a": [1, 2], "b": [0]}, {"a": 2, "b": 2}),
    (sum_of_concatenations, {"b": [0, 3]}, {"a": 2, "b": 2, "c": 2, "d": 2}),
    (multiplied, {"a": [1]}, {"a": 3}),
    (multiplied, {"depthwise": [4]}, {"a": 3}),
    (separable, {"a": [0], "b": [1, 2]}, {"a": 3, "b": 3}),
    (halved, {"a": [0]}, {"parts": [4, 5]}),
    (literal_reshape, {"a": [2, 5]}, {"a": 4}),
    (dynamic_reshape, {"a": [0]}, {"a": 5}),
    (dense_to_image, {"a": [4]}, {"a": 2}),
    (squeeze_and_excite, {"a": [5], "b": [1]}, {"a": 5, "b": 2}),
    (u_net, {"a": [0], "up": [1]}, {"a": 3, "up": 2}),
    (shared, {"a": [2]}, {"a": 3}),
    (gains_and_mask, {"a": [0, 1]}, {"a": 3}),
    (padded_shortcut, {"b": [0, 2]}, {"a": 3, "before": 0}),
    (channels_first, {"a": [1]}, {"a": 4}),
    (one_dimensional, {"a": [1]}, {"a": 4}),
    (regularized, {"a": [1, 2]}, {"a": 4}),
    (partitioned_rows, {"a": [0]}, {"a": 4}),
]


@pytest.mark.parametrize(("network", "cuts", "widths"), CASES)
def test_pruning_gives_the_network_written_at_the_smaller_widths(network, cuts, widths):
    small = checked_prune(random_model(network), cuts)
    written = random_model(lambda x: network(x, **widths))
    written.set_weights(small.get_weights())
    assert (small.widths, small.cost) == (written.widths, written.cost)
    x = np.random.default_rng(0).normal(size=(4, *IMAGE))
    np.testing.assert_allclose(small.predict(x), written.predict(x), atol=1e-12)

    loaded = copy.deepcopy(small)
    for model in (loaded, written):
        model.fit(x, [0, 1, 2, 0], epochs=1, learning_rate=0.1, freeze=["logits/biases"])
    assert not np.allclose(loaded.predict(x), small.predict(x))
    if network is not chain:  # Its dropout draws by the size of the graph that it was written in.
        np.testing.assert_allclose(loaded.predict(x), written.predict(x), atol=1e-6)


def test_depthwise_input_takes_all_its_outputs_with_it():
    kept = random_model(multiplied).prune({"a": [1]}).report.kept
    assert kept["depthwise"] == [0, 1, 2, 6, 7, 8, 9, 10, 11]


def test_second_prune_goes_by_the_present_indices():
    model = random_model(halved)
    twice = checked_prune(model.prune({"a": [0]}), {"a": [0, 4]})
    once = model.prune({"a": [0, 1, 5]})
    np.testing.assert_equal(twice.get_weights(), once.get_weights())


@pytest.mark.parametrize(
    "pick",
    [
        lambda x: x[..., 1:5],
        lambda x: x[..., ::2],
        lambda x: x[..., ::-1],
        lambda x: sn.slice(x, [0, 0, 0, 2], [-1, -1, -1, 3]),
        lambda x: sn.gather(x, [5, 2, 2, 0], axis=3),
        lambda x: sn.tile(x, [1, 1, 1, 2]),
        lambda x: sn.stack([x, 2 * x], 1),
        lambda x: sn.add_n(sn.unstack(x, axis=1)),
        lambda x: sn.squeeze(sn.reduce_max(x, 1, keepdims=True), [1]),
        lambda x: x / sn.cast(sn.shape(x)[3], x.dtype),
        lambda x: x * np.arange(1.0, 7.0),
    ],
)
def test_channels_are_followed_through_rearranging_ops(pick):
    small = checked_prune(random_model(lambda x: head(pick(conv(x, 6, "a")))), {"a": [2]})
    assert checked_prune(small, {"a": [0]}).widths["a"] == 4


def test_equal_sizes_do_not_make_a_tie():
    model = random_model(lambda x: head(conv(conv(conv(x, 4, "a"), 4, "b"), 4, "c")))
    assert checked_prune(model, {"b": [1]}).widths == {"a": 4, "b": 3, "c": 4, "logits": 3}


def test_a_layer_of_width_one_stays_an_ordinary_layer():
    model = random_model(lambda x: head(conv(conv(conv(x, 4, "a"), 1, "b"), 4, "c")))
    assert checked_prune(model, {"a": [0], "c": [3]}).widths == {
        "a": 3,
        "b": 1,
        "c": 3,
        "logits": 3,
    }


@pytest.mark.parametrize(
    ("mix", "op_name"),
    [
        (lambda x: sn.nn.l2_normalize(x, -1), "l2_normalize"),
        (sn.nn.softmax, "Softmax"),
        (slim.layer_norm, "LayerNorm"),
        (lambda x: x - sn.reduce_max(x, 3, keepdims=True), "Max"),
    ],
)
@pytest.mark.slow
def test_an_op_that_mixes_channels_stops_prune_but_only_a_softmax_stops_shrink(mix, op_name):
    model = random_model(lambda x: head(conv(mix(conv(x, 6, "a")), 16, "b")))
    with pytest.raises(ValueError, match=f"cannot cut a: .*{op_name}"):
        model.prune({"a": [0]})
    small = model.shrink(np.ones((3, *IMAGE)), [0, 1, 2], sn.Budget(flops=0.3), epochs=1)
    assert (op_name in str(small.report)) == (op_name == "Softmax")
    # One channel of b does not suffice for this.
    with pytest.raises(ValueError, match="op Softmax") if op_name == "Softmax" else nullcontext():
        small = model.shrink(np.ones((3, *IMAGE)), [0, 1, 2], sn.Budget(flops=0.15), epochs=1)
        assert small.widths["a"] < 6


@pytest.mark.parametrize(
    ("cuts", "message"),
    [
        ({"a": range(4)}, "cutting a would leave the layer a no channel"),
        ({"logits": [0]}, "cannot cut logits: it is tied to the outputs"),
        ({"skip": [0]}, "cannot cut skip: it is tied to the input"),
        ({"z": [0]}, "no layer 'z'; the layers are: skip, a, logits"),
        ({"a": [4]}, "a has channels 0 to 3, and no channel 4"),
        ({"a": [-1]}, "no channel -1"),
        ({"a": [0.5]}, "a: expected a list of indices"),
        ({"a": [True, False]}, "a: expected a list of indices"),
        ({"a": 1}, "a: expected a list of indices"),
    ],
)
def test_a_cut_that_cannot_be_made_names_the_scope(cuts, message):
    model = random_model(lambda x: head(conv(x + conv(x, 3, "skip"), 4, "a")))
    with pytest.raises(ValueError, match=message):
        model.prune(cuts)


def test_no_part_of_a_split_may_become_empty():
    with pytest.raises(ValueError, match="cutting a would leave split:0 no channel"):
        random_model(halved).prune({"a": range(5)})


def test_layers_without_a_scope_of_their_own_go_by_their_weights():
    def network(x):
        with sn.variable_scope("both"):
            x = sn.tanh(x @ sn.get_variable("first", [3, 5])) @ sn.get_variable("second", [5, 4])
        return x @ sn.get_variable("last", [4, 2])

    small = sn.Model(network, (3,)).prune({"both/first": [0]})
    assert small.widths == {"both/first": 4, "both/second": 4, "last": 2}


@pytest.mark.slow
def test_depth_and_many_paths_need_no_recursion():
    def network(x):
        x = slim.fully_connected(x, 4, scope="a")
        for _ in range(1200):
            x = sn.maximum(x, -x)
        return head(x)

    small = checked_prune(random_model(network, (2,)), {"a": [1]}, (2,))
    assert small.cost == (2 * (2 * 3 + 3 * 3), 9 + 12)
