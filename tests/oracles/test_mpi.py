"""Real MPI jobs, on this machine."""

import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import slimnet as sn
from slimnet._cpu.threads import thread_count
from tests.oracles import mpi_jobs

ROOT = Path(sn.__file__).parent.parent


def launch(n_ranks, *arguments):
    """Run a script under mpiexec, or with no ranks by itself."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    launcher = [shutil.which("mpiexec", path=path), "-n", str(n_ranks)] if n_ranks else []
    environment = os.environ | {"PYTHONPATH": str(ROOT), "MPIEXEC_TIMEOUT": "240"}
    environment.pop("SLIMNET_NUM_THREADS", None)
    command = [*launcher, sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)


def results_of(job, n_ranks, folder):
    done = launch(n_ranks, mpi_jobs.__file__, job, folder)
    assert done.returncode == 0, done.stderr
    files = [folder / f"{rank}.pickle" for rank in range(n_ranks or 1)]
    return [pickle.loads(file.read_bytes()) for file in files]


def assert_close(actual, expected):
    assert actual.keys() == expected.keys()
    for name, value in actual.items():
        np.testing.assert_allclose(value, expected[name], 1e-5, 1e-5, err_msg=name)


@pytest.mark.parametrize("n_ranks", [0, 2, 3])
def test_ranks_agree_to_the_bit_and_match_one_process(n_ranks, tmp_path_factory):
    folder, new_folder = tmp_path_factory.mktemp("job"), tmp_path_factory.mktemp
    first, *others = results_of("train", n_ranks, folder)
    for theirs in others:
        np.testing.assert_equal(theirs, first)
    assert [path.name for path in folder.glob("log*")] == ["log0"]

    alone = mpi_jobs.train(sn.distribute.get_strategy(), new_folder("alone"))
    for part in ("plain", "small", "refitted", "steered", "history", "by hand", "embedding"):
        assert_close(first[part], alone[part])
    # Batch norm and dropout work on each share, as in so many replicas of one process.
    mirrored = sn.distribute.MirroredStrategy(["CPU"] * (n_ranks or 1))
    assert_close(first["noisy"], mpi_jobs.train(mirrored, new_folder("mirrored"))["noisy"])


def test_the_ranks_of_a_machine_each_take_their_own_gpu(tmp_path):
    (first, first_used), (second, second_used) = results_of("on_gpus", 2, tmp_path)
    assert (first_used, second_used) == ({0}, {1})
    np.testing.assert_equal(first, second)
    assert_close(first, mpi_jobs.linear_fit(None, "cpu"))


def test_errors_that_all_ranks_meet_can_be_caught_and_the_cores_are_shared(tmp_path, monkeypatch):
    (messages, n_threads), theirs = results_of("refuse", 2, tmp_path)
    causes = ["x[20, 0, 0, 0] is NaN", "number of examples of rank 1", "earlier run", "diverged"]
    assert all(cause in message for cause, message in zip(causes, messages, strict=True))
    assert theirs[0] == messages
    monkeypatch.delenv("SLIMNET_NUM_THREADS", raising=False)
    assert 1 <= int(n_threads) <= max(thread_count() // 2, 1)


@pytest.mark.parametrize(
    ("job", "cause"),
    [("fail", "the cause"), ("fail_quietly", "the cause"), ("leave", "rank 1, which has exited")],
)
def test_a_rank_that_stops_ends_the_job_with_its_reason(job, cause, tmp_path):
    done = launch(2, mpi_jobs.__file__, job, tmp_path)
    assert done.returncode and cause in done.stderr


def test_a_killed_job_resumes_on_another_number_of_ranks(tmp_path):
    assert launch(2, mpi_jobs.__file__, "get_killed", tmp_path).returncode
    assert sn.train.latest_checkpoint(tmp_path / "log").endswith("-10")
    resumed = results_of("resume", 3, tmp_path)[2]
    assert_close(resumed, mpi_jobs.resume(None, tmp_path / "unbroken", 0))


def test_the_example_trains_and_shrinks(tmp_path):
    done = launch(2, ROOT / "examples" / "train_mpi.py", tmp_path, "--epochs", 4)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("accuracy") == 1
    assert sn.load(tmp_path / "small.slimnet").evaluate(*sn.datasets.digits()[1])["accuracy"] > 0.5
