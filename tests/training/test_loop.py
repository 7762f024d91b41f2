import json
import logging
import os
from contextlib import contextmanager

import numpy as np
import pytest

import slimnet as sn
from slimnet import slim, train
from slimnet.slim import learning

# Each example lights one of four inputs, and the upper two mean label 1.
LIT = np.array([0, 3, 2, 1, 2, 3, 2, 2, 3, 2, 3, 0, 1, 2, 0, 1])
INPUTS, LABELS = np.eye(4, dtype="f")[LIT], (LIT[:, None] // 2).astype("f")


@contextmanager
def new_graph(seed=0):
    with sn.Graph().as_default():
        sn.set_random_seed(seed)
        yield


def logistic_loss(first=sn.identity, labels=LABELS):
    chances = slim.fully_connected(first(INPUTS), 1, activation_fn=sn.sigmoid)
    slim.losses.log_loss(chances, labels)
    return slim.losses.get_total_loss()


def logistic_op(first=sn.identity, rate=1.0, **options):
    loss = logistic_loss(first)
    return learning.create_train_op(loss, train.GradientDescentOptimizer(rate), **options)


def started():
    session = sn.Session()
    session.run([sn.global_variables_initializer(), sn.local_variables_initializer()])
    return session


def steps_saved(folder):
    return sorted(int(path.stem.rpartition("-")[2]) for path in folder.glob("*.index"))


def scalars(folder, tag):
    return [
        (event.step, value.simple_value)
        for path in sorted(folder.glob("events.*"))
        for event in train.summary_iterator(path)
        for value in event.summary.value
        if value.tag == tag
    ]


@pytest.mark.parametrize("logdir", [None, "", "runs/[first]"])
def test_training_converges_and_writes_only_into_a_logdir(logdir, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = sn.ConfigProto(allow_soft_placement=True)
    with new_graph(), sn.device("/gpu:7"):
        op = logistic_op()
        loss = learning.train(op, logdir, number_of_steps=300, session_config=config)
    assert np.isscalar(loss) and loss < 0.015
    assert os.listdir() == ["runs"] * bool(logdir)
    if logdir:
        assert steps_saved(tmp_path / logdir) == [0, 300]


def test_training_resumes_and_counts_the_earlier_steps(tmp_path):
    for seed, last in enumerate([300, 301, 305]):
        with new_graph(seed):
            # Only a first start calls `init_fn`.
            init_fn = pytest.fail if seed else None
            loss = learning.train(logistic_op(), tmp_path, number_of_steps=last, init_fn=init_fn)
        assert loss < 0.015
        assert train.load_variable(tmp_path, "global_step") == last


def test_a_resumed_run_with_dropout_and_summaries_ends_on_the_bits_of_an_unbroken_one(tmp_path):
    def weights_after(folder, *stops, **options):
        for stop in stops:
            with new_graph():
                loss = logistic_loss(lambda x: slim.dropout(x, 0.5))
                sn.summary.scalar("loss", loss)
                op = learning.create_train_op(loss, train.AdamOptimizer(0.1))
                learning.train(op, tmp_path / folder, number_of_steps=stop, **options)
        return train.load_variable(tmp_path / folder, "fully_connected/weights").tobytes()

    assert weights_after("whole", 20) == weights_after("parts", 7, 20, save_summaries_secs=1e-9)


def test_a_moved_logdir_resumes_and_old_checkpoints_go_across_runs(tmp_path):
    for last in (2, 4, 6):
        with new_graph():
            op = logistic_op()
            saver = train.Saver(max_to_keep=2)
            learning.train(op, tmp_path / str(last), number_of_steps=last, saver=saver)
        (tmp_path / str(last)).rename(tmp_path / str(last + 2))
    assert steps_saved(tmp_path / "8") == [4, 6]


def test_a_logdir_that_lost_its_checkpoint_is_an_error_and_no_fresh_start(tmp_path):
    op = logistic_op()
    learning.train(op, tmp_path, number_of_steps=2)
    (tmp_path / "model.ckpt-2.index").unlink()
    with pytest.raises(ValueError, match=r"model\.ckpt-2"):
        learning.train(op, tmp_path, number_of_steps=4)


def test_init_fn_can_start_from_another_checkpoint(tmp_path):
    with new_graph(0):
        assert learning.train(logistic_op(), tmp_path / "a", number_of_steps=1) > 0.4
    with new_graph(1):
        assert learning.train(logistic_op(), tmp_path / "a", number_of_steps=300) < 0.02
    with new_graph(2):
        op = logistic_op()
        path = str(tmp_path / "a" / "model.ckpt-300")
        assign, feeds = slim.assign_from_checkpoint(path, sn.global_variables())
        loss = learning.train(
            op,
            tmp_path / "b",
            number_of_steps=1,
            init_op=sn.global_variables_initializer(),
            init_fn=lambda session: session.run(assign, feeds),
        )
    assert loss < 0.02


def test_init_feeds_and_the_local_init_op_take_effect():
    start = sn.placeholder(sn.float32, [])
    x, factor = sn.Variable(start), slim.local_variable(1.0)
    op = learning.create_train_op(x * factor, train.GradientDescentOptimizer(1.0))
    options = {"init_feed_dict": {start: 5}, "local_init_op": factor.assign(3.0)}
    assert learning.train(op, None, number_of_steps=1, **options) == 15


def test_training_subsets_in_turn_moves_only_the_subset(tmp_path):
    names, before, losses = ["weights", "biases"], None, []
    for seed, (chosen, last) in enumerate([(["weights"], 200), (["biases"], 300), (names, 400)]):
        with new_graph(seed):
            loss = logistic_loss()
            variables = [x for name in chosen for x in slim.get_variables_by_name(name)]
            optimizer = train.GradientDescentOptimizer(1.0)
            op = learning.create_train_op(loss, optimizer, variables_to_train=variables)
            losses.append(learning.train(op, tmp_path, number_of_steps=last))
        after = {name: train.load_variable(tmp_path, f"fully_connected/{name}") for name in names}
        before = before or {"weights": None, "biases": 0}
        assert [name for name in names if np.any(after[name] != before[name])] == chosen
        before = after
    assert 0.05 > losses[0] > losses[1] > 0.015 > losses[2]


def test_a_gradient_multiplier_acts_as_a_larger_rate():
    losses = []
    for rate, factor in ((0.001, 1.0), (0.001, 1000.0), (1.0, 1.0)):
        with new_graph():
            factors = dict.fromkeys(["fully_connected/weights", "fully_connected/biases"], factor)
            op = logistic_op(rate=rate, gradient_multipliers=factors)
            losses.append(learning.train(op, None, number_of_steps=10))
    assert losses[0] > 0.4 > losses[1] == pytest.approx(losses[2], 1e-5)


def test_gradients_are_multiplied_and_then_clipped_one_by_one():
    a, b = sn.Variable([0.0, 0.0], name="a"), sn.Variable(0.0, name="b")
    op = learning.create_train_op(
        sn.reduce_sum(a * [3.0, 4.0]) + b,
        train.GradientDescentOptimizer(1.0),
        gradient_multipliers={a: 10, "b": sn.constant(0.5)},
        clip_gradient_norm=10,
        summarize_gradients=True,
        global_step=None,
    )
    session = started()
    session.run(op)
    np.testing.assert_allclose(np.hstack(session.run([a, b])), [-6, -8, -0.5], 1e-6)
    assert train.get_global_step() is None
    summary = sn.summary.Summary.FromString(session.run(sn.summary.merge_all()))
    values = {value.tag.removeprefix("summarize_grads/"): value for value in summary.value}
    assert values["a_gradient_norm"].simple_value == pytest.approx(10)
    assert values["b_gradient"].histo.sum == 0.5


@pytest.mark.parametrize(("update_ops", "expected"), [(None, 0.75 * INPUTS.mean(0)), ([], 0)])
def test_update_ops_run_with_each_step_unless_others_are_given(update_ops, expected):
    op = logistic_op(lambda x: slim.batch_norm(x, decay=0.5), update_ops=update_ops)
    session = started()
    session.run(op)
    session.run(op)
    mean = session.run(slim.get_unique_variable("BatchNorm/moving_mean"))
    np.testing.assert_allclose(mean, expected, 1e-6)
    assert op in sn.get_collection(sn.GraphKeys.TRAIN_OP)


@pytest.mark.parametrize("check_numerics", [True, False])
def test_a_loss_that_is_nan_stops_the_step_before_anything_changes(check_numerics):
    x = sn.placeholder(sn.float32, INPUTS.shape)
    op = logistic_op(lambda _: slim.batch_norm(x), check_numerics=check_numerics)
    session = started()
    before = session.run(sn.global_variables())
    if check_numerics:
        with pytest.raises(sn.errors.InvalidArgumentError, match="LossTensor is inf or nan"):
            session.run(op, {x: np.nan * INPUTS})
        np.testing.assert_equal(session.run(sn.global_variables()), before)
    else:
        assert np.isnan(session.run(op, {x: np.nan * INPUTS}))


@pytest.mark.parametrize("save_summaries_secs", [600, 1e-9])
def test_an_input_that_runs_out_ends_training_with_a_checkpoint(tmp_path, save_summaries_secs):
    labels = train.limit_epochs(LABELS, num_epochs=300)
    loss = logistic_loss(lambda x: train.limit_epochs(x, num_epochs=300), labels)
    sn.summary.scalar("loss", loss)
    op = learning.create_train_op(loss, train.GradientDescentOptimizer(1.0))
    assert learning.train(op, tmp_path, save_summaries_secs=save_summaries_secs) < 0.015
    assert (tmp_path / "model.ckpt-300.index").is_file()
    assert (tmp_path / "model.ckpt-300.data-00000-of-00001").is_file()


@pytest.mark.parametrize(
    ("seconds", "saved", "summarized"),
    [(1e-9, [0, 1, 2, 3], [0, 1, 2, 3]), (600, [0, 3], [0, 3]), (0, [3], [])],
)
def test_checkpoints_and_summaries_follow_their_timers(tmp_path, seconds, saved, summarized):
    x = sn.Variable(8.0)
    sn.summary.scalar("x", x)
    op = learning.create_train_op(x * x, train.GradientDescentOptimizer(0.25))
    timers = {"save_interval_secs": seconds, "save_summaries_secs": seconds}
    learning.train(op, tmp_path, number_of_steps=3, **timers)
    assert steps_saved(tmp_path) == saved
    assert scalars(tmp_path, "x") == [(step, 8 / 2**step) for step in summarized]
    assert [step for step, _ in scalars(tmp_path, "global_step/sec")] == summarized[1:]


def test_a_given_writer_gets_the_given_summary_and_stays_open(tmp_path):
    op, chosen = logistic_op(), sn.summary.scalar("chosen", 2.0)
    sn.summary.scalar("other", 3.0)
    with sn.summary.FileWriter(tmp_path / "own") as writer:
        learning.train(op, tmp_path, number_of_steps=1, summary_op=chosen, summary_writer=writer)
        writer.add_summary(sn.Session().run(chosen), 9)
    assert scalars(tmp_path / "own", "chosen") == [(0, 2), (1, 2), (9, 2)]
    assert not scalars(tmp_path / "own", "other") and not list(tmp_path.glob("events.*"))


def test_traces_are_named_by_the_step_after_and_time_each_step_of_the_plan(tmp_path):
    op = logistic_op()
    learning.train(op, tmp_path, number_of_steps=300, trace_every_n_steps=100)
    names = sorted(path.name for path in tmp_path.glob("*.json"))
    assert names == [f"tf_trace-{step}.json" for step in (1, 101, 201)]
    events = json.loads((tmp_path / names[1]).read_text())["traceEvents"]
    steps = [event for event in events if event["ph"] == "X"]
    planned = started().explain(op).partition("body:")[2].splitlines()
    assert [x["args"]["name"] for x in steps] == [x.split()[-1] for x in planned if x[:1] == " "]
    edges = [time for x in steps for time in (x["ts"], x["ts"] + x["dur"])]
    assert edges[-1] > 0 and np.diff(edges).min() > -0.01


def test_a_wrapper_sees_the_training_steps_and_nothing_else(tmp_path):
    def wrapper(session):
        return sn.debug.DumpingDebugWrapperSession(session, tmp_path)

    loss = learning.train(logistic_op(), None, number_of_steps=2, session_wrapper=wrapper)
    dumps = [sn.debug.DebugDumpDir(path) for path in sorted(tmp_path.glob("run_*"))]
    assert [dump.get_tensors("global_step", 0, "DebugIdentity") for dump in dumps] == [[0], [1]]
    assert dumps[1].get_tensors("total_loss", 0, "DebugIdentity") == [loss]


def test_a_step_function_can_feed_and_gets_the_conditions_as_tensors():
    x, fed, seen = sn.Variable(0.0), sn.placeholder(sn.float32, []), []
    op = learning.create_train_op(x * fed, train.GradientDescentOptimizer(1.0))

    def step(session, train_op, global_step, options):
        loss = session.run(train_op, {fed: options["value"]})
        seen.append(session.run(options["should_log"]))
        return loss, session.run(options["should_stop"])

    loss = learning.train(op, None, step, {"value": 2.0}, log_every_n_steps=2, number_of_steps=3)
    assert (loss, seen) == (-8, [False, True, False])


def test_one_dict_of_arguments_serves_several_calls(tmp_path):
    op, options = logistic_op(), {}
    for last in (2, 5):
        learning.train(op, tmp_path / str(last), train_step_kwargs=options, number_of_steps=last)
        assert train.load_variable(tmp_path / str(last), "global_step") == last


def test_the_loss_is_logged_every_so_many_steps(caplog):
    x = sn.Variable(8.0)
    op = learning.create_train_op(x * x, train.GradientDescentOptimizer(0.25))
    with caplog.at_level(logging.INFO, "slimnet"):
        learning.train(op, None, number_of_steps=5, log_every_n_steps=2)
    lines = [message.partition(" (")[0] for message in caplog.messages]
    assert lines == ["global step 2: loss = 16.0000", "global step 4: loss = 1.0000"]


def test_a_gan_step_sums_its_runs_with_the_generator_first():
    step, order = train.create_global_step(), sn.Variable(0)
    with sn.control_dependencies([order.assign(10 * order + 1)]):
        generator = sn.constant(3.0)
    with sn.control_dependencies([order.assign(10 * order + 2)]):
        discriminator = sn.constant(2.0)
    ops = learning.GANTrainOps(generator, discriminator, global_step_inc_op=step.assign_add(1))
    counts = learning.GANTrainSteps(generator_train_steps=3, discriminator_train_steps=4)
    alternate = learning.get_sequential_train_steps(counts)
    loss = learning.train(ops, "", global_step=step, number_of_steps=1, train_step_fn=alternate)
    assert np.isscalar(loss) and loss == 17
    session = started()
    assert alternate(session, ops, step, {"should_stop": step >= 1}) == (17, True)
    assert session.run([order, step]) == [1112222, 1]


@pytest.mark.parametrize("logdir", [None, ""])
@pytest.mark.parametrize(
    "options",
    [
        lambda: {"trace_every_n_steps": 10},
        lambda: {"saver": train.Saver()},
        lambda: {"summary_op": sn.summary.scalar("one", 1.0)},
        lambda: {"number_of_steps": 0},
        lambda: {"master": "local"},
        lambda: {"is_chief": False},
    ],
)
def test_arguments_that_cannot_take_effect_are_refused(logdir, options):
    op, options = logistic_op(), options()
    with pytest.raises(ValueError, match=next(iter(options))):
        learning.train(op, logdir, **({"number_of_steps": 1} | options))


def test_variables_that_get_no_value_are_named(tmp_path):
    op = logistic_op()
    with pytest.raises(RuntimeError, match="not initialized: fully_connected/weights"):
        learning.train(op, tmp_path, init_op=None, number_of_steps=300)
    with pytest.raises(RuntimeError, match="not initialized: the table"):
        learning.train(op, tmp_path, ready_op=sn.constant(["the table"]), number_of_steps=300)


def test_bad_multipliers_and_untrainable_variables_are_refused():
    x, frozen = sn.Variable(1.0), sn.Variable(1.0, False, name="frozen")
    for pairs, factors in (((), {x: 1}), ([], {}), ([], 3), ([(None, x)], {x: 2})):
        with pytest.raises(ValueError, match="grad"):
            learning.multiply_gradients(pairs, factors)
    with pytest.raises(ValueError, match="frozen"):
        learning.create_train_op(x * frozen, train.AdamOptimizer(), variables_to_train=[frozen])
