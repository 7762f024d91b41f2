"""Recurrent networks as a `Model`: counted, cut, shrunk, saved and loaded."""

from functools import partial

import numpy as np
import pytest

import slimnet as sn
from slimnet._layers.lstm_cells import TFLiteLSTMCell

cells = sn.nn.rnn_cell
X = np.random.default_rng(0).standard_normal((256, 5, 3), np.float32)
Y = (X[:, :, 0].sum(1) > 0).astype(np.int64)
FIRST, SECOND = "rnn/multi_rnn_cell/cell_0/a", "rnn/multi_rnn_cell/cell_1/b"


def network(x, kind=cells.LSTMCell, is_static=False, width=6):
    first = kind(width, use_peepholes=True, num_proj=4, name="a")
    cell = cells.MultiRNNCell([cells.DropoutWrapper(first, 1, 0.9), kind(width + 1, name="b")])
    if is_static:
        last = sn.nn.static_rnn(cell, sn.unstack(x, axis=1), dtype=x.dtype)[0][-1]
    else:
        last = sn.nn.dynamic_rnn(cell, x, dtype=x.dtype)[0][:, -1]
    return sn.slim.fully_connected(last, 2, activation_fn=None, scope="logits")


def flops(units, projected, second):
    weights = (3 + projected) * 4 * units + units * projected + (projected + second) * 4 * second
    return 2 * 5 * weights + 2 * second * 2


@pytest.mark.parametrize("kind", [cells.LSTMCell, TFLiteLSTMCell])
@pytest.mark.parametrize("is_static", [False, True])
def test_units_and_projections_are_layers_that_can_be_cut(kind, is_static):
    model = sn.Model(partial(network, kind=kind, is_static=is_static), (5, 3), seed=0)
    assert model.cost.flops == flops(6, 4, 7)
    model = model.prune({FIRST: [0, 5], f"{FIRST}/projection": [2], SECOND: [1, 3]})
    assert model.widths == {FIRST: 4, f"{FIRST}/projection": 3, SECOND: 5, "logits": 2}
    assert model.cost.flops == flops(4, 3, 5)
    assert model.predict(X).shape == (256, 2)


def test_a_cut_gives_what_silencing_the_channels_does():
    model = sn.Model(network, (5, 3), seed=0)
    weights = {name: np.array(value) for name, value in model.get_weights().items()}
    weights[f"{FIRST}/projection/kernel"][[0, 5]] = 0
    weights[f"{FIRST}/kernel"][3 + 2] = 0
    weights[f"{SECOND}/kernel"][[2, 4 + 1]] = 0
    weights["logits/weights"][1] = 0
    silenced = sn.Model(network, (5, 3), seed=0)
    silenced.set_weights(weights)
    model = model.prune({FIRST: [0, 5], f"{FIRST}/projection": [2], SECOND: [1]})
    np.testing.assert_allclose(model.predict(X), silenced.predict(X), atol=1e-6)


def test_a_shrunk_lstm_meets_its_budget_learns_and_loads(tmp_path):
    model = sn.Model(partial(network, width=16), (5, 3), seed=0)
    before = model.cost.flops
    model = model.shrink(
        X, Y, sn.Budget(flops=0.4), epochs=25, batch_size=32, learning_rate=0.02, verbose=0
    )
    assert 0.3 * before < model.cost.flops <= 0.4 * before
    assert np.mean(model.predict(X).argmax(1) == Y) > 0.9
    model.save(tmp_path / "net.slimnet")
    np.testing.assert_array_equal(sn.load(tmp_path / "net.slimnet").predict(X), model.predict(X))


@pytest.mark.parametrize("is_static", [False, True])
@pytest.mark.slow
def test_a_grus_units_are_cut_as_if_silenced_and_it_widens_and_shrinks(is_static):
    def gru(x):
        cell = cells.GRUCell(12, name="g")
        if is_static:
            return sn.slim.linear(
                sn.nn.static_rnn(cell, sn.unstack(x, axis=1), dtype=x.dtype)[1], 2
            )
        lengths = sn.cast(x[:, 0, 1] > -3, sn.int32) + 4
        return sn.slim.linear(sn.nn.dynamic_rnn(cell, x, lengths, dtype=x.dtype)[1], 2)

    model = sn.Model(gru, (5, 3), seed=0)
    model.fit(X, Y, epochs=10, batch_size=32, verbose=0)
    assert model.widths == {"rnn/g": 12, "fully_connected": 2}
    np.testing.assert_allclose(model.widen(1.5).predict(X), model.predict(X), atol=1e-5)
    small = model.shrink(X, Y, sn.Budget(flops=0.4), epochs=10, batch_size=32)
    assert 0.3 * model.cost.flops < small.cost.flops <= 0.4 * model.cost.flops
    assert np.mean(small.predict(X).argmax(1) == Y) > 0.9

    cut, weights = model.prune({"rnn/g": [1, 7]}), model.get_weights()
    for name in ("rnn/g/gates/kernel", "rnn/g/candidate/kernel", "fully_connected/weights"):
        weights[name][[1 - 12, 7 - 12]] = 0
    model.set_weights(weights)
    np.testing.assert_allclose(cut.predict(X), model.predict(X), atol=1e-5)
    assert cut.cost.flops == 2 * 5 * 13 * 30 + 2 * 10 * 2


def test_a_scan_is_counted_trained_loaded_and_has_no_dropout_in_predict(tmp_path):
    def gru(x):
        cell = cells.DropoutWrapper(cells.GRUCell(8), state_keep_prob=0.95)
        return sn.slim.linear(sn.nn.dynamic_rnn(cell, x, dtype=x.dtype)[1], 2)

    model = sn.Model(gru, (5, 3), seed=0)
    assert model.cost.flops == 2 * 5 * 11 * 24 + 2 * 8 * 2
    model.fit(X, Y, epochs=25, batch_size=32, learning_rate=0.02, verbose=0)
    assert np.mean(model.predict(X).argmax(1) == Y) > 0.9
    model.save(tmp_path / "net.slimnet")
    loaded = sn.load(tmp_path / "net.slimnet")
    np.testing.assert_allclose(loaded.predict(X[::-1])[::-1], model.predict(X), atol=1e-5)
