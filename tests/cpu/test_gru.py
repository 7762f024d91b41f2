"""The GRU's kernels, over sizes and options that the op table does not reach."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import slimnet as sn
from slimnet._ops.gru import GruInputs, sequence_gru
from tests.cpu.composites import assert_kernels_match_spelling
from tests.ops.cases_gru import gru_arrays, gru_oracle
from tests.ops.table import Draw


@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    st.integers(1, 70), st.sampled_from([1, 7, 33, 64, 150]), st.integers(1, 4),
    st.sets(st.sampled_from(["inner_bias", "lengths"])), st.booleans(),
)  # fmt: skip
def test_any_size_matches_plain_ops_on_any_number_of_threads(
    batch, units, steps, optional, reverse
):
    arrays = gru_arrays(Draw(0), batch, units, sorted(optional), steps=steps)
    assert_kernels_match_spelling(
        lambda *x: sequence_gru(GruInputs(**dict(zip(arrays, x, strict=True))), reverse=reverse),
        list(arrays.values()),
    )


def test_packed_weights_follow_their_variables():
    arrays = gru_arrays(Draw(0), 2, 5, ["inner_bias"])
    x = sn.placeholder(sn.float64)
    variables = {name: sn.Variable(value) for name, value in arrays.items() if name != "x"}
    y = sequence_gru(GruInputs(x, **variables))[0]
    with sn.Session() as session:
        session.run(sn.global_variables_initializer())
        for name in ("bias", "kernel", "inner_bias"):
            arrays[name] = -arrays[name]
            variables[name].load(arrays[name])
            wanted = gru_oracle(GruInputs(**arrays))[0]
            np.testing.assert_allclose(session.run(y, {x: arrays["x"]}), wanted, atol=1e-12)


def test_a_training_plan_is_native_and_does_not_grow_with_its_steps():
    x = sn.placeholder(sn.float32, [None, None, 3])
    y, _ = sn.nn.dynamic_rnn(sn.nn.rnn_cell.GRUCell(8), x, dtype=sn.float32)
    step = sn.train.GradientDescentOptimizer(0.1).minimize(sn.reduce_sum(y * y))
    with sn.Session() as session:
        session.run(sn.global_variables_initializer())
        short, long = (session.explain(step, {x: np.ones((2, n, 3))}) for n in (500, 5000))
    assert " 0 of them not native" in long
    assert len(long.splitlines()) == len(short.splitlines()) < 60
