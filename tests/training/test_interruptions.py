"""Processes that are really killed, and writes that really fail."""

import errno
import itertools
import os
import resource
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np
import pytest

import slimnet as sn
from slimnet import train
from slimnet._formats.atomic import atomic_write
from slimnet._training.checkpoint_writer import CheckpointWriter

FILE_EVENTS = {"open", "os.rename", "os.remove", "os.link"}


def killed_at(n_calls, action):
    """Fork, and SIGKILL the child at its nth call to the file system. Tell if it got that far."""
    child = os.fork()
    if not child:
        calls = itertools.count()

        def count(event, _):
            if event in FILE_EVENTS and next(calls) == n_calls:
                os.kill(os.getpid(), signal.SIGKILL)

        try:
            sys.addaudithook(count)
            action()
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return status != 0


def filled(number):
    return {"a": np.full(100 * number, number, "f"), "b": np.int64(number)}


def number_in(folder):
    reader = train.load_checkpoint(folder)
    number = reader.get_tensor("b")
    np.testing.assert_array_equal(reader.get_tensor("a"), filled(number)["a"])
    return number


@pytest.mark.slow
@pytest.mark.parametrize(("name", "has_links"), [("m-1", True), ("m-1", False), ("m-2", True)])
def test_a_kill_at_any_point_of_a_save_leaves_the_old_checkpoint_or_the_new(
    tmp_path, monkeypatch, name, has_links
):
    def refuse(*_):
        raise OSError(errno.EPERM, "no hard links here")

    if not has_links:
        monkeypatch.setattr(os, "link", refuse)
    found = []
    for n_calls in itertools.count():
        folder, writer = tmp_path / str(n_calls), CheckpointWriter(max_to_keep=1)
        writer.save(filled(1), folder / "m-1")
        was_killed = killed_at(n_calls, lambda w=writer, f=folder: w.save(filled(2), f / name))
        found.append(number_in(folder))
        successor = CheckpointWriter(max_to_keep=1)
        successor.resume(folder / "m")
        successor.save(filled(3), folder / name)
        assert number_in(folder) == 3
        assert not list(folder.glob("*.partial")) + list(folder.glob("*-of-00002"))
        if not was_killed:
            break
    assert found == sorted(found) and found.count(1) > 3 and found.count(2) > 1


def files_of(*names):
    return {"checkpoint", *(x + end for x in names for end in (".index", ".data-00000-of-00001"))}


@pytest.mark.slow
@pytest.mark.parametrize("successor", ["saves", "resumes", "resumes and saves"])
def test_what_a_kill_leaves_of_old_and_unfinished_checkpoints_goes_in_the_next_run(
    tmp_path, successor
):
    for n_calls in itertools.count():
        folder, writer = tmp_path / str(n_calls), CheckpointWriter(max_to_keep=1)
        writer.save(filled(9), folder / "m-0", state_file=None)
        writer.save(filled(1), folder / "m-1")
        was_killed = killed_at(n_calls, lambda w=writer, f=folder: w.save(filled(2), f / "m-2"))
        writer, wanted = CheckpointWriter(max_to_keep=1), [f"m-{number_in(folder)}"]
        if "resumes" in successor:
            writer.resume(folder / "m")
        if "saves" in successor:
            writer.save(filled(3), folder / "m-3")
            # A writer that has not taken over the series leaves its last checkpoint alone.
            wanted = ["m-3", *wanted * (successor == "saves")]
        assert set(os.listdir(folder)) == files_of("m-0", *wanted), f"killed at call {n_calls}"
        if not was_killed:
            break


def test_a_save_leaves_alone_the_checkpoint_that_another_is_writing(tmp_path):
    class Interleaved(dict):
        def __getitem__(self, name):
            CheckpointWriter().save(filled(2), tmp_path / "other")
            return super().__getitem__(name)

    CheckpointWriter().save(Interleaved(filled(1)), tmp_path / "m-1")
    assert number_in(tmp_path) == 1 and set(os.listdir(tmp_path)) == files_of("m-1", "other")


TRAINING = """
import sys
import slimnet as sn
from slimnet import slim
sn.set_random_seed(0)
x = slim.dropout(slim.fully_connected(sn.random_normal([8, 50]), 200))
op = slim.learning.create_train_op(sn.reduce_mean((x - 1) ** 2), sn.train.AdamOptimizer())
options = {"number_of_steps": int(sys.argv[2]), "save_interval_secs": float(sys.argv[3])}
slim.learning.train(op, sys.argv[1], **options)
"""


@pytest.mark.slow
def test_training_killed_from_outside_resumes_to_the_bits_of_an_unbroken_run(tmp_path):
    def command(folder, n_steps, interval):
        return [sys.executable, "-c", TRAINING, tmp_path / folder, str(n_steps), str(interval)]

    def saved_step():
        return int((train.latest_checkpoint(tmp_path / "broken") or "-0").rpartition("-")[2])

    for _ in range(2):
        goal = saved_step() + 5
        with subprocess.Popen(command("broken", 10**9, 1e-9)) as process:
            try:
                while saved_step() < goal:
                    assert process.poll() is None
                    time.sleep(0.01)
            finally:
                process.kill()
    n_steps = saved_step() + 3
    values = []
    for folder in ("broken", "whole"):
        subprocess.run(command(folder, n_steps, 600), check=True)
        values.append(tmp_path / folder / f"model.ckpt-{n_steps}.data-00000-of-00001")
    assert values[0].read_bytes() == values[1].read_bytes()


@contextmanager
def room_for(n_bytes):
    """Have the system refuse to let any file grow past a size, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (n_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("name", ["m-1", "m-2"])
@pytest.mark.parametrize("values", [filled(50), {"long name " * 100: np.zeros(1)}])
def test_a_full_disk_keeps_the_old_checkpoint_and_leaves_no_litter(tmp_path, name, values):
    writer = CheckpointWriter(max_to_keep=1)
    writer.save(filled(1), tmp_path / "m-1")
    before = sorted(os.listdir(tmp_path))
    with pytest.raises(OSError, match=name), room_for(500):
        writer.save(values, tmp_path / name)
    assert number_in(tmp_path) == 1 and sorted(os.listdir(tmp_path)) == before
    writer.save(filled(2), tmp_path / "m-3")
    assert number_in(tmp_path) == 2 and len(os.listdir(tmp_path)) == 3


def test_a_failed_save_keeps_an_unlisted_checkpoint_of_its_name(tmp_path):
    CheckpointWriter().save(filled(1), tmp_path / "m-1", state_file=None)
    with pytest.raises(OSError, match="m-1"), room_for(500):
        CheckpointWriter().save(filled(50), tmp_path / "m-1")
    assert number_in(tmp_path / "m-1") == 1


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs the device that is always full")
def test_a_full_device_is_named_and_not_replaced(tmp_path):
    (tmp_path / "out").symlink_to("/dev/full")
    with pytest.raises(OSError, match=r"No space.*out"), atomic_write(tmp_path / "out") as file:
        file.write(b"data")
    assert (tmp_path / "out").is_char_device()


def test_an_event_that_does_not_fit_leaves_the_file_readable(tmp_path):
    with sn.summary.FileWriter(tmp_path) as writer:
        with pytest.raises(OSError, match="tfevents"), room_for(100):
            writer._add_scalars({"long" * 50: 1}, 1)
        writer._add_scalars({"short": 2}, 2)
    assert [event.step for event in train.summary_iterator(*tmp_path.iterdir())] == [0, 2]
