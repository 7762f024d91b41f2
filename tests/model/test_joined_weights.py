"""A GRU whose matrix is joined from several variables is treated as one that has a single one."""

import functools

import numpy as np
import pytest

import slimnet as sn
from slimnet import slim
from slimnet._network.pieces import weight_variables

X = np.random.default_rng(0).normal(size=(300, 8, 3)).astype(np.float32)


def own(x):
    return sn.nn.dynamic_rnn(sn.nn.rnn_cell.GRUCell(24), x, dtype=x.dtype)[1]


def as_keras(x):
    """Spell out a GRU with one matrix for its input and one for its state."""
    w, u = sn.get_variable("gru/w", (3, 72)), sn.get_variable("gru/u", (24, 72))
    h = sn.zeros([sn.shape(x)[0], 24])
    for step in sn.unstack(x, axis=1):
        a, b = sn.split(step @ w, 3, 1), sn.split(h @ u, 3, 1)
        kept, reset = sn.sigmoid(a[0] + b[0]), sn.sigmoid(a[1] + b[1])
        h = kept * h + (1 - kept) * sn.tanh(a[2] + reset * b[2])
    return h


@functools.cache
def regressor(gru):
    model = sn.Model(lambda x: slim.linear(gru(x), 3), X.shape[1:], loss="mse", seed=0)
    model.fit(X, X[:, -4:].sum(1), epochs=10)
    return model


@pytest.mark.parametrize("gru", [own, as_keras])
@pytest.mark.slow
def test_its_units_stand_in_for_those_that_go(gru, tmp_path):
    model = regressor(gru)
    assert [x.op.type for x in weight_variables(model._state.network).values()][:2] == [
        "SequenceGRU"
    ] * 2
    model.export(tmp_path / "m.onnx")
    joined, single = (
        np.std(
            each.shrink(X, None, sn.Budget(flops=0.2), epochs=1, learning_rate=0).predict(X)
            - model.predict(X)
        )
        for each in (model, sn.load(tmp_path / "m.onnx"))
    )
    assert joined == pytest.approx(single, 0.1)


@pytest.mark.parametrize("optimizer", [None, sn.train.GradientDescentOptimizer(0.1)])
@pytest.mark.parametrize("gru", [own, as_keras])
def test_its_weights_decay(gru, optimizer):
    def after(**options):
        model = sn.Model(gru, X.shape[1:], loss="mse", seed=0, dtype="float32")
        model.fit(X[:8], np.zeros((8, 24)), epochs=1, **options)
        return {name: x for name, x in model.get_weights().items() if x.ndim == 2}

    rate = {"optimizer": optimizer} if optimizer else {"learning_rate": lambda _: 0.1}
    still, plain, decayed = after(learning_rate=0), after(**rate), after(weight_decay=0.5, **rate)
    assert len(still) == 2
    for name, start in still.items():
        np.testing.assert_allclose(decayed[name] - plain[name], -0.05 * start, atol=1e-6)
