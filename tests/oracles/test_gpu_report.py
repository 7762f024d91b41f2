"""``tools/gpu_report.py`` through the emulation, without the libraries that it can do without."""

import os
import re
import runpy
import shutil
import subprocess
import sys
import time
from argparse import Namespace
from functools import partial
from pathlib import Path

import cupy
import pytest

import slimnet as sn
from benchmarks import graphs
from benchmarks.networks import NETWORKS
from benchmarks.peers import for_torch
from tests.gpu.conftest import DISPENSABLE

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bare")
    for name in DISPENSABLE:
        (folder / f"{name}.py").write_text(f"raise ModuleNotFoundError(name={name!r})")
    return os.environ | {"PYTHONPATH": str(folder), "CUPY_CACHE_DIR": str(folder / "cache")}


@pytest.fixture
def report(environment, tmp_path):
    """Return what runs the program, and gives its status, its report and its standard error."""

    def run(*arguments, root=ROOT):
        output = tmp_path / "report.md"
        command = [sys.executable, root / "tools/gpu_report.py", "--output", output, *arguments]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        return done.returncode, output.read_text() if output.exists() else None, done.stderr

    return run


@pytest.fixture
def checkout(tmp_path):
    """A copy of the built tree, with no tests for the GPU, that a test may change."""
    for name in ("slimnet", "benchmarks", "tools", "tests/oracles/emulation"):
        shutil.copytree(ROOT / name, tmp_path / "tree" / name)
    (tmp_path / "tree/tests/gpu").mkdir()
    return tmp_path / "tree"


def test_a_report_has_the_tests_each_contenders_step_and_each_kernel(report):
    tests = "basics or saved_on_one_device or shrink_cuts"
    status, text, _ = report("--emulate", "--networks", "mlp", "gru", "--tests", tests)
    assert status == 0 and "the times mean nothing" in text, text
    assert text.index("test_basics.py`: 8 passed") < text.index("test_model.py`: 1 passed, 1 skip")
    assert "Skipped 1: google is not installed" in text
    for name in ("mlp", "gru"):
        assert re.search(rf"\n\| {name}( \| [\d,.]+){{6}} \|\n", text)
    assert re.search(r"\n\| GruBackward_float32_64 \| 2 \| [\d,.]+ \| \d+% \|", text)


def test_a_sweep_finds_that_all_tiles_agree_and_times_each(report):
    status, text, _ = report("--emulate", "--sweep", "--networks", "tcn")
    assert status == 0, text
    header, *rows = text.split("```csv\n")[1].split("\n```")[0].splitlines()
    assert {"64/32/32/8/4/256", "32/8/64/4/4/128"} < set(header.split(","))
    assert len(rows) > 5 and {row.count(",") for row in rows} == {header.count(",")}


def test_it_builds_if_it_must_and_goes_on_after_a_failure_a_crash_and_a_hang(report, checkout):
    (checkout / "slimnet/_cpu/pool.h").touch()
    (checkout / "setup.py").write_text("import sys; open('built', 'w').write(' '.join(sys.argv))")
    (checkout / "tests/gpu/test_basics.py").write_text(
        "import os, pathlib, time\n"
        "def test_fails(): assert 1 == 2\n"
        "def test_crashes(): os.abort()\n"
        "def test_reads_the_report():\n"
        "    assert 'test_crashes' in pathlib.Path('../report.md').read_text()\n"
        "def test_hangs(): import faulthandler as f; f.dump_traceback_later(0.1, exit=True); "
        "time.sleep(60)\n"
        "def test_passes(): pass\n"
    )
    (checkout / "tests/gpu/test_broken.py").write_text("import nothing_of_the_kind")
    (checkout / "benchmarks/peers/for_torch.py").write_text("raise RuntimeError('no peer')")
    status, text, _ = report("--emulate", "--networks", "tiny", root=checkout)
    assert status == 1 and (checkout / "built").read_text().endswith("build_ext --inplace")
    assert "test_basics.py`: 3 failed, 2 passed" in text, text
    for words in ("assert 1 == 2", "Aborted", "nothing_of_the_kind", "no peer", "Faults: 6."):
        assert words in text
    assert re.search(r"\n\| tiny \| [\d,.]+ \| - \| - \| [\d,.]+ \| - \| - \|\n", text)


def test_a_job_is_ended_at_its_deadline_and_what_is_left_is_named(checkout):
    (checkout / "tests/gpu/test_slow.py").write_text(
        "import time\ndef test_first(): time.sleep(100)\ndef test_second(): pass"
    )
    program = runpy.run_path(checkout / "tools/gpu_report.py")
    options = Namespace(emulate=False, networks=None, tests="", output=checkout / "report.md")
    job = ["tests", "tests/gpu/test_slow.py", "0", "1"]
    (result,) = program["Report"](options).results(job, time.monotonic() + 10)
    assert "it ran out of time" in result["error"]
    # On a slow machine, pytest has not even started by then.
    assert re.search("not run: 1 of 2|Failed: `the process`", options.output.read_text())


@pytest.mark.skipif(cupy.cuda.runtime.driverGetVersion() > 0, reason="there is a driver")
def test_with_no_gpu_it_says_so_in_one_line_and_needs_no_build(report, checkout):
    for extension in checkout.rglob("*.so"):
        extension.unlink()
    status, text, complaint = report(root=checkout)
    assert (status, text) == (1, None)
    assert re.fullmatch(r"There is no GPU to report on: .*driver.*\n", complaint)


@pytest.mark.parametrize("name", NETWORKS)
def test_pytorch_is_timed_on_a_network_of_the_same_size(name):
    network = NETWORKS[name].smallest()
    ours = sn.Model(partial(graphs.forward, network.layers), network.example).cost.params
    theirs = sum(weights.numel() for weights in for_torch.build(network, 1).parameters())
    # PyTorch's recurrent layers have a second bias.
    assert ours == pytest.approx(theirs, rel=0.01 * (name in ("lstm", "gru")))
    assert for_torch.train(network, 1)() > 0
