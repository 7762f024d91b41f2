"""Training a table that is read by rows, on the GPU."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import slimnet as sn
from slimnet._ops.indexed_rows import SumByIndex
from slimnet._runtime.gpu.store import GpuStore
from tests.gpu.sessions import on_gpu
from tests.gpu.test_kernels import computed, drawn
from tests.gpu.test_model import assert_same_weights

pytestmark = pytest.mark.usefixtures("cupy")


def test_a_table_trains_as_on_the_cpu_and_a_failed_step_changes_no_row():
    table = sn.get_variable(
        "t", initializer=np.arange(9.0), partitioner=sn.fixed_size_partitioner(2)
    )
    ids, weight = sn.placeholder(sn.int32, [3]), sn.placeholder(sn.float64, [])
    loss = sn.check_numerics(weight * sn.nn.embedding_lookup(table, ids) ** 2, "the loss")
    step = sn.group(sn.train.MomentumOptimizer(0.1, 0.9).minimize(loss), loss)
    results = []
    for session in sn.Session(), on_gpu(sn.get_default_graph()):
        session.run(sn.global_variables_initializer())
        for batch in [1, 1, 8], [2, 3, 1], [0, 0, 0]:
            session.run(step, {ids: batch, weight: 1})
            for bad in {ids: [0, 9, 1], weight: 1}, {ids: batch, weight: np.inf}:
                with pytest.raises(sn.errors.InvalidArgumentError):
                    session.run(step, bad)
        results.append(np.concatenate(session.run(sn.global_variables())))
    np.testing.assert_allclose(*results, 1e-12)


def test_fit_of_an_embedding_has_no_fallback_and_reaches_the_weights_of_the_cpu(monkeypatch):
    def network(ids):
        vectors = sn.slim.embedding(ids, 30, 4) + sn.one_hot(ids % 4, 4)
        return sn.slim.linear(sn.reduce_mean(vectors, 1), 3)

    monkeypatch.setattr(GpuStore, "fallback", lambda _, op, *rest: pytest.fail(op.type))
    ids, given = skewed_ids(60, 30).reshape(12, 5), sn.Input((5,), "int64")
    models = [sn.Model(network, given, seed=0, device=device) for device in ("cuda", "cpu")]
    for model in models:
        model.fit(ids, ids[:, 0] % 3, epochs=2, batch_size=5, verbose=0)
    assert_same_weights(*models, 1e-4)


def skewed_ids(n_ids, n_rows, dtype=np.int64):
    """Return ids of which about half are one and the same, as that of padding is."""
    rng = np.random.default_rng(n_ids)
    return np.where(rng.random(n_ids) < 0.5, n_rows // 2, rng.integers(n_rows, size=n_ids)).astype(
        dtype
    )


@drawn
@given(st.integers(1, 5000), st.sampled_from([1, 3, 700, 9000]), st.sampled_from(["i4", "i8"]))
@example(1024, 9000, "i4")
@example(2049, 700, "i8")
def test_rows_are_summed_by_id_however_many_and_however_skewed(n_ids, n_rows, dtype):
    ids, values = skewed_ids(n_ids, n_rows, dtype), np.cos(np.arange(6.0 * n_ids)).reshape(2, -1, 3)

    def build(values, ids):
        table = sn.zeros([2, n_rows, 3], values.dtype)
        (dense,) = sn.gradients(sn.gather(table, ids, axis=1), table, values)
        return [dense, *SumByIndex.create(values[1], ids, n_rows).outputs]

    dense, sums, rows = computed(build, values, ids)
    expected, distinct = np.zeros((2, n_rows + 1, 3)), np.unique(ids)
    np.add.at(expected, (slice(None), ids), values)
    np.testing.assert_allclose(dense, expected[:, :-1], 0, 1e-11)
    assert rows.tolist() == [*distinct, *[n_rows] * (min(n_ids, n_rows) - len(distinct))]
    np.testing.assert_allclose(sums, expected[1, rows], 0, 1e-11)


@pytest.mark.parametrize("bad", [-1, 5, 2**32 + 1])
def test_summing_by_an_id_out_of_range_fails(bad):
    with pytest.raises(sn.errors.InvalidArgumentError, match=rf"{bad} is not in \[0, 5\)"):
        computed(lambda x, ids: SumByIndex.create(x, ids, 5).outputs, np.ones(3), [0, bad, 1])


def test_the_last_of_many_rows_for_one_id_is_the_one_that_is_written():
    ids, table, session = skewed_ids(3000, 500), sn.Variable(np.full((500, 2), -1)), on_gpu()
    session.run(table.initializer)
    expected, rows = np.full((500, 2), -1), np.arange(6000).reshape(-1, 2)
    for index, row in zip(ids, rows, strict=True):
        expected[index] = row
    np.testing.assert_array_equal(session.run(sn.scatter_update(table, ids, rows)), expected)


def test_a_table_is_read_from_any_number_of_parts():
    table, ids = np.arange(200.0).reshape(100, 2), np.arange(100)[::-1]

    def build(ids, *parts):
        return sn.nn.embedding_lookup(list(parts), ids, "div")

    np.testing.assert_array_equal(computed(build, ids, *np.array_split(table, 37)), table[ids])


@pytest.mark.parametrize("kind", [sn.train.AdagradOptimizer, sn.train.AdamOptimizer])
def test_a_step_is_one_graph_whose_blocks_follow_the_ids_unless_every_row_moves(kind):
    def n_blocks(n_rows):
        with sn.Graph().as_default():
            table, ids = sn.get_variable("t", [n_rows, 8]), sn.placeholder(sn.int32, [50])
            step = kind(0.1).minimize(sn.reduce_sum(sn.nn.embedding_lookup(table, ids) ** 2))
            session = on_gpu()
            session._write_values({v.op.name: np.ones(v.shape) for v in sn.global_variables()})
            assert " in 1 CUDA graph\n" in session.explain(step, {ids: np.arange(50)})
        executable = next(reversed(session._plans.values())).executable
        return sum(n for x in executable.body.work + executable.commit.work for _, n in x.jobs)

    assert (n_blocks(100) == n_blocks(50_000)) == (kind is not sn.train.AdamOptimizer)
