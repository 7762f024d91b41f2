"""Tables that are read by rows: their gradients, updates and partitions, against TensorFlow's."""

import numpy as np
import pytest
from tensorflow.python.ops import control_flow_util

import slimnet as sn
from tests.oracles.test_training_against_tensorflow import OPTIMIZERS, all_values, assert_close
from tests.oracles.twins import LIBRARIES, tf, tf_slim

N_ROWS, WIDTH = 23, 3
START = np.random.default_rng(0).normal(size=(N_ROWS, WIDTH))


@pytest.fixture(autouse=True)
def _as_in_tensorflow_1(monkeypatch):
    monkeypatch.setattr(control_flow_util, "ENABLE_CONTROL_FLOW_V2", False)
    # TF-Slim looks for this where older versions of TensorFlow had it.
    monkeypatch.setattr(tf_slim.learning.ops, "IndexedSlices", tf.IndexedSlices, raising=False)


def momentum(lib):
    return lib.train.MomentumOptimizer(1 / 64, 0.875)


def lookup(lib, table, ids):
    return lib.nn.embedding_lookup(table, ids)


def assert_same_training(
    read=lookup, optimizer=momentum, change=None, dtype="float64", partitioner=None, resource=False
):
    """Take twelve steps on ids that repeat within a batch and skip most rows, in both libraries."""

    def trained(lib, slim):
        rng = np.random.default_rng(1)
        with lib.Graph().as_default(), lib.Session() as session:
            table = lib.get_variable(
                "table", START.shape, dtype, lib.zeros_initializer(), use_resource=resource,
                partitioner=partitioner and lib.fixed_size_partitioner(*partitioner),
            )  # fmt: skip
            gain = lib.Variable(np.ones(WIDTH, dtype), name="gain", use_resource=resource)
            ids = lib.placeholder("int32", [None, 3])
            rule = optimizer(lib)
            pairs = rule.compute_gradients(lib.reduce_sum(lib.sin(read(lib, table, ids) * gain)))
            kinds = [isinstance(grad, lib.IndexedSlices) for grad, _ in pairs]
            step = rule.apply_gradients(change(lib, slim, pairs) if change else pairs)
            session.run(lib.global_variables_initializer())
            for part in table if partitioner else [table]:
                part.load(rng.normal(size=part.shape), session)
            for _ in range(12):
                session.run(step, {ids: rng.choice(rng.choice(N_ROWS, 4), (2, 3))})
            return kinds, all_values(lib, session)

    (kinds, values), (wanted_kinds, wanted) = (trained(*pair) for pair in LIBRARIES)
    assert kinds == wanted_kinds
    assert_close(values, wanted, 2e-5 if dtype == "float32" else 1e-6)


@pytest.mark.parametrize(("dtype", "resource"), [("float32", True), ("float64", False)])
@pytest.mark.parametrize("partitioner", [None, [3]])
@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
def test_every_optimizer_moves_the_same_rows_and_slots(name, options, partitioner, dtype, resource):
    def optimizer(lib):
        return getattr(lib.train, name)(1 / 64, **options)

    assert_same_training(lookup, optimizer, None, dtype, partitioner, resource)


class Lookup:
    """A cell that reads a table at each step."""

    state_size = output_size = WIDTH

    def __init__(self, lib, table):
        self.lib, self.table = lib, table

    def zero_state(self, batch_size, dtype):
        return self.lib.zeros([batch_size, WIDTH], dtype)

    def __call__(self, ids, state):
        return [self.lib.tanh(state + self.lib.gather(self.table, ids[:, 0]))] * 2


def even(lib, ids):
    return lib.equal(ids[0, 0] % 2, 0)


def in_a_cell(lib, table, ids):
    # TensorFlow's loop starts its gradient with zeros for row 0, which so always counts as read.
    steps = lib.concat([ids, ids[:, :1] * 0], 1)[..., None]
    return lib.nn.dynamic_rnn(Lookup(lib, table), steps, dtype="float64")[0]


READS = {
    "gather": lambda lib, t, i: lib.gather(t, i),
    "one id": lambda lib, t, i: lib.gather(t, i[0, 0]),
    "twice": lambda lib, t, i: lib.gather(t, i) * lib.gather(t, lib.cast(i[::-1], "int64")),
    "tied to a dense layer": lambda lib, t, i: lib.gather(t, i) * lib.reduce_mean(t, 0),
    "scaled first": lambda lib, t, i: lib.gather(t * 2, i),
    "reshaped first": lambda lib, t, i: lib.gather(lib.reshape(t, [N_ROWS, WIDTH]), i),
    "added first": lambda lib, t, i: lib.gather(t + START, i),
    "taken away first": lambda lib, t, i: lib.gather(START[0] - t, i),
    "negated first": lambda lib, t, i: lib.gather(-t, i),
    "identity": lambda lib, t, i: lib.gather(lib.identity(t), i),
    "add_n": lambda lib, t, i: lib.gather(lib.add_n([t, t]), i),
    "cast": lambda lib, t, i: lib.cast(lib.gather(lib.cast(t, "float32"), i), "float64"),
    "negative axis": lambda lib, t, i: lib.gather(t, i, axis=-2),
    "a row of padding": lambda lib, t, i: lib.gather(lib.concat([np.zeros((1, WIDTH)), t], 0), i),
    "side by side": lambda lib, t, i: lib.gather(lib.concat([t, t], 1), i)[..., 1:4],
    "max_norm": lambda lib, t, i: lib.nn.embedding_lookup(t, i, max_norm=1.0),
    "both branches": lambda lib, t, i: lib.cond(
        even(lib, i), lambda: lib.gather(t, i), lambda: 2 * lib.gather(t, i[:1])
    ),
    "one branch": lambda lib, t, i: lib.cond(
        even(lib, i), lambda: lib.gather(t, i), lambda: lib.ones([2, 3, WIDTH], "float64")
    ),
    "in a cell": in_a_cell,
}


@pytest.mark.parametrize("read", READS)
def test_the_gradient_has_rows_just_where_tensorflows_has(read):
    assert_same_training(READS[read])


PARTITIONED_READS = {
    "div": lambda lib, t, i: lib.nn.embedding_lookup(t, i, "div"),
    "mod, max_norm": lambda lib, t, i: lib.nn.embedding_lookup(list(t), i, max_norm=1.0),
    "gather": lambda lib, t, i: lib.gather(t, i),
}


@pytest.mark.parametrize("read", PARTITIONED_READS)
def test_each_part_gets_its_own_rows(read):
    assert_same_training(PARTITIONED_READS[read], partitioner=[4])


def test_a_table_that_is_split_by_columns_gets_the_same_rows_in_each_part():
    assert_same_training(READS["gather"], partitioner=[2, 1])


def each(function):
    return lambda lib, slim, pairs: [(function(lib, grad), variable) for grad, variable in pairs]


def by_global_norm(lib, slim, pairs):
    grads, variables = zip(*pairs, strict=True)
    return zip(lib.clip_by_global_norm(grads, 0.5)[0], variables, strict=True)


def by_hand(lib, grad):
    if not isinstance(grad, lib.IndexedSlices):
        return grad
    return lib.IndexedSlices(
        grad.values * lib.cast(lib.size(grad.indices), grad.dtype), grad.indices
    )


CHANGES = {
    "global norm": by_global_norm,
    "norm": each(lambda lib, g: lib.clip_by_norm(g, 0.5)),
    "norm of each row": each(lambda lib, g: lib.clip_by_norm(g, 0.5, [-1])),
    "value": each(lambda lib, g: lib.clip_by_value(g, 0.125, 0.5)),
    "value, then norm": each(
        lambda lib, g: lib.clip_by_norm(lib.clip_by_value(g, 0.125, 0.5), 0.5)
    ),
    "scalar_mul": each(lambda lib, g: lib.scalar_mul(0.5, g)),
    "negative": each(lambda lib, g: -g),
    "identity": each(lambda lib, g: lib.identity(lib.stop_gradient(g))),
    "multiply": each(lambda lib, g: lib.multiply(g, 0.5)),
    "by its norm": each(lambda lib, g: lib.scalar_mul(1 / (1 + lib.global_norm([g])), g)),
    "cond": each(
        lambda lib, g: lib.cond(lib.global_norm([g]) > 2, lambda: lib.scalar_mul(0.5, g), lambda: g)
    ),
    "by hand": each(by_hand),
    "Slim's clipping": lambda lib, slim, pairs: slim.learning.clip_gradient_norms(pairs, 0.5),
    "Slim's factors": lambda lib, slim, pairs: slim.learning.multiply_gradients(
        pairs, {pairs[0][1]: 0.5}
    ),
}


@pytest.mark.parametrize("partitioner", [None, [2]])
@pytest.mark.parametrize("change", CHANGES)
def test_gradients_are_clipped_and_scaled_alike(change, partitioner):
    assert_same_training(change=CHANGES[change], partitioner=partitioner)


@pytest.mark.parametrize("partitioner", [None, [2]])
def test_an_optimizer_of_ones_own_gets_distinct_rows(partitioner):
    def optimizer(lib):
        class Lazy(lib.train.Optimizer):
            def _create_slots(self, var_list):
                for var in var_list:
                    self._zeros_slot(var, "peak", self._name)

            def _apply_dense(self, grad, var):
                return var.assign_sub(0.1 * grad)

            def _apply_sparse(self, grad, var):
                peak = self.get_slot(var, "peak")
                rows = lib.maximum(lib.gather(peak, grad.indices) / 2, lib.abs(grad.values))
                step = lib.scatter_sub(var, grad.indices, 0.1 * grad.values / (rows + 0.1))
                return lib.group(step, lib.scatter_update(peak, grad.indices, rows))

        return Lazy(False, "Lazy")

    assert_same_training(optimizer=optimizer, partitioner=partitioner)


@pytest.mark.parametrize("strategy", ["mod", "div"])
@pytest.mark.parametrize("is_static", [True, False])
@pytest.mark.parametrize("lengths", [[3, 3], [3, 2, 2], [2, 4], [4, 1, 2], [1, 1, 1, 1]], ids=str)
def test_the_same_ids_have_the_same_rows_or_none(lengths, is_static, strategy):
    def rows(lib):
        parts = np.split(np.arange(sum(lengths)), np.cumsum(lengths)[:-1])
        with lib.Graph().as_default(), lib.Session() as session:
            tables = [lib.placeholder("int64", [len(x) if is_static else None]) for x in parts]
            ids = lib.placeholder("int64", [None])
            found = lib.nn.embedding_lookup(tables, ids, strategy)
            for one in range(-2, 12):
                try:
                    yield session.run(found, {ids: [one], **dict(zip(tables, parts, strict=True))})[
                        0
                    ]
                except lib.errors.InvalidArgumentError:
                    yield None

    assert list(rows(sn)) == list(rows(tf))
