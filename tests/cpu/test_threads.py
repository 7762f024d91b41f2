"""The pool of threads, its size, and the choice of instruction set."""

import math
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import slimnet as sn
from slimnet._base.epilogue import Epilogue
from slimnet._cpu import isa
from slimnet._cpu.kernels import CpuKernels
from slimnet._cpu.loop import StepList, scratch_size
from slimnet._cpu.threads import quota_cores, thread_count
from slimnet._runtime._executor import Rows


def convolution_gradients(threads):
    """Return a function that runs a step large enough for every one of many threads."""
    rng = np.random.default_rng(0)
    values = rng.standard_normal((24, 20, 20, 24), "f4"), rng.standard_normal((3, 3, 24, 40), "f4")
    with sn.Graph().as_default():
        operands = [sn.placeholder(sn.float32, value.shape) for value in values]
        y = sn.nn.conv2d(*operands, 1, "SAME")
        y = sn.nn.fused_batch_norm(y, sn.ones([40]), sn.zeros([40]))[0]
        grads = sn.gradients(sn.tanh(y), operands)
        session = sn.Session(config=sn.ConfigProto(intra_op_parallelism_threads=threads))
    return lambda: session.run(grads, dict(zip(operands, values, strict=True)))


def same_bits(first, second):
    return all(a.tobytes() == b.tobytes() for a, b in zip(first, second, strict=True))


@pytest.mark.parametrize("threads", [2, 5, 16])
def test_any_number_of_threads_repeats_its_bits_and_agrees_with_one(threads):
    run = convolution_gradients(threads)
    first = run()
    assert all(same_bits(run(), first) for _ in range(5))
    for actual, expected in zip(first, convolution_gradients(1)(), strict=True):
        np.testing.assert_allclose(actual, expected, atol=2e-5 * np.abs(expected).max())


def test_sessions_that_compete_for_the_pool_get_the_same_bits():
    expected = convolution_gradients(2)()
    runs = [convolution_gradients(2) for _ in range(3)]
    with ThreadPoolExecutor(3) as executor:
        agree = executor.map(lambda run: all(same_bits(run(), expected) for _ in range(8)), runs)
        assert all(agree)


def test_workers_that_have_gone_to_sleep_wake_up():
    run = convolution_gradients(3)
    first = run()
    time.sleep(0.05)
    assert same_bits(run(), first)


@pytest.mark.parametrize(
    ("own", "files", "cores"),
    [
        ("0::/\n", {}, math.inf),
        ("0::/\n", {"cpu.max": "max 100000"}, math.inf),
        ("0::/\n", {"cpu.max": "150000 100000"}, 1.5),
        ("0::/job/step\n", {"job/cpu.max": "300000 100000", "job/step/cpu.max": "max 100000"}, 3),
        (
            "3:cpu:/job\n",
            {"cpu/job/cpu.cfs_quota_us": "400", "cpu/job/cpu.cfs_period_us": "100"},
            4,
        ),
        ("3:cpu:/\n", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, math.inf),
    ],
)
def test_the_tightest_cgroup_sets_the_quota(tmp_path, own, files, cores):
    for name, text in {"own": own, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert quota_cores(tmp_path, tmp_path / "own") == cores


def test_a_request_beats_the_environment_which_beats_the_machine(monkeypatch):
    monkeypatch.setenv("SLIMNET_NUM_THREADS", "7")
    assert (thread_count(3), thread_count()) == (3, 7)
    monkeypatch.setenv("SLIMNET_NUM_THREADS", "many")
    with pytest.raises(ValueError, match=r"SLIMNET_NUM_THREADS .* 'many'"):
        thread_count()


def test_the_environment_chooses_the_instruction_set():
    code = "from slimnet._cpu import isa; print(isa.selected())"
    environment = os.environ | {"SLIMNET_ISA": "Baseline"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment) == b"baseline\n"
    with pytest.raises(ValueError, match=r"SLIMNET_ISA must be one of .*baseline"):
        isa.select("mmx")


@pytest.mark.parametrize(("setting", "expected"), [("1", 1), ("1,4", 1), ("", None), ("x", None)])
def test_a_worker_keeps_to_the_share_of_cores_that_openmp_is_given(monkeypatch, setting, expected):
    for name in ("SLIMNET_NUM_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    unlimited = thread_count()
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    assert thread_count() == (expected or unlimited)
    monkeypatch.setenv("SLIMNET_NUM_THREADS", "3")
    assert thread_count() == 3


def test_a_signal_stops_a_long_run_between_its_steps():
    a, counts = np.ones((400, 400), "f4"), np.zeros(1)
    kernels = CpuKernels(1)
    product = kernels.matmul(np.empty_like(a), a, a, Epilogue(), False)
    count = kernels.elementwise("AddV2", counts, [counts, np.ones(1)])
    steps = [product, count] * 20_000
    step_list = StepList(steps, np.empty(scratch_size(steps), np.uint8))
    step_list.heeds_signals = True
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
    try:
        with pytest.raises(KeyboardInterrupt):
            step_list.run()
    finally:
        signal.signal(signal.SIGVTALRM, before)
    assert counts[0] < 20_000


@pytest.mark.parametrize("threads", [2, 5])
@pytest.mark.parametrize("sizes", [(50_001,), (1, 30_001), (37, 701), (1001, 33), (3, 50, 50, 7)])
def test_a_large_feed_arrives_whole_when_threads_share_its_copy(threads, sizes):
    rng = np.random.default_rng(0)
    table = rng.standard_normal((sizes[0] + 3, *sizes[1:]), "f4")
    rows = rng.permutation(len(table))[3:]
    x = sn.placeholder(sn.float32, sizes)
    fetches = [-x, sn.tanh(sn.tile(sn.reshape(x, [-1]), [4]))]
    session = sn.Session(config=sn.ConfigProto(intra_op_parallelism_threads=threads))
    for fed, expected in [(table[3:], table[3:]), (Rows(table, rows), table[rows])] * 2:
        np.testing.assert_array_equal(session.run(fetches, {x: fed})[0], -expected)
