import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import slimnet as sn
from slimnet import slim


def started():
    session = sn.Session()
    session.run(sn.global_variables_initializer())
    return session


def test_only_the_taken_branch_writes():
    flag, yes, no = sn.placeholder(sn.bool, []), sn.Variable(0), sn.Variable(0.0)
    step = sn.cond(flag, lambda: yes.assign_add(1).op, lambda: sn.group(no.assign_add(1.0)))
    session = started()
    for value in (True, False, True, True):
        session.run(step, {flag: value})
    assert session.run([yes, no]) == [3, 1]


def test_a_branch_reads_what_it_wrote_and_later_ops_do_too():
    total = sn.Variable(1.0)

    def grow():
        with sn.control_dependencies([total.assign(10 * total)]):
            return total + 1

    inside = sn.cond(total < 50, grow, lambda: -total)
    with sn.control_dependencies([inside]):
        after = total + 0
    session = started()
    assert [session.run([inside, after]) for _ in range(3)] == [[11, 10], [101, 100], [-100, 100]]


def test_the_other_branch_raises_nothing():
    x = sn.placeholder(sn.float32)

    def matrix():
        with sn.control_dependencies([sn.assert_positive(x)]):
            return sn.check_numerics(sn.log(sn.matmul(x, x)), "bad")

    y = sn.cond(sn.equal(sn.rank(x), 2), matrix, lambda: x)
    assert y.shape.rank is None
    assert sn.Session().run(y, {x: -1}) == -1
    with pytest.raises(sn.errors.InvalidArgumentError, match="x > 0"):
        sn.Session().run(y, {x: [[-1]]})


@given(st.floats(-3, 3).filter(lambda x: abs(x) > 0.01))
def test_nested_branches_have_exact_first_and_second_derivatives(value):
    with sn.Graph().as_default():
        x = sn.placeholder(sn.float64, [])
        y = sn.cond(
            x > 0, lambda: sn.cond(x > 1, lambda: sn.log(x), lambda: x**3), lambda: sn.sqrt(-x)
        )
        (slope,) = sn.gradients(y + x, x)
        found = sn.Session().run([slope, *sn.gradients(slope, x)], {x: value})
    if value > 0:
        expected = [1 / value, -(value**-2)] if value > 1 else [3 * value**2, 6 * value]
    else:
        expected = [-0.5 * (-value) ** -0.5, -0.25 * (-value) ** -1.5]
    np.testing.assert_allclose(found, np.add(expected, [1, 0]), atol=1e-12)


def test_variables_made_in_a_branch_exist_and_get_zero_gradients_on_the_other():
    flag, x = sn.placeholder(sn.bool, []), sn.ones([1, 2])
    y = sn.cond(flag, lambda: slim.linear(x, 2, weights_regularizer=sn.nn.l2_loss), lambda: x)
    grads, session = sn.gradients(y, sn.trainable_variables()), started()
    assert [grad.sum() for grad in session.run(grads, {flag: True})] == [4, 2]
    assert [abs(grad).sum() for grad in session.run(grads, {flag: False})] == [0, 0]
    assert session.run(sn.losses.get_regularization_loss()) > 0
    with pytest.raises(ValueError, match="within a branch"):
        sn.cond(flag, lambda: sn.Variable(sn.zeros([])), lambda: 0.0)


def test_waiting_for_updates_of_the_other_branch_does_not_cancel_a_step():
    flag, x, count = sn.placeholder(sn.bool, []), sn.constant([[1.0], [3.0]]), sn.Variable(0)
    sn.cond(flag, lambda: slim.batch_norm(x, 0.5), lambda: x)
    with sn.control_dependencies(sn.get_collection(sn.GraphKeys.UPDATE_OPS)):
        step = count.assign_add(1)
    session = started()
    assert [session.run(step, {flag: value}) for value in (False, True, False)] == [1, 2, 3]
    assert session.run(slim.get_unique_variable("BatchNorm/moving_mean")) == [1]


def test_a_random_predicate_agrees_with_its_branch_and_moves_on():
    sn.set_random_seed(0)
    draw = sn.random_uniform([])
    y, session = sn.cond(draw < 0.5, lambda: -draw, lambda: draw), sn.Session()
    pairs = [session.run([draw, y]) for _ in range(20)]
    assert all(y == (-draw if draw < 0.5 else draw) for draw, y in pairs)
    assert len({y for _, y in pairs}) == 20


def test_many_conds_on_one_flag_need_few_plans():
    flag, y = sn.placeholder(sn.bool, []), sn.constant(0.0)
    for _ in range(100):
        y = sn.cond(flag, lambda y=y: y + 1, lambda y=y: y - 1)
    session = sn.Session()
    assert [session.run(y, {flag: value}) for value in (True, False)] == [100, -100]
    assert len(session._plans.values()) <= 4


def test_structures_pair_up_by_key_and_keep_what_shapes_agree_on():
    flag = sn.placeholder(sn.bool, [])
    result = sn.cond(
        flag,
        lambda: {"a": sn.ones([2, 3]), "b": (1, "yes")},
        lambda: {"b": (2, "no"), "a": sn.ones([5, 3])},
    )
    assert result["a"].shape.as_list() == [None, 3]
    assert sn.Session().run(result["b"], {flag: False}) == (2, b"no")
    assert isinstance(sn.cond(flag, lambda: [1], lambda: [2]), sn.Tensor)
    assert isinstance(sn.cond(flag, lambda: [1], lambda: [2], strict=True), list)


def test_fetching_from_the_other_branch_is_an_error():
    flag, inside = sn.placeholder(sn.bool, []), []
    sn.cond(flag, lambda: inside.append(sn.constant(1, name="one")) or inside, lambda: 0)
    assert sn.Session().run(inside, {flag: True}) == [1]
    with pytest.raises(sn.errors.InvalidArgumentError, match="cond/one:0 has no value"):
        sn.Session().run(inside, {flag: False})


@pytest.mark.parametrize(
    ("pred", "if_true", "if_false", "error"),
    [
        (True, 1, 2, TypeError),
        (np.float32(1), 1, 2, TypeError),
        (np.array([True, False]), 1, 2, ValueError),
        (np.True_, 1, 2.0, ValueError),
        (np.True_, [1, 2], 2, ValueError),
        (np.True_, None, None, ValueError),
    ],
)
def test_bad_conds_are_refused(pred, if_true, if_false, error):
    with pytest.raises(error):
        sn.cond(pred, lambda: if_true, lambda: if_false)


def test_a_fed_predicate_must_be_a_scalar():
    flag = sn.placeholder(sn.bool)
    with pytest.raises(sn.errors.InvalidArgumentError, match="must be a scalar"):
        sn.Session().run(sn.cond(flag, lambda: 1, lambda: 2), {flag: [True, False]})


@pytest.mark.parametrize(
    ("name", "args", "good", "bad"),
    [
        ("assert_equal", (2,), [2, 2], [2, 3]),
        ("assert_none_equal", (2,), [1, 3], [1, 2]),
        ("assert_less", (2,), [1], [2]),
        ("assert_less_equal", (2,), [2], [np.nan]),
        ("assert_greater", (2,), [3], [2]),
        ("assert_greater_equal", (2,), [2], [1]),
        ("assert_positive", (), [], [0]),
        ("assert_negative", (), [-1], [0]),
        ("assert_non_negative", (), [0], [-1]),
        ("assert_non_positive", (), [0], [1]),
        ("assert_near", (2, 0.1), [2.1], [2.3]),
        ("assert_rank", (1,), [1], [[1]]),
        ("assert_rank_at_least", (1,), [[1]], 1),
    ],
)
def test_a_failed_assertion_stops_the_run_with_its_message(name, args, good, bad):
    x, count = sn.placeholder(sn.float32), sn.Variable(0)
    step = [count.assign_add(1), getattr(sn, name)(x, *args, message="my words")]
    session = started()
    session.run(step, {x: good})
    with pytest.raises(sn.errors.InvalidArgumentError, match="my words"):
        session.run(step, {x: bad})
    assert session.run(count) == 1


def test_certain_failures_raise_at_once_but_a_plain_assert_waits_for_its_branch():
    with pytest.raises(sn.errors.InvalidArgumentError, match=r"x == y.*\[1 2\]"):
        sn.assert_equal([1, 2], 1)
    with pytest.raises(ValueError, match="must have rank 2"):
        sn.assert_rank(sn.ones([3]), 2)
    flag = sn.placeholder(sn.bool, [])
    step = sn.cond(flag, lambda: sn.Assert(False, ["reached"]), sn.no_op)
    sn.Session().run(step, {flag: False})
    with pytest.raises(sn.errors.InvalidArgumentError, match="reached"):
        sn.Session().run(step, {flag: True})
