"""Training a table that is read by rows."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import slimnet as sn
from slimnet import errors, train

OPTIMIZERS = {
    "descent": lambda: train.GradientDescentOptimizer(0.1),
    "momentum": lambda: train.MomentumOptimizer(0.1, 0.9),
    "Adagrad": lambda: train.AdagradOptimizer(0.1),
    "RMSProp": lambda: train.RMSPropOptimizer(0.1, momentum=0.5, centered=True),
    "Adam": lambda: train.AdamOptimizer(0.1),
}


def started(threads=0):
    session = sn.Session(config=sn.ConfigProto(intra_op_parallelism_threads=threads))
    session.run(sn.global_variables_initializer())
    return session


def test_momentum_moves_a_row_only_in_the_steps_that_read_it():
    table, ids = sn.Variable(sn.ones([3, 2])), sn.placeholder(sn.int32, [4])
    step = train.MomentumOptimizer(0.1, 0.9).minimize(sn.nn.embedding_lookup(table, ids))
    session = started()
    for row in [0] + [1] * 11:
        session.run(step, {ids: [row] * 4})
    np.testing.assert_allclose(session.run(table)[[0, 2]], [[0.6, 0.6], [1, 1]], 1e-6)


def test_eager_mode_moves_the_same_rows():
    with sn.eager():
        table, optimizer = sn.Variable(sn.ones([3, 2])), train.MomentumOptimizer(0.1, 0.9)
        for row in 0, 1, 1:
            pairs = optimizer.compute_gradients(sn.gather(table, [row] * 4))
            optimizer.apply_gradients(pairs)
        np.testing.assert_allclose(table.numpy()[:, 0], [0.6, -0.16, 1], 1e-5)
        grad = pairs[0][0]
        assert grad.indices.numpy().tolist() == [1] * 4 and (grad == 4)[:, 0].numpy().sum() == 1


@pytest.mark.parametrize("n_parts", [1, 3])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_clipped_step_has_no_tensor_of_the_size_of_the_table_and_one_plan(name, n_parts):
    partitioner = sn.fixed_size_partitioner(n_parts)
    table = sn.get_variable("table", [90_000, 4], partitioner=partitioner)
    ids = sn.placeholder(sn.int64, [None, 2])
    loss = sum(sn.reduce_sum(sn.nn.embedding_lookup(table, x) ** 2) for x in (ids, ids + 1))
    optimizer = train.MultitaskOptimizerWrapper(OPTIMIZERS[name]())
    pairs, _ = train.clip_gradients_by_global_norm(optimizer.compute_gradients(loss), 1.0)
    step, session = optimizer.apply_gradients(pairs), started()
    for batch in np.random.default_rng(0).integers(0, 5, (4, 8, 2)):
        session.run(step, {ids: batch})
    (plan,) = session._plans.values()
    assert plan.memory.arena_bytes + plan.memory.held_bytes + plan.scratch_bytes < 30_000
    assert all(entry.is_native for entry in plan.parts["commit"])


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_threads_change_no_bit_and_a_step_that_reads_every_row_is_the_dense_one(name):
    rng = np.random.default_rng(0)
    start, ids = rng.normal(size=(700, 300)), rng.permutation(2100) % 700
    tables, goal = [sn.Variable(start) for _ in range(2)], rng.normal(size=(2100, 300))
    # Arithmetic on the table makes the gradient a plain tensor.
    reads = sn.gather(tables[0], ids), sn.gather(tables[1] * 1, ids)
    step = OPTIMIZERS[name]().minimize(sum((read - goal) ** 2 for read in reads))
    results = []
    for session in started(1), started(3):
        for _ in range(2):
            session.run(step)
        results.append(session.run(tables))
    np.testing.assert_array_equal(*results)
    np.testing.assert_allclose(*results[0], 0, 1e-12)


@given(st.integers(1, 70_000), st.integers(0, 40), st.integers(0, 2**32))
def test_adam_treats_the_rows_that_were_not_read_as_having_a_gradient_of_zero(n_rows, n, seed):
    rng = np.random.default_rng(seed)
    with sn.Graph().as_default():
        tables = [sn.Variable(sn.ones([n_rows], sn.float64)) for _ in range(2)]
        ids = sn.placeholder(sn.int32, [None])
        grad = sn.IndexedSlices(rng.normal(size=n), ids, [n_rows])
        step = train.AdamOptimizer(0.1).apply_gradients(zip([grad, grad + 0], tables, strict=True))
        session = started(2)
        for _ in range(2):
            session.run(step, {ids: rng.choice([0, n_rows - 1, *rng.integers(0, n_rows, 9)], n)})
        np.testing.assert_allclose(*session.run(tables), 0, 1e-12)


def test_a_gradient_of_rows_serves_as_any_tensor():
    table = sn.Variable(np.arange(6.0).reshape(3, 2))
    (grad,) = sn.gradients(sn.gather(table, [2, 0, 2]) ** 3, table)
    whole = 3 * np.arange(6.0).reshape(3, 2) ** 2 * [[1], [0], [2]]
    assert isinstance(grad, sn.Tensor) and grad.shape == [3, 2] and grad.op.outputs[0] is grad
    limits = np.arange(6.0).reshape(3, 2) * 10
    pairs = [
        (grad, whole),
        (grad * table + 1, whole * np.arange(6).reshape(3, 2) + 1),
        (sn.reshape(grad, [-1]), whole.ravel()),
        (np.sum(grad, 0), whole.sum(0)),
        (sn.cast(grad, sn.bool), whole != 0),
        (sn.clip_by_value(grad, 0, limits), np.minimum(whole, limits)),
        (sn.gradients(grad, table)[0], 6 * np.arange(6.0).reshape(3, 2) * [[1], [0], [2]]),
    ]
    session = started()
    for tensor, wanted in pairs:
        np.testing.assert_allclose(session.run(tensor), wanted)


@pytest.mark.parametrize(
    "read",
    [
        lambda x: x[np.array([0, 0])],
        lambda x: np.repeat(x, 2, 0),
        lambda x: np.pad(x, 1, "edge"),
        lambda x: sn.pad(x, [[1, 1], [0, 0]], "REFLECT"),
    ],
)
def test_numpys_indexing_and_padding_have_plain_gradients(read):
    table = sn.Variable(sn.ones([3, 2]))
    assert not isinstance(sn.gradients(read(table), table)[0], sn.IndexedSlices)


def test_an_optimizer_with_only_a_dense_rule_gets_the_whole_gradient():
    class Decaying(train.Optimizer):
        def _apply_dense(self, grad, var):
            return var.assign(0.5 * var - grad)

    table = sn.Variable([8.0, 8.0, 8.0])
    step, session = Decaying(False, "Decaying").minimize(sn.gather(table, [2, 2])), started()
    session.run(step)
    assert session.run(table).tolist() == [4, 4, 2]


@pytest.mark.parametrize("has_own_rule", [False, True])
def test_rows_of_zeros_leave_the_table_of_an_idle_task_alone(has_own_rule):
    class Own(train.MomentumOptimizer):
        def _apply_sparse(self, grad, var):
            return super()._apply_sparse(sn.scalar_mul(2, grad), var)

    table, weight = sn.Variable([0.0, 0.0]), sn.placeholder(sn.float32, [])
    optimizer = (Own if has_own_rule else train.MomentumOptimizer)(1.0, 0.5)
    step = train.MultitaskOptimizerWrapper(optimizer).minimize(weight * sn.gather(table, [1]))
    session = started()
    for value in 1, 0, 1:
        session.run(step, {weight: value})
    assert session.run(table).tolist() == [0, -2.5 * (1 + has_own_rule)]


def test_replicas_take_the_step_of_one_whole_batch():
    def trained(n_replicas):
        with sn.Graph().as_default():
            strategy = sn.distribute.MirroredStrategy([f"CPU:{n}" for n in range(n_replicas)])
            table, ids = sn.Variable(np.arange(1.0, 7.0)), sn.placeholder(sn.int32, [4])
            optimizer = train.MomentumOptimizer(0.1, 0.9)

            def step(own):
                pairs = optimizer.compute_gradients(sn.gather(table, own) ** 2)
                return optimizer.apply_gradients(train.clip_gradients_by_global_norm(pairs, 1)[0])

            update = strategy.run(step, [sn.distribute.PerReplica(sn.split(ids, n_replicas))])
            session = started()
            for batch in [0, 1, 1, 0], [2, 2, 2, 3], [0, 4, 4, 4]:
                session.run(update, {ids: batch})
            return session.run(table)

    np.testing.assert_allclose(trained(2), trained(1), 1e-12)


@pytest.mark.parametrize("index", [-1, 3])
@pytest.mark.parametrize(
    "write",
    [
        lambda x, at: sn.scatter_update(x, at, [1.0, 1.0]),
        lambda x, at: sn.scatter_add(x, at, [1.0, 1.0]),
        lambda x, at: train.AdamOptimizer().apply_gradients(
            [(sn.IndexedSlices([1.0, 1.0], at), x)]
        ),
    ],
)
def test_a_row_out_of_range_is_named_and_no_variable_changes(write, index):
    table, count, at = sn.Variable(sn.zeros([3])), sn.Variable(0), sn.placeholder(sn.int32, [2])
    step, session = sn.group(count.assign_add(1), write(table, at)), started()
    with pytest.raises(errors.InvalidArgumentError, match=rf"index {index} is not in \[0, 3\)"):
        session.run(step, {at: [0, index]})
    assert not session.run(table).any() and not session.run(count)


def test_rows_that_do_not_fit_the_variable_are_refused():
    table, optimizer = sn.Variable(sn.zeros([3, 2])), train.GradientDescentOptimizer(1.0)
    with pytest.raises(ValueError, match=r"shape \(3, 2\) cannot take the rows"):
        optimizer.apply_gradients([(sn.IndexedSlices([[1.0]], [0]), table)])
    with pytest.raises(ValueError, match="GatherGrad"):
        sn.IndexedSlices([[1.0, 1.0]], [0, 1], [3, 2])


@pytest.mark.parametrize(("strategy", "rows"), [("mod", [0, 3, 1, 4, 2, 5]), ("div", range(6))])
def test_a_partitioned_table_is_read_by_its_strategy(strategy, rows):
    partitioner, ids = sn.fixed_size_partitioner(2), sn.placeholder(sn.int32, [None])
    table = sn.get_variable("table", initializer=np.arange(6.0), partitioner=partitioner)
    found, session = sn.nn.embedding_lookup(table, ids, strategy), started()
    assert session.run(found, {ids: range(6)}).tolist() == list(rows)
    for bad in -1, 6, 7:
        with pytest.raises(errors.InvalidArgumentError, match=rf"index {bad} is not in \[0, 6\)"):
            session.run(found, {ids: [0, bad]})


@pytest.mark.parametrize("max_norm", [0.5, np.inf])
def test_max_norm_leaves_a_row_of_zeros_its_gradient(max_norm):
    table = sn.Variable(sn.zeros([2, 3]))
    (grad,) = sn.gradients(sn.nn.embedding_lookup(table, [1], max_norm=max_norm), table)
    assert started().run(grad).tolist() == [[0] * 3, [1] * 3]
