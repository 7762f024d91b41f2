"""Early stopping, callbacks and Ctrl-C."""

import os
import signal

import numpy as np
import pytest

import slimnet as sn
from slimnet._model.fitting import batch_statistics
from tests.model.networks import assert_same_weights, blobs, mlp, normed_mlp

X, Y = blobs()
# A third of these labels contradict the training set, so their loss falls and then rises.
NOISY = X, np.where(np.arange(len(Y)) % 3, Y, (Y + 1) % 3)
HALF = sn.Budget(flops=0.5)


def new(network=normed_mlp):
    return sn.Model(network, (4,), seed=0)


@pytest.mark.parametrize(("epochs", "patience"), [(60, 3), (20, 99)])
def test_patience_ends_on_the_weights_of_the_best_epoch(epochs, patience):
    model, seen = new(), []
    history = model.fit(
        X, Y, epochs=epochs, validation_data=NOISY, patience=patience,
        callback=lambda epoch, figures, model: seen.append(model.get_weights()),
    )  # fmt: skip
    best = np.argmin(history["val_loss"])
    assert 0 < best < len(seen) - 1
    assert len(history["loss"]) == min(best + 1 + patience, epochs)
    np.testing.assert_equal(model.get_weights(), seen[best])
    assert model.evaluate(*NOISY)["loss"] == history["val_loss"][best]


@pytest.mark.parametrize(
    "stop", [{"patience": 1}, {"callback": lambda epoch, figures, model: epoch == 0}]
)
def test_shrink_stops_no_sooner_than_the_budget_is_met(stop):
    model = new(mlp((32,)))
    small = model.shrink(X, Y, HALF, epochs=40, validation_data=NOISY, **stop)
    assert small.cost.flops <= model.cost.flops / 2
    assert 16 < len(small.report.history["loss"]) < 40
    assert small.report.course["step"][-1] == len(small.report.history["loss"])
    assert small.report.loss_after in small.report.history["val_loss"][16:]


@pytest.mark.parametrize("shrinks", [False, True])
def test_a_resumed_run_remembers_its_best_epoch(tmp_path, shrinks):
    def run(**options):
        model = new()
        options |= {"epochs": 30, "validation_data": NOISY, "patience": 4}
        if shrinks:
            small = model.shrink(X, Y, HALF, **options)
            return small, small.report.history
        return model, model.fit(X, Y, **options)

    unbroken, history = run()
    assert len(history["loss"]) < 30

    def kill(epoch, figures, model):
        if epoch == len(history["loss"]) - 3:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        run(logdir=tmp_path, callback=kill)
    for _ in range(2):
        resumed, its_history = run(logdir=tmp_path, resume=True)
        assert its_history == history
        assert_same_weights(resumed, unbroken)


def test_a_callback_sees_each_epoch_and_changes_nothing():
    watched, plain, calls = new(), new(), []

    def callback(epoch, figures, model):
        calls.append((epoch, figures["loss"], figures["val_loss"]))
        assert model is watched
        assert model.evaluate(X, Y)["loss"] == figures["val_loss"]
        return "not True"

    history = watched.fit(X, Y, epochs=3, validation_data=(X, Y), callback=callback)
    assert calls == list(zip(range(3), history["loss"], history["val_loss"], strict=True))
    plain.fit(X, Y, epochs=3)
    assert_same_weights(watched, plain)


@pytest.mark.parametrize("strategy", [None, sn.distribute.MirroredStrategy(["CPU:0", "CPU:1"])])
def test_a_callback_stops_the_run_by_returning_true(strategy):
    history = new().fit(
        X, Y, epochs=9, strategy=strategy, callback=lambda epoch, *_: np.int64(epoch) == 2
    )
    assert len(history["loss"]) == 3


def test_an_error_in_a_callback_leaves_the_model_as_it_was():
    model = new()
    with pytest.raises(ZeroDivisionError):
        model.fit(X, Y, epochs=3, callback=lambda epoch, *_: 1 / (1 - epoch))
    assert_same_weights(model, new())


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"patience": 2}, ValueError, "needs `validation_data`"),
        ({"patience": 0, "validation_data": NOISY}, ValueError, "at least 1"),
        ({"callback": [print]}, TypeError, "`callback` is a function"),
    ],
)
def test_a_bad_argument_is_named(options, error, message):
    with pytest.raises(error, match=message):
        new().fit(X, Y, epochs=1, **options)


def test_after_ctrl_c_the_statistics_come_from_what_there_is_time_for(monkeypatch):
    x, y = blobs(3000)
    model, runs, feeds_for = new(), [], batch_statistics.feeds_for

    def counted(*arguments):
        runs.append(arguments)
        return feeds_for(*arguments)

    def rate(progress):
        if progress > 0.5:
            os.kill(os.getpid(), signal.SIGINT)
        return 0.02

    monkeypatch.setattr(batch_statistics, "_SECONDS_TO_SETTLE", 0)
    monkeypatch.setattr(batch_statistics, "feeds_for", counted)
    # A shell starts its background jobs with the signal ignored.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        model.fit(x + 100, y, epochs=4, learning_rate=rate)
    signal.signal(signal.SIGINT, handler)
    assert len(runs) == 1
    assert model.evaluate(x + 100, y)["accuracy"] > 0.9
