"""Recurrent cells and loops against TensorFlow's: variable names, values and gradients."""

import numpy as np
import pytest
from tf_keras.src.layers.rnn import legacy_cell_wrappers, legacy_cells

import slimnet as sn
from tests.oracles.twins import compare

pytestmark = pytest.mark.filterwarnings("ignore:.*is deprecated:UserWarning")

BATCH, STEPS, WIDTH = 5, 4, 3
X = np.random.default_rng(0).standard_normal((BATCH, STEPS, WIDTH), np.float32)
LENGTHS = np.array([4, 0, 2, 1, 3], np.int32)


class TheirCells:
    """TensorFlow's own ``nn.rnn_cell`` looks for them in Keras 3, which has dropped them."""

    def __getattr__(self, name):
        return getattr(legacy_cells, name, None) or getattr(legacy_cell_wrappers, name)


def cells_of(tf):
    return sn.nn.rnn_cell if tf is sn else TheirCells()


def own_cell(tf, cells):
    class LeakyUnit(cells.RNNCell):
        state_size = output_size = 6

        def call(self, inputs, state):
            weights = tf.get_variable("weights", [WIDTH + 6, 6])
            state = 0.5 * state + tf.tanh(tf.matmul(tf.concat([inputs, state], 1), weights))
            return 2 * state, state

    return LeakyUnit()


CELLS = {
    "lstm": lambda tf, c: c.LSTMCell(7),
    "every option": lambda tf, c: c.LSTMCell(
        19, use_peepholes=True, cell_clip=0.3, num_proj=5, proj_clip=0.1, forget_bias=0.4, name="a"
    ),
    "relu": lambda tf, c: c.LSTMCell(4, True, 0.5, num_proj=2, activation=tf.nn.relu),
    "flat state": lambda tf, c: c.MultiRNNCell(
        [c.BasicLSTMCell(4, state_is_tuple=False), c.BasicRNNCell(2)], state_is_tuple=False
    ),
    "gru": lambda tf, c: c.GRUCell(5),
    "mixed stack": lambda tf, c: c.MultiRNNCell(
        [c.DropoutWrapper(c.LSTMCell(4)), c.GRUCell(5), c.ResidualWrapper(c.BasicLSTMCell(5))]
    ),
    "shared": lambda tf, c: c.MultiRNNCell([c.LSTMCell(WIDTH)] * 2),
    "own": own_cell,
}


def leaves(value):
    is_nest = isinstance(value, list | tuple)
    return [leaf for item in value for leaf in leaves(item)] if is_nest else [value]


def static(tf, make, x, lengths):
    return tf.nn.static_rnn(make(), tf.unstack(x, axis=1), None, x.dtype, lengths)


def dynamic(tf, make, x, lengths):
    return tf.nn.dynamic_rnn(make(), x, lengths, dtype=x.dtype)


def static_both_ways(tf, make, x, lengths):
    steps = tf.unstack(x, axis=1)
    return tf.nn.static_bidirectional_rnn(make(), make(), steps, None, None, x.dtype, lengths)


def dynamic_both_ways(tf, make, x, lengths):
    x = tf.transpose(x, [1, 0, 2])
    outputs, states = tf.nn.bidirectional_dynamic_rnn(
        make(), make(), x, lengths, dtype=x.dtype, time_major=True, scope="both"
    )
    return [tf.transpose(y, [1, 0, 2]) for y in outputs], states


def check(loop, name, has_lengths):
    def build(tf, slim, x, lengths):
        result = loop(
            tf, lambda: CELLS[name](tf, cells_of(tf)), x, lengths if has_lengths else None
        )
        return dict(enumerate(leaves(result)))

    compare(build, X, LENGTHS)


@pytest.mark.parametrize("name", CELLS)
@pytest.mark.parametrize(("loop", "has_lengths"), [(static, False), (dynamic, True)])
def test_cell_matches_tensorflow(loop, has_lengths, name):
    check(loop, name, has_lengths)


@pytest.mark.parametrize("name", ["every option", "gru"])
@pytest.mark.parametrize(
    ("loop", "has_lengths"),
    [(static_both_ways, True), (dynamic_both_ways, True), (dynamic_both_ways, False)],
)
def test_both_directions_match_tensorflow(loop, has_lengths, name):
    check(loop, name, has_lengths)


def test_cells_that_are_called_by_hand_match_tensorflow():
    def build(tf, slim, x):
        first, second = cells_of(tf).LSTMCell(WIDTH), cells_of(tf).LSTMCell(WIDTH)
        y, state = first(x[:, 0], first.zero_state(tf.shape(x)[0], x.dtype))
        y, state = second(y, state)
        outputs, state = tf.nn.dynamic_rnn(first, x, initial_state=state)
        return dict(enumerate([y, outputs, *state]))

    compare(build, X)
