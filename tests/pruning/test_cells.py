"""The units of cells that have no op of their own, and so run as a loop."""

import copy

import numpy as np
import pytest

import slimnet as sn
from slimnet import slim
from tests.pruning.surgery_check import random_model

cells = sn.nn.rnn_cell


class Gated(cells.RNNCell):
    """A user's cell, with two matrices and a state of two parts."""

    state_size, output_size = (6, 6), 6

    def call(self, inputs, state):
        h, c = state
        joined = slim.fully_connected(sn.concat([inputs, h], 1), 12, None, scope="both")
        gate, new = sn.split(joined, 2, 1)
        c = sn.sigmoid(gate) * c + sn.tanh(new)
        h = slim.fully_connected(sn.reshape(c, [-1, 6]), 6, sn.tanh, scope="out") * c
        return h, (h, c)


CELLS = {
    "plain": lambda: cells.BasicRNNCell(6),
    "gru": lambda: cells.GRUCell(6, activation=sn.nn.softsign),
    "lstm": lambda: cells.LSTMCell(6, activation=sn.nn.softsign),
    "own": Gated,
    "dropout": lambda: cells.DropoutWrapper(cells.BasicRNNCell(6), state_keep_prob=1.0),
}


def looped(cell, has_lengths=False, steps=None):
    def network(x):
        lengths = sn.cast(x[:, 0, 0] > 0, sn.int32) + 2 if has_lengths else None
        x = slim.fully_connected(x, 5, sn.tanh, scope="in")
        for scope in ("first", "second"):
            x, _ = sn.nn.dynamic_rnn(CELLS[cell](), x, lengths, dtype=x.dtype, scope=scope)
        return slim.fully_connected(sn.reduce_mean(x, 1), 3, None, scope="logits")

    return random_model(network, (steps, 2))


@pytest.mark.parametrize(("cell", "has_lengths"), [*((x, False) for x in CELLS), ("own", True)])
def test_units_that_nothing_reads_go_and_come_back_with_no_change(cell, has_lengths):
    model, x = looped(cell, has_lengths, 4), np.random.default_rng(0).normal(size=(3, 4, 2))
    name = next(name for name in model.widths if name.startswith("first"))
    small = model.prune({name: [1, 4], "in": [0]})
    assert (small.widths[name], small.widths["in"]) == (4, 4)
    assert all(n == 6 for name, n in small.widths.items() if name.startswith("second"))

    weights, left = model.get_weights(), small.get_weights()
    for key, value in weights.items():
        if value.ndim == 2:
            value[[not np.isin(row, left[key]).any() for row in value]] = 0
    model.set_weights(weights)
    for other in (small, copy.deepcopy(small), small.widen(1.5)):
        np.testing.assert_allclose(other.predict(x), model.predict(x), atol=1e-12)


@pytest.mark.parametrize(("cell", "has_labels"), [("plain", False), ("own", True)])
def test_a_loop_of_open_length_shrinks_to_its_budget(cell, has_labels):
    model, x = looped(cell), np.random.default_rng(0).normal(size=(16, 3, 2))
    y = np.arange(16) % 3 if has_labels else None
    small = model.shrink(x, y, sn.Budget(flops=0.5), epochs=1)
    assert 0.4 < small.cost.flops / small.report.cost_before.flops <= 0.5
    assert list(small.report.uncut) == ["logits"]
    assert small.predict(np.zeros((2, 5, 2))).shape == (2, 3)
