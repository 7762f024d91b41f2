import numpy as np
import pytest

import slimnet as sn
from slimnet import train
from slimnet.slim import evaluation, metrics


def write(folder, value, step):
    with sn.Graph().as_default(), sn.Session() as session:
        sn.Variable(0.0, name="x").load(value)
        train.create_global_step().load(step)
        return train.Saver().save(session, folder / "model", step)


def summaries(folder):
    events = [x for path in sorted(folder.glob("events.*")) for x in train.summary_iterator(path)]
    return [(event.step, x.tag, x.simple_value) for event in events for x in event.summary.value]


def stream(metric, feeds):
    with sn.Session() as session:
        session.run(sn.local_variables_initializer())
        values = [session.run(metric[0])] + [session.run(metric[1], feed) for feed in feeds]
        assert session.run(metric[0]) == values[-1]
        return values


@pytest.mark.parametrize("has_step", [True, False])
def test_an_evaluation_restores_repeats_and_summarizes_at_the_checkpoints_step(tmp_path, has_step):
    x, count = sn.Variable(0.0, name="x"), sn.Variable(0.0, name="count")
    start, extra = sn.placeholder(sn.float32, []), sn.placeholder(sn.float32, [])
    if has_step:
        train.create_global_step()
    values, updates = metrics.aggregate_metric_map(
        {"mean": metrics.streaming_mean(x * count.assign_add(extra))}
    )
    sn.summary.scalar("shifted", values["mean"] + start)
    result = evaluation.evaluate_once(
        "",
        write(tmp_path, 10.0, step=7),
        tmp_path / "eval",
        num_evals=3,
        initial_op=count.assign(start),
        initial_op_feed_dict={start: 1},
        eval_op=updates.values(),
        eval_op_feed_dict={extra: 2},
        final_op=[values, extra],
        final_op_feed_dict={extra: 4},
        summary_op_feed_dict={start: 0.5},
        variables_to_restore=[x],
    )
    assert result == [{"mean": 50}, 4]
    assert summaries(tmp_path / "eval") == [(7, "shifted", 50.5)]


def test_an_input_that_runs_out_ends_the_evaluation(tmp_path):
    x, runs = sn.Variable(0.0, name="x"), sn.slim.local_variable(0.0)
    update = runs.assign_add(train.limit_epochs(x, 4))
    path = write(tmp_path, 2.0, 1)
    assert evaluation.evaluate_once("", path, None, None, eval_op=update, final_op=runs) == 8


def test_an_evaluation_that_cannot_be_done_says_why(tmp_path):
    x, _ = sn.Variable(0.0, name="x"), sn.Variable(0.0, name="absent")
    path = write(tmp_path, 2.0, 1)
    with pytest.raises(ValueError, match="not a valid checkpoint"):
        evaluation.evaluate_once("", tmp_path / "other", None)
    with pytest.raises(sn.errors.NotFoundError, match="absent"):
        evaluation.evaluate_once("", path, None)
    with pytest.raises(RuntimeError, match="absent"):
        evaluation.evaluate_once("", path, None, variables_to_restore=[x])
    with pytest.raises(ValueError, match="hooks"):
        evaluation.evaluate_once("", path, None, hooks=[object()])


def test_the_loop_evaluates_each_new_checkpoint_until_none_comes(tmp_path):
    x, later = sn.Variable(0.0, name="x"), [(3.0, 30), (2.0, 20)]
    sn.summary.scalar("value", x)
    write(tmp_path, 1.0, 10)

    def train_on():
        return not (later and write(tmp_path, *later.pop()))

    options = {"eval_interval_secs": 0, "timeout": 0, "timeout_fn": train_on, "final_op": x}
    assert evaluation.evaluation_loop("", tmp_path, tmp_path / "eval", **options) == 3
    assert summaries(tmp_path / "eval") == [(10 * n, "value", n) for n in (1, 2, 3)]


def test_a_weighted_mean_counts_each_value_by_its_broadcast_weight():
    x, weights = sn.placeholder(sn.float32, [None, 2]), sn.placeholder(sn.float32, [None])
    metric = metrics.streaming_mean(x, weights, ["means"], ["updates"])
    feeds = [{x: [[1, 3]], weights: [0]}, {x: [[1, 3], [5, 7]], weights: [3, 1]}]
    assert stream(metric, feeds) == [0, 0, 3]
    assert (*sn.get_collection("means"), *sn.get_collection("updates")) == metric


def test_a_mean_does_not_stall_after_many_values():
    x, weight = sn.placeholder(sn.float32, []), sn.placeholder(sn.float32, [])
    feeds = [{x: 0, weight: 2**25}] + [{x: 2**25, weight: 1}] * 100
    expected = 100 * 2**25 / (2**25 + 100)
    assert stream(metrics.streaming_mean(x, weight), feeds)[-1] == np.float32(expected)


def test_accuracy_takes_a_column_of_labels_and_never_broadcasts():
    guesses, labels = sn.placeholder(sn.int64, [None]), sn.placeholder(sn.int32, [None, 1])
    metric = metrics.streaming_accuracy(guesses, labels)
    feeds = [{guesses: [1, 2, 3], labels: [[1], [2], [0]]}, {guesses: [4], labels: [[4]]}]
    assert stream(metric, feeds) == [0, np.float32(2 / 3), 0.75]
    with pytest.raises(sn.errors.InvalidArgumentError, match="one shape"):
        stream(metric, [{guesses: [1, 2, 3], labels: [[1]]}])
    with pytest.raises(ValueError, match="one shape"):
        metrics.streaming_accuracy([1, 2, 3], [[1, 2, 3]] * 3)


def test_a_network_on_constant_inputs_gives_what_it_gives_on_fed_ones(tmp_path):
    inputs = np.random.default_rng(0).normal(size=(8, 6, 6, 2)).astype("f")
    images = sn.constant(inputs)
    features = sn.slim.conv2d(images, 4, 3, normalizer_fn=sn.slim.batch_norm)
    logits = sn.slim.fully_connected(sn.slim.flatten(features), 3, activation_fn=None)
    with sn.Session() as session:
        session.run(sn.global_variables_initializer())
        path = train.Saver().save(session, tmp_path / "model")
        fed = session.run(logits, {images: inputs})
    evaluated = evaluation.evaluate_once("", path, None, final_op=logits)
    np.testing.assert_allclose(evaluated, fed, atol=1e-5)
