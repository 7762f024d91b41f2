"""Replicas in one process."""

import threading

import numpy as np
import pytest

import slimnet as sn
from slimnet import distribute, slim
from slimnet._training.strategies import share_of_cores
from slimnet.distribute import MirroredStrategy, PerReplica

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(5, 3)).astype(np.float32), RNG.normal(size=(5, 2)).astype(np.float32)


def mirrored(n_replicas):
    return MirroredStrategy([f"CPU:{index}" for index in range(n_replicas)])


def loss_of(x, y):
    start, penalty = sn.constant_initializer(np.linspace(-1, 1, 6)), slim.l2_regularizer(0.1)
    with slim.arg_scope([slim.fully_connected], weights_initializer=start):
        hidden = slim.fully_connected(x, 2, sn.tanh, weights_regularizer=penalty)
        output = slim.fully_connected(slim.fully_connected(hidden, 3, None), 2, None)
    loss = sn.nn.compute_average_loss(sn.square(output - y), global_batch_size=len(X))
    sn.losses.add_loss(loss + sn.nn.scale_regularization_loss(sn.losses.get_regularization_loss()))
    return sn.losses.get_total_loss(add_regularization_losses=False)


def minimize(optimizer, loss):
    return optimizer.minimize(loss, sn.train.get_or_create_global_step())


def clip_together(optimizer, loss):
    pairs, _ = sn.train.clip_gradients_by_global_norm(optimizer.compute_gradients(loss), 0.1)
    return optimizer.apply_gradients(pairs)


def clip_and_scale(optimizer, loss):
    variables = sn.trainable_variables()
    grads, _ = sn.clip_by_global_norm(sn.gradients(loss, variables), 0.1)
    return optimizer.apply_gradients(zip([3 * grad for grad in grads], variables, strict=True))


def clip_each(optimizer, loss):
    return slim.learning.create_train_op(loss, optimizer, clip_gradient_norm=0.1)


def wrapped(optimizer, loss):
    return sn.train.MultitaskOptimizerWrapper(optimizer).minimize(loss)


def trained(strategy, update):
    def share(context):
        parts = np.array_split(np.arange(len(X)), context.num_replicas_in_sync)
        return X[parts[context.replica_id_in_sync_group]], Y[
            parts[context.replica_id_in_sync_group]
        ]

    optimizer = sn.train.MomentumOptimizer(0.1, 0.9)
    with sn.Session(graph=sn.Graph()) as session:
        batch = strategy.experimental_distribute_values_from_function(share)
        step = strategy.run(lambda x, y: update(optimizer, loss_of(x, y)), batch)
        session.run(sn.global_variables_initializer())
        for _ in range(3):
            session.run(strategy.experimental_local_results(step))
        return session.run({variable.name: variable for variable in sn.global_variables()})


@pytest.mark.parametrize("n_replicas", [2, 6])
@pytest.mark.parametrize("update", [minimize, clip_together, clip_and_scale, clip_each, wrapped])
def test_uneven_and_empty_shares_give_the_update_of_one_device(update, n_replicas):
    expected, actual = (
        trained(s, update) for s in (distribute.get_strategy(), mirrored(n_replicas))
    )
    assert actual.keys() == expected.keys()
    for name, value in actual.items():
        np.testing.assert_allclose(value, expected[name], atol=1e-6, err_msg=name)


def test_an_eager_step_updates_once_by_the_sum():
    strategy, optimizer = mirrored(2), sn.train.GradientDescentOptimizer(1.0)
    with sn.eager(), strategy.scope():
        weight = sn.Variable(0.0)
        strategy.run(lambda x: optimizer.minimize(weight * x), [PerReplica([1.0, 10.0])])
        assert weight.numpy() == -11


def test_the_update_waits_for_what_each_replica_waits_for():
    strategy, optimizer = mirrored(3), sn.train.GradientDescentOptimizer(1.0)
    weight, count = sn.Variable(0.0), sn.Variable(0)

    def step():
        pairs = optimizer.compute_gradients(2 * weight)
        with sn.control_dependencies([count.assign_add(1)]):
            return optimizer.apply_gradients(pairs)

    with sn.Session() as session:
        update = strategy.run(step)
        session.run(sn.global_variables_initializer())
        session.run(update)
        assert session.run([weight, count]) == [-6, 3]


@pytest.mark.parametrize(
    ("kind", "axis", "expected"), [("SUM", 0, [9, 12]), ("mean", 0, [3, 4]), ("MEAN", (0, 1), 3.5)]
)
def test_reducing_an_axis_counts_each_example_once(kind, axis, expected):
    value = PerReplica([np.array([[1.0, 2], [3, 4]]), np.array([[5.0, 6]]), np.zeros((0, 2))])
    assert sn.Session().run(mirrored(3).reduce(kind, value, axis)).tolist() == expected


def test_a_value_that_all_replicas_share_counts_for_each():
    strategy, one = mirrored(2), sn.constant(1.0)
    value = strategy.run(lambda: {"same": one})
    assert strategy.experimental_local_results(value) == ({"same": one},)
    totals = [strategy.reduce(kind, value) for kind in distribute.ReduceOp]
    assert sn.Session().run(totals) == [{"same": 2}, {"same": 1}]


def test_contexts_follow_scope_and_run():
    def where():
        return distribute.get_strategy(), distribute.in_cross_replica_context()

    strategy, default = mirrored(2), distribute.get_strategy()
    with strategy.scope():
        assert where() == (strategy, True) and distribute.get_replica_context() is None
        assert strategy.run(where) == (strategy, False)
        with pytest.raises(RuntimeError, match="Mixing"), mirrored(2).scope():
            pass
    assert where() == default.run(where) == (default, False)
    assert strategy.run(lambda: sn.constant(0).device).values == ("/device:CPU:0", "/device:CPU:1")


def meet():
    return distribute.get_replica_context().all_reduce("SUM", 1.0)


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        (lambda index: 1 / (1 - index) + meet(), ZeroDivisionError, "division"),
        (lambda index: index and meet(), RuntimeError, "different number of merge_call"),
        (lambda index: sn.Variable(1.0), ValueError, "replicas share their variables"),
        (lambda index: distribute.get_strategy().run(meet), RuntimeError, "cross-replica context"),
    ],
)
def test_an_error_in_one_replica_reaches_the_caller_and_ends_the_others(body, error, message):
    n_threads = threading.active_count()
    with pytest.raises(error, match=message):
        mirrored(2).run(body, [PerReplica([0, 1])])
    assert threading.active_count() == n_threads and not distribute.has_strategy()


@pytest.mark.parametrize("devices", [[], ["TPU:0"], ["CPU:0", "GPU:0"], "CPU:0"])
def test_devices_that_one_process_cannot_drive_are_refused(devices):
    with pytest.raises((TypeError, ValueError), match=r"device|GPU"):
        MirroredStrategy(devices)


@pytest.mark.parametrize(
    ("ranks", "quota", "expected"),
    [
        ([range(16)] * 4, np.inf, 4),
        ([range(8), range(8, 16)], np.inf, 8),
        ([range(64)] * 2, 8, 4),
        ([range(2)] * 3, np.inf, 1),
    ],
)
def test_ranks_share_the_cores_that_they_have_in_common(ranks, quota, expected):
    assert share_of_cores(set(ranks[0]), list(map(set, ranks)), quota) == expected
