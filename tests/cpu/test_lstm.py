"""The LSTM's kernels, over sizes and options that the op table does not reach."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import slimnet as sn
from slimnet._ops.lstm import LstmInputs, sequence_lstm, unrolled_lstm
from tests.ops.cases_recurrent import lstm_arrays, lstm_oracle
from tests.ops.table import Draw

OPTIONAL = [("w_i", "w_f", "w_o"), ("projection",), ("lengths",)]


def session_of(threads):
    return sn.Session(config=sn.ConfigProto(intra_op_parallelism_threads=threads))


@settings(max_examples=20, deadline=None, derandomize=True)
@given(
    st.integers(1, 70), st.integers(1, 80), st.integers(1, 80), st.integers(1, 4),
    st.lists(st.booleans(), min_size=3, max_size=3), st.booleans(),
)  # fmt: skip
def test_any_size_matches_plain_ops_on_any_number_of_threads(
    batch, units, outputs, steps, flags, reverse
):
    optional = [name for names, flag in zip(OPTIONAL, flags, strict=True) if flag for name in names]
    arrays = lstm_arrays(Draw(0), batch, units, optional, steps=steps, outputs=outputs)
    with sn.Graph().as_default():
        tensors = {name: sn.placeholder(x.dtype, x.shape) for name, x in arrays.items()}
        ys = sequence_lstm(LstmInputs(**tensors), reverse=reverse, cell_clip=1.5)
        xs = [x for x in tensors.values() if x.dtype.is_floating]
        fetches = [
            [*values, *sn.gradients([y * y for y in values], xs)]
            for values in (ys, unrolled_lstm(ys[0].op, ys[0].op.inputs))
        ]
        feeds = dict(zip(tensors.values(), arrays.values(), strict=True))
        wanted = session_of(1).run(fetches[1], feeds)
        for threads in (1, 3):
            for found, value in zip(
                session_of(threads).run(fetches[0], feeds), wanted, strict=True
            ):
                np.testing.assert_allclose(found, value, atol=1e-10)


def test_packed_weights_follow_their_variables():
    arrays = lstm_arrays(Draw(0), 2, 5, ["projection"])
    x = sn.placeholder(sn.float64)
    variables = {name: sn.Variable(value) for name, value in arrays.items() if name != "x"}
    y = sequence_lstm(LstmInputs(x, **variables))[0]
    with sn.Session() as session:
        session.run(sn.global_variables_initializer())
        for name in ("bias", "kernel", "projection"):
            arrays[name] = -arrays[name]
            variables[name].load(arrays[name])
            wanted = lstm_oracle(LstmInputs(**arrays))[0]
            np.testing.assert_allclose(session.run(y, {x: arrays["x"]}), wanted, atol=1e-12)


def test_gates_saturate_and_a_nan_stays_within_its_example():
    arrays = lstm_arrays(Draw(0), 4, 5, [])
    arrays["x"] *= np.array([1e30, 200, 1, np.nan])[:, None]
    tensors = {name: sn.placeholder(sn.float32, x.shape) for name, x in arrays.items()}
    feeds = dict(zip(tensors.values(), arrays.values(), strict=True))
    found = sn.Session().run(sequence_lstm(LstmInputs(**tensors)), feeds)
    for value, wanted in zip(found, lstm_oracle(LstmInputs(**arrays)), strict=True):
        np.testing.assert_allclose(value, wanted, atol=1e-4)
