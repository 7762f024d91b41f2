"""Which value of a variable an op sees, and what a run leaves behind."""

import signal
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import slimnet as sn
from slimnet._ops.logic import Where


def started():
    session = sn.Session()
    session.run(sn.global_variables_initializer())
    return session


def test_a_read_sees_the_value_from_before_the_run():
    count = sn.Variable(1.0)
    write = count.assign(5.0)
    fetches = [write, count, count * 2]
    session = started()
    assert session.run(fetches) == [5, 1, 2]
    assert session.run(fetches) == [5, 5, 10]


def test_a_control_dependency_orders_a_read_after_a_write():
    count = sn.Variable(1.0)
    with sn.control_dependencies([sn.group(count.assign_add(1.0))]):
        after = count * 10
        with sn.control_dependencies(None):
            before = count * 10
    session = started()
    assert session.run(before) == 10
    assert session.run([before, after]) == [10, 20]
    assert session.run(count) == 2


def test_a_write_that_many_fetches_need_happens_once():
    count = sn.Variable(0)
    step = count.assign_add(1)
    session = started()
    assert session.run([step, step + 0, step.op, step]) == [1, 1, None, 1]
    assert session.run(count) == 1


def test_equal_writes_are_not_merged():
    count = sn.Variable(0)
    session = started()
    session.run([count.assign_add(1).op for _ in range(3)])
    assert session.run(count) == 3


def test_writes_can_be_chained_through_their_results():
    value = sn.Variable([1.0, 2.0])
    session = started()
    chained = sn.assign_add(sn.assign(value, [5.0, 6.0]), [1.0, 1.0])
    assert session.run(chained).tolist() == session.run(value).tolist() == [6, 7]


def test_three_variables_rotate_in_one_run():
    a, b, c = (sn.Variable(np.full((2, 2), n, np.float32)) for n in (1, 2, 3))
    rotate = sn.group(a.assign(b), b.assign(sn.reshape(sn.reshape(c, [4]), [2, 2])), c.assign(a))
    session = started()
    session.run(rotate)
    assert [x[0, 0] for x in session.run([a, b, c])] == [2, 3, 1]


def test_a_variable_can_take_its_own_transpose():
    start = np.arange(400.0).reshape(20, 20)
    value = sn.Variable(start)
    session = started()
    session.run(value.assign_add(sn.transpose(value)).op)
    np.testing.assert_array_equal(session.run(value), start + start.T)


def test_feeding_the_result_of_a_write_skips_the_write():
    value = sn.Variable(1.0)
    write = value.assign(2.0)
    session = started()
    assert session.run([write + 1, value], {write: 7}) == [8, 1]
    assert session.run(value) == 1


def test_feeding_a_variable_lasts_for_one_run():
    value = sn.Variable(1.0)
    session = started()
    assert session.run(value * 2, {value: 4}) == 8
    assert session.run(value * 2) == 2


def test_sessions_keep_their_own_values():
    value = sn.Variable(1.0)
    first, second = started(), started()
    first.run(value.assign(2.0))
    assert (first.run(value), second.run(value)) == (2, 1)


@pytest.mark.parametrize(
    "use", [lambda v: v, lambda v: v + 1, lambda v: v.assign_add(1.0), lambda v: v.assign(2 * v)]
)
def test_an_uninitialized_variable_cannot_be_read(use):
    with pytest.raises(sn.errors.FailedPreconditionError, match="uninitialized value weight"):
        sn.Session().run(use(sn.Variable(1.0, name="weight")))


def test_a_failed_initializer_leaves_the_variable_uninitialized():
    start = sn.placeholder(sn.float32, [])
    value = sn.Variable(sn.check_numerics(start, "start"))
    session = sn.Session()
    with pytest.raises(sn.errors.InvalidArgumentError):
        session.run(value.initializer, {start: np.nan})
    assert not session.run(sn.is_variable_initialized(value))
    session.run(value.initializer, {start: 1})
    assert session.run(sn.is_variable_initialized(value))


FAILURES = {
    "NaN values": lambda bad: sn.check_numerics(sn.sqrt(1 - sn.cast(bad, sn.float32)), "root"),
    "label value of 7": lambda bad: sn.nn.sparse_softmax_cross_entropy_with_logits(
        labels=[bad], logits=[[1.0, 2.0]]
    ),
    r"7 is not in \[0, 2\)": lambda bad: sn.gather([1.0, 2.0], bad),
    r"assertion failed: \[got\] \[7\]": lambda bad: sn.Assert(bad < 2, ["got", bad]),
    "division by zero": lambda bad: 1 // (7 - bad),
}


@pytest.mark.parametrize("message", FAILURES)
def test_a_run_that_fails_commits_nothing(message):
    bad = sn.placeholder(sn.int32, [])
    early, late = sn.Variable([0.0, 0.0]), sn.Variable(0)
    noise = sn.random_uniform([], seed=1)
    with sn.control_dependencies([early.assign_add([1.0, 1.0]) * 2, noise]):
        check = FAILURES[message](bad)
    step = [noise, sn.group(check, late.assign_add(1))]
    unbroken, session = started(), started()
    draws = [unbroken.run(step, {bad: 0})[0] for _ in range(2)]

    assert session.run(step, {bad: 0})[0] == draws[0]
    with pytest.raises(sn.errors.InvalidArgumentError, match=message):
        session.run(step, {bad: 7})
    assert (session.run(early).tolist(), session.run(late)) == ([1, 1], 1)
    assert session.run(step, {bad: 0})[0] == draws[1]


def test_ctrl_c_leaves_all_variables_in_step():
    first, second = sn.Variable(np.zeros((64, 64), np.float32)), sn.Variable(0.0)
    with sn.control_dependencies([first.assign_add(sn.ones([64, 64]))]):
        step = second.assign_add(1 + 0 * sn.reduce_sum(first @ first)).op
    session = started()
    session.run(step)
    # The processor-time timer, so that it goes off inside the loop however busy the machine is.
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        for _ in range(25):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_VIRTUAL, 0.001)
                while True:
                    session.run(step)
            values = session.run([first, second])
            assert np.all(values[0] == values[1])
    finally:
        signal.signal(signal.SIGVTALRM, previous)


def test_ctrl_c_while_a_shape_is_computed_commits_nothing():
    count, flags = sn.Variable(0), sn.placeholder(sn.bool, [2])
    fetches = [count.assign_add(1), sn.where(flags)]
    session = started()
    interrupted = mock.patch.object(Where, "compute", side_effect=KeyboardInterrupt)
    with interrupted, pytest.raises(KeyboardInterrupt):
        session.run(fetches, {flags: [True, False]})
    assert session.run(count) == 0
    assert session.run(fetches, {flags: [True, False]})[0] == 1


STATEMENTS = st.tuples(
    st.sampled_from(["assign", "assign_add", "assign_sub"]),
    st.integers(0, 2),
    st.integers(0, 2),
    st.sampled_from(["plain", "doubled", "viewed", "turned"]),
    st.booleans(),
    st.booleans(),
)


@settings(max_examples=150)
@given(st.lists(STATEMENTS, min_size=1, max_size=6))
def test_a_sequence_of_writes_matches_numpy(statements):
    """Each statement reads either the values from before the run, or those after all writes."""
    forms = {
        "plain": lambda xp, x: x,
        "doubled": lambda xp, x: x + x,
        "viewed": lambda xp, x: xp.reshape(xp.reshape(x, [4]), [2, 2]),
        "turned": lambda xp, x: xp.transpose(x),
    }
    values = list(np.arange(12.0).reshape(3, 2, 2) ** 2)
    with sn.Graph().as_default():
        variables = [sn.Variable(value) for value in values]
        writes, fetches = [], []
        for method, target, source, form, is_ordered, is_fetched in statements:
            with sn.control_dependencies(writes if is_ordered else None):
                operand = forms[form](sn, variables[source].value())
            writes.append(getattr(variables[target], method)(operand))
            fetches.append(writes[-1] if is_fetched else writes[-1].op)
        session = started()
    for _ in range(2):
        before, results = list(values), session.run(fetches)
        for (method, target, source, form, is_ordered, _), result in zip(
            statements, results, strict=True
        ):
            operand = forms[form](np, (values if is_ordered else before)[source])
            sign = {"assign": 0, "assign_add": 1, "assign_sub": -1}[method]
            values[target] = values[target] + sign * operand if sign else operand
            assert result is None or np.array_equal(result, values[target])
        np.testing.assert_array_equal(session.run(variables), values)
