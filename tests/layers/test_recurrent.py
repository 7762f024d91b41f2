"""Recurrent cells, and the loops that run them."""

import base64

import numpy as np
import pytest

import slimnet as sn
from slimnet._base import nest
from slimnet._layers.lstm_cells import TFLiteLSTMCell
from slimnet._ops.lstm import unrolled_lstm

cells = sn.nn.rnn_cell
X = np.random.default_rng(0).standard_normal((4, 5, 3), np.float32)
LENGTHS = [5, 0, 2, 9]


def run(fetches, feeds=None):
    with sn.Session() as session:
        session.run(sn.global_variables_initializer())
        return session.run(fetches, feeds)


def types():
    return [op.type for op in sn.get_default_graph().get_operations()]


def static(cell, x=X, **options):
    outputs, state = sn.nn.static_rnn(cell, sn.unstack(x, axis=1), dtype=sn.float32, **options)
    return sn.stack(outputs, 1), state


def dynamic(cell, x=X, **options):
    return sn.nn.dynamic_rnn(cell, x, dtype=sn.float32, **options)


def stack():
    first = cells.DropoutWrapper(cells.LSTMCell(4, True, num_proj=2), 0.9, 0.8)
    return cells.MultiRNNCell([first, cells.ResidualWrapper(TFLiteLSTMCell(2))])


@pytest.mark.parametrize("loop", [static, dynamic])
def test_each_lstm_layer_is_one_op_and_all_its_steps_are_native(loop):
    x = sn.placeholder(sn.float32, [None, 5, 3])
    outputs, _ = loop(stack(), x)
    assert types().count("SequenceLSTM") == 2 and "MatMul" not in types()
    step = sn.train.AdamOptimizer().minimize(sn.reduce_sum(outputs))
    with sn.Session() as session:
        session.run(sn.global_variables_initializer())
        plan = session.explain(step, {x: X})
    assert ", 0 of them not native" in plan
    assert plan.count("LstmForward") == plan.count("LstmBackward") == 2


@pytest.mark.parametrize("make", [lambda: cells.GRUCell(2), lambda: cells.LSTMCell(2, True)])
def test_both_loops_give_the_same_variables_values_and_gradients(make):
    x, results = sn.constant(X), []
    for reuse, loop in enumerate([static, dynamic]):
        with sn.variable_scope("net", reuse=bool(reuse)):
            y, _ = loop(make(), x, sequence_length=LENGTHS)
        results.append([y, *sn.gradients(y * y, [x, *sn.trainable_variables()])])
    for one, other in zip(*run(results), strict=True):
        np.testing.assert_allclose(one, other, atol=1e-5)


def test_a_subclass_that_changes_the_step_is_not_replaced_by_the_sequence_op():
    class Doubled(cells.LSTMCell):
        def call(self, inputs, state):
            output, state = super().call(inputs, state)
            return 2 * output, state

    plain, _ = dynamic(cells.LSTMCell(2, name="cell"))
    doubled, _ = dynamic(Doubled(2, name="cell", reuse=True))
    plain, doubled = run([plain, doubled])
    np.testing.assert_allclose(doubled, 2 * plain, atol=1e-6)


@pytest.mark.parametrize("loop", [static, dynamic])
def test_a_cell_in_the_oldest_style_shares_its_variables_between_steps(loop):
    class Old(cells.RNNCell):
        state_size = output_size = 3

        def __init__(self):
            pass

        def __call__(self, inputs, state, scope=None):
            state = state + inputs * sn.get_variable("gain", initializer=2.0)
            return state, state

    np.testing.assert_allclose(run(loop(Old())[0]), 2 * X.cumsum(1), atol=1e-5)
    assert [variable.op.name for variable in sn.global_variables()] == ["rnn/gain"]


def test_the_tflite_cell_computes_from_a_variable_for_each_gate():
    cell = TFLiteLSTMCell(4, True, num_proj=2, forget_bias=0.5, name="a")
    y, _ = dynamic(cell)
    rng = np.random.default_rng(1)
    w = {v.op.name[len("rnn/a/") :]: rng.normal(size=v.shape.as_list()) for v in cell.variables}
    h, c = np.zeros((4, 2)), np.zeros((4, 4))
    for x in X.swapaxes(0, 1):
        i, f, j, o = (
            x @ w[f"input_to_{g}_w"].T + h @ w[f"cell_to_{g}_w"].T + w[f"{g}_bias"]
            for g in ("input", "forget", "cell", "output")
        )
        kept = c / (1 + np.exp(-f - 0.5 - w["w_f_diag"] * c))
        c = kept + np.tanh(j) / (1 + np.exp(-i - w["w_i_diag"] * c))
        h = np.tanh(c) / (1 + np.exp(-o - w["w_o_diag"] * c)) @ w["projection/kernel"].T
    feeds = dict(zip(cell.variables, w.values(), strict=True))
    np.testing.assert_allclose(run(y, feeds)[:, -1], h, atol=1e-5)


def test_an_unrolled_lstm_gives_what_the_sequence_op_does():
    cell = cells.LSTMCell(4, True, 0.3, num_proj=2, proj_clip=0.1)
    (_, y), _ = sn.nn.bidirectional_dynamic_rnn(cell, cell, X, LENGTHS, dtype=sn.float32)
    for one, other in zip(*run([y.op.outputs, unrolled_lstm(y.op, y.op.inputs)]), strict=True):
        np.testing.assert_allclose(one, other, atol=1e-6)


@pytest.mark.parametrize("make", [cells.GRUCell, cells.LSTMCell])
def test_one_graph_takes_any_length_and_ignores_what_pads_a_sequence(make):
    x, lengths = sn.placeholder(sn.float32, [None, None, 3]), sn.placeholder(sn.int64)
    y, _ = dynamic(make(2), x, sequence_length=lengths)
    padded = np.concatenate([X, np.full_like(X, np.nan)], 1)
    with sn.Session() as session:
        session.run(sn.global_variables_initializer())
        short, long, empty = (
            session.run(y, {x: a, lengths: [5] * 4}) for a in (X, padded, X[:, :0])
        )
        with pytest.raises(sn.errors.InvalidArgumentError, match="sequence_length"):
            session.run(y, {x: X, lengths: [5]})
    np.testing.assert_allclose(long, np.pad(short, [(0, 0), (0, 5), (0, 0)]), atol=1e-6)
    assert empty.shape == (4, 0, 2)


def test_a_scan_shares_its_steps_with_its_gradient():
    x = sn.placeholder(sn.float32, X.shape)
    y, _ = dynamic(cells.BasicRNNCell(2), x)
    with sn.Session() as session:
        session.run(sn.global_variables_initializer())
        plan = session.explain([y, sn.gradients(y, x)], {x: X})
    assert sum(line.split()[0] == "Tanh" for line in plan.splitlines()) == X.shape[1]


class Echo(cells.RNNCell):
    state_size = output_size = 50

    def call(self, inputs, state):
        return inputs, state


@pytest.mark.parametrize("loop", [static, dynamic])
@pytest.mark.parametrize("variational", [False, True])
def test_dropout_is_drawn_for_each_step_and_the_gradient_sees_the_same(loop, variational):
    x = sn.placeholder(sn.float32, [None, 5, 50])
    cell = cells.DropoutWrapper(Echo(), 1, 0.5, 1, variational, dtype=sn.float32, seed=1)
    y, _ = loop(cell, x)
    y, slope = run([y, sn.gradients(y, x)[0]], {x: np.ones((4, 5, 50))})
    np.testing.assert_array_equal(y, slope)
    assert set(y.ravel()) == {0, 2}
    assert len(np.unique(y.reshape(20, 50), axis=0)) == (1 if variational else 20)


def test_dropout_of_the_state_spares_an_lstms_contents():
    inner = cells.MultiRNNCell([cells.LSTMCell(30), cells.GRUCell(30)])
    (c, h), other = run(dynamic(cells.DropoutWrapper(inner, state_keep_prob=0.5, seed=0))[1])
    assert c.all() and 0.3 < np.mean(h == 0) < 0.7 and 0.3 < np.mean(other == 0) < 0.7


def test_a_cell_can_be_frozen_sharded_and_used_in_a_second_graph():
    cell = cells.LSTMCell(2, num_unit_shards=2, trainable=False)
    for _ in range(2):
        with sn.Graph().as_default():
            assert run(dynamic(cell)[0]).shape == (4, 5, 2)
            assert cell.variables == sn.global_variables() and not sn.trainable_variables()
            assert cell.variables[1].op.name == "rnn/lstm_cell/kernel/part_1"


class Misbehaving(cells.RNNCell):
    state_size = output_size = 3

    def __init__(self, step):
        super().__init__()
        self.step = step

    def call(self, inputs, state):
        return inputs, self.step(state)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: cells.LSTMCell(0), ValueError, "num_units must be at least 1"),
        (lambda: cells.LSTMCell(2, proj_clip=1), ValueError, "give num_proj"),
        (lambda: cells.LSTMCell(2, cell_clip=-1), ValueError, "cell_clip cannot be negative"),
        (lambda: cells.GRUCell(2, "gelu"), ValueError, "one of tanh"),
        (lambda: cells.MultiRNNCell([]), ValueError, "at least one cell"),
        (lambda: cells.DropoutWrapper(Echo(), 0), ValueError, "input_keep_prob"),
        (lambda: dynamic(cells.LSTMCell), TypeError, "is a class"),
        (lambda: dynamic(cells.LSTMCell(2), X[0]), ValueError, "batch, features"),
        (lambda: dynamic(Echo(), sequence_length=[1, 2]), ValueError, "sequence_length"),
        (lambda: sn.nn.dynamic_rnn(Echo(), X), ValueError, "dtype must be specified"),
        (lambda: sn.nn.static_rnn(Echo(), sn.constant(X)), TypeError, "must be a list"),
        (lambda: dynamic(cells.LSTMCell(2), initial_state=(X[:, 0], X[:, 0])), ValueError, "units"),
        (lambda: dynamic(Misbehaving(lambda s: s[:, :2])), ValueError, "turns a state"),
        (lambda: dynamic(Misbehaving(lambda s: (s, s))), ValueError, "but gave 2"),
        (lambda: dynamic(Misbehaving(sn.slim.batch_norm)), ValueError, "static_rnn allows"),
    ],
)
def test_bad_arguments_are_refused(build, error, message):
    with pytest.raises(error, match=message):
        build()


@pytest.mark.parametrize("body", [b"?", base64.b64encode(b"\xff\xff"), b""])
def test_a_scan_with_a_damaged_body_is_refused(body):
    graph_def = dynamic(cells.BasicRNNCell(2))[0].graph.as_graph_def()
    next(node for node in graph_def.node if node.op == "Scan").attr["body"].s = body
    with pytest.raises(ValueError, match="cannot import the node 'rnn/Scan'"):
        sn.import_graph_def(graph_def)


@pytest.mark.parametrize("make", [cells.GRUCell, cells.LSTMCell])
@pytest.mark.parametrize("loop", [static, dynamic])
def test_eager_mode_gives_what_a_session_does(make, loop):
    def results():
        x = sn.Variable(X)
        with sn.variable_scope(None, "net", initializer=sn.constant_initializer(0.3)):
            y, _ = loop(make(2), x, sequence_length=LENGTHS)
        return [y, *sn.gradients(y, x)]

    wanted = run(results())
    with sn.eager():
        for found, value in zip(results(), wanted, strict=True):
            np.testing.assert_allclose(found.numpy(), value, atol=1e-6)


@pytest.mark.parametrize("kind", [cells.GRUCell, cells.LSTMCell])
def test_a_cell_takes_the_type_of_its_inputs_anew_in_each_graph(kind):
    cell = kind(2)
    for dtype in "float32", "float64":
        sn.reset_default_graph()
        assert run(sn.nn.dynamic_rnn(cell, X.astype(dtype), dtype=dtype)[0]).dtype == dtype


@pytest.mark.parametrize("loop", ["static", "dynamic", "bidirectional"])
@pytest.mark.parametrize(
    "make",
    [
        lambda c: c.LSTMCell(3, use_peepholes=True, num_proj=2, cell_clip=1.0),
        lambda c: c.LSTMCell(3, activation=sn.nn.softsign),
        lambda c: c.GRUCell(3),
        lambda c: c.MultiRNNCell([c.ResidualWrapper(c.LSTMCell(2)), c.BasicRNNCell(3)]),
    ],
)
def test_padding_of_nan_or_infinity_changes_no_output_and_no_gradient(make, loop):
    x, cell = sn.placeholder(sn.float64, [3, 4, 2]), make(sn.nn.rnn_cell)
    options = {"sequence_length": [4, 1, 0], "dtype": sn.float64}
    if loop == "static":
        ends = sn.nn.static_rnn(cell, sn.unstack(x, axis=1), **options)
    elif loop == "dynamic":
        ends = sn.nn.dynamic_rnn(cell, x, **options)
    else:
        ends = sn.nn.bidirectional_dynamic_rnn(cell, make(sn.nn.rnn_cell), x, **options)
    loss = sum(sn.reduce_sum(sn.sin(y)) for y in nest.flatten(ends))
    fetches, session = [loss, *sn.gradients(loss, [x, *sn.trainable_variables()])], sn.Session()
    session.run(sn.global_variables_initializer())
    values = np.random.default_rng(0).normal(size=(3, 4, 2))
    wanted = session.run(fetches, {x: values})
    values[1, 1:], values[2] = [np.nan, np.inf], [-np.inf, np.nan]
    np.testing.assert_equal(session.run(fetches, {x: values}), wanted)
