"""What the one view of a network's layers sees."""

import pytest

import slimnet as sn
from slimnet import slim
from slimnet._network.layers import layers_of


def described(network, shape):
    return [
        (x.kind, x.variable, x.bias_variable, bool(x.norm), getattr(x.activation, "type", None),
         x.fan_in)
        for x in layers_of(sn.Model(network, shape)._state.network)
    ]  # fmt: skip


def looked_up(x):
    return sn.gather(sn.get_variable("a/table", [9, 4]), sn.cast(x, sn.int32))


def shared(x):
    weights = sn.get_variable("a/weights", [3, 3])
    return sn.tanh(x @ weights) @ weights


def recurrent(x):
    return sn.nn.dynamic_rnn(sn.nn.rnn_cell.LSTMCell(5), x, dtype=sn.float32, scope="a")[0]


@pytest.mark.parametrize(
    ("network", "shape", "expected"),
    [
        (
            lambda x: slim.fully_connected(x, 2, scope="a"), (5, 3),
            [("dense", "a/weights", "a/biases", False, "Relu", 3)],
        ),
        (
            lambda x: slim.conv1d(x, 2, 3, normalizer_fn=slim.batch_norm, scope="a"), (5, 4),
            [("convolution", "a/weights", None, True, "Relu", 12)],
        ),
        (
            lambda x: slim.conv2d_transpose(x, 2, 3, activation_fn=None, scope="a"), (5, 5, 4),
            [("convolution", "a/weights", "a/biases", False, None, 36)],
        ),
        (
            lambda x: slim.separable_conv2d(x, 2, 3, 2, scope="a"), (5, 5, 4),
            [
                ("depthwise", "a/depthwise_weights", None, False, None, 9),
                ("convolution", "a/pointwise_weights", "a/biases", False, "Relu", 8),
            ],
        ),
        (looked_up, (2,), [("embedding", "a/table", None, False, None, 1)]),
        (
            shared, (3,),
            [("dense", None, None, False, "Tanh", 3), ("dense", None, None, False, None, 3)],
        ),
        (
            recurrent, (4, 2),
            [("recurrent", "a/lstm_cell/kernel", "a/lstm_cell/bias", False, None, 7)],
        ),
        (lambda x: sn.matmul(x, x, transpose_b=True), (2, 3), []),
    ],
)  # fmt: skip
def test_a_layer_has_its_weights_bias_norm_activation_and_fan_in(network, shape, expected):
    assert described(network, shape) == expected


def test_what_another_op_also_reads_ends_a_layer():
    def network(x):
        sums = slim.fully_connected(x, 3, None, scope="a")
        return sn.nn.relu(sums) + sums

    assert described(network, (2,)) == [("dense", "a/weights", "a/biases", False, None, 2)]
