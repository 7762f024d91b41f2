"""Eager mode."""

import gc
import threading
import weakref

import numpy as np
import pytest

import slimnet as sn
from slimnet import slim


def test_tensors_have_values_within_the_block_and_keep_them():
    with sn.eager():
        y = sn.nn.relu(sn.constant([[-1.0, 2.0]]) @ np.eye(2))
    y.numpy()[:] = 9
    np.testing.assert_array_equal((y + 1).numpy(), np.float32([[1, 3]]), strict=True)
    assert sn.get_default_graph().get_operations() == []
    with pytest.raises(TypeError, match="has no value"):
        sn.constant(1.0).numpy()


def test_a_scalar_serves_as_a_python_number():
    with sn.eager():
        two = sn.constant(1) + 1
        assert (bool(two == 2), float(two), "abc"[two], f"{two:.1f}") == (True, 2, "c", "2.0")
        assert two != None  # noqa: E711


def test_other_threads_go_on_building_graphs():
    made = []
    with sn.eager():
        thread = threading.Thread(target=lambda: made.append(sn.constant(1.0)))
        thread.start()
        thread.join()
    assert made[0].graph is sn.get_default_graph()


def test_a_read_keeps_the_value_of_its_time():
    with sn.eager():
        count = sn.Variable(1.0)
        before = count.value()
        count.assign_add(sn.placeholder_with_default(2.0, None))
        assert (before.numpy(), count.numpy(), (count * 1).numpy()) == (1, 3, 3)


def network_loss(x):
    with sn.variable_scope("net", reuse=sn.AUTO_REUSE, initializer=sn.ones_initializer()):
        start = sn.constant_initializer(np.linspace(-1, 1, 18))
        x = slim.conv2d(x, 2, 3, weights_initializer=start, normalizer_fn=slim.batch_norm)
        return sn.reduce_mean(sn.square(slim.flatten(slim.max_pool2d(x, 2)) - 0.3))


def test_training_takes_the_steps_that_a_session_does_from_block_to_block():
    x = np.random.default_rng(0).normal(size=(4, 6, 6, 1)).astype(np.float32)
    optimizer = sn.train.AdamOptimizer(0.1)
    step = slim.learning.create_train_op(network_loss(x), optimizer, global_step=None)
    with sn.Session() as session:
        session.run(sn.global_variables_initializer())
        for _ in range(3):
            session.run(step)
        expected = session.run({v.name: v for v in sn.model_variables()})
    for _ in range(3):
        with sn.eager():
            optimizer.minimize(lambda: network_loss(x))
            actual = {v.name: v.numpy() for v in sn.model_variables()}
    assert actual.keys() == expected.keys()
    for name, value in actual.items():
        np.testing.assert_allclose(value, expected[name], atol=1e-5)


def test_gradients_by_a_constant_are_refused_and_value_and_grad_gives_them():
    with sn.eager():
        x = sn.constant([1.0, 2.0])
        with pytest.raises(RuntimeError, match="value_and_grad"):
            sn.gradients(x * x, x)
        assert sn.value_and_grad(lambda x: x @ x)(x)[1].numpy().tolist() == [2, 4]


def test_only_the_branch_taken_runs():
    with sn.eager():
        count = sn.Variable(0)
        sn.cond(count < 1, lambda: count.assign_add(1), lambda: count.assign_add(10))
        assert count.numpy() == 1


def test_a_seed_repeats_the_draws_and_each_draw_is_new():
    runs = []
    for _ in range(2):
        with sn.eager():
            sn.set_random_seed(3)
            runs.append([sn.nn.dropout(sn.random_normal([20]), rate=0.5).numpy() for _ in range(2)])
    assert np.array_equal(*runs) and not np.array_equal(*runs[0])


def test_a_bad_value_raises_at_once():
    with sn.eager():
        with pytest.raises(sn.errors.InvalidArgumentError, match="NaN"):
            sn.check_numerics(sn.log(-1.0), "oops")
        with pytest.raises(sn.errors.InvalidArgumentError, match="oops"):
            sn.Assert(False, ["oops"])
        with pytest.raises(RuntimeError, match="no placeholders"):
            sn.placeholder(sn.float32)
        with pytest.raises(RuntimeError, match="does not collect"):
            sn.losses.get_total_loss()


def test_a_loop_holds_no_earlier_values():
    with sn.eager():
        x, weights = sn.zeros([3]) + 1, sn.Variable([1.0, 2.0, 3.0])
        loss = sn.reduce_sum(weights * weights)
        earlier = weakref.ref(x.static_value), weakref.ref(loss.static_value)
        sn.train.MomentumOptimizer(0.1, 0.9).minimize(loss)
        x, loss = x + 1, None
        assert earlier[0]() is None
        gc.collect()
        assert earlier[1]() is None


def test_a_traced_function_takes_an_eager_tensor_as_a_constant_but_no_variable():
    with sn.eager():
        offset, weight = sn.constant(1.0), sn.Variable(2.0)
    assert sn.function(lambda x: offset + x)(np.float32(2)) == 3
    with pytest.raises(ValueError, match="would be frozen"):
        sn.function(lambda x: x * weight)(np.float32(2))
