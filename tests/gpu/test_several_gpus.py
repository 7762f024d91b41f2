"""Replicas on different GPUs, against the same replicas on the CPU."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import slimnet as sn
from slimnet import slim
from slimnet.distribute import MirroredStrategy, PerReplica
from tests.gpu.sessions import room_for
from tests.gpu.test_model import assert_same_weights, images, new_model

pytestmark = pytest.mark.usefixtures("cupy", "n_gpus")


def gpus(*numbers):
    return MirroredStrategy([f"GPU:{number}" for number in numbers])


def cpus(count):
    return MirroredStrategy(["CPU"] * count)


class Replicated:
    """Dense layers with dropout, whose replicas each have placeholders. It clips the sum."""

    def __init__(self, strategy, depth=2, twist=lambda x: x, normalizer=None, sizes=(4, 3, 2)):
        sn.set_random_seed(1)
        sizes = sizes[: strategy.num_replicas_in_sync]
        self.x = [sn.placeholder(sn.float64, [None, 4]) for _ in sizes]
        self.y = [sn.placeholder(sn.int64, [None]) for _ in sizes]
        optimizer = sn.train.AdamOptimizer(0.05)

        def step(x, y):
            x = slim.fully_connected(x, 6, sn.tanh, normalizer)
            x = slim.stack(twist(x), slim.fully_connected, [6] * depth, activation_fn=sn.tanh)
            logits = slim.fully_connected(slim.dropout(x, 0.8), 3, None)
            losses = sn.nn.sparse_softmax_cross_entropy_with_logits(labels=y, logits=logits)
            loss = sn.nn.compute_average_loss(losses, global_batch_size=sum(sizes))
            with sn.control_dependencies(sn.get_collection(sn.GraphKeys.UPDATE_OPS)):
                pairs = optimizer.compute_gradients(loss)
                pairs, _ = sn.train.clip_gradients_by_global_norm(pairs, 0.1)
                return loss, optimizer.apply_gradients(pairs, sn.train.get_or_create_global_step())

        losses, self.update = strategy.run(step, [PerReplica(self.x), PerReplica(self.y)])
        self.losses = [*losses.values, strategy.reduce("SUM", losses)]
        rng, self.feeds = np.random.default_rng(0), {}
        for x, y, size in zip(self.x, self.y, sizes, strict=True):
            self.feeds |= {x: rng.normal(size=(size, 4)), y: rng.integers(0, 3, size)}

    def trained(self, session, n_steps):
        """Return the losses of each step, and then the variables."""
        session.run(sn.global_variables_initializer())
        steps = [session.run([self.update, *self.losses], self.feeds)[1:] for _ in range(n_steps)]
        return steps + session.run(sn.global_variables())


def assert_all_close(ours, theirs, tolerance=1e-9):
    for actual, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(actual, expected, 0, tolerance)


def _centred(x):
    context = sn.distribute.get_replica_context()
    return x - context.all_reduce("MEAN", sn.reduce_sum(x, 0))


NETWORKS = {
    "plain": {},
    "an empty share": {"sizes": (3, 0, 1)},
    "batch norm": {"normalizer": slim.batch_norm},
    "an all-reduce halfway": {"twist": _centred},
    "a fallback": {"twist": lambda x: x * sn.reduce_prod(x, 1, True)},
    "a shape from values": {"twist": lambda x: x * sn.cast(sn.size(sn.where(x > 0)), x.dtype) / 9},
}


@pytest.mark.parametrize("numbers", [(0, 1), (1, 0, 1), (0, 1, 2)], ids=str)
@pytest.mark.parametrize("network", NETWORKS)
def test_training_gives_the_numbers_of_replicas_on_the_cpu(network, numbers, n_gpus):
    def trained(strategy):
        with sn.Session(graph=sn.Graph()) as session:
            return Replicated(strategy, **NETWORKS[network]).trained(session, 3)

    on_gpus = gpus(*(number % n_gpus for number in numbers))
    assert_all_close(trained(on_gpus), trained(cpus(len(numbers))), 1e-7)


def test_slims_loop_trains_and_resumes_a_convolutional_and_recurrent_network(tmp_path):
    def step(x, y):
        x = slim.conv2d(x, 4, 3, 2, normalizer_fn=slim.batch_norm)
        rows, _ = sn.nn.dynamic_rnn(sn.nn.rnn_cell.LSTMCell(3), x[:, 0], dtype=x.dtype)
        losses = sn.nn.sparse_softmax_cross_entropy_with_logits(labels=y, logits=rows[:, -1])
        loss = sn.nn.compute_average_loss(losses, global_batch_size=5)
        sn.summary.scalar("loss", loss)
        return slim.learning.create_train_op(loss, optimizer, clip_gradient_norm=0.1)

    def trained(strategy, folder):
        shares = [PerReplica([part[:3], part[3:]]) for part in images(5)]
        with sn.Graph().as_default():
            sn.set_random_seed(1)
            train_op = strategy.reduce("SUM", strategy.run(step, shares))
            for n_steps in (1, 3):
                slim.learning.train(train_op, folder, number_of_steps=n_steps)
            return [sn.train.load_variable(folder, v.op.name) for v in sn.global_variables()]

    optimizer = sn.train.MomentumOptimizer(0.1, 0.9)
    assert_all_close(trained(gpus(0, 1), tmp_path / "gpus"), trained(cpus(2), tmp_path / "cpus"))


def test_each_replica_is_planned_and_traced_on_its_own_gpu_and_the_update_on_the_first():
    network, session, metadata = Replicated(gpus(1, 0)), sn.Session(), sn.RunMetadata()
    network.trained(session, 0)
    first, second = session.explain(network.update, network.feeds).split("\n\n")
    assert first.startswith("/device:GPU:1") and second.startswith("/device:GPU:0")
    assert first.count("\n  MatMul") == second.count("\n  MatMul") > 0
    assert "ApplyAdam" in first and "ApplyAdam" not in second

    options = sn.RunOptions(trace_level=sn.RunOptions.FULL_TRACE)
    session.run(network.update, network.feeds, options, metadata)
    traces = {x.device: len(x.node_stats) for x in metadata.step_stats.dev_stats}
    assert traces.keys() == {"/device:GPU:0", "/device:GPU:1"} and min(traces.values()) > 10
    assert_all_close(session.run(sn.global_variables()), network.trained(sn.Session(), 1)[1:], 0)


@pytest.mark.parametrize("replica", [0, 1])
@pytest.mark.parametrize("network", ["plain", "an all-reduce halfway", "a fallback"])
def test_a_failure_on_any_gpu_commits_nothing(network, replica):
    network, session = Replicated(gpus(0, 1), **NETWORKS[network]), sn.Session()
    unbroken, before = network.trained(sn.Session(), 2)[2:], network.trained(session, 1)[1:]
    bad = {network.y[replica]: np.full_like(network.feeds[network.y[replica]], 7)}
    for _ in range(2):
        with pytest.raises(sn.errors.InvalidArgumentError, match="label value of 7"):
            session.run(network.update, network.feeds | bad)
    assert_all_close(session.run(sn.global_variables()), before, 0)
    session.run(network.update, network.feeds)
    assert_all_close(session.run(sn.global_variables()), unbroken, 0)


def test_the_error_is_that_of_the_gpu_that_failed_first():
    x = sn.placeholder(sn.int32, [])
    with sn.device("/gpu:0"):
        table = sn.cast(x, sn.float32) + sn.constant([2.0, 3.0])
    with sn.device("/gpu:1"):
        taken = sn.gather(table, x)
    with sn.device("/gpu:0"):
        # What comes of the failed gather would fail here too, on the host and in a kernel.
        results = [1 // (0 * sn.cast(taken, sn.int32) + 5 - x), sn.check_numerics(taken, "late")]
    session = sn.Session()
    with pytest.raises(sn.errors.InvalidArgumentError, match=r"5 is not in \[0, 2\)"):
        session.run(results, {x: 5})
    assert session.run(results, {x: 1}) == [0, 4]


def test_a_check_whose_result_nothing_reads_still_guards_the_commit():
    x, count = sn.placeholder(sn.float32, []), sn.Variable(0)
    with sn.device("/gpu:0"):
        step = count.assign_add(1)
    with sn.device("/gpu:1"):
        check = sn.check_numerics(sn.log(x), "logs").op
    session = sn.Session()
    session.run(count.initializer)
    assert session.run(step) == 1
    with pytest.raises(sn.errors.InvalidArgumentError, match="had NaN"):
        session.run([step.op, check], {x: -1})
    assert session.run([step, check], {x: 1}) == [2, None]


_STEPS = {
    "sum": lambda a, b, v: a + b,
    "product": lambda a, b, v: sn.tanh(a @ b),
    "view": lambda a, b, v: sn.reshape(sn.reshape(a, [-1]), [3, 3]),
    "select": lambda a, b, v: sn.where(a > b, sn.transpose(a), b),
    "fallback": lambda a, b, v: a * sn.reduce_prod(sn.cos(b)),
    "write": lambda a, b, v: v.assign_add(a),
    "draw": lambda a, b, v: a + sn.random_uniform([3, 3], dtype=a.dtype, seed=1),
}
_INDEX = st.integers(0, 99)


@given(st.lists(st.tuples(st.sampled_from(list(_STEPS)), _INDEX, _INDEX, _INDEX), max_size=14))
@settings(max_examples=40, deadline=None, suppress_health_check=list(HealthCheck), derandomize=True)
def test_any_placement_gives_the_results_of_the_cpu(n_gpus, recipe):
    def results(kind):
        with sn.Session(graph=sn.Graph()) as session:
            x, variable = sn.placeholder(sn.float64, [3, 3]), sn.Variable(np.eye(3))
            made = [x, variable, sn.constant(np.ones((3, 3)))]
            for name, a, b, number in recipe:
                with sn.device(f"/{kind}:{number % n_gpus}"):
                    made.append(_STEPS[name](made[a % len(made)], made[b % len(made)], variable))
            session.run(variable.initializer)
            feeds = {x: np.arange(9).reshape(3, 3) / 7}
            return [y for n in (1, 2, 2) for y in session.run(made[::-n], feeds)]

    assert_all_close(results("gpu"), results("cpu"))


def test_feeds_may_come_from_any_gpu_and_runs_from_any_thread_or_stream(cupy):
    x, text = sn.placeholder(sn.float32, [None]), sn.placeholder(sn.string, [])
    shifts = gpus(0, 1).run(lambda shift: (x + shift, sn.identity(text)), [PerReplica([1.0, 2.0])])
    fetches, session = [*shifts[0].values, shifts[1].values[1]], sn.Session()

    def run(device):
        with cupy.cuda.Device(device), cupy.cuda.Stream(non_blocking=True):
            first, second, word = session.run(fetches, {x: cupy.arange(4)[::-2], text: "word"})
            assert cupy.cuda.runtime.getDevice() == device
        return first.tolist(), second.tolist(), word

    with ThreadPoolExecutor(1) as thread:
        results = [run(0), run(1), thread.submit(run, 1).result()]
    assert results == [([4, 2], [5, 3], b"word")] * 3


def test_gpus_are_counted_from_the_current_device(cupy, n_gpus):
    y, session = gpus(0, 1).run(lambda: sn.random_uniform([])).values, sn.Session()
    with cupy.cuda.Device(n_gpus - 1):
        session.run(y)
    assert [store.kernels.gpu.index for store in session._gpus.values()] == [n_gpus - 1, 0]


def test_a_gpu_that_is_not_there_is_refused(n_gpus):
    strategy = gpus(0, n_gpus)
    y = strategy.reduce("SUM", strategy.run(lambda: sn.random_uniform([])))
    with pytest.raises(sn.errors.InvalidArgumentError, match=f"driver finds {n_gpus}"):
        sn.Session().run(y)
    assert 0 <= sn.Session(config=sn.ConfigProto(allow_soft_placement=True)).run(y) < 2
    with pytest.raises(RuntimeError, match=f"GPU:{n_gpus} needs"):
        new_model("cuda").fit(*images(4), epochs=1, strategy=strategy)


def test_running_out_of_memory_on_the_second_gpu_leaves_the_session_usable(cupy):
    x, strategy, session = sn.placeholder(sn.float32, [None]), gpus(0, 1), sn.Session()
    sums = strategy.run(lambda k: sn.reduce_sum((k * x)[:, None] * x), [PerReplica([2.0, 3.0])])
    total = strategy.reduce("SUM", sums)
    assert session.run(total, {x: [1]}) == 5
    with cupy.cuda.Device(1), room_for(cupy, 2**20):
        with pytest.raises(sn.errors.ResourceExhaustedError, match="out of memory"):
            session.run(total, {x: np.ones(1000)})
        assert session.run(total, {x: [1, 2]}) == 45


@pytest.mark.parametrize("numbers", [(0, 1), (1,), (1, 0, 1)], ids=str)
def test_fit_gives_the_numbers_of_replicas_on_the_cpu(numbers):
    (x, y), models = images(8), [new_model("cuda", "float64"), new_model("cpu", "float64")]
    histories = [
        model.fit(x, y, epochs=2, batch_size=8, clip_norm=0.5, strategy=strategy, verbose=0)
        for model, strategy in zip(models, [gpus(*numbers), cpus(len(numbers))], strict=True)
    ]
    np.testing.assert_allclose(*(history["loss"] for history in histories), 1e-9)
    assert_same_weights(*models, 1e-7)


def dense_model(device):
    def network(x):
        x = slim.dropout(slim.fully_connected(x, 8, sn.tanh), 0.9)
        return slim.fully_connected(x, 3, None)

    return sn.Model(network, (3,), seed=0, dtype="float64", device=device)


def rows(n_examples):
    x, y = images(n_examples)
    return x[:, 0, 0], y


def test_shrink_with_uneven_and_empty_shares_makes_the_cuts_of_the_cpu():
    options = {"budget": sn.Budget(flops=0.5), "epochs": 3, "batch_size": 5, "verbose": 0}
    ours = dense_model("cuda").shrink(*rows(11), strategy=gpus(0, 1), **options)
    theirs = dense_model("cpu").shrink(*rows(11), strategy=cpus(2), **options)
    assert ours.widths == theirs.widths != dense_model("cpu").widths
    assert_same_weights(ours, theirs, 1e-8)


def test_a_resumed_fit_ends_on_the_same_bits_and_gives_back_every_gpus_memory(cupy, tmp_path):
    options = {"batch_size": 4, "strategy": gpus(0, 1), "learning_rate": lambda _: 0.01}
    whole, first, second = (dense_model("cuda") for _ in range(3))

    def used_on_second_gpu():
        with cupy.cuda.Device(1):
            return cupy.get_default_memory_pool().used_bytes()

    gc.collect()
    gc.disable()
    try:
        before = used_on_second_gpu()
        whole.fit(*rows(8), epochs=2, **options)
        assert used_on_second_gpu() == before
    finally:
        gc.enable()
    first.fit(*rows(8), epochs=1, logdir=tmp_path, **options)
    second.fit(*rows(8), epochs=2, logdir=tmp_path, resume=True, **options)
    assert_same_weights(second, whole, 0)
