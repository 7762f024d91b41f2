"""Sessions on the GPU: placement, feeds, failures, and the number of launches."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import slimnet as sn
from slimnet import slim
from slimnet._cuda.driver import Gpu
from slimnet._cuda.resident import mirrored
from slimnet._graph.op_def import REGISTRY
from slimnet._ops.collectives import SumOverRanks
from slimnet._runtime._executor import Rows
from slimnet._runtime.gpu.run_ahead import RunAhead
from tests.gpu.sessions import on_gpu, room_for

pytestmark = pytest.mark.usefixtures("cupy")


class Classifier:
    """A few dense layers with dropout, trained with clipping."""

    def __init__(self, optimizer, n_layers=2):
        sn.set_random_seed(1)
        self.x, self.y = sn.placeholder(sn.float32, [None, 4]), sn.placeholder(sn.int64, [None])
        hidden = slim.stack(self.x, slim.fully_connected, [6] * n_layers)
        logits = slim.fully_connected(slim.dropout(hidden, 0.8), 3, None)
        self.loss = sn.reduce_mean(
            sn.nn.sparse_softmax_cross_entropy_with_logits(labels=self.y, logits=logits)
        )
        variables = sn.trainable_variables()
        grads, _ = sn.clip_by_global_norm(sn.gradients(self.loss, variables), 0.5)
        self.update = optimizer.apply_gradients(
            zip(grads, variables, strict=True), sn.train.get_or_create_global_step()
        )
        rng = np.random.default_rng(0)
        self.feeds = {self.x: rng.normal(size=(9, 4)), self.y: rng.integers(0, 3, 9)}

    def trained(self, session, n_steps):
        session.run(sn.global_variables_initializer())
        for _ in range(n_steps):
            session.run(self.update, self.feeds)
        return session.run(sn.global_variables())


OPTIMIZERS = {
    "descent": lambda: sn.train.GradientDescentOptimizer(0.1),
    "momentum": lambda: sn.train.MomentumOptimizer(0.1, 0.9),
    "adam": lambda: sn.train.AdamOptimizer(0.01),
    "rmsprop": lambda: sn.train.RMSPropOptimizer(0.01, momentum=0.5, centered=True),
}


def assert_all_equal(first, second):
    for ours, theirs in zip(first, second, strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_training_follows_the_cpu_and_repeats_bit_for_bit(optimizer):
    network = Classifier(OPTIMIZERS[optimizer]())
    values = network.trained(on_gpu(), 5)
    assert_all_equal(values, network.trained(on_gpu(), 5))
    for ours, theirs in zip(values, network.trained(sn.Session(), 5), strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-4, 1e-6)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_step_is_one_graph_that_clips_and_updates_in_a_fixed_number_of_launches(optimizer):
    def launches(n_layers):
        with sn.Graph().as_default():
            network, session = Classifier(OPTIMIZERS[optimizer](), n_layers), on_gpu()
            network.trained(session, 0)
            text = session.explain(network.update, network.feeds)
        assert re.search(r"a warm run is \d+ launches in 1 CUDA graph\n", text)
        executable = next(reversed(session._plans.values())).executable
        norms = [item.name for item in executable.body.work if item.name.startswith("Norm")]
        return sorted(norms + [item.name for item in executable.commit.work])

    few = launches(1)
    assert few == launches(12)
    assert few.count("Update_float32") == few.count("Norm_float32") == 1


def test_a_step_that_fails_commits_nothing():
    network = Classifier(OPTIMIZERS["adam"]())
    unbroken, session = network.trained(on_gpu(), 3), on_gpu()
    before = network.trained(session, 2)
    with pytest.raises(sn.errors.InvalidArgumentError, match=r"label value of 7 .* \[0, 3\)"):
        session.run(network.update, network.feeds | {network.y: np.full(9, 7)})
    assert_all_equal(session.run(sn.global_variables()), before)
    # Nor has it used up a draw of the dropout.
    session.run(network.update, network.feeds)
    assert_all_equal(session.run(sn.global_variables()), unbroken)


def test_a_run_that_fails_keeps_the_one_that_is_started_ahead_from_committing():
    network, session = Classifier(OPTIMIZERS["adam"]()), on_gpu()
    expected = network.trained(on_gpu(), 3)
    network.trained(session, 0)
    runs = RunAhead(session, [network.loss, network.update])
    bad = network.feeds | {network.y: np.full(9, 7)}
    assert [len(runs.run(feeds)) for feeds in (network.feeds, network.feeds, bad)] == [0, 1, 1]
    with pytest.raises(sn.errors.InvalidArgumentError, match="label value of 7"):
        runs.run(network.feeds)
    assert runs.run(network.feeds) == [] and len(runs.finish()) == 1
    assert_all_equal(session.run(sn.global_variables()), expected)


@pytest.mark.parametrize(
    ("check", "message"),
    [
        (lambda x: sn.check_numerics(sn.log(x), "logs"), "logs : Tensor had NaN"),
        (lambda x: sn.Assert(x > 0, ["it is", x]), r"\[it is\] \[-1.0\]"),
        (lambda x: sn.gather([1.0, 2.0], sn.cast(x, sn.int32)), r"-1 is not in \[0, 2\)"),
        (lambda x: sn.nn.dropout(sn.ones([3]), keep_prob=x), r"must be in \(0, 1\]"),
        (lambda x: 1 // sn.cast(x + 1, sn.int32), "division by zero"),
    ],
)
@pytest.mark.parametrize("with_host_step", [False, True])
def test_each_check_says_why_and_guards_the_commit(check, message, with_host_step):
    x, count, name = sn.placeholder(sn.float32, []), sn.Variable(0), sn.Variable("old")
    session, fetches = on_gpu(), [check(x), count.assign_add(1).op]
    fetches += [name.assign("new").op] * with_host_step
    session.run(sn.global_variables_initializer())
    for _ in range(2):
        with pytest.raises(sn.errors.InvalidArgumentError, match=message):
            session.run(fetches, {x: -1})
    assert session.run([count, name]) == [0, b"old"]
    session.run(fetches, {x: 1})
    assert session.run([count, name]) == [1, b"new" if with_host_step else b"old"]


def test_finding_the_cause_of_a_failure_does_not_repeat_an_exchange(monkeypatch):
    exchanges = []

    def exchange(xp, op, x):
        exchanges.append(op.name)
        return -x

    monkeypatch.setattr(REGISTRY[SumOverRanks.type], "compute", exchange)
    x = sn.placeholder(sn.float32, [])
    checked = sn.check_numerics(sn.log(SumOverRanks.apply(x)), "logs")
    with pytest.raises(sn.errors.InvalidArgumentError, match="had NaN"):
        on_gpu().run(checked, {x: 1})
    assert len(exchanges) == 1


def test_the_prologue_reruns_when_a_variable_changes_and_may_fail():
    x, index = sn.placeholder(sn.float32, [2]), sn.Variable(0)
    y, session = x * sn.exp(sn.gather([0.0, 1.0], index)), on_gpu()
    session.run(index.initializer)
    assert "prologue:" in session.explain(y, {x: [1, 2]})
    assert session.run(y, {x: [1, 2]}).tolist() == [1, 2]
    session.run(index.assign(5))
    for _ in range(2):
        with pytest.raises(sn.errors.InvalidArgumentError, match="5 is not in"):
            session.run(y, {x: [1, 2]})
    session.run(index.assign(1))
    np.testing.assert_allclose(session.run(y, {x: [1, 2]}), [np.e, 2 * np.e], 1e-6)


def test_an_op_that_asks_for_the_gpu_moves_the_session_and_its_variables():
    weights, session = sn.Variable([1.0, 2.0]), sn.Session()
    session.run(weights.initializer)
    with sn.device("/gpu:0"):
        doubled = 2 * weights
    assert "on the CPU" in session.explain(weights)
    assert session.run(doubled).tolist() == [2, 4]
    assert "on the GPU" in session.explain(weights)


@pytest.mark.parametrize(("device", "counts"), [("/gpu:0", {"GPU": 0}), ("/gpu:99", {})])
def test_a_gpu_that_is_ruled_out_is_refused_unless_placement_is_soft(device, counts):
    with sn.device(device):
        y = sn.random_uniform([])
    with pytest.raises(sn.errors.InvalidArgumentError, match=f"there is no {device}"):
        sn.Session(config=sn.ConfigProto(device_count=counts)).run(y)
    soft = sn.ConfigProto(device_count=counts, allow_soft_placement=True)
    assert "on the CPU" in sn.Session(config=soft).explain(y)


def test_feeds_may_be_cupy_arrays_of_any_layout_and_type(cupy):
    x, session = sn.placeholder(sn.float32, [None, 2]), on_gpu()
    y, values = x + 1, np.arange(6, dtype=np.float32).reshape(3, 2)
    for _ in range(2):
        for host in (values, values[:2], values.astype(np.int64)):
            np.testing.assert_array_equal(session.run(y, {x: cupy.asarray(host)}), host + 1)
            np.testing.assert_array_equal(
                session.run(y, {x: cupy.asarray(host)[::-1]}), host[::-1] + 1
            )
            np.testing.assert_array_equal(session.run(y, {x: host}), host + 1)
    with pytest.raises(ValueError, match=r"Cannot feed value of shape \(2, 3\)"):
        session.run(y, {x: cupy.asarray(values).T})


def test_a_session_on_the_cpu_takes_cupy_arrays_too(cupy):
    x, session = sn.placeholder(sn.float32, [None]), sn.Session()
    y = x + 1
    assert [session.run(y, {x: cupy.arange(2)}).tolist() for _ in range(2)] == [[1, 2]] * 2


@pytest.mark.parametrize("keep", [lambda data: data, lambda data: mirrored(data, np.float32)])
def test_rows_are_taken_from_the_host_or_from_the_device(keep):
    x, session = sn.placeholder(sn.float32, [None, 3]), on_gpu()
    y, data = -x, np.arange(30, dtype=np.uint8).reshape(10, 3)
    kept = keep(data)
    for rows in ([9, 0, 9], [1, 2, 3]):
        np.testing.assert_array_equal(session.run(y, {x: Rows(kept, rows)}), -1.0 * data[rows])
    for rows in ([0, 1, 10], [0, -1, 2]):
        with pytest.raises(IndexError, match="array of 10"):
            session.run(y, {x: Rows(kept, rows)})


def test_a_data_set_that_does_not_fit_stays_on_the_host(cupy):
    data, gpu = np.zeros((1000, 1000), np.float32), Gpu()
    assert mirrored(data).copies.on(gpu).shape == data.shape
    assert mirrored(data)[1:].copies is None
    with room_for(cupy, 2**20):
        assert mirrored(data).copies.on(gpu) is None


def test_an_op_with_no_kernel_runs_on_cupy_between_two_graphs():
    x, session = sn.placeholder(sn.float32, [2, 2]), on_gpu()
    y, feeds = sn.reduce_prod(x + 1, 1) * 2, {x: [[1, 2], [3, 4]]}
    text = session.explain(y, feeds)
    assert re.search(r"Prod .* fallback", text) and "in 2 CUDA graphs" in text
    assert session.run(y, feeds).tolist() == [12, 40]


def test_summaries_are_those_of_the_cpu():
    x, text = sn.placeholder(sn.float32, [3]), sn.placeholder(sn.string, [])
    fetches = [sn.summary.histogram("doubled", 2 * x), sn.identity(text)]
    feeds = {x: [1, 2, 3], text: "word"}
    assert on_gpu().run(fetches, feeds) == sn.Session().run(fetches, feeds)


def test_a_traced_run_times_each_step_and_commits():
    count, session, metadata = sn.Variable(1.0), on_gpu(), sn.RunMetadata()
    session.run(count.initializer)
    options = sn.RunOptions(trace_level=sn.RunOptions.FULL_TRACE)
    session.run(count.assign_add(sn.square(count)).op, None, options, metadata)
    (device,) = metadata.step_stats.dev_stats
    assert device.device == "/device:GPU:0" and len(device.node_stats) == 2
    assert session.run(count) == 2


def test_results_belong_to_the_caller_in_every_thread():
    x, session = sn.placeholder(sn.float32, [None]), on_gpu()
    y = 2 * x
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda n: session.run(y, {x: [n] * (1 + n % 3)}), range(40)))
    assert [result.tolist() for result in results] == [[2 * n] * (1 + n % 3) for n in range(40)]


def test_running_out_of_memory_leaves_the_session_usable(cupy):
    x, session = sn.placeholder(sn.float32, [None]), on_gpu()
    total = sn.reduce_sum(x[:, None] * x[None, :])
    with room_for(cupy, 2**22):
        with pytest.raises(sn.errors.ResourceExhaustedError, match="out of memory"):
            session.run(total, {x: np.ones(4000)})
        assert session.run(total, {x: [1, 2]}) == 9
