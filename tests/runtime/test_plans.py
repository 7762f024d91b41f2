"""When plans are made, kept and dropped, and what they cost."""

import gc
import inspect
import sys
import tracemalloc
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest

import slimnet as sn
from slimnet._ops.reductions import Prod
from slimnet._runtime.plan import Plan
from slimnet._runtime.plan_cache import LEAST_PLANS, MOST_BYTES, MOST_PLANS


def spy_on(kind, method):
    return mock.patch.object(kind, method, autospec=True, side_effect=getattr(kind, method))


@contextmanager
def tracing_memory():
    tracemalloc.start()
    try:
        yield
    finally:
        tracemalloc.stop()


def test_a_plan_is_made_once_for_each_shape():
    x = sn.placeholder(sn.float32, [None])
    total, session = sn.reduce_sum(x), sn.Session()
    with spy_on(Plan, "__init__") as compiled:
        for size in [1, 2, 3, 4, 5, 6] * 3:
            assert session.run(total, {x: np.ones(size)}) == size
            assert session.run({"total": total}, {x: np.ones(size)}) == {"total": size}
    assert compiled.call_count == 6


def test_the_cache_keeps_only_recent_plans():
    x = sn.placeholder(sn.float32, [None])
    total, session = sn.reduce_sum(x), sn.Session()
    for size in range(MOST_PLANS + 1):
        session.run(total, {x: np.ones(size)})
    with spy_on(Plan, "__init__") as compiled:
        assert session.run(total, {x: np.ones(1)}) == 1
        assert compiled.call_count == 0
        assert session.run(total, {x: np.ones(0)}) == 0
        assert compiled.call_count == 1


def test_a_hundred_lengths_in_any_order_are_each_planned_once():
    x = sn.placeholder(sn.float32, [None, 8])
    total, session = sn.reduce_sum(x @ sn.ones([8, 8])), sn.Session()
    with spy_on(Plan, "__init__") as compiled:
        for size in np.random.default_rng(0).permutation([*range(1, 101)] * 3):
            assert session.run(total, {x: np.ones((size, 8))}) == 64 * size
    assert compiled.call_count == 100


@pytest.mark.parametrize("kind", [sn.Variable, sn.constant])
def test_fewer_plans_are_kept_that_each_hold_large_weights(kind):
    weights = kind(np.ones((MOST_BYTES // LEAST_PLANS // 4096, 1024), np.float32))
    x = sn.placeholder(sn.float32, [None, weights.shape[0]])
    y, session = x @ weights, sn.Session()
    session.run(sn.global_variables_initializer())
    for size in range(1, LEAST_PLANS + 2):
        session.run(y, {x: np.ones((size, weights.shape[0]))})
    with spy_on(Plan, "__init__") as compiled:
        for size in (2, 1):
            session.run(y, {x: np.ones((size, weights.shape[0]))})
            assert compiled.call_count == 2 - size


def test_memory_stays_flat_at_ever_new_batch_sizes():
    x, weights = sn.placeholder(sn.float32, [None, 8]), sn.Variable(np.ones((8, 8), np.float32))
    (slope,) = sn.gradients(sn.nn.relu(x @ weights), weights)
    step, session = weights.assign_sub(0 * slope).op, sn.Session()
    session.run(weights.initializer)

    def memory_after(sizes):
        for size in sizes:
            session.run(step, {x: np.ones((size, 8), np.float32)})
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    with tracing_memory():
        full = memory_after(range(700, 400, -1))
        assert memory_after(range(400, 200, -1)) < 1.2 * full


def test_closing_a_session_frees_its_memory_at_once():
    value = sn.Variable(sn.zeros([1 << 20]))
    with tracing_memory():
        with sn.Session() as session:
            session.run(value.initializer)
            session.run(sn.reduce_sum(value * 2))
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 1 << 20


def test_what_depends_on_variables_alone_is_redone_only_after_a_write():
    x, factors, other = sn.placeholder(sn.float32, []), sn.Variable([2.0, 3.0]), sn.Variable(0)
    y, double = x * sn.reduce_prod(factors), factors.assign_add(factors).op
    session = sn.Session()
    session.run(sn.global_variables_initializer())
    without_kernel = mock.patch.object(Prod, "bind", return_value=None)
    with without_kernel, spy_on(Prod, "reduce") as computed:
        assert [session.run(y, {x: n}) for n in (1, 2, 3)] == [6, 12, 18]
        session.run(other.assign_add(1))
        assert (session.run(y, {x: 1}), computed.call_count) == (6, 1)
        session.run(double)
        assert (session.run(y, {x: 1}), session.run(y, {x: 2}), computed.call_count) == (24, 48, 2)
        factors.load([1, 5], session)
        assert (session.run(y, {x: 1}), computed.call_count) == (5, 3)


@pytest.mark.parametrize("taps", [1, 3])
def test_packed_and_folded_weights_follow_every_write(taps):
    rng = np.random.default_rng(0)
    x = sn.placeholder(sn.float32, [2, 8, 8, 32])
    shapes = [(taps, taps, 32, 32), (32,), (32,), (32,), (32,), (32, 3)]
    variables = [sn.Variable(rng.random(shape, np.float32)) for shape in shapes]

    def network(filters, scale, offset, mean, variance, weights):
        y = sn.nn.conv2d(x, filters, 1, "SAME")
        y = sn.nn.fused_batch_norm(y, scale, offset, mean, variance, is_training=False)[0]
        return sn.reduce_mean(y, [1, 2]) @ weights

    y, session, feeds = network(*variables), sn.Session(), {x: rng.random((2, 8, 8, 32))}
    session.run(sn.global_variables_initializer())
    for variable in variables:
        before = session.run(y, feeds)
        session.run(variable.assign(variable * 3))
        after = session.run(y, feeds)
        assert not np.allclose(before, after)
        fresh = sn.Session().run(network(*session.run(variables)), feeds)
        np.testing.assert_allclose(after, fresh, rtol=1e-4)


def test_a_product_of_variables_alone_follows_every_write():
    value = sn.Variable(sn.ones([1, 4, 4, 4]))
    square = sn.reshape(value, [8, 8])
    products = [square @ square, sn.nn.conv2d(value, value, 1, "VALID")]
    session = sn.Session()
    for number in (1, 2):
        value.load(np.full((1, 4, 4, 4), number), session)
        for product, n_terms in zip(session.run(products), (8, 16), strict=True):
            assert np.all(product == n_terms * number**2)


def test_a_check_on_variables_alone_fails_every_run_until_they_are_mended():
    value = sn.Variable(np.nan)
    checked, session = sn.check_numerics(value, "value"), sn.Session()
    session.run(value.initializer)
    for _ in range(2):
        with pytest.raises(sn.errors.InvalidArgumentError, match="NaN"):
            session.run(checked)
    value.load(1, session)
    assert session.run(checked) == 1


def test_a_shape_can_depend_on_fed_values():
    x = sn.placeholder(sn.float32, [4])
    positive = sn.gather(x, sn.where(x > 0)[:, 0])
    fetches, session = [positive, sn.gradients(positive * positive, x)[0]], sn.Session()
    for values in [[1, -1, 2, -2], [-1, 3, -1, 4], [-1, -1, -1, -1], [1, 2, 3, 4]] * 2:
        kept, slope = session.run(fetches, {x: values})
        assert kept.tolist() == [value for value in values if value > 0]
        assert slope.tolist() == [2 * max(value, 0) for value in values]


def test_a_shape_can_depend_on_a_variable_that_the_run_writes():
    size = sn.Variable(0)
    numbers, session = sn.range(size.assign_add(1)), sn.Session()
    session.run(size.initializer)
    assert [session.run(numbers).tolist() for _ in range(3)] == [[0], [0, 1], [0, 1, 2]]


def test_a_random_shape_agrees_with_the_number_that_was_drawn():
    size = sn.random_uniform([], 0, 50, sn.int32)
    fetches, session = [size, sn.size(sn.zeros([size]))], sn.Session()
    pairs = [session.run(fetches) for _ in range(12)]
    assert all(drawn == counted for drawn, counted in pairs)
    assert len({drawn for drawn, _ in pairs}) > 1


@pytest.fixture
def depth():
    """More layers than there are frames left on the stack."""
    limit = sys.getrecursionlimit()
    sn.Graph().as_graph_def()  # Importing protobuf takes a deep stack.
    sys.setrecursionlimit(len(inspect.stack(0)) + 100)
    yield 200
    sys.setrecursionlimit(limit)


@pytest.mark.parametrize(
    "layer",
    [
        lambda x: (x + x) * 0.5,
        lambda x: sn.reshape(sn.transpose(-x), [3, 2]),
        lambda x: sn.nn.relu(x @ np.eye(2)),
    ],
)
def test_depth_needs_no_recursion(layer, depth):
    y = x = sn.placeholder(sn.float32, [3, 2])
    for _ in range(depth):
        y = layer(y)
    names = [y.name, sn.gradients(y, x)[0].name]
    graph_def = y.graph.as_graph_def()
    graph_def.node.reverse()
    with sn.Graph().as_default():
        sn.import_graph_def(graph_def, name="")
        np.testing.assert_array_equal(sn.Session().run(names, {x.name: np.ones((3, 2))}), 1)


def test_a_long_chain_of_writes_needs_no_recursion(depth):
    count = sn.Variable(0)
    last = count.initializer
    for _ in range(depth):
        with sn.control_dependencies([last]):
            last = count.assign_add(1)
    assert sn.Session().run(last) == depth


def test_a_chain_of_layers_needs_the_memory_of_a_few():
    y = x = sn.placeholder(sn.float32, [512, 512])
    for _ in range(40):
        y = sn.transpose(sn.tanh(y))
    with tracing_memory():
        sn.Session().run(y, {x: np.ones((512, 512), np.float32)})
        assert tracemalloc.get_traced_memory()[1] < 8 * 512 * 512 * 4


def test_a_warm_run_allocates_only_its_results():
    x, weights = sn.placeholder(sn.float32, [256, 256]), sn.Variable(sn.ones([256, 256]))
    loss = sn.reduce_mean(sn.tanh(x @ weights))
    step = [loss, weights.assign_sub(sn.gradients(loss, weights)[0]).op]
    session, feeds = sn.Session(), {x: np.ones((256, 256), np.float32)}
    session.run(weights.initializer)
    session.run(step, feeds)
    with tracing_memory():
        session.run(step, feeds)
        assert tracemalloc.get_traced_memory()[1] < 4096
